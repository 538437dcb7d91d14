//! What the routes about matches, records and rules take and give. Their comments are those of the OpenAPI file.
#![allow(missing_docs, reason = "most members are named for what they hold")]

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::status::{KeptMatch, Match, OpenKey, Reject, Time};

/// Which matches are wanted.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct MatchSearch {
    pub rule: Option<String>,
    /// Values that its key must have, with commas between or as a JSON list. Each may be `PART=VALUE`.
    pub key: Option<String>,
    /// Text in its JSON or its key, in any case.
    pub text: Option<String>,
    /// The earliest `end`, as a time or as how long ago, such as `2h`.
    pub since: Option<String>,
    /// The latest, likewise.
    pub until: Option<String>,
    pub state: Option<State>,
    /// Only those that this node keeps.
    pub node: Option<String>,
    /// The `older` of the page before.
    pub before: Option<Time>,
    /// 100 unless given, and at most 1,000.
    pub limit: Option<usize>,
}

/// What is true of a match.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Firing,
    Late,
    Withdrawn,
    Withheld,
}

/// The latest matches that fit.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Matches {
    /// The node that was asked.
    pub node: String,
    /// In the order in which they were found.
    pub matches: Vec<KeptMatch>,
    /// If there are more, give this as `before`.
    pub older: Option<Time>,
    /// The nodes that have not answered, and may have others.
    pub silent: Vec<String>,
}

/// Which records are wanted.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct RejectSearch {
    pub source: Option<String>,
    /// `rejected`, `bad value`, `late`, `repaired`, `ignored` or `all`. Without it, the first three.
    pub kind: Option<String>,
    /// Text in the record or its reason, in any case.
    pub text: Option<String>,
    /// The earliest arrival, as a time or as how long ago.
    pub since: Option<String>,
    /// The latest, likewise.
    pub until: Option<String>,
    /// The `older` of the page before.
    pub before: Option<Time>,
    /// 1,000 unless given, which is also the most.
    pub limit: Option<usize>,
}

/// The latest records that fit.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Rejects {
    /// The node that was asked.
    pub node: String,
    /// In the order of their arrival.
    pub rejects: Vec<Reject>,
    /// If there are more, give this as `before`.
    pub older: Option<Time>,
    /// The nodes that have not answered, and may have others.
    pub silent: Vec<String>,
}

/// One match, with its cause and its way.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Story {
    #[serde(flatten)]
    pub kept: KeptMatch,
    pub deliveries: Vec<Delivery>,
    #[serde(flatten)]
    pub evidence: Evidence,
}

/// The events behind a match.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    /// In order. It is null if they cannot be found.
    pub events: Option<Vec<Event>>,
    /// Of over 200, so many are left out in the middle.
    pub events_left_out: usize,
    /// In words, why they cannot be found.
    pub no_events: Option<String>,
    /// The nodes that have not answered, and may have more of them or their records.
    #[serde(default)]
    pub silent: Vec<String>,
}

/// An event in the hands of a step.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    /// From 1.
    pub step: usize,
    pub name: Option<String>,
    #[serde(rename = "type")]
    pub event_type: String,
    pub time: Time,
    /// Its source, and its number there from 1. Both are null for another rule's match.
    pub file: Option<String>,
    pub line: Option<u64>,
    pub fields: Map<String, Value>,
    /// Its first 4,000 bytes as they were sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record: Option<String>,
    /// If it is another rule's match, its id, and the events behind that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<Event>,
}

/// How far a match has come with one sink.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Delivery {
    pub sink: String,
    pub node: String,
    /// `delivered`, `waiting`, `refused`, `given up`, `withheld`, `skipped` or `unknown`.
    pub state: String,
    pub reason: Option<String>,
}

