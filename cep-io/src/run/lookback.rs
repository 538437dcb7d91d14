//! Guessing a watermark for a file that seems to be nearly sorted, and noticing when the guess was wrong.

use std::collections::VecDeque;

use cep_core::program::Routed;
use cep_lang::Nanos;

/// The watermark stays at least so many blocks behind, and so many times the longest delay so far.
const BLOCKS: usize = 3;
const MARGIN: Nanos = 4;
/// While no more than this waits, the watermark risks nothing. Most detection rules take very few events.
const FREE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Lookback {
    /// No later record has been before this.
    pub watermark: Option<Nanos>,
    newest: Option<Nanos>,
    /// The most by which an event was older than one before it.
    delay: Nanos,
    /// For each block that may still wait: the newest time up to its end, and its size.
    waiting: VecDeque<(Option<Nanos>, usize)>,
    /// The sum of those sizes.
    pub bytes: usize,
}

impl Lookback {
    /// Moves the watermark for the next block, unless that has an event from before it. Only those count that rules take.
    pub fn admits(&mut self, routed: &Routed) -> bool {
        let (mut oldest, mut newest, mut delay) = (Nanos::MAX, self.newest.unwrap_or(Nanos::MIN), self.delay);
        for time in routed.times() {
            (oldest, newest, delay) = (oldest.min(time), newest.max(time), delay.max(newest.saturating_sub(time)));
        }
        if self.watermark.is_some_and(|watermark| oldest < watermark) {
            return false;
        }
        let bytes = if oldest < Nanos::MAX { routed.bytes() } else { 0 };
        (self.newest, self.delay, self.bytes) = (Some(newest).filter(|it| *it > Nanos::MIN), delay, self.bytes + bytes);
        self.waiting.push_back((self.newest, bytes));
        if self.bytes <= FREE_BYTES {
            return true;
        }
        let by_blocks = self.waiting.iter().nth_back(BLOCKS).and_then(|(newest, _)| *newest);
        self.watermark = self.watermark.max(by_blocks.min(Some(newest.saturating_sub(delay.saturating_mul(MARGIN)))));
        while self.waiting.len() > BLOCKS
            && let Some((_, bytes)) = self.waiting.pop_front_if(|(newest, _)| *newest <= self.watermark)
        {
            self.bytes -= bytes;
        }
        true
    }
}
