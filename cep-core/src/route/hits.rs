//! What routing makes of a batch.

use std::ops::Range;

use cep_lang::plan::StepSet;
use cep_lang::{Nanos, Value};

use crate::batch::Batch;
use crate::detect::{Event, KeyedEvent};
use crate::key::{KeyRef, Packed};
use crate::place::Place;

/// A run of an input's records, ready to be put in order.
#[derive(Default)]
pub struct Routed {
    pub(crate) records: u32,
    pub(crate) events: Vec<RoutedEvent>,
    pub(crate) hits: Vec<Hit>,
    pub(crate) values: Vec<Value>,
    /// For each time that an event's key was null, the rule.
    pub(crate) null_keys: Vec<u32>,
    /// If its events were sorted out of whole inputs, each one's input and ordinal.
    pub(crate) origins: Vec<(u32, u64)>,
    /// The events, in place of their hits, which are made only once they are released. All count as having some.
    pub(crate) unrouted: Option<Batch>,
}

pub(crate) struct RoutedEvent {
    pub time: Nanos,
    pub record: u32,
    pub hits: Range<u32>,
}

/// One event, as one key of one rule sees it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Hit {
    /// Which of the batch's events it is.
    pub event: u32,
    pub rule: u32,
    pub fits: StepSet,
    pub packed: Packed,
    /// Where in `values` its key begins if it is not packed, where its row does, and where that ends.
    pub bounds: [u32; 3],
    /// Of its key.
    pub hash: u32,
    /// Whether it matters even if its key holds nothing.
    pub may_begin: bool,
}

impl Hit {
    /// Adds its values to `values`.
    pub fn of(rule: u32, key: &[Value], event: &KeyedEvent, values: &mut Vec<Value>) -> Hit {
        let (KeyRef { hash, packed, .. }, start) = (KeyRef::of(key), values.len());
        values.extend(key.iter().chain(&event.row).cloned());
        let bounds = [start, start + key.len(), values.len()].map(|at| at as u32);
        Hit { event: 0, rule, fits: event.fits, packed, bounds, hash, may_begin: true }
    }

    #[inline(always)]
    pub fn key<'v>(&self, values: &'v [Value]) -> KeyRef<'v> {
        let is_packed = self.packed != Packed::UNPACKED;
        let parts = if is_packed { &[] } else { &values[self.bounds[0] as usize..self.bounds[1] as usize] };
        KeyRef { hash: self.hash, packed: self.packed, parts }
    }

    #[inline(always)]
    pub fn event<'v>(&self, place: &'v Place, values: &'v [Value]) -> Event<'v> {
        Event { place, fits: self.fits, row: &values[self.bounds[1] as usize..self.bounds[2] as usize] }
    }

    #[inline]
    fn order(&self) -> u64 {
        u64::from(self.event) << 32 | u64::from(self.rule)
    }

    /// Adds what other steps saw of the same event.
    fn widen(&mut self, other: &Hit, values: &mut [Value]) {
        (self.fits, self.may_begin) = (self.fits | other.fits, self.may_begin || other.may_begin);
        for (own, other) in (self.bounds[1] as usize..).zip(other.bounds[1] as usize..other.bounds[2] as usize) {
            if values[own].is_null() {
                values.swap(own, other);
            }
        }
    }
}

impl Routed {
    /// The events of a batch, with hits on them in any order.
    pub(crate) fn new(batch: &Batch, mut hits: Vec<Hit>, mut values: Vec<Value>) -> Routed {
        let is_tidy = |hits: &[Hit]| hits.is_sorted_by(|one, next| one.order() < next.order());
        if !is_tidy(&hits) {
            hits.sort_by_key(Hit::order);
            if !is_tidy(&hits) {
                hits = joined(&hits, &mut values);
            }
        }
        let event = |&(time, record)| RoutedEvent { time, record, hits: 0..0 };
        let (mut events, mut first): (Vec<_>, _) = (batch.events.iter().map(event).collect(), (0, 0));
        for (hit, at) in hits.iter().zip(0..) {
            first = if first.0 == hit.event { first } else { (hit.event, at) };
            events[hit.event as usize].hits = first.1..at + 1;
        }
        Routed { records: batch.records, events, hits, values, ..Routed::default() }
    }

    pub(crate) fn unrouted(batch: Batch) -> Routed {
        let events = batch.events.iter().map(|&(time, record)| RoutedEvent { time, record, hits: 0..1 }).collect();
        Routed { records: batch.records, events, unrouted: Some(batch), ..Routed::default() }
    }

    /// Roughly how much memory it holds.
    pub fn bytes(&self) -> usize {
        let heap: usize =
            self.values.iter().map(Value::heap_bytes).chain(self.unrouted.as_ref().map(Batch::bytes)).sum();
        size_of_val(&self.events[..]) + size_of_val(&self.hits[..]) + size_of_val(&self.values[..]) + heap
    }

    /// The times of the events that some rule takes, as they were read.
    pub fn times(&self) -> impl Iterator<Item = Nanos> {
        self.events.iter().filter(|event| !event.hits.is_empty()).map(|event| event.time)
    }

    #[inline]
    pub(crate) fn hits_of(&self, event: &RoutedEvent) -> &[Hit] {
        &self.hits[event.hits.start as usize..event.hits.end as usize]
    }
}

/// Makes one hit of those that an event has on the same key of the same rule.
fn joined(hits: &[Hit], values: &mut [Value]) -> Vec<Hit> {
    let mut joined = Vec::with_capacity(hits.len());
    hits.chunk_by(|one, other| one.order() == other.order()).for_each(|same| join(same.iter(), values, &mut joined));
    joined
}

/// Adds one hit for each key among some that one event has on one rule.
pub fn join<'h>(hits: impl ExactSizeIterator<Item = &'h Hit>, values: &mut [Value], joined: &mut Vec<Hit>) {
    // A list may give an event thousands of keys.
    let (first, is_many, mut by_hash) = (joined.len(), hits.len() > 8, foldhash::HashMap::<u32, usize>::default());
    for hit in hits {
        let is_same = |known: &&mut Hit| known.packed == hit.packed && known.key(values).parts == hit.key(values).parts;
        let from = if is_many { *by_hash.entry(hit.hash).or_insert(joined.len()) } else { first };
        match joined[from..].iter_mut().find(is_same) {
            Some(known) => known.widen(hit, values),
            None => joined.push(*hit),
        }
    }
}
