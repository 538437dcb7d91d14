//! A gate holds back a key's events for as long as its rule cannot match that key.
//!
//! That is so until a sub-pattern has occurred which every match contains. Then the events are let through, with all
//! that follow for a while. A gate asks less than the rule does: to open too often is harmless, since the rule itself
//! still decides.
//!
//! A gate may take what others let through, and is then open only while they are. One that has no sub-pattern of its
//! own is a *pull*: another's passages summon its events.

use cep_lang::Nanos;
use cep_lang::plan::{Nfa, StepSet};

use super::held::{Held, Holdings};
use super::{Passage, Passed, SubPattern};
use crate::detect::{Compiled, KeyedEvent};
use crate::exec::inputs::{Input, Inputs};
use crate::exec::stage::{Output, Product};
use crate::key::Key;
use crate::place::Place;
use crate::program::Program;
use crate::snapshot;

/// What a gate looks for.
pub struct GatePlan {
    /// The steps whose events it passes on.
    pub steps: StepSet,
    /// Absent in a pull.
    pub sought: Option<SubPattern>,
    /// The steps whose events may matter though they come before it opens.
    pub kept: StepSet,
    /// How many gates feed it.
    pub feeders: usize,
}

impl GatePlan {
    /// Equal for the gates of two rules only if one can do the work of both, given the same streams. It is absent if this
    /// one must not be shared.
    pub fn likeness(&self, program: &Program, rule: usize) -> Option<String> {
        let (compiled @ Compiled { rule, layout, analysis, .. }, types) =
            (program.compiled(rule as u32), &program.plan.types);
        let sought = self.sought.as_ref().filter(|_| self.feeders == 0)?.likeness(compiled, types)?;
        let key = |step: usize| {
            Vec::from_iter(rule.steps[step].key.iter().map(|it| it.name(&types[rule.steps[step].event_type].fields)))
        };
        let steps = Vec::from_iter(layout.slots.iter().map(|slot| slot.steps & self.steps).take(self.width(compiled)));
        let bounds = (analysis.within, analysis.reach, analysis.completing & self.steps);
        Some(format!(
            "{:?}",
            (sought, Vec::from_iter(self.steps.iter().map(key)), self.head(program, compiled).columns, steps, bounds)
        ))
    }

    /// How much of a row it keeps.
    fn width(&self, Compiled { layout, .. }: Compiled) -> usize {
        layout.slots.iter().rposition(|slot| slot.steps.meets(self.steps)).map_or(0, |last| last + 1)
    }

    /// Its section, without keys. It names only its own values, so that another rule can take it over.
    pub(crate) fn head(&self, program: &Program, compiled @ Compiled { rule, layout, .. }: Compiled) -> snapshot::Rule {
        let (nfa, slots) = (self.sought.as_ref().map(|sought| &sought.nfa), &layout.slots[..self.width(compiled)]);
        let mut head = snapshot::Rule::with_columns(&program.plan, rule, nfa, slots);
        head.columns
            .iter_mut()
            .zip(slots)
            .filter(|(_, slot)| !slot.steps.meets(self.steps))
            .for_each(|(name, _)| name.clear());
        head
    }
}

/// The state of a gate.
pub struct Gate {
    pub keys: Holdings,
    /// A pull that has missed earlier summons is open for all keys until this time.
    pub open_until: Option<Nanos>,
}

impl Gate {
    pub fn new(compiled: Compiled, plan: &GatePlan) -> Gate {
        let gates = plan.feeders + usize::from(plan.sought.is_some());
        Gate { keys: Holdings::new(compiled.analysis.within, gates), open_until: None }
    }

    /// Whether a pull would let an event of this key through at once.
    pub fn is_open(&self, key: &Key, now: Nanos) -> bool {
        Some(now) < self.open_until || self.keys.is_open(key, now)
    }

