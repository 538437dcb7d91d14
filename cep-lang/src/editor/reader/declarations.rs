//! Reading events, tables, constants and tests.

use std::sync::LazyLock;

use regex::Regex;

use super::Reader;
use crate::editor::lexemes::Shape;
use crate::editor::outline::{Declaration, Item, Place, Slot};
use crate::editor::symbols::SymbolKind::{self, Constant, Event, Field, Rule, Table};

static GROUP: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\(\?P?<(\w+)>").expect("the pattern is constant"));

const TEST_LINES: [&str; 4] = ["at", "expect", "line", "row"];

impl Reader<'_> {
    pub(super) fn declaration(&mut self) {
        match self.one_of(&["event", "table", "const", "rule", "hidden", "test"]) {
            Some("event") => self.named(Event, Self::event),
            Some("table") => self.named(Table, Self::table),
            Some("const") => self.named(Constant, Self::definition),
            Some("rule") => self.named(Rule, |reader| reader.block(Self::clause)),
            Some("hidden") if self.keyword("rule") => {
                let (start, known) = (self.lexemes[self.next - 2].start, self.outline.declarations.len());
                self.named(Rule, |reader| reader.block(Self::clause));
                self.outline.declarations[known..].iter_mut().for_each(|rule| rule.item.range.start = start);
            }
            Some("hidden") => _ = self.skip_cursor(),
            Some(_) => {
                let (first, start) = (self.next - 1, self.lexemes[self.next - 1].start);
                self.literal();
                if self.keyword("for") {
                    while self.name(Slot::Declared(&[Rule])).is_some() && self.sign(",") {}
                }
                self.block(Self::test_line);
                self.outline.tests.push(start..start + self.text_since(first).len());
            }
            // At a prompt, the lines of a test stand alone.
            None if !self.skip_cursor() => self.test_line(),
            None => {}
        }
    }

    fn named(&mut self, kind: SymbolKind, rest: impl FnOnce(&mut Self)) {
        let first = self.next - 1;
        let Some(name) = self.name(Slot::New(kind)) else { return };
        let item = self.item(kind, name, first, "");
        let declaration = Declaration { item, parent: None, fields: Vec::new(), steps: Vec::new(), locals: Vec::new() };
        self.outline.declarations.push(declaration);
        rest(self);
        self.current().item.range = self.item(kind, name, first, "").range;
    }

    fn event(&mut self) {
        let first = self.next;
        while let Some(keyword) = self.one_of(&["extends", "when"]) {
            match keyword {
                "when" => self.expression(Place::When),
                _ => self.current().parent = self.name(Slot::Declared(&[Event])).map(|name| name.name()),
            }
        }
        let regexes = self.lexemes[first..self.next].iter().filter(|lexeme| lexeme.shape == Shape::Regex);
        let groups: Vec<_> = regexes
            .flat_map(|regex| {
                GROUP.captures_iter(regex.text).filter_map(|group| group.get(1)).map(|name| {
                    let range = regex.start + name.start()..regex.start + name.end();
                    Item { kind: Field, name: name.as_str().into(), name_range: range.clone(), range, value: "string" }
                })
            })
            .collect();
        self.block(|reader| reader.field(""));
        // A group that is also declared has the declared type, so the groups come last.
        self.current().fields.extend(groups);
    }

    fn table(&mut self) {
        self.keyword("from");
        self.literal();
        self.block(|reader| reader.field(""));
    }

    fn field(&mut self, within: &str) {
        let first = self.next;
        let Some(name) = self.name(Slot::Part(self.number())) else { return };
        if !self.sign(":") {
            return;
        }
        let (path, type_start, is_list) = (format!("{within}{}", name.name()), self.next, self.sign("["));
        if self.ahead(0) == "{" {
            self.block(|reader| reader.field(&format!("{path}.")));
        } else if self.name(Slot::FieldType).is_some() && self.sign("(") {
            _ = self.literal() || self.name(Slot::Unit).is_some();
            self.sign(")");
        }
        _ = is_list && self.sign("]");
        let written_type = self.text_since(type_start);
        let mut has_path = self.sign("=");
        while has_path && self.take_if(self.peek().is_some_and(|it| it.shape == Shape::Word)) {
            has_path = self.sign("+") || self.ahead(0) == "or" && self.keyword("or");
        }
        let field = Item { name: path, ..self.item(Field, name, first, written_type) };
        self.current().fields.push(field);
    }

    fn definition(&mut self) {
        if self.sign("=") {
            let first = self.next;
            self.constant("", "");
            self.current().item.value = self.text_since(first);
        }
    }

    fn test_line(&mut self) {
        let kinds: &[_] = match self.one_of(&TEST_LINES) {
            Some("at") => {
                _ = self.literal() || self.skip_cursor();
                // The event is optional, so the next line may follow at once.
                if TEST_LINES.contains(&self.ahead(0)) && self.ahead(1) != "{" {
                    return;
                }
                TEST_LINES.iter().for_each(|line| _ = self.offer(&Slot::Keyword(line)));
                &[Event]
            }
            Some("line") => {
                self.literal();
                return;
            }
            Some("expect") if self.ahead(1) != "{" && self.keyword("none") => return,
            Some("expect") => &[Rule],
            Some(_) => &[Table],
            None => return,
        };
        if let Some(name) = self.name(Slot::Declared(kinds))
            && self.ahead(0) == "{"
        {
            self.object(&name.name(), "");
        }
    }

    /// `{ name: constant }`, whose names are those of the fields of `of` below the path `within`.
    pub(super) fn object(&mut self, of: &str, within: &str) {
        self.block(|reader| {
            if let Some(name) = reader.name(Slot::Member { of: of.into(), within: within.into() })
                && reader.sign(":")
            {
                reader.constant(of, &format!("{within}{}", name.name()));
            }
        });
    }

    fn constant(&mut self, of: &str, path: &str) {
        self.sign("-");
        if self.sign("[") {
            self.items("]", |reader| reader.constant(of, path));
        } else if self.ahead(0) == "{" {
            self.object(of, &format!("{path}."));
        } else if self.one_of(&["true", "false", "null"]).is_none() {
            self.amount();
        }
    }

    /// A literal, or a constant in its place.
    pub(super) fn amount(&mut self) {
        let may_be_constant =
            self.cursor == Some(self.next) || self.ahead(0).starts_with(|it: char| it.is_ascii_uppercase());
        _ = self.literal() || may_be_constant && self.name(Slot::Declared(&[Constant])).is_some();
    }
}
