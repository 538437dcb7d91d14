//! A checked program: event types, rules and tests, with every name resolved to a number.

mod calendar;
mod event;
mod explain;
mod expr;
mod lazy_regex;
mod networks;
mod nfa;
mod rule;
mod steps;
mod table;
mod wildcards;

use std::collections::HashMap;

pub use event::{EventType, Field, Origin, TimeLayout, When};
pub use explain::Graph;
pub use expr::{Aggregate, Aggregation, Arithmetic, CalendarPart, Comparison, Expr, Function, Prepared, Var};
pub use lazy_regex::LazyRegex;
pub use networks::Networks;
pub use nfa::{Edge, Nfa, State, Target};
pub use rule::{Absence, Check, Condition, Each, Matching, Mode, Pattern, Rule, Shape, Step, Window, Windowing};
pub use steps::StepSet;
pub use table::{KeyedBy, Table};
pub use wildcards::{Wildcards, fold};

use crate::{Nanos, Text, Value, Warnings};

/// An index into [`Plan::types`].
pub type TypeId = usize;

/// Everything that some rule files declare.
#[derive(Debug)]
pub struct Plan {
    /// The declared types in order, then one type for each rule's matches.
    pub types: Vec<EventType>,
    /// The rules, by file and then by place.
    pub rules: Vec<Rule>,
    /// The tests, likewise.
    pub tests: Vec<Test>,
    /// Equal for plans whose declarations differ only in layout, comments and tests.
    pub fingerprint: u64,
    /// Likewise for each rule's own text, with the constants that it names.
    pub spellings: Vec<u64>,
    /// What is allowed, but probably not meant.
    pub warnings: Option<Warnings>,
    /// The files and their syntax tree, if some test gives rows. Only the checker looks inside.
    pub(crate) parsed: Option<Box<dyn std::any::Any + Send + Sync>>,
}

impl Plan {
    /// The types that `event` declares.
    pub fn declared(&self) -> &[EventType] {
        &self.types[..self.types.len() - self.rules.len()]
    }

    /// The type of a rule's matches.
    pub fn match_type(&self, rule: usize) -> TypeId {
        self.declared().len() + rule
    }
}

/// A `test` declaration.
#[derive(Debug)]
pub struct Test {
    /// Its name.
    pub name: String,
    /// Where it stands, as `FILE:LINE`.
    pub location: String,
    /// If it gives rows, all tables as it sees them.
    pub(crate) tables: Option<HashMap<Text, Prepared<Table>>>,
    /// The rules after `for`. If there are any, the matches of others do not count.
    pub tested: Vec<usize>,
    /// Each `line`. If there are any, the times of `timeline` count from the last.
    pub lines: Vec<Text>,
    /// Each `at`: the time, and the event if it has one.
    pub timeline: Vec<(Nanos, Option<Sample>)>,
    /// Each `expect`.
    pub expected: Vec<Sample>,
}

impl Test {
    /// Whether its `expect` lines list the matches of a rule.
    pub fn covers(&self, plan: &Plan, rule: usize) -> bool {
        let is_expected = self.expected.iter().any(|sample| sample.event_type == plan.match_type(rule));
        is_expected || self.tested.contains(&rule) || self.tested.is_empty() && !plan.rules[rule].is_hidden
    }
}

/// An event or a match of which a test gives some fields.
#[derive(Debug)]
pub struct Sample {
    /// Its type.
    pub event_type: TypeId,
    /// Values by the index of their field.
    pub values: Vec<(usize, Value)>,
}
