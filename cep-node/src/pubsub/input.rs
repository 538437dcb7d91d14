//! How far a subscription has read one source, and what it has asked of it.

use cep_core::order::{Lateness, SourceBuffer};
use cep_core::place::NEVER;
use cep_lang::{Nanos, SECOND};

use crate::format::feed::{Cursor, Extent};

/// A question may be asked again after so long, and its source then counts as silent.
const RETRY: Nanos = SECOND;
/// A source that has sent nothing for so long may have forgotten the subscription.
const STALE: Nanos = 4 * SECOND;

/// How a source has answered all of a node's subscriptions.
///
/// Letters seldom overtake each other. So a question counts as lost once a later one is answered, and until then one
/// subscription probes for all. If each asked again by its own clock, a source that is only slow would never catch up.
#[derive(Default)]
pub struct Answers {
    /// When the last question to be answered was asked.
    asked: Option<Nanos>,
    /// When it last answered, or was probed.
    touched: Option<Nanos>,
}

impl Answers {
    pub fn note(&mut self, now: Nanos, asked: Nanos) {
        (self.asked, self.touched) = (Some(asked), Some(now));
    }

    /// Says whether an input that is due may ask.
    pub fn admit(&mut self, now: Nanos, input: &Input) -> bool {
        if input.asked.is_none_or(|(_, last)| Some(last) < self.asked) {
            return true;
        }
        let probes = self.touched.is_none_or(|touched| now.abs_diff(touched) >= RETRY as u64);
        self.touched = if probes { Some(now) } else { self.touched };
        probes
    }
}

pub struct Input {
    pub buffer: SourceBuffer,
    /// How far it has read, unless it has read nothing yet. The buffer's watermark follows that in steps.
    pub cursor: Option<Cursor>,
    /// The time from which it takes events, until it has caught up.
    pub from: Nanos,
    /// When its source's watermark last moved.
    pub moved: Option<Nanos>,
    /// Where it stood at the bookmark, until it has read that far again.
    pub replay: Option<Cursor>,
    /// Before a new subscription begins, where the source stands.
    pub mark: Option<Extent>,
    /// While it has all and gets what is new: the publisher's epoch, and when that was last heard.
    pub live: Option<(Nanos, Nanos)>,
    /// The number of its question, and when that was first and last asked.
    pub turn: u64,
    asked: Option<(Nanos, Nanos)>,
}

impl Input {
    pub fn new(source: usize, from: Nanos, replay: Option<Cursor>) -> Input {
        let mut buffer = SourceBuffer::new(source, NEVER);
        buffer.set_lateness(Lateness::Fixed(NEVER), true);
        Input { buffer, cursor: None, from, moved: None, replay, mark: None, live: None, turn: 0, asked: None }
    }

    /// An answer that is still on its way tells only where the source stands, and must not pass for a stretch.
    pub fn begin_at(&mut self, from: Nanos) {
        (self.from, self.asked, self.turn) = (from, None, self.turn + 1);
    }

    /// That of what its rules have had.
    pub fn watermark(&self) -> Nanos {
        self.buffer.progress().watermark
    }

    /// That of what it has read.
    pub fn reached(&self) -> Nanos {
        self.cursor.map_or(self.watermark(), |cursor| cursor.watermark)
    }

    /// Where it stands in a bookmark.
    pub fn bookmark(&self) -> Option<Cursor> {
        self.replay.or(self.cursor.map(|cursor| Cursor { watermark: self.watermark(), ..cursor }))
    }

    pub fn is_silent(&self, now: Nanos) -> bool {
        self.asked.is_some_and(|(first, _)| now.abs_diff(first) >= RETRY as u64)
    }

    /// Whether an answer can be expected.
    pub fn is_awaited(&self, now: Nanos) -> bool {
        self.asked.is_some() && !self.is_silent(now)
    }

    /// Whether it has to ask, or to ask again. The longer a source is silent, the more seldom.
    pub fn is_due(&self, now: Nanos) -> bool {
        let pause = |first: Nanos| (now.abs_diff(first) / 4).clamp(RETRY as u64, 5 * RETRY as u64);
        self.live.is_none_or(|(_, heard)| now.abs_diff(heard) >= STALE as u64)
            && self.asked.is_none_or(|(first, last)| now.abs_diff(last) >= pause(first))
    }

    /// Notes that it asks, and gives the time and the ordinal.
    pub fn ask(&mut self, now: Nanos) -> (Nanos, u64) {
        (self.live, self.asked) = (None, Some((self.asked.map_or(now, |(first, _)| first), now)));
        self.cursor.map_or((self.from, self.replay.map_or(u64::MAX, |it| it.next)), |cursor| (NEVER, cursor.next))
    }

    /// Says whether it has waited for this answer. No other to the same question is taken.
    pub fn takes_answer(&mut self, turn: u64) -> bool {
        self.asked.take_if(|_| turn == self.turn).inspect(|_| self.turn += 1).is_some()
    }
}
