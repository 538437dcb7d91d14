//! Partial aggregates of a periodic window.
//!
//! A *pane* is the time between the ends of two windows. A part passes on one subtotal for each key when a pane ends, and
//! takes those of other parts like events. The rule merges the panes of each window just before it judges that.

use std::collections::VecDeque;

use cep_lang::plan::{Aggregate, Aggregation, Rule, Shape, StepSet, Window, Windowing};
use cep_lang::{Nanos, Value};
use foldhash::HashMap;

use super::{Passage, Passed, Subtotal};
use crate::detect::Compiled;
use crate::eval::accumulator::Accumulator;
use crate::exec::inputs::{Input, Inputs};
use crate::exec::stage::Output;
use crate::key::Key;
use crate::layout::Detail;
use crate::place::{NEVER, Place};
use crate::program::Program;
use crate::snapshot::{self, Numbering};

/// The rule merges all of a key's panes for each window. Those of a distinct count may be as large as their events.
const MOST_PANES: Nanos = 60;
const MOST_PANES_OF_VALUES: Nanos = 12;

/// The length of a rule's windows, and that of its panes.
fn lengths(rule: &Rule) -> Option<(Nanos, Nanos)> {
    let Shape::Window(Windowing { window: Window::Every { size, every }, .. }) = rule.shape else { return None };
    Some((size, every))
}

/// Why a rule with `over` cannot be aggregated in parts, if it cannot.
pub fn why_no_partials(program: &Program, rule: usize) -> Option<&'static str> {
    let Compiled { rule, layout, .. } = program.compiled(rule as u32);
    let Some((size, every)) = lengths(rule) else { return Some("only a window with `every` has partial aggregates") };
    let sees_each = matches!(rule.shape, Shape::Window(Windowing { seen_within: Some(_), .. }));
    Some(match () {
        _ if !rule.aggregates.iter().all(Accumulator::can_merge) => {
            match rule.aggregates.iter().any(|it| matches!(it.function, Aggregation::Latest | Aggregation::List)) {
                true => "it reads a step's events or their fields, and not only aggregates of them",
                false => {
                    "only counts, distinct counts, minima, maxima, and sums and averages of ints and durations are merged"
                }
            }
        }
        _ if sees_each || !rule.until.is_empty() || rule.warmup.is_some() => {
            "`until`, `warmup`, `always` and `if seen within` must see each event"
        }
        _ if rule.zone.is_some() => "its windows follow a calendar",
        _ if layout.keys_share_events || layout.detail != Detail::Values => "one event may count for several keys",
        _ if size % every != 0 || size / every > MOST_PANES => "its length is not its `every` times 1 to 60",
        _ if size / every > MOST_PANES_OF_VALUES
            && rule
                .aggregates
                .iter()
                .any(|it| matches!(it.function, Aggregation::CountDistinct | Aggregation::ApproxDistinct)) =>
        {
            "it counts distinct values over more than 12 times its `every`"
        }
        _ => return None,
    })
}

/// The aggregates of a key's events so far.
#[derive(Clone)]
pub struct Sum {
    pub first: (Place, StepSet),
    pub accumulators: Vec<Accumulator>,
}

impl Sum {
    fn new(aggregates: &[Aggregate], first: (Place, StepSet)) -> Sum {
        Sum { first, accumulators: aggregates.iter().map(Accumulator::new).collect() }
    }

    fn merge(&mut self, aggregates: &[Aggregate], Subtotal { first, summaries }: &Subtotal) {
        if first.0 < self.first.0 {
            self.first.clone_from(first);
        }
        for ((accumulator, aggregate), summary) in self.accumulators.iter_mut().zip(aggregates).zip(summaries) {
            accumulator.merge(aggregate.function, summary);
        }
    }

    fn subtotal(&self) -> Subtotal {
        Subtotal { first: self.first.clone(), summaries: self.accumulators.iter().map(Accumulator::summary).collect() }
    }

    fn bytes(&self) -> usize {
        let values: usize = self.accumulators.iter().map(Accumulator::len).sum();
        size_of::<(Nanos, Sum)>() + size_of_val(&self.accumulators[..]) + 4 * size_of::<Value>() * values
    }
}

pub struct Panes {
    /// Each pane with its end, the oldest first.
    keys: HashMap<Key, VecDeque<(Nanos, Sum)>>,
    /// The end of the pane at hand.
    end: Nanos,
    sum_bytes: usize,
    /// How much time it keeps, and the length of a pane.
    size: Nanos,
    every: Nanos,
}

impl Panes {
    /// Those of the rule itself make up a window, and a part has one at a time.
    pub fn new(rule: &Rule, is_of_rule: bool) -> Panes {
        let (size, every) = lengths(rule).unwrap_or((1, 1));
        Panes { keys: HashMap::default(), end: NEVER, sum_bytes: 0, size: if is_of_rule { size } else { every }, every }
    }

    /// When it is next to be [closed](Panes::close).
    pub fn due(&self) -> Option<Nanos> {
        (!self.keys.is_empty()).then_some(self.end)
    }

