//! One key of a rule that matches a pattern.
//!
//! Attempts are not followed one by one. Their runs wait in groups (`waiting`) that an event moves
//! as one (`advance`), and only when a group completes does the mode pick from its runs (`modes`).

mod advance;
mod analysis;
mod chronicle;
mod guard;
mod index;
mod inspect;
mod memory;
mod modes;
mod runs;
mod selection;
mod stored;
mod tally;
mod waiting;

use std::ops::Range;

use cep_lang::Nanos;
use cep_lang::plan::{Matching, Mode, Nfa, StepSet};

use super::retained::RetainedEvents;
use super::{DetectorContext, Event};
use crate::place::NEVER;
use advance::{Advance, Completed, Edges, Outcome};
pub use analysis::{Analysis, Readers, ahead, judged_at};
pub use guard::Operand;
pub use inspect::{RunId, RunView, Verdict};
pub use modes::report;
pub use runs::Run;
use runs::{Node, Runs};
use tally::Tally;
use waiting::Waiting;

#[derive(Default)]
pub struct Attempts {
    /// Begins with the first event of the oldest attempt.
    pub(super) events: RetainedEvents,
    runs: Runs,
    waiting: Waiting,
    /// Until when an event of a leading `not` keeps attempts from beginning.
    barred_until: Option<Nanos>,
    /// One for each deferred part of `where`, once a group has completed.
    tallies: Vec<Tally>,
}

#[inline]
pub fn opening_steps(matching: &Matching) -> StepSet {
    matching.nfa.states[Nfa::START].awaited
}

impl Attempts {
    pub fn event(&mut self, context: &mut DetectorContext, matching: &Matching, event: &Event) {
        let (compiled, now) = (context.compiled, context.now);
        if event.fits.meets(compiled.rule.until) {
            self.clear();
        }
        // A bar that is over would set a timer in the past.
        self.barred_until.take_if(|until| *until <= now);
        let may_open = self.barred_until.is_none();
        if event.fits.meets(matching.absent_before) {
            self.barred_until = Some(now.saturating_add(compiled.analysis.within));
        }
        let number = self.events.ring.numbers().end;
        let (key, fits, row) = (context.key, event.fits, event.row);
        let advance = Advance { compiled, matching, key, number, time: now, fits, row, edges: Edges::Any };
        if matching.mode == Mode::Chronicle {
            self.chronicle_event(context, advance, event, may_open);
        } else {
            let mut outcome = self.advance(&advance, may_open);
            if outcome.opens || outcome.continues || matching.mode == Mode::Cumulative {
                self.events.push(event, compiled.layout.kept).opens = outcome.opens;
            }
            self.file(&advance, &mut outcome);
            let reported = self.conclude(
                context,
                matching,
                &outcome.completed,
                self.starts_in_window(compiled.analysis, now, &outcome),
            );
            // An event that broke off a strict repeat is no part of the match, so its own attempt goes on.
            if outcome.opens && reported.is_some_and(|run| run.0.last().is_some_and(|(last, _)| *last != number)) {
                let mut outcome = self.advance(&Advance { number: self.events.ring.numbers().end, ..advance }, true);
                self.events.push(event, compiled.layout.kept).opens = true;
                self.file(&advance, &mut outcome);
            }
        }
        self.trim(matching, now.saturating_sub(compiled.analysis.reach));
    }

    /// Offers an event to every group that it concerns.
    #[inline]
    fn advance(&mut self, advance: &Advance, may_open: bool) -> Outcome {
        let Attempts { events, runs, waiting, .. } = self;
        let (matching, mut outcome) = (advance.matching, Outcome::default());
        for stop in &mut waiting.by_state {
            let state = advance.state(stop.state);
            if !stop.groups.is_empty() && (matching.strict || advance.fits.meets(judged_at(state))) {
                stop.offer(advance, state, events, runs, &mut outcome);
            }
        }
        if may_open {
            advance.open(events, runs, &mut outcome);
        }
        outcome
    }

    #[inline]
    fn file(&mut self, advance: &Advance, outcome: &mut Outcome) {
        for (state, group) in outcome.arrivals.drain(..) {
            self.waiting.arrive(advance, &self.events, &mut self.runs, state, group);
        }
    }

