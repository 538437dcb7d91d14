//! Any JSON value as a [`Raw`], by way of `serde_json`.

use std::borrow::Cow;
use std::fmt;

use cep_lang::SECOND;
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde::{Serialize, Serializer};

use super::json_text::is_too_deep;
use super::record::Raw;
use crate::text::text_of;

pub fn parse(text: &str) -> serde_json::Result<Raw<'_>> {
    serde_json::from_str(text).map(|Any(value)| value)
}

/// The list or object that a text such as `["a", "b"]` holds.
pub fn nested_in(text: &str) -> Option<Raw<'_>> {
    (text.trim_start().starts_with(['[', '{']) && !is_too_deep(text)).then(|| parse(text).ok()).flatten()
}

/// Whether `record` is an entry of systemd's journal, as far as its member of this name goes.
pub fn is_journal_field(record: &str, name: &str) -> bool {
    name == "MESSAGE" || record.contains("\"__REALTIME_TIMESTAMP\"")
}

/// The journal writes a text with control characters or bad bytes as a list of its bytes, and a field that occurs
/// twice as a list of both values.
pub fn journal_text(value: Raw) -> Raw {
    let Raw::List(items) = value else { return value };
    let byte = |item: &Raw| if let Raw::Int(number) = *item { u8::try_from(number).ok() } else { None };
    match items.iter().map(byte).collect::<Option<Vec<_>>>() {
        Some(bytes) => text_of(&bytes).into_owned().into(),
        None => Raw::List(items.into_iter().map(journal_text).collect()),
    }
}

impl Serialize for Raw<'_> {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        match self {
            Raw::Missing | Raw::Undated => json.serialize_none(),
            Raw::Bool(truth) => json.serialize_bool(*truth),
            Raw::Int(number) => json.serialize_i64(*number),
            Raw::Float(number) => json.serialize_f64(*number),
            Raw::List(items) => json.collect_seq(items),
            Raw::Members(members) => json.collect_map(members.iter().map(|(name, value)| (name, value))),
            other => json.serialize_str(&other.to_text()),
        }
    }
}

struct Any<'a>(Raw<'a>);

impl<'a> Deserialize<'a> for Any<'a> {
    fn deserialize<D: Deserializer<'a>>(json: D) -> Result<Any<'a>, D::Error> {
        json.deserialize_any(AnyVisitor).map(Any)
    }
}

struct AnyVisitor;

impl<'a> Visitor<'a> for AnyVisitor {
    type Value = Raw<'a>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E: Error>(self) -> Result<Raw<'a>, E> {
        Ok(Raw::Missing)
    }

    fn visit_bool<E: Error>(self, truth: bool) -> Result<Raw<'a>, E> {
        Ok(Raw::Bool(truth))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Raw<'a>, E> {
        Ok(Raw::Int(number))
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Raw<'a>, E> {
        Ok(number.into())
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Raw<'a>, E> {
        Ok(Raw::Float(number))
    }

    fn visit_borrowed_str<E: Error>(self, text: &'a str) -> Result<Raw<'a>, E> {
        Ok(text.into())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Raw<'a>, E> {
        Ok(Raw::Text(text.to_owned().into()))
    }

    fn visit_seq<S: SeqAccess<'a>>(self, mut items: S) -> Result<Raw<'a>, S::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.map(|item| item.map(|Any(item)| item)).collect::<Result<_, _>>().map(Raw::List)
    }

    fn visit_map<M: MapAccess<'a>>(self, members: M) -> Result<Raw<'a>, M::Error> {
        whole_object(members)
    }
}

/// Knows the objects that serde makes of a `SystemTime` and a `Duration`.
fn whole_object<'a, M: MapAccess<'a>>(mut access: M) -> Result<Raw<'a>, M::Error> {
    let mut members = Vec::new();
    while let Some(Name(name)) = access.next_key()? {
        members.push((name, access.next_value::<Any>()?.0));
    }
    let (mut is_time, mut nanos) = (None, 0);
    for (name, value) in &members {
        match (&**name, value) {
            ("secs_since_epoch" | "secs", &Raw::Int(count)) => {
                is_time = Some(name != "secs");
                nanos += i128::from(count) * i128::from(SECOND);
            }
            ("nanos_since_epoch" | "nanos", &Raw::Int(count)) => nanos += i128::from(count),
            _ => return Ok(Raw::Members(members)),
        }
    }
    Ok(match (is_time, nanos.try_into()) {
        (Some(true), Ok(time)) => Raw::Time(time),
        (Some(false), Ok(span)) => Raw::Duration(span),
        _ => Raw::Members(members),
    })
}

/// A member's name, borrowed unless it has escapes.
#[derive(serde::Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);
