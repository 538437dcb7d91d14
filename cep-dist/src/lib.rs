//! Rules spread over a tree of nodes, where their parts find their own way to the events.
//!
//! `graph` cuts a plan into units. A `node` runs some of them, and moves them by the `forces`; it is
//! a state machine that does no I/O and reads no clock. A `station` makes its links reliable, and
//! [`sim`] is a host for whole networks of those.
//!
//! This crate serves the other `cep` crates and promises nothing to other users.

pub mod experiments;
mod forces;
pub mod graph;
mod item;
mod message;
mod network;
mod node;
pub mod sim;
mod station;
mod tree;

pub use forces::Forces;
pub use message::{Operations, Reason};
pub use network::{Demands, Moves, Network, Sink, Source, Swap, Terms};
pub use node::{Gap, Move};
pub use tree::{NodeId, Site, Tree, TreeError};
