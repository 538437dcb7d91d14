//! The thread that runs the machine's second stage, so that neither a slow rule nor a checkpoint holds up the intake.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, mpsc};
use std::time::{Duration, Instant};

use cep_core::Match;
use cep_lang::Nanos;
use cep_node::format::journal::CpuTime;
use cep_node::machine::{Effects, Gauges, Intake, Prepared, Processor};
use tokio::sync::{broadcast, oneshot, watch};

use super::figures::{Counter, Figures};
use super::trends::Trends;
use crate::service::error::Error;
use crate::service::store::Store;

/// How long a question waits for the batches before it, so that its answer takes in what was sent before.
const PATIENCE: Duration = Duration::from_millis(500);
const IDLE: Duration = Duration::from_secs(1);
/// Rules may nest as deep as they can on a main thread.
pub const STACK_BYTES: usize = 8 << 20;

static BEGINNING: LazyLock<Instant> = LazyLock::new(Instant::now);

type Work = Box<dyn FnOnce(&mut Worker) + Send>;

pub struct Worker {
    pub processor: Processor,
    pub figures: Figures,
    pub trends: Trends,
    pub store: Arc<Store>,
    matches: broadcast::Sender<(Match, Arc<str>)>,
    shared: Arc<Shared>,
    /// Since when it has counted its time at work, and how much that was.
    counted_since: Instant,
    at_work: Duration,
}

#[derive(Default)]
struct Shared {
    gauges: watch::Sender<Arc<Gauges>>,
    /// The size of the batches that wait.
    backlog: AtomicUsize,
    is_over: AtomicBool,
    /// The last measurement, unless it has been logged.
    cpu_time: watch::Sender<Option<CpuTime>>,
}

/// The way to a worker from any thread.
#[derive(Clone)]
pub struct WorkerHandle {
    /// A question comes with when it was asked.
    jobs: mpsc::Sender<(Work, Option<Instant>)>,
    shared: Arc<Shared>,
    pub matches: broadcast::WeakSender<(Match, Arc<str>)>,
}

impl Worker {
    pub fn start(
        mut processor: Processor,
        store: Arc<Store>,
    ) -> Result<(WorkerHandle, std::thread::JoinHandle<()>), Error> {
        let ((jobs, received), shared, matches) =
            (mpsc::channel(), Arc::<Shared>::default(), broadcast::Sender::new(1 << 12));
        shared.gauges.send_replace(processor.gauges().into());
        let handle = WorkerHandle { jobs, shared: Arc::clone(&shared), matches: matches.downgrade() };
        processor.stopwatch = Some(|| BEGINNING.elapsed().as_nanos() as Nanos);
        let (counted_since, at_work) = (Instant::now(), Duration::ZERO);
        let worker = Worker {
            processor,
            figures: Figures::default(),
            trends: Trends::default(),
            store,
            matches,
            shared,
            counted_since,
            at_work,
        };
        let thread = std::thread::Builder::new()
            .name("cep worker".into())
            .stack_size(STACK_BYTES)
            .spawn(move || worker.run(&received));
        Ok((handle, thread.map_err(Error::config)?))
    }

    fn run(mut self, received: &mpsc::Receiver<(Work, Option<Instant>)>) {
        // Each question waits for the jobs up to a number.
        let (mut jobs, mut questions, mut done) = (VecDeque::new(), VecDeque::new(), 0);
        while !self.shared.is_over.load(Relaxed) {
            self.sample();
            let first = (jobs.is_empty() && questions.is_empty()).then(|| received.recv_timeout(IDLE).ok()).flatten();
            for (work, asked) in first.into_iter().chain(received.try_iter()) {
                match asked {
                    Some(asked) => questions.push_back((work, asked, done + jobs.len())),
                    None => jobs.push_back(work),
                }
            }
            while let Some((work, ..)) =
                questions.pop_front_if(|(_, asked, after)| *after <= done || asked.elapsed() > PATIENCE)
            {
                work(&mut self);
            }
            if let Some(work) = jobs.pop_front() {
                let began = Instant::now();
                work(&mut self);
                (self.at_work, done) = (self.at_work + began.elapsed(), done + 1);
            }
        }
    }

