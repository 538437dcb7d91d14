//! The folder beside the store in which histories lie, a file for each piece.
//!
//! A checkpoint names the pieces that it needs. Those are on disk before it is, and no piece is removed until a
//! checkpoint without it is. A piece that is missing only shortens the reach of repair and of priming.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak, mpsc};

use bytes::Bytes;
use cep_core::exec::repair::{Shelf, Shelved};

/// So many pieces may wait to be written.
const WAITING: usize = 16;

pub struct HistoryFolder {
    path: PathBuf,
    /// All that have a file or are to get one, each with its size.
    pieces: Mutex<HashMap<u64, (Weak<Piece>, u64)>>,
    writer: mpsc::SyncSender<Arc<Piece>>,
}

struct Piece {
    path: PathBuf,
    unwritten: Mutex<Option<Bytes>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Piece {
    fn write(&self) -> io::Result<()> {
        let mut unwritten = lock(&self.unwritten);
        if let Some(bytes) = &*unwritten {
            let mut file = tempfile::NamedTempFile::new_in(self.path.with_file_name(""))?;
            file.write_all(bytes).and_then(|()| file.as_file().sync_data())?;
            file.persist(&self.path)?;
        }
        *unwritten = None;
        Ok(())
    }
}

impl Shelved for Piece {
    fn read(&self) -> Option<Bytes> {
        let unwritten = lock(&self.unwritten).clone();
        let warn = |cause: &_| tracing::warn!(file = %self.path.display(), %cause, "a part of the history is lost");
        unwritten.or_else(|| std::fs::read(&self.path).inspect_err(warn).ok().map(Bytes::from))
    }
}

impl Shelf for HistoryFolder {
    fn keep(&self, name: u64, bytes: Option<Bytes>) -> Arc<dyn Shelved> {
        let mut pieces = lock(&self.pieces);
        let (known, size) = pieces.entry(name).or_default();
        if let Some(same) = known.upgrade() {
            return same;
        }
        *size = bytes.as_ref().map_or(*size, |bytes| bytes.len() as u64);
        let piece = Arc::new(Piece { path: self.file(name), unwritten: bytes.into() });
        *known = Arc::downgrade(&piece);
        drop(pieces);
        _ = self.writer.send(Arc::clone(&piece));
        piece
    }
}

impl HistoryFolder {
    pub fn open(path: PathBuf) -> io::Result<HistoryFolder> {
        std::fs::create_dir_all(&path)?;
        let (mut pieces, (writer, waiting)) = (HashMap::new(), mpsc::sync_channel::<Arc<Piece>>(WAITING));
        for entry in std::fs::read_dir(&path)? {
            let (name, entry) = entry.map(|entry| (entry.file_name(), entry))?;
            match u64::from_str_radix(&name.to_string_lossy(), 16) {
                Ok(name) => _ = pieces.insert(name, (Weak::new(), entry.metadata().map_or(0, |about| about.len()))),
                // It was being written at a crash. If a process that still runs is writing it, that tries again.
                Err(_) if name.to_string_lossy().starts_with(".tmp") => _ = std::fs::remove_file(entry.path()),
                Err(_) => {}
            }
        }
        // One that fails stays in memory, and is tried again for the next checkpoint.
        std::thread::Builder::new()
            .name("cep history".into())
            .spawn(|| waiting.into_iter().for_each(|it| _ = it.write()))?;
        Ok(HistoryFolder { path, pieces: pieces.into(), writer })
    }

    fn file(&self, name: u64) -> PathBuf {
        self.path.join(format!("{name:016x}"))
    }

    /// The pieces that nothing needs just now.
    pub fn unused(&self) -> Vec<u64> {
        lock(&self.pieces).iter().filter(|(_, (piece, _))| piece.strong_count() == 0).map(|(name, _)| *name).collect()
    }

    /// Returns once all that are in use are on disk.
    pub fn sync(&self) -> io::Result<()> {
        let in_use: Vec<_> = lock(&self.pieces).values().filter_map(|(piece, _)| piece.upgrade()).collect();
        in_use.iter().try_for_each(|piece| piece.write())?;
        if in_use.is_empty() { Ok(()) } else { std::fs::File::open(&self.path)?.sync_all() }
    }

    /// Removes those of some pieces that are still unused.
    pub fn remove(&self, names: &[u64]) {
        for name in names {
            let mut pieces = lock(&self.pieces);
            if pieces.get(name).is_some_and(|(piece, _)| piece.strong_count() == 0) {
                pieces.remove(name);
                _ = std::fs::remove_file(self.file(*name));
            }
        }
    }

    pub fn bytes(&self) -> u64 {
        lock(&self.pieces).values().map(|(_, size)| size).sum()
    }

    /// How much it may take: half of what it would leave free if it were empty.
    pub fn room(&self) -> Option<u64> {
        let disk = rustix::fs::statvfs(&self.path).ok()?;
        Some((disk.f_bavail.saturating_mul(disk.f_frsize) + self.bytes()) / 2)
    }
}
