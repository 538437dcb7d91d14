//! The rule language, read as plainly as possible: every attempt and every run is followed on its
//! own, and every aggregate is computed from a list of events.
//!
//! It shares only the checked plan and `evaluate` with the engine. This file has the clock, the
//! order of matches and their queue.

mod attempts;
mod events;
mod position;
mod run;
mod values;
mod window;

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use cep_lang::plan::{Plan, Rule, Shape};
use cep_lang::{Nanos, Value};

use self::events::{Event, Key, Taken};
use self::{attempts::Attempts, values::Scope, window::Watch};
pub use crate::generate::{Ending, Record};

/// Some patterns have exponentially many runs. Past this many for one key, a run is given up.
const MOST_WAYS: usize = 250;

/// A reported match.
#[derive(Clone, Debug)]
pub struct Output {
    pub rule: usize,
    pub start: Nanos,
    pub end: Nanos,
    pub fields: Vec<Value>,
}

/// A match before `suppress` and `emit`.
struct Found {
    start: Nanos,
    /// The events that give it its place among other matches.
    taken: Vec<Taken>,
    /// The events that its steps hold.
    held: Vec<Taken>,
    /// Whether it is the end of an episode.
    resolves: bool,
    /// See [`Scope::measured`].
    measured: BTreeMap<usize, Nanos>,
}

/// What a rule remembers about one key.
trait Detector {
    /// Is told when the rule's `warmup` is over.
    fn warm_from(&mut self, _: Nanos) {}
    /// Is told that the input has ended at this time.
    fn end_at(&mut self, _: Nanos) {}
    fn see(&mut self, event: &Rc<Event>) -> Vec<Found>;
    fn next_deadline(&self, now: Nanos) -> Option<Nanos>;
    fn pass(&mut self, now: Nanos) -> Vec<Found>;
    fn runs(&self) -> usize {
        0
    }
}

/// The matches of `timeline`, which is in order, or nothing if there are too many runs to follow.
pub fn interpret(plan: &Plan, timeline: &[(Nanos, Option<Record>)], ending: Ending) -> Option<Vec<Output>> {
    let mut run = Run {
        plan,
        now: Nanos::MIN,
        covered: Nanos::MAX,
        seen: 0,
        keys: BTreeMap::new(),
        warm_from: BTreeMap::new(),
        reported: Vec::new(),
    };
    for (time, record) in timeline {
        run.pass_deadlines(*time)?;
        run.now = *time;
        run.see(record.iter().map(|record| Event::of_record(plan, *time, record)).collect())?;
    }
    if ending == Ending::Finish {
        run.covered = run.now;
    }
    if ending != Ending::Stop {
        run.keys.values_mut().for_each(|state| state.detector.end_at(run.now));
        run.pass_deadlines(Nanos::MAX)?;
    }
    Some(run.reported)
}

struct Run<'p> {
    plan: &'p Plan,
    now: Nanos,
    /// Where the input ended.
    covered: Nanos,
    seen: usize,
    keys: BTreeMap<(usize, Key), KeyState<'p>>,
    /// By rule, when its `warmup` is over.
    warm_from: BTreeMap<usize, Nanos>,
    reported: Vec<Output>,
}

struct KeyState<'p> {
    detector: Box<dyn Detector + 'p>,
    last_reported: Option<Nanos>,
    /// Whether the beginning of its episode was reported.
    is_unresolved: bool,
}

impl<'p> KeyState<'p> {
    fn new(rule: &'p Rule, key: Key) -> Self {
        let scope = Scope::new(rule, key);
        let detector: Box<dyn Detector> = match &rule.shape {
            Shape::Pattern(matching) => Box::new(Attempts::new(scope, matching)),
            Shape::Window(windowing) => Box::new(Watch::new(scope, *windowing)),
        };
        KeyState { detector, last_reported: None, is_unresolved: false }
    }
}

