//! Numbered frames over a transport that keeps their order, but may lose any stretch of them.
//!
//! Every piece says where it belongs, and an empty one asks whether all before it has come. So a loss is known and
//! never guessed, and nothing is sent twice on a link that is merely slow.

use std::collections::VecDeque;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// A packet has at most so much of a frame.
pub const PIECE_BYTES: usize = 64 << 10;
/// How much may be on the way. A broker drops a client that has 64 MiB waiting.
const WINDOW_BYTES: usize = 1 << 20;
/// How much the peer may have in memory and not on disk.
const UNSTORED_BYTES: usize = 8 << 20;
const UNSTORED_FRAMES: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub frame: u64,
    pub offset: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    /// Its last byte changes whenever the sender goes back, and the others when it starts anew: a frame that a replay
    /// has made may be spelled differently.
    pub turn: u32,
    pub at: Position,
    pub is_last: bool,
    pub bytes: Bytes,
}

/// How far a receiver is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub stored: u64,
    has: Position,
    /// The last byte of the turn of a piece that came too early.
    missed: Option<u8>,
}

impl Progress {
    /// That of one that has stored all that it has, and misses nothing.
    pub fn at_rest(stored: u64) -> Progress {
        Progress { stored, has: Position { frame: stored, offset: 0 }, missed: None }
    }
}

pub struct Sender {
    /// The frames that the peer has not stored, from this number on.
    frames: VecDeque<Bytes>,
    pub first: u64,
    bytes: usize,
    next: Position,
    /// The end and the size of each piece that is on its way.
    under_way: VecDeque<(Position, usize)>,
    bytes_under_way: usize,
    turn: u32,
}

impl Sender {
    pub fn new(first: u64, turn: u32) -> Sender {
        let next = Position { frame: first, offset: 0 };
        Sender { frames: VecDeque::new(), first, bytes: 0, next, under_way: VecDeque::new(), bytes_under_way: 0, turn }
    }

    pub fn has_room(&self) -> bool {
        self.bytes < UNSTORED_BYTES && self.frames.len() < UNSTORED_FRAMES
    }

    pub fn is_idle(&self) -> bool {
        self.frames.is_empty()
    }

    pub fn push(&mut self, frame: Bytes) {
        self.bytes += frame.len();
        self.frames.push_back(frame);
    }

    pub fn next_piece(&mut self) -> Option<Piece> {
        let frame =
            self.frames.get((self.next.frame - self.first) as usize).filter(|_| self.bytes_under_way < WINDOW_BYTES)?;
        let (at, end) = (self.next, frame.len().min(self.next.offset + PIECE_BYTES));
        let piece = Piece { turn: self.turn, at, is_last: end == frame.len(), bytes: frame.slice(at.offset..end) };
        self.next =
            if piece.is_last { Position { frame: at.frame + 1, offset: 0 } } else { Position { offset: end, ..at } };
        self.under_way.push_back((self.next, piece.bytes.len()));
        self.bytes_under_way += piece.bytes.len();
        Some(piece)
    }

    pub fn probe(&self) -> Piece {
        Piece { turn: self.turn, at: self.next, is_last: false, bytes: Bytes::new() }
    }

    /// Returns how many more frames the peer has stored.
    pub fn learn(&mut self, Progress { stored, has, missed }: Progress) -> usize {
        let count = (stored.saturating_sub(self.first) as usize).min(self.frames.len());
        self.bytes -= self.frames.drain(..count).map(|frame| frame.len()).sum::<usize>();
        self.first += count as u64;
        while let Some((_, size)) = self.under_way.pop_front_if(|(end, _)| *end <= has) {
            self.bytes_under_way -= size;
        }
        if missed == Some(self.turn as u8) || self.next.frame < self.first {
            // Within a frame too, or a large one would never cross a link that loses a packet now and then.
            let frame = has.frame.clamp(self.first, self.first + self.frames.len() as u64);
            let is_within = self.frames.get((frame - self.first) as usize).is_some_and(|all| has.offset < all.len());
            self.next = if frame == has.frame && is_within { has } else { Position { frame, offset: 0 } };
            (self.turn, self.bytes_under_way) = (self.turn & !0xff | self.turn.wrapping_add(1) & 0xff, 0);
            self.under_way.clear();
        }
        count
    }
}

