//! The tasks around a driver: one for each source, sink and link, and the archive. They follow the setup.

use std::collections::BTreeMap;
use std::io;
use std::iter::repeat;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cep_connect::archive;
use cep_connect::{Health, InForce, Pace, SinkKind, SourceKind, open_sink, open_source};
use cep_io::Syntax;
use cep_lang::SECOND;
use cep_node::format::checkpoint::Peer;
use cep_node::format::queue::{ARCHIVE, sink_queue};
use cep_node::link::Mismatch;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::{mpsc::UnboundedSender, watch};
use tokio::task::JoinHandle;

use super::evidence::{Errand, WithEvents};
use super::inlet::SourceInlet;
use super::pacing::{PAST_PATIENCE, Pacer};
use super::{Driver, Pending, Reply};
use crate::config::file::Archive;
use crate::service::error::Error;
use crate::service::net::{Broker, LinkTask, Urgency};
use crate::service::setup::{Setup, former_sink};
use crate::service::store::{Queue, Reader};

const REOPEN: Duration = Duration::from_secs(1);

pub struct Parts {
    pub broker: Option<Arc<Broker>>,
    pub sources: BTreeMap<String, RunningSource>,
    /// By queue.
    pub sinks: BTreeMap<String, RunningSink>,
    /// By peer.
    pub links: BTreeMap<String, RunningLink>,
    in_force: watch::Sender<InForce>,
    /// It finds the events of matches.
    finder: Option<UnboundedSender<Errand>>,
    /// By name, the config that last had each sink that was removed.
    former_sinks: BTreeMap<String, String>,
    has_begun: bool,
}

/// A task that ends when it is dropped.
pub struct Task {
    pub health: Arc<Health>,
    handle: Option<JoinHandle<()>>,
    /// Why it could not be opened at the first attempt.
    refusal: Option<String>,
}

pub struct RunningSource {
    pub task: Task,
    /// With a digest of its secrets.
    kind: (Option<SourceKind>, Syntax, Option<u64>),
    is_current: Arc<AtomicBool>,
    pub pace: watch::Receiver<Pace>,
    pub pacer: Pacer,
}

#[derive(Clone, PartialEq)]
enum Destination {
    /// With a digest of its secrets, and whether it gets the events of its matches.
    Sink(SinkKind, u64, bool),
    Archive(Archive),
}

pub struct RunningSink {
    pub task: Task,
    destination: Destination,
    is_closing: watch::Sender<bool>,
    /// Whether the config no longer has it, so that it ends once it has delivered what it had.
    pub is_removed: bool,
}

pub struct RunningLink {
    pub task: Task,
    pub queue: String,
    pub heard: watch::Receiver<Instant>,
    pub verdict: watch::Receiver<Option<Result<(), Mismatch>>>,
    pub urgency: Arc<Urgency>,
}

impl RunningSource {
    /// Why it gives no records.
    pub fn problem(&self) -> Option<String> {
        self.task.health.problem().or_else(|| self.pacer.is_past_patience().then(|| PAST_PATIENCE.into()))
    }
}

impl RunningSink {
    /// Why it delivers nothing, or else that it has not delivered all.
    pub fn problem(&self, queue: &Queue) -> Option<String> {
        let matches = |count| if count == 1 { "1 match was".into() } else { format!("{count} matches were") };
        let refused = |reason| format!("{} refused, and kept for `cep resend`: {reason}", matches(queue.kept().0));
        self.task.health.problem().or_else(|| queue.last_refusal().map(refused))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.handle.iter().for_each(JoinHandle::abort);
    }
}

impl Task {
    /// It begins once `earlier` has let go of its port, file or queue.
    fn start(
        health: Arc<Health>,
        earlier: Option<Task>,
        open: impl Fn(Arc<Health>) -> io::Result<BoxFuture<'static, ()>> + Send + 'static,
    ) -> Task {
        let earlier = earlier.and_then(|mut earlier| earlier.handle.take()).inspect(JoinHandle::abort);
        let own = Arc::clone(&health);
        let attempt =
            move || open(Arc::clone(&own)).inspect(|_| own.recover()).inspect_err(|cause| own.fail(cause)).ok();
        let mut opened = if earlier.is_none() { attempt() } else { None };
        let refusal = health.problem().map(|problem| format!("{}: {problem}", health.name));
        let run = async move {
            if let Some(earlier) = earlier {
                _ = earlier.await;
                opened = attempt();
            }
            loop {
                match opened {
                    Some(task) => return task.await,
                    None => tokio::time::sleep(REOPEN).await,
                }
                opened = attempt();
            }
        };
        Task { health, handle: Some(tokio::spawn(run)), refusal }
    }
}

