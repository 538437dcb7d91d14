//! All that a service has on `disk`, in one redb file: a checkpoint, the journal of the batches since, queues, and
//! the `log` of matches.
//! The `history` lies beside it.
//!
//! What batches put into a `queue` is made again by a replay, so it is written only with a checkpoint. Whatever
//! is delivered before that never touches the disk.

mod backup;
mod counters;
mod disk;
mod history;
pub mod log;
mod migration;
mod outlet;
mod queue;
mod reader;
mod refused;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cep_node::deployment::Loader;
use cep_node::format::log::Logged;
use cep_node::format::queue::sink_queue;
use counters::{COUNTERS, Counters};
use disk::{
    CHECKPOINT, CURSORS, Disk, ENDS, FORMAT, ITEMS, JOURNAL, NEXT_CHECKPOINT, NUMBERS, Outcome, PIECE_BYTES,
    join_pieces, put_batch, put_pieces,
};
use history::HistoryFolder;
use log::Log;
use queue::{Cursor, Snapshot};
pub use queue::{Fate, Queue};
pub use reader::Reader;
use redb::{ReadableTable, WriteTransaction};
use tokio::sync::watch;

use super::error::Error;
use super::setup::{Local, STORE};

/// A checkpoint is written in parts of so many pieces, with a pause after each in which the journal can be.
const PIECES_AT_ONCE: usize = 64;
const PAUSE: Duration = Duration::from_millis(1);

impl Local {
    /// Fails if it is running already, before its broker's config is written over.
    pub fn check_unused(&self) -> Result<(), Error> {
        match redb::ReadOnlyDatabase::open(self.state.join(STORE)) {
            Err(redb::DatabaseError::DatabaseAlreadyOpen) => {
                Err(Error::State(format!("{} is in use by another process", self.state.join(STORE).display())))
            }
            _ => Ok(()),
        }
    }
}

/// One thread may append to the journal while another fills the queues and writes a checkpoint.
pub struct Store {
    disk: Arc<Disk>,
    pub history: Arc<HistoryFolder>,
    pub counters: Counters,
    pub log: Log,
    queues: watch::Sender<Arc<BTreeMap<String, Arc<Queue>>>>,
}

impl Store {
    /// Checks every page. Gives the checkpoint, which may be empty, and the number of the first batch after it.
    pub fn open(local: &Local, loader: &dyn Loader) -> Result<(Store, Bytes, u64), Error> {
        let disk = Arc::new(Disk::at(local.state.join(STORE)));
        let folder = local.state.join("history");
        let history = HistoryFolder::open(folder.clone())
            .map_err(|cause| Error::State(format!("{} cannot be opened: {cause}", folder.display())))?;
        let store = Store {
            disk: Arc::clone(&disk),
            history: history.into(),
            counters: Counters::default(),
            log: Log::new(&disk),
            queues: watch::Sender::default(),
        };
        let format = || {
            if !disk.path.exists() {
                disk.create()?;
            }
            disk.reopen()?;
            disk.read(|reading| Ok(reading.open_table(NUMBERS)?.get("format")?.map(|format| format.value())))
        };
        match format().map_err(|cause| store.refusal(cause))? {
            Some(FORMAT) => {}
            Some(1) => migration::from_format_1(&disk, loader).map_err(|cause| store.refusal(cause))??,
            Some(newer @ FORMAT..) => {
                return Err(
                    store.fault(format!("is in format {newer}, from a newer release; this one reads format {FORMAT}"))
                );
            }
            _ => return Err(store.damaged("it has no format")),
        }
        let make_tables = |writing: &WriteTransaction| {
            _ = (
                writing.open_table(COUNTERS)?,
                writing.open_table(refused::REFUSED)?,
                writing.open_table(refused::GIVEN_UP)?,
            );
            _ = (writing.open_table(log::SUMMARIES)?, writing.open_table(log::BLOCKS)?);
            Ok(())
        };
        // Written only if they are missing, so that it starts on a full disk.
        if disk.read(|reading| Ok(reading.open_table(log::BLOCKS).map(drop)?)).is_err() {
            disk.write(make_tables).map_err(|cause| store.refusal(cause))?;
        }
        let read = disk.read(|reading| {
            store.counters.read(reading)?;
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
                let (tally, kept) = refused::read(reading, name)?;
                let cursor = Cursor::new(done, Bytes::copy_from_slice(memo), tally);
                store.add_queue(name, || Queue::new(&disk, name, cursor, (end, bytes), kept));
            }
            let first = reading.open_table(NUMBERS)?.get(disk::COVERED)?.map_or(0, |batches| batches.value());
            Ok((join_pieces(reading.open_table(CHECKPOINT)?.iter()?)?, first))
        });
        let (checkpoint, first) = store.log.open().and(read).map_err(|cause| store.refusal(cause))?;
        Ok((store, checkpoint.into(), first))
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

    /// The journal's batch of this number.
    pub fn batch(&self, number: u64) -> Result<Option<Bytes>, Error> {
        let batch =
            self.disk.read(|reading| join_pieces(reading.open_table(JOURNAL)?.range((number, 0)..(number + 1, 0))?));
        Ok(Some(batch.map_err(|cause| self.refusal(cause))?).filter(|batch| !batch.is_empty()).map(Bytes::from))
    }

    /// By name.
    pub fn queues(&self) -> Arc<BTreeMap<String, Arc<Queue>>> {
        Arc::clone(&self.queues.borrow())
    }

    pub fn queue(&self, name: &str) -> Arc<Queue> {
        if !self.queues.borrow().contains_key(name) {
            self.add_queue(name, || Queue::new(&self.disk, name, Cursor::default(), (0, 0), Default::default()));
        }
        Arc::clone(&self.queues.borrow()[name])
    }

