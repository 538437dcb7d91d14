//! Aggregates, kept up to date as values arrive and, in a sliding window, as the oldest leave.

use std::collections::{BTreeSet, VecDeque};

use cep_lang::plan::{Aggregate, Aggregation};
use cep_lang::{Nanos, Type, Value};
use serde::{Deserialize, Serialize};

use super::bag::{Bag, Counts, Sketch};
use super::counter::Counter;
use super::moments::Series;
use super::to_int;
use crate::snapshot::{self, Partial};
use crate::work;

/// The state of one [`Aggregate`]. Where values never leave (`slides` is false), it keeps no more
/// than the result needs.
#[derive(Clone, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Accumulator {
    /// Counts, and exact sums of ints and durations.
    Total {
        count: u64,
        sum: i128,
    },
    Newest {
        count: u64,
        value: Value,
    },
    /// The values of `list`, or those that may yet be the first, the least or the greatest.
    Queue(VecDeque<Value>),
    Distinct(Counts, VecDeque<Value>),
    /// The values up to the percentile's rank, and those above it.
    Ranked(Bag, Bag),
    Series(Box<Series>),
    Counter(Box<Counter>),
    Sketch(Box<Sketch>),
}

/// An accumulator as another takes it in. Its serde encoding is part of the stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Summary {
    Total { count: u64, sum: i128 },
    Values(Vec<Value>),
}

impl Accumulator {
    pub fn new(aggregate: &Aggregate) -> Accumulator {
        use Aggregation::*;
        match aggregate.function {
            Sum | Avg if aggregate.ty == Type::Float => Accumulator::Series(Box::default()),
            // A window measures that time itself, since it begins with events that have left.
            Count | Sum | Avg | TimeWhile => Accumulator::Total { count: 0, sum: 0 },
            Latest | Last => Accumulator::Newest { count: 0, value: Value::Null },
            First | Min | Max | List => Accumulator::Queue(VecDeque::new()),
            CountDistinct | Distinct => Accumulator::Distinct(Counts::default(), VecDeque::new()),
            Percentile(_) => Accumulator::Ranked(Bag::default(), Bag::default()),
            Stddev | Slope => Accumulator::Series(Box::default()),
            Ewma(half_life) => Accumulator::Series(Series::fading(half_life).into()),
            Increase | Rate => Accumulator::Counter(Box::default()),
            ApproxDistinct => Accumulator::Sketch(Box::default()),
        }
    }

    /// Says how many more values it holds. The commonest cases are in a part small enough to be inlined.
    #[inline(always)]
    pub fn add(&mut self, function: Aggregation, time: Nanos, value: &Value, slides: bool) -> isize {
        if value.is_null() && function != Aggregation::Latest {
            return 0;
        }
        match self {
            Accumulator::Total { count, sum } => (*count, *sum) = (*count + 1, *sum + whole(function, value)),
            Accumulator::Newest { count, value: newest } => {
                *count = if slides { *count + 1 } else { 1 };
                newest.clone_from(value);
            }
            _ => return self.growth(|collection| collection.collect(function, time, value, slides)),
        }
        0
    }

    #[inline(never)]
    fn growth(&mut self, change: impl FnOnce(&mut Self)) -> isize {
        let before = self.len();
        change(self);
        self.len().cast_signed() - before.cast_signed()
    }

    fn collect(&mut self, function: Aggregation, time: Nanos, value: &Value, slides: bool) {
        match self {
            Accumulator::Queue(queue) => {
                let beats = |older: &mut Value| match function {
                    Aggregation::Min => value < older,
                    Aggregation::Max => value > older,
                    _ => false,
                };
                while queue.pop_back_if(beats).is_some() {}
                if slides || queue.is_empty() || function == Aggregation::List {
                    queue.push_back(value.clone());
                }
            }
            Accumulator::Distinct(counts, order) => {
                if counts.add(value, slides) && function == Aggregation::Distinct {
                    order.push_back(value.clone());
                }
            }
            Accumulator::Total { .. } | Accumulator::Newest { .. } => {}
            Accumulator::Ranked(low, high) => {
                if high.least().is_some_and(|least| value >= least) { &mut *high } else { &mut *low }
                    .add(value.clone());
                rebalance(function, low, high);
            }
            Accumulator::Series(series) => series.add(
                if matches!(function, Aggregation::Slope | Aggregation::Ewma(_)) { time } else { 0 },
                real(value),
                slides,
            ),
            Accumulator::Counter(counter) => counter.add(time, value, slides),
            Accumulator::Sketch(sketch) => sketch.add(value, slides),
        }
    }

