//! Rates and latencies of the recent past.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use cep_lang::Text;
use hdrhistogram::Histogram;

use super::Driver;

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
}

impl Driver {
    pub(super) fn sample(&mut self) {
        let (kept, Figures { counts, latencies }) = (&self.machine.kept, &mut self.figures);
        let is_first = counts.latter.1.is_empty();
        if is_first || counts.latter.0.elapsed() > RATES {
            let matches = kept.rules.iter().map(|(name, rule)| (Counter::Matches(name.clone()), rule.matches));
            let records =
                kept.sources.iter().map(|(name, source)| (Counter::Records(name.clone()), source.totals.records));
            let sent = kept.links.iter().map(|(peer, link)| (Counter::Sent(peer.clone()), link.bytes_sent));
            counts.begin(matches.chain(records).chain(sent).chain([(Counter::Central, kept.central_bytes)]).collect());
        }
        if is_first {
            counts.former = counts.latter.clone();
        }
        if latencies.latter.0.elapsed() > LATENCIES {
            latencies.begin(HashMap::new());
        }
    }
}
