//! What a rule's section calls its values, aggregates and NFA states, and which of the running ones those are.

use cep_lang::Value;
use cep_lang::plan::{Expr, Nfa, Plan, Rule, StepSet, TypeId, Var};
use foldhash::HashMap;

/// A value that a rule computes of an event.
pub struct Column {
    pub event_type: TypeId,
    pub expr: Expr,
    /// It is computed only for events that fit one of these.
    pub steps: StepSet,
    /// The later of some steps that are named together, each with its own way to compute it.
    pub others: Vec<(usize, Expr)>,
}

impl Column {
    /// How it is computed for some steps of one type.
    pub fn expr_for(&self, steps: StepSet) -> &Expr {
        self.others.iter().find(|(step, _)| steps.has(*step)).map_or(&self.expr, |(_, expr)| expr)
    }
}

/// All that a rule reads of an event once it fits a step. Frames and format 1 hold values in this order, without
/// names, so it must not change: the arguments of aggregates, the fields read as `prev`, and the other fields that
/// conditions across steps read.
#[derive(Default)]
pub struct Columns {
    pub all: Vec<Column>,
    /// How many of them, from the first, are read after the event has passed.
    pub retained: usize,
    /// The column of each aggregate's argument, unless that is just a count of events.
    pub arguments: Vec<Option<usize>>,
    /// For each step, the fields that conditions across steps read, with their columns.
    pub fields: Vec<Vec<(usize, usize)>>,
}

impl Columns {
    /// Those of `rule`, after any that it has.
    pub fn with_those_of(mut self, rule: &Rule) -> Columns {
        self.fields = vec![Vec::new(); rule.steps.len()];
        for aggregate in &rule.aggregates {
            let counts_events = aggregate.arguments[0] == Expr::Const(Value::Bool(true));
            let mut forms = aggregate.by_step().map(|(step, expr)| (step, expr.clone()));
            let column =
                forms.next().filter(|_| !counts_events).map(|first| self.add_forms(rule, first, forms.collect()));
            self.arguments.push(column);
        }
        let read = |step: usize| rule.steps[step].relations.iter().flat_map(|relation| relation.expr.vars());
        for var in (0..rule.steps.len()).flat_map(read) {
            if let Var::Prev(fields) = var {
                fields.iter().for_each(|&(step, field)| self.add_field(rule, step, field));
            }
        }
        self.retained = self.all.len();
        for step in 0..rule.steps.len() {
            for var in read(step) {
                if let Var::Field(field) = var {
                    self.add_field(rule, step, *field);
                }
            }
        }
        self
    }

    pub fn add(&mut self, rule: &Rule, step: usize, expr: Expr) -> usize {
        self.add_forms(rule, (step, expr), Vec::new())
    }

    fn add_forms(&mut self, rule: &Rule, (step, expr): (usize, Expr), others: Vec<(usize, Expr)>) -> usize {
        let (event_type, steps) =
            (rule.steps[step].event_type, others.iter().map(|(step, _)| *step).chain([step]).collect());
        let known =
            self.all.iter().position(|it| it.event_type == event_type && it.expr == expr && it.others == others);
        let at = known.unwrap_or(self.all.len());
        self.all.extend(known.is_none().then_some(Column { event_type, expr, steps, others }));
        self.all[at].steps |= steps;
        at
    }

    fn add_field(&mut self, rule: &Rule, step: usize, field: usize) {
        let column = self.add(rule, step, Expr::Var(Var::Field(field)));
        self.fields[step].push((field, column));
    }
}

/// The NFA state after the last, in which runs wait whose window is over.
const PAST_WINDOW: &str = "past the window";

impl super::Rule {
    /// A section without keys. `nfa` is the rule's, or that of a gate.
    pub(crate) fn of(plan: &Plan, rule: &Rule, nfa: Option<&Nfa>) -> super::Rule {
        super::Rule::with_columns(plan, rule, nfa, &Columns::default().with_those_of(rule).all)
    }

    /// Likewise for a rule that keeps more than it reads.
    pub(crate) fn with_columns(plan: &Plan, rule: &Rule, nfa: Option<&Nfa>, columns: &[Column]) -> super::Rule {
        let name = |event_type: TypeId, expr: &Expr| {
            format!("{}.{}", plan.types[event_type].name, expr.name(&plan.types[event_type].fields))
        };
        let of_step =
            |(step, expr): (usize, &Expr)| format!("{} in step {}", name(rule.steps[step].event_type, expr), step + 1);
        let aggregates = rule.aggregates.iter().map(|aggregate| {
            format!("{:?} of {}", aggregate.function, Vec::from_iter(aggregate.by_step().map(of_step)).join(" or "))
        });
        let column = |it: &Column| {
            it.others
                .iter()
                .fold(name(it.event_type, &it.expr), |all, (step, expr)| all + " or " + &of_step((*step, expr)))
        };
        let states = nfa.iter().flat_map(|nfa| nfa.states.iter().map(|state| state.name.as_str()).chain([PAST_WINDOW]));
        super::Rule {
            name: rule.name.to_string(),
            columns: columns.iter().map(column).collect(),
            aggregates: aggregates.collect(),
            states: states.map(String::from).collect(),
            ..super::Rule::default()
        }
    }
}

/// From the numbers in a stored section to those of a running rule.
pub struct Numbering {
    /// For each running column, the stored one.
    columns: Vec<usize>,
    /// For each stored one, the running one.
    aggregates: Vec<Option<usize>>,
    states: Vec<Option<usize>>,
}

impl Numbering {
    /// Fails if the running rule reads a value that was not stored.
    pub fn between(stored: &super::Rule, running: &super::Rule) -> Option<Numbering> {
        let find = |names: &[String], among: &[String]| -> Vec<_> {
            let numbers: HashMap<_, _> = among.iter().zip(0..).collect();
            // Two aggregates may have one name, so the same place is tried first.
            let number = |(at, name)| if among.get(at) == Some(name) { Some(at) } else { numbers.get(name).copied() };
            names.iter().enumerate().map(number).collect()
        };
        // A gate has no names for the values of other steps.
        let columns = find(&running.columns, &stored.columns).into_iter().zip(&running.columns);
        Some(Numbering {
            columns: columns
                .map(|(found, name)| found.or(name.is_empty().then_some(usize::MAX)))
                .collect::<Option<_>>()?,
            aggregates: find(&stored.aggregates, &running.aggregates),
            states: find(&stored.states, &running.states),
        })
    }

    pub fn row(&self, event: &super::Event) -> Option<Vec<Value>> {
        let stored: Vec<Value> = super::decode_all(&event.values)?;
        Some(self.columns.iter().map(|&at| stored.get(at).cloned().unwrap_or_default()).collect())
    }

    pub fn aggregate(&self, stored: u32) -> Option<usize> {
        *self.aggregates.get(stored as usize)?
    }

    /// The reverse.
    pub fn stored_aggregate(&self, running: usize) -> Option<usize> {
        self.aggregates.iter().position(|known| *known == Some(running))
    }

    pub fn state(&self, stored: u32) -> Option<usize> {
        *self.states.get(stored as usize)?
    }
}
