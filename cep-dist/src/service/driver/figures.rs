//! Rates and latencies of the recent past.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use cep_lang::Text;
use hdrhistogram::Histogram;

/// Each figure covers from one to two of its periods.
const RATES: Duration = Duration::from_secs(5);
const LATENCIES: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Counter {
    Matches(String),
    Records(String),
    Sent(String),
    Central,
}

/// The last two periods of something, each with when it began.
struct Periods<T> {
    former: (Instant, T),
    latter: (Instant, T),
}

impl<T: Default> Default for Periods<T> {
    fn default() -> Self {
        Periods { former: (Instant::now(), T::default()), latter: (Instant::now(), T::default()) }
    }
}

impl<T> Periods<T> {
    fn begin(&mut self, next: T) {
        self.former = std::mem::replace(&mut self.latter, (Instant::now(), next));
    }
}

#[derive(Default)]
pub struct Figures {
    counts: Periods<HashMap<Counter, u64>>,
    /// By rule, in microseconds.
    latencies: Periods<HashMap<Text, Histogram<u32>>>,
    has_begun: bool,
}

impl Figures {
    pub fn rate(&self, counter: &Counter, now: u64) -> f64 {
        let (since, counts) = &self.counts.former;
        now.saturating_sub(counts.get(counter).copied().unwrap_or(0)) as f64 / since.elapsed().as_secs_f64().max(1.0)
    }

    pub fn time(&mut self, rule: Text, latency: Duration) {
        let fresh = || Histogram::new(2).expect("two digits are within its range");
        _ = self.latencies.latter.1.entry(rule).or_insert_with(fresh).record(latency.as_micros() as u64);
    }

    pub fn latency(&self, rule: &str) -> Option<[f64; 3]> {
        let mut periods =
            [&self.latencies.former, &self.latencies.latter].into_iter().filter_map(|(_, rules)| rules.get(rule));
        let mut all = periods.next()?.clone();
        periods.for_each(|more| _ = all.add(more));
        Some([0.5, 0.9, 0.99].map(|quantile| all.value_at_quantile(quantile) as f64 / 1e6))
    }

    /// Is called often, with what all counters stand at.
    pub fn sample(&mut self, now: impl Iterator<Item = (Counter, u64)>) {
        let Figures { counts, latencies, has_begun } = self;
        if !*has_begun || counts.latter.0.elapsed() > RATES {
            counts.begin(now.collect());
        }
        if !std::mem::replace(has_begun, true) {
            counts.former = counts.latter.clone();
        }
        if latencies.latter.0.elapsed() > LATENCIES {
            latencies.begin(HashMap::new());
        }
    }
}
