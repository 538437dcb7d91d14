//! The groups at one state, by what their steps' [`Guard`]s read. It follows from the groups, and is never stored.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::Bound::{Excluded, Included, Unbounded};

use cep_lang::Value;
use cep_lang::plan::{State, Target};
use foldhash::fast::FixedState;
use smallvec::SmallVec;

use super::advance::Advance;
use super::analysis::judged_at;
use super::guard::{Guard, Operand, Subject};
use super::memory::{self, Memory, Partial, Partials};
use super::waiting::Group;
use crate::detect::retained::RetainedEvents;
use crate::eval::{evaluate, truth};
use crate::work;

/// The class of the groups of which a guard says nothing.
const UNGUARDED: (u64, u64) = (u64::MAX, u64::MAX);

/// A class, which is a hash of the values that must be equal and how many an average has; then the subject of the order;
/// then the group's number.
type Entry = ((u64, u64), Value, usize);

#[derive(Default)]
pub struct Index {
    /// For each step that is judged at the state.
    steps: Vec<(usize, BTreeSet<Entry>)>,
    most_averaged: u64,
}

impl Index {
    pub fn new(state: &State) -> Index {
        Index { steps: judged_at(state).iter().map(|step| (step, BTreeSet::new())).collect(), most_averaged: 0 }
    }

    /// The group must hold a live run. `advance` only lends its rule and key.
    pub fn add(&mut self, advance: &Advance, state: &State, events: &RetainedEvents, memory: &Memory, number: usize) {
        work::count(1);
        for (step, entries) in &mut self.steps {
            let (guard, analysis) = (&advance.compiled.analysis.guards[*step], advance.compiled.analysis);
            let mut edges = state.edges.iter().filter(|edge| edge.step == *step);
            let is_guarded = guard.checks.is_empty()
                || !state.left_early.has(*step)
                    && edges.all(|edge| {
                        edge.target != Target::Full
                            && guard.checks.iter().copied().all(memory.checks_due(edge, analysis, false))
                    });
            let read = advance.reader(*step, memory.prev, &memory.partials, events);
            let value = |operand: &Operand| evaluate(&operand.expr, &read);
            match is_guarded.then(|| place_of(advance, guard, &value, &memory.partials)).flatten() {
                _ if guard.is_empty() => {}
                Some((hashes, count, subject)) => {
                    self.most_averaged = self.most_averaged.max(count);
                    entries.extend(hashes.into_iter().map(|hash| ((hash, count), subject.clone(), number)));
                }
                None => _ = entries.insert((UNGUARDED, Value::Null, number)),
            }
        }
    }

    /// The numbers of the live groups that the event may change, in order, unless that may be any. `live` gives a group
    /// if it is one of those.
    pub fn concerned<'g>(
        &mut self,
        advance: &Advance,
        events: &RetainedEvents,
        live: impl Fn(usize) -> Option<&'g Group>,
    ) -> Option<Vec<usize>> {
        let (mut found, mut dead) = (Vec::new(), Vec::new());
        for (step, entries) in self.steps.iter_mut().filter(|(step, _)| advance.fits.has(*step)) {
            let guard = &advance.compiled.analysis.guards[*step];
            // What `where` reads of the event, it reads from the aggregates.
            let with_event = |operand: &Operand, partials: &Partials| {
                let mut partials = partials.clone();
                operand
                    .is_of_where
                    .then(|| memory::add(advance.compiled, &mut partials, *step, advance.time, advance.row));
                partials
            };
            let own = |operand: &Operand| {
                evaluate(&operand.expr, &advance.reader(*step, None, &with_event(operand, &Partials::new()), events))
            };
            let may_hold = |Group { memory, .. }: &Group| {
                guard.order.as_ref().is_none_or(|order| {
                    let partials = with_event(&order.condition, &memory.partials);
                    truth(&order.condition.expr, &advance.reader(*step, memory.prev, &partials, events)) != Some(false)
                })
            };
            let can_hold = guard.order.iter().flat_map(|order| &order.others).all(|other| !own(other).is_null());
            let hashes =
                hashes_of(guard.equalities.iter().map(|(_, probe)| own(probe)))?.into_iter().filter(|_| can_hold);
            let classes = hashes.flat_map(|hash| (0..=self.most_averaged).map(move |count| (hash, count)));
            for class in classes.chain([UNGUARDED]) {
                let end = class.1.checked_add(1).map_or(Unbounded, |next| Excluded(((class.0, next), Value::Null, 0)));
                let mut range = entries.range((Included((class, Value::Null, 0)), end));
                let mut goes_on = |entry: &Entry| {
                    work::count(1);
                    match live(entry.2) {
                        Some(group) if class != UNGUARDED && !may_hold(group) => return false,
                        Some(_) => found.push(entry.2),
                        None => dead.push(entry.clone()),
                    }
                    true
                };
                _ = range.all(&mut goes_on) || range.rev().all(&mut goes_on);
            }
            dead.drain(..).for_each(|entry| _ = entries.remove(&entry));
        }
        found.sort_unstable();
        found.dedup();
        Some(found)
    }
}

/// A group's classes, as their hashes and their count, and its subject; unless the guard says nothing of it. It is in no class if no
/// event can meet the guard.
fn place_of(
    advance: &Advance,
    guard: &Guard,
    value: &dyn Fn(&Operand) -> Value,
    partials: &Partials,
) -> Option<(Hashes, u64, Value)> {
    let hashes = hashes_of(guard.equalities.iter().map(|(held, _)| value(held)))?;
    let (count, subject) = match guard.order.as_ref().map(|order| (&order.subject, order.converts)) {
        None => (0, Value::Null),
        Some((Subject::Remembered(operand), converts)) => match value(operand) {
            Value::Null => return Some(Default::default()),
            Value::List(_) => return None,
            Value::String(_) if converts => return None,
            subject => (0, subject),
        },
        Some((&Subject::Growing(at), _)) => match partials.get(at)? {
            Some(Partial::Shared(accumulator)) => accumulator.rank(&advance.compiled.rule.aggregates[at])?,
            _ => return None,
        },
    };
    Some((hashes, count, subject))
}

type Hashes = SmallVec<[u64; 1]>;

/// A null equals nothing, and so leaves none. A list equals each of its items, and gives one for each; but only one list may,
/// and only if it has no null and is not empty.
fn hashes_of(values: impl Iterator<Item = Value>) -> Option<Hashes> {
    let mut hashes = Hashes::from_elem(0, 1);
    for value in values {
        match value.items() {
            _ if value.is_null() => return Some(Hashes::new()),
            items if items.is_empty() || items.iter().any(Value::is_null) || items.len() > 1 && hashes.len() > 1 => {
                return None;
            }
            // With a random seed, which expired groups an event clears away would differ from one replay to the next.
            items => {
                hashes = hashes
                    .iter()
                    .flat_map(|hash| items.iter().map(move |it| FixedState::default().hash_one((hash, it)) >> 1))
                    .collect()
            }
        }
    }
    Some(hashes)
}
