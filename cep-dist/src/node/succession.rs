//! From one network to the next, when rules, sources, sinks or nodes change.
//!
//! All nodes freeze, and wait until nothing is under way on any link. Then each makes way for a node of the new
//! network, in which a shard that does the same work as an old one takes up its state where that is.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use cep_core::internal::Place;
use serde::{Deserialize, Serialize};

use super::deploy::award;
use super::running::{State, matched, sightings};
use super::{Gap, News, Node};
use crate::graph::{Graph, ShardId, UnitId, Work};
use crate::item::{Body, Item, Parcel, encode};
use crate::{Network, NodeId};

/// What all nodes must know alike to take over.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Succession {
    /// The first node of each new shard.
    pub placement: Vec<NodeId>,
    /// By new source, the first place after all the events that it has had.
    pub marks: Vec<Option<Place>>,
    /// The old shards of the nodes that leave, with their state.
    pub estate: Vec<(ShardId, Bytes)>,
}

/// The first node of each shard of `new`, given where those of an old network are; or a unit that fits nowhere.
pub fn place_heirs(new: &Network, old: Option<(&Network, &[(ShardId, NodeId)])>) -> Result<Vec<NodeId>, UnitId> {
    let room = new.tree.sites.iter().map(|site| site.capacity.unwrap_or(usize::MAX)).enumerate().collect();
    let mut placement = award(new, room)?.to_vec();
    let Some((old, held)) = old else { return Ok(placement) };
    let (identities, heirs): (_, HashMap<_, _>) = (old.identities(), new.identities().into_iter().zip(0..).collect());
    for &(shard, node) in held {
        let mut upwards = std::iter::successors(Some(node), |&node| old.tree.sites[node].parent);
        let staying = upwards.find_map(|node| new.tree.find(&old.tree.sites[node].name));
        if let Some((&heir, node)) = heirs.get(&identities[shard as usize]).zip(staying) {
            placement[heir] = node;
        }
    }
    Ok(placement)
}

/// Where a shard that is new begins. It cannot have the events that its sources have had, and must not take what is
/// dated before them either, or it would report as absent what it has only missed.
fn beginning(graph: &Graph, shard: ShardId, marks: &[Option<Place>]) -> Option<Place> {
    match graph.unit_of(shard).work {
        Work::Rule { .. } => {
            graph.sources_of(graph.inputs(shard)).into_iter().filter_map(|source| marks[source].clone()).max()
        }
        Work::Gate { .. } => {
            let readers = graph.shard(shard).outputs.iter().flat_map(|&stream| &graph.stream(stream).readers);
            readers.filter_map(|&reader| beginning(graph, reader, marks)).max()
        }
        _ => None,
    }
}

impl Node {
    /// While it is frozen it begins no hand-over.
    pub fn freeze(&mut self, is_frozen: bool) {
        self.is_frozen = is_frozen;
    }

    pub fn is_frozen(&self) -> bool {
        self.is_frozen
    }

    /// A neighbour is gone for good. What was offered to it stays here.
    pub fn abandon(&mut self, link: usize) {
        self.release(link);
        (self.links[link].is_abandoned, self.links[link].expected) = (true, None);
    }

    /// A count that stands still only while it has nothing to tell its neighbours.
    pub fn activity(&self) -> u64 {
        self.links.iter().map(|link| link.said).sum()
    }

    pub fn estate(&self) -> impl Iterator<Item = (ShardId, Bytes)> {
        self.shards.iter().map(|(&shard, running)| (shard, encode(&running.state).into()))
    }

    /// The node `id` of a network that begins, or that this node joins.
    pub fn founded(network: &Network, id: NodeId, succession: &Succession) -> Node {
        let mut node = Node::new(network, id);
        node.take_up(network, &succession.placement);
        for (&shard, running) in &mut node.shards {
            running.state.beginning = beginning(&network.graph, shard, &succession.marks);
        }
        node
    }

