//! A node of a `cep` network, as a state machine that does no I/O and reads no clock. One process is a network of one
//! node.
//!
//! The `graph` cuts rules into shards. A `node` runs some of them on `stream`s of events, and moves them by the
//! `forces`. The `machine` is all that a host drives: a node with its sources, its sinks and changes of the
//! `deployment`. A `link` carries its frames, and beside it `pubsub` serves subscribers and `recall` reads the past. `format` has all that is stored or sent, and `format1` reads what
//! release 0.1.0 stored. One host is `sim`, and the other is `cep-dist`.
//!
//! This crate serves the other `cep` crates and promises nothing to other users.

pub mod deployment;
pub mod experiments;
mod forces;
pub mod format;
pub mod format1;
pub mod graph;
pub mod link;
pub mod machine;
mod node;
pub mod pubsub;
pub mod recall;
pub mod sim;
mod stream;
mod tree;

pub use format::frame::{Forces, Operations, Reason};
pub use graph::{Demands, Moves, Network, Sink, Source, Swap, Terms, Timing};
pub use node::{Hosted, Move};
pub use tree::{NodeId, Site, Tree, TreeError};
