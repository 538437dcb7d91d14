//! What neighbours say to each other. Each message arrives once, and in order.

use std::collections::BTreeMap;

use cep_core::snapshot::{self, Watermark};
use cep_lang::Nanos;
use prost::Message as _;
use serde::{Deserialize, Serialize};

use super::VERSION;
use super::checkpoint::{Source, States};

/// A frame is the version, and then some messages, each after its length.
pub fn encode(messages: &[PeerMessage]) -> Vec<u8> {
    let mut bytes = vec![VERSION];
    messages.iter().for_each(|message| message.encode_length_delimited(&mut bytes).expect("a Vec grows"));
    bytes
}

/// The reverse, unless the bytes are damaged or of another version.
pub fn decode(frame: &[u8]) -> Option<Vec<PeerMessage>> {
    let mut bytes = frame.strip_prefix(&[VERSION])?;
    std::iter::from_fn(|| (!bytes.is_empty()).then(|| PeerMessage::decode_length_delimited(&mut bytes).ok())).collect()
}

/// One message of a frame.
#[derive(Clone, PartialEq, prost::Message)]
pub struct PeerMessage {
    /// That of the sender's deployment. Messages about streams and shards count only within it.
    #[prost(uint64, tag = 1)]
    pub generation: u64,
    #[prost(
        oneof = "Message",
        tags = "2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27"
    )]
    pub message: Option<Message>,
}

/// What it says.
#[derive(Clone, PartialEq, prost::Oneof)]
pub enum Message {
    /// The next rows of some streams: see `stream::wire`.
    #[prost(bytes, tag = 2)]
    Items(Vec<u8>),
    #[prost(message, tag = 3)]
    Watermarks(Watermarks),
    /// Nothing on the sender's side reads this stream any more.
    #[prost(uint32, tag = 4)]
    Unsubscribe(u32),
    /// The units with state that the sender has begun or ceased to run.
    #[prost(message, tag = 5)]
    Hosting(Numbers),
    #[prost(message, tag = 6)]
    Offer(Offer),
    #[prost(message, tag = 7)]
    Reply(Reply),
    #[prost(message, tag = 8)]
    Transfer(Transfers),
    #[prost(message, tag = 9)]
    Scout(Box<Scout>),
    /// All sources below the sender have ended, and this is the latest time that they had.
    #[prost(sfixed64, tag = 10)]
    Ended(Nanos),
    /// Likewise, all sources there are.
    #[prost(sfixed64, tag = 11)]
    Over(Nanos),
    #[prost(message, tag = 12)]
    Gap(Gap),
    #[prost(message, tag = 13)]
    Loss(Loss),
    #[prost(message, tag = 14)]
    Command(Command),
    /// It is on its way to the root, like the next.
    #[prost(message, tag = 15)]
    Propose(Box<Revision>),
    #[prost(message, tag = 16)]
    Retire(Names),
    #[prost(message, tag = 17)]
    Barrier(Barrier),
    #[prost(message, tag = 18)]
    BarrierAck(Box<BarrierAck>),
    #[prost(message, tag = 19)]
    Commit(Box<Commit>),
    /// Something on the sender's side waits for this time, and is to be told at once when the link's streams have passed
    /// it. It is in grains, from the last [`Watermarks::reached`], and takes the place of the last such message.
    #[prost(sint64, tag = 20)]
    Await(i64),
    /// The sender's wall clock, which the next message sends back.
    #[prost(sfixed64, tag = 21)]
    Ping(Nanos),
    #[prost(sfixed64, tag = 22)]
    Pong(Nanos),
    #[prost(message, tag = 23)]
    Delay(Delay),
    /// A node has been replaced, or is back. It is on its way to the root, which calls the roll.
    #[prost(message, tag = 24)]
    Replaced(()),
    #[prost(message, tag = 25)]
    Briefing(Box<Briefing>),
    /// The sender's sinks have had all their matches before this time.
    #[prost(sfixed64, tag = 26)]
    Delivered(Nanos),
    /// Whether this link, or one beyond the sender, is silent or leads to a site that is behind.
    #[prost(bool, tag = 27)]
    Severed(bool),
}

impl Message {
    /// Whether it is part of a change of the deployment.
    pub fn reconfigures(&self) -> bool {
        use Message::*;
        matches!(self, Propose(_) | Retire(_) | Barrier(_) | BarrierAck(_) | Commit(_) | Replaced(_) | Briefing(_))
    }
}

/// How long a message takes between a node and its parent, as that node has measured it.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Delay {
    #[prost(uint32, tag = 1)]
    pub node: u32,
    #[prost(int64, tag = 2)]
    pub nanos: Nanos,
}

/// A list.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Numbers {
    #[prost(uint32, repeated, tag = 1)]
    pub all: Vec<u32>,
}

/// A list.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Names {
    #[prost(string, repeated, tag = 1)]
    pub all: Vec<String>,
}

