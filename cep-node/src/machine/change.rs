//! From one deployment to the next. Each rule keeps what it can of its state, and is primed for the rest.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use cep_core::edit::Keeps;
use cep_core::place::Watermark;
use cep_lang::{Nanos, Value};

use super::intake::Intake;
use super::processor::Processor;
use super::source::Release;
use crate::deployment::{Deployment, Refusal};
use crate::format::checkpoint::{Agreement, Peer};
use crate::format::frame::{Barrier, BarrierAck, Change, Commit, Message, Priming};
use crate::graph::{Network, Succession};
use crate::node::Node;

fn rule_names(network: &Network) -> impl Iterator<Item = String> {
    network.graph.program.plan.rules.iter().map(|rule| rule.name.to_string())
}

/// What does not pass from one network to the next, though it was not asked to go.
fn losses(succession: &Succession, ack: &BarrierAck, retired: &[String]) -> Vec<String> {
    let (old, held, mut lost) = (succession.old, HashSet::<_>::from_iter(&ack.shards), BTreeSet::new());
    for (shard, number) in old.graph.shards.iter().zip(0..) {
        let unit = &old.graph.units[shard.unit];
        if unit.rules().iter().any(|&rule| succession.rules[rule].is_some())
            && (!held.contains(&number) || succession.shards[number as usize].is_empty())
        {
            let class = shard.class.iter().map(|value| format!(" {}", value.spelled())).collect::<String>();
            let part = format!("`{}`{}{class}", unit.name, if class.is_empty() { "" } else { " for" });
            lost.insert(format!("the state of {part}, as far as the history does not have its events"));
        }
    }
    let is_retired = |node: usize| retired.contains(&old.tree.sites[node].name);
    let (sources, sinks) =
        (old.sources.iter().filter(|it| is_retired(it.node)), old.sinks.iter().filter(|it| is_retired(it.node)));
    lost.extend(sources.map(|source| format!("what the source `{}` had not sent on", source.name)));
    lost.extend(sinks.map(|sink| format!("what the sink `{}` had not delivered", sink.name)));
    lost.into_iter().collect()
}

/// The time from which the sources must tell their events again. Rules without state need only those that no version of
/// them has had.
fn past_from(network: &Network, primings: &[Priming], ack: &BarrierAck) -> Nanos {
    let graph = &network.graph;
    let from = |priming: &Priming| match graph.program.is_stateless(graph.unit_of(priming.shard).rule()?) {
        true => ack.progress.iter().map(|progress| progress.time).chain([priming.cut_over]).min(),
        false => Some(priming.from),
    };
    primings.iter().filter_map(from).min().unwrap_or(Nanos::MAX)
}

impl Processor {
    /// For the root of a network that is at rest.
    pub(super) fn commit(&mut self, next: Deployment, mut ack: BarrierAck, intake: &mut Intake) -> Result<(), Refusal> {
        let whole_from = self.deployment.as_ref().and_then(|old| next.cut_histories(old, &mut ack.marks));
        let (mut placement, mut primings, mut new_pulls, mut rested) = (next.placement()?, vec![], vec![], vec![]);
        let mut change = Change { started: rule_names(&next.network).collect(), ..Change::default() };
        if let Some(old) = &self.deployment {
            let succession = Succession::between(&old.network, &next.network);
            succession.keep_in_place(
                &mut placement,
                ack.shards.iter().zip(&ack.nodes).map(|(&shard, &node)| (shard, node as usize)),
            );
            let mut lost = std::mem::take(&mut self.state.agreement.lost);
            lost.extend(losses(&succession, &ack, &self.state.agreement.barrier.retired));
            change = Change { lost, ..next.network.change_from(&old.network, &ack.marks) };
            primings = succession.primings(&ack.progress, &ack.marks);
            new_pulls = succession.new_pulls(&ack.progress, &primings);
            if !next.network.terms.is_process {
                let heirs = ack
                    .progress
                    .iter()
                    .flat_map(|it| succession.shards[it.shard as usize].iter().map(|&heir| (heir, it.time)));
                rested = next.network.rested(&ack, &heirs.collect(), &primings);
            }
        }
        change.generation = self.state.change.generation + 1;
        let from = primings.iter().map(|priming| priming.from).max().filter(|from| *from > Nanos::MIN);
        change.started_after = from.map(|time| Value::Time(time).to_string());
        let (past_from, BarrierAck { mut resolutions, orphans, mut sources, .. }) =
            (past_from(&next.network, &primings, &ack), ack);
        sources.retain(|name, _| next.network.source(name).is_some());
        // Copies of a shard have the same.
        resolutions.sort_by_key(|it| it.shard);
        resolutions.dedup_by_key(|it| it.shard);
        let (revision, cuts) = (next.revision.clone(), next.network.graph.cuts.clone());
        let (placement, commands) =
            (placement.into_iter().map(|node| node as u32).collect(), self.state.commands.clone());
        self.switch_to(
            next.into(),
            &Commit {
                change,
                epoch: self.state.now,
                revision,
                cuts,
                placement,
                primings,
                orphans,
                commands,
                past_from,
                resolutions,
                whole_from,
                new_pulls,
                rested,
                mending: None,
                founded: if self.deployment.is_some() { self.state.founded } else { self.state.now },
                sources,
            },
            true,
            intake,
        );
        Ok(())
    }

    /// For every other node. One that gets another parent hears it from both.
    pub(super) fn adopt(&mut self, commit: &Commit, intake: &mut Intake) -> Result<(), Refusal> {
        if commit.change.generation <= self.state.change.generation {
            return Ok(());
        }
        let next = Deployment::restore(&*self.loader, commit.revision.clone(), &commit.cuts)?;
        self.switch_to(next.into(), commit, true, intake);
        Ok(())
    }

    /// Unless it `is_committed`, it only catches up with its neighbours.
    pub(super) fn switch_to(
        &mut self,
        next: Arc<Deployment>,
        commit: &Commit,
        is_committed: bool,
        intake: &mut Intake,
    ) {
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
        let mut had = Default::default();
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
            _ => {}
        }
        is_committed.then(|| self.tell_children(network, commit));
        // Barriers go on counting, so that no old acknowledgement passes for a new one.
        let barrier = Barrier { number: self.state.agreement.barrier.number, ..Barrier::default() };
        (self.state.agreement, self.state.change) =
            (Agreement { barrier, ..Agreement::default() }, commit.change.clone());
        (self.node, self.deployment, self.state.founded) = (successor, Some(Arc::clone(&next)), commit.founded);
        let (rules, change) = (&mut self.state.rules, &commit.change);
        change.removed.iter().for_each(|name| _ = rules.remove(name));
        rule_names(network).for_each(|name| _ = rules.entry(name).or_default());
        let has_episodes =
            |name: &&String| change.rules.iter().any(|it| it.name == **name && it.keeps != Keeps::Nothing.to_string());
        for name in change.started.iter().filter(|name| !has_episodes(name)) {
            rules.entry(name.clone()).or_default().began = change.generation;
        }
        self.find_first_sinks();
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
            let least = if commit.primings.is_empty() && commit.mending.is_none() {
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
        let children = Vec::from_iter(peers.iter().filter(|(_, peer)| !peer.is_parent()).map(|(name, _)| name.clone()));
        children.iter().for_each(|child| self.say(child, Message::Commit(commit.clone().into())));
    }
}
