//! The shards of one node and the streams through it. What it does depends on its inputs and their order, and on
//! nothing else, so a host that logs them can bring it back from any crash.
//!
//! Rows flow along `routes` through each `shard` that runs here, which is `keyed` or a `sink`, on a `schedule` and within one `budget`.
//! `watermarks` say how far each stream has come, as often as a neighbour is `awaiting` them, and the `pace` how far each shard may go.
//! The node `weigh`s the forces at each heartbeat, with its `strain` and rules' `latency` goals, and shards cross one link at a time in a
//! `handover`, with `detours` where there is no room. `holds` keep units where the user wants them, and `gaps` are
//! times in which a silent source is not waited for. When the deployment changes, a new node takes over the state
//! (`reconfigure`), in its `stored` form. So it does in `mending` the network, after a node was replaced. A change may
//! go on in the `absence` of a site.

mod absence;
mod awaiting;
mod budget;
mod detours;
mod gaps;
mod handover;
mod holds;
mod hosting;
mod inbox;
mod inspect;
mod keyed;
mod latency;
mod mending;
mod pace;
mod reconfigure;
mod routes;
mod schedule;
mod shard;
mod sink;
mod stored;
mod strain;
mod watermarks;
mod weigh;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cep_core::exec::repair::{Delivery, Shelf};
use cep_core::place::Watermark;
use cep_lang::Nanos;
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::format::checkpoint::{Ending, Party, Strain};
use crate::format::frame::{Gap, Message};
use crate::graph::{ShardId, StreamId, UnitId};
use crate::stream::wire::{self, Streams};
use crate::stream::{Body, Chunk, Item, Usage};
use crate::{Forces, Network, NodeId, Operations, Reason};
use handover::Expected;
pub use inspect::Hosted;
use routes::Route;
use shard::Running;
use watermarks::Timetable;

/// What a node has to tell its host.
pub enum News {
    /// A match or a withdrawal for a sink, which has had so many before.
    Matched {
        sink: usize,
        ordinal: u64,
        delivery: Delivery,
    },
    /// The sink has had all its matches before this time.
    Delivered {
        sink: usize,
        until: Nanos,
    },
    /// Rows of this size were made. Of the streams that carry the same, only the first is named.
    Produced {
        stream: StreamId,
        chunk: Chunk,
        bytes: usize,
    },
    /// Rows were put on a link.
    Sent {
        link: usize,
        streams: Streams,
        chunk: Chunk,
    },
    /// A rule found so many matches. It gave up so many keys, matches or events at a limit, or because they were
    /// beyond repair.
    Counted {
        rule: usize,
        matches: u64,
        dropped: u64,
    },
    /// This node keeps a unit past its limits, since no node has room.
    Overfull,
    /// Something that a neighbour sent, or that was stored, cannot be read or applied.
    SetAside(String),
    Moved(Move),
}

/// Some shards crossed a link.
#[derive(Clone, Debug)]
pub struct Move {
    /// The node that they left.
    pub from: NodeId,
    /// The node that they reached.
    pub to: NodeId,
    /// The shards, each with the forwarding force on it.
    pub shards: Vec<(ShardId, f32)>,
    /// Those of them that were copied, and so also stayed.
    pub copied: Vec<ShardId>,
    /// The size of their state.
    pub bytes: usize,
    /// What it amounts to.
    pub operations: Operations,
    /// The forces on all of them together.
    pub forces: Forces,
    /// Why.
    pub reason: Reason,
}

pub struct Node {
    pub id: NodeId,
    beats: u64,
    /// In the order of the tree's neighbours.
    links: Vec<Link>,
    /// Each stream that is made, read or passed on here. Their order does not depend on their hashes.
    routes: IndexMap<StreamId, Route, RandomState>,
    shards: BTreeMap<ShardId, Running>,
    /// The shards that have rows which they can take at once.
    ready: BTreeSet<ShardId>,
    ending: Ending,
    pub is_closed: bool,
    /// Whether it begins no hand-over, since a change is at hand.
    pub is_frozen: bool,
    holds: holds::Holds,
    gaps: Vec<Gap>,
    /// By rule, the time up to which its input may lack events.
    losses: BTreeMap<usize, Nanos>,
    /// How many bytes its shards' state may take just now, and how many it does.
    pub max_state: usize,
    state_bytes: usize,
    usage: Usage,
    /// How much of the disk histories may take, and how much those of its shards may just now.
    pub disk_bytes: usize,
    max_history: usize,
    shelf: Option<Arc<dyn Shelf>>,
    /// The shards that take the rows of the past.
    primed: BTreeSet<ShardId>,
    /// By shard and stream, the inputs that are left out while a site is absent, and those whose past is taken now.
    pub lacking: absence::Lacks,
    owed: absence::Lacks,
    /// When it last knew of a link that was severed.
    severed_at: Option<Nanos>,
    /// The wall clock, and for how long the node has run.
    now: Nanos,
    uptime: Nanos,
    /// The uptime at which the rests after all its repairs are over.
    repairs_at: Nanos,
    /// Whether it repairs at once, and so has told all that follows from its rows when it has had a pulse.
    pub never_rests: bool,
    /// Whether the batch in hand is one of format 1.
    pub is_in_format_1: bool,
    /// A watermark that no shard may pass just now.
    pub lockstep: Option<Watermark>,
    strain: Strain,
    /// By node, how long a message takes to its parent. They are measured only if some rule has a latency goal.
    delays: BTreeMap<u32, Nanos>,
    /// The host's clock, and by shard the time on it that the host has yet to take. No decision reads either.
    pub stopwatch: Option<fn() -> Nanos>,
    pub spent: BTreeMap<ShardId, Nanos>,
    news: Vec<News>,
}

