//! From what the node has measured to the forces on its shards, and from those to offers.

use std::collections::{BTreeMap, BTreeSet};

use super::Node;
use super::holds::goal;
use super::hosting::owners;
use super::shard::Running;
use crate::Network;
use crate::forces::min_cut::{End, HERE, THERE};
use crate::forces::{Field, Kind};
use crate::format::checkpoint::{Member, Party};
use crate::format::frame::{Reason, Request};
use crate::graph::{Origin, ShardId, StreamId, UnitId};

/// State takes about so many times less room on a link than in memory.
const PACKING: f64 = 4.0;
/// A history is an hour of the very traffic that a move would save, so at its full weight no busy rule would ever move.
const HISTORY_WEIGHT: f64 = 1.0 / 32.0;
/// Weighing is most of a node's work, so the longer a link has been calm the more heartbeats it waits, up to so many.
const LONGEST_PAUSE: u64 = 16;
/// It waits one more for each so many shards, but never so long that a crowded node fails to disperse them.
const SHARDS_A_BEAT: u64 = 50;
const LONGEST_CROWDED_PAUSE: u64 = 24;

/// What could cross: a shard, or the copy of it that serves the sinks on the other side.
pub struct Mover {
    pub shard: ShardId,
    outputs: Vec<StreamId>,
    pub bytes: usize,
    history_bytes: usize,
}

/// Copies that meet must run to become one, which a rule may not do on a node that lacks its labels.
pub(super) fn may_be_copied(network: &Network, shard: ShardId) -> bool {
    // Copies must stay alike, so they could not go on without a missing source.
    let runs_ahead = network.graph.shard(shard).is_impatient && network.graph.shard(shard).inputs.len() > 1;
    network.graph.unit_of(shard).needs.is_empty() && !runs_ahead
}

impl Node {
    pub(super) fn weigh_moves(&mut self, network: &Network) {
        if !network.terms.moves.migrate || self.is_over() || self.shards.is_empty() {
            return;
        }
        for link in 0..self.links.len() {
            let crowded = (self.shards.len() as u64 / SHARDS_A_BEAT).min(LONGEST_CROWDED_PAUSE);
            self.links[link].calm *= u64::from(!self.is_strained());
            let pause = (self.links[link].calm / 2).clamp(1, LONGEST_PAUSE) + crowded;
            if self.is_free(link) && self.beats >= self.links[link].weighed + pause {
                let parties = self.pulled(network, link);
                let weighed = &mut self.links[link];
                weighed.calm = if parties.is_empty() { weighed.calm + pause } else { 0 };
                weighed.weighed = self.beats;
                self.offer(link, parties);
            }
        }
    }

    fn pulled(&self, network: &Network, link: usize) -> Vec<Party> {
        let beats = self.beats;
        let movers = self.movers(network, link, |_, running| running.rests_until <= beats);
        let mut field = self.streams_field(network, link, &movers);
        let peer = &self.links[link];
        let would_join = movers
            .iter()
            .filter_map(|mover| network.graph.owner_of(mover.shard))
            .any(|rule| peer.peer_hosting.contains(&rule));
        let (here, there) = self.crowding(network, link);
        let is_slow = || movers.iter().any(|mover| self.overrun(network, mover.shard, self.id) > 0);
        if !field.is_pulled() && !would_join && here <= there && !self.is_strained() && !is_slow() {
            return Vec::new();
        }
        self.add_costs(network, link, &movers, &mut field);
        let mut parties: Vec<_> = field
            .best_moves()
            .iter()
            .map(|group| self.party(network, &movers, &field, group, Reason::Pulled))
            .collect();
        parties.sort_by(|one, other| other.request.gain.total_cmp(&one.request.gain));
        // The force of execution is that on one unit: with each that moves, it falls.
        let mut may_crowd_out = self.links.iter().all(|link| link.offered.is_empty());
        parties.retain_mut(|party| {
            party.request.assumed_load =
                (party.request.gain <= 0.0).then_some(self.links[link].peer_hosting.len() as u32);
            std::mem::take(&mut may_crowd_out) || party.request.gain > 0.0
        });
        parties
    }

