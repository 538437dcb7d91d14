//! One rule's state: a detector for each key that holds something.
//!
//! Keys never affect one another, so an operator can be split by key, saved, moved and merged. The
//! one exception is the rule's first event, which begins the `warmup` of all.

mod loss;
mod memory;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use cep_lang::plan::StepSet;
use cep_lang::{Nanos, Value};
use hashbrown::HashTable;

use crate::detect::{Compiled, Detector, DetectorContext, Event, Findings, Holdings, SlowPath};
use crate::eval::accumulator::Accumulator;
use crate::key::{Key, KeyRef, OwnedKey};
use crate::place::NEVER;
use crate::program::Program;
use crate::snapshot::{self, Numbering};
use loss::{Doubt, Losses};

/// Below this many places for keys, giving back the empty ones gains nothing.
const SMALL: usize = 1024;
/// A key's memory is counted in so many bytes.
const GRAIN: usize = 16;

/// When to look at a key again, as (time, rule, slot). A timer is never taken out or put off:
/// when it rings early, it is set again.
pub type Timers = BinaryHeap<Reverse<(Nanos, u32, u32)>>;

/// What an operator works with, and where its matches go.
pub struct OperatorContext<'b> {
    pub program: &'b Program,
    pub rule: u32,
    pub now: Nanos,
    /// See `Task::ended_at`.
    pub ended_at: Nanos,
    pub timers: &'b mut Timers,
    pub findings: &'b mut Findings,
}

impl<'b> OperatorContext<'b> {
    #[inline]
    pub fn compiled(&self) -> Compiled<'b> {
        self.program.compiled(self.rule)
    }
}

/// All that one key holds.
pub struct KeyState {
    pub key: OwnedKey,
    pub detector: Detector,
    pub quiet_until: Nanos,
    /// When it last had an event.
    touched: Nanos,
}

/// Some or all of an operator's keys, with what they have in common.
pub struct Part {
    warm_from: Option<Nanos>,
    keys: Vec<KeyState>,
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
    pub warm_from: Option<Nanos>,
    pub bytes: usize,
    /// Absent unless some of its keys are unsure.
    losses: Option<Box<Losses>>,
    /// The last time at which any of them was.
    pub unsure_until: Option<Nanos>,
    /// What it has given up since this was last taken.
    pub given_up: Option<GivenUp>,
}

/// What an operator has given up at a limit.
#[derive(Default)]
pub struct GivenUp {
    /// Keys that were dropped, and matches that were withheld.
    pub dropped: u64,
    /// How often `mode all` had more matches at once than the limit allows.
    pub overflows: u64,
    /// Until when matches may be missing, if that has changed.
    pub missing_until: Option<Nanos>,
}

impl Operator {
    pub fn event(&mut self, context: &mut OperatorContext, key: &[Value], event: &Event) {
        let key = KeyRef::of(key);
        self.begin_warmup(context, event);
        self.event_at(context, self.find(&key), || key, event);
    }

    /// The slot of a key that holds something.
    #[inline(always)]
    pub fn find(&self, key: &KeyRef) -> Option<u32> {
        self.index.find(widened(key.hash), |&at| key.is(&self.slots[at as usize].state.key)).copied()
    }

    /// Reads the beginning of what a key holds, so that the processor has it at hand. Gives a number to keep it from being skipped.
    #[inline]
    pub fn fetch(&self, at: u32, is_deep: bool) -> u64 {
        self.slots[at as usize].state.detector.fetch(is_deep)
    }

