//! Runs `cep`'s rules as a service, in one process or spread over a tree of nodes, where their parts find
//! their own way to the events. A program embeds such a node as a [`Service`].
//!
//! All else here serves the other `cep` crates, and promises nothing to other users.

// `graph` cuts a plan into units. A `node` runs some of them, and moves them by the `forces`; it is a state
// machine that does no I/O and reads no clock. Its hosts are `sim` and `service`.
#![cfg_attr(not(feature = "service"), allow(dead_code, unused_imports, reason = "much of a node is for the service"))]

#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod experiments;
mod forces;
#[doc(hidden)]
pub mod graph;
mod item;
mod message;
mod network;
mod node;
#[cfg(feature = "service")]
#[doc(hidden)]
pub mod service;
#[doc(hidden)]
pub mod sim;
mod station;
mod tree;

#[cfg(feature = "service")]
#[doc(inline)]
pub use service::{Error, Receipt, Reload, Service};
#[doc(hidden)]
pub use {
    forces::Forces,
    message::{Operations, Reason},
    network::{Demands, Moves, Network, Sink, Source, Swap, Terms},
    node::{Gap, Move},
    tree::{NodeId, Site, Tree, TreeError},
};
