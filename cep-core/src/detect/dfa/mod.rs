//! One key of a pattern that has [`Transitions`], for as long as its attempts are few.
//!
//! Most keys hold a handful of events and never match. Here each attempt is one byte beside the event
//! that began it. For all that takes more, the events are played to [`Attempts`], which goes on from there.

mod transitions;

use cep_lang::plan::{Matching, StepSet};
use cep_lang::{Nanos, Value};
use smallvec::{SmallVec, smallvec};

use super::pattern::Attempts;
use super::{Compiled, DetectorContext, Event, KeyedEvent, Outline, SlowPath};
use crate::key::OwnedKey;
use crate::place::{Place, Trail};
use crate::ring::push_made;
use crate::snapshot;
use crate::witness::Events;
pub use transitions::Transitions;
use transitions::{COMPLETE, DEAD, DfaState, JUDGED, UNBORN};

/// Each event looks at all that are kept, so past this many the groups of [`Attempts`] are quicker.
const MOST_EVENTS: usize = 48;

#[derive(Default)]
pub struct Dfa {
    /// Begins with the first event of the oldest attempt.
    events: SmallVec<[DfaEvent; 1]>,
    /// Their rows, end to end.
    rows: Vec<Value>,
    heap_bytes: usize,
}

#[derive(Clone, Copy)]
struct DfaEvent {
    time: Nanos,
    ordinal: u64,
    source: u32,
    fits: u8,
    /// Of the attempt that it began.
    state: DfaState,
}

impl DfaEvent {
    const BLANK: DfaEvent = DfaEvent { time: 0, ordinal: 0, source: 0, fits: 0, state: DEAD };

    fn place(&self) -> Place {
        Place { time: self.time, source: self.source, ordinal: self.ordinal, lineage: None }
    }
}

