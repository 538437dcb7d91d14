//! The syntax trees of patterns.

use cep_grammar::Rule;

use super::ast::{Name, Pattern, PatternKind, Spanned, Step};
use super::tree::{Builder, Children, Pair, child};
use crate::limits;

/// Gives one name to all the steps of a pattern that takes one event, if it is such.
fn name_all(pattern: &mut PatternKind, name: &Name) -> bool {
    match pattern {
        PatternKind::Step(step) => step.alias.replace(name.clone()).is_none(),
        PatternKind::Group(inner) => name_all(&mut inner.value, name),
        PatternKind::Either(sides) => sides.iter_mut().all(|side| name_all(&mut side.value, name)),
        _ => false,
    }
}

impl Builder<'_> {
    pub(super) fn pattern(&mut self, pair: Pair) -> Pattern {
        let span = self.span(&pair);
        let (terms, joints): (Vec<_>, Vec<_>) = pair.into_inner().partition(|part| part.as_rule() == Rule::term);
        let mut terms: Vec<_> = terms.into_iter().map(|term| self.term(term)).collect();
        let Some(joint) = joints.first() else {
            return terms.remove(0);
        };
        if let Some(other) = joints.iter().find(|other| other.as_rule() != joint.as_rule()) {
            let message = format!("mixing `{}` and `{}` needs parentheses", joint.as_str(), other.as_str());
            self.diagnostics.error(self.span(other), message).help(format!(
                "write `(P {0} Q) {1} R` or `P {0} (Q {1} R)`",
                joint.as_str(),
                other.as_str()
            ));
        }
        let value = match joint.as_rule() {
            Rule::arrow => PatternKind::Sequence(terms),
            Rule::or => PatternKind::Either(terms),
            _ => PatternKind::SomeOf(terms.len(), terms),
        };
        Spanned { value, span }
    }

    fn term(&mut self, pair: Pair) -> Pattern {
        let span = self.span(&pair);
        let mut suffixes = Children::of(pair);
        let head = suffixes.first();
        let head_span = self.span(&head);
        let kind = head.as_rule();
        let mut parts = Children::of(head);
        let mut value = match kind {
            Rule::absence => {
                let (step, repeat) = self.step(Children::of(parts.required(Rule::step)));
                if repeat.is_some() || step.alias.is_some() || step.any.is_some() {
                    self.diagnostics
                        .error(span, "`not` takes a plain step, without `any`, a count or a name")
                        .help("write `not T` or `not T(condition)`");
                }
                PatternKind::Not(
                    Step { alias: None, any: None, ..step },
                    parts.optional(Rule::for_).map(|pair| self.duration_in(pair)),
                )
            }
            Rule::step => {
                let (step, repeat) = self.step(parts);
                return self.repeated(Spanned { value: PatternKind::Step(step), span }, repeat);
            }
            Rule::group => PatternKind::Group(Box::new(self.pattern(parts.required(Rule::pattern)))),
            _ => {
                let count = parts.required(Rule::count);
                let operands: Vec<_> = parts.all(Rule::pattern).into_iter().map(|pair| self.pattern(pair)).collect();
                let needed = count.as_str().parse().ok().filter(|needed| (1..=operands.len()).contains(needed));
                if needed.is_none() {
                    let message =
                        format!("this count must be between 1 and {}, the number of operands", operands.len());
                    self.diagnostics.error(self.span(&count), message).help("to repeat a step, write `T{3}`");
                }
                PatternKind::SomeOf(needed.unwrap_or(1), operands)
            }
        };
        if let Some(alias) = suffixes.optional(Rule::alias) {
            let (span, name) = (self.span(&alias), self.name(child(alias, Rule::name)));
            if !name_all(&mut value, &name) {
                self.diagnostics
                    .error(span, "only a step can have a name, or unnamed steps that are joined by `or`")
                    .help("name the steps inside the parentheses");
            }
        }
        self.repeated(Spanned { value, span: head_span }, suffixes.optional(Rule::repeat))
    }

    fn step<'p>(&mut self, mut parts: Children<'p>) -> (Step, Option<Pair<'p>>) {
        let step = Step {
            any: parts.optional(Rule::any).map(|any| self.span(&any)),
            alias: parts.optional(Rule::alias).map(|alias| self.name(child(alias, Rule::name))),
            ..self.event_test(parts.required(Rule::event_test))
        };
        (step, parts.optional(Rule::repeat))
    }

    pub(super) fn event_test(&mut self, pair: Pair) -> Step {
        let mut parts = Children::of(pair);
        Step {
            event: self.name(parts.required(Rule::name)),
            any: None,
            condition: parts.optional(Rule::expression).map(|pair| self.expression(pair)),
            on: parts.optional(Rule::on).map(|on| Spanned {
                span: self.span(&on),
                value: Children::of(on).all(Rule::expression).into_iter().map(|part| self.expression(part)).collect(),
            }),
            alias: None,
        }
    }

    fn repeated(&mut self, body: Pattern, repeat: Option<Pair>) -> Pattern {
        let Some(repeat) = repeat else { return body };
        let counted = self.span(&repeat);
        let (min, mut max) = match repeat.as_str() {
            "+" => (1, None),
            "*" => (0, None),
            "?" => (0, Some(1)),
            _ => {
                let mut parts = Children::of(repeat);
                let min = self.count(&parts.required(Rule::count), limits::REPEAT_COUNT);
                let max = parts.optional(Rule::up_to).map(|up_to| Children::of(up_to).optional(Rule::count));
                (min, max.map_or(Some(min), |max| max.map(|max| self.count(&max, limits::REPEAT_COUNT))))
            }
        };
        if max.is_some_and(|max| max < min.max(1)) {
            self.diagnostics
                .error(counted, "a repeat's maximum must be at least 1, and at least its minimum")
                .help("write `{least,most}`; for no event at all, write `not T`");
            max = Some(min.max(1));
        }
        let span = if counted.end > body.span.end { body.span.to(counted) } else { body.span };
        Spanned { value: PatternKind::Repeat(Box::new(body), min, max), span }
    }
}
