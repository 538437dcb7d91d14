//! One end of the link between two neighbours, without any I/O. It gets each frame across once and in order, and
//! keeps it until the peer has stored it.

mod packet;
mod window;

use bytes::Bytes;
use cep_lang::Nanos;
use packet::Epoch;
pub use packet::Packet;
pub use window::PIECE_BYTES;
use window::{Receiver, Sender};

/// So much is acknowledged without waiting for something to say. A frame counts as a kilobyte at least.
const UNTOLD_BYTES: usize = 4 * PIECE_BYTES;

/// Why a packet is not taken.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "each has its message")]
pub enum Mismatch {
    #[error("it runs a release that speaks another protocol")]
    Protocol,
    #[error(
        "one end is from another network: if its store is new, run `cep replace` there; if it was retired, let it join again with an empty `state`"
    )]
    Epoch,
    #[error("its store is an old copy: run `cep replace` there")]
    PeerForgot,
    #[error("this node's store is new, or an old copy: run `cep replace` here")]
    Forgot,
    /// The host logs this as [`Entry::Relink`](crate::format::journal::Entry::Relink), and begins a link of this epoch.
    #[error("it has been replaced")]
    Replaced(Nanos),
}

/// What a packet has brought.
pub struct Arrival {
    /// How many more frames the peer has stored, so that they can be dropped.
    pub acknowledged: usize,
    /// The peer's next frame, with the link's epoch. It goes into the journal, and then [`Link::stored`] is called.
    pub frame: Option<(Nanos, Bytes)>,
    /// Whether the peer has frames that must be taken even by a node that is full.
    pub is_urgent: bool,
}

/// One end. It begins anew with each start of its node.
pub struct Link {
    /// Unknown to a node that has not joined yet.
    epoch: Option<Nanos>,
    /// Whether this node was replaced, and has the peer give up the link that they had.
    pub is_anew: bool,
    /// Whether the peer's last packet showed that it has forgotten frames.
    refuses: bool,
    sender: Sender,
    receiver: Receiver,
    stored: u64,
    /// When the peer last got further.
    advanced: Option<Nanos>,
    /// What has come that the peer has not been told of.
    untold: usize,
    /// Whether the peer waits to hear that frames are stored, and whether it is to be told something now.
    owes_word: bool,
    must_tell: bool,
    must_probe: bool,
}

impl Link {
    /// The peer has stored the frames before `first`, and this end `stored` of the peer's. `turn` should be random.
    pub fn new(epoch: Option<Nanos>, first: u64, stored: u64, turn: u32) -> Link {
        let (sender, receiver) = (Sender::new(first, turn), Receiver::new(stored));
        Link {
            epoch,
            is_anew: false,
            refuses: false,
            sender,
            receiver,
            stored,
            advanced: None,
            untold: 0,
            owes_word: false,
            must_tell: false,
            must_probe: false,
        }
    }

    /// Whether it wants more frames.
    pub fn has_room(&self) -> bool {
        self.sender.has_room()
    }

    /// Takes the next frame to send.
    pub fn push(&mut self, now: Nanos, frame: Bytes) {
        self.advanced = self.advanced.map(|last| if self.sender.is_idle() { now } else { last });
        self.sender.push(frame);
    }

    /// `made` is how many frames this node has ever made for the peer.
    pub fn receive(&mut self, now: Nanos, packet: Packet, made: u64) -> Result<Arrival, Mismatch> {
        let Packet { epoch, progress, is_urgent, is_refusal, piece } = packet;
        let own = match epoch {
            Epoch::Anew(epoch) if Some(epoch) > self.epoch => return Err(Mismatch::Replaced(epoch)),
            Epoch::Whole(epoch) | Epoch::Anew(epoch) => *self.epoch.get_or_insert(epoch),
            Epoch::Digest(_) => self.epoch.ok_or(Mismatch::Forgot)?,
        };
        if !epoch.is(own) {
            return Err(Mismatch::Epoch);
        }
        self.refuses = progress.stored < self.sender.first;
        if self.refuses || is_refusal || progress.stored > made {
            // A packet that was only delayed looks the same, and an answer clears that up.
            self.must_tell |= piece.is_some();
            return Err(if self.refuses { Mismatch::PeerForgot } else { Mismatch::Forgot });
        }
        let acknowledged = self.sender.learn(progress);
        self.advanced = if acknowledged > 0 { Some(now) } else { self.advanced };
        self.untold += piece.as_ref().map_or(0, |piece| piece.bytes.len().max(1024));
        let taken = piece.map_or(Ok(None), |piece| self.receiver.take(piece));
        self.must_tell |= taken.is_err() || self.untold >= UNTOLD_BYTES;
        self.owes_word |= self.must_tell;
        Ok(Arrival { acknowledged, frame: taken.ok().flatten().map(|frame| (own, frame)), is_urgent })
    }

    /// So many of the peer's frames are in the journal.
    pub fn stored(&mut self, frames: u64) {
        self.stored = frames;
        self.must_tell |= self.owes_word;
        self.owes_word &= self.receiver.has_more_than(frames);
    }

    /// Asks after the frames that have waited for word as long as `patience`. If there are any, it says how long.
    pub fn probe(&mut self, now: Nanos, patience: Nanos) -> Option<Nanos> {
        let waited = self.advanced.map_or(Nanos::MAX, |last| now - last);
        self.must_probe = !self.sender.is_idle() && waited >= patience;
        self.must_probe.then_some(waited)
    }

    /// The next packet to send. So many of this node's first frames are `urgent`.
    pub fn poll_packet(&mut self, urgent: u64) -> Option<Packet> {
        let epoch = self.epoch?;
        let piece =
            if std::mem::take(&mut self.must_probe) { Some(self.sender.probe()) } else { self.sender.next_piece() };
        if !std::mem::take(&mut self.must_tell) && piece.is_none() {
            return None;
        }
        self.untold = 0;
        Some(Packet {
            // A peer that has stored a frame has stored the epoch too.
            epoch: match self.sender.first {
                0 if self.is_anew => Epoch::Anew(epoch),
                0 => Epoch::Whole(epoch),
                _ => Epoch::digest(epoch),
            },
            is_refusal: self.refuses,
            progress: self.receiver.progress(self.stored),
            is_urgent: self.sender.first < urgent,
            piece,
        })
    }
}
