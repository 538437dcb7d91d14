//! How far each stream has come, and how all of them end.
//!
//! A source that has ended can vouch for silence only as far as some other source has got, since
//! that is where a single process would stop. So its clock follows the latest time that the node has
//! heard of, until word comes from the root that all sources have ended.

use cep_core::internal::NEVER;
use cep_lang::Nanos;
use serde::{Deserialize, Serialize};

use super::Node;
use crate::graph::StreamId;
use crate::message::{Clocks, Message};
use crate::{Network, NodeId};

/// After so many heartbeats without a word from a neighbour, none are queued up for it.
const SILENCE: u64 = 8;

/// The clocks that both ends of a link know the one to have told the other, in grains.
#[derive(Default, Serialize, Deserialize)]
pub struct Timetable {
    reached: i64,
    /// By stream.
    streams: Vec<(StreamId, i64)>,
}

impl Timetable {
    /// Becomes `new`, and says how.
    fn change_to(&mut self, new: Timetable) -> Clocks {
        let find = |table: &Timetable, stream| {
            table.streams.binary_search_by_key(&stream, |(known, _)| *known).ok().map(|at| table.streams[at].1)
        };
        let advance = |(at, &(stream, clock)): (usize, &(StreamId, i64))| {
            let in_place = self.streams.get(at).filter(|(known, _)| *known == stream).map(|(_, before)| *before);
            Some(clock.wrapping_sub(in_place.or_else(|| find(self, stream))?))
        };
        let advances: Vec<_> = new.streams.iter().enumerate().map(advance).collect();
        // If most streams advance alike, this vote finds by how much.
        let vote = |(leader, lead): (i64, usize), advance: &i64| match lead {
            0 => (*advance, 1),
            _ if *advance == leader => (leader, lead + 1),
            _ => (leader, lead - 1),
        };
        let (step, _) = advances.iter().flatten().fold((0, 0), vote);
        let odd = new.streams.iter().zip(&advances).filter(|(_, advance)| **advance != Some(step));
        let mut others: Vec<_> = odd
            .map(|(&(stream, clock), advance)| (stream, advance.or(Some(clock.wrapping_sub(new.reached)))))
            .collect();
        if advances.iter().flatten().count() < self.streams.len() {
            others.extend(
                self.streams
                    .iter()
                    .filter(|(stream, _)| find(&new, *stream).is_none())
                    .map(|&(stream, _)| (stream, None)),
            );
            others.sort_unstable();
        }
        let reached = new.reached.wrapping_sub(self.reached);
        *self = new;
        Clocks { reached, step, others }
    }

    fn apply(&mut self, Clocks { reached, step, others }: &Clocks) {
        self.reached = self.reached.wrapping_add(*reached);
        self.streams.iter_mut().for_each(|(_, clock)| *clock = clock.wrapping_add(*step));
        let (known, mut gone) = (self.streams.len(), Vec::new());
        for &(stream, advance) in others {
            match (self.streams[..known].binary_search_by_key(&stream, |(known, _)| *known), advance) {
                (Ok(at), Some(advance)) => {
                    self.streams[at].1 = self.streams[at].1.wrapping_sub(*step).wrapping_add(advance)
                }
                (Err(_), Some(advance)) => self.streams.push((stream, self.reached.wrapping_add(advance))),
                (_, None) => gone.push(stream),
            }
        }
        if !others.is_empty() {
            self.streams.retain(|(stream, _)| gone.binary_search(stream).is_err());
            self.streams.sort_unstable();
        }
    }
}

fn grain(network: &Network) -> Nanos {
    network.terms.grain.unwrap_or(network.terms.heartbeat)
}

fn in_grains(time: Nanos, grain: Nanos) -> i64 {
    if time == NEVER { time } else { time.div_euclid(grain) }
}

#[derive(Serialize, Deserialize)]
pub struct Ending {
    /// The latest time that any source is known to have reached.
    reached: Nanos,
    /// This node's sources that have ended.
    ended: Vec<usize>,
    /// How many of its sources, and of its children with sources below them, have not.
    open: usize,
    /// The latest time of all sources, once they have ended.
    covered: Option<Nanos>,
}

