//! The log of matches. Like a queue's items, its entries are made again by a replay, and so are written only with a
//! checkpoint. They lie in packed blocks, each with a summary by which a search passes over most.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use cep_lang::Nanos;
use cep_node::format::log::{Block, Kind, Logged, Summary};
use cep_node::format::{decode, encode};
use redb::{ReadableTable, TableDefinition, WriteTransaction};
use regex::bytes::Regex;
use xxhash_rust::xxh3::xxh3_64;

use super::disk::{Disk, NUMBERS, Outcome};

/// Both go by the `found` of a block's first entry.
pub const SUMMARIES: TableDefinition<Nanos, &[u8]> = TableDefinition::new("log summaries");
pub const BLOCKS: TableDefinition<Nanos, &[u8]> = TableDefinition::new("log blocks");
/// The key in [`NUMBERS`] of the size of both.
const SIZE: &str = "log bytes";
/// Past this size, the oldest blocks go.
pub const MOST_BYTES: u64 = 128 << 20;
/// A block is packed once its entries have about so many bytes.
const BLOCK_BYTES: usize = 128 << 10;

pub struct Log {
    disk: Arc<Disk>,
    fresh: Mutex<Fresh>,
}

/// What is not on disk.
#[derive(Clone, Default)]
struct Fresh {
    packed: Vec<Packed>,
    open: Vec<Logged>,
    open_bytes: usize,
    last_found: Nanos,
}

#[derive(Clone)]
pub struct Packed {
    first: Nanos,
    summary: Bytes,
    bytes: Bytes,
}

/// What a [`Summary`] has for a rule.
pub fn hash(rule: &str) -> u32 {
    xxh3_64(rule.as_bytes()) as u32
}

fn pack(entries: Vec<Logged>) -> Option<Packed> {
    let (first, matches) = (entries.first()?.found, || entries.iter().filter(|it| it.kind() == Kind::Match));
    let named = entries.iter().filter(|it| !it.rule.is_empty());
    let (mut ids, mut rules) =
        (Vec::from_iter(entries.iter().flat_map(Logged::ids)), Vec::from_iter(named.map(|it| hash(&it.rule))));
    rules.sort_unstable();
    _ = (ids.dedup(), rules.dedup());
    let summary = Summary {
        ids: ids.into_iter().flat_map(u64::to_le_bytes).collect(),
        rules,
        earliest: matches().map(|it| it.end).min().unwrap_or(Nanos::MAX),
        latest: matches().map(|it| it.end).max().unwrap_or(Nanos::MIN),
        has_late: matches().any(|it| it.is_late),
        has_withheld: matches().any(|it| it.withheld.is_some()),
        has_sequels: entries.iter().any(|it| matches!(it.kind(), Kind::Withdrawn | Kind::Released)),
    };
    let mut bytes = zstd::bulk::compress(&encode(&Block { entries }), 1).ok()?;
    bytes.shrink_to_fit();
    Some(Packed { first, summary: encode(&summary).into(), bytes: bytes.into() })
}

/// There are none unless its bytes have the `needle`.
fn unpack(bytes: &[u8], needle: Option<&Regex>) -> Vec<Logged> {
    let bytes = zstd::decode_all(bytes).ok().filter(|bytes| needle.is_none_or(|needle| needle.is_match(bytes)));
    bytes.and_then(|bytes| decode::<Block>(&bytes.into())).unwrap_or_default().entries
}

impl Fresh {
    fn close_block(&mut self) {
        self.packed.extend(pack(std::mem::take(&mut self.open)));
        self.open_bytes = 0;
    }
}

impl Log {
    pub(super) fn new(disk: &Arc<Disk>) -> Log {
        Log { disk: Arc::clone(disk), fresh: Mutex::default() }
    }

    fn fresh(&self) -> MutexGuard<'_, Fresh> {
        self.fresh.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Goes on after what is on disk.
    pub(super) fn open(&self) -> Outcome<()> {
        let last = self
            .disk
            .read(|reading| Ok(reading.open_table(BLOCKS)?.last()?.map(|(_, it)| unpack(it.value(), None))))?;
        self.fresh().last_found = last.and_then(|entries| Some(entries.last()?.found)).unwrap_or(0);
        Ok(())
    }

