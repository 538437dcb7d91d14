//! From one network to the next, when rules, sources, sinks or nodes change.
//!
//! All nodes freeze, and wait until nothing is under way on any link. Then each is replaced by a node of the new
//! network. A shard there that does the same work as an old one takes up its state where that is, and the others are
//! primed.

use std::collections::BTreeMap;
use std::sync::Arc;

use cep_core::exec;
use cep_core::exec::repair::{Retention, Shelf};
use cep_core::place::{Place, RowKind, Watermark};
use cep_core::snapshot::{decode_all, encode_all};
use cep_lang::Nanos;

use super::absence::by_input;
use super::keyed::inputs;
use super::routes::Route;
use super::shard::{Running, State, Task, stage};
use super::stored::waiting;
use super::{News, Node};
use crate::format::checkpoint::States;
use crate::format::frame::{Commit, Crossing, Gap, Loss, Mending, Priming, Progress, Resolutions};
use crate::graph::{Origin, ShardId, Succession, Tap, Work};
use crate::stream::stored::restore;
use crate::stream::{Body, Chunk, Item, Rows};
use crate::{Network, NodeId};

impl Node {
    /// A neighbour is gone for good. What was offered to it stays here.
    pub fn abandon(&mut self, link: usize) {
        self.release(link);
        let link = &mut self.links[link];
        (link.is_abandoned, link.expected, link.interpreter) = (true, None, None);
    }

    /// A count that stands still only while it has nothing to tell its neighbours.
    pub fn activity(&self) -> u64 {
        self.links.iter().map(|link| link.said).sum()
    }

    /// How far its shards with state have come.
    pub fn progress(&self) -> impl Iterator<Item = Progress> {
        self.shards.iter().filter_map(|(&shard, running)| {
            let keyed = running.state.keyed()?;
            Some(Progress { shard, time: keyed.progress(), horizon: keyed.history.horizon() })
        })
    }

    /// The matches that would end the episodes of those of some shards that run here.
    pub fn resolutions(&self, shards: &[ShardId]) -> impl Iterator<Item = Resolutions> {
        shards.iter().filter_map(|&shard| {
            let made = self.shards.get(&shard)?.state.keyed()?.resolutions();
            Some(Resolutions { shard, items: encode_all(made.into_iter().map(Item::from)) })
        })
    }

