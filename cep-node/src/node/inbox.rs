//! The rows that wait at a shard for the watermarks of its other inputs.

use cep_core::place::{NEVER, Place, RowKind};
use cep_lang::Nanos;

use crate::graph::Tap;
use crate::stream::Chunk;

/// A shard takes about so many rows at a time, which bounds the memory of its hits.
const ROWS_AT_ONCE: usize = 1 << 16;

/// A chunk, with what it is to the shard.
pub type Waiting = (Tap, Chunk);

pub struct Inbox {
    /// In the order of their coming.
    pub waiting: Vec<Waiting>,
    /// The time of the first row.
    pub earliest: Nanos,
}

impl Default for Inbox {
    fn default() -> Inbox {
        Inbox { waiting: Vec::new(), earliest: NEVER }
    }
}

impl Inbox {
    pub fn push(&mut self, tap: Tap, chunk: Chunk) {
        if let Some(first) = chunk.first() {
            self.earliest = self.earliest.min(first.time);
            self.waiting.push((tap, chunk));
        }
    }

    /// The time of the last row.
    pub fn latest(&self) -> Option<Nanos> {
        self.waiting.iter().filter_map(|(_, chunk)| Some(chunk.last()?.time)).max()
    }

    pub fn rows(&self) -> usize {
        self.waiting.iter().map(|(_, chunk)| chunk.rows().len()).sum()
    }

    /// Takes out the first rows, for as long as `is_before` holds.
    pub fn take(&mut self, is_before: impl Fn(&Place) -> bool) -> Inbox {
        self.take_of(|_| true, is_before)
    }

    /// Takes out those rows of some kinds that `is_picked`, wherever they are.
    pub fn extract(&mut self, is_of_kind: impl Fn(RowKind) -> bool, is_picked: impl Fn(&Place) -> bool) -> Inbox {
        let mut taken = Inbox::default();
        for (tap, chunk) in std::mem::take(self).waiting {
            if !is_of_kind(chunk.kind()) {
                self.push(tap, chunk);
                continue;
            }
            let (picked, left) = chunk.rows().iter().partition(|&&row| is_picked(chunk.place(row)));
            taken.push(tap, chunk.select(picked));
            self.push(tap, chunk.select(left));
        }
        taken
    }

    /// As [`Inbox::take`], but only rows of some kinds.
    pub fn take_of(&mut self, is_of_kind: impl Fn(RowKind) -> bool, is_before: impl Fn(&Place) -> bool) -> Inbox {
        let (mut taken, mut earliest) = (Inbox::default(), NEVER);
        self.waiting.retain_mut(|(tap, chunk)| {
            is_of_kind(chunk.kind())
                .then(|| chunk.split_off(&is_before))
                .flatten()
                .into_iter()
                .for_each(|first| taken.push(*tap, first));
            chunk.first().inspect(|first| earliest = earliest.min(first.time)).is_some()
        });
        self.earliest = earliest;
        self.waiting.shrink_to(8.max(4 * self.waiting.len()));
        taken
    }

    /// Takes out a bounded number of its first rows, and gives the time of the last of those if more may be left.
    pub fn take_some(&mut self) -> (Vec<Waiting>, Option<Nanos>) {
        let mut ends: Vec<_> = match self.rows() > ROWS_AT_ONCE {
            true => self.waiting.iter().filter_map(|(_, chunk)| Some((chunk.last()?, chunk.rows().len()))).collect(),
            false => Vec::new(),
        };
        ends.sort();
        let mut rows = 0;
        let Some(end) = ends
            .iter()
            .find(|(_, more)| {
                rows += more;
                rows >= ROWS_AT_ONCE / 2
            })
            .map(|(end, _)| (*end).clone())
        else {
            return (std::mem::take(self).waiting, None);
        };
        (self.take(|place| *place <= end).waiting, Some(end.time))
    }
}
