//! An input of a reorder buffer in its stored form.

use std::collections::BTreeMap;

use cep_lang::Value;
use cep_lang::plan::Plan;

use super::delays::Delays;
use super::{ReorderBuffer, Slice};
use crate::batch::{Batch, ColumnBuilder, EventTable};
use crate::detect::KeyedEvent;
use crate::events::{self, Events};
use crate::key::Key;
use crate::place::{NEVER, Place};
use crate::route::{Hit, Routed};
use crate::snapshot;

/// What is known of an event that waits.
enum Waiting<'w> {
    /// It is this row.
    Row(&'w Events, usize),
    /// It has been routed, and this is how one key of this rule sees it.
    Hit(u32, Key, KeyedEvent),
}

impl ReorderBuffer {
    /// Events that have been routed are not in it, but are given to `hit`.
    pub fn save(&self, plan: &Plan, number: usize, mut hit: impl FnMut(&Place, &Hit, &[Value])) -> snapshot::Source {
        let (input, mut waiting) = (&self.inputs[number], Vec::new());
        for slices in input.waiting(number).chunk_by(|one, other| one.first_ordinal == other.first_ordinal) {
            let Some(batch) = &slices[0].routed.unrouted else {
                for (_, place, hits) in slices.iter().flat_map(Slice::events) {
                    hits.iter().for_each(|one| hit(&place, one, &slices[0].routed.values));
                }
                continue;
            };
            for table in &batch.tables {
                let rows = slices.iter().flat_map(|slice| table.rows_of(&slice.events));
                let rows = rows.map(|row| (row, slices[0].place(table.events[row] as usize), None));
                waiting.extend(Some(events::save(plan, table, rows)).filter(|events| !events.rows.is_empty()));
            }
        }
        snapshot::Source {
            lateness: input.lateness,
            clock: input.clock,
            wall: input.wall,
            floor: input.floor,
            leap_from: input.leap.0,
            leap_to: input.leap.1,
            has_ended: input.ended,
            records: input.records,
            waiting,
            adapts: input.delays.is_some(),
            delays: input.delays.iter().flat_map(|delays| delays.0.clone()).collect(),
            is_repaired: input.is_repaired,
            is_frozen: input.is_frozen,
        }
    }

    /// `hits` are those that [`ReorderBuffer::save`] gave, each with its rule.
    pub fn restore(plan: &Plan, stored: &snapshot::Source, hits: Vec<(u32, Key, KeyedEvent)>) -> ReorderBuffer {
        let mut buffer = ReorderBuffer::new(1, NEVER);
        buffer.hold(plan, (None, &stored.waiting), hits, drop);
        let input = &mut buffer.inputs[0];
        (input.lateness, input.clock, input.wall, input.floor) =
            (stored.lateness, stored.clock, stored.wall, stored.floor);
        (input.leap, input.ended, input.records) =
            ((stored.leap_from, stored.leap_to), stored.has_ended, stored.records);
        input.delays = stored.adapts.then(|| Delays(stored.delays.clone().into()));
        (input.is_repaired, input.is_frozen) = (stored.is_repaired, stored.is_frozen);
        buffer
    }

    /// One buffer with the inputs of several.
    pub fn join(all: impl Iterator<Item = ReorderBuffer>) -> ReorderBuffer {
        ReorderBuffer { inputs: all.flat_map(|buffer| buffer.inputs).collect() }
    }

    /// Takes events that have their ordinals already. Those of one time must not come before any that it holds. With the
    /// name of their source, they are [located](Batch::locate) by their numbers there.
    pub fn hold(
        &mut self,
        plan: &Plan,
        (source, stored): (Option<&str>, &[snapshot::Events]),
        hits: Vec<(u32, Key, KeyedEvent)>,
        mut late: impl FnMut(Slice),
    ) {
        let restored: Vec<_> = stored.iter().filter_map(|events| Events::restore(plan, events)).collect();
        let rows = restored.iter().flat_map(|events| {
            events.places.iter().enumerate().map(move |(row, place)| (place.clone(), Waiting::Row(events, row)))
        });
        let mut all: Vec<_> = rows
            .chain(hits.into_iter().map(|(rule, key, event)| (event.place.clone(), Waiting::Hit(rule, key, event))))
            .collect();
        all.sort_by_key(|(place, _)| place.ordinal);
        // Batches stay small, so that each is freed soon after its events have left.
        let batch_of = |(place, waiting): &(Place, Waiting)| (place.ordinal >> 12, matches!(waiting, Waiting::Row(..)));
        let records = self.inputs[0].records;
        for batch in all.chunk_by(|one, other| batch_of(one) == batch_of(other)) {
            self.inputs[0].records = batch[0].0.ordinal;
            self.admit(0, routed(plan, source, batch), |slice, _| (late(slice), true).1);
        }
        let input = &mut self.inputs[0];
        input.records = all.last().map_or(records, |(last, _)| records.max(last.ordinal + 1));
    }
}

/// Events of one kind, in the order of their ordinals.
fn routed(plan: &Plan, source: Option<&str>, all: &[(Place, Waiting)]) -> Routed {
    let (mut batch, mut tables, mut hits, mut values) = (Batch::default(), BTreeMap::new(), Vec::new(), Vec::new());
    for (same, event) in all.chunk_by(|one, other| one.0 == other.0).zip(0..) {
        batch.events.push((same[0].0.time, (same[0].0.ordinal - all[0].0.ordinal) as u32));
        for (_, waiting) in same {
            match waiting {
                Waiting::Hit(rule, key, keyed) => hits.push(Hit { event, ..Hit::of(*rule, key, keyed, &mut values) }),
                Waiting::Row(events, row) => {
                    let fields = &plan.types[events.table.event_type].fields;
                    let fresh =
                        || (Vec::new(), fields.iter().map(|field| ColumnBuilder::new(&field.ty)).collect::<Vec<_>>());
                    let (rows, columns) = tables.entry(events.table.event_type).or_insert_with(fresh);
                    rows.push(event);
                    columns.iter_mut().zip(&events.table.columns).for_each(|(to, from)| to.extend(from, *row..row + 1));
                }
            }
        }
    }
    for (event_type, (events, mut columns)) in tables {
        batch.tables.push(EventTable {
            event_type,
            events,
            columns: columns.iter_mut().map(ColumnBuilder::finish).collect(),
        });
    }
    source.inspect(|source| batch.locate(source, |record| all[0].0.ordinal + record as u64 + 1));
    if hits.is_empty() { Routed::unrouted(batch) } else { Routed::new(&batch, hits, values) }
}
