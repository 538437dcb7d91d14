//! How an engine runs.

use std::sync::Arc;
use std::time::Duration;

use cep_lang::Nanos;

use crate::exec::{Repairing, Runtime};
use crate::limits;
use crate::order::Lateness;
use crate::program::Program;

/// The `source` of pushed events, unless inputs are named.
pub const INPUT_NAME: &str = "embedded";

/// How an [`Engine`](crate::Engine) runs.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    lateness: Lateness,
    reach: Nanos,
    max_state: usize,
    pub(super) inputs: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        Options {
            lateness: Lateness::Fixed(0),
            reach: 0,
            max_state: limits::DEFAULT_STATE_BYTES,
            inputs: vec![INPUT_NAME.into()],
        }
    }
}

impl Options {
    /// How far behind the engine's clock an event may be. Matches wait that long for such events.
    /// The default is zero: events must come in order, and matches come at once.
    pub fn lateness(self, lateness: Duration) -> Self {
        Options { lateness: Lateness::Fixed(nanos(lateness)), ..self }
    }

    /// In place of a fixed lateness: the longest delay that an input has shown more than once in the last ten minutes,
    /// and a little more. That is at least five seconds, and at most two minutes.
    pub fn adaptive_lateness(self) -> Self {
        Options { lateness: Lateness::Adaptive, ..self }
    }

    /// Takes in events that are later than the lateness by up to `reach`. What they change comes as
    /// [late matches](crate::Match::is_late) and [withdrawals](crate::Match::is_withdrawal), so your program must heed
    /// both. Rules keep their recent events for it, in a quarter of [`max_state`](Options::max_state).
    pub fn repair(self, reach: Duration) -> Self {
        Options { reach: nanos(reach), ..self }
    }

    /// Gives the engine several [inputs](crate::Engine::input), each in an order of its own. An event's `source` is the
    /// name of its input, and at one time the first input goes first. The engine's own `push` uses the first.
    pub fn inputs(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let inputs: Vec<_> = names.into_iter().map(Into::into).collect();
        if inputs.is_empty() { self } else { Options { inputs, ..self } }
    }

    /// Roughly how many bytes attempts and windows may hold; 2 GiB by default. Past that, the
    /// hungriest rule's oldest keys are dropped and counted in [`Counts::dropped`](crate::Counts::dropped). That can lose matches, but never
    /// makes a false one.
    pub fn max_state(self, bytes: usize) -> Self {
        Options { max_state: bytes, ..self }
    }

    pub(super) fn runtime(&self, program: &Arc<Program>) -> Runtime {
        let history = if self.reach > 0 { self.max_state / 4 } else { 0 };
        let mut runtime = Runtime::new(program, self.inputs.len(), None, self.max_state - history);
        for input in 0..self.inputs.len() {
            match self.reach {
                0 => runtime.set_lateness(input, self.lateness),
                reach => runtime.repair(input, self.lateness, &Repairing::new(reach, history)),
            }
        }
        runtime
    }
}

fn nanos(span: Duration) -> Nanos {
    span.as_nanos().try_into().unwrap_or(Nanos::MAX)
}
