//! Handing out a queue's items.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::watch;

use super::queue::{Queue, State};
use super::refused::{Refusal, repeated};

/// About how much a reader is handed at once.
const BATCH_BYTES: usize = 1 << 20;

/// An item that has been handed out and is not done.
struct Handed {
    number: u64,
    item: Bytes,
    /// Whether it is one that was refused before.
    is_again: bool,
    /// Why it is refused now.
    reason: Option<String>,
}

/// The one reader that a queue has at a time.
pub struct Reader {
    pub(super) queue: Arc<Queue>,
    changes: watch::Receiver<State>,
    /// Turns true when it is to end with the items that there are.
    is_closing: watch::Receiver<bool>,
    handed: VecDeque<Handed>,
}

impl Reader {
    pub fn new(queue: &Arc<Queue>, is_closing: watch::Receiver<bool>) -> Reader {
        // The reader before it has left these undone.
        queue.state.send_modify(|state| state.kept.due.append(&mut state.kept.on_their_way));
        Reader { queue: Arc::clone(queue), changes: queue.state.subscribe(), is_closing, handed: VecDeque::new() }
    }

    /// Waits for more items, and gives them with the number of the first.
    pub async fn next_bytes(&mut self) -> Option<(u64, Vec<Bytes>)> {
        loop {
            let is_closing = *self.is_closing.borrow_and_update();
            self.changes.mark_unchanged();
            if let Some((number, item)) = self.next_refused().await {
                self.handed.push_back(Handed { number, item: item.clone(), is_again: true, reason: None });
                return Some((number, vec![item]));
            }
            let (next, in_memory) = {
                let (state, last) = (self.changes.borrow(), self.handed.iter().rfind(|handed| !handed.is_again));
                let (next, mut bytes) = (last.map_or(state.cursor.done, |last| last.number + 1), 0);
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
                let handed = |(item, number): (&Bytes, u64)| Handed {
                    number,
                    item: item.clone(),
                    is_again: false,
                    reason: None,
                };
                self.handed.extend(items.iter().zip(next..).map(handed));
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

    /// One that is due to be sent again, and is not on its way already.
    async fn next_refused(&self) -> Option<(u64, Bytes)> {
        loop {
            let (number, queue) = (*self.changes.borrow().kept.due.first()?, Arc::clone(&self.queue));
            let found = tokio::task::spawn_blocking(move || queue.refusal(number)).await;
            self.queue.state.send_if_modified(|state| state.kept.due.remove(&number));
            if let Ok(Ok(Some(Refusal { item, reason }))) = found
                && self.queue.state.send_if_modified(|state| state.kept.on_their_way.insert(number))
            {
                return Some((number, reason.is_empty().then(|| repeated(&item)).flatten().unwrap_or(item)));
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
        self.queue.state.send_modify(|state| {
            let (mut passed, mut bytes) = (0, 0);
            for Handed { number, item, is_again, reason } in self.handed.drain(..count.min(self.handed.len())) {
                if is_again {
                    state.kept.on_their_way.remove(&number);
                } else {
                    (passed, bytes) = (passed + 1, bytes + item.len() as u64);
                }
                match reason {
                    None => state.note_delivery(number, item, is_again),
                    // One that was given up on its way stays so.
                    Some(_) if is_again && !state.kept.refused.contains_key(&number) => {}
                    Some(reason) => state.set_refused(number, Some(Refusal { reason, item })),
                }
            }
            state.kept.follow_up();
            state.advance(passed, bytes, memo);
        });
    }

    /// One of those that are not done is kept aside once it is.
    pub(super) fn set_refused(&mut self, item: usize, reason: String) {
        if self.queue.last_refusal().as_ref() != Some(&reason) {
            tracing::warn!(part = self.queue.name, reason, "a match is refused, and kept for `cep resend`");
        }
        self.handed.get_mut(item).into_iter().for_each(|handed| handed.reason = Some(reason.clone()));
    }

    /// Returns once its cursor is stored.
    pub(super) async fn await_stored(&mut self) {
        self.queue.state.send_modify(|state| state.awaited = state.cursor.version);
        _ = self.changes.wait_for(|state| state.stored >= state.awaited).await;
    }
}
