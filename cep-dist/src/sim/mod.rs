//! A host for a whole network in one thread, on a clock of its own. It runs the nodes' own code on
//! real rules and events, and all its choices follow from one seed.

mod baselines;
mod faults;
mod ledger;
mod log;
mod machine;
mod world;

use std::ops::Range;
use std::sync::Arc;

use cep_core::Match;
use cep_lang::Nanos;

use crate::{Network, NodeId};
pub use baselines::Volumes;
pub use faults::Faults;
pub use ledger::{Outcome, Traffic};
pub use log::{Log, Logged, log_of, sorted_log_of};

/// What to simulate, beside the network.
pub struct Scenario<'s> {
    /// One for each source. Events happen at their times.
    pub logs: Vec<Log<'s>>,
    /// From the first event to the last.
    pub span: Range<Nanos>,
    /// The part of that over which traffic is summed up.
    pub measured: Range<Nanos>,
    /// The first node of each shard; without it, nodes are asked for offers.
    pub start: Option<Arc<[NodeId]>>,
    /// What goes wrong.
    pub faults: Faults,
    /// Decides when that happens, and when each node's heart beats.
    pub seed: u64,
}

impl<'s> Scenario<'s> {
    /// Without faults, and measured over the second half.
    pub fn new(logs: Vec<Log<'s>>, span: Range<Nanos>) -> Scenario<'s> {
        let measured = span.start.midpoint(span.end)..span.end.saturating_add(1);
        Scenario { logs, span, measured, start: None, faults: Faults::default(), seed: 0 }
    }
}

/// Why a simulation did not come to its end.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No node can take the unit of this name.
    #[error("no node has room for `{0}` and the labels that it needs")]
    Unplaceable(String),
    /// The nodes broke their promise, which is a fault in them.
    #[error("the network failed: {0}")]
    Broken(&'static str),
}

/// Runs until every sink has had all its matches. Each match that any sink takes goes to `found`
/// once, and in order.
pub fn simulate(network: &Network, scenario: Scenario, found: &mut dyn FnMut(Match)) -> Result<Outcome, Error> {
    world::World::new(network, scenario, found).run()
}
