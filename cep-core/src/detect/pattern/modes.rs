//! Which of the runs that complete together are reported, and what their matches hold.

use std::ops::Range;

use cep_lang::Value;
use cep_lang::plan::{Matching, Mode};
use smallvec::SmallVec;

use super::Attempts;
use super::advance::Completed;
use super::runs::{NodeId, Run};
use super::selection::Selection;
use super::tally::Tally;
use crate::detect::retained::RetainedEvents;
use crate::detect::{DetectorContext, Outline};
use crate::eval::accumulator::Accumulator;
use crate::layout::Detail;
use crate::limits;
use crate::place::Trail;
use crate::witness::Events;

impl Attempts {
    /// Applies the mode to the runs of `completed` that began in `starts`. Under the modes that
    /// report the oldest attempt alone, returns its run.
    #[inline]
    pub(super) fn conclude(
        &mut self,
        context: &mut DetectorContext,
        matching: &Matching,
        completed: &[Completed],
        starts: Range<u64>,
    ) -> Option<Run> {
        if completed.is_empty() {
            return None;
        } else if completed.iter().any(|it| it.repeat_end > 0) {
            return self.conclude_deferred(context, matching, completed, starts);
        }
        let completed = &SmallVec::<[_; 2]>::from_iter(completed.iter().map(|it| it.runs));
        match matching.mode {
            Mode::First | Mode::Cumulative | Mode::Chronicle => {
                let run = self.earliest(completed, starts)?;
                report(&self.events, context, matching, &run);
                if matching.mode != Mode::Chronicle {
                    self.clear();
                }
                return Some(run);
            }
            Mode::Continuous => {
                for start in self.select(completed, starts).starts() {
                    if let Some(run) = self.select(completed, start..start + 1).earliest() {
                        report(&self.events, context, matching, &run);
                        self.events.ring[start].opens = false;
                    }
                }
            }
            Mode::Recent | Mode::RecentOnce => {
                let newest = self.select(completed, starts).all().min_by(Trail::cmp_newest)?;
                report(&self.events, context, matching, &newest);
            }
            Mode::All if context.is_quiet() && !context.is_traced() => {}
            Mode::All
                if context.is_quiet()
                    || context.compiled.rule.suppress.is_some() && context.compiled.rule.each.is_none() =>
            {
                report(&self.events, context, matching, &self.earliest(completed, starts)?)
            }
            Mode::All => {
                let mut room = limits::EVENTS_IN_MATCHES_AT_ONCE;
                let has_room = |run: &Run| {
                    context.overflowed = room < run.0.len();
                    room = room.saturating_sub(run.0.len());
                    !context.overflowed
                };
                let mut all: Vec<_> = self.select(completed, starts).all().take_while(has_room).collect();
                all.sort_unstable();
                all.dedup();
                all.iter().for_each(|run| report(&self.events, context, matching, run));
            }
        }
        None
    }

