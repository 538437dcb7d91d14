//! How far ahead an event can make a difference.

use cep_lang::Nanos;
use cep_lang::plan::{Mode, Shape, StepSet, Window};

use super::Compiled;
use crate::place::NEVER;

/// How long an event bears on a rule's matches.
pub struct Reach {
    /// On a key's attempts or window.
    pub state: Nanos,
    pub suppress: Nanos,
    /// The steps whose events may end attempts that began after a loss of state, and so carry it on.
    pub carriers: Option<StepSet>,
}

impl Reach {
    pub fn of(Compiled { rule, analysis, layout, .. }: Compiled) -> Reach {
        let sum = |spans: &[Nanos]| spans.iter().copied().fold(0, Nanos::saturating_add);
        let (state, carriers) = match &rule.shape {
            Shape::Window(windowing) => match windowing.window {
                // A state lasts until the next event.
                _ if layout.measures_time && (windowing.seen_within.is_none() || !rule.clocks.is_empty()) => {
                    (NEVER, None)
                }
                Window::Last(size) => (size, None),
                Window::LastEvents(_) => (NEVER, None),
                Window::Every { size, every } => (sum(&[size, every, every, windowing.seen_within.unwrap_or(0)]), None),
                Window::Session(gap) => (gap, Some(StepSet::ALL)),
            },
            Shape::Pattern(matching) => {
                let states = &matching.nfa.states;
                let attempt = if states.len() > 1 { analysis.reach } else { 0 };
                let bar = if matching.absent_before.is_empty() { 0 } else { analysis.within };
                let carriers = match matching.mode {
                    _ if states.len() == 1 => None,
                    Mode::Continuous | Mode::All => None,
                    Mode::First | Mode::Cumulative if !matching.strict => Some(analysis.completing),
                    _ => Some(StepSet::ALL),
                };
                // An attempt that completes at its deadline ends others, which may have lasted as long again.
                let is_doubled = carriers.is_some() && states.iter().any(|state| state.closes);
                (sum(&[bar, attempt, if is_doubled { attempt } else { 0 }]), carriers)
            }
        };
        Reach { state, suppress: rule.suppress.unwrap_or(0), carriers }
    }

    /// Until when a key that may lack events up to this time is unsure.
    pub fn after(&self, time: Nanos) -> Nanos {
        time.saturating_add(self.state).saturating_add(self.suppress)
    }
}
