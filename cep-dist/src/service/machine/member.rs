//! A node of a network, with its sources' sequencers and what it says to its neighbours.

use std::collections::{BTreeMap, BTreeSet};

use cep_core::internal::{Sequencer, match_of};
use cep_lang::{Nanos, Value};
use serde::{Deserialize, Serialize};

use super::agreement::{Agreement, Echo, Wave};
use super::change::Commit;
use super::{Engine, Machine, Order, remember};
use crate::graph::Origin;
use crate::item::encode;
use crate::message::Message;
use crate::node::{Input, News, Node};
use crate::service::Error;
use crate::service::setup::{GRAIN, Revision, Setup};
use crate::service::status::MoveStatus;
use crate::{Move, Network, NodeId, Reason};

const MOVES_KEPT: usize = 20;

/// A frame is a list of these.
#[derive(Serialize, Deserialize)]
pub enum Word {
    /// From the node of this generation. One that has been succeeded has only heartbeats left to say.
    Node(u64, Vec<Message>),
    Order(Nanos, Order),
    /// These two are on their way to the root.
    Propose(Box<Revision>),
    Retire(BTreeSet<String>),
    Wave(Wave),
    Echo(u64, Echo),
    Commit(Box<Commit>),
}

#[derive(Serialize, Deserialize)]
pub struct Member {
    pub id: NodeId,
    pub node: Node,
    /// By source.
    pub sequencers: BTreeMap<usize, Sequencer>,
    pub agreement: Agreement,
}

/// What is known of the link to a neighbour.
#[derive(Default, Serialize, Deserialize)]
pub struct LinkState {
    /// When the lower node joined. It tells that node from an earlier one of the same name.
    pub epoch: Nanos,
    pub queue: String,
    pub frames_received: u64,
    pub frames_sent: u64,
    /// How many of those the neighbour must take even if it is full. The last is part of a change, which may be what
    /// does away with the sink or the node that is at fault.
    pub urgent_frames: u64,
    pub bytes_received: u64,
    pub bytes_sent: u64,
    /// Whether the neighbour has only to hear that it has left.
    pub has_left: bool,
}

impl LinkState {
    /// A node has one link to its parent for as long as it has its state.
    pub const UPLINK: &str = "uplink";
}

impl Member {
    pub fn link_to(&self, network: &Network, peer: &str) -> Option<usize> {
        network.tree.neighbours(self.id).iter().position(|&node| network.tree.sites[node].name == peer)
    }

    /// Gives the node the events of a source that are in order.
    pub(super) fn release(&mut self, network: &Network, source: usize) {
        let mut entries = Vec::new();
        let Some(clock) = self.sequencers.get_mut(&source).map(|sequencer| sequencer.release(&mut entries)) else {
            return;
        };
        // Copies of a shard must come to the same time, and one of them may be told it over a link.
        let clock = clock.div_euclid(GRAIN).saturating_mul(GRAIN);
        self.node.handle(network, &Input::Log { source, entries, clock, has_ended: false });
    }
}

impl Machine {
    /// Lets its member do something, if it has one, and deals with what comes of that.
    pub(super) fn with_member<T>(&mut self, work: impl FnOnce(&mut Member, &Network) -> T) -> Option<T> {
        let setup = self.setup.clone()?;
        let (Engine::Member(member), Some(network)) = (&mut self.engine, &setup.network) else { return None };
        let outcome = work(member, network);
        for (link, messages) in member.node.poll_messages() {
            let peer = &network.tree.sites[network.tree.neighbours(member.id)[link]].name;
            self.words.entry(peer.clone()).or_default().push(Word::Node(self.kept.change.generation, messages));
        }
        let (news, upwards) =
            (member.node.poll_news(), std::iter::successors(Some(member.id), |&node| network.tree.sites[node].parent));
        self.note(&setup, network, upwards.count() as u64 - 1, news);
        Some(outcome)
    }