    /// Takes an event whose key has been looked for.
    #[inline(always)]
    pub fn event_at<'k>(
        &mut self,
        context: &mut OperatorContext,
        found: Option<u32>,
        key: impl FnOnce() -> KeyRef<'k>,
        event: &Event,
    ) {
        let Some(at) = found.or_else(|| self.admit(context, key(), event)) else { return };
        if self.losses.is_some() {
            return self.act_after_loss(context, at, Some(event));
        }
        let KeyState { key, detector, touched, .. } = &mut self.slots[at as usize].state;
        let (program, rule) = (context.program, context.rule);
        *touched = context.now;
        match detector.try_fast(program.fast_path(rule), || (program.compiled(rule), key), event) {
            Ok(holdings) => self.book(context, at, holdings),
            Err(rest) => self.act(context, at, Some(event), rest, None),
        }
    }

    /// Gives a slot to a key that has none, if the event matters to it.
    #[inline(always)]
    fn admit(&mut self, context: &OperatorContext, key: KeyRef, event: &Event) -> Option<u32> {
        self.begin_warmup(context, event);
        event.fits.meets(Detector::beginnings(context.compiled().rule)).then(|| self.begin(context.compiled(), key))
    }

    #[inline(always)]
    fn begin_warmup(&mut self, context: &OperatorContext, event: &Event) {
        if let Some(warmup) = context.compiled().rule.warmup.filter(|_| !event.fits.is_empty()) {
            self.begin_warmup_unless_begun(context, warmup);
        }
    }

    fn begin_warmup_unless_begun(&mut self, context: &OperatorContext, warmup: Nanos) {
        if self.warm_from.is_none() {
            let warm_from = *self.warm_from.insert(context.now.saturating_add(warmup));
            // The event that would have begun it may be among those that are missing.
            if self.losses.as_ref().is_some_and(|losses| losses.has_lost_all()) {
                self.lose(context, |losses| losses.lose_all(warm_from));
            }
        }
    }

    /// Gives a key other attempts. Its `suppress` goes on.
    pub fn replace(&mut self, context: &mut OperatorContext, key: &[Value], detector: Detector) {
        let key = KeyRef::of(key);
        let at = self.find(&key).unwrap_or_else(|| self.begin(context.compiled(), key));
        self.slots[at as usize].state.detector = detector;
        self.settle(context, at);
    }

    /// Fills a key's periodic window, right before its end, with aggregates that were merged elsewhere.
    pub fn fill(&mut self, context: &mut OperatorContext, key: &[Value], first: &Event, merged: Vec<Accumulator>) {
        let key = KeyRef::of(key);
        let at = self.find(&key).unwrap_or_else(|| self.begin(context.compiled(), key));
        if let KeyState { detector: Detector::Window(window), touched, .. } = &mut self.slots[at as usize].state {
            *touched = context.now;
            window.fill(context.now, first, merged);
        }
        self.settle(context, at);
    }

    /// The detector of a key that holds something.
    pub fn detector(&self, key: &[Value]) -> Option<&Detector> {
        Some(&self.slots[self.find(&KeyRef::of(key))? as usize].state.detector)
    }

    /// The key that a timer which rings at `now` is for.
    pub fn key_to_wake(&self, at: u32, now: Nanos) -> Option<Key> {
        self.slots
            .get(at as usize)
            .filter(|slot| slot.timer == now && slot.grains > 0)
            .map(|slot| slot.state.key.to_key())
    }

    /// Answers a timer that rings at `context.now`.
    #[inline]
    pub fn wake(&mut self, context: &mut OperatorContext, at: u32) {
        let Some(slot) = self.slots.get_mut(at as usize).filter(|slot| slot.timer == context.now) else { return };
        slot.timer = NEVER;
        if slot.grains == 0 {
            return;
        }
        match slot.state.detector.next_wake(context.compiled()).is_some_and(|wake| wake <= context.now) {
            true if self.losses.is_some() => self.act_after_loss(context, at, None),
            true => self.act(context, at, None, SlowPath::Everything, None),
            false => self.settle(context, at),
        }
    }

    /// For a timer that has been taken out before it rang. Says whether it has been set for the same time again.
    pub fn set_timer_anew(&mut self, context: &mut OperatorContext, at: u32, due: Nanos) -> bool {
        let Some(slot) = self.slots.get_mut(at as usize).filter(|slot| slot.timer == due) else { return false };
        slot.timer = NEVER;
        (slot.grains > 0).then(|| self.settle(context, at));
        self.slots[at as usize].timer == due
    }

    #[cold]
    fn act_after_loss(&mut self, context: &mut OperatorContext, at: u32, event: Option<&Event>) {
        let (compiled, now) = (context.compiled(), context.now);
        self.bytes -= self.losses.take_if(|losses| losses.announced() < now).map_or(0, |losses| losses.bytes());
        let KeyState { key, detector, touched, .. } = &mut self.slots[at as usize].state;
        let doubt = self.losses.as_ref().and_then(|losses| losses.doubt(compiled, &key.to_key(), detector, now));
        *touched = event.map_or(*touched, |_| now);
        match event
            .map_or(Err(SlowPath::Everything), |event| detector.try_fast(compiled.fast_path, || (compiled, key), event))
        {
            Ok(_) => self.conclude(context, at, event.map(|event| event.fits), doubt, 0),
            Err(rest) => self.act(context, at, event, rest, doubt),
        }
    }

    #[inline(never)]
    fn act(
        &mut self,
        context: &mut OperatorContext,
        at: u32,
        event: Option<&Event>,
        rest: SlowPath,
        doubt: Option<Doubt>,
    ) {
        let KeyState { key, detector, quiet_until, .. } = &mut self.slots[at as usize].state;
        let (compiled, parts) = (context.compiled(), context.compiled().layout.reads_key.then(|| key.to_key()));
        let mut inner = DetectorContext {
            warm_from: self.warm_from.unwrap_or(Nanos::MIN),
            is_unsure: doubt.is_some(),
            is_past_input: context.now > context.ended_at,
            ..DetectorContext::new(
                compiled,
                (key, parts.as_deref().unwrap_or_default()),
                context.now,
                quiet_until,
                context.findings,
            )
        };
        detector.finish(&mut inner, event, rest);
        let withheld = inner.withheld;
        if inner.overflowed {
            let given_up = self.given_up.get_or_insert_default();
            (given_up.overflows, given_up.missing_until) =
                (given_up.overflows + 1, given_up.missing_until.max(Some(context.now)));
        }
        self.conclude(context, at, event.map(|event| event.fits), doubt, withheld);
    }

    #[inline(always)]
    fn conclude(
        &mut self,
        context: &mut OperatorContext,
        at: u32,
        fits: Option<StepSet>,
        doubt: Option<Doubt>,
        withheld: u32,
    ) {
        if let Some(doubt) = doubt {
            let (compiled, now) = (context.compiled(), context.now);
            let mut detector =
                std::mem::replace(&mut self.slots[at as usize].state.detector, Detector::Dfa(Default::default()));
            self.lose(context, |losses| losses.carry_on(compiled, doubt, &mut detector, now, fits, withheld > 0));
            self.slots[at as usize].state.detector = detector;
            self.given_up.get_or_insert_default().dropped += u64::from(withheld);
        }
        self.settle(context, at);
    }

    /// Changes its losses, and keeps the books.
    #[cold]
    fn lose(&mut self, context: &OperatorContext, change: impl FnOnce(&mut Losses)) {
        let losses = self.losses.get_or_insert_with(|| Losses::new(context.compiled(), None));
        let (bytes, announced) = (losses.bytes(), losses.announced());
        change(losses);
        self.bytes = self.bytes + losses.bytes() - bytes;
        self.unsure_until = self.unsure_until.max(Some(losses.announced()));
        if losses.announced() > announced {
            self.given_up.get_or_insert_default().missing_until = Some(losses.announced());
        }
    }

    /// Its input may lack events up to this time.
    pub fn miss_input(&mut self, context: &OperatorContext, until: Nanos) {
        self.lose(context, |losses| losses.lose_all(until));
    }

    /// A free slot keeps its empty detector, so the next key reuses its allocation.
    fn begin(&mut self, compiled: Compiled, key: KeyRef) -> u32 {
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

    fn settle(&mut self, context: &mut OperatorContext, at: u32) {
        let detector = &self.slots[at as usize].state.detector;
        self.book(context, at, Holdings { wake: detector.next_wake(context.compiled()), bytes: detector.bytes() });
    }

    /// Counts what a key now holds and sets its timer, or frees it if it holds nothing.
    #[inline(always)]
    fn book(&mut self, context: &mut OperatorContext, at: u32, Holdings { wake, bytes }: Holdings) {
        let Slot { state, hash, timer, grains } = &mut self.slots[at as usize];
        self.bytes -= std::mem::take(grains) as usize * GRAIN;
        let Some(wake) = wake.or((state.quiet_until > context.now).then_some(state.quiet_until)) else {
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
            context.timers.push(Reverse((wake, context.rule, at)));
        }
    }

    /// Gives back the room of a burst of keys that has passed.
    #[inline]
    pub fn compact(&mut self, context: &mut OperatorContext) {
        if self.slots.len() > SMALL && self.index.len() < self.slots.len() / 8 {
            self.rebuild(context, Vec::new());
        }
    }

    fn keys(&self) -> impl Iterator<Item = &KeyState> {
        self.slots.iter().filter(|slot| slot.grains > 0).map(|slot| &slot.state)
    }

    /// All that it holds, in the order of the keys.
    pub fn sorted_keys(&self) -> Vec<&KeyState> {
        let mut keys: Vec<_> = self.keys().collect();
        keys.sort_by_cached_key(|state| state.key.to_key());
        keys
    }

    /// Its section.
    pub fn save(&self, program: &Program, rule: u32, now: Nanos) -> snapshot::Rule {
        let compiled = program.compiled(rule);
        let losses = self.losses.as_ref().map(|losses| losses.save());
        let mut stored = snapshot::Rule { warm_from: self.warm_from, losses, now, ..program.section(rule) };
        stored.set_keys(self.keys().map(|state| snapshot::Key {
            key: snapshot::encode_all(state.key.to_key()),
            touched: state.touched,
            quiet_until: Some(state.quiet_until).filter(|until| *until > Nanos::MIN),
            ..state.detector.save(compiled)
        }));
        stored
    }

    /// Takes those keys of a section that it `owns`. It must be empty.
    pub fn restore(
        &mut self,
        context: &mut OperatorContext,
        stored: &snapshot::Rule,
        numbering: &Numbering,
        owns: &dyn Fn(&[Value]) -> bool,
    ) -> Option<()> {
        self.losses = stored.losses.clone().map(|known| Losses::new(context.compiled(), Some(known)));
        self.bytes = self.losses.as_ref().map_or(0, |losses| losses.bytes());
        self.unsure_until = self.losses.as_ref().map(|losses| losses.announced());
        self.add_keys(context, stored, numbering, owns)
    }

    /// Lets go of all that a key holds.
    pub fn remove(&mut self, context: &mut OperatorContext, key: &[Value]) {
        if let Some(at) = self.find(&KeyRef::of(key)) {
            self.empty(context, at);
        }
    }

    fn empty(&mut self, context: &mut OperatorContext, at: u32) {
        let state = &mut self.slots[at as usize].state;
        (state.detector, state.quiet_until) = (Detector::new(context.compiled()), Nanos::MIN);
        self.settle(context, at);
    }

    /// Takes a section's `warmup`, and those of its keys that it `owns`. It must hold none of them.
    pub fn add_keys(
        &mut self,
        context: &mut OperatorContext,
        stored: &snapshot::Rule,
        numbering: &Numbering,
        owns: &dyn Fn(&[Value]) -> bool,
    ) -> Option<()> {
        self.warm_from = stored.warm_from;
        for stored in stored.keys() {
            let stored = stored?;
            let parts: Vec<Value> = snapshot::decode_all(&stored.key)?;
            if owns(&parts) {
                let key = KeyRef::of(&parts);
                let detector = Detector::restore(context.compiled(), &key.held(), &stored, numbering)?;
                let (at, quiet_until) = (self.begin(context.compiled(), key), stored.quiet_until.unwrap_or(Nanos::MIN));
                self.slots[at as usize].state =
                    KeyState { key: key.held(), detector, quiet_until, touched: stored.touched };
                self.settle(context, at);
            }
        }
        Some(())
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
    pub fn split(&mut self, context: &mut OperatorContext, leaves: impl Fn(&[Value]) -> bool) -> Part {
        let (keys, staying) = self.take_all().partition(|state| leaves(&state.key.to_key()));
        self.rebuild(context, staying);
        Part { warm_from: self.warm_from, keys }
    }

    /// Takes in keys that it does not hold.
    pub fn merge(&mut self, context: &mut OperatorContext, arriving: Part) {
        self.warm_from = self.warm_from.into_iter().chain(arriving.warm_from).min();
        self.rebuild(context, arriving.keys);
    }

    fn rebuild(&mut self, context: &mut OperatorContext, more: Vec<KeyState>) {
        for state in self.take_all().chain(more) {
            let at = self.insert(state.key.hash(), state);
            self.settle(context, at);
        }
    }

    fn take_all(&mut self) -> impl Iterator<Item = KeyState> + use<> {
        (self.index, self.free) = Default::default();
        self.bytes = self.losses.as_ref().map_or(0, |losses| losses.bytes());
        std::mem::take(&mut self.slots).into_iter().filter(|slot| slot.grains > 0).map(|slot| slot.state)
    }

    /// Whether some of its keys are unsure.
    pub fn has_losses(&self) -> bool {
        self.losses.is_some()
    }

    /// Drops the keys whose state began in the oldest eighth of the time that it covers.
    pub fn shed_oldest(&mut self, context: &mut OperatorContext) {
        let (now, key_bytes) = (context.now, self.bytes - self.losses.as_ref().map_or(0, |losses| losses.bytes()));
        self.lose(context, |losses| losses.trim(now, key_bytes));
        let began = |state: &KeyState| state.detector.oldest().unwrap_or(state.touched);
        let Some(oldest) = self.keys().map(began).min() else { return };
        let cutoff = oldest.saturating_add((now.max(oldest).abs_diff(oldest) / 8) as Nanos);
        let (mut dropped, mut touched) = (Vec::new(), Nanos::MIN);
        for at in 0..self.slots.len() {
            let Slot { state, grains: 1.., .. } = &mut self.slots[at] else { continue };
            if began(state) <= cutoff {
                dropped.push(state.key.to_key());
                touched = touched.max(state.touched);
                self.empty(context, at as u32);
            }
        }
        self.given_up.get_or_insert_default().dropped += dropped.len() as u64;
        self.lose(context, |losses| losses.drop_keys(dropped.into_iter(), touched));
    }
}
