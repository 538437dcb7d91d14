//! One rule's state: a detector for each key that holds something.
//!
//! Keys never affect one another, so an operator can be split by key, saved, moved and merged. The
//! one exception is the rule's first event, which begins the `warmup` of all.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use cep_lang::{Nanos, Value};
use hashbrown::HashTable;
use serde::{Deserialize, Serialize};

use crate::detect::{Compiled, Detector, Due, Event, Findings, Holdings, NEVER, Turn};
use crate::key::{HeldKey, Key, Sought};
use crate::program::Program;

/// Below this many places for keys, giving back the empty ones gains nothing.
const SMALL: usize = 1024;
/// A key's memory is counted in so many bytes.
const GRAIN: usize = 16;

/// When to look at a key again, as (time, rule, slot). A timer is never taken out or put off:
/// when it rings early, it is set again.
pub type Timers = BinaryHeap<Reverse<(Nanos, u32, u32)>>;

/// What an operator works with, and where its matches go.
pub struct Bench<'b> {
    pub program: &'b Program,
    pub rule: u32,
    pub now: Nanos,
    pub timers: &'b mut Timers,
    pub findings: &'b mut Findings,
}

impl<'b> Bench<'b> {
    #[inline]
    pub fn compiled(&self) -> Compiled<'b> {
        self.program.compiled(self.rule)
    }
}

/// All that one key holds.
#[derive(Serialize, Deserialize)]
pub struct KeyState {
    pub key: HeldKey,
    pub detector: Detector,
    pub quiet_until: Nanos,
    /// When it last had an event.
    touched: Nanos,
}

/// Some or all of an operator's keys, with what they have in common.
#[derive(Serialize, Deserialize)]
pub struct Part<K = KeyState> {
    warm_from: Option<Nanos>,
    pub keys: Vec<K>,
}

/// How much an operator holds.
#[derive(Default)]
pub struct Load {
    /// The keys that have attempts or a window, or keep quiet.
    pub keys: usize,
    /// Roughly how much memory they take.
    pub bytes: usize,
    /// Some of them, each with the time of its oldest event and that of its next deadline.
    pub sample: Vec<(Key, Option<Nanos>, Option<Nanos>)>,
}

struct Slot {
    state: KeyState,
    hash: u32,
    /// The earliest timer that is set for it. It outlives the key, and serves the next one here.
    timer: Nanos,
    /// What is counted for it; 0 if the slot is free.
    grains: u32,
}

