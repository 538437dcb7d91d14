//! A source's events, in order.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::iter::Peekable;
use std::sync::Arc;

use cep_core::batch::Batch;
use cep_core::events::Projection;
use cep_core::order::SourceBuffer;
use cep_core::place::{NEVER, Place};
use cep_core::snapshot;
use cep_io::sort::{SORT_BYTES, Sorter};
use cep_lang::plan::{Plan, TypeId};
use cep_lang::{Nanos, Value};
use serde::{Deserialize, Serialize};

use crate::format::journal::SourceEvents;
use crate::graph::Network;

/// An event as one of its types has it.
#[derive(Serialize, Deserialize)]
pub struct Event {
    /// Its place.
    pub place: Place,
    /// The type.
    pub event_type: TypeId,
    /// The fields that its source's stream of that type carries.
    pub values: Vec<Value>,
}

/// What a source has to say next.
pub enum Logged {
    /// An event.
    Event(Event),
    /// That this was the latest time of any of its events, wanted or not.
    End(Nanos),
}

impl Logged {
    /// When it is said.
    pub fn time(&self) -> Nanos {
        match self {
            Logged::Event(event) => event.place.time,
            Logged::End(time) => *time,
        }
    }
}

/// Events in the order of their places, and then their end.
pub type Log<'s> = Box<dyn Iterator<Item = Logged> + 's>;

fn projections(network: &Network, source: usize) -> Vec<Projection> {
    network.graph.source_streams[source]
        .iter()
        .map(|&(_, stream)| network.graph.stream(stream).projection.clone())
        .collect()
}

/// The events that a buffer lets go, in order, and its watermark.
fn release(plan: &Plan, wanted: &[Projection], buffer: &mut SourceBuffer) -> (Vec<Event>, Nanos) {
    let mut all = Vec::new();
    let watermark = buffer.release(plan, &Vec::from_iter(wanted), |at, _, events| {
        for (row, place) in events.places.iter().cloned().enumerate() {
            let values = wanted[at].carried.iter().map(|&field| events.value(row, field)).collect();
            all.push(Event { place, event_type: wanted[at].event_type, values });
        }
    });
    all.sort_by(|one, other| one.place.cmp(&other.place));
    (all, watermark.time)
}

/// The log of a source that has these batches. They are read as they are needed.
pub fn log_of<'s>(
    network: &Network,
    source: usize,
    lateness: Nanos,
    mut batches: impl Iterator<Item = Batch> + 's,
) -> Log<'s> {
    let (program, wanted) = (Arc::clone(&network.graph.program), projections(network, source));
    let (mut buffer, mut ready) = (SourceBuffer::new(source, lateness), VecDeque::new());
    Box::new(std::iter::from_fn(move || {
        while ready.is_empty() && !buffer.has_ended() {
            match batches.next() {
                Some(batch) => _ = buffer.push(&batch, NEVER),
                None => buffer.end(),
            }
            let (events, watermark) = release(&program.plan, &wanted, &mut buffer);
            ready.extend(
                events.into_iter().map(Logged::Event).chain(buffer.has_ended().then_some(Logged::End(watermark))),
            );
        }
        ready.pop_front()
    }))
}

/// The log of a source whose batches may be in any order. They are sorted on disk first. The log ends early if that
/// cannot be read again.
pub fn sorted_log_of(
    network: &Network,
    source: usize,
    batches: impl Iterator<Item = Batch>,
) -> io::Result<Log<'static>> {
    let (plan, mut sorter, mut numbers, mut end) =
        (&network.graph.program.plan, Sorter::new(SORT_BYTES), 0.., Nanos::MIN);
    let mut empty = SourceBuffer::new(source, NEVER).save(plan);
    for batch in batches {
        let mut buffer = SourceBuffer::restore(plan, source, &empty);
        buffer.push(&batch, NEVER);
        buffer.end();
        let (events, latest) = release(plan, &projections(network, source), &mut buffer);
        (empty.records, end) = (buffer.progress().records, end.max(latest));
        for (event, number) in events.into_iter().zip(&mut numbers) {
            sorter.push((event.place.time, 0, number), &snapshot::encode(&event));
        }
        sorter.check()?;
    }
    let mut sorted = sorter.finish()?;
    let events = std::iter::from_fn(move || snapshot::decode(sorted.next_item().ok()??.1));
    Ok(Box::new(events.map(Logged::Event).chain([Logged::End(end)])))
}

/// What has happened at a source before this time.
pub(super) fn read_until(network: &Network, source: usize, log: &mut Peekable<Log>, now: Nanos) -> SourceEvents {
    let mut entry =
        SourceEvents { source: network.sources[source].name.clone(), watermark: now, ..SourceEvents::default() };
    let (graph, mut by_type) = (&network.graph, BTreeMap::<_, Vec<_>>::new());
    while let Some(logged) = log.next_if(|logged| logged.time() < now) {
        match logged {
            Logged::Event(Event { place, event_type, values }) => {
                entry.latest = Some(place.time);
                by_type.entry(event_type).or_default().push((place, None, values));
            }
            Logged::End(time) => (entry.watermark, entry.has_ended) = (time, true),
        }
    }
    for &(event_type, stream) in &graph.source_streams[source] {
        let (written, fields) = (&graph.program.plan.types[event_type], &graph.stream(stream).projection.carried);
        entry
            .events
            .extend(by_type.remove(&event_type).map(|rows| snapshot::Events::of(written, fields, rows.into_iter())));
    }
    entry
}
