//! The pieces of a program, for running apart from one another: a source's [`Sequencer`], a
//! sub-pattern's [`Gate`], and one rule's [`Detection`]. Given the same events in the order of their
//! places, together they find what a `Runtime` finds.

mod detection;
mod gate;
mod gated;
mod sequencer;

use cep_lang::Value;
use cep_lang::plan::{Expr, StepSet, Var};
use serde::{Deserialize, Serialize};

use crate::eval::evaluate;
use crate::key::Key;
use crate::place::Place;
use crate::program::Program;
pub use detection::{Detection, Setting};
pub use gate::{Gate, Passage};
pub use sequencer::{Entry, Sequencer};

/// An event as one key of one rule sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Glimpse {
    place: Place,
    fits: StepSet,
    row: Vec<Value>,
}

impl Glimpse {
    /// Adds what other steps saw of the same event.
    fn widen(&mut self, other: Glimpse) {
        self.fits |= other.fits;
        self.row.iter_mut().zip(other.row).filter(|(own, _)| own.is_null()).for_each(|(own, other)| *own = other);
    }
}

/// One event, for each key of a rule that it has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sightings(Vec<(Key, Glimpse)>);

impl Sightings {
    /// Shows the event to the steps `seen`, of which it `fits` some. `field` reads it as their type has it.
    pub fn add(
        &mut self,
        program: &Program,
        rule: usize,
        place: &Place,
        seen: StepSet,
        fits: StepSet,
        field: impl Fn(usize) -> Value,
    ) {
        let layout = program.compiled(rule as u32).layout;
        let read = |var: &Var| if let Var::Field(at) = var { field(*at) } else { Value::Null };
        for port in layout.ports.iter().filter(|port| port.steps.meets(seen)) {
            let (key, fits): (Key, _) =
                (port.key.iter().map(|part| evaluate(part, &read)).collect(), fits & port.steps);
            if !key.iter().any(Value::is_null) {
                let row = layout
                    .slots
                    .iter()
                    .map(|slot| if slot.steps.meets(fits) { evaluate(&slot.expr, &read) } else { Value::Null });
                self.insert(key, Glimpse { place: place.clone(), fits, row: row.collect() });
            }
        }
    }

    /// Adds what other steps saw of the event.
    pub fn join(&mut self, other: &Sightings) {
        other.0.iter().for_each(|(key, glimpse)| self.insert(key.clone(), glimpse.clone()));
    }

    fn insert(&mut self, key: Key, glimpse: Glimpse) {
        match self.0.iter_mut().find(|(known, _)| *known == key) {
            Some((_, known)) => known.widen(glimpse),
            None => self.0.push((key, glimpse)),
        }
    }
}

impl Program {
    /// The fields that a rule reads of an event once it is known to fit `step`, with repeats.
    pub fn fields_read_later(&self, rule: usize, step: usize) -> impl Iterator<Item = usize> {
        let compiled = self.compiled(rule as u32);
        let slots = compiled.layout.slots.iter().filter(move |slot| slot.steps.has(step)).map(|slot| &slot.expr);
        compiled.rule.steps[step].key.iter().chain(slots).flat_map(Expr::fields)
    }
}
