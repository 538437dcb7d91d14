//! Threads that do jobs, and the decision to have some share in detection.

use std::thread;
use std::time::Duration;

use cep_core::exec::Job;
use crossbeam_channel::{Sender, bounded};

/// How much work is watched before each decision.
const SAMPLE: Duration = Duration::from_millis(100);

/// The threads end when the last sender is dropped.
pub fn start(threads: usize) -> Sender<Job> {
    let (jobs, queue) = bounded::<Job>(threads);
    for _ in 0..threads {
        let queue = queue.clone();
        thread::spawn(move || queue.iter().for_each(|job| job()));
    }
    jobs
}

/// Sharing keys among threads has a cost, which pays only once detection is more than one thread's part of the work.
pub struct Balance {
    threads: usize,
    detecting: Duration,
    all: Duration,
}

impl Balance {
    pub fn new(threads: usize) -> Balance {
        Balance { threads, detecting: Duration::ZERO, all: Duration::ZERO }
    }

    /// Counts the work on one chunk, and says how many threads should detect if one is too few.
    pub fn lanes_after(&mut self, detecting: Duration, other_work: Duration) -> Option<usize> {
        (self.detecting, self.all) = (self.detecting + detecting, self.all + detecting + other_work);
        if self.all < SAMPLE {
            return None;
        }
        let deserved = self.detecting.div_duration_f64(self.all) * self.threads as f64;
        *self = Balance::new(self.threads);
        (deserved > 1.25).then(|| deserved.ceil() as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn detection_gets_its_share_of_the_threads() {
        let lanes = |threads, detecting, other| {
            Balance::new(threads).lanes_after(Duration::from_millis(detecting), Duration::from_millis(other))
        };
        assert_eq!(
            [lanes(2, 90, 0), lanes(2, 60, 40), lanes(2, 70, 30), lanes(8, 30, 70)],
            [None, None, Some(2), Some(3)]
        );
    }
}