    /// Time on the clock counts, so a node whose cores others use is busy sooner.
    fn measure(&mut self) {
        let period = std::mem::replace(&mut self.counted_since, Instant::now()).elapsed();
        let share = |(shard, nanos): (u32, Nanos)| (shard, nanos as f32 / period.as_nanos() as f32);
        let shards = self.processor.take_spent().into_iter().map(share).filter(|(_, share)| *share >= 1e-3).collect();
        let busy = std::mem::take(&mut self.at_work).div_duration_f32(period);
        self.shared.cpu_time.send_replace(Some(CpuTime { busy, shards }));
    }

    fn sample(&mut self) {
        (self.counted_since.elapsed() >= IDLE).then(|| self.measure());
        self.trends.sample(&self.processor, cep_io::now());
        let state = self.processor.state();
        let matches = state.rules.iter().map(|(name, rule)| (Counter::Matches(name.clone()), rule.matches));
        let sent = state.peers.iter().map(|(name, peer)| (Counter::Sent(name.clone()), peer.bytes_sent));
        self.figures.sample(matches.chain(sent).chain([(Counter::Central, state.central_bytes)]));
    }

    /// `since` is when the first of its entries came.
    fn process(&mut self, prepared: Prepared, intake: Option<&mut Intake>, since: Instant) -> Result<(), Error> {
        let Effects { queued, logged, matched, moved, warnings, set_aside, .. } =
            self.processor.process(prepared, intake)?;
        self.store.take(queued, logged);
        self.shared.gauges.send_replace(self.processor.gauges().into());
        let latency = since.elapsed();
        for (found, line) in matched {
            self.figures.time(found.rule().into(), latency);
            _ = self.matches.send((found, line));
        }
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        set_aside.iter().for_each(|what| log_set_aside(what));
        for moved in moved {
            let (units, from, reason, state_bytes) =
                (moved.units.join(", "), moved.from, moved.reason, moved.state_bytes);
            tracing::info!(units, from, reason, state_bytes, "took over");
        }
        Ok(())
    }
}

pub fn log_set_aside(what: &str) {
    tracing::error!("{what} cannot be read or applied, and is left out");
}

impl WorkerHandle {
    /// Has something done after all the batches so far.
    pub fn post(&self, work: impl FnOnce(&mut Worker) + Send + 'static) -> Result<(), Error> {
        self.jobs.send((Box::new(work), None)).map_err(|_| Error::stopped())
    }

    /// Likewise, and blocks until it is.
    pub fn call<T: Send + 'static>(&self, work: impl FnOnce(&mut Worker) -> T + Send + 'static) -> Result<T, Error> {
        let (answer, answered) = mpsc::channel();
        self.post(move |worker| _ = answer.send(work(worker)))?;
        answered.recv().map_err(|_| Error::stopped())
    }

    /// Likewise, but it goes ahead of batches that take long.
    pub async fn ask<T: Send + 'static>(&self, work: impl FnOnce(&Worker) -> T + Send + 'static) -> Result<T, Error> {
        let (answer, answered) = oneshot::channel();
        _ = self.jobs.send((Box::new(move |worker| _ = answer.send(work(worker))), Some(Instant::now())));
        answered.await.map_err(|_| Error::stopped())
    }

    /// Hands over a batch. One that reconfigures is waited for, since it needs the intake.
    pub fn process(&self, prepared: Prepared, intake: &mut Intake, since: Instant) -> Result<(), Error> {
        if prepared.reconfigures() {
            let mut lent = std::mem::take(intake);
            *intake = self.call(move |worker| worker.process(prepared, Some(&mut lent), since).map(|()| lent))??;
            return Ok(());
        }
        let bytes = prepared.bytes();
        self.shared.backlog.fetch_add(bytes, Relaxed);
        self.post(move |worker| {
            // Only a change can fail.
            _ = worker.process(prepared, None, since);
            worker.shared.backlog.fetch_sub(bytes, Relaxed);
        })
    }

    /// As of the last batch that it has done.
    pub fn gauges(&self) -> Arc<Gauges> {
        Arc::clone(&self.shared.gauges.borrow())
    }

    /// How it has spent its last second, unless that has been taken.
    pub fn take_cpu_time(&self) -> Option<CpuTime> {
        self.shared.cpu_time.send_replace(None)
    }

    /// Roughly how much memory the batches take that it has yet to do.
    pub fn backlog(&self) -> usize {
        self.shared.backlog.load(Relaxed)
    }

    /// Ends it after the job in hand. The rest is in the journal.
    pub fn stop(&self) {
        self.shared.is_over.store(true, Relaxed);
        _ = self.post(|_| {});
    }
}
