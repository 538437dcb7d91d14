//! A rule's side of its gates. A key is run only while all of them are open for it. When the last
//! one opens, the key's attempts are worked out anew from its events of the last window, which holds
//! no match: that gate was shut throughout.

use std::collections::{BTreeMap, VecDeque};

use cep_lang::plan::{Shape, StepSet};
use cep_lang::{Nanos, Value};

use super::gate::{Passage, bytes_of, missing_until};
use super::inputs::KeyedEvents;
use super::rule::Gating;
use crate::detect::{Compiled, Detector, KeyedEvent};
use crate::key::{Key, KeyRef};
use crate::place::Place;
use crate::snapshot::{self, Numbering};

pub struct Logs {
    gating: Gating,
    keys: BTreeMap<Key, Log>,
    /// Each key once, with a time before which it cannot be forgotten.
    expiries: VecDeque<(Nanos, Key)>,
    /// The size of the events in the logs.
    event_bytes: usize,
}

struct Log {
    /// By gate.
    open_until: Vec<Nanos>,
    events: VecDeque<KeyedEvent>,
}

impl Log {
    fn is_open(&self, now: Nanos) -> bool {
        self.open_until.iter().all(|until| now < *until)
    }

    /// Most events come last, and those of a passage lie among a window's worth of others. `bytes` follows their size.
    fn insert(&mut self, events: impl IntoIterator<Item = KeyedEvent>, bytes: &mut usize) {
        let mut events = events.into_iter().peekable();
        let Some(first) = events.peek() else { return };
        let from = self.events.partition_point(|known| known.place < first.place);
        *bytes -= bytes_of(self.events.range(from..));
        let mut tail: Vec<_> = self.events.drain(from..).chain(events).collect();
        tail.sort_by(|one, other| one.place.cmp(&other.place));
        for event in tail {
            match self.events.back_mut().filter(|last| last.place == event.place) {
                Some(same) => same.widen(event),
                None => self.events.push_back(event),
            }
        }
        *bytes += bytes_of(self.events.range(from..));
    }
}

/// How far back the events lie on which a key's attempts depend.
fn span(compiled: Compiled) -> Nanos {
    let looks_back =
        matches!(&compiled.rule.shape, Shape::Pattern(matching) if matching.absent_before != StepSet::NONE);
    compiled.analysis.within.saturating_mul(1 + Nanos::from(looks_back))
}

impl Logs {
    pub fn new(gating: Gating) -> Logs {
        Logs { gating, keys: BTreeMap::new(), expiries: VecDeque::new(), event_bytes: 0 }
    }

    /// Takes one event, with what the gates of these numbers let through at it. Returns what the rule is to see,
    /// each with the key's attempts if they had to be worked out anew.
    pub fn admit(
        &mut self,
        compiled: Compiled,
        keyed: KeyedEvents,
        passages: &[(&Place, usize, &Passage)],
    ) -> Vec<(Key, KeyedEvent, Option<Detector>)> {
        let mut admitted = Vec::new();
        for (key, event) in keyed.0 {
            let now = event.place.time;
            let is_logged = event.fits.meets(self.gating.logged);
            if !self.keys.contains_key(&key) {
                if !is_logged {
                    continue;
                }
                self.expiries.push_back((now.saturating_add(span(compiled)), key.clone()));
            }
            let fresh = || Log { open_until: vec![Nanos::MIN; self.gating.gates], events: VecDeque::new() };
            let log = self.keys.entry(key.clone()).or_insert_with(fresh);
            let (was_open, too_old) = (log.is_open(now), now.saturating_sub(span(compiled)));
            while let Some(old) = log.events.pop_front_if(|event| event.place.time <= too_old) {
                self.event_bytes -= old.bytes();
            }
            for (_, gate, passage) in passages.iter().filter(|(.., passage)| passage.key == key) {
                log.open_until[*gate] = passage.open_until;
                log.insert(
                    passage.events[..passage.events.len().saturating_sub(1)].iter().cloned(),
                    &mut self.event_bytes,
                );
            }
            if log.is_open(now) {
                let attempts =
                    (!was_open).then(|| Detector::replay(compiled, &KeyRef::of(&key).held(), log.events.iter(), now));
                admitted.push((key, event.clone(), attempts));
            }
            self.event_bytes += if is_logged { event.bytes() } else { 0 };
            log.events.extend(is_logged.then_some(event));
        }
        admitted
    }

    /// Forgets the keys that hold nothing of use from `time` on.
    pub fn pass(&mut self, compiled: Compiled, time: Nanos) {
        while let Some((_, key)) = self.expiries.pop_front_if(|(due, _)| *due <= time) {
            let due = |log: &Log| {
                let last = log.events.back().map(|event| event.place.time.saturating_add(span(compiled)));
                log.open_until.iter().copied().chain(last).max()
            };
            match self.keys.get(&key).and_then(due) {
                Some(due) if due > time => self.expiries.push_back((due, key)),
                _ => self.event_bytes -= self.keys.remove(&key).map_or(0, |log| bytes_of(&log.events)),
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.keys.len() * (2 * size_of::<Key>() + size_of::<Log>()) + self.event_bytes
    }

    /// Drops all that it holds. Says how many keys that was, and until when the rule may lack events for that.
    pub fn shed(&mut self, compiled: Compiled, now: Nanos) -> (u64, Nanos) {
        (std::mem::replace(self, Logs::new(self.gating)).keys.len() as u64, missing_until(compiled, now))
    }

    /// Forgets some keys, which are in order.
    pub fn remove(&mut self, keys: &[Vec<Value>]) {
        self.expiries.retain(|(_, key)| keys.binary_search_by(|gone| gone[..].cmp(key)).is_err());
        keys.iter()
            .filter_map(|key| self.keys.remove(&key[..]))
            .for_each(|log| self.event_bytes -= bytes_of(&log.events));
    }

    pub fn save(&self) -> Vec<snapshot::Held> {
        let save = |(expiry, key): &(Nanos, Key)| snapshot::Held {
            key: snapshot::encode_all(key),
            expiry: *expiry,
            events: self.keys[key].events.iter().map(KeyedEvent::save).collect(),
            open_until: self.keys[key].open_until.clone(),
            ..snapshot::Held::default()
        };
        self.expiries.iter().map(save).collect()
    }

    pub fn restore(&mut self, stored: &[snapshot::Held], numbering: &Numbering) -> Option<()> {
        for held in stored {
            let key: Key = snapshot::decode_all(&held.key)?.into();
            let events =
                held.events.iter().map(|event| KeyedEvent::restore(event, numbering)).collect::<Option<_>>()?;
            self.event_bytes += bytes_of(&events);
            self.expiries.push_back((held.expiry, key.clone()));
            self.keys.insert(key, Log { open_until: held.open_until.clone(), events });
        }
        Some(())
    }
}
