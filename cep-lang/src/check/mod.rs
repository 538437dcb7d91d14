//! A syntax tree to a plan: names are resolved, types checked and patterns unrolled.
//!
//! Checking never stops at a mistake. Whatever is wrong gets the type `Any`, which fits
//! everywhere, so one slip is reported once.

mod aggregates;
mod clashes;
mod clauses;
mod events;
mod expr;
mod functions;
mod implied;
mod items;
mod keys;
mod names;
mod pattern;
mod rows;
mod rule;
mod samples;
mod surprises;
mod tables;
mod typing;

use std::collections::{HashMap, HashSet};

use crate::diagnostic::{Diagnostic, Diagnostics, Span};
use crate::plan::{EventType, Plan, Prepared, Rule, Table, Test, TypeId};
use crate::syntax::ast::{self, Name};
use crate::{SourceFile, TableLoader, Text, Value, limits, syntax};
pub(crate) use rows::Parsed;

struct Checker<'a> {
    files: &'a [SourceFile],
    program: &'a ast::Program,
    diagnostics: &'a mut Diagnostics,
    warnings: Diagnostics,
    /// For each file, where its lines end.
    newlines: Vec<Vec<usize>>,
    types: Vec<EventType>,
    type_ids: HashMap<&'a str, TypeId>,
    tables: HashMap<Text, Prepared<Table>>,
    constants: HashSet<&'a str>,
    /// The lists after `in`. Many rules may name one long list.
    sets: HashMap<Value, Prepared<HashSet<Value>>>,
}

pub(crate) fn check(
    files: &[SourceFile],
    program: &ast::Program,
    load_table: &mut TableLoader,
    diagnostics: &mut Diagnostics,
) -> Plan {
    let mut checker = Checker::new(files, program, diagnostics);
    for table in &program.tables {
        checker.table(table, load_table);
    }
    let rules = checker.types_and_rules();
    let tests = program.tests.iter().map(|test| checker.test(test)).collect();
    checker.into_plan(rules, tests)
}

impl<'a> Checker<'a> {
    fn new(files: &'a [SourceFile], program: &'a ast::Program, diagnostics: &'a mut Diagnostics) -> Self {
        let mut checker = Checker {
            files,
            program,
            diagnostics,
            warnings: Diagnostics::default(),
            newlines: files.iter().map(|file| file.text.match_indices('\n').map(|(at, _)| at).collect()).collect(),
            types: Vec::new(),
            type_ids: HashMap::new(),
            tables: HashMap::new(),
            constants: program.constants.iter().map(|(name, _)| name.value.as_str()).collect(),
            sets: HashMap::new(),
        };
        checker.declare_names();
        checker
    }

    fn types_and_rules(&mut self) -> Vec<Rule> {
        let (program, mut rules) = (self.program, Vec::new());
        for id in self.in_dependency_order() {
            match id.checked_sub(program.events.len()) {
                None => self.event(id, &program.events[id]),
                Some(rule) => rules.extend(self.rule(id, &program.rules[rule]).map(|checked| (rule, checked))),
            }
        }
        self.check_constant_names();
        rules.sort_by_key(|(place, _)| *place);
        rules.into_iter().map(|(_, rule)| rule).collect()
    }

    fn into_plan(self, rules: Vec<Rule>, tests: Vec<Test>) -> Plan {
        let (fingerprint, warnings) = (self.program.fingerprint, self.warnings.into_warnings(self.files));
        let spellings = rules.iter().map(|rule| self.program.spellings.get(&rule.name).copied().unwrap_or(0)).collect();
        Plan { types: self.types, rules, tests, fingerprint, spellings, warnings, parsed: None }
    }

    fn error(&mut self, span: Span, message: impl Into<String>) -> &mut Diagnostic {
        self.diagnostics.error(span, message)
    }

    fn text(&self, span: Span) -> String {
        syntax::one_line(span.text(self.files))
    }

    /// The text at `span`, if it is short enough to stand in a message.
    fn excerpt(&self, span: Span) -> String {
        if span.end - span.start <= 60 { self.text(span) } else { "...".into() }
    }

    /// `FILE:LINE`.
    fn location(&self, span: Span) -> String {
        let line = 1 + self.newlines[span.file].partition_point(|&newline| newline < span.start);
        format!("{}:{line}", self.files[span.file].name)
    }

    fn type_names(&self) -> impl Iterator<Item = &'a Name> + use<'a> {
        let program = self.program;
        program.events.iter().map(|event| &event.name).chain(program.rules.iter().map(|rule| &rule.name))
    }