impl Dfa {
    /// If it `RETAINS`, the event is kept even if no attempt has use for it.
    #[inline(always)]
    pub fn event<'w, const RETAINS: bool>(
        &mut self,
        transitions: &Transitions,
        whose: impl Fn() -> (Compiled<'w>, &'w OwnedKey),
        event: &Event,
    ) -> Result<(), SlowPath> {
        let (now, width) = (event.place.time, event.row.len());
        let cutoff = if event.fits.meets(transitions.until) { now } else { now.saturating_sub(transitions.within) };
        if self.events.first().is_some_and(|oldest| oldest.time <= cutoff) {
            self.trim(width, cutoff);
        }
        let count = self.events.len();
        if count == MOST_EVENTS || event.place.lineage.is_some() {
            return Err(SlowPath::Everything);
        }
        let fits = match count.checked_sub(1) {
            Some(last) => transitions.related(whose, event.fits, event.row, &self.rows[last * width..]),
            None => event.fits,
        };
        let entries = transitions.row(fits);
        let (mut any, own) = (0, entries[usize::from(UNBORN)] & !JUDGED);
        // A bit for each attempt, with the event's own last.
        let (mut alive, mut complete) = (u64::from(own != DEAD), u64::from(own == COMPLETE));
        for seen in self.events.iter_mut().rev() {
            let entry = entries[usize::from(seen.state)];
            (seen.state, any) = (entry & !JUDGED, any | entry);
            (alive, complete) =
                (alive << 1 | u64::from(seen.state != DEAD), complete << 1 | u64::from(seen.state == COMPLETE));
        }
        if complete != 0 {
            return Err(if transitions.reports {
                SlowPath::Match(complete.trailing_zeros())
            } else {
                SlowPath::Everything
            });
        }
        let over = count.min(alive.trailing_zeros() as usize);
        if over > 0 {
            self.let_go(width, over);
        }
        if RETAINS || own != DEAD || over < count && (any & JUDGED != 0 || transitions.keeps_all) {
            let Place { time, source, ordinal, .. } = *event.place;
            // Written in place, for the reason that `push_made` gives.
            self.events.push(DfaEvent::BLANK);
            self.events[count - over] = DfaEvent { time, ordinal, source, fits: event.fits.bits() as u8, state: own };
            for value in event.row {
                self.heap_bytes += value.heap_bytes();
                match *value {
                    Value::Int(number) => push_made(&mut self.rows, || Value::Int(number)),
                    _ => self.rows.push(value.clone()),
                }
            }
        }
        Ok(())
    }

    /// Says whether it could do without [`Attempts`].
    pub fn wake(&mut self, context: &mut DetectorContext, transitions: &Transitions) -> bool {
        let cutoff = context.now.saturating_sub(transitions.within);
        let mut due = self.events.iter().take_while(|seen| seen.time <= cutoff);
        match due.find(|seen| transitions.closes(seen.state)).map(DfaEvent::place) {
            Some(_) if !transitions.reports => return false,
            Some(first) => self.report(context, first),
            None => self.trim(context.compiled.layout.slots.len(), cutoff),
        }
        true
    }

    pub fn complete(&mut self, context: &mut DetectorContext, event: &Event, attempt: u32) {
        self.report(context, self.events.get(attempt as usize).map_or_else(|| event.place.clone(), DfaEvent::place));
    }

    fn report(&mut self, context: &mut DetectorContext, first: Place) {
        let (start, rests_on_silence) = (first.time, context.compiled.analysis.rests_on_silence);
        let outline =
            Outline { start, trail: Trail(smallvec![(first, 0)]), events: Events::default(), rests_on_silence };
        context.report(outline, |_| Value::Null);
        self.let_go(0, self.events.len());
    }

    /// Lets go of the events before the oldest attempt that lives and began after `cutoff`.
    fn trim(&mut self, width: usize, cutoff: Nanos) {
        let is_over = |seen: &&DfaEvent| seen.state == DEAD || seen.time <= cutoff;
        self.let_go(width, self.events.iter().take_while(is_over).count());
    }

    #[inline(always)]
    fn let_go(&mut self, width: usize, count: usize) {
        if count == self.events.len() {
            self.events.clear();
            self.rows.clear();
        } else {
            self.events.drain(..count);
            self.rows.drain(..count * width);
        }
        if self.heap_bytes > 0 {
            self.heap_bytes = self.rows.iter().map(Value::heap_bytes).sum();
        }
    }

    /// The same attempts. None completes on the way, or it would have done so here.
    #[cold]
    pub fn grow(&self, context: &mut DetectorContext, matching: &Matching) -> Box<Attempts> {
        let (mut attempts, width, now) = (Box::<Attempts>::default(), context.compiled.layout.slots.len(), context.now);
        for (at, seen) in self.events.iter().enumerate() {
            let (fits, row) = (StepSet::from_bits(seen.fits.into()), &self.rows[at * width..][..width]);
            context.now = seen.time;
            attempts.event(context, matching, &Event { place: &seen.place(), fits, row });
        }
        context.now = now;
        attempts
    }

    #[inline]
    pub fn next_wake(&self, transitions: &Transitions) -> Option<Nanos> {
        let expiring = if transitions.closes_with_window { self.events.first() } else { self.events.last() };
        Some(expiring?.time.saturating_add(transitions.within))
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.events.len() * size_of::<DfaEvent>() + self.rows.len() * size_of::<Value>() + self.heap_bytes
    }

    pub fn oldest(&self) -> Option<Nanos> {
        self.events.first().map(|seen| seen.time)
    }

    pub fn save(&self, width: usize) -> Vec<snapshot::Event> {
        let event = |(at, seen): (usize, &DfaEvent)| {
            snapshot::Event::new(&seen.place(), seen.fits.into(), &self.rows[at * width..][..width])
        };
        self.events.iter().enumerate().map(event).collect()
    }

    /// Fails if the events take the general detector.
    pub fn restore(transitions: &Transitions, whose: (Compiled, &OwnedKey), events: &[KeyedEvent]) -> Option<Dfa> {
        let mut dfa = Dfa::default();
        events
            .iter()
            .try_for_each(|event| dfa.event::<true>(transitions, || whose, &event.as_event()))
            .ok()
            .map(|()| dfa)
    }
}
