//! The thread that owns the journal and the machine's intake. It gathers what has come into a batch, stores that,
//! decodes it, and only then answers. The rules run on the `worker`.
//!
//! `admission` says what may enter a batch, and `pacing` adds the passing of time. `recovery` and `checkpoints` are
//! about the journal, `parts` are the tasks around the driver, some of which want `evidence`, and `figures`, `trends`,
//! `report` and `health` say how it goes.

mod admission;
mod checkpoints;
mod evidence;
mod figures;
mod health;
mod inlet;
mod pacing;
mod parts;
mod recovery;
mod report;
mod trends;
mod worker;

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

pub use admission::{HAS_LEFT, Pending, Reply};
use cep_node::format::frame::Revision;
use cep_node::format::journal::{Entry, LogBatch};
use cep_node::machine::{Gauges, Intake, Receipt};
pub use evidence::Errand;
use figures::Counter;
pub use report::FIRING_SHOWN;
use tokio::sync::{mpsc::UnboundedSender, oneshot, watch};
use worker::WorkerHandle;
pub use worker::{STACK_BYTES, Worker};

use super::error::Error;
use super::net::Broker;
use super::setup::{Local, Setup};
use super::store::Store;

/// How often it looks at the clock while nothing comes.
const IDLE: Duration = Duration::from_millis(10);
/// How long the progress of sinks may stay unstored, and the store is left alone after it has failed.
const CURSORS: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(500);

enum Request {
    Submit(Pending),
    Ask(Box<dyn FnOnce(&mut Driver) + Send>),
}

/// The way to a driver from any thread.
#[derive(Clone)]
pub struct Handle {
    requests: mpsc::Sender<Request>,
    pub worker: WorkerHandle,
    /// The setup in force.
    pub setup: watch::Receiver<Option<Arc<Setup>>>,
}

impl Handle {
    pub fn submit(&self, pending: Pending) {
        _ = self.requests.send(Request::Submit(pending));
    }

    /// Has something done between two batches.
    pub fn tell(&self, work: impl FnOnce(&mut Driver) + Send + 'static) {
        _ = self.requests.send(Request::Ask(Box::new(work)));
    }

    pub async fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Driver) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (answer, answered) = oneshot::channel();
        self.tell(move |driver| _ = answer.send(work(driver)));
        answered.await.map_err(|_| Error::stopped())
    }

    /// Likewise, from a thread that may block.
    pub fn call<T: Send + 'static>(&self, work: impl FnOnce(&mut Driver) -> T + Send + 'static) -> Result<T, Error> {
        let (answer, answered) = oneshot::channel();
        self.tell(move |driver| _ = answer.send(work(driver)));
        answered.blocking_recv().map_err(|_| Error::stopped())
    }
}

pub struct Driver {
    local: Arc<Local>,
    pub intake: Intake,
    setup: Option<Arc<Setup>>,
    /// The worker's, as of the beginning of this turn or of a change in it.
    gauges: Arc<Gauges>,
    worker: Option<std::thread::JoinHandle<()>>,
    pub store: Arc<Store>,
    journal: checkpoints::Journal,
    requests: mpsc::Receiver<Request>,
    handle: Handle,
    pending: VecDeque<Pending>,
    parts: parts::Parts,
    pacing: pacing::Pacing,
    figures: figures::Figures,
    watch: health::Watch,
    started: Instant,
    setups: watch::Sender<Option<Arc<Setup>>>,
    /// Why the store last failed, and when.
    failure: Option<(String, Instant)>,
    stored_at: Instant,
    /// Whether it still makes batches, and whether it is to end.
    is_taking: bool,
    pub is_over: bool,
}

/// What a driver has ended with, once it has.
pub type Outcome = watch::Receiver<Option<Result<(), Error>>>;

impl Driver {
    /// Starts one on a thread of its own. It also gives what that ends with.
    pub async fn spawn(
        local: &Arc<Local>,
        files: impl FnOnce() -> Result<Option<Revision>, Error> + Send + 'static,
        broker: Option<Arc<Broker>>,
        finder: Option<UnboundedSender<Errand>>,
    ) -> Result<(Handle, Outcome), Error> {
        let ((started, start), (ended, outcome)) = (tokio::sync::oneshot::channel(), watch::channel(None));
        let (local, runtime) = (Arc::clone(local), tokio::runtime::Handle::current());
        let drive = move || {
            let _tasks_go_here = runtime.enter();
            match files().and_then(|files| Driver::start(&local, files, parts::Parts::new(broker, finder))) {
                Ok((driver, handle)) => _ = started.send(Ok(handle)).map(|()| ended.send(Some(driver.run()))),
                Err(cause) => _ = started.send(Err(cause)),
            }
        };
        std::thread::Builder::new()
            .name("cep driver".into())
            .stack_size(STACK_BYTES)
            .spawn(drive)
            .map_err(Error::config)?;
        Ok((start.await.map_err(|_| Error::stopped())??, outcome))
    }

