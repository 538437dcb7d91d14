//! What the rules that nobody wrote have as their key and their fields.

use std::collections::BTreeMap;

use super::Checker;
use super::names::{RuleScope, Site, Typer, read_field};
use super::typing::{Typed, wider};
use crate::diagnostic::Span;
use crate::plan::{Expr, Origin, Var};
use crate::{Text, Type, Value};

/// The constants in a `meta`, each under its path.
fn constants(path: Text, value: &Value, into: &mut Vec<(Text, Typed)>) {
    match value {
        Value::Object(members) => {
            members.iter().for_each(|(name, it)| constants(format!("{path}.{name}").into(), it, into))
        }
        _ => into.push((path, Typed::literal(value))),
    }
}

impl Checker<'_> {
    /// A clock has a key for each input, so that it can run beside each.
    pub(super) fn key_of_clock(&self, scope: &mut RuleScope) {
        for step in &mut scope.steps {
            let input = step
                .event_type
                .and_then(|id| self.types[id].fields.iter().position(|it| it.origin == Origin::InputName));
            step.key.push(input.map_or(Expr::Const(Value::String(Text::default())), |at| Expr::Var(Var::Field(at))));
        }
        scope.key.push(("input".into(), Type::String));
    }

    /// Each field and constant that some step's rule has. Where rules disagree on its type, it is text.
    pub(super) fn gathered(&mut self, scope: &mut RuleScope, span: Span) -> Vec<(Text, Typed)> {
        let (count, mut by_name) = (scope.steps.len(), BTreeMap::new());
        for (step, id) in scope.steps.iter().enumerate().filter_map(|(at, step)| Some((at, step.event_type?))) {
            let fields = self.types[id].fields.iter().enumerate().filter(|(_, it)| it.origin != Origin::EventTime);
            let mut values = Vec::from_iter(fields.map(|(at, field)| (field.name.clone(), read_field(at, field))));
            for (name, value) in &self.program.rules[id - self.program.events.len()].meta {
                constants(format!("meta.{}", name.value).into(), &value.value, &mut values);
            }
            for (name, value) in values {
                by_name.entry(name).or_insert_with(|| vec![Typed::INVALID; count])[step] = value;
            }
        }
        let mut typer = Typer::new(self, scope, Site::Match);
        let gather = |(name, mut values): (Text, Vec<Typed>)| {
            let ty = values.iter().fold(Type::Any, |ty, value| wider(&ty, &value.ty));
            if values.iter().any(|value| value.converted(&ty).is_none()) {
                values = values.into_iter().map(Typed::into_text).collect();
            }
            let aggregate = typer.argument_of((0..count).collect(), &values, span);
            let ty = aggregate.ty.clone();
            (name, typer.aggregate_of(aggregate, ty))
        };
        by_name.into_iter().map(gather).collect()
    }
}
