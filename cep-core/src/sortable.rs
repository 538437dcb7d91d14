//! Routed events as bytes and back, so that a host can sort more of them than fit in memory.

use cep_lang::plan::StepSet;
use cep_lang::{Nanos, Value};

use crate::key::Packed;
use crate::order::{Notice, Order, Run};
use crate::place::Place;
use crate::route::{Hit, Routed, RoutedEvent};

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
    order: Option<Order>,
    records: u64,
}

impl Unsorted {
    /// `input` is its number among all.
    pub fn new(input: usize, lateness: Option<Nanos>) -> Unsorted {
        Unsorted { input, order: lateness.map(|lateness| Order::new(1, lateness)), records: 0 }
    }

    pub(crate) fn push(
        &mut self,
        routed: Routed,
        mut late: impl FnMut(&Place, &[Hit], &[Value], Nanos),
        pack: &mut Packer,
    ) -> Vec<Notice> {
        let (input, first_ordinal) = (self.input, self.records);
        self.records += u64::from(routed.records);
        let Some(order) = &mut self.order else {
            pack_all(&Run::whole(routed, first_ordinal), input, pack);
            return Vec::new();
        };
        let notices = order.admit(0, routed, |place, hits, values, by| {
            late(&Place::of_event(place.time, input, place.ordinal), hits, values, by)
        });
        order.release(|run| pack_all(&run, input, pack));
        notices
    }

    /// Hands over the events that still wait out the lateness.
    pub fn end(self, pack: &mut Packer) {
        if let Some(mut order) = self.order {
            order.end(0);
            order.release(|run| pack_all(&run, self.input, pack));
        }
    }
}

fn pack_all(run: &Run, input: usize, pack: &mut Packer) {
    let mut bytes = Vec::new();
    for (_, place, hits) in run.events() {
        bytes.clear();
        for &Hit { rule, fits, packed, hash, may_begin, bounds: [key, row, end], .. } in hits {
            let head: Head = (rule, fits, packed, hash, may_begin, [row - key, end - row]);
            append(&head, &mut bytes);
            run.routed.values[key as usize..end as usize].iter().for_each(|value| append(value, &mut bytes));
        }
        pack((place.time, input as u32, place.ordinal), &bytes);
    }
}

fn append(item: &impl serde::Serialize, bytes: &mut Vec<u8>) {
    postcard::to_io(item, bytes).expect("the engine's types have known lengths, and a Vec grows");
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
