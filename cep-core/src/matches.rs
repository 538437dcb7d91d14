//! A match, and its form as JSON.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use cep_lang::{Nanos, Value};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde::de::value::MapDeserializer;
use serde::ser::{SerializeStruct, Serializer};

use crate::Error;
use crate::json::{Json, system_time};
use crate::key::Key;
use crate::program::Program;
use crate::witness::Witness;

/// One match of one rule. It displays, and serializes, as the JSON object that `cep run` prints.
#[derive(Clone)]
pub struct Match {
    pub(crate) program: Arc<Program>,
    pub(crate) reported: Reported,
}

/// A match without its program, which has its names.
#[derive(Clone, Serialize, serde::Deserialize)]
pub struct Reported {
    /// The rule's number.
    pub rule: u32,
    /// The id.
    pub id: u64,
    /// The values of the rule's `by`.
    pub key: Key,
    /// When it began.
    pub start: Nanos,
    /// When it completed.
    pub end: Nanos,
    /// The values of the rule's `emit`.
    pub fields: Vec<Value>,
    /// Its events, if the program keeps them.
    pub events: Vec<Witness>,
}

impl Match {
    /// The rule's name.
    pub fn rule(&self) -> &str {
        &self.program.plan.rules[self.reported.rule as usize].name
    }

    /// Sixteen hexadecimal digits, the same for this match in every run on the same input.
    pub fn id(&self) -> String {
        format!("{:016x}", self.reported.id)
    }

    /// The time of its first event, or the start of its window or episode.
    pub fn start(&self) -> SystemTime {
        system_time(self.reported.start)
    }

    /// The time at which it completed.
    pub fn end(&self) -> SystemTime {
        system_time(self.reported.end)
    }

    /// What the rule emits, as a struct of yours or as a `serde_json::Value`. A time can be
    /// read as a `SystemTime` or as text, and a duration as a `Duration` or as seconds.
    ///
    /// # Errors
    /// [`Error::Serde`] if `T` does not fit.
    pub fn fields<T: DeserializeOwned>(&self) -> Result<T, Error> {
        read_as(self.named_fields())
    }

    /// The rule's `meta`, likewise.
    ///
    /// # Errors
    /// [`Error::Serde`] if `T` does not fit.
    pub fn meta<T: DeserializeOwned>(&self) -> Result<T, Error> {
        read_as(self.named_meta())
    }

    pub(crate) fn named_fields(&self) -> impl Iterator<Item = (&str, &Value)> + Clone {
        let plan = &self.program.plan;
        let fields = &plan.types[plan.match_type(self.reported.rule as usize)].fields;
        fields.iter().map(|field| field.name.as_str()).zip(&self.reported.fields)
    }

    fn named_meta(&self) -> impl Iterator<Item = (&str, &Value)> + Clone {
        self.program.plan.rules[self.reported.rule as usize].meta.iter().map(|(name, value)| (name.as_str(), value))
    }
}

fn read_as<'v, T: DeserializeOwned>(members: impl Iterator<Item = (&'v str, &'v Value)>) -> Result<T, Error> {
    T::deserialize(MapDeserializer::new(members.map(|(name, value)| (name, Json(value))))).map_err(Error::serde)
}

/// The match of a program's rule that holds this.
pub fn match_of(program: &Arc<Program>, reported: Reported) -> Match {
    Match { program: Arc::clone(program), reported }
}

/// What a match holds, for output formats.
pub fn reported(found: &Match) -> &Reported {
    &found.reported
}

/// A match's events, as a list of objects.
pub fn listed_events(found: &Match) -> Value {
    let Reported { rule, events, .. } = &found.reported;
    Value::List(events.iter().map(|event| event.to_value(&found.program.plan, *rule as usize)).collect())
}

impl Serialize for Match {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_struct("Match", 6 + usize::from(self.program.keeps_events))?;
        object.serialize_field("rule", self.rule())?;
        object.serialize_field("id", &self.id())?;
        object.serialize_field("start", &Json(&Value::Time(self.reported.start)))?;
        object.serialize_field("end", &Json(&Value::Time(self.reported.end)))?;
        object.serialize_field("fields", &Members(self.named_fields()))?;
        object.serialize_field("meta", &Members(self.named_meta()))?;
        if self.program.keeps_events {
            object.serialize_field("events", &Json(&listed_events(self)))?;
        }
        object.end()
    }
}

impl fmt::Display for Match {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Match {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

struct Members<I>(I);

impl<'v, I: Iterator<Item = (&'v str, &'v Value)> + Clone> Serialize for Members<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.clone().map(|(name, value)| (name, Json(value))))
    }
}
