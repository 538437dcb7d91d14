//! Typed expressions.

use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use jiff::tz::TimeZone;

use super::{Field, LazyRegex, Networks, StepSet, Table, Wildcards};
use crate::{Nanos, Text, Type, Value};

/// An expression whose operands are known to have fitting types.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    /// A constant.
    Const(Value),
    /// Something read from events.
    Var(Var),
    /// `[a, b]`.
    List(Vec<Expr>),
    /// An event as an object.
    Object(Vec<(Text, Expr)>),
    /// An object's member, by position; of a list of objects, the list of their members.
    Member(Box<Expr>, usize),
    /// `not a`.
    Not(Box<Expr>),
    /// `a and b`.
    And(Vec<Expr>),
    /// `a or b`.
    Or(Vec<Expr>),
    /// `a is null`.
    IsNull(Box<Expr>),
    /// `a < b`. A list equals a plain value if one of its items does.
    Compare(Comparison, Box<Expr>, Box<Expr>),
    /// `a + b`.
    Arithmetic(Arithmetic, Box<Expr>, Box<Expr>),
    /// `a in [constants]`.
    In(Box<Expr>, Prepared<HashSet<Value>>),
    /// `a in list`, for any other list.
    Among(Box<Expr>, Box<Expr>),
    /// `~`.
    Matches(Box<Expr>, Prepared<LazyRegex>),
    /// `like` and `ilike`.
    Like(Box<Expr>, Prepared<Wildcards>),
    /// `any(x in list, condition)`, with the number of the [`Var::Bound`] that is `x`. `all` is said by this too.
    Any(usize, Box<Expr>, Box<Expr>),
    /// `extract(a, pattern)`.
    Extract(Box<Expr>, Prepared<LazyRegex>),
    /// `cidr(a, networks)`.
    InNetworks(Box<Expr>, Prepared<Networks>),
    /// `hour(a, zone)` and its like.
    Calendar(CalendarPart, Box<Expr>, Prepared<TimeZone>),
    /// `Table[a].column`.
    Lookup(Prepared<Table>, Box<Expr>, usize),
    /// Any other function.
    Call(Function, Vec<Expr>),
}

impl Expr {
    /// An expression over one event with these fields, in terms that do not depend on how they are numbered. Stored
    /// state names its values by this, so it must never change.
    pub fn name(&self, fields: &[Field]) -> String {
        let (operator, operands): (String, Vec<&Expr>) = match self {
            Expr::Const(value) => return value.spelled(),
            Expr::Var(Var::Field(at)) => return fields.get(*at).map_or(format!("#{at}"), |it| it.name.to_string()),
            Expr::Var(other) => return format!("{other:?}"),
            Expr::List(items) => ("list".into(), items.iter().collect()),
            Expr::Object(members) => ("object".into(), members.iter().map(|(_, member)| member).collect()),
            Expr::Member(object, at) => (format!("member {at}"), vec![object]),
            Expr::Not(inner) => ("not".into(), vec![inner]),
            Expr::And(parts) => ("and".into(), parts.iter().collect()),
            Expr::Or(parts) => ("or".into(), parts.iter().collect()),
            Expr::IsNull(inner) => ("is null".into(), vec![inner]),
            Expr::Compare(comparison, left, right) => (comparison.symbol().into(), vec![left, right]),
            Expr::Arithmetic(operator, left, right) => (operator.symbol().into(), vec![left, right]),
            Expr::In(item, set) => (format!("in {:?}", set.0.0), vec![item]),
            Expr::Among(item, list) => ("in".into(), vec![item, list]),
            Expr::Matches(text, regex) => (format!("matches {:?}", regex.0.0), vec![text]),
            Expr::Like(text, wildcards) => (format!("matches {:?}", wildcards.0.0), vec![text]),
            Expr::Any(_, list, condition) => ("any".into(), vec![list, condition]),
            Expr::Extract(text, regex) => (format!("extract {:?}", regex.0.0), vec![text]),
            Expr::InNetworks(address, networks) => (format!("in {}", networks.0.0), vec![address]),
            Expr::Calendar(part, time, zone) => (format!("{part:?} in {}", zone.0.0), vec![time]),
            Expr::Lookup(table, key, column) => (format!("{}.{}", table.0.0, table.fields[*column].name), vec![key]),
            Expr::Call(function, arguments) => (format!("{function:?}"), arguments.iter().collect()),
        };
        format!("{operator}({})", operands.iter().map(|operand| operand.name(fields)).collect::<Vec<_>>().join(", "))
    }

    /// Itself and all expressions within it.
    pub fn parts(&self) -> Vec<&Expr> {
        let operands = match self {
            Expr::Const(_) | Expr::Var(_) => Vec::new(),
            Expr::Object(members) => members.iter().map(|(_, member)| member).collect(),
            Expr::List(parts) | Expr::And(parts) | Expr::Or(parts) | Expr::Call(_, parts) => parts.iter().collect(),
            Expr::Compare(_, left, right)
            | Expr::Among(left, right)
            | Expr::Any(_, left, right)
            | Expr::Arithmetic(_, left, right) => {
                vec![&**left, right]
            }
            Expr::Member(inner, _)
            | Expr::Not(inner)
            | Expr::IsNull(inner)
            | Expr::In(inner, _)
            | Expr::Matches(inner, _)
            | Expr::Like(inner, _)
            | Expr::Extract(inner, _)
            | Expr::InNetworks(inner, _)
            | Expr::Calendar(_, inner, _)
            | Expr::Lookup(_, inner, _) => vec![&**inner],
        };
        std::iter::once(self).chain(operands.into_iter().flat_map(Expr::parts)).collect()
    }

