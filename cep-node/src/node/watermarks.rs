//! How far each stream has come, and how all of them end.
//!
//! A source that has ended can vouch for silence only as far as some other source has got, since
//! that is where a single process would stop. So its watermark follows the latest time that the node has
//! heard of, until a message comes from the root that all sources have ended.

use std::collections::BTreeMap;

use cep_core::place::{NEVER, Watermark};
use cep_lang::Nanos;

use super::{Link, Node};
use crate::format::checkpoint::Ending;
use crate::format::frame::{Message, Watermarks};
use crate::graph::StreamId;
use crate::{Network, NodeId};

/// After so many heartbeats without a word from a neighbour, none are queued up for it.
const SILENCE: u64 = 8;

/// The watermarks that both ends of a link know the one to have told the other, in grains.
#[derive(Default)]
pub struct Timetable {
    pub reached: i64,
    /// By stream.
    pub streams: Vec<(StreamId, i64)>,
}

impl Timetable {
    /// Whether some stream has come or gone, or has passed the time that is awaited.
    fn is_outdated(&self, streams: &[(StreamId, i64)], awaited: Option<i64>) -> bool {
        let matters = |(&(known, before), &(stream, now)): (&(StreamId, i64), &(StreamId, i64))| {
            known != stream || awaited.is_some_and(|time| (before..now).contains(&time))
        };
        self.streams.len() != streams.len() || self.streams.iter().zip(streams).any(matters)
    }

    /// Becomes `new`, and says how.
    fn change_to(&mut self, new: Timetable) -> Watermarks {
        let find = |table: &Timetable, at: usize, stream| {
            let in_place = table.streams.get(at).filter(|(known, _)| *known == stream);
            let sought = || table.streams.get(table.streams.binary_search_by_key(&stream, |(known, _)| *known).ok()?);
            in_place.or_else(sought).map(|(_, watermark)| *watermark)
        };
        let advance =
            |(at, &(stream, before)): (usize, &(StreamId, i64))| Some(find(&new, at, stream)?.wrapping_sub(before));
        let advances: Vec<_> = self.streams.iter().enumerate().map(advance).collect();
        // If most streams advance alike, this vote finds by how much.
        let vote = |(leader, lead): (i64, usize), advance: &i64| match lead {
            0 => (*advance, 1),
            _ if *advance == leader => (leader, lead + 1),
            _ => (leader, lead - 1),
        };
        let (step, _) = advances.iter().flatten().fold((0, 0), vote);
        let (mut by_level, mut last, mut leaders, mut gone) = (BTreeMap::new(), 0, Vec::new(), Vec::new());
        for (at, (&(stream, before), advance)) in (0..).zip(self.streams.iter().zip(advances)) {
            match advance {
                Some(advance) if advance == *by_level.get(&before).unwrap_or(&step) => {}
                Some(advance) => {
                    by_level.insert(before, advance);
                    leaders.extend([at - std::mem::replace(&mut last, at), advance]);
                }
                None => gone.push(stream),
            }
        }
        let added = new.streams.iter().enumerate().filter(|&(at, &(stream, _))| find(self, at, stream).is_none());
        let others = added.flat_map(|(_, &(stream, now))| [stream.into(), now.wrapping_sub(new.reached)]).collect();
        let reached = new.reached.wrapping_sub(self.reached);
        let lead = if new.streams.is_empty() { 0 } else { step.wrapping_sub(reached) };
        *self = new;
        Watermarks { reached, lead, others, gone, leaders }
    }

