//! A sub-pattern that every match of its rule contains, as a gate for its steps' events.
//!
//! While the sub-pattern has not occurred for a key, the rule cannot match it, so the gate holds the
//! key's events back. When it occurs, they are let through with all that follow for a while. The gate
//! asks less than the rule does: to open too often is harmless, since the rule itself still decides.

use std::collections::{BTreeMap, VecDeque};

use cep_lang::plan::{Nfa, StepSet, Target};
use cep_lang::{Nanos, Value};
use serde::{Deserialize, Serialize};

use super::inputs::{Inputs, KeyedEvents};
use super::stage::{Output, Product};
use super::sub_pattern::{Evidence, SubPattern};
use crate::detect::{Compiled, KeyedEvent};
use crate::key::Key;
use crate::program::Program;
use crate::snapshot::{self, Numbering};

/// What a gate lets through for one key at one event. Its serde encoding is part of the stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Passage {
    pub(super) key: Key,
    pub(super) open_until: Nanos,
    /// The events held back so far, then the one at hand.
    pub(super) events: Vec<KeyedEvent>,
}

impl Passage {
    pub(crate) fn key(&self) -> &[Value] {
        &self.key
    }
}

/// The state of a gate.
#[derive(Default)]
pub struct Gate {
    keys: BTreeMap<Key, Held>,
    /// Each key once, with a time before which it cannot be forgotten.
    expiries: VecDeque<(Nanos, Key)>,
    /// The size of the events that are held back, or kept as evidence.
    event_bytes: usize,
}

struct Held {
    /// For the states at which runs wait, when the newest of them began.
    began: BTreeMap<usize, Nanos>,
    events: VecDeque<KeyedEvent>,
    open_until: Nanos,
    last: Nanos,
    evidence: Evidence,
}

/// Until when a rule may lack events if all that its gates know is dropped at `now`.
pub(super) fn missing_until(compiled: Compiled, now: Nanos) -> Nanos {
    now.saturating_add(compiled.analysis.reach).saturating_add(compiled.analysis.within)
}

pub(super) fn bytes_of<'e>(events: impl IntoIterator<Item = &'e KeyedEvent>) -> usize {
    events.into_iter().map(KeyedEvent::bytes).sum()
}

impl Gate {
    /// Takes events for the sub-pattern `part` of a rule, none of which is after the watermark. Gives what it lets
    /// through, each time with the place and the id of the event at hand.
    pub fn run(
        &mut self,
        (program, rule): (&Program, usize),
        part: &SubPattern,
        inputs: Inputs,
        watermark: Nanos,
    ) -> Vec<Output> {
        let (compiled, mut passed) = (program.compiled(rule as u32), Vec::new());
        inputs.for_each(|input| {
            let ((place, id), keyed) = (input.cause, KeyedEvents::of(input.cause.0, input.hits, input.values));
            let passages = self.event(compiled, part, keyed);
            passed.extend((!passages.is_empty()).then(|| Output {
                place: place.clone(),
                id,
                product: Product::Passed(passages),
            }));
        });
        self.pass(compiled.analysis.within, watermark);
        passed
    }

    fn event(
        &mut self,
        compiled @ Compiled { analysis, .. }: Compiled,
        part: &SubPattern,
        keyed: KeyedEvents,
    ) -> Vec<Passage> {
        let mut passages = Vec::new();
        for (key, seen) in keyed.0 {
            let now = seen.place.time;
            if !self.keys.contains_key(&key) {
                if !seen.fits.meets(part.nfa.states[Nfa::START].awaited) {
                    continue;
                }
                self.expiries.push_back((now.saturating_add(analysis.within), key.clone()));
            }
            let fresh = || Held {
                began: BTreeMap::new(),
                events: VecDeque::new(),
                open_until: Nanos::MIN,
                last: now,
                evidence: Evidence::default(),
            };
            let held = self.keys.entry(key.clone()).or_insert_with(fresh);
            let too_old = now.saturating_sub(analysis.within);
            while let Some(old) = held.events.pop_front_if(|event| event.place.time <= too_old) {
                self.event_bytes -= old.bytes();
            }
            if let Some(completes) = held.advance(&part.nfa, seen.fits, now, too_old) {
                let is_met = part.weigh((compiled, &key), &seen, too_old, (&mut held.evidence, &mut self.event_bytes));
                if completes && is_met {
                    // When it shuts, all attempts that got this far have been over for a whole window.
                    held.open_until = now.saturating_add(analysis.reach).saturating_add(analysis.within);
                }
                held.last = now;
                self.event_bytes += seen.bytes();
                held.events.push_back(seen);
                if now < held.open_until {
                    self.event_bytes -= bytes_of(&held.events);
                    passages.push(Passage {
                        key,
                        open_until: held.open_until,
                        events: held.events.drain(..).collect(),
                    });
                }
            }
        }
        passages
    }

