//! What nodes tell each other for their subscribers. Any message may be lost, doubled or delayed.

use std::collections::BTreeMap;

use cep_core::snapshot;
use cep_lang::Nanos;

use super::frame::Gap;

/// It goes from neighbour to neighbour, and is split where the ways to its recipients part.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Letter {
    /// The node that wrote it.
    #[prost(string, tag = 1)]
    pub from: String,
    #[prost(message, repeated, tag = 2)]
    pub to: Vec<Recipient>,
    #[prost(oneof = "Content", tags = "3, 4, 5")]
    pub content: Option<Content>,
}

/// A node. The rest counts only for a [`Parcel`].
#[derive(Clone, PartialEq, prost::Message)]
pub struct Recipient {
    #[prost(string, tag = 1)]
    pub node: String,
    /// What [`Lot`]s call it.
    #[prost(uint32, tag = 2)]
    pub number: u32,
    /// Since when the sender has known its subscriptions without a break.
    #[prost(sfixed64, tag = 3)]
    pub epoch: Nanos,
    /// How many bytes of events it has been sent in that time.
    #[prost(uint64, tag = 4)]
    pub sent: u64,
}

/// What a letter says.
#[derive(Clone, PartialEq, prost::Oneof)]
pub enum Content {
    #[prost(message, tag = 3)]
    Read(Read),
    #[prost(message, tag = 4)]
    Renew(Renew),
    #[prost(message, tag = 5)]
    Parcel(Parcel),
}

/// Asks a source for a stretch of its history, and for all that it has from now on.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Read {
    #[prost(message, required, tag = 1)]
    pub ticket: Ticket,
    /// The subscription's, and the digest of what that compiles to at its node.
    #[prost(string, tag = 2)]
    pub text: String,
    #[prost(fixed64, tag = 3)]
    pub digest: u64,
    #[prost(string, tag = 4)]
    pub source: String,
    /// The stretch is the first that has events from this time on, or records from this ordinal on.
    #[prost(sfixed64, tag = 5)]
    pub time: Nanos,
    #[prost(uint64, tag = 6)]
    pub ordinal: u64,
}

/// Ties an answer to its question.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Ticket {
    #[prost(uint64, tag = 1)]
    pub subscription: u64,
    #[prost(uint64, tag = 2)]
    pub turn: u64,
    /// When it was asked, by the asker's clock.
    #[prost(sfixed64, tag = 3)]
    pub asked: Nanos,
}

/// The sender still has subscribers.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Renew {
    /// The last [`Recipient::sent`] that it has seen.
    #[prost(uint64, tag = 1)]
    pub received: u64,
    /// Its subscriptions below this number have ended, but for the `standing`.
    #[prost(uint64, tag = 2)]
    pub below: u64,
    #[prost(uint64, repeated, tag = 3)]
    pub standing: Vec<u64>,
}

/// The events of some records that its recipients want.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Parcel {
    #[prost(message, required, tag = 1)]
    pub extent: Extent,
    /// That of the queries which it is for.
    #[prost(uint64, tag = 2)]
    pub family: u64,
    /// Absent unless it answers a [`Read`].
    #[prost(message, optional, tag = 3)]
    pub ticket: Option<Ticket>,
    #[prost(message, repeated, tag = 4)]
    pub lots: Vec<Lot>,
}

/// Some records that follow one another in a source.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Extent {
    #[prost(string, tag = 1)]
    pub source: String,
    /// The ordinal of the first.
    #[prost(uint64, tag = 2)]
    pub first: u64,
    /// Where the source stood after the last.
    #[prost(message, required, tag = 3)]
    pub end: Cursor,
    /// Whether it has had no more.
    #[prost(bool, tag = 4)]
    pub is_last: bool,
    /// Its history has all its events from this time on.
    #[prost(sfixed64, tag = 5)]
    pub whole_from: Nanos,
    /// If its events have no times, its last outage.
    #[prost(message, optional, tag = 6)]
    pub outage: Option<Gap>,
}

/// Events that the same recipients want.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Lot {
    #[prost(uint32, repeated, tag = 1)]
    pub recipients: Vec<u32>,
    #[prost(message, required, tag = 2)]
    pub events: snapshot::Events,
}

/// A point in a source's records.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Cursor {
    /// Ordinals count only within one.
    #[prost(sint64, tag = 1)]
    pub era: Nanos,
    /// The ordinal of the next record.
    #[prost(uint64, tag = 2)]
    pub next: u64,
    #[prost(sfixed64, tag = 3)]
    pub watermark: Nanos,
    /// In a bookmark, the ordinal before which its subscriber wants nothing.
    #[prost(uint64, tag = 4)]
    pub first: u64,
}

/// All that it takes to go on with a subscription, at any node. Subscribers keep it, so it is a stored format.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Bookmark {
    /// It takes the events from this time on, and tells the matches that end from the next on.
    #[prost(sfixed64, tag = 1)]
    pub from: Nanos,
    #[prost(sfixed64, tag = 2)]
    pub since: Nanos,
    /// By rule, the cause of the latest match that it has told.
    #[prost(btree_map = "string, bytes", tag = 3)]
    pub last_causes: BTreeMap<String, Vec<u8>>,
    /// By source, how far it has read.
    #[prost(btree_map = "string, message", tag = 4)]
    pub cursors: BTreeMap<String, Cursor>,
    /// Whether it has gone on without reading some source again, so that no replay would find just what it has told.
    #[prost(bool, tag = 5)]
    pub is_unsure: bool,
    /// That of the query which has told it.
    #[prost(fixed64, tag = 6)]
    pub meaning: u64,
}
