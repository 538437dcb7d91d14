//! A shard at work: it takes its inputs' rows in the order of their places.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cep_core::exec::repair::Retention;
use cep_core::exec::{self, Limits, Load, Outputs, Stage};
use cep_core::place::{NEVER, Place, Position, RowKind, Watermark};
use cep_lang::{Nanos, SECOND};

use super::inbox::Inbox;
use super::keyed::Run;
use super::pace::Pace;
use super::sink::SinkState;
use super::{News, Node};
use crate::Network;
use crate::format::frame::Errand;
use crate::graph::{Graph, Shard, ShardId, StreamId, Work};
use crate::stream::wire::Streams;
use crate::stream::{Chunk, Item};

/// After a repair a shard lets late rows gather for so many times as long as that took, but no longer than the next.
const REST: Nanos = 4;
const LONGEST_REST: Nanos = 5 * SECOND;

/// What stays with the node.
pub struct Running {
    pub state: State,
    /// The streams that this copy of the shard makes, in order.
    pub outputs: Vec<StreamId>,
    /// Whether it has been offered to a neighbour.
    pub is_leaving: bool,
    /// Where it is bound, with the streams that go along if only a copy is.
    pub errand: Option<(Errand, Option<Vec<StreamId>>)>,
    /// The heartbeat until which it does not ask again, and how often it has been refused in a row.
    pub rests_until: u64,
    pub refusals: u32,
    /// The node's uptime before which it makes no repair.
    pub repairs_at: Nanos,
}

/// What moves.
pub struct State {
    pub inbox: Inbox,
    pub task: Task,
    /// If it began in a running network, the place before which it sees nothing.
    pub beginning: Option<Place>,
    /// Whether its inbox has rows from inputs that it had under an earlier deployment, or is about to lose. They wait
    /// for the watermark even if it has one input.
    pub has_carried_over: bool,
    /// Whether it is primed and has had no watermark. The rows of the past come before the first, in no order.
    pub awaits_past: bool,
    /// The least watermark of its inputs when it last took all that it could. The reach of repair counts from there.
    pub settled: Nanos,
    /// Without rows, it has nothing to do before this time. Most shards are idle in most pulses.
    pub idle_until: Nanos,
    /// The times of the rows for which neighbours are asked to hurry. See `awaiting`.
    pub urgent: Option<[Nanos; 2]>,
}

pub enum Task {
    /// Filters have no state, and run together as rows pass: see `routes`.
    Filter,
    /// A rule or a part of one.
    Keyed(Box<exec::Shard>),
    Sink(SinkState),
}

impl Running {
    pub fn new(state: State, outputs: Vec<StreamId>) -> Running {
        Running { state, outputs, is_leaving: false, errand: None, rests_until: 0, refusals: 0, repairs_at: 0 }
    }

    /// Says whether the rows can be taken at once.
    pub fn receive(&mut self, network: &Network, shard: ShardId, stream: StreamId, chunk: &Chunk) -> bool {
        let inputs = &network.graph.shard(shard).inputs;
        self.state.inbox.push(inputs[inputs.partition_point(|tap| tap.stream < stream)], chunk.clone());
        self.state.note_urgency(network, shard);
        inputs.len() == 1
    }
}

/// That of a shard of a rule or a part, holding nothing.
pub fn stage(graph: &Graph, shard: ShardId) -> Option<Stage> {
    match &graph.unit_of(shard).work {
        Work::Part { rule, part, .. } => Some(Stage::of_part(&graph.program, *rule, part)),
        Work::Rule { rule, gating, .. } => Some(Stage::of_rule(&graph.program, *rule, *gating)),
        _ => None,
    }
}

impl State {
    pub fn new(graph: &Graph, shard: ShardId, retention: Retention) -> State {
        State::of(match (stage(graph, shard), &graph.unit_of(shard).work) {
            (Some(stage), _) => Task::Keyed(exec::Shard::new(stage, retention).into()),
            (_, Work::Sink(_)) => {
                Task::Sink(SinkState { time: Nanos::MIN, delivered: 0, revisions: Default::default() })
            }
            _ => Task::Filter,
        })
    }

    fn of(task: Task) -> State {
        let (inbox, idle_until) = (Inbox::default(), Nanos::MIN);
        State {
            inbox,
            task,
            beginning: None,
            has_carried_over: false,
            awaits_past: false,
            settled: Nanos::MIN,
            idle_until,
            urgent: None,
        }
    }

    /// That of a shard which is to take the rows of the past from where it stands.
    pub fn primed(shard: exec::Shard) -> State {
        State { beginning: Some(shard.position.next()), awaits_past: true, ..State::of(Task::Keyed(shard.into())) }
    }

    pub fn keyed(&self) -> Option<&exec::Shard> {
        if let Task::Keyed(shard) = &self.task { Some(shard) } else { None }
    }

    pub fn keyed_mut(&mut self) -> Option<&mut exec::Shard> {
        if let Task::Keyed(shard) = &mut self.task { Some(shard) } else { None }
    }

    /// How far it has come.
    pub fn time(&self) -> Nanos {
        match &self.task {
            Task::Filter => Nanos::MIN,
            Task::Keyed(shard) => shard.position.time,
            Task::Sink(sink) => sink.time,
        }
    }

    /// Roughly how much memory its task holds.
    pub fn bytes(&self) -> usize {
        self.keyed().map_or(0, exec::Shard::bytes)
    }

    /// The size of its history.
    pub fn history_bytes(&self) -> usize {
        self.keyed().map_or(0, |shard| shard.history.bytes().0)
    }

