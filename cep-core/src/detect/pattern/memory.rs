//! All of a run's past that bears on its future. Runs at one state with equal memories move as one.

use std::sync::Arc;

use cep_lang::plan::{Aggregation, Edge, Matching, StepSet, Target};
use cep_lang::{Nanos, Value};
use smallvec::SmallVec;

use super::analysis::Analysis;
use crate::detect::{Compiled, match_reader};
use crate::eval::accumulator::Accumulator;
use crate::eval::holds;

/// By aggregate; absent where it is empty or no longer read.
pub type Partials = SmallVec<[Option<Partial>; 2]>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Partial {
    /// A plain `a.x`, which is read for each group at each event and so must not be far to fetch.
    Latest(Value),
    Shared(Arc<Accumulator>),
}

impl Partial {
    /// As much as so many values take beside it.
    pub fn weight(&self) -> usize {
        if let Partial::Shared(accumulator) = self { 2 + accumulator.len() } else { 0 }
    }
}

/// Each part is left at its default where nothing reads it.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Memory {
    /// The steps that `where` has been able to check.
    pub settled: StepSet,
    /// The event that the run took last, and the step that took it.
    pub prev: Option<(u64, u8)>,
    /// The time of the run's first event.
    pub start: Nanos,
    /// When the run began to wait out a `for`.
    pub entered: Nanos,
    /// If parts of `where` are deferred, the number after that of the last event of their repeat, or the largest while that goes on.
    pub repeat_end: u64,
    pub partials: Partials,
}

impl Memory {
    /// When each closing `not` has lasted long enough, if one of them has a `for`.
    pub fn silence_ends(&self, matching: &Matching, analysis: &Analysis) -> impl Iterator<Item = (usize, Nanos)> {
        matching.absent_after.iter().map(|absence| match absence.lasting {
            Some(lasting) => (absence.step, self.entered.saturating_add(lasting)),
            None => (absence.step, self.start.saturating_add(analysis.within)),
        })
    }

    /// When the last of them has.
    pub fn due(&self, analysis: &Analysis) -> Nanos {
        let by_window = if analysis.remembers_start { self.start.saturating_add(analysis.within) } else { Nanos::MIN };
        self.entered.saturating_add(analysis.longest_silence).max(by_window)
    }

    /// Picks, by the steps that they name, the parts of `where` to check on following `edge`.
    #[inline]
    pub fn checks_due(&self, edge: &Edge, analysis: &Analysis, opens: bool) -> impl Fn(StepSet) -> bool + use<> {
        let (before, after) = (self.settled, self.settled | edge.settles & analysis.checked);
        let completes = !matches!(edge.target, Target::State(_));
        move |steps| (opens || !before.covers(steps)) && (completes || after.covers(steps))
    }

    /// The same, after the event of this number has gone along `edge`.
    #[inline]
    pub fn repeat_end(&self, edge: &Edge, analysis: &Analysis, number: u64) -> u64 {
        let ends = self.repeat_end == u64::MAX && analysis.deferred.iter().any(|it| edge.settles.has(it.step));
        if ends { number + 1 } else { self.repeat_end }
    }

    /// Whether the parts of `where` that are left for completion hold.
    pub fn may_complete(&self, compiled: Compiled, key: &[Value]) -> bool {
        checks_hold(compiled, key, &self.partials, |steps| !self.settled.covers(steps))
    }
}

#[inline]
pub fn partial_value(compiled: Compiled, partials: &Partials, at: usize) -> Value {
    let aggregate = || &compiled.rule.aggregates[at];
    match partials.get(at) {
        Some(Some(Partial::Latest(value))) => value.clone(),
        Some(Some(Partial::Shared(accumulator))) => accumulator.value(aggregate()),
        _ => Accumulator::new(aggregate()).value(aggregate()),
    }
}

/// Whether the parts of `where` hold that `is_due` picks by the steps they name.
#[inline]
pub fn checks_hold(compiled: Compiled, key: &[Value], partials: &Partials, is_due: impl Fn(StepSet) -> bool) -> bool {
    let read = match_reader(key, |at| partial_value(compiled, partials, at));
    let mut checks = compiled.analysis.checks.iter().map(|&at| &compiled.rule.checks[at]);
    checks.all(|check| !is_due(check.steps) || holds(&check.condition.expr, &read))
}

/// Counts in an event that `step` takes.
#[inline]
pub fn add(compiled: Compiled, partials: &mut Partials, step: usize, time: Nanos, row: &[Value]) {
    let remembered = &compiled.rule.aggregates[..compiled.analysis.readers.len()];
    for (at, aggregate) in remembered.iter().enumerate().filter(|(_, aggregate)| aggregate.steps.has(step)) {
        partials.resize(partials.len().max(at + 1), None);
        let value = compiled.layout.argument(at, |slot| &row[slot]);
        let fresh = || match aggregate.function {
            Aggregation::Latest => Partial::Latest(Value::Null),
            _ => Partial::Shared(Arc::new(Accumulator::new(aggregate))),
        };
        match partials[at].get_or_insert_with(fresh) {
            Partial::Latest(latest) => latest.clone_from(value),
            Partial::Shared(accumulator) => _ = Arc::make_mut(accumulator).add(aggregate.function, time, value, false),
        }
    }
}

/// The partials that are still read from `state` on.
#[inline]
pub fn still_read(analysis: &Analysis, partials: &Partials, state: usize, settled: StepSet) -> Partials {
    if partials.is_empty() {
        return Partials::new();
    }
    let is_read = |at: usize| {
        analysis
            .readers
            .get(at)
            .is_some_and(|it| it.steps.meets(analysis.ahead[state]) || !settled.covers(it.until_settled))
    };
    let count = (0..partials.len()).rfind(|&at| partials[at].is_some() && is_read(at)).map_or(0, |last| last + 1);
    (0..count).map(|at| partials[at].clone().filter(|_| is_read(at))).collect()
}
