//! The attempts of one key, and what each mode makes of those that complete.

use std::collections::BTreeSet;
use std::rc::Rc;

use cep_lang::Nanos;
use cep_lang::plan::{Matching, Mode};

use super::events::{Event, Taken};
use super::run::{Matcher, Runs, Use};
use super::values::Scope;
use super::{Detector, Found, earliest, newest};

struct Attempt<'p> {
    first: Rc<Event>,
    runs: Runs<'p>,
}

pub struct Attempts<'p> {
    matcher: Matcher<'p>,
    /// Oldest first.
    attempts: Vec<Attempt<'p>>,
    /// Every event that the key has had.
    history: Vec<Rc<Event>>,
    /// The events that `chronicle` has used up.
    used_up: BTreeSet<usize>,
}

impl Detector for Attempts<'_> {
    fn see(&mut self, event: &Rc<Event>) -> Vec<Found> {
        let Matcher { scope, matching } = &self.matcher;
        if !scope.fitting(scope.rule.until, event, &[]).is_empty() {
            self.attempts.clear();
        }
        for attempt in &mut self.attempts {
            self.matcher.see(&mut attempt.runs, event, Use::Free);
        }
        let is_in_reach =
            |earlier: &&Rc<Event>| matching.within.is_some_and(|within| event.time - earlier.time < within);
        let mut before = self.history.iter().rev().take_while(is_in_reach);
        if before.all(|earlier| scope.fitting(matching.absent_before, earlier, &[]).is_empty()) {
            self.attempts.push(Attempt { first: event.clone(), runs: self.matcher.begin(event, Use::Free) });
        }
        self.history.push(event.clone());
        self.choose(event.time)
    }

    fn next_deadline(&self, _: Nanos) -> Option<Nanos> {
        self.attempts.iter().flat_map(|attempt| &attempt.runs.open).map(|run| self.matcher.deadline(run)).min()
    }

    fn pass(&mut self, now: Nanos) -> Vec<Found> {
        for attempt in &mut self.attempts {
            self.matcher.pass(&mut attempt.runs, now);
        }
        self.choose(now)
    }

    fn runs(&self) -> usize {
        self.attempts.iter().map(|attempt| attempt.runs.open.len()).sum()
    }
}

impl<'p> Attempts<'p> {
    pub fn new(scope: Scope<'p>, matching: &'p Matching) -> Self {
        let matcher = Matcher { scope, matching };
        Attempts { matcher, attempts: Vec::new(), history: Vec::new(), used_up: BTreeSet::new() }
    }

    /// The matches to report, of the runs that have just completed.
    fn choose(&mut self, now: Nanos) -> Vec<Found> {
        let mode = self.matcher.matching.mode;
        let mut matches = Vec::new();
        match mode {
            Mode::First | Mode::Cumulative => {
                if let Some(taken) = self.take_oldest_complete() {
                    let (last, current) = (taken.last().unwrap().event.number, self.history.last().unwrap().number);
                    let was_broken_off =
                        self.matcher.matching.strict && last < current && now < self.matcher.window_end(&taken);
                    self.attempts.retain(|attempt| was_broken_off && attempt.first.number == current);
                    matches.push(taken);
                }
            }
            Mode::Continuous => matches.extend(std::iter::from_fn(|| self.take_oldest_complete())),
            Mode::Chronicle => {
                while let Some(taken) = self.take_oldest_complete() {
                    self.used_up.extend(taken.iter().map(|one| one.event.number));
                    self.replay(now);
                    matches.push(taken);
                }
            }
            Mode::Recent | Mode::RecentOnce => {
                matches.extend(self.take_all_complete().into_iter().min_by(|one, other| newest(one, other)));
                self.keep_newest();
            }
            Mode::All => {
                matches = self.take_all_complete();
                matches.sort_by(|one, other| earliest(one, other));
                matches.dedup_by(|one, other| earliest(one, other).is_eq());
            }
        }
        self.attempts.retain(|attempt| !attempt.runs.open.is_empty());
        let found = |taken: Vec<Taken>| {
            let held = if mode == Mode::Cumulative { self.accumulated(&taken) } else { taken.clone() };
            Found { start: taken[0].event.time, taken, held, resolves: false, measured: Default::default() }
        };
        matches.into_iter().map(found).collect()
    }

    /// Ends the oldest attempt that has a complete run, and gives its match.
    fn take_oldest_complete(&mut self) -> Option<Vec<Taken>> {
        let at = self.attempts.iter().position(|attempt| !attempt.runs.complete.is_empty())?;
        self.attempts.remove(at).runs.complete.into_iter().min_by(|one, other| earliest(one, other))
    }

    fn take_all_complete(&mut self) -> Vec<Vec<Taken>> {
        self.attempts.iter_mut().flat_map(|attempt| attempt.runs.complete.drain(..)).collect()
    }

    /// Runs each attempt again from its first event, passing over the events that are used up.
    fn replay(&mut self, now: Nanos) {
        self.attempts.retain(|attempt| !self.used_up.contains(&attempt.first.number));
        for Attempt { first, runs } in &mut self.attempts {
            *runs = self.matcher.begin(first, Use::Replayed);
            for event in self.history.iter().filter(|event| event.number > first.number) {
                let usage = if self.used_up.contains(&event.number) { Use::UsedUp } else { Use::Replayed };
                self.matcher.pass(runs, event.time);
                self.matcher.see(runs, event, usage);
            }
            // A silence that would have ended in the past is not reported now.
            self.matcher.pass(runs, now - 1);
            runs.complete.clear();
            self.matcher.pass(runs, now);
        }
    }

    fn keep_newest(&mut self) {
        let all: Vec<_> = self.attempts.iter().flat_map(|attempt| attempt.runs.open.clone()).collect();
        for attempt in &mut self.attempts {
            attempt.runs.open.retain(|run| {
                !all.iter().any(|other| other.position == run.position && newest(&other.taken, &run.taken).is_lt())
            });
        }
    }

    /// Every event from the first of `taken` to its last, with each step that it fits.
    fn accumulated(&self, taken: &[Taken]) -> Vec<Taken> {
        let Matcher { scope, matching } = &self.matcher;
        let span = taken[0].event.number..=taken.last().unwrap().event.number;
        let steps = |event: &Event| scope.fitting(matching.pattern.steps(), event, &[]);
        let events = self.history.iter().filter(|event| span.contains(&event.number));
        events.flat_map(|event| steps(event).iter().map(|step| Taken { event: event.clone(), step })).collect()
    }
}
