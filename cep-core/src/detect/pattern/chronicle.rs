//! `mode chronicle`: a match uses up its events, and other attempts go on as if they had passed
//! over them. For that, every event is kept, and those attempts are run again.

use cep_lang::Nanos;
use cep_lang::plan::Matching;

use super::Attempts;
use super::advance::{Advance, Edges};
use super::runs::Run;
use crate::detect::{DetectorContext, Event};
use crate::work;

impl Attempts {
    pub(super) fn chronicle_event(
        &mut self,
        context: &mut DetectorContext,
        advance: Advance,
        event: &Event,
        may_open: bool,
    ) {
        let (matching, number) = (advance.matching, advance.number);
        // Looking for a match first spares the other attempts an event that they would have to give back.
        let mut probe = self.advance(&Advance { edges: Edges::Completing, ..advance }, may_open);
        self.events.push(event, context.compiled.layout.kept).opens = probe.opens;
        self.file(&advance, &mut probe);
        let starts = self.starts_in_window(context.compiled.analysis, context.now, &probe);
        let edges = match self.conclude(context, matching, &probe.completed, starts) {
            Some(run) if self.use_up(context, matching, &run, context.now) => return,
            Some(_) => Edges::None,
            None => Edges::Unfinished,
        };
        let mut outcome = self.advance(&Advance { edges, ..advance }, may_open);
        self.file(&advance, &mut outcome);
        let kept = &mut self.events.ring[number];
        (kept.opens, kept.continues) = (outcome.opens, outcome.continues);
    }

    /// Uses up a run's events. Says whether that took a replay, of the attempts alive at `alive_at`.
    pub(super) fn use_up(
        &mut self,
        context: &DetectorContext,
        matching: &Matching,
        run: &Run,
        alive_at: Nanos,
    ) -> bool {
        let mut others_took_some = false;
        for &(event, _) in &run.0 {
            let kept = &mut self.events.ring[event];
            (kept.opens, kept.used) = (false, true);
            others_took_some |= kept.continues;
        }
        if others_took_some {
            self.replay(context, matching, alive_at);
        }
        others_took_some
    }

    fn replay(&mut self, context: &DetectorContext, matching: &Matching, alive_at: Nanos) {
        let (analysis, numbers) = (context.compiled.analysis, self.events.ring.numbers());
        let mut alive = vec![false; self.events.ring.len()];
        for (state, group) in self.waiting.groups() {
            let is_timed = analysis.is_timed_at(state);
            let window_end = if is_timed { group.memory.entered } else { alive_at };
            if !is_timed || group.memory.due(analysis) > alive_at {
                let starts = self.first_after(window_end.saturating_sub(analysis.within))..numbers.end;
                for start in self.select(&[group.runs], starts).starts() {
                    alive[(start - numbers.start) as usize] = true;
                }
            }
        }
        work::count(alive.len());
        self.runs.nodes.clear();
        self.waiting.clear();
        for (number, is_alive) in numbers.zip(alive) {
            let (kept, row) = (&self.events.ring[number], self.events.row(number).to_vec());
            let edges = if kept.used { Edges::None } else { Edges::Unfinished };
            let (time, fits) = (kept.place.time, kept.fits);
            let advance = Advance {
                compiled: context.compiled,
                matching,
                key: context.key,
                number,
                time,
                fits,
                row: &row,
                edges,
            };
            let mut outcome = self.advance(&advance, is_alive);
            self.file(&advance, &mut outcome);
            let kept = &mut self.events.ring[number];
            (kept.opens, kept.continues) = (outcome.opens, outcome.continues);
        }
        // A silence that would have ended in the past is not reported now.
        self.waiting.drop_due(analysis, alive_at);
    }
}
