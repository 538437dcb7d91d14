//! Conditions and aggregates over the events that steps hold.

use std::collections::BTreeMap;

use cep_core::eval::evaluate;
use cep_lang::plan::{Aggregate, Aggregation, Expr, Rule, StepSet, Var};
use cep_lang::{Nanos, SECOND, Type, Value};

use super::events::{Event, Key, Taken};

/// A rule and one of its keys.
pub struct Scope<'p> {
    pub rule: &'p Rule,
    pub key: Key,
    /// By aggregate, what its window has for each `time_while`.
    pub measured: BTreeMap<usize, Nanos>,
}

impl<'p> Scope<'p> {
    pub fn new(rule: &'p Rule, key: Key) -> Self {
        Scope { rule, key, measured: BTreeMap::new() }
    }

    /// Those of `steps` whose type, key and condition `event` meets after `taken`.
    pub fn fitting(&self, steps: StepSet, event: &Event, taken: &[Taken]) -> StepSet {
        let fits = |step: &usize| {
            let step = &self.rule.steps[*step];
            event.keys(step).contains(&self.key)
                && step.filters.iter().chain(&step.relations).all(|condition| {
                    self.value(&condition.expr, taken, Some(&event.types[&step.event_type])) == Value::Bool(true)
                })
        };
        steps.iter().filter(fits).collect()
    }

    /// Whether `event` meets all that some step asks of it alone.
    pub fn concerns(&self, event: &Event) -> bool {
        self.rule.steps.iter().any(|step| {
            event.keys(step).contains(&self.key)
                && step.filters.iter().all(|filter| event.value(step, &filter.expr) == Value::Bool(true))
        })
    }

    /// Whether the parts of `where` that name only `settled` steps hold.
    pub fn passes(&self, settled: StepSet, taken: &[Taken]) -> bool {
        let mut due = self.rule.checks.iter().filter(|check| settled.covers(check.steps));
        due.all(|check| self.value(&check.condition.expr, taken, None) == Value::Bool(true))
    }

    /// The fields of the matches that `taken` makes: one, or one for each item.
    pub fn emitted(&self, taken: &[Taken]) -> Vec<Vec<Value>> {
        let emit = |item: &[Value]| self.rule.emit.iter().map(|expr| self.value(expr, taken, Some(item))).collect();
        let Some(each) = &self.rule.each else { return vec![emit(&[])] };
        let Value::List(items) = self.value(&each.list, taken, None) else { return Vec::new() };
        let passes = |item: &&[Value]| {
            each.checks.iter().all(|check| self.value(&check.expr, taken, Some(item)) == Value::Bool(true))
        };
        items.chunks(1).filter(passes).map(emit).collect()
    }

    pub fn argument(&self, aggregate: usize, Taken { event, step }: &Taken) -> Value {
        let (_, argument) = self.rule.aggregates[aggregate].by_step().find(|(own, _)| own == step).unwrap();
        event.value(&self.rule.steps[*step], argument)
    }

    /// `at_hand` holds the fields of an event, or the item of `each`.
    pub fn value(&self, expr: &Expr, taken: &[Taken], at_hand: Option<&[Value]>) -> Value {
        evaluate(expr, &|var| match var {
            Var::Item => at_hand.unwrap()[0].clone(),
            Var::Field(field) => at_hand.unwrap()[*field].clone(),
            Var::Key(part) => self.key[*part].clone(),
            Var::Prev(fields) => {
                let last = taken.last().unwrap();
                let (_, field) = fields.iter().find(|(step, _)| *step == last.step).unwrap();
                last.event.types[&self.rule.steps[last.step].event_type][*field].clone()
            }
            Var::Aggregate(at) if let Some(span) = self.measured.get(at) => Value::Duration(*span),
            Var::Aggregate(at) => {
                let mut own = Vec::from_iter(taken.iter().filter(|one| self.rule.aggregates[*at].steps.has(one.step)));
                // An event counts once, however many of the steps with one name it fits.
                own.dedup_by_key(|one| one.event.number);
                compute(
                    &self.rule.aggregates[*at],
                    own.iter().map(|one| (one.event.time, self.argument(*at, one))).collect(),
                )
            }
            Var::Bound(_) => unreachable!("`evaluate` binds it"),
        })
    }
}

