//! The messages by which a deployment changes.

use std::collections::BTreeMap;

use cep_core::snapshot;
use cep_lang::Nanos;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Command;
use crate::format::checkpoint::{Source, States};
use crate::format::log::Episode;

/// All the text that a deployment consists of. It is stored and sent, so that a replay, and every node, has the same.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Revision {
    #[prost(string, tag = 1)]
    pub config: String,
    #[prost(message, repeated, tag = 2)]
    pub files: Vec<File>,
    /// The rows of each, in postcard's encoding.
    #[prost(btree_map = "string, bytes", tag = 3)]
    pub tables: BTreeMap<String, Vec<u8>>,
    /// The nodes that are gone for good, though the config has them. They are in order.
    #[prost(string, repeated, tag = 4)]
    pub retired: Vec<String>,
    /// While it is proposed, the digests of those whose place it may take. Without any, that is all.
    #[prost(fixed64, repeated, tag = 5)]
    pub builds_on: Vec<u64>,
    /// The relays that are left out, though the config has them. Their children hang at their fallbacks.
    #[prost(string, repeated, tag = 6)]
    pub bypassed: Vec<String>,
}

/// A rule file.
#[derive(Clone, PartialEq, prost::Message)]
pub struct File {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub text: String,
}

impl Revision {
    /// Equal for those that were read from the same files. It is stored, so it must not change.
    pub fn digest(&self) -> u64 {
        let files: Vec<_> = self.files.iter().map(|file| (&file.name, &file.text)).collect();
        let mut bytes = snapshot::encode(&(&self.config, files, self.tables.len()));
        self.tables.iter().for_each(|(name, rows)| bytes.extend(snapshot::encode(name).iter().chain(rows)));
        xxhash_rust::xxh3::xxh3_64(&bytes)
    }

    /// Adds to the nodes that are gone.
    pub fn retire(&mut self, nodes: &[String]) {
        self.retired.extend_from_slice(nodes);
        self.retired.sort();
        self.retired.dedup();
    }
}

/// What a graph rests on, beside its revision.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Cuts {
    #[prost(message, repeated, tag = 1)]
    pub rules: Vec<Cut>,
    /// By number, the id of each. All three lists are empty in what was migrated from format 1.
    #[prost(fixed64, repeated, tag = 2)]
    pub units: Vec<u64>,
    #[prost(fixed64, repeated, tag = 3)]
    pub shards: Vec<u64>,
    #[prost(fixed64, repeated, tag = 4)]
    pub streams: Vec<u64>,
}

/// What decides where a rule is cut, beside its text. A rule that keeps its state must keep its cut.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Cut {
    /// For each step, the first that is fed by the same nodes. It is empty for a rule that does not run.
    #[prost(uint32, repeated, tag = 1)]
    pub alike: Vec<u32>,
    /// Whether it is pinned, or needs a label.
    #[prost(bool, tag = 2)]
    pub is_held: bool,
    /// Whether its state is from a time when it had no parts, so that it has none now.
    #[prost(bool, tag = 3)]
    pub is_whole: bool,
    /// Whether its sub-patterns test conditions, and are cut under `recent` too. Those of release 0.1.0 did neither.
    #[prost(bool, tag = 4)]
    pub is_after_format_1: bool,
    /// For each step, how many links lie between the root and the nearest node that feeds it.
    #[prost(uint32, repeated, tag = 5)]
    pub depths: Vec<u32>,
    /// A bit for each step whose events are pulled, and for each step of the term that summons them.
    #[prost(uint64, tag = 6)]
    pub pulled: u64,
    #[prost(uint64, tag = 7)]
    pub summoner: u64,
    /// Whether some of its shards must be fed over a link, wherever they run.
    #[prost(bool, tag = 8)]
    pub is_remote: bool,
    /// Into how many shares its keys are dealt out, if they have ever been.
    #[prost(uint32, tag = 9)]
    pub shares: u32,
}

