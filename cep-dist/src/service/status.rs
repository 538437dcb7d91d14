//! How a service is doing, as `/v1/status` has it. Rates are for a second, and times are RFC 3339.
#![allow(missing_docs, reason = "most members are named for what they hold")]

use cep_node::format::log::{Logged, Withheld};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use super::time::Time;
pub use cep_node::format::checkpoint::{MoveRecord, Reject};
pub use cep_node::format::frame::{Change, RuleChange};

/// What is asked for.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Focus {
    /// Adds up to 100 of this rule's open keys for each node, and leaves out what other rules are firing.
    pub rule: Option<String>,
    /// Leaves out the forces, and all but a few units of each node. With many rules that is far quicker.
    #[serde(default)]
    pub brief: bool,
}

impl Focus {
    pub const BRIEF: Focus = Focus { rule: None, brief: true };
}

/// Something that is wrong just now.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// Where it is.
    pub node: String,
    /// `node`, `broker`, `link`, `source`, `records`, `sink`, `rule`, `reload` or `change`.
    pub kind: String,
    pub name: String,
    pub severity: Severity,
    pub text: String,
    /// When it began, but not before its node last started. For a rule, when it last dropped something.
    pub since: Option<Time>,
}

/// With an error something is down or lost. With a warning it is only late or held up, or a sender is at fault.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

impl Problem {
    pub(super) fn new(
        node: &str,
        (kind, name): (&str, &str),
        severity: Severity,
        text: String,
        since: Option<Time>,
    ) -> Problem {
        Problem {
            node: node.into(),
            kind: kind.into(),
            name: name.into(),
            severity,
            text: text.trim_end().into(),
            since,
        }
    }
}

/// A match as its sinks get it.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Match {
    pub rule: String,
    pub id: String,
    pub start: Time,
    pub end: Time,
    pub fields: Map<String, Value>,
    pub meta: Map<String, Value>,
    /// Whether a repair has found it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub late: bool,
    /// How often a match of this id has been withdrawn before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    /// The sources that were not waited for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub without: Vec<String>,
}

/// A match, and what the node that keeps it knows of it.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct KeptMatch {
    #[serde(flatten)]
    pub sent: Match,
    /// The values of its rule's `by`, as text.
    pub key: IndexMap<String, String>,
    pub node: String,
    /// When it came to that node's sinks.
    pub found: Time,
    /// Whether it has begun an episode that has not ended.
    pub firing: bool,
    /// When a late event showed it to be false.
    pub withdrawn: Option<Time>,
    /// `paused` or `silenced`, if that kept it from the sinks when it was found.
    pub withheld: Option<String>,
    /// When it was sent after all, since its silence had ended and it still fired.
    pub released: Option<Time>,
}

impl KeptMatch {
    pub(super) fn of(node: &str, entry: &Logged) -> Option<KeptMatch> {
        Some(KeptMatch {
            sent: serde_json::from_str(&entry.json).ok()?,
            key: entry.key_names.iter().cloned().zip(entry.key_values.iter().cloned()).collect(),
            node: node.into(),
            found: Time(entry.found),
            firing: false,
            withdrawn: None,
            released: None,
            withheld: why_withheld(entry),
        })
    }
}

pub(super) fn why_withheld(entry: &Logged) -> Option<String> {
    entry.withheld.map(|_| if entry.withheld() == Withheld::Paused { "paused" } else { "silenced" }.into())
}

/// One key of one rule, whose matches are withheld until a time.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Silence {
    pub rule: String,
    pub key: IndexMap<String, String>,
    pub until: Time,
}

