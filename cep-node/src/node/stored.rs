//! A node, and its shards' state, in their stored form.

use std::collections::BTreeMap;
use std::sync::Arc;

use cep_core::exec::repair::{Retention, Revisions, Shelf};
use cep_core::snapshot;
use cep_lang::plan::StepSet;
use cep_lang::{Nanos, Value};

use super::absence::by_input;
use super::handover::Expected;
use super::routes::Route;
use super::shard::{Running, State, Task};
use super::sink::SinkState;
use super::watermarks::Timetable;
use super::{Link, News, Node};
use crate::format::checkpoint::{self as stored, States};
use crate::format::frame::{Loss, Numbers, PeerMessage};
use crate::graph::{Graph, ShardId, Tap};
use crate::stream::Chunk;
use crate::stream::stored::{ChunkTable, restore};
use crate::{Network, NodeId};

fn narrow<'n>(numbers: impl IntoIterator<Item = &'n usize>) -> Vec<u32> {
    numbers.into_iter().map(|&number| number as u32).collect()
}

fn widen<C: FromIterator<usize>>(numbers: &[u32]) -> C {
    numbers.iter().map(|&number| number as usize).collect()
}

/// Gathers the state of some shards.
pub struct StateWriter {
    /// Whether it has the histories themselves, and so is good on another node.
    is_whole: bool,
    chunks: ChunkTable,
    shards: Vec<stored::State>,
}

impl StateWriter {
    pub fn new(is_whole: bool) -> StateWriter {
        StateWriter { is_whole, chunks: ChunkTable::default(), shards: Vec::new() }
    }

    pub fn add(&mut self, shard: ShardId, state: &State) {
        let own = match &state.task {
            Task::Keyed(keyed) => {
                let (section, past) = keyed.save(self.is_whole);
                stored::State { section: Some(section), past: Some(past), ..Default::default() }
            }
            Task::Sink(sink) => {
                stored::State { delivered: sink.delivered, revisions: sink.revisions.save(), ..Default::default() }
            }
            Task::Filter => return,
        };
        let waiting = |(tap, chunk): &(Tap, Chunk)| stored::Waiting {
            chunk: self.chunks.add(chunk),
            seen: tap.seen.bits(),
            fits: tap.fits.bits(),
            gate: tap.gate as u32,
            is_known: tap.is_known,
        };
        let inbox = state.inbox.waiting.iter().map(waiting).collect();
        let (beginning, has_carried_over) =
            (state.beginning.as_ref().map(snapshot::encode).unwrap_or_default(), state.has_carried_over);
        let (time, awaits_past, settled) = (state.time(), state.awaits_past, Some(state.settled));
        self.shards.push(stored::State {
            shard,
            time,
            beginning,
            inbox,
            has_carried_over,
            awaits_past,
            settled,
            had: state.had.iter().map(|(&input, place)| (input, snapshot::encode(place))).collect(),
            urgent: state.urgent.into_iter().flatten().collect(),
            ..own
        });
    }

    pub fn finish(self, graph: &Graph) -> States {
        States { shards: self.shards, ..self.chunks.finish(&graph.program.plan) }
    }
}

/// The rows that wait in a stored state.
pub(super) fn waiting<'w>(
    stored: &'w stored::State,
    chunks: &'w [Option<Chunk>],
) -> impl Iterator<Item = (Tap, Chunk)> + 'w {
    stored.inbox.iter().filter_map(|&stored::Waiting { chunk, seen, fits, gate, is_known }| {
        let tap = Tap {
            seen: StepSet::from_bits(seen),
            fits: StepSet::from_bits(fits),
            gate: gate as usize,
            is_known,
            ..Tap::default()
        };
        Some((tap, chunks.get(chunk as usize)?.clone()?))
    })
}

impl Node {
    /// A shard with those stored keys that it `owns`, and an empty inbox. A section that cannot be read is left out,
    /// and the rule then withholds the matches that it could have changed.
    pub(super) fn restore_state(
        &mut self,
        network: &Network,
        shard: ShardId,
        stored: &stored::State,
        owns: &dyn Fn(&[Value]) -> bool,
    ) -> State {
        let (graph, retention) = (&network.graph, self.retention(network, shard, Nanos::MIN));
        let (mut state, unit) = (State::new(graph, shard, Retention::NONE), graph.unit_of(shard));
        let restored = match (&mut state.task, &stored.section) {
            (Task::Keyed(keyed), Some(section)) => keyed.restore(
                (stored.time, section, stored.past.as_ref().unwrap_or(&Default::default())),
                owns,
                self.shelf.as_deref(),
            ),
            (Task::Sink(sink), _) => {
                *sink = SinkState {
                    time: stored.time,
                    delivered: stored.delivered,
                    revisions: Revisions::restore(&stored.revisions),
                };
                Some(())
            }
            _ => Some(()),
        };
        if restored.is_none() {
            self.news.push(News::SetAside(format!("the state of `{}`", unit.name)));
            for &rule in unit.rules() {
                self.losses.entry(rule).and_modify(|until| *until = stored.time.max(*until)).or_insert(stored.time);
            }
            state = State::new(graph, shard, Retention::NONE);
        }
        if let Some(keyed) = state.keyed_mut() {
            keyed.position.time = stored.time;
            // What was migrated has no history yet.
            stored.past.is_none().then(|| keyed.maintain(retention));
        }
        let stored::State { has_carried_over, awaits_past, .. } = *stored;
        let settled = stored.settled.unwrap_or(stored.time);
        let (beginning, urgent) = (snapshot::decode(&stored.beginning), stored.urgent[..].try_into().ok());
        let had = stored.had.iter().filter_map(|(&input, place)| Some((input, snapshot::decode(place)?))).collect();
        State { beginning, urgent, had, has_carried_over, awaits_past, settled, ..state }
    }

