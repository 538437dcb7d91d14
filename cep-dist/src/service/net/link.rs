//! The task that carries a link's packets through the broker.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use async_nats::Client;
use bytes::Bytes;
use cep_connect::Health;
use cep_lang::{Nanos, SECOND};
use cep_node::format::journal::{Entry, Frame, Relink};
use cep_node::link::{Link, Mismatch, Packet};
use futures::StreamExt;
use tokio::sync::watch;

use crate::service::store::{Queue, Reader};

/// How long a frame waits for word before its sender asks. Usually a heartbeat brings that word.
const PROBE: Nanos = SECOND * 6 / 5;
const TICK: Duration = Duration::from_millis(300);
const SILENCE: Duration = Duration::from_secs(5);

pub struct LinkTask {
    pub name: String,
    pub peer: String,
    /// Unknown to a node that has not joined yet.
    pub epoch: Option<Nanos>,
    /// Whether this node was replaced, so that the peer must give up the link that they had.
    pub is_anew: bool,
    /// How many frames it had stored when this began.
    pub received: u64,
    pub queue: Arc<Queue>,
    pub health: Arc<Health>,
    /// When the peer was last heard.
    pub heard: watch::Sender<Instant>,
    /// What came of its last packet, unless there has been none.
    pub verdict: watch::Sender<Option<Result<(), Mismatch>>>,
    pub urgency: Arc<Urgency>,
}

/// What a link and its driver tell each other of urgent frames.
#[derive(Default)]
pub struct Urgency {
    /// How many of its own are.
    pub own_frames: AtomicU64,
    pub peer_has_some: AtomicBool,
}

impl LinkTask {
    /// `submit` has an entry stored, and the counter raised after that.
    pub async fn run(self, client: &Client, submit: impl Fn(Entry, Option<watch::Sender<u64>>)) {
        let outward = async_nats::Subject::from(format!("cep.link.{}.{}", self.peer, self.name));
        let Ok(mut packets) = client.subscribe(format!("cep.link.{}.{}", self.name, self.peer)).await else { return };
        let ((_never_closes, is_closing), (counter, mut stored)) =
            (watch::channel(false), watch::channel(self.received));
        let (mut frames, mut ticks) = (Reader::new(&self.queue, is_closing), tokio::time::interval(TICK));
        let (mut link, began) =
            (Link::new(self.epoch, self.queue.cursor().done, self.received, fastrand::u32(..)), Instant::now());
        link.is_anew = self.is_anew;
        let now = || began.elapsed().as_nanos() as Nanos;
        loop {
            tokio::select! {
                packet = packets.next() => {
                    let Some(packet) = packet else { return };
                    let made = self.queue.cursor().done + self.queue.backlog().0;
                    let arrival = Packet::decode(&packet.payload).and_then(|packet| link.receive(now(), packet, made));
                    let verdict = Some(arrival.as_ref().map(drop).map_err(|mismatch| *mismatch));
                    if self.verdict.send_replace(verdict) != verdict
                        && let Err(Mismatch::Replaced(epoch)) = arrival
                    {
                        submit(Entry::Relink(Relink { peer: self.peer.clone(), epoch }), None);
                    }
                    let Ok(arrival) = arrival.inspect_err(|mismatch| self.health.fail(mismatch)) else { continue };
                    self.heard.send_replace(Instant::now());
                    self.health.recover();
                    self.urgency.peer_has_some.store(arrival.is_urgent, Relaxed);
                    if arrival.acknowledged > 0 {
                        frames.finish(arrival.acknowledged, Bytes::new());
                    }
                    if let Some((epoch, bytes)) = arrival.frame {
                        submit(Entry::Frame(Frame { peer: self.peer.clone(), epoch, bytes }), Some(counter.clone()));
                    }
                }
                Some((_, more)) = frames.next_bytes(), if link.has_room() => {
                    more.into_iter().for_each(|frame| link.push(now(), frame));
                }
                _ = stored.changed() => link.stored(*stored.borrow()),
                _ = ticks.tick() => {
                    let is_stuck = link.probe(now(), PROBE).is_some_and(|waited| waited > SILENCE.as_nanos() as Nanos);
                    if is_stuck && self.heard.borrow().elapsed() > SILENCE && self.health.problem().is_none() {
                        self.health.fail("it is silent");
                    }
                }
            }
            while let Some(packet) = link.poll_packet(self.urgency.own_frames.load(Relaxed)) {
                _ = client.publish(outward.clone(), packet.encode().into()).await;
            }
        }
    }
}
