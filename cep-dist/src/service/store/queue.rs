//! What waits for a sink, a neighbour or the archive.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::watch;

use super::disk::{Disk, Outcome};
use super::refused::{self, Kept, Refusal, Tally};

pub struct Queue {
    pub(super) name: String,
    pub(super) disk: Arc<Disk>,
    pub(super) state: watch::Sender<State>,
}

#[derive(Clone, Default)]
pub struct Cursor {
    /// How many items are dealt with.
    pub done: u64,
    pub memo: Bytes,
    pub tally: Tally,
    /// How often it has been set.
    pub(super) version: u64,
}

impl Cursor {
    pub(super) fn new(done: u64, memo: Bytes, tally: Tally) -> Cursor {
        Cursor { done, memo, tally, version: 0 }
    }
}

/// What has become of an item.
pub enum Fate {
    Waiting,
    Delivered,
    Refused(Option<String>),
    GivenUp,
}

/// What a checkpoint holds of a queue.
pub(super) struct Snapshot {
    pub cursor: Cursor,
    pub end: u64,
    pub fresh: VecDeque<Bytes>,
}

pub(super) struct State {
    pub cursor: Cursor,
    /// The version of the cursor that is on disk, and the one that its reader waits to see there.
    pub stored: u64,
    pub awaited: u64,
    /// How many items it has ever had. During a replay, more may be done.
    pub end: u64,
    /// The last of those, which are not on disk.
    pub fresh: VecDeque<Bytes>,
    fresh_bytes: u64,
    /// The size of all that are not done.
    bytes: u64,
    pub kept: Kept,
}

impl State {
    /// Moves on past so many items, of this size.
    pub fn advance(&mut self, count: u64, bytes: u64, memo: Bytes) {
        let Cursor { done, version, .. } = self.cursor;
        (self.cursor.done, self.cursor.memo, self.cursor.version) = (self.end.min(done + count), memo, version + 1);
        self.bytes = self.bytes.saturating_sub(bytes);
        let delivered = self.fresh.len().saturating_sub((self.end - self.cursor.done) as usize);
        self.fresh_bytes -= self.fresh.drain(..delivered).map(|item| item.len() as u64).sum::<u64>();
    }

    /// An item has been delivered. See [`Kept::episodes`].
    pub fn note_delivery(&mut self, number: u64, item: Bytes, is_again: bool) {
        self.kept.refused.contains_key(&number).then(|| self.set_refused(number, None));
        let Some(episode) = (!self.kept.episodes.is_empty()).then(|| refused::episode_of(&item)).flatten() else {
            return;
        };
        let Some((count, mut latest)) = self.kept.episodes.remove(&episode) else { return };
        if latest <= Some(number) {
            latest.take().inspect(|older| self.set_refused(*older, None));
            // With none refused, an older one that was due may be on its way, and arrive after this.
            let is_needed = count > 0 || !is_again;
            is_needed.then(|| self.set_refused(*latest.insert(number), Some(Refusal { reason: String::new(), item })));
            self.kept.overtaken.remove(&episode);
        } else {
            self.kept.overtaken.insert(episode.clone());
        }
        self.kept.due.extend(latest.filter(|_| count == 0));
        self.kept.episodes.extend((count > 0 || latest.is_some()).then_some((episode, (count, latest))));
    }

    /// Keeps an item aside, or no longer.
    pub fn set_refused(&mut self, number: u64, refusal: Option<Refusal>) {
        let was_kept = self.kept.set(number, refusal.as_ref().map(|it| (it.reason.as_str(), &it.item[..])));
        self.cursor.tally.refused += u64::from(self.kept.refused.contains_key(&number) && !was_kept);
        self.cursor.version += 1;
        self.cursor.tally.changes.insert(number, (self.cursor.version, refusal));
    }
}

impl Queue {
    pub(super) fn new(
        disk: &Arc<Disk>,
        name: &str,
        cursor: Cursor,
        (end, bytes): (u64, u64),
        kept: Kept,
    ) -> Arc<Queue> {
        let state = State { cursor, stored: 0, awaited: 0, end, fresh: VecDeque::new(), fresh_bytes: 0, bytes, kept };
        Arc::new(Queue { name: name.into(), disk: Arc::clone(disk), state: watch::Sender::new(state) })
    }

    /// Gives the number of the first.
    pub(super) fn push(&self, items: Vec<Bytes>) -> u64 {
        let first = self.state.borrow().end;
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
        first
    }

    /// It may read the disk.
    pub fn fate(&self, number: u64) -> Fate {
        let (Cursor { done, tally, .. }, is_refused) =
            (self.cursor(), self.state.borrow().kept.refused.contains_key(&number));
        match () {
            _ if number >= done => Fate::Waiting,
            _ if is_refused => Fate::Refused(self.refusal(number).ok().flatten().map(|it| it.reason)),
            _ if tally.given_up.iter().any(|(first, last)| (first..=last).contains(&&number)) => Fate::GivenUp,
            _ => Fate::Delivered,
        }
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
        self.state.send_modify(|state| state.advance(count, bytes, Bytes::new()));
    }

    /// How many refused items are kept, and their size.
    pub fn kept(&self) -> (u64, u64) {
        let state = self.state.borrow();
        (state.kept.refused.len() as u64, state.kept.bytes)
    }

    /// Whether nothing waits and nothing is kept.
    pub fn is_empty(&self) -> bool {
        self.backlog().0 == 0 && self.kept().0 == 0
    }

    pub fn last_refusal(&self) -> Option<String> {
        let state = self.state.borrow();
        (!state.kept.refused.is_empty()).then(|| state.kept.last_reason.clone())
    }

    /// The oldest few of those. It may read the disk.
    pub fn refusals(&self, most: usize) -> Outcome<Vec<Refusal>> {
        let numbers = Vec::from_iter(self.state.borrow().kept.refused.keys().copied().take(most));
        numbers.into_iter().filter_map(|number| self.refusal(number).transpose()).collect()
    }

    pub(super) fn refusal(&self, number: u64) -> Outcome<Option<Refusal>> {
        let unstored = self.state.borrow().cursor.tally.changes.get(&number).map(|(_, refusal)| refusal.clone());
        unstored.map_or_else(|| self.disk.read(|reading| refused::get(reading, &self.name, number)), Ok)
    }

    /// Has them handed out again.
    pub fn resend_refused(&self) {
        self.state.send_modify(|state| state.kept.due.extend(state.kept.refused.keys()));
    }

    pub fn discard_refused(&self) {
        self.state.send_modify(|state| {
            let mut unsettled = state.kept.unsettled();
            state.kept.due.clear();
            while let Some((&number, _)) = state.kept.refused.first_key_value() {
                state.set_refused(number, None);
                state.cursor.tally.give_up(number);
            }
            for (episode, (_, latest)) in std::mem::take(&mut state.kept.episodes) {
                match latest {
                    Some(number) if unsettled.remove(&episode) => {
                        state.kept.due.insert(number);
                        state.kept.episodes.insert(episode, (0, latest));
                    }
                    _ => latest.into_iter().for_each(|number| state.set_refused(number, None)),
                }
            }
            state.awaited = state.cursor.version;
        });
    }

    pub(super) fn stored(&self, cursor: &Cursor) {
        self.state.send_modify(|state| {
            state.stored = state.stored.max(cursor.version);
            state.cursor.tally.changes.retain(|_, (version, _)| *version > cursor.version);
        });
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
