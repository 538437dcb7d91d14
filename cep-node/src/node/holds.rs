//! Units that are to be on one node, whatever the forces say.

use std::collections::BTreeMap;

use super::Node;
use crate::graph::{ShardId, UnitId};
use crate::{Network, NodeId};

/// For some units, their node and the heartbeat until which they are kept there.
pub type Holds = BTreeMap<UnitId, (NodeId, u64)>;

/// The node on which a shard must be, if there is one.
pub fn goal(network: &Network, holds: &Holds, shard: ShardId) -> Option<NodeId> {
    let shard = network.graph.shard(shard);
    shard.pin.or_else(|| Some(holds.get(&shard.unit)?.0))
}

impl Node {
    /// Sends a unit to a node, and keeps it there for so many heartbeats. Every node must be told.
    pub fn keep(&mut self, network: &Network, unit: UnitId, to: NodeId, beats: u64) {
        self.holds.insert(unit, (to, self.beats.saturating_add(beats)));
        self.seek_goals(network);
    }

    pub(super) fn seek_goals(&mut self, network: &Network) {
        self.holds.retain(|_, (_, until)| *until > self.beats);
        let mut astray = BTreeMap::<_, Vec<_>>::new();
        for &shard in self.shards.keys() {
            if let Some(goal) = goal(network, &self.holds, shard).filter(|goal| *goal != self.id) {
                astray.entry(goal).or_default().push(shard);
            }
        }
        astray.into_iter().for_each(|(goal, shards)| self.relocate(network, &shards, None, goal));
    }
}
