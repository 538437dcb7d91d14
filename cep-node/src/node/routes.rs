//! Where each stream comes from and goes to, as seen from here.

use cep_core::events::Events;
use cep_core::place::{Place, RowKind, Watermark};
use cep_core::snapshot;
use cep_lang::Nanos;
use smallvec::SmallVec;

use super::{News, Node};
use crate::Network;
use crate::format::frame::{Message, Meter, Position};
use crate::graph::{ShardId, StreamId, Work};
use crate::stream::wire::{self, Streams};
use crate::stream::{Chunk, Rows};

pub struct Route {
    /// The link that it comes by, unless it is made here.
    pub from: Option<usize>,
    /// The links behind which it has readers.
    pub to: SmallVec<[usize; 2]>,
    pub readers: SmallVec<[ShardId; 2]>,
    /// The links over which a reader is expected.
    pub kept_for: SmallVec<[usize; 1]>,
    /// The place of its latest row that was in order, and how many others it has had.
    pub last: Option<Place>,
    pub corrections: u64,
    /// If it is later, the place up to which it has come by those others, or before a change.
    pub furthest: Option<Place>,
    pub watermark: Watermark,
    /// The node's uptime when that last moved.
    pub advanced_at: Nanos,
    pub meter: Meter,
}

impl Route {
    pub fn new(from: Option<usize>, uptime: Nanos) -> Route {
        let (to, readers, kept_for, last, meter) = Default::default();
        Route {
            from,
            to,
            readers,
            kept_for,
            last,
            corrections: 0,
            furthest: None,
            watermark: Watermark::START,
            advanced_at: uptime,
            meter,
        }
    }

    pub fn advance(&mut self, watermark: Watermark, uptime: Nanos) {
        if watermark > self.watermark {
            (self.watermark, self.advanced_at) = (watermark, uptime);
        }
    }

    /// Notes that it has come up to a place.
    pub fn reach(&mut self, place: Option<Place>) {
        self.furthest = self.furthest.take().max(place).filter(|place| Some(place) > self.last.as_ref());
    }

    /// The place up to which it has come, by rows of any kind.
    pub fn had(&self) -> Option<&Place> {
        self.furthest.as_ref().max(self.last.as_ref())
    }

    pub fn is_wanted(&self) -> bool {
        !self.to.is_empty() || !self.readers.is_empty() || !self.kept_for.is_empty()
    }

    pub fn send_to(&mut self, link: usize) {
        if self.from != Some(link) && !self.to.contains(&link) {
            self.to.push(link);
        }
    }

    pub fn position(&self, stream: StreamId) -> Position {
        let (last, watermark) = (self.last.as_ref().map(snapshot::encode).unwrap_or_default(), self.watermark.into());
        Position {
            stream,
            last,
            watermark,
            meter: self.meter,
            is_read: self.is_wanted(),
            corrections: self.corrections,
            furthest: self.furthest.as_ref().map(snapshot::encode).unwrap_or_default(),
        }
    }

    /// Whatever a neighbour had of the stream when it let go of a shard, that shard or this node has had.
    pub fn catch_up(&mut self, position: &Position) {
        self.last = self.last.take().max(snapshot::decode(&position.last));
        self.reach(snapshot::decode(&position.furthest));
        self.corrections = self.corrections.max(position.corrections);
        self.watermark = self.watermark.max(position.watermark.into());
        self.meter.take_over(position.meter);
    }
}

impl Node {
    /// Takes the next events of one of its sources, each block with its stream, and the watermark after them. If they
    /// come without one, they wait for it.
    pub fn enter(
        &mut self,
        network: &Network,
        source: usize,
        blocks: Vec<(StreamId, RowKind, Events)>,
        watermark: Watermark,
        has_ended: bool,
    ) {
        for (stream, kind, events) in blocks {
            self.publish(network, &[stream], &self.usage.chunk(kind, Rows::Events(events)));
            for shard in self.ready.iter().filter(|_| watermark == Watermark::START && kind == RowKind::InOrder) {
                self.shards.entry(*shard).and_modify(|running| running.state.has_carried_over = true);
            }
            // Late rows are repaired together.
            (kind == RowKind::InOrder).then(|| self.run_ready(network));
        }
        self.run_ready(network);
        self.source_reached(network, source, watermark, has_ended);
    }

    /// Sends out rows that are made here.
    pub(super) fn publish(&mut self, network: &Network, streams: &[StreamId], chunk: &Chunk) {
        self.pass_on(network, None, streams, chunk);
    }

