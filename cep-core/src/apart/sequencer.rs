//! One source's events, put in order.

use cep_lang::plan::{Plan, TypeId};
use cep_lang::{Nanos, Value};
use serde::{Deserialize, Serialize};

use crate::batch::Batch;
use crate::detect::NEVER;
use crate::order::{Notice, Order, Progress};
use crate::place::Place;
use crate::route::{Hit, Routed};

/// In place of the number of a type that is no longer wanted.
const UNWANTED: u32 = u32::MAX;

/// An event as one of its types has it. An event of several types has an entry for each.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// The event's place.
    pub place: Place,
    /// The type.
    pub event_type: TypeId,
    /// The fields that are wanted of it.
    pub values: Vec<Value>,
}

/// Turns a source's batches into entries.
#[derive(Serialize, Deserialize)]
pub struct Sequencer {
    source: usize,
    /// The types that are wanted, in order, each with the fields that are.
    wanted: Vec<(TypeId, Vec<usize>)>,
    order: Order,
}

impl Sequencer {
    /// `source` is its number among all. Without a `lateness`, nothing comes out before the end.
    pub fn new(source: usize, lateness: Option<Nanos>, wanted: Vec<(TypeId, Vec<usize>)>) -> Sequencer {
        Sequencer { source, wanted, order: Order::new(1, lateness.unwrap_or(NEVER)) }
    }

    /// Takes the next records.
    pub fn push(&mut self, batch: &Batch) -> Vec<Notice> {
        let (mut hits, mut values) = (Vec::new(), Vec::new());
        for table in &batch.tables {
            let Ok(wanted) = self.wanted.binary_search_by_key(&table.event_type, |(known, _)| *known) else { continue };
            for (row, &event) in table.events.iter().enumerate() {
                // To `Order` a hit is just a number with values.
                let start = values.len() as u32;
                values.extend(self.wanted[wanted].1.iter().map(|&field| table.columns[field].value(row)));
                hits.push(Hit {
                    event,
                    rule: wanted as u32,
                    bounds: [start, start, values.len() as u32],
                    ..Hit::default()
                });
            }
        }
        self.order.admit(0, Routed::new(batch, hits, values), |_, _, _, _| {})
    }

    /// Moves its clock as an event of that time would.
    pub fn tick(&mut self, time: Nanos) {
        self.order.tick(0, time);
    }

    /// Has events that are dated after the wall clock wait for their time.
    pub fn set_wall(&mut self, time: Nanos) {
        self.order.set_wall(0, time);
    }

    /// Stops waiting for what may yet come before the events that it holds.
    pub fn hurry(&mut self) {
        self.order.hurry(0);
    }

    /// How far it has come.
    pub fn progress(&self) -> Progress {
        self.order.progress(0)
    }

    /// Goes on as [`Sequencer::new`] would begin, under the plan `new`. The events that wait keep the types and fields
    /// that are still wanted, by their names.
    pub fn change(
        &mut self,
        (old, new): (&Plan, &Plan),
        source: usize,
        lateness: Nanos,
        wanted: Vec<(TypeId, Vec<usize>)>,
    ) {
        let heir = |(had, fields): &(TypeId, Vec<usize>)| {
            let had = &old.types[*had];
            let heir = wanted.iter().position(|(event_type, _)| new.types[*event_type].name == had.name)?;
            let place = |&field: &usize| {
                let field = &new.types[wanted[heir].0].fields[field];
                fields
                    .iter()
                    .position(|&known| had.fields[known].name == field.name && had.fields[known].ty == field.ty)
            };
            Some((heir as u32, wanted[heir].1.iter().map(place).collect::<Vec<_>>()))
        };
        let heirs: Vec<_> = self.wanted.iter().map(heir).collect();
        self.order.rewrite(|routed| {
            let old_values = std::mem::take(&mut routed.values);
            for hit in &mut routed.hits {
                let (heir, places) =
                    heirs.get(hit.rule as usize).and_then(Option::as_ref).unwrap_or(const { &(UNWANTED, Vec::new()) });
                let (row, start) = (&old_values[hit.bounds[1] as usize..], routed.values.len() as u32);
                routed.values.extend(places.iter().map(|place| place.map_or(Value::Null, |at| row[at].clone())));
                (hit.rule, hit.bounds) = (*heir, [start, start, routed.values.len() as u32]);
            }
        });
        self.order.rearrange(&[(Some(0), lateness)]);
        (self.source, self.wanted) = (source, wanted);
    }

    /// Hands over all that it holds, for a host that puts them in order with the next records itself.
    pub fn flush(&mut self, entries: &mut impl Extend<Entry>) -> Nanos {
        self.end();
        let latest = self.release(entries);
        self.order.reopen(0);
        latest
    }

    /// There are no more records.
    pub fn end(&mut self) {
        self.order.end(0);
    }

    /// Hands over the entries that nothing can precede any more. Returns a time before which none will follow.
    pub fn release(&mut self, entries: &mut impl Extend<Entry>) -> Nanos {
        self.order.release(|run| {
            for (_, place, hits) in run.events() {
                entries.extend(hits.iter().filter(|hit| hit.rule != UNWANTED).map(|hit| Entry {
                    place: Place::of_event(place.time, self.source, place.ordinal),
                    event_type: self.wanted[hit.rule as usize].0,
                    values: hit.event(&place, &run.routed.values).row.to_vec(),
                }));
            }
        })
    }
}
