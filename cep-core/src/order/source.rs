//! One source of a node: its batches in, and its events out, in order and by type.

use cep_lang::plan::Plan;
use cep_lang::{Nanos, SECOND};

use super::{LEAST_LATENESS, Lateness, Notice, Progress, ReorderBuffer, Slice};
use crate::batch::Batch;
use crate::events::{Events, EventsBuilder, Projection};
use crate::place::{Place, RowKind, Watermark};
use crate::route::Routed;
use crate::snapshot;

/// The reorder buffer of one source. It holds each event once, however many rules take it.
#[derive(Clone)]
pub struct SourceBuffer {
    buffer: ReorderBuffer,
    /// The source's number among all.
    number: usize,
    /// The late events since the last release.
    late: Vec<Slice>,
}

/// By how much a tick moves a watermark that waits for a longer lateness, to show that its source is alive.
const CREEP: Nanos = SECOND / 1000;

impl SourceBuffer {
    /// One that has had no events.
    pub fn new(number: usize, lateness: Nanos) -> SourceBuffer {
        SourceBuffer { buffer: ReorderBuffer::new(1, lateness), number, late: Vec::new() }
    }

    /// Takes the next records. If it [repairs](SourceBuffer::set_lateness), late ones are passed on, and count as
    /// repaired from the time `floor` on.
    pub fn push(&mut self, batch: &Batch, floor: Nanos) -> Vec<Notice> {
        let is_repaired = self.buffer.inputs[0].is_repaired;
        self.buffer.admit(0, Routed::unrouted(batch.clone()), |slice, _| {
            is_repaired && first_place(self.late.push_mut(slice)).time >= floor
        })
    }

    /// Takes events that have their ordinals already, in the order of those.
    pub fn hold(&mut self, plan: &Plan, events: &[snapshot::Events]) {
        let is_repaired = self.buffer.inputs[0].is_repaired;
        self.buffer.hold(plan, (None, events), Vec::new(), |slice| self.late.extend(is_repaired.then_some(slice)));
    }

    /// Moves its clock as an event of that time would.
    pub fn tick(&mut self, time: Nanos) {
        let before = self.progress().watermark;
        self.buffer.tick(0, time);
        let input = &self.buffer.inputs[0];
        if input.delays.is_some() && !input.is_frozen && before > Nanos::MIN {
            self.set_watermark(before.saturating_add(CREEP).min(time.saturating_sub(LEAST_LATENESS)));
        }
    }

    /// Has events that are dated after the wall clock wait for their time.
    pub fn set_wall(&mut self, time: Nanos) {
        self.buffer.set_wall(0, time);
    }

    /// Promises that it has no more events before this time.
    pub fn set_watermark(&mut self, time: Nanos) {
        self.buffer.set_watermark(0, time);
    }

    /// Gives it another lateness, and says whether late events are repaired. Its watermark does not go back.
    pub fn set_lateness(&mut self, lateness: Lateness, is_repaired: bool) {
        self.set_watermark(self.progress().watermark);
        self.buffer.set_lateness(0, lateness, is_repaired);
    }

    /// Has it keep to the wall clock no longer.
    pub fn forget_wall(&mut self) {
        self.buffer.inputs[0].wall = None;
    }

    /// Has its watermark stay where it is whatever comes, or move again.
    pub fn set_frozen(&mut self, is_frozen: bool) {
        self.set_watermark(self.progress().watermark);
        self.buffer.inputs[0].is_frozen = is_frozen;
    }

    /// Whether it does stay.
    pub fn is_frozen(&self) -> bool {
        self.buffer.inputs[0].is_frozen
    }

    /// Puts other events in the place of those that wait.
    pub fn replace_waiting(&mut self, plan: &Plan, change: impl FnOnce(&mut Vec<snapshot::Events>)) {
        let (mut stored, late) = (self.save(plan), std::mem::take(&mut self.late));
        change(&mut stored.waiting);
        *self = SourceBuffer { late, ..SourceBuffer::restore(plan, self.number, &stored) };
    }

    /// Has its next record get this ordinal.
    pub fn count_from(&mut self, ordinal: u64) {
        self.buffer.inputs[0].records = ordinal;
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

    /// Hands over the late events, and then those that nothing can precede any more. Each block comes with the number
    /// of its projection, and those are in the order of their types. Returns the watermark after them.
    pub fn release(
        &mut self,
        plan: &Plan,
        wanted: &[&Projection],
        mut take: impl FnMut(usize, RowKind, Events),
    ) -> Watermark {
        let (source, mut late) = (self.number as u32 + 1, std::mem::take(&mut self.late));
        late.sort_by_key(first_place);
        gather(
            plan,
            wanted,
            source,
            |at, events| take(at, RowKind::Late, events),
            |add| late.into_iter().for_each(add),
        );
        let time = gather(
            plan,
            wanted,
            source,
            |at, events| take(at, RowKind::InOrder, events),
            |add| self.buffer.release(add),
        );
        if self.has_ended() { Watermark { time, ..self.watermark() } } else { self.watermark() }
    }

    /// No event that it has yet to get can come before this.
    pub fn watermark(&self) -> Watermark {
        let Progress { watermark: time, records, .. } = self.progress();
        Watermark { time, source: self.number as u32 + 1, ordinal: records }
    }

    /// All that it holds.
    pub fn save(&self, plan: &Plan) -> snapshot::Source {
        self.buffer.save(plan, 0, |_, _, _| {})
    }

    /// Under any plan. The events that wait keep the types and fields that it has, by their names.
    pub fn restore(plan: &Plan, number: usize, stored: &snapshot::Source) -> SourceBuffer {
        SourceBuffer { buffer: ReorderBuffer::restore(plan, stored, Vec::new()), number, late: Vec::new() }
    }
}

fn first_place(slice: &Slice) -> Place {
    slice.place(slice.events.start)
}

/// Makes blocks of the slices that `work` adds.
fn gather<T>(
    plan: &Plan,
    wanted: &[&Projection],
    source: u32,
    mut take: impl FnMut(usize, Events),
    work: impl FnOnce(&mut dyn FnMut(Slice)) -> T,
) -> T {
    let mut builders = std::collections::BTreeMap::new();
    let result = work(&mut |slice| {
        for table in slice.routed.unrouted.iter().flat_map(|batch| &batch.tables) {
            let Ok(at) = wanted.binary_search_by_key(&table.event_type, |wanted| wanted.event_type) else { continue };
            let builder = builders.entry(at).or_insert_with(|| EventsBuilder::new(plan, wanted[at]));
            let mut rows = table.rows_of(&slice.events);
            while !rows.is_empty() {
                let end = rows.end.min(rows.start + EventsBuilder::MOST_ROWS - builder.rows());
                builder.extend(table, rows.start..end, |event| Place { source, ..slice.place(event as usize) });
                if builder.rows() == EventsBuilder::MOST_ROWS {
                    take(at, builder.finish());
                }
                rows.start = end;
            }
        }
    });
    builders.into_iter().filter(|(_, builder)| builder.rows() > 0).for_each(|(at, mut it)| take(at, it.finish()));
    result
}
