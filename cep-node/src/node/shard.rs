//! A shard at work: it takes its inputs' rows in the order of their places.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cep_core::exec::{Gate, Inputs, Limits, Load, RuleShard};
use cep_core::matches::Reported;
use cep_core::place::{NEVER, Place, Watermark};
use cep_core::program::Program;
use cep_lang::Nanos;

use super::inbox::{Inbox, Waiting};
use super::{News, Node};
use crate::Network;
use crate::format::frame::Errand;
use crate::graph::{Graph, Shard, ShardId, StreamId, Work};
use crate::stream::wire::Streams;
use crate::stream::{Body, Chunk, Item, Rows};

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
}

/// What moves.
pub struct State {
    pub inbox: Inbox,
    /// How far it has come.
    pub time: Nanos,
    pub task: Task,
    /// If it began in a running network, the place before which it sees nothing.
    pub beginning: Option<Place>,
    /// Whether its inbox has rows from inputs that it had under an earlier deployment, or is about to lose. They wait
    /// for the watermark even if it has one input.
    pub has_carried_over: bool,
    /// Without rows, it has nothing to do before this time. Most shards are idle in most pulses.
    pub idle_until: Nanos,
}

pub enum Task {
    /// Filters have no state, and run together as rows pass: see `routes`.
    Filter,
    Gate(Box<Gate>),
    Rule(Box<RuleShard>),
    Sink {
        delivered: u64,
    },
}

impl Running {
    pub fn new(state: State, outputs: Vec<StreamId>) -> Running {
        Running { state, outputs, is_leaving: false, errand: None, rests_until: 0, refusals: 0 }
    }

    /// Says whether the rows can be taken at once.
    pub fn receive(&mut self, shard: &Shard, stream: StreamId, chunk: &Chunk) -> bool {
        self.state.inbox.push(shard.inputs[shard.inputs.partition_point(|tap| tap.stream < stream)], chunk.clone());
        shard.inputs.len() == 1
    }
}

/// What a rule or its gate sees in some chunks.
pub(super) fn inputs<'i>(program: &'i Program, rule: usize, chunks: &'i [Waiting]) -> Inputs<'i> {
    let mut inputs = Inputs::new(program, rule);
    for (tap, chunk) in chunks {
        if let Rows::Events(events) = chunk.block() {
            inputs.add_events(tap.seen, tap.fits, events, chunk.rows());
        }
        for Item { place, id, body } in chunk.items() {
            match body {
                Body::Passed(passages) => inputs.add_passages(tap.gate, place, *id, passages),
                Body::Keyed(keyed) => inputs.add_keyed(place, *id, keyed),
                _ => {}
            }
        }
    }
    inputs
}

/// The matches of some chunks in order, for a sink that has `delivered` so many.
pub(super) fn deliver(sink: usize, delivered: &mut u64, chunks: &[Waiting], news: &mut Vec<News>) {
    let mut items: Vec<_> = chunks.iter().flat_map(|(_, chunk)| chunk.items()).collect();
    items.sort_by(|one, other| one.place.cmp(&other.place));
    for Item { place, id, body } in items {
        let ((&Body::Match { rule, start, ref fields }, without), &Some(id)) = (body.unwrapped(), id) else { continue };
        let reported =
            Reported { rule, id, key: place.key(), start, end: place.time, fields: fields.clone(), events: Vec::new() };
        news.push(News::Matched {
            sink,
            ordinal: *delivered,
            place: place.clone(),
            reported,
            without: without.to_vec(),
        });
        *delivered += 1;
    }
}

impl State {
    pub fn new(graph: &Graph, shard: ShardId) -> State {
        let task = match graph.unit_of(shard).work {
            Work::Filter { .. } => Task::Filter,
            Work::Gate { .. } => Task::Gate(Box::default()),
            Work::Rule { rule, gating, .. } => Task::Rule(RuleShard::new(&graph.program, rule, gating).into()),
            Work::Sink(_) => Task::Sink { delivered: 0 },
        };
        State {
            inbox: Inbox::default(),
            time: Nanos::MIN,
            task,
            beginning: None,
            has_carried_over: false,
            idle_until: Nanos::MIN,
        }
    }

    /// Roughly how much memory its task holds.
    pub fn bytes(&self) -> usize {
        match &self.task {
            Task::Gate(gate) => gate.bytes(),
            Task::Rule(rule) => rule.bytes(),
            _ => 0,
        }
    }

    /// What it holds, with a sample of at most so many keys.
    pub fn load(&self, most: usize) -> Load {
        if let Task::Rule(rule) = &self.task {
            rule.load(most)
        } else {
            Load { bytes: self.bytes(), ..Load::default() }
        }
    }

    /// The time that its inputs must pass for anything to happen.
    pub fn next_due(&self) -> Nanos {
        let deadline = if let Task::Rule(rule) = &self.task { rule.next_deadline() } else { None };
        self.inbox.earliest.min(deadline.unwrap_or(NEVER))
    }

    /// The rows that nothing can precede any more.
    fn take_ready(&mut self, shard: &Shard, watermark: Watermark) -> Inbox {
        self.time = self.time.max(watermark.time);
        self.has_carried_over &= !self.inbox.waiting.is_empty();
        if shard.inputs.len() == 1 && !self.has_carried_over {
            self.time = self.inbox.latest().map_or(self.time, |latest| latest.max(self.time));
            std::mem::take(&mut self.inbox)
        } else if self.inbox.earliest > watermark.time {
            Inbox::default()
        } else {
            self.inbox.take(|place| watermark.covers(place))
        }
    }