    fn declare_names(&mut self) {
        for (id, name) in self.type_names().enumerate() {
            self.types.push(EventType { name: name.value.clone(), ..EventType::default() });
            self.type_ids.entry(&name.value).or_insert(id);
        }
        let tables = self.program.tables.iter().map(|table| &table.name);
        let constants = self.program.constants.iter().map(|(name, _)| name);
        let mut names: Vec<_> = self.type_names().chain(tables).chain(constants).collect();
        names.sort_by_key(|name| name.span);
        let mut seen = HashMap::new();
        for name in names {
            let first: Span = *seen.entry(&name.value).or_insert(name.span);
            if first != name.span {
                let place = format!("the first is at {}", self.location(first));
                self.error(name.span, format!("`{}` is declared twice", name.value)).help(place);
            }
        }
    }

    /// The type of this name, unless a mistake that was reported left it without fields.
    fn event_type(&mut self, name: &Name) -> Option<TypeId> {
        let id = self.type_ids.get(name.value.as_str()).copied();
        if id.is_none() && !self.program.broken.contains(&name.value) {
            let known = self.type_names().map(|name| name.value.as_str());
            let message = format!("there is no event type or rule `{}`", name.value);
            match self.tables.contains_key(&name.value) {
                true => self
                    .error(name.span, message)
                    .help(format!("this is a table; test `x in {}` in a step", name.value)),
                false => self.error(name.span, message).help("declare it with `event`").suggest(&name.value, known),
            };
        }
        id.filter(|&id| !self.types[id].fields.is_empty())
    }

    /// Types after their parents and rules after what they match. What lies on a cycle is left out.
    fn in_dependency_order(&mut self) -> Vec<TypeId> {
        let parents = self.program.events.iter().map(|event| event.parent.iter().collect());
        let matched = self.program.rules.iter().map(ast::Rule::event_names);
        let known = |names: Vec<&Name>| -> Vec<TypeId> {
            names.iter().filter_map(|name| self.type_ids.get(name.value.as_str()).copied()).collect()
        };
        let needs: Vec<_> = parents.chain(matched).map(known).collect();
        let mut users = vec![Vec::new(); needs.len()];
        for (id, needed) in needs.iter().enumerate() {
            needed.iter().for_each(|&needed| users[needed].push(id));
        }
        let names: Vec<_> = self.type_names().collect();
        let is_rule = |id: TypeId| id >= self.program.events.len();
        let mut missing: Vec<_> = needs.iter().map(Vec::len).collect();
        let mut order: Vec<_> = (0..needs.len()).filter(|&id| missing[id] == 0).collect();
        let mut depth = vec![0; needs.len()];
        let mut next = 0;
        while let Some(&id) = order.get(next) {
            next += 1;
            let same_kind = needs[id].iter().filter(|&&needed| is_rule(needed) == is_rule(id));
            depth[id] = 1 + same_kind.map(|&needed| depth[needed]).max().unwrap_or(0);
            if depth[id] > limits::RULE_CHAIN {
                let chain = if is_rule(id) { "rules can feed" } else { "types can extend" };
                let message = format!("at most {} {chain} one another in a row", limits::RULE_CHAIN);
                self.diagnostics.error(names[id].span, message).help("merge some of them");
                return order[..next - 1].to_vec();
            }
            for &user in &users[id] {
                missing[user] -= 1;
                order.extend((missing[user] == 0).then_some(user));
            }
        }
        self.report_cycles(&needs, &missing, &names);
        order
    }

    /// Whatever still misses something lies on a cycle or behind one, so following it finds one.
    fn report_cycles(&mut self, needs: &[Vec<TypeId>], missing: &[usize], names: &[&Name]) {
        let mut visited = HashSet::new();
        for start in (0..needs.len()).filter(|&id| missing[id] > 0) {
            let (mut path, mut id) = (Vec::new(), start);
            while visited.insert(id) {
                path.push(id);
                id = needs[id].iter().copied().find(|&needed| missing[needed] > 0).unwrap_or(id);
            }
            if let Some(from) = path.iter().position(|&earlier| earlier == id) {
                let mut cycle: Vec<_> = path[from..].iter().chain([&id]).map(|&id| names[id].value.as_str()).collect();
                if cycle.len() > 10 {
                    cycle.splice(8..cycle.len() - 1, ["..."]);
                }
                self.error(names[id].span, format!("`{}` depends on itself", names[id].value))
                    .help(format!("break this cycle: {}", cycle.join(" needs ")));
            }
        }
    }
}
