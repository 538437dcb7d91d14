//! A node's share in going on after another was replaced. `graph::mending` says who tells what again.

use std::collections::BTreeMap;

use cep_core::place::Place;
use cep_lang::Nanos;

use super::Node;
use super::shard::Task;
use crate::Network;
use crate::format::frame::{Mending, Message};
use crate::graph::ShardId;

/// Once in so many heartbeats, a neighbour hears how far the sinks here have come.
const DELIVERY_BEATS: u64 = 30;

/// By shard and by the id of an input, the place up to which that has come.
pub type Had = BTreeMap<ShardId, Vec<(u64, Place)>>;

impl Node {
    /// Should this node lose its disk, that keeps its sinks from delivering the whole history again.
    pub(super) fn tell_deliveries(&mut self) {
        if self.beats.is_multiple_of(DELIVERY_BEATS) && self.links[0].is_heard(self.beats) && !self.is_frozen {
            let sinks = self.shards.values().filter(|running| matches!(running.state.task, Task::Sink(_)));
            let time = sinks.map(|running| running.state.settled).min().filter(|time| *time > Nanos::MIN);
            time.into_iter().for_each(|time| self.links[0].send(Message::Delivered(time)));
        }
    }

    /// For each of its shards in order, the least watermark of its inputs, and whether it has yet to be primed.
    pub fn standing(&self) -> impl Iterator<Item = (Nanos, bool)> {
        self.shards.values().map(|it| (it.state.settled, it.state.keyed().is_some_and(|keyed| keyed.is_priming())))
    }

    /// Lets go of the shards that are to be `dropped`, and says how far the inputs of the others have come.
    pub fn prepare_mending(&mut self, network: &Network, is_dropped: impl Fn(&ShardId) -> bool) -> Had {
        self.shards.retain(|shard, _| !is_dropped(shard));
        let had = |shard: ShardId| {
            let taken = network.graph.inputs(shard).filter(|&stream| !self.lacking.contains_key(&(shard, stream)));
            let ids = &network.graph.cuts.streams;
            taken.filter_map(|stream| Some((ids[stream as usize], self.routes.get(&stream)?.had()?.clone()))).collect()
        };
        self.shards.keys().map(|&shard| (shard, had(shard))).collect()
    }

    /// For a new node that has taken over the state of one which `had` so much.
    pub fn mend(&mut self, network: &Network, mending: &Mending, mut had: Had) {
        self.primed.extend(&mending.taking);
        for (shard, running) in self.shards.iter_mut().filter(|(_, it)| !matches!(it.state.task, Task::Filter)) {
            let (state, delivered) = (
                &mut running.state,
                mending.rebuilt.get(shard).copied().filter(|time| *time > Nanos::MIN).map(Place::last_before),
            );
            let ids = network.graph.inputs(*shard).map(|stream| network.graph.cuts.streams[stream as usize]);
            let of_sink = ids.filter_map(|id| Some((id, delivered.clone()?)));
            for (input, place) in had.remove(shard).into_iter().flatten().chain(of_sink) {
                state.had.entry(input).and_modify(|known| *known = place.clone().max(known.clone())).or_insert(place);
            }
            state.awaits_past |= self.primed.contains(shard);
            state.keyed_mut().zip(mending.unsure.get(shard)).into_iter().for_each(|(it, until)| it.miss_input(*until));
        }
    }
}
