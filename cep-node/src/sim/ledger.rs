//! What a simulation has delivered, moved and sent.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use cep_core::Match;
use cep_core::exec::repair::Delivery;
use cep_core::matches::{Reported, corrected, match_of};
use cep_core::place::{NEVER, Place, RowKind};
use cep_lang::Nanos;

use super::baselines::{Spread, Volumes};
use super::scenario::Error;
use crate::format::frame::Lack;
use crate::graph::{Network, ShardId, StreamId, Unit, UnitId, Work};
use crate::machine::Processor;
use crate::node::{Move, News};
use crate::stream::{Chunk, wire};
use crate::tree::NodeId;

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
    /// Of all else: the heads of packets, watermarks, moves, and whatever had to be sent again.
    pub control: u64,
}

/// What came of a simulation. Events and matches count at their own times, and all else when it is sent.
#[derive(Default)]
pub struct Outcome {
    /// How many matches there were.
    pub matches: u64,
    /// If there were senders, all that each sink got.
    pub sinks: Vec<Vec<Match>>,
    /// Those of the scenario, with what they were told.
    pub subscribers: Vec<super::Subscriber>,
    /// How many attempts, events or matches were given up at a limit.
    pub dropped: u64,
    /// The first node of each shard.
    pub start: Vec<NodeId>,
    /// Every move, with its time.
    pub moves: Vec<(Nanos, Move)>,
    /// How often a node crashed, or was late to join.
    pub crashes: u64,
    /// The nodes that kept a unit past their limits, since no node had room.
    pub overfull: BTreeSet<NodeId>,
    /// How often the deployment changed.
    pub reloads: u64,
    /// Each node with each parent that it has had.
    pub parents: BTreeSet<(NodeId, NodeId)>,
    /// The generations that began while some site was absent.
    pub with_absences: BTreeSet<u64>,
    /// The units that were primed meanwhile and read from such a site, each with whether it waited for that.
    pub lacking: BTreeSet<(String, bool)>,
    /// In words, why changes waited for a site, and all that any has lost.
    pub obstacles: BTreeSet<String>,
    /// See the last.
    pub lost: BTreeSet<String>,
    /// How many nodes left for good.
    pub departures: u64,
    /// The nodes that lost their disks and were replaced, in turn.
    pub replacements: Vec<NodeId>,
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
    /// By rule, how long after its end each match of that time reached a sink.
    pub latencies: BTreeMap<usize, Vec<Nanos>>,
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
struct SinkProgress {
    count: u64,
    /// Whether it may have been rebuilt, so that its ordinals tell nothing.
    is_replaced: bool,
    last: Option<Place>,
    until: Nanos,
}

pub struct Ledger<'l> {
    network: &'l Network,
    span: Range<Nanos>,
    measured: Range<Nanos>,
    baselines: [Spread; 2],
    sinks: Vec<SinkProgress>,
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
            sinks: vec![
                SinkProgress { count: 0, is_replaced: false, last: None, until: Nanos::MIN };
                network.sinks.len()
            ],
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

    /// Which of the periods a time is in, if any, and whether it is measured.
    fn slot(&self, time: Nanos) -> (Option<usize>, bool) {
        let period = (i128::from(time) - i128::from(self.span.start)) * PERIODS as i128
            / (i128::from(self.span.end.abs_diff(self.span.start)) + 1);
        (usize::try_from(period).ok().filter(|period| *period < PERIODS), self.measured.contains(&time))
    }

    /// Books something under its time, and says whether that is measured.
    fn book(&mut self, time: Nanos, add: impl Fn(&mut Traffic)) -> bool {
        let (period, is_measured) = self.slot(time);
        period.inspect(|&period| add(&mut self.outcome.periods[period]));
        is_measured.then(|| add(&mut self.outcome.measured)).is_some()
    }

    /// The size of some rows, in parts that are each booked under one time.
    fn sizes(&self, network: &Network, streams: &[StreamId], chunk: &Chunk) -> Vec<(Nanos, u64)> {
        let time = |row: &u16| chunk.place(*row).time;
        let parts =
            chunk.rows().chunk_by(|one, next| time(one) == time(next) || self.slot(time(one)) == self.slot(time(next)));
        parts.map(|rows| (time(&rows[0]), wire::size(&network.graph, streams, chunk, rows) as u64)).collect()
    }

    /// Counts bytes that are no rows on the link above a node.
    pub fn count_control(&mut self, now: Nanos, lower: NodeId, bytes: u64) {
        if self.book(now, |traffic| traffic.control += bytes) {
            self.outcome.links[lower].1 += bytes;
        }
    }