    /// It must not be due by the time of the input.
    pub fn add(&mut self, Compiled { rule, layout, .. }: Compiled, input: &Input) {
        let &Input { cause: (place, _), hits, values, passages } = input;
        self.end = place.time.saturating_add(self.every - place.time.rem_euclid(self.every));
        for (.., Passage { key, passed }) in passages {
            if let Passed::Partial(part) = passed {
                self.change(rule, key.clone(), &part.first, |sum| sum.merge(&rule.aggregates, part));
            }
        }
        for hit in hits.iter().filter(|hit| !hit.fits.is_empty()) {
            let (first, row) = ((place.clone(), hit.fits), hit.event(place, values).row);
            self.change(rule, hit.key(values).held().to_key(), &first, |sum| {
                for (at, (aggregate, accumulator)) in rule.aggregates.iter().zip(&mut sum.accumulators).enumerate() {
                    if hit.fits.meets(aggregate.steps) {
                        accumulator.add(aggregate.function, place.time, layout.argument(at, |slot| &row[slot]), false);
                    }
                }
            });
        }
    }

    fn change(&mut self, rule: &Rule, key: Key, first: &(Place, StepSet), change: impl FnOnce(&mut Sum)) {
        let panes = self.keys.entry(key).or_default();
        let mut sum = match panes.pop_back_if(|(end, _)| *end == self.end) {
            Some((_, sum)) => (self.sum_bytes -= sum.bytes(), sum).1,
            None => Sum::new(&rule.aggregates, first.clone()),
        };
        change(&mut sum);
        self.sum_bytes += sum.bytes();
        panes.push_back((self.end, sum));
    }

    /// Ends the pane at hand. Gives each key with the sum of all its panes, in order.
    pub fn close(&mut self, rule: &Rule) -> Vec<(Key, Sum)> {
        let mut sums = Vec::with_capacity(self.keys.len());
        self.end = self.end.saturating_add(self.every);
        let start = if self.end == NEVER { NEVER } else { self.end - self.size };
        self.keys.retain(|key, panes| {
            let mut all = panes.iter().map(|(_, sum)| sum);
            if let Some(mut sum) = all.next().cloned() {
                all.for_each(|later| sum.merge(&rule.aggregates, &later.subtotal()));
                sums.push((key.clone(), sum));
            }
            while let Some((_, old)) = panes.pop_front_if(|(end, _)| *end <= start) {
                self.sum_bytes -= old.bytes();
            }
            !panes.is_empty()
        });
        sums.sort_by(|one, other| one.0.cmp(&other.0));
        sums
    }

    /// As a part: takes some inputs, none of which is after the watermark, and gives the panes that have ended.
    pub fn run(&mut self, compiled: Compiled, inputs: Inputs, watermark: Nanos) -> Vec<Output> {
        let mut made = Vec::new();
        let mut pass = |panes: &mut Panes, time: Nanos| {
            let Some(end) = panes.due().filter(|end| *end <= time) else { return };
            let passage = |(key, sum): (Key, Sum)| Passage { key, passed: Passed::Partial(sum.subtotal()) };
            let passages = panes.close(compiled.rule).into_iter().map(passage).collect();
            made.extend(Output::of_passages(&Place::last_before(end), None, passages));
        };
        inputs.for_each(|input| {
            pass(self, input.cause.0.time);
            self.add(compiled, &input);
        });
        pass(self, watermark);
        made
    }

    pub fn count(&self) -> usize {
        self.keys.len()
    }

    /// Roughly how much memory it holds.
    pub fn bytes(&self) -> usize {
        self.keys.len() * size_of::<(Key, VecDeque<Sum>)>() + self.sum_bytes
    }

    /// Drops all that it holds. Says how many keys that was, and until when the rule may lack events for that.
    pub fn shed(&mut self) -> (u64, Nanos) {
        self.sum_bytes = 0;
        (std::mem::take(&mut self.keys).len() as u64, self.end)
    }

    pub fn remove(&mut self, keys: &[Vec<Value>]) {
        let gone = keys.iter().filter_map(|key| self.keys.remove(&key[..])).flatten();
        self.sum_bytes -= gone.map(|(_, sum)| sum.bytes()).sum::<usize>();
    }

    pub fn save(&self) -> Vec<snapshot::Held> {
        let save = |(key, panes): (&Key, &VecDeque<(Nanos, Sum)>)| snapshot::Held {
            key: snapshot::encode_all(key),
            expiry: self.end,
            panes: snapshot::encode_all(panes.iter().map(|(end, sum)| (end, sum.subtotal()))),
            ..snapshot::Held::default()
        };
        let mut all = Vec::from_iter(self.keys.iter().map(save));
        all.sort_by(|one, other| one.key.cmp(&other.key));
        all
    }

    /// Takes those stored keys that it `owns`. It must hold none of them. Fails if the rule has other aggregates too.
    pub fn restore(
        &mut self,
        rule: &Rule,
        stored: &[snapshot::Held],
        numbering: &Numbering,
        owns: &dyn Fn(&[Value]) -> bool,
    ) -> Option<()> {
        for stored in stored {
            let key: Key = snapshot::decode_all(&stored.key)?.into();
            let panes = snapshot::decode_all::<(Nanos, Subtotal)>(&stored.panes)?;
            for (end, Subtotal { first, summaries }) in panes.into_iter().filter(|_| owns(&key)) {
                let own = (0..rule.aggregates.len()).map(|at| summaries.get(numbering.stored_aggregate(at)?).cloned());
                let part = Subtotal { first, summaries: own.collect::<Option<_>>()? };
                self.end = end;
                self.change(rule, key.clone(), &part.first, |sum| sum.merge(&rule.aggregates, &part));
            }
            self.end = stored.expiry;
        }
        Some(())
    }
}
