//! Looking at a key's window without changing it.

use cep_lang::Value;

use super::{Episode, WindowState};
use crate::detect::{Compiled, DetectorContext, match_reader};
use crate::eval::evaluate;
use crate::layout::Detail;
use crate::miss::{Cause, Failure};
use crate::witness::Events;
use crate::witness::OpenWindow;

impl WindowState {
    /// Notes why a check of the window reports nothing, if it will not.
    #[cold]
    pub(super) fn note_miss(&self, context: &mut DetectorContext) {
        let checks = context.compiled.rule.checks.iter().map(|check| &check.condition);
        let failure = Failure::of(checks, &match_reader(context.key, self.aggregates(context.compiled)));
        let cause = match (failure, self.episode) {
            (failure @ Some(_), Episode::Pending(since) | Episode::Overdue(since)) => {
                Cause::TooShort { since, failure }
            }
            (Some(failure), _) => Cause::Where(failure),
            (None, _) if context.is_warming_up() => Cause::WarmingUp(context.warm_from),
            (None, Episode::Reported | Episode::Unresolved(_)) => Cause::SameEpisode,
            (None, _) => return,
        };
        context.miss(self.witnesses(context.compiled), cause);
    }

    /// The window's events, as far as the program keeps them.
    pub(super) fn witnesses(&self, compiled: Compiled) -> Events {
        let event = |at: usize| {
            let number = self.events.ring.numbers().start + at as u64;
            let steps = self.events.ring[number].fits - compiled.rule.until;
            self.events.witness(compiled, number, steps.iter().next().unwrap_or(0))
        };
        match compiled.layout.detail {
            Detail::Values => Events::default(),
            Detail::Events => (0..self.events.ring.len()).map(event).collect(),
            Detail::Misses => Events::excerpt(self.events.ring.len(), event),
        }
    }

    pub fn inspect(&self, compiled: Compiled, key: &[Value]) -> OpenWindow {
        let (rule, read) = (compiled.rule, match_reader(key, self.aggregates(compiled)));
        let conditions = rule.checks.iter().map(|check| &check.condition).chain(&rule.clear);
        let mut values = Vec::new();
        for (text, operand) in conditions.flat_map(|condition| &condition.operands) {
            values.extend(Some((text.clone(), evaluate(operand, &read))).filter(|value| !values.contains(value)));
        }
        let (pending_since, is_reported) = match self.episode {
            Episode::Pending(since) | Episode::Overdue(since) => (Some(since), false),
            episode => (None, !matches!(episode, Episode::None)),
        };
        OpenWindow { events: self.witnesses(compiled).shortened(), values, pending_since, is_reported }
    }
}