    /// Takes a node's news under the network or one of its variants, whose streams are not counted. Returns the bytes
    /// of the rows that were sent to each neighbour.
    pub fn note(
        &mut self,
        now: Nanos,
        node: NodeId,
        network: &Network,
        news: impl Iterator<Item = News>,
    ) -> Result<Vec<(usize, u64)>, Error> {
        let (base, mut sent) = (self.network, Vec::new());
        let is_variant = !std::ptr::eq(network, base);
        let rules = std::cell::LazyCell::new(|| network.graph.program.namesakes(&base.graph.program));
        for news in news {
            match news {
                News::Matched { sink, ordinal, delivery: Delivery { kind, place, reported, revision, .. } } => {
                    let found = match is_variant {
                        true => rules[reported.rule as usize]
                            .map(|rule| (place.renumbered(&rules), Reported { rule: rule as u32, ..reported })),
                        false => Some((place, reported)),
                    };
                    if let Some((_, it)) = found.as_ref().filter(|(_, it)| self.measured.contains(&it.end)) {
                        self.outcome.latencies.entry(it.rule as usize).or_default().push(now - it.end);
                    }
                    self.deliver(sink, ordinal, found, (kind, revision))?
                }
                News::Delivered { sink, until } => {
                    self.sinks[sink].until = until.max(self.sinks[sink].until);
                    self.release();
                }
                News::Sent { link, streams, chunk } => {
                    let peer = network.tree.neighbours(node)[link];
                    let lower = base.tree.lower_of(node, peer);
                    for (time, bytes) in self.sizes(network, &streams, &chunk) {
                        sent.push((peer, bytes));
                        if !is_variant && self.book(time, |traffic| traffic.placed += bytes) {
                            self.outcome.links[lower].0 += bytes;
                            self.outcome.carried[streams[0] as usize] += bytes;
                        }
                    }
                }
                News::Produced { stream, chunk, .. } if !is_variant => {
                    for (time, bytes) in self.sizes(network, &[stream], &chunk) {
                        let [central, source_filters] =
                            self.baselines.each_ref().map(|spread| spread.links_of(stream) * bytes);
                        let add = |traffic: &mut Traffic| {
                            traffic.central += central;
                            traffic.source_filters += source_filters;
                        };
                        if self.book(time, add) {
                            self.outcome.volumes.0[stream as usize] += bytes;
                        }
                    }
                }
                News::Counted { rule, matches: 1.., .. } if !may_run(network, node, rule) => {
                    return Err(Error::Broken("a rule ran on a node that lacks a label which it needs"));
                }
                // A rule that only a variant has may well get events from before it began.
                News::Counted { rule, dropped, .. } => {
                    self.outcome.dropped += if !is_variant || rules[rule].is_some() { dropped } else { 0 };
                }
                News::Overfull => _ = self.outcome.overfull.insert(node),
                News::Moved(moved) => self.outcome.moves.push((now, moved)),
                News::SetAside(_) => return Err(Error::Broken("a node could not read or apply its input")),
                News::Produced { .. } => {}
            }
        }
        Ok(sent)
    }

    pub fn note_change(&mut self, processor: &Processor) {
        let (change, outcome) = (&processor.state().change, &mut self.outcome);
        outcome.with_absences.extend((!change.absent.is_empty()).then_some(change.generation));
        outcome.lost.extend(change.lost.iter().cloned());
        outcome.obstacles.extend(processor.state().agreement.barrier.needed.values().cloned());
        if let Some((node, network)) = processor.node() {
            outcome.parents.extend(network.tree.sites[node.id].parent.map(|parent| (node.id, parent)));
            let lack = |it: &Lack| (network.graph.unit_of(it.shard).name.clone(), it.is_awaited);
            outcome.lacking.extend(node.lacking.values().map(lack));
        }
    }

    /// A node has lost its disk, so its sinks may get matches again. So may those below it, if they `may_be_behind` by
    /// the time that it is replaced.
    pub fn replace(&mut self, node: NodeId, may_be_behind: bool) {
        self.outcome.replacements.push(node);
        let is_hit = |home| home == node || may_be_behind && self.network.tree.is_under(home, node);
        let own = self.network.sinks.iter().zip(&mut self.sinks).filter(|(sink, _)| is_hit(sink.node));
        own.for_each(|(_, sink)| (sink.until, sink.is_replaced) = (Nanos::MIN, true));
    }

    /// A node that starts again tells its sinks' latest matches once more, under the same ordinals.
    /// `found` is absent if only a variant has its rule.
    fn deliver(
        &mut self,
        sink: usize,
        ordinal: u64,
        found: Option<(Place, Reported)>,
        (kind, revision): (RowKind, u32),
    ) -> Result<(), Error> {
        let (told, sink) = (self.outcome.sinks.get_mut(sink), &mut self.sinks[sink]);
        let is_early = |(place, _): &(Place, _)| Some(place) <= sink.last.as_ref() || place.time < sink.until;
        sink.count = if sink.is_replaced { ordinal } else { sink.count };
        if ordinal < sink.count {
            return Ok(());
        } else if ordinal > sink.count || told.is_none() && found.as_ref().is_some_and(is_early) {
            return Err(Error::Broken("a sink got a match twice, or out of its turn"));
        }
        sink.count += 1;
        if let Some(told) = told {
            told.extend(found.map(|(_, reported)| corrected(&self.network.graph.program, reported, kind, revision)));
        } else if let Some((place, reported)) = found {
            sink.last = Some(place.clone());
            self.waiting.insert(place, reported);
        }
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

fn may_run(network: &Network, node: NodeId, rule: usize) -> bool {
    let is_its = |unit: &&Unit| matches!(unit.work, Work::Rule { rule: own, .. } if own == rule);
    network
        .graph
        .units
        .iter()
        .filter(|unit| !unit.needs.is_empty())
        .filter(is_its)
        .all(|unit| network.has_labels(node, unit))
}
