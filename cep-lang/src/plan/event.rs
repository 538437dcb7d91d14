//! Event types: which records they take, and how their fields are read.

use regex::Regex;

use super::{Expr, TypeId};
use crate::{Nanos, Text, Type};

/// A declared type, or the type of a rule's matches.
#[derive(Clone, Debug, Default)]
pub struct EventType {
    /// Its name.
    pub name: Text,
    /// The type that it extends.
    pub parent: Option<TypeId>,
    /// Inherited fields, then its own, then the implicit ones.
    pub fields: Vec<Field>,
    /// Its own `when`, without its parent's.
    pub when: Option<When>,
}

impl EventType {
    /// The fields that the user wrote. They come first, so their indices are those in `fields`.
    pub fn written_fields(&self) -> &[Field] {
        let implicit = |field: &Field| matches!(field.origin, Origin::InputName | Origin::EventTime);
        &self.fields[..self.fields.iter().position(implicit).unwrap_or(self.fields.len())]
    }

    /// The field that gives the event its time. Without one, the time of arrival does.
    pub fn time_field(&self) -> Option<usize> {
        self.written_fields().iter().position(|field| field.ty == Type::Time)
    }
}

/// A field of an event type or a table.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    /// Its name; the parts of a path are joined by dots.
    pub name: Text,
    /// Its type.
    pub ty: Type,
    /// Where its value comes from.
    pub origin: Origin,
    /// How a time or a duration is written.
    pub layout: TimeLayout,
    /// In a list of objects, how each object is read.
    pub members: Vec<Field>,
}

impl Field {
    pub(crate) fn new(name: &str, ty: Type, origin: Origin) -> Field {
        Field { name: name.into(), ty, origin, layout: TimeLayout::Detect, members: Vec::new() }
    }
}

/// Where a field's value comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    /// The record's field with this path.
    Record(Text),
    /// The first of these paths at which the record has something other than an object.
    FirstOf(Vec<Text>),
    /// All of the record, as JSON text.
    Whole,
    /// A named group in the `when` of this type.
    Group(TypeId, Text),
    /// Two of the above with a space between them, and how the declaration spells that: `date + time`.
    Joined(Box<[Origin; 2]>, Text),
    /// The rule's `emit`.
    Emitted,
    /// The implicit `source`.
    InputName,
    /// What `time(step)` reads.
    EventTime,
}

impl Origin {
    /// The record's fields with these two paths, joined.
    pub fn joined(first: &str, second: &str) -> Origin {
        Origin::Joined(
            [first, second].map(|path| Origin::Record(path.into())).into(),
            format!("{first} + {second}").into(),
        )
    }

    /// The paths in the record that it reads.
    pub fn paths(&self) -> Vec<&str> {
        match self {
            Origin::Record(path) => vec![path],
            Origin::FirstOf(paths) => paths.iter().map(Text::as_str).collect(),
            Origin::Joined(parts, _) => parts.iter().flat_map(Origin::paths).collect(),
            _ => Vec::new(),
        }
    }
}

/// How a time is written.
#[derive(Clone, Debug, PartialEq)]
pub enum TimeLayout {
    /// Any spelling that has only one reading.
    Detect,
    /// A number of this unit.
    Unit(Nanos),
    /// A `strptime` format.
    Format(Text),
}

/// Which records a type takes.
#[derive(Clone, Debug)]
pub struct When {
    /// The condition as written.
    pub text: String,
    /// What the expressions here read; their `Var::Field` indexes this list.
    pub reads: Vec<Field>,
    /// Holds for the records of the type.
    pub condition: Expr,
    /// The regexes that have named groups, each with the text that it searches.
    pub captures: Vec<(Expr, Regex)>,
}