    /// Takes out `value`, the oldest that was added, and likewise.
    #[inline(always)]
    pub fn remove(&mut self, function: Aggregation, value: &Value) -> isize {
        if value.is_null() && function != Aggregation::Latest {
            return 0;
        }
        match self {
            Accumulator::Total { count, sum } => (*count, *sum) = (*count - 1, *sum - whole(function, value)),
            Accumulator::Newest { count, .. } => *count -= 1,
            _ => return self.growth(|collection| collection.discard(function, value)),
        }
        0
    }

    fn discard(&mut self, function: Aggregation, value: &Value) {
        match self {
            Accumulator::Total { .. } | Accumulator::Newest { .. } => {}
            Accumulator::Queue(queue) => _ = queue.pop_front_if(|oldest| oldest == value),
            Accumulator::Distinct(counts, order) => {
                counts.remove(value);
                order.pop_front();
            }
            Accumulator::Ranked(low, high) => {
                if low.counts.contains_key(value) { &mut *low } else { &mut *high }.remove(value);
                rebalance(function, low, high);
            }
            Accumulator::Series(series) => series.remove_oldest(),
            Accumulator::Counter(counter) => counter.remove_oldest(),
            Accumulator::Sketch(sketch) => sketch.remove(value),
        }
    }

    pub fn value(&self, aggregate: &Aggregate) -> Value {
        if matches!(aggregate.function, Aggregation::List | Aggregation::Distinct) {
            work::count(self.len());
        }
        let is_duration = aggregate.ty == Type::Duration;
        let amount = |amount: f64| match is_duration {
            true => to_int(amount.round()).map_or(Value::Null, Value::Duration),
            false => Value::float(amount),
        };
        match (self, aggregate.function) {
            (Accumulator::Total { count, .. }, Aggregation::Count) => Value::Int(*count as i64),
            (Accumulator::Total { count: 0, .. } | Accumulator::Newest { count: 0, .. }, _) => Value::Null,
            (Accumulator::Total { count, sum }, Aggregation::Avg) => amount(*sum as f64 / *count as f64),
            (Accumulator::Total { sum, .. }, _) => {
                i64::try_from(*sum).map_or(Value::Null, if is_duration { Value::Duration } else { Value::Int })
            }
            (Accumulator::Newest { value, .. }, _) => value.clone(),
            (Accumulator::Queue(queue), Aggregation::List) => Value::List(queue.iter().cloned().collect()),
            (Accumulator::Queue(queue), _) => queue.front().cloned().unwrap_or_default(),
            (Accumulator::Distinct(counts, _), Aggregation::CountDistinct) => Value::Int(counts.len() as i64),
            (Accumulator::Distinct(_, order), _) => {
                let mut seen = BTreeSet::new();
                Value::List(order.iter().filter(|value| seen.insert(*value)).cloned().collect())
            }
            (Accumulator::Ranked(low, high), function) => low.greatest().map_or(Value::Null, |below| {
                let (below, above) = (real(below), real(high.least().unwrap_or(below)));
                amount(below + (above - below) * rank(function, low.len + high.len).fract())
            }),
            (Accumulator::Series(series), function) => match (series.moments(), function) {
                (moments, _) if moments.count == 0.0 => Value::Null,
                (moments, Aggregation::Sum) => amount(moments.sum),
                (moments, Aggregation::Avg | Aggregation::Ewma(_)) => amount(moments.sum / moments.count),
                (moments, Aggregation::Stddev) => amount(moments.stddev()),
                (moments, _) => amount(moments.slope()),
            },
            (Accumulator::Counter(counter), Aggregation::Rate) => counter.rate().unwrap_or_default(),
            (Accumulator::Counter(counter), _) => counter.increase(aggregate.ty == Type::Int).unwrap_or_default(),
            (Accumulator::Sketch(sketch), _) => Value::Int(sketch.estimate()),
        }
    }

