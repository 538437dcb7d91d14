//! One key of the commonest kind of window: the last so much time, in which events are counted and at
//! most one int is added up. It finds what `WindowState` would, with less work and memory.

mod formula;

use std::collections::VecDeque;

use cep_lang::plan::{Aggregation, Check, Plan, Rule, Shape, Window};
use cep_lang::{Nanos, Type, Value};
use smallvec::smallvec;

use super::{Compiled, DetectorContext, Event, KeyedEvent, Outline, SlowPath, match_reader};
use crate::eval::accumulator::Accumulator;
use crate::eval::holds;
use crate::layout::{Detail, Layout};
use crate::place::{Place, Trail};
use crate::ring::release_spare_room;
use crate::snapshot;
use crate::witness::Events;
use formula::Formula;

// The inputs of a formula, in order.
const EVENTS: u8 = 0;
const VALUES: u8 = 1;
const SUM: u8 = 2;
const LATEST: u8 = 3;

/// What is worked out once about such a rule.
pub struct CountSumPlan {
    size: Nanos,
    episodic: bool,
    /// For each part of `where`, its fast_path.
    formulas: Vec<Option<Formula>>,
}

impl CountSumPlan {
    pub fn of(plan: &Plan, rule: &Rule, layout: &Layout) -> Option<CountSumPlan> {
        let (Shape::Window(windowing), [step]) = (&rule.shape, &rule.steps[..]) else { return None };
        let Window::Last(size) = windowing.window else { return None };
        // Where an aggregate is among the inputs of a formula.
        let input = |at: usize| match (rule.aggregates[at].function, layout.counts_events(at)) {
            (Aggregation::Count, true) => Some(EVENTS),
            _ if rule.aggregates[at].ty != Type::Int => None,
            (Aggregation::Count, false) => Some(VALUES),
            (Aggregation::Sum, _) => Some(SUM),
            (Aggregation::Latest, _) => Some(LATEST),
            _ => None,
        };
        let is_average =
            |at: usize| rule.aggregates[at].function == Aggregation::Avg && rule.aggregates[at].ty == Type::Int;
        let is_plain = (0..rule.aggregates.len()).all(|at| input(at).is_some() || is_average(at))
            && layout.slots.len() <= 1
            && layout.detail == Detail::Values
            && (windowing.hold, windowing.seen_within, rule.clear.is_some()) == (None, None, false)
            // The place of a match is too large to keep here.
            && step.event_type < plan.declared().len();
        let formulas = rule.checks.iter().map(|check| Formula::of(&check.condition.expr, &input));
        is_plain.then(|| CountSumPlan { size, episodic: windowing.episodic, formulas: formulas.collect() })
    }

    /// When an event of this time leaves the window.
    #[inline(always)]
    pub fn expiry(&self, time: Nanos) -> Nanos {
        time.saturating_add(self.size)
    }
}

#[derive(Default)]
pub struct CountSumWindow {
    events: VecDeque<Entry>,
    /// How many of them have a value.
    values: u64,
    sum: i128,
    is_reported: bool,
}

#[derive(Clone, Copy)]
struct Entry {
    time: Nanos,
    ordinal: u64,
    source: u32,
    has_value: bool,
    value: i64,
}

impl CountSumWindow {
    #[inline(always)]
    pub fn event(&mut self, counting: &CountSumPlan, event: &Event) -> Result<(), SlowPath> {
        self.evict_through(event.place.time.saturating_sub(counting.size));
        let (has_value, value) = self.add(event);
        let sum = i64::try_from(self.sum).ok().filter(|_| has_value || event.row.is_empty());
        let inputs = [self.events.len() as i64, self.values as i64, sum.ok_or(SlowPath::Checks(0))?, value];
        for (formula, known) in counting.formulas.iter().zip(0..) {
            if !formula.as_ref().and_then(|formula| formula.holds(inputs)).ok_or(SlowPath::Checks(known))? {
                self.is_reported = false;
                return Ok(());
            }
        }
        if self.is_reported { Ok(()) } else { Err(SlowPath::Checks(counting.formulas.len() as u32)) }
    }

