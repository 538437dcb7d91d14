//! All that a service has on disk, in one redb file: a checkpoint, the journal of the rounds since, and queues.
//!
//! What rounds put into a `queue` is made again by a replay, so it is written only with a checkpoint. Whatever
//! is delivered before that never touches the disk.

mod queue;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use bytes::Bytes;
use queue::{Cursor, Snapshot};
pub use queue::{Queue, Reader};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};

use super::Error;

/// That of these tables, and of all that is in them: rounds, machines, engines' states, and connectors' positions.
const FORMAT: u64 = 1;
pub const FILE: &str = "store.redb";
const CACHE_BYTES: usize = 4 << 20;
/// A value takes a power of two of pages, with a little for its key.
const PIECE_BYTES: usize = (1 << 20) - 256;

const NUMBERS: TableDefinition<&str, u64> = TableDefinition::new("numbers");
const CHECKPOINT: TableDefinition<u64, &[u8]> = TableDefinition::new("checkpoint");
const JOURNAL: TableDefinition<u64, &[u8]> = TableDefinition::new("journal");
const ITEMS: TableDefinition<(&str, u64), &[u8]> = TableDefinition::new("items");
/// By queue: how many items it had had at the checkpoint.
const ENDS: TableDefinition<&str, u64> = TableDefinition::new("ends");
/// By queue: how many items are done, and its reader's memo.
const CURSORS: TableDefinition<&str, (u64, &[u8])> = TableDefinition::new("cursors");

type Outcome<T> = Result<T, redb::Error>;

/// The file, which the readers of queues share.
pub struct Disk {
    path: PathBuf,
    /// redb must be opened anew after it has failed to write.
    database: RwLock<Option<Database>>,
}

impl Disk {
    fn builder() -> redb::Builder {
        let mut builder = Database::builder();
        builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
        builder
    }

    /// A file that is there but empty has been damaged, so a new one gets its name only when it is whole.
    fn create(&self) -> Outcome<()> {
        let folder = self.path.with_file_name("");
        std::fs::create_dir_all(&folder)?;
        let new = tempfile::NamedTempFile::new_in(&folder)?;
        let database = Disk::builder().create(new.path())?;
        let writing = database.begin_write()?;
        writing.open_table(NUMBERS)?.insert("format", FORMAT)?;
        _ = (writing.open_table(CHECKPOINT)?, writing.open_table(JOURNAL)?, writing.open_table(ITEMS)?);
        _ = (writing.open_table(ENDS)?, writing.open_table(CURSORS)?);
        writing.commit()?;
        drop(database);
        new.persist_noclobber(&self.path).map_err(|failed| failed.error)?;
        Ok(std::fs::File::open(folder)?.sync_all()?)
    }

    fn read<T>(&self, work: impl FnOnce(&redb::ReadTransaction) -> Outcome<T>) -> Outcome<T> {
        let database = self.database.read().unwrap_or_else(PoisonError::into_inner);
        work(&database.as_ref().ok_or(redb::Error::PreviousIo)?.begin_read()?)
    }

    fn write(&self, work: impl FnOnce(&WriteTransaction) -> Outcome<()>) -> Outcome<()> {
        if self.database.read().unwrap_or_else(PoisonError::into_inner).is_none() {
            self.reopen()?;
        }
        let attempt = || {
            let database = self.database.read().unwrap_or_else(PoisonError::into_inner);
            let mut writing = database.as_ref().ok_or(redb::Error::PreviousIo)?.begin_write()?;
            // With one phase, a damaged last commit would pass for one that never happened.
            writing.set_two_phase_commit(true);
            work(&writing)?;
            Ok(writing.commit()?)
        };
        attempt().inspect_err(|_| _ = self.reopen())
    }

    fn reopen(&self) -> Outcome<()> {
        let mut database = self.database.write().unwrap_or_else(PoisonError::into_inner);
        *database = None;
        *database = Some(Disk::builder().open(&self.path)?);
        Ok(())
    }

