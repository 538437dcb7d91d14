//! Running rules on events that are in order.
//!
//! The unit is a `task`. For files and the library a `runtime` puts a reorder buffer before one, or before several `lanes`. On a
//! node a `shard` is a task of one rule, which takes `inputs` from several streams, some of them through a `gate`.

mod gate;
mod gated;
mod inputs;
mod lanes;
mod runtime;
mod shard;
mod task;

pub use gate::{Gate, Passage};
pub use inputs::{Inputs, KeyedEvents};
pub use lanes::Job;
pub use runtime::Runtime;
pub use shard::{Gating, Limits, RuleShard};
pub use task::Sink;

pub use crate::operator::Load;
pub use crate::snapshot::{RecordCounts, RuleCounts};
