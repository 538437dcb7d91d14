//! From what a detector finds to matches: `warmup`, `suppress`, `each` and `emit`.

use std::cell::OnceCell;

use cep_lang::plan::{Each, Var};
use cep_lang::{Nanos, Value};

use super::Compiled;
use crate::eval::{evaluate, holds};
use crate::key::{Key, OwnedKey};
use crate::layout::Detail;
use crate::miss::{Cause, Failure, Miss};
use crate::place::{Place, Trail};
use crate::witness::Events;

/// What came of the event or deadline at hand.
#[derive(Default)]
pub struct Findings {
    pub matches: Vec<Found>,
    /// Only a traced rule notes these.
    pub misses: Vec<Miss>,
}

/// A match, before it has its id and its place.
pub struct Found {
    pub rule: u32,
    pub key: Key,
    /// How many matches the key had before it in the same turn.
    pub ordinal: u32,
    pub outline: Outline,
    pub fields: Vec<Value>,
}

impl Found {
    /// Orders the matches of one event or deadline.
    pub fn order(&self) -> (u32, &Trail<Place>, &Key) {
        (self.rule, &self.outline.trail, &self.key)
    }
}

/// What a detector knows of a match, beside its aggregates.
#[derive(Clone)]
pub struct Outline {
    pub start: Nanos,
    pub trail: Trail<Place>,
    /// Empty unless the program keeps events.
    pub events: Events,
    /// Whether it says that nothing happened for a while, which only the input can vouch for.
    pub rests_on_silence: bool,
}

/// One call into a detector: its surroundings, and where its matches go.
pub struct DetectorContext<'t> {
    pub compiled: Compiled<'t>,
    pub held: &'t OwnedKey,
    /// The parts of that key, if the rule's conditions read them or it is traced.
    pub key: &'t [Value],
    pub now: Nanos,
    /// Until when `suppress` keeps the key quiet.
    pub quiet_until: &'t mut Nanos,
    /// When the rule's `warmup` is over.
    pub warm_from: Nanos,
    pub findings: &'t mut Findings,
    pub reported: u32,
    /// Set if there were more matches than the limit allows.
    pub overflowed: bool,
    /// Whether the key's state may be wrong, since some was dropped. Its matches are then only counted.
    pub is_unsure: bool,
    pub withheld: u32,
    /// Whether all inputs have ended before now.
    pub is_past_input: bool,
}

impl<'t> DetectorContext<'t> {
    #[inline(always)]
    pub fn new(
        compiled: Compiled<'t>,
        (held, key): (&'t OwnedKey, &'t [Value]),
        now: Nanos,
        quiet_until: &'t mut Nanos,
        findings: &'t mut Findings,
    ) -> Self {
        let (warm_from, reported, overflowed, is_unsure, withheld) = (Nanos::MIN, 0, false, false, 0);
        DetectorContext {
            compiled,
            held,
            key,
            now,
            quiet_until,
            warm_from,
            findings,
            reported,
            overflowed,
            is_unsure,
            withheld,
            is_past_input: false,
        }
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.now < *self.quiet_until || self.is_warming_up()
    }

    pub(super) fn is_warming_up(&self) -> bool {
        self.now < self.warm_from
    }

    pub(super) fn is_traced(&self) -> bool {
        self.compiled.layout.detail == Detail::Misses
    }

    #[cold]
    pub(super) fn miss(&mut self, events: Events, cause: Cause) {
        self.findings.misses.push(Miss::new(self.key, events, self.now, cause));
    }

    /// Reports a match, unless the rule holds it back, and says which. A key's matches must come earliest first.
    pub(super) fn report(&mut self, outline: Outline, aggregate: impl Fn(usize) -> Value) -> bool {
        if self.is_quiet() {
            if self.is_traced() {
                let cause = match self.is_warming_up() {
                    true => Cause::WarmingUp(self.warm_from),
                    false => Cause::Suppressed(*self.quiet_until),
                };
                self.miss(outline.events, cause);
            }
            return false;
        } else if self.is_unsure {
            self.withheld += 1;
            return false;
        }
        let (rule, key, before) = (self.compiled.rule, self.held.to_key(), self.reported);
        match &rule.each {
            None => {
                let fields = self.emit(&match_reader(&key, aggregate));
                self.add(key, outline, fields);
            }
            Some(each) => self.report_items(each, &outline, &match_reader(&key, aggregate)),
        }
        if let Some(suppress) = rule.suppress.filter(|_| self.reported > before) {
            *self.quiet_until = self.now.saturating_add(suppress);
        }
        self.reported > before
    }

    fn report_items(&mut self, each: &Each, outline: &Outline, read: &dyn Fn(&Var) -> Value) {
        let (list, before, mut nearest) = (evaluate(&each.list, &read), self.reported, None::<Failure>);
        // An aggregate is worked out once, however many items read it.
        let known = vec![OnceCell::new(); self.compiled.rule.aggregates.len()];
        for item in list.items().iter().filter(|_| !list.is_null()) {
            let read = |var: &Var| match var {
                Var::Item => item.clone(),
                Var::Aggregate(at) => known[*at].get_or_init(|| read(var)).clone(),
                _ => read(var),
            };
            if each.checks.iter().all(|check| holds(&check.expr, &read)) {
                self.add(self.held.to_key(), outline.clone(), self.emit(&read));
            } else if self.is_traced() {
                let failures = nearest.into_iter().chain(Failure::of(&each.checks, &read));
                nearest = failures.min_by(|one, other| one.gap.total_cmp(&other.gap));
            }
        }
        if self.is_traced() && self.reported == before {
            self.miss(outline.events.clone(), Cause::NoItem(nearest));
        }
    }

    /// Says that a reported episode is over. Neither `suppress` nor `warmup` holds that back.
    pub(super) fn report_resolved(&mut self, outline: Outline, aggregate: impl Fn(usize) -> Value) {
        if self.is_unsure {
            return self.withheld += 1;
        }
        let key = self.held.to_key();
        let mut fields = self.emit(&match_reader(&key, aggregate));
        fields.pop();
        fields.push(Value::Bool(true));
        self.add(key, outline, fields);
    }

    fn emit(&self, read: &impl Fn(&Var) -> Value) -> Vec<Value> {
        self.compiled.rule.emit.iter().map(|field| evaluate(field, read)).collect()
    }

    fn add(&mut self, key: Key, outline: Outline, fields: Vec<Value>) {
        self.findings.matches.push(Found { rule: self.compiled.number, key, ordinal: self.reported, outline, fields });
        self.reported += 1;
    }
}

/// What `where` and `emit` read.
pub fn match_reader(key: &[Value], aggregate: impl Fn(usize) -> Value) -> impl Fn(&Var) -> Value {
    move |var| match var {
        Var::Key(part) => key[*part].clone(),
        Var::Aggregate(at) => aggregate(*at),
        Var::Field(_) | Var::Prev(_) | Var::Item | Var::Bound(_) => Value::Null,
    }
}