#[derive(Default)]
pub struct Receiver {
    frame: u64,
    /// What has come of that frame, and from which start of the sender.
    begun: Vec<u8>,
    start: u32,
    missed: Option<u8>,
}

impl Receiver {
    pub fn new(frame: u64) -> Receiver {
        Receiver { frame, ..Receiver::default() }
    }

    /// Gives the frame that a piece completes. Fails if the piece was of no use, which its sender should hear.
    pub fn take(&mut self, Piece { turn, at, is_last, bytes }: Piece) -> Result<Option<Bytes>, ()> {
        if at.frame == self.frame && turn >> 8 != self.start {
            (self.begun, self.start) = (Vec::new(), turn >> 8);
        }
        let due = Position { frame: self.frame, offset: self.begun.len() };
        if at != due {
            self.missed = if at > due { Some(turn as u8) } else { self.missed };
            return Err(());
        }
        self.missed = None;
        self.begun.extend_from_slice(&bytes);
        self.frame += u64::from(is_last);
        if bytes.is_empty() { Err(()) } else { Ok(is_last.then(|| std::mem::take(&mut self.begun).into())) }
    }

    pub fn has_more_than(&self, frames: u64) -> bool {
        self.frame > frames
    }

    pub fn progress(&self, stored: u64) -> Progress {
        Progress { stored, has: Position { frame: self.frame, offset: self.begun.len() }, missed: self.missed }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_within_a_large_frame_costs_a_window_and_not_the_frame() {
        let frame = Bytes::from_iter((0..200 * PIECE_BYTES).map(|at| (at / 251) as u8));
        let (mut sender, mut receiver) = (Sender::new(0, 7), Receiver::new(0));
        sender.push(frame.clone());
        let (mut sent, mut taken) = (0, None);
        while let Some(piece) = sender.next_piece().filter(|_| sent < 1000) {
            sent += 1;
            if sent % 50 != 0 {
                taken = receiver.take(piece).ok().flatten();
                sender.learn(receiver.progress(0));
            }
        }
        // Each of four losses is noticed at the next piece, and both are sent again.
        assert_eq!((sent, taken == Some(frame)), (208, true));
    }

    #[test]
    fn every_frame_arrives_once_and_in_order_through_losses_and_restarts() {
        for seed in 0..200 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let frames: Vec<Bytes> = (0..20)
                .map(|at| vec![at; rng.choice([1, 900, PIECE_BYTES, 3 * PIECE_BYTES + 7]).unwrap()].into())
                .collect();
            let restarted = |first: u64, turn| {
                let mut sender = Sender::new(first, turn);
                frames[first as usize..].iter().for_each(|frame| sender.push(frame.clone()));
                sender
            };
            let (mut sender, mut receiver, mut taken) = (restarted(0, 0), Receiver::new(0), Vec::new());
            let (mut there, mut back, mut stored) = (VecDeque::new(), VecDeque::new(), 0);
            for step in 0..5000 {
                match rng.u32(if step < 1000 { 0..100 } else { 6..100 }) {
                    0 => sender = restarted(rng.u64(..=sender.first), rng.u32(..)),
                    1 => {
                        taken.truncate(stored as usize);
                        (receiver, back) = (Receiver::new(stored), VecDeque::new());
                    }
                    2..5 => _ = there.pop_back(),
                    5 => back.clear(),
                    6..10 => there.push_back(sender.probe()),
                    10..15 => stored = taken.len() as u64,
                    15..40 => there.extend(sender.next_piece()),
                    40..70 if let Some(piece) = there.pop_front() => {
                        taken.extend(receiver.take(piece).ok().flatten());
                        back.push_back(receiver.progress(stored));
                    }
                    _ => back.pop_front().into_iter().for_each(|progress| _ = sender.learn(progress)),
                }
            }
            assert!(taken == frames && sender.is_idle(), "seed {seed}");
        }
    }
}
