//! What waits for a sink or the archive.

use cep_lang::Nanos;

use super::journal::Block;

/// The name of the archive's queue.
pub const ARCHIVE: &str = "archive";

/// The name of a sink's queue.
pub fn sink_queue(name: &str) -> String {
    format!("sink {name}")
}

/// A match on its way to a sink.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Delivery {
    /// The line that `cep run` prints for it, without the line break.
    #[prost(string, tag = 1)]
    pub json: String,
    /// Its id, with `.REVISION` after the first.
    #[prost(string, tag = 2)]
    pub id: String,
    #[prost(string, repeated, tag = 3)]
    pub key_names: Vec<String>,
    #[prost(string, repeated, tag = 4)]
    pub key_values: Vec<String>,
    /// If its rule has `clear when`, the generation in which that began.
    #[prost(uint64, optional, tag = 5)]
    pub clears: Option<u64>,
    /// Whether it is a match that is taken back, for a sink that must undo what it did for that.
    #[prost(bool, tag = 6)]
    pub is_undone: bool,
    /// The wall clock when it was found.
    #[prost(sfixed64, optional, tag = 7)]
    pub found_at: Option<Nanos>,
}

/// Something for the archive.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Archived {
    #[prost(sfixed64, tag = 1)]
    pub arrival: Nanos,
    #[prost(oneof = "Archivable", tags = "2, 3")]
    pub item: Option<Archivable>,
}

/// What it is.
#[derive(Clone, PartialEq, prost::Oneof)]
pub enum Archivable {
    #[prost(message, tag = 2)]
    Records(ArchivedRecords),
    #[prost(message, tag = 3)]
    Match(ArchivedMatch),
}

/// Some records, and how their source was read.
#[derive(Clone, PartialEq, prost::Message)]
pub struct ArchivedRecords {
    #[prost(string, tag = 1)]
    pub source: String,
    #[prost(string, tag = 2)]
    pub format: String,
    #[prost(string, optional, tag = 3)]
    pub event_type: Option<String>,
    #[prost(string, tag = 4)]
    pub zone: String,
    #[prost(sint64, optional, tag = 5)]
    pub year: Option<i64>,
    #[prost(message, required, tag = 6)]
    pub block: Block,
}

/// A match.
#[derive(Clone, PartialEq, prost::Message)]
pub struct ArchivedMatch {
    #[prost(string, tag = 1)]
    pub rule: String,
    #[prost(string, tag = 2)]
    pub id: String,
    #[prost(sfixed64, tag = 3)]
    pub start: Nanos,
    #[prost(sfixed64, tag = 4)]
    pub end: Nanos,
    #[prost(string, repeated, tag = 5)]
    pub field_names: Vec<String>,
    /// In postcard's encoding, end to end.
    #[prost(bytes, tag = 6)]
    pub field_values: Vec<u8>,
}
