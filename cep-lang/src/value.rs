//! The values that rules compute with, and their types.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Nanos;

/// A string that needs no allocation up to 24 bytes, which covers most keys.
pub type Text = compact_str::CompactString;

/// The type of a field or an expression. Every type includes null.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the variants are the language's types")]
pub enum Type {
    /// Fits everywhere: the type of `null`, and of an expression already reported as wrong.
    Any,
    Bool,
    Int,
    Float,
    String,
    Time,
    Duration,
    Ip,
    List(Arc<Type>),
    Object(Arc<[(Text, Type)]>),
}

impl Type {
    pub(crate) fn list(item: Type) -> Type {
        Type::List(Arc::new(item))
    }

    /// That of a whole record: an object whose members are not known beforehand.
    pub(crate) fn record() -> Type {
        Type::Object([].into())
    }

    pub(crate) fn is_number(&self) -> bool {
        matches!(self, Type::Int | Type::Float | Type::Any)
    }

    /// How many members it has, at every depth.
    pub(crate) fn members(&self) -> usize {
        match self {
            Type::List(item) => item.members(),
            Type::Object(members) => members.iter().map(|(_, member)| 1 + member.members()).sum(),
            _ => 0,
        }
    }

    /// The type of a list's items; any other type is its own.
    pub fn item(&self) -> &Type {
        match self {
            Type::List(item) => item,
            other => other,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Type::Any => "null",
            Type::Bool => "bool",
            Type::Int => "int",
            Type::Float => "float",
            Type::String => "string",
            Type::Time => "time",
            Type::Duration => "duration",
            Type::Ip => "ip",
            Type::List(item) => return write!(f, "[{item}]"),
            Type::Object(_) => "object",
        })
    }
}

/// A value. Floats are always finite, which is what makes `Eq` and `Ord` lawful.
#[derive(Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the variants are the language's types")]
#[allow(clippy::derive_ord_xor_partial_ord, reason = "`Ord` defers to it")]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    String(Text),
    Time(Nanos),
    Duration(Nanos),
    Ip(IpAddr),
    List(Arc<[Value]>),
    Object(Arc<[(Text, Value)]>),
}

impl Value {
    /// A float, or null where the computation overflowed or has no result.
    #[inline]
    pub fn float(number: f64) -> Value {
        // Adding zero turns -0.0 into 0.0, so that equal floats have equal bits.
        if number.is_finite() { Value::Float(number + 0.0) } else { Value::Null }
    }

    /// Whether this is null.
    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    /// An int or a float, as a float.
    #[inline]
    pub fn as_float(&self) -> Option<f64> {
        match *self {
            Value::Int(number) => Some(number as f64),
            Value::Float(number) => Some(number),
            _ => None,
        }
    }

    /// The text of a string.
    #[inline]
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Value::String(text) => Some(text),
            _ => None,
        }
    }

    /// A list's items; any other value is its own single item.
    #[inline]
    pub fn items(&self) -> &[Value] {
        match self {
            Value::List(items) => items,
            other => std::slice::from_ref(other),
        }
    }

    /// Roughly how much memory this holds beyond its own size.
    #[inline(always)]
    pub fn heap_bytes(&self) -> usize {
        match self {
            Value::String(text) if text.len() > size_of::<Text>() => text.len(),
            Value::List(_) | Value::Object(_) => self.nested_bytes(),
            _ => 0,
        }
    }

    fn nested_bytes(&self) -> usize {
        let nested = |value: &Value| size_of::<Value>() + value.heap_bytes();
        match self {
            Value::List(items) => items.iter().map(nested).sum(),
            Value::Object(members) => members.iter().map(|(_, value)| size_of::<Text>() + nested(value)).sum(),
            _ => 0,
        }
    }

    /// The value as a rule would spell it: text in quotes.
    pub fn spelled(&self) -> String {
        match self {
            Value::String(_) | Value::Time(_) | Value::Ip(_) => format!("{:?}", self.to_string()),
            _ => self.to_string(),
        }
    }
}

/// Most values that are copied are ints, which a derived `clone` is too large to be inlined for.
impl Clone for Value {
    #[inline(always)]
    fn clone(&self) -> Value {
        fn any(value: &Value) -> Value {
            match value {
                Value::Null => Value::Null,
                Value::Bool(truth) => Value::Bool(*truth),
                Value::Int(number) => Value::Int(*number),
                Value::Float(number) => Value::Float(*number),
                Value::String(text) => Value::String(text.clone()),
                Value::Time(time) => Value::Time(*time),
                Value::Duration(span) => Value::Duration(*span),
                Value::Ip(address) => Value::Ip(*address),
                Value::List(items) => Value::List(Arc::clone(items)),
                Value::Object(members) => Value::Object(Arc::clone(members)),
            }
        }
        if let Value::Int(number) = *self { Value::Int(number) } else { any(self) }
    }

    #[inline(always)]
    fn clone_from(&mut self, source: &Value) {
        match (self, source) {
            (Value::Int(own), Value::Int(number)) => *own = *number,
            (own, _) => *own = source.clone(),
        }
    }
}

impl Eq for Value {}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        self.partial_cmp(other).unwrap_or(Ordering::Equal)
    }
}

impl Hash for Value {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Value::Null => {}
            Value::Bool(truth) => truth.hash(state),
            Value::Int(number) | Value::Time(number) | Value::Duration(number) => number.hash(state),
            Value::Float(number) => number.to_bits().hash(state),
            Value::String(text) => text.hash(state),
            Value::Ip(address) => address.hash(state),
            Value::List(items) => items.hash(state),
            Value::Object(members) => members.hash(state),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Value::Null => f.write_str("null"),
            Value::Bool(truth) => truth.fmt(f),
            Value::Int(number) => number.fmt(f),
            Value::Float(number) => write!(f, "{number:?}"),
            Value::String(text) => f.write_str(text),
            Value::Time(time) => jiff::Timestamp::from_nanosecond((*time).into()).map_err(|_| fmt::Error)?.fmt(f),
            Value::Duration(span) => f.write_str(&crate::format_duration(*span)),
            Value::Ip(address) => address.fmt(f),
            Value::List(items) => {
                let items: Vec<_> = items.iter().map(Value::spelled).collect();
                write!(f, "[{}]", items.join(", "))
            }
            Value::Object(members) if members.is_empty() => f.write_str("{}"),
            Value::Object(members) => {
                let members: Vec<_> =
                    members.iter().map(|(name, value)| format!("{name}: {}", value.spelled())).collect();
                write!(f, "{{ {} }}", members.join(", "))
            }
        }
    }
}