    /// Some of a queue's items from this number on.
    fn items(&self, queue: &str, from: u64, most_bytes: usize) -> Outcome<Vec<Bytes>> {
        self.read(|reading| {
            let (table, mut items, mut bytes) = (reading.open_table(ITEMS)?, Vec::new(), 0);
            for row in table.range((queue, from)..(queue, u64::MAX))? {
                bytes += items.push_mut(Bytes::copy_from_slice(row?.1.value())).len();
                if bytes >= most_bytes {
                    break;
                }
            }
            Ok(items)
        })
    }
}

pub fn check_unused(folder: &Path) -> Result<(), Error> {
    match redb::ReadOnlyDatabase::open(folder.join(FILE)) {
        Err(redb::DatabaseError::DatabaseAlreadyOpen) => {
            Err(Error::State(format!("{} is in use by another process", folder.join(FILE).display())))
        }
        _ => Ok(()),
    }
}

pub struct Store {
    disk: Arc<Disk>,
    pub queues: BTreeMap<String, Arc<Queue>>,
    /// How many rounds there have ever been.
    pub rounds: u64,
    /// The size of those since the checkpoint.
    pub journal_bytes: u64,
}

impl Store {
    /// Checks every page, and gives the checkpoint if there is one.
    pub fn open(folder: &Path) -> Result<(Store, Option<Vec<u8>>), Error> {
        let disk = Arc::new(Disk { path: folder.join(FILE), database: RwLock::default() });
        let mut store = Store { disk: Arc::clone(&disk), queues: BTreeMap::new(), rounds: 0, journal_bytes: 0 };
        let format = || {
            if !disk.path.exists() {
                disk.create()?;
            }
            disk.reopen()?;
            disk.read(|reading| Ok(reading.open_table(NUMBERS)?.get("format")?.map(|format| format.value())))
        };
        match format().map_err(|cause| store.refusal(cause))? {
            Some(FORMAT) => {}
            Some(newer @ FORMAT..) => {
                return Err(
                    store.fault(format!("is in format {newer}, from a newer release; this one reads format {FORMAT}"))
                );
            }
            _ => return Err(store.damaged("it has no format")),
        }
        let checkpoint = disk.read(|reading| {
            let (items, cursors, ends) =
                (reading.open_table(ITEMS)?, reading.open_table(CURSORS)?, reading.open_table(ENDS)?);
            for row in cursors.iter()? {
                let (name, cursor) = row?;
                let (name, (done, memo)) = (name.value(), cursor.value());
                let (mut count, mut bytes, end) = (0, 0, ends.get(name)?.map_or(0, |end| end.value()));
                for row in items.range((name, done)..(name, u64::MAX))? {
                    (count, bytes) = (count + 1, bytes + row?.1.value().len() as u64);
                }
                if count != end.saturating_sub(done) {
                    return Err(redb::Error::Corrupted(format!("the queue `{name}` lacks items")));
                }
                store
                    .queues
                    .insert(name.into(), Queue::new(&disk, name, (done, Bytes::copy_from_slice(memo)), end, bytes));
            }
            store.rounds = reading.open_table(NUMBERS)?.get("rounds")?.map_or(0, |rounds| rounds.value());
            let mut checkpoint = Vec::new();
            reading
                .open_table(CHECKPOINT)?
                .iter()?
                .try_for_each(|row| row.map(|(_, piece)| checkpoint.extend(piece.value())))?;
            Ok(Some(checkpoint).filter(|checkpoint| !checkpoint.is_empty()))
        });
        let checkpoint = checkpoint.map_err(|cause| store.refusal(cause))?;
        Ok((store, checkpoint))
    }

    pub fn fault(&self, what: impl std::fmt::Display) -> Error {
        Error::State(format!("{} {what}", self.disk.path.display()))
    }

    pub fn damaged(&self, how: impl std::fmt::Display) -> Error {
        self.fault(format!("is damaged ({how}): restore a copy of it, or move it away to begin anew"))
    }

