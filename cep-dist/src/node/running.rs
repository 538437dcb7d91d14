//! A shard at work: it takes its inputs' items in the order of their places.

use cep_core::internal::{Detection, Gate, Load, NEVER, Place, Reported, Setting, Sightings, holds};
use cep_lang::Nanos;
use cep_lang::plan::{StepSet, Var};
use serde::{Deserialize, Serialize};

use super::{News, Node};
use crate::Network;
use crate::graph::{Graph, Shard, ShardId, StreamId, Work};
use crate::item::{Body, Item, Parcel};
use crate::message::Errand;

/// What stays with the node.
#[derive(Serialize, Deserialize)]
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
#[derive(Serialize, Deserialize)]
pub struct State {
    /// Items that wait for the clocks of the other inputs, each with the number of its own.
    pub(super) inbox: Vec<(usize, Parcel)>,
    pub(super) clock: Nanos,
    memory: Memory,
    /// If it began in a running network, the place before which it sees nothing.
    pub(super) beginning: Option<Place>,
    /// Whether its inbox has items from inputs that it had under an earlier graph.
    pub(super) has_heirlooms: bool,
}

#[derive(Serialize, Deserialize)]
enum Memory {
    None,
    Gate(Gate),
    Rule(Box<Detection>),
    Sink { delivered: u64 },
}

impl Running {
    pub fn new(state: State, outputs: Vec<StreamId>) -> Running {
        Running { state, outputs, is_leaving: false, errand: None, rests_until: 0, refusals: 0 }
    }

    /// Says whether the item can be taken at once.
    pub fn receive(&mut self, shard: &Shard, stream: StreamId, parcel: &Parcel) -> bool {
        self.state.inbox.push((shard.inputs.partition_point(|tap| tap.stream < stream), parcel.clone()));
        shard.inputs.len() == 1
    }
}

fn setting<'n>(network: &'n Network, rule: usize, gates: usize, logged: StepSet, vouched_until: Nanos) -> Setting<'n> {
    Setting { program: &network.graph.program, rule, gates, logged, vouched_until, max_state: network.terms.max_state }
}

/// What a shard of a rule sees in the items of one place.
pub(super) fn sightings(graph: &Graph, rule: usize, shard: &Shard, same: &[(usize, Parcel)]) -> Sightings {
    let mut sightings = Sightings::default();
    for (tap, item) in same {
        match (&item.body, shard.inputs[*tap]) {
            (Body::Seen(seen), _) => sightings.join(seen),
            (_, tap) if tap.seen.is_empty() => {}
            (_, tap) => sightings.add(&graph.program, rule, &item.place, tap.seen, tap.fits, |field| {
                graph.stream(tap.stream).field(item, field)
            }),
        }
    }
    sightings
}

pub(super) fn matched(sink: usize, ordinal: u64, item: &Item) -> Option<News> {
    let ((&Body::Match { rule, start, ref fields }, without), Some(id)) = (item.body.unwrapped(), item.id) else {
        return None;
    };
    let (key, end, fields) = (item.place.key(), item.place.time, fields.clone());
    let reported = Reported { rule, id, key, start, end, fields, events: Vec::new() };
    Some(News::Matched { sink, ordinal, place: item.place.clone(), reported, without: without.to_vec() })
}

impl State {
    pub fn new(work: &Work) -> State {
        let memory = match work {
            Work::Filter { .. } => Memory::None,
            Work::Gate { .. } => Memory::Gate(Gate::default()),
            Work::Rule { .. } => Memory::Rule(Box::default()),
            Work::Sink(_) => Memory::Sink { delivered: 0 },
        };
        State { inbox: Vec::new(), clock: Nanos::MIN, memory, beginning: None, has_heirlooms: false }
    }

    /// Roughly how much memory it holds.
    pub fn bytes(&mut self, network: &Network, shard: ShardId) -> usize {
        self.load(network, shard, 0).bytes
    }

    /// What it holds, with a sample of at most so many keys.
    pub fn load(&mut self, network: &Network, shard: ShardId, most: usize) -> Load {
        match (&mut self.memory, &network.graph.unit_of(shard).work) {
            (Memory::Gate(gate), _) => Load { bytes: gate.bytes(), ..Load::default() },
            (Memory::Rule(detection), &Work::Rule { rule, gates, logged, .. }) => {
                detection.load(&setting(network, rule, gates, logged, NEVER), most)
            }
            _ => Load::default(),
        }
    }

    /// The items that nothing can precede any more, in order.
    fn take_ready(&mut self, shard: &Shard, clock: Nanos) -> Vec<(usize, Parcel)> {
        let has_advanced = clock > self.clock;
        self.clock = self.clock.max(clock);
        self.has_heirlooms &= !self.inbox.is_empty();
        if shard.inputs.len() == 1 && !self.has_heirlooms {
            self.clock = self.inbox.last().map_or(self.clock, |(_, last)| last.place.time.max(self.clock));
            return std::mem::take(&mut self.inbox);
        } else if !has_advanced {
            return Vec::new();
        }
        self.inbox.sort_by(|(_, one), (_, other)| one.place.cmp(&other.place));
        let ready = self.inbox.partition_point(|(_, item)| item.place.time < clock || clock == NEVER);
        self.inbox.drain(..ready).collect()
    }

