//! Routed events as bytes and back, so that a host can sort more of them than fit in memory.

use cep_lang::Nanos;
use cep_lang::plan::StepSet;

use crate::key::Packed;
use crate::order::{Notice, ReorderBuffer, Slice};
use crate::route::{Hit, Routed, RoutedEvent};
use crate::snapshot::append;

/// An event's time, input and ordinal, which order it among all events.
pub type SortKey = (Nanos, u32, u64);

/// Is given each event that some rule takes.
pub type Packer<'p> = dyn FnMut(SortKey, &[u8]) + 'p;

/// A hit's rule, steps, key, hash and `may_begin`; and how many values its key and its row have. Those follow it.
type Head = (u32, StepSet, Packed, u32, bool, [u32; 2]);

/// One input on its way into a sort.
pub struct Unsorted {
    input: usize,
    /// Holds it to its lateness, if it has one.
    order: Option<ReorderBuffer>,
    records: u64,
}

impl Unsorted {
    /// `input` is its number among all.
    pub fn new(input: usize, lateness: Option<Nanos>) -> Unsorted {
        Unsorted { input, order: lateness.map(|lateness| ReorderBuffer::new(1, lateness)), records: 0 }
    }

    /// `take` is given each slice that is to be sorted, and each late one with how late it is.
    pub(crate) fn push(&mut self, routed: Routed, mut take: impl FnMut(Slice, Option<Nanos>)) -> Vec<Notice> {
        let (input, first_ordinal) = (self.input, self.records);
        self.records += u64::from(routed.records);
        let Some(order) = &mut self.order else {
            take(Slice { events: 0..routed.events.len(), routed: routed.into(), input, first_ordinal }, None);
            return Vec::new();
        };
        let notices = order.admit(0, routed, |slice, by| {
            take(Slice { input, ..slice }, Some(by));
            false
        });
        order.release(|slice| take(Slice { input, ..slice }, None));
        notices
    }

    /// Hands over the events that still wait out the lateness.
    pub(crate) fn end(self, mut take: impl FnMut(Slice)) {
        if let Some(mut order) = self.order {
            order.end(0);
            order.release(|slice| take(Slice { input: self.input, ..slice }));
        }
    }
}

pub fn pack(slice: &Slice, pack: &mut Packer) {
    let mut bytes = Vec::new();
    for (_, place, hits) in slice.events() {
        bytes.clear();
        for &Hit { rule, fits, packed, hash, may_begin, bounds: [key, row, end], .. } in hits {
            let head: Head = (rule, fits, packed, hash, may_begin, [row - key, end - row]);
            append(&head, &mut bytes);
            slice.routed.values[key as usize..end as usize].iter().for_each(|value| append(value, &mut bytes));
        }
        pack((place.time, slice.input as u32, place.ordinal), &bytes);
    }
}

impl Routed {
    /// Adds an event that this process has packed, and that is not before those that it has. It fails if the bytes
    /// were changed.
    pub fn unpack(&mut self, (time, input, ordinal): SortKey, mut bytes: &[u8]) -> Option<()> {
        let (event, first_hit) = (self.events.len() as u32, self.hits.len() as u32);
        while !bytes.is_empty() {
            let head: Head;
            (head, bytes) = postcard::take_from_bytes(bytes).ok()?;
            let ((rule, fits, packed, hash, may_begin, [key, row]), start) = (head, self.values.len() as u32);
            for _ in 0..key + row {
                let value;
                (value, bytes) = postcard::take_from_bytes(bytes).ok()?;
                self.values.push(value);
            }
            self.hits.push(Hit {
                event,
                rule,
                fits,
                packed,
                hash,
                may_begin,
                bounds: [start, start + key, start + key + row],
            });
        }
        self.events.push(RoutedEvent { time, record: event, hits: first_hit..self.hits.len() as u32 });
        self.origins.push((input, ordinal));
        self.records += 1;
        Some(())
    }
}