    /// Likewise, for those of the runs that pass the deferred parts of `where`.
    #[inline(never)]
    fn conclude_deferred(
        &mut self,
        context: &mut DetectorContext,
        matching: &Matching,
        completed: &[Completed],
        starts: Range<u64>,
    ) -> Option<Run> {
        let (compiled, key, deferred) = (context.compiled, context.key, &context.compiled.analysis.deferred);
        self.tallies.resize_with(deferred.len(), Tally::default);
        self.tallies.iter_mut().zip(deferred).for_each(|(tally, it)| tally.catch_up(compiled, it, &self.events));
        let mut candidates = Vec::new();
        for &Completed { runs, repeat_end } in completed {
            let Some(node) = self.runs.nodes.get(runs) else { continue };
            let (own, end) = (
                node.oldest.max(starts.start)..starts.end.min(node.newest + 1),
                repeat_end.min(self.events.ring.numbers().end),
            );
            // The part that leaves the fewest starts is found by allowing each ever more.
            let limits = std::iter::successors(Some(8), |most| Some(most * 4))
                .take_while(|most| end > 0 && *most < own.clone().count());
            let mut tries = limits
                .flat_map(|most| (0..deferred.len()).filter(|&at| deferred[at].is_ordered).map(move |at| (at, most)));
            let likely = tries.find_map(|(at, most)| {
                self.tallies[at].starts((compiled, key), &deferred[at], &self.events, end, most)
            });
            let likely = likely.unwrap_or_else(|| own.clone().collect());
            candidates.extend(likely.into_iter().filter(|start| own.contains(start)).map(|start| (start, end, runs)));
        }
        candidates.sort_unstable();
        for same in candidates.chunk_by(|one, other| one.0 == other.0) {
            // Runs that were stored by a release that deferred nothing have been checked.
            let passes = |&&(start, end, _): &&(u64, u64, _)| {
                end == 0
                    || self
                        .tallies
                        .iter()
                        .zip(deferred)
                        .all(|(tally, it)| tally.may_hold(compiled, key, it, start..end))
                        && deferred.iter().all(|it| it.holds(compiled, key, &self.events, start..end))
            };
            let start = same[0].0;
            let roots =
                Vec::from_iter(same.iter().filter(|_| self.events.ring[start].opens).filter(passes).map(|it| it.2));
            if let Some(run) = self.select(&roots, start..start + 1).earliest() {
                report(&self.events, context, matching, &run);
                if matching.mode == Mode::First {
                    self.clear();
                    return Some(run);
                }
                self.events.ring[start].opens = false;
            }
        }
        None
    }

    pub(super) fn select<'s>(&'s self, roots: &'s [NodeId], starts: Range<u64>) -> Selection<'s> {
        self.runs.select(roots, starts, |start| self.events.ring[start].opens)
    }

    fn earliest(&self, roots: &[NodeId], starts: Range<u64>) -> Option<Run> {
        // The oldest attempt that may be there usually is, and asking for one is far cheaper.
        let oldest = roots.iter().filter_map(|&root| self.runs.nodes.get(root)).map(|node| node.oldest).min()?;
        let likely = (oldest.max(starts.start)..starts.end).find(|&start| self.events.ring[start].opens)?;
        self.select(roots, likely..likely + 1).earliest().or_else(|| self.select(roots, starts).earliest())
    }
}

/// Reports the match that a run of these events makes.
pub fn report(kept: &RetainedEvents, context: &mut DetectorContext, matching: &Matching, run: &Run) {
    let (Some(&(first, _)), Some(&(last, _))) = (run.0.first(), run.0.last()) else { return };
    let (compiled, ring) = (context.compiled, &kept.ring);
    let aggregate = |at: usize| -> Value {
        let aggregate = &compiled.rule.aggregates[at];
        let mut accumulator = Accumulator::new(aggregate);
        let add = |event: u64| {
            let value = compiled.layout.argument(at, |slot| kept.value(event, slot));
            accumulator.add(aggregate.function, ring[event].place.time, value, false);
        };
        match matching.mode {
            Mode::Cumulative => (first..=last).filter(|&event| ring[event].fits.meets(aggregate.steps)).for_each(add),
            _ => run
                .0
                .iter()
                .filter(|(_, step)| aggregate.steps.has((*step).into()))
                .map(|(event, _)| *event)
                .for_each(add),
        }
        accumulator.value(aggregate)
    };
    let telling = run.0.iter().take(compiled.layout.trail_length());
    let step_if_telling = |step| if compiled.layout.keys_share_events { step } else { 0 };
    let trail = Trail(telling.map(|&(event, step)| (ring[event].place.clone(), step_if_telling(step))).collect());
    let witness = |(event, step)| kept.witness(compiled, event, step);
    let events = match matching.mode {
        _ if compiled.layout.detail == Detail::Values => Events::default(),
        Mode::Cumulative => {
            let step_of = |event: u64| Some((event, (ring[event].fits & matching.pattern.steps()).iter().next()?));
            (first..=last).filter_map(step_of).map(witness).collect()
        }
        _ => run.0.iter().map(|&(event, step)| witness((event, step.into()))).collect(),
    };
    let rests_on_silence = compiled.analysis.rests_on_silence;
    context.report(Outline { start: ring[first].place.time, trail, events, rests_on_silence }, aggregate);
}
