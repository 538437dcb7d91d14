//! An input of the reorder buffer, with the hits that waited in it.

use cep_lang::{Nanos, Value};

use super::Reader;
use super::keys::unpack;
use crate::place::Place;
use crate::snapshot::Source;

/// A hit that waited.
pub struct Waiting {
    /// Its event's place, as if its input were the first.
    pub place: Place,
    /// Its rule. In a node's source, it was the number of a type among those that were wanted.
    pub rule: usize,
    pub(super) key: Vec<Value>,
    pub(super) steps: u64,
    /// Its row.
    pub values: Vec<Value>,
}

/// The time, record and range of hits of an event.
type Event = (Nanos, u32, (usize, usize));
/// A hit's event, rule, steps, packed key, bounds among the values, and whether it could begin an attempt.
type Hit = (u32, usize, u64, (u64, u64), [usize; 3], bool);
/// A batch's count of records, events, hits, values and null keys.
type Routed = (u32, Vec<Event>, Vec<Hit>, Vec<Value>, Vec<u32>);
/// The time, batch, first event and end of a stretch.
type Queued = (Nanos, u64, usize, usize);

/// An `Input`, and its hits in the order of their places.
pub fn input(from: &mut Reader) -> Option<(Source, Vec<Waiting>)> {
    let (lateness, clock, wall, floor, (leap_from, leap_to), has_ended, records) = from.get()?;
    let (first_batch, batches): (u64, Vec<(Option<Routed>, u64, u32)>) = from.get()?;
    let (in_order, _until, stragglers): (Vec<Queued>, Nanos, Vec<Queued>) = from.get()?;
    let mut waiting = Vec::new();
    for (_, batch, start, end) in in_order.into_iter().chain(stragglers) {
        let (routed, first_ordinal, _) = batches.get(batch.checked_sub(first_batch)? as usize)?;
        let (_, events, hits, values, _) = routed.as_ref()?;
        for &(time, record, (first, end)) in events.get(start..end)? {
            for &(_, rule, steps, packed, [key, row, end], _) in hits.get(first..end)? {
                waiting.push(Waiting {
                    place: Place::of_event(time, 0, first_ordinal + u64::from(record)),
                    rule,
                    key: unpack(packed, values.get(key..row)?),
                    steps,
                    values: values.get(row..end)?.to_vec(),
                });
            }
        }
    }
    waiting.sort_by(|one, other| one.place.cmp(&other.place));
    Some((
        Source { lateness, clock, wall, floor, leap_from, leap_to, has_ended, records, ..Source::default() },
        waiting,
    ))
}
