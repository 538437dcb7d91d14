//! A count of the steps that detectors take, by which tests find the rules whose cost grows too fast. Only debug builds keep it.

use std::cell::Cell;

thread_local!(static STEPS: Cell<u64> = const { Cell::new(0) });

#[inline(always)]
pub(crate) fn count(steps: usize) {
    if cfg!(debug_assertions) {
        STEPS.set(STEPS.get() + steps as u64);
    }
}

/// Those of this thread since it last asked.
pub fn take() -> u64 {
    STEPS.take()
}
