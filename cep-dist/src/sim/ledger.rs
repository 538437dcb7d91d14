//! What a simulation has delivered, moved and sent.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use cep_core::Match;
use cep_core::internal::{NEVER, Place, Reported, match_of};
use cep_lang::Nanos;

use super::Error;
use super::baselines::{Spread, Volumes};
use crate::graph::{ShardId, UnitId, Work};
use crate::message::Message;
use crate::node::{Move, News};
use crate::station::Packet;
use crate::{Network, NodeId};

/// Into how many periods the span is divided, to show traffic over time.
const PERIODS: usize = 120;

/// Bytes on links.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Traffic {
    /// Of events and matches, as the units were placed.
    pub placed: u64,
    /// The same, had all units been on the root.
    pub central: u64,
    /// The same, but for filters at their sources.
    pub source_filters: u64,
    /// Of all else: heartbeats, clocks, moves, and whatever had to be sent again.
    pub control: u64,
}

/// What came of a simulation. Events and matches count at their own times, and all else when it is sent.
#[derive(Debug, Default)]
pub struct Outcome {
    /// How many matches there were.
    pub matches: u64,
    /// How many attempts, events or matches were given up at a limit.
    pub dropped: u64,
    /// The first node of each shard.
    pub start: Arc<[NodeId]>,
    /// Every move, with its time.
    pub moves: Vec<(Nanos, Move)>,
    /// How often a node crashed, or was late to join.
    pub crashes: u64,
    /// The nodes that kept a unit past their limits, since no node had room.
    pub overfull: BTreeSet<NodeId>,
    /// How many nodes left for good.
    pub departures: u64,
    /// The traffic of the measured time.
    pub measured: Traffic,
    /// That of each of some equal periods, from the first event to the last.
    pub periods: Vec<Traffic>,
    /// For the link above each node, its data and its control traffic in the measured time.
    pub links: Vec<(u64, u64)>,
    /// What each stream held in that time.
    pub volumes: Volumes,
    /// For each stream, the bytes that it put on links in that time.
    pub carried: Vec<u64>,
}

impl Outcome {
    /// Each node with each unit that it ran after so many moves, sinks aside.
    pub fn units_after(&self, network: &Network, moves: usize) -> BTreeSet<(NodeId, UnitId)> {
        let mut shards: BTreeSet<(NodeId, ShardId)> = self.start.iter().copied().zip(0..).collect();
        for (_, moved) in &self.moves[..moves] {
            for &(shard, _) in &moved.shards {
                if !moved.copied.contains(&shard) {
                    shards.remove(&(moved.from, shard));
                }
                shards.insert((moved.to, shard));
            }
        }
        let working =
            shards.into_iter().filter(|&(_, shard)| !matches!(network.graph.unit_of(shard).work, Work::Sink(_)));
        working.map(|(node, shard)| (node, network.graph.shard(shard).unit)).collect()
    }
}

#[derive(Clone)]
struct Delivery {
    count: u64,
    last: Option<Place>,
    until: Nanos,
}

pub struct Ledger<'l> {
    network: &'l Network,
    span: Range<Nanos>,
    measured: Range<Nanos>,
    baselines: [Spread; 2],
    sinks: Vec<Delivery>,
    /// Matches that one sink has had, while another may yet get an earlier one.
    waiting: BTreeMap<Place, Reported>,
    found: &'l mut dyn FnMut(Match),
    pub outcome: Outcome,
}

