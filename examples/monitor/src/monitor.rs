//! An engine that many tasks share.

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use cep_core::{Engine, Match, Rules};
use futures::{Stream, stream};
use serde::Serialize;
use tokio::sync::Notify;

/// How long after its deadline an absence may be reported.
const TICK: Duration = Duration::from_millis(100);

pub struct Monitor {
    /// No call on it waits for anything, so a plain mutex will do.
    engine: Mutex<Engine>,
    changed: Notify,
}

impl Monitor {
    /// Goes on from the state that was saved at `path`, if there is one.
    pub fn open(rules: &Rules, path: &Path) -> Result<Monitor, Box<dyn Error>> {
        let engine = match fs::read(path) {
            Ok(saved) => Engine::restore(rules, &saved)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Engine::new(rules),
            Err(error) => return Err(error.into()),
        };
        Ok(Monitor { engine: Mutex::new(engine), changed: Notify::new() })
    }

    /// Takes an event that happens now. It gets its time under the lock, so no task's event can be late.
    pub fn push(&self, event_type: &str, event: &impl Serialize) -> Result<(), cep_core::Error> {
        let mut engine = self.engine();
        engine.advance_to(SystemTime::now());
        self.changed.notify_one();
        engine.push(event_type, event)
    }

    /// Moves the clock for ever. Without this, an absence would wait for the next event.
    pub async fn keep_time(&self) {
        loop {
            self.engine().advance_to(SystemTime::now());
            self.changed.notify_one();
            tokio::time::sleep(TICK).await;
        }
    }

    /// The matches, for one reader. Until it takes them they stay in the engine, and are saved with it.
    pub fn matches(&self) -> impl Stream<Item = Match> {
        stream::unfold((), move |()| async move {
            loop {
                if let Some(found) = self.engine().matches().next() {
                    return Some((found, ()));
                }
                self.changed.notified().await;
            }
        })
    }

    /// Replaces the file at `path` in one step, so that a crash leaves the old state or the new. It blocks.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        let state = self.engine().save();
        let unfinished = path.with_added_extension("new");
        let mut file = File::create(&unfinished)?;
        file.write_all(&state)?;
        file.sync_all()?;
        fs::rename(unfinished, path)
    }

    fn engine(&self) -> MutexGuard<'_, Engine> {
        self.engine.lock().expect("no task panics while it holds the engine")
    }
}
