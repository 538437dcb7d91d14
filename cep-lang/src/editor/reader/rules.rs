//! Reading a rule's clauses and its pattern.

use super::Reader;
use crate::editor::lexemes::{Lexeme, Shape};
use crate::editor::outline::{Item, Place, Slot, Step};
use crate::editor::symbols::SymbolKind::{self, Event, Rule};

const CLAUSES: [&str; 15] = [
    "match", "each", "by", "within", "over", "let", "where", "clear", "until", "mode", "for", "suppress", "warmup",
    "emit", "meta",
];

impl<'a> Reader<'a> {
    pub(super) fn clause(&mut self) {
        match self.one_of(&CLAUSES) {
            Some("match") => {
                self.keyword("strict");
                self.pattern();
            }
            Some("each") => self.local(SymbolKind::Item, |reader| reader.keyword("in")),
            Some("by") => self.key(),
            Some("over") => self.window(),
            Some("let") => self.local(SymbolKind::Value, |reader| reader.sign("=")),
            Some("where") => self.expression(Place::Match),
            Some("clear") if self.keyword("when") => self.expression(Place::Match),
            Some("clear") => _ = self.skip_cursor(),
            Some("until") => while self.event_test() && self.keyword("or") {},
            Some("mode") => _ = self.name(Slot::Mode).is_some_and(|mode| mode.text == "recent") && self.keyword("once"),
            Some("emit") => self.block(Self::emitted),
            Some("meta") => self.object("", ""),
            Some(_) => self.amount(),
            None => {}
        }
    }

    fn pattern(&mut self) {
        self.term();
        while self.sign("->") || self.one_of(&["and", "or"]).is_some() {
            self.term();
        }
    }

    fn term(&mut self) {
        let first = self.next;
        let is_absence = self.one_of(&["not", "any"]) == Some("not");
        if self.literal() {
            self.keyword("of");
        }
        let known = self.current().steps.len();
        match self.sign("(") {
            true => self.items(")", Self::pattern),
            false => _ = self.event_test(),
        }
        if is_absence {
            if self.keyword("for") {
                self.amount();
            }
            return;
        }
        if self.sign("{") {
            self.items("}", Self::amount);
        }
        _ = self.sign("+") || self.sign("*") || self.sign("?");
        if self.current().steps.len() > known
            && self.keyword("as")
            && let Some(name) = self.name(Slot::Part(self.number()))
        {
            let alias = self.item(SymbolKind::Step, name, first, "");
            self.current().steps.last_mut().expect("the step was just noted").alias = Some(alias);
        }
    }

    fn event_test(&mut self) -> bool {
        let Some(name) = self.name(Slot::Declared(&[Event, Rule])) else { return false };
        let step = self.current().steps.len();
        if self.sign("(") {
            self.items(")", |reader| reader.expression(Place::Step(step)));
        }
        let has_own_key = self.keyword("on");
        if has_own_key && self.sign("(") {
            self.items(")", |reader| reader.expression(Place::On(step)));
        }
        self.current().steps.push(Step { event_type: name.name(), alias: None, has_own_key });
        true
    }

    fn key(&mut self) {
        loop {
            if let Some(part) = self.named_value(SymbolKind::Key, "=", Place::By) {
                self.current().locals.push(part);
            }
            // A comma may end the clause, and a key may be called `mode`.
            let stands_alone = |after: &str| [",", "}", "="].contains(&after) || CLAUSES.contains(&after);
            if !self.sign(",") || CLAUSES.contains(&self.ahead(0)) && !stands_alone(self.ahead(1)) {
                return;
            }
        }
    }

    fn emitted(&mut self) {
        if let Some(field) = self.named_value(SymbolKind::Field, ":", Place::Match) {
            self.current().fields.push(field);
        }
    }

    /// A part of `by` or `emit`: a name, `sign` and a value, or a path that names itself.
    fn named_value(&mut self, kind: SymbolKind, sign: &str, place: Place) -> Option<Item<'a>> {
        let (first, name) = (self.next, self.peek().filter(|name| name.shape == Shape::Word));
        if self.ahead(1) == sign && self.name(Slot::Part(self.number())).is_some() {
            self.sign(sign);
            _ = kind == SymbolKind::Key && !CLAUSES.contains(&self.ahead(1)) && self.keyword("each");
        }
        self.value_of(kind, name, first, place)
    }

    /// `let name = value` or `each name in list`, after the keyword.
    fn local(&mut self, kind: SymbolKind, separator: impl FnOnce(&mut Self) -> bool) {
        let (first, name) = (self.next - 1, self.name(Slot::Part(self.number())));
        if !separator(self) {
            self.skip_cursor();
        } else if let Some(local) = self.value_of(kind, name, first, Place::Match) {
            self.current().locals.push(local);
        }
    }

    fn value_of(&mut self, kind: SymbolKind, name: Option<Lexeme>, first: usize, place: Place) -> Option<Item<'a>> {
        let value = self.next;
        self.expression(place);
        Some(self.item(kind, name?, first, self.text_since(value)))
    }

    fn window(&mut self) {
        let Some(kind) = self.one_of(&["last", "every", "session"]) else {
            self.skip_cursor();
            return;
        };
        self.amount();
        let is_regular = match kind {
            "last" if self.ahead(0) == "event" => !self.keyword("event"),
            "last" => self.one_of(&["events", "every"]) == Some("every"),
            _ => kind == "every",
        };
        if is_regular && kind == "last" {
            self.amount();
        }
        if is_regular && self.keyword("in") {
            self.amount();
        }
        if is_regular && self.one_of(&["if", "always"]) == Some("if") {
            match self.keyword("seen") && self.keyword("within") {
                true => self.amount(),
                false => _ = self.skip_cursor(),
            }
        }
    }
}
