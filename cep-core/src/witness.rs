//! Whole events, which a program can keep in order to show what a match or an attempt holds.

use cep_lang::plan::{Expr, Plan, TypeId, Var};
use cep_lang::{Nanos, Text, Value};
use serde::{Deserialize, Serialize};

use crate::place::Place;

/// An event in the hands of a step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Witness {
    /// The step.
    pub step: usize,
    /// The type that the step names.
    pub event_type: TypeId,
    pub(crate) place: Place,
    /// A list of that type's fields, then the event's file and line.
    pub(crate) values: Value,
}

impl Witness {
    /// What computes `values`. The last two columns are those that `Batch::locate` adds.
    pub(crate) fn expression(plan: &Plan, event_type: TypeId) -> Expr {
        Expr::List((0..plan.types[event_type].fields.len() + 2).map(|at| Expr::Var(Var::Field(at))).collect())
    }

    /// When it happened.
    pub fn time(&self) -> Nanos {
        self.place.time
    }

    /// Its input's name and its line there, if it was read from one.
    pub fn location(&self) -> Option<(&str, i64)> {
        let [.., Value::String(file), Value::Int(line)] = self.values.items() else { return None };
        Some((file, *line))
    }

    /// The fields that its type declares.
    pub fn fields<'w>(&'w self, plan: &'w Plan) -> impl Iterator<Item = (&'w Text, &'w Value)> {
        plan.types[self.event_type].written_fields().iter().map(|field| &field.name).zip(self.values.items())
    }

    /// Orders events as the engine saw them. Two steps' views of one event are equal.
    pub fn order(&self) -> impl Ord + use<> {
        self.place.clone()
    }

    /// What an expression over this event alone reads.
    pub(crate) fn read(&self, var: &Var) -> Value {
        if let Var::Field(field) = var { self.values.items()[*field].clone() } else { Value::Null }
    }

    /// As `cep run --events` writes it.
    pub(crate) fn to_value(&self, plan: &Plan, rule: usize) -> Value {
        let (file, line) = self
            .location()
            .map_or_else(Default::default, |(file, line)| (Value::String(file.into()), Value::Int(line)));
        let members = [
            ("step", Value::Int(self.step as i64 + 1)),
            ("name", plan.rules[rule].steps[self.step].name.clone().map_or(Value::Null, Value::String)),
            ("type", Value::String(plan.types[self.event_type].name.clone())),
            ("time", Value::Time(self.time())),
            ("file", file),
            ("line", line),
            ("fields", Value::Object(self.fields(plan).map(|(name, value)| (name.clone(), value.clone())).collect())),
        ];
        Value::Object(members.map(|(name, value)| (name.into(), value)).into())
    }
}

/// Events in order, or just those at both ends of a long run.
#[derive(Clone, Debug, Default)]
pub struct Events {
    /// Those that are shown.
    pub listed: Vec<Witness>,
    /// How many are left out after the first [`Events::HEAD`].
    pub skipped: usize,
}

impl Events {
    /// How many come before a gap.
    pub const HEAD: usize = 3;
    /// How many an excerpt has at most.
    const EXCERPT: usize = 10;

    /// Both ends of `count` events.
    pub(crate) fn excerpt(count: usize, event: impl Fn(usize) -> Witness) -> Events {
        let skipped = count.saturating_sub(Events::EXCERPT);
        let head = 0..Events::HEAD.min(count);
        Events { listed: head.chain(Events::HEAD + skipped..count).map(event).collect(), skipped }
    }

    pub(crate) fn shortened(self) -> Events {
        if self.skipped > 0 { self } else { Events::excerpt(self.listed.len(), |at| self.listed[at].clone()) }
    }

    /// How many there are, with those left out.
    pub fn count(&self) -> usize {
        self.listed.len() + self.skipped
    }

    /// Whether the stretches of the input that the two lie in have an event in common.
    pub(crate) fn overlaps(&self, other: &Events) -> bool {
        let reaches = |one: &Events, other: &Events| {
            one.listed.last().zip(other.listed.first()).is_some_and(|(last, first)| last.place >= first.place)
        };
        reaches(self, other) && reaches(other, self)
    }
}

impl FromIterator<Witness> for Events {
    fn from_iter<I: IntoIterator<Item = Witness>>(events: I) -> Events {
        Events { listed: events.into_iter().collect(), skipped: 0 }
    }
}

/// A key's window.
pub struct OpenWindow {
    /// Its events, as of the last of them.
    pub events: Events,
    /// What `where` and `clear when` test, as written, with the values.
    pub values: Vec<(String, Value)>,
    /// When an episode began that waits for its `for`.
    pub pending_since: Option<Nanos>,
    /// Whether its episode has had its match.
    pub is_reported: bool,
}
