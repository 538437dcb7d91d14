//! A part of a pattern, with the conditions that name only its own steps.
//!
//! A gate tests each condition by itself, on any events of the last window that fit its steps. That is less than a match
//! needs, and so never keeps the gate shut against one.

use cep_lang::plan::{Condition, EventType, Expr, Mode, Nfa, Pattern, Rule, Shape, StepSet, Target, Var};
use cep_lang::{Nanos, Value};

use super::held::Held;
use crate::detect::{Compiled, KeyedEvent};
use crate::eval::accumulator::Accumulator;
use crate::eval::holds;
use crate::key::Key;

/// Each event is tried with at most so many others. Past that, the conditions are taken to hold.
const PARTNERS: usize = 256;

/// What a gate looks for.
pub struct SubPattern {
    /// As it was written.
    pub pattern: Pattern,
    /// It follows every choice of events.
    pub nfa: Nfa,
    joins: Vec<Join>,
    /// Whether its gate stays open for a window after the attempts are over, so that a replay at the next opening meets
    /// no match. That is needless where a match ends no other attempt, or leaves its key with nothing to replay.
    pub(super) lingers: bool,
    is_after_format_1: bool,
}

/// A condition on one step or two.
struct Join {
    expr: Expr,
    text: String,
    steps: [usize; 2],
    /// The step whose fields it reads as its own, unless it is a part of `where`.
    owner: Option<usize>,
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
                Expr::Var(Var::Aggregate(at)) => steps |= rule.aggregates[*at].steps,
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
        let of = |steps: StepSet| events[usize::from(!steps.has(self.steps[0]))];
        let read = |var: &Var| match var {
            Var::Field(field) => {
                let value = |step| Some(of(StepSet::of(step)).row[layout.field_slot(step, *field)?].clone());
                self.owner.and_then(value).unwrap_or_default()
            }
            Var::Aggregate(at) => {
                let (aggregate, event) = (&rule.aggregates[*at], of(rule.aggregates[*at].steps));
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
            Var::Prev(_) | Var::Item | Var::Bound(_) => Value::Null,
        };
        self.steps.iter().zip(events).all(|(&step, event)| event.fits.has(step)) && holds(&self.expr, &read)
    }
}

impl SubPattern {
    /// Gives nothing past the limit on states. Unless it `is_after_format_1`, it opens as in release 0.1.0.
    pub fn new(rule: &Rule, pattern: &Pattern, is_after_format_1: bool) -> Option<SubPattern> {
        let Shape::Pattern(matching) = &rule.shape else { return None };
        let singles = if is_after_format_1 { single_steps(pattern) } else { StepSet::NONE };
        let of_steps =
            singles.iter().flat_map(|step| rule.steps[step].relations.iter().map(move |it| (it, Some(step))));
        let all = of_steps.chain(rule.checks.iter().map(|check| (&check.condition, None)));
        let joins = all.filter_map(|(condition, owner)| Join::new(rule, condition, owner, singles)).collect();
        let ends_cleanly = matching.absent_before.is_empty() && matching.nfa.states.iter().all(|state| !state.closes);
        let is_brief =
            matches!(matching.mode, Mode::Continuous | Mode::All) || matching.mode == Mode::First && ends_cleanly;
        Some(SubPattern {
            pattern: pattern.clone(),
            nfa: Nfa::of_part(pattern)?,
            joins,
            lingers: !(is_after_format_1 && is_brief),
            is_after_format_1,
        })
    }

    /// See [`super::GatePlan::likeness`].
    pub(super) fn likeness(&self, Compiled { rule, .. }: Compiled, types: &[EventType]) -> Option<String> {
        let name = |step: usize, expr: &Expr| expr.name(&types[rule.steps[step].event_type].fields);
        let read = |var: &Var| {
            let aggregate = if let Var::Aggregate(at) = var { &rule.aggregates[*at] } else { return None };
            Some((aggregate.function, Vec::from_iter(aggregate.by_step().map(|(step, it)| (step, name(step, it))))))
        };
        let join = |Join { expr, owner, .. }: &Join| {
            (*owner, name(owner.unwrap_or(0), expr), Vec::from_iter(expr.vars().into_iter().map(read)))
        };
        self.is_after_format_1
            .then(|| format!("{:?}", (&self.pattern, self.lingers, Vec::from_iter(self.joins.iter().map(join)))))
    }

    /// Its conditions, as they were written.
    pub fn conditions(&self) -> impl Iterator<Item = &str> {
        self.joins.iter().map(|join| join.text.as_str())
    }

    /// Takes the event that comes after those which a key holds, and opens the gate if that completes the sub-pattern.
    /// Says whether any run could take it.
    pub(super) fn follow(&self, held: &mut Held, whose: (Compiled, &Key), event: &KeyedEvent) -> bool {
        let (analysis, now) = (whose.0.analysis, event.place.time);
        let too_old = now.saturating_sub(analysis.within);
        let Some(completed) = self.advance(held, event, too_old) else { return false };
        // No attempt that this event can complete the sub-pattern for has begun later.
        let began = self.weigh(held, whose, event).min(completed);
        if let Some(until) = held.open_until.last_mut().filter(|_| began > too_old) {
            let over = (if self.is_after_format_1 { began } else { now }).saturating_add(analysis.reach);
            *until = over.saturating_add(if self.lingers { analysis.within } else { 0 }).max(*until);
        }
        true
    }

    /// Works out anew what a key's events amount to.
    pub(super) fn follow_all(&self, held: &mut Held, whose: (Compiled, &Key)) {
        (held.began, held.met) = Default::default();
        for (event, is_sent) in std::mem::take(&mut held.events) {
            self.follow(held, whose, &event);
            held.events.push_back((event, is_sent));
        }
    }

    /// If some run can take the event, gives when the newest began that is complete with it.
    fn advance(&self, held: &mut Held, event: &KeyedEvent, too_old: Nanos) -> Option<Nanos> {
        held.began.retain(|_, began| *began > too_old);
        let (waiting, mut completed) = (held.began.clone(), None);
        for (state, began) in waiting.into_iter().chain([(Nfa::START, event.place.time)]) {
            for edge in self.nfa.states[state].edges.iter().filter(|edge| event.fits.has(edge.step)) {
                let mut is_complete = true;
                if let Target::State(target) = edge.target {
                    held.began.entry(target).and_modify(|newest| *newest = began.max(*newest)).or_insert(began);
                    is_complete = self.nfa.states[target].closes;
                }
                completed = completed.max(Some(if is_complete { began } else { Nanos::MIN }));
            }
        }
        completed
    }

    /// The latest time from which on each condition has been met.
    fn weigh(&self, held: &mut Held, (compiled, key): (Compiled, &Key), event: &KeyedEvent) -> Nanos {
        held.met.resize(self.joins.len(), Nanos::MIN);
        for (join, since) in self.joins.iter().zip(&mut held.met) {
            let holds = |one, other| join.holds(compiled, key, [one, other]);
            let found = match join.steps {
                [one, other] if !event.fits.has(one) && !event.fits.has(other) => None,
                [one, other] if one == other => Some(event).filter(|event| holds(event, event)),
                _ if held.events.len() >= PARTNERS => Some(event),
                _ => {
                    let newest_first = held.events.iter().rev().map(|(other, _)| other);
                    let mut newer = newest_first.take_while(|other| other.place.time > *since);
                    newer.find(|other| holds(event, other) || holds(other, event))
                }
            };
            *since = found.map_or(*since, |earlier| earlier.place.time.max(*since));
        }
        held.met.iter().copied().min().unwrap_or(Nanos::MAX)
    }
}
