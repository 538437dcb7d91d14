//! The second stage: the node, and what comes of its work.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use cep_core::Match;
use cep_core::exec::repair::Shelf;
use cep_lang::Nanos;

use super::absence::Formers;
use super::intake::{Intake, Prepared, Step};
use super::source::Release;
use crate::deployment::{Deployment, Loader, Refusal};
use crate::format::checkpoint::{self, Checkpoint, DurableState, MoveRecord};
use crate::format::frame::PeerMessage;
use crate::format::journal::{Entry, GoOn, Relocate, Tick};
use crate::format::log::Logged;
use crate::graph::Network;
use crate::node::{News, Node};

/// A node with all that outlasts its deployment.
pub struct Processor {
    pub(super) loader: Arc<dyn Loader>,
    pub(super) shelf: Option<Arc<dyn Shelf>>,
    pub(super) state: DurableState,
    pub(super) deployment: Option<Arc<Deployment>>,
    /// Those that its absent children run.
    pub(super) formers: Formers,
    /// Absent if it has no deployment yet, or has left it.
    pub(super) node: Option<Node>,
    /// By rule, the sink here whose matches are counted, shown and archived.
    pub(super) first_sinks: Vec<Option<usize>>,
    /// By rule, whether an earlier sink on another node has all its matches.
    pub(super) has_copies: Vec<bool>,
    /// By peer, what is to be said at the end of the batch.
    pub(super) outbox: BTreeMap<String, Vec<PeerMessage>>,
    pub(super) effects: Effects,
    /// Whether the node's news goes to the host as it is, and not into queues.
    pub(crate) is_observed: bool,
    /// If the host gives a clock, shards are timed for [`Processor::take_spent`]. Nothing else depends on it.
    pub stopwatch: Option<fn() -> Nanos>,
}

/// What has come of a batch.
#[derive(Default)]
pub struct Effects {
    /// By queue, the items that it gets.
    pub queued: BTreeMap<String, Vec<Bytes>>,
    /// Each match and withdrawal once, with its JSON.
    pub matched: Vec<(Match, Arc<str>)>,
    /// What has become of matches, for the log.
    pub logged: Vec<Logged>,
    /// The moves that ended here.
    pub moved: Vec<MoveRecord>,
    /// What the log should say.
    pub warnings: Vec<String>,
    /// What could not be read or applied, and so was left out.
    pub set_aside: Vec<String>,
    pub(crate) news: Vec<(Arc<Network>, Vec<News>)>,
}

/// What a host needs to know of a processor to pace its input.
#[derive(Clone, Default)]
pub struct Gauges {
    /// Whether it is a node of its deployment.
    pub is_deployed: bool,
    /// Whether a change is at hand, so that its sources must wait.
    pub is_frozen: bool,
    /// Roughly how much memory the rows take that wait at its shards.
    pub waiting_bytes: usize,
    /// The least watermark for which they wait.
    pub awaited: Option<Nanos>,
    /// The time that its inputs must pass for anything to happen.
    pub next_due: Option<Nanos>,
    /// Whether time alone will make it do more: a repair, going on without a source, or the end of a silence.
    pub is_restless: bool,
    /// The latest time that any source is known to have reached.
    pub reached: Nanos,
    /// By peer, the least watermark of the streams that come from it.
    pub link_watermarks: BTreeMap<String, Nanos>,
    /// When it was replaced, until the network has taken it back.
    pub replaced: Option<Nanos>,
    /// Whether it has started from a backup, and has yet to be replaced.
    pub is_restored: bool,
    /// That of its deployment.
    pub generation: u64,
    /// The children that a change waits for, and goes on without at an [`Entry::Excuse`].
    pub excusable: Vec<String>,
    /// Whether a link of the network is silent, so that sources keep their records past their `history`.
    pub keeps_history: bool,
    /// Its neighbours.
    pub peers: BTreeMap<String, checkpoint::Peer>,
}

