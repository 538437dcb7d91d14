//! What is stored so that rules can be repaired and changed.

#![allow(missing_docs, reason = "the running types of the same names say what each field is")]

use cep_lang::Nanos;

use crate::place;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Position {
    #[prost(sfixed64, tag = 1)]
    pub time: Nanos,
    #[prost(bytes, tag = 2)]
    pub last: Vec<u8>,
}

impl From<&place::Position> for Position {
    fn from(place::Position { time, last }: &place::Position) -> Position {
        Position { time: *time, last: last.as_ref().map(super::encode).unwrap_or_default() }
    }
}

impl From<&Position> for place::Position {
    fn from(Position { time, last }: &Position) -> place::Position {
        place::Position { time: *time, last: super::decode(last) }
    }
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Piece {
    #[prost(fixed64, tag = 1)]
    pub name: u64,
    #[prost(uint64, tag = 2)]
    pub bytes: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Log {
    #[prost(message, repeated, tag = 1)]
    pub pieces: Vec<Piece>,
    #[prost(bytes, tag = 2)]
    pub tail: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Epoch {
    #[prost(message, required, tag = 1)]
    pub begins: Position,
    #[prost(message, required, tag = 2)]
    pub log: Log,
    #[prost(uint64, tag = 3)]
    pub state_bytes: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct History {
    #[prost(message, repeated, tag = 1)]
    pub epochs: Vec<Epoch>,
    #[prost(bytes, tag = 2)]
    pub late: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Revisions {
    /// Each id with its count and its time, in postcard's encoding.
    #[prost(bytes, tag = 1)]
    pub known: Vec<u8>,
    #[prost(uint64, tag = 2)]
    pub kept: u64,
}

/// What one version of a rule has told its readers, and the next must not tell again.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Memory {
    /// Without it, the rule is new.
    #[prost(bool, tag = 1)]
    pub has_predecessor: bool,
    #[prost(sfixed64, tag = 2)]
    pub time: Nanos,
    #[prost(sfixed64, optional, tag = 3)]
    pub warm_from: Option<Nanos>,
    #[prost(message, repeated, tag = 4)]
    pub keys: Vec<Remembered>,
    /// Whether a replay must take it that other keys have nothing.
    #[prost(bool, tag = 5)]
    pub is_of_all_keys: bool,
}

/// That of one key.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Remembered {
    #[prost(bytes, tag = 1)]
    pub key: Vec<u8>,
    #[prost(sfixed64, optional, tag = 2)]
    pub quiet_until: Option<Nanos>,
    #[prost(sfixed64, optional, tag = 3)]
    pub barred_until: Option<Nanos>,
    /// With the next, as in [`super::Window`].
    #[prost(uint32, tag = 4)]
    pub episode: u32,
    #[prost(sint64, tag = 5)]
    pub since: Nanos,
}

/// Where a version of a rule takes over from the one before, or from none.
#[derive(Clone, PartialEq, prost::Message)]
pub struct CutOver {
    #[prost(message, required, tag = 1)]
    pub at: Position,
    /// Absent once the rule has come that far.
    #[prost(message, optional, tag = 2)]
    pub memory: Option<Memory>,
    /// The attempts that were open then, in order. Each is a hash of its key and its start.
    #[prost(fixed64, repeated, tag = 3)]
    pub open: Vec<u64>,
    /// Likewise those that had been reported, and that the new version would report again at a later deadline.
    #[prost(fixed64, repeated, tag = 4)]
    pub reported: Vec<u64>,
    /// Whether nothing before it is corrected.
    #[prost(bool, tag = 5)]
    pub is_first: bool,
    /// Until then, the ledger of the earlier versions.
    #[prost(bytes, tag = 6)]
    pub ledger: Vec<u8>,
    /// Likewise the places of the late rows that those had not taken, in order.
    #[prost(bytes, tag = 7)]
    pub unrepaired: Vec<u8>,
    /// What a gate has yet to pass on of the events that it has taken over.
    #[prost(bytes, tag = 8)]
    pub owed: Vec<u8>,
}

/// All that a shard has beside its section.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Past {
    /// The place of its last input.
    #[prost(bytes, tag = 1)]
    pub last: Vec<u8>,
    #[prost(message, required, tag = 2)]
    pub history: History,
    #[prost(message, optional, tag = 3)]
    pub cut_over: Option<CutOver>,
    /// The absences whose spans have begun again, in postcard's encoding.
    #[prost(bytes, tag = 4)]
    pub postponed: Vec<u8>,
}

/// A delay that an input has shown.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Delay {
    /// The input's clock then.
    #[prost(sfixed64, tag = 1)]
    pub at: Nanos,
    #[prost(sint64, tag = 2)]
    pub length: Nanos,
    /// How much of it an earlier one bears out.
    #[prost(sint64, tag = 3)]
    pub borne_out: Nanos,
}

/// That of an engine.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Repairs {
    #[prost(sint64, tag = 1)]
    pub reach: Nanos,
    #[prost(uint64, tag = 2)]
    pub max_bytes: u64,
    #[prost(message, required, tag = 3)]
    pub position: Position,
    /// By rule.
    #[prost(message, repeated, tag = 4)]
    pub histories: Vec<History>,
    #[prost(message, required, tag = 5)]
    pub revisions: Revisions,
    #[prost(sint64, tag = 6)]
    pub debt: Nanos,
}
