//! From one deployment to the next. Each rule keeps what it can of its state, and is primed for the rest.

use std::sync::Arc;

use cep_core::edit::Keeps;
use cep_core::place::Watermark;
use cep_lang::{Nanos, Value};

use super::intake::Intake;
use super::processor::Processor;
use super::source::Release;
use crate::deployment::{Deployment, Refusal};
use crate::format::checkpoint::{Agreement, Peer};
use crate::format::frame::{Barrier, BarrierAck, Change, Commit, Message};
use crate::graph::{Away, Network, Obstacle, Succession, Turnout};
use crate::node::Node;

fn rule_names(network: &Network) -> impl Iterator<Item = String> {
    network.graph.program.plan.rules.iter().map(|rule| rule.name.to_string())
}

impl Processor {
    /// For the root of a network that is at rest. It changes nothing if it must wait for an absent site.
    pub(super) fn commit(
        &mut self,
        next: Deployment,
        mut ack: BarrierAck,
        intake: &mut Intake,
    ) -> Result<Option<Obstacle>, Refusal> {
        let whole_from = self.deployment.as_ref().and_then(|old| next.cut_histories(old, &mut ack.marks));
        let mut commit = match self.plan(&next, &ack)? {
            Ok(commit) => commit,
            Err(obstacle) => return Ok(Some(obstacle)),
        };
        let from = commit.primings.iter().map(|priming| priming.from).max().filter(|from| *from > Nanos::MIN);
        let change = &mut commit.change;
        change.generation = self.state.change.generation + 1;
        change.started_after = from.filter(|_| !change.started.is_empty()).map(|time| Value::Time(time).to_string());
        change.lost.splice(..0, std::mem::take(&mut self.state.agreement.lost));
        // What was gathered for a change that is yet to come is of no use to sites that catch up.
        let BarrierAck { mut resolutions, orphans, mut sources, episodes, .. } =
            if ack.behind.is_empty() { ack } else { BarrierAck::default() };
        sources.retain(|name, _| next.network.source(name).is_some());
        // Copies of a shard have the same.
        resolutions.sort_by_key(|it| it.shard);
        resolutions.dedup_by_key(|it| it.shard);
        let commit = Commit {
            epoch: self.state.now,
            revision: next.revision.clone(),
            cuts: next.network.graph.cuts.clone(),
            orphans,
            commands: self.state.commands.clone(),
            resolutions,
            whole_from,
            founded: if self.deployment.is_some() { self.state.founded } else { self.state.now },
            sources,
            episodes,
            ..commit
        };
        self.switch_to(next.into(), &commit, true, intake).map(|()| None)
    }

