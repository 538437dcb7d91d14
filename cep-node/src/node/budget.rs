//! Keeping all of a node's state within one budget, and telling the rules downstream of what is dropped for that.

use cep_lang::Nanos;

use super::shard::{Running, State, Task};
use super::{News, Node};
use crate::Network;
use crate::format::frame::{Loss, Message};
use crate::graph::{ShardId, Work};
use crate::stream::Item;

impl Node {
    /// Roughly how much memory the rows take that wait at its shards.
    pub fn waiting_bytes(&self) -> usize {
        self.usage.bytes()
            + self.shards.values().map(|running| size_of_val(&running.state.inbox.waiting[..])).sum::<usize>()
    }

    /// Must follow when shards have come or gone. Those that have come learn what they may lack.
    pub(super) fn recount(&mut self, network: &Network) {
        for (&shard, running) in self.shards.iter_mut().filter(|_| !self.losses.is_empty()) {
            if let (Work::Rule { rule, .. }, Task::Rule(task)) =
                (&network.graph.unit_of(shard).work, &mut running.state.task)
            {
                self.losses
                    .get(rule)
                    .filter(|until| **until >= running.state.time)
                    .inspect(|until| task.miss_input(**until));
            }
        }
        self.state_bytes = self.shards.values().map(|running| running.state.bytes()).sum();
    }

    /// Frees a quarter of the budget, so that the next event does not bring it back here.
    pub(super) fn keep_to_budget(&mut self, network: &Network) {
        let goal = if self.state_bytes > self.max_state { self.max_state / 4 * 3 } else { usize::MAX };
        while self.state_bytes > goal {
            let most = self.shards.values().map(|running| running.state.bytes()).max().unwrap_or(0);
            let is_hungry = |(_, running): &(_, &Running)| running.state.bytes() > most / 2;
            for shard in Vec::from_iter(self.shards.iter().filter(is_hungry).map(|(&shard, _)| shard)) {
                self.shed(network, shard);
            }
        }
    }

    fn shed(&mut self, network: &Network, shard: ShardId) {
        let Some(Running { state, .. }) = self.shards.get_mut(&shard) else { return };
        let (others, mut loss) = (self.state_bytes - state.bytes(), None);
        match (&network.graph.unit_of(shard).work, &mut state.task) {
            (&Work::Gate { rule, .. }, Task::Gate(gate)) => {
                let (dropped, until) = gate.shed(&network.graph.program, rule);
                self.news.push(News::Counted { rule, matches: 0, dropped });
                loss = Some(Loss { rule: rule as u32, until });
            }
            (_, Task::Rule(task)) => task.shed(),
            _ => {}
        }
        self.state_bytes = others + state.bytes();
        loss.into_iter().for_each(|loss| self.learn_loss(network, loss, None));
        self.take_counts(network, shard);
    }

    /// A shard has panicked, and would again in a replay. It begins anew, and withholds what it may now get wrong.
    pub(super) fn give_up(&mut self, network: &Network, shard: ShardId) -> Vec<Item> {
        let unit = network.graph.unit_of(shard);
        self.news.push(News::SetAside(format!("the state of `{}`", unit.name)));
        if let (Some(Running { state, .. }), &Work::Rule { rule, .. } | &Work::Gate { rule, .. }) =
            (self.shards.get_mut(&shard), &unit.work)
        {
            state.task = State::new(&network.graph, shard).task;
            let loss = Loss { rule: rule as u32, until: state.time };
            self.learn_loss(network, loss, None);
            self.recount(network);
        }
        Vec::new()
    }

    /// Passes on what has happened to a shard of a rule.
    pub(super) fn take_counts(&mut self, network: &Network, shard: ShardId) {
        let (&Work::Rule { rule, .. }, Some(Task::Rule(task))) =
            (&network.graph.unit_of(shard).work, self.shards.get_mut(&shard).map(|running| &mut running.state.task))
        else {
            return;
        };
        let (counts, missing_until) = task.take_counts();
        let (matches, dropped) = (counts.matches, counts.dropped + counts.overflows);
        self.news.extend((matches + dropped > 0).then_some(News::Counted { rule, matches, dropped }));
        if let Some(until) = missing_until {
            network
                .graph
                .program
                .readers(rule)
                .for_each(|reader| self.learn_loss(network, Loss { rule: reader as u32, until }, None));
        }
    }

    /// A source may lack events up to this time.
    pub fn learn_source_loss(&mut self, network: &Network, source: usize, until: Nanos) {
        for (_, rule) in network.graph.rules_fed_by(source) {
            self.learn_loss(network, Loss { rule: rule as u32, until }, None);
        }
    }

    /// Links keep their order, so every shard of the rule hears this before anything that follows the loss.
    pub(super) fn learn_loss(&mut self, network: &Network, loss: Loss, link: Option<usize>) {
        if self.losses.get(&(loss.rule as usize)).is_some_and(|known| *known >= loss.until) {
            return;
        }
        self.losses.insert(loss.rule as usize, loss.until);
        self.flood(&Message::Loss(loss), link);
        let is_its = |shard: &ShardId| matches!(network.graph.unit_of(*shard).work, Work::Rule { rule, .. } if rule == loss.rule as usize);
        for shard in Vec::from_iter(self.shards.keys().copied().filter(is_its)) {
            if let Some(Task::Rule(task)) = self.shards.get_mut(&shard).map(|running| &mut running.state.task) {
                task.miss_input(loss.until);
            }
            self.take_counts(network, shard);
        }
    }
}
