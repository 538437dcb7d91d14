//! Keeping all of a node's state within one budget, and telling the rules downstream of what is dropped for that.

use cep_core::exec::Shard;
use cep_core::exec::repair::{History, Retention};
use cep_lang::Nanos;

use super::shard::{Running, State};
use super::{News, Node};
use crate::Network;
use crate::format::frame::{Loss, Message};
use crate::graph::{ShardId, Work};

impl Node {
    /// Roughly how much memory the rows take that wait at its shards.
    pub fn waiting_bytes(&self) -> usize {
        self.usage.bytes()
            + self.shards.values().map(|running| size_of_val(&running.state.inbox.waiting[..])).sum::<usize>()
    }

    /// Must follow when shards have come or gone. Those that have come learn what they may lack.
    pub(super) fn recount(&mut self, network: &Network) {
        for (&shard, running) in self.shards.iter_mut().filter(|_| !self.losses.is_empty()) {
            if let (Work::Rule { rule, .. }, Some(keyed)) =
                (&network.graph.unit_of(shard).work, running.state.keyed_mut())
            {
                self.losses
                    .get(rule)
                    .filter(|until| **until >= keyed.position.time)
                    .inspect(|it| keyed.miss_input(**it));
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
        let others = self.state_bytes - state.bytes();
        let until = state.keyed_mut().and_then(Shard::shed);
        self.state_bytes = others + state.bytes();
        until.inspect(|&until| self.tell_rules_of_loss(network, shard, until));
        self.take_counts(network, shard);
    }

    /// A shard has panicked, and would again in a replay. It begins anew, and withholds what it may now get wrong.
    pub(super) fn give_up(&mut self, network: &Network, shard: ShardId) {
        let unit = network.graph.unit_of(shard);
        self.news.push(News::SetAside(format!("the state of `{}`", unit.name)));
        if let Some(Running { state, .. }) = self.shards.get_mut(&shard).filter(|_| unit.has_state()) {
            let until = state.time();
            state.task = State::new(&network.graph, shard, Retention::NONE).task;
            state.keyed_mut().into_iter().for_each(|keyed| keyed.position.time = until);
            self.tell_rules_of_loss(network, shard, until);
            self.recount(network);
        }
    }

    fn tell_rules_of_loss(&mut self, network: &Network, shard: ShardId, until: Nanos) {
        for &rule in network.graph.unit_of(shard).rules() {
            self.learn_loss(network, Loss { rule: rule as u32, until }, None);
        }
    }

    /// Keeps its shards' histories within their share of the disk, and mostly out of memory.
    pub(super) fn keep_histories(&mut self, network: &Network) {
        if self.shards.values().all(|running| running.state.history_bytes() == 0) {
            return;
        }
        let is_behind = |(&shard, running): (&ShardId, &Running)| {
            let (timing, time) = (network.graph.shard(shard).timing, running.state.time());
            let floor = self.retention(network, shard, running.state.settled).floor;
            running.state.history_bytes() > 0
                && floor < time.saturating_sub(timing.reach).saturating_sub(timing.lateness)
        };
        let (_, usual) = network.terms.history_bytes(self.disk_bytes, false);
        let is_over = self.shards.values().map(|running| running.state.history_bytes()).sum::<usize>() > usual;
        self.max_history = network.terms.history_bytes(self.disk_bytes, is_over && self.shards.iter().any(is_behind)).1;
        let keyed = self.shards.values_mut().filter_map(|running| running.state.keyed_mut());
        let shelf = self.shelf.as_deref().zip(Some(network.terms.max_state));
        History::keep_within(&mut Vec::from_iter(keyed.map(|keyed| &mut keyed.history)), self.max_history, shelf);
    }

    /// Passes on what has happened to a shard of a rule or a part.
    pub(super) fn take_counts(&mut self, network: &Network, shard: ShardId) {
        let keyed = self.shards.get_mut(&shard).and_then(|running| running.state.keyed_mut());
        let Some((rule, task)) = network.graph.unit_of(shard).rule().zip(keyed) else { return };
        let (counts, missing_until) = task.take_counts();
        let (matches, dropped) = (counts.matches, counts.dropped + counts.overflows);
        // What a shared part drops, each of its rules lacks.
        let served = network.graph.unit_of(shard).rules().iter().filter(|_| matches + dropped > 0);
        self.news.extend(served.map(|&rule| News::Counted { rule, matches, dropped }));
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

    /// Likewise, but only the rules are held back that could report those events as absent, and will be sure again.
    pub fn doubt_silence(&mut self, network: &Network, source: usize, until: Nanos) {
        for (_, rule) in network.graph.rules_doubting(source) {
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
            if let Some(task) = self.shards.get_mut(&shard).and_then(|running| running.state.keyed_mut()) {
                task.miss_input(loss.until);
            }
            self.take_counts(network, shard);
        }
    }
}
