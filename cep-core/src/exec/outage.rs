//! Absences across an outage of a source whose events have no times.
//!
//! What such a source missed cannot be put back where it belongs, so its silence meanwhile proves nothing. An absence
//! that overlaps the outage is put off until its whole span has passed again, and dropped if its key is heard by then.

use std::collections::BTreeMap;

use cep_lang::plan::{Shape, StepSet, Window};
use cep_lang::{Nanos, Value};

use super::inputs::Inputs;
use super::repair::Input;
use super::stage::{Output, Product, Stage};
use crate::key::Key;
use crate::snapshot;

/// By key, the times of the events that end an absence.
type Signs = BTreeMap<Key, Vec<Nanos>>;

/// The absences that have been put off, by when they are due. Each still has the place of its first deadline.
#[derive(Default)]
pub struct Postponed(BTreeMap<Nanos, Vec<Output>>);

/// If a rule reports silence: how long that must last, and the steps that end it.
fn silence(stage: &Stage) -> Option<(Nanos, StepSet)> {
    let ((program, number), rule) = (stage.whose(), stage.as_rule().and(Some(stage.rule()))?);
    match &rule.shape {
        Shape::Pattern(matching) => {
            let within = program.compiled(number as u32).analysis.within;
            let span = matching.absent_after.iter().map(|absence| absence.lasting.unwrap_or(within)).max()?;
            Some((span, matching.absent_after.iter().map(|absence| absence.step).collect::<StepSet>() | rule.until))
        }
        Shape::Window(windowing) => match windowing.window {
            Window::Every { size, .. } => windowing.seen_within.map(|_| (size, StepSet::ALL)),
            _ => None,
        },
    }
}

fn key_of(made: &Output) -> Option<&Key> {
    if let Product::Match(found) = &made.product { Some(&found.key) } else { None }
}

impl Postponed {
    /// Until when a match must wait, if it must.
    pub fn until(stage: &Stage, outages: &[(Nanos, Nanos)], made: &Output) -> Option<Nanos> {
        let (Product::Match(found), (span, _)) = (&made.product, outages.first().and_then(|_| silence(stage))?) else {
            return None;
        };
        let resolves = stage.rule().clear.is_some() && found.fields.last() == Some(&Value::Bool(true));
        let ends = outages.iter().filter(|(from, _)| *from < found.end).map(|(_, until)| until.saturating_add(span));
        ends.max().filter(|due| *due > found.end && made.place.is_by_own_deadline() && !resolves)
    }

    /// What [`Postponed::sift`] needs to know of the inputs after `now`, unless it has nothing to do.
    pub fn signs(&self, stage: &Stage, outages: &[(Nanos, Nanos)], now: Nanos, inputs: &Inputs) -> Option<Signs> {
        let (span, ending) = (!outages.is_empty() || !self.0.is_empty()).then(|| silence(stage))??;
        (!self.0.is_empty() || outages.iter().any(|(_, until)| until.saturating_add(span) > now)).then_some(())?;
        let mut signs = Signs::new();
        inputs.each(|input, (place, _)| {
            if let Input::Hit(hit, values) = input
                && hit.fits.meets(ending)
            {
                signs.entry(hit.key(values).held().to_key()).or_default().push(place.time);
            }
        });
        Some(signs)
    }

    /// Takes out of what a stage has made up to `now` what must wait, and puts in what is due.
    pub fn sift(
        &mut self,
        stage: &Stage,
        outages: &[(Nanos, Nanos)],
        signs: &Signs,
        now: Nanos,
        made: &mut Vec<Output>,
    ) {
        let is_heard = |made: &Output, due: Nanos| {
            let times = key_of(made).and_then(|key| signs.get(key));
            times.is_some_and(|times| times.iter().any(|time| (made.place.time..due).contains(time)))
        };
        self.0.iter_mut().for_each(|(due, waiting)| waiting.retain(|made| !is_heard(made, *due)));
        let mut unjudged = std::mem::take(made);
        loop {
            for one in unjudged {
                match Postponed::until(stage, outages, &one) {
                    Some(due) if is_heard(&one, due) => {}
                    Some(due) => self.0.entry(due).or_default().push(one),
                    None => made.push(one),
                }
            }
            let Some(first) = self.0.first_entry().filter(|first| *first.key() <= now) else { break };
            let (due, mut seen) = (*first.key(), foldhash::HashSet::default());
            unjudged = first.remove();
            // Of a key's empty windows, one stands for all.
            unjudged.retain(|one| stage.rule().nfa().is_some() || seen.insert(key_of(one).cloned()));
            for Output { place, product, .. } in &mut unjudged {
                place.time = due;
                if let Product::Match(found) = product {
                    found.end = due;
                }
            }
        }
        made.sort_by(|one, other| one.place.cmp(&other.place));
    }

    pub fn next_due(&self) -> Option<Nanos> {
        self.0.keys().next().copied()
    }

    pub fn save(&self) -> Vec<u8> {
        snapshot::encode_all(&self.0)
    }

    /// With the keys that it `owns`, for the rule that now has this number.
    pub fn restore(stored: &[u8], rule: usize, owns: &dyn Fn(&[Value]) -> bool) -> Option<Postponed> {
        let mut all: BTreeMap<Nanos, Vec<Output>> = snapshot::decode_all(stored)?.into_iter().collect();
        for waiting in all.values_mut() {
            waiting.retain_mut(|made| match &mut made.product {
                Product::Match(found) => (found.rule = rule as u32, owns(&found.key)).1,
                Product::Passed(_) => false,
            });
        }
        Some(Postponed(all))
    }
}
