//! A match, and its form as JSON.

use std::borrow::Cow;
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
use crate::place::RowKind;
use crate::program::Program;
use crate::witness::Witness;

/// One match of one rule. It displays, and serializes, as the JSON object that `cep run` prints.
///
/// Where late events are [repaired](crate::Options::repair), it may also be the [withdrawal](Match::is_withdrawal) of one.
#[derive(Clone)]
pub struct Match {
    pub(crate) program: Arc<Program>,
    pub(crate) reported: Reported,
    pub(crate) kind: RowKind,
    pub(crate) revision: u32,
}

/// The `rule` of a withdrawal in JSON.
pub const WITHDRAWN: &str = "cep.withdrawn";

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

    /// The values of the rule's `by`, likewise and under their names.
    ///
    /// # Errors
    /// [`Error::Serde`] if `T` does not fit.
    pub fn key<T: DeserializeOwned>(&self) -> Result<T, Error> {
        read_key(&self.program, self.reported.rule as usize, &self.reported.key)
    }

    /// Whether a repair has found it, after later matches were given.
    pub fn is_late(&self) -> bool {
        matches!(self.kind, RowKind::Late | RowKind::UpdateAfter)
    }

    /// Whether it takes back the earlier match of this id and revision, which a late event has shown to be false. All
    /// its other methods tell of that match; as JSON it is a match of the rule `cep.withdrawn`.
    pub fn is_withdrawal(&self) -> bool {
        self.kind.is_withdrawal()
    }

    /// How often a match of this id has been withdrawn before.
    pub fn revision(&self) -> u32 {
        self.revision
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

pub(crate) fn read_key<T: DeserializeOwned>(program: &Program, rule: usize, key: &[Value]) -> Result<T, Error> {
    read_as(program.plan.rules[rule].key.iter().map(|name| name.as_str()).zip(key))
}

/// The match of a program's rule that holds this.
pub fn match_of(program: &Arc<Program>, reported: Reported) -> Match {
    corrected(program, reported, RowKind::InOrder, 0)
}

/// Likewise one of any kind.
pub fn corrected(program: &Arc<Program>, reported: Reported, kind: RowKind, revision: u32) -> Match {
    Match { program: Arc::clone(program), reported, kind, revision }
}

/// What a match is to those before it.
pub fn kind(found: &Match) -> RowKind {
    found.kind
}

/// What a reader gets of it that takes only what is new. If an episode is withdrawn, that is its resolution, and the reverse.
pub fn news(found: &Match) -> Option<Cow<'_, Match>> {
    match (found.kind, found.reported.fields.split_last()) {
        (RowKind::InOrder | RowKind::Late, _) => Some(Cow::Borrowed(found)),
        (RowKind::Withdrawn, Some((Value::Bool(resolves), others)))
            if found.program.plan.rules[found.reported.rule as usize].clear.is_some() =>
        {
            let (id, fields) = (withdrawal_id(found), [others, &[Value::Bool(!resolves)]].concat());
            Some(Cow::Owned(corrected(
                &found.program,
                Reported { id, fields, ..found.reported.clone() },
                RowKind::Late,
                0,
            )))
        }
        _ => None,
    }
}

/// The id of its withdrawal.
pub fn withdrawal_id(found: &Match) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&crate::snapshot::encode(&(WITHDRAWN, found.reported.id, found.revision)))
}

/// The `id` in its JSON, which for a withdrawal is one of its own.
pub fn written_id(found: &Match) -> String {
    if found.is_withdrawal() { format!("{:016x}", withdrawal_id(found)) } else { found.id() }
}

/// The `fields` in the JSON of a withdrawal.
pub fn withdrawn_fields(found: &Match) -> [(&'static str, Value); 3] {
    let text = |text: &str| Value::String(text.into());
    [("rule", text(found.rule())), ("id", text(&found.id())), ("revision", Value::Int(found.revision.into()))]
}

/// What a match holds, for output formats.
pub fn reported(found: &Match) -> &Reported {
    &found.reported
}

/// Whether it is given out only where its rule is named.
pub fn is_hidden(found: &Match) -> bool {
    found.program.plan.rules[found.reported.rule as usize].is_hidden
}

/// A match's events, as a list of objects.
pub fn listed_events(found: &Match) -> Value {
    let Reported { rule, events, .. } = &found.reported;
    Value::List(events.iter().map(|event| event.to_value(&found.program.plan, *rule as usize)).collect())
}

impl Serialize for Match {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (has_events, has_revision) = (self.program.keeps_events, self.revision > 0);
        let more = [has_events, self.is_late(), has_revision].into_iter().filter(|has| *has && !self.is_withdrawal());
        let mut object = serializer.serialize_struct("Match", 6 + more.count())?;
        object.serialize_field("rule", if self.is_withdrawal() { WITHDRAWN } else { self.rule() })?;
        object.serialize_field("id", &written_id(self))?;
        object.serialize_field("start", &Json(&Value::Time(self.reported.start)))?;
        object.serialize_field("end", &Json(&Value::Time(self.reported.end)))?;
        if self.is_withdrawal() {
            object.serialize_field("fields", &Members(withdrawn_fields(self).iter().map(|(name, it)| (*name, it))))?;
            object.serialize_field("meta", &Members(std::iter::empty()))?;
            return object.end();
        }
        object.serialize_field("fields", &Members(self.named_fields()))?;
        object.serialize_field("meta", &Members(self.named_meta()))?;
        if has_events {
            object.serialize_field("events", &Json(&listed_events(self)))?;
        }
        if self.is_late() {
            object.serialize_field("late", &true)?;
        }
        if has_revision {
            object.serialize_field("revision", &self.revision)?;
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
