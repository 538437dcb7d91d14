//! The hidden rules behind `any rule` and `always`. Since they are rules like any other, both work wherever rules do.

use std::collections::{HashMap, HashSet};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::ast::{Implied, Name, Pattern, PatternKind, Program, Rule, Spanned, Step};
use crate::diagnostic::Span;
use crate::plan::Window;
use crate::{Nanos, Text, format_duration, limits};

/// The name of the rule that stands for all.
const ANY_RULE: &str = "any rule";

pub fn add_rules(program: &mut Program) {
    add_clocks(program);
    let names = program.events.iter().map(|it| &it.name).chain(program.rules.iter().map(|it| &it.name));
    // With a type of that name, `any` has its other meaning.
    if names.into_iter().all(|name| name.value != "rule") {
        let patterns = program.rules.iter_mut().filter_map(|rule| rule.pattern.as_mut());
        if let Some(span) = patterns.filter_map(name_any_rule).min() {
            gather(program, ANY_RULE, independent_rules(program), span);
        }
    }
}

/// Turns each `any rule` into a plain step, and says where one stands.
fn name_any_rule(pattern: &mut Pattern) -> Option<Span> {
    match &mut pattern.value {
        PatternKind::Step(step) => {
            let any = step.any.take_if(|_| step.event.value == "rule")?;
            step.event = Spanned { value: ANY_RULE.into(), span: any.to(step.event.span) };
            Some(step.event.span)
        }
        PatternKind::Not(..) => None,
        PatternKind::Sequence(parts) | PatternKind::Either(parts) | PatternKind::SomeOf(_, parts) => {
            parts.iter_mut().filter_map(name_any_rule).min()
        }
        PatternKind::Repeat(inner, ..) | PatternKind::Group(inner) => name_any_rule(inner),
    }
}

/// The rules that are not hidden, and do not themselves rest on `any rule`.
fn independent_rules(program: &Program) -> Vec<Text> {
    let mut readers = HashMap::<&str, Vec<&str>>::new();
    for rule in &program.rules {
        rule.event_names().iter().for_each(|read| readers.entry(&read.value).or_default().push(&rule.name.value));
    }
    let (mut dependent, mut waiting) = (HashSet::new(), vec![ANY_RULE]);
    while let Some(name) = waiting.pop() {
        waiting.extend(readers.get(name).into_iter().flatten().filter(|reader| dependent.insert(**reader)));
    }
    let shown = program.rules.iter().filter(|rule| !rule.is_hidden).map(|rule| &rule.name.value);
    shown.filter(|name| !dependent.contains(name.as_str())).cloned().collect()
}

/// A rule has only so many steps, so many rules are gathered in stages.
fn gather(program: &mut Program, name: &str, mut members: Vec<Text>, span: Span) {
    while members.len() > limits::STEPS {
        let stage = |some: &[Text]| {
            add(program, format!("{name} from {}", some[0]), Implied::Gathering, some, span).name.value.clone()
        };
        members = members.chunks(limits::STEPS).map(stage).collect();
    }
    add(program, name.into(), Implied::Gathering, &members, span);
}

/// A clock matches the first event of each input, and then at most once in each period.
fn add_clocks(program: &mut Program) {
    let roots = Vec::from_iter(program.events.iter().filter(|it| it.parent.is_none()).map(|it| it.name.value.clone()));
    let mut clocks = HashMap::<Nanos, Vec<Name>>::new();
    for at in 0..program.rules.len() {
        let Rule { always: Some(span), over: Some(Spanned { value: Window::Every { every, .. }, .. }), .. } =
            program.rules[at]
        else {
            continue;
        };
        let clock = |types: &[Text]| {
            let clock = add(
                program,
                format!("clock of {} from {}", format_duration(every), types[0]),
                Implied::Clock,
                types,
                span,
            );
            clock.suppress = Some(Spanned { value: every, span });
            clock.name.clone()
        };
        let own = clocks.entry(every).or_insert_with(|| roots.chunks(limits::STEPS).map(clock).collect());
        program.rules[at].clocks = own.clone();
    }
}

/// Adds a rule that takes each event of some types.
fn add<'p>(program: &'p mut Program, name: String, implied: Implied, types: &[Text], span: Span) -> &'p mut Rule {
    let step = |name: &Text| Step { event: Spanned { value: name.clone(), span }, ..Step::default() };
    let steps = types.iter().map(|name| Spanned { value: PatternKind::Step(step(name)), span });
    let pattern = (!types.is_empty()).then(|| Spanned { value: PatternKind::Either(steps.collect()), span });
    let spelling = types.iter().fold(0, |hash, name| xxh3_64_with_seed(name.as_bytes(), hash));
    program.spellings.insert(name.as_str().into(), spelling);
    let name = Spanned { value: name.into(), span };
    program.rules.push_mut(Rule { name, is_hidden: true, implied: Some(implied), pattern, ..Rule::default() })
}
