//! Which of the runs that complete together are reported, and what their matches hold.

use std::ops::Range;

use cep_lang::Value;
use cep_lang::plan::{Matching, Mode};

use super::Attempts;
use super::runs::{NodeId, Run, Selection};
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
        completed: &[NodeId],
        starts: Range<u64>,
    ) -> Option<Run> {
        if completed.is_empty() {
            return None;
        }
        match matching.mode {
            Mode::First | Mode::Cumulative | Mode::Chronicle => {
                let run = self.earliest(completed, starts)?;
                self.report(context, matching, &run);
                if matching.mode != Mode::Chronicle {
                    self.clear();
                }
                return Some(run);
            }
            Mode::Continuous => {
                for start in self.select(completed, starts).starts() {
                    if let Some(run) = self.select(completed, start..start + 1).earliest() {
                        self.report(context, matching, &run);
                        self.events.ring[start].opens = false;
                    }
                }
            }
            Mode::Recent | Mode::RecentOnce => {
                let newest = self.select(completed, starts).all().min_by(Trail::cmp_newest)?;
                self.report(context, matching, &newest);
            }
            Mode::All if context.is_quiet() && !context.is_traced() => {}
            Mode::All
                if context.is_quiet()
                    || context.compiled.rule.suppress.is_some() && context.compiled.rule.each.is_none() =>
            {
                self.report(context, matching, &self.earliest(completed, starts)?)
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
                all.iter().for_each(|run| self.report(context, matching, run));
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

    fn report(&self, context: &mut DetectorContext, matching: &Matching, run: &Run) {
        let (Some(&(first, _)), Some(&(last, _))) = (run.0.first(), run.0.last()) else { return };
        let (compiled, ring) = (context.compiled, &self.events.ring);
        let aggregate = |at: usize| -> Value {
            let aggregate = &compiled.rule.aggregates[at];
            let mut accumulator = Accumulator::new(aggregate);
            let add = |event: u64| {
                let value = compiled.layout.argument(at, |slot| self.events.value(event, slot));
                accumulator.add(aggregate.function, ring[event].place.time, value, false);
            };
            match matching.mode {
                Mode::Cumulative => {
                    (first..=last).filter(|&event| ring[event].fits.meets(aggregate.steps)).for_each(add)
                }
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
        let witness = |(event, step)| self.events.witness(compiled, event, step);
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
}
