//! Runs `cep`'s rules as a service, in one process or spread over a tree of nodes, where their parts find
//! their own way to the events. A program embeds such a node as a [`Service`].
//!
//! All else here serves the other `cep` crates, and promises nothing to other users.

// The node itself is the state machine of `cep-node`. This crate reads its `config`, and its `service` hosts it.
#![cfg_attr(not(feature = "service"), allow(dead_code, reason = "much of a config is for the service"))]

#[doc(hidden)]
pub mod config;
#[cfg(feature = "service")]
#[doc(hidden)]
pub mod service;

/// The style sheet of the console, which the simulator's pages share.
#[doc(hidden)]
pub const STYLE: &str = include_str!("style.css");

#[cfg(feature = "service")]
#[doc(inline)]
pub use service::{Batch, Error, Receipt, Reload, Service, Settings, Start};
