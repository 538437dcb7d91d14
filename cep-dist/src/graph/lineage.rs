//! What a shard goes back to: its sources, and the shard of an earlier graph whose work it takes up.

use std::collections::BTreeSet;

use xxhash_rust::xxh3::xxh3_64;

use super::{Graph, Origin, ShardId, StreamId, Work};
use crate::item::encode;
use crate::{Network, Sink, Source, Tree};

impl Graph {
    /// The shards and sources that lead to some streams.
    fn ancestry(&self, streams: impl IntoIterator<Item = StreamId>) -> (BTreeSet<ShardId>, BTreeSet<usize>) {
        let (mut waiting, mut shards, mut sources) = (Vec::from_iter(streams), BTreeSet::new(), BTreeSet::new());
        while let Some(stream) = waiting.pop() {
            match self.stream(stream).origin {
                Origin::Source(source) => _ = sources.insert(source),
                Origin::Shard(shard) if shards.insert(shard) => waiting.extend(self.inputs(shard)),
                Origin::Shard(_) => {}
            }
        }
        (shards, sources)
    }

    /// The sources on which some streams depend.
    pub(crate) fn sources_of(&self, streams: impl IntoIterator<Item = StreamId>) -> BTreeSet<usize> {
        self.ancestry(streams).1
    }

    /// Pins what feeds a sink that names its sources to where those meet, so that no other link matters to it.
    pub(crate) fn keep_near_sources(&mut self, tree: &Tree, sources: &[Source], sinks: &[Sink]) {
        let is_local =
            |shard: &ShardId| matches!(self.unit_of(*shard).work, Work::Sink(sink) if sinks[sink].sources.is_some());
        let taken = (0..self.shards.len() as ShardId).filter(is_local).flat_map(|sink| self.inputs(sink));
        for shard in self.ancestry(taken).0 {
            let nodes: Vec<_> =
                self.sources_of(self.inputs(shard)).into_iter().map(|source| sources[source].node).collect();
            let mut upwards = std::iter::successors(nodes.first().copied(), |&node| tree.sites[node].parent);
            let pin = &mut self.shards[shard as usize].pin;
            *pin = pin.or(upwards.find(|&top| nodes.iter().all(|&node| tree.is_under(node, top))));
        }
    }
}

impl Network {
    /// For each shard, a number that it shares with the shard of another network that does the same work.
    pub(crate) fn identities(&self) -> Vec<u64> {
        let (graph, mut identities) = (&self.graph, Vec::<u64>::new());
        let rules: Vec<_> = (0..graph.cuts.len()).map(|rule| graph.program.identity(rule)).collect();
        for shard in &graph.shards {
            let unit = &graph.units[shard.unit];
            let parts = match unit.work {
                Work::Filter { .. } => match graph.stream(shard.inputs[0].stream).origin {
                    Origin::Source(source) => encode(&(0, &self.sources[source].name)),
                    Origin::Shard(feeder) => encode(&(1, identities[feeder as usize])),
                },
                Work::Gate { rule, .. } | Work::Rule { rule, .. } => encode(&(2, rules[rule], &shard.class)),
                Work::Sink(sink) => encode(&(3, &self.tree.sites[self.sinks[sink].node].name)),
            };
            identities.push(xxh3_64(&encode(&(&unit.name, parts))));
        }
        identities
    }
}
