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

// The hidden modules are for the other `cep` crates only, and may change in any release.

// The path of an event.
#[doc(hidden)]
pub mod decode;
#[doc(hidden)]
pub mod exec;
#[doc(hidden)]
pub mod order;
#[doc(hidden)]
pub mod route;
mod text;

mod operator;

mod detect;

// Stored state.
#[doc(hidden)]
pub mod edit;
#[doc(hidden)]
pub mod format1;
#[doc(hidden)]
pub mod snapshot;

// What the stages share.
#[doc(hidden)]
pub mod batch;
#[doc(hidden)]
pub mod eval;
#[doc(hidden)]
pub mod events;
mod fast_paths;
mod key;
mod layout;
#[doc(hidden)]
pub mod limits;
#[doc(hidden)]
pub mod place;
#[doc(hidden)]
pub mod program;
mod ring;

// Showing the work.
mod miss;
mod question;
#[doc(hidden)]
pub mod trace;
mod witness;
#[doc(hidden)]
pub mod work;

// What callers see.
mod counts;
mod engine;
mod error;
#[doc(hidden)]
pub mod json;
#[doc(hidden)]
pub mod matches;
#[doc(hidden)]
pub mod rules;
#[doc(hidden)]
pub mod testing;

/// Version 60 of Arrow, which [`Engine::push_arrow`] takes.
pub use arrow_array;
pub use counts::Counts;
pub use engine::{Engine, Input, OpenKey, Options};
pub use error::{CompileError, Error, Problem, ProblemKind, RestoreError};
#[doc(inline)]
pub use {
    edit::Keeps,
    matches::Match,
    rules::{Rules, RulesBuilder},
};

#[cfg(doctest)]
#[doc = concat!(include_str!("../../README.md"), include_str!("../../docs/embedding.md"))]
struct ExamplesInTheDocs;
