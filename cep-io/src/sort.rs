//! An external merge sort: runs that fit in memory are sorted, written to one temporary file, and merged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io::{self, BufReader, BufWriter, Read, Write};

use cep_core::order::SortKey;

use crate::Spool;

/// What a sort may hold in memory, unless several share that.
pub const SORT_BYTES: usize = 64 << 20;
/// What the merge holds of each run.
const BUFFER_BYTES: usize = 32 << 10;

/// Takes items in any order.
pub struct Sorter {
    budget: usize,
    bytes: Vec<u8>,
    /// Each item's key, and where in `bytes` it begins and ends.
    items: Vec<(SortKey, u32, u32)>,
    spool: Spool,
    runs: Vec<Run>,
    failure: Option<io::Error>,
}

struct Run {
    source: BufReader<Spool>,
    left: usize,
}

impl Sorter {
    /// One that holds about so many bytes.
    pub fn new(budget: usize) -> Sorter {
        Sorter {
            budget,
            bytes: Vec::new(),
            items: Vec::new(),
            spool: Spool::default(),
            runs: Vec::new(),
            failure: None,
        }
    }

    /// Adds an item, whose key no other has. A failure to write is kept for [`Sorter::check`].
    pub fn push(&mut self, key: SortKey, item: &[u8]) {
        self.items.push((key, self.bytes.len() as u32, (self.bytes.len() + item.len()) as u32));
        self.bytes.extend_from_slice(item);
        if self.bytes.len() + size_of_val(&self.items[..]) >= self.budget {
            self.failure = self.spill().err().or(self.failure.take());
            self.items.clear();
            self.bytes.clear();
        }
    }

    /// Fails if an item has been lost.
    pub fn check(&mut self) -> io::Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    fn spill(&mut self) -> io::Result<()> {
        self.items.sort_unstable_by_key(|(key, ..)| *key);
        self.runs
            .push(Run { source: BufReader::with_capacity(BUFFER_BYTES, self.spool.at_end()?), left: self.items.len() });
        let mut file = BufWriter::with_capacity(8 * BUFFER_BYTES, self.spool.clone());
        for &((time, input, ordinal), start, end) in &self.items {
            let head = [time.cast_unsigned(), ordinal, u64::from(input) << 32 | u64::from(end - start)];
            file.write_all(head.map(u64::to_le_bytes).as_flattened())?;
            file.write_all(&self.bytes[start as usize..end as usize])?;
        }
        file.flush()
    }

    /// All its items, in the order of their keys.
    pub fn finish(mut self) -> io::Result<Sorted> {
        self.check().and_then(|()| self.spill())?;
        let heads = self.runs.iter_mut().enumerate().filter_map(|(at, run)| run.next_head(at).transpose());
        Ok(Sorted { heads: heads.collect::<Result<_, _>>()?, runs: self.runs, item: Vec::new() })
    }
}

/// The key of a run's next item, the run's number, and the item's length.
type Head = Reverse<(SortKey, usize, u32)>;

impl Run {
    fn next_head(&mut self, number: usize) -> io::Result<Option<Head>> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        let mut head = [[0; 8]; 3];
        self.source.read_exact(head.as_flattened_mut())?;
        self.left = left;
        let [time, ordinal, rest] = head.map(u64::from_le_bytes);
        Ok(Some(Reverse(((time.cast_signed(), (rest >> 32) as u32, ordinal), number, rest as u32))))
    }
}

/// Merges the runs.
pub struct Sorted {
    runs: Vec<Run>,
    heads: BinaryHeap<Head>,
    item: Vec<u8>,
}

impl Sorted {
    /// The next item, with its key.
    pub fn next_item(&mut self) -> io::Result<Option<(SortKey, &[u8])>> {
        let Some(mut first) = self.heads.peek_mut() else { return Ok(None) };
        let Reverse((key, number, length)) = *first;
        self.item.resize(length as usize, 0);
        self.runs[number].source.read_exact(&mut self.item)?;
        match self.runs[number].next_head(number)? {
            Some(next) => *first = next,
            None => _ = PeekMut::pop(first),
        }
        Ok(Some((key, &self.item)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_runs_on_disk_merge_into_one_order() {
        let item =
            |at: u64| (((at * 7919 % 1000) as i64 - 500, (at % 3) as u32, at), at.to_string().repeat(at as usize % 9));
        let (mut items, mut sorter): (Vec<_>, _) = ((0..50_000).map(item).collect(), Sorter::new(20_000));
        items.iter().for_each(|(key, text)| sorter.push(*key, text.as_bytes()));
        let mut sorted = sorter.finish().unwrap();
        assert!(sorted.runs.len() > 100);
        items.sort();
        for (key, text) in items {
            assert_eq!(sorted.next_item().unwrap(), Some((key, text.as_bytes())));
        }
        assert_eq!(sorted.next_item().unwrap(), None);
    }
}
