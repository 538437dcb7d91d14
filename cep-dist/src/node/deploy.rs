//! The first placement. The root calls for room, and gives each rule to the best node that offers enough.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::routes::Route;
use super::running::{Running, State};
use super::{News, Node};
use crate::graph::{Origin, ShardId, UnitId, Work};
use crate::message::{Message, Room};
use crate::{Network, NodeId};

/// How many heartbeats the root waits for nodes that it can do without.
const PATIENCE: u64 = 3;

#[derive(Default, Serialize, Deserialize)]
pub enum Deployment {
    #[default]
    Awaited,
    /// The root has called, in this heartbeat, and these nodes have offered room for so many units.
    Called(u64, BTreeMap<NodeId, usize>),
    Done,
}

impl Node {
    pub fn is_deployed(&self) -> bool {
        matches!(self.deployment, Deployment::Done)
    }

    pub(super) fn deploy(&mut self, network: &Network, placement: Option<&Arc<[NodeId]>>) {
        let Some(placement) = placement else {
            self.deployment = Deployment::Called(self.beats, BTreeMap::new());
            return self.answer_call(network);
        };
        let node = |(shard, &given): (usize, &NodeId)| network.graph.shard(shard as ShardId).pin.unwrap_or(given);
        let placement: Arc<[_]> = placement.iter().enumerate().map(node).collect();
        self.news.push(News::Placed(Arc::clone(&placement)));
        self.install(network, &placement);
    }

    pub(super) fn answer_call(&mut self, network: &Network) {
        self.downlinks(network).iter_mut().for_each(|link| link.send(Message::CallForRoom));
        let units = if self.is_closed { 0 } else { network.tree.sites[self.id].capacity.unwrap_or(usize::MAX) };
        self.hear_room(network, Room { node: self.id, units });
    }

    pub(super) fn hear_room(&mut self, network: &Network, room: Room) {
        match &mut self.deployment {
            Deployment::Called(_, offers) => _ = offers.insert(room.node, room.units),
            Deployment::Awaited => self.links[0].send(Message::Room(room)),
            Deployment::Done => {}
        }
        if matches!(&self.deployment, Deployment::Called(_, offers) if offers.len() == network.tree.sites.len()) {
            self.await_offers(network);
        }
    }

    pub(super) fn await_offers(&mut self, network: &Network) {
        let Deployment::Called(since, offers) = &self.deployment else { return };
        let is_complete = offers.len() == network.tree.sites.len();
        if is_complete || self.beats > since + PATIENCE {
            match award(network, offers.clone()) {
                Ok(placement) => self.deploy(network, Some(&placement)),
                Err(unit) if is_complete => self.news.push(News::Unplaceable(unit)),
                Err(_) => {}
            }
        }
    }

    pub(super) fn install(&mut self, network: &Network, placement: &Arc<[NodeId]>) {
        self.downlinks(network).iter_mut().for_each(|link| link.send(Message::Deploy(Arc::clone(placement))));
        self.take_up(network, placement);
    }

    /// Takes up the shards that are to begin here, and the streams whose way leads through here.
    pub(super) fn take_up(&mut self, network: &Network, placement: &[NodeId]) {
        let (graph, id) = (&network.graph, self.id);
        self.deployment = Deployment::Done;
        for (shard, described) in graph.shards.iter().enumerate().filter(|(shard, _)| placement[*shard] == id) {
            self.shards.insert(
                shard as ShardId,
                Running::new(State::new(&graph.units[described.unit].work), described.outputs.clone()),
            );
        }
        for (number, stream) in graph.streams.iter().enumerate() {
            let maker = match stream.origin {
                Origin::Source(source) => network.sources[source].node,
                Origin::Shard(shard) => placement[shard as usize],
            };
            let mut route = Route::new(network.tree.link_towards(id, maker));
            for &reader in &stream.readers {
                match network.tree.link_towards(id, placement[reader as usize]) {
                    Some(link) => route.send_to(link),
                    None => route.readers.push(reader),
                }
            }
            if maker == id || route.is_wanted() {
                self.routes.insert(number as u32, route);
            }
        }
    }
}

/// The node of each shard, or a unit that fits nowhere. Nothing is known of rates yet, so a node is
/// the better the nearer it is to a rule's sources and, half as much, to its sinks.
pub fn award(network: &Network, mut room: BTreeMap<NodeId, usize>) -> Result<Arc<[NodeId]>, UnitId> {
    let graph = &network.graph;
    let shards_of = graph.shards_by_unit();
    let mut nodes: Vec<Option<NodeId>> = graph.units.iter().map(|unit| unit.pin).collect();
    let mut rules: Vec<_> =
        (0..graph.units.len()).filter(|&unit| matches!(graph.units[unit].work, Work::Rule { .. })).collect();
    for pin in rules.iter().filter_map(|&rule| graph.units[rule].pin) {
        room.entry(pin).and_modify(|room| *room = room.saturating_sub(1));
    }
    // Those that can go anywhere must not take the room of those that can't.
    rules.sort_by_cached_key(|&rule| room.keys().filter(|&&node| network.suits(node, &graph.units[rule])).count());
    for rule in rules {
        let (mut parts, mut ends, mut waiting) = (vec![rule], Vec::new(), shards_of[rule].clone());
        let sinks = waiting
            .iter()
            .flat_map(|&shard| &graph.shard(shard).outputs)
            .flat_map(|&stream| &graph.stream(stream).readers);
        ends.extend(sinks.filter_map(|&reader| Some((graph.unit_of(reader).pin?, 0.5 / shards_of[rule].len() as f64))));
        while let Some(shard) = waiting.pop() {
            for stream in graph.inputs(shard) {
                match graph.stream(stream).origin {
                    Origin::Source(source) => ends.push((network.sources[source].node, 1.0)),
                    Origin::Shard(feeder) if matches!(graph.unit_of(feeder).work, Work::Rule { .. }) => {
                        ends.extend(nodes[graph.shard(feeder).unit].map(|node| (node, 1.0)))
                    }
                    Origin::Shard(feeder) => {
                        parts.push(graph.shard(feeder).unit);
                        waiting.push(feeder);
                    }
                }
            }
        }
        let node = match graph.units[rule].pin {
            Some(pin) => pin,
            None => {
                let costs = network.tree.costs_of_gathering(&ends);
                let fitting =
                    room.iter_mut().filter(|(node, room)| **room > 0 && network.suits(**node, &graph.units[rule]));
                let (&node, room) =
                    fitting.min_by(|(one, _), (other, _)| costs[**one].total_cmp(&costs[**other])).ok_or(rule)?;
                *room -= 1;
                node
            }
        };
        // Beside their rule, its parts need no room of their own. The forces take them further.
        parts.into_iter().for_each(|part| _ = nodes[part].get_or_insert(node));
    }
    Ok(graph.shards.iter().map(|shard| shard.pin.or(nodes[shard.unit]).unwrap_or(network.tree.root)).collect())
}
