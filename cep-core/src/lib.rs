//! An embeddable complex event processing engine: compile [`Rules`], push events into an
//! [`Engine`], and take each [`Match`]. It needs no async runtime, and opens no file or socket.
//!
//! ```
//! use cep_core::{Engine, Rules};
//!
//! let rules = Rules::compile(
//!     "event Order { ts: time, id: int }
//!      event Payment { ts: time, id: int }
//!      rule Unpaid { match Order -> not Payment  by id  within 30s }",
//! )?;
//! let mut engine = Engine::new(&rules);
//! engine.push_json(r#"{"type": "Order", "ts": 100, "id": 7}"#)?;
//! engine.advance_to(std::time::UNIX_EPOCH + std::time::Duration::from_secs(130));
//!
//! let found = engine.matches().next().unwrap();
//! assert_eq!(found.rule(), "Unpaid");
//! assert_eq!(found.fields::<serde_json::Value>()?["id"], 7);
//! # Ok::<(), cep_core::Error>(())
//! ```

// The path of an event.
mod decode;
mod route;

mod order;
mod sortable;

mod dispatch;
mod lanes;
mod operator;

mod detect;

// What those stages share.
mod batch;
mod eval;
mod key;
mod limits;
mod place;
mod program;
mod ring;
mod runtime;
mod saved;

// The same stages, for running on several machines.
mod apart;

// Showing the work.
mod trace;
mod witness;

// What callers see.
mod counts;
mod engine;
mod error;
mod json;
mod matches;
mod rules;
mod testing;

/// Version 60 of Arrow, which [`Engine::push_arrow`] takes.
pub use arrow_array;
pub use counts::Counts;
pub use engine::{Engine, Options};
pub use error::{CompileError, Error, Problem, ProblemKind};
pub use matches::Match;
pub use rules::{Rules, RulesBuilder};
pub use saved::RestoreError;

#[cfg(doctest)]
#[doc = concat!(include_str!("../../README.md"), include_str!("../../docs/embedding.md"))]
struct ExamplesInTheDocs;

/// For the other `cep` crates only. Anything here may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::apart::{Detection, Entry, Gate, Passage, Sequencer, Setting, Sightings};
    pub use crate::batch::Batch;
    pub use crate::counts::RecordCounts;
    pub use crate::decode::*;
    pub use crate::detect::NEVER;
    pub use crate::dispatch::{RuleCounts, Sink};
    pub use crate::engine::runtime;
    pub use crate::eval::{evaluate, holds, seconds};
    pub use crate::json::{Json, system_time};
    pub use crate::lanes::Job;
    pub use crate::limits::*;
    pub use crate::matches::{Reported, listed_events, match_of, reported};
    pub use crate::operator::Load;
    pub use crate::order::{LEAP, Notice, Progress};
    pub use crate::place::Place;
    pub use crate::program::{FastPaths, Indexes, Program};
    pub use crate::route::Routed;
    pub use crate::rules::compile_with;
    pub use crate::runtime::Runtime;
    pub use crate::sortable::{SortKey, Unsorted};
    pub use crate::testing::{Outcome, run_test};
    pub use crate::trace::holding::{Holding, OpenAttempt, OpenWindow};
    pub use crate::trace::miss::{Cause, Failure, Miss, Refusal};
    pub use crate::trace::{Explanation, Matched, Question, StepCounts};
    pub use crate::witness::{Events, Witness};

    /// The program behind some rules.
    pub fn program(rules: &crate::Rules) -> &std::sync::Arc<Program> {
        &rules.0
    }
}
