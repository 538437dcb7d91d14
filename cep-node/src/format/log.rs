//! The matches that a node's sinks have had, kept to be looked at, and what is firing.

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
    /// The `id` under which a withdrawal was sent.
    #[prost(fixed64, optional, tag = 15)]
    pub own_id: Option<u64>,
}

impl Logged {
    /// All by which it can be found.
    pub fn ids(&self) -> impl Iterator<Item = u64> + use<> {
        [self.id].into_iter().chain(self.own_id)
    }
}

/// What has happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Kind {
    /// It has come to the node's first sink for its rule.
    Match = 0,
    /// It has come to another sink. It has no `json`, no `rule` and no key.
    Passed = 1,
    Withdrawn = 2,
    /// Its events have been found, and are the `json`.
    Events = 3,
    /// It has gone to a sink at the end of a silence. It has no `json` and no key.
    Released = 4,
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
    /// Whether some match has been withdrawn or released.
    #[prost(bool, tag = 7)]
    pub has_sequels: bool,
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

/// What a silence has withheld of one rule and key, and is to be delivered at its end.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Owed {
    #[prost(message, repeated, tag = 1)]
    pub openings: Vec<Opening>,
}

/// For one sink, the beginning of an episode or the withdrawal of its end.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Opening {
    #[prost(message, required, tag = 1)]
    pub entry: Logged,
    #[prost(message, required, tag = 2)]
    pub delivery: Delivery,
    /// For the program that embeds the service, the kind and the parts of the match in postcard's encoding.
    #[prost(bytes = "vec", tag = 3)]
    pub found: Vec<u8>,
}