/// Goes down the tree before a change: see `machine::barrier`.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Barrier {
    #[prost(uint64, tag = 1)]
    pub number: u64,
    #[prost(bool, tag = 2)]
    pub freezes: bool,
    /// The nodes that are not waited for.
    #[prost(string, repeated, tag = 3)]
    pub retired: Vec<String>,
    /// The nodes that the change takes away.
    #[prost(uint32, repeated, tag = 4)]
    pub leaving: Vec<u32>,
    /// Likewise the sources.
    #[prost(uint32, repeated, tag = 5)]
    pub ending: Vec<u32>,
    /// The shards whose episodes no rule will resolve afterwards.
    #[prost(uint32, repeated, tag = 6)]
    pub resolving: Vec<u32>,
    /// The digest of the revision that is to come, if any is.
    #[prost(fixed64, optional, tag = 7)]
    pub proposed: Option<u64>,
    /// The nodes that are waited for however long they are silent, each with why.
    #[prost(btree_map = "string, string", tag = 8)]
    pub needed: BTreeMap<String, String>,
    /// The rules with episodes whose sinks are to be on other nodes.
    #[prost(string, repeated, tag = 9)]
    pub rerouted: Vec<String>,
}

/// What a node and those below it answer.
#[derive(Clone, PartialEq, prost::Message)]
pub struct BarrierAck {
    #[prost(uint64, tag = 1)]
    pub number: u64,
    #[prost(bool, tag = 2)]
    pub is_busy: bool,
    #[prost(uint32, repeated, tag = 3)]
    pub shards: Vec<u32>,
    /// Where each of those is.
    #[prost(uint32, repeated, tag = 4)]
    pub nodes: Vec<u32>,
    #[prost(message, repeated, tag = 5)]
    pub marks: Vec<Mark>,
    /// The state of the nodes that leave.
    #[prost(message, repeated, tag = 6)]
    pub orphans: Vec<States>,
    /// That of each shard with state.
    #[prost(message, repeated, tag = 7)]
    pub progress: Vec<Progress>,
    #[prost(message, repeated, tag = 8)]
    pub resolutions: Vec<Resolutions>,
    /// The nodes that have been replaced, each with when that was.
    #[prost(btree_map = "uint32, sfixed64", tag = 9)]
    pub replaced: BTreeMap<u32, Nanos>,
    /// For each of the shards, the least watermark of its inputs.
    #[prost(sfixed64, repeated, tag = 10)]
    pub settled: Vec<Nanos>,
    /// Those that have yet to be primed.
    #[prost(uint32, repeated, tag = 11)]
    pub priming: Vec<u32>,
    /// By replaced node, a time before which its sinks have delivered their matches.
    #[prost(btree_map = "uint32, sfixed64", tag = 12)]
    pub delivered: BTreeMap<u32, Nanos>,
    /// The sources that the change takes from their nodes, without their histories.
    #[prost(btree_map = "string, message", tag = 13)]
    pub sources: BTreeMap<String, Source>,
    /// The streams that its shards make. A copy of a shard makes only some.
    #[prost(uint32, repeated, tag = 14)]
    pub made: Vec<u32>,
    /// The sites that have not answered.
    #[prost(message, repeated, tag = 15)]
    pub absences: Vec<Absence>,
    /// The answers of those that are back, in the terms of the deployments that they still run.
    #[prost(message, repeated, tag = 16)]
    pub behind: Vec<Behind>,
    /// By generation, the deployments of both.
    #[prost(btree_map = "uint64, message", tag = 17)]
    pub formers: BTreeMap<u64, Former>,
    /// Those of the rules that are rerouted.
    #[prost(btree_map = "string, message", tag = 18)]
    pub episodes: BTreeMap<String, Episode>,
}

/// A site that a change goes on without, as its parent last knew it. Its numbers are those of its own deployment.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Absence {
    /// The node at its top.
    #[prost(string, tag = 1)]
    pub node: String,
    #[prost(uint64, tag = 2)]
    pub generation: u64,
    #[prost(message, required, tag = 3)]
    pub crossing: Crossing,
    /// The shards that run in it.
    #[prost(uint32, repeated, tag = 4)]
    pub holds: Vec<u32>,
    /// The least watermark of the streams that it sends.
    #[prost(sfixed64, tag = 5)]
    pub reached: Nanos,
    /// Whether it fell silent in the midst of a hand-over, or of the last change.
    #[prost(bool, tag = 6)]
    pub is_unsettled: bool,
}

/// The streams on the link above a site.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Crossing {
    #[prost(uint32, repeated, tag = 1)]
    pub sends: Vec<u32>,
    #[prost(uint32, repeated, tag = 2)]
    pub takes: Vec<u32>,
}

