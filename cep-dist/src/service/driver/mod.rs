//! The thread that owns the machine and the store. It gathers what has come into a round, stores that, applies it,
//! and only then answers.
//!
//! `admission` says what may enter a round, `pacing` adds the passing of time, `parts` are the tasks around it,
//! and `figures` and `report` say how it goes.

mod admission;
mod figures;
mod pacing;
mod parts;
mod report;

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

pub use admission::{HAS_LEFT, Pending, Reply};
use cep_lang::SECOND;
use tokio::sync::{broadcast, oneshot, watch};

use super::Error;
use super::machine::{Effects, Entry, Machine, Round};
use super::net::Broker;
use super::setup::{Local, Revision, Setup};
use super::store::Store;
use crate::item::encode;

/// How often it looks at the clock while nothing comes.
const IDLE: Duration = Duration::from_millis(10);
/// How long the progress of sinks may stay unstored, and the store is left alone after it has failed.
const CURSORS: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(500);
/// A checkpoint is due when the journal has so many bytes, or the queues have a quarter of that in memory.
const JOURNAL_BYTES: u64 = 32 << 20;

enum Request {
    Submit(Pending),
    Ask(Box<dyn FnOnce(&mut Driver) + Send>),
}

/// The way to a driver from any thread.
#[derive(Clone)]
pub struct Handle {
    requests: mpsc::Sender<Request>,
    /// The setup in force.
    pub setup: watch::Receiver<Option<Arc<Setup>>>,
    pub rounds: broadcast::WeakSender<Arc<Round>>,
    pub matches: broadcast::WeakSender<Arc<str>>,
}

impl Handle {
    pub fn submit(&self, pending: Pending) {
        _ = self.requests.send(Request::Submit(pending));
    }

    /// Has something done between two rounds.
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
}

pub struct Driver {
    local: Arc<Local>,
    pub machine: Machine,
    store: Store,
    requests: mpsc::Receiver<Request>,
    handle: Handle,
    pending: VecDeque<Pending>,
    pub parts: parts::Parts,
    pacing: pacing::Pacing,
    figures: figures::Figures,
    setup: watch::Sender<Option<Arc<Setup>>>,
    rounds: broadcast::Sender<Arc<Round>>,
    matches: broadcast::Sender<Arc<str>>,
    /// Why the store last failed, and when.
    failure: Option<(String, Instant)>,
    stored_at: Instant,
    /// When the last checkpoint was tried, how long that took, and its size.
    checkpoint: (Instant, Duration, u64),
    /// Whether it still makes rounds, and whether it is to end.
    is_taking: bool,
    pub is_over: bool,
}