    /// Comes back to where it was, and takes up the files if they have changed. `files` are absent on a node
    /// that has its rules from the root.
    fn start(local: &Arc<Local>, files: Option<Revision>, parts: parts::Parts) -> Result<(Driver, Handle), Error> {
        let (store, machine, journal) = recovery::recover(local)?;
        let (store, earlier, read) =
            (Arc::new(store), machine.intake.deployment().cloned(), machine.processor.state().read);
        // In a network, files that it has read before may since have been overruled at another node.
        let files = files.filter(|files| match &earlier {
            Some(earlier) if earlier.network.terms.is_process => earlier.revision != *files,
            _ => !local.has_broker() || read != Some(files.digest()),
        });
        let (mut watch, generation) = (health::Watch::default(), machine.processor.state().change.generation);
        let files = files.filter(|files| {
            let foreign =
                earlier.as_ref().map(|it| &it.revision).filter(|it| local.has_broker() && read != Some(it.digest()));
            let checked = foreign.map_or(Ok(()), |in_force| local.check_builds_on(in_force, files));
            watch.failed_reload = checked.as_ref().err().map(|cause| (cep_io::now(), generation, cause.to_string()));
            checked.inspect_err(|cause| tracing::error!(%cause, "the files are not taken up")).is_ok()
        });
        let bypassed = earlier.as_ref().map(|it| it.revision.bypassed.clone()).unwrap_or_default();
        let files = files.map(|files| Revision { bypassed, ..files });
        files.clone().map(|files| Setup::after(earlier.as_deref(), local, files)).transpose()?;
        let (worker, thread) = Worker::start(machine.processor, Arc::clone(&store))?;
        let ((sender, requests), setups) = (mpsc::channel(), watch::Sender::new(None));
        let handle = Handle { requests: sender, worker, setup: setups.subscribe() };
        let mut driver = Driver {
            local: Arc::clone(local),
            intake: machine.intake,
            setup: None,
            gauges: handle.worker.gauges(),
            worker: Some(thread),
            store,
            journal,
            requests,
            handle: handle.clone(),
            pending: files.map(|files| Pending::new(Entry::Revise(files.into()), Reply::None)).into_iter().collect(),
            parts,
            pacing: pacing::Pacing::new(),
            figures: figures::Figures::default(),
            watch,
            started: Instant::now(),
            setups,
            failure: None,
            stored_at: Instant::now(),
            is_taking: true,
            is_over: false,
        };
        // A parent tells of its children.
        driver.watch.stopped = earlier
            .as_ref()
            .filter(|_| local.parent.is_none())
            .map(|_| (driver.intake.now(), "it was not running".into()));
        // A migrated process has yet to pass its sources' watermarks on, and until then all would seem to be ahead.
        let is_process = earlier.as_ref().is_some_and(|earlier| earlier.network.terms.is_process);
        driver.pending.extend(is_process.then(|| Pending::new(Entry::Pulse(()), Reply::None)));
        let restored = driver.store.backup_time();
        restored.inspect(|made| driver.pending.push_front(Pending::new(Entry::Restored(*made), Reply::None)));
        if !driver.pending.is_empty() && driver.turn(Vec::new())? {
            driver.store.forget_backup_time();
        }
        driver.follow_deployment()?;
        // A node must run even so, since the change that would mend it reaches it only then.
        if let Some(problem) = driver.parts.first_problem().filter(|_| !local.has_broker()) {
            return Err(Error::Config(problem));
        }
        earlier.inspect(|_| driver.note_outage());
        driver.sample();
        Ok((driver, handle))
    }

    fn run(mut self) -> Result<(), Error> {
        let mut has_more = false;
        while !self.is_over {
            let first = self.requests.recv_timeout(if has_more { Duration::ZERO } else { IDLE });
            self.gauges = self.handle.worker.gauges();
            // Asked first: all that a source had sent by then is among the requests.
            let vouched = self.vouched();
            for request in first.into_iter().chain(self.requests.try_iter()).collect::<Vec<_>>() {
                match request {
                    Request::Submit(pending) => self.pending.push_back(pending),
                    Request::Ask(work) => work(&mut self),
                }
            }
            has_more = self.is_taking && !self.is_over && self.turn(vouched)?;
            if !self.is_taking && self.store.queues().values().any(|queue| queue.is_awaited()) {
                _ = self.store.append(self.journal.batches, None);
            }
            self.sample();
        }
        Ok(())
    }

