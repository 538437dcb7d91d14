//! Keeping a rule within its latency goal. Each node measures the delay to its parent, and tells all others.
//!
//! A shard's *way* at a node is the delay from its furthest source to there, and on to its rule's furthest sink. The
//! sources of a pull include those of its summons, so its way has the round trip.

use cep_lang::Nanos;

use super::Node;
use crate::format::frame::{Delay, Message};
use crate::graph::ShardId;
use crate::{Network, NodeId};

/// So many heartbeats lie between two measurements.
const PERIOD: u64 = 32;
/// Every node hears of a change of a delay, so it must be one part in so many of the delay, and of the tightest goal.
const NOTABLE: Nanos = 8;

fn tightest_goal(network: &Network) -> Option<Nanos> {
    network.graph.units.iter().filter_map(|unit| unit.latency).min()
}

impl Node {
    pub(super) fn ping(&mut self, network: &Network) {
        if self.beats % PERIOD == 1
            && self.id != network.tree.root
            && self.is_heard(0)
            && tightest_goal(network).is_some()
        {
            self.links[0].send(Message::Ping(self.now));
        }
    }

    pub(super) fn measure_delay(&mut self, network: &Network, sent: Nanos) {
        let (node, sample) = (self.id as u32, self.now.saturating_sub(sent).max(0) / 2);
        let (known, goal) = (self.delays.get(&node).copied(), tightest_goal(network).unwrap_or(0));
        // One answer that an outage has held up says little about the link.
        let nanos = known.map_or(sample, |known| sample.min(4 * known + goal / 4));
        if known.is_none_or(|known| (nanos - known).abs() > known.max(goal) / NOTABLE) {
            self.learn_delay(Delay { node, nanos }, None);
        }
    }

    pub(super) fn learn_delay(&mut self, delay: Delay, link: Option<usize>) {
        self.delays.insert(delay.node, delay.nanos);
        self.flood(&Message::Delay(delay), link);
    }

    fn delay(&self, network: &Network, mut from: NodeId, to: NodeId) -> Nanos {
        let (tree, mut sum) = (&network.tree, 0 as Nanos);
        while let Some(next) = tree.link_towards(from, to).map(|link| tree.neighbours(from)[link]) {
            sum = sum.saturating_add(self.delays.get(&(tree.lower_of(from, next) as u32)).copied().unwrap_or(0));
            from = next;
        }
        sum
    }

    /// By how much a shard's way at a node is longer than its rule's goal, if that has one.
    pub(super) fn overrun(&self, network: &Network, shard: ShardId, node: NodeId) -> Nanos {
        let graph = &network.graph;
        let Some(goal) = graph.unit_of(shard).latency else { return 0 };
        let sources = graph.sources_of(graph.inputs(shard)).into_iter().map(|source| network.sources[source].node);
        let furthest =
            |ends: &mut dyn Iterator<Item = NodeId>| ends.map(|end| self.delay(network, node, end)).max().unwrap_or(0);
        let way = furthest(&mut { sources }).saturating_add(furthest(&mut graph.sink_nodes(shard).into_iter()));
        way.saturating_sub(goal).max(0)
    }
}
