//! All that a machine holds.

use std::collections::BTreeMap;

use bytes::Bytes;
use cep_core::place::RowKind;
use cep_core::snapshot::{self, Watermark};
use cep_lang::Nanos;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::frame::{
    Absence, Barrier, BarrierAck, Change, Command, Cuts, Errand, Forces, Former, Gap, Lack, Loss, Meter, Numbers,
    PeerMessage, Reason, Request, Revision,
};
use super::log::{Episode, Owed};

/// A machine between two batches of its journal.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Checkpoint {
    #[prost(message, required, tag = 1)]
    pub state: DurableState,
    #[prost(message, optional, tag = 2)]
    pub revision: Option<Revision>,
    #[prost(message, required, tag = 3)]
    pub cuts: Cuts,
    #[prost(btree_map = "string, message", tag = 4)]
    pub sources: BTreeMap<String, Source>,
    /// Absent if it has no deployment, or has left it.
    #[prost(message, optional, tag = 5)]
    pub node: Option<Node>,
}

/// What outlasts a change of the deployment.
#[derive(Clone, PartialEq, prost::Message)]
pub struct DurableState {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(sfixed64, tag = 2)]
    pub now: Nanos,
    /// The digest of the files that it was last given itself.
    #[prost(fixed64, optional, tag = 3)]
    pub read: Option<u64>,
    #[prost(message, required, tag = 4)]
    pub change: Change,
    #[prost(btree_map = "string, message", tag = 5)]
    pub rules: BTreeMap<String, RuleTotals>,
    #[prost(btree_map = "string, message", tag = 6)]
    pub peers: BTreeMap<String, Peer>,
    /// In the order of their verbs and subjects.
    #[prost(message, repeated, tag = 7)]
    pub commands: Vec<Command>,
    /// The latest of release 0.1.0, until its host has logged them.
    #[prost(string, repeated, tag = 8)]
    pub matches: Vec<String>,
    /// The latest that ended here.
    #[prost(message, repeated, tag = 9)]
    pub moves: Vec<MoveRecord>,
    #[prost(uint64, tag = 10)]
    pub moves_made: u64,
    /// What its sources' events would have put on links, had all rules been on the root.
    #[prost(uint64, tag = 11)]
    pub central_bytes: u64,
    #[prost(message, required, tag = 12)]
    pub agreement: Agreement,
    /// By name, the sinks that were removed, each with the config that last had it.
    #[prost(btree_map = "string, string", tag = 13)]
    pub former_sinks: BTreeMap<String, String>,
    /// When it was replaced, until the network has taken it back.
    #[prost(sfixed64, optional, tag = 14)]
    pub replaced: Option<Nanos>,
    /// Meanwhile, whether it has yet to learn the deployment. One that it has made of its own files does not count.
    #[prost(bool, tag = 15)]
    pub is_blank: bool,
    /// When its network had its first deployment. A root that has lost its store founds a later one.
    #[prost(sfixed64, tag = 16)]
    pub founded: Nanos,
    /// Whether it has started from a backup, and has yet to be replaced.
    #[prost(bool, tag = 17)]
    pub is_restored: bool,
    /// When the network last took it back.
    #[prost(sfixed64, optional, tag = 18)]
    pub taken_back: Option<Nanos>,
    /// By name, its children that have missed changes, and by generation the deployments that they run.
    #[prost(btree_map = "string, message", tag = 19)]
    pub absences: BTreeMap<String, Absence>,
    #[prost(btree_map = "uint64, message", tag = 20)]
    pub formers: BTreeMap<u64, Former>,
    /// These two go by [`subject`](crate::machine::subject), which is a rule with a key.
    #[prost(btree_map = "string, message", tag = 21)]
    pub episodes: BTreeMap<String, Episode>,
    #[prost(btree_map = "string, message", tag = 22)]
    pub owed: BTreeMap<String, Owed>,
}

