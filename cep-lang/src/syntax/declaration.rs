//! The syntax trees of events, tables, rules and tests.

use std::collections::HashSet;

use cep_grammar::Rule;

use super::ast::{self, ExprKind, Member, Named, Program, Sample, Spanned};
use super::tree::{Builder, Children, Pair, child};
use crate::plan::{Mode, Window};
use crate::{Text, Value};

impl Builder<'_> {
    pub(super) fn declaration(&mut self, pair: Pair, program: &mut Program) {
        let kind = pair.as_rule();
        let mut parts = Children::of(pair);
        match kind {
            Rule::event => program.events.push(ast::Event {
                name: self.name(parts.required(Rule::name)),
                parent: parts.optional(Rule::extends).map(|pair| self.name(child(pair, Rule::name))),
                when: parts.optional(Rule::when).map(|pair| self.expression(child(pair, Rule::expression))),
                fields: self.fields(parts.required(Rule::fields)),
            }),
            Rule::table => program.tables.push(ast::Table {
                name: self.name(parts.required(Rule::name)),
                path: self.string(parts.required(Rule::string)),
                fields: self.fields(parts.required(Rule::fields)),
            }),
            Rule::rule => program.rules.push(self.rule(parts)),
            _ => program.tests.push(self.test(parts)),
        }
    }

    fn fields(&mut self, pair: Pair) -> Vec<ast::Field> {
        let field = |pair| {
            let mut parts = Children::of(pair);
            let (name, list) = (self.name(parts.required(Rule::path)), parts.optional(Rule::list_type));
            let is_list = list.is_some();
            let ty = list.map_or_else(|| parts.required(Rule::named_type), |list| Children::of(list).first());
            let members = (ty.as_rule() == Rule::fields).then(|| self.fields(ty.clone()));
            let unnamed = Spanned { value: Text::default(), span: self.span(&ty) };
            let mut named = Children::of(ty);
            let (from, has_fallbacks) = (parts.optional(Rule::path), parts.optional(Rule::or).is_some());
            let mut later = Vec::from_iter(parts.all(Rule::path).into_iter().map(|path| self.name(path)));
            ast::Field {
                name,
                type_name: named.optional(Rule::word).map_or(unnamed, |word| self.name(word)),
                is_list,
                layout: match named.optional(Rule::word) {
                    Some(unit) => Some(self.name(unit)),
                    None => named.optional(Rule::string).map(|layout| self.string(layout)),
                },
                members,
                from: from.map(|path| self.name(path)),
                joined: later.pop_if(|_| !has_fallbacks),
                fallbacks: later,
            }
        };
        Children::of(pair).all(Rule::field).into_iter().map(field).collect()
    }

    fn rule(&mut self, mut parts: Children) -> ast::Rule {
        let mut rule = ast::Rule {
            name: self.name(parts.required(Rule::name)),
            is_hidden: parts.optional(Rule::hidden).is_some(),
            ..ast::Rule::default()
        };
        let mut seen = Vec::new();
        let clauses = parts.all(Rule::clause).into_iter().map(|clause| Children::of(clause).first());
        let (lets, clauses): (Vec<_>, Vec<_>) = clauses.partition(|clause| clause.as_rule() == Rule::let_);
        lets.into_iter().for_each(|clause| self.declare_let(clause));
        for clause in clauses {
            if clause.as_rule() != Rule::until && seen.contains(&clause.as_rule()) {
                let keyword = Children::of(clause).first();
                let message = format!("this rule already has `{}`", keyword.as_str());
                let help = match keyword.as_rule() {
                    Rule::k_where => "join the conditions with `and`",
                    Rule::k_match => "join the patterns with `->`, `and` or `or`",
                    _ => "keep one of the two",
                };
                self.diagnostics.error(self.span(&keyword), message).help(help);
                continue;
            }
            seen.push(clause.as_rule());
            self.clause(clause, &mut rule);
        }
        rule.lets = std::mem::take(&mut self.lets);
        rule
    }

    fn clause(&mut self, clause: Pair, rule: &mut ast::Rule) {
        let span = self.span(&clause);
        let mut parts = Children::of(clause.clone());
        match clause.as_rule() {
            Rule::match_ => {
                rule.strict = parts.optional(Rule::strict).map(|pair| self.span(&pair));
                rule.pattern = Some(self.pattern(parts.required(Rule::pattern)));
            }
            Rule::by => rule.key = self.named(parts.all(Rule::key_part), Rule::name),
            Rule::within => rule.within = Some(self.duration_in(clause)),
            Rule::over => {
                let window = parts.required(Rule::window);
                rule.zone = Children::of(window.clone())
                    .optional(Rule::zone)
                    .and_then(|zone| zone.into_inner().last())
                    .map(|name| {
                        let Spanned { value, span } = self.literal(name, false);
                        Spanned { value: value.to_string().into(), span }
                    });
                rule.over = Some(Spanned { value: self.window(window), span });
                rule.always = parts.optional(Rule::always).map(|always| self.span(&always));
                rule.seen_within = parts.optional(Rule::seen).map(|seen| self.duration_in(seen));
            }
            Rule::each => {
                let item = self.name(parts.required(Rule::name));
                rule.each = Some((item, self.expression(parts.required(Rule::expression))));
            }
            Rule::clear => {
                rule.clear = Some(Spanned { value: self.expression(parts.required(Rule::expression)), span })
            }
            Rule::warmup => rule.warmup = Some(self.duration_in(clause)),
            Rule::where_ => rule.condition = Some(self.expression(parts.required(Rule::expression))),
            Rule::until => rule.until.extend(parts.all(Rule::event_test).into_iter().map(|test| self.event_test(test))),
            Rule::mode => rule.mode = self.mode(parts).map(|value| Spanned { value, span }),
            Rule::for_ => rule.hold = Some(self.duration_in(clause)),
            Rule::suppress => rule.suppress = Some(self.duration_in(clause)),
            Rule::emit => rule.emit = Some(self.named(parts.all(Rule::emitted), Rule::path)),
            _ => rule.meta = self.members(parts.required(Rule::object)),
        }
    }

    fn named(&mut self, pairs: Vec<Pair>, naming: Rule) -> Vec<Named> {
        let named = |pair| {
            let mut parts = Children::of(pair);
            let mut name = parts.optional(naming).map(|name| self.name(name));
            let written = parts.required(Rule::expression);
            let after_word =
                written.as_str().trim_start_matches(|c: char| c.is_alphanumeric() || c == '_').trim_start();
            if naming == Rule::path && name.is_none() && after_word.starts_with('=') && !after_word.starts_with("==") {
                let span = self.span(&written);
                self.diagnostics.error(span, "in `emit`, a name is followed by `:`").help("write `name: value`");
                return Named { name, value: Spanned { value: ExprKind::Invalid, span }, is_each: false, table: None };
            }
            if naming == Rule::path && name.is_none() && !self.lets.is_empty() {
                let bare = super::one_line(written.as_str()).replace('`', "");
                let is_let = self.lets.iter().any(|named| named.name.value == bare);
                name = is_let.then(|| Spanned { value: bare.into(), span: self.span(&written) });
            }
            let value = self.expression(written);
            if let Some(alias) = parts.optional(Rule::alias) {
                let (span, meant) = (self.span(&alias), self.name(child(alias, Rule::name)));
                let help = format!("write `{}: ...`", meant.value);
                self.diagnostics.error(span, "in `emit`, a name comes before its value").help(help);
                name = Some(meant);
            }
            let (value, table) = match &value.value {
                ExprKind::In(_, table)
                    if naming == Rule::name
                        && name.is_none()
                        && let ExprKind::Path(path) = &table.value =>
                {
                    let table = Spanned { value: path.clone(), span: table.span };
                    (if let ExprKind::In(key, _) = value.value { *key } else { value }, Some(table))
                }
                _ => (value, None),
            };
            Named { name, value, is_each: parts.optional(Rule::k_each).is_some(), table }
        };
        pairs.into_iter().map(named).collect()
    }

    fn window(&mut self, pair: Pair) -> Window {
        let mut parts = Children::of(pair);
        if let Some(counted) = parts.optional(Rule::last_events) {
            let count = child(counted, Rule::count);
            let events = self.count(&count, u32::MAX);
            if events == 0 {
                self.diagnostics
                    .error(self.span(&count), "a window needs room for at least one event")
                    .help("write `1` or more");
            }
            return Window::LastEvents(events as usize);
        }
        let [last, every, session] =
            [Rule::last, Rule::every, Rule::session].map(|part| Some(self.duration_in(parts.optional(part)?).value));
        match (last, every) {
            (size, Some(every)) => Window::Every { size: size.unwrap_or(every), every },
            (Some(size), None) => Window::Last(size),
            (None, None) => Window::Session(session.unwrap_or(1)),
        }
    }

    fn mode(&mut self, mut parts: Children) -> Option<Mode> {
        let mut name = self.name(parts.required(Rule::word));
        if let Some(once) = parts.optional(Rule::once) {
            name.value.push_str(" once");
            name.span = name.span.to(self.span(&once));
        }
        let mode = Mode::ALL.into_iter().find(|mode| mode.name() == name.value);
        if mode.is_none() {
            let message = format!("there is no mode `{}`", name.value);
            self.diagnostics.error(name.span, message).suggest(&name.value, Mode::ALL.map(Mode::name));
        }
        mode
    }

    fn test(&mut self, mut parts: Children) -> ast::Test {
        let name = self.string(parts.required(Rule::string));
        let rows = parts.all(Rule::row).into_iter().filter_map(|row| self.sample(Children::of(row))).collect();
        let tested = parts.optional(Rule::tested).map(|tested| Children::of(tested).all(Rule::name));
        let tested = tested.into_iter().flatten().map(|name| self.name(name)).collect();
        let lines = parts.all(Rule::line).into_iter().map(|line| self.string(child(line, Rule::string))).collect();
        let mut test = ast::Test { name, tested, rows, lines, timeline: Vec::new(), expected: Vec::new() };
        for at in parts.all(Rule::at) {
            let mut parts = Children::of(at);
            let time = parts.optional(Rule::quantity).unwrap_or_else(|| parts.required(Rule::string));
            test.timeline.push((self.literal(time, false), self.sample(parts)));
        }
        for expect in parts.all(Rule::expect) {
            let span = self.span(&expect);
            test.expected.push(Spanned { value: self.sample(Children::of(expect)), span });
        }
        test
    }

    fn sample(&mut self, mut parts: Children) -> Option<Sample> {
        Some(Sample {
            name: self.name(parts.optional(Rule::name)?),
            members: parts.optional(Rule::object).map(|object| self.members(object)).unwrap_or_default(),
        })
    }

    fn members(&mut self, object: Pair) -> Vec<Member> {
        let (mut members, mut seen) = (Vec::new(), HashSet::new());
        for pair in Children::of(object).all(Rule::member) {
            let mut parts = Children::of(pair);
            let name = self.name(parts.required(Rule::path));
            if !seen.insert(name.value.clone()) {
                self.diagnostics
                    .error(name.span, format!("`{}` is given twice", name.value))
                    .help("keep one of the two");
            }
            members.push((name, self.constant(parts.required(Rule::constant))));
        }
        members
    }

    pub(super) fn constant(&mut self, pair: Pair) -> Spanned<Value> {
        let span = self.span(&pair);
        let mut parts = Children::of(pair);
        let negative = parts.optional(Rule::minus).is_some();
        let inner = parts.first();
        let value = match inner.as_rule() {
            Rule::constants => {
                let items = Children::of(inner).all(Rule::constant);
                Value::List(items.into_iter().map(|item| self.constant(item).value).collect())
            }
            Rule::object => {
                let members = self.members(inner).into_iter();
                Value::Object(members.map(|(name, value)| (name.value, value.value)).collect())
            }
            kind => {
                if negative && kind != Rule::quantity {
                    self.diagnostics
                        .error(span, "only a number or a duration can be negative")
                        .help("leave out the `-`");
                }
                self.literal(inner, negative).value
            }
        };
        Spanned { value, span }
    }
}
