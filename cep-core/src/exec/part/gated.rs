//! A rule's side of its gates. A key is run only while all of them are open for it. When the last one opens, the key's
//! attempts are worked out anew from its log of the last window. See [`super::SubPattern::lingers`] for why no match
//! in that window can matter.

use cep_lang::Nanos;
use cep_lang::plan::{Shape, StepSet};

use super::held::Holdings;
use crate::detect::{Compiled, Detector, KeyedEvent};
use crate::exec::inputs::Input;
use crate::exec::rule::Gating;
use crate::key::KeyRef;
use crate::operator::{Operator, OperatorContext};

pub struct Logs {
    pub keys: Holdings,
    logged: StepSet,
    /// Whether a leading `not` makes events matter that are part of no attempt.
    looks_back: bool,
}

impl Logs {
    pub fn new(compiled: Compiled, Gating { gates, logged, .. }: Gating) -> Logs {
        let looks_back = matches!(&compiled.rule.shape, Shape::Pattern(it) if !it.absent_before.is_empty());
        let span = compiled.analysis.within.saturating_mul(1 + Nanos::from(looks_back));
        Logs { keys: Holdings::new(span, gates), logged, looks_back }
    }

    /// Takes one input, and gives the operator what it is to see of that.
    pub fn admit(&mut self, operator: &mut Operator, context: &mut OperatorContext, input: &Input) {
        let &Input { cause: (place, _), hits, values, passages } = input;
        for hit in hits {
            let (key, event) = (hit.key(values).held().to_key(), hit.event(place, values));
            let is_logged = hit.fits.meets(self.logged);
            if !is_logged && passages.is_empty() && !self.keys.has(&key) {
                continue;
            }
            self.keys.change(&key, place.time, |log| {
                let (was_open, earlier) = (place.time < log.open_until(), log.open(&key, passages));
                log.insert(earlier, event.row.len());
                if place.time < log.open_until() {
                    if !was_open {
                        let events = log.events.iter().map(|(event, _)| event);
                        let attempts =
                            Detector::replay(context.compiled(), &KeyRef::of(&key).held(), events, place.time);
                        operator.replace(context, &key, attempts);
                    }
                    if hit.fits.is_empty() {
                        return;
                    }
                    operator.event(context, &key, &event);
                    // A replay must not bring back the attempts that a match has ended.
                    if !self.looks_back && operator.detector(&key).and_then(Detector::oldest).is_none() {
                        return log.forget_through(place.time);
                    }
                }
                if is_logged {
                    log.push(KeyedEvent { place: place.clone(), fits: hit.fits, row: event.row.to_vec() }, false);
                }
            });
        }
    }
}
