//! How far the inputs vouch for silence: up to when "nothing happened" may be concluded from their having nothing.

use cep_core::internal::{Batch, NEVER};
use cep_lang::{Nanos, SECOND};

use super::Settings;
use crate::now;

const DAY: Nanos = 86_400 * SECOND;

pub struct Evidence {
    began: Nanos,
    /// Whether every time counts as one that has come.
    is_trusting: bool,
    /// The latest time that is neither far in the future nor just the time of the run.
    credible: Option<Nanos>,
    /// The earliest time at which an input broke off.
    cut: Nanos,
}

impl Evidence {
    pub fn new(settings: &Settings) -> Evidence {
        let is_trusting = settings.drain || settings.follow || settings.trusts_dates;
        Evidence { began: now(), is_trusting, credible: None, cut: NEVER }
    }

    /// Takes a batch of an input that has real times, whose `latest` is given.
    pub fn see(&mut self, batch: &Batch, latest: Option<Nanos>) {
        let is_credible = |time: &Nanos| *time < self.began.saturating_add(366 * DAY);
        self.credible =
            self.credible.max(latest.filter(is_credible).or_else(|| batch.times().filter(is_credible).max()));
    }

    /// An input has more to say after this time, or has not said anything.
    pub fn cut_at(&mut self, time: Option<Nanos>) {
        self.cut = self.cut.min(time.unwrap_or(Nanos::MIN));
    }

    /// Made-up data may lie in the future altogether, and is then taken at its word.
    pub fn vouched_until(&self) -> Nanos {
        let is_past = |time: &Nanos| !self.is_trusting && *time < self.began.saturating_add(DAY);
        self.cut.min(self.credible.filter(is_past).unwrap_or(NEVER))
    }
}
