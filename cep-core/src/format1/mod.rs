//! Reads what release 0.1.0 stored of the engine, and gives it in today's stored form.
//!
//! Format 1 is postcard's encoding of the types that ran then. Each function here reads one of those, field by field.
//! None of them touches a type that runs today, so the engine can change freely.

mod keys;
mod nfa;
mod waiting;

use cep_lang::Value;
use cep_lang::plan::Plan;
pub use keys::{gate, logs, operator, passages};
use serde::Deserialize;
pub use waiting::{Waiting, input};

use crate::snapshot::{self, Engine, Match, RecordCounts, Rule, RuleCounts, Source};

/// Reads values in turn. Each method gives nothing if the bytes are damaged.
pub struct Reader<'r>(pub &'r [u8]);

impl<'r> Reader<'r> {
    /// A number, a text, a value, a place, or a tuple or list of such.
    pub fn get<T: Deserialize<'r>>(&mut self) -> Option<T> {
        let item;
        (item, self.0) = postcard::take_from_bytes(self.0).ok()?;
        Some(item)
    }

    /// Which variant of an enum follows.
    pub fn variant(&mut self) -> Option<u32> {
        self.get()
    }

    /// A list or a map.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.get::<usize>()?).map(|_| item(self)).collect()
    }

    /// An `Option`.
    pub fn option<T>(&mut self, item: impl FnOnce(&mut Self) -> Option<T>) -> Option<Option<T>> {
        if self.get()? { item(self).map(Some) } else { Some(None) }
    }

    /// A list of values, as today's form has them.
    fn values(&mut self) -> Option<Vec<u8>> {
        Some(snapshot::encode_all(self.get::<Vec<Value>>()?))
    }
}

/// A `Runtime`: its inputs, and an engine with all else. The events that waited are pending in the rules' sections.
pub fn runtime(plan: &Plan, from: &mut Reader) -> Option<(Vec<Source>, Engine)> {
    let inputs = from.list(input)?;
    let (now, vouched_until, max_state) = from.get()?;
    let counts = from.list(|from| {
        let (matches, null_keys, still_open, dropped, overflows) = from.get()?;
        Some(RuleCounts { matches, null_keys, still_open, dropped, overflows })
    })?;
    let mut known = plan.rules.iter().zip(counts);
    let mut rules = from.list(|from| {
        known.next().and_then(|(rule, counts)| Some(Rule { counts, now, ..operator(plan, rule, from)? }))
    })?;
    let mut sources = Vec::new();
    for (number, (source, waiting)) in inputs.into_iter().enumerate() {
        sources.push(source);
        // A hit whose rule had been removed was left with a null for its key.
        for hit in waiting.into_iter().filter(|hit| hit.key != [Value::Null]) {
            let event = snapshot::Event {
                source: number as u32 + 1,
                ..snapshot::Event::new(&hit.place, hit.steps, &hit.values)
            };
            rules.get_mut(hit.rule)?.pending.push(snapshot::Pending { key: snapshot::encode_all(&hit.key), event });
        }
    }
    Some((sources, Engine { now, vouched_until, max_state, rules, ..Engine::default() }))
}

/// What `Engine::save` put into its envelope.
pub(crate) fn engine(plan: &Plan, bytes: &[u8]) -> Option<Engine> {
    let from = &mut Reader(bytes);
    let (mut inputs, engine) = runtime(plan, from)?;
    let (read, ignored, rejected, bad_values, late) = from.get()?;
    let matches = from.list(|from| {
        let (rule, id): (usize, _) = from.get()?;
        let (key, (start, end), fields, _events) =
            (from.values()?, from.get()?, from.values()?, from.get::<Vec<()>>()?);
        Some(Match { rule: plan.rules.get(rule)?.name.to_string(), id, key, start, end, fields, ..Match::default() })
    })?;
    Some(Engine {
        input: inputs.pop()?,
        matches,
        records: RecordCounts { read, ignored, rejected, bad_values, late, repaired: 0 },
        ..engine
    })
}
