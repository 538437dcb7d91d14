//! What a transport carries. Most packets have one small frame and nothing amiss to report, and those have a short form.

use bytes::Bytes;
use cep_core::snapshot::{decode, encode};
use cep_lang::Nanos;
use serde::{Deserialize, Serialize};

use super::Mismatch;
use super::window::{Piece, Position, Progress};

/// The first byte of each form. Frames have a version of their own.
const LONG: u8 = 2;
const SHORT: u8 = 3;

/// Tells a link from an earlier one between the same nodes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Epoch {
    Whole(Nanos),
    Digest([u8; 2]),
    /// From a node that was replaced. It ends any link of an earlier epoch.
    Anew(Nanos),
}

impl Epoch {
    pub fn digest(epoch: Nanos) -> Epoch {
        Epoch::Digest((xxhash_rust::xxh3::xxh3_64(&epoch.to_le_bytes()) as u16).to_le_bytes())
    }

    pub fn is(self, epoch: Nanos) -> bool {
        [Epoch::Whole(epoch), Epoch::Anew(epoch), Epoch::digest(epoch)].contains(&self)
    }
}

/// A transport may lose, double or delay any.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Packet {
    pub(super) epoch: Epoch,
    pub(super) progress: Progress,
    /// Whether its sender has [urgent frames](crate::format::checkpoint::Peer::urgent_frames) that are not stored.
    pub(super) is_urgent: bool,
    /// Whether its sender has found that the receiver has forgotten frames.
    pub(super) is_refusal: bool,
    pub(super) piece: Option<Piece>,
}

impl Packet {
    /// As it is sent.
    pub fn encode(&self) -> Vec<u8> {
        if let Packet {
            epoch: Epoch::Digest(digest),
            progress,
            is_urgent: false,
            is_refusal: false,
            piece: Some(piece),
        } = self
            && let Piece { turn, at: Position { frame, offset: 0 }, is_last: true, bytes } = piece
            && *progress == Progress::at_rest(progress.stored)
        {
            return [&encode(&(SHORT, digest, progress.stored, *turn as u8, frame))[..], bytes].concat();
        }
        encode(&(LONG, self))
    }

    /// The reverse, but for the higher bytes of a whole frame's turn.
    pub fn decode(bytes: &[u8]) -> Result<Packet, Mismatch> {
        let short = |bytes| {
            let ((digest, stored, turn, frame), rest): ((_, _, u8, _), _) = postcard::take_from_bytes(bytes).ok()?;
            let (at, bytes) = (Position { frame, offset: 0 }, Bytes::copy_from_slice(rest));
            let piece = Some(Piece { turn: turn.into(), at, is_last: true, bytes });
            Some(Packet {
                epoch: Epoch::Digest(digest),
                progress: Progress::at_rest(stored),
                is_urgent: false,
                is_refusal: false,
                piece,
            })
        };
        match bytes {
            [LONG, rest @ ..] => decode(rest),
            [SHORT, rest @ ..] => short(rest),
            _ => None,
        }
        .ok_or(Mismatch::Protocol)
    }

    /// How many bytes of a frame it has.
    pub(crate) fn payload(&self) -> usize {
        self.piece.as_ref().map_or(0, |piece| piece.bytes.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_on_a_link_at_rest_takes_eight_more_bytes() {
        let piece = Piece { turn: 7, at: Position { frame: 9000, offset: 0 }, is_last: true, bytes: "frame".into() };
        let (epoch, progress) = (Epoch::digest(1 << 60), Progress::at_rest(8000));
        let packet = Packet { epoch, progress, is_urgent: false, is_refusal: false, piece: Some(piece) };
        assert_eq!(packet.encode().len(), 8 + 5);
        for packet in [Packet { is_urgent: true, ..packet.clone() }, packet] {
            assert_eq!(Packet::decode(&packet.encode()).unwrap(), packet);
        }
    }
}
