//! One way of one attempt: what an event or a deadline does to it.

use std::rc::Rc;

use cep_lang::Nanos;
use cep_lang::plan::{Absence, Matching, Mode, StepSet};

use super::events::{Event, Taken};
use super::position::{Position, enter};
use super::values::Scope;

#[derive(Clone)]
pub struct Way<'p> {
    pub position: Position<'p>,
    pub taken: Vec<Taken>,
    settled: StepSet,
    /// The repeats that it has left below their maximum since it last took an event.
    left_early: StepSet,
}

/// The ways of an attempt.
#[derive(Default)]
pub struct Ways<'p> {
    pub open: Vec<Way<'p>>,
    pub complete: Vec<Vec<Taken>>,
}

/// What a way may do with an event.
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
    /// The ways that take `event` as their first.
    pub fn begin(&self, event: &Rc<Event>, usage: Use) -> Ways<'p> {
        let mut ways = Ways::default();
        for entry in enter(&self.matching.pattern) {
            let way = Way { position: entry.to, taken: Vec::new(), settled: entry.settled, left_early: StepSet::NONE };
            self.offer(&way, event, usage, &mut ways);
        }
        ways
    }

    /// Shows an event to each way.
    pub fn see(&self, ways: &mut Ways<'p>, event: &Rc<Event>, usage: Use) {
        let Matching { pattern, mode, strict, any, absent_after, .. } = self.matching;
        let is_of_pattern = || pattern.steps().iter().any(|step| self.is_of_key(step, event));
        for way in std::mem::take(&mut ways.open) {
            let takers = self.offer(&way, event, usage, ways);
            if !any.covers(takers) {
                continue;
            }
            let mut fatal = way.position.forbidden(StepSet::NONE);
            if *mode != Mode::All && event.time < self.window_end(&way.taken) {
                fatal |= way.left_early;
            }
            if way.position == Position::Done {
                let in_force = absent_after.iter().filter(|absence| event.time < self.absence_end(&way, absence));
                fatal |= in_force.map(|absence| absence.step).collect();
            }
            if !self.scope.fitting(fatal, event, &way.taken).is_empty() {
                continue;
            }
            if !*strict || !is_of_pattern() {
                ways.open.push(way);
            } else if way.position.closing_needs() == Some(0) {
                self.complete(way, ways);
            }
        }
    }

    /// Adds the ways that come of `way` taking `event`, and gives the steps that the event fits.
    fn offer(&self, way: &Way<'p>, event: &Rc<Event>, usage: Use, ways: &mut Ways<'p>) -> StepSet {
        let mut takers = StepSet::NONE;
        for step in self.scope.fitting(way.position.awaited(), event, &way.taken).iter() {
            if !self.scope.fitting(way.position.forbidden(StepSet::of(step)), event, &way.taken).is_empty() {
                continue;
            }
            for next in way.position.after(step) {
                let taken = [way.taken.clone(), vec![Taken { event: event.clone(), step }]].concat();
                let is_complete = next.to == Position::Done && self.matching.absent_after.is_empty();
                if usage == Use::UsedUp || (usage == Use::Replayed && is_complete) {
                    continue;
                }
                let settled = if is_complete { StepSet::ALL } else { way.settled | next.settled };
                let passes = self.scope.passes(settled, &taken);
                if passes || way.position.closing_needs().is_some() {
                    takers |= StepSet::of(step);
                }
                match (passes, is_complete) {
                    (true, true) => ways.complete.push(taken),
                    (true, false) => {
                        ways.open.push(Way { position: next.to, taken, settled, left_early: next.left_early })
                    }
                    (false, _) => {}
                }
            }
        }
        takers
    }

    /// Ends or completes each way whose deadline is `now` or earlier.
    pub fn pass(&self, ways: &mut Ways<'p>, now: Nanos) {
        for way in std::mem::take(&mut ways.open) {
            if now < self.deadline(&way) {
                ways.open.push(way);
            } else if way.position == Position::Done || way.position.closing_needs() == Some(0) {
                self.complete(way, ways);
            }
        }
    }

    fn complete(&self, way: Way<'p>, ways: &mut Ways<'p>) {
        if self.scope.passes(StepSet::ALL, &way.taken) {
            ways.complete.push(way.taken);
        }
    }

    pub fn deadline(&self, way: &Way) -> Nanos {
        match way.position {
            Position::Done => self.matching.absent_after.iter().map(|one| self.absence_end(way, one)).max().unwrap(),
            _ => self.window_end(&way.taken),
        }
    }

    pub fn window_end(&self, taken: &[Taken]) -> Nanos {
        self.matching.within.map_or(Nanos::MAX, |within| taken[0].event.time + within)
    }

    fn absence_end(&self, way: &Way, absence: &Absence) -> Nanos {
        absence.lasting.map_or(self.window_end(&way.taken), |lasting| way.taken.last().unwrap().event.time + lasting)
    }

    fn is_of_key(&self, step: usize, event: &Event) -> bool {
        event.key(&self.scope.rule.steps[step]).as_ref() == Some(&self.scope.key)
    }
}