    /// What it holds, with a sample of at most so many keys.
    pub fn load(&self, most: usize) -> Load {
        self.keyed().map(|shard| shard.load(most)).unwrap_or_default()
    }

    /// The time that its inputs must pass for anything to happen.
    pub fn next_due(&self) -> Nanos {
        self.inbox.earliest.min(self.keyed().and_then(exec::Shard::next_deadline).unwrap_or(NEVER))
    }

    /// Whether rows wait that its rule or part has passed.
    pub fn has_late(&self) -> bool {
        let has_late = |it: &exec::Shard| {
            let mut firsts = self.inbox.waiting.iter().filter_map(|(_, chunk)| chunk.first());
            self.inbox.earliest <= it.position.time && firsts.any(|first| it.position.has_passed(first))
        };
        self.keyed().is_some_and(has_late)
    }

    /// Takes what it can. Returns what it makes of that, and roughly how long its repairs took.
    pub fn run(&mut self, graph: &Graph, shard: ShardId, pace: &Pace, news: &mut Vec<News>) -> (Outputs, Nanos) {
        let (Shard { inputs, timing, is_impatient, .. }, before) = (graph.shard(shard), self.time());
        self.has_carried_over &= !self.inbox.waiting.is_empty();
        self.awaits_past &= pace.sure == Watermark::START;
        if self.awaits_past {
            return Default::default();
        }
        // The rows of one stream need no watermark, unless they may come from a rule that has not waited for it.
        let is_at_once = inputs.len() == 1 && !self.has_carried_over && (*is_impatient || !timing.runs_ahead);
        let latest = is_at_once.then(|| self.inbox.latest()).flatten();
        let time = latest.into_iter().chain([pace.awaited.time, pace.at_least.time]).fold(before, Nanos::max);
        let is_ready = |place: &Place| is_at_once || pace.awaited.covers(place) || pace.at_least.has_passed(place);
        match (&graph.unit_of(shard).work, &mut self.task) {
            (&Work::Part { rule, .. } | &Work::Rule { rule, .. }, Task::Keyed(keyed)) => {
                if let Some(beginning) = self.beginning.as_ref().filter(|it| self.inbox.earliest <= it.time) {
                    self.inbox
                        .take_of(|kind| matches!(kind, RowKind::InOrder | RowKind::Past), |place| place < beginning);
                }
                let mut run = Run { program: &graph.program, rule, shard: keyed, pace, made: Vec::new(), cost: 0 };
                run.take(&mut self.inbox, is_ready, time);
                self.idle_until =
                    if run.shard.may_idle() { run.shard.next_deadline().unwrap_or(NEVER) } else { Nanos::MIN };
                return (run.made, run.cost);
            }
            (&Work::Sink(number), Task::Sink(sink)) => {
                let mut ready = if self.inbox.earliest <= time { self.inbox.take(is_ready) } else { Inbox::default() };
                while !ready.waiting.is_empty() {
                    sink.deliver(number, &ready.take_some().0, pace.retention.floor, news);
                }
                let until = if *is_impatient { pace.sure.time } else { time };
                news.extend((until > before || until == NEVER).then_some(News::Delivered { sink: number, until }));
                sink.time = time;
            }
            _ => {}
        }
        Default::default()
    }
}

impl Node {
    pub(super) fn run_ready(&mut self, network: &Network) {
        while let Some(shard) = self.ready.pop_first() {
            self.run(network, shard, false, Position::START);
        }
    }

    /// Runs every shard as far as the watermarks allow. Those that feed others come first.
    pub(super) fn run_all(&mut self, network: &Network) {
        self.keep_to_budget(network);
        for shard in self.shards.keys().copied().collect::<Vec<_>>() {
            self.run(network, shard, true, Position::START);
        }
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
        let may_rest = self.uptime < running.repairs_at && !self.is_frozen && sure.time < NEVER;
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

    /// On a node that lacks a label which it needs, a rule does not run, and its rows wait.
    pub(super) fn run(&mut self, network: &Network, shard: ShardId, heeds_watermarks: bool, at_least: Position) {
        let graph = &network.graph;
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
        let Some(Running { state, repairs_at, .. }) = self.shards.get_mut(&shard).filter(|_| !pace.rests) else {
            return;
        };
        state.has_carried_over |= self.lockstep.is_some();
        state.settled = state.settled.max(pace.sure.time);
        let (time, mut made) = (pace.awaited.time.max(pace.at_least.time), Vec::new());
        if let (Task::Keyed(keyed), true) = (&mut state.task, state.inbox.waiting.is_empty() && time < state.idle_until)
        {
            keyed.position.advance(time, None);
            state.has_carried_over = false;
        } else {
            let others = self.state_bytes - state.bytes();
            let began = self.stopwatch.map(|now| now());
            let outcome = catch_unwind(AssertUnwindSafe(|| state.run(graph, shard, &pace, &mut self.news)));
            if let Some((now, began)) = self.stopwatch.zip(began) {
                *self.spent.entry(shard).or_default() += now() - began;
            }
            self.state_bytes = others + state.bytes();
            match outcome {
                Ok((outputs, 0)) => made = outputs,
                Ok((outputs, cost)) => {
                    // The rests of all shards add up, or a thousand rules could spend all their time on repairs.
                    self.repairs_at = (self.repairs_at.max(self.uptime) + REST * cost).min(self.uptime + LONGEST_REST);
                    (made, *repairs_at) = (outputs, self.repairs_at);
                }
                Err(_) => self.give_up(network, shard),
            }
            self.take_counts(network, shard);
            self.keep_to_budget(network);
        }
        self.put_out(network, shard, &outputs, made, pace.sure);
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