    /// States that were stored under this network, and their chunks.
    pub(super) fn restore_states(
        &mut self,
        network: &Network,
        stored: &States,
    ) -> (BTreeMap<ShardId, State>, Vec<Option<Chunk>>) {
        let (graph, mut states) = (&network.graph, BTreeMap::new());
        let chunks = restore(&graph.program.plan, &self.usage, stored, |_| {});
        self.news.extend(chunks.iter().any(Option::is_none).then(|| News::SetAside("some events that waited".into())));
        for stored in stored.shards.iter().filter(|stored| (stored.shard as usize) < graph.shards.len()) {
            let mut state = self.restore_state(network, stored.shard, stored, &|_| true);
            waiting(stored, &chunks).for_each(|(tap, chunk)| state.inbox.push(tap, chunk));
            states.insert(stored.shard, state);
        }
        (states, chunks)
    }

    fn write_states(&self, is_whole: bool) -> StateWriter {
        let mut writer = StateWriter::new(is_whole);
        self.shards.iter().for_each(|(&shard, running)| writer.add(shard, &running.state));
        writer
    }

    /// The state of all its shards. With `is_whole` it is good on another node.
    pub fn save_states(&self, network: &Network, is_whole: bool) -> States {
        self.write_states(is_whole).finish(&network.graph)
    }

    pub fn save(&self, network: &Network) -> stored::Node {
        let mut writer = self.write_states(false);
        let route = |(&stream, route): (_, &Route)| stored::Route {
            stream,
            from: route.from.map(|link| link as u32),
            to: narrow(&route.to),
            readers: route.readers.to_vec(),
            kept_for: narrow(&route.kept_for),
            furthest: route.furthest.as_ref().map(snapshot::encode).unwrap_or_default(),
            last: route.last.as_ref().map(snapshot::encode).unwrap_or_default(),
            watermark: route.watermark.into(),
            meter: route.meter,
            corrections: route.corrections,
            advanced_at: route.advanced_at,
        };
        let hosted = |(&shard, running): (_, &Running)| stored::Hosted {
            shard,
            outputs: running.outputs.clone(),
            is_leaving: running.is_leaving,
            errand: running.errand.as_ref().map(|(errand, _)| errand.clone()),
            errand_outputs: running.errand.as_ref().and_then(|(_, outputs)| Some(Numbers { all: outputs.clone()? })),
            rests_until: running.rests_until,
            refusals: running.refusals,
            repairs_at: running.repairs_at,
        };
        stored::Node {
            beats: self.beats,
            links: self.links.iter().map(|link| link.save(&mut writer.chunks)).collect(),
            routes: self.routes.iter().map(route).collect(),
            shards: self.shards.iter().map(hosted).collect(),
            states: writer.finish(&network.graph),
            ending: self.ending.clone(),
            is_closed: self.is_closed,
            is_frozen: self.is_frozen,
            holds: self
                .holds
                .iter()
                .map(|(&unit, &(node, until))| stored::Hold { unit: unit as u32, node: node as u32, until })
                .collect(),
            gaps: self.gaps.clone(),
            now: self.now,
            uptime: self.uptime,
            repairs_at: self.repairs_at,
            primed: self.primed.iter().copied().collect(),
            lacking: self.lacking.values().copied().collect(),
            owed: self.owed.values().copied().collect(),
            severed_at: self.severed_at,
            strain: self.strain.clone(),
            delays: self.delays.clone(),
            max_history: Some(self.max_history as u64),
            losses: self.losses.iter().map(|(&rule, &until)| Loss { rule: rule as u32, until }).collect(),
        }
    }