/// What has happened to a rule on this node.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct RuleTotals {
    /// The generation in which it last began without its episodes.
    #[prost(uint64, tag = 1)]
    pub began: u64,
    #[prost(uint64, tag = 2)]
    pub matches: u64,
    #[prost(uint64, tag = 3)]
    pub dropped: u64,
    /// When that last grew.
    #[prost(sfixed64, tag = 4)]
    pub dropped_at: Nanos,
    #[prost(uint64, tag = 5)]
    pub withdrawn: u64,
}

/// What is known of the link to a neighbour.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Peer {
    /// When the lower node joined. It tells that node from an earlier one of the same name.
    #[prost(sfixed64, tag = 1)]
    pub epoch: Nanos,
    #[prost(string, tag = 2)]
    pub queue: String,
    #[prost(uint64, tag = 3)]
    pub frames_received: u64,
    #[prost(uint64, tag = 4)]
    pub frames_sent: u64,
    /// How many of those the neighbour must take even if it is full. The last is part of a change, which may be what
    /// does away with the sink or the node that is at fault.
    #[prost(uint64, tag = 5)]
    pub urgent_frames: u64,
    #[prost(uint64, tag = 6)]
    pub bytes_received: u64,
    #[prost(uint64, tag = 7)]
    pub bytes_sent: u64,
    /// Whether the neighbour has only to hear that it has left.
    #[prost(bool, tag = 8)]
    pub has_left: bool,
    /// Whether an end has been replaced, so that no rows cross until the network has taken that back.
    #[prost(bool, tag = 9)]
    pub is_mending: bool,
    /// The last two times that the neighbour has told for its sinks.
    #[prost(sfixed64, repeated, tag = 10)]
    pub delivered: Vec<Nanos>,
}

impl Peer {
    /// The queue of a node's first link to its parent.
    pub const UPLINK: &str = "uplink";

    /// A link that begins at this epoch.
    pub(crate) fn new(name: &str, is_parent: bool, epoch: Nanos) -> Peer {
        let queue = format!("{} {name} {epoch}", if is_parent { Peer::UPLINK } else { "link" });
        Peer { epoch, queue, ..Peer::default() }
    }

    pub fn is_parent(&self) -> bool {
        self.queue.starts_with(Peer::UPLINK)
    }
}

/// A move, as the status shows it.
#[derive(Clone, Serialize, Deserialize, JsonSchema, PartialEq, prost::Message)]
pub struct MoveRecord {
    #[prost(string, tag = 1)]
    pub time: String,
    #[prost(string, repeated, tag = 2)]
    pub units: Vec<String>,
    #[prost(string, tag = 3)]
    pub from: String,
    #[prost(string, tag = 4)]
    pub to: String,
    #[prost(string, repeated, tag = 5)]
    pub operations: Vec<String>,
    #[prost(string, tag = 6)]
    pub reason: String,
    #[prost(uint64, tag = 7)]
    pub state_bytes: u64,
}

/// How far a change has come.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Agreement {
    /// At the root, what is to come.
    #[prost(message, optional, tag = 1)]
    pub proposal: Option<Revision>,
    #[prost(message, required, tag = 2)]
    pub barrier: Barrier,
    #[prost(sfixed64, tag = 3)]
    pub began: Nanos,
    /// The children whose answers are missing.
    #[prost(string, repeated, tag = 4)]
    pub awaited: Vec<String>,
    /// What the others have said.
    #[prost(message, required, tag = 5)]
    pub gathered: BarrierAck,
    /// The node's, at its last answer.
    #[prost(uint64, optional, tag = 6)]
    pub activity: Option<u64>,
    /// The children that have been retired.
    #[prost(string, repeated, tag = 7)]
    pub gone: Vec<String>,
    /// At the root, in words, what is lost and has yet to be told with a change.
    #[prost(string, repeated, tag = 8)]
    pub lost: Vec<String>,
    /// The children that the last roll call has gone on without.
    #[prost(string, repeated, tag = 9)]
    pub excused: Vec<String>,
    /// What those have said while the node is frozen.
    #[prost(message, repeated, tag = 10)]
    pub held: Vec<super::journal::Frame>,
}

