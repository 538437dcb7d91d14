//! Rule files as written, before names and types are checked.

use std::collections::HashSet;

use crate::diagnostic::Span;
use crate::plan::{Arithmetic, Comparison, Mode, Window};
use crate::{Nanos, Text, Value};

#[derive(Default)]
pub struct Program {
    pub events: Vec<Event>,
    pub tables: Vec<Table>,
    /// Their values already stand wherever their names were used.
    pub constants: Vec<(Name, Value)>,
    pub rules: Vec<Rule>,
    pub tests: Vec<Test>,
    /// Names of declarations that did not parse. Their uses are not reported as well.
    pub broken: HashSet<Text>,
    /// A hash of the declarations other than tests, blind to layout and comments.
    pub fingerprint: u64,
    /// Likewise for each rule, with the constants that it names.
    pub spellings: std::collections::HashMap<Text, u64>,
}

#[derive(Clone, Default)]
pub struct Spanned<T> {
    pub value: T,
    pub span: Span,
}

/// A name, or a path with its parts joined by dots.
pub type Name = Spanned<Text>;

pub struct Event {
    pub name: Name,
    pub parent: Option<Name>,
    pub when: Option<Expr>,
    pub fields: Vec<Field>,
}

pub struct Table {
    pub name: Name,
    pub path: Name,
    pub fields: Vec<Field>,
}

pub struct Field {
    pub name: Name,
    /// Empty in a list of objects.
    pub type_name: Name,
    pub is_list: bool,
    pub layout: Option<Name>,
    /// The fields of the objects in a list.
    pub members: Option<Vec<Field>>,
    pub from: Option<Name>,
    /// The second path in `= date + time`.
    pub joined: Option<Name>,
    /// The later paths in `= a or b`.
    pub fallbacks: Vec<Name>,
}

/// A rule that nobody wrote, and that others need.
#[derive(Clone, Copy, PartialEq)]
pub enum Implied {
    /// It has a match for each match of its steps' rules.
    Gathering,
    /// It matches now and then, for as long as there are events.
    Clock,
}

#[derive(Default)]
pub struct Rule {
    pub name: Name,
    pub is_hidden: bool,
    pub implied: Option<Implied>,
    pub pattern: Option<Pattern>,
    pub strict: Option<Span>,
    pub key: Vec<Named>,
    pub within: Option<Spanned<Nanos>>,
    pub over: Option<Spanned<Window>>,
    pub zone: Option<Name>,
    pub seen_within: Option<Spanned<Nanos>>,
    pub always: Option<Span>,
    /// With `always`, the rules that tell it that the input has begun.
    pub clocks: Vec<Name>,
    /// Their expressions already stand wherever their names were used.
    pub lets: Vec<Let>,
    pub each: Option<(Name, Expr)>,
    pub condition: Option<Expr>,
    pub clear: Option<Spanned<Expr>>,
    pub until: Vec<Step>,
    pub mode: Option<Spanned<Mode>>,
    pub hold: Option<Spanned<Nanos>>,
    pub suppress: Option<Spanned<Nanos>>,
    pub warmup: Option<Spanned<Nanos>>,
    pub emit: Option<Vec<Named>>,
    pub meta: Vec<Member>,
}

impl Rule {
    pub fn mode(&self) -> Mode {
        self.mode.as_ref().map_or(Mode::First, |mode| mode.value)
    }

    /// The type that each of its steps names.
    pub fn event_names(&self) -> Vec<&Name> {
        let mut names: Vec<_> = self.until.iter().map(|step| &step.event).chain(&self.clocks).collect();
        let mut patterns: Vec<_> = self.pattern.iter().collect();
        while let Some(pattern) = patterns.pop() {
            match &pattern.value {
                PatternKind::Step(step) | PatternKind::Not(step, _) => names.push(&step.event),
                PatternKind::Sequence(parts) | PatternKind::Either(parts) | PatternKind::SomeOf(_, parts) => {
                    patterns.extend(parts)
                }
                PatternKind::Repeat(inner, ..) | PatternKind::Group(inner) => patterns.push(inner),
            }
        }
        names
    }
}

pub struct Let {
    pub name: Name,
    pub value: ExprKind,
    /// How many values and operators it has, with the `let`s in it written out.
    pub size: usize,
    pub is_used: bool,
}

/// A part of a key or of `emit`, whose name may be left to follow from the expression.
pub struct Named {
    pub name: Option<Name>,
    pub value: Expr,
    /// In a key, whether the event counts for each item of the value.
    pub is_each: bool,
    /// In a key, the table that lists its values.
    pub table: Option<Name>,
}

pub type Pattern = Spanned<PatternKind>;

pub enum PatternKind {
    Step(Step),
    Not(Step, Option<Spanned<Nanos>>),
    Sequence(Vec<Pattern>),
    Either(Vec<Pattern>),
    /// `and` is this with every operand needed.
    SomeOf(usize, Vec<Pattern>),
    Repeat(Box<Pattern>, u32, Option<u32>),
    Group(Box<Pattern>),
}

#[derive(Default)]
pub struct Step {
    pub event: Name,
    pub any: Option<Span>,
    pub condition: Option<Expr>,
    pub on: Option<Spanned<Vec<Expr>>>,
    pub alias: Option<Name>,
}

pub type Expr = Spanned<ExprKind>;

#[derive(Clone)]
pub enum ExprKind {
    /// Already reported.
    Invalid,
    Literal(Value),
    Path(Text),
    /// `prev`, and the path after it, which may be empty.
    Prev(Text),
    List(Vec<Expr>),
    Call(Name, Vec<Expr>),
    /// A table's row, or a list's item.
    Index {
        within: Box<Expr>,
        at: Box<Expr>,
        member: Option<Name>,
    },
    Not(Box<Expr>),
    Negate(Box<Expr>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    IsNull(Box<Expr>),
    Compare(Comparison, Box<Expr>, Box<Expr>),
    Arithmetic(Arithmetic, Box<Expr>, Box<Expr>),
    In(Box<Expr>, Box<Expr>),
    Like {
        subject: Box<Expr>,
        patterns: Box<Expr>,
        ignore_case: bool,
        escape: Option<Name>,
    },
    Regex(Box<Expr>, Spanned<String>),
}

impl Expr {
    /// The parts that `and` joins, however they are bracketed.
    pub fn conjuncts(&self) -> Vec<&Expr> {
        match &self.value {
            ExprKind::And(parts) => parts.iter().flat_map(Expr::conjuncts).collect(),
            _ => vec![self],
        }
    }
}

pub struct Test {
    pub name: Name,
    /// The rules after `for`.
    pub tested: Vec<Name>,
    pub rows: Vec<Sample>,
    pub lines: Vec<Name>,
    pub timeline: Vec<(Spanned<Value>, Option<Sample>)>,
    /// `None` stands for `expect none`.
    pub expected: Vec<Spanned<Option<Sample>>>,
}

/// An event, a match or a table's row, written out in a test.
pub struct Sample {
    pub name: Name,
    pub members: Vec<Member>,
}

pub type Member = (Name, Spanned<Value>);
