//! Taking back a node whose store is new, or an old copy.
//!
//! It begins each of its links anew. Its neighbours *brief* it on the deployment, so that it can pass barriers, and no
//! rows cross those links meanwhile. Once the network is at rest, the root commits the same deployment with a
//! [`Mending`](crate::format::frame::Mending).

use std::collections::BTreeMap;

use cep_lang::Nanos;

use super::intake::Intake;
use super::processor::Processor;
use crate::deployment::{Deployment, Refusal};
use crate::format::checkpoint::{Agreement, Peer};
use crate::format::frame::{BarrierAck, Briefing, Change, Commit, Message};
use crate::format::journal::{Neighbours, Relink};
use crate::graph::Succession;

/// The connectors that read again all that came after the position in a backup.
const REWINDING: [&str; 2] = ["file", "kafka"];

impl Processor {
    /// Alone, it has lost what it took after the backup was `made`, and must not report that as absent.
    pub(super) fn note_restore(&mut self, made: Nanos) {
        self.state.is_restored = !self.state.peers.is_empty();
        let (Some(node), Some(deployment), false) = (&mut self.node, &self.deployment, self.state.is_restored) else {
            return;
        };
        let (now, reached) = (self.state.now, node.reached());
        for (number, source) in deployment.sources.iter().enumerate().filter(|it| !REWINDING.contains(&it.1.connector))
        {
            let of_events = reached.saturating_add(source.timing().lateness).saturating_add(now.saturating_sub(made));
            node.doubt_silence(&deployment.network, number, if source.keeps_wall_time { now } else { of_events });
        }
    }

    pub(super) fn replace(&mut self, Neighbours { parent, children }: Neighbours) {
        self.collect();
        let (state, names) = (&mut self.state, Vec::from_iter(parent.iter().chain(&children)));
        let epoch = state.peers.values().map(|peer| peer.epoch.saturating_add(1)).fold(state.now, i64::max);
        state.is_blank |= state.replaced.is_none() && state.peers.values().all(|peer| peer.frames_received == 0);
        let fresh = |name: &String| Peer { is_mending: true, ..Peer::new(name, Some(name) == parent.as_ref(), epoch) };
        state.peers = names.iter().map(|&name| (name.clone(), fresh(name))).collect();
        (state.replaced, state.is_restored, state.agreement) = (Some(epoch), false, Agreement::default());
        state.absences.clear();
        self.outbox.clear();
        if let Some((node, network)) = self.node_mut() {
            (0..network.tree.neighbours(node.id).len()).for_each(|link| node.abandon(link));
        }
        for name in names {
            // Even an old copy may have a change that a site below it has missed.
            self.brief(name);
            self.say(name, Message::Replaced(()));
        }
    }

    pub(super) fn relink(&mut self, Relink { peer: name, epoch }: Relink) {
        self.collect();
        let Some(peer) = self.state.peers.get_mut(&name).filter(|peer| peer.epoch < epoch && !peer.has_left) else {
            return;
        };
        let delivered = std::mem::take(&mut peer.delivered);
        *peer = Peer { is_mending: true, delivered, ..Peer::new(&name, peer.is_parent(), epoch) };
        self.outbox.remove(&name);
        self.state.absences.remove(&name);
        if let Some((node, network)) = self.node_mut() {
            network.link_to(node.id, &name).into_iter().for_each(|link| node.abandon(link));
        }
        self.brief(&name);
        // What it said of itself on the old link may have been lost with that.
        self.state.replaced.inspect(|_| self.say(&name, Message::Replaced(())));
    }

    fn brief(&mut self, peer: &str) {
        let Some(((node, network), deployment)) =
            self.node().zip(self.deployment.as_ref()).filter(|_| !self.state.is_blank)
        else {
            return;
        };
        let commit = Commit {
            change: self.state.change.clone(),
            revision: deployment.revision.clone(),
            cuts: network.graph.cuts.clone(),
            placement: vec![node.id as u32; network.graph.shards.len()],
            commands: self.state.commands.clone(),
            founded: self.state.founded,
            lacking: node.lacking.values().copied().collect(),
            ..Commit::default()
        };
        self.say(peer, Message::Briefing(Briefing { commit, barrier: self.state.agreement.barrier.clone() }.into()));
    }

