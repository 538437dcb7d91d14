//! One key of a pattern that is a plain sequence, whose steps ask nothing of one another.
//!
//! There each attempt takes the first event that fits, so none gets ahead of an older one, and only the oldest can be the
//! next to complete. The others are not followed at all. So neither `chronicle` nor a long repeat costs more than a few
//! steps for each event.

use cep_lang::Nanos;
use cep_lang::plan::{Matching, Mode, Nfa, Rule, Shape, StepSet, Target};

use super::pattern::{Run, report};
use super::retained::RetainedEvents;
use super::{DetectorContext, Event};
use crate::layout::{Detail, Layout};
use crate::place::Trail;
use crate::work;

/// The steps that may take each of a match's events.
pub struct Stages {
    each: Vec<StepSet>,
    /// Those of all but the last.
    earlier: StepSet,
}

impl Stages {
    pub fn of(rule: &Rule, layout: &Layout) -> Option<Stages> {
        let Shape::Pattern(matching) = &rule.shape else { return None };
        let is_plain = matches!(matching.mode, Mode::First | Mode::Continuous | Mode::Chronicle | Mode::Cumulative)
            && !matching.strict
            && (matching.any | matching.absent_before).is_empty()
            && rule.checks.is_empty()
            && rule.steps.iter().all(|step| step.relations.is_empty())
            && layout.detail == Detail::Values;
        let (states, mut each, mut next) = (&matching.nfa.states, Vec::new(), Target::State(Nfa::START));
        while let Target::State(at) = next {
            let state = &states[at];
            next = state.edges.first()?.target;
            let is_link = state.edges.iter().all(|edge| edge.target == next && next != Target::Full)
                && (state.forbidden | state.left_early).is_empty()
                && !state.closes;
            (is_plain && is_link && each.len() < states.len()).then(|| each.push(state.awaited))?;
        }
        let earlier: StepSet = each[..each.len() - 1].iter().copied().collect();
        (!earlier.is_empty()).then_some(Stages { each, earlier })
    }
}

#[derive(Default)]
pub struct Chain {
    /// Begins with the first event of the oldest attempt. One that is used up fits no step.
    pub(super) events: RetainedEvents,
    /// For each stage but the last, the first event that it may take. They only move on, also from one attempt to the next.
    cursors: Vec<u64>,
    /// How many of those are the oldest attempt's events.
    taken: usize,
}

impl Chain {
    pub fn event(&mut self, context: &mut DetectorContext, matching: &Matching, stages: &Stages, event: &Event) {
        let compiled = context.compiled;
        if event.fits.meets(compiled.rule.until) {
            self.events.clear();
        }
        self.trim(stages, context.now.saturating_sub(compiled.analysis.within));
        if self.events.ring.is_empty() && !event.fits.meets(stages.each[0]) {
            return;
        }
        let is_last = event.fits.meets(stages.each[stages.each.len() - 1]);
        let is_kept = event.fits.meets(stages.earlier) || !is_last || matching.mode == Mode::Cumulative;
        let (number, mut is_pushed) = (self.events.ring.numbers().end, false);
        while is_last && self.is_ready(stages, number) {
            if !std::mem::replace(&mut is_pushed, true) {
                self.events.push(event, compiled.layout.kept);
            }
            let taken = self.cursors.iter().chain([&number]).zip(&stages.each);
            let step =
                |event: u64, stage: StepSet| (self.events.ring[event].fits & stage).iter().next().unwrap_or(0) as u8;
            let run: Run = Trail(taken.map(|(&event, &stage)| (event, step(event, stage))).collect());
            report(&self.events, context, matching, &run);
            match matching.mode {
                Mode::Continuous => self.events.pop_front(),
                Mode::Chronicle => run.0.iter().for_each(|&(event, _)| self.events.ring[event].fits = StepSet::NONE),
                _ => self.events.clear(),
            }
            self.trim(stages, Nanos::MIN);
            if matching.mode != Mode::Continuous {
                return;
            }
        }
        match self.events.ring.get(number) {
            Some(_) if !is_kept => self.events.ring[number].fits = StepSet::NONE,
            None if is_kept && !is_pushed => _ = self.events.push(event, compiled.layout.kept),
            _ => {}
        }
    }

    /// Whether the oldest attempt has all its events but the last, before the one of this number.
    fn is_ready(&mut self, stages: &Stages, end: u64) -> bool {
        let (ring, oldest) = (&self.events.ring, self.events.ring.numbers().start);
        if oldest >= end {
            return false;
        }
        self.cursors.resize(stages.each.len() - 1, 0);
        if self.cursors[0] != oldest || self.taken == 0 {
            (self.cursors[0], self.taken) = (oldest, 1);
        }
        while let Some(&cursor) = self.cursors.get(self.taken) {
            let from = cursor.max(self.cursors[self.taken - 1] + 1);
            let next =
                (from..end).inspect(|_| work::count(1)).find(|&event| ring[event].fits.meets(stages.each[self.taken]));
            self.cursors[self.taken] = next.unwrap_or(end);
            if next.is_none() {
                return false;
            }
            self.taken += 1;
        }
        true
    }

    /// Lets go of the events before the oldest attempt that began after `cutoff`.
    pub fn trim(&mut self, stages: &Stages, cutoff: Nanos) {
        while self
            .events
            .ring
            .front()
            .is_some_and(|first| first.place.time <= cutoff || !first.fits.meets(stages.each[0]))
        {
            self.events.pop_front();
        }
        if self.events.ring.is_empty() {
            self.taken = 0;
        }
    }

    pub fn next_wake(&self, within: Nanos) -> Option<Nanos> {
        Some(self.events.ring.back()?.place.time.saturating_add(within))
    }
}
