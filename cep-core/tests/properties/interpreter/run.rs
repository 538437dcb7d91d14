//! One run of one attempt: what an event or a deadline does to it.

use std::rc::Rc;

use cep_lang::Nanos;
use cep_lang::plan::{Absence, Matching, Mode, StepSet};

use super::events::{Event, Taken};
use super::position::{Position, enter};
use super::values::Scope;

#[derive(Clone)]
pub struct Run<'p> {
    pub position: Position<'p>,
    pub taken: Vec<Taken>,
    settled: StepSet,
    /// The repeats that it has left below their maximum since it last took an event.
    left_early: StepSet,
}

/// The runs of an attempt.
#[derive(Default)]
pub struct Runs<'p> {
    pub open: Vec<Run<'p>>,
    pub complete: Vec<Vec<Taken>>,
}

/// What a run may do with an event.
#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Free,
    /// `chronicle` shows it again, and no match can end in the past.
    Replayed,
    /// No step may take it, though a `not` still sees it.
    UsedUp,
}

/// A pattern rule and one of its keys.
pub struct Matcher<'p> {
    pub scope: Scope<'p>,
    pub matching: &'p Matching,
}

impl<'p> Matcher<'p> {
    /// The runs that take `event` as their first.
    pub fn begin(&self, event: &Rc<Event>, usage: Use) -> Runs<'p> {
        let mut runs = Runs::default();
        for entry in enter(&self.matching.pattern) {
            let run = Run { position: entry.to, taken: Vec::new(), settled: entry.settled, left_early: StepSet::NONE };
            self.offer(&run, event, usage, &mut runs);
        }
        runs
    }

    /// Shows an event to each run.
    pub fn see(&self, runs: &mut Runs<'p>, event: &Rc<Event>, usage: Use) {
        let Matching { pattern, mode, strict, any, absent_after, .. } = self.matching;
        let is_of_pattern = || pattern.steps().iter().any(|step| self.is_of_key(step, event));
        for run in std::mem::take(&mut runs.open) {
            let takers = self.offer(&run, event, usage, runs);
            if !any.covers(takers) {
                continue;
            }
            let mut fatal = run.position.forbidden(StepSet::NONE);
            if *mode != Mode::All && event.time < self.window_end(&run.taken) {
                fatal |= run.left_early;
            }
            if run.position == Position::Done {
                let in_force = absent_after.iter().filter(|absence| event.time < self.absence_end(&run, absence));
                fatal |= in_force.map(|absence| absence.step).collect();
            }
            if !self.scope.fitting(fatal, event, &run.taken).is_empty() {
                continue;
            }
            if !*strict || !is_of_pattern() {
                runs.open.push(run);
            } else if run.position.closing_needs() == Some(0) {
                self.complete(run, runs);
            }
        }
    }

    /// Adds the runs that come of `run` taking `event`, and gives the steps that the event fits.
    fn offer(&self, run: &Run<'p>, event: &Rc<Event>, usage: Use, runs: &mut Runs<'p>) -> StepSet {
        let mut takers = StepSet::NONE;
        for step in self.scope.fitting(run.position.awaited(), event, &run.taken).iter() {
            if !self.scope.fitting(run.position.forbidden(StepSet::of(step)), event, &run.taken).is_empty() {
                continue;
            }
            for next in run.position.after(step) {
                let taken = [run.taken.clone(), vec![Taken { event: event.clone(), step }]].concat();
                let is_complete = next.to == Position::Done && self.matching.absent_after.is_empty();
                if usage == Use::UsedUp || (usage == Use::Replayed && is_complete) {
                    continue;
                }
                let settled = if is_complete { StepSet::ALL } else { run.settled | next.settled };
                let passes = self.scope.passes(settled, &taken);
                if passes || run.position.closing_needs().is_some() {
                    takers |= StepSet::of(step);
                }
                match (passes, is_complete) {
                    (true, true) => runs.complete.push(taken),
                    (true, false) => {
                        runs.open.push(Run { position: next.to, taken, settled, left_early: next.left_early })
                    }
                    (false, _) => {}
                }
            }
        }
        takers
    }

    /// Ends or completes each run whose deadline is `now` or earlier.
    pub fn pass(&self, runs: &mut Runs<'p>, now: Nanos) {
        for run in std::mem::take(&mut runs.open) {
            if now < self.deadline(&run) {
                runs.open.push(run);
            } else if run.position == Position::Done || run.position.closing_needs() == Some(0) {
                self.complete(run, runs);
            }
        }
    }

    fn complete(&self, run: Run<'p>, runs: &mut Runs<'p>) {
        if self.scope.passes(StepSet::ALL, &run.taken) {
            runs.complete.push(run.taken);
        }
    }

    pub fn deadline(&self, run: &Run) -> Nanos {
        match run.position {
            Position::Done => self.matching.absent_after.iter().map(|one| self.absence_end(run, one)).max().unwrap(),
            _ => self.window_end(&run.taken),
        }
    }

    pub fn window_end(&self, taken: &[Taken]) -> Nanos {
        self.matching.within.map_or(Nanos::MAX, |within| taken[0].event.time + within)
    }

    fn absence_end(&self, run: &Run, absence: &Absence) -> Nanos {
        absence.lasting.map_or(self.window_end(&run.taken), |lasting| run.taken.last().unwrap().event.time + lasting)
    }

    fn is_of_key(&self, step: usize, event: &Event) -> bool {
        event.keys(&self.scope.rule.steps[step]).contains(&self.scope.key)
    }
}