    /// Gives the state of its shards to their heirs on `next`, if it has a successor. Returns the matches that
    /// waited for their turn at a sink and have none there, in the terms of the old network.
    pub fn bequeath(
        self,
        (old, new): (&Network, &Network),
        succession: &Succession,
        mut next: Option<&mut Node>,
    ) -> Vec<News> {
        let (identities, heirs): (_, HashMap<_, _>) =
            (old.identities(), new.identities().into_iter().zip(0..).collect());
        let number = |source: &crate::Source| {
            new.sources.iter().position(|known| {
                known.name == source.name && new.tree.sites[known.node].name == old.tree.sites[source.node].name
            })
        };
        let mut will = Will {
            old,
            new,
            rules: old.graph.program.heirs(&new.graph.program),
            sources: old.sources.iter().map(number).collect(),
            unclaimed: Vec::new(),
        };
        let is_sink = |shard: ShardId| matches!(old.graph.unit_of(shard).work, Work::Sink(_));
        let left = succession.estate.iter().filter(|(shard, _)| !is_sink(*shard));
        let mut states: BTreeMap<_, State> =
            left.filter_map(|(shard, state)| Some((*shard, postcard::from_bytes(state).ok()?))).collect();
        states.extend(self.shards.into_iter().map(|(shard, running)| (shard, running.state)));
        for (shard, mut state) in states {
            let heir = heirs.get(&identities[shard as usize]).copied();
            let running = heir.and_then(|heir| next.as_mut()?.shards.get_mut(&heir));
            will.convert(&mut state, shard, heir.filter(|_| running.is_some()));
            if let Some(running) = running {
                running.state = state;
            }
        }
        if let Some(next) = next {
            next.gaps
                .extend(self.gaps.iter().filter_map(|gap| Some(Gap { source: will.sources[gap.source]?, ..*gap })));
        }
        will.unclaimed
    }
}

/// How the numbers of one network become those of the next.
struct Will<'w> {
    old: &'w Network,
    new: &'w Network,
    rules: Vec<Option<usize>>,
    sources: Vec<Option<usize>>,
    unclaimed: Vec<News>,
}

impl Will<'_> {
    fn convert(&mut self, state: &mut State, shard: ShardId, heir: Option<ShardId>) {
        let mut inbox = std::mem::take(&mut state.inbox);
        inbox.sort_by(|(_, one), (_, other)| one.place.cmp(&other.place));
        state.inbox = inbox.iter().filter_map(|waiting| self.item(shard, heir, waiting)).collect();
        // Not for an empty inbox, or a filter would begin to hold items back, and it has no way to bequeath them.
        state.has_heirlooms = !state.inbox.is_empty();
        if matches!(self.old.graph.unit_of(shard).work, Work::Sink(_)) {
            // A sink that nothing fed has seen the end of time.
            state.clock = cep_lang::Nanos::MIN;
        }
    }

    /// An item that waits at a shard, in a form that depends on no stream of the old graph.
    fn item(&mut self, shard: ShardId, heir: Option<ShardId>, waiting: &(usize, Parcel)) -> Option<(usize, Parcel)> {
        let (graph, (tap, item)) = (&self.old.graph, waiting);
        let (tap, body) = match (&graph.unit_of(shard).work, item.body.unwrapped()) {
            (&Work::Sink(sink), (&Body::Match { rule, start, ref fields }, without)) => {
                let Some(rule) = heir.and(self.rules[rule as usize]) else {
                    self.unclaimed.extend(matched(sink, 0, item));
                    return None;
                };
                let without = without.iter().filter_map(|&source| self.sources[source]).collect();
                (0, Body::Match { rule: rule as u32, start, fields: fields.clone() }.without(without))
            }
            (_, (Body::Passed(passed), _)) => {
                let gate = graph.shard(shard).inputs[*tap].gate;
                let mut taps = self.new.graph.shard(heir?).inputs.iter();
                (taps.position(|tap| tap.seen.is_empty() && tap.gate == gate)?, Body::Passed(passed.clone()))
            }
            (&Work::Gate { rule, .. } | &Work::Rule { rule, .. }, _) if heir.is_some() => {
                (0, Body::Seen(sightings(graph, rule, graph.shard(shard), std::slice::from_ref(waiting))))
            }
            _ => return None,
        };
        Some((tap, Item { place: item.place.clone(), id: item.id, body }.into()))
    }
}
