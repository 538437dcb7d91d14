//! Ids of units, shards and streams. They follow from names, and so are the same in every graph that has such a part.
//!
//! Numbers are shorter, so frames and checkpoints use those. A deployment stores the id of each number, and a graph
//! that comes out in another order is put into that one.

use std::collections::HashMap;

use cep_core::snapshot::encode;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::{Graph, Origin, ShardId, Source, StreamId, Work};
use crate::format::frame::Cuts;

fn id(parts: impl Serialize) -> u64 {
    xxh3_64(&encode(&parts))
}

/// Puts items into the order of their new numbers.
fn reorder<T>(items: &mut Vec<T>, numbers: &[usize]) {
    let mut numbered: Vec<_> = numbers.iter().zip(items.drain(..)).collect();
    numbered.sort_by_key(|(number, _)| **number);
    items.extend(numbered.into_iter().map(|(_, item)| item));
}

impl Graph {
    pub(super) fn assign_ids(&mut self, sources: &[Source]) {
        let mut seen = HashMap::new();
        let unit_id = |unit: &super::Unit| {
            // Filters with different conditions can read alike.
            let name = id((matches!(unit.work, Work::Sink(_)), &unit.name));
            id((name, seen.entry(name).and_modify(|count| *count += 1).or_insert(0u32)))
        };
        let (units, mut shards): (Vec<_>, _) = (self.units.iter().map(unit_id).collect(), Vec::new());
        let stream_id = |stream: StreamId, shards: &[u64]| match self.stream(stream).origin {
            Origin::Source(source) => {
                id((&sources[source].name, &self.program.plan.types[self.stream(stream).projection.event_type].name))
            }
            Origin::Shard(maker) => {
                let sink = self.is_for_sink(stream).then(|| units[self.shard(self.stream(stream).readers[0]).unit]);
                id((shards[maker as usize], sink))
            }
        };
        for shard in &self.shards {
            let is_filter = matches!(self.units[shard.unit].work, Work::Filter { .. });
            shards.push(id((
                units[shard.unit],
                &shard.class,
                is_filter.then(|| stream_id(shard.inputs[0].stream, &shards)),
            )));
        }
        let streams = (0..self.streams.len() as StreamId).map(|stream| stream_id(stream, &shards)).collect();
        (self.cuts.units, self.cuts.shards, self.cuts.streams) = (units, shards, streams);
    }

    /// Takes on the numbers of a graph with the same parts. Fails, and changes nothing, if they are not the same.
    pub fn renumber(&mut self, like: &Cuts) -> Option<()> {
        let numbers = |own: &[u64], wanted: &[u64]| {
            let numbers: HashMap<_, _> = wanted.iter().zip(0..).collect();
            own.iter()
                .map(|id| numbers.get(id).copied())
                .collect::<Option<Vec<usize>>>()
                .filter(|_| own.len() == wanted.len())
        };
        let own = &self.cuts;
        let (units, shards, streams) = (
            numbers(&own.units, &like.units)?,
            numbers(&own.shards, &like.shards)?,
            numbers(&own.streams, &like.streams)?,
        );
        reorder(&mut self.units, &units);
        reorder(&mut self.shards, &shards);
        reorder(&mut self.streams, &streams);
        let (shard, stream) = (
            |old: &mut ShardId| *old = shards[*old as usize] as u32,
            |old: &mut StreamId| *old = streams[*old as usize] as u32,
        );
        self.units.iter_mut().for_each(|unit| unit.span = 0..0);
        for (own, number) in self.shards.iter_mut().zip(0..) {
            own.unit = units[own.unit];
            own.inputs.iter_mut().map(|tap| &mut tap.stream).chain(&mut own.outputs).for_each(stream);
            own.inputs.sort_by_key(|tap| tap.stream);
            own.outputs.sort_unstable();
            let span = &mut self.units[own.unit].span;
            *span = if span.end == 0 { number } else { span.start }..number + 1;
        }
        for own in &mut self.streams {
            own.readers.iter_mut().for_each(shard);
            if let Origin::Shard(maker) = &mut own.origin {
                shard(maker);
            }
        }
        self.source_streams.iter_mut().flatten().for_each(|(_, own)| stream(own));
        self.cuts = Cuts { rules: std::mem::take(&mut self.cuts.rules), ..like.clone() };
        self.index_filters();
        Some(())
    }
}
