//! The matches that a node's sinks have had, kept to be looked at, and what is firing.

use std::collections::BTreeMap;

use cep_lang::Nanos;

use super::queue::Delivery;

/// Something that has happened to a match.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Logged {
    #[prost(enumeration = "Kind", tag = 1)]
    pub kind: i32,
    /// That of the match.
    #[prost(fixed64, tag = 2)]
    pub id: u64,
    #[prost(uint32, tag = 3)]
    pub revision: u32,
    /// The wall clock. In the log, no two entries have the same.
    #[prost(sfixed64, tag = 4)]
    pub found: Nanos,
    #[prost(string, tag = 5)]
    pub json: String,
    #[prost(string, tag = 6)]
    pub rule: String,
    #[prost(string, repeated, tag = 7)]
    pub key_names: Vec<String>,
    #[prost(string, repeated, tag = 8)]
    pub key_values: Vec<String>,
    #[prost(sfixed64, tag = 9)]
    pub end: Nanos,
    #[prost(bool, tag = 10)]
    pub is_late: bool,
    /// Whether another node has all of its rule's matches, and is the one to list them.
    #[prost(bool, tag = 11)]
    pub is_copy: bool,
    #[prost(string, tag = 12)]
    pub sink: String,
    /// Its number in that sink's queue, if it went there. The machine counts from the first item of the batch.
    #[prost(uint64, optional, tag = 13)]
    pub item: Option<u64>,
    #[prost(enumeration = "Withheld", optional, tag = 14)]
    pub withheld: Option<i32>,
}

/// What has happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Kind {
    /// It has come to the node's first sink for its rule.
    Match = 0,
    /// It has come to another sink, or a silence has ended. It has no `json` and no key.
    Passed = 1,
    Withdrawn = 2,
    /// Its events have been found, and are the `json`.
    Events = 3,
}

/// Why a match was kept from a sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Withheld {
    Paused = 0,
    Silenced = 1,
}

/// Some entries that are stored together.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Block {
    #[prost(message, repeated, tag = 1)]
    pub entries: Vec<Logged>,
}

/// What tells a search whether to read a [`Block`].
#[derive(Clone, PartialEq, prost::Message)]
pub struct Summary {
    /// The ids of its entries, of eight bytes each.
    #[prost(bytes = "bytes", tag = 1)]
    pub ids: bytes::Bytes,
    /// The hashes of its matches' rules.
    #[prost(fixed32, repeated, tag = 2)]
    pub rules: Vec<u32>,
    /// The least and the greatest `end`.
    #[prost(sfixed64, tag = 3)]
    pub earliest: Nanos,
    #[prost(sfixed64, tag = 4)]
    pub latest: Nanos,
    #[prost(bool, tag = 5)]
    pub has_late: bool,
    #[prost(bool, tag = 6)]
    pub has_withheld: bool,
    #[prost(bool, tag = 7)]
    pub has_withdrawals: bool,
}

/// The episodes of one rule and key.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Episode {
    /// How many more have begun than ended. It fires while that is above zero.
    #[prost(sint32, tag = 1)]
    pub open: i32,
    /// Its rule's [`began`](super::checkpoint::RuleTotals::began).
    #[prost(uint64, tag = 2)]
    pub began: u64,
    /// The latest match that has begun one.
    #[prost(message, required, tag = 3)]
    pub beginning: Logged,
}

/// The beginning of an episode that a silence has withheld.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Owed {
    #[prost(fixed64, tag = 1)]
    pub id: u64,
    #[prost(uint32, tag = 2)]
    pub revision: u32,
    #[prost(string, tag = 3)]
    pub rule: String,
    /// By sink.
    #[prost(btree_map = "string, message", tag = 4)]
    pub deliveries: BTreeMap<String, Delivery>,
}
