//! Sums and counts of a repeat that begins a pattern and has no largest count.
//!
//! Each of its events begins an attempt and joins all the others, so to remember a sum in each run would cost a step for
//! every pair of events. But that sum follows from where the run began and where it left the repeat. So the runs stay one
//! group, and such parts of `where` are *deferred* until it completes.

use std::collections::BTreeSet;
use std::ops::Range;

use cep_lang::plan::{Aggregation, Expr, Matching, Mode, Pattern, Rule, Var};
use cep_lang::{Type, Value};

use super::guard::ordered;
use crate::detect::retained::RetainedEvents;
use crate::detect::{Compiled, match_reader};
use crate::eval::accumulator::{Accumulator, real};
use crate::eval::truth;
use crate::work;

/// A part of `where` that is deferred.
#[derive(Clone, Copy)]
pub struct Deferred {
    pub check: usize,
    pub step: usize,
    aggregate: usize,
    /// Whether it is about a sum or a count, in whose order the starts can be kept.
    pub is_ordered: bool,
}

impl Deferred {
    pub fn all_of(rule: &Rule, matching: &Matching) -> Vec<Deferred> {
        let first = if let Pattern::Sequence(terms) = &matching.pattern { &terms[0] } else { &matching.pattern };
        let (Pattern::Repeat { body, min: 1.., max: None, .. }, Mode::First | Mode::Continuous) =
            (first, matching.mode)
        else {
            return Vec::new();
        };
        let (steps, is_fixed) = (body.steps(), |expr: &Expr| expr.vars().iter().all(|var| matches!(var, Var::Key(_))));
        let subject = |expr: &Expr| match expr {
            &Expr::Var(Var::Aggregate(at)) => Some(at),
            _ => None,
        };
        let deferred = |check: usize| {
            let (aggregate, _) = ordered(&rule.checks[check].condition.expr, &is_fixed, &subject)?;
            let (step, function) = (steps.iter().next()?, rule.aggregates[aggregate].function);
            let is_plain = matches!(**body, Pattern::Steps(_))
                && steps.iter().count() == 1
                && rule.steps[step].relations.is_empty();
            let adds_up = matches!(function, Aggregation::Count | Aggregation::Sum | Aggregation::Avg);
            (is_plain && adds_up && rule.aggregates[aggregate].steps == steps).then_some(Deferred {
                check,
                step,
                aggregate,
                is_ordered: function != Aggregation::Avg,
            })
        };
        (0..rule.checks.len()).filter_map(deferred).collect()
    }

    /// Whether it holds of the repeat's events among these.
    pub fn holds(&self, compiled: Compiled, key: &[Value], events: &RetainedEvents, span: Range<u64>) -> bool {
        let aggregate = &compiled.rule.aggregates[self.aggregate];
        let mut accumulator = Accumulator::new(aggregate);
        work::count((span.end - span.start) as usize);
        span.for_each(|event| _ = accumulator.add(aggregate.function, 0, self.value(compiled, events, event), false));
        self.truth(compiled, key, accumulator.value(aggregate)) == Some(true)
    }

    fn value<'e>(&self, compiled: Compiled, events: &'e RetainedEvents, event: u64) -> &'e Value {
        match events.ring[event].fits.has(self.step) {
            true => compiled.layout.argument(self.aggregate, |slot| events.value(event, slot)),
            false => &Value::Null,
        }
    }

    fn truth(&self, compiled: Compiled, key: &[Value], value: Value) -> Option<bool> {
        truth(&compiled.rule.checks[self.check].condition.expr, &match_reader(key, |_| value.clone()))
    }
}

/// Running totals for one deferred part. They follow from the key's events, and are never stored. Since they are rounded,
/// they only rule runs out.
#[derive(Default)]
pub struct Tally {
    /// The number of the first event.
    first: u64,
    /// The count and the sum before each event, and after the last.
    totals: Vec<(f64, f64)>,
    /// The sum of the values' sizes, which bounds the rounding.
    size: f64,
    /// The events that began attempts, by the sum before them.
    starts: BTreeSet<(Value, u64)>,
}

impl Tally {
    pub fn catch_up(&mut self, compiled: Compiled, deferred: &Deferred, events: &RetainedEvents) {
        let numbers = events.ring.numbers();
        if 2 * (numbers.start - self.first) + 1 >= self.totals.len() as u64 {
            *self = Tally { first: numbers.start, totals: vec![(0.0, 0.0)], ..Tally::default() };
        }
        let counts = compiled.rule.aggregates[deferred.aggregate].function == Aggregation::Count;
        for event in self.first + self.totals.len() as u64 - 1..numbers.end {
            work::count(1);
            let ((count, sum), value) = (self.before(event), deferred.value(compiled, events, event));
            let one = f64::from(!value.is_null());
            let amount = if counts { one } else { real(value) };
            self.starts.extend((deferred.is_ordered && events.ring[event].opens).then(|| (Value::float(sum), event)));
            self.totals.push((count + one, sum + amount));
            self.size += amount.abs();
        }
    }

    fn before(&self, event: u64) -> (f64, f64) {
        self.totals[((event - self.first) as usize).min(self.totals.len() - 1)]
    }

    /// False only if the part fails for the repeat's events among these.
    pub fn may_hold(&self, compiled: Compiled, key: &[Value], deferred: &Deferred, span: Range<u64>) -> bool {
        work::count(1);
        let ((count_before, before), (count, sum)) = (self.before(span.start), self.before(span.end));
        let (aggregate, error) =
            (&compiled.rule.aggregates[deferred.aggregate], 4.0 * f64::EPSILON * self.totals.len() as f64 * self.size);
        let (mut low, mut high) = (sum - before - error, sum - before + error);
        if aggregate.function == Aggregation::Avg {
            let (count, rounding) = (count - count_before, f64::from(aggregate.ty == Type::Duration));
            if count == 0.0 {
                return false;
            }
            (low, high) = (low / count - rounding, high / count + rounding);
        }
        let bounds = match (aggregate.function, &aggregate.ty) {
            (Aggregation::Count, _) | (Aggregation::Sum, Type::Int) => {
                [low.ceil(), high.floor()].map(|it| Value::Int(it as i64))
            }
            (_, Type::Duration) => [low.ceil(), high.floor()].map(|it| Value::Duration(it as i64)),
            _ => [low, high].map(Value::float),
        };
        bounds.into_iter().any(|bound| deferred.truth(compiled, key, bound) != Some(false))
    }

    /// The open starts, among others, from which the part may hold up to `end`; unless there are more than `most`.
    pub fn starts(
        &mut self,
        (compiled, key): (Compiled, &[Value]),
        deferred: &Deferred,
        events: &RetainedEvents,
        end: u64,
        most: usize,
    ) -> Option<Vec<u64>> {
        let (mut found, mut over, mut starts) = (Vec::new(), Vec::new(), self.starts.iter());
        let mut goes_on = |entry @ &(_, start): &(Value, u64)| {
            match events.ring.get(start).is_some_and(|event| event.opens) {
                true if !self.may_hold(compiled, key, deferred, start..end) => return false,
                true => found.push(start),
                false => over.push(entry.clone()),
            }
            found.len() <= most
        };
        _ = starts.all(&mut goes_on) || starts.rev().all(&mut goes_on);
        over.iter().for_each(|entry| _ = self.starts.remove(entry));
        (found.len() <= most).then_some(found)
    }
}