    fn apply(&mut self, Watermarks { reached, lead, others, gone, leaders }: &Watermarks) {
        let step = reached.wrapping_add(*lead);
        self.reached = self.reached.wrapping_add(*reached);
        let (mut by_level, mut last, mut leaders) = (BTreeMap::new(), 0, leaders.as_chunks().0.iter().peekable());
        for (at, (_, watermark)) in (0..).zip(&mut self.streams) {
            if let Some(&[_, advance]) = leaders.next_if(|[further, _]| *further == at - last) {
                by_level.insert(*watermark, advance);
                last = at;
            }
            *watermark = watermark.wrapping_add(*by_level.get(watermark).unwrap_or(&step));
        }
        let known = self.streams.len();
        for &[stream, advance] in others.as_chunks().0 {
            match self.streams[..known].binary_search_by_key(&(stream as StreamId), |(known, _)| *known) {
                Ok(at) => self.streams[at].1 = self.streams[at].1.wrapping_sub(step).wrapping_add(advance),
                Err(_) => self.streams.push((stream as StreamId, self.reached.wrapping_add(advance))),
            }
        }
        if !others.is_empty() || !gone.is_empty() {
            self.streams.retain(|(stream, _)| gone.binary_search(stream).is_err());
            self.streams.sort_unstable();
        }
    }
}

impl Link {
    pub(super) fn is_heard(&self, beats: u64) -> bool {
        beats <= self.heard + SILENCE
    }
}

pub(super) fn grain(network: &Network) -> Nanos {
    network.terms.grain.unwrap_or(network.terms.heartbeat)
}

pub(super) fn in_grains(time: Nanos, grain: Nanos) -> i64 {
    if time == NEVER { time } else { time.div_euclid(grain) }
}

pub(super) fn ending(network: &Network, node: NodeId) -> Ending {
    let below = network.sources.iter().filter(|source| network.tree.is_under(source.node, node));
    let mut links: Vec<_> = below.map(|source| network.tree.link_towards(node, source.node)).collect();
    links.sort_unstable();
    links.dedup_by(|one, other| one.is_some() && one == other);
    Ending { reached: Nanos::MIN, ended: Vec::new(), open: links.len() as u32, covered: None }
}

impl Node {
    /// After this time no source vouches for silence.
    pub(super) fn vouched_until(&self, network: &Network) -> Nanos {
        self.ending.covered.filter(|_| !network.terms.drain).unwrap_or(NEVER)
    }

    pub(super) fn is_over(&self) -> bool {
        self.ending.covered.is_some()
    }

    pub(super) fn source_reached(&mut self, network: &Network, source: usize, watermark: Watermark, has_ended: bool) {
        let reached = self.set_source_watermark(network, source, watermark);
        self.ending.reached = self.ending.reached.max(reached);
        if has_ended && !self.ending.ended.contains(&(source as u32)) {
            self.ending.ended.push(source as u32);
            self.ended_below(network, watermark.time);
        }
    }

    /// Copies of a shard must come to the same time, and one of them may be told it over a link. So a node that has
    /// links rounds it down to a grain. Returns the time that was set.
    fn set_source_watermark(&mut self, network: &Network, source: usize, mut watermark: Watermark) -> Nanos {
        if !self.links.is_empty() {
            watermark = Watermark::at(in_grains(watermark.time, grain(network)).saturating_mul(grain(network)));
        }
        for (_, stream) in &network.graph.source_streams[source] {
            self.routes.entry(*stream).and_modify(|route| route.advance(watermark, self.uptime));
        }
        watermark.time
    }

    pub(super) fn advance_ended_sources(&mut self, network: &Network) {
        let watermark = Watermark::at(if self.is_over() { NEVER } else { self.ending.reached });
        self.ending
            .ended
            .clone()
            .into_iter()
            .for_each(|source| _ = self.set_source_watermark(network, source as usize, watermark));
    }

    /// One more source has ended, or all those below a child.
    pub(super) fn ended_below(&mut self, network: &Network, covered: Nanos) {
        self.ending.reached = self.ending.reached.max(covered);
        self.ending.open -= 1;
        match self.ending.open {
            0 if self.id == network.tree.root => self.end_all(network, self.ending.reached),
            0 => self.links[0].send(Message::Ended(self.ending.reached)),
            _ => {}
        }
    }

    pub(super) fn end_all(&mut self, network: &Network, covered: Nanos) {
        self.ending.covered = Some(covered);
        self.downlinks(network).iter_mut().for_each(|link| link.send(Message::Over(covered)));
    }

    /// The latest time that any source is known to have reached.
    pub fn reached(&self) -> Nanos {
        self.ending.reached
    }