impl Processor {
    pub(super) fn new(
        loader: Arc<dyn Loader>,
        shelf: Option<Arc<dyn Shelf>>,
        state: DurableState,
        deployment: Option<Arc<Deployment>>,
        node: Option<checkpoint::Node>,
    ) -> Processor {
        let restore = |(node, deployment): (_, &Arc<Deployment>)| {
            Some(Node::restore(&deployment.network, deployment.network.tree.find(&state.name)?, node, shelf.clone()))
        };
        let (node, (formers, first_sinks, outbox, effects)) =
            (node.zip(deployment.as_ref()).and_then(restore), Default::default());
        let mut processor = Processor {
            loader,
            shelf,
            state,
            deployment,
            formers,
            node,
            first_sinks,
            has_copies: Vec::new(),
            outbox,
            effects,
            is_observed: false,
            stopwatch: None,
        };
        processor.find_first_sinks();
        processor
    }

    /// A checkpoint, given that of the intake after the same batch.
    pub fn save(&self, sources: BTreeMap<String, checkpoint::Source>) -> Checkpoint {
        Checkpoint {
            state: self.state.clone(),
            revision: self.deployment.as_ref().map(|deployment| deployment.revision.clone()),
            cuts: self.deployment.as_ref().map(|deployment| deployment.network.graph.cuts.clone()).unwrap_or_default(),
            sources,
            node: self.node().map(|(node, network)| node.save(network)),
        }
    }

    /// Does its part of a batch. It needs the intake only if that [reconfigures](Prepared::reconfigures), and fails
    /// only if rules that were found good elsewhere do not compile here.
    pub fn process(&mut self, prepared: Prepared, intake: Option<&mut Intake>) -> Result<Effects, Refusal> {
        let (reconfigures, unused) = (prepared.reconfigures(), &mut Intake::default());
        let intake =
            intake.or((!reconfigures).then_some(unused)).ok_or_else(|| Refusal("a change needs the intake".into()))?;
        let Prepared { now, waiting_bytes, disk_bytes, is_of_format_1, mut steps, lockstep } = prepared;
        self.state.now = now;
        let stopwatch = self.stopwatch;
        if let Some((node, network)) = self.node_mut() {
            node.stopwatch = stopwatch.filter(|_| network.tree.sites.len() > 1);
            (node.max_state, node.lockstep) =
                (network.terms.max_state - waiting_bytes.min(network.terms.max_state / 2), lockstep);
            (node.disk_bytes, node.is_in_format_1) = (disk_bytes, is_of_format_1);
            node.set_time(network, now);
            // With no neighbour there is no frame to fill, and so no reason to wait.
            if network.tree.sites.len() == 1 {
                let after_sources = steps.iter().take_while(|step| !matches!(step, Step::Entry(_))).count();
                steps.insert(after_sources, Step::Entry(Entry::Pulse(())));
            }
        }
        for step in steps {
            match catch_unwind(AssertUnwindSafe(|| self.step(step, intake))) {
                Ok(outcome) => outcome?,
                // Half a change has lost state, which the store still has.
                Err(panic) if reconfigures => std::panic::resume_unwind(panic),
                // It would panic again at every start.
                Err(_) => self.step(Step::SetAside, intake)?,
            }
            self.collect();
        }
        self.thaw_if_stuck(intake)?;
        self.end_silences();
        self.send_frames();
        Ok(std::mem::take(&mut self.effects))
    }

    fn step(&mut self, step: Step, intake: &mut Intake) -> Result<(), Refusal> {
        match step {
            Step::Release(release) => self.enter(release),
            Step::Archive(item) => self.archive(item),
            Step::Gap(gap) => self.node.iter_mut().for_each(|node| node.learn_gap(gap, None)),
            Step::Loss(source, until) => {
                self.node_mut().into_iter().for_each(|(node, network)| node.learn_source_loss(network, source, until))
            }
            Step::Frame(frame, messages) => self.hear(&frame, messages, intake)?,
            Step::SetAside => self.effects.set_aside.push("an entry of the journal".into()),
            Step::Entry(Entry::Revise(mut revision)) => {
                self.state.read = Some(revision.digest());
                let in_force = self.deployment.as_ref().filter(|_| !revision.builds_on.is_empty());
                revision.builds_on.extend(in_force.map(|it| it.revision.digest()));
                self.propose(*revision, intake)?;
            }
            Step::Entry(Entry::Retire(nodes)) => self.retire(nodes.all, intake)?,
            Step::Entry(Entry::Excuse(child)) => self.excuse(child, intake)?,
            Step::Entry(Entry::Replace(neighbours)) => self.replace(neighbours),
            Step::Entry(Entry::Relink(relink)) => self.relink(relink),
            Step::Entry(Entry::Restored(made)) => self.note_restore(made),
            Step::Entry(Entry::Command(command)) => self.give(command),
            Step::Entry(entry) => self.node_mut().into_iter().for_each(|(node, network)| apply(node, network, &entry)),
        }
        Ok(())
    }