impl Parts {
    pub fn new(broker: Option<Arc<Broker>>, finder: Option<UnboundedSender<Errand>>) -> Parts {
        let (sources, sinks, links, in_force, former_sinks) = Default::default();
        Parts { broker, finder, sources, sinks, links, in_force, former_sinks, has_begun: false }
    }

    /// A port that is taken, say, which is better told at the start than tried for ever.
    pub fn first_problem(&self) -> Option<String> {
        let mut tasks = self
            .sources
            .values()
            .map(|source| &source.task)
            .chain(self.sinks.values().filter(|it| !it.is_removed).map(|sink| &sink.task));
        tasks.find_map(|task| task.refusal.clone())
    }

    /// Ends all but the sinks, and returns those of them that stand a chance of finishing.
    pub fn close(&mut self) -> Vec<JoinHandle<()>> {
        (self.sources, self.links) = Default::default();
        self.sinks.retain(|_, sink| sink.task.health.problem().is_none());
        self.sinks
            .values_mut()
            .filter_map(|sink| sink.task.handle.take().inspect(|_| _ = sink.is_closing.send_replace(true)))
            .collect()
    }
}

impl Driver {
    /// Starts and ends tasks as the deployment says. Says whether that has changed.
    pub(super) fn follow_deployment(&mut self) -> Result<bool, Error> {
        let (deployment, is_first) =
            (self.intake.deployment().cloned(), !std::mem::replace(&mut self.parts.has_begun, true));
        let has_changed = is_first
            || self.setup.as_ref().map(|setup| Arc::as_ptr(&setup.deployment)) != deployment.as_ref().map(Arc::as_ptr);
        let state =
            has_changed.then(|| self.handle.worker.call(|worker| worker.processor.state().clone())).transpose()?;
        self.gauges = self.handle.worker.gauges();
        if let Some(state) = state {
            self.setup = deployment.map(|deployment| Setup::of(&self.local, deployment).map(Arc::new)).transpose()?;
            self.setups.send_replace(self.setup.clone());
            self.parts.in_force.send_replace(state.rules.into_iter().map(|(name, rule)| (name, rule.began)).collect());
            self.parts.former_sinks = state.former_sinks;
            self.follow_connectors();
            if let Some(setup) = self.setup.as_ref().filter(|_| !self.local.is_stand_in) {
                let message = if self.gauges.is_deployed {
                    "rules are in force"
                } else {
                    "this node has left the network, and can be stopped"
                };
                tracing::info!(
                    generation = state.change.generation,
                    rules = setup.program.plan.rules.len(),
                    "{message}"
                );
                state.change.lost.iter().filter(|_| !is_first).for_each(|lost| tracing::warn!("lost {lost}"));
            }
        }
        let is_linked =
            |(name, peer): (&String, &Peer)| self.parts.links.get(name).is_some_and(|it| it.queue == peer.queue);
        if has_changed || !self.gauges.peers.iter().all(is_linked) {
            self.follow_links();
        }
        for (peer, running) in &self.parts.links {
            running.urgency.own_frames.store(self.gauges.peers.get(peer).map_or(0, |peer| peer.urgent_frames), Relaxed);
        }
        self.drop_leftovers();
        Ok(has_changed)
    }

    /// Whether its store is a backup, or its neighbours know of more than that does.
    pub fn has_forgotten(&self) -> bool {
        // A root without a store founds a network of its own.
        let is_new_root = |peer: &String| {
            let is_unheard = self.gauges.peers.get(peer).is_some_and(|it| it.frames_received == 0);
            self.local.parent.is_none() && self.gauges.generation == 1 && is_unheard
        };
        let is_amiss = |(peer, link): (&String, &RunningLink)| match *link.verdict.borrow() {
            Some(Err(mismatch)) => mismatch == Mismatch::Forgot || mismatch == Mismatch::Epoch && is_new_root(peer),
            _ => false,
        };
        self.gauges.is_restored || self.gauges.replaced.is_none() && self.parts.links.iter().any(is_amiss)
    }

