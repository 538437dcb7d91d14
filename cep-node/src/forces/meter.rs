//! The rate of a stream, smoothed, with how sure that is.
//!
//! Each period counts as `C = α·now + (1−α)·C`. With a fixed α one must choose between answering a
//! change of load and ignoring noise. So α falls as long as the load stays the same, and the meter
//! starts afresh when several periods in a row say that it has not.

use crate::format::frame::{Meter, Periods};

/// The least α is one over this.
const LONGEST_MEMORY: f64 = 600.0;
/// So many periods in a row, all too high or all too low, are a change of load.
const RUN: f64 = 8.0;
/// Until a new load has lasted so many periods it may be a burst, which is over before a move pays.
const PROBATION: f64 = 24.0;
/// Fewer periods than this show nothing.
const FEW: f64 = 5.0;
/// How many periods the first items of a stream may take to get here. Its silence until then says nothing.
const WAY: f64 = 30.0;
/// After a hand-over or a change of load, so many periods are neither here nor there.
const UNSETTLED: u32 = 2;
/// The size of an item that may yet come, on a stream that has had none.
const AN_ITEM: f64 = 50.0;

/// Up to so many periods a rate is doubted by two standard errors, and then by ever fewer. Waiting teaches less and
/// less, and a move that is still in doubt by then can lose only little.
const WARY: f64 = 12.0;

impl Periods {
    fn add(&mut self, more: Periods) {
        if more.count > 0.0 {
            let alpha = more.count / (self.count + more.count);
            self.mean += alpha * (more.mean - self.mean);
            self.mean_square += alpha * (more.mean_square - self.mean_square);
            self.count = (self.count + more.count).min(LONGEST_MEMORY);
        }
    }

    fn spread(&self) -> f64 {
        (self.mean_square - self.mean * self.mean).max(0.0).sqrt()
    }
}

impl Meter {
    /// Ends a period.
    pub(crate) fn tick(&mut self) {
        let now = std::mem::take(&mut self.bytes) as f64;
        if now > 0.0 && !std::mem::replace(&mut self.has_begun, true) && self.usual.count < WAY {
            (self.usual, self.skipped) = (Periods::default(), UNSETTLED);
        }
        if self.skipped > 0 {
            self.skipped -= 1;
            return;
        }
        let (period, off) = (Periods { count: 1.0, mean: now, mean_square: now * now }, now - self.usual.mean);
        let is_unusual = self.usual.count >= FEW && off.abs() > self.usual.spread() + self.usual.mean / 10.0;
        if !is_unusual || (off > 0.0) != (self.onset.mean > self.usual.mean) {
            self.usual.add(std::mem::take(&mut self.onset));
            self.usual.add(std::mem::take(&mut self.run));
        }
        match is_unusual {
            false => self.usual.add(period),
            true if self.onset.count < f64::from(UNSETTLED) => self.onset.add(period),
            true => self.run.add(period),
        }
        if self.onset.count + self.run.count >= RUN {
            let (run, onset) = (std::mem::take(&mut self.run), std::mem::take(&mut self.onset));
            if self.former.count > 0.0 {
                // It was a burst, which is part of the load.
                [std::mem::take(&mut self.former), onset, run].into_iter().for_each(|periods| self.usual.add(periods));
            } else {
                self.former = std::mem::replace(&mut self.usual, run);
            }
        } else if self.usual.count >= PROBATION {
            self.former = Periods::default();
        }
    }

    /// The bytes of a period: at least, most likely, and at most.
    pub(crate) fn rate(&self) -> [f64; 3] {
        let Periods { count, mean, .. } = self.usual;
        let doubt = 2.0 * WARY / count.max(WARY) * self.usual.spread() / count.max(1.0).sqrt();
        // That is the mean less the doubt while that is small. But a few large batches are surely more than nothing.
        let low = if count < FEW || mean == 0.0 { 0.0 } else { mean / (1.0 + doubt / mean / 2.0).powi(2) };
        // What has only just risen must not be taken for small.
        let high = (mean + doubt).max(self.run.mean * self.run.count / RUN) + AN_ITEM / count.max(1.0);
        let former = if self.former.count > 0.0 { self.former.mean } else { mean };
        [low.min(former), mean, high.max(former)]
    }

    /// Goes on from what another node has measured.
    pub(crate) fn take_over(&mut self, other: Meter) {
        *self = Meter { bytes: self.bytes, skipped: UNSETTLED, ..other };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(periods: impl IntoIterator<Item = u64>) -> [f64; 3] {
        let mut meter = Meter::default();
        for bytes in periods {
            meter.bytes = bytes;
            meter.tick();
        }
        meter.rate()
    }

    #[test]
    fn a_change_of_load_is_seen_after_eight_periods_and_trusted_once_it_lasts() {
        let steady = || std::iter::repeat_n(1000, 500);
        assert_eq!(after(steady().chain([10; 7]))[1], 1000.0);
        assert_eq!(after(steady().chain([600]).chain([10; 7])).map(f64::round), [10.0, 10.0, 1000.0]);
        assert_eq!(after(steady().chain([600]).chain([10; 25])).map(f64::round), [10.0, 10.0, 12.0]);
        assert_eq!(after([0; 100].into_iter().chain([300; 20]))[..2], [0.0, 300.0]);
    }

    #[test]
    fn a_burst_every_minute_is_no_change() {
        let bursts =
            |periods| after((1..=periods).map(|second| if second % 60 == 0 { 600 } else { 0 })).map(f64::round);
        assert_eq!([bursts(121), bursts(601)], [[9.0, 10.0, 12.0], [10.0; 3]]);
    }

    #[test]
    fn rare_batches_and_short_bursts_count_at_their_average() {
        let batches = after((1..=601).map(|second| if second % 300 == 0 { 3000 } else { 0 }));
        assert_eq!(batches.map(f64::round), [10.0; 3]);
        let [low, likely, high] =
            after((0..1200).map(|second| if (60..80).contains(&(second % 120)) { 60 } else { 0 }));
        assert!(7.0 < low && (likely - 10.0).abs() < 1.5 && high < 13.0, "{low} {likely} {high}");
    }
}
