//! Running a node's shards. Those that do not feed one another run in *waves*, on all cores.
//!
//! What goes into a wave does not depend on the cores, and its results are taken in order, so threads change nothing.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use cep_core::exec::{Limits, Outputs};
use cep_core::place::{NEVER, Position, RowKind, Watermark};
use cep_lang::{Nanos, SECOND};
use rayon::prelude::*;

use super::pace::Pace;
use super::shard::{Running, State, Task};
use super::{News, Node};
use crate::Network;
use crate::graph::{ShardId, StreamId};
use crate::stream::Item;
use crate::stream::wire::Streams;

/// A wave with fewer rows is over before another thread would have begun.
const WORTH_THREADS: usize = 4096;
/// The budget is kept only between waves, so one is no larger than this.
const MOST_ROWS: usize = 1 << 17;
/// After a repair a shard lets late rows gather for so many times as long as that took, but no longer than the next.
const REST: Nanos = 4;
const LONGEST_REST: Nanos = 5 * SECOND;

#[derive(Default)]
struct Wave {
    paces: BTreeMap<ShardId, Pace>,
    rows: usize,
}

/// What a shard has made and what its repairs cost, unless it panicked; the size that it had; and the time that it took.
type Outcome = (Option<(Outputs, Nanos)>, usize, Option<Nanos>);

impl Node {
    pub(super) fn run_ready(&mut self, network: &Network) {
        let mut wave = Wave::default();
        while !self.ready.is_empty() {
            while let Some(shard) = self.ready.pop_first() {
                self.schedule(network, &mut wave, shard, false, Position::START);
            }
            self.run_wave(network, &mut wave);
        }
    }

    /// Runs every shard as far as the watermarks allow. Those that feed others come first.
    pub(super) fn run_all(&mut self, network: &Network) {
        self.keep_to_budget(network);
        let mut wave = Wave::default();
        for shard in self.shards.keys().copied().collect::<Vec<_>>() {
            self.schedule(network, &mut wave, shard, true, Position::START);
        }
        self.run_wave(network, &mut wave);
        self.ready.clear();
        self.keep_histories(network);
    }

    /// What a shard may do just now. Unless it `heeds_watermarks`, that is only to take the rows that need none.
    pub(super) fn pace(&self, network: &Network, shard: ShardId, running: &Running, heeds_watermarks: bool) -> Pace {
        let least = self.input_watermark(network, shard);
        let sure =
            if heeds_watermarks { self.lockstep.map_or(least, |limit| limit.min(least)) } else { Watermark::START };
        let awaited = heeds_watermarks.then(|| self.watermark_without_missing(network, shard, running)).flatten();
        let (state, others) = (&running.state, self.state_bytes.saturating_sub(running.state.bytes()));
        // It may pass the budget for a moment, so that what is dropped is what the hungriest shard holds.
        let max_state = self.max_state.saturating_sub(others).max(self.max_state / 4);
        let may_rest = self.uptime < running.repairs_at && !self.is_frozen && !self.never_rests && sure.time < NEVER;
        Pace {
            sure,
            awaited: awaited.map_or(sure, |awaited| awaited.max(sure)),
            at_least: Position::START,
            rests: may_rest && state.has_late() && state.inbox.rows() < self.max_state >> 10,
            limits: Limits {
                watermark: sure.time,
                vouched_until: self.vouched_until(network),
                ended_at: self.ending.covered.unwrap_or(NEVER),
                max_state,
            },
            retention: self.retention(network, shard, state.settled),
            outages: self.outages(network, shard),
        }
    }

    pub(super) fn run(&mut self, network: &Network, shard: ShardId, heeds_watermarks: bool, at_least: Position) {
        let mut wave = Wave::default();
        self.schedule(network, &mut wave, shard, heeds_watermarks, at_least);
        self.run_wave(network, &mut wave);
    }

