//! From one deployment to the next. Rules that stay the same keep their state.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use cep_core::place::Place;
use cep_lang::Value;

use super::intake::Intake;
use super::processor::Processor;
use crate::deployment::{Deployment, Refusal};
use crate::format::checkpoint::{Agreement, Peer};
use crate::format::frame::{Barrier, BarrierAck, Change, Commit, Message};
use crate::graph::{Network, Succession, Work};
use crate::node::Node;

fn rule_names(network: &Network) -> impl Iterator<Item = String> {
    network.graph.program.plan.rules.iter().map(|rule| rule.name.to_string())
}

/// What does not pass from one network to the next, though it was not asked to go.
fn losses(succession: &Succession, ack: &BarrierAck, retired: &[String]) -> Vec<String> {
    let (old, held, mut lost) = (succession.old, HashSet::<_>::from_iter(&ack.shards), BTreeSet::new());
    for (shard, number) in old.graph.shards.iter().zip(0..) {
        let unit = &old.graph.units[shard.unit];
        if let Work::Rule { rule, .. } | Work::Gate { rule, .. } = unit.work
            && succession.rules[rule].is_some()
            && (!held.contains(&number) || succession.shards[number as usize].is_empty())
        {
            let class = shard.class.iter().map(|value| format!(" {}", value.spelled())).collect::<String>();
            let part = format!("`{}`{}{class}", unit.name, if class.is_empty() { "" } else { " for" });
            lost.insert(format!("the state of {part}, and the events that waited for it"));
        }
    }
    let is_retired = |node: usize| retired.contains(&old.tree.sites[node].name);
    let (sources, sinks) =
        (old.sources.iter().filter(|it| is_retired(it.node)), old.sinks.iter().filter(|it| is_retired(it.node)));
    lost.extend(sources.map(|source| format!("what the source `{}` had not sent on", source.name)));
    lost.extend(sinks.map(|sink| format!("what the sink `{}` had not delivered", sink.name)));
    lost.into_iter().collect()
}

impl Processor {
    /// For the root of a network that is at rest.
    pub(super) fn commit(&mut self, next: Deployment, ack: BarrierAck, intake: &mut Intake) -> Result<(), Refusal> {
        let (mut placement, names) = (next.placement()?, Vec::from_iter(rule_names(&next.network)));
        let (mut change, mut kept) =
            (Change { generation: self.state.change.generation + 1, ..Change::default() }, HashSet::new());
        if let Some(old) = &self.deployment {
            let (succession, names) =
                (Succession::between(&old.network, &next.network), HashSet::<_>::from_iter(&names));
            succession.keep_in_place(
                &mut placement,
                ack.shards.iter().zip(&ack.nodes).map(|(&shard, &node)| (shard, node as usize)),
            );
            change.lost = losses(&succession, &ack, &self.state.agreement.barrier.retired);
            change.removed = rule_names(&old.network).filter(|name| !names.contains(name)).collect();
            kept.extend(succession.rules.into_iter().flatten());
        }
        change.kept = kept.len() as u64;
        change.started =
            names.into_iter().enumerate().filter(|(rule, _)| !kept.contains(rule)).map(|(_, name)| name).collect();
        let BarrierAck { mut marks, orphans, .. } = ack;
        marks.retain(|mark| next.network.source(&mark.source).is_some());
        let latest = marks.iter().map(|mark| mark.latest).max().filter(|_| !change.started.is_empty());
        change.started_after = latest.map(|time| Value::Time(time).to_string());
        let (revision, cuts) = (next.revision.clone(), next.network.graph.cuts.clone());
        let (placement, commands) =
            (placement.into_iter().map(|node| node as u32).collect(), self.state.commands.clone());
        self.switch_to(
            next.into(),
            &Commit { change, epoch: self.state.now, revision, cuts, placement, marks, orphans, commands },
            intake,
        );
        Ok(())
    }

    /// For every other node.
    pub(super) fn adopt(&mut self, commit: &Commit, intake: &mut Intake) -> Result<(), Refusal> {
        let next = Deployment::restore(&*self.loader, commit.revision.clone(), &commit.cuts)?;
        self.switch_to(next.into(), commit, intake);
        Ok(())
    }

    fn switch_to(&mut self, next: Arc<Deployment>, commit: &Commit, intake: &mut Intake) {
        self.collect();
        let (network, old) = (&next.network, self.deployment.clone());
        // A process becomes the root.
        if old.as_ref().map_or(network, |old| &old.network).terms.is_process {
            self.state.name.clone_from(&network.tree.sites[network.tree.root].name);
        }
        let (here, mut marks) = (network.tree.find(&self.state.name), vec![None; network.sources.len()]);
        for (mark, source) in commit.marks.iter().filter_map(|mark| Some((mark, network.source(&mark.source)?))) {
            marks[source] = Some(Place::of_event(mark.latest, source, mark.records));
        }
        let mut successor = here.map(|id| Node::new(network, id, &commit.placement, &marks));
        if let Some((node, old)) = self.node.take().zip(old) {
            let unclaimed =
                node.migrate_state(&Succession::between(&old.network, network), &commit.orphans, successor.as_mut());
            self.note(&old, unclaimed);
        }
        self.tell_children(network, commit);
        // Barriers go on counting, so that no old acknowledgement passes for a new one.
        let barrier = Barrier { number: self.state.agreement.barrier.number, ..Barrier::default() };
        (self.state.agreement, self.state.change) =
            (Agreement { barrier, ..Agreement::default() }, commit.change.clone());
        (self.node, self.deployment) = (successor, Some(Arc::clone(&next)));
        let (rules, change) = (&mut self.state.rules, &commit.change);
        change.removed.iter().for_each(|name| _ = rules.remove(name));
        rule_names(network).for_each(|name| _ = rules.entry(name).or_default());
        change.started.iter().for_each(|name| rules.entry(name.clone()).or_default().began = change.generation);
        self.find_first_sinks();
        self.renew_commands(network, &commit.commands);
        // The new node has yet to hear how far its sources are, and they may well stay silent.
        let floor =
            |source| self.node.as_ref().filter(|_| network.terms.is_process)?.passed_by_readers(network, source);
        for source in intake.reconfigure(&next, here, floor) {
            intake.release(source).into_iter().for_each(|release| self.enter(release));
        }
        self.node.iter_mut().filter(|_| network.tree.sites.len() == 1).for_each(|node| node.pulse(network));
    }

    /// Those that leave are told too, and those that join get a link.
    fn tell_children(&mut self, network: &Network, commit: &Commit) {
        let (here, peers) = (network.tree.find(&self.state.name), &mut self.state.peers);
        peers.retain(|name, peer| !peer.has_left && !self.state.agreement.gone.contains(name));
        self.outbox.retain(|name, _| peers.contains_key(name));
        for child in network.tree.sites.iter().filter(|site| here.is_some() && site.parent == here) {
            let queue = format!("link {} {}", child.name, commit.epoch);
            peers.entry(child.name.clone()).or_insert(Peer { epoch: commit.epoch, queue, ..Peer::default() });
        }
        let mut children = Vec::new();
        for (name, child) in peers.iter_mut().filter(|(_, peer)| peer.queue != Peer::UPLINK) {
            child.has_left = network.tree.find(name).is_none();
            children.push(name.clone());
        }
        children.iter().for_each(|child| self.say(child, Message::Commit(commit.clone().into())));
    }
}