/// A whole network, or a process that is alone.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    /// The node that was asked.
    pub node: String,
    /// Errors first, and then the newest first.
    pub problems: Vec<Problem>,
    /// The matches that have begun the latest 100 episodes which are firing.
    pub firing: Vec<KeptMatch>,
    pub silences: Vec<Silence>,
    pub last_change: Change,
    pub rules: Vec<RuleStatus>,
    /// The relays whose children have gone to their fallbacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bypassed: Vec<String>,
    /// Each after its parent.
    pub nodes: Vec<NodeStatus>,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct NodeStatus {
    pub name: String,
    pub parent: Option<String>,
    /// If not, its other members say nothing, but for `last_known`.
    pub reachable: bool,
    /// When it said all this.
    pub answered: Option<Time>,
    /// If it does not answer, what it last said to this node or to the root.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_known: Option<Box<NodeStatus>>,
    /// These two are told once, for all nodes together.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub problems: Vec<Problem>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub firing: Vec<KeptMatch>,
    pub closed: bool,
    pub generation: u64,
    /// Why it takes no events.
    pub problem: Option<String>,
    /// Why it cannot use its broker.
    pub broker_problem: Option<String>,
    /// The children that hold up a change.
    pub change_waits_for: Vec<String>,
    /// In words, why it cannot go on without them.
    #[serde(default)]
    pub change_obstacles: Vec<String>,
    /// The children that have missed changes, each with the generation that it runs.
    #[serde(default)]
    pub behind: std::collections::BTreeMap<String, u64>,
    pub store_bytes: u64,
    /// Whether it has matches of its sinks, or of those that it has had.
    #[serde(default)]
    pub keeps_matches: bool,
    /// Its memory budget, and how much of that its rules' state and its waiting events take.
    pub max_state: usize,
    pub state_bytes: usize,
    pub waiting_bytes: usize,
    /// What its sources' events would put on links, were all rules on the root.
    pub central_rate: f64,
    pub moves_made: u64,
    pub rules: Vec<RuleStatus>,
    pub sources: Vec<SourceStatus>,
    pub sinks: Vec<SinkStatus>,
    pub links: Vec<LinkStatus>,
    pub units: Vec<UnitStatus>,
    /// How many there are, though a brief status leaves out most.
    pub unit_count: usize,
    /// The latest that ended here.
    pub moves: Vec<MoveRecord>,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct RuleStatus {
    pub name: String,
    pub paused: bool,
    pub matches: u64,
    pub match_rate: f64,
    /// How many of its episodes are firing.
    pub firing: u64,
    /// Whether a node that bears on its figures does not answer. They then have what that last said, if anything.
    pub unknown: bool,
    pub open_keys: usize,
    pub state_bytes: usize,
    pub dropped: u64,
    pub withdrawn: u64,
    pub history_bytes: usize,
    /// How far back its history is whole, unless that is to its beginning or it needs none.
    pub repair_seconds: Option<f64>,
    /// That it has dropped something of late.
    pub problem: Option<String>,
    /// The sources that it goes on without.
    pub without: Vec<String>,
    /// The median, the 90th and the 99th percentile, if it has matched of late.
    pub latency_seconds: Option<[f64; 3]>,
    /// The sources that hold it up.
    pub waits_for: Vec<String>,
    /// Some of its open keys, if they were asked for.
    pub open: Vec<OpenKey>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct OpenKey {
    pub key: String,
    /// Its values, as text.
    pub parts: Vec<String>,
    /// The time of its oldest event, and of its next deadline.
    pub since: Option<Time>,
    pub due: Option<Time>,
    /// In words, what it waits for. Only a rule's `keys` has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outlook: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct SourceStatus {
    pub name: String,
    pub records: u64,
    pub record_rate: f64,
    pub ignored: u64,
    pub rejected: u64,
    pub late: u64,
    pub repaired: u64,
    pub bad_values: u64,
    /// Messages that will never be read, as far as it knows.
    pub lost: u64,
    pub failures: u64,
    /// How far its time is behind the wall clock, once it has one.
    pub lag_seconds: Option<f64>,
    pub lateness_seconds: f64,
    pub history_bytes: usize,
    /// How far behind its watermark its history is whole, unless that is to its beginning.
    pub history_seconds: Option<f64>,
    /// Whether its connector works.
    pub up: bool,
    /// Whether rules go on without it.
    pub past_patience: bool,
    pub problem: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct SinkStatus {
    pub name: String,
    /// Whether the config no longer has it, so that it ends once nothing waits.
    pub removed: bool,
    pub delivered: u64,
    pub waiting: u64,
    pub waiting_bytes: u64,
    /// Matches that could not be delivered as things were, and how many of those are still kept.
    pub refused: u64,
    #[serde(default)]
    pub kept: u64,
    pub failures: u64,
    pub problem: Option<String>,
    /// The sources that hold it up.
    pub waits_for: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct LinkStatus {
    pub peer: String,
    pub sent_bytes: u64,
    pub received_bytes: u64,
    pub send_rate: f64,
    /// What the peer has not stored yet.
    pub waiting_bytes: u64,
    pub silent_seconds: f64,
    /// How far the slowest stream that comes by it is behind the latest time of any source.
    pub lag_seconds: Option<f64>,
    pub problem: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct UnitStatus {
    pub name: String,
    /// `filter`, `sub-pattern` or `rule`.
    pub kind: String,
    pub shards: usize,
    /// Those of them that the config keeps here.
    pub fixed_shards: usize,
    pub state_bytes: usize,
    pub waiting_events: usize,
    /// In bytes.
    pub output_rate: f64,
    pub pinned: bool,
    /// The forces towards the neighbour that pulls it the most.
    pub pull: Option<Pull>,
}

/// In bytes a second.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Pull {
    pub towards: String,
    pub forwarding: f64,
    pub execution: f64,
    pub storage: f64,
    pub friction: f64,
}

/// The answer to a reload.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Reloaded {
    #[serde(flatten)]
    pub outcome: Outcome,
    /// The keys of the config that have changed, and that the node which was asked reads only when it starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs_restart: Vec<String>,
    #[serde(flatten)]
    pub difference: Difference,
}

/// What a reload does to the keys of the config, to tables and to declarations other than rules.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Difference {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub adds: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub removes: Vec<String>,
}

/// The answer to a change of rules or nodes.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "outcome", rename_all = "lowercase")]
pub enum Outcome {
    Unchanged,
    Changed(Change),
    /// It is stored, and takes effect once these nodes are back.
    Pending {
        waits_for: Vec<String>,
        /// In words, why it cannot go on without them.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        obstacles: Vec<String>,
    },
}

impl Status {
    /// The bytes a second that all links carry, and that they would with all rules on the root.
    pub fn link_rates(&self) -> (f64, f64) {
        let placed = self.nodes.iter().flat_map(|node| &node.links).map(|link| link.send_rate).sum();
        (placed, self.nodes.iter().map(|node| node.central_rate).sum())
    }
}

/// Bytes, for a person.
pub fn size(bytes: f64) -> String {
    bytesize::ByteSize(bytes as u64).display().si().to_string()
}

/// Seconds, for a person.
pub fn lag(seconds: Option<f64>) -> String {
    let units = [("d", 86_400.0), ("h", 3600.0), ("min", 60.0)];
    let spell = |seconds: f64| {
        let (unit, length) = units.into_iter().find(|(_, length)| seconds >= 2.0 * length).unwrap_or(("s", 1.0));
        format!("{:.1} {unit}", seconds / length)
    };
    seconds.map(spell).unwrap_or_default()
}

/// How long ago a time was, or how far ahead it is, for a person.
pub fn age(time: Time) -> String {
    let seconds = time.0.abs_diff(cep_io::now()) / cep_lang::SECOND as u64;
    let units = [("d", 86_400), ("h", 3600), ("min", 60)];
    let (unit, length) = units.into_iter().find(|(_, length)| seconds >= 2 * length).unwrap_or(("s", 1));
    format!("{} {unit}", seconds / length)
}