/// A table takes its buckets from the low bits of a hash, and its tags from the high ones.
#[inline]
fn widened(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[derive(Default)]
pub struct Operator {
    index: HashTable<u32>,
    slots: Vec<Slot>,
    free: Vec<u32>,
    /// When the rule's `warmup` is over, once it has begun.
    warm_from: Option<Nanos>,
    pub bytes: usize,
    /// How often `mode all` had more matches at once than the limit allows.
    pub overflows: u64,
}

impl Operator {
    pub fn event(&mut self, bench: &mut Bench, key: &[Value], event: &Event) {
        let key = Sought::of(key);
        self.begin_warmup(bench, event);
        self.event_at(bench, self.find(&key), || key, event);
    }

    /// The slot of a key that holds something.
    #[inline(always)]
    pub fn find(&self, key: &Sought) -> Option<u32> {
        self.index.find(widened(key.hash), |&at| key.is(&self.slots[at as usize].state.key)).copied()
    }

    /// Takes an event whose key has been looked for.
    #[inline(always)]
    pub fn event_at<'k>(
        &mut self,
        bench: &mut Bench,
        found: Option<u32>,
        key: impl FnOnce() -> Sought<'k>,
        event: &Event,
    ) {
        let Some(at) = found.or_else(|| self.admit(bench, key(), event)) else { return };
        let KeyState { key, detector, touched, .. } = &mut self.slots[at as usize].state;
        let (program, rule) = (bench.program, bench.rule);
        *touched = bench.now;
        match detector.glance(program.shortcut(rule), || (program.compiled(rule), key), event) {
            Ok(holdings) => self.book(bench, at, holdings),
            Err(due) => self.act(bench, at, Some(event), due),
        }
    }

    /// Gives a slot to a key that has none, if the event matters to it.
    #[inline(always)]
    fn admit(&mut self, bench: &Bench, key: Sought, event: &Event) -> Option<u32> {
        self.begin_warmup(bench, event);
        event.fits.meets(Detector::beginnings(bench.compiled().rule)).then(|| self.begin(bench.compiled(), key))
    }

    #[inline(always)]
    fn begin_warmup(&mut self, bench: &Bench, event: &Event) {
        if let Some(warmup) = bench.compiled().rule.warmup.filter(|_| !event.fits.is_empty()) {
            self.warm_from.get_or_insert(bench.now.saturating_add(warmup));
        }
    }

    /// Gives a key other attempts. Its `suppress` goes on.
    pub fn replace(&mut self, bench: &mut Bench, key: &[Value], detector: Detector) {
        let key = Sought::of(key);
        let at = self.find(&key).unwrap_or_else(|| self.begin(bench.compiled(), key));
        self.slots[at as usize].state.detector = detector;
        self.settle(bench, at);
    }

    /// The detector of a key that holds something.
    pub fn detector(&self, key: &[Value]) -> Option<&Detector> {
        Some(&self.slots[self.find(&Sought::of(key))? as usize].state.detector)
    }

    /// The key that a timer which rings at `now` is for.
    pub fn key_to_wake(&self, at: u32, now: Nanos) -> Option<Key> {
        self.slots
            .get(at as usize)
            .filter(|slot| slot.timer == now && slot.grains > 0)
            .map(|slot| slot.state.key.to_key())
    }

    /// Answers a timer that rings at `bench.now`.
    #[inline]
    pub fn wake(&mut self, bench: &mut Bench, at: u32) {
        let Some(slot) = self.slots.get_mut(at as usize).filter(|slot| slot.timer == bench.now) else { return };
        slot.timer = NEVER;
        if slot.grains == 0 {
            return;
        }
        match slot.state.detector.next_wake(bench.compiled()).is_some_and(|wake| wake <= bench.now) {
            true => self.act(bench, at, None, Due::Everything),
            false => self.settle(bench, at),
        }
    }

    #[inline(never)]
    fn act(&mut self, bench: &mut Bench, at: u32, event: Option<&Event>, due: Due) {
        let KeyState { key, detector, quiet_until, .. } = &mut self.slots[at as usize].state;
        let parts = bench.compiled().layout.reads_key.then(|| key.to_key());
        let mut turn = Turn {
            compiled: bench.compiled(),
            held: key,
            key: parts.as_deref().unwrap_or_default(),
            now: bench.now,
            quiet_until,
            warm_from: self.warm_from.unwrap_or(Nanos::MIN),
            findings: bench.findings,
            reported: 0,
            overflowed: false,
        };
        detector.finish(&mut turn, event, due);
        self.overflows += u64::from(turn.overflowed);
        self.settle(bench, at);
    }

    /// A free slot keeps its empty detector, whose room the next key is glad of.
    fn begin(&mut self, compiled: Compiled, key: Sought) -> u32 {
        let (hash, key) = (key.hash, key.held());
        let Some(at) = self.free.pop() else {
            let state = KeyState { key, detector: Detector::new(compiled), quiet_until: Nanos::MIN, touched: 0 };
            return self.insert(hash, state);
        };
        let slot = &mut self.slots[at as usize];
        (slot.state.key, slot.state.quiet_until, slot.hash) = (key, Nanos::MIN, hash);
        slot.state.detector.renew(compiled);
        self.enter(hash, at)
    }

    fn insert(&mut self, hash: u32, state: KeyState) -> u32 {
        self.slots.push(Slot { state, hash, timer: NEVER, grains: 0 });
        self.enter(hash, self.slots.len() as u32 - 1)
    }

    fn enter(&mut self, hash: u32, at: u32) -> u32 {
        self.index.insert_unique(widened(hash), at, |&at| widened(self.slots[at as usize].hash));
        at
    }

    fn settle(&mut self, bench: &mut Bench, at: u32) {
        let detector = &self.slots[at as usize].state.detector;
        self.book(bench, at, Holdings { wake: detector.next_wake(bench.compiled()), bytes: detector.bytes() });
    }

    /// Counts what a key now holds and sets its timer, or frees it if it holds nothing.
    #[inline(always)]
    fn book(&mut self, bench: &mut Bench, at: u32, Holdings { wake, bytes }: Holdings) {
        let Slot { state, hash, timer, grains } = &mut self.slots[at as usize];
        self.bytes -= std::mem::take(grains) as usize * GRAIN;
        let Some(wake) = wake.or((state.quiet_until > bench.now).then_some(state.quiet_until)) else {
            if let Ok(entry) = self.index.find_entry(widened(*hash), |&known| known == at) {
                entry.remove();
            }
            return self.free.push(at);
        };
        let bytes = size_of::<Slot>() + state.key.heap_bytes() + bytes;
        *grains = bytes.div_ceil(GRAIN).try_into().unwrap_or(u32::MAX);
        self.bytes += *grains as usize * GRAIN;
        if wake < *timer {
            *timer = wake;
            bench.timers.push(Reverse((wake, bench.rule, at)));
        }
    }

    /// Gives back the room of a burst of keys that has passed.
    #[inline]
    pub fn compact(&mut self, bench: &mut Bench) {
        if self.slots.len() > SMALL && self.index.len() < self.slots.len() / 8 {
            self.rebuild(bench, Vec::new());
        }
    }

    /// All that it holds, in the order of the keys.
    pub fn state(&self) -> Part<&KeyState> {
        let mut keys: Vec<_> = self.slots.iter().filter(|slot| slot.grains > 0).map(|slot| &slot.state).collect();
        keys.sort_by_cached_key(|state| state.key.to_key());
        Part { warm_from: self.warm_from, keys }
    }

    /// How much it holds, with a sample of at most so many keys.
    pub fn load(&self, compiled: Compiled, most: usize) -> Load {
        let held = self.index.iter().take(most).map(|&at| &self.slots[at as usize].state);
        let mut sample: Vec<_> = held
            .map(|state| (state.key.to_key(), state.detector.oldest(), state.detector.next_wake(compiled)))
            .collect();
        sample.sort();
        Load { keys: self.index.len(), bytes: self.bytes, sample }
    }

    /// Takes out the keys that `leaves` picks.
    pub fn split(&mut self, bench: &mut Bench, leaves: impl Fn(&[Value]) -> bool) -> Part {
        let (keys, staying) = self.take_all().partition(|state| leaves(&state.key.to_key()));
        self.rebuild(bench, staying);
        Part { warm_from: self.warm_from, keys }
    }

    /// Takes in keys that it does not hold.
    pub fn merge(&mut self, bench: &mut Bench, arriving: Part) {
        self.warm_from = self.warm_from.into_iter().chain(arriving.warm_from).min();
        self.rebuild(bench, arriving.keys);
    }

    fn rebuild(&mut self, bench: &mut Bench, more: Vec<KeyState>) {
        for state in self.take_all().chain(more) {
            let at = self.insert(state.key.hash(), state);
            self.settle(bench, at);
        }
    }

    fn take_all(&mut self) -> impl Iterator<Item = KeyState> + use<> {
        let emptied = Operator { warm_from: self.warm_from, overflows: self.overflows, ..Operator::default() };
        std::mem::replace(self, emptied).slots.into_iter().filter(|slot| slot.grains > 0).map(|slot| slot.state)
    }

    /// Gives up what began in the oldest eighth of the time that it covers, and counts that.
    pub fn shed_oldest(&mut self, bench: &mut Bench) -> u64 {
        let began = |state: &KeyState| state.detector.oldest().unwrap_or(state.touched);
        let oldest =
            self.slots.iter().filter(|slot| slot.grains > 0).map(|slot| began(&slot.state)).min().unwrap_or(bench.now);
        let cutoff = oldest.saturating_add((bench.now.abs_diff(oldest) / 8) as Nanos);
        let mut dropped = 0;
        for at in 0..self.slots.len() {
            let Slot { state, grains: 1.., .. } = &mut self.slots[at] else { continue };
            if state.detector.oldest().is_some() {
                dropped += state.detector.shed(bench.compiled(), cutoff);
            } else if state.touched <= cutoff {
                // All that it remembers is a `suppress`, a leading `not` or that it was seen.
                (state.detector, state.quiet_until) = (Detector::new(bench.compiled()), Nanos::MIN);
                dropped += 1;
            }
            self.settle(bench, at as u32);
        }
        dropped
    }
}