    pub fn restore(network: &Network, id: NodeId, stored: stored::Node, shelf: Option<Arc<dyn Shelf>>) -> Node {
        let stored::Node { beats, ending, is_closed, is_frozen, gaps, now, uptime, repairs_at, strain, delays, .. } =
            stored;
        let mut node = Node {
            beats,
            ending,
            is_closed,
            is_frozen,
            gaps,
            now,
            uptime,
            repairs_at,
            strain,
            delays,
            ..Node::empty(network, id, shelf)
        };
        node.primed = stored.primed.iter().copied().collect();
        (node.lacking, node.owed, node.severed_at) =
            (by_input(&stored.lacking), by_input(&stored.owed), stored.severed_at);
        node.max_history = stored.max_history.and_then(|most| most.try_into().ok()).unwrap_or(usize::MAX);
        node.holds = stored.holds.iter().map(|hold| (hold.unit as usize, (hold.node as usize, hold.until))).collect();
        node.losses = stored.losses.iter().map(|loss| (loss.rule as usize, loss.until)).collect();
        let (mut states, chunks) = node.restore_states(network, &stored.states);
        node.links
            .iter_mut()
            .zip(stored.links)
            .for_each(|(link, stored)| *link = Link::restore(link.peer, stored, &chunks));
        for stored::Route {
            stream,
            from,
            to,
            readers,
            kept_for,
            last,
            furthest,
            watermark,
            meter,
            corrections,
            advanced_at,
        } in stored.routes
        {
            let (from, to, kept_for, last) =
                (from.map(|link| link as usize), widen(&to), widen(&kept_for), snapshot::decode(&last));
            node.routes.insert(
                stream,
                Route {
                    furthest: snapshot::decode(&furthest),
                    from,
                    to,
                    readers: readers.into(),
                    kept_for,
                    last,
                    watermark: watermark.into(),
                    meter,
                    corrections,
                    advanced_at,
                },
            );
        }
        for stored::Hosted { shard, outputs, is_leaving, errand, errand_outputs, rests_until, refusals, repairs_at } in
            stored.shards
        {
            let state = states.remove(&shard).unwrap_or_else(|| State::new(&network.graph, shard, Retention::NONE));
            let errand = errand.map(|errand| (errand, errand_outputs.map(|outputs| outputs.all)));
            node.shards
                .insert(shard, Running { state, outputs, is_leaving, errand, rests_until, refusals, repairs_at });
        }
        node.recount(network);
        node
    }
}

impl Link {
    fn save(&self, chunks: &mut ChunkTable) -> stored::Link {
        let timetable = |table: &Timetable| {
            let (streams, watermarks) = table.streams.iter().copied().unzip();
            stored::Timetable { reached: table.reached, streams, watermarks }
        };
        let kept = self.expected.iter().flat_map(|expected| &expected.kept);
        let (kept_streams, (kept_corrections, kept_chunks)) =
            kept.map(|(stream, corrections, chunk)| (*stream, (*corrections, chunks.add(chunk)))).unzip();
        stored::Link {
            outbox: self
                .outbox
                .iter()
                .map(|message| PeerMessage { generation: 0, message: Some(message.clone()) })
                .collect(),
            is_due: self.is_due,
            is_pressing: self.is_pressing,
            told_severed: self.told_severed,
            peer_severed: self.peer_severed,
            said: self.said,
            is_abandoned: self.is_abandoned,
            heard: self.heard,
            weighed: self.weighed,
            calm: self.calm,
            told: timetable(&self.told),
            learnt: timetable(&self.learnt),
            asked: self.asked,
            peer_awaits: self.peer_awaits,
            told_hosting: narrow(&self.told_hosting),
            peer_hosting: narrow(&self.peer_hosting),
            offered: self.offered.clone(),
            expected: self.expected.as_ref().map(|expected| expected.requests.clone()).unwrap_or_default(),
            kept_streams,
            kept_chunks,
            kept_corrections,
        }
    }

    fn restore(peer: NodeId, stored: stored::Link, chunks: &[Option<Chunk>]) -> Link {
        let timetable = |table: stored::Timetable| Timetable {
            reached: table.reached,
            streams: table.streams.into_iter().zip(table.watermarks).collect(),
        };
        let kept = stored
            .kept_streams
            .iter()
            .zip(&stored.kept_chunks)
            .zip(stored.kept_corrections.iter().chain(std::iter::repeat(&0)));
        let kept = kept
            .filter_map(|((&stream, &chunk), &corrections)| {
                Some((stream, corrections, chunks.get(chunk as usize)?.clone()?))
            })
            .collect();
        Link {
            peer,
            outbox: stored.outbox.into_iter().filter_map(|it| it.message).collect(),
            is_due: stored.is_due,
            is_pressing: stored.is_pressing,
            interpreter: None,
            told_severed: stored.told_severed,
            peer_severed: stored.peer_severed,
            said: stored.said,
            is_abandoned: stored.is_abandoned,
            heard: stored.heard,
            weighed: stored.weighed,
            calm: stored.calm,
            told: timetable(stored.told),
            learnt: timetable(stored.learnt),
            asked: stored.asked,
            peer_awaits: stored.peer_awaits,
            told_hosting: widen(&stored.told_hosting),
            peer_hosting: widen(&stored.peer_hosting),
            offered: stored.offered,
            expected: (!stored.expected.is_empty()).then_some(Expected { requests: stored.expected, kept }),
        }
    }
}