#[derive(Default)]
struct Link {
    peer: NodeId,
    outbox: Vec<Message>,
    /// Rows wait for the next pulse or, unless some are pressing, for the next heartbeat. All else does not wait.
    is_due: bool,
    is_pressing: bool,
    /// How often it has had more to say than that it is there.
    said: u64,
    /// Whether the peer is gone for good.
    is_abandoned: bool,
    /// The heartbeat in which the peer was last heard.
    heard: u64,
    /// The heartbeat in which its forces were last weighed, and for how many nothing has come of that.
    weighed: u64,
    calm: u64,
    told: Timetable,
    learnt: Timetable,
    /// The last time, in grains, that the peer knows this node to wait for, and the one that it waits for itself.
    asked: Option<i64>,
    peer_awaits: Option<i64>,
    /// The units with state that the peer knows this node to run, and those that it runs itself.
    told_hosting: BTreeSet<UnitId>,
    peer_hosting: BTreeSet<UnitId>,
    /// What this node has offered. There is one hand-over at a time on a link.
    offered: Vec<Party>,
    /// What it has accepted.
    expected: Option<Expected>,
    /// Present if the peer runs an earlier deployment. The timetables are then in its terms.
    interpreter: Option<absence::Interpreter>,
    /// The last [`Message::Severed`] to the peer, and from it.
    told_severed: bool,
    peer_severed: bool,
}

impl Link {
    fn send(&mut self, message: Message) {
        self.is_due = true;
        self.said += u64::from(!matches!(message, Message::Watermarks(_) | Message::Await(_)));
        self.outbox.push(message);
    }

    fn send_rows(&mut self, network: &Network, streams: &[StreamId], chunk: &Chunk) {
        let rule = network.graph.maker(streams[0]).and_then(|maker| network.graph.unit_of(maker).rule());
        let can_wait = |item: &Item| match (&item.body, rule) {
            (Body::Passed(all), Some(rule)) => all.iter().all(|it| it.can_wait(&network.graph.program, rule)),
            _ => false,
        };
        self.is_pressing |= chunk.items().next().is_none() || !chunk.items().all(can_wait);
        self.said += 1;
        if !matches!(self.outbox.last(), Some(Message::Items(_))) {
            self.outbox.push(Message::Items(Vec::new()));
        }
        if let Some(Message::Items(bytes)) = self.outbox.last_mut() {
            wire::encode(&network.graph, streams, chunk, bytes);
        }
    }
}

impl Node {
    /// One without shards or streams.
    fn empty(network: &Network, id: NodeId, shelf: Option<Arc<dyn Shelf>>) -> Node {
        Node {
            id,
            beats: 0,
            links: network.tree.neighbours(id).iter().map(|&peer| Link { peer, ..Link::default() }).collect(),
            routes: IndexMap::default(),
            shards: BTreeMap::new(),
            ready: BTreeSet::new(),
            ending: watermarks::ending(network, id),
            is_closed: false,
            is_frozen: false,
            holds: BTreeMap::new(),
            gaps: Vec::new(),
            losses: BTreeMap::new(),
            max_state: network.terms.max_state,
            state_bytes: 0,
            usage: Usage::default(),
            disk_bytes: usize::MAX,
            max_history: usize::MAX,
            shelf,
            primed: BTreeSet::new(),
            lacking: BTreeMap::new(),
            owed: BTreeMap::new(),
            severed_at: None,
            now: 0,
            uptime: 0,
            repairs_at: 0,
            never_rests: false,
            is_in_format_1: false,
            lockstep: None,
            strain: Strain::default(),
            delays: BTreeMap::new(),
            stopwatch: None,
            spent: BTreeMap::new(),
            news: Vec::new(),
        }
    }

