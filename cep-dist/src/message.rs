//! What neighbours say to each other. Each message arrives once, and in order.

use std::sync::Arc;

use cep_core::internal::Place;
use cep_lang::Nanos;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::NodeId;
use crate::forces::Forces;
use crate::forces::meter::Meter;
use crate::graph::{ShardId, StreamId, UnitId};
use crate::item::{Parcel, encoded_size};

pub type Streams = SmallVec<[StreamId; 2]>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    /// The next item of these streams.
    Item(Streams, Parcel),
    Clocks(Clocks),
    /// Nothing on the sender's side reads this stream any more.
    Unsubscribe(StreamId),
    /// The units with state that the sender has begun or ceased to run.
    Hosting(Vec<UnitId>),

    // First placement.
    /// Asks each node below for room.
    CallForRoom,
    Room(Room),
    /// The node of each shard.
    Deploy(Arc<[NodeId]>),

    // A hand-over.
    Offer(Vec<Request>),
    /// Which are taken. The sender now keeps their inputs, and may ask for something in return.
    Reply {
        accepted: Vec<bool>,
        in_return: Option<Request>,
    },
    Transfer(Vec<Transfer>),
    Scout(Box<Scout>),

    // The end of all input.
    /// All sources below the sender have ended, and this is the latest time that they had.
    Ended(Nanos),
    /// Likewise, all sources there are.
    Over(Nanos),

    /// Some node has stopped waiting for a source.
    Gap(crate::Gap),
}

impl Message {
    /// Its size on a link.
    pub fn bytes(&self) -> usize {
        match self {
            Message::Item(streams, parcel) => item_bytes(streams, parcel),
            other => encoded_size(other),
        }
    }

    pub fn is_of_hand_over(&self) -> bool {
        matches!(self, Message::Offer(_) | Message::Reply { .. } | Message::Transfer(_))
    }
}

pub fn item_bytes(streams: &[StreamId], parcel: &Parcel) -> usize {
    1 + encoded_size(&streams) + parcel.bytes()
}

/// How far each stream on the link has come, in grains and as changes to the last such message.
/// Under steady load all advance alike, so its size does not depend on how many there are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Clocks {
    /// The advance of the latest time that any source is known to have reached.
    pub reached: i64,
    /// The advance of the streams that are not listed.
    pub step: i64,
    /// In order. A stream that is new counts from `reached`, and one that is gone has nothing.
    pub others: Vec<(StreamId, Option<i64>)>,
}

/// What a node can still take.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Room {
    pub node: NodeId,
    pub units: usize,
}

/// Some shards that would like to come over together.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub shards: Vec<ShardId>,
    /// Roughly how much memory they hold.
    pub bytes: usize,
    /// What the move gains, the force of execution aside.
    pub gain: f32,
    /// Whether it leaves room for a unit behind.
    pub frees_room: bool,
    /// If it is worth while only for the force of execution, the receiver's load on which that rests.
    pub assumed_load: Option<usize>,
    /// Whether they have a goal of their own, which no node on the way may refuse.
    pub is_errand: bool,
}

/// Shards with all that they hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Transfer {
    pub cargo: Vec<Cargo>,
    pub operations: Operations,
    pub forces: Forces,
    pub reason: Reason,
    pub errand: Option<Errand>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cargo {
    pub shard: ShardId,
    pub state: bytes::Bytes,
    /// Whether a copy stays behind, to make its other streams.
    pub stays: bool,
    /// One for each stream that it reads.
    pub inputs: Vec<Position>,
    /// The streams that it makes, each with whether the sender's side reads it.
    pub outputs: Vec<(StreamId, Position, bool)>,
    /// The forwarding force on it.
    pub pull: f32,
}

/// How far a stream had come at the sender.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Position {
    pub last: Option<Place>,
    pub clock: Nanos,
    pub meter: Meter,
}

/// What a move amounts to, beside a migration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Operations {
    /// A part of a unit stayed behind.
    pub replicate: bool,
    /// A rule was parted from a filter or a sub-pattern of its own.
    pub decompose: bool,
    /// Such parts met.
    pub recombine: bool,
}

/// Why shards move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reason {
    /// The forces outweigh the friction.
    Pulled,
    /// They make room for a unit that gains more.
    Swapped,
    /// They are on their way past a node that is full, or lacks a label.
    Passing,
    /// Their node is closing, overfull, or lacks a label.
    Evicted,
    /// They were told to.
    Ordered,
}

/// A goal that is more than a link away, or that no force leads to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Errand {
    pub to: NodeId,
    pub reason: Reason,
    pub forces: Forces,
    /// The goals that turned out to have no room.
    pub tried: Vec<NodeId>,
    pub is_under_way: bool,
}

/// Follows the streams of some shards for as long as that gains, and on its way back looks for room.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scout {
    pub origin: NodeId,
    pub request: Request,
    pub forces: Forces,
    /// Empty on the way back.
    pub leads: Vec<Lead>,
    pub found: Option<NodeId>,
}

/// A stream between the shards of a [`Scout`] and the rest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lead {
    pub stream: StreamId,
    /// Its bytes a heartbeat, at least and at most.
    pub rate: [f32; 2],
    /// Whether something that the scout has passed makes or reads it.
    pub has_end_behind: bool,
}
