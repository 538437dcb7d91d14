//! Running rules on events that are in order.
//!
//! The unit is a `task`. For files and the library a `runtime` puts a reorder buffer before one, or before several
//! `lanes`; it may make `repairs`, and `replace` its rules. On a node a `shard` is a `stage` with its past: a `rule`
//! that takes `inputs` from several streams, or a `gate` before it, for a `sub_pattern`. There `priming` puts a new version in its place,
//! and an `outage` puts off its absences.

mod gate;
mod gated;
mod inputs;
mod lanes;
mod outage;
mod priming;
pub mod repair;
mod repairs;
mod replace;
mod rule;
mod runtime;
mod shard;
mod stage;
mod sub_pattern;
mod task;

pub use gate::Passage;
pub use inputs::{Inputs, KeyedEvents};
pub use lanes::Job;
pub use repairs::Repairing;
pub use rule::{Gating, Limits};
pub use runtime::Runtime;
pub use shard::{Conditions, Outputs, Shard};
pub use stage::{Output, Product, Stage};
pub use sub_pattern::SubPattern;
pub use task::Sink;

pub use crate::operator::Load;
pub use crate::snapshot::{RecordCounts, RuleCounts};
