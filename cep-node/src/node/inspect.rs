//! What a node runs, for those who ask.

use std::collections::BTreeMap;

use cep_core::exec::Load;
use cep_lang::Nanos;

use super::Node;
use super::holds::goal;
use super::shard::Running;
use crate::graph::{UnitId, Work};
use crate::{Forces, Network, NodeId};

const KEYS_SAMPLED: usize = 100;

/// Those shards of a unit that are on one node.
#[derive(Default)]
pub struct Hosted {
    /// How many they are.
    pub shards: usize,
    /// How many of them the config keeps here.
    pub fixed_shards: usize,
    /// What they hold.
    pub load: Load,
    /// The size of their histories.
    pub history_bytes: usize,
    /// How far back all of those are whole, unless that is to their beginning or they need none.
    pub reach: Option<Nanos>,
    /// How many rows wait for the watermarks of other inputs.
    pub waiting: usize,
    /// The bytes that it puts out in a heartbeat.
    pub output: f64,
    /// Whether some of them must stay.
    pub is_pinned: bool,
    /// The neighbour to which it is pulled the most, if it may move.
    pub pulled: Option<(NodeId, Forces)>,
}

impl Node {
    /// The least watermark for which rows wait at its shards.
    pub fn awaited(&self, network: &Network) -> Option<Nanos> {
        let waiting = self.shards.iter().filter(|(_, running)| !running.state.inbox.waiting.is_empty());
        waiting.map(|(&shard, _)| self.input_watermark(network, shard).time).min()
    }

    /// Whether some shard will do more though no rows or watermarks come: make a repair, or go on without a source.
    pub fn is_restless(&self, network: &Network) -> bool {
        let is_restless = |(&shard, running): (&_, &Running)| {
            let is_impatient = network.graph.shard(shard).is_impatient && !running.state.inbox.waiting.is_empty();
            is_impatient || running.state.has_late() && self.uptime < running.repairs_at
        };
        self.shards.iter().any(is_restless)
    }

    /// The time that its inputs must pass for anything to happen, here or at a neighbour.
    pub fn next_due(&self, network: &Network) -> Option<Nanos> {
        self.shards.values().map(|running| running.state.next_due()).chain(self.awaited_by_peers(network)).min()
    }

    /// The time that all its rules have passed which a source feeds.
    pub fn passed_by_readers(&self, network: &Network, source: usize) -> Option<Nanos> {
        let times =
            network.graph.rules_fed_by(source).filter_map(|(shard, _)| Some(self.shards.get(&shard)?.state.time()));
        times.filter(|time| *time > Nanos::MIN).min()
    }

    /// By link, the least watermark of the streams that come by it.
    pub fn link_watermarks(&self) -> Vec<Option<Nanos>> {
        let mut least = vec![None; self.links.len()];
        for (link, time) in self.routes.values().filter_map(|route| Some((route.from?, route.watermark.time))) {
            least[link] = Some(time.min(least[link].unwrap_or(time)));
        }
        least
    }

    /// Its units, with a sample of the keys of the rule `opened`. The forces take far longer to find than the rest.
    pub fn hosted(&self, network: &Network, opened: Option<usize>, with_forces: bool) -> BTreeMap<UnitId, Hosted> {
        let (graph, mut units) = (&network.graph, BTreeMap::<_, Hosted>::new());
        for (&shard, running) in
            self.shards.iter().filter(|(shard, _)| !matches!(graph.unit_of(**shard).work, Work::Sink(_)))
        {
            let hosted = units.entry(graph.shard(shard).unit).or_default();
            let is_opened = opened.is_some() && graph.unit_of(shard).rule() == opened;
            let load = running.state.load(if is_opened { KEYS_SAMPLED - hosted.load.sample.len() } else { 0 });
            hosted.shards += 1;
            hosted.fixed_shards += usize::from(graph.shard(shard).pin.is_some());
            hosted.load.keys += load.keys;
            hosted.load.bytes += load.bytes;
            hosted.load.sample.extend(load.sample);
            hosted.history_bytes += running.state.history_bytes();
            let needs_history = graph.unit_of(shard).rule().is_some_and(|rule| !graph.program.is_stateless(rule));
            let reach = |keyed: &cep_core::exec::Shard| match keyed.history.horizon() {
                Some(Nanos::MIN) => None,
                horizon => Some(horizon.map_or(0, |horizon| keyed.position.time.saturating_sub(horizon))),
            };
            hosted.reach =
                running.state.keyed().filter(|_| needs_history).and_then(reach).into_iter().chain(hosted.reach).min();
            hosted.waiting += running.state.inbox.rows();
            hosted.output += running
                .outputs
                .first()
                .and_then(|stream| self.routes.get(stream))
                .map_or(0.0, |route| route.meter.rate()[1]);
            hosted.is_pinned |= goal(network, &self.holds, shard).is_some();
        }
        for link in (0..self.links.len()).filter(|_| with_forces) {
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
