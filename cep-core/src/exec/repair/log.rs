//! Bytes that only grow, and that a host may keep on disk.

use std::sync::Arc;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use crate::snapshot;

/// Where a host keeps the pieces of logs. A piece's name is the hash of its bytes.
pub trait Shelf: Send + Sync {
    /// Keeps a piece for as long as the result lives. Without `bytes` it is one that was kept before.
    fn keep(&self, name: u64, bytes: Option<Bytes>) -> Arc<dyn Shelved>;
}

/// A piece on a [`Shelf`].
pub trait Shelved: Send + Sync {
    /// Its bytes, unless they are gone.
    fn read(&self) -> Option<Bytes>;
}

/// Pieces on a shelf, and then a tail in memory. No item straddles two of them.
#[derive(Clone, Default)]
pub struct Log {
    pieces: Vec<(snapshot::Piece, Option<Arc<dyn Shelved>>)>,
    shelved_bytes: usize,
    /// New items go here.
    pub tail: Vec<u8>,
}

impl Log {
    /// Its size, wherever it is.
    pub fn bytes(&self) -> usize {
        self.shelved_bytes + self.tail.len()
    }

    /// Puts its tail on a shelf, if that has at least so many bytes.
    pub fn spill(&mut self, shelf: &dyn Shelf, least: usize) {
        if self.tail.len() >= least.max(1) {
            let piece = snapshot::Piece { name: xxh3_64(&self.tail), bytes: self.tail.len() as u64 };
            self.shelved_bytes += self.tail.len();
            self.pieces.push((piece, Some(shelf.keep(piece.name, Some(std::mem::take(&mut self.tail).into())))));
        }
    }

    /// Shows each of its parts in turn. Fails at one that is gone or damaged, or if `take` does.
    pub fn read(&self, mut take: impl FnMut(&[u8]) -> Option<()>) -> Option<()> {
        for (piece, shelved) in &self.pieces {
            take(&shelved.as_ref()?.read().filter(|bytes| xxh3_64(bytes) == piece.name)?)?;
        }
        take(&self.tail)
    }

    /// Its stored form. With `is_whole`, that has the bytes of its pieces too, and so is good on another machine.
    pub fn save(&self, is_whole: bool) -> snapshot::Log {
        let mut tail = Vec::new();
        match is_whole && self.read(|bytes| Some(bytes).map(|bytes| tail.extend(bytes))).is_some() {
            true => snapshot::Log { pieces: Vec::new(), tail },
            false => {
                snapshot::Log { pieces: self.pieces.iter().map(|(piece, _)| *piece).collect(), tail: self.tail.clone() }
            }
        }
    }

    /// The reverse.
    pub fn restore(stored: &snapshot::Log, shelf: Option<&dyn Shelf>) -> Log {
        Log {
            pieces: stored.pieces.iter().map(|it| (*it, shelf.map(|shelf| shelf.keep(it.name, None)))).collect(),
            shelved_bytes: stored.pieces.iter().map(|piece| piece.bytes as usize).sum(),
            tail: stored.tail.clone(),
        }
    }
}
