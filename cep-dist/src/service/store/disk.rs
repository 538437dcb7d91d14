//! The store's file and its tables.

use std::path::PathBuf;
use std::sync::{PoisonError, RwLock};

use bytes::Bytes;
use redb::{Database, ReadableDatabase, ReadableTable, Table, TableDefinition, WriteTransaction};

/// That of these tables. What is in them has a version of its own: see `cep_node::format`.
pub const FORMAT: u64 = 2;
const CACHE_BYTES: usize = 4 << 20;
/// A value takes a power of two of pages, with a little for its key. So long ones are cut into pieces that just fit.
pub const PIECE_BYTES: usize = (64 << 10) - 256;

/// The key in [`NUMBERS`] of how many batches the checkpoint covers.
pub const COVERED: &str = "rounds";
pub const NUMBERS: TableDefinition<&str, u64> = TableDefinition::new("numbers");
pub const CHECKPOINT: TableDefinition<u64, &[u8]> = TableDefinition::new("checkpoint");
/// One that is being written. It takes the other's name once it is whole.
pub const NEXT_CHECKPOINT: TableDefinition<u64, &[u8]> = TableDefinition::new("next checkpoint");
/// By batch and piece.
pub const JOURNAL: TableDefinition<(u64, u32), &[u8]> = TableDefinition::new("batches");
pub const ITEMS: TableDefinition<(&str, u64), &[u8]> = TableDefinition::new("items");
/// By queue: how many items it had had at the checkpoint.
pub const ENDS: TableDefinition<&str, u64> = TableDefinition::new("ends");
/// By queue: how many items are done, and its reader's memo.
pub const CURSORS: TableDefinition<&str, (u64, &[u8])> = TableDefinition::new("cursors");

pub type Outcome<T> = Result<T, redb::Error>;

/// The file, which the readers of queues share.
pub struct Disk {
    pub path: PathBuf,
    /// redb must be opened anew after it has failed to write.
    database: RwLock<Option<Database>>,
}

impl Disk {
    pub fn at(path: PathBuf) -> Disk {
        Disk { path, database: RwLock::default() }
    }

    fn builder() -> redb::Builder {
        let mut builder = Database::builder();
        builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
        builder
    }

    /// A file that is there but empty has been damaged, so a new one gets its name only when it is whole.
    pub fn create(&self) -> Outcome<()> {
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

    pub fn read<T>(&self, work: impl FnOnce(&redb::ReadTransaction) -> Outcome<T>) -> Outcome<T> {
        let database = self.database.read().unwrap_or_else(PoisonError::into_inner);
        work(&database.as_ref().ok_or(redb::Error::PreviousIo)?.begin_read()?)
    }

    pub fn write(&self, work: impl FnOnce(&WriteTransaction) -> Outcome<()>) -> Outcome<()> {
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

    pub fn reopen(&self) -> Outcome<()> {
        let mut database = self.database.write().unwrap_or_else(PoisonError::into_inner);
        *database = None;
        *database = Some(Disk::builder().open(&self.path)?);
        Ok(())
    }

    /// Some of a queue's items from this number on.
    pub fn items(&self, queue: &str, from: u64, most_bytes: usize) -> Outcome<Vec<Bytes>> {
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

/// Adds the pieces of a checkpoint to a table, from this number on.
pub fn put_pieces(
    writing: &WriteTransaction,
    table: TableDefinition<u64, &[u8]>,
    first: u64,
    bytes: &[u8],
) -> Outcome<()> {
    let mut pieces = writing.open_table(table)?;
    Ok(bytes.chunks(PIECE_BYTES).zip(first..).try_for_each(|(piece, at)| pieces.insert(at, piece).map(drop))?)
}

pub fn join_pieces<K: redb::Key>(mut rows: redb::Range<K, &'static [u8]>) -> Outcome<Vec<u8>> {
    let mut whole = Vec::new();
    rows.try_for_each(|row| row.map(|(_, piece)| whole.extend(piece.value())))?;
    Ok(whole)
}

pub fn put_batch(journal: &mut Table<(u64, u32), &[u8]>, number: u64, batch: &[u8]) -> Outcome<()> {
    // A batch that failed may have been stored all the same.
    journal.retain_in((number, 0).., |_, _| false)?;
    Ok(batch.chunks(PIECE_BYTES).zip(0..).try_for_each(|(piece, at)| journal.insert((number, at), piece).map(drop))?)
}