    /// For a count, sum, average, least or greatest: a class and a value. Within a class, adding the same to all keeps them
    /// in the order of those values.
    pub fn rank(&self, aggregate: &Aggregate) -> Option<(u64, Value)> {
        let rank = match (self, aggregate.function) {
            (&Accumulator::Total { count, sum }, Aggregation::Avg) => (count, Value::Int(sum.try_into().ok()?)),
            (Accumulator::Series(series), Aggregation::Avg) => {
                (series.newer.count as u64, Value::float(series.newer.sum))
            }
            _ => (0, self.value(aggregate)),
        };
        (!rank.1.is_null() && !self.value(aggregate).is_null()).then_some(rank)
    }

    /// That of the value of a `list` or a `distinct`.
    pub fn length(&self) -> usize {
        if let Accumulator::Distinct(counts, _) = self { counts.len() } else { self.len() }
    }

    /// Whether its value is the same, to the last bit, however its events are grouped and ordered.
    pub fn can_merge(aggregate: &Aggregate) -> bool {
        use Aggregation::*;
        match aggregate.function {
            Count | Min | Max | CountDistinct | ApproxDistinct => true,
            Sum | Avg => aggregate.ty != Type::Float,
            _ => false,
        }
    }

    /// For one that [can merge](Accumulator::can_merge), and whose values never leave.
    pub fn summary(&self) -> Summary {
        match self {
            &Accumulator::Total { count, sum } => Summary::Total { count, sum },
            Accumulator::Distinct(counts, _) => Summary::Values(counts.sorted().cloned().collect()),
            Accumulator::Sketch(sketch) => Summary::Values(sketch.smallest.counts.keys().cloned().collect()),
            Accumulator::Queue(queue) => Summary::Values(queue.iter().cloned().collect()),
            _ => Summary::Values(Vec::new()),
        }
    }

    pub fn merge(&mut self, function: Aggregation, summary: &Summary) {
        match (self, summary) {
            (Accumulator::Total { count, sum }, Summary::Total { count: more, sum: added }) => {
                (*count, *sum) = (count.saturating_add(*more), sum.saturating_add(*added))
            }
            (own, Summary::Values(values)) => values.iter().for_each(|value| own.collect(function, 0, value, false)),
            _ => {}
        }
    }

    /// Takes a summary into a sliding window, or the oldest out of it. Says how many more values it holds.
    pub fn slide(&mut self, function: Aggregation, summary: &Summary, enters: bool) -> isize {
        match (self, summary) {
            (own, Summary::Values(values)) => {
                let step = |value| if enters { own.add(function, 0, value, true) } else { own.remove(function, value) };
                return values.iter().map(step).sum();
            }
            (Accumulator::Total { count, sum }, Summary::Total { count: less, sum: taken }) if !enters => {
                (*count, *sum) = (*count - less, *sum - taken)
            }
            (own, _) => own.merge(function, summary),
        }
        0
    }

