//! The parts of a rule that can run apart from it, nearer to its sources.
//!
//! A `gate` holds back events until a `sub_pattern` has occurred, its own or another gate's. Its rule is then `gated`.
//! Both keep their keys' events as `held`. A periodic window is summed up in `panes`.

mod gate;
mod gated;
mod held;
mod panes;
mod sub_pattern;

use cep_lang::plan::StepSet;
use cep_lang::{Nanos, Value};
pub(super) use gate::Gate;
pub use gate::GatePlan;
pub(super) use gated::Logs;
pub(super) use panes::Panes;
pub use panes::why_no_partials;
use serde::{Deserialize, Serialize};
pub use sub_pattern::SubPattern;

use crate::detect::KeyedEvent;
use crate::eval::accumulator::Summary;
use crate::key::Key;
use crate::place::Place;
use crate::program::Program;

/// What a part does.
#[derive(Clone)]
pub enum Part {
    /// Holds back events.
    Gate(std::sync::Arc<GatePlan>),
    /// Turns events, and the partial aggregates of others, into one partial aggregate for each key and pane.
    Partial,
}

/// What a part passes on for one key at one place. Its serde encoding is part of the stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Passage {
    pub(crate) key: Key,
    pub(crate) passed: Passed,
}

impl Passage {
    /// Whose it is.
    pub fn key(&self) -> &[Value] {
        &self.key
    }

    /// Whether its rule can do without it until it has another event, which completes a match.
    pub fn can_wait(&self, program: &Program, rule: usize) -> bool {
        matches!(self.passed, Passed::Event(fits, _) if !fits.meets(program.compiled(rule as u32).analysis.completing))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Passed {
    /// The steps and the row of the event at that place, and no other news.
    Event(StepSet, Vec<Value>),
    Events {
        /// For how long from that place on the gate is open, or 0 if that has not changed.
        lasts: Nanos,
        /// The events that were held back.
        held: Vec<KeyedEvent>,
        /// The steps and the row of the event at that place, if it is the gate's to pass on.
        at_hand: Option<(StepSet, Vec<Value>)>,
    },
    Partial(Subtotal),
}

impl Passed {
    /// In its shortest form, unless it says nothing.
    fn of(lasts: Nanos, held: Vec<KeyedEvent>, at_hand: Option<(StepSet, Vec<Value>)>) -> Option<Passed> {
        match lasts == 0 && held.is_empty() {
            true => at_hand.map(|(fits, row)| Passed::Event(fits, row)),
            false => Some(Passed::Events { lasts, held, at_hand }),
        }
    }
}

/// The aggregates of some events.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Subtotal {
    /// The first event and its steps, which put matches in order.
    first: (Place, StepSet),
    summaries: Vec<Summary>,
}
