//! From one network to the next, when rules, sources, sinks or nodes change.
//!
//! All nodes freeze, and wait until nothing is under way on any link. Then each is replaced by a node of the new
//! network, in which a shard that does the same work as an old one takes up its state where that is.

use std::collections::BTreeMap;

use cep_core::place::Place;
use cep_lang::Nanos;

use super::routes::Route;
use super::shard::{Running, State, Task, deliver, inputs};
use super::stored::waiting;
use super::{News, Node};
use crate::format::checkpoint::States;
use crate::format::frame::Gap;
use crate::graph::{Graph, Origin, ShardId, Succession, Tap, Work};
use crate::stream::stored::restore;
use crate::stream::{Body, Chunk, Item, Rows};
use crate::{Network, NodeId};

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
    /// A neighbour is gone for good. What was offered to it stays here.
    pub fn abandon(&mut self, link: usize) {
        self.release(link);
        (self.links[link].is_abandoned, self.links[link].expected) = (true, None);
    }

    /// A count that stands still only while it has nothing to tell its neighbours.
    pub fn activity(&self) -> u64 {
        self.links.iter().map(|link| link.said).sum()
    }

    /// The node `id` of a network whose shards begin at `placement`. `marks` has, by source, the first place after
    /// all the events that it has had.
    pub fn new(network: &Network, id: NodeId, placement: &[u32], marks: &[Option<Place>]) -> Node {
        let (graph, mut node) = (&network.graph, Node::empty(network, id));
        let node_of = |shard: ShardId| placement[shard as usize] as NodeId;
        for shard in (0..graph.shards.len() as ShardId).filter(|&shard| node_of(shard) == id) {
            let state = State { beginning: beginning(graph, shard, marks), ..State::new(graph, shard) };
            node.shards.insert(shard, Running::new(state, graph.shard(shard).outputs.clone()));
        }
        for (stream, number) in graph.streams.iter().zip(0..) {
            let maker = match stream.origin {
                Origin::Source(source) => network.sources[source].node,
                Origin::Shard(shard) => node_of(shard),
            };
            let mut route = Route::new(network.tree.link_towards(id, maker));
            for &reader in &stream.readers {
                match network.tree.link_towards(id, node_of(reader)) {
                    Some(link) => route.send_to(link),
                    None => route.readers.push(reader),
                }
            }
            if maker == id || route.is_wanted() {
                node.routes.insert(number, route);
            }
        }
        node
    }

    /// Gives its state, and that of the `orphans` of nodes that leave, to the successors on `next`, if it has such a
    /// node. Returns the matches that waited at a sink and have no place in the new network, in the terms of the old.
    pub fn migrate_state(mut self, succession: &Succession, orphans: &[States], next: Option<&mut Node>) -> Vec<News> {
        let (old, mut unclaimed, mut inherited) = (succession.old, Vec::new(), BTreeMap::<_, BTreeMap<_, _>>::new());
        let is_here = |shard: &ShardId| next.as_ref().is_some_and(|next| next.shards.contains_key(shard));
        for (&shard, Running { state, .. }) in &mut self.shards {
            let Work::Sink(sink) = old.graph.unit_of(shard).work else { continue };
            let has_successor = succession.shards[shard as usize].iter().any(is_here);
            let is_unclaimed = |(_, chunk): &mut (Tap, Chunk)| {
                // Each chunk is of one rule.
                let Some(&Body::Match { rule, .. }) = chunk.items().next().map(|item| item.body.unwrapped().0) else {
                    return true;
                };
                let takers = Vec::from_iter(succession.new_takers(rule as usize).filter(is_here));
                for &taker in &takers {
                    inherited
                        .entry((taker, rule))
                        .or_default()
                        .extend(chunk.items().map(|item| (item.place.clone(), item.clone())));
                }
                succession.rules[rule as usize].is_none() || !has_successor && takers.is_empty()
            };
            let gone: Vec<_> = state.inbox.waiting.extract_if(.., is_unclaimed).collect();
            if let Task::Sink { delivered } = &mut state.task {
                deliver(sink, delivered, &gone, &mut unclaimed);
            }
            // A sink that nothing fed has seen the end of time.
            state.time = Nanos::MIN;
        }
        let Some(next) = next else { return unclaimed };
        let gap = |gap: &Gap| Some(Gap { source: succession.source(gap.source as usize)? as u32, ..*gap });
        next.gaps.extend(self.gaps.iter().filter_map(gap));
        next.losses.extend(self.losses.iter().filter_map(|(&rule, &until)| Some((succession.rules[rule]?, until))));
        orphans.iter().for_each(|states| next.take_states(succession, states, false));
        let own = self.save_states(old);
        drop(self);
        next.take_states(succession, &own, true);
        for ((sink, _), items) in inherited {
            let Some(Running { state, .. }) = next.shards.get_mut(&sink) else { continue };
            let chunks = next.usage.chunks(items.into_values().map(|item| renumbered(succession, item)));
            chunks.for_each(|chunk| state.inbox.push(Tap::default(), chunk));
            state.has_carried_over = true;
        }
        next.recount(succession.new);
        unclaimed
    }

    fn take_states(&mut self, succession: &Succession, states: &States, with_sinks: bool) {
        let (old, graph) = (&succession.old.graph, &succession.new.graph);
        let chunks = restore(&graph.program.plan, &self.usage, states, |rows| renumber(succession, rows));
        for stored in
            states.shards.iter().filter(|it| with_sinks || !matches!(old.unit_of(it.shard).work, Work::Sink(_)))
        {
            for &shard in &succession.shards[stored.shard as usize] {
                if !self.shards.contains_key(&shard) {
                    continue;
                }
                let is_part = graph.shard(shard).class != old.shard(stored.shard).class;
                let owns = |key: &[_]| !is_part || graph.owns(shard, key);
                let (mut state, mut rows) =
                    (self.restore_state(graph, shard, stored, &owns), Vec::from_iter(waiting(stored, &chunks)));
                if let (&Work::Rule { rule, .. }, true) = (&graph.unit_of(shard).work, is_part) {
                    let keyed = inputs(&graph.program, rule, &rows).into_keyed(&owns).into_iter();
                    let items = keyed.map(|(place, id, keyed)| Item { place, id, body: Body::Keyed(keyed) });
                    rows = self.usage.chunks(items).map(|chunk| (Tap::default(), chunk)).collect();
                }
                state.has_carried_over = !rows.is_empty();
                rows.into_iter().for_each(|(tap, chunk)| state.inbox.push(tap, chunk));
                self.shards.entry(shard).and_modify(|running| running.state = state);
            }
        }
    }
}

/// Gives rows the new numbers of rules and sources.
fn renumber(succession: &Succession, rows: &mut Rows) {
    match rows {
        Rows::Events(events) => events.places.iter_mut().for_each(|place| *place = succession.place(place)),
        Rows::Items(items) => *items = items.drain(..).map(|item| renumbered(succession, item)).collect(),
    }
}

fn renumbered(succession: &Succession, Item { place, id, mut body }: Item) -> Item {
    if let (&Body::Match { rule, start, ref fields }, without) = body.unwrapped() {
        let (rule, fields) = (succession.rules[rule as usize].map_or(rule, |rule| rule as u32), fields.clone());
        body = Body::Match { rule, start, fields }
            .without(without.iter().filter_map(|&source| succession.source(source)).collect());
    }
    Item { place: succession.place(&place), id, body }
}