fn compute(aggregate: &Aggregate, mut samples: Vec<(Nanos, Value)>) -> Value {
    samples.retain(|(_, value)| !value.is_null() || aggregate.function == Aggregation::Latest);
    let values = || samples.iter().map(|(_, value)| value.clone());
    let distinct = || values().enumerate().filter(|(at, value)| !values().take(*at).any(|earlier| earlier == *value));
    let numbers = || values().map(|value| value.as_float().unwrap_or_else(|| whole(&value) as f64)).collect::<Vec<_>>();
    let amount = |number: f64| match aggregate.ty {
        Type::Duration if number.is_finite() => Value::Duration(number.round() as Nanos),
        _ => Value::float(number),
    };
    match aggregate.function {
        Aggregation::Count => Value::Int(samples.len() as i64),
        // No case has so many values that they would be estimated.
        Aggregation::CountDistinct | Aggregation::ApproxDistinct => Value::Int(distinct().count() as i64),
        Aggregation::List => Value::List(values().collect()),
        Aggregation::Distinct => Value::List(distinct().map(|(_, value)| value).collect()),
        _ if samples.is_empty() => Value::Null,
        Aggregation::First => values().next().unwrap(),
        Aggregation::Latest | Aggregation::Last => values().next_back().unwrap(),
        Aggregation::Min => values().min().unwrap(),
        Aggregation::Max => values().max().unwrap(),
        Aggregation::Sum if aggregate.ty == Type::Float => Value::float(numbers().iter().sum()),
        Aggregation::Sum => {
            let sum = i64::try_from(values().map(|value| whole(&value)).sum::<i128>());
            sum.map_or(Value::Null, if aggregate.ty == Type::Duration { Value::Duration } else { Value::Int })
        }
        Aggregation::Avg => amount(mean(&numbers())),
        Aggregation::Stddev => amount((comoment(&numbers(), &numbers()) / (samples.len() - 1) as f64).sqrt()),
        Aggregation::Percentile(percent) => {
            let mut sorted = numbers();
            sorted.sort_by(f64::total_cmp);
            let rank = percent / 100.0 * (sorted.len() - 1) as f64;
            let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
            amount(below + (above - below) * rank.fract())
        }
        Aggregation::Increase | Aggregation::Rate if samples.len() < 2 => Value::Null,
        Aggregation::Increase | Aggregation::Rate => {
            let growth: f64 =
                numbers().windows(2).map(|pair| if pair[1] < pair[0] { pair[1] } else { pair[1] - pair[0] }).sum();
            match aggregate.function {
                Aggregation::Rate => {
                    Value::float(growth * SECOND as f64 / (samples[samples.len() - 1].0 - samples[0].0) as f64)
                }
                _ if aggregate.ty == Type::Int => Value::Int(growth as i64),
                _ => Value::float(growth),
            }
        }
        Aggregation::Ewma(half_life) => {
            let age = |time: Nanos| (samples[samples.len() - 1].0 - time) as f64 / half_life as f64;
            let weights = Vec::from_iter(samples.iter().map(|(time, _)| 0.5_f64.powf(age(*time))));
            amount(
                numbers().iter().zip(&weights).map(|(value, weight)| value * weight).sum::<f64>()
                    / weights.iter().sum::<f64>(),
            )
        }
        Aggregation::TimeWhile => unreachable!("its window measures it"),
        Aggregation::Slope => {
            let seconds: Vec<_> =
                samples.iter().map(|(time, _)| (time - samples[0].0) as f64 / SECOND as f64).collect();
            Value::float(comoment(&seconds, &numbers()) / comoment(&seconds, &seconds))
        }
    }
}

fn whole(value: &Value) -> i128 {
    let (Value::Int(number) | Value::Duration(number)) = value else { unreachable!("{value:?} is not whole") };
    (*number).into()
}

fn mean(numbers: &[f64]) -> f64 {
    numbers.iter().sum::<f64>() / numbers.len() as f64
}

fn comoment(xs: &[f64], ys: &[f64]) -> f64 {
    let (mean_x, mean_y) = (mean(xs), mean(ys));
    xs.iter().zip(ys).map(|(x, y)| (x - mean_x) * (y - mean_y)).sum()
}