impl<'l> Ledger<'l> {
    pub fn new(
        network: &'l Network,
        span: Range<Nanos>,
        measured: Range<Nanos>,
        found: &'l mut dyn FnMut(Match),
    ) -> Self {
        let streams = network.graph.streams.len();
        Ledger {
            baselines: [Spread::central(network), Spread::source_filters(network)],
            sinks: vec![Delivery { count: 0, last: None, until: Nanos::MIN }; network.sinks.len()],
            waiting: BTreeMap::new(),
            outcome: Outcome {
                periods: vec![Traffic::default(); PERIODS],
                links: vec![(0, 0); network.tree.sites.len()],
                volumes: Volumes(vec![0; streams]),
                carried: vec![0; streams],
                ..Outcome::default()
            },
            network,
            span,
            measured,
            found,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.sinks.iter().all(|sink| sink.until == NEVER)
    }

    pub fn close(self) -> Outcome {
        self.outcome
    }

    /// Books something under its time, and says whether that is measured.
    fn book(&mut self, time: Nanos, add: impl Fn(&mut Traffic)) -> bool {
        let period = (i128::from(time) - i128::from(self.span.start)) * PERIODS as i128
            / (i128::from(self.span.end.abs_diff(self.span.start)) + 1);
        usize::try_from(period).ok().and_then(|period| self.outcome.periods.get_mut(period)).into_iter().for_each(&add);
        self.measured.contains(&time).then(|| add(&mut self.outcome.measured)).is_some()
    }

    /// Counts a packet on the link above a node, and returns its size.
    pub fn count(&mut self, now: Nanos, lower: NodeId, packet: &Packet, is_new: bool) -> u64 {
        let (mut control, mut data) = (packet.header_bytes() as u64, 0);
        for message in packet.messages.iter() {
            let bytes = message.bytes() as u64;
            let (Message::Item(streams, item), true) = (message, is_new) else {
                control += bytes;
                continue;
            };
            data += bytes;
            if self.book(item.place.time, |traffic| traffic.placed += bytes) {
                self.outcome.links[lower].0 += bytes;
                self.outcome.carried[streams[0] as usize] += bytes;
            }
        }
        if self.book(now, |traffic| traffic.control += control) {
            self.outcome.links[lower].1 += control;
        }
        control + data
    }

    pub fn note(&mut self, now: Nanos, news: impl IntoIterator<Item = News>) -> Result<(), Error> {
        for news in news {
            match news {
                News::Matched { sink, ordinal, place, reported, .. } => self.deliver(sink, ordinal, place, reported)?,
                News::Delivered { sink, until } => {
                    self.sinks[sink].until = until.max(self.sinks[sink].until);
                    self.release();
                }
                News::Produced { stream, time, bytes } => {
                    let [central, source_filters] =
                        self.baselines.each_ref().map(|spread| spread.links_of(stream) * bytes as u64);
                    let add = |traffic: &mut Traffic| {
                        traffic.central += central;
                        traffic.source_filters += source_filters;
                    };
                    if self.book(time, add) {
                        self.outcome.volumes.0[stream as usize] += bytes as u64;
                    }
                }
                News::Dropped { count, .. } => self.outcome.dropped += count,
                News::Placed(start) => self.outcome.start = start,
                News::Unplaceable(unit) => return Err(Error::Unplaceable(self.network.graph.units[unit].name.clone())),
                News::Overfull(node) => _ = self.outcome.overfull.insert(node),
                News::Moved(moved) => self.outcome.moves.push((now, moved)),
            }
        }
        Ok(())
    }

    /// A node that starts again tells its sinks' latest matches once more, under the same ordinals.
    fn deliver(&mut self, sink: usize, ordinal: u64, place: Place, reported: Reported) -> Result<(), Error> {
        let sink = &mut self.sinks[sink];
        if ordinal < sink.count {
            return Ok(());
        } else if ordinal > sink.count || Some(&place) <= sink.last.as_ref() || place.time < sink.until {
            return Err(Error::Broken("a sink got a match twice, or out of its turn"));
        }
        (sink.count, sink.last) = (ordinal + 1, Some(place.clone()));
        self.waiting.insert(place, reported);
        Ok(())
    }

    fn release(&mut self) {
        let until = self.sinks.iter().map(|sink| sink.until).min().unwrap_or(NEVER);
        while let Some(first) = self.waiting.first_entry().filter(|first| first.key().time < until || until == NEVER) {
            self.outcome.matches += 1;
            (self.found)(match_of(&self.network.graph.program, first.remove()));
        }
    }
}