    /// Hands rows to the readers here, and sends them once over each link that leads to others.
    pub(super) fn pass_on(&mut self, network: &Network, from: Option<usize>, streams: &[StreamId], chunk: &Chunk) {
        let (graph, mut onward, mut filtered) = (&network.graph, SmallVec::<[(usize, Streams); 2]>::new(), None);
        for &stream in streams {
            if chunk.kind() == RowKind::Past && !self.is_past_wanted(network, stream) {
                continue;
            }
            // Rows may still be under way when a stream is given up.
            let Some(route) = self.routes.get_mut(&stream).filter(|route| route.from == from) else { continue };
            let corrections = route.corrections;
            match chunk.kind() {
                RowKind::InOrder => route.last = chunk.last().cloned(),
                _ => route.corrections += chunk.rows().len() as u64,
            }
            route.reach(chunk.last().filter(|_| chunk.kind() != RowKind::InOrder).cloned());
            // In a process nothing moves, so nothing is measured. The past says nothing of what is to come.
            if !network.terms.is_process && chunk.kind() != RowKind::Past {
                let bytes = wire::size(graph, &[stream], chunk, chunk.rows());
                route.meter.bytes += bytes as u64;
                let is_first =
                    from.is_none() && graph.maker(stream).is_none_or(|maker| graph.shard(maker).outputs[0] == stream);
                self.news.extend(is_first.then(|| News::Produced { stream, chunk: chunk.clone(), bytes }));
            }
            let readers = if graph.stream(stream).filters.is_empty() { route.readers.clone() } else { SmallVec::new() };
            filtered = if readers.len() < route.readers.len() { Some(stream) } else { filtered };
            for &link in &route.kept_for {
                self.links[link]
                    .expected
                    .iter_mut()
                    .for_each(|expected| expected.kept.push((stream, corrections, chunk.clone())));
            }
            for &link in &route.to {
                match onward.iter_mut().find(|(known, _)| *known == link) {
                    Some((_, streams)) => streams.push(stream),
                    None => onward.push((link, Streams::from_elem(stream, 1))),
                }
            }
            for reader in readers {
                let is_owed = self.owed.contains_key(&(reader, stream));
                let running = self.takes(reader, stream, chunk.kind()).then(|| self.shards.get_mut(&reader)).flatten();
                self.ready.extend(
                    running.is_some_and(|it| it.receive(network, (reader, stream), chunk, is_owed)).then_some(reader),
                );
            }
        }
        for (link, streams) in onward {
            self.links[link].send_rows(network, &streams, chunk);
            self.news.push(News::Sent { link, streams, chunk: chunk.clone() });
        }
        filtered.inspect(|&stream| self.filter(network, stream, chunk, |_| true));
    }

    /// Whether any shard takes the past of a stream.
    pub(super) fn is_past_wanted(&self, network: &Network, stream: StreamId) -> bool {
        network.graph.stream(stream).readers.iter().any(|&reader| self.takes(reader, stream, RowKind::Past))
    }

    /// Runs all the filters here that read a stream and are `chosen`, through their shared index.
    pub(super) fn filter(
        &mut self,
        network: &Network,
        stream: StreamId,
        chunk: &Chunk,
        is_chosen: impl Fn(ShardId) -> bool,
    ) {
        let (graph, stream) = (&network.graph, network.graph.stream(stream));
        let chunk = chunk.as_events(&graph.program.plan, &stream.projection);
        let (Rows::Events(events), Some((selector, units))) =
            (chunk.block(), &graph.selectors[stream.projection.event_type])
        else {
            return;
        };
        for (mut rows, &unit) in selector.select(events).into_iter().zip(units).filter(|(rows, _)| !rows.is_empty()) {
            let shard = stream.filters.binary_search_by_key(&unit, |(unit, _)| *unit).map(|at| stream.filters[at].1);
            let Some(shard) = shard.ok().filter(|shard| self.shards.contains_key(shard) && is_chosen(*shard)) else {
                continue;
            };
            if let Work::Filter { share: Some(share), .. } = &graph.units[unit].work {
                rows.retain(|&row| {
                    share.has(&SmallVec::<[_; 2]>::from_iter(
                        share.key.iter().map(|part| events.evaluate(row.into(), part)),
                    ))
                });
            }
            if !rows.is_empty() {
                self.publish(network, &graph.shard(shard).outputs, &chunk.select(rows));
            }
        }
    }

    pub(super) fn unsubscribe(&mut self, link: usize, stream: StreamId) {
        self.routes.entry(stream).and_modify(|route| route.to.retain(|to| *to != link));
        self.prune(stream);
    }

    /// Gives up a stream if nothing wants it any more.
    pub(super) fn prune(&mut self, stream: StreamId) {
        if let Some(link) = self.routes.get(&stream).filter(|route| !route.is_wanted()).and_then(|route| route.from) {
            self.routes.swap_remove(&stream);
            self.links[link].send(Message::Unsubscribe(stream));
        }
    }
}