    /// Takes what it can, given the slowest clock of its inputs, and returns what it makes of that.
    pub fn run(
        &mut self,
        network: &Network,
        shard: ShardId,
        clock: Nanos,
        vouched_until: Nanos,
        news: &mut Vec<News>,
    ) -> Vec<Item> {
        let (graph, before) = (&network.graph, self.clock);
        let (work, shard, program) = (&graph.unit_of(shard).work, graph.shard(shard), &*graph.program);
        let mut ready = self.take_ready(shard, clock);
        if let Work::Gate { rule, .. } | Work::Rule { rule, .. } = *work {
            self.beginning.iter().for_each(|beginning| ready.retain(|(_, item)| item.place >= *beginning));
            // Only a source that was not waited for, or has just joined, can be so late.
            let late = ready.partition_point(|(_, item)| item.place.time < before);
            news.extend((late > 0).then_some(News::Dropped { rule, count: ready.drain(..late).len() as u64 }));
        }
        let events = ready.chunk_by(|(_, one), (_, other)| one.place == other.place);

        match (work, &mut self.memory) {
            (&Work::Filter { rule, step, ref share, .. }, _) => {
                let conditions = step.map_or(&[][..], |step| &program.plan.rules[rule].steps[step].filters);
                let (input, output) = (graph.stream(shard.inputs[0].stream), graph.stream(shard.outputs[0]));
                let filter = |(_, item): &(usize, Parcel)| {
                    let read = |var: &Var| {
                        if let Var::Field(field) = var { input.field(item, *field) } else { Default::default() }
                    };
                    let fields =
                        || Body::Fields(output.carried.iter().map(|&field| input.field(item, field)).collect());
                    let fits = conditions.iter().all(|condition| holds(&condition.expr, &read));
                    (fits && share.as_ref().is_none_or(|share| share.has(&read))).then(|| Item {
                        place: item.place.clone(),
                        id: item.id,
                        body: fields(),
                    })
                };
                ready.iter().filter_map(filter).collect()
            }
            (Work::Gate { rule, part }, Memory::Gate(gate)) => {
                let pass = |same: &[(usize, Parcel)]| {
                    let (passages, item) =
                        (gate.event(program, *rule, part, sightings(graph, *rule, shard, same)), &same[0].1);
                    (!passages.is_empty()).then(|| Item {
                        place: item.place.clone(),
                        id: item.id,
                        body: Body::Passed(passages),
                    })
                };
                let passed = events.filter_map(pass).collect();
                gate.pass(program, *rule, self.clock);
                passed
            }
            (&Work::Rule { rule, gates, logged, .. }, Memory::Rule(detection)) => {
                let (setting, mut found) = (setting(network, rule, gates, logged, vouched_until), Vec::new());
                for same in events {
                    let mut passages = Vec::new();
                    for (tap, item) in same {
                        if let Body::Passed(passed) = &item.body {
                            passages.extend(passed.iter().map(|passage| (shard.inputs[*tap].gate, passage)));
                        }
                    }
                    detection.event(
                        &setting,
                        (&same[0].1.place, same[0].1.id),
                        sightings(graph, rule, shard, same),
                        &passages,
                        &mut found,
                    );
                }
                detection.pass(&setting, self.clock, &mut found);
                news.extend(
                    Some(std::mem::take(&mut detection.dropped))
                        .filter(|dropped| *dropped > 0)
                        .map(|count| News::Dropped { rule, count }),
                );
                let item = |(place, Reported { rule, id, start, fields, .. })| Item {
                    place,
                    id: Some(id),
                    body: Body::Match { rule, start, fields },
                };
                found.into_iter().map(item).collect()
            }
            (&Work::Sink(sink), Memory::Sink { delivered }) => {
                for (_, item) in &ready {
                    news.extend(matched(sink, *delivered, item));
                    *delivered += 1;
                }
                news.extend((self.clock > before).then_some(News::Delivered { sink, until: self.clock }));
                Vec::new()
            }
            _ => Vec::new(),
        }
    }
}

impl Node {
    pub(super) fn run_ready(&mut self, network: &Network) {
        while let Some(shard) = self.ready.pop_first() {
            self.run(network, shard, Nanos::MIN);
        }
    }

    /// Runs every shard as far as the clocks allow. Those that feed others come first.
    pub(super) fn run_all(&mut self, network: &Network) {
        for shard in self.shards.keys().copied().collect::<Vec<_>>() {
            self.run(network, shard, self.input_clock(network, shard));
        }
        self.ready.clear();
    }

    pub(super) fn input_clock(&self, network: &Network, shard: ShardId) -> Nanos {
        let clocks =
            network.graph.inputs(shard).map(|stream| self.routes.get(&stream).map_or(Nanos::MIN, |route| route.clock));
        clocks.min().unwrap_or(NEVER)
    }

    pub(super) fn run(&mut self, network: &Network, shard: ShardId, clock: Nanos) {
        let vouched_until = self.vouched_until(network);
        let Some(running) = self.shards.get_mut(&shard) else { return };
        let made = running.state.run(network, shard, clock, vouched_until, &mut self.news);
        let outputs = smallvec::SmallVec::<[_; 2]>::from_slice(&running.outputs);
        self.put_out(network, &outputs, self.note_gaps(network, shard, made), clock);
    }

    pub(super) fn put_out(&mut self, network: &Network, outputs: &[StreamId], made: Vec<Item>, clock: Nanos) {
        made.into_iter().for_each(|item| self.publish(network, outputs, item));
        for stream in outputs {
            self.routes.entry(*stream).and_modify(|route| route.clock = route.clock.max(clock));
        }
    }
}
