//! Bringing a network to rest, so that its rules or its nodes can change.
//!
//! The root sends *barriers* down the tree, and each comes back as one acknowledgement. The first only calls the
//! roll, and finds which sites are absent. The next ones freeze each other node. Links keep their order, so once no
//! node has said anything between two of its acknowledgements, nothing is under way between them.

use cep_lang::{Nanos, SECOND};

use super::intake::Intake;
use super::processor::Processor;
use crate::deployment::{Deployment, Refusal};
use crate::format::frame::{Barrier, BarrierAck, Message, Names, Revision};
use crate::graph::{Network, Obstacle, Succession};

/// How long a frozen network waits for an acknowledgement, beyond its links' delays, before it thaws and calls the
/// roll again.
const PATIENCE: Nanos = 10 * SECOND;

fn longest_delay(network: &Network) -> Nanos {
    let (sites, mut delays) = (&network.tree.sites, vec![0; network.tree.sites.len()]);
    for &node in network.tree.downwards() {
        delays[node] = sites[node].parent.map_or(0, |parent| sites[node].link_delay.saturating_add(delays[parent]));
    }
    delays.into_iter().max().unwrap_or(0)
}

impl Processor {
    pub(super) fn parent(&self) -> Option<String> {
        let (node, network) = self.node()?;
        Some(network.tree.sites[network.tree.sites[node.id].parent?].name.clone())
    }

    /// A change that has waited for these nodes comes with it. Without any, it only calls the roll.
    pub(super) fn retire(&mut self, nodes: Vec<String>, intake: &mut Intake) -> Result<(), Refusal> {
        if let Some(parent) = self.parent() {
            self.say(&parent, Message::Retire(Names { all: nodes }));
            return Ok(());
        }
        let revision =
            self.state.agreement.proposal.clone().or_else(|| Some(self.deployment.as_ref()?.revision.clone()));
        revision.map_or(Ok(()), |revision| self.propose(Revision { retired: nodes, ..revision }, intake))
    }

    /// Of several proposals that wait, the last counts that was made in the knowledge of the one before.
    pub(super) fn propose(&mut self, mut revision: Revision, intake: &mut Intake) -> Result<(), Refusal> {
        if let Some(parent) = self.parent() {
            self.say(&parent, Message::Propose(revision.into()));
            return Ok(());
        }
        let (builds_on, agreement) = (std::mem::take(&mut revision.builds_on), &mut self.state.agreement);
        let is_unknown = |digest| !builds_on.is_empty() && !builds_on.contains(&digest) && revision.digest() != digest;
        // A site that was absent may not have heard of the change in force either.
        let latest = agreement.barrier.proposed.or(self.deployment.as_ref().map(|it| it.revision.digest()));
        if latest.is_some_and(is_unknown) {
            agreement.lost.push("a reload at another node, which did not build on this change".into());
            return Ok(());
        }
        revision.retire(&self.state.agreement.barrier.retired);
        // A deployment forgets those that its config no longer has, but they must not be waited for either.
        let mut retired = revision.retired.clone();
        let next = match Deployment::after(self.deployment.as_deref(), &*self.loader, revision) {
            Ok(next) => next,
            // It was good at the node that took it, which had not heard of the last change.
            Err(cause) => {
                self.effects.warnings.push(format!("a change is refused: {cause}"));
                return Ok(());
            }
        };
        let Some(old) = self.deployment.clone() else {
            return self.commit(next, BarrierAck::default(), intake).map(drop);
        };
        let (was, succession) = (&old.network, Succession::between(&old.network, &next.network));
        retired.extend(next.revision.retired.iter().cloned());
        self.state.agreement.proposal = Some(next.revision.clone()).filter(|revision| *revision != old.revision);
        let barrier = Barrier {
            number: self.state.agreement.barrier.number + 1,
            proposed: self.state.agreement.proposal.as_ref().map(Revision::digest),
            freezes: false,
            retired,
            leaving: (0..was.tree.sites.len())
                .filter(|&node| succession.node(node).is_none())
                .map(|node| node as u32)
                .collect(),
            ending: (0..was.sources.len())
                .filter(|&source| succession.source(source).is_none())
                .map(|source| source as u32)
                .collect(),
            resolving: succession.resolving(),
            rerouted: succession.rerouted(),
            needed: Default::default(),
        };
        self.pass_barrier(barrier, intake)
    }