/// How far each stream on the link has come, in grains and as changes to the last such message. Under steady load all
/// advance alike, so its size does not depend on how many there are.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Watermarks {
    /// The advance of the latest time that any source is known to have reached.
    #[prost(sint64, tag = 1)]
    pub reached: i64,
    /// How much further than that the streams advance that are not listed.
    #[prost(sint64, tag = 2)]
    pub lead: i64,
    /// A stream and its advance, in turn. One that is new counts from the time reached.
    #[prost(sint64, repeated, tag = 3)]
    pub others: Vec<i64>,
    #[prost(uint32, repeated, tag = 4)]
    pub gone: Vec<u32>,
    /// Streams that stood level mostly stay so, like those of one site. In turn: how far on in the last table the next
    /// stream is that does otherwise, and its advance. That holds for the later ones that stood level with it too.
    #[prost(sint64, repeated, tag = 5)]
    pub leaders: Vec<i64>,
}

/// A time in which a source was not waited for.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Gap {
    #[prost(uint32, tag = 1)]
    pub source: u32,
    /// How far it had come.
    #[prost(sfixed64, tag = 2)]
    pub from: Nanos,
    /// How far the rules went.
    #[prost(sfixed64, tag = 3)]
    pub until: Nanos,
    /// Whether it was waited for, but its events have no times, so that its silence meanwhile proves nothing.
    #[prost(bool, tag = 4)]
    pub is_outage: bool,
}

/// State was dropped upstream of a rule, whose input may lack events up to a time.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Loss {
    #[prost(uint32, tag = 1)]
    pub rule: u32,
    #[prost(sfixed64, tag = 2)]
    pub until: Nanos,
}

/// The first message of a hand-over.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Offer {
    #[prost(message, repeated, tag = 1)]
    pub requests: Vec<Request>,
}

/// Some shards that would like to come over together.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Request {
    #[prost(uint32, repeated, tag = 1)]
    pub shards: Vec<u32>,
    /// Roughly how much memory they hold.
    #[prost(uint64, tag = 2)]
    pub bytes: u64,
    /// What the move gains, the force of execution aside.
    #[prost(float, tag = 3)]
    pub gain: f32,
    /// Whether it leaves room for a unit behind.
    #[prost(bool, tag = 4)]
    pub frees_room: bool,
    /// If it is worth while only for the force of execution, the receiver's load on which that rests.
    #[prost(uint32, optional, tag = 5)]
    pub assumed_load: Option<u32>,
    /// Whether they have a goal of their own, which no node on the way may refuse.
    #[prost(bool, tag = 6)]
    pub is_errand: bool,
    /// The share of the sender's time that they take.
    #[prost(float, tag = 7)]
    pub cpu: f32,
}

/// Which requests are taken. The sender now keeps their inputs, and may ask for something in return.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Reply {
    #[prost(bool, repeated, tag = 1)]
    pub accepted: Vec<bool>,
    #[prost(message, optional, tag = 2)]
    pub in_return: Option<Request>,
}

/// The last message of a hand-over.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Transfers {
    #[prost(message, repeated, tag = 1)]
    pub all: Vec<Transfer>,
    #[prost(message, required, tag = 2)]
    pub states: States,
}

/// Shards that move together.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Transfer {
    #[prost(message, repeated, tag = 1)]
    pub cargo: Vec<Cargo>,
    #[prost(message, required, tag = 2)]
    pub operations: Operations,
    #[prost(message, required, tag = 3)]
    pub forces: Forces,
    #[prost(enumeration = "Reason", tag = 4)]
    pub reason: i32,
    #[prost(message, optional, tag = 5)]
    pub errand: Option<Errand>,
}

/// One shard on the move.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Cargo {
    #[prost(uint32, tag = 1)]
    pub shard: u32,
    /// Whether a copy stays behind, to make its other streams.
    #[prost(bool, tag = 2)]
    pub stays: bool,
    /// One for each stream that it reads.
    #[prost(message, repeated, tag = 3)]
    pub inputs: Vec<Position>,
    #[prost(message, repeated, tag = 4)]
    pub outputs: Vec<Position>,
    /// The forwarding force on it.
    #[prost(float, tag = 5)]
    pub pull: f32,
}

/// How far a stream had come at the sender.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Position {
    #[prost(uint32, tag = 1)]
    pub stream: u32,
    /// The place of its latest item, if it has had one.
    #[prost(bytes, tag = 2)]
    pub last: Vec<u8>,
    #[prost(message, required, tag = 3)]
    pub watermark: Watermark,
    #[prost(message, required, tag = 4)]
    pub meter: Meter,
    /// For a stream that the shard makes, whether the sender's side reads it.
    #[prost(bool, tag = 5)]
    pub is_read: bool,
    /// How many of its rows were not in order.
    #[prost(uint64, tag = 6)]
    pub corrections: u64,
    /// If it is after `last`, the place up to which the stream has come by other rows, or before a change.
    #[prost(bytes, tag = 7)]
    pub furthest: Vec<u8>,
}