    /// Whether there is a sign that it has lost its store.
    pub fn needs_replacing(&self) -> bool {
        self.has_forgotten() || self.gauges.replaced.is_some() || self.setup.is_none()
    }

    /// The queue of one of this node's sinks.
    pub fn queue_of(&self, sink: &str) -> Result<(Arc<Queue>, &RunningSink), Error> {
        let elsewhere = self.setup.iter().flat_map(|setup| &setup.sinks).find(|known| known.name == sink);
        match (self.parts.sinks.get(&sink_queue(sink)), elsewhere) {
            (Some(running), _) => Ok((self.store.queue(&sink_queue(sink)), running)),
            (None, Some(known)) => Err(Error::NotFound(format!("the sink `{sink}` is on the node `{}`", known.node))),
            _ => Err(Error::not_found(
                "sink",
                sink,
                self.parts.sinks.keys().filter_map(|name| name.strip_prefix("sink ")),
            )),
        }
    }

    /// Starts anew those whose settings or secrets have changed.
    pub fn follow_connectors(&mut self) {
        if let Some(setup) = self.setup.clone().filter(|_| self.is_taking) {
            self.follow_sources(&setup);
            self.follow_sinks(&setup);
        }
    }

    fn follow_sources(&mut self, setup: &Arc<Setup>) {
        let mut earlier = std::mem::take(&mut self.parts.sources);
        for (_, source) in setup.sources_at(&self.local.name) {
            let secrets = source.kind.as_ref().map(|kind| kind.secrets(&self.local.folder));
            let kind = (source.kind.clone(), source.settings.syntax, secrets);
            let running = match earlier.remove(&source.name) {
                Some(same) if same.kind == kind => same,
                earlier => {
                    earlier.iter().for_each(|earlier| earlier.is_current.store(false, Relaxed));
                    let inlet = SourceInlet {
                        driver: self.handle.clone(),
                        source: source.name.clone(),
                        setup: Arc::clone(setup),
                        syntax: kind.1,
                        position: self
                            .intake
                            .sources
                            .get(&source.name)
                            .map(|state| state.position.clone())
                            .unwrap_or_default(),
                        pace: watch::Sender::new(if kind.0.is_some() { Pace::Behind } else { Pace::Listening }),
                        is_current: Arc::new(true.into()),
                    };
                    let (pace, is_current, folder, way) = (
                        inlet.pace.subscribe(),
                        Arc::clone(&inlet.is_current),
                        self.local.folder.clone(),
                        kind.0.clone(),
                    );
                    let open = move |health| {
                        way.as_ref()
                            .map_or(Ok(async {}.boxed()), |way| open_source(way, &folder, inlet.clone(), health))
                    };
                    let task = Task::start(
                        self.store.counters.health(&format!("source {}", source.name)),
                        earlier.map(|earlier| earlier.task),
                        open,
                    );
                    RunningSource { task, kind, is_current, pace, pacer: Pacer::new() }
                }
            };
            self.parts.sources.insert(source.name.clone(), running);
        }
        earlier.values().for_each(|gone| gone.is_current.store(false, Relaxed));
    }

