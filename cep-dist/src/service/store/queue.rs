//! What waits for a sink, a neighbour or the archive.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::watch;

use super::disk::Disk;

/// About how much a reader is handed at once.
const BATCH_BYTES: usize = 1 << 20;

pub struct Queue {
    pub(super) name: String,
    disk: Arc<Disk>,
    state: watch::Sender<State>,
}

#[derive(Clone)]
pub struct Cursor {
    /// How many items are dealt with.
    pub done: u64,
    pub memo: Bytes,
    /// How often it has been set.
    version: u64,
}

/// What a checkpoint holds of a queue.
pub(super) struct Snapshot {
    pub cursor: Cursor,
    pub end: u64,
    pub fresh: VecDeque<Bytes>,
}

struct State {
    cursor: Cursor,
    /// The version of the cursor that is on disk, and the one that its reader waits to see there.
    stored: u64,
    awaited: u64,
    /// How many items it has ever had. During a replay, more may be done.
    end: u64,
    /// The last of those, which are not on disk.
    fresh: VecDeque<Bytes>,
    fresh_bytes: u64,
    /// The size of all that are not done.
    bytes: u64,
}

impl Queue {
    pub(super) fn new(disk: &Arc<Disk>, name: &str, (done, memo): (u64, Bytes), end: u64, bytes: u64) -> Arc<Queue> {
        let cursor = Cursor { done, memo, version: 0 };
        let state = State { cursor, stored: 0, awaited: 0, end, fresh: VecDeque::new(), fresh_bytes: 0, bytes };
        Arc::new(Queue { name: name.into(), disk: Arc::clone(disk), state: watch::Sender::new(state) })
    }

    pub fn push(&self, items: Vec<Bytes>) {
        self.state.send_modify(|state| {
            for item in items {
                state.end += 1;
                if state.end > state.cursor.done {
                    state.bytes += item.len() as u64;
                    state.fresh_bytes += item.len() as u64;
                    state.fresh.push_back(item);
                }
            }
        });
    }

    /// How many items wait, and their size.
    pub fn backlog(&self) -> (u64, u64) {
        let state = self.state.borrow();
        (state.end.saturating_sub(state.cursor.done), state.bytes)
    }

    /// The size of those that are held in memory.
    pub fn fresh_bytes(&self) -> u64 {
        self.state.borrow().fresh_bytes
    }

    pub fn cursor(&self) -> Cursor {
        self.state.borrow().cursor.clone()
    }

    /// Whether its cursor is yet to be stored.
    pub fn has_moved(&self) -> bool {
        let state = self.state.borrow();
        state.stored < state.cursor.version
    }

    /// Whether its reader waits for that.
    pub fn is_awaited(&self) -> bool {
        let state = self.state.borrow();
        state.stored < state.awaited
    }

    /// Gives up all that waits.
    pub fn discard(&self) {
        let (count, bytes) = self.backlog();
        self.advance(count, bytes, Bytes::new());
    }

    fn advance(&self, count: u64, bytes: u64, memo: Bytes) {
        self.state.send_modify(|state| {
            state.cursor =
                Cursor { done: state.end.min(state.cursor.done + count), memo, version: state.cursor.version + 1 };
            state.bytes = state.bytes.saturating_sub(bytes);
            let delivered = state.fresh.len().saturating_sub((state.end - state.cursor.done) as usize);
            state.fresh_bytes -= state.fresh.drain(..delivered).map(|item| item.len() as u64).sum::<u64>();
        });
    }

    pub(super) fn stored(&self, cursor: &Cursor) {
        self.state.send_modify(|state| state.stored = state.stored.max(cursor.version));
    }

    /// In one piece, since its reader goes on: what that finishes is dropped, and an older cursor would miss it.
    pub(super) fn snapshot(&self) -> Snapshot {
        let state = self.state.borrow();
        Snapshot { cursor: state.cursor.clone(), end: state.end, fresh: state.fresh.clone() }
    }

    pub(super) fn forget_fresh(&self) {
        self.state.send_modify(|state| (state.fresh, state.fresh_bytes) = Default::default());
    }
}

/// The one reader that a queue has at a time.
pub struct Reader {
    pub(super) queue: Arc<Queue>,
    changes: watch::Receiver<State>,
    /// Turns true when it is to end with the items that there are.
    is_closing: watch::Receiver<bool>,
    /// The sizes of the items that have been handed out and are not done.
    handed: VecDeque<u64>,
}

impl Reader {
    pub fn new(queue: &Arc<Queue>, is_closing: watch::Receiver<bool>) -> Reader {
        Reader { queue: Arc::clone(queue), changes: queue.state.subscribe(), is_closing, handed: VecDeque::new() }
    }

    /// Waits for more items, and gives them with the number of the first.
    pub async fn next_bytes(&mut self) -> Option<(u64, Vec<Bytes>)> {
        loop {
            let is_closing = *self.is_closing.borrow_and_update();
            let (next, in_memory) = {
                let state = self.changes.borrow_and_update();
                let (next, mut bytes) = (state.cursor.done + self.handed.len() as u64, 0);
                let fits = |item: &&Bytes| {
                    bytes += item.len();
                    bytes - item.len() < BATCH_BYTES
                };
                let skipped = next.checked_sub(state.end - state.fresh.len() as u64);
                (
                    next,
                    skipped
                        .map(|skipped| state.fresh.iter().skip(skipped as usize).take_while(fits).cloned().collect()),
                )
            };
            let items: Vec<Bytes> = match in_memory {
                Some(items) => items,
                None => self.read_disk(next).await,
            };
            if !items.is_empty() {
                self.handed.extend(items.iter().map(|item| item.len() as u64));
                return Some((next, items));
            } else if is_closing {
                return None;
            }
            tokio::select! {
                _ = self.changes.changed() => {}
                closed = self.is_closing.changed() => closed.ok()?,
            }
        }
    }

    /// The store says what is wrong with the disk, and opens it again.
    async fn read_disk(&self, from: u64) -> Vec<Bytes> {
        loop {
            let queue = Arc::clone(&self.queue);
            match tokio::task::spawn_blocking(move || queue.disk.items(&queue.name, from, BATCH_BYTES)).await {
                Ok(Ok(items)) if !items.is_empty() => return items,
                _ => tokio::time::sleep(Duration::from_millis(200)).await,
            }
        }
    }

    pub fn finish(&mut self, count: usize, memo: Bytes) {
        let bytes = self.handed.drain(..count.min(self.handed.len())).sum();
        self.queue.advance(count as u64, bytes, memo);
    }

    /// Returns once its cursor is stored.
    pub(super) async fn await_stored(&mut self) {
        self.queue.state.send_modify(|state| state.awaited = state.cursor.version);
        _ = self.changes.wait_for(|state| state.stored >= state.awaited).await;
    }
}