/// The rate of a stream: see `forces::meter`.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Meter {
    /// Those of the current period.
    #[prost(uint64, tag = 1)]
    pub bytes: u64,
    #[prost(message, required, tag = 2)]
    pub usual: Periods,
    /// The load before the usual one, while that is on probation.
    #[prost(message, required, tag = 3)]
    pub former: Periods,
    /// With the next, the latest periods if they were all on one side of the usual. The first few may straddle a
    /// change.
    #[prost(message, required, tag = 4)]
    pub onset: Periods,
    #[prost(message, required, tag = 5)]
    pub run: Periods,
    /// How many periods to leave out.
    #[prost(uint32, tag = 6)]
    pub skipped: u32,
    #[prost(bool, tag = 7)]
    pub has_begun: bool,
}

/// The bytes of some periods.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Periods {
    #[prost(double, tag = 1)]
    pub count: f64,
    #[prost(double, tag = 2)]
    pub mean: f64,
    #[prost(double, tag = 3)]
    pub mean_square: f64,
}

/// What a move amounts to, beside a migration.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Operations {
    /// A part of a unit stayed behind.
    #[prost(bool, tag = 1)]
    pub replicate: bool,
    /// A rule was parted from a filter or a sub-pattern of its own.
    #[prost(bool, tag = 2)]
    pub decompose: bool,
    /// Such parts met.
    #[prost(bool, tag = 3)]
    pub recombine: bool,
}

/// The forces on a move, in bytes a heartbeat at the link's cost. It is made if the first three together outweigh the
/// last.
#[derive(Clone, Copy, Serialize, PartialEq, prost::Message)]
pub struct Forces {
    /// The traffic that it takes off the link, less what it puts there.
    #[prost(float, tag = 1)]
    pub forwarding: f32,
    /// How much fuller this node is than that one.
    #[prost(float, tag = 2)]
    pub execution: f32,
    /// What is saved by running units in fewer places.
    #[prost(float, tag = 3)]
    pub storage: f32,
    /// The cost of carrying the state, and a margin for doubt about the rates.
    #[prost(float, tag = 4)]
    pub friction: f32,
}

/// Why shards move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, prost::Enumeration)]
pub enum Reason {
    /// The forces outweigh the friction.
    Pulled = 0,
    /// They make room for a unit that gains more.
    Swapped = 1,
    /// They are on their way past a node that is full, or lacks a label.
    Passing = 2,
    /// Their node is closing, overfull, or lacks a label.
    Evicted = 3,
    /// They were told to.
    Ordered = 4,
}

/// A goal that is more than a link away, or that no force leads to.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Errand {
    #[prost(uint32, tag = 1)]
    pub to: u32,
    #[prost(enumeration = "Reason", tag = 2)]
    pub reason: i32,
    #[prost(message, required, tag = 3)]
    pub forces: Forces,
    /// The goals that turned out to have no room.
    #[prost(uint32, repeated, tag = 4)]
    pub tried: Vec<u32>,
    #[prost(bool, tag = 5)]
    pub is_under_way: bool,
}

/// Follows the streams of some shards for as long as that gains, and on its way back looks for room.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Scout {
    #[prost(uint32, tag = 1)]
    pub origin: u32,
    #[prost(message, required, tag = 2)]
    pub request: Request,
    #[prost(message, required, tag = 3)]
    pub forces: Forces,
    /// Empty on the way back.
    #[prost(message, repeated, tag = 4)]
    pub leads: Vec<Lead>,
    #[prost(uint32, optional, tag = 5)]
    pub found: Option<u32>,
}

/// A stream between the shards of a [`Scout`] and the rest.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Lead {
    #[prost(uint32, tag = 1)]
    pub stream: u32,
    #[prost(float, tag = 2)]
    pub least_rate: f32,
    #[prost(float, tag = 3)]
    pub most_rate: f32,
    /// Whether something that the scout has passed makes or reads it.
    #[prost(bool, tag = 4)]
    pub has_end_behind: bool,
}

/// What a user can ask at any node. It reaches all in time, and of two about one subject the later counts.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Command {
    #[prost(enumeration = "Verb", tag = 1)]
    pub verb: i32,
    #[prost(string, tag = 2)]
    pub subject: String,
    /// Whether the rule is paused, the node closed, the unit pinned, or the name kept.
    #[prost(bool, tag = 3)]
    pub is_on: bool,
    /// The node of a move, or the bookmark.
    #[prost(string, tag = 4)]
    pub to: String,
    #[prost(sfixed64, tag = 5)]
    pub given: Nanos,
    /// If it turns something off, when that was turned on.
    #[prost(sfixed64, optional, tag = 6)]
    pub was_on_since: Option<Nanos>,
}

/// What a [`Command`] does to its subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, prost::Enumeration)]
pub enum Verb {
    PauseRule = 0,
    CloseNode = 1,
    MoveUnit = 2,
    /// Its subject is the name of a subscription.
    KeepBookmark = 3,
}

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
}

/// What the last change did.
#[derive(Clone, Serialize, Deserialize, PartialEq, prost::Message)]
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
#[derive(Clone, Serialize, Deserialize, PartialEq, prost::Message)]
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
