//! What a connector asks of its host.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use cep_core::decode::Schema;
use cep_lang::Nanos;

use cep_io::{Records, Syntax};

/// Takes a source's records.
pub trait Inlet: Clone + Send + Sync + 'static {
    /// How its bytes become records.
    fn syntax(&self) -> Syntax;
    /// The declarations in force, by which a format and a CSV header are found.
    fn schema(&self) -> Arc<Schema>;
    /// The name of the type that all its records have.
    fn bound_type(&self) -> Option<&str> {
        None
    }
    /// The `position` that had last been stored when the source was started. It is empty if there is none.
    fn position(&self) -> Bytes;
    /// Returns once the records and the source's position after them are on disk, both or neither. It waits
    /// for as long as the host has no room.
    fn store(&self, records: Vec<Records>, position: Bytes) -> impl Future<Output = ()> + Send;
    /// Says how far the source is from having stored all there is. It begins as [`Pace::Behind`].
    fn set_pace(&self, pace: Pace);
}

/// Whether a source's silence means that nothing has happened.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    /// No: it is cut off, or has more to read.
    Behind,
    /// All that was there at this time, by the wall clock, is stored.
    ReadUntil(Nanos),
    /// It is listening, and cannot see what others may have kept for it. The host gives them time to send that.
    Listening,
}

/// A queue on disk. Its items have the same numbers and contents after any restart.
pub trait Outlet<T>: Send + 'static {
    /// Waits for some items after those handed out so far, and gives them with the number of the first. When the
    /// service stops and there are no more, it gives nothing. It loses no item if it is cancelled.
    fn next(&mut self) -> impl Future<Output = Option<(u64, Vec<T>)>> + Send;
    /// So many of the oldest items are dealt with. That is stored soon, together with the `memo`. After a restart
    /// the items come again that follow the last such call that was stored.
    fn done(&mut self, count: usize, memo: Bytes);
    /// Returns once the last call of `done` is stored.
    fn flush(&mut self) -> impl Future<Output = ()> + Send;
    /// The memo that goes with the first item that is not done. It is empty if there is none.
    fn memo(&self) -> Bytes;
}

/// A match on its way to a sink.
#[derive(Clone, Debug)]
pub struct Outgoing {
    /// The line that `cep run` prints for it, without the line break.
    pub json: String,
    /// Its id, with `.REVISION` after the first.
    pub id: String,
    /// The names and values of its rule's `by`.
    pub key: Vec<(String, String)>,
    /// Present if its rule has `clear when`, so that its field `resolved` tells whether an episode begins or ends.
    /// It is the rule's number in [`InForce`].
    pub clears: Option<u64>,
    /// Whether a repair has shown it to be false. Only Alertmanager is told so in this way.
    pub is_undone: bool,
}

/// The rules that run, each with a number that changes when it begins anew and so forgets its episodes.
pub type InForce = BTreeMap<String, u64>;

/// How a connector fares.
#[derive(Debug)]
pub struct Health {
    /// What logs call it, such as `sink alerts`.
    pub name: String,
    problem: Mutex<Option<String>>,
    /// How often something had to be tried again.
    pub failures: AtomicU64,
    /// How many messages or matches were given up, since they could never be taken.
    pub given_up: AtomicU64,
}

impl Health {
    /// One that has had no trouble.
    pub fn new(name: String) -> Arc<Health> {
        Arc::new(Health { name, problem: Mutex::default(), failures: AtomicU64::new(0), given_up: AtomicU64::new(0) })
    }

    /// What is wrong just now.
    pub fn problem(&self) -> Option<String> {
        self.problem.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Logs a problem, unless it is the same as before. It must hold no secret.
    pub fn fail(&self, problem: impl ToString) {
        self.failures.fetch_add(1, Relaxed);
        let problem = problem.to_string();
        if self.problem.lock().unwrap_or_else(PoisonError::into_inner).replace(problem.clone()).as_ref()
            != Some(&problem)
        {
            tracing::warn!(part = self.name, problem, "failed, and keeps trying");
        }
    }

    /// All is well.
    pub fn recover(&self) {
        if self.problem.lock().unwrap_or_else(PoisonError::into_inner).take().is_some() {
            tracing::info!(part = self.name, "works again");
        }
    }
}