/// One of the node's own sources.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Source {
    #[prost(message, required, tag = 1)]
    pub totals: snapshot::RecordCounts,
    #[prost(bytes = "bytes", tag = 2)]
    pub position: Bytes,
    #[prost(message, repeated, tag = 3)]
    pub rejects: Vec<Reject>,
    /// The time of its last event.
    #[prost(sfixed64, optional, tag = 4)]
    pub previous: Option<Nanos>,
    /// The latest time of any.
    #[prost(sfixed64, optional, tag = 5)]
    pub latest: Option<Nanos>,
    /// The hashes of its latest `Idempotency-Key`s, of 16 bytes each.
    #[prost(bytes, tag = 6)]
    pub keys: Vec<u8>,
    #[prost(message, required, tag = 7)]
    pub buffer: snapshot::Source,
    /// Absent in what was migrated from format 1.
    #[prost(message, optional, tag = 8)]
    pub history: Option<RecordHistory>,
    #[prost(message, required, tag = 9)]
    pub troubles: Troubles,
    /// The latest time in which it was not waited for.
    #[prost(message, optional, tag = 10)]
    pub gap: Option<Gap>,
    /// Whether it has had events without a time of their own.
    #[prost(bool, tag = 11)]
    pub has_undated: bool,
    /// While it is wary, its clock when that began.
    #[prost(sfixed64, optional, tag = 12)]
    pub wary_since: Option<Nanos>,
    /// When it began, or its node was last replaced. Ordinals count only within one era.
    #[prost(sfixed64, tag = 13)]
    pub era: Nanos,
    /// Whether it is reading a file again that it may have read before its node was replaced.
    #[prost(bool, tag = 14)]
    pub is_rereading: bool,
}

/// A record that was bad, late or ignored.
#[derive(Clone, Serialize, Deserialize, JsonSchema, PartialEq, prost::Message)]
pub struct Reject {
    #[prost(string, tag = 1)]
    pub source: String,
    #[prost(string, tag = 2)]
    pub arrived: String,
    #[prost(string, tag = 3)]
    pub kind: String,
    #[prost(string, tag = 4)]
    pub reason: String,
    #[prost(string, tag = 5)]
    pub record: String,
}

/// The shards of a node and the streams through it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Node {
    #[prost(uint64, tag = 1)]
    pub beats: u64,
    /// In the order of the tree's neighbours.
    #[prost(message, repeated, tag = 2)]
    pub links: Vec<Link>,
    #[prost(message, repeated, tag = 3)]
    pub routes: Vec<Route>,
    #[prost(message, repeated, tag = 4)]
    pub shards: Vec<Hosted>,
    #[prost(message, required, tag = 5)]
    pub states: States,
    #[prost(message, required, tag = 6)]
    pub ending: Ending,
    #[prost(bool, tag = 7)]
    pub is_closed: bool,
    #[prost(bool, tag = 8)]
    pub is_frozen: bool,
    #[prost(message, repeated, tag = 9)]
    pub holds: Vec<Hold>,
    #[prost(message, repeated, tag = 10)]
    pub gaps: Vec<Gap>,
    #[prost(message, repeated, tag = 11)]
    pub losses: Vec<Loss>,
    /// The wall clock at its last batch, and for how long it has run.
    #[prost(sfixed64, tag = 12)]
    pub now: Nanos,
    #[prost(sint64, tag = 13)]
    pub uptime: Nanos,
    #[prost(sint64, tag = 16)]
    pub repairs_at: Nanos,
    /// The shards that take the rows of the past.
    #[prost(uint32, repeated, tag = 14)]
    pub primed: Vec<u32>,
    #[prost(uint64, optional, tag = 15)]
    pub max_history: Option<u64>,
    #[prost(message, required, tag = 17)]
    pub strain: Strain,
    /// By node, how long a message takes to its parent.
    #[prost(btree_map = "uint32, int64", tag = 18)]
    pub delays: BTreeMap<u32, Nanos>,
    #[prost(message, repeated, tag = 19)]
    pub lacking: Vec<Lack>,
    #[prost(message, repeated, tag = 20)]
    pub owed: Vec<Lack>,
    /// When it last knew of a link that was severed.
    #[prost(sfixed64, optional, tag = 21)]
    pub severed_at: Option<Nanos>,
}

