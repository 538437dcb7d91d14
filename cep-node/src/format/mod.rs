//! All that a node stores or sends, as Protocol Buffers: its `journal`, its `checkpoint`, the `frame`s on its links,
//! the `feed`s of subscribers, what waits in its `queue`s, and its `log` of matches. Rules' state is in `cep_core::snapshot`.
//!
//! Tags must never be changed or reused. Units, shards and streams go by their numbers in the graph in force, and
//! [`frame::Cuts`] ties those to ids that follow from names.
#![allow(missing_docs, reason = "most fields are named for what they hold")]

pub mod checkpoint;
pub mod feed;
pub mod frame;
pub mod journal;
pub mod log;
pub mod queue;

use prost::Message;

/// The first byte of each checkpoint, journal entry, frame and queued item.
pub const VERSION: u8 = 2;

/// A message after the version.
pub fn encode(message: &impl Message) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(1 + message.encoded_len());
    bytes.push(VERSION);
    message.encode(&mut bytes).expect("a Vec grows");
    bytes
}

/// The reverse, unless the bytes are damaged or of another version.
pub fn decode<M: Message + Default>(bytes: &bytes::Bytes) -> Option<M> {
    (bytes.first() == Some(&VERSION)).then(|| M::decode(bytes.slice(1..)).ok())?
}
