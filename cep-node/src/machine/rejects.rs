//! The latest records of a source that were bad, late or ignored, kept to be looked at.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use cep_io::Records;
use cep_lang::{Nanos, SECOND, Value};

use crate::format::checkpoint::Reject;

/// The kinds of records that are no faults: those of no declared type, and late ones that are repaired.
pub const IGNORED: &str = "ignored";
/// See [`IGNORED`].
pub const REPAIRED: &str = "repaired";
/// So many are kept of each of those kinds, and of all faults together.
pub const KEPT: usize = 1000;
const RECORD_BYTES: usize = 2000;

/// A record with its arrival. It is shared, so that a search or a checkpoint copies none while the intake waits.
type Kept = Arc<(Nanos, Reject)>;

#[derive(Clone, Default)]
pub struct Rejects(BTreeMap<Option<&'static str>, VecDeque<Kept>>);

fn group(kind: &str) -> Option<&'static str> {
    [IGNORED, REPAIRED].into_iter().find(|known| *known == kind)
}

impl Rejects {
    pub fn restore(stored: Vec<Reject>) -> Rejects {
        let mut all = Rejects::default();
        for reject in stored {
            let arrived = reject.arrived.parse().map_or(0, |it: jiff::Timestamp| it.as_nanosecond() as Nanos);
            all.0.entry(group(&reject.kind)).or_default().push_back((arrived, reject).into());
        }
        all
    }

    /// Each with its arrival, which no other of this source has.
    pub fn iter(&self) -> impl Iterator<Item = &Kept> {
        self.0.values().flatten()
    }

    /// What is no fault may be all that a source has, so no more than [`KEPT`] of it are copied in a second.
    pub fn has_room(&self, kind: &'static str, now: Nanos) -> bool {
        self.0.get(&Some(kind)).is_none_or(|kept| kept.len() < KEPT || kept[0].0 <= now - SECOND)
    }

    pub fn add(&mut self, (source, now): (&str, Nanos), kind: &str, reason: String, (records, at): (&Records, usize)) {
        let latest = self.0.values().filter_map(|kept| Some(kept.back()?.0 + 1)).fold(now, Nanos::max);
        let (kept, text) = (self.0.entry(group(kind)).or_default(), records.text(at));
        kept.drain(..(kept.len() + 1).saturating_sub(KEPT));
        let (arrived, record) =
            (Value::Time(latest).to_string(), text[..text.floor_char_boundary(RECORD_BYTES)].into());
        kept.push_back((latest, Reject { source: source.into(), arrived, kind: kind.into(), reason, record }).into());
    }
}