/// A rule as it is in force.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RuleText {
    pub name: String,
    pub file: String,
    pub line: usize,
    pub text: String,
    /// The parts of its `by`.
    pub key: Vec<String>,
    /// For each step, the operators on the way to it.
    pub steps: IndexMap<String, Vec<String>>,
    /// What it does with those.
    pub clauses: Vec<String>,
    /// The rules whose matches it takes, and those that take its matches.
    pub feeders: Vec<String>,
    pub readers: Vec<String>,
    pub sinks: Vec<String>,
}

/// A rule's figures over the last hour, or since the start.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Trend {
    /// The time of the first sample.
    pub from: Time,
    pub step_seconds: i64,
    /// Those since the sample before.
    pub matches: Vec<f64>,
    pub open_keys: Vec<f64>,
    pub state_bytes: Vec<f64>,
    /// The nodes that have not answered, and whose share is missing.
    pub silent: Vec<String>,
}

/// Some open keys of a rule.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct OpenKeys {
    pub count: usize,
    pub keys: Vec<OpenKey>,
}

/// What stretch of the history a rule was run on again.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Stretch {
    pub from: Time,
    pub until: Time,
    /// In words, what it lacks.
    pub gaps: Vec<String>,
}

/// What is asked about a rule.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct WhyQuestion {
    pub name: String,
    /// Only this key: its values with commas between, or as a JSON list. Each may be `PART=VALUE`.
    pub key: Option<String>,
    /// Looks at the hour up to ten minutes after this time, or after so long ago. Without it, at the last hour.
    pub at: Option<String>,
}

/// Why a rule has matched, or has not.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Why {
    #[serde(flatten)]
    pub stretch: Stretch,
    /// Its open attempts and windows at the end of that, as `:open` prints them.
    pub holdings: String,
    /// Its matches and nearest misses, as `cep why` prints them.
    pub explanation: String,
}

/// Another text for a rule.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Draft {
    pub name: String,
    /// It may declare more, such as constants and other rules.
    pub text: String,
    /// Where a trial begins: a time, or how long before its sources' watermarks. It is `10m` unless given.
    pub since: Option<String>,
}

/// A draft that compiles.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Checked {
    /// As `cep check` prints them.
    pub warnings: Option<String>,
}

/// What a draft would change. Each list has its latest 100 matches.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Trial {
    #[serde(flatten)]
    pub stretch: Stretch,
    /// How many matches both have.
    pub same: usize,
    /// Those that only the draft has.
    pub come: Sample,
    /// Those that only the rule in force has.
    pub go: Sample,
    /// Those of the draft that have the key and the `end` of one in force, but other fields.
    pub change: Sample,
}

/// Some matches.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Sample {
    pub count: usize,
    pub matches: Vec<Match>,
}

/// One key of a rule, and how long it is to be silent.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Silencing {
    pub name: String,
    /// Its values with commas between, or as a JSON list. Each may be `PART=VALUE`. A rule without `by` has none.
    pub key: Option<String>,
    /// A time, or how long from now. `0s` ends the silence.
    pub until: String,
}

/// The values in the text of a key.
pub(super) fn key_values(text: &str) -> Vec<String> {
    serde_json::from_str(text).unwrap_or_else(|_| text.split(',').map(|value| value.trim().into()).collect())
}

/// The reverse.
pub fn key_text<'v>(values: impl IntoIterator<Item = &'v String>) -> String {
    let values = Vec::from_iter(values.into_iter().cloned());
    Some(values.join(", "))
        .filter(|text| !text.is_empty() && !text.contains(char::is_control) && key_values(text) == values)
        .unwrap_or_else(|| Value::from(values).to_string())
}

/// Likewise for a whole key with the names of its parts. A value that could pass for `PART=VALUE` gets its own name.
pub(super) fn whole_key_text<'v>(parts: impl IntoIterator<Item = (&'v String, &'v String)>) -> String {
    let named =
        |(name, value): (&String, &String)| if value.contains('=') { format!("{name}={value}") } else { value.clone() };
    key_text(&Vec::from_iter(parts.into_iter().map(named)))
}