    pub(super) fn movers(
        &self,
        network: &Network,
        link: usize,
        may_move: impl Fn(ShardId, &Running) -> bool,
    ) -> Vec<Mover> {
        let (graph, mut movers) = (&network.graph, Vec::new());
        for (&shard, running) in &self.shards {
            if goal(network, &self.holds, shard).is_some()
                || running.is_leaving
                || running.errand.is_some()
                || !may_move(shard, running)
                || self.overrun(network, shard, self.links[link].peer) > self.overrun(network, shard, self.id)
            {
                continue;
            }
            let (bytes, history_bytes) = (running.state.bytes(), running.state.history_bytes());
            let (over, rest): (Vec<_>, Vec<_>) = running
                .outputs
                .iter()
                .partition(|&stream| self.routes.get(stream).is_some_and(|route| route.to.contains(&link)));
            if network.terms.moves.copy
                && may_be_copied(network, shard)
                && !over.is_empty()
                && !rest.is_empty()
                && over.iter().all(|&stream| graph.is_for_sink(stream))
            {
                movers.extend([over, rest].map(|outputs| Mover { shard, outputs, bytes, history_bytes }));
            } else {
                movers.push(Mover { shard, outputs: running.outputs.clone(), bytes, history_bytes });
            }
        }
        movers
    }

    /// The forwarding forces.
    pub(super) fn streams_field(&self, network: &Network, link: usize, movers: &[Mover]) -> Field {
        let (graph, mut field) = (&network.graph, Field::new(movers.len()));
        let (cost, margin) = (self.link_cost(network, link), network.terms.margin);
        let of_shard = |shard: ShardId| {
            movers.partition_point(|mover| mover.shard < shard)..movers.partition_point(|mover| mover.shard <= shard)
        };
        let side = |other: usize| if other == link { THERE } else { HERE };
        let mut add = |maker: End, streams: &mut dyn Iterator<Item = StreamId>| {
            let (mut ends, mut rate) = (vec![maker], [0.0; 3]);
            for route in streams.filter_map(|stream| self.routes.get(&stream)) {
                ends.extend(route.to.iter().map(|&to| side(to)));
                for readers in route.readers.iter().map(|&reader| of_shard(reader)) {
                    ends.extend(readers.clone().map(End::of).chain(readers.is_empty().then_some(HERE)));
                }
                rate = route.meter.rate();
            }
            field.stream(ends, [rate[0] * (1.0 - margin), rate[1], rate[2] * (1.0 + margin)].map(|rate| rate * cost));
        };
        let made: BTreeSet<_> = movers.iter().flat_map(|mover| &mover.outputs).collect();
        for (at, mover) in movers.iter().enumerate() {
            add(End::of(at), &mut mover.outputs.iter().copied());
        }
        let read: BTreeSet<_> =
            movers.iter().flat_map(|mover| graph.inputs(mover.shard)).filter(|stream| !made.contains(stream)).collect();
        for (stream, from) in read.into_iter().filter_map(|stream| Some((stream, self.routes.get(&stream)?.from))) {
            // An item crosses a link once, for all the streams that carry it.
            let alike = match graph.stream(stream).origin {
                Origin::Shard(maker) => &graph.shard(maker).outputs[..],
                Origin::Source(_) => &[stream],
            };
            let comes_alike = |other: &StreamId| self.routes.get(other).is_some_and(|route| route.from == from);
            add(from.map_or(HERE, side), &mut alike.iter().copied().filter(comes_alike));
        }
        field
    }

