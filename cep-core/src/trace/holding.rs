//! What a rule's keys hold just now, and what they wait for.

use std::collections::BTreeMap;

use cep_lang::Nanos;
use cep_lang::plan::{Matching, Shape, StepSet};

use super::Question;
use super::follow::lacking;
use crate::detect::pattern::{Attempts, RunView};
use crate::detect::{Compiled, Detector};
use crate::key::Key;
use crate::operator::Operator;
use crate::witness::{Events, OpenWindow};

/// The state of one key.
pub struct Holding {
    /// The values of the rule's `by`.
    pub key: Key,
    /// How many attempts are open.
    pub attempt_count: usize,
    /// The oldest of them.
    pub attempts: Vec<OpenAttempt>,
    /// The window of a rule with `over`.
    pub window: Option<OpenWindow>,
    /// Until when a leading `not` keeps attempts from beginning.
    pub barred_until: Option<Nanos>,
    /// Until when `suppress` keeps the key quiet.
    pub quiet_until: Option<Nanos>,
}

/// An attempt, by the run that has come furthest.
pub struct OpenAttempt {
    /// The events that it has taken.
    pub events: Events,
    /// The steps that any of its runs would take an event for.
    pub awaited: StepSet,
    /// The `not`s in force.
    pub forbidden: StepSet,
    /// When its time is up.
    pub deadline: Nanos,
    /// Whether it then completes, rather than expires.
    pub closes: bool,
}

/// The keys asked about that hold something at `now`, in order.
pub(crate) fn holdings<'h>(
    operator: &'h Operator,
    compiled: Compiled<'h>,
    question: &'h Question,
    now: Nanos,
) -> impl Iterator<Item = Holding> + 'h {
    let lacking = lacking(compiled.rule);
    let asked = operator.sorted_keys().into_iter().filter(|state| question.concerns(&state.key.to_key()));
    asked.filter_map(move |state| {
        let (mut attempts, mut attempt_count, mut window, mut barred_until) = (Vec::new(), 0, None, None);
        match (&state.detector, &compiled.rule.shape) {
            (Detector::Pattern(held), Shape::Pattern(matching)) => {
                let mut by_start = BTreeMap::<_, Vec<_>>::new();
                for stand in held.all_stands(compiled).into_iter().filter(|stand| stand.deadline > now) {
                    by_start.entry(stand.start).or_default().push(stand);
                }
                let oldest = by_start.values().take(question.most);
                attempts.extend(oldest.filter_map(|stands| open_attempt(held, compiled, matching, &lacking, stands)));
                (attempt_count, barred_until) = (by_start.len(), held.barred_until(now));
            }
            (Detector::Window(held), _) if state.detector.next_wake(compiled).is_some() => {
                window = Some(held.inspect(compiled, &state.key.to_key()))
            }
            _ => {}
        }
        let quiet_until = Some(state.quiet_until).filter(|until| *until > now);
        let holds = attempt_count > 0 || window.is_some() || barred_until.or(quiet_until).is_some();
        holds.then(|| Holding { key: state.key.to_key(), attempt_count, attempts, window, barred_until, quiet_until })
    })
}

fn open_attempt(
    held: &Attempts,
    compiled: Compiled,
    matching: &Matching,
    lacking: &[usize],
    stands: &[RunView],
) -> Option<OpenAttempt> {
    let furthest = stands.iter().min_by_key(|stand| lacking.get(stand.id.state))?;
    let state = furthest.state(compiled, matching);
    Some(OpenAttempt {
        events: held.events_of(compiled, furthest).shortened(),
        awaited: stands.iter().map(|stand| stand.state(compiled, matching).awaited).collect(),
        forbidden: state.forbidden,
        deadline: furthest.deadline,
        closes: state.closes,
    })
}