impl Ending {
    pub fn new(network: &Network, node: NodeId) -> Ending {
        let below = network.sources.iter().filter(|source| network.tree.is_under(source.node, node));
        let mut links: Vec<_> = below.map(|source| network.tree.link_towards(node, source.node)).collect();
        links.sort_unstable();
        links.dedup_by(|one, other| one.is_some() && one == other);
        Ending { reached: Nanos::MIN, ended: Vec::new(), open: links.len(), covered: None }
    }
}

impl Node {
    /// After this time no source vouches for silence.
    pub(super) fn vouched_until(&self, network: &Network) -> Nanos {
        self.ending.covered.filter(|_| !network.terms.drain).unwrap_or(NEVER)
    }

    pub(super) fn is_over(&self) -> bool {
        self.ending.covered.is_some()
    }

    pub(super) fn source_reached(&mut self, network: &Network, source: usize, clock: Nanos, has_ended: bool) {
        self.ending.reached = self.ending.reached.max(clock);
        self.set_source_clock(network, source, clock);
        if has_ended {
            self.ending.ended.push(source);
            self.ended_below(network, clock);
        }
    }

    fn set_source_clock(&mut self, network: &Network, source: usize, clock: Nanos) {
        for (_, stream) in &network.graph.source_streams[source] {
            self.routes.entry(*stream).and_modify(|route| route.clock = route.clock.max(clock));
        }
    }

    pub(super) fn advance_ended_sources(&mut self, network: &Network) {
        let clock = if self.is_over() { NEVER } else { self.ending.reached };
        self.ending.ended.clone().into_iter().for_each(|source| self.set_source_clock(network, source, clock));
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

    /// Between heartbeats, only a neighbour for whom some clock has moved is told.
    pub(super) fn tell_clocks(&mut self, network: &Network, is_beat: bool) {
        let grain = grain(network);
        let mut tables = vec![Vec::new(); self.links.len()];
        for (&stream, route) in self.routes.iter().filter(|(_, route)| route.clock > Nanos::MIN) {
            route.to.iter().for_each(|&link| tables[link].push((stream, in_grains(route.clock, grain))));
        }
        for (link, mut streams) in self.links.iter_mut().zip(tables) {
            streams.sort_by_key(|&(stream, _)| stream);
            link.is_due = true;
            let is_news = streams != link.told.streams && !link.is_abandoned;
            link.said += u64::from(is_news);
            if (is_beat || is_news) && self.beats <= link.heard + SILENCE {
                let clocks = link.told.change_to(Timetable { reached: in_grains(self.ending.reached, grain), streams });
                link.send(Message::Clocks(clocks));
            }
        }
    }

    pub(super) fn learn_clocks(&mut self, network: &Network, link: usize, clocks: &Clocks) {
        let (learnt, grain) = (&mut self.links[link].learnt, grain(network));
        learnt.apply(clocks);
        self.ending.reached = self.ending.reached.max(learnt.reached.saturating_mul(grain));
        for (stream, clock) in &learnt.streams {
            if let Some(route) = self.routes.get_mut(stream).filter(|route| route.from == Some(link)) {
                route.clock = route.clock.max(clock.saturating_mul(grain));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::item::encoded_size;

    #[test]
    fn clocks_that_advance_alike_take_three_bytes_however_many_they_are() {
        let table = |now: i64| Timetable {
            reached: now,
            streams: (0..5000).map(|stream| (stream, now - i64::from(stream % 7))).collect(),
        };
        let mut told = table(1000);
        assert_eq!(encoded_size(&told.change_to(table(1001))), 3);
    }

    #[test]
    fn both_ends_keep_the_same_timetable() {
        let (rng, mut told, mut learnt) =
            (&mut fastrand::Rng::with_seed(1), Timetable::default(), Timetable::default());
        for _ in 0..1000 {
            let mut clock = || rng.choice([0, 1, 1, 1, 2, -5, NEVER, i64::MIN]).unwrap();
            let streams: Vec<_> = (0..8).map(|stream| (stream, clock())).filter(|(_, clock)| *clock != 0).collect();
            learnt.apply(&told.change_to(Timetable { reached: clock(), streams: streams.clone() }));
            assert_eq!((learnt.reached, &learnt.streams), (told.reached, &streams));
        }
    }
}