    /// Friction, and the forces of storage and execution.
    pub(super) fn add_costs(&self, network: &Network, link: usize, movers: &[Mover], field: &mut Field) {
        let (graph, terms, (here, there)) = (&network.graph, &network.terms, self.crowding(network, link));
        let weight = |mover: &Mover| mover.bytes as f64 / PACKING + mover.history_bytes as f64 * HISTORY_WEIGHT;
        let carrying = |mover: &Mover| weight(mover) / terms.payback;
        let mut units = BTreeMap::<UnitId, Vec<usize>>::new();
        for (at, push) in self.pushed(movers) {
            let inputs = graph.inputs(movers[at].shard).filter_map(|stream| self.routes.get(&stream));
            let bytes: f64 = inputs.map(|route| route.meter.rate()[2]).sum();
            field.tie(Kind::Execution, [End::of(at), THERE], push * bytes * self.link_cost(network, link));
        }
        for (at, mover) in movers.iter().enumerate() {
            if self.overrun(network, mover.shard, self.links[link].peer) < self.overrun(network, mover.shard, self.id) {
                field.tie(Kind::Execution, [End::of(at), THERE], f64::INFINITY);
            }
            field.tie(
                Kind::Friction,
                [HERE, End::of(at)],
                (terms.friction + carrying(mover)) * self.link_cost(network, link),
            );
            let unit = graph.shard(mover.shard).unit;
            units.entry(graph.owner(unit).unwrap_or(unit)).or_default().push(at);
            if at > 0 && movers[at - 1].shard == mover.shard {
                field.tie(Kind::Storage, [End::of(at - 1), End::of(at)], 2.0 * carrying(mover));
            }
            for feeder in graph.feeders(mover.shard).filter(|_| !terms.moves.decompose) {
                let fed_by = movers.binary_search_by_key(&feeder, |mover| mover.shard).ok();
                fed_by
                    .into_iter()
                    .for_each(|feeder| field.tie(Kind::Storage, [End::of(feeder), End::of(at)], f64::INFINITY));
            }
        }
        let is_mover = |shard: &ShardId| movers.binary_search_by_key(shard, |mover| mover.shard).is_ok();
        let staying = owners(network, self.shards.keys().copied().filter(|shard| !is_mover(shard)));
        for (unit, members) in units {
            let with = |side: Option<End>| members.iter().map(|&at| End::of(at)).chain(side);
            if !terms.moves.replicate {
                field.tie(Kind::Storage, with(None), f64::INFINITY);
            }
            if !graph.units[unit].has_state() {
                continue;
            }
            // A unit costs the same on a node however many of its shards are there, but copies hold the same twice.
            let is_there = self.links[link].peer_hosting.contains(&unit);
            let is_copy = |mover: &&Mover| {
                is_there && self.shards[&mover.shard].outputs.len() < graph.shard(mover.shard).outputs.len()
            };
            let doubled: f64 = members.iter().map(|&at| &movers[at]).filter(is_copy).map(carrying).sum();
            if !is_there {
                field.tie(Kind::Storage, with(Some(HERE)), terms.storage);
                field.tie(Kind::Execution, with(Some(HERE)), there);
            }
            if !staying.contains(&unit) {
                field.tie(Kind::Storage, with(Some(THERE)), terms.storage + 2.0 * doubled);
                field.tie(Kind::Execution, with(Some(THERE)), here);
            }
        }
    }

    /// The cost of running the last unit here, and one more at the other end: used over free capacity.
    fn crowding(&self, network: &Network, link: usize) -> (f64, f64) {
        let cost = |node: usize, others: usize| {
            let Some(capacity) = network.tree.sites[node].capacity else { return 0.0 };
            // A full node pushes no harder than one that is nearly so. It refuses, and a swap or a scout follows.
            let used = others.min(capacity.saturating_sub(1));
            network.terms.execution * used as f64 / (capacity - used).max(1) as f64
        };
        let link = &self.links[link];
        (cost(self.id, link.told_hosting.len().saturating_sub(1)), cost(link.peer, link.peer_hosting.len()))
    }

    fn link_cost(&self, network: &Network, link: usize) -> f64 {
        network.tree.sites[network.tree.lower_of(self.id, self.links[link].peer)].link_cost
    }

    pub(super) fn party(
        &self,
        network: &Network,
        movers: &[Mover],
        field: &Field,
        group: &[usize],
        reason: Reason,
    ) -> Party {
        let (mut shards, mut members, mut bytes) = (Vec::new(), Vec::new(), 0);
        for copies in group.chunk_by(|&one, &other| movers[one].shard == movers[other].shard) {
            let mut outputs: Vec<_> = copies.iter().flat_map(|&at| movers[at].outputs.clone()).collect();
            outputs.sort_unstable();
            shards.push(movers[copies[0]].shard);
            members.push(Member { outputs, pull: field.pull(copies[0]) });
            bytes += movers[copies[0]].bytes;
        }
        let leaves = |shard: &ShardId, running: &Running| {
            shards.binary_search(shard).is_ok_and(|at| members[at].outputs == running.outputs)
        };
        let graph = &network.graph;
        let frees_room = owners(network, shards.iter().copied()).into_iter().any(|rule| {
            let parts = (0..=rule).rev().take_while(|&unit| graph.owner(unit) == Some(rule));
            parts.flat_map(|unit| self.shards_of(graph, unit)).all(|(shard, running)| leaves(shard, running))
        });
        let forces = field.forces(group);
        let request = Request {
            cpu: self.cpu_of(&shards),
            shards,
            bytes: bytes as u64,
            gain: forces.net() - forces.execution,
            frees_room,
            assumed_load: None,
            is_errand: false,
        };
        Party { request, members, forces, reason: reason.into(), errand: None }
    }
}