    /// What a commit says of shards, streams and rules.
    fn plan(&self, next: &Deployment, ack: &BarrierAck) -> Result<Result<Commit, Obstacle>, Refusal> {
        let (network, placement, mut formers) = (&*next.network, next.placement()?, self.load_formers(&ack.formers)?);
        let Some(old) = &self.deployment else {
            let change = Change { started: rule_names(network).collect(), ..Change::default() };
            let placement = placement.into_iter().map(|node| node as u32).collect();
            return Ok(Ok(Commit { change, placement, past_from: Nanos::MAX, ..Commit::default() }));
        };
        formers.insert(self.state.change.generation, Arc::clone(old));
        let former = |generation| formers.get(&generation).unwrap_or(old);
        let since = |generation| Succession::between(&former(generation).network, network);
        let away = ack.absences.iter().map(|absence| {
            let is_alike =
                |source: usize| next.keeps_history(former(absence.generation), &network.sources[source].name);
            Away::new(absence, since(absence.generation), |source| {
                is_alike(source).then(|| next.sources[source].history)
            })
        });
        let away = match away.collect() {
            Ok(away) => away,
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        let (retired, behind) =
            (&self.state.agreement.barrier.retired, ack.behind.iter().map(|it| (it.generation, &it.ack)));
        let gone = retired.iter().filter_map(|name| network.tree.find(name));
        let turnout = Turnout {
            next: network,
            present: behind.chain([(self.state.change.generation, ack)]).map(|(it, ack)| (since(it), ack)).collect(),
            away,
            marks: &ack.marks,
            lacking: &Vec::from_iter(self.node.iter().flat_map(|node| node.lacking.values().copied())),
            vacant: ack.replaced.keys().map(|&node| node as usize).chain(gone).next(),
            is_mending: !ack.replaced.is_empty(),
        };
        Ok(turnout.plan(placement).map(|mut commit| {
            let lost = if ack.behind.is_empty() { turnout.losses(&commit, retired) } else { Vec::new() };
            commit.change.lost.extend(lost);
            commit
        }))
    }

    /// For every other node. One that gets another parent hears it from both.
    pub(super) fn adopt(&mut self, commit: &Commit, intake: &mut Intake) -> Result<(), Refusal> {
        if commit.change.generation <= self.state.change.generation {
            return Ok(());
        }
        let next = Deployment::restore(&*self.loader, commit.revision.clone(), &commit.cuts)?;
        self.switch_to(next.into(), commit, true, intake)
    }

    /// Unless it `is_committed`, it only catches up with its neighbours.
    pub(super) fn switch_to(
        &mut self,
        next: Arc<Deployment>,
        commit: &Commit,
        is_committed: bool,
        intake: &mut Intake,
    ) -> Result<(), Refusal> {
        self.collect();
        let (network, old) = (&next.network, self.deployment.clone());
        // A process becomes the root.
        if old.as_ref().map_or(network, |old| &old.network).terms.is_process {
            self.state.name.clone_from(&network.tree.sites[network.tree.root].name);
        }
        let here = network.tree.find(&self.state.name);
        let mut successor = here.map(|id| Node::new(network, id, commit, self.state.now, self.shelf.clone()));
        if let Some(old) = &old {
            let stays = |name: &String| network.sinks.iter().any(|sink| sink.name == *name && Some(sink.node) == here);
            let own = old.network.sinks.iter().filter(|sink| Some(sink.node) == self.node.as_ref().map(|node| node.id));
            self.state.former_sinks.extend(own.map(|sink| (sink.name.clone(), old.revision.config.clone())));
            self.state.former_sinks.retain(|name, _| !stays(name));
        }
        self.keep_absences(commit, network, successor.as_mut());
        // One that catches up has missed what the changes in between did to the rules.
        let is_behind = commit.change.generation > self.state.change.generation + 1;
        let missed =
            old.as_ref().filter(|_| is_behind && is_committed).map(|old| network.change_from(&old.network, &[]));
        let (mut had, held) = (Default::default(), std::mem::take(&mut self.state.agreement.held));
        if let Some((mut node, old)) = self.node.take().zip(old) {
            commit
                .mending
                .iter()
                .for_each(|it| had = node.prepare_mending(network, |shard| it.rebuilt.contains_key(shard)));
            let unclaimed = node.migrate_state(&Succession::between(&old.network, network), commit, successor.as_mut());
            self.note(&old, unclaimed);
        }
        self.end_mending(commit, here);
        match (&mut successor, &commit.mending) {
            (Some(node), _) if self.state.replaced.is_some() => _ = node.prepare_mending(network, |_| true),
            (Some(node), Some(mending)) => node.mend(network, mending, had),
            (Some(node), None) => node.expect_owed(commit),
            _ => {}
        }
        is_committed.then(|| self.tell_children(network, commit));
        // Barriers go on counting, so that no old acknowledgement passes for a new one.
        let barrier = Barrier { number: self.state.agreement.barrier.number, ..Barrier::default() };
        (self.state.agreement, self.state.change) =
            (Agreement { barrier, ..Agreement::default() }, commit.change.clone());
        (self.node, self.deployment, self.state.founded) = (successor, Some(Arc::clone(&next)), commit.founded);
        self.take_over_episodes(&commit.episodes);
        let (rules, change) = (&mut self.state.rules, missed.as_ref().unwrap_or(&commit.change));
        change.removed.iter().for_each(|name| _ = rules.remove(name));
        rule_names(network).for_each(|name| _ = rules.entry(name).or_default());
        let has_episodes =
            |name: &&String| change.rules.iter().any(|it| it.name == **name && it.keeps != Keeps::Nothing.to_string());
        for name in change.started.iter().filter(|name| !has_episodes(name)) {
            rules.entry(name.clone()).or_default().began = commit.change.generation;
        }
        self.find_first_sinks();
        self.renew_episodes();
        self.renew_commands(network, &commit.commands);
        // The new node has yet to hear how far its sources are, and they may well stay silent.
        let floor =
            |source| self.node.as_ref().filter(|_| network.terms.is_process)?.passed_by_readers(network, source);
        let sources = intake.reconfigure(&next, here, commit, floor);
        self.node.iter_mut().for_each(|node| node.recall(network, commit.mending.as_ref()));
        for source in sources {
            if self.node.as_ref().is_some_and(|node| node.wants_past(network, source)) {
                intake.retell(source, commit.past_from, &mut |release| self.enter(release));
            }
            // Primed shards wait for a first watermark, even of a source that has none.
            let least = if commit.primings.is_empty() && commit.owed.is_empty() && commit.mending.is_none() {
                Watermark::START
            } else {
                Watermark::BEGUN
            };
            intake
                .release(source)
                .into_iter()
                .for_each(|it| self.enter(Release { watermark: it.watermark.max(least), ..it }));
        }
        self.node.iter_mut().filter(|_| network.tree.sites.len() == 1).for_each(|node| node.pulse(network));
        self.take_held(held, intake)
    }

    /// A commit goes down the old links, and the new ones. An old link lasts until the next, so that it gets across.
    fn tell_children(&mut self, network: &Network, commit: &Commit) {
        let (tree, peers) = (&network.tree, &mut self.state.peers);
        peers.retain(|name, peer| !peer.has_left && !self.state.agreement.gone.contains(name));
        self.outbox.retain(|name, _| peers.contains_key(name));
        let here = tree.find(&self.state.name);
        let neighbours = here.map_or(&[][..], |here| tree.neighbours(here));
        for (name, peer) in peers.iter_mut().filter(|(_, peer)| here.is_some() || !peer.is_parent()) {
            peer.has_left = !neighbours.iter().any(|&it| tree.sites[it].name == *name);
        }
        for site in neighbours.iter().map(|&it| &tree.sites[it]) {
            peers.entry(site.name.clone()).or_insert_with(|| Peer::new(&site.name, site.parent != here, commit.epoch));
        }
        let is_told = |(name, peer): &(&String, &Peer)| !peer.is_parent() && !self.state.absences.contains_key(*name);
        let children = Vec::from_iter(peers.iter().filter(is_told).map(|(name, _)| name.clone()));
        children.iter().for_each(|child| self.say(child, Message::Commit(commit.clone().into())));
    }
}
