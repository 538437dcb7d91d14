//! What a node runs, for those who ask.

use std::collections::BTreeMap;

use cep_core::internal::Load;
use cep_lang::Nanos;

use super::Node;
use super::holds::goal;
use crate::graph::{UnitId, Work};
use crate::{Forces, Network, NodeId};

/// Those shards of a unit that are on one node.
#[derive(Default)]
pub struct Hosted {
    pub shards: usize,
    pub fixed_shards: usize,
    pub load: Load,
    /// How many items wait for the clocks of other inputs.
    pub waiting: usize,
    /// The bytes that it puts out in a heartbeat.
    pub output: f64,
    pub is_pinned: bool,
    /// The neighbour to which it is pulled the most, if it may move.
    pub pulled: Option<(NodeId, Forces)>,
}

impl Node {
    /// If more than so many items wait at its shards, the earliest clock that they wait for.
    pub fn congestion(&self, network: &Network, most: usize) -> Option<Nanos> {
        let waiting = || self.shards.iter().filter(|(_, running)| !running.state.inbox.is_empty());
        let is_congested = waiting().map(|(_, running)| running.state.inbox.len()).sum::<usize>() > most;
        is_congested.then(|| waiting().map(|(&shard, _)| self.input_clock(network, shard)).min())?
    }

    /// The clock of the slowest stream that comes by a link.
    pub fn link_clock(&self, link: usize) -> Option<Nanos> {
        self.routes.values().filter(|route| route.from == Some(link)).map(|route| route.clock).min()
    }

    /// Its units, each with a sample of at most so many keys.
    pub fn hosted(&mut self, network: &Network, most: usize) -> BTreeMap<UnitId, Hosted> {
        let (graph, mut units) = (&network.graph, BTreeMap::<_, Hosted>::new());
        for (&shard, running) in
            self.shards.iter_mut().filter(|(shard, _)| !matches!(graph.unit_of(**shard).work, Work::Sink(_)))
        {
            let hosted = units.entry(graph.shard(shard).unit).or_default();
            let load = running.state.load(network, shard, most - hosted.load.sample.len());
            hosted.shards += 1;
            hosted.fixed_shards += usize::from(graph.shard(shard).pin.is_some());
            hosted.load.keys += load.keys;
            hosted.load.bytes += load.bytes;
            hosted.load.sample.extend(load.sample);
            hosted.waiting += running.state.inbox.len();
            hosted.output += running
                .outputs
                .first()
                .and_then(|stream| self.routes.get(stream))
                .map_or(0.0, |route| route.meter.rate()[1]);
            hosted.is_pinned |= goal(network, &self.holds, shard).is_some();
        }
        for link in 0..self.links.len() {
            let movers = self.movers(network, link, |_, _| true);
            let mut field = self.streams_field(network, link, &movers);
            self.add_costs(network, link, &movers, &mut field);
            let mut groups = BTreeMap::<_, Vec<_>>::new();
            movers
                .iter()
                .enumerate()
                .for_each(|(at, mover)| groups.entry(graph.shard(mover.shard).unit).or_default().push(at));
            for (unit, group) in groups {
                let (pulled, forces) = (&mut units.entry(unit).or_default().pulled, field.forces(&group));
                if pulled.is_none_or(|(_, strongest)| forces.net() > strongest.net()) {
                    *pulled = Some((self.links[link].peer, forces));
                }
            }
        }
        units
    }
}