    pub(super) fn pass_barrier(&mut self, barrier: Barrier, intake: &mut Intake) -> Result<(), Refusal> {
        let (Some(node), Some(deployment)) = (&mut self.node, &self.deployment) else { return Ok(()) };
        let (tree, agreement) = (&deployment.network.tree, &mut self.state.agreement);
        node.is_frozen = barrier.freezes;
        agreement.awaited.clear();
        agreement.excused.retain(|_| barrier.freezes);
        for (link, &peer) in tree.neighbours(node.id).iter().enumerate().skip(usize::from(node.id != tree.root)) {
            let child = &tree.sites[peer].name;
            if barrier.retired.contains(child) || agreement.gone.contains(child) {
                node.abandon(link);
                agreement.gone.extend((!agreement.gone.contains(child)).then(|| child.clone()));
            } else if !agreement.excused.contains(child) {
                agreement.awaited.push(child.clone());
            }
        }
        agreement.activity.take_if(|_| !barrier.freezes);
        (agreement.barrier, agreement.began, agreement.gathered) =
            (barrier.clone(), self.state.now, BarrierAck::default());
        for release in
            barrier.ending.iter().filter(|_| barrier.freezes).filter_map(|&source| intake.drain(source as usize))
        {
            self.enter(release);
        }
        let held = if barrier.freezes { Vec::new() } else { std::mem::take(&mut self.state.agreement.held) };
        self.take_held(held, intake)?;
        for child in self.state.agreement.awaited.clone() {
            self.say(&child, Message::Barrier(self.barrier_for(&child, &barrier)));
        }
        self.acknowledge(intake)
    }

    pub(super) fn gather(&mut self, child: &str, ack: BarrierAck, intake: &mut Intake) -> Result<(), Refusal> {
        if !self.state.agreement.awaited.iter().any(|awaited| awaited == child) {
            // It was excused, and is back.
            return self.ask_for_roll_call(child, intake);
        } else if self.state.agreement.barrier.number != ack.number {
            return Ok(());
        }
        let (ack, agreement) = (self.answer_of(child, ack), &mut self.state.agreement);
        agreement.awaited.retain(|awaited| awaited != child);
        let gathered = &mut agreement.gathered;
        gathered.is_busy |= ack.is_busy;
        gathered.shards.extend(ack.shards);
        gathered.nodes.extend(ack.nodes);
        gathered.made.extend(ack.made);
        gathered.marks.extend(ack.marks);
        gathered.progress.extend(ack.progress);
        gathered.resolutions.extend(ack.resolutions);
        gathered.orphans.extend(ack.orphans);
        gathered.sources.extend(ack.sources);
        gathered.replaced.extend(ack.replaced);
        gathered.settled.extend(ack.settled);
        gathered.priming.extend(ack.priming);
        gathered.delivered.extend(ack.delivered);
        gathered.absences.extend(ack.absences);
        gathered.behind.extend(ack.behind);
        gathered.formers.extend(ack.formers);
        gathered.episodes.extend(ack.episodes);
        self.acknowledge(intake)
    }

