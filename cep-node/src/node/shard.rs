//! A shard at work: it takes its inputs' rows in the order of their places.

use std::collections::BTreeMap;

use cep_core::exec::repair::Retention;
use cep_core::exec::{self, Load, Outputs, Stage};
use cep_core::place::{NEVER, Place, RowKind, Watermark};
use cep_lang::Nanos;

use super::News;
use super::inbox::Inbox;
use super::keyed::Run;
use super::pace::Pace;
use super::sink::SinkState;
use crate::Network;
use crate::format::frame::Errand;
use crate::graph::{Graph, Shard, ShardId, StreamId, Tap, Work};
use crate::stream::Chunk;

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
    /// By the id of an input, the place up to which it had that when a node was replaced, or its rule was edited without
    /// the site that makes it. Those rows may come again.
    pub had: BTreeMap<u64, Place>,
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

    /// Says whether the rows can be taken at once. If they are owed, it has been primed without those that it has had.
    pub fn receive(
        &mut self,
        network: &Network,
        (shard, stream): (ShardId, StreamId),
        chunk: &Chunk,
        is_owed: bool,
    ) -> bool {
        let (inputs, mut chunk) = (&network.graph.shard(shard).inputs, chunk.clone());
        let tap = inputs[inputs.partition_point(|tap| tap.stream < stream)];
        if let Some(had) = self.state.had.get(&network.graph.cuts.streams[stream as usize])
            && matches!(chunk.kind(), RowKind::InOrder | RowKind::Past)
            && let Some(known) = chunk.split_off(|place| place <= had)
            && is_owed
            && !network.graph.is_stateless(shard)
        {
            self.state.inbox.push(Tap { is_known: true, ..tap }, known);
        }
        if chunk.rows().is_empty() {
            return false;
        }
        self.state.inbox.push(tap, chunk);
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
            had: BTreeMap::new(),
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
                    // A source that the old version went on without may still bring rows. Those are late, and so count as dropped.
                    let is_void = |kind| kind == RowKind::Past || kind == RowKind::InOrder && keyed.is_first_version();
                    self.inbox.take_of(is_void, |place| place < beginning);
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