    /// Between heartbeats, a neighbour is told only if it waits for that, or gets a frame anyway. A change needs a
    /// network that has nothing left to say, and release 0.1.0 told all at once.
    pub(super) fn tell_watermarks(&mut self, network: &Network, is_beat: bool) {
        let (grain, is_eager) = (grain(network), self.is_frozen || self.is_in_format_1);
        // One answer serves all the streams that are about to pass.
        let (mut tables, mut awaited) =
            (vec![Vec::new(); self.links.len()], Vec::from_iter(self.links.iter().map(|it| it.peer_awaits)));
        for (&stream, route) in self.routes.iter().filter(|(_, route)| route.watermark.time > Nanos::MIN) {
            for &link in &route.to {
                let stream = self.links[link].interpreter.as_ref().map_or(Some(stream), |it| it.outward.stream(stream));
                tables[link].extend(stream.map(|stream| (stream, in_grains(route.watermark.time, grain))));
                awaited[link].take_if(|time| route.is_about_to_pass(network, *time, self.uptime));
            }
        }
        for ((link, mut streams), awaited) in self.links.iter_mut().zip(tables).zip(awaited) {
            streams.sort_by_key(|&(stream, _)| stream);
            link.is_due |= is_beat || is_eager || link.is_pressing;
            let is_news = streams != link.told.streams && !link.is_abandoned;
            link.said += u64::from(is_news);
            let is_wanted =
                || is_eager || link.is_due && !link.outbox.is_empty() || link.told.is_outdated(&streams, awaited);
            // Both ends of a link that is being mended take the other for silent, and must come to rest even so.
            if (is_beat || is_news && is_wanted()) && (link.is_heard(self.beats) || is_news && self.is_frozen) {
                let watermarks =
                    link.told.change_to(Timetable { reached: in_grains(self.ending.reached, grain), streams });
                link.send(Message::Watermarks(watermarks));
            }
        }
    }

    pub(super) fn learn_watermarks(&mut self, network: &Network, link: usize, watermarks: &Watermarks) {
        self.links[link].learnt.apply(watermarks);
        self.apply_watermarks(network, link);
    }

    pub(super) fn apply_watermarks(&mut self, network: &Network, link: usize) {
        let (Link { learnt, interpreter, .. }, grain) = (&self.links[link], grain(network));
        self.ending.reached = self.ending.reached.max(learnt.reached.saturating_mul(grain));
        for (stream, watermark) in &learnt.streams {
            let stream = interpreter.as_ref().map_or(Some(*stream), |it| it.inward.stream(*stream));
            if let Some(route) = stream.and_then(|it| self.routes.get_mut(&it)).filter(|route| route.from == Some(link))
            {
                route.advance(Watermark::at(watermark.saturating_mul(grain)), self.uptime);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use prost::Message;

    #[test]
    fn watermarks_that_advance_alike_take_two_bytes_however_many_they_are() {
        let table = |now: i64| Timetable {
            reached: now,
            streams: (0..5000).map(|stream| (stream, now - i64::from(stream % 7))).collect(),
        };
        let mut told = table(1000);
        assert_eq!(told.change_to(table(1001)).encoded_len(), 2);
    }

    #[test]
    fn the_streams_of_a_site_take_the_bytes_of_one() {
        let table = |round: i64| Timetable {
            reached: 0,
            streams: (0..4000).map(|stream| (stream, round * i64::from(stream % 4))).collect(),
        };
        let mut told = table(1);
        assert!(told.change_to(table(2)).encoded_len() <= 12);
    }

    #[test]
    fn both_ends_keep_the_same_timetable() {
        let (rng, mut told, mut learnt) =
            (&mut fastrand::Rng::with_seed(1), Timetable::default(), Timetable::default());
        for _ in 0..1000 {
            let mut watermark = || rng.choice([0, 1, 1, 1, 2, -5, NEVER, i64::MIN]).unwrap();
            let streams: Vec<_> =
                (0..8).map(|stream| (stream, watermark())).filter(|(_, watermark)| *watermark != 0).collect();
            learnt.apply(&told.change_to(Timetable { reached: watermark(), streams: streams.clone() }));
            assert_eq!((learnt.reached, &learnt.streams), (told.reached, &streams));
        }
    }
}
