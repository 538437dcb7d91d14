//! How far the inputs vouch for silence: up to when "nothing happened" may be concluded from their having nothing.

use cep_core::batch::Batch;
use cep_core::place::NEVER;
use cep_lang::{Nanos, SECOND};

use crate::now;

const DAY: Nanos = 86_400 * SECOND;

pub struct Evidence {
    /// Times after this lie in the future, whatever the zone.
    tomorrow: Nanos,
    /// Whether every time counts as one that has come.
    is_trusting: bool,
    /// The latest time that is neither in the future nor just the time of the run.
    past: Option<Nanos>,
    /// The earliest time in the future, and how many events lie there.
    future: (Nanos, u64),
    /// The earliest time at which an input broke off.
    cut: Nanos,
}

impl Evidence {
    pub fn new(is_trusting: bool) -> Evidence {
        Evidence { tomorrow: now().saturating_add(DAY), is_trusting, past: None, future: (NEVER, 0), cut: NEVER }
    }

    /// Takes a batch of an input that has real times, whose `latest` is given.
    pub fn see(&mut self, batch: &Batch, latest: Option<Nanos>) {
        if latest < Some(self.tomorrow) {
            return self.past = self.past.max(latest);
        }
        for time in batch.times() {
            match time < self.tomorrow {
                true => self.past = self.past.max(Some(time)),
                false => self.future = (self.future.0.min(time), self.future.1 + 1),
            }
        }
    }

    /// An input has more to say after this time, or has not said anything.
    pub fn cut_at(&mut self, time: Option<Nanos>) {
        self.cut = self.cut.min(time.unwrap_or(Nanos::MIN));
    }

    /// Made-up data may run on into the future, or lie there altogether, and is then taken at its word.
    pub fn vouched_until(&self) -> Nanos {
        let (first, count) = self.future;
        let is_future_wild =
            |past: &Nanos| first - self.tomorrow > 366 * DAY || count == 1 && first.saturating_sub(*past) > 7 * DAY;
        self.cut.min(self.past.filter(|past| !self.is_trusting && is_future_wild(past)).unwrap_or(NEVER))
    }
}