    pub fn append(&self, entries: impl IntoIterator<Item = Logged>) {
        let mut fresh = self.fresh();
        for entry in entries {
            fresh.last_found = entry.found.max(fresh.last_found + 1);
            fresh.open_bytes += entry.json.len() + 64;
            let found = fresh.last_found;
            fresh.open.push(Logged { found, ..entry });
            (fresh.open_bytes >= BLOCK_BYTES).then(|| fresh.close_block());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.fresh().last_found == 0
    }

    pub fn fresh_bytes(&self) -> u64 {
        self.fresh().packed.iter().map(|it| (it.summary.len() + it.bytes.len()) as u64).sum()
    }

    /// All that a checkpoint must write.
    pub(super) fn unstored(&self) -> Vec<Packed> {
        let mut fresh = self.fresh();
        fresh.close_block();
        fresh.packed.clone()
    }

    pub(super) fn write(writing: &WriteTransaction, unstored: &[Packed], most_bytes: u64) -> Outcome<()> {
        if unstored.is_empty() {
            return Ok(());
        }
        let (mut summaries, mut blocks) = (writing.open_table(SUMMARIES)?, writing.open_table(BLOCKS)?);
        let mut numbers = writing.open_table(NUMBERS)?;
        let mut size = numbers.get(SIZE)?.map_or(0, |it| it.value());
        for Packed { first, summary, bytes } in unstored {
            _ = (summaries.insert(first, &summary[..])?, blocks.insert(first, &bytes[..])?);
            size += (summary.len() + bytes.len()) as u64;
        }
        while size > most_bytes {
            let Some(((_, summary), (_, block))) = summaries.pop_first()?.zip(blocks.pop_first()?) else { break };
            size = size.saturating_sub((summary.value().len() + block.value().len()) as u64);
        }
        Ok(numbers.insert(SIZE, size).map(drop)?)
    }

    /// So many blocks are on disk now.
    pub(super) fn stored(&self, count: usize) {
        self.fresh().packed.drain(..count);
    }

    /// Shows the entries from before a time, newest first. It may leave out the blocks that are not `wanted`, and those
    /// whose bytes lack the `needle`.
    pub fn scan(
        &self,
        before: Nanos,
        wanted: impl Fn(&Summary) -> bool,
        needle: Option<&Regex>,
        mut take: impl FnMut(Logged) -> ControlFlow<()>,
    ) -> Outcome<()> {
        let Fresh { packed, open, last_found, .. } = self.fresh().clone();
        // A checkpoint may write some of those meanwhile.
        let fresh_from =
            packed.first().map(|it| it.first).or(open.first().map(|it| it.found)).unwrap_or(last_found + 1);
        let mut is_done = |entries: Vec<Logged>| {
            entries.into_iter().rev().filter(|it| it.found < before).try_for_each(&mut take).is_break()
        };
        let is_wanted = |summary: Bytes| decode(&summary).is_some_and(|it| wanted(&it));
        let mut packed = packed.iter().rev().filter(|it| it.first < before && is_wanted(it.summary.clone()));
        if is_done(open) || packed.any(|it| is_done(unpack(&it.bytes, needle))) {
            return Ok(());
        }
        self.disk.read(|reading| {
            let (summaries, blocks) = (reading.open_table(SUMMARIES)?, reading.open_table(BLOCKS)?);
            for row in summaries.range(..before.min(fresh_from))?.rev() {
                let (first, summary) = row?;
                if is_wanted(Bytes::copy_from_slice(summary.value()))
                    && let Some(block) = blocks.get(first.value())?
                    && is_done(unpack(block.value(), needle))
                {
                    break;
                }
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_come_newest_first_from_memory_and_disk_and_the_oldest_go_at_the_limit() {
        let folder = tempfile::tempdir().unwrap();
        let disk = Arc::new(Disk::at(folder.path().join("store")));
        disk.create().unwrap();
        let (log, entry) = (Log::new(&disk), |id| Logged { id, found: 5, json: "x".repeat(1000), ..Logged::default() });
        let ids = |log: &Log, before| {
            let mut ids = Vec::new();
            log.scan(before, |_| true, None, |it| (ids.push(it.id), ControlFlow::Continue(())).1).unwrap();
            ids
        };
        let store = |most_bytes| {
            let unstored = log.unstored();
            disk.write(|writing| Log::write(writing, &unstored, most_bytes)).unwrap();
            log.stored(unstored.len());
        };
        log.append((0..300).map(entry));
        store(MOST_BYTES);
        log.append((300..600).map(entry));
        assert_eq!(ids(&log, Nanos::MAX), Vec::from_iter((0..600).rev()));
        assert_eq!(ids(&log, 5 + 450), Vec::from_iter((0..450).rev()));
        store(log.unstored().iter().map(|it| (it.summary.len() + it.bytes.len()) as u64).sum());
        let again = Log::new(&disk);
        again.open().unwrap();
        again.append([entry(600)]);
        assert_eq!(ids(&again, Nanos::MAX), Vec::from_iter((300..=600).rev()));
    }
}
