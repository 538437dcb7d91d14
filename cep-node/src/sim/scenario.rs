//! What to simulate, and the deployments that its nodes load.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use cep_core::decode::InputOptions;
use cep_core::order::Lateness;
use cep_core::place::NEVER;
use cep_core::program::Program;
use cep_io::{Format, Syntax};
use cep_lang::Nanos;

use super::faults::Faults;
use super::log::Log;
use super::subscribers::Subscriber;
use crate::deployment::{Corrections, Deployment, Loader, Refusal, SourceSettings};
use crate::format::frame::{Cut, Revision};
use crate::format::journal::Entry;
use crate::graph::Network;
use crate::tree::NodeId;

/// What to simulate, beside the network.
pub struct Scenario<'s> {
    /// One for each source. Events happen at their times.
    pub logs: Vec<Log<'s>>,
    /// In place of those: what each source is sent, and when. Each ends with an entry that says so.
    pub senders: Vec<Sender>,
    /// They need senders.
    pub subscribers: Vec<Subscriber>,
    /// From the first event to the last.
    pub span: Range<Nanos>,
    /// The part of that over which traffic is summed up.
    pub measured: Range<Nanos>,
    /// The first node of each shard, in place of the one that a service would choose.
    pub start: Option<Arc<[NodeId]>>,
    /// What goes wrong.
    pub faults: Faults,
    /// What a reload may put in force, beside the network itself. Its rules must have the same matches in all of
    /// them, and those of further rules are left out.
    pub variants: Vec<Arc<Network>>,
    /// Whether a reload never goes back to the network itself.
    pub keeps_variant: bool,
    /// By node, the share of its time that each shard of a rule takes. Otherwise work takes no time.
    pub cpu_shares: Vec<f32>,
    /// Decides when faults happen, and when each node's heart beats.
    pub seed: u64,
}

/// The records of a live source, as they arrive.
pub struct Sender {
    /// How they are read.
    pub settings: SourceSettings,
    /// The journal's entries about it, each with the time from which it is due.
    pub entries: VecDeque<(Nanos, Entry)>,
}

impl<'s> Scenario<'s> {
    /// Without faults, and measured over the second half.
    pub fn new(logs: Vec<Log<'s>>, span: Range<Nanos>) -> Scenario<'s> {
        let measured = span.start.midpoint(span.end)..span.end.saturating_add(1);
        Scenario {
            logs,
            senders: Vec::new(),
            subscribers: Vec::new(),
            span,
            measured,
            start: None,
            faults: Faults::default(),
            variants: Vec::new(),
            keeps_variant: false,
            cpu_shares: Vec::new(),
            seed: 0,
        }
    }
}

/// Why a simulation did not come to its end.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The network cannot be deployed.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The nodes broke their promise, which is a fault in them.
    #[error("the network failed: {0}")]
    Broken(&'static str),
}

/// The network and then its variants. A revision's config is the number of one of them, and any remark.
pub struct Deployments(pub Vec<Deployment>);

impl Deployments {
    pub fn new(network: &Arc<Network>, scenario: &Scenario) -> Deployments {
        // Logs are decoded already, and bring their own watermarks.
        let (syntax, options) = (Syntax::new(None, Format::Jsonl), InputOptions::named(""));
        let settings = SourceSettings {
            connector: "log",
            syntax,
            options,
            lateness: Lateness::Fixed(NEVER),
            repair: 0,
            history: 0,
            keeps_wall_time: false,
            max_ahead: 0,
        };
        let sources: Arc<[_]> = match &scenario.senders[..] {
            [] => vec![settings; network.sources.len()].into(),
            senders => senders.iter().map(|sender| sender.settings.clone()).collect(),
        };
        let deployment = |network: &Arc<Network>, start| {
            let (network, sources) = (Arc::clone(network), Arc::clone(&sources));
            let corrections = vec![Corrections::All; network.sinks.len()].into();
            Deployment { revision: Revision::default(), network, sources, corrections, has_archive: false, start }
        };
        let variants = scenario.variants.iter().map(|variant| deployment(variant, None));
        Deployments([deployment(network, scenario.start.clone())].into_iter().chain(variants).collect())
    }

    pub fn revision(number: usize, remark: u64) -> Revision {
        Revision { config: format!("{number} {remark}"), ..Revision::default() }
    }
}

impl Loader for Deployments {
    fn load(&self, revision: Revision, cuts: &dyn Fn(&Program) -> Vec<Option<Cut>>) -> Result<Deployment, Refusal> {
        let number = revision.config.split(' ').next().and_then(|number| number.parse().ok());
        self.0[number.unwrap_or(0)].load(revision, cuts)
    }
}
