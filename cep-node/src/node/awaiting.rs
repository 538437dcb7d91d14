//! Asking neighbours for the watermarks that something here waits for. All others come once a heartbeat, so a link with
//! nothing to carry is nearly silent. A wait that goes unasked is only longer: no match depends on this.

use std::collections::BTreeMap;

use cep_core::place::NEVER;

use super::Node;
use super::watermarks::{grain, in_grains};
use crate::Network;
use crate::format::frame::{Awaited, Message};
use crate::graph::{StreamId, Work};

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

impl Node {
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
            let inbox = &running.state.inbox;
            // Other deadlines only free memory.
            let matches_by_time =
                matches!(graph.unit_of(shard).work, Work::Rule { rule, .. } if graph.program.rests_on_silence(rule));
            let first = if matches_by_time { running.state.next_due() } else { inbox.earliest };
            let own = (first < NEVER)
                .then(|| Awaited::between(in_grains(first, grain), in_grains(inbox.latest().unwrap_or(first), grain)));
            let of_readers = running.outputs.iter().filter_map(|stream| by_stream.get(stream).copied());
            if let Some(times) = of_readers.chain(own).reduce(Awaited::with) {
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
        // Without a grain of their own, watermarks move once a heartbeat anyway.
        if network.terms.grain.is_none() || self.links.is_empty() || self.is_frozen || self.is_in_format_1 {
            return;
        }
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
