//! Values as users see them: times in RFC 3339, and durations in seconds.

use std::time::{Duration, SystemTime};

use cep_lang::{Nanos, SECOND, Value};
use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, IntoDeserializer, Visitor};
use serde::{Serialize, Serializer, forward_to_deserialize_any};

use crate::eval::seconds;

/// A value in serde's terms, to write as JSON or to read as a type of the user's.
pub struct Json<'v>(pub &'v Value);

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Null => serializer.serialize_none(),
            Value::Bool(truth) => serializer.serialize_bool(*truth),
            Value::Int(number) => serializer.serialize_i64(*number),
            Value::Float(number) => serializer.serialize_f64(*number),
            Value::String(text) => serializer.serialize_str(text),
            Value::Time(_) | Value::Ip(_) => serializer.collect_str(self.0),
            Value::Duration(span) if span % SECOND == 0 => serializer.serialize_i64(span / SECOND),
            Value::Duration(span) => serializer.serialize_f64(seconds(*span)),
            Value::List(items) => serializer.collect_seq(items.iter().map(Json)),
            Value::Object(members) => serializer.collect_map(members.iter().map(|(name, value)| (name, Json(value)))),
        }
    }
}

impl<'de> Deserializer<'de> for Json<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Bool(truth) => visitor.visit_bool(*truth),
            Value::Int(number) => visitor.visit_i64(*number),
            Value::Float(number) => visitor.visit_f64(*number),
            Value::String(_) | Value::Time(_) | Value::Ip(_) => visitor.visit_string(self.0.to_string()),
            Value::Duration(span) if span % SECOND == 0 => visitor.visit_i64(span / SECOND),
            Value::Duration(span) => visitor.visit_f64(seconds(*span)),
            Value::List(items) => SeqDeserializer::new(items.iter().map(Json)).deserialize_any(visitor),
            Value::Object(members) => {
                MapDeserializer::new(members.iter().map(|(name, value)| (name.as_str(), Json(value))))
                    .deserialize_any(visitor)
            }
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(self, name: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        match (name, self.0) {
            ("SystemTime", Value::Time(nanos)) | ("Duration", Value::Duration(nanos)) => {
                visitor.visit_seq(SeqDeserializer::new([nanos / SECOND, nanos % SECOND].into_iter()))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        visitor.visit_enum(self.0.to_string().into_deserializer())
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct
        seq tuple tuple_struct map identifier ignored_any
    }
}

impl IntoDeserializer<'_> for Json<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// A time as the standard library has it.
pub fn system_time(time: Nanos) -> SystemTime {
    let distance = Duration::from_nanos(time.unsigned_abs());
    if time < 0 { SystemTime::UNIX_EPOCH - distance } else { SystemTime::UNIX_EPOCH + distance }
}
