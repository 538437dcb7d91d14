//! The task that gathers items, and has them written once there are enough or they have waited long enough.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use cep_lang::{Nanos, Value};
use tokio::time::{Instant, sleep, timeout_at};

use super::store::{ArchiveStore, Numbered};
use super::{Archived, Settings};
use crate::{Health, Outlet};
use cep_io::now;

/// How much is gathered for all files together. It stays in memory until it is on disk, since the outlet hands it
/// out only once and a write may have to be tried again.
const GATHERED_BYTES: usize = 64 << 20;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Archives all that `outlet` gives, until it ends.
pub async fn write(settings: Settings, mut outlet: impl Outlet<Archived>, health: Arc<Health>) {
    let series = series_of(&mut outlet).await;
    let store = Arc::new(Mutex::new(ArchiveStore::new(settings.path, series.clone())));
    let between_sweeps =
        duration(settings.keep.unwrap_or(Nanos::MAX)).clamp(Duration::from_secs(1), Duration::from_hours(1));
    let (mut next_sweep, mut swept, mut goes_on) = (Instant::now(), Ok(()), true);
    while goes_on {
        let mut items = Vec::new();
        goes_on = gather(&mut outlet, &mut items, duration(settings.period), next_sweep).await;
        let (items, mut pause) = (Arc::new(items), FIRST_PAUSE);
        loop {
            if Instant::now() >= next_sweep {
                let oldest = settings.keep.map(|keep| now().saturating_sub(keep));
                swept = off_thread(&store, move |store| store.sweep(oldest)).await;
                next_sweep = Instant::now() + between_sweeps;
            }
            let batch = Arc::clone(&items);
            let Err(cause) = off_thread(&store, move |store| store.store(&batch)).await else { break };
            health.fail(cause);
            if !goes_on {
                // The items come again at the next start.
                return;
            }
            sleep(pause).await;
            pause = (2 * pause).min(LONGEST_PAUSE);
            // The disk may be full of files that have had their time.
            next_sweep = Instant::now();
        }
        if !items.is_empty() {
            outlet.done(items.len(), series.clone());
        }
        // A file that cannot be removed holds nothing up, and the next sweep tries it again.
        swept.as_ref().map_or_else(|cause| health.fail(cause), |()| health.recover());
    }
    outlet.flush().await;
}

/// What tells this outlet's numbers from those of one that wrote here before, such as a service whose state was wiped.
async fn series_of(outlet: &mut impl Outlet<Archived>) -> Bytes {
    let known = outlet.memo();
    if !known.is_empty() {
        return known;
    }
    let series = Bytes::copy_from_slice(&fastrand::u64(..).to_le_bytes());
    outlet.done(0, series.clone());
    outlet.flush().await;
    series
}

/// Takes items for `period` from the first, or none if none comes before `idle_until`. Says whether more may follow.
async fn gather(
    outlet: &mut impl Outlet<Archived>,
    items: &mut Vec<Numbered>,
    period: Duration,
    idle_until: Instant,
) -> bool {
    let (mut deadline, mut bytes) = (idle_until, 0);
    while let Ok(next) = timeout_at(deadline, outlet.next()).await {
        let Some((first, more)) = next else { return false };
        if items.is_empty() {
            deadline = Instant::now() + period;
        }
        bytes += more.iter().map(weight).sum::<usize>();
        items.extend((first..).zip(more));
        // An outlet that is always ready never lets the timeout fire.
        if bytes >= GATHERED_BYTES || Instant::now() >= deadline {
            break;
        }
    }
    true
}

async fn off_thread(
    store: &Arc<Mutex<ArchiveStore>>,
    work: impl FnOnce(&mut ArchiveStore) -> io::Result<()> + Send + 'static,
) -> io::Result<()> {
    let store = Arc::clone(store);
    tokio::task::spawn_blocking(move || work(&mut store.lock().unwrap_or_else(PoisonError::into_inner))).await?
}

fn duration(nanos: Nanos) -> Duration {
    Duration::from_nanos(nanos.try_into().unwrap_or(0))
}

/// Roughly the memory that an item takes.
fn weight(item: &Archived) -> usize {
    let held = match item {
        Archived::Records { records, .. } => records.weight(),
        Archived::Match { fields, .. } => fields.iter().map(|(name, value)| member_weight(name, value)).sum(),
    };
    size_of::<Numbered>() + held
}

fn member_weight(name: &str, value: &Value) -> usize {
    let held = match value {
        Value::String(text) => text.len(),
        Value::List(items) => items.iter().map(|item| member_weight("", item)).sum(),
        Value::Object(members) => members.iter().map(|(name, value)| member_weight(name, value)).sum(),
        _ => 0,
    };
    size_of::<(String, Value)>() + name.len() + held
}