impl Driver {
    /// Comes back to where it was, and takes up the files if they have changed. `files` are absent on a node
    /// that has its rules from the root.
    pub fn recover(
        local: &Arc<Local>,
        files: Option<Revision>,
        broker: Option<Arc<Broker>>,
    ) -> Result<(Driver, Handle), Error> {
        let ((store, saved), path) = (Store::open(&local.state)?, local.config.path());
        let machine = match &saved {
            Some(saved) => {
                Machine::restore(path, saved)?.ok_or_else(|| store.damaged("its checkpoint cannot be read"))?
            }
            None => Machine::new(path, &local.name),
        };
        if machine.kept.name != local.name {
            return Err(store.fault(format!(
                "is that of the node `{}`: give `{}` a `state` of its own",
                machine.kept.name, local.name
            )));
        }
        let ((sender, requests), setup) = (mpsc::channel(), watch::Sender::new(None));
        let (rounds, matches) = (broadcast::Sender::new(64), broadcast::Sender::new(1 << 12));
        let handle = Handle {
            requests: sender,
            setup: setup.subscribe(),
            rounds: rounds.downgrade(),
            matches: matches.downgrade(),
        };
        let mut driver = Driver {
            local: Arc::clone(local),
            machine,
            store,
            requests,
            handle: handle.clone(),
            pending: VecDeque::new(),
            parts: parts::Parts::new(broker),
            pacing: pacing::Pacing::new(),
            figures: figures::Figures::default(),
            setup,
            rounds,
            matches,
            failure: None,
            stored_at: Instant::now(),
            checkpoint: (Instant::now(), Duration::ZERO, saved.as_ref().map_or(0, |saved| saved.len() as u64)),
            is_taking: true,
            is_over: false,
        };
        while let Some(round) = driver.store.next_round()? {
            let round = postcard::from_bytes(&round).map_err(|_| driver.store.damaged("its journal cannot be read"))?;
            let effects = driver.machine.apply(&round)?;
            effects.queued.into_iter().for_each(|(name, items)| driver.store.queue(&name).push(items));
        }
        let is_restart = driver.machine.setup.is_some();
        if saved.is_none() {
            driver
                .store
                .checkpoint(&driver.machine.save())
                .map_err(|cause| driver.store.fault(format!("cannot be written: {cause}")))?;
        }
        if let Some(files) =
            files.filter(|files| !local.has_broker() || driver.machine.kept.read != Some(files.digest()))
        {
            Setup::after(driver.machine.setup.as_deref(), path, files.clone())?.check_connectors(local)?;
            if driver.machine.setup.as_ref().is_none_or(|setup| local.has_broker() || setup.revision != files) {
                driver.pending.push_back(Pending::new(Entry::Revise(files.into()), Reply::None));
                driver.turn(Vec::new())?;
            }
        }
        driver.follow_setup();
        // A node must run even so, since the change that would mend it needs every node.
        if let Some(problem) = driver.parts.first_problem().filter(|_| !local.has_broker()) {
            return Err(Error::Config(problem));
        }
        if is_restart {
            driver.be_wary();
        }
        driver.sample();
        Ok((driver, handle))
    }

    pub fn run(mut self) -> Result<(), Error> {
        let mut has_more = false;
        while !self.is_over {
            let first = self.requests.recv_timeout(if has_more { Duration::ZERO } else { IDLE });
            // Asked first: all that a source had sent by then is among the requests.
            let vouched = self.vouched();
            for request in first.into_iter().chain(self.requests.try_iter()).collect::<Vec<_>>() {
                match request {
                    Request::Submit(pending) => self.pending.push_back(pending),
                    Request::Ask(work) => work(&mut self),
                }
            }
            has_more = self.is_taking && !self.is_over && self.turn(vouched)?;
            if !self.is_taking && self.store.queues.values().any(|queue| queue.is_awaited()) {
                _ = self.store.append(None);
            }
            self.sample();
        }
        Ok(())
    }

    /// Says whether it took anything in.
    fn turn(&mut self, vouched: pacing::Vouched) -> Result<bool, Error> {
        let may_write = self.failure.as_ref().is_none_or(|(_, since)| since.elapsed() > RETRY);
        let mut taken = self.admit(may_write);
        if !may_write {
            return Ok(false);
        }
        let mut entries: Vec<_> = taken.iter().map(|pending| pending.entry.clone()).collect();
        // Records come first, since any other entry may change what becomes of them.
        let records = entries.partition_point(|entry| matches!(entry, Entry::Records { .. }));
        let beats = self.is_beat_due();
        entries.splice(records..records, self.ticks(vouched, beats));
        entries.extend(self.heartbeats(beats, !entries.is_empty()));
        let round = Arc::new(Round { now: cep_io::now(), entries });
        let is_stale = self.stored_at.elapsed() > CURSORS;
        let is_due = !round.entries.is_empty()
            || self.failure.is_some()
            || self.store.queues.values().any(|queue| queue.is_awaited() || is_stale && queue.has_moved());
        if !is_due {
            return Ok(false);
        }
        if let Err(cause) = self.store.append((!round.entries.is_empty()).then(|| encode(&*round)).as_deref()) {
            self.fail(&cause);
            self.turn_away(taken);
            // Trimming the journal may make room.
            self.checkpoint_if(self.store.journal_bytes > 0 && self.checkpoint.0.elapsed() > 10 * self.checkpoint.1);
            return Ok(false);
        }
        self.stored_at = Instant::now();
        if !round.entries.is_empty() {
            let effects = self.machine.apply(&round)?;
            self.pass_on(effects, &mut taken);
            _ = self.rounds.send(round);
        }
        if self.failure.take().is_some() {
            tracing::info!("the store works again");
        }
        let has_changed = self.follow_setup();
        self.checkpoint_if(has_changed || self.is_checkpoint_due());
        Ok(!taken.is_empty())
    }

