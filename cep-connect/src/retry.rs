//! Trying again.

use std::error::Error;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use super::Health;

/// How long a server may take to answer.
pub const PATIENCE: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Why an attempt failed. It is only ever shown.
pub type Problem = Box<dyn Error + Send + Sync>;

/// Reports failures, and spaces out the attempts.
pub struct Retry {
    pub health: Arc<Health>,
    part: String,
    pause: Duration,
}

impl Retry {
    pub fn new(health: Arc<Health>) -> Retry {
        Retry::in_part(health, String::new())
    }

    /// For one of several things that fail apart.
    pub fn in_part(health: Arc<Health>, part: String) -> Retry {
        Retry { health, part, pause: FIRST_PAUSE }
    }

    pub fn succeed(&mut self) {
        self.pause = FIRST_PAUSE;
        self.health.recover_in(&self.part);
    }

    /// Gives the time to wait, which varies so that the clients of one server do not all return at once.
    pub fn fail(&mut self, place: impl Display, problem: &Problem) -> Duration {
        let mut text = format!("{place}: {problem}");
        for cause in std::iter::successors(problem.source(), |&cause| cause.source()).map(ToString::to_string) {
            if !text.contains(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        self.health.fail_in(&self.part, text);
        let pause = self.pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        pause
    }
}

/// Fails if a server takes too long.
pub async fn in_time<T>(answer: impl Future<Output = T>) -> Result<T, Problem> {
    tokio::time::timeout(PATIENCE, answer).await.map_err(|_| "no answer in time".into())
}
