//! Asking neighbours for the watermarks that something here waits for. All others come once a heartbeat, so a link with
//! nothing to carry is nearly silent. Most rows can complete no match, and nothing waits for those. A wait that goes
//! unasked is only longer: no match depends on this.

use std::collections::BTreeMap;

use cep_core::exec::{Gating, Part, Shard};
use cep_core::place::RowKind;
use cep_core::program::Program;
use cep_lang::Nanos;

use super::inbox::Waiting;
use super::keyed::inputs;
use super::routes::Route;
use super::shard::State;
use super::watermarks::{grain, in_grains};
use super::{Link, Node};
use crate::Network;
use crate::format::frame::Message;
use crate::graph::{Graph, ShardId, StreamId, Work};

/// If more rows than this wait at a rule, to ask costs little beside them, and less than to look through them.
const FEW_ROWS: usize = 64;
/// With more chunks than this, it has long been kept waiting.
const FEW_CHUNKS: usize = 1024;
/// In heartbeats.
const NEAR: Nanos = 4;

impl State {
    /// Must follow when a chunk has joined its inbox.
    pub(super) fn note_urgency(&mut self, network: &Network, shard: ShardId) {
        let (graph, waiting) = (&network.graph, &self.inbox.waiting);
        let Some(last @ (tap, new)) = waiting.last().filter(|_| asks(network)) else { return };
        let (unit, is_passage) = (graph.unit_of(shard), |(tap, _): &Waiting| tap.seen.is_empty());
        let summons = || waiting.iter().filter(|it| is_passage(it));
        let among = |chunks: &[Waiting]| self.keyed()?.urgent(&inputs(&graph.program, unit.rule()?, chunks));
        let all_new = new.first().zip(new.last()).map(|(first, last)| [first.time, last.time]);
        let times = match &unit.work {
            _ if waiting.len() > FEW_CHUNKS || new.kind() == RowKind::Past => all_new,
            // Events only go into a pane, whose end is a deadline.
            Work::Part { part: Part::Partial, .. } | Work::Rule { gating: Gating { has_partials: true, .. }, .. }
                if !tap.seen.is_empty() =>
            {
                None
            }
            // A pull has many rows that never cross a link, so it looks at those again only when it is summoned.
            _ if unit.is_pull() && summons().map(|(_, chunk)| chunk.rows().len()).sum::<usize>() <= FEW_ROWS => {
                match is_passage(last) {
                    true => among(waiting),
                    false => among(&Vec::from_iter(summons().chain([last]).cloned())),
                }
            }
            Work::Rule { .. } if self.inbox.rows() <= FEW_ROWS => among(waiting),
            _ => all_new,
        };
        let earlier = self.urgent.filter(|[_, last]| *last >= self.inbox.earliest);
        self.urgent =
            earlier.into_iter().chain(times).reduce(|one, other| [one[0].min(other[0]), one[1].max(other[1])]);
    }

    /// The first time that it waits for.
    fn awaited(&self, work: &Work, program: &Program) -> Option<Nanos> {
        let rows = self
            .urgent
            .filter(|[_, last]| *last >= self.inbox.earliest)
            .map(|[first, _]| first.max(self.inbox.earliest));
        // Other deadlines only free memory.
        let yields_by_time = !matches!(work, Work::Rule { rule, .. } if !program.rests_on_silence(*rule));
        rows.into_iter().chain(self.keyed().filter(|_| yields_by_time).and_then(Shard::next_deadline)).min()
    }
}

/// Without a grain of their own, watermarks move once a heartbeat anyway.
fn asks(network: &Network) -> bool {
    network.terms.grain.is_some() && network.tree.sites.len() > 1
}

impl Route {
    /// Whether it has yet to pass a time, in grains, and can be expected to before long. One that is far behind or
    /// stands still must not hold up the word on others.
    pub(super) fn is_about_to_pass(&self, network: &Network, time: i64, uptime: Nanos) -> bool {
        let (near, grain) = (network.terms.heartbeat.saturating_mul(NEAR), grain(network));
        let behind = time.saturating_sub(in_grains(self.watermark.time, grain));
        (0..near / grain).contains(&behind) && uptime - self.advanced_at < near
    }
}