impl Run<'_> {
    fn pass_deadlines(&mut self, until: Nanos) -> Option<()> {
        loop {
            let next = self.keys.values().filter_map(|state| state.detector.next_deadline(self.now)).min();
            let Some(now) = next.filter(|next| *next <= until) else { return Some(()) };
            self.now = now;
            let mut found = Vec::new();
            for (owner, state) in &mut self.keys {
                found.extend(state.detector.pass(now).into_iter().map(|one| (owner.clone(), one)));
            }
            let queue = self.report(found);
            self.see(queue)?;
        }
    }

    fn see(&mut self, mut queue: VecDeque<Event>) -> Option<()> {
        while let Some(event) = queue.pop_front() {
            self.seen += 1;
            let event = Rc::new(Event { number: self.seen, ..event });
            let mut found = Vec::new();
            for (number, rule) in self.plan.rules.iter().enumerate() {
                let keys: BTreeSet<_> = rule.steps.iter().flat_map(|step| event.keys(step)).collect();
                for key in keys {
                    let owner = (number, key.clone());
                    let state = self.keys.entry(owner.clone()).or_insert_with(|| KeyState::new(rule, key.clone()));
                    if Scope::new(rule, key).concerns(&event) {
                        state
                            .detector
                            .warm_from(*self.warm_from.entry(number).or_insert(self.now + rule.warmup.unwrap_or(0)));
                    }
                    found.extend(state.detector.see(&event).into_iter().map(|one| (owner.clone(), one)));
                    if state.detector.runs() > MOST_WAYS {
                        return None;
                    }
                }
            }
            queue.extend(self.report(found));
        }
        Some(())
    }

    /// Reports what one event or one time yields, and gives it back as events.
    fn report(&mut self, mut found: Vec<((usize, Key), Found)>) -> VecDeque<Event> {
        found.sort_by(|((rule, key), one), ((other_rule, other_key), other)| {
            rule.cmp(other_rule).then(earliest(&one.taken, &other.taken)).then(key.cmp(other_key))
        });
        let mut queue = VecDeque::new();
        for (owner, found) in found {
            let rule = &self.plan.rules[owner.0];
            let rests_on_time = match &rule.shape {
                Shape::Pattern(matching) => !matching.absent_after.is_empty(),
                Shape::Window(windowing) => {
                    windowing.hold.is_some() || windowing.seen_within.is_some() || found.resolves
                }
            };
            let state = self.keys.get_mut(&owner).unwrap();
            let is_suppressed =
                state.last_reported.zip(rule.suppress).is_some_and(|(last, quiet)| self.now - last < quiet);
            let is_held_back = match found.resolves {
                true => !std::mem::take(&mut state.is_unresolved),
                false => is_suppressed || self.now < self.warm_from[&owner.0],
            };
            if is_held_back || (rests_on_time && self.now > self.covered) {
                continue;
            }
            for mut fields in (Scope { rule, key: owner.1, measured: found.measured }).emitted(&found.held) {
                match found.resolves {
                    true => *fields.last_mut().unwrap() = Value::Bool(true),
                    false => (state.last_reported, state.is_unresolved) = (Some(self.now), true),
                }
                let output = Output { rule: owner.0, start: found.start, end: self.now, fields };
                queue.push_back(Event::of_match(self.plan, &output));
                self.reported.extend((!rule.is_hidden).then_some(output));
            }
        }
        queue
    }
}

/// Less for the earlier events, first to last. One that runs out comes later.
fn earliest(one: &[Taken], other: &[Taken]) -> Ordering {
    let events = |taken: &[Taken]| taken.iter().map(|one| one.event.number).chain([usize::MAX]).collect::<Vec<_>>();
    events(one).cmp(&events(other)).then(one.iter().map(|one| one.step).cmp(other.iter().map(|one| one.step)))
}

/// Less for the newer events, last to first. One that runs out is newer.
fn newest(one: &[Taken], other: &[Taken]) -> Ordering {
    let events =
        |taken: &[Taken]| taken.iter().rev().map(|one| one.event.number).chain([usize::MAX]).collect::<Vec<_>>();
    events(other).cmp(&events(one)).then(earliest(one, other))
}