    fn follow_sinks(&mut self, setup: &Setup) {
        let own = setup.sinks.iter().filter(|sink| sink.node == self.local.name).map(|sink| {
            (
                sink_queue(&sink.name),
                Destination::Sink(sink.kind.clone(), sink.kind.secrets(&self.local.folder), sink.has_events),
            )
        });
        let archive = setup.config.file.archive.clone().map(|archive| (ARCHIVE.into(), Destination::Archive(archive)));
        let former = self.parts.former_sinks.iter().filter(|(name, _)| !self.store.queue(&sink_queue(name)).is_empty());
        let former = former.filter_map(|(name, config)| {
            let kind = former_sink(&self.local, name, config)?;
            Some((sink_queue(name), Destination::Sink(kind.clone(), kind.secrets(&self.local.folder), false)))
        });
        let (wanted, former): (BTreeMap<_, _>, Vec<_>) = (own.chain(archive).collect(), former.collect());
        for (_, gone) in self.parts.sinks.iter_mut().filter(|(name, _)| !wanted.contains_key(*name)) {
            gone.is_removed = true;
            gone.is_closing.send_replace(true);
        }
        for ((name, destination), is_removed) in
            wanted.into_iter().zip(repeat(false)).chain(former.into_iter().zip(repeat(true)))
        {
            if self
                .parts
                .sinks
                .get(&name)
                .is_some_and(|same| same.destination == destination && same.is_removed == is_removed)
            {
                continue;
            }
            let (is_closing, queue, local, target) =
                (watch::Sender::new(is_removed), self.store.queue(&name), Arc::clone(&self.local), destination.clone());
            let (closing, in_force, finder) =
                (is_closing.subscribe(), self.parts.in_force.subscribe(), self.parts.finder.clone());
            let open = move |health| match &target {
                Destination::Sink(kind, _, has_events) => {
                    let outlet =
                        WithEvents::new(Reader::new(&queue, closing.clone()), finder.clone().filter(|_| *has_events));
                    open_sink(kind, &local.folder, outlet, in_force.clone(), health)
                }
                Destination::Archive(Archive { path, keep, period }) => {
                    let path = local.folder.join(path).join(if local.has_broker() { &local.name } else { "" });
                    let settings = archive::Settings {
                        path,
                        keep: keep.map(|keep| keep.0),
                        period: period.map_or(60 * SECOND, |period| period.0),
                    };
                    Ok(archive::write(settings, Reader::new(&queue, closing.clone()), health).boxed())
                }
            };
            let task = Task::start(
                self.store.counters.health(&name),
                self.parts.sinks.remove(&name).map(|earlier| earlier.task),
                open,
            );
            self.parts.sinks.insert(name, RunningSink { task, destination, is_closing, is_removed });
        }
    }

    fn follow_links(&mut self) {
        let Some(broker) = &self.parts.broker else { return };
        let known = self
            .gauges
            .peers
            .iter()
            .map(|(peer, link)| (peer.clone(), (link.queue.clone(), Some(link.epoch), link.frames_received)));
        let first = self
            .local
            .parent
            .clone()
            .filter(|_| self.gauges.peers.is_empty())
            .map(|parent| (parent, (Peer::UPLINK.into(), None, 0)));
        let wanted: BTreeMap<_, _> = known.chain(first).collect();
        self.parts.links.retain(|peer, link| wanted.get(peer).is_some_and(|(queue, ..)| *queue == link.queue));
        for (peer, (queue, epoch, received)) in wanted {
            self.parts.links.entry(peer.clone()).or_insert_with(|| {
                let (health, heard) = (Health::new(format!("link to {peer}")), watch::Sender::new(Instant::now()));
                let (watched, frames) = (heard.subscribe(), self.store.queue(&queue));
                let (urgency, (verdicts, verdict)) = (Arc::<Urgency>::default(), watch::channel(None));
                let link = LinkTask {
                    name: self.local.name.clone(),
                    peer,
                    epoch,
                    is_anew: epoch.is_some() && epoch == self.gauges.replaced,
                    verdict: verdicts,
                    received,
                    queue: frames,
                    health: Arc::clone(&health),
                    heard,
                    urgency: Arc::clone(&urgency),
                };
                let (broker, driver) = (Arc::clone(broker), self.handle.clone());
                let submit = move |entry, counter: Option<_>| {
                    driver.submit(Pending::new(entry, counter.map_or(Reply::None, Reply::Link)))
                };
                let run = async move { link.run(broker.client().await, submit).await };
                RunningLink {
                    task: Task { health, handle: Some(tokio::spawn(run)), refusal: None },
                    queue,
                    heard: watched,
                    verdict,
                    urgency,
                }
            });
        }
    }

    /// Ends the removed sinks that are done, and gives up what waits for a neighbour that is no more.
    fn drop_leftovers(&mut self) {
        let Parts { sinks, links, .. } = &mut self.parts;
        sinks.retain(|name, sink| !sink.is_removed || !self.store.queue(name).is_empty());
        let is_read = |name: &String| sinks.contains_key(name) || links.values().any(|link| link.queue == *name);
        for (name, queue) in self.store.queues().iter().filter(|(name, queue)| queue.backlog().0 > 0 && !is_read(name))
        {
            tracing::warn!(
                queue = name,
                items = queue.backlog().0,
                "gave up what waited for a sink or a node that is no more"
            );
            queue.discard();
        }
    }
}
