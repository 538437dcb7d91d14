//! Chunks in their stored form. Each block is stored once, with just the rows that some chunk has.

use std::ops::Range;
use std::sync::Arc;

use cep_core::events::Events;
use cep_core::snapshot;
use cep_lang::plan::Plan;
use indexmap::IndexMap;

use super::{Block, Chunk, Item, Rows, Selection, Usage};
use crate::format::checkpoint::{self, States};

/// Gathers chunks to be stored.
#[derive(Default)]
pub struct ChunkTable(IndexMap<(*const Selection, Range<u32>), Chunk>);

impl ChunkTable {
    /// The number under which a chunk will be stored.
    pub fn add(&mut self, chunk: &Chunk) -> u32 {
        self.0.insert_full((Arc::as_ptr(&chunk.selection), chunk.range.clone()), chunk.clone()).0 as u32
    }

    /// States with these chunks, and no shards yet.
    pub fn finish(self, plan: &Plan) -> States {
        let mut blocks = IndexMap::<*const Block, (&Chunk, Vec<u16>)>::new();
        for chunk in self.0.values() {
            blocks.entry(Arc::as_ptr(&chunk.selection.block)).or_insert((chunk, Vec::new())).1.extend(chunk.rows());
        }
        for (_, used) in blocks.values_mut() {
            used.sort_unstable();
            used.dedup();
        }
        let chunk = |chunk: &Chunk| {
            let (block, _, (_, used)) =
                blocks.get_full(&Arc::as_ptr(&chunk.selection.block)).expect("it was added above");
            let rows = chunk.rows().iter().map(|row| used.partition_point(|other| other < row) as u32).collect();
            checkpoint::Chunk { block: block as u32, rows }
        };
        let block = |(chunk, used): &(&Chunk, Vec<u16>)| {
            let (used, kind) = (used.iter().map(|&row| usize::from(row)), chunk.kind().into());
            match chunk.block() {
                Rows::Events(events) => {
                    checkpoint::Block { events: Some(events.save(plan, used)), items: Vec::new(), kind }
                }
                Rows::Items(items) => {
                    checkpoint::Block { events: None, items: snapshot::encode_all(used.map(|row| &items[row])), kind }
                }
            }
        };
        States {
            chunks: self.0.values().map(chunk).collect(),
            blocks: blocks.values().map(block).collect(),
            shards: Vec::new(),
        }
    }
}

/// The chunks of some states, under any plan. One is absent if the plan lacks its type, or it is damaged. `adapt` may
/// change the rows of each block.
pub fn restore(plan: &Plan, usage: &Usage, states: &States, adapt: impl Fn(&mut Rows)) -> Vec<Option<Chunk>> {
    let block = |block: &checkpoint::Block| {
        let mut rows = match &block.events {
            Some(events) => Rows::Events(Events::restore(plan, events)?),
            None => Rows::Items(snapshot::decode_all::<Item>(&block.items)?),
        };
        adapt(&mut rows);
        Some(usage.chunk(block.kind(), rows))
    };
    let blocks: Vec<_> = states.blocks.iter().map(block).collect();
    let chunk = |chunk: &checkpoint::Chunk| {
        let whole = blocks.get(chunk.block as usize)?.as_ref()?;
        Some(
            whole.select(chunk.rows.iter().map(|&row| whole.rows().get(row as usize).copied()).collect::<Option<_>>()?),
        )
    };
    states.chunks.iter().map(chunk).collect()
}
