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
use super::shard::State;
use super::watermarks::{grain, in_grains};
use super::{Link, Node};
use crate::Network;
use crate::format::frame::{Awaited, Message};
use crate::graph::{Graph, ShardId, StreamId, Work};

/// If more rows than this wait at a rule, to ask costs little beside them, and less than to look through them.
const FEW_ROWS: usize = 64;
/// With more chunks than this, it has long been kept waiting.
const FEW_CHUNKS: usize = 1024;

impl Awaited {
    fn between(from: i64, last: i64) -> Awaited {
        Awaited { from, count: last.abs_diff(from).saturating_add(1) }
    }

    fn last(self) -> i64 {
        self.from.saturating_add_unsigned(self.count.saturating_sub(1))
    }

    /// Whether a stream with this watermark has yet to pass some of them.
    pub(super) fn is_after(self, watermark: i64) -> bool {
        self.count > 0 && watermark <= self.last()
    }

    fn with(self, other: Awaited) -> Awaited {
        match (self.count, other.count) {
            (0, _) => other,
            (_, 0) => self,
            _ => Awaited::between(self.from.min(other.from), self.last().max(other.last())),
        }
    }

    /// What to ask for in place of this, unless it will do. A `heartbeat` is in grains.
    fn renewed(self, wanted: Awaited, heartbeat: i64) -> Option<Awaited> {
        if self.with(wanted) == self {
            return (self.count - wanted.count > 2 * heartbeat as u64).then_some(wanted);
        }
        // More has come to wait before the last was answered. If that goes on, asking each time would only cost time.
        let is_steady = self.is_after(wanted.from) && wanted.last() > self.last();
        Some(Awaited { count: wanted.count.saturating_add(if is_steady { heartbeat as u64 } else { 0 }), ..wanted })
    }
}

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

    /// The first and the last time that it waits for.
    fn awaited(&self, work: &Work, program: &Program) -> Option<[Nanos; 2]> {
        let rows = self.urgent.map(|[first, last]| [first.max(self.inbox.earliest), last]);
        let rows = rows.filter(|[first, last]| first <= last);
        // Other deadlines only free memory.
        let yields_by_time = !matches!(work, Work::Rule { rule, .. } if !program.rests_on_silence(*rule));
        let deadline = self.keyed().filter(|_| yields_by_time).and_then(Shard::next_deadline);
        match (rows, deadline) {
            (Some([first, last]), _) => Some([deadline.map_or(first, |deadline| deadline.min(first)), last]),
            (None, deadline) => deadline.map(|deadline| [deadline; 2]),
        }
    }
}

/// Without a grain of their own, watermarks move once a heartbeat anyway.
fn asks(network: &Network) -> bool {
    network.terms.grain.is_some() && network.tree.sites.len() > 1
}

impl Node {
    /// The next time that a neighbour waits for one of its streams to pass.
    pub(super) fn awaited_by_peers(&self, network: &Network) -> Option<Nanos> {
        let next = |link: &Link| {
            let behind = link.told.streams.iter().filter(|(_, told)| link.peer_awaits.is_after(*told));
            behind.map(|(_, told)| link.peer_awaits.from.max(*told)).min()
        };
        self.links.iter().filter_map(next).min().map(|grains| grains.saturating_add(1).saturating_mul(grain(network)))
    }

    /// A pull that waits for a rule's summons is about to send it something. If the rule asks for its other inputs
    /// meanwhile, that takes no round trip of its own.
    fn awaited_by_pulls(&self, graph: &Graph, rule: ShardId) -> impl Iterator<Item = Awaited> {
        let has_gates = matches!(graph.unit_of(rule).work, Work::Rule { gating: Gating { gates: 1.., .. }, .. });
        let is_summons = |stream: &StreamId| {
            let is_of_part = graph.maker(*stream).is_some_and(|maker| graph.unit_of(maker).has_state());
            is_of_part && graph.stream(*stream).readers.iter().any(|&reader| graph.unit_of(reader).is_pull())
        };
        let summons = has_gates.then(|| graph.inputs(rule).filter(is_summons)).into_iter().flatten();
        let links = summons.filter_map(|stream| self.routes.get(&stream)).flat_map(|route| &route.to);
        // The pull asks again for whatever the rule does, so with more than the first time each would outbid the other.
        links.map(|&link| self.links[link].peer_awaits).map(|times| Awaited { count: times.count.min(1), ..times })
    }

