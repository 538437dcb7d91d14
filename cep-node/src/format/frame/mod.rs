//! What neighbours say to each other. Each message arrives once, and in order.

mod change;

use cep_core::snapshot::Watermark;
use cep_lang::Nanos;
pub use change::*;
use prost::Message as _;
use serde::Serialize;

use super::VERSION;
use super::checkpoint::States;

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
    /// When a silence ends.
    #[prost(sfixed64, optional, tag = 7)]
    pub until: Option<Nanos>,
}

/// What a [`Command`] does to its subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, prost::Enumeration)]
pub enum Verb {
    PauseRule = 0,
    CloseNode = 1,
    MoveUnit = 2,
    /// Its subject is the name of a subscription.
    KeepBookmark = 3,
    /// Its [`subject`](crate::machine::subject) is a rule with a key.
    Silence = 4,
}
