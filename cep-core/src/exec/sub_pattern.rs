//! A part of a pattern, with the conditions that name only its own steps.
//!
//! A gate tests each condition by itself, on any events of the last window that fit its steps. That is less than a match
//! needs, and so never keeps the gate shut against one.

use std::collections::VecDeque;

use cep_lang::plan::{Condition, Expr, Nfa, Pattern, Rule, StepSet, Var};
use cep_lang::{Nanos, Value};

use crate::detect::{Compiled, KeyedEvent};
use crate::eval::accumulator::Accumulator;
use crate::eval::holds;

/// Each event is tried with at most so many others. Past that, the conditions are taken to hold.
const PARTNERS: usize = 256;

/// What a gate looks for.
pub struct SubPattern {
    /// It follows every choice of events.
    pub nfa: Nfa,
    joins: Vec<Join>,
}

/// A condition on one step or two.
struct Join {
    expr: Expr,
    text: String,
    steps: [usize; 2],
    /// The step whose fields it reads as its own, unless it is a part of `where`.
    owner: Option<usize>,
}

/// What a gate knows of one key's conditions.
#[derive(Default)]
pub struct Evidence {
    /// The events of the last window that a later one may meet a condition with.
    pub partners: VecDeque<KeyedEvent>,
    /// By condition: of the events that have met it, the latest time of the earlier one.
    pub met: Vec<Nanos>,
}

/// The steps that hold exactly one event in every occurrence.
fn single_steps(pattern: &Pattern) -> StepSet {
    match pattern {
        Pattern::Steps(steps) if steps.iter().count() == 1 => *steps,
        Pattern::Sequence(terms) => terms.iter().map(single_steps).collect(),
        Pattern::SomeOf(needed, operands) if *needed == operands.len() => operands.iter().map(single_steps).collect(),
        _ => StepSet::NONE,
    }
}

impl Join {
    fn new(
        rule: &Rule,
        Condition { expr, text, .. }: &Condition,
        owner: Option<usize>,
        among: StepSet,
    ) -> Option<Join> {
        let mut steps: StepSet = owner.into_iter().collect();
        for part in expr.parts() {
            match part {
                Expr::Var(Var::Aggregate(at)) => steps |= StepSet::of(rule.aggregates[*at].step),
                // A table may have other rows by the time that the rule reads it.
                Expr::Var(Var::Prev(_) | Var::Item) | Expr::Lookup(..) => return None,
                _ => {}
            }
        }
        let named = [steps.iter().next()?, steps.iter().last()?];
        let join = Join { expr: expr.clone(), text: text.clone(), steps: named, owner };
        (among.covers(steps) && steps.iter().count() <= 2).then_some(join)
    }

    /// `events` are in the order of its steps.
    fn holds(&self, Compiled { rule, layout, .. }: Compiled, key: &[Value], events: [&KeyedEvent; 2]) -> bool {
        let of = |step: usize| events[usize::from(step != self.steps[0])];
        let read = |var: &Var| match var {
            Var::Field(field) => {
                let value = |step| Some(of(step).row[layout.field_slot(step, *field)?].clone());
                self.owner.and_then(value).unwrap_or_default()
            }
            Var::Aggregate(at) => {
                let (aggregate, event) = (&rule.aggregates[*at], of(rule.aggregates[*at].step));
                let mut accumulator = Accumulator::new(aggregate);
                accumulator.add(
                    aggregate.function,
                    event.place.time,
                    layout.argument(*at, |slot| &event.row[slot]),
                    false,
                );
                accumulator.value(aggregate)
            }
            Var::Key(part) => key.get(*part).cloned().unwrap_or_default(),
            Var::Prev(_) | Var::Item => Value::Null,
        };
        self.steps.iter().zip(events).all(|(&step, event)| event.fits.has(step)) && holds(&self.expr, &read)
    }
}

impl SubPattern {
    /// Gives nothing past the limit on states. It has no conditions unless it `has_conditions`.
    pub fn new(rule: &Rule, pattern: &Pattern, has_conditions: bool) -> Option<SubPattern> {
        let singles = if has_conditions { single_steps(pattern) } else { StepSet::NONE };
        let of_steps =
            singles.iter().flat_map(|step| rule.steps[step].relations.iter().map(move |it| (it, Some(step))));
        let all = of_steps.chain(rule.checks.iter().map(|check| (&check.condition, None)));
        let joins = all.filter_map(|(condition, owner)| Join::new(rule, condition, owner, singles)).collect();
        Some(SubPattern { nfa: Nfa::of_part(pattern)?, joins })
    }

    /// Its conditions, as they were written.
    pub fn conditions(&self) -> impl Iterator<Item = &str> {
        self.joins.iter().map(|join| join.text.as_str())
    }

    /// Takes a key's next event, and says whether each condition has been met after `too_old`. `bytes` follows the size
    /// of the evidence.
    pub(super) fn weigh(
        &self,
        (compiled, key): (Compiled, &[Value]),
        event: &KeyedEvent,
        too_old: Nanos,
        (Evidence { partners, met }, bytes): (&mut Evidence, &mut usize),
    ) -> bool {
        met.resize(self.joins.len(), Nanos::MIN);
        while let Some(gone) = partners.pop_front_if(|it| it.place.time <= too_old) {
            *bytes -= gone.bytes();
        }
        if partners.len() >= PARTNERS {
            *bytes -= partners.drain(..).map(|gone| gone.bytes()).sum::<usize>();
            // A later event might have met a condition with one of them. Nor is it worth keeping those of the next window.
            met.fill(event.place.time.saturating_add(compiled.analysis.within));
        }
        let mut is_partner = false;
        for (join, since) in self
            .joins
            .iter()
            .zip(met.iter_mut())
            .filter(|(join, _)| join.steps.iter().any(|&step| event.fits.has(step)))
        {
            let found = if join.steps[0] == join.steps[1] {
                Some(event).filter(|event| join.holds(compiled, key, [event; 2]))
            } else {
                is_partner |= event.place.time > *since;
                let mut newer = partners.iter().rev().take_while(|other| other.place.time > *since);
                newer.find(|other| {
                    join.holds(compiled, key, [event, other]) || join.holds(compiled, key, [other, event])
                })
            };
            *since = found.map_or(*since, |earlier| earlier.place.time.max(*since));
        }
        if is_partner {
            *bytes += partners.push_back_mut(event.clone()).bytes();
        }
        met.iter().all(|since| *since > too_old)
    }
}