    /// By link: what its own shards wait for, and what its other neighbours do.
    fn awaited_by_link(&self, network: &Network) -> Vec<Awaited> {
        let (graph, grain, mut by_stream) = (&network.graph, grain(network), BTreeMap::<StreamId, Awaited>::new());
        let note = |by_stream: &mut BTreeMap<_, Awaited>, stream, times: Awaited| {
            if self.routes.get(&stream).is_some_and(|route| times.is_after(in_grains(route.watermark.time, grain))) {
                by_stream.entry(stream).and_modify(|known| *known = known.with(times)).or_insert(times);
            }
        };
        for (&stream, route) in &self.routes {
            let asked = route.to.iter().map(|&link| self.links[link].peer_awaits).filter(|times| times.count > 0);
            asked.for_each(|times| note(&mut by_stream, stream, times));
        }
        // A shard comes after all that feed it.
        for (&shard, running) in self.shards.iter().rev() {
            let own = running.state.awaited(&graph.unit_of(shard).work, &graph.program);
            let own = own.map(|[first, last]| Awaited::between(in_grains(first, grain), in_grains(last, grain)));
            let of_readers = running.outputs.iter().filter_map(|stream| by_stream.get(stream).copied());
            if let Some(times) = of_readers.chain(own).chain(self.awaited_by_pulls(graph, shard)).reduce(Awaited::with)
            {
                graph.inputs(shard).for_each(|stream| note(&mut by_stream, stream, times));
            }
        }
        let mut by_link = vec![Awaited::default(); self.links.len()];
        for (stream, times) in by_stream {
            self.routes[&stream].from.inspect(|&link| by_link[link] = by_link[link].with(times));
        }
        by_link
    }

    pub(super) fn ask_for_watermarks(&mut self, network: &Network) {
        if !asks(network) || self.is_frozen || self.is_in_format_1 {
            return;
        }
        self.shards.values_mut().filter_map(|running| running.state.keyed_mut()).for_each(Shard::drop_stale_timers);
        let (wanted, heartbeat) = (self.awaited_by_link(network), in_grains(network.terms.heartbeat, grain(network)));
        for (link, wanted) in self.links.iter_mut().zip(wanted).filter(|(link, _)| link.is_heard(self.beats)) {
            if let Some(times) = link.asked.renewed(wanted, heartbeat) {
                link.asked = times;
                link.send(Message::Await(times));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rare_wait_is_asked_for_exactly_and_a_steady_one_once_a_heartbeat() {
        let asks = |waits: &mut dyn Iterator<Item = [i64; 2]>| {
            let mut asked = Awaited::default();
            let renew =
                |[from, last]: [i64; 2]| asked.renewed(Awaited::between(from, last), 1000).inspect(|new| asked = *new);
            Vec::from_iter(waits.filter_map(renew).map(|it| [it.from, it.last()]))
        };
        assert_eq!(asks(&mut [[10, 10], [10, 10], [500, 500]].into_iter()), [[10, 10], [500, 500]]);
        assert_eq!(asks(&mut (0..100).map(|pulse| [20 * pulse, 20 * pulse + 30])), [[0, 30], [20, 1050], [1040, 2070]]);
        // Between two deadlines that are far apart, nothing waits.
        assert_eq!(asks(&mut [[10, 60_000], [60_000, 60_000]].into_iter()), [[10, 60_000], [60_000, 60_000]]);
    }
}
