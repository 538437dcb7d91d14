//! When the journal gives way to a checkpoint.

use std::time::{Duration, Instant};

use cep_lang::SECOND;
use cep_node::format;

use super::pacing::span;
use super::worker::Worker;
use super::{Driver, RETRY};
use crate::service::error::Error;

/// A checkpoint is due when the journal has so many bytes, or the queues and the log have a quarter of that in memory.
const JOURNAL_BYTES: u64 = 32 << 20;

pub struct Journal {
    /// How many batches there have ever been, and the size of those since the checkpoint.
    pub batches: u64,
    bytes: u64,
    /// When the last checkpoint was tried, how long that took, and its size.
    last: (Instant, Duration, u64),
    /// How many are yet to be written.
    under_way: usize,
}

impl Journal {
    pub fn new(batches: u64, checkpoint_bytes: u64) -> Journal {
        Journal { batches, bytes: 0, last: (Instant::now(), Duration::ZERO, checkpoint_bytes), under_way: 0 }
    }

    pub fn count(&mut self, batch: &[u8]) {
        self.batches += 1;
        self.bytes += batch.len() as u64;
    }

    /// Whether a checkpoint may make room on a disk that is full.
    pub fn is_worth_trimming(&self) -> bool {
        self.bytes > 0 && self.under_way == 0 && self.last.0.elapsed() > 10 * self.last.1
    }
}

impl Driver {
    /// The larger the state, the more seldom, so that saving it takes a bounded share of the time.
    pub(super) fn is_checkpoint_due(&self) -> bool {
        let Journal { bytes, last: (last, took, size), under_way, .. } = self.journal;
        let period =
            self.setup.as_ref().and_then(|setup| setup.config.file.checkpoint).map_or(60 * SECOND, |period| period.0);
        let fresh =
            self.store.queues().values().map(|queue| queue.fresh_bytes()).sum::<u64>() + self.store.log.fresh_bytes();
        let is_large = bytes > JOURNAL_BYTES.max(8 * size) || fresh > (JOURNAL_BYTES / 4).max(size);
        bytes > 0
            && under_way == 0
            && last.elapsed() > 4 * took
            && (is_large || last.elapsed() > span(period).max(50 * took))
    }

    /// The work of writing one as of the batches so far, which gives its size.
    fn checkpoint_job(&self) -> impl FnOnce(&mut Worker) -> (u64, Result<(), redb::Error>) + use<> {
        let (sources, batches) = (self.intake.snapshot(), self.journal.batches);
        move |worker| worker.store.checkpoint(|| format::encode(&worker.processor.save(sources())), batches)
    }

    pub(super) fn begin_checkpoint(&mut self) -> Result<(), Error> {
        let (job, driver, covered) =
            (self.checkpoint_job(), self.handle.clone(), std::mem::take(&mut self.journal.bytes));
        self.journal.under_way += 1;
        self.handle.worker.post(move |worker| {
            let (began, (size, written)) = (Instant::now(), job(worker));
            let took = began.elapsed().max(if written.is_ok() { Duration::ZERO } else { RETRY });
            driver.tell(move |driver| {
                (driver.journal.last, driver.journal.under_way) =
                    ((Instant::now(), took, size), driver.journal.under_way - 1);
                // Batches may still fit where this does not, so it is no reason to refuse them.
                if let Err(cause) = written {
                    driver.journal.bytes += covered;
                    driver.failure.is_none().then(|| tracing::warn!(%cause, "cannot write a checkpoint"));
                }
            });
        })
    }

    /// Leaves no journal behind, so that a later release has nothing to replay.
    pub fn finish(&mut self) -> Result<(), Error> {
        self.is_over = true;
        let (_, written) = self.handle.worker.call(self.checkpoint_job())?;
        written
            .map_err(|cause| self.store.fault(format!("is whole, but its last checkpoint cannot be written: {cause}")))
    }
}