    /// The node `id` of a network that has just been committed.
    pub fn new(network: &Network, id: NodeId, commit: &Commit, now: Nanos, shelf: Option<Arc<dyn Shelf>>) -> Node {
        let (graph, mut node) = (&network.graph, Node { now, ..Node::empty(network, id, shelf) });
        let node_of = |shard: ShardId| commit.placement[shard as usize] as NodeId;
        let primings: BTreeMap<_, _> = commit.primings.iter().map(|priming| (priming.shard, priming)).collect();
        node.primed = primings.keys().copied().collect();
        (node.lacking, node.owed) = (by_input(&commit.lacking), by_input(&commit.owed));
        let (mut senders, mut takers) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for (&top, Crossing { sends, takes }) in &commit.absent {
            senders.extend(sends.iter().map(|&stream| (stream, top as NodeId)));
            takes.iter().for_each(|&stream| takers.entry(stream).or_default().push(top as NodeId));
        }
        for shard in (0..graph.shards.len() as ShardId).filter(|&shard| node_of(shard) == id) {
            let retention = node.retention(network, shard, Nanos::MIN);
            let state = match primings.get(&shard).and_then(|priming| Some((priming, stage(graph, shard)?))) {
                Some((priming, stage)) => {
                    State::primed(exec::Shard::primed(stage, priming.from, priming.cut_over, retention))
                }
                None => State::new(graph, shard, retention),
            };
            let outputs = graph.shard(shard).outputs.iter().copied().filter(|stream| !senders.contains_key(stream));
            node.shards.insert(shard, Running::new(state, outputs.collect()));
        }
        for &Progress { shard, time, .. } in &commit.new_pulls {
            let retention = node.retention(network, shard, Nanos::MIN);
            let keyed = node.shards.get_mut(&shard).and_then(|running| running.state.keyed_mut());
            keyed.into_iter().for_each(|keyed| keyed.open_for_earlier_summons(time, retention));
        }
        for (stream, number) in graph.streams.iter().zip(0..) {
            let maker = match stream.origin {
                _ if let Some(&top) = senders.get(&number) => top,
                Origin::Source(source) => network.sources[source].node,
                Origin::Shard(shard) => node_of(shard),
            };
            let mut route = Route::new(network.tree.link_towards(id, maker), 0);
            route.reach(
                commit.rested.get(number as usize).copied().filter(|time| *time > Nanos::MIN).map(Place::last_before),
            );
            let links = takers.get(&number).into_iter().flatten().filter_map(|&top| network.tree.link_towards(id, top));
            links.for_each(|link| route.send_to(link));
            for &reader in stream.readers.iter().filter(|&&it| !commit.absent.contains_key(&(node_of(it) as u32))) {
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

    /// Whether some primed shard takes the events of a source.
    pub fn wants_past(&self, network: &Network, source: usize) -> bool {
        network.graph.source_streams[source].iter().any(|&(_, stream)| self.is_past_wanted(network, stream))
    }

    /// Has each rule that goes on tell its matches again, if a primed one takes them.
    pub fn recall(&mut self, network: &Network, mending: Option<&Mending>) {
        let is_wanted = |stream: &_| self.is_past_wanted(network, *stream);
        let asked = self.shards.iter().filter(|(shard, it)| match mending {
            Some(mending) => mending.recalling.binary_search(shard).is_ok(),
            None => !self.primed.contains(shard) && it.outputs.iter().any(is_wanted),
        });
        for (shard, outputs) in Vec::from_iter(asked.map(|(&shard, running)| (shard, running.outputs.clone()))) {
            let mut past = Vec::new();
            self.shards[&shard]
                .state
                .keyed()
                .inspect(|keyed| keyed.recall(&mut |made| past.push((RowKind::Past, made))));
            self.put_out(network, shard, &outputs, past, Watermark::START);
        }
    }

    /// Gives its state, and that of the nodes that leave, to the successors on `next`, if it has such a node. Returns
    /// the matches that waited at a sink and have no place in the new network, in the terms of the old.
    pub fn migrate_state(mut self, succession: &Succession, commit: &Commit, mut next: Option<&mut Node>) -> Vec<News> {
        let old = succession.old;
        for Resolutions { shard, items } in &commit.resolutions {
            let streams = old.graph.shard(*shard).outputs.iter().filter(|&&stream| old.graph.is_for_sink(stream));
            for chunk in self.usage.chunks(RowKind::InOrder, decode_all(items).unwrap_or_default()) {
                for sink in streams.clone().flat_map(|&stream| &old.graph.stream(stream).readers) {
                    self.shards.entry(*sink).and_modify(|sink| sink.state.inbox.push(Tap::default(), chunk.clone()));
                }
            }
        }
        let (unclaimed, inherited) =
            self.settle_sinks(succession, |shard| next.as_ref().is_some_and(|it| it.shards.contains_key(shard)));
        let Some(next) = next.take() else { return unclaimed };
        if !commit.rested.is_empty() {
            let numbers = BTreeMap::from_iter(succession.new.graph.cuts.streams.iter().zip(0..));
            let heirs = succession.streams();
            for (&stream, route) in &self.routes {
                let namesake = || numbers.get(&old.graph.cuts.streams[stream as usize]).copied();
                let same = heirs[stream as usize].or_else(namesake).and_then(|it| next.routes.get_mut(&it));
                same.into_iter().for_each(|same| same.reach(route.had().map(|place| succession.place(place))));
            }
        }
        self.pass_on_links(succession, next);
        let gap = |gap: &Gap| Some(Gap { source: succession.source(gap.source as usize)? as u32, ..*gap });
        next.gaps.extend(self.gaps.iter().filter_map(gap));
        next.losses.extend(self.losses.iter().filter_map(|(&rule, &until)| Some((succession.rules[rule]?, until))));
        for states in &commit.orphans {
            let adopted = self.restore_states(old, states).0.into_iter().filter(|(_, state)| state.keyed().is_some());
            adopted.for_each(|(shard, state)| _ = self.shards.entry(shard).or_insert(Running::new(state, Vec::new())));
        }
        let primings: BTreeMap<_, _> = commit.primings.iter().map(|priming| (priming.shard, priming)).collect();
        let mut had = Vec::new();
        for (&was, running) in self.shards.iter().filter(|(shard, _)| old.graph.unit_of(**shard).has_state()) {
            for &heir in succession.shards[was as usize].iter().filter(|it| primings.contains_key(it)) {
                let lacks = next.lacking.range((heir, 0)..=(heir, u32::MAX)).map(|(_, lack)| lack);
                let lacks = lacks.filter(|lack| !lack.is_awaited);
                had.extend(lacks.filter_map(|it| Some((*it, self.had_before(succession, (was, &running.state), it)?))));
            }
        }
        self.shards.retain(|&shard, running| {
            let successors = succession.shards[shard as usize].iter().filter(|it| next.shards.contains_key(it));
            let is_rule = matches!(old.graph.unit_of(shard).work, Work::Rule { .. });
            let (primed, others): (Vec<_>, Vec<_>) = successors.partition(|it| primings.contains_key(it));
            for priming in primed.into_iter().map(|successor| primings[successor]) {
                if is_rule {
                    next.prime(succession, (shard, &running.state), priming);
                } else if priming.parts_inherit {
                    next.inherit(succession, (shard, &running.state), priming);
                }
            }
            !others.is_empty()
        });
        // The pieces of its histories must stay on the shelf until their new owners have them.
        next.take_states(succession, &self.save_states(old, false));
        drop(self);
        for (lack, place) in had {
            let id = succession.new.graph.cuts.streams[lack.stream as usize];
            next.shards.entry(lack.shard).and_modify(|running| _ = running.state.had.insert(id, place));
        }
        for ((sink, _), items) in inherited {
            let Some(Running { state, .. }) = next.shards.get_mut(&sink) else { continue };
            let chunks =
                next.usage.chunks(RowKind::InOrder, items.into_values().map(|item| renumbered(succession, item)));
            chunks.for_each(|chunk| state.inbox.push(Tap::default(), chunk));
            state.has_carried_over = true;
        }
        next.recount(succession.new);
        // What the change has cost them is no part of their stored state, so it must be told before they can move.
        primings.keys().for_each(|&shard| next.take_counts(succession.new, shard));
        unclaimed
    }

    /// Delivers the matches that wait at its sinks and cannot go on waiting. Also gives, for each new sink that `is_here`
    /// and each rule, the waiting matches that it gets too.
    fn settle_sinks(&mut self, succession: &Succession, is_here: impl Fn(&ShardId) -> bool) -> (Vec<News>, Inherited) {
        let (mut unclaimed, mut inherited, mut can_wait) = (Vec::new(), Inherited::new(), BTreeMap::new());
        for (&shard, Running { state, .. }) in &mut self.shards {
            let (&Work::Sink(number), Task::Sink(sink)) = (&succession.old.graph.unit_of(shard).work, &mut state.task)
            else {
                continue;
            };
            let has_successor = succession.shards[shard as usize].iter().any(&is_here);
            let is_unclaimed = |(_, chunk): &mut (Tap, Chunk)| {
                // Each chunk is of one rule.
                let Some(&Body::Match { rule, .. }) = chunk.items().next().map(|item| item.body.unwrapped().0) else {
                    return true;
                };
                if !*can_wait
                    .entry(rule)
                    .or_insert_with(|| succession.edit(rule as usize).is_some_and(|it| it.keeps_fields()))
                {
                    return true;
                }
                let takers = Vec::from_iter(succession.new_takers(rule as usize).filter(&is_here));
                for &taker in &takers {
                    let known = inherited.entry((taker, rule)).or_default();
                    for item in chunk.items() {
                        known.remove(&item.place);
                        known.extend((!chunk.kind().is_withdrawal()).then(|| (item.place.clone(), item.clone())));
                    }
                }
                !has_successor && takers.is_empty()
            };
            let gone: Vec<_> = state.inbox.waiting.extract_if(.., is_unclaimed).collect();
            sink.deliver(number, &gone, Nanos::MIN, &mut unclaimed);
            // A sink that nothing fed has seen the end of time.
            (sink.time, state.settled) = (Nanos::MIN, Nanos::MIN);
        }
        (unclaimed, inherited)
    }

    fn prime(&mut self, succession: &Succession, (was, state): (ShardId, &State), priming: &Priming) {
        let (graph, shard) = (&succession.new.graph, priming.shard);
        let is_part = graph.shard(shard).class != succession.old.graph.shard(was).class;
        let (owns, retention) =
            (|key: &[_]| !is_part || graph.owns(shard, key), self.retention(succession.new, shard, Nanos::MIN));
        if let (Some(running), Some(stage), Some(old)) =
            (self.shards.get_mut(&shard), stage(graph, shard), state.keyed())
        {
            let from = (priming.from, state.inbox.earliest, priming.parts_inherit);
            let mut next = old.successor(stage, from, &owns, &|place| succession.place(place), retention);
            next.inherit_waiting(state.inbox.waiting.iter().flat_map(|(_, chunk)| {
                chunk.rows().iter().map(|&row| (chunk.kind(), succession.place(chunk.place(row))))
            }));
            running.state = State::primed(next);
        }
    }

    /// For a part of a rule.
    fn inherit(&mut self, succession: &Succession, (was, state): (ShardId, &State), priming: &Priming) {
        let (network, &Priming { shard, from, cut_over, .. }) = (succession.new, priming);
        let rules = network.graph.unit_of(shard).rules();
        let is_served = |old: &&usize| succession.namesakes[**old].is_some_and(|new| rules.contains(&new));
        let edit =
            succession.old.graph.unit_of(was).rules().iter().find(is_served).and_then(|&old| succession.edit(old));
        let (Some(stage), Some(old), Some(edit)) = (stage(&network.graph, shard), state.keyed(), edit) else { return };
        let mut next = exec::Shard::primed(stage, from, cut_over, Retention::NONE);
        next.inherit(old, &edit, &|key| network.graph.owns(shard, key), self.retention(network, shard, Nanos::MIN));
        // The history does not have the rows that waited for the old version.
        for &rule in rules.iter().filter(|_| state.inbox.earliest < from) {
            self.learn_loss(network, Loss { rule: rule as u32, until: from }, None);
            self.news.push(News::Counted { rule, matches: 0, dropped: 1 });
        }
        self.shards.entry(shard).and_modify(|running| running.state = State::primed(next));
    }

    fn take_states(&mut self, succession: &Succession, states: &States) {
        let (old, graph) = (&succession.old.graph, &succession.new.graph);
        let chunks = restore(&graph.program.plan, &self.usage, states, |rows| renumber(succession, rows));
        let is_renumbered = succession.namesakes.iter().enumerate().any(|(was, is)| is.is_some_and(|is| is != was));
        for (stored, &shard) in
            states.shards.iter().flat_map(|it| std::iter::repeat(it).zip(&succession.shards[it.shard as usize]))
        {
            if !self.shards.contains_key(&shard) || self.primed.contains(&shard) {
                continue;
            }
            let is_part = graph.shard(shard).class != old.shard(stored.shard).class;
            let owns = |key: &[_]| !is_part || graph.owns(shard, key);
            let (mut state, mut rows) =
                (self.restore_state(succession.new, shard, stored, &owns), Vec::from_iter(waiting(stored, &chunks)));
            if let Some((rule, keyed)) = graph.unit_of(shard).rule().zip(state.keyed_mut()) {
                keyed.position.last = keyed.position.last.as_ref().map(|last| succession.place(last));
                let takes_matches = graph.program.plan.rules[rule]
                    .steps
                    .iter()
                    .any(|it| it.event_type >= graph.program.plan.declared().len());
                if is_part || is_renumbered && takes_matches {
                    keyed.rewrite_past(&owns, &|place| place.renumbered(&succession.namesakes));
                }
                if let Work::Rule { rule: was, .. } = old.unit_of(stored.shard).work
                    && succession.edit(was).is_some_and(|edit| !edit.judges_alike())
                {
                    keyed.judge_anew();
                }
                let own_part = |waiting @ (tap, chunk): &(Tap, Chunk)| {
                    let own_passages = |Item { place, id, body }: &Item| {
                        let Body::Passed(all) = body else { return None };
                        let own = all.iter().filter(|passage| owns(passage.key())).cloned().collect();
                        Some(Item { place: place.clone(), id: *id, body: Body::Passed(own) })
                    };
                    let mut items = Vec::from_iter(chunk.items().filter_map(own_passages));
                    if items.is_empty() {
                        let keyed = inputs(&graph.program, rule, std::slice::from_ref(waiting)).into_keyed(&owns);
                        items.extend(keyed.into_iter().map(|(place, id, it)| Item {
                            place,
                            id,
                            body: Body::Keyed(it),
                        }));
                    }
                    std::iter::repeat(*tap).zip(self.usage.chunks(chunk.kind(), items))
                };
                if is_part {
                    rows = rows.iter().flat_map(own_part).collect();
                }
            }
            state.had.values_mut().for_each(|place| *place = succession.place(place));
            state.has_carried_over = !rows.is_empty();
            rows.into_iter().for_each(|(tap, chunk)| state.inbox.push(tap, chunk));
            self.shards.entry(shard).and_modify(|running| running.state = state);
        }
    }
}

/// By sink and rule.
type Inherited = BTreeMap<(ShardId, u32), BTreeMap<Place, Item>>;

/// Gives rows the new numbers of rules and sources.
fn renumber(succession: &Succession, rows: &mut Rows) {
    match rows {
        Rows::Events(events) => events.places.iter_mut().for_each(|place| *place = succession.place(place)),
        Rows::Items(items) => *items = items.drain(..).map(|item| renumbered(succession, item)).collect(),
    }
}

fn renumbered(succession: &Succession, item: Item) -> Item {
    Item { place: succession.place(&item.place), ..item.renumbered(&succession.namesakes, |it| succession.source(it)) }
}
