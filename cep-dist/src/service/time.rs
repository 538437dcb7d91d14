//! Times, as routes take and give them.

use std::borrow::Cow;
use std::fmt;

use cep_lang::{Nanos, Value, parse_duration};
use jiff::tz::TimeZone;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::error::Error;

/// Nanoseconds since 1970. It is written as RFC 3339.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Time(pub Nanos);

impl Time {
    /// By the wall clock.
    pub fn now() -> Time {
        Time(cep_io::now())
    }

    /// The parameter of this name, which is a time or says how long ago.
    pub(super) fn ago(name: &str, text: &str) -> Result<Time, Error> {
        Time::read(name, text, |span| cep_io::now().saturating_sub(span))
    }

    /// Likewise, with what a duration stands for. A time without an offset is in UTC.
    pub(super) fn read(name: &str, text: &str, of_duration: impl Fn(Nanos) -> Nanos) -> Result<Time, Error> {
        let text = text.trim();
        let date = || text.parse().ok().or_else(|| TimeZone::UTC.to_timestamp(text.parse().ok()?).ok());
        let time =
            parse_duration(&text.replace(' ', "")).map(of_duration).or_else(|| date()?.as_nanosecond().try_into().ok());
        time.map(Time).ok_or_else(|| {
            Error::Invalid(format!(
                "{name}: {text:?} is neither a duration like 10m nor a time like 2025-01-31T12:00:00Z"
            ))
        })
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Value::Time(self.0).fmt(f)
    }
}

impl From<Time> for String {
    fn from(time: Time) -> String {
        time.to_string()
    }
}

impl TryFrom<String> for Time {
    type Error = Error;

    fn try_from(text: String) -> Result<Time, Error> {
        Time::ago("time", &text)
    }
}

impl JsonSchema for Time {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Time".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "format": "date-time" })
    }
}