/// How busy a node is.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Strain {
    /// The share of its time in which it is at work.
    #[prost(float, tag = 1)]
    pub busy: f32,
    /// By shard, what it takes here, or took until lately.
    #[prost(btree_map = "uint32, message", tag = 2)]
    pub costs: BTreeMap<u32, Cost>,
}

/// A share of a node's time, as of a heartbeat.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Cost {
    #[prost(float, tag = 1)]
    pub share: f32,
    #[prost(uint64, tag = 2)]
    pub beat: u64,
}

/// A node's dealings with one neighbour.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Link {
    #[prost(message, repeated, tag = 1)]
    pub outbox: Vec<PeerMessage>,
    #[prost(bool, tag = 2)]
    pub is_due: bool,
    #[prost(uint64, tag = 3)]
    pub said: u64,
    #[prost(bool, tag = 4)]
    pub is_abandoned: bool,
    #[prost(uint64, tag = 5)]
    pub heard: u64,
    #[prost(uint64, tag = 6)]
    pub weighed: u64,
    #[prost(uint64, tag = 7)]
    pub calm: u64,
    #[prost(message, required, tag = 8)]
    pub told: Timetable,
    #[prost(message, required, tag = 9)]
    pub learnt: Timetable,
    #[prost(uint32, repeated, tag = 10)]
    pub told_hosting: Vec<u32>,
    #[prost(uint32, repeated, tag = 11)]
    pub peer_hosting: Vec<u32>,
    #[prost(message, repeated, tag = 12)]
    pub offered: Vec<Party>,
    #[prost(message, repeated, tag = 13)]
    pub expected: Vec<Request>,
    #[prost(uint32, repeated, tag = 14)]
    pub kept_streams: Vec<u32>,
    /// For each of those, one of the node's [`States::chunks`].
    #[prost(uint32, repeated, tag = 15)]
    pub kept_chunks: Vec<u32>,
    /// For each of those, how many corrections its stream had had before. There are none in what was migrated.
    #[prost(uint64, repeated, tag = 16)]
    pub kept_corrections: Vec<u64>,
    #[prost(sint64, optional, tag = 20)]
    pub asked: Option<i64>,
    #[prost(sint64, optional, tag = 21)]
    pub peer_awaits: Option<i64>,
    #[prost(bool, tag = 19)]
    pub is_pressing: bool,
    #[prost(bool, tag = 22)]
    pub told_severed: bool,
    #[prost(bool, tag = 23)]
    pub peer_severed: bool,
}

/// The watermarks that both ends of a link know the one to have told the other, in grains.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Timetable {
    #[prost(sint64, tag = 1)]
    pub reached: i64,
    #[prost(uint32, repeated, tag = 2)]
    pub streams: Vec<u32>,
    #[prost(sint64, repeated, tag = 3)]
    pub watermarks: Vec<i64>,
}

/// Shards that are offered together.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Party {
    #[prost(message, required, tag = 1)]
    pub request: Request,
    /// One for each shard of the request.
    #[prost(message, repeated, tag = 2)]
    pub members: Vec<Member>,
    #[prost(message, required, tag = 3)]
    pub forces: Forces,
    #[prost(enumeration = "Reason", tag = 4)]
    pub reason: i32,
    #[prost(message, optional, tag = 5)]
    pub errand: Option<Errand>,
}