    fn add_queue(&self, name: &str, fresh: impl FnOnce() -> Arc<Queue>) {
        self.queues.send_modify(|queues| _ = Arc::make_mut(queues).entry(name.into()).or_insert_with(fresh));
    }

    /// Takes what a batch has made for the queues and the log.
    pub fn take(&self, queued: BTreeMap<String, Vec<Bytes>>, mut logged: Vec<Logged>) {
        let first = |(name, items): (String, _)| (self.queue(&name).push(items), name);
        let firsts = BTreeMap::from_iter(queued.into_iter().map(first).map(|(first, name)| (name, first)));
        for Logged { sink, item, .. } in &mut logged {
            *item = item.and_then(|item| Some(firsts.get(&sink_queue(sink))? + item));
        }
        self.log.append(logged);
    }

    /// Stores how far the queues' readers are, with the batch of this number if there is one.
    pub fn append(&self, number: u64, batch: Option<&[u8]>) -> Outcome<()> {
        self.commit(|writing| {
            put_batch(&mut writing.open_table(JOURNAL)?, number, batch.unwrap_or_default())?;
            let queues = self.queues();
            Ok(queues
                .iter()
                .filter(|(_, queue)| queue.has_moved())
                .map(|(name, queue)| (name.clone(), queue.cursor()))
                .collect())
        })
    }

    /// Stores a machine in place of so many batches that led to it, and gives its size. Nothing may be put into a queue
    /// meanwhile.
    pub fn checkpoint(&self, save: impl FnOnce() -> Vec<u8>, batches: u64) -> (u64, Outcome<()>) {
        let (unused, machine) = (self.history.unused(), save());
        let written =
            self.history.sync().map_err(redb::Error::Io).and_then(|()| self.put_checkpoint(&machine, batches));
        (machine.len() as u64, written.inspect(|()| self.history.remove(&unused)))
    }

    fn put_checkpoint(&self, machine: &[u8], batches: u64) -> Outcome<()> {
        let (mut parts, queues) = (machine.chunks(PIECES_AT_ONCE * PIECE_BYTES).enumerate(), self.queues());
        let put = |writing: &WriteTransaction, (number, part): (usize, &[u8])| {
            (number == 0).then(|| writing.delete_table(NEXT_CHECKPOINT)).transpose()?;
            put_pieces(writing, NEXT_CHECKPOINT, (number * PIECES_AT_ONCE) as u64, part)
        };
        let (logged, room) = (self.log.unstored(), self.history.room().map_or(u64::MAX, |room| room / 4));
        let finish = |writing: &WriteTransaction| {
            Log::write(writing, &logged, log::MOST_BYTES.min(room))?;
            writing.delete_table(CHECKPOINT)?;
            writing.rename_table(NEXT_CHECKPOINT, CHECKPOINT)?;
            writing.open_table(NUMBERS)?.insert(disk::COVERED, batches)?;
            writing.open_table(JOURNAL)?.retain_in(..(batches, 0), |_, _| false)?;
            let (mut items, mut ends, mut cursors) =
                (writing.open_table(ITEMS)?, writing.open_table(ENDS)?, Vec::new());
            for (name, Snapshot { cursor, end, fresh }) in queues.iter().map(|(name, queue)| (name, queue.snapshot())) {
                ends.insert(name.as_str(), end)?;
                fresh
                    .iter()
                    .zip(end - fresh.len() as u64..)
                    .try_for_each(|(item, at)| items.insert((name.as_str(), at), &item[..]).map(drop))?;
                cursors.push((name.clone(), cursor));
            }
            Ok(cursors)
        };
        let last = parts.next_back().unwrap_or_default();
        parts
            .try_for_each(|part| self.disk.write(|writing| put(writing, part)).map(|()| std::thread::sleep(PAUSE)))
            .and_then(|()| self.commit(|writing| put(writing, last).and_then(|()| finish(writing))))
            // On a full disk, the journal needs the room that the parts have taken.
            .inspect_err(|_| _ = self.disk.write(|writing| Ok(writing.delete_table(NEXT_CHECKPOINT).map(drop)?)))?;
        queues.values().for_each(|queue| queue.forget_fresh());
        self.log.stored(logged.len());
        Ok(())
    }

    /// `work` gives the cursors to store. It reads them within the transaction, so that none ever goes back on disk.
    fn commit(&self, work: impl FnOnce(&WriteTransaction) -> Outcome<Vec<(String, Cursor)>>) -> Outcome<()> {
        let (mut moved, mut counted) = (Vec::new(), Vec::new());
        self.disk.write(|writing| {
            (moved, counted) = (work(writing)?, self.counters.changed());
            Counters::write(writing, &counted)?;
            let (mut cursors, mut items) = (writing.open_table(CURSORS)?, writing.open_table(ITEMS)?);
            for (name, cursor) in moved.iter().map(|(name, cursor)| (name.as_str(), cursor)) {
                cursors.insert(name, (cursor.done, &cursor.memo[..]))?;
                items.retain_in((name, 0)..(name, cursor.done), |_, _| false)?;
                refused::write(writing, name, &cursor.tally)?;
            }
            Ok(())
        })?;
        self.counters.stored(counted);
        moved.iter().for_each(|(name, cursor)| self.queue(name).stored(cursor));
        Ok(())
    }

    /// The size of its files.
    pub fn bytes(&self) -> u64 {
        self.disk.path.metadata().map_or(0, |about| about.len()) + self.history.bytes()
    }
}