    fn refusal(&self, cause: redb::Error) -> Error {
        use std::io::ErrorKind::{InvalidData, UnexpectedEof};
        match cause {
            redb::Error::DatabaseAlreadyOpen => self.fault("is in use by another process"),
            redb::Error::Io(cause) if ![InvalidData, UnexpectedEof].contains(&cause.kind()) => {
                self.fault(format!("cannot be opened: {cause}"))
            }
            cause => self.damaged(cause),
        }
    }

    /// The journal's next round, while it is replayed.
    pub fn next_round(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let round = self
            .disk
            .read(|reading| Ok(reading.open_table(JOURNAL)?.get(self.rounds)?.map(|round| round.value().to_vec())));
        Ok(round.map_err(|cause| self.refusal(cause))?.inspect(|round| self.count(round)))
    }

    fn count(&mut self, round: &[u8]) {
        self.rounds += 1;
        self.journal_bytes += round.len() as u64;
    }

    pub fn queue(&mut self, name: &str) -> &Arc<Queue> {
        if !self.queues.contains_key(name) {
            self.queues.insert(name.into(), Queue::new(&self.disk, name, (0, Bytes::new()), 0, 0));
        }
        &self.queues[name]
    }

    /// Stores how far the queues' readers are, with a round if there is one.
    pub fn append(&mut self, round: Option<&[u8]>) -> Outcome<()> {
        let moved = self.queues.iter().filter(|(_, queue)| queue.has_moved());
        self.commit(&moved.map(|(name, queue)| (name.as_str(), queue.cursor())).collect::<Vec<_>>(), |writing| {
            let mut journal = writing.open_table(JOURNAL)?;
            // A round that failed may have been stored all the same.
            _ = match round {
                Some(round) => journal.insert(self.rounds, round)?,
                None => journal.remove(self.rounds)?,
            };
            Ok(())
        })?;
        round.iter().for_each(|round| self.count(round));
        Ok(())
    }

    /// Stores a machine in place of all the rounds that led to it.
    pub fn checkpoint(&mut self, machine: &[u8]) -> Outcome<()> {
        let queues: Vec<_> = self.queues.iter().map(|(name, queue)| (name.as_str(), queue.snapshot())).collect();
        let cursors: Vec<_> = queues.iter().map(|(name, queue)| (*name, queue.cursor.clone())).collect();
        self.commit(&cursors, |writing| {
            writing.open_table(NUMBERS)?.insert("rounds", self.rounds)?;
            _ = (writing.delete_table(JOURNAL)?, writing.delete_table(CHECKPOINT)?, writing.open_table(JOURNAL)?);
            let (mut pieces, mut items, mut ends) =
                (writing.open_table(CHECKPOINT)?, writing.open_table(ITEMS)?, writing.open_table(ENDS)?);
            machine.chunks(PIECE_BYTES).zip(0..).try_for_each(|(piece, at)| pieces.insert(at, piece).map(drop))?;
            for (name, Snapshot { end, fresh, .. }) in &queues {
                ends.insert(name, end)?;
                fresh
                    .iter()
                    .zip(end - fresh.len() as u64..)
                    .try_for_each(|(item, at)| items.insert((*name, at), &item[..]).map(drop))?;
            }
            Ok(())
        })?;
        self.queues.values().for_each(|queue| queue.forget_fresh());
        self.journal_bytes = 0;
        Ok(())
    }

    fn commit(&self, moved: &[(&str, Cursor)], work: impl FnOnce(&WriteTransaction) -> Outcome<()>) -> Outcome<()> {
        self.disk.write(|writing| {
            work(writing)?;
            let (mut cursors, mut items) = (writing.open_table(CURSORS)?, writing.open_table(ITEMS)?);
            for (name, cursor) in moved {
                cursors.insert(name, (cursor.done, &cursor.memo[..]))?;
                items.retain_in((*name, 0)..(*name, cursor.done), |_, _| false)?;
            }
            Ok(())
        })?;
        moved.iter().for_each(|(name, cursor)| self.queues[*name].stored(cursor));
        Ok(())
    }

    /// The size of its file.
    pub fn bytes(&self) -> u64 {
        self.disk.path.metadata().map_or(0, |about| about.len())
    }
}
