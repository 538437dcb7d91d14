//! The folder beside the store in which histories lie. A thousand rules have many small pieces, so those share a file,
//! which is a *pack*: the list of their names and sizes, and then their bytes.
//!
//! A checkpoint names the pieces that it needs. Those are on disk before it is, and no pack is removed until a
//! checkpoint without it is. A piece that is missing only shortens the reach of repair and of priming.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak, mpsc};

use bytes::Bytes;
use cep_core::exec::repair::{Shelf, Shelved};

/// A pack is written once it has so many bytes, and so many packs may wait for that.
const PACK_BYTES: u64 = 1 << 20;
const WAITING: usize = 8;

/// Each piece's name and size.
type Contents = Vec<(u64, u64)>;

pub struct HistoryFolder {
    folder: Arc<Folder>,
    /// The pieces for the next pack, and their size.
    gathered: Mutex<(Vec<Arc<Piece>>, u64)>,
    writer: mpsc::SyncSender<Vec<Arc<Piece>>>,
}

struct Folder {
    path: PathBuf,
    index: Mutex<Index>,
    /// The number of the next pack. It is held while that is written.
    next: Mutex<u64>,
}

#[derive(Default)]
struct Index {
    /// Where each piece is that has been written, whether or not it is in use.
    spots: HashMap<u64, Spot>,
    in_use: HashMap<u64, Weak<Piece>>,
    /// By number, the size of the pieces in each pack.
    packs: BTreeMap<u64, u64>,
}

#[derive(Clone, Copy)]
struct Spot {
    pack: u64,
    offset: u64,
    size: u64,
}

struct Piece {
    name: u64,
    folder: Arc<Folder>,
    unwritten: Mutex<Option<Bytes>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Index {
    /// Its pieces begin at the offset `start`.
    fn add(&mut self, pack: u64, start: u64, contents: &Contents) {
        let mut offset = start;
        for &(name, size) in contents {
            self.spots.insert(name, Spot { pack, offset, size });
            offset = offset.saturating_add(size);
        }
        self.packs.insert(pack, offset - start);
    }

    /// By pack, the pieces that are in use and their size.
    fn usage(&mut self) -> HashMap<u64, (Vec<Arc<Piece>>, u64)> {
        self.in_use.retain(|_, piece| piece.strong_count() > 0);
        let mut usage = HashMap::<_, (Vec<_>, _)>::new();
        for (spot, piece) in self.in_use.iter().filter_map(|(name, it)| self.spots.get(name).zip(it.upgrade())) {
            let (pieces, size) = usage.entry(spot.pack).or_default();
            pieces.push(piece);
            *size += spot.size;
        }
        usage
    }
}

impl Folder {
    fn file(&self, pack: u64) -> PathBuf {
        self.path.join(pack.to_string())
    }

    fn read(&self, name: u64) -> io::Result<Bytes> {
        // Under the lock, or the piece could go to another pack meanwhile.
        let index = lock(&self.index);
        let spot = *index.spots.get(&name).ok_or(io::ErrorKind::NotFound)?;
        let file = File::open(self.file(spot.pack))?;
        drop(index);
        let mut bytes = vec![0; spot.size.min(file.metadata()?.len()) as usize];
        file.read_exact_at(&mut bytes, spot.offset).map(|()| bytes.into())
    }

    /// Makes a pack of those of some pieces that are not written yet.
    fn write(&self, pieces: &[Arc<Piece>]) -> io::Result<()> {
        let mut next = lock(&self.next);
        let all = Vec::from_iter(pieces.iter().filter_map(|piece| Some((piece, lock(&piece.unwritten).clone()?))));
        if all.is_empty() {
            return Ok(());
        }
        let contents = Vec::from_iter(all.iter().map(|(piece, bytes)| (piece.name, bytes.len() as u64)));
        let (head, file) = (cep_core::snapshot::encode(&contents), tempfile::NamedTempFile::new_in(&self.path)?);
        let mut out = BufWriter::with_capacity(1 << 17, file.as_file());
        out.write_all(&head)?;
        all.iter().try_for_each(|(_, bytes)| out.write_all(bytes))?;
        out.into_inner()?.sync_data()?;
        // A piece that goes alone is mostly a source's, which is seldom read. It would only crowd the page cache.
        #[cfg(target_os = "linux")]
        (all.len() == 1).then(|| rustix::fs::fadvise(file.as_file(), 0, None, rustix::fs::Advice::DontNeed));
        file.persist(self.file(*next))?;
        lock(&self.index).add(*next, head.len() as u64, &contents);
        all.iter().for_each(|(piece, _)| *lock(&piece.unwritten) = None);
        *next += 1;
        Ok(())
    }
}

impl Shelved for Piece {
    fn read(&self) -> Option<Bytes> {
        let (unwritten, folder) = (lock(&self.unwritten).clone(), self.folder.path.display());
        let warn = |cause: &_| tracing::warn!(%folder, %cause, "a part of the history is lost");
        unwritten.or_else(|| self.folder.read(self.name).inspect_err(warn).ok())
    }
}

impl Shelf for HistoryFolder {
    fn keep(&self, name: u64, bytes: Option<Bytes>) -> Arc<dyn Shelved> {
        let mut index = lock(&self.folder.index);
        if let Some(same) = index.in_use.get(&name).and_then(Weak::upgrade) {
            return same;
        }
        let size = bytes.as_ref().map(|bytes| bytes.len() as u64);
        let piece = Arc::new(Piece { name, folder: Arc::clone(&self.folder), unwritten: bytes.into() });
        index.in_use.insert(name, Arc::downgrade(&piece));
        drop(index);
        size.into_iter().for_each(|size| self.gather(&piece, size));
        piece
    }
}

/// Where a pack's pieces begin, and what they are.
fn contents(path: &Path) -> Option<(u64, Contents)> {
    let (contents, (mut rest, _)) = postcard::from_io((BufReader::new(File::open(path).ok()?), &mut [])).ok()?;
    Some((rest.stream_position().ok()?, contents))
}

impl HistoryFolder {
    pub fn open(path: PathBuf) -> io::Result<HistoryFolder> {
        std::fs::create_dir_all(&path)?;
        let (mut index, mut found) = (Index::default(), BTreeMap::new());
        for entry in std::fs::read_dir(&path)? {
            let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
            match name.to_string_lossy().parse::<u64>() {
                Ok(pack) => _ = found.insert(pack, contents(&path).unwrap_or_default()),
                // It was being written at a crash.
                Err(_) if name.to_string_lossy().starts_with(".tmp") => _ = std::fs::remove_file(path),
                Err(_) => {}
            }
        }
        found.iter().for_each(|(pack, (start, contents))| index.add(*pack, *start, contents));
        let next = found.keys().last().map_or(0, |last| last.wrapping_add(1)).into();
        let (folder, (writer, waiting)) =
            (Arc::new(Folder { path, index: index.into(), next }), mpsc::sync_channel::<Vec<_>>(WAITING));
        // What fails stays in memory, and is tried again for the next checkpoint.
        let (own, thread) = (Arc::clone(&folder), std::thread::Builder::new().name("cep history".into()));
        thread.spawn(move || waiting.into_iter().for_each(|pieces| _ = own.write(&pieces)))?;
        Ok(HistoryFolder { folder, gathered: Mutex::default(), writer })
    }

