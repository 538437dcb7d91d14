//! How a connector fares.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A connector's problems and counters. Nothing in it may hold a secret.
#[derive(Debug)]
pub struct Health {
    /// What logs call it, such as `sink alerts`.
    pub name: String,
    /// By the part that has it, such as one file of many.
    problems: Mutex<BTreeMap<String, String>>,
    /// How often something had to be tried again.
    pub failures: AtomicU64,
    /// How many messages a source has lost.
    pub lost: AtomicU64,
}

impl Health {
    /// One that has had no trouble.
    pub fn new(name: String) -> Arc<Health> {
        Arc::new(Health { name, problems: Mutex::default(), failures: AtomicU64::new(0), lost: AtomicU64::new(0) })
    }

    fn problems(&self) -> MutexGuard<'_, BTreeMap<String, String>> {
        self.problems.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What is wrong just now.
    pub fn problem(&self) -> Option<String> {
        let problems = self.problems();
        let first = problems.values().next()?;
        Some(if problems.len() == 1 { first.clone() } else { format!("{first} (and {} more)", problems.len() - 1) })
    }

    /// Logs a problem, unless it is the same as before.
    pub fn fail(&self, problem: impl ToString) {
        self.fail_in("", problem);
    }

    /// All is well.
    pub fn recover(&self) {
        self.recover_in("");
    }

    pub(crate) fn fail_in(&self, part: &str, problem: impl ToString) {
        self.failures.fetch_add(1, Relaxed);
        let problem = problem.to_string();
        if self.problems().insert(part.into(), problem.clone()).as_ref() != Some(&problem) {
            tracing::warn!(part = self.name, problem, "failed, and keeps trying");
        }
    }

    pub(crate) fn recover_in(&self, part: &str) {
        let mut problems = self.problems();
        if problems.remove(part).is_some() && problems.is_empty() {
            tracing::info!(part = self.name, "works again");
        }
    }

    /// Counts and logs messages that will never be read.
    pub(crate) fn lose(&self, messages: u64, why: &str) {
        self.lost.fetch_add(messages, Relaxed);
        tracing::warn!(part = self.name, lost = messages, "{why}");
    }
}
