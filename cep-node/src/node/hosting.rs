//! Which rules take up a node's room, and telling the neighbours so.

use std::collections::BTreeSet;
use std::ops::Range;

use super::Node;
use super::shard::Running;
use crate::Network;
use crate::format::frame::{Message, Numbers};
use crate::graph::{Graph, ShardId, UnitId};

impl Node {
    /// The rules of which some part stays here, or is about to.
    pub(super) fn hosting(&self, network: &Network) -> BTreeSet<UnitId> {
        let staying = self.shards.iter().filter(|(_, running)| running.errand.is_none()).map(|(&shard, _)| shard);
        let expected = self.links.iter().flat_map(|link| &link.expected).flat_map(|expected| &expected.requests);
        owners(
            network,
            staying.chain(expected.filter(|request| !request.is_errand).flat_map(|request| request.shards.clone())),
        )
    }

    pub(super) fn tell_hosting(&mut self, network: &Network, links: Range<usize>) {
        let hosting = self.hosting(network);
        for link in self.links[links].iter_mut().filter(|link| link.told_hosting != hosting) {
            link.send(Message::Hosting(Numbers {
                all: hosting.symmetric_difference(&link.told_hosting).map(|&unit| unit as u32).collect(),
            }));
            link.told_hosting.clone_from(&hosting);
        }
    }

    /// Those of a unit's shards that run here.
    pub(super) fn shards_of(&self, graph: &Graph, unit: UnitId) -> impl Iterator<Item = (&ShardId, &Running)> {
        self.shards.range(graph.units[unit].span.clone()).filter(move |(shard, _)| graph.shard(**shard).unit == unit)
    }
}

/// The rules whose room some shards take.
pub fn owners(network: &Network, shards: impl IntoIterator<Item = ShardId>) -> BTreeSet<UnitId> {
    // Shards come in order, so this leaves few to be sorted.
    let mut last = None;
    let units = shards
        .into_iter()
        .map(|shard| network.graph.shard(shard).unit)
        .filter(|&unit| last.replace(unit) != Some(unit));
    units.filter_map(|unit| network.graph.owner(unit)).collect()
}