    /// The state of the aggregate of this number, whose values never leave.
    pub fn save(&self, aggregate: usize) -> Partial {
        let empty = Partial { aggregate: aggregate as u32, ..Partial::default() };
        match self {
            Accumulator::Total { count, sum } => Partial { count: *count, sum: snapshot::encode(sum), ..empty },
            Accumulator::Newest { count, value } => Partial { count: *count, values: snapshot::encode(value), ..empty },
            Accumulator::Distinct(counts, order) if order.is_empty() => {
                Partial { values: snapshot::encode_all(counts.sorted()), ..empty }
            }
            Accumulator::Queue(values) | Accumulator::Distinct(_, values) => {
                Partial { values: snapshot::encode_all(values), ..empty }
            }
            Accumulator::Ranked(low, high) => {
                let (values, repeats): (Vec<_>, _) =
                    low.counts.iter().chain(&high.counts).map(|(value, count)| (value, *count)).unzip();
                Partial { values: snapshot::encode_all(values), repeats, ..empty }
            }
            Accumulator::Series(series) => Partial { moments: Some(series.moments()), ..empty },
            Accumulator::Counter(counter) => Partial { sum: snapshot::encode(counter), ..empty },
            Accumulator::Sketch(sketch) => {
                Partial { values: snapshot::encode_all(sketch.smallest.counts.keys()), ..empty }
            }
        }
    }

    pub fn restore(aggregate: &Aggregate, stored: &Partial) -> Option<Accumulator> {
        let (mut restored, values) = (Accumulator::new(aggregate), snapshot::decode_all::<Value>(&stored.values)?);
        match &mut restored {
            Accumulator::Total { count, sum } => (*count, *sum) = (stored.count, snapshot::decode(&stored.sum)?),
            Accumulator::Newest { count, value } => (*count, *value) = (stored.count, values.into_iter().next()?),
            Accumulator::Queue(queue) => *queue = values.into(),
            Accumulator::Distinct(..) | Accumulator::Sketch(_) => {
                values.iter().for_each(|value| restored.collect(aggregate.function, 0, value, false))
            }
            Accumulator::Ranked(low, high) => {
                let lower = rank(aggregate.function, stored.repeats.iter().sum()) as u64 + 1;
                for (value, &repeats) in values.into_iter().zip(&stored.repeats) {
                    let below = repeats.min(lower - low.len);
                    low.add_times(value.clone(), below);
                    high.add_times(value, repeats - below);
                }
            }
            Accumulator::Series(series) => series.newer = stored.moments?,
            Accumulator::Counter(counter) => *counter = snapshot::decode(&stored.sum)?,
        }
        Some(restored)
    }

    /// How many values it holds.
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Accumulator::Total { .. } | Accumulator::Newest { .. } => 0,
            Accumulator::Queue(queue) => queue.len(),
            Accumulator::Distinct(counts, order) => counts.len() + order.len(),
            Accumulator::Ranked(low, high) => low.counts.len() + high.counts.len(),
            Accumulator::Series(series) => series.len(),
            Accumulator::Counter(counter) => counter.len(),
            Accumulator::Sketch(sketch) => sketch.smallest.counts.len() + sketch.spare.counts.len(),
        }
    }
}

#[inline(always)]
fn whole(function: Aggregation, value: &Value) -> i128 {
    match value {
        Value::Int(number) | Value::Duration(number) if function != Aggregation::Count => (*number).into(),
        _ => 0,
    }
}

pub fn real(value: &Value) -> f64 {
    match value {
        Value::Duration(span) => *span as f64,
        other => other.as_float().unwrap_or_default(),
    }
}

/// Where among `count` sorted values, counted from 0, the percentile lies.
fn rank(function: Aggregation, count: u64) -> f64 {
    let percent = if let Aggregation::Percentile(percent) = function { percent } else { 0.0 };
    percent * count.saturating_sub(1) as f64 / 100.0
}

fn rebalance(function: Aggregation, low: &mut Bag, high: &mut Bag) {
    let wanted = rank(function, low.len + high.len) as u64 + 1;
    let (moved, from, to) = match low.len.cmp(&wanted) {
        std::cmp::Ordering::Less => (high.least().cloned(), high, low),
        std::cmp::Ordering::Greater => (low.greatest().cloned(), low, high),
        std::cmp::Ordering::Equal => return,
    };
    if let Some(moved) = moved {
        from.remove(&moved);
        to.add(moved);
    }
}
