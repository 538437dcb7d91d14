//! A rule's key.

use super::Checker;
use super::items::is_listed;
use super::names::{RuleScope, Site, Typer};
use super::typing::{Typed, described, wider};
use crate::plan::{Condition, Expr, KeyedBy, Rule, Step, StepSet, Var};
use crate::syntax::ast::{self, Named};
use crate::{Type, Value};

fn in_parts(count: usize) -> String {
    format!("{count} part{}", if count == 1 { "" } else { "s" })
}

impl Checker<'_> {
    pub(super) fn key(&mut self, parts: &[Named], steps: &[&ast::Step], scope: &mut RuleScope) {
        for on in steps.iter().filter_map(|step| step.on.as_ref()).filter(|on| on.value.len() != parts.len()) {
            let message =
                format!("`on` gives {} of a key, and `by` has {}", in_parts(on.value.len()), in_parts(parts.len()));
            self.error(on.span, message).help("`by` names the key's parts, and `on` gives this step's value for each");
        }
        for (at, part) in parts.iter().enumerate() {
            let name = self.name_of(part, &scope.key, &RuleScope::default(), "name =");
            let mut values = Vec::new();
            for (number, step) in steps.iter().enumerate() {
                let written = step.on.as_ref().map_or(Some(&part.value), |on| on.value.get(at));
                let typed = written.map(|written| Typer::new(self, scope, Site::Key(number)).expr(written, &Type::Any));
                values.push((typed.unwrap_or(Typed::INVALID), written.map_or(part.value.span, |written| written.span)));
            }
            if part.is_each && scope.list_key.replace(at).is_some() {
                self.error(part.value.span, "only one part of a key can have `each`")
                    .help("emit the items, and watch those matches with a second rule");
            }
            let single = |value: &Typed| if part.is_each { value.ty.item().clone() } else { value.ty.clone() };
            let ty = values.iter().fold(Type::Any, |ty, (value, _)| wider(&ty, &single(value)));
            if matches!(ty, Type::List(_) | Type::Object(_)) {
                self.error(part.value.span, format!("{} cannot be a key", described(&ty)))
                    .help("a key is a single value; `name = each list` counts the event for each item");
            }
            for (step, (value, span)) in values.iter().enumerate() {
                let wanted = if single(value) == value.ty { ty.clone() } else { Type::list(ty.clone()) };
                scope.steps[step].key.push(value.converted(&wanted).unwrap_or_else(|| {
                    let (here, there) = (described(&value.ty), described(&ty));
                    self.error(
                        *span,
                        format!("this key is {here} in `{}` and {there} in another step", steps[step].event.value),
                    )
                    .help("convert it in that step's `on (...)`");
                    Typed::INVALID.expr
                }));
            }
            scope.key.push((name, ty));
        }
    }

    /// Keeps a rule to the keys that its tables list, and has its clocks count for all of those.
    pub(super) fn list_keys(&mut self, written: &ast::Rule, rule: &mut Rule, scope: &RuleScope) {
        let mut all = Vec::new();
        for (at, part, name) in
            written.key.iter().enumerate().filter_map(|(at, part)| Some((at, part, part.table.as_ref()?)))
        {
            let Some(table) = self.table_named(name) else { continue };
            let ty = &scope.key[at].1;
            if ty != table.key_type() && *ty != Type::Any {
                let message = format!(
                    "this key is {}, and that of `{}` is {}",
                    described(ty),
                    name.value,
                    described(table.key_type())
                );
                self.error(part.value.span, message).help("declare both with one type");
            } else if written.always.is_some() && table.keyed_by != KeyedBy::Value {
                self.error(name.span, "`always` must know all keys beforehand")
                    .help("give the table's first column a plain type");
            }
            for step in &mut rule.steps {
                let (key, text) = (step.key[at].clone(), self.text(part.value.span.to(name.span)));
                let operands = vec![(self.text(part.value.span), key.clone())];
                step.filters.push(Condition { expr: is_listed(table.clone(), key), text, operands });
            }
            if written.always.is_some() {
                let mut keys = Vec::from_iter(table.rows.keys().cloned());
                keys.sort();
                all.push(Expr::Const(Value::List(keys.into())));
                (rule.is_listed, rule.has_list_key) = (Some(is_listed(table, Expr::Var(Var::Key(at)))), true);
            }
        }
        for event_type in Vec::from_iter(written.clocks.iter().filter_map(|clock| self.event_type(clock))) {
            rule.clocks |= StepSet::of(rule.steps.len());
            rule.steps.push(Step {
                name: None,
                event_type,
                filters: Vec::new(),
                relations: Vec::new(),
                key: all.clone(),
            });
        }
    }
}
