//! A node that is short of time or memory pushes shards away, and one that would become so refuses them.
//!
//! The push is counted in the shard's own input, so that it compares with the forwarding force: from `HARD` on, to be
//! rid of an event is worth more than it costs to send.

use std::collections::BTreeMap;

use super::Node;
use super::weigh::Mover;
use crate::format::checkpoint::Cost;
use crate::format::frame::Request;
use crate::format::journal::CpuTime;
use crate::graph::ShardId;

/// Shares of a node's time or memory. It pushes from the first on, until it is down to the second.
const HARD: f32 = 0.85;
const EASY: f32 = 0.7;
/// Below this it takes a shard of any size from a node in need, since it may well be the faster machine.
const IDLE: f32 = 0.3;
/// The weight of one measurement. A busy spell must last about fifteen heartbeats to move anything.
const ALPHA: f32 = 1.0 / 8.0;
/// For so many heartbeats it remembers what a shard took that has left, and does not take back one that was too much.
const MEMORY: u64 = 600;

impl Node {
    pub fn learn_cpu_time(&mut self, CpuTime { busy, shards }: &CpuTime) {
        let (strain, beat) = (&mut self.strain, self.beats);
        strain.busy += ALPHA * (busy.min(1.0) - strain.busy);
        shards.keys().for_each(|&shard| _ = strain.costs.entry(shard).or_default());
        strain.costs.retain(|shard, cost| {
            if self.shards.contains_key(shard) {
                let share = shards.get(shard).map_or(0.0, |share| share.min(1.0));
                *cost = Cost { share: cost.share + ALPHA * (share - cost.share), beat };
            }
            cost.share > 1e-4 && beat < cost.beat + MEMORY
        });
    }

    /// The share of its time that some shards take, or took.
    pub(super) fn cpu_of(&self, shards: &[ShardId]) -> f32 {
        shards.iter().filter_map(|shard| self.strain.costs.get(shard)).map(|cost| cost.share).sum()
    }

    /// Counts work that comes or goes at once, so that the next move does not wait for a measurement to follow.
    pub(super) fn shift_work(&mut self, share: f32) {
        self.strain.busy = (self.strain.busy + share).clamp(0.0, 1.0);
    }

    pub(super) fn can_bear(&self, request: &Request) -> bool {
        let (known, busy) = (self.cpu_of(&request.shards), self.strain.busy);
        let is_worth_a_try = request.assumed_load.is_some() && busy < IDLE && known == 0.0;
        let cpu = if known > 0.0 { known } else { request.cpu };
        let memory = (self.state_bytes as f32 + request.bytes as f32) / self.max_state as f32;
        (cpu < 0.01 || busy + cpu <= EASY || is_worth_a_try) && (request.bytes == 0 || memory <= EASY)
    }

    /// The heaviest of some movers, as many as it must be rid of. Each has the push on a byte of its input.
    pub(super) fn pushed(&self, movers: &[Mover]) -> BTreeMap<usize, f64> {
        let (mut pushed, memory) = (BTreeMap::new(), |bytes: usize| bytes as f32 / self.max_state as f32);
        let mut relieve = |used: f32, share_of: &dyn Fn(&Mover) -> f32| {
            let mut shares = Vec::from_iter(movers.iter().map(share_of).enumerate().filter(|_| used > HARD));
            shares.sort_by(|one, other| other.1.total_cmp(&one.1));
            let mut left = used;
            for (at, share) in shares.into_iter().filter(|(_, share)| *share > 0.0) {
                if left > EASY {
                    *pushed.entry(at).or_default() += f64::from((used - EASY) / (1.0 - used).max(0.01));
                }
                left -= share;
            }
        };
        if self.is_strained() {
            relieve(self.strain.busy, &|mover| self.cpu_of(&[mover.shard]));
            relieve(memory(self.state_bytes), &|mover| memory(mover.bytes));
        }
        pushed
    }

    pub(super) fn is_strained(&self) -> bool {
        self.strain.busy.max(self.state_bytes as f32 / self.max_state as f32) > HARD
    }
}
