//! Where an event stands in the one order of all events.
//!
//! A place is computed from the inputs alone, never counted by whoever runs a rule, so it is the
//! same wherever that rule runs.

use std::cmp::Ordering;
use std::sync::Arc;

use cep_lang::Nanos;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::key::Key;

/// A time that never comes.
pub const NEVER: Nanos = Nanos::MAX;

/// How far a stream has come: no event before this place will follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Watermark {
    /// Deadlines up to and at this time may pass.
    pub time: Nanos,
    pub(crate) source: u32,
    pub(crate) ordinal: u64,
}

impl Watermark {
    /// That of a stream of which nothing is known.
    pub const START: Watermark = Watermark::at(Nanos::MIN);
    /// That of a stream of which nothing is known but that it has told its past.
    pub const BEGUN: Watermark = Watermark::at(Nanos::MIN / 2);
    /// That of a stream that has ended.
    pub const END: Watermark = Watermark::at(NEVER);

    /// Before all that happens at this time.
    pub const fn at(time: Nanos) -> Watermark {
        Watermark { time, source: 0, ordinal: 0 }
    }

    /// Whether nothing can precede this place any more.
    #[inline]
    pub fn covers(&self, place: &Place) -> bool {
        (place.time, place.source, place.ordinal) < (self.time, self.source, self.ordinal) || self.time == NEVER
    }
}

/// How far a rule has come: it has let the deadlines pass up to a time, and has taken its inputs up to a place.
#[derive(Clone, Debug, PartialEq)]
pub struct Position {
    /// The time.
    pub time: Nanos,
    /// The place, unless it is of an earlier time.
    pub last: Option<Place>,
}

impl Position {
    /// That of a rule that has had nothing.
    pub const START: Position = Position::at(Nanos::MIN);

    /// After the deadlines of this time, and before its events.
    pub const fn at(time: Nanos) -> Position {
        Position { time, last: None }
    }

    /// Whether an input at this place is late.
    #[inline]
    pub fn has_passed(&self, place: &Place) -> bool {
        place.time < self.time || self.last.as_ref().is_some_and(|last| place <= last)
    }

    /// The first place that it has not passed.
    pub fn next(&self) -> Place {
        self.last.as_ref().map_or(Place::of_deadline(self.time), Place::after_its_matches)
    }

    /// Moves on, but never back.
    pub fn advance(&mut self, time: Nanos, last: Option<&Place>) {
        if last > self.last.as_ref() {
            self.last = last.cloned();
        }
        self.time = self.time.max(time).max(last.map_or(Nanos::MIN, |last| last.time));
        self.last.take_if(|last| last.time < self.time);
    }
}

/// Orders all events, and all matches among them. Its serde encoding is part of the stored format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    /// When it happened.
    pub time: Nanos,
    /// One more than the input's number. Deadlines have 0, so they pass before their time's events.
    pub(crate) source: u32,
    /// How many records came before in that input.
    pub(crate) ordinal: u64,
    /// For a match, how it descends from the event or deadline above.
    pub(crate) lineage: Option<Arc<Lineage>>,
}

/// Matches queue breadth first, which is the order of these fields.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lineage {
    depth: u32,
    parent: Option<Arc<Lineage>>,
    rule: u32,
    trail: Trail<Place>,
    key: Key,
    ordinal: u32,
}

impl Place {
    /// The place of an input's record.
    pub fn of_event(time: Nanos, input: usize, ordinal: u64) -> Place {
        Place { time, source: input as u32 + 1, ordinal, lineage: None }
    }

    /// The number of its input, unless it is a deadline's or descends from one.
    pub fn input(&self) -> Option<usize> {
        (self.source as usize).checked_sub(1)
    }

    /// How many records came before in its input.
    pub fn ordinal(&self) -> u64 {
        self.ordinal
    }

    /// The same place, after its input has got another number.
    pub fn in_input(self, input: usize) -> Place {
        Place { source: input as u32 + 1, ..self }
    }

    /// The key of the match whose place it is.
    pub fn key(&self) -> Key {
        self.lineage.as_ref().map(|lineage| lineage.key.clone()).unwrap_or_default()
    }