    #[inline(always)]
    fn add(&mut self, event: &Event) -> (bool, i64) {
        let Place { time, source, ordinal, .. } = *event.place;
        let (has_value, value) = if let [Value::Int(value)] = *event.row { (true, value) } else { (false, 0) };
        self.events.push_back(Entry { time, ordinal, source, has_value, value });
        (self.values, self.sum) = (self.values + u64::from(has_value), self.sum + i128::from(value));
        (has_value, value)
    }

    /// See `Detector::episode`.
    pub fn episode(&mut self, assume: bool) -> bool {
        self.is_reported |= assume && !self.events.is_empty();
        self.is_reported
    }

    pub fn save_events(&self) -> Vec<snapshot::Event> {
        let event = |&Entry { time, ordinal, source, has_value, value }| {
            snapshot::Event::new(
                &Place { time, source, ordinal, lineage: None },
                1,
                has_value.then_some(Value::Int(value)).as_slice(),
            )
        };
        self.events.iter().map(event).collect()
    }

    pub fn save(&self) -> snapshot::Window {
        snapshot::Window {
            count: self.events.len() as u64,
            latest: self.events.back().map_or(0, |last| last.time),
            episode: if self.is_reported { snapshot::Window::REPORTED } else { snapshot::Window::NO_EPISODE },
            ..snapshot::Window::default()
        }
    }

    pub fn restore(events: &[KeyedEvent], stored: &snapshot::Window) -> CountSumWindow {
        let mut window =
            CountSumWindow { is_reported: stored.episode == snapshot::Window::REPORTED, ..Self::default() };
        events.iter().for_each(|event| _ = window.add(&event.as_event()));
        window
    }

    /// Reports the window if the parts of `where` after the `known` ones hold too.
    pub fn judge(&mut self, context: &mut DetectorContext, counting: &CountSumPlan, known: u32) {
        let Compiled { rule, layout, .. } = context.compiled;
        let passes =
            |check: &Check| holds(&check.condition.expr, &match_reader(context.key, self.aggregates(rule, layout)));
        let holds = !context.is_warming_up() && rule.checks[known as usize..].iter().all(passes);
        if holds && !self.is_reported {
            self.report(context);
        }
        self.is_reported = holds && counting.episodic;
    }

    pub fn wake(&mut self, now: Nanos, counting: &CountSumPlan) {
        self.evict_through(now.saturating_sub(counting.size));
    }

    #[inline(always)]
    fn evict_through(&mut self, cutoff: Nanos) {
        while let Some(oldest) = self.events.pop_front_if(|oldest| oldest.time <= cutoff) {
            (self.values, self.sum) = (self.values - u64::from(oldest.has_value), self.sum - i128::from(oldest.value));
        }
        self.is_reported &= !self.events.is_empty();
        release_spare_room(&mut self.events);
    }

    fn aggregates(&self, rule: &Rule, layout: &Layout) -> impl Fn(usize) -> Value {
        move |at| match (&rule.aggregates[at], self.events.back()) {
            (aggregate, Some(last)) if aggregate.function == Aggregation::Latest => {
                if last.has_value {
                    Value::Int(last.value)
                } else {
                    Value::Null
                }
            }
            _ if layout.counts_events(at) => Value::Int(self.events.len() as i64),
            (aggregate, _) => Accumulator::Total { count: self.values, sum: self.sum }.value(aggregate),
        }
    }

    fn report(&self, context: &mut DetectorContext) {
        let Some(&Entry { time, ordinal, source, .. }) = self.events.front() else { return };
        let trail = Trail(smallvec![(Place { time, source, ordinal, lineage: None }, 0)]);
        let outline = Outline { start: time, trail, events: Events::default(), rests_on_silence: false };
        context.report(outline, self.aggregates(context.compiled.rule, context.compiled.layout));
    }

    #[inline(always)]
    pub fn next_wake(&self, counting: &CountSumPlan) -> Option<Nanos> {
        Some(counting.expiry(self.events.back()?.time))
    }

    #[inline(always)]
    pub fn bytes(&self) -> usize {
        size_of::<CountSumWindow>() + self.events.len() * size_of::<Entry>()
    }

    pub fn oldest(&self) -> Option<Nanos> {
        self.events.front().map(|oldest| oldest.time)
    }
}
