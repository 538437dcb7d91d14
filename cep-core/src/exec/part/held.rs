//! The events that a gate or its rule holds for each key. They span one window.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use cep_lang::{Nanos, Value};
use foldhash::HashMap;

use super::{Passage, Passed};
use crate::detect::KeyedEvent;
use crate::key::Key;
use crate::place::Place;
use crate::snapshot::{self, Numbering};

/// What one key holds.
#[derive(Default)]
pub struct Held {
    /// By the gate that feeds it. A gate's own comes last.
    pub open_until: Vec<Nanos>,
    /// Each with whether it has been passed on.
    pub events: VecDeque<(KeyedEvent, bool)>,
    unsent: usize,
    bytes: usize,
    /// For the states at which a sub-pattern's runs wait, when the newest of them began.
    pub began: BTreeMap<usize, Nanos>,
    /// By condition: of the events that have met it, the latest time of the earlier one.
    pub met: Vec<Nanos>,
}

impl Held {
    /// Until when all its gates are open.
    pub fn open_until(&self) -> Nanos {
        self.open_until.iter().copied().min().unwrap_or(Nanos::MIN)
    }

    pub fn push(&mut self, event: KeyedEvent, is_sent: bool) {
        (self.bytes, self.unsent) = (self.bytes + event.bytes(), self.unsent + usize::from(!is_sent));
        self.events.push_back((event, is_sent));
    }

    fn count_out(&mut self, (event, is_sent): (KeyedEvent, bool)) -> (KeyedEvent, bool) {
        (self.bytes, self.unsent) = (self.bytes - event.bytes(), self.unsent - usize::from(!is_sent));
        (event, is_sent)
    }

    /// Lets go of the events up to and at a time.
    pub fn forget_through(&mut self, time: Nanos) {
        while let Some(old) = self.events.pop_front_if(|(event, _)| event.place.time <= time) {
            self.count_out(old);
        }
    }

    /// Notes until when the gates are open that some passages come from, and gives the events that those had held back.
    pub fn open<'p>(&mut self, key: &[Value], passages: &[(&Place, usize, &'p Passage)]) -> Vec<&'p KeyedEvent> {
        let mut earlier = Vec::new();
        for (place, gate, passage) in passages.iter().filter(|(.., passage)| passage.key[..] == *key) {
            if let Passed::Events { lasts, held, .. } = &passage.passed {
                let until = self.open_until.get_mut(*gate).filter(|_| *lasts > 0);
                until.into_iter().for_each(|until| *until = place.time.saturating_add(*lasts));
                earlier.extend(held);
            }
        }
        earlier
    }

    /// Puts events among its own, with rows of this width. One that it has already gains their steps.
    pub fn insert(&mut self, events: Vec<&KeyedEvent>, width: usize) {
        let Some(first) = events.iter().map(|event| &event.place).min() else { return };
        let later = self.events.split_off(self.events.partition_point(|(known, _)| known.place < *first));
        let mut all = Vec::from_iter(later.into_iter().map(|event| self.count_out(event)));
        all.extend(events.iter().map(|&event| (event.clone(), false)));
        all.sort_by(|one, other| one.0.place.cmp(&other.0.place));
        for (mut event, is_sent) in all {
            event.row.resize(width, Value::Null);
            if let Some(same) = self.events.pop_back_if(|(last, _)| last.place == event.place) {
                event.widen(self.count_out(same).0);
            }
            self.push(event, is_sent);
        }
    }

    /// The events that have not been passed on, which now count as that.
    pub fn send(&mut self) -> Vec<KeyedEvent> {
        let unsent =
            self.events.iter_mut().rev().filter(|(_, is_sent)| !is_sent).take(std::mem::take(&mut self.unsent));
        let mut sent = Vec::from_iter(unsent.map(|(event, is_sent)| (*is_sent = true, event.clone()).1));
        sent.reverse();
        sent
    }
}

/// What all keys hold.
pub struct Holdings {
    keys: HashMap<Key, Held>,
    /// Each key once, with a time before which it cannot be forgotten.
    expiries: BTreeSet<(Nanos, Key)>,
    event_bytes: usize,
    /// How long an event is kept, and how many gates each key has.
    span: Nanos,
    gates: usize,
}

impl Holdings {
    pub fn new(span: Nanos, gates: usize) -> Holdings {
        Holdings { keys: HashMap::default(), expiries: BTreeSet::new(), event_bytes: 0, span, gates }
    }

    pub fn has(&self, key: &[Value]) -> bool {
        self.keys.contains_key(key)
    }

