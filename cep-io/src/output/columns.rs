//! The matches of all rules as rows of one table: `rule`, `id`, `start`, `end`, then each field that
//! some rule emits, then each of their `meta` as `meta.NAME`, then `events` if matches have them.

use std::collections::HashMap;

use cep_core::Match;
use cep_core::matches::{listed_events, reported};
use cep_core::program::Program;
use cep_lang::{Type, Value};

const FIXED: [(&str, Type); 4] =
    [("rule", Type::String), ("id", Type::String), ("start", Type::Time), ("end", Type::Time)];
/// The column of the id.
pub const ID: usize = 1;

pub struct Columns {
    /// Each column's name and type. Where rules disagree on the type, it is text.
    pub heads: Vec<(String, Type)>,
    /// For each rule, the column of each field.
    fields: Vec<Vec<usize>>,
    meta: Vec<Vec<(usize, Value)>>,
    has_events: bool,
}

impl Columns {
    pub fn of(program: &Program) -> Columns {
        let (plan, has_events) = (&program.plan, program.keeps_events);
        let mut heads: Vec<_> = FIXED.into_iter().map(|(name, ty)| (name.to_string(), ty)).collect();
        let mut numbers = HashMap::new();
        let mut column = |name: String, ty: &Type| {
            let at = *numbers.entry(name.clone()).or_insert(heads.len());
            match heads.get_mut(at) {
                None => heads.push((name, ty.clone())),
                Some((_, known)) if known != ty => *known = Type::String,
                Some(_) => {}
            }
            at
        };
        let fields = (0..plan.rules.len()).map(|rule| {
            let emitted =
                plan.types[plan.match_type(rule)].written_fields().iter().filter(|_| !plan.rules[rule].is_implied);
            emitted.map(|field| column(field_column(&field.name, has_events), &field.ty)).collect()
        });
        let fields = fields.collect();
        let meta = plan.rules.iter().map(|rule| {
            rule.meta
                .iter()
                .map(|(name, value)| (column(format!("meta.{name}"), &constant_type(value)), value.clone()))
                .collect()
        });
        let meta = meta.collect();
        heads.extend(has_events.then(|| ("events".into(), Type::String)));
        Columns { meta, heads, fields, has_events }
    }

    /// A match's value in each column.
    pub fn row(&self, found: &Match) -> Vec<Value> {
        let parts = reported(found);
        let mut row = vec![
            Value::String(found.rule().into()),
            Value::String(found.id().into()),
            Value::Time(parts.start),
            Value::Time(parts.end),
        ];
        row.resize(self.heads.len(), Value::Null);
        let meta = self.meta[parts.rule as usize].iter().map(|(column, value)| (column, value));
        for (&column, value) in self.fields[parts.rule as usize].iter().zip(&parts.fields).chain(meta) {
            row[column] = value.clone();
        }
        if let Some(last) = row.last_mut().filter(|_| self.has_events) {
            *last = listed_events(found);
        }
        row
    }
}

/// A field keeps its own name unless another column could have that.
pub fn field_column(name: &str, has_events: bool) -> String {
    let is_taken = FIXED.iter().any(|(fixed, _)| name.eq_ignore_ascii_case(fixed))
        || has_events && name.eq_ignore_ascii_case("events")
        || name.starts_with("meta.")
        || name.starts_with("fields.");
    if is_taken { format!("fields.{name}") } else { name.into() }
}

fn constant_type(value: &Value) -> Type {
    match value {
        Value::Bool(_) => Type::Bool,
        Value::Int(_) => Type::Int,
        Value::Float(_) => Type::Float,
        _ => Type::String,
    }
}