/// One shard of a [`Party`].
#[derive(Clone, PartialEq, prost::Message)]
pub struct Member {
    /// The streams that go with it.
    #[prost(uint32, repeated, tag = 1)]
    pub outputs: Vec<u32>,
    /// The forwarding force on it.
    #[prost(float, tag = 2)]
    pub pull: f32,
}

/// Where a stream comes from and goes to.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Route {
    #[prost(uint32, tag = 1)]
    pub stream: u32,
    #[prost(uint32, optional, tag = 2)]
    pub from: Option<u32>,
    #[prost(uint32, repeated, tag = 3)]
    pub to: Vec<u32>,
    #[prost(uint32, repeated, tag = 4)]
    pub readers: Vec<u32>,
    #[prost(uint32, repeated, tag = 5)]
    pub kept_for: Vec<u32>,
    #[prost(bytes, tag = 6)]
    pub last: Vec<u8>,
    #[prost(message, required, tag = 7)]
    pub watermark: Watermark,
    #[prost(message, required, tag = 8)]
    pub meter: Meter,
    #[prost(uint64, tag = 9)]
    pub corrections: u64,
    #[prost(sint64, tag = 10)]
    pub advanced_at: Nanos,
    #[prost(bytes, tag = 11)]
    pub furthest: Vec<u8>,
}

/// What stays with the node when a shard moves.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Hosted {
    #[prost(uint32, tag = 1)]
    pub shard: u32,
    #[prost(uint32, repeated, tag = 2)]
    pub outputs: Vec<u32>,
    #[prost(bool, tag = 3)]
    pub is_leaving: bool,
    #[prost(message, optional, tag = 4)]
    pub errand: Option<Errand>,
    #[prost(message, optional, tag = 5)]
    pub errand_outputs: Option<Numbers>,
    #[prost(uint64, tag = 6)]
    pub rests_until: u64,
    #[prost(uint32, tag = 7)]
    pub refusals: u32,
    #[prost(sint64, tag = 8)]
    pub repairs_at: Nanos,
}

/// How near the sources are to their end.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Ending {
    /// The latest time that any source is known to have reached.
    #[prost(sfixed64, tag = 1)]
    pub reached: Nanos,
    /// This node's sources that have ended.
    #[prost(uint32, repeated, tag = 2)]
    pub ended: Vec<u32>,
    /// How many of its sources, and of its children with sources below them, have not.
    #[prost(uint32, tag = 3)]
    pub open: u32,
    /// The latest time of all sources, once they have ended.
    #[prost(sfixed64, optional, tag = 4)]
    pub covered: Option<Nanos>,
}

/// A unit that is kept on a node until a heartbeat.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Hold {
    #[prost(uint32, tag = 1)]
    pub unit: u32,
    #[prost(uint32, tag = 2)]
    pub node: u32,
    #[prost(uint64, tag = 3)]
    pub until: u64,
}

/// The state of some shards. Events that wait at several of them are in it once.
#[derive(Clone, PartialEq, prost::Message)]
pub struct States {
    #[prost(message, repeated, tag = 1)]
    pub blocks: Vec<Block>,
    #[prost(message, repeated, tag = 2)]
    pub chunks: Vec<Chunk>,
    #[prost(message, repeated, tag = 3)]
    pub shards: Vec<State>,
}

/// Rows of a stream.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Block {
    #[prost(message, optional, tag = 1)]
    pub events: Option<snapshot::Events>,
    /// In place of events: see `stream::Item`.
    #[prost(bytes, tag = 2)]
    pub items: Vec<u8>,
    #[prost(enumeration = "RowKind", tag = 3)]
    pub kind: i32,
}

/// Some rows of a block.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Chunk {
    #[prost(uint32, tag = 1)]
    pub block: u32,
    #[prost(uint32, repeated, tag = 2)]
    pub rows: Vec<u32>,
}