    pub fn is_open(&self, key: &[Value], now: Nanos) -> bool {
        self.keys.get(key).is_some_and(|held| now < held.open_until())
    }

    /// Its keys, in an order that does not depend on their hashes.
    pub fn keys(&self) -> Vec<Key> {
        self.expiries.iter().map(|(_, key)| key.clone()).collect()
    }

    /// Changes what a key holds at this time.
    pub fn change<T>(&mut self, key: &Key, now: Nanos, change: impl FnOnce(&mut Held) -> T) -> T {
        let held = self.keys.entry(key.clone()).or_insert_with(|| {
            self.expiries.insert((now.saturating_add(self.span), key.clone()));
            Held { open_until: vec![Nanos::MIN; self.gates], ..Held::default() }
        });
        self.event_bytes -= held.bytes;
        held.forget_through(now.saturating_sub(self.span));
        let outcome = change(held);
        self.event_bytes += held.bytes;
        outcome
    }

    /// Forgets the keys that hold nothing of use from `time` on.
    pub fn pass(&mut self, time: Nanos) {
        while self.expiries.first().is_some_and(|(due, _)| *due <= time)
            && let Some((_, key)) = self.expiries.pop_first()
        {
            let due = |held: &Held| {
                let times = held.events.back().map(|(last, _)| &last.place.time).into_iter().chain(held.began.values());
                times.map(|time| time.saturating_add(self.span)).chain(held.open_until.iter().copied()).max()
            };
            match self.keys.get(&key).and_then(due) {
                Some(due) if due > time => _ = self.expiries.insert((due, key)),
                _ => self.event_bytes -= self.keys.remove(&key).map_or(0, |held| held.bytes),
            }
        }
    }

    pub fn count(&self) -> usize {
        self.keys.len()
    }

    /// Roughly how much memory it holds.
    pub fn bytes(&self) -> usize {
        self.keys.len() * (2 * size_of::<Key>() + size_of::<Held>()) + self.event_bytes
    }

    /// Drops all that it holds, and says how many keys that was.
    pub fn shed(&mut self) -> u64 {
        std::mem::replace(self, Holdings::new(self.span, self.gates)).keys.len() as u64
    }

    /// Forgets some keys, which are in order.
    pub fn remove(&mut self, keys: &[Vec<Value>]) {
        self.expiries.retain(|(_, key)| keys.binary_search_by(|gone| gone[..].cmp(key)).is_err());
        keys.iter().filter_map(|key| self.keys.remove(&key[..])).for_each(|held| self.event_bytes -= held.bytes);
    }

    pub fn save(&self) -> Vec<snapshot::Held> {
        let save = |(expiry, key): &(Nanos, Key)| {
            let Held { open_until, events, began, met, .. } = &self.keys[key];
            let (states, began) = began.iter().map(|(&state, &began)| (state as u32, began)).unzip();
            let events = events.iter().map(|(event, is_sent)| snapshot::Event { is_used: *is_sent, ..event.save() });
            let (key, open_until, met) = (snapshot::encode_all(key), open_until.clone(), met.clone());
            let events = events.collect();
            snapshot::Held { key, expiry: *expiry, events, open_until, states, began, met, panes: Vec::new() }
        };
        self.expiries.iter().map(save).collect()
    }

    /// Takes those stored keys that it `owns`. It must hold none of them.
    pub fn restore(
        &mut self,
        stored: &[snapshot::Held],
        numbering: &Numbering,
        owns: &dyn Fn(&[Value]) -> bool,
    ) -> Option<()> {
        for stored in stored {
            let key: Key = snapshot::decode_all(&stored.key)?.into();
            let began = stored.states.iter().zip(&stored.began).map(|(&at, &time)| Some((numbering.state(at)?, time)));
            let (open_until, began, met) =
                (stored.open_until.clone(), began.collect::<Option<_>>()?, stored.met.clone());
            let mut held = Held { open_until, began, met, ..Held::default() };
            for event in &stored.events {
                held.push(KeyedEvent::restore(event, numbering)?, event.is_used);
            }
            (held.open_until.len() == self.gates).then_some(())?;
            if owns(&key) {
                self.event_bytes += held.bytes;
                self.expiries.insert((stored.expiry, key.clone()));
                self.keys.insert(key, held);
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_stays_open_keeps_no_other() {
        let mut holdings = Holdings::new(10, 1);
        holdings.change(&[Value::Int(0)].into_iter().collect(), 0, |held| held.open_until[0] = 5000);
        for now in 1..1000 {
            holdings.pass(now);
            holdings.change(&[Value::Int(now)].into_iter().collect(), now, |_| ());
        }
        assert_eq!(holdings.count(), 11);
    }
}
