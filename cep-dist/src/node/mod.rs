//! One node, as a state machine. What it does depends on its inputs and their order, and on nothing
//! else, so a host that logs them can bring it back from any crash.
//!
//! Items flow along `routes` through the shards that are `running` here, and `clocks` say how far
//! each stream has come. `deploy` makes the first placement. From then on the node `weigh`s the
//! forces at each heartbeat, and shards cross one link at a time in a `handover`, with `detours`
//! where there is no room.
//!
//! In a service, `holds` keep units where the user wants them, `gaps` are times in which a silent source is
//! not waited for, and when rules or nodes change, a new node takes over in a `succession`.

mod clocks;
mod deploy;
mod detours;
mod gaps;
mod handover;
mod holds;
mod hosting;
mod inspect;
mod routes;
mod running;
mod succession;
mod weigh;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cep_core::internal::{Entry, Place, Reported};
use cep_lang::Nanos;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::forces::Forces;
use crate::graph::{ShardId, StreamId, UnitId};
use crate::message::{Message, Operations, Reason};
use crate::{Network, NodeId};
use clocks::{Ending, Timetable};
use deploy::Deployment;
pub use gaps::Gap;
use handover::{Expected, Party};
pub use inspect::Hosted;
use routes::Route;
use running::Running;
pub use succession::{Succession, place_heirs};

/// All that can happen to a node.
#[derive(Clone, Serialize, Deserialize)]
pub enum Input {
    /// A heartbeat has passed.
    Beat,
    /// Between heartbeats: do and send all that the clocks allow.
    Pulse,
    /// The next messages on the link of this number.
    Messages(usize, Arc<[Message]>),
    /// The next entries of one of its sources, which it takes once it [`Node::is_deployed`].
    Log { source: usize, entries: Vec<Entry>, clock: Nanos, has_ended: bool },
    /// For the root: put each shard on the node given for it, or else call for offers.
    Deploy(Option<Arc<[NodeId]>>),
    /// Send some shards to a node. With `outputs`, only a copy that makes those of their streams.
    Order { shards: Vec<ShardId>, outputs: Option<Vec<StreamId>>, to: NodeId },
    /// Give away all units and take no more, or take them again.
    Close(bool),
}

/// What a node has to tell its host.
pub enum News {
    /// A match for a sink, which has had so many before.
    Matched {
        sink: usize,
        ordinal: u64,
        place: Place,
        reported: Reported,
        /// The sources that it was found without.
        without: Vec<usize>,
    },
    /// The sink has had all its matches before this time.
    Delivered {
        sink: usize,
        until: Nanos,
    },
    /// An item of this time and size was made. Of the streams that carry the same, only the first is named.
    Produced {
        stream: StreamId,
        time: Nanos,
        bytes: usize,
    },
    /// So many attempts, events or matches were given up at a limit, or came after they were waited for.
    Dropped {
        rule: usize,
        count: u64,
    },
    /// The first placement: the node of each shard.
    Placed(Arc<[NodeId]>),
    /// No node can take this unit.
    Unplaceable(UnitId),
    /// This node keeps a unit past its limits, since no node has room.
    Overfull(NodeId),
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

#[derive(Serialize, Deserialize)]
pub struct Node {
    id: NodeId,
    beats: u64,
    /// In the order of the tree's neighbours.
    links: Vec<Link>,
    /// Each stream that is made, read or passed on here. Their order does not depend on their hashes.
    routes: IndexMap<StreamId, Route, RandomState>,
    shards: BTreeMap<ShardId, Running>,
    /// The shards that have items which they can take at once.
    #[serde(skip)]
    ready: BTreeSet<ShardId>,
    deployment: Deployment,
    ending: Ending,
    is_closed: bool,
    /// Whether it begins no hand-over, since a succession is at hand.
    is_frozen: bool,
    holds: holds::Holds,
    gaps: Vec<Gap>,
    #[serde(skip)]
    news: Vec<News>,
}

#[derive(Default, Serialize, Deserialize)]
struct Link {
    peer: NodeId,
    outbox: Vec<Message>,
    /// Items wait for the next heartbeat, and all else does not.
    is_due: bool,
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
    /// The units with state that the peer knows this node to run, and those that it runs itself.
    told_hosting: BTreeSet<UnitId>,
    peer_hosting: BTreeSet<UnitId>,
    /// What this node has offered. There is one hand-over at a time on a link.
    offered: Vec<Party>,
    /// What it has accepted.
    expected: Option<Expected>,
}

impl Link {
    fn send(&mut self, message: Message) {
        self.is_due |= !matches!(message, Message::Item(..));
        self.said += u64::from(!matches!(message, Message::Clocks(_)));
        self.outbox.push(message);
    }
}

impl Node {
    pub fn new(network: &Network, id: NodeId) -> Node {
        Node {
            id,
            beats: 0,
            links: network.tree.neighbours(id).iter().map(|&peer| Link { peer, ..Link::default() }).collect(),
            routes: IndexMap::default(),
            shards: BTreeMap::new(),
            ready: BTreeSet::new(),
            deployment: Deployment::default(),
            ending: Ending::new(network, id),
            is_closed: false,
            is_frozen: false,
            holds: BTreeMap::new(),
            gaps: Vec::new(),
            news: Vec::new(),
        }
    }

