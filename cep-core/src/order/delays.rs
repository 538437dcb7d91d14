//! A lateness that follows the evidence: the longest delay that an input has shown lately, and a little more.

use std::collections::VecDeque;

use cep_lang::{Nanos, SECOND};

use crate::snapshot::Delay;

/// The bounds of such a lateness.
pub const LEAST_LATENESS: Nanos = 5 * SECOND;
/// Events that are later than this would not be helped by waiting, and so are no evidence.
pub const MOST_LATENESS: Nanos = 120 * SECOND;
/// For how long a delay counts.
const LATELY: Nanos = 600 * SECOND;

/// The longest delay of each second, where that came near the least lateness.
#[derive(Clone, Default)]
pub struct Delays(pub VecDeque<Delay>);

/// A wall clock is logged about once a second, and senders' rhythms are not exact.
fn with_margin(delay: Nanos) -> Nanos {
    delay.saturating_add(delay / 4 + SECOND)
}

impl Delays {
    /// Notes an event that was so far behind its input's clock. Says whether the lateness may have changed.
    #[inline]
    pub fn see(&mut self, at: Nanos, length: Nanos) -> bool {
        let is_same_second = |last: &Delay| at.abs_diff(last.at) < SECOND as u64;
        if length > MOST_LATENESS
            || with_margin(length) <= LEAST_LATENESS
            || self.0.back().is_some_and(|last| is_same_second(last) && length <= last.length)
        {
            return false;
        }
        let at = self.0.pop_back_if(|last| is_same_second(last)).map_or(at, |last| last.at);
        self.forget(at);
        // One delay may be an outlier. In a sender that catches up, they shrink faster than time passes.
        let bears_out = |earlier: &&Delay| {
            let apart = at.saturating_sub(earlier.at);
            apart >= length.min(earlier.length) / 2
                || apart >= LEAST_LATENESS && length.abs_diff(earlier.length) <= apart as u64 / 2
        };
        let agreed = |earlier: &Delay| length.max(earlier.length).min(length.min(earlier.length) * 3 / 2);
        let borne_out = self.0.iter().filter(bears_out).map(agreed).max().unwrap_or(0);
        self.0.push_back(Delay { at, length, borne_out });
        true
    }

    /// Lets go of what is no longer recent. Says whether there was any.
    pub fn forget(&mut self, now: Nanos) -> bool {
        std::iter::from_fn(|| self.0.pop_front_if(|first| first.at < now.saturating_sub(LATELY))).count() > 0
    }

    pub fn lateness(&self) -> Nanos {
        with_margin(self.0.iter().map(|delay| delay.borne_out).max().unwrap_or(0)).clamp(LEAST_LATENESS, MOST_LATENESS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lateness after delays at some moments, all in seconds.
    fn after(seen: &[(i64, i64)]) -> f64 {
        let mut delays = Delays::default();
        seen.iter().for_each(|(at, length)| _ = delays.see(at * SECOND, length * SECOND));
        delays.lateness() as f64 / SECOND as f64
    }

    #[test]
    fn a_delay_counts_once_it_has_come_again() {
        assert_eq!(after(&[(9, 8)]), 5.0);
        assert_eq!(after(&[(9, 8), (18, 8)]), 11.0);
        assert_eq!(after(&[(0, 60), (1, 60), (5, 60)]), 76.0);
        assert_eq!(after(&[(0, 110), (60, 110)]), 120.0);
    }

    #[test]
    fn outliers_and_catching_up_are_no_evidence() {
        assert_eq!(after(&[(0, 3), (10, 100), (20, 3)]), 5.0);
        assert_eq!(after(&[(0, 60), (2, 45), (4, 30), (6, 15)]), 5.0);
        assert_eq!(after(&[(0, 600), (300, 600)]), 5.0);
        assert_eq!(after(&[(9, 8), (18, 8), (700, 4)]), 5.0);
    }
}