    /// Takes some inputs, none of which is after the watermark. Gives what it lets through, each time with the place
    /// and the id of the input.
    pub fn run(&mut self, compiled: Compiled, plan: &GatePlan, inputs: Inputs, watermark: Nanos) -> Vec<Output> {
        let opening = plan.sought.as_ref().map_or(plan.kept, |sought| sought.nfa.states[Nfa::START].awaited);
        let (width, mut made) = (plan.width(compiled), Vec::new());
        inputs.for_each(|Input { cause: (place, id), hits, values, passages }| {
            let mut passed = Vec::new();
            for hit in hits {
                let (key, fits) = (hit.key(values).held().to_key(), hit.fits & plan.steps);
                let is_open_to_all = Some(place.time) < self.open_until;
                if !fits.meets(opening) && passages.is_empty() && !is_open_to_all && !self.keys.has(&key) {
                    continue;
                }
                let event =
                    KeyedEvent { place: place.clone(), fits, row: hit.event(place, values).row[..width].to_vec() };
                let take = |held: &mut Held| {
                    let (told, earlier) = (held.open_until(), held.open(&key, passages));
                    match &plan.sought {
                        Some(sought) => seek(held, (compiled, &key), sought, (told, earlier), event),
                        None => pull(held, plan, is_open_to_all, event),
                    }
                };
                passed.extend(self.keys.change(&key, place.time, take).map(|passed| Passage { key, passed }));
            }
            made.extend(Output::of_passages(place, id, passed));
        });
        self.keys.pass(watermark);
        made
    }

    /// For a gate that has taken over its events from another version of its rule, and stands before this place. Gives
    /// what it owes its readers.
    pub fn reconsider(&mut self, compiled: Compiled, plan: &GatePlan, place: &Place) -> Option<Output> {
        let sought = plan.sought.as_ref()?;
        let keys = self.keys.keys();
        let owed = |key: Key| {
            let passed = self.keys.change(&key, place.time, |held| {
                sought.follow_all(held, (compiled, &key));
                pass(held, place.time, Nanos::MIN, None)
            });
            Some(Passage { key, passed: passed? })
        };
        Output::of_passages(place, None, keys.into_iter().filter_map(owed).collect())
    }
}

/// What goes through if the gate is open. Its readers have been `told` that it is until some time.
fn pass(held: &mut Held, now: Nanos, told: Nanos, at_hand: Option<&KeyedEvent>) -> Option<Passed> {
    let until = Some(held.open_until()).filter(|until| *until > now)?;
    let lasts = if until == told { 0 } else { until.saturating_sub(now) };
    Passed::of(lasts, held.send(), at_hand.map(|event| (event.fits, event.row.clone())))
}

/// Takes an event, after those that the gates within it had held back.
fn seek(
    held: &mut Held,
    whose: (Compiled, &Key),
    sought: &SubPattern,
    (told, earlier): (Nanos, Vec<&KeyedEvent>),
    event: KeyedEvent,
) -> Option<Passed> {
    if !earlier.is_empty() {
        held.insert(earlier, event.row.len());
        sought.follow_all(held, whose);
    }
    let is_taken = sought.follow(held, whose, &event);
    let passed = pass(held, event.place.time, told, is_taken.then_some(&event));
    is_taken.then(|| held.push(event, passed.is_some()));
    passed
}

/// It says nothing unless it has events, and never opens its rule.
fn pull(held: &mut Held, plan: &GatePlan, is_open_to_all: bool, event: KeyedEvent) -> Option<Passed> {
    if event.place.time >= held.open_until() && !is_open_to_all {
        event.fits.meets(plan.kept).then(|| held.push(event, false));
        return None;
    }
    let (earlier, at_hand) = (held.send(), (!event.fits.is_empty()).then_some((event.fits, event.row)));
    held.forget_through(event.place.time);
    Passed::of(0, earlier, at_hand)
}

impl Output {
    pub(super) fn of_passages(place: &Place, id: Option<u64>, passages: Vec<Passage>) -> Option<Output> {
        (!passages.is_empty()).then(|| Output { place: place.clone(), id, product: Product::Passed(passages) })
    }
}