/// The answer of a site that has missed changes.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Behind {
    #[prost(uint64, tag = 1)]
    pub generation: u64,
    #[prost(message, required, tag = 2)]
    pub ack: BarrierAck,
}

/// A deployment that some site still runs.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Former {
    #[prost(message, required, tag = 1)]
    pub revision: Revision,
    #[prost(message, required, tag = 2)]
    pub cuts: Cuts,
}

/// An input of a shard that was primed while the site that makes it was absent.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Lack {
    #[prost(uint32, tag = 1)]
    pub shard: u32,
    #[prost(uint32, tag = 2)]
    pub stream: u32,
    /// Whether the shard does nothing without it.
    #[prost(bool, tag = 3)]
    pub is_awaited: bool,
    /// The time from which the shard was primed, and that at which the site fell silent.
    #[prost(sfixed64, tag = 4)]
    pub from: Nanos,
    #[prost(sfixed64, tag = 5)]
    pub reached: Nanos,
}

/// The deployment in force, for a neighbour that may not have it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Briefing {
    /// It places no shard on that neighbour.
    #[prost(message, required, tag = 1)]
    pub commit: Commit,
    /// The last one.
    #[prost(message, required, tag = 2)]
    pub barrier: Barrier,
}

/// How a network goes on after some nodes were replaced: see `graph::mending`.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Mending {
    /// Each with when that was.
    #[prost(btree_map = "uint32, sfixed64", tag = 1)]
    pub replaced: BTreeMap<u32, Nanos>,
    /// The shards that begin anew. For a sink, it has a time before which all matches count as delivered.
    #[prost(btree_map = "uint32, sfixed64", tag = 2)]
    pub rebuilt: BTreeMap<u32, Nanos>,
    /// The shards that take rows of the past, and those that make theirs again from their own history.
    #[prost(uint32, repeated, tag = 3)]
    pub taking: Vec<u32>,
    #[prost(uint32, repeated, tag = 4)]
    pub recalling: Vec<u32>,
    /// The shards of rules whose input may lack events, each up to a time.
    #[prost(btree_map = "uint32, sfixed64", tag = 5)]
    pub unsure: BTreeMap<u32, Nanos>,
}

/// The root's word that the deployment has changed.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Commit {
    #[prost(message, required, tag = 1)]
    pub change: Change,
    /// That of the links to the nodes that join.
    #[prost(sfixed64, tag = 2)]
    pub epoch: Nanos,
    #[prost(message, required, tag = 3)]
    pub revision: Revision,
    #[prost(message, required, tag = 4)]
    pub cuts: Cuts,
    /// The first node of each shard.
    #[prost(uint32, repeated, tag = 5)]
    pub placement: Vec<u32>,
    #[prost(message, repeated, tag = 6)]
    pub primings: Vec<Priming>,
    #[prost(message, repeated, tag = 7)]
    pub orphans: Vec<States>,
    #[prost(message, repeated, tag = 8)]
    pub commands: Vec<Command>,
    /// The sources tell their events again from this time on.
    #[prost(sfixed64, tag = 9)]
    pub past_from: Nanos,
    #[prost(message, repeated, tag = 10)]
    pub resolutions: Vec<Resolutions>,
    /// If a source has lost its history, the time from which those of all sources together are whole.
    #[prost(sfixed64, optional, tag = 11)]
    pub whole_from: Option<Nanos>,
    /// The pulls that join a rule which goes on, each with how far any shard has come.
    #[prost(message, repeated, tag = 12)]
    pub new_pulls: Vec<Progress>,
    /// By stream, the time before which its readers have had all its rows.
    #[prost(sfixed64, repeated, tag = 13)]
    pub rested: Vec<Nanos>,
    #[prost(message, optional, tag = 14)]
    pub mending: Option<Mending>,
    /// The sources that go to another node.
    #[prost(btree_map = "string, message", tag = 15)]
    pub sources: BTreeMap<String, Source>,
    /// When the network had its first deployment.
    #[prost(sfixed64, tag = 16)]
    pub founded: Nanos,
    /// By the node at its top, each site that is absent.
    #[prost(btree_map = "uint32, message", tag = 17)]
    pub absent: BTreeMap<u32, Crossing>,
    /// The inputs that are left out until their site is back, and those that are now told from their history.
    #[prost(message, repeated, tag = 18)]
    pub lacking: Vec<Lack>,
    #[prost(message, repeated, tag = 19)]
    pub owed: Vec<Lack>,
    /// The shards of rules for which that history is too short, each with where it begins.
    #[prost(btree_map = "uint32, sfixed64", tag = 20)]
    pub unsure: BTreeMap<u32, Nanos>,
    /// Those of the rules whose sinks are now on other nodes.
    #[prost(btree_map = "string, message", tag = 21)]
    pub episodes: BTreeMap<String, Episode>,
}

