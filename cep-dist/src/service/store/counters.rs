//! The counters of connectors, which outlast them and the process.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cep_connect::Health;
use redb::{ReadTransaction, ReadableTable, TableDefinition, WriteTransaction};

use super::disk::Outcome;

/// By connector: its failures, and what it has lost.
pub const COUNTERS: TableDefinition<&str, (u64, u64)> = TableDefinition::new("counters");

type Counts = (u64, u64);

/// By connector: its latest health, and what is on disk of that.
#[derive(Default)]
pub struct Counters(Mutex<BTreeMap<String, (Arc<Health>, Counts)>>);

fn counts(health: &Health) -> Counts {
    (health.failures.load(Relaxed), health.lost.load(Relaxed))
}

fn health_after(name: &str, (failures, lost): Counts) -> Arc<Health> {
    let health = Health::new(name.into());
    health.failures.store(failures, Relaxed);
    health.lost.store(lost, Relaxed);
    health
}

impl Counters {
    fn all(&self) -> MutexGuard<'_, BTreeMap<String, (Arc<Health>, Counts)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn read(&self, reading: &ReadTransaction) -> Outcome<()> {
        for row in reading.open_table(COUNTERS)?.iter()? {
            let (name, stored) = row?;
            self.all().insert(name.value().into(), (health_after(name.value(), stored.value()), stored.value()));
        }
        Ok(())
    }

    /// One without problems, which counts on from the last of its name.
    pub fn health(&self, name: &str) -> Arc<Health> {
        let mut all = self.all();
        let (counted, stored) = all.get(name).map(|(last, stored)| (counts(last), *stored)).unwrap_or_default();
        let health = health_after(name, counted);
        all.insert(name.into(), (Arc::clone(&health), stored));
        health
    }

    /// Those that are yet to be stored.
    pub fn changed(&self) -> Vec<(String, Counts)> {
        let all = self.all();
        all.iter()
            .filter(|(_, (health, stored))| counts(health) != *stored)
            .map(|(name, it)| (name.clone(), counts(&it.0)))
            .collect()
    }

    pub(super) fn write(writing: &WriteTransaction, changed: &[(String, Counts)]) -> Outcome<()> {
        for (name, counts) in changed {
            writing.open_table(COUNTERS)?.insert(name.as_str(), counts)?;
        }
        Ok(())
    }

    pub(super) fn stored(&self, changed: Vec<(String, Counts)>) {
        changed.into_iter().for_each(|(name, counts)| _ = self.all().entry(name).and_modify(|it| it.1 = counts));
    }
}