    /// The starts that an event at `now` can complete, if it completed any group.
    #[inline]
    fn starts_in_window(&self, analysis: &Analysis, now: Nanos, outcome: &Outcome) -> Range<u64> {
        if outcome.completed.is_empty() {
            0..0
        } else {
            self.first_after(now.saturating_sub(analysis.within))..self.events.ring.numbers().end
        }
    }

    fn first_after(&self, time: Nanos) -> u64 {
        self.events.ring.partition_point(|event| event.place.time <= time)
    }

    pub fn wake(&mut self, context: &mut DetectorContext, matching: &Matching) {
        let (analysis, now) = (context.compiled.analysis, context.now);
        loop {
            let (completed, starts) = self.falling_due(context, matching);
            match self.conclude(context, matching, &completed, starts) {
                Some(run) if matching.mode == Mode::Chronicle => {
                    _ = self.use_up(context, matching, &run, now.saturating_sub(1))
                }
                _ => break,
            }
        }
        self.waiting.drop_due(analysis, now);
        self.barred_until.take_if(|until| *until <= now);
        self.trim(matching, now.saturating_sub(analysis.reach));
    }

    /// The groups that complete by the clock just now, and the starts for which they do.
    fn falling_due(&mut self, context: &DetectorContext, matching: &Matching) -> (Vec<Completed>, Range<u64>) {
        let (analysis, now) = (context.compiled.analysis, context.now);
        let may_complete = |group: &&waiting::Group| group.memory.may_complete(context.compiled, context.key);
        if analysis.longest_silence > 0 {
            let is_over = |group: &&waiting::Group| group.memory.due(analysis) <= now;
            let over = || self.waiting.timed(analysis).flat_map(|groups| groups.iter().take_while(is_over));
            let due = || over().filter(|group| group.memory.due(analysis) == now);
            let entered = due().map(|group| group.memory.entered).min().unwrap_or(now);
            let starts = self.first_after(entered.saturating_sub(analysis.within))..self.events.ring.numbers().end;
            return (due().filter(may_complete).map(Completed::of).collect(), starts);
        }
        let began = now.saturating_sub(analysis.within);
        let starts = self.first_after(began.saturating_sub(1))..self.first_after(began);
        let closing = self
            .waiting
            .by_state
            .iter_mut()
            .filter(|stop| matching.nfa.states[stop.state].closes && !starts.is_empty());
        let due = closing.flat_map(|stop| stop.holding(&self.runs, &starts));
        (due.filter(may_complete).map(Completed::of).collect(), starts)
    }

    #[inline(never)]
    pub fn next_wake(&self, analysis: &Analysis) -> Option<Nanos> {
        let (Some(first), Some(last)) = (self.events.ring.front(), self.events.ring.back()) else {
            return self.barred_until;
        };
        let expires = if analysis.closes_with_window { first } else { last }.place.time;
        let due = self.waiting.timed(analysis).filter_map(|groups| Some(groups.front()?.memory.due(analysis))).min();
        Some(expires.saturating_add(analysis.reach).min(due.unwrap_or(NEVER)))
    }

    /// Frees what only attempts that have ended, or that began by `cutoff`, needed.
    #[inline]
    fn trim(&mut self, matching: &Matching, cutoff: Nanos) {
        let floor = self.waiting.tidy(&matching.nfa.states, &self.events, &mut self.runs);
        while let Some(first) = self.events.ring.front()
            && (!first.opens || first.place.time <= cutoff || self.events.ring.numbers().start < floor)
        {
            self.events.pop_front();
        }
        match self.events.ring.is_empty() {
            true => self.clear(),
            false => self.runs.trim(self.events.ring.numbers().start),
        }
    }

    /// Ends every attempt.
    fn clear(&mut self) {
        self.events.clear();
        self.runs.nodes.clear();
        self.waiting.clear();
        self.tallies.clear();
    }

    #[inline(never)]
    pub fn bytes(&self) -> usize {
        self.events.bytes() + self.runs.nodes.len() * size_of::<Node>() + self.waiting.bytes()
    }

    pub fn oldest(&self) -> Option<Nanos> {
        self.events.first_time()
    }
}
