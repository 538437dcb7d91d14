//! How far a shard may go: as far as all its inputs have come or, if it is impatient, all that are not missing.
//!
//! One that goes on still gives its readers the watermark of all its inputs. So a rule downstream that rests on silence
//! waits for the missing source, and every history downstream keeps what is needed to repair the stretch.

use cep_core::exec::Limits;
use cep_core::exec::repair::Retention;
use cep_core::place::{Position, Watermark};
use cep_lang::{Nanos, SECOND};

use super::Node;
use super::routes::Route;
use super::shard::Running;
use crate::Network;
use crate::graph::{ShardId, Work};

/// For how long a watermark must stand still before its stream counts as missing.
const PATIENCE: Nanos = 10 * SECOND;
/// A longer pause between two batches is one of this node, and no other's fault.
const LONGEST_STEP: Nanos = 2 * SECOND;

/// What bounds one run of a shard.
pub struct Pace {
    /// The least watermark of its inputs.
    pub sure: Watermark,
    /// That of those which it waits for.
    pub awaited: Watermark,
    /// Where a twin has come to, which it must reach too.
    pub at_least: Position,
    /// Whether it must leave late rows for later, and so all others too.
    pub rests: bool,
    pub limits: Limits,
    pub retention: Retention,
    pub outages: Vec<(Nanos, Nanos)>,
}

/// A watermark that nothing has waited for is a heartbeat old.
fn patience(network: &Network) -> Nanos {
    PATIENCE.max(network.terms.heartbeat.saturating_mul(2))
}

impl Node {
    /// Tells it the wall clock at the batch in hand.
    pub fn set_time(&mut self, network: &Network, now: Nanos) {
        let step = now.saturating_sub(std::mem::replace(&mut self.now, now));
        self.uptime += step.clamp(0, LONGEST_STEP.max(2 * network.terms.heartbeat));
    }

    /// Has its shards go on without all inputs that they can, until those move again.
    pub fn lose_patience(&mut self, network: &Network) {
        self.uptime += patience(network);
    }

    /// Whether rows wait at a shard that has gone on past their time.
    pub fn has_overtaken_rows(&self) -> bool {
        self.shards.values().any(|running| running.state.inbox.earliest < running.state.time())
    }

    pub(super) fn input_watermark(&self, network: &Network, shard: ShardId) -> Watermark {
        let of_stream = |stream| match self.lacking.get(&(shard, stream)) {
            Some(lack) if !lack.is_awaited => Watermark::BEGUN,
            lack => {
                self.routes.get(&stream).filter(|_| lack.is_none()).map_or(Watermark::START, |route| route.watermark)
            }
        };
        // A rule that has lost its sources keeps its state, and goes by the time of the others.
        let unfed = || match network.graph.unit_of(shard).has_state() && !self.is_over() {
            true => Watermark::at(self.ending.reached),
            false => Watermark::END,
        };
        network.graph.inputs(shard).map(of_stream).min().unwrap_or_else(unfed)
    }

    /// The watermark of those inputs that a shard waits for, unless that is all.
    pub(super) fn watermark_without_missing(
        &self,
        network: &Network,
        shard: ShardId,
        running: &Running,
    ) -> Option<Watermark> {
        let graph = &network.graph;
        // Copies of a shard must stay alike, and would go on at different moments.
        let is_copy = running.outputs.len() < graph.shard(shard).outputs.len();
        (graph.shard(shard).is_impatient && !is_copy && !self.is_in_format_1).then_some(())?;
        let after_rows = || Some(Watermark::at(running.state.inbox.latest()?.saturating_add(1)));
        if self.is_frozen {
            // Its rule may have gone on without it, and a new version would take what waits here for old news.
            let is_gate = matches!(graph.unit_of(shard).work, Work::Part { .. });
            return (is_gate && graph.shard(shard).timing.can_be_missed).then(after_rows)?;
        }
        let (is_sink, mut is_any_missing) = (matches!(graph.unit_of(shard).work, Work::Sink(_)), false);
        let patience = patience(network);
        let awaited = |stream| {
            if let Some(lack) = self.lacking.get(&(shard, stream)) {
                is_any_missing = true;
                return lack.is_awaited.then_some(Watermark::START);
            }
            let (timing, Route { watermark, advanced_at, .. }) =
                (graph.stream(stream).timing, self.routes.get(&stream)?);
            // One that is back, but has much to catch up on, must not hold up the others a second time.
            let is_far_behind = watermark.time < running.state.time()
                && watermark.time < self.now.saturating_sub(timing.lateness).saturating_sub(patience);
            let may_be_missed = if is_sink { timing.has_wall_clock } else { timing.can_be_missed };
            let is_missing = may_be_missed && (self.uptime - advanced_at >= patience || is_far_behind);
            is_any_missing |= is_missing;
            (!is_missing).then_some(*watermark)
        };
        let watermark = graph.inputs(shard).filter_map(awaited).min();
        // If all are missing, their rows come from rules that go on.
        is_any_missing.then(|| watermark.or_else(after_rows))?
    }

    /// What a shard keeps, given the least watermark of its inputs.
    pub(super) fn retention(&self, network: &Network, shard: ShardId, watermark: Nanos) -> Retention {
        let reach = if self.is_in_format_1 { 0 } else { network.graph.shard(shard).timing.reach };
        let floor = if self.keeps_history() { Nanos::MIN } else { self.repair_floor(watermark.saturating_sub(reach)) };
        Retention {
            reach,
            floor,
            epoch_bytes: network.terms.epoch_bytes,
            has_room: self.state_bytes <= self.max_history,
        }
    }
}