    /// The same place after rules were added or removed. `numbers` has the new number of each rule that stays.
    pub fn renumbered(&self, numbers: &[Option<usize>]) -> Place {
        fn renumber(lineage: &Arc<Lineage>, numbers: &[Option<usize>]) -> Arc<Lineage> {
            Arc::new(Lineage {
                parent: lineage.parent.as_ref().map(|parent| renumber(parent, numbers)),
                rule: numbers.get(lineage.rule as usize).copied().flatten().map_or(lineage.rule, |new| new as u32),
                trail: Trail(lineage.trail.0.iter().map(|(event, step)| (event.renumbered(numbers), *step)).collect()),
                key: lineage.key.clone(),
                ..**lineage
            })
        }
        Place { lineage: self.lineage.as_ref().map(|lineage| renumber(lineage, numbers)), ..*self }
    }

    /// The event or deadline that it goes back to.
    pub fn cause(&self) -> (Nanos, u32, u64) {
        (self.time, self.source, self.ordinal)
    }

    /// Whether it is that of a match which a deadline of its own rule has completed.
    pub(crate) fn is_by_own_deadline(&self) -> bool {
        self.source == 0 && self.lineage.as_ref().is_some_and(|lineage| lineage.depth == 0)
    }

    /// After all the matches that go back to the same event or deadline.
    pub(crate) fn after_its_matches(&self) -> Place {
        let (trail, key) = (Trail(SmallVec::new()), Key::new());
        let lineage = Lineage { depth: u32::MAX, parent: None, rule: u32::MAX, trail, key, ordinal: 0 };
        Place { lineage: Some(Arc::new(lineage)), ..*self }
    }

    pub(crate) fn of_deadline(time: Nanos) -> Place {
        Place { time, source: 0, ordinal: 0, lineage: None }
    }

    /// After all events before this time.
    pub fn last_before(time: Nanos) -> Place {
        Place { time: time.saturating_sub(1), source: u32::MAX, ordinal: 0, lineage: None }
    }

    /// The place of a match that this event or deadline caused.
    pub(crate) fn of_match(&self, rule: u32, trail: Trail<Place>, key: Key, ordinal: u32) -> Place {
        let depth = self.lineage.as_ref().map_or(0, |parent| parent.depth + 1);
        Place {
            lineage: Some(Arc::new(Lineage { depth, parent: self.lineage.clone(), rule, trail, key, ordinal })),
            ..*self
        }
    }
}

/// A match's events with the steps that took them, ordered by *earliest events*.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trail<E>(pub SmallVec<[(E, u8); 1]>);

impl<E: Ord> Trail<E> {
    fn steps(&self) -> impl Iterator<Item = u8> {
        self.0.iter().map(|(_, step)| *step)
    }

    /// The order of `mode recent`: the newest is the least.
    pub fn cmp_newest(&self, other: &Self) -> Ordering {
        let events = self.0.iter().rev().zip(other.0.iter().rev()).map(|(own, other)| other.0.cmp(&own.0));
        first_difference(events).then(self.0.len().cmp(&other.0.len())).then_with(|| self.steps().cmp(other.steps()))
    }
}

impl<E: Ord> Ord for Trail<E> {
    fn cmp(&self, other: &Self) -> Ordering {
        let events = self.0.iter().zip(&other.0).map(|(own, other)| own.0.cmp(&other.0));
        first_difference(events).then(other.0.len().cmp(&self.0.len())).then_with(|| self.steps().cmp(other.steps()))
    }
}

impl<E: Ord> PartialOrd for Trail<E> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

fn first_difference(mut orders: impl Iterator<Item = Ordering>) -> Ordering {
    orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

/// What a row is to those that came before it on its stream. The numbers are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, prost::Enumeration)]
pub enum RowKind {
    /// It follows them.
    InOrder = 0,
    /// It takes one of them back.
    Withdrawn = 1,
    /// Likewise, but the same repair makes up for it, as with another match for the same key.
    UpdateBefore = 2,
    /// That other one.
    UpdateAfter = 3,
    /// It should have been among them.
    Late = 4,
    /// It is told again, or only now, for the rules that are being primed. No other takes it.
    Past = 5,
}

impl RowKind {
    /// Whether it takes a row back.
    pub fn is_withdrawal(self) -> bool {
        matches!(self, RowKind::Withdrawn | RowKind::UpdateBefore)
    }
}