    /// The node that was lost may have been passing on a change. Those that missed it give up their shards, like it.
    pub(super) fn be_briefed(&mut self, from: &str, briefing: Briefing, intake: &mut Intake) -> Result<(), Refusal> {
        let Briefing { commit, barrier } = briefing;
        // It was as blank as the root, and has joined the network which that founded.
        self.state.is_blank |= commit.founded < self.state.founded;
        if let Some(neighbours) = self.neighbours().filter(|_| self.state.is_blank && self.state.replaced.is_none()) {
            self.replace(neighbours);
            return Ok(());
        }
        let is_later = commit.founded == self.state.founded && commit.change.generation > self.state.change.generation;
        if self.state.is_blank || is_later {
            let next = Deployment::restore(&*self.loader, commit.revision.clone(), &commit.cuts)?;
            self.collect();
            (self.node, self.state.is_blank) = (None, false);
            self.state.peers.values_mut().for_each(|peer| peer.is_mending = true);
            self.switch_to(next.into(), &commit, false, intake)?;
            self.link_anew();
            self.peers().iter().filter(|peer| *peer != from).for_each(|peer| self.brief(peer));
        }
        commit.commands.into_iter().for_each(|command| self.obey(command, Some(from)));
        let is_root = self.node().is_some_and(|(node, network)| node.id == network.tree.root);
        if is_root && self.state.replaced.is_some() {
            let agreement = &mut self.state.agreement;
            agreement.barrier.number = barrier.number.max(agreement.barrier.number);
            if barrier.proposed.is_some() && agreement.proposal.is_none() {
                agreement.lost = vec!["the change that was pending; reload it again".into()];
            }
            self.retire(Vec::new(), intake)?;
        }
        Ok(())
    }

    /// Those that it has in its deployment.
    fn neighbours(&self) -> Option<Neighbours> {
        let ((node, network), parent) = (self.node()?, self.parent());
        let names = network.tree.neighbours(node.id).iter().map(|&it| network.tree.sites[it].name.clone());
        Some(Neighbours { children: names.skip(parent.iter().len()).collect(), parent })
    }

    /// The config with which it was replaced may have had other neighbours than the deployment has.
    fn link_anew(&mut self) {
        let Some((Neighbours { parent, children }, epoch)) = self.neighbours().zip(self.state.replaced) else { return };
        let names = Vec::from_iter(parent.iter().chain(&children));
        self.state.peers.retain(|name, _| names.contains(&name));
        for name in names {
            if !self.state.peers.contains_key(name) {
                let peer = Peer::new(name, Some(name) == parent.as_ref(), epoch);
                self.state.peers.insert(name.clone(), Peer { is_mending: true, ..peer });
                self.say(name, Message::Replaced(()));
            }
        }
    }

    /// What it adds to its answer to a barrier.
    pub(super) fn note_replacements(&self, ack: &mut BarrierAck) {
        let Some((node, network)) = self.node() else { return };
        ack.replaced.extend(self.state.replaced.map(|time| (node.id as u32, time)));
        // The older of the two times has given the sinks' connectors a while to deliver.
        for (name, peer) in self.state.peers.iter().filter(|(_, peer)| peer.is_mending && peer.delivered.len() == 2) {
            ack.delivered.extend(network.tree.find(name).map(|it| (it as u32, peer.delivered[0])));
        }
    }

    /// For the root of a network that is at rest.
    pub(super) fn mend(&mut self, ack: BarrierAck, intake: &mut Intake) -> Result<(), Refusal> {
        let Some(deployment) = self.deployment.clone() else { return Ok(()) };
        let (network, mut placement) = (&deployment.network, deployment.placement()?);
        let (mending, past_from, mut lost) = network.mending(&ack, self.state.now);
        lost.append(&mut self.state.agreement.lost);
        // Of several copies the last counts, which should not be one from an old store.
        let mut held = Vec::from_iter(ack.shards.iter().zip(&ack.nodes).map(|(&shard, &node)| (shard, node as usize)));
        held.sort_by_key(|(_, node)| !ack.replaced.contains_key(&(*node as u32)));
        Succession::between(network, network).keep_in_place(&mut placement, held.into_iter());
        let rules = &network.graph.program.plan.rules;
        let rebuilt = mending.rebuilt.keys().flat_map(|&shard| network.graph.unit_of(shard).rules());
        let rebuilt = BTreeMap::from_iter(rebuilt.map(|&rule| (rule, rules[rule].name.to_string())));
        let change = Change {
            generation: self.state.change.generation + 1,
            kept: (rules.len() - rebuilt.len()) as u64,
            rebuilt: rebuilt.into_values().collect(),
            lost,
            ..Change::default()
        };
        let commit = Commit {
            change,
            epoch: self.state.now,
            revision: deployment.revision.clone(),
            cuts: network.graph.cuts.clone(),
            placement: placement.into_iter().map(|node| node as u32).collect(),
            commands: self.state.commands.clone(),
            past_from,
            mending: Some(mending),
            founded: self.state.founded,
            ..Commit::default()
        };
        self.switch_to(Deployment::clone(&deployment).into(), &commit, true, intake)
    }

    /// Ends what a commit has mended. A node that was replaced after it had answered the last barrier must wait for the
    /// next, and holds nothing meanwhile.
    pub(super) fn end_mending(&mut self, commit: &Commit, here: Option<usize>) {
        let replaced = commit.mending.iter().flat_map(|mending| &mending.replaced);
        let is_mended =
            |own: &mut Nanos| replaced.clone().any(|(&node, time)| Some(node as usize) == here && time == own);
        self.state.replaced.take_if(is_mended).inspect(|_| self.state.taken_back = Some(self.state.now));
        let latest = replaced.map(|(_, time)| *time).max();
        self.state.peers.values_mut().for_each(|peer| peer.is_mending &= Some(peer.epoch) > latest);
    }
}
