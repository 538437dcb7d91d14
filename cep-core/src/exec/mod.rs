//! Running rules on events that are in order.
//!
//! The unit is a `task`. For files and the library a `runtime` puts a reorder buffer before one, or before several
//! `lanes`; it may make `repairs`, and `replace` its rules. On a node a `shard` is a `stage` with its past: a `rule`
//! that takes `inputs` from several streams, or a `part` of one. There `priming` puts a new version in its place, and an
//! `outage` puts off its absences.

mod inputs;
mod lanes;
mod outage;
mod part;
mod priming;
pub mod repair;
mod repairs;
mod replace;
mod rule;
mod runtime;
mod shard;
mod stage;
mod task;

pub use inputs::{Inputs, KeyedEvents};
pub use lanes::Job;
pub(crate) use part::Passed;
pub use part::{GatePlan, Part, Passage, SubPattern, why_no_partials};
pub use repairs::Repairing;
pub use rule::{Gating, Limits};
pub use runtime::Runtime;
pub use shard::{Conditions, Outputs, Shard};
pub use stage::{Output, Product, Stage};
pub use task::Sink;

pub use crate::operator::Load;
pub use crate::snapshot::{RecordCounts, RuleCounts};
