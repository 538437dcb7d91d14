//! Names that could mean two things.

use std::collections::HashMap;

use super::Checker;
use super::names::RuleScope;
use crate::syntax::ast::{self, Name};

fn head(path: &str) -> &str {
    path.split('.').next().unwrap_or(path)
}

impl Checker<'_> {
    /// The names that a rule gives to its steps, its item and its `let`s.
    pub(super) fn check_local_names(&mut self, rule: &ast::Rule, steps: &[&ast::Step], scope: &RuleScope) {
        let steps = steps.iter().filter_map(|step| Some((step.alias.as_ref()?, "step")));
        let item = rule.each.iter().map(|(item, _)| (item, "item"));
        let names: Vec<_> = steps.chain(item).chain(rule.lets.iter().map(|named| (&named.name, "`let`"))).collect();
        for (at, &(Name { value: name, span }, kind)) in names.iter().enumerate() {
            let mut types = scope.steps.iter().filter_map(|step| step.event_type).map(|id| &self.types[id]);
            let clash = match names[..at].iter().find(|(earlier, _)| earlier.value == name) {
                // Steps that are named together have one name between them.
                Some(&(earlier, kind)) if kind == "`let`" || earlier.span == *span => continue,
                Some(&(_, earlier)) if earlier == kind => format!("another {kind}"),
                Some(&(_, "step")) => "a step".into(),
                Some(_) => "the item".into(),
                None if scope.key.iter().any(|(key, _)| head(key) == name) => "a key".into(),
                None if self.constants.contains(name.as_str()) => "a constant".into(),
                None => match types.find(|ty| ty.written_fields().iter().any(|field| head(&field.name) == name)) {
                    Some(ty) => format!("a field of `{}`", ty.name),
                    None => continue,
                },
            };
            self.error(*span, format!("`{name}` is already the name of {clash}"))
                .help(format!("give this {kind} another name"));
        }
        for Name { value: name, span } in rule.key.iter().filter_map(|part| part.name.as_ref()) {
            if self.constants.contains(name.as_str()) {
                self.error(*span, format!("`{name}` is already the name of a constant"))
                    .help("give this key another name");
            }
        }
        for unused in rule.lets.iter().filter(|named| !named.is_used) {
            self.warnings.error(unused.name.span, "nothing uses this `let`").help("use it, or leave it out");
        }
    }

    /// A constant is seen everywhere, so it would hide a field of its name.
    pub(super) fn check_constant_names(&mut self) {
        let constants: HashMap<_, _> =
            self.program.constants.iter().map(|(name, _)| (&name.value, name.span)).collect();
        for ty in &self.types {
            for (name, span) in ty.fields.iter().filter_map(|field| constants.get_key_value(&field.name)) {
                self.diagnostics
                    .error(*span, format!("`{name}` is already the name of a field of `{}`", ty.name))
                    .help("give this constant another name");
            }
        }
    }
}