    /// Between heartbeats: does and sends all that the watermarks allow.
    pub fn pulse(&mut self, network: &Network) {
        // A node that has said that it is at rest must have nothing left to do at its next heartbeat.
        self.is_frozen.then(|| self.advance_ended_sources(network));
        self.run_all(network);
        self.ask_for_watermarks(network);
        self.tell_watermarks(network, false);
    }

    /// A heartbeat has passed.
    pub fn beat(&mut self, network: &Network) {
        self.beats += 1;
        self.advance_ended_sources(network);
        self.run_all(network);
        self.routes.values_mut().for_each(|route| route.meter.tick());
        if self.links.is_empty() {
            return;
        }
        self.tell_hosting(network, 0..self.links.len());
        self.tell_deliveries();
        self.ask_for_watermarks(network);
        self.tell_watermarks(network, true);
        if !self.is_frozen {
            self.tell_severed();
            self.ping(network);
            self.seek_goals(network);
            self.turn_back(network);
            self.evict(network);
            self.run_errands(network);
            self.weigh_moves(network);
        }
    }

    /// Takes the next message on a link.
    pub fn receive(&mut self, network: &Network, link: usize, message: Message) {
        self.links[link].heard = self.beats;
        let Some(message) = self.links[link].understand(message) else { return };
        match message {
            Message::Items(bytes) => match wire::decode(&network.graph, &self.usage, &bytes) {
                Some(chunks) => {
                    chunks.iter().for_each(|(streams, chunk)| self.pass_on(network, Some(link), streams, chunk))
                }
                None => self.news.push(News::SetAside(format!("some events from `{}`", network.peer(self.id, link)))),
            },
            Message::Watermarks(watermarks) => self.learn_watermarks(network, link, &watermarks),
            Message::Await(ahead) => {
                self.links[link].peer_awaits = Some(self.links[link].learnt.reached.wrapping_add(ahead))
            }
            Message::Unsubscribe(stream) => self.unsubscribe(link, stream),
            Message::Hosting(changed) => {
                let hosting = &mut self.links[link].peer_hosting;
                *hosting = &*hosting ^ &changed.all.iter().map(|&unit| unit as UnitId).collect();
            }
            Message::Offer(offer) => self.consider(network, link, &offer.requests),
            Message::Reply(reply) => self.hand_over(network, link, &reply.accepted, reply.in_return.as_ref()),
            Message::Transfer(transfers) => self.take_over(network, link, &transfers),
            Message::Scout(scout) => self.guide(network, link, scout),
            Message::Ended(covered) => self.ended_below(network, covered),
            Message::Over(covered) => self.end_all(network, covered),
            Message::Gap(gap) => self.learn_gap(gap, Some(link)),
            Message::Loss(loss) => self.learn_loss(network, loss, Some(link)),
            Message::Ping(sent) => self.links[link].send(Message::Pong(sent)),
            Message::Pong(sent) => self.measure_delay(network, sent),
            Message::Delay(delay) => self.learn_delay(delay, Some(link)),
            Message::Severed(is_severed) => self.links[link].peer_severed = is_severed,
            // The rest is for the machine.
            _ => {}
        }
        // A hand-over counts on every shard having taken all that it can.
        self.run_ready(network);
    }

    /// The links to its children.
    fn downlinks(&mut self, network: &Network) -> &mut [Link] {
        &mut self.links[usize::from(self.id != network.tree.root)..]
    }

    /// Sends a message to all neighbours but one.
    fn flood(&mut self, message: &Message, but: Option<usize>) {
        self.links
            .iter_mut()
            .enumerate()
            .filter(|(link, _)| Some(*link) != but)
            .for_each(|(_, link)| link.send(message.clone()));
    }

    /// The messages that are due, by link.
    pub fn poll_messages(&mut self) -> impl Iterator<Item = (usize, Vec<Message>)> {
        let take = |link: &mut Link| {
            link.is_pressing &= !link.is_due;
            (std::mem::take(&mut link.is_due) && !link.outbox.is_empty()).then(|| link.take_outbox())
        };
        self.links.iter_mut().enumerate().filter_map(move |(number, link)| Some((number, take(link)?)))
    }

    pub fn poll_news(&mut self) -> Vec<News> {
        std::mem::take(&mut self.news)
    }

    /// The shards that it runs, each with the streams that it makes here.
    pub fn shards(&self) -> impl Iterator<Item = (ShardId, &[StreamId])> {
        self.shards.iter().map(|(&shard, running)| (shard, &running.outputs[..]))
    }

    /// Whether it is closed, and no stream or shard has need of it.
    pub fn is_dispensable(&self) -> bool {
        self.is_closed && self.routes.is_empty() && self.shards.is_empty()
    }
}
