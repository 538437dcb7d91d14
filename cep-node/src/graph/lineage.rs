//! What a shard goes back to.

use std::collections::BTreeSet;

use cep_lang::Nanos;

use super::{Graph, Origin, Shard, ShardId, StreamId, Work};
use super::{Sink, Source};
use crate::{NodeId, Tree};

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
    pub fn sources_of(&self, streams: impl IntoIterator<Item = StreamId>) -> BTreeSet<usize> {
        self.ancestry(streams).1
    }

    /// The shard itself if it is a rule's. If it is a part's, those of the rules that it leads to.
    pub(crate) fn rules_served_by(&self, shard: ShardId) -> BTreeSet<ShardId> {
        let readers = || self.stream(self.shard(shard).outputs[0]).readers.iter();
        match self.unit_of(shard).work {
            Work::Rule { .. } => BTreeSet::from([shard]),
            Work::Part { .. } => readers().flat_map(|&reader| self.rules_served_by(reader)).collect(),
            _ => BTreeSet::new(),
        }
    }

    /// The nodes of the sinks that take what a shard makes, or what others make of that.
    pub(crate) fn sink_nodes(&self, shard: ShardId) -> BTreeSet<NodeId> {
        let (mut waiting, mut seen, mut nodes) = (vec![shard], BTreeSet::new(), BTreeSet::new());
        while let Some(shard) = waiting.pop() {
            let Shard { outputs, pin, .. } = self.shard(shard);
            nodes.extend(pin.filter(|_| matches!(self.unit_of(shard).work, Work::Sink(_))));
            waiting.extend(outputs.iter().flat_map(|&it| &self.stream(it).readers).filter(|it| seen.insert(**it)));
        }
        nodes
    }

    /// The shards of rules that depend on a source, each with its rule.
    pub(crate) fn rules_fed_by(&self, source: usize) -> impl Iterator<Item = (ShardId, usize)> {
        (0..self.shards.len() as ShardId).filter_map(move |shard| match self.unit_of(shard).work {
            Work::Rule { rule, .. } if self.sources_of(self.inputs(shard)).contains(&source) => Some((shard, rule)),
            _ => None,
        })
    }

    /// Those of them that could report its lost events as absent, and on which those do not bear for ever.
    pub(crate) fn rules_doubting(&self, source: usize) -> impl Iterator<Item = (ShardId, usize)> {
        let doubts = |rule: usize| self.program.rests_on_silence(rule) && self.program.span(rule) < Nanos::MAX;
        self.rules_fed_by(source).filter(move |(_, rule)| doubts(*rule))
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