    /// Once its children have acknowledged a barrier, it does. For the root that is to send the next, or to commit.
    pub(super) fn acknowledge(&mut self, intake: &mut Intake) -> Result<(), Refusal> {
        let agreement = &mut self.state.agreement;
        let (Some(node), Some(deployment), []) = (&mut self.node, &self.deployment, &agreement.awaited[..]) else {
            return Ok(());
        };
        let (barrier, network) = (agreement.barrier.clone(), &deployment.network);
        let mut ack = BarrierAck { number: barrier.number, ..std::mem::take(&mut agreement.gathered) };
        if barrier.freezes {
            node.pulse(network);
            ack.is_busy |= agreement.activity.replace(node.activity()) != Some(node.activity());
        }
        if barrier.freezes && !ack.is_busy {
            ack.shards.extend(node.shards().map(|(shard, _)| shard));
            ack.made.extend(node.shards().flat_map(|(_, outputs)| outputs));
            ack.nodes.resize(ack.shards.len(), node.id as u32);
            for ((shard, _), (settled, is_priming)) in node.shards().zip(node.standing()) {
                ack.settled.push(settled);
                ack.priming.extend(is_priming.then_some(shard));
            }
            ack.marks.extend(intake.marks());
            ack.sources.extend(barrier.ending.iter().filter_map(|&source| intake.pack(source as usize)));
            ack.orphans.extend(barrier.leaving.contains(&(node.id as u32)).then(|| node.save_states(network, true)));
            ack.progress.extend(node.progress());
            ack.resolutions.extend(node.resolutions(&barrier.resolving));
            ack.episodes.extend(self.episodes_of(&barrier.rerouted));
            self.note_absences(&mut ack);
        }
        self.note_replacements(&mut ack);
        let is_wanted = self.state.agreement.proposal.is_some() || !ack.replaced.is_empty() || !ack.behind.is_empty();
        match self.parent() {
            Some(parent) => self.say(&parent, Message::BarrierAck(ack.into())),
            None if !is_wanted && !barrier.freezes => {}
            None if ack.is_busy || !barrier.freezes => {
                self.pass_barrier(Barrier { number: barrier.number + 1, freezes: true, ..barrier }, intake)?
            }
            None => self.conclude(ack, intake)?,
        }
        Ok(())
    }

    /// For the root of a network that is at rest. Sites that are back catch up first, and a change comes last.
    fn conclude(&mut self, ack: BarrierAck, intake: &mut Intake) -> Result<(), Refusal> {
        let (Some(current), proposal) = (self.deployment.clone(), self.state.agreement.proposal.clone()) else {
            return Ok(());
        };
        let is_only_change = ack.behind.is_empty() && ack.replaced.is_empty();
        let has_more = !is_only_change && proposal.is_some() || !ack.behind.is_empty() && !ack.replaced.is_empty();
        let obstacle = match (&proposal, ack.absences.first()) {
            (Some(revision), _) if is_only_change => {
                self.commit(Deployment::after(Some(&current), &*self.loader, revision.clone())?, ack, intake)?
            }
            (_, Some(absence)) if ack.behind.is_empty() && !ack.replaced.is_empty() => {
                Some(Obstacle(absence.node.clone(), "another node is being replaced".into()))
            }
            _ if ack.behind.is_empty() && !ack.replaced.is_empty() => self.mend(ack, intake).map(|()| None)?,
            _ => self.commit(Deployment::clone(&current), ack, intake)?,
        };
        if let Some(Obstacle(node, why)) = obstacle {
            let mut barrier = self.state.agreement.barrier.clone();
            barrier.needed.insert(node, why);
            return self.pass_barrier(Barrier { number: barrier.number + 1, freezes: false, ..barrier }, intake);
        } else if has_more {
            // Whoever waits for that will see only its outcome.
            self.state.agreement.lost = self.state.change.lost.clone();
            self.propose(proposal.unwrap_or_else(|| current.revision.clone()), intake)?;
        }
        Ok(())
    }

    /// Passes on a child's word that some node is back or was replaced. The root calls the roll, and so learns which.
    pub(super) fn ask_for_roll_call(&mut self, from: &str, intake: &mut Intake) -> Result<(), Refusal> {
        match self.state.peers.iter().find(|(_, peer)| peer.is_parent() && !peer.has_left).map(|(name, _)| name.clone())
        {
            Some(parent) if parent == from => {}
            Some(parent) => self.say(&parent, Message::Replaced(())),
            None if self.state.is_blank => {}
            None => self.retire(Vec::new(), intake)?,
        }
        Ok(())
    }

    pub(super) fn thaw_if_stuck(&mut self, intake: &mut Intake) -> Result<(), Refusal> {
        let (agreement, barrier) = (&self.state.agreement, &self.state.agreement.barrier);
        let is_overdue = |(_, network)| {
            self.state.now - agreement.began > longest_delay(network).saturating_mul(2).saturating_add(PATIENCE)
        };
        if barrier.freezes && self.parent().is_none() && self.node().is_some_and(is_overdue) {
            self.pass_barrier(Barrier { number: barrier.number + 1, freezes: false, ..barrier.clone() }, intake)?;
        }
        Ok(())
    }
}
