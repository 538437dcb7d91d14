//! The task that carries frames to and from one neighbour.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use cep_io::connect::Health;
use cep_lang::Nanos;
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::Broker;
use super::window::{PIECE_BYTES, Piece, Progress, Receiver, Sender};
use crate::item::encode;
use crate::service::driver::{Handle, Pending, Reply};
use crate::service::machine::Entry;
use crate::service::store::{Queue, Reader};

/// That of packets, and of all that frames hold. It is a packet's first byte.
const PROTOCOL: u8 = 1;
/// How long a frame waits for word before its sender asks. Usually a heartbeat brings that word.
const PROBE: Duration = Duration::from_millis(1200);
const TICK: Duration = Duration::from_millis(300);
const SILENCE: Duration = Duration::from_secs(5);
/// So much is acknowledged without waiting for something to say. A frame counts as a kilobyte at least.
const UNTOLD_BYTES: usize = 4 * PIECE_BYTES;

#[derive(Serialize, Deserialize)]
struct Packet {
    epoch: Nanos,
    progress: Progress,
    /// Whether its sender has [urgent frames](crate::service::machine::LinkState::urgent_frames) that are not stored.
    is_urgent: bool,
    piece: Option<Piece>,
}

pub struct Link {
    pub name: String,
    pub peer: String,
    /// Unknown to a node that has not joined yet.
    pub epoch: Option<Nanos>,
    /// How many frames it had stored when this began.
    pub received: u64,
    pub queue: Arc<Queue>,
    pub driver: Handle,
    pub health: Arc<Health>,
    /// When the peer was last heard.
    pub heard: watch::Sender<Instant>,
    pub urgency: Arc<Urgency>,
}

/// What a link and its driver tell each other of urgent frames.
#[derive(Default)]
pub struct Urgency {
    /// How many of its own are.
    pub own_frames: AtomicU64,
    pub peer_has_some: AtomicBool,
}

impl Link {
    pub async fn run(mut self, broker: Arc<Broker>) {
        let (client, outward) =
            (broker.client().await, async_nats::Subject::from(format!("cep.link.{}.{}", self.peer, self.name)));
        let Ok(mut packets) = client.subscribe(format!("cep.link.{}.{}", self.name, self.peer)).await else { return };
        let ((_never_closes, is_closing), (counter, mut stored)) =
            (watch::channel(false), watch::channel(self.received));
        let (mut frames, mut ticks) = (Reader::new(&self.queue, is_closing), tokio::time::interval(TICK));
        let (mut sender, mut receiver) =
            (Sender::new(self.queue.cursor().done, fastrand::u32(..)), Receiver::new(self.received));
        // When the peer last got further, what it has not been told of, and whether much awaits storing.
        let (mut advanced, mut untold, mut owes_word) = (None::<Instant>, 0, false);
        loop {
            let (mut pieces, mut must_tell) = (Vec::new(), false);
            tokio::select! {
                packet = packets.next() => {
                    let Some(packet) = packet else { return };
                    let Some(Packet { epoch, progress, is_urgent, piece }) = self.open(&packet.payload, sender.first) else { continue };
                    self.urgency.peer_has_some.store(is_urgent, Relaxed);
                    if let count @ 1.. = sender.learn(progress) {
                        frames.finish(count, Bytes::new());
                        advanced = Some(Instant::now());
                    }
                    untold += piece.as_ref().map_or(0, |piece| piece.bytes.len().max(1024));
                    match piece.map(|piece| receiver.take(piece)) {
                        Some(Ok(Some(bytes))) => self.driver.submit(Pending::new(Entry::Frame { peer: self.peer.clone(), epoch, bytes }, Reply::Link(counter.clone()))),
                        Some(Err(())) => must_tell = true,
                        _ => {}
                    }
                    must_tell |= untold >= UNTOLD_BYTES;
                    owes_word |= must_tell;
                }
                Some((_, more)) = frames.next_bytes(), if sender.has_room() => {
                    advanced = advanced.map(|last| if sender.is_idle() { Instant::now() } else { last });
                    more.into_iter().for_each(|frame| sender.push(frame));
                }
                _ = stored.changed(), if owes_word => (must_tell, owes_word) = (true, receiver.has_more_than(*stored.borrow())),
                _ = ticks.tick() => {
                    let waited = advanced.map_or(PROBE, |last| last.elapsed());
                    pieces.extend((!sender.is_idle() && waited >= PROBE).then(|| sender.probe()));
                    if !pieces.is_empty() && self.heard.borrow().elapsed() > SILENCE && advanced.is_none_or(|_| waited > SILENCE) && self.health.problem().is_none() {
                        self.health.fail("it is silent");
                    }
                }
            }
            pieces.extend(std::iter::from_fn(|| sender.next_piece()));
            let alone = (pieces.is_empty() && must_tell).then_some(None);
            for (piece, epoch) in pieces.into_iter().map(Some).chain(alone).zip(self.epoch.into_iter().cycle()) {
                let is_urgent = sender.first < self.urgency.own_frames.load(Relaxed);
                let packet =
                    (PROTOCOL, Packet { epoch, progress: receiver.progress(*stored.borrow()), is_urgent, piece });
                untold = 0;
                _ = client.publish(outward.clone(), encode(&packet).into()).await;
            }
        }
    }

    /// A packet, if it is from the peer that this node knows. `first` is the first frame that this still has.
    fn open(&mut self, payload: &[u8], first: u64) -> Option<Packet> {
        let anew = "retire the lower node, and let it join again with an empty `state`";
        let problem = match postcard::from_bytes::<(u8, Packet)>(payload) {
            Ok((PROTOCOL, packet)) if *self.epoch.get_or_insert(packet.epoch) != packet.epoch => {
                format!("one end is from an earlier network: {anew}")
            }
            Ok((PROTOCOL, packet))
                if packet.progress.stored < first
                    || packet.progress.stored > self.queue.cursor().done + self.queue.backlog().0 =>
            {
                format!("one end has lost its state: {anew}")
            }
            Ok((PROTOCOL, packet)) => {
                self.heard.send_replace(Instant::now());
                self.health.recover();
                return Some(packet);
            }
            _ => "it runs a release that speaks another protocol".into(),
        };
        self.health.fail(problem);
        None
    }
}