    /// Everything that the expression reads from outside, with repeats.
    pub fn vars(&self) -> Vec<&Var> {
        let all = self.parts().into_iter().filter_map(|part| if let Expr::Var(var) = part { Some(var) } else { None });
        all.filter(|var| !matches!(var, Var::Bound(_))).collect()
    }

    /// The fields that it reads of the event at hand, with repeats.
    pub fn fields(&self) -> impl Iterator<Item = usize> {
        self.vars().into_iter().filter_map(|var| match var {
            Var::Field(field) => Some(*field),
            _ => None,
        })
    }
}

/// What an expression can read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Var {
    /// A field of the event at hand.
    Field(usize),
    /// A part of the key.
    Key(usize),
    /// A field of the event that the way took last: its index, for each step that may have taken it.
    Prev(Vec<(usize, usize)>),
    /// One of the rule's aggregates.
    Aggregate(usize),
    /// The item that `each` is at.
    Item,
    /// The item that an `any` or `all` is at, by how many others enclose that. Only `evaluate` has to know it.
    Bound(usize),
}

/// A function of the events that one step holds. Plain `a.x` is one too.
#[derive(Clone, Debug, PartialEq)]
pub struct Aggregate {
    /// The function.
    pub function: Aggregation,
    /// The step, or all that share a name.
    pub steps: StepSet,
    /// For each of those, what is computed for each of its events.
    pub arguments: Vec<Expr>,
    /// Their type.
    pub ty: Type,
}

impl Aggregate {
    /// Each step with its argument.
    pub fn by_step(&self) -> impl Iterator<Item = (usize, &Expr)> {
        self.steps.iter().zip(&self.arguments)
    }
}

/// The aggregate functions. `count_if` is a count of an argument that is null unless it holds.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the variants are the manual's functions")]
pub enum Aggregation {
    /// The last event's value, even if null: `a.x`.
    Latest,
    Count,
    CountDistinct,
    Sum,
    Avg,
    Min,
    Max,
    First,
    Last,
    List,
    Distinct,
    Stddev,
    Percentile(f64),
    Slope,
    Increase,
    Rate,
    /// With its half-life.
    Ewma(Nanos),
    /// Its arguments are hashes.
    ApproxDistinct,
    TimeWhile,
}

/// The functions of plain values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the variants are the manual's functions")]
pub enum Function {
    Lower,
    Upper,
    Trim,
    Length,
    Contains,
    StartsWith,
    EndsWith,
    Substring,
    Replace,
    Split,
    Join,
    Concat,
    Abs,
    Round,
    Floor,
    Ceil,
    Sqrt,
    Pow,
    Exp,
    Ln,
    Log10,
    Least,
    Greatest,
    Coalesce,
    If,
    Distance,
    Seconds,
    ToInt,
    ToFloat,
    ToString,
    ToIp,
    FromBase64,
    FromHex,
    FromUrl,
    Entropy,
    BitAnd,
    HasBits,
    Network,
    /// `list[at]`.
    Item,
    /// The object that a record's JSON text spells.
    Record,
    /// The plain values in an object, as a list of texts.
    Leaves,
    /// What `approx_count_distinct` counts.
    Hash,
    /// What `approx_percentile` ranks.
    Coarse,
}

/// What the calendar functions give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the variants are the manual's functions")]
pub enum CalendarPart {
    Year,
    Month,
    Day,
    Week,
    Weekday,
    Hour,
    Minute,
}

/// The comparison operators.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "see `symbol`")]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    pub(crate) const ALL: [Self; 6] =
        [Self::Equal, Self::NotEqual, Self::Less, Self::LessOrEqual, Self::Greater, Self::GreaterOrEqual];

    pub(crate) fn symbol(self) -> &'static str {
        ["==", "!=", "<", "<=", ">", ">="][self as usize]
    }
}

/// The arithmetic operators.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "see `symbol`")]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Arithmetic {
    pub(crate) const ALL: [Self; 5] = [Self::Add, Self::Subtract, Self::Multiply, Self::Divide, Self::Remainder];

    pub(crate) fn symbol(self) -> &'static str {
        ["+", "-", "*", "/", "%"][self as usize]
    }
}

/// Something built once from constants, such as a regex. Two are equal if their spelling is,
/// which lets rules share equal conditions.
#[derive(Debug)]
pub struct Prepared<T>(Arc<(String, T)>);

impl<T> Prepared<T> {
    pub(crate) fn new(spelling: impl Into<String>, value: T) -> Self {
        Prepared(Arc::new((spelling.into(), value)))
    }
}

impl<T> Deref for Prepared<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.0.1
    }
}

impl<T> Clone for Prepared<T> {
    fn clone(&self) -> Self {
        Prepared(Arc::clone(&self.0))
    }
}

impl<T> PartialEq for Prepared<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.0 == other.0.0
    }
}

impl<T> Eq for Prepared<T> {}

impl<T> Hash for Prepared<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.0.hash(state);
    }
}