    fn sample(&mut self) {
        self.watch_problems();
        let sources = self.intake.sources.iter();
        self.figures.sample(sources.map(|(name, source)| (Counter::Records(name.clone()), source.totals.read)));
    }

    /// Says whether it took anything in.
    fn turn(&mut self, vouched: pacing::Vouched) -> Result<bool, Error> {
        let may_write = self.failure.as_ref().is_none_or(|(_, since)| since.elapsed() > RETRY);
        let mut taken = self.admit(may_write);
        if !may_write {
            return Ok(false);
        }
        let ((mut entries, caught_up), beats) = (self.wariness(), self.is_beat_due());
        entries.extend(taken.iter().map(|pending| pending.entry.clone()).chain(self.health_records()).chain(caught_up));
        entries.extend(self.ticks(vouched, beats));
        entries.extend(self.shortened_latenesses().into_iter().chain(self.excuses()));
        let is_weighed = beats && !self.gauges.peers.is_empty();
        entries.extend(is_weighed.then(|| self.handle.worker.take_cpu_time()).flatten().map(Entry::CpuTime));
        entries.extend(self.heartbeats(beats, !entries.is_empty()));
        let (waiting_bytes, disk_bytes) = (self.waiting_bytes() as u64, self.disk_bytes(beats));
        let batch = LogBatch {
            waiting_bytes,
            disk_bytes,
            keeps_history: self.gauges.keeps_history,
            ..LogBatch::new(cep_io::now(), entries)
        };
        let is_stale = self.stored_at.elapsed() > CURSORS;
        let is_due = !batch.entries.is_empty()
            || self.failure.is_some()
            || is_stale && !self.store.counters.changed().is_empty()
            || self.store.queues().values().any(|queue| queue.is_awaited() || is_stale && queue.has_moved());
        if !is_due {
            return Ok(false);
        }
        let encoded = (!batch.entries.is_empty()).then(|| cep_node::format::encode(&batch));
        if let Err(cause) = self.store.append(self.journal.batches, encoded.as_deref()) {
            self.fail(&cause);
            self.turn_away(taken);
            return self.journal.is_worth_trimming().then(|| self.begin_checkpoint()).transpose().map(|_| false);
        }
        self.stored_at = Instant::now();
        if let Some(encoded) = encoded {
            self.journal.count(&encoded);
            drop(encoded);
            let ((prepared, receipts), since) =
                (self.intake.prepare(&batch), taken.iter().map(|pending| pending.since).min());
            self.handle.worker.process(prepared, &mut self.intake, since.unwrap_or(self.stored_at))?;
            self.answer(&mut taken, receipts);
        }
        if self.failure.take().is_some() {
            tracing::info!("the store works again");
        }
        if self.follow_deployment()? || self.is_checkpoint_due() {
            self.begin_checkpoint()?;
        }
        Ok(!taken.is_empty())
    }

    fn answer(&mut self, taken: &mut [Pending], receipts: Vec<Receipt>) {
        let mut receipts = receipts.into_iter();
        for pending in taken {
            let receipt = match &pending.entry {
                Entry::Records(records) => receipts.next().inspect(|receipt| self.heard(&records.source, receipt)),
                _ => None,
            };
            pending.answer(Ok(receipt.unwrap_or_default()));
        }
    }

    fn fail(&mut self, cause: &redb::Error) {
        if self.failure.is_none() {
            tracing::error!(%cause, "cannot write to the store, and takes nothing until it can");
        }
        self.failure = Some((format!("the store cannot be written: {cause}"), Instant::now()));
        self.watch.stopped.get_or_insert((self.intake.now(), format!("its store could not be written: {cause}")));
        self.note_outage();
    }

    /// Takes nothing more, and lets the rules and then the sinks finish. Returns the tasks to wait for.
    pub fn wind_down(&mut self) -> Vec<tokio::task::JoinHandle<()>> {
        self.is_taking = false;
        self.pending.clear();
        _ = self.handle.worker.call(|_| ());
        self.parts.close()
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.handle.worker.stop();
        // The store is free for another process only when the worker has let go of it too.
        self.worker.take().map(std::thread::JoinHandle::join);
    }
}