    fn pass_on(&mut self, effects: Effects, taken: &mut [Pending]) {
        effects.queued.into_iter().for_each(|(name, items)| self.store.queue(&name).push(items));
        let latency = taken.iter().map(|pending| pending.since).min().unwrap_or(self.stored_at).elapsed();
        for (rule, line) in effects.matched {
            self.figures.time(rule, latency);
            _ = self.matches.send(line);
        }
        let mut receipts = effects.receipts.into_iter();
        for pending in taken {
            let receipt = if let Entry::Records { source, .. } = &pending.entry {
                receipts.next().inspect(|receipt| self.heard(source, receipt))
            } else {
                None
            };
            pending.answer(Ok(receipt.unwrap_or_default()));
        }
        effects.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        for moved in effects.moved {
            tracing::info!(
                units = moved.units.join(", "),
                from = moved.from,
                reason = moved.reason,
                state_bytes = moved.state_bytes,
                "took over"
            );
        }
    }

    fn fail(&mut self, cause: &redb::Error) {
        if self.failure.is_none() {
            tracing::error!(%cause, "cannot write to the store, and takes nothing until it can");
        }
        self.failure = Some((format!("the store cannot be written: {cause}"), Instant::now()));
        self.be_wary();
    }

    /// The larger the state, the more seldom, so that saving it takes a bounded share of the time.
    fn is_checkpoint_due(&self) -> bool {
        let ((last, took, size), journal) = (self.checkpoint, self.store.journal_bytes);
        let period = self
            .machine
            .setup
            .as_ref()
            .and_then(|setup| setup.config.file.checkpoint)
            .map_or(60 * SECOND, |period| period.0);
        let fresh: u64 = self.store.queues.values().map(|queue| queue.fresh_bytes()).sum();
        let is_large = journal > JOURNAL_BYTES.max(8 * size) || fresh > (JOURNAL_BYTES / 4).max(size);
        journal > 0 && last.elapsed() > 4 * took && (is_large || last.elapsed() > pacing::span(period).max(50 * took))
    }

    fn checkpoint_if(&mut self, is_due: bool) {
        if is_due {
            let (began, saved) = (Instant::now(), self.machine.save());
            // Rounds may still fit where this does not, so it is no reason to refuse them.
            if let Err(cause) = self.store.checkpoint(&saved) {
                self.failure.is_none().then(|| tracing::warn!(%cause, "cannot write a checkpoint"));
                return self.checkpoint = (Instant::now(), began.elapsed().max(RETRY), saved.len() as u64);
            }
            self.checkpoint = (Instant::now(), began.elapsed(), saved.len() as u64);
        }
    }

    /// Takes nothing more, and lets the sinks finish. Returns the tasks to wait for.
    pub fn wind_down(&mut self) -> Vec<tokio::task::JoinHandle<()>> {
        self.is_taking = false;
        self.pending.clear();
        self.parts.close()
    }

    /// Leaves no journal behind, so that a later release has nothing to replay.
    pub fn finish(&mut self) -> Result<(), Error> {
        self.is_over = true;
        self.store
            .checkpoint(&self.machine.save())
            .map_err(|cause| self.store.fault(format!("is whole, but its last checkpoint cannot be written: {cause}")))
    }
}