    pub(super) fn enter(&mut self, Release { source, blocks, watermark, has_ended }: Release) {
        if let Some((node, network)) = self.node_mut() {
            node.enter(network, source, blocks, watermark, has_ended);
        }
    }

    pub(crate) fn node(&self) -> Option<(&Node, &Network)> {
        Some((self.node.as_ref()?, &self.deployment.as_ref()?.network))
    }

    pub(super) fn node_mut(&mut self) -> Option<(&mut Node, &Network)> {
        Some((self.node.as_mut()?, &self.deployment.as_ref()?.network))
    }

    /// Deals with what the node has to say.
    pub(super) fn collect(&mut self) {
        let (Some(node), Some(deployment)) = (&mut self.node, self.deployment.clone()) else { return };
        let (id, messages, news) = (node.id, Vec::from_iter(node.poll_messages()), node.poll_news());
        for (link, messages) in messages.into_iter().filter(|(_, messages)| !messages.is_empty()) {
            let peer = deployment.network.peer(id, link);
            let generation = self.generation_of(peer);
            if self.state.peers.get(peer).is_none_or(|peer| !peer.is_mending) {
                let said = self.outbox.entry(peer.clone()).or_default();
                said.extend(messages.into_iter().map(|message| PeerMessage { generation, message: Some(message) }));
            }
        }
        self.note(&deployment, news);
    }

    /// What outlasts its deployment.
    pub fn state(&self) -> &DurableState {
        &self.state
    }

    /// The deployment in force.
    pub fn deployment(&self) -> Option<&Arc<Deployment>> {
        self.deployment.as_ref()
    }

    /// Its units, with a sample of the keys of the rule `opened`.
    pub fn hosted(&self, opened: Option<usize>, with_forces: bool) -> BTreeMap<usize, crate::node::Hosted> {
        self.node().map(|(node, network)| node.hosted(network, opened, with_forces)).unwrap_or_default()
    }

    /// By shard, the time that it has taken since this was last called. The host logs it as [`Entry::CpuTime`].
    pub fn take_spent(&mut self) -> BTreeMap<u32, Nanos> {
        self.node.as_mut().map(|node| std::mem::take(&mut node.spent)).unwrap_or_default()
    }

    /// As they stand.
    pub fn gauges(&self) -> Gauges {
        let (peers, replaced) = (self.state.peers.clone(), self.state.replaced);
        let Some((node, network)) = self.node() else { return Gauges { peers, replaced, ..Gauges::default() } };
        let of_link =
            |(link, watermark): (usize, Option<Nanos>)| Some((network.peer(node.id, link).clone(), watermark?));
        Gauges {
            is_deployed: true,
            is_frozen: node.is_frozen || self.state.replaced.is_some() || self.state.is_restored,
            is_restored: self.state.is_restored,
            generation: self.state.change.generation,
            waiting_bytes: node.waiting_bytes(),
            awaited: node.awaited(network),
            next_due: node.next_due(network),
            is_restless: node.is_restless(network) || !self.state.owed.is_empty(),
            reached: node.reached(),
            link_watermarks: node.link_watermarks().into_iter().enumerate().filter_map(of_link).collect(),
            excusable: self.excusable(),
            keeps_history: node.keeps_history(),
            replaced,
            peers,
        }
    }
}

/// The entries that concern nothing but the node.
fn apply(node: &mut Node, network: &Network, entry: &Entry) {
    match entry {
        Entry::Heartbeat(()) => node.beat(network),
        Entry::Pulse(()) => node.pulse(network),
        Entry::CpuTime(measured) => node.learn_cpu_time(measured),
        Entry::GoOn(GoOn { peer: Some(peer), sources }) if let Some(link) = network.link_to(node.id, peer) => {
            let excused: Vec<_> =
                sources.iter().filter_map(|Tick { source, time }| Some((network.source(source)?, *time))).collect();
            node.go_on_without(network, link, &excused);
        }
        Entry::Relocate(Relocate { shards, outputs, to }) => {
            node.relocate(network, shards, outputs.as_ref().map(|outputs| &outputs.all[..]), *to as usize)
        }
        _ => {}
    }
}