    /// Adds a shard to the wave, or runs it at once. On a node that lacks a label which it needs, a rule does not run, and
    /// its rows wait.
    fn schedule(
        &mut self,
        network: &Network,
        wave: &mut Wave,
        shard: ShardId,
        heeds_watermarks: bool,
        at_least: Position,
    ) {
        let graph = &network.graph;
        let mut feeders = graph.shard(shard).inputs.iter().filter_map(|tap| graph.maker(tap.stream)).chain([shard]);
        let is_cramped = wave.rows >= MOST_ROWS || self.state_bytes > self.max_state / 4;
        if !wave.paces.is_empty() && (is_cramped || feeders.any(|feeder| wave.paces.contains_key(&feeder))) {
            self.run_wave(network, wave);
        }
        let Some(running) = self.shards.get(&shard).filter(|_| network.has_labels(self.id, graph.unit_of(shard)))
        else {
            return;
        };
        let outputs = Streams::from_slice(&running.outputs);
        if matches!(running.state.task, Task::Filter) {
            let watermark = self.input_watermark(network, shard);
            return self.put_out(
                network,
                shard,
                &outputs,
                Vec::new(),
                self.lockstep.map_or(watermark, |it| it.min(watermark)),
            );
        }
        let mut pace = self.pace(network, shard, running, heeds_watermarks);
        (pace.rests, pace.at_least) = (pace.rests && at_least == Position::START, at_least);
        let Some(Running { state, .. }) = self.shards.get_mut(&shard).filter(|_| !pace.rests) else {
            return;
        };
        state.has_carried_over |= self.lockstep.is_some();
        state.settled = state.settled.max(pace.sure.time);
        let time = pace.awaited.time.max(pace.at_least.time);
        match &mut state.task {
            Task::Keyed(keyed) if state.inbox.waiting.is_empty() && time < state.idle_until => {
                keyed.position.advance(time, None);
                state.has_carried_over = false;
                self.put_out(network, shard, &outputs, Vec::new(), pace.sure);
            }
            Task::Keyed(_) => {
                wave.rows += state.inbox.rows();
                wave.paces.insert(shard, pace);
            }
            _ => {
                let outcome = work(network, shard, state, &pace, self.stopwatch, &mut self.news);
                self.conclude(network, shard, &pace, outcome);
            }
        }
    }

    fn run_wave(&mut self, network: &Network, wave: &mut Wave) {
        let (Wave { paces, rows }, stopwatch) = (std::mem::take(wave), self.stopwatch);
        let Some(((&first, _), (&last, _))) = paces.first_key_value().zip(paces.last_key_value()) else { return };
        let members = self
            .shards
            .range_mut(first..=last)
            .filter_map(|(&shard, it)| Some((shard, &mut it.state, paces.get(&shard)?)));
        let run = |(shard, state, pace)| (shard, work(network, shard, state, pace, stopwatch, &mut Vec::new()));
        let outcomes: Vec<_> = match first < last && rows >= WORTH_THREADS {
            true => Vec::from_iter(members).into_par_iter().map(run).collect(),
            false => members.map(run).collect(),
        };
        for (shard, (_, before, _)) in &outcomes {
            self.state_bytes = self.state_bytes - before + self.shards[shard].state.bytes();
        }
        outcomes.into_iter().for_each(|(shard, outcome)| self.conclude(network, shard, &paces[&shard], outcome));
    }

    fn conclude(&mut self, network: &Network, shard: ShardId, pace: &Pace, (result, _, spent): Outcome) {
        spent.into_iter().for_each(|spent| *self.spent.entry(shard).or_default() += spent);
        if let Some((_, cost @ 1..)) = result {
            // The rests of all shards add up, or a thousand rules could spend all their time on repairs.
            self.repairs_at = (self.repairs_at.max(self.uptime) + REST * cost).min(self.uptime + LONGEST_REST);
            self.shards.entry(shard).and_modify(|running| running.repairs_at = self.repairs_at);
        } else if result.is_none() {
            self.give_up(network, shard);
        }
        self.take_counts(network, shard);
        self.keep_to_budget(network);
        let outputs = Streams::from_slice(&self.shards[&shard].outputs);
        self.put_out(network, shard, &outputs, result.unwrap_or_default().0, pace.sure);
    }

    pub(super) fn put_out(
        &mut self,
        network: &Network,
        shard: ShardId,
        outputs: &[StreamId],
        made: Outputs,
        watermark: Watermark,
    ) {
        for (kind, made) in made.into_iter().filter(|(_, made)| !made.is_empty()) {
            let items = made.into_iter().map(Item::from).collect();
            let items = if kind == RowKind::InOrder { self.note_gaps(network, shard, items) } else { items };
            for chunk in self.usage.clone().chunks(kind, items) {
                self.publish(network, outputs, &chunk);
            }
        }
        for stream in outputs {
            self.routes.entry(*stream).and_modify(|route| route.advance(watermark, self.uptime));
        }
    }
}

fn work(
    network: &Network,
    shard: ShardId,
    state: &mut State,
    pace: &Pace,
    stopwatch: Option<fn() -> Nanos>,
    news: &mut Vec<News>,
) -> Outcome {
    let (before, began) = (state.bytes(), stopwatch.map(|now| now()));
    let result = catch_unwind(AssertUnwindSafe(|| state.run(&network.graph, shard, pace, news)));
    (result.ok(), before, stopwatch.zip(began).map(|(now, began)| now() - began))
}