/// What moves with a shard.
#[derive(Clone, PartialEq, prost::Message)]
pub struct State {
    #[prost(uint32, tag = 1)]
    pub shard: u32,
    /// How far it has come.
    #[prost(sfixed64, tag = 2)]
    pub time: Nanos,
    /// If it began in a running network, the place before which it sees nothing.
    #[prost(bytes, tag = 3)]
    pub beginning: Vec<u8>,
    /// That of a rule or a part.
    #[prost(message, optional, tag = 4)]
    pub section: Option<snapshot::Rule>,
    /// How many matches a sink has had.
    #[prost(uint64, tag = 5)]
    pub delivered: u64,
    #[prost(message, repeated, tag = 6)]
    pub inbox: Vec<Waiting>,
    /// Whether some of those came under an earlier deployment.
    #[prost(bool, tag = 7)]
    pub has_carried_over: bool,
    /// Absent in a sink's, and in what was migrated.
    #[prost(message, optional, tag = 8)]
    pub past: Option<snapshot::Past>,
    #[prost(message, required, tag = 9)]
    pub revisions: snapshot::Revisions,
    #[prost(bool, tag = 10)]
    pub awaits_past: bool,
    #[prost(sfixed64, optional, tag = 11)]
    pub settled: Option<Nanos>,
    /// The first and the last time of the waiting rows that may yield something, if there are any.
    #[prost(sfixed64, repeated, tag = 12)]
    pub urgent: Vec<Nanos>,
    /// By the id of an input, the place up to which it had that when a node was replaced, or its rule was edited without the site that makes it.
    #[prost(btree_map = "fixed64, bytes", tag = 13)]
    pub had: BTreeMap<u64, Vec<u8>>,
}

/// A chunk that waits at a shard.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Waiting {
    #[prost(uint32, tag = 1)]
    pub chunk: u32,
    /// The steps that see its events.
    #[prost(uint64, tag = 2)]
    pub seen: u64,
    /// Those that they are known to fit.
    #[prost(uint64, tag = 3)]
    pub fits: u64,
    #[prost(uint32, tag = 4)]
    pub gate: u32,
    #[prost(bool, tag = 5)]
    pub is_known: bool,
}

/// When a source last had each kind of trouble, by the wall clock.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Troubles {
    #[prost(sfixed64, optional, tag = 1)]
    pub rejected: Option<Nanos>,
    /// Late, but repaired.
    #[prost(sfixed64, optional, tag = 2)]
    pub repaired: Option<Nanos>,
    #[prost(sfixed64, optional, tag = 3)]
    pub unrepaired: Option<Nanos>,
    /// Dated ahead of the wall clock, by so much.
    #[prost(sfixed64, optional, tag = 4)]
    pub ahead: Option<Nanos>,
    #[prost(sint64, tag = 5)]
    pub ahead_by: Nanos,
}

/// See `machine::history`.
#[derive(Clone, PartialEq, prost::Message)]
pub struct RecordHistory {
    #[prost(message, repeated, tag = 1)]
    pub stretches: Vec<Stretch>,
    #[prost(sfixed64, tag = 2)]
    pub whole_from: Nanos,
    #[prost(btree_map = "uint64, sfixed64", tag = 3)]
    pub redated: BTreeMap<u64, Nanos>,
}

/// A part of that.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Stretch {
    #[prost(message, required, tag = 1)]
    pub log: snapshot::Log,
    #[prost(sfixed64, tag = 2)]
    pub began: Nanos,
    #[prost(sfixed64, tag = 3)]
    pub latest: Nanos,
    #[prost(uint64, tag = 4)]
    pub first_ordinal: u64,
}

/// Some records, with all that it takes to read them as they were read.
#[derive(Clone, PartialEq, prost::Message)]
pub struct KeptRecords {
    #[prost(message, required, tag = 1)]
    pub block: super::journal::Block,
    #[prost(sfixed64, tag = 2)]
    pub arrival: Nanos,
    #[prost(uint64, tag = 3)]
    pub first_ordinal: u64,
    /// The time of the event before them.
    #[prost(sfixed64, optional, tag = 4)]
    pub previous: Option<Nanos>,
}