    /// Forgets the keys that hold nothing of use from `time` on.
    fn pass(&mut self, within: Nanos, time: Nanos) {
        while let Some((_, key)) = self.expiries.pop_front_if(|(due, _)| *due <= time) {
            match self.keys.get(&key).map(|held| held.last.saturating_add(within).max(held.open_until)) {
                Some(due) if due > time => self.expiries.push_back((due, key)),
                _ => self.event_bytes -= self.keys.remove(&key).map_or(0, |held| held.bytes()),
            }
        }
    }

    /// Roughly how much memory it holds.
    pub fn bytes(&self) -> usize {
        self.keys.len() * (2 * size_of::<Key>() + size_of::<Held>()) + self.event_bytes
    }

    /// Drops all that it holds. Says how many keys that was, and until when its rule may lack events for that.
    pub fn shed(&mut self, program: &Program, rule: usize) -> (u64, Nanos) {
        let keys = std::mem::take(self).keys;
        let now = keys.values().map(|held| held.last).max().unwrap_or(Nanos::MIN);
        (keys.len() as u64, missing_until(program.compiled(rule as u32), now))
    }

    /// Its section.
    pub fn save(&self, program: &Program, rule: usize, part: &Nfa) -> snapshot::Rule {
        let save = |(expiry, key): &(Nanos, Key)| {
            let Held { began, events, open_until, last, evidence } = &self.keys[key];
            let (states, began) = began.iter().map(|(&state, &began)| (state as u32, began)).unzip();
            let (key, events) = (snapshot::encode_all(key), events.iter().map(KeyedEvent::save).collect());
            let (partners, met) = (evidence.partners.iter().map(KeyedEvent::save).collect(), evidence.met.clone());
            snapshot::Held {
                key,
                expiry: *expiry,
                events,
                open_until: vec![*open_until],
                states,
                began,
                last: *last,
                partners,
                met,
            }
        };
        let section = snapshot::Rule::of(&program.plan, &program.plan.rules[rule], Some(part));
        snapshot::Rule { held: self.expiries.iter().map(save).collect(), ..section }
    }

    /// Forgets some keys, which are in order.
    pub fn remove(&mut self, keys: &[Vec<Value>]) {
        self.expiries.retain(|(_, key)| keys.binary_search_by(|gone| gone[..].cmp(key)).is_err());
        keys.iter().filter_map(|key| self.keys.remove(&key[..])).for_each(|it| self.event_bytes -= it.bytes());
    }

    /// Takes the keys of a section. It must hold none of them.
    pub fn restore(&mut self, program: &Program, rule: usize, part: &Nfa, stored: &snapshot::Rule) -> Option<()> {
        let numbering = Numbering::between(stored, &Gate::default().save(program, rule, part))?;
        for held in &stored.held {
            let key: Key = snapshot::decode_all(&held.key)?.into();
            let began =
                held.states.iter().zip(&held.began).map(|(&state, &began)| Some((numbering.state(state)?, began)));
            let restored = |events: &[snapshot::Event]| {
                events.iter().map(|event| KeyedEvent::restore(event, &numbering)).collect::<Option<VecDeque<_>>>()
            };
            let held_now = Held {
                began: began.collect::<Option<_>>()?,
                events: restored(&held.events)?,
                open_until: *held.open_until.first()?,
                last: held.last,
                evidence: Evidence { partners: restored(&held.partners)?, met: held.met.clone() },
            };
            self.event_bytes += held_now.bytes();
            self.expiries.push_back((held.expiry, key.clone()));
            self.keys.insert(key, held_now);
        }
        Some(())
    }
}

impl Held {
    fn bytes(&self) -> usize {
        bytes_of(self.events.iter().chain(&self.evidence.partners))
    }

    /// If some run can take the event, says whether one is complete with it.
    fn advance(&mut self, part: &Nfa, fits: StepSet, now: Nanos, too_old: Nanos) -> Option<bool> {
        self.began.retain(|_, began| *began > too_old);
        let (waiting, mut completes): (Vec<_>, _) =
            (self.began.iter().map(|(state, began)| (*state, *began)).collect(), None);
        for (state, began) in waiting.into_iter().chain([(Nfa::START, now)]) {
            for edge in part.states[state].edges.iter().filter(|edge| fits.has(edge.step)) {
                let Target::State(target) = edge.target else {
                    completes = Some(true);
                    continue;
                };
                let newest = self.began.entry(target).or_insert(began);
                *newest = began.max(*newest);
                completes = completes.max(Some(part.states[target].closes));
            }
        }
        completes
    }
}