    fn gather(&self, piece: &Arc<Piece>, size: u64) {
        // A large one goes alone, since it may be given up much sooner than the others.
        let (alone, shared) = (Mutex::default(), &self.gathered);
        let mut gathered = lock(if size >= PACK_BYTES { &alone } else { shared });
        gathered.0.push(Arc::clone(piece));
        gathered.1 += size;
        if gathered.1 >= PACK_BYTES {
            _ = self.writer.send(std::mem::take(&mut *gathered).0);
        }
    }

    /// The packs that nothing needs just now.
    pub fn unused(&self) -> Vec<u64> {
        let mut index = lock(&self.folder.index);
        let usage = index.usage();
        index.packs.keys().copied().filter(|pack| !usage.contains_key(pack)).collect()
    }

    /// Returns once all pieces that are in use are on disk. Those of a pack that is mostly unused go to a new one.
    pub fn sync(&self) -> io::Result<()> {
        *lock(&self.gathered) = Default::default();
        let mut index = lock(&self.folder.index);
        let (usage, in_use) = (index.usage(), Vec::from_iter(index.in_use.values().filter_map(Weak::upgrade)));
        let is_sparse = |(pack, (_, size)): &(u64, (_, u64))| index.packs.get(pack).is_some_and(|all| *size < all / 2);
        let strays = Vec::from_iter(usage.into_iter().filter(is_sparse).flat_map(|(_, (pieces, _))| pieces));
        drop(index);
        let mut moved = 0;
        for piece in strays {
            if let Ok(bytes) = self.folder.read(piece.name) {
                moved += bytes.len() as u64;
                *lock(&piece.unwritten) = Some(bytes);
            }
            // The rest can wait for the next checkpoint.
            if moved > WAITING as u64 * PACK_BYTES {
                break;
            }
        }
        self.folder.write(&in_use)?;
        if in_use.is_empty() { Ok(()) } else { File::open(&self.folder.path)?.sync_all() }
    }

    /// Removes those of some packs that are still unused.
    pub fn remove(&self, packs: &[u64]) {
        let mut index = lock(&self.folder.index);
        let usage = index.usage();
        for pack in packs.iter().filter(|pack| !usage.contains_key(pack)) {
            index.packs.remove(pack);
            _ = std::fs::remove_file(self.folder.file(*pack));
        }
        let Index { spots, packs, .. } = &mut *index;
        spots.retain(|_, spot| packs.contains_key(&spot.pack));
    }

    pub fn bytes(&self) -> u64 {
        lock(&self.folder.index).packs.values().fold(0, |all, size| all.saturating_add(*size))
    }

    /// How much it may take: half of what it would leave free if it were empty.
    pub fn room(&self) -> Option<u64> {
        let disk = rustix::fs::statvfs(&self.folder.path).ok()?;
        Some(disk.f_bavail.saturating_mul(disk.f_frsize).saturating_add(self.bytes()) / 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_outlast_a_restart_and_those_that_are_given_up_free_their_room() {
        let (path, bytes) = (tempfile::tempdir().unwrap(), |name: u64| Bytes::from(vec![name as u8; 30_000]));
        let open = || HistoryFolder::open(path.path().into()).unwrap();
        let checkpoint = |folder: &HistoryFolder| {
            let unused = folder.unused();
            folder.sync().unwrap();
            folder.remove(&unused);
        };
        let folder = open();
        let all = Vec::from_iter((0..200).map(|name| folder.keep(name, Some(bytes(name)))));
        checkpoint(&folder);
        assert!(folder.bytes() == 200 * 30_000 && std::fs::read_dir(&path).unwrap().count() <= 7);
        drop((all, folder));
        let folder = open();
        let few = [3, 77, 199].map(|name| (name, folder.keep(name, None)));
        (0..2).for_each(|_| checkpoint(&folder));
        assert_eq!((folder.bytes(), std::fs::read_dir(&path).unwrap().count()), (3 * 30_000, 1));
        assert!(few.iter().all(|(name, piece)| piece.read() == Some(bytes(*name))));
        assert_eq!(folder.keep(4, None).read(), None);
    }
}
