//! One source of a node: its batches in, and its events out, in order and by type.

use cep_lang::Nanos;
use cep_lang::plan::Plan;

use super::{Notice, Progress, ReorderBuffer};
use crate::batch::Batch;
use crate::events::{Events, EventsBuilder, Projection};
use crate::place::{Place, Watermark};
use crate::route::Routed;
use crate::snapshot;

/// The reorder buffer of one source. It holds each event once, however many rules take it.
#[derive(Clone)]
pub struct SourceBuffer {
    buffer: ReorderBuffer,
    /// The source's number among all.
    number: usize,
}

impl SourceBuffer {
    /// One that has had no events.
    pub fn new(number: usize, lateness: Nanos) -> SourceBuffer {
        SourceBuffer { buffer: ReorderBuffer::new(1, lateness), number }
    }

    /// Takes the next records.
    pub fn push(&mut self, batch: &Batch) -> Vec<Notice> {
        self.buffer.admit(0, Routed::unrouted(batch.clone()), |_, _| {})
    }

    /// Takes events that have their ordinals already, and that do not come before any that it has had.
    pub fn hold(&mut self, plan: &Plan, events: &[snapshot::Events]) {
        self.buffer.hold(plan, events, Vec::new());
    }

    /// Moves its clock as an event of that time would.
    pub fn tick(&mut self, time: Nanos) {
        self.buffer.tick(0, time);
    }

    /// Has events that are dated after the wall clock wait for their time.
    pub fn set_wall(&mut self, time: Nanos) {
        self.buffer.set_wall(0, time);
    }

    /// Promises that it has no more events before this time.
    pub fn set_watermark(&mut self, time: Nanos) {
        self.buffer.set_watermark(0, time);
    }

    /// Gives it another lateness. Its watermark does not go back.
    pub fn set_lateness(&mut self, lateness: Nanos) {
        self.set_watermark(self.progress().watermark);
        self.buffer.set_lateness(0, lateness);
        self.buffer.inputs[0].wall = None;
    }

    /// Advances the watermark past all buffered events.
    pub fn flush(&mut self) {
        self.buffer.flush(0);
    }

    /// There are no more records.
    pub fn end(&mut self) {
        self.buffer.end(0);
    }

    /// Whether [`SourceBuffer::end`] has been called.
    pub fn has_ended(&self) -> bool {
        self.buffer.slowest().is_none()
    }

    /// How far it has come.
    pub fn progress(&self) -> Progress {
        self.buffer.progress(0)
    }

    /// Hands over the events that nothing can precede any more, each block with the number of its projection. The
    /// projections are in the order of their types. Returns the watermark after them.
    pub fn release(&mut self, plan: &Plan, wanted: &[&Projection], mut take: impl FnMut(usize, Events)) -> Watermark {
        let mut builders = std::collections::BTreeMap::new();
        let time = self.buffer.release(|slice| {
            for table in slice.routed.unrouted.iter().flat_map(|batch| &batch.tables) {
                let Ok(at) = wanted.binary_search_by_key(&table.event_type, |wanted| wanted.event_type) else {
                    continue;
                };
                let (builder, mut rows) = (
                    builders.entry(at).or_insert_with(|| EventsBuilder::new(plan, wanted[at])),
                    table.rows_of(&slice.events),
                );
                while !rows.is_empty() {
                    let end = rows.end.min(rows.start + EventsBuilder::MOST_ROWS - builder.rows());
                    builder.extend(table, rows.start..end, |event| Place {
                        source: self.number as u32 + 1,
                        ..slice.place(event as usize)
                    });
                    if builder.rows() == EventsBuilder::MOST_ROWS {
                        take(at, builder.finish());
                    }
                    rows.start = end;
                }
            }
        });
        builders
            .into_iter()
            .filter(|(_, builder)| builder.rows() > 0)
            .for_each(|(at, mut builder)| take(at, builder.finish()));
        if self.has_ended() { Watermark { time, ..self.watermark() } } else { self.watermark() }
    }

    /// No event that it has yet to get can come before this.
    pub fn watermark(&self) -> Watermark {
        let Progress { watermark: time, records, .. } = self.progress();
        Watermark { time, source: self.number as u32 + 1, ordinal: records }
    }

    /// All that it holds.
    pub fn save(&self, plan: &Plan) -> snapshot::Source {
        self.buffer.save(plan, |_, _, _| {})
    }

    /// Under any plan. The events that wait keep the types and fields that it has, by their names.
    pub fn restore(plan: &Plan, number: usize, stored: &snapshot::Source) -> SourceBuffer {
        SourceBuffer { buffer: ReorderBuffer::restore(plan, stored, Vec::new()), number }
    }
}
