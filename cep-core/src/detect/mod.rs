//! What one key of one rule remembers, and how it answers an event or the passing of time.

mod kept;
pub mod pattern;
mod window;

use cep_lang::plan::{Rule, Shape, StepSet, Var};
use cep_lang::{Nanos, Value};
use serde::{Deserialize, Serialize};

use crate::eval::evaluate;
use crate::place::{Key, Place, Trail};
use crate::route::layout::Layout;
use pattern::{Attempts, Logic};
use window::Watch;

/// A time that never comes.
pub const NEVER: Nanos = Nanos::MAX;

/// A rule with all that was worked out for running it.
#[derive(Clone, Copy)]
pub struct Compiled<'p> {
    pub rule: &'p Rule,
    pub layout: &'p Layout,
    pub logic: &'p Logic,
}

/// An event as a detector sees it.
pub struct Event<'e> {
    pub place: &'e Place,
    /// The steps whose filters it passed.
    pub fits: StepSet,
    pub row: &'e [Value],
}

/// A match, before it has its id and its place.
pub struct Found {
    pub key: Key,
    /// How many matches the key had before it in the same turn.
    pub ordinal: u32,
    pub start: Nanos,
    pub trail: Trail<Place>,
    pub fields: Vec<Value>,
    /// Whether it says that nothing happened for a while, which only the input can vouch for.
    pub rests_on_silence: bool,
}

/// One call into a detector: its surroundings, and where its matches go.
pub struct Turn<'t> {
    pub compiled: Compiled<'t>,
    pub key: &'t [Value],
    pub now: Nanos,
    /// Until when `suppress` keeps the key quiet.
    pub quiet_until: &'t mut Nanos,
    pub found: &'t mut Vec<Found>,
    pub reported: u32,
    /// Set if there were more matches than the limit allows.
    pub overflowed: bool,
}

impl Turn<'_> {
    fn is_quiet(&self) -> bool {
        self.now < *self.quiet_until
    }

    /// Reports a match. A key's matches must come earliest first.
    fn report(
        &mut self,
        start: Nanos,
        trail: Trail<Place>,
        rests_on_silence: bool,
        aggregate: impl Fn(usize) -> Value,
    ) {
        if self.is_quiet() {
            return;
        }
        if let Some(suppress) = self.compiled.rule.suppress {
            *self.quiet_until = self.now.saturating_add(suppress);
        }
        let read = match_reader(self.key, aggregate);
        let fields = self.compiled.rule.emit.iter().map(|field| evaluate(field, &read)).collect();
        let (key, ordinal) = (self.key.iter().cloned().collect(), self.reported);
        self.found.push(Found { key, ordinal, start, trail, fields, rests_on_silence });
        self.reported += 1;
    }
}

/// What `where` and `emit` read.
fn match_reader(key: &[Value], aggregate: impl Fn(usize) -> Value) -> impl Fn(&Var) -> Value {
    move |var| match var {
        Var::Key(part) => key[*part].clone(),
        Var::Aggregate(at) => aggregate(*at),
        Var::Field(_) | Var::Prev(_) => Value::Null,
    }
}

#[derive(Serialize, Deserialize)]
pub enum Detector {
    Pattern(Attempts),
    Window(Watch),
}

impl Detector {
    pub fn new(rule: &Rule) -> Detector {
        match rule.shape {
            Shape::Pattern(_) => Detector::Pattern(Attempts::default()),
            Shape::Window(_) => Detector::Window(Watch::default()),
        }
    }

    /// Whether an event that fits these steps matters to a key that holds nothing.
    #[inline]
    pub fn is_begun_by(rule: &Rule, fits: StepSet) -> bool {
        match &rule.shape {
            Shape::Pattern(matching) => fits.meets(pattern::opening_steps(matching) | matching.absent_before),
            Shape::Window(_) => !rule.until.covers(fits),
        }
    }

    /// Takes in an event or, without one, lets the time `turn.now` come.
    #[inline]
    pub fn act(&mut self, turn: &mut Turn, event: Option<&Event>) {
        match (self, &turn.compiled.rule.shape, event) {
            (Detector::Pattern(attempts), Shape::Pattern(matching), Some(event)) => {
                attempts.event(turn, matching, event)
            }
            (Detector::Pattern(attempts), Shape::Pattern(matching), None) => attempts.wake(turn, matching),
            (Detector::Window(watch), Shape::Window(windowing), Some(event)) => watch.event(turn, windowing, event),
            (Detector::Window(watch), Shape::Window(windowing), None) => watch.wake(turn, windowing),
            _ => {}
        }
    }

    /// When it next has something to do by the clock alone; `None` if it holds nothing.
    #[inline]
    pub fn next_wake(&self, compiled: Compiled) -> Option<Nanos> {
        match (self, &compiled.rule.shape) {
            (Detector::Pattern(attempts), _) => attempts.next_wake(compiled.logic),
            (Detector::Window(watch), Shape::Window(windowing)) => watch.next_wake(windowing),
            _ => None,
        }
    }

    /// Roughly how much memory it holds.
    #[inline]
    pub fn bytes(&self) -> usize {
        match self {
            Detector::Pattern(attempts) => attempts.bytes(),
            Detector::Window(watch) => watch.bytes(),
        }
    }

    /// The time of the oldest event that it holds.
    pub fn oldest(&self) -> Option<Nanos> {
        match self {
            Detector::Pattern(attempts) => attempts.oldest(),
            Detector::Window(watch) => watch.oldest(),
        }
    }

    /// Gives up the attempts that began by `cutoff`, or the window's events, and counts them.
    pub fn shed(&mut self, compiled: Compiled, cutoff: Nanos) -> u64 {
        match (self, &compiled.rule.shape) {
            (Detector::Pattern(attempts), _) => attempts.shed(cutoff),
            (Detector::Window(watch), Shape::Window(windowing)) => watch.shed(compiled, windowing, cutoff),
            _ => 0,
        }
    }
}
