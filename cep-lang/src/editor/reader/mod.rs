//! Follows the grammar through any text. It takes what fits, passes over what does not, and never fails.

mod declarations;
mod expressions;
mod rules;

use super::lexemes::{Lexeme, Shape, lexemes};
use super::outline::{Declaration, Item, Outline, Slot};
use super::symbols::SymbolKind;
use super::vocabulary::RESERVED;
use crate::limits;

/// Its methods are spread over the modules below.
struct Reader<'a> {
    text: &'a str,
    lexemes: Vec<Lexeme<'a>>,
    next: usize,
    /// Where the next declaration surely begins, whatever this one leaves open.
    end: usize,
    /// The word being typed. It is never taken for a keyword, since it may grow.
    cursor: Option<usize>,
    depth: usize,
    outline: Outline<'a>,
}

/// `typed` is the word at the cursor, which is empty if nothing is typed there yet.
pub fn read<'a>(text: &'a str, typed: Option<Lexeme<'a>>) -> Outline<'a> {
    let mut lexemes: Vec<_> = lexemes(text).filter(|lexeme| lexeme.shape != Shape::Comment).collect();
    let cursor = typed.map(|typed| {
        let at = lexemes.partition_point(|lexeme| lexeme.start < typed.start);
        lexemes.splice(at..at, typed.text.is_empty().then_some(typed));
        at
    });
    let mut reader = Reader { text, lexemes, next: 0, end: 0, cursor, depth: 0, outline: Outline::default() };
    while reader.next < reader.lexemes.len() {
        let mut later = reader.next + 1..reader.lexemes.len();
        reader.end = later.find(|&at| reader.begins_declaration(at)).unwrap_or(reader.lexemes.len());
        while reader.peek().is_some() {
            reader.or_skip(Reader::declaration);
        }
    }
    reader.outline
}

impl<'a> Reader<'a> {
    fn begins_declaration(&self, at: usize) -> bool {
        let [before, keyword, name, after, ..] = &self.lexemes[at - 1..] else { return false };
        let fits = matches!(
            (keyword.text, after.text),
            ("event" | "rule" | "test", "{")
                | ("event", "when" | "extends")
                | ("table", "from")
                | ("const", "=")
                | ("test", "for")
        ) && before.text != "hidden"
            || (keyword.text, name.text) == ("hidden", "rule");
        fits && self.text[before.end()..keyword.start].contains(['\n', '\r'])
    }

    fn peek(&self) -> Option<Lexeme<'a>> {
        self.lexemes[..self.end].get(self.next).copied()
    }

    /// The text that lies this many lexemes ahead.
    fn ahead(&self, count: usize) -> &'a str {
        self.lexemes[..self.end].get(self.next + count).map_or("", |lexeme| lexeme.text)
    }

    fn take_if(&mut self, fits: bool) -> bool {
        self.next += usize::from(fits);
        fits
    }

    fn sign(&mut self, sign: &str) -> bool {
        self.take_if(self.ahead(0) == sign)
    }

    fn literal(&mut self) -> bool {
        self.take_if(self.peek().is_some_and(|next| matches!(next.shape, Shape::String | Shape::Regex | Shape::Number)))
    }

    /// Whether the cursor is next. If so, `slot` is one of the things that could be typed there.
    fn offer(&mut self, slot: &Slot) -> bool {
        let is_next = self.cursor == Some(self.next) && self.next < self.end;
        self.outline.expected.extend(is_next.then(|| slot.clone()));
        is_next
    }

    fn skip_cursor(&mut self) -> bool {
        self.take_if(self.cursor == Some(self.next) && self.next < self.end)
    }

    fn take_as(&mut self, slot: Slot) -> Option<Lexeme<'a>> {
        let word = self.peek()?;
        self.next += 1;
        self.outline.words.push((word, slot));
        Some(word)
    }

    fn keyword(&mut self, keyword: &'static str) -> bool {
        let slot = Slot::Keyword(keyword);
        !self.offer(&slot) && self.ahead(0) == keyword && self.take_as(slot).is_some()
    }

    fn one_of(&mut self, keywords: &[&'static str]) -> Option<&'static str> {
        keywords.iter().copied().find(|keyword| self.keyword(keyword))
    }

    fn name(&mut self, slot: Slot) -> Option<Lexeme<'a>> {
        let next = self.peek()?;
        let fits = self.offer(&slot) || next.shape == Shape::Word && !RESERVED.contains(&next.text);
        if fits { self.take_as(slot) } else { None }
    }

    /// Reads with `read`, and passes over a lexeme if that took none.
    fn or_skip(&mut self, read: impl FnOnce(&mut Self)) {
        let before = self.next;
        read(self);
        self.take_if(self.next == before);
    }

    /// Reads what stands inside brackets, unless they are so deep that the stack would suffer.
    fn nested(&mut self, read: impl FnOnce(&mut Self)) {
        if self.depth <= limits::NESTING {
            self.depth += 1;
            read(self);
            self.depth -= 1;
        }
    }

    /// `{ entry entry }`, with or without commas.
    fn block(&mut self, mut entry: impl FnMut(&mut Self)) {
        self.skip_cursor();
        if self.sign("{") {
            self.nested(|reader| {
                while reader.peek().is_some() && !reader.sign("}") {
                    reader.or_skip(&mut entry);
                }
            });
        }
    }

    /// `item, item` and the bracket that closes them.
    fn items(&mut self, closing: &str, mut item: impl FnMut(&mut Self)) {
        self.nested(|reader| {
            item(reader);
            while reader.sign(",") || reader.skip_cursor() {
                item(reader);
            }
            reader.sign(closing);
        });
    }

    /// The text from the lexeme numbered `first` to the last one taken.
    fn text_since(&self, first: usize) -> &'a str {
        match &self.lexemes[first..self.next] {
            [] => "",
            taken => &self.text[taken[0].start..taken[taken.len() - 1].end()],
        }
    }

    /// Something called `name`, declared by the text from the lexeme numbered `first` up to here.
    fn item(&self, kind: SymbolKind, name: Lexeme, first: usize, value: &'a str) -> Item<'a> {
        let start = self.lexemes[first].start;
        let range = start..start + self.text_since(first).len();
        Item { kind, name: name.name(), name_range: name.range(), range, value }
    }

    /// The number of the declaration at hand.
    fn number(&self) -> usize {
        self.outline.declarations.len() - 1
    }

    fn current(&mut self) -> &mut Declaration<'a> {
        self.outline.declarations.last_mut().expect("a declaration is noted before its parts are read")
    }
}