    /// Takes what it can, given the least watermark of its inputs, and returns what it makes of that.
    pub fn run(
        &mut self,
        graph: &Graph,
        shard: ShardId,
        watermark: Watermark,
        limits: Limits,
        news: &mut Vec<News>,
    ) -> Vec<Item> {
        let (work, program, before) = (&graph.unit_of(shard).work, &*graph.program, self.time);
        let (mut ready, mut made) = (self.take_ready(graph.shard(shard), watermark), Vec::new());
        if let (Work::Gate { rule, .. } | Work::Rule { rule, .. }, false) = (work, ready.waiting.is_empty()) {
            self.beginning.iter().for_each(|beginning| _ = ready.take(|place| place < beginning));
            // Only a source that was not waited for, or has just joined, can be so late.
            let late = if ready.earliest < before { ready.take(|place| place.time < before).rows() } else { 0 };
            news.extend((late > 0).then_some(News::Counted { rule: *rule, matches: 0, dropped: late as u64 }));
        }
        loop {
            let (chunks, so_far) = ready.take_some();
            let watermark = so_far.unwrap_or(self.time);
            match (work, &mut self.task) {
                (Work::Gate { rule, part, .. }, Task::Gate(gate)) => {
                    let passed = gate.run((program, *rule), part, inputs(program, *rule, &chunks), watermark);
                    made.extend(passed.into_iter().map(|(place, id, passages)| Item {
                        place,
                        id,
                        body: Body::Passed(passages),
                    }));
                }
                (&Work::Rule { rule, gating, .. }, Task::Rule(task)) => {
                    let item = |(place, Reported { rule, id, start, fields, .. })| Item {
                        place,
                        id: Some(id),
                        body: Body::Match { rule, start, fields },
                    };
                    made.extend(task.run(inputs(program, rule, &chunks), Limits { watermark, ..limits }).map(item));
                    self.idle_until =
                        if gating.gates == 0 { task.next_deadline().unwrap_or(NEVER) } else { Nanos::MIN };
                }
                (&Work::Sink(sink), Task::Sink { delivered }) => {
                    deliver(sink, delivered, &chunks, news);
                    news.extend(
                        (so_far.is_none() && self.time > before).then_some(News::Delivered { sink, until: self.time }),
                    );
                }
                _ => {}
            }
            if so_far.is_none() {
                return made;
            }
        }
    }
}

impl Node {
    pub(super) fn run_ready(&mut self, network: &Network) {
        while let Some(shard) = self.ready.pop_first() {
            self.run(network, shard, Watermark::START);
        }
    }

    /// Runs every shard as far as the watermarks allow. Those that feed others come first.
    pub(super) fn run_all(&mut self, network: &Network) {
        self.keep_to_budget(network);
        for shard in self.shards.keys().copied().collect::<Vec<_>>() {
            self.run(network, shard, self.input_watermark(network, shard));
        }
        self.ready.clear();
    }

    pub(super) fn input_watermark(&self, network: &Network, shard: ShardId) -> Watermark {
        let of_stream = |stream| self.routes.get(&stream).map_or(Watermark::START, |route| route.watermark);
        // A rule that has lost its sources keeps its state, and goes by the time of the others.
        let unfed = || {
            if network.graph.unit_of(shard).has_state() && !self.is_over() {
                Watermark::at(self.ending.reached)
            } else {
                Watermark::END
            }
        };
        network.graph.inputs(shard).map(of_stream).min().unwrap_or_else(unfed)
    }

    /// On a node that lacks a label which it needs, a rule does not run, and its rows wait.
    pub(super) fn run(&mut self, network: &Network, shard: ShardId, watermark: Watermark) {
        let (vouched_until, graph) = (self.vouched_until(network), &network.graph);
        let Some(running) = self.shards.get_mut(&shard).filter(|_| network.has_labels(self.id, graph.unit_of(shard)))
        else {
            return;
        };
        running.state.has_carried_over |= self.lockstep.is_some();
        let watermark = self.lockstep.map_or(watermark, |limit| limit.min(watermark));
        let (outputs, mut made) = (Streams::from_slice(&running.outputs), Vec::new());
        if running.state.inbox.waiting.is_empty() && watermark.time < running.state.idle_until {
            (running.state.time, running.state.has_carried_over) = (running.state.time.max(watermark.time), false);
        } else if !matches!(running.state.task, Task::Filter) {
            let others = self.state_bytes - running.state.bytes();
            // It may pass the budget for a moment, so that what is dropped is what the hungriest shard holds.
            let max_state = self.max_state.saturating_sub(others).max(self.max_state / 4);
            let (state, limits) = (&mut running.state, Limits { watermark: watermark.time, vouched_until, max_state });
            let outcome = catch_unwind(AssertUnwindSafe(|| state.run(graph, shard, watermark, limits, &mut self.news)));
            self.state_bytes = others + state.bytes();
            made = outcome.unwrap_or_else(|_| self.give_up(network, shard));
            self.take_counts(network, shard);
            self.keep_to_budget(network);
        }
        self.put_out(network, shard, &outputs, made, watermark);
    }

    pub(super) fn put_out(
        &mut self,
        network: &Network,
        shard: ShardId,
        outputs: &[StreamId],
        made: Vec<Item>,
        watermark: Watermark,
    ) {
        if !made.is_empty() {
            for chunk in self.usage.clone().chunks(self.note_gaps(network, shard, made)) {
                self.publish(network, outputs, &chunk);
            }
        }
        for stream in outputs {
            self.routes.entry(*stream).and_modify(|route| route.watermark = route.watermark.max(watermark));
        }
    }
}