impl Node {
    /// The next time that a neighbour waits for its streams to pass.
    pub(super) fn awaited_by_peers(&self, network: &Network) -> Option<Nanos> {
        let is_open = |link: &&Link| link.told.streams.iter().any(|(_, told)| Some(*told) <= link.peer_awaits);
        let next = self.links.iter().filter(is_open).filter_map(|link| link.peer_awaits).min()?;
        Some(next.saturating_add(1).saturating_mul(grain(network)))
    }

    /// A pull that waits for a rule's summons is about to send it something. If the rule asks for its other inputs
    /// meanwhile, that takes no round trip of its own.
    fn awaited_by_pulls(&self, graph: &Graph, rule: ShardId) -> impl Iterator<Item = i64> {
        let has_gates = matches!(graph.unit_of(rule).work, Work::Rule { gating: Gating { gates: 1.., .. }, .. });
        let is_summons = |stream: &StreamId| {
            let is_of_part = graph.maker(*stream).is_some_and(|maker| graph.unit_of(maker).has_state());
            is_of_part && graph.stream(*stream).readers.iter().any(|&reader| graph.unit_of(reader).is_pull())
        };
        let summons = has_gates.then(|| graph.inputs(rule).filter(is_summons)).into_iter().flatten();
        let links = summons.filter_map(|stream| self.routes.get(&stream)).flat_map(|route| &route.to);
        links.filter_map(|&link| self.links[link].peer_awaits)
    }

    /// By link, the first time that its own shards or its other neighbours wait for.
    fn awaited_by_link(&self, network: &Network) -> Vec<Option<i64>> {
        let (graph, mut by_stream) = (&network.graph, BTreeMap::<StreamId, i64>::new());
        let note = |by_stream: &mut BTreeMap<_, i64>, stream, time: i64| {
            if self.routes.get(&stream).is_some_and(|route| route.is_about_to_pass(network, time, self.uptime)) {
                by_stream.entry(stream).and_modify(|known| *known = time.min(*known)).or_insert(time);
            }
        };
        for (&stream, route) in &self.routes {
            let asked = route.to.iter().filter_map(|&link| self.links[link].peer_awaits);
            asked.for_each(|time| note(&mut by_stream, stream, time));
        }
        // A shard comes after all that feed it.
        for (&shard, running) in self.shards.iter().rev() {
            let own = running.state.awaited(&graph.unit_of(shard).work, &graph.program);
            let of_readers = running.outputs.iter().filter_map(|stream| by_stream.get(stream).copied()).min();
            let times = own.map(|time| in_grains(time, grain(network))).into_iter().chain(of_readers);
            for time in times.chain(self.awaited_by_pulls(graph, shard).max()) {
                graph.inputs(shard).for_each(|stream| note(&mut by_stream, stream, time));
            }
        }
        let mut by_link = vec![None; self.links.len()];
        for (link, time) in by_stream.into_iter().filter_map(|(stream, time)| Some((self.routes[&stream].from?, time)))
        {
            by_link[link] = Some(time.min(by_link[link].unwrap_or(time)));
        }
        by_link
    }

    /// A link has one question at a time. The answer has the watermarks as they are by then, which mostly serves the
    /// later waits too.
    pub(super) fn ask_for_watermarks(&mut self, network: &Network) {
        if !asks(network) || self.is_frozen || self.is_in_format_1 {
            return;
        }
        self.shards.values_mut().filter_map(|running| running.state.keyed_mut()).for_each(Shard::drop_stale_timers);
        let (wanted, beats) = (self.awaited_by_link(network), self.beats);
        for (link, wanted) in self.links.iter_mut().zip(wanted).filter(|(link, _)| link.is_heard(beats)) {
            if let Some(time) = wanted.filter(|time| link.asked != Some(*time)) {
                link.asked = wanted;
                link.send(Message::Await(time.wrapping_sub(link.told.reached)));
            }
        }
    }
}