    pub fn handle(&mut self, network: &Network, input: &Input) {
        match input {
            Input::Beat => self.beat(network),
            Input::Pulse => {
                self.run_all(network);
                self.tell_clocks(network, false);
            }
            Input::Messages(link, messages) => {
                self.links[*link].heard = self.beats;
                messages.iter().for_each(|message| self.receive(network, *link, message));
            }
            Input::Log { source, entries, clock, has_ended } => {
                entries.iter().for_each(|entry| self.enter(network, *source, entry));
                self.source_reached(network, *source, *clock, *has_ended);
            }
            Input::Deploy(placement) => self.deploy(network, placement.as_ref()),
            Input::Order { shards, outputs, to } => self.order(network, shards, outputs.as_deref(), *to),
            Input::Close(is_closed) => self.is_closed = *is_closed,
        }
        self.run_ready(network);
    }

    fn beat(&mut self, network: &Network) {
        self.beats += 1;
        self.await_offers(network);
        self.advance_ended_sources(network);
        self.run_all(network);
        self.routes.values_mut().for_each(|route| route.meter.tick());
        self.tell_hosting(network, 0..self.links.len());
        self.tell_clocks(network, true);
        if self.is_deployed() && !self.is_frozen {
            self.seek_goals(network);
            self.evict(network);
            self.run_errands(network);
            self.weigh_moves(network);
        }
    }

    fn receive(&mut self, network: &Network, link: usize, message: &Message) {
        if !matches!(message, Message::Item(..)) {
            // A hand-over counts on every shard having taken all that it can.
            self.run_ready(network);
        }
        match message {
            Message::Item(streams, parcel) => self.pass_on(network, Some(link), streams, parcel),
            Message::Clocks(clocks) => self.learn_clocks(network, link, clocks),
            Message::Unsubscribe(stream) => self.unsubscribe(link, *stream),
            Message::Hosting(changed) => {
                let hosting = &mut self.links[link].peer_hosting;
                *hosting = &*hosting ^ &changed.iter().copied().collect();
            }
            Message::CallForRoom => self.answer_call(network),
            Message::Room(room) => self.hear_room(network, *room),
            Message::Deploy(placement) => self.install(network, placement),
            Message::Offer(requests) => self.consider(network, link, requests),
            Message::Reply { accepted, in_return } => self.hand_over(network, link, accepted, in_return.as_ref()),
            Message::Transfer(transfers) => self.take_over(network, link, transfers),
            Message::Scout(scout) => self.guide(network, link, scout),
            Message::Ended(covered) => self.ended_below(network, *covered),
            Message::Over(covered) => self.end_all(network, *covered),
            Message::Gap(gap) => self.learn_gap(*gap, Some(link)),
        }
    }

    /// The links to its children.
    fn downlinks(&mut self, network: &Network) -> &mut [Link] {
        &mut self.links[usize::from(self.id != network.tree.root)..]
    }

    /// The messages that are due, by link.
    pub fn poll_messages(&mut self) -> impl Iterator<Item = (usize, Vec<Message>)> {
        let take = |link: &mut Link| {
            (std::mem::take(&mut link.is_due) && !link.outbox.is_empty()).then(|| std::mem::take(&mut link.outbox))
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
        self.is_closed && self.is_deployed() && self.routes.is_empty() && self.shards.is_empty()
    }
}
