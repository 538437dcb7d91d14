//! What the reader makes of a file: its declarations, and the part that each word plays.

use std::ops::Range;

use super::lexemes::Lexeme;
use super::symbols::SymbolKind;

#[derive(Default)]
pub struct Outline<'a> {
    pub declarations: Vec<Declaration<'a>>,
    /// Where each test stands.
    pub tests: Vec<std::ops::Range<usize>>,
    /// The words that play a part, in order.
    pub words: Vec<(Lexeme<'a>, Slot)>,
    /// All that could stand at the cursor.
    pub expected: Vec<Slot>,
}

pub struct Declaration<'a> {
    pub item: Item<'a>,
    pub parent: Option<String>,
    /// Fields, regex groups and columns; of a rule, what it emits.
    pub fields: Vec<Item<'a>>,
    pub steps: Vec<Step<'a>>,
    /// The names that `by`, `let` and `each` bring in.
    pub locals: Vec<Item<'a>>,
}

/// Something that has a name.
#[derive(Clone)]
pub struct Item<'a> {
    pub kind: SymbolKind,
    /// The members of the objects in a list are called `list.member`.
    pub name: String,
    pub name_range: Range<usize>,
    /// All the text that declares it.
    pub range: Range<usize>,
    /// A field's type, or the expression that a name stands for.
    pub value: &'a str,
}

pub struct Step<'a> {
    pub event_type: String,
    pub alias: Option<Item<'a>>,
    pub has_own_key: bool,
}

/// What may stand at some place in the text.
#[derive(Clone, PartialEq)]
pub enum Slot {
    Keyword(&'static str),
    /// The name that a declaration gives itself.
    New(SymbolKind),
    /// A name that the declaration with this number gives to a field, a step or a value.
    Part(usize),
    /// The name of a declaration of one of these kinds.
    Declared(&'static [SymbolKind]),
    FieldType,
    Unit,
    Mode,
    Function,
    /// A name in an expression of the declaration with this number.
    Value(usize, Place),
    /// A field of a type or a table, below the path `within`.
    Member {
        of: String,
        within: String,
    },
}

/// Where an expression stands, which decides what it can name.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    When,
    Step(usize),
    On(usize),
    By,
    /// `where`, `emit` and the other clauses that see the whole match.
    Match,
}
