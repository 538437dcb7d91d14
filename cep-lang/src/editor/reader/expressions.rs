//! Reading expressions. Precedence makes no difference to what a name means, so there is none here.

use super::Reader;
use crate::editor::outline::{Place, Slot};
use crate::editor::symbols::SymbolKind::Table;

const OPERATORS: [&str; 12] = ["==", "!=", "<=", ">=", "<", ">", "=", "+", "-", "*", "/", "%"];

impl Reader<'_> {
    pub(super) fn expression(&mut self, place: Place) {
        self.operand(place);
        while self.operator() {
            self.operand(place);
        }
    }

    /// Reads up to the next operand, if there is to be one.
    fn operator(&mut self) -> bool {
        loop {
            if self.sign("~") {
                _ = self.literal() || self.skip_cursor();
            } else if self.ahead(0) == "escape" && self.ahead(1).starts_with(['"', '\'']) && self.keyword("escape") {
                self.literal();
            } else if self.keyword("is") {
                self.keyword("not");
                _ = self.keyword("null") || self.skip_cursor();
            } else if self.keyword("not") {
                return self.one_of(&["in", "like", "ilike"]).is_some() || !self.skip_cursor();
            } else {
                return self.one_of(&["and", "or", "in", "like", "ilike"]).is_some()
                    || self.take_if(OPERATORS.contains(&self.ahead(0)));
            }
        }
    }

    fn operand(&mut self, place: Place) {
        while self.keyword("not") || self.sign("-") {}
        if self.literal() || self.one_of(&["true", "false", "null"]).is_some() {
            return;
        }
        let value = Slot::Value(self.number(), place);
        let name = match (self.ahead(0), self.ahead(1)) {
            ("prev", _) => self.take_as(value),
            ("any", "(") => self.take_as(Slot::Function),
            (_, "(") => self.name(Slot::Function),
            (name, "[") if name.starts_with(char::is_uppercase) || self.is_table(name) => {
                self.name(Slot::Declared(&[Table]))
            }
            _ => self.name(value),
        };
        if self.sign("(") {
            self.items(")", |reader| reader.expression(place));
        }
        if self.sign("[") {
            self.items("]", |reader| reader.expression(place));
            if self.sign(".") {
                self.name(Slot::Member {
                    of: name.map(|table| table.name()).unwrap_or_default(),
                    within: String::new(),
                });
            }
        }
    }

    fn is_table(&self, name: &str) -> bool {
        self.outline.declarations.iter().any(|it| it.item.kind == Table && it.item.name == name)
    }
}
