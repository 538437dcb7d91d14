//! A host for a whole network in one thread, on a clock of its own. It runs the machine and the link protocol that a
//! service runs, on real rules and events, and all its choices follow from one seed.

mod baselines;
mod faults;
mod host;
mod ledger;
mod log;
mod scenario;
mod subscribers;
mod world;

use std::sync::Arc;

pub use baselines::Volumes;
use cep_core::Match;
pub use faults::Faults;
pub use ledger::{Outcome, Traffic};
pub use log::{Event, Log, Logged, log_of, sorted_log_of};
pub use scenario::{Error, Scenario, Sender};
pub use subscribers::Subscriber;

use crate::graph::Network;

/// Runs until every sink has had all its matches. Each match that any sink takes goes to `found` once, and in order;
/// but with senders, what each sink gets is in the outcome.
pub fn simulate(network: &Arc<Network>, scenario: Scenario, found: &mut dyn FnMut(Match)) -> Result<Outcome, Error> {
    world::World::new(network, scenario, found)?.run()
}