/// What the last change did.
#[derive(Clone, Serialize, Deserialize, JsonSchema, PartialEq, prost::Message)]
pub struct Change {
    /// How many deployments there have been.
    #[prost(uint64, tag = 1)]
    pub generation: u64,
    /// How many rules go on with all their state.
    #[prost(uint64, tag = 2)]
    pub kept: u64,
    /// The others, which are primed.
    #[prost(string, repeated, tag = 3)]
    pub started: Vec<String>,
    /// The time from which the sources' history is whole for all of those, unless it goes back to their beginning.
    #[prost(string, optional, tag = 4)]
    pub started_after: Option<String>,
    /// The rules that are no more.
    #[prost(string, repeated, tag = 5)]
    pub removed: Vec<String>,
    /// In words, what a retired node alone had, and the state that has no place in the new network.
    #[prost(string, repeated, tag = 6)]
    pub lost: Vec<String>,
    /// Each rule that is new or edited.
    #[prost(message, repeated, tag = 7)]
    #[serde(default)]
    pub rules: Vec<RuleChange>,
    /// If a node was replaced, the rules that had state on it, and have that again from the history.
    #[prost(string, repeated, tag = 8)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rebuilt: Vec<String>,
    /// The nodes that could not be reached. They and those below them take it when they are back.
    #[prost(string, repeated, tag = 9)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub absent: Vec<String>,
}

/// How far a source has come.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Mark {
    #[prost(string, tag = 1)]
    pub source: String,
    #[prost(sfixed64, tag = 2)]
    pub watermark: Nanos,
    /// Its history has all its events from this time on.
    #[prost(sfixed64, tag = 3)]
    pub whole_from: Nanos,
    /// Whether rules may go on without it.
    #[prost(bool, tag = 4)]
    pub can_be_missed: bool,
    /// The latest time of its events.
    #[prost(sfixed64, optional, tag = 5)]
    pub latest: Option<Nanos>,
}

/// How far a shard with state has come.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Progress {
    #[prost(uint32, tag = 1)]
    pub shard: u32,
    #[prost(sfixed64, tag = 2)]
    pub time: Nanos,
    /// Its history has all its inputs from this time on.
    #[prost(sfixed64, optional, tag = 3)]
    pub horizon: Option<Nanos>,
}

/// The matches that end the episodes of a shard.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Resolutions {
    #[prost(uint32, tag = 1)]
    pub shard: u32,
    /// See `stream::Item`.
    #[prost(bytes, tag = 2)]
    pub items: Vec<u8>,
}

/// A shard that takes the rows of the past.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Priming {
    #[prost(uint32, tag = 1)]
    pub shard: u32,
    /// Its inputs are whole from this time on.
    #[prost(sfixed64, tag = 2)]
    pub from: Nanos,
    /// Unless it has a predecessor, the time up to which it reports nothing.
    #[prost(sfixed64, tag = 3)]
    pub cut_over: Nanos,
    /// Whether its rule has parts, which all take over the old version's state at one time.
    #[prost(bool, tag = 4)]
    pub parts_inherit: bool,
}

/// What a change does to one rule.
#[derive(Clone, Serialize, Deserialize, JsonSchema, PartialEq, prost::Message)]
pub struct RuleChange {
    #[prost(string, tag = 1)]
    pub name: String,
    /// `all`, `events`, `memory` or `nothing`: see `cep_core::Keeps`.
    #[prost(string, tag = 2)]
    pub keeps: String,
    #[prost(bool, tag = 3)]
    pub is_new: bool,
    /// The time before which it lacks events that could bear on its matches.
    #[prost(string, optional, tag = 4)]
    pub gap_until: Option<String>,
}
