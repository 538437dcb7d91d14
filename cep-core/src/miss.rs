//! What kept a rule from matching.

use cep_lang::plan::{Comparison, Condition, Expr, StepSet, Var};
use cep_lang::{Nanos, Value};

use crate::eval::{evaluate, holds};
use crate::key::Key;
use crate::witness::{Events, Witness};

/// An attempt, a window or an event that made no match.
#[derive(Clone, Debug)]
pub struct Miss {
    /// The values of the rule's `by`.
    pub key: Key,
    /// The events that it had taken.
    pub events: Events,
    /// When it came to its end.
    pub end: Nanos,
    /// How many more events it needed at least.
    pub lacking: usize,
    /// What ended it.
    pub cause: Cause,
    /// Of the events that it passed over while it waited, the one that came nearest to fitting.
    pub refused: Option<Refusal>,
}

/// What ended a [`Miss`].
#[derive(Clone, Debug)]
pub enum Cause {
    /// `within` was up.
    Expired {
        /// The steps that it waited for.
        awaited: StepSet,
        /// The first event that would have fitted one of them, had there been time.
        too_late: Option<Witness>,
    },
    /// The input ended while it waited for these steps.
    StillWaiting(StepSet),
    /// The input ended before the silence that it rests on did.
    Unproved,
    /// A part of `where` failed.
    Where(Failure),
    /// An event of a `not` came.
    Forbidden(Witness),
    /// An event of a leading `not` had come.
    Barred(Witness),
    /// An event of `until` came.
    Until(Witness),
    /// `strict` met an event that it could not take.
    Gap(Witness),
    /// The mode preferred another attempt.
    Mode,
    /// The episode did not last for its `for`.
    TooShort {
        /// When it began.
        since: Nanos,
        /// How `where` failed, unless the window ran empty.
        failure: Option<Failure>,
    },
    /// The episode had had its match.
    SameEpisode,
    /// `suppress` lasted until this time.
    Suppressed(Nanos),
    /// `warmup` lasted until this time.
    WarmingUp(Nanos),
    /// The list of `each` had no item for which `where` holds; the nearest failed like this.
    NoItem(Option<Failure>),
    /// This part of the event's key was null.
    NullKey(usize),
    /// The event was so much older than the latest time of its input.
    Late(Nanos),
}

/// An event that a step did not take.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// The event, with the step.
    pub event: Witness,
    /// Why not.
    pub failure: Failure,
}

/// The first of some conditions that did not hold.
#[derive(Clone, Debug)]
pub struct Failure {
    /// The condition as written.
    pub condition: String,
    /// What it tested, as written, with the values.
    pub values: Vec<(String, Value)>,
    /// How far all of them were from holding: 1 for each that failed, or less if it was close.
    pub(crate) gap: f64,
}

impl Failure {
    pub(crate) fn of<'c>(
        conditions: impl IntoIterator<Item = &'c Condition>,
        read: &impl Fn(&Var) -> Value,
    ) -> Option<Failure> {
        let mut failing = conditions.into_iter().filter(|condition| !holds(&condition.expr, read)).peekable();
        let Condition { text, operands, .. } = *failing.peek()?;
        Some(Failure {
            condition: text.clone(),
            values: operands.iter().map(|(text, operand)| (text.clone(), evaluate(operand, read))).collect(),
            gap: failing.map(|condition| gap(&condition.expr, read).unwrap_or(1.0)).sum(),
        })
    }
}

/// By what share of itself an amount missed its bound.
fn gap(failed: &Expr, read: &impl Fn(&Var) -> Value) -> Option<f64> {
    let Expr::Compare(comparison, left, right) = failed else { return None };
    let amount = |side: &Expr| match evaluate(side, read) {
        _ if matches!(comparison, Comparison::Equal | Comparison::NotEqual) => None,
        Value::Duration(span) => Some(span as f64),
        number => number.as_float(),
    };
    let (left, right) = (amount(left)?, amount(right)?);
    Some(((left - right).abs() / (left.abs() + right.abs()).max(f64::MIN_POSITIVE)).min(1.0))
}

impl Refusal {
    /// Keeps in `nearest` whichever came nearer to fitting, and of two equals the earlier.
    pub(crate) fn vie_for(self, nearest: &mut Option<Refusal>) {
        if nearest.as_ref().is_none_or(|known| self.failure.gap < known.failure.gap) {
            *nearest = Some(self);
        }
    }
}

impl Miss {
    pub(crate) fn new(key: &[Value], events: Events, end: Nanos, cause: Cause) -> Miss {
        Miss { key: key.into(), events: events.shortened(), end, lacking: 0, cause, refused: None }
    }

    pub(crate) fn start(&self) -> Nanos {
        self.events.listed.first().map_or(self.end, Witness::time)
    }

    /// Among those that lack as many events, less for the one that came nearer.
    pub(crate) fn gap(&self) -> f64 {
        let by_cause = match &self.cause {
            Cause::Expired { too_late: Some(event), .. } => {
                event.time().abs_diff(self.end) as f64 / event.time().abs_diff(self.start()).max(1) as f64
            }
            Cause::Expired { .. } | Cause::StillWaiting(_) | Cause::Mode => f64::MAX,
            Cause::Where(failure) | Cause::NoItem(Some(failure)) => failure.gap,
            Cause::Suppressed(_) | Cause::WarmingUp(_) | Cause::Unproved | Cause::TooShort { .. } => 0.0,
            _ => 1.0,
        };
        self.refused.as_ref().map_or(by_cause, |refused| refused.failure.gap.min(by_cause))
    }
}