    /// `depth` is how many links lie between this node and the root.
    pub(super) fn note(&mut self, setup: &Setup, network: &Network, depth: u64, news: Vec<News>) {
        for news in news {
            match news {
                News::Matched { sink, reported, without, .. } => {
                    self.deliver(setup, &match_of(&setup.program, reported), &without, Some(sink))
                }
                News::Produced { stream, bytes, .. }
                    if matches!(network.graph.stream(stream).origin, Origin::Source(_)) =>
                {
                    self.kept.central_bytes += depth * bytes as u64
                }
                News::Dropped { rule, count } => {
                    self.kept.rules.entry(setup.program.plan.rules[rule].name.to_string()).or_default().dropped += count
                }
                News::Overfull(_) => {
                    self.effects.warnings.push("this node keeps a unit past its limits, since no node has room".into())
                }
                News::Moved(moved) => self.note_move(network, &moved),
                _ => {}
            }
        }
    }

    fn note_move(&mut self, network: &Network, moved: &Move) {
        let (name, operations) = (|node: NodeId| network.tree.sites[node].name.clone(), moved.operations);
        let mut units: Vec<_> =
            moved.shards.iter().map(|(shard, _)| network.graph.unit_of(*shard).name.clone()).collect();
        units.dedup();
        let named = [
            ("migrate", true),
            ("replicate", operations.replicate),
            ("decompose", operations.decompose),
            ("recombine", operations.recombine),
        ];
        let reason = match moved.reason {
            Reason::Pulled => "pulled",
            Reason::Swapped => "swapped",
            Reason::Passing => "passing",
            Reason::Evicted => "evicted",
            Reason::Ordered => "ordered",
        };
        let status = MoveStatus {
            time: Value::Time(self.kept.now).to_string(),
            units,
            from: name(moved.from),
            to: name(moved.to),
            operations: named.into_iter().filter(|(_, is_so)| *is_so).map(|(name, _)| name.into()).collect(),
            reason: reason.into(),
            state_bytes: moved.bytes,
        };
        self.kept.moves_made += 1;
        remember(&mut self.kept.moves, MOVES_KEPT, status.clone());
        self.effects.moved.push(status);
    }

    pub(super) fn hear(&mut self, peer: &str, epoch: Nanos, frame: &[u8]) -> Result<(), Error> {
        if self.setup.is_none() {
            self.kept.links.entry(peer.into()).or_insert(LinkState {
                epoch,
                queue: LinkState::UPLINK.into(),
                ..LinkState::default()
            });
        }
        let Some(link) = self.kept.links.get_mut(peer).filter(|link| link.epoch == epoch) else { return Ok(()) };
        link.frames_received += 1;
        link.bytes_received += frame.len() as u64;
        if link.has_left || matches!(&self.engine, Engine::Member(member) if member.agreement.gone.contains(peer)) {
            return Ok(());
        }
        let words: Vec<Word> =
            postcard::from_bytes(frame).map_err(|_| Error::State(format!("what `{peer}` has sent cannot be read")))?;
        for word in words {
            match word {
                Word::Node(generation, messages) if generation == self.kept.change.generation => {
                    self.with_member(|member, network| {
                        let link = member.link_to(network, peer)?;
                        member.node.handle(network, &Input::Messages(link, messages.into()));
                        Some(())
                    });
                }
                Word::Node(..) => {}
                Word::Order(given, order) => self.obey(given, order, Some(peer)),
                Word::Propose(revision) => self.propose(*revision)?,
                Word::Retire(nodes) => self.retire(nodes)?,
                Word::Wave(wave) => self.spread(wave)?,
                Word::Echo(number, echo) => self.gather(peer, number, echo)?,
                Word::Commit(commit) => self.succeed(&commit)?,
            }
        }
        Ok(())
    }

    pub(super) fn say(&mut self, peer: &str, word: Word) {
        self.words.entry(peer.into()).or_default().push(word);
    }

    pub(super) fn send_words(&mut self) {
        for (peer, words) in std::mem::take(&mut self.words) {
            let Some(link) = self.kept.links.get_mut(&peer) else { continue };
            let frame = encode(&words);
            link.frames_sent += 1;
            link.bytes_sent += frame.len() as u64;
            if words.iter().any(|word| !matches!(word, Word::Node(..) | Word::Order(..))) {
                link.urgent_frames = link.frames_sent;
            }
            self.effects.queued.entry(link.queue.clone()).or_default().push(frame.into());
        }
    }
}
