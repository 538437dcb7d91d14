//! The events that a key holds, each once, with only the values that are read later.

use cep_lang::plan::StepSet;
use cep_lang::{Nanos, Value};

use super::{Compiled, Event};
use crate::place::Place;
use crate::ring::Ring;
use crate::snapshot;
use crate::witness::Witness;

pub struct Retained {
    pub place: Place,
    pub fits: StepSet,
    /// It began an attempt, which has not been reported.
    pub opens: bool,
    /// A run took it that began earlier.
    pub continues: bool,
    /// `chronicle` has used it up.
    pub used: bool,
}

#[derive(Default)]
pub struct RetainedEvents {
    pub ring: Ring<Retained>,
    /// The rows of `ring`, end to end, after so many values that are no longer needed.
    values: Vec<Value>,
    gone: usize,
    width: usize,
    heap_bytes: usize,
}

impl RetainedEvents {
    pub fn save(&self) -> Vec<snapshot::Event> {
        let event = |(number, event): (u64, &Retained)| snapshot::Event {
            opens: event.opens,
            continues: event.continues,
            is_used: event.used,
            ..snapshot::Event::new(&event.place, event.fits.bits(), self.row(number))
        };
        self.ring.numbers().zip(self.ring.iter()).map(event).collect()
    }

    #[inline(always)]
    pub fn push(&mut self, event: &Event, width: usize) -> &mut Retained {
        self.width = width;
        for value in &event.row[..width] {
            self.heap_bytes += value.heap_bytes();
            self.values.push(value.clone());
        }
        let number = self.ring.push(Retained {
            place: event.place.clone(),
            fits: event.fits,
            opens: false,
            continues: false,
            used: false,
        });
        &mut self.ring[number]
    }

    #[inline]
    pub fn value(&self, event: u64, slot: usize) -> &Value {
        &self.row(event)[slot]
    }

    /// A kept event as `step` took it, in a program that keeps events.
    pub fn witness(&self, compiled: Compiled, event: u64, step: usize) -> Witness {
        let values = self.value(event, compiled.layout.witnesses[step]).clone();
        Witness {
            step,
            event_type: compiled.rule.steps[step].event_type,
            place: self.ring[event].place.clone(),
            values,
        }
    }

    #[inline(always)]
    pub fn row(&self, event: u64) -> &[Value] {
        &self.values[self.gone + (event - self.ring.numbers().start) as usize * self.width..][..self.width]
    }

    /// See `Operator::fetch`.
    #[inline]
    pub fn fetch(&self) -> u64 {
        let times = [self.ring.front(), self.ring.back()].map(|event| event.map_or(0, |event| event.place.time));
        let values = [self.values.get(self.gone), self.values.last()].map(|value| value.is_some_and(Value::is_null));
        (times[0] ^ times[1]).cast_unsigned() ^ u64::from(values[0] ^ values[1])
    }

    #[inline]
    pub fn first_time(&self) -> Option<Nanos> {
        self.ring.front().map(|event| event.place.time)
    }

    #[inline(always)]
    pub fn pop_front(&mut self) {
        self.ring.pop_front();
        if self.heap_bytes > 0 {
            self.values[self.gone..][..self.width]
                .iter_mut()
                .for_each(|value| self.heap_bytes -= std::mem::take(value).heap_bytes());
        }
        self.gone += self.width;
        if 2 * self.gone > self.values.len() {
            self.let_go(self.gone);
        }
    }

    pub fn clear(&mut self) {
        self.ring.clear();
        self.let_go(self.values.len());
        self.heap_bytes = 0;
    }

    /// Keeps a burst from holding its memory for good.
    fn let_go(&mut self, count: usize) {
        self.values.drain(..count);
        self.values.shrink_to(32.max(8 * self.values.len()));
        self.gone = 0;
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.ring.len() * size_of::<Retained>() + (self.values.len() - self.gone) * size_of::<Value>() + self.heap_bytes
    }
}
