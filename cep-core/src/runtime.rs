//! Rules running over several inputs: ordering, then dispatch. Every host is built on this.

use std::sync::Arc;

use cep_lang::plan::Sample;
use cep_lang::{Nanos, Value};
use serde::{Deserialize, Serialize};

use crate::decode::{Decoder, InputOptions};
use crate::detect::NEVER;
use crate::dispatch::{Dispatcher, RuleCounts, Sink};
use crate::lanes::{Job, Lanes};
use crate::operator::{KeyState, Load, Part};
use crate::order::{Notice, Order, Progress};
use crate::place::Place;
use crate::program::Program;
use crate::route::Routed;
use crate::saved::{self, RestoreError};
use crate::sortable::{Packer, Unsorted};
use crate::trace::holding::{Holding, holdings};
use crate::trace::{Explanation, Question};

/// The running state of a program.
pub struct Runtime {
    order: Order,
    dispatcher: Dispatcher,
    lanes: Option<Lanes>,
    /// The input of `at` lines, once there have been some.
    played: Option<usize>,
}

/// A runtime as it is saved: borrowed on the way out, and owned on the way in.
#[derive(Serialize, Deserialize)]
pub(crate) struct Saved<O = Order, K = KeyState> {
    order: O,
    now: Nanos,
    vouched_until: Nanos,
    max_state: usize,
    counts: Vec<RuleCounts>,
    operators: Vec<Part<K>>,
}

impl Runtime {
    /// Without a `lateness`, inputs may be in any order and nothing happens before they end.
    pub fn new(program: &Arc<Program>, inputs: usize, lateness: Option<Nanos>, max_state: usize) -> Runtime {
        Runtime {
            order: Order::new(inputs, lateness.unwrap_or(NEVER)),
            dispatcher: Dispatcher::new(program, max_state),
            lanes: None,
            played: None,
        }
    }

    /// From now on, shares the keys among so many threads, where that is sure to change no match. The caller
    /// is one of them, and `spawn` has another do a job. Such a runtime cannot be split, merged or saved.
    pub fn spread(&mut self, threads: usize, spawn: impl Fn(Job) + Send + Sync + 'static) {
        if self.lanes.is_none() {
            self.lanes = Lanes::open(&mut self.dispatcher, threads, Box::new(spawn));
        }
    }

    /// Gives one input a lateness of its own, before its first record.
    pub fn set_lateness(&mut self, input: usize, lateness: Option<Nanos>) {
        self.order.set_lateness(input, lateness.unwrap_or(NEVER));
    }

    /// Takes an input's next records.
    pub fn push(&mut self, input: usize, routed: Routed, sink: &mut Sink) -> Vec<Notice> {
        self.dispatcher.count_null_keys(&routed);
        let notices =
            self.order.admit(input, routed, |place, hits, values, by| self.dispatcher.late(place, hits, values, by));
        self.run(sink);
        notices
    }

    /// Takes the next records of an input that its host sorts, and will then push.
    pub fn push_unsorted(&mut self, input: &mut Unsorted, routed: Routed, pack: &mut Packer) -> Vec<Notice> {
        self.dispatcher.count_null_keys(&routed);
        input.push(routed, |place, hits, values, by| self.dispatcher.late(place, hits, values, by), pack)
    }

    /// Promises that an input has no more events before this time. It takes effect with the next push.
    pub fn set_watermark(&mut self, input: usize, time: Nanos) {
        self.order.set_watermark(input, time);
    }

    /// Says up to when silence counts, since all that happened by then has been read or will be.
    pub fn vouch_until(&mut self, time: Nanos) {
        self.dispatcher.vouched_until = time;
    }

    /// Moves an input's clock as an event of that time would.
    pub fn tick(&mut self, input: usize, time: Nanos, sink: &mut Sink) {
        self.order.tick(input, time);
        self.run(sink);
    }

    /// Has events of an input that are dated after the wall clock wait for their time.
    pub fn set_wall(&mut self, input: usize, time: Nanos) {
        self.order.set_wall(input, time);
    }

    /// How far an input has come.
    pub fn progress(&self, input: usize) -> Progress {
        self.order.progress(input)
    }

    /// The time that all inputs must pass for anything to happen.
    pub fn next_due(&self) -> Option<Nanos> {
        self.order.next_event().into_iter().chain(self.dispatcher.next_deadline()).min()
    }

    /// What a rule holds, with a sample of at most so many keys.
    pub fn load(&self, rule: usize, most: usize) -> Load {
        self.dispatcher.operators[rule].load(self.dispatcher.program.compiled(rule as u32), most)
    }

    /// Goes on with another program, which must have a rule. Those of its rules that are not
    /// [heirs](Program::heirs) begin empty at `beginning`, which must lie after every event so far. Each of the
    /// `inputs` is one that it has, or else new, and has this lateness.
    pub fn change(
        &mut self,
        program: &Arc<Program>,
        inputs: &[(Option<usize>, Nanos)],
        beginning: Option<Place>,
        max_state: usize,
    ) {
        let mut old = std::mem::replace(&mut self.dispatcher, Dispatcher::new(program, max_state));
        let heirs = old.program.heirs(program);
        self.dispatcher.now = old.now;
        self.dispatcher.beginnings = vec![beginning; program.plan.rules.len()];
        for (rule, heir) in heirs.iter().enumerate().filter_map(|(rule, heir)| Some((rule, (*heir)?))) {
            let keys = old.operate(rule as u32, |operator, bench| operator.split(bench, |_| true));
            self.dispatcher.operate(heir as u32, |operator, bench| operator.merge(bench, keys));
            self.dispatcher.counts[heir] = old.counts[rule];
            self.dispatcher.beginnings[heir] = old.beginnings.get(rule).cloned().flatten();
        }
        self.order.rewrite(|routed| routed.bequeath(&heirs));
        self.order.rearrange(inputs);
    }

    /// All that it holds, for a host that keeps the program and a checksum itself.
    pub fn to_bytes(&self) -> Vec<u8> {
        saved::encode(&(self.save(), &self.dispatcher.beginnings))
    }

    /// The runtime of the same program that gave these bytes.
    pub fn from_bytes(program: &Arc<Program>, bytes: &[u8]) -> Result<Runtime, RestoreError> {
        let (saved, beginnings) = postcard::from_bytes(bytes).map_err(|_| RestoreError::Damaged)?;
        let mut runtime = Runtime::restore(program, saved);
        runtime.dispatcher.beginnings = beginnings;
        Ok(runtime)
    }

    /// Takes the `at` lines of a test, once all inputs have ended. Their times must not lie before [`Runtime::now`].
    pub fn play(&mut self, timeline: &[(Nanos, Option<Sample>)], sink: &mut Sink) {
        let program = Arc::clone(&self.dispatcher.program);
        let input = *self.played.get_or_insert_with(|| self.order.add_ended_input());
        for (time, sample) in timeline {
            self.vouch_until(NEVER);
            // An event may give its own `source`, which is otherwise the same for all that a decoder takes.
            let mut decoder = Decoder::new(&program.schema, &InputOptions::named("test"));
            sample.iter().for_each(|sample| decoder.take_sample(*time, sample));
            self.push(input, program.route(&decoder.finish().batch), sink);
            self.tick(input, *time, sink);
        }
    }

    /// Stops waiting for an input.
    pub fn end(&mut self, input: usize, sink: &mut Sink) {
        self.order.end(input);
        self.run(sink);
    }

    /// Does not wait for these inputs, which will have no events of their own.
    pub fn leave_out(&mut self, inputs: std::ops::Range<usize>) {
        inputs.for_each(|input| self.order.end(input));
    }

    /// Ends every input and lets time run on. Silence after their end counts only if `drain`.
    pub fn finish(&mut self, drain: bool, sink: &mut Sink) {
        self.order.end_all();
        self.run(sink);
        let covered = if drain { NEVER } else { self.order.covered() };
        self.dispatcher.vouched_until = self.dispatcher.vouched_until.min(covered);
        self.pass(NEVER, sink);
    }

    fn run(&mut self, sink: &mut Sink) {
        let Runtime { order, dispatcher, lanes, .. } = self;
        let passed = order.release(|run| match lanes {
            Some(open) => {
                open.take(dispatcher, run, sink);
                Lanes::close_if_cramped(lanes, dispatcher);
            }
            None => {
                for (_, place, hits) in run.events() {
                    dispatcher.event(&place, hits, &run.routed.values, |_| true, sink);
                }
            }
        });
        self.pass(passed, sink);
    }

    fn pass(&mut self, time: Nanos, sink: &mut Sink) {
        match &mut self.lanes {
            Some(lanes) => lanes.round(&mut self.dispatcher, time, sink),
            None => self.dispatcher.pass_deadlines(time, sink),
        }
        Lanes::close_if_cramped(&mut self.lanes, &mut self.dispatcher);
    }

    /// The input to read next, unless all have ended.
    pub fn slowest_input(&self) -> Option<usize> {
        self.order.slowest()
    }

    /// The latest time that an input has had.
    pub fn clock(&self, input: usize) -> Option<Nanos> {
        self.order.clock(input)
    }

    /// The latest time that any input has had.
    pub fn now(&self) -> Option<Nanos> {
        Some(self.order.covered()).filter(|now| *now > Nanos::MIN)
    }

    /// What the keys asked about hold, in their order. The program must keep events.
    pub fn holdings<'h>(&'h self, question: &'h Question) -> impl Iterator<Item = Holding> + 'h {
        let Dispatcher { program, operators, .. } = &self.dispatcher;
        holdings(&operators[question.rule], program.compiled(question.rule as u32), question, self.order.covered())
    }

    /// The answer to the question of a program that has one, after [`Runtime::finish`].
    pub fn into_explanation(self) -> Option<Explanation> {
        Some(self.dispatcher.tracer?.finish(self.dispatcher.vouched_until))
    }

    /// What has happened to each rule.
    pub fn counts(&self) -> &[RuleCounts] {
        &self.dispatcher.counts
    }

    /// Takes the keys that `leaves` picks out of a rule's operator, as saved state.
    pub fn split(&mut self, rule: usize, leaves: impl Fn(&[Value]) -> bool) -> Vec<u8> {
        let states = self.dispatcher.operate(rule as u32, |operator, bench| operator.split(bench, leaves));
        saved::seal(self.part_fingerprint(rule), &states)
    }

    /// Takes in keys that were split off the same rule at the same place in the inputs.
    pub fn merge(&mut self, rule: usize, part: &[u8]) -> Result<(), RestoreError> {
        let states = saved::open(self.part_fingerprint(rule), part)?;
        self.dispatcher.operate(rule as u32, |operator, bench| operator.merge(bench, states));
        Ok(())
    }

    fn part_fingerprint(&self, rule: usize) -> u64 {
        self.dispatcher.program.plan.fingerprint.wrapping_add(rule as u64 + 1)
    }

    pub(crate) fn save(&self) -> Saved<&Order, &KeyState> {
        let Dispatcher { now, vouched_until, max_state, ref counts, .. } = self.dispatcher;
        Saved {
            order: &self.order,
            now,
            vouched_until,
            max_state,
            counts: counts.clone(),
            operators: self.dispatcher.states(),
        }
    }

    pub(crate) fn restore(program: &Arc<Program>, mut saved: Saved) -> Runtime {
        saved.order.rehash();
        let mut dispatcher = Dispatcher::new(program, saved.max_state);
        (dispatcher.now, dispatcher.vouched_until, dispatcher.counts) = (saved.now, saved.vouched_until, saved.counts);
        for (rule, states) in saved.operators.into_iter().enumerate() {
            dispatcher.operate(rule as u32, |operator, bench| operator.merge(bench, states));
        }
        Runtime { order: saved.order, dispatcher, lanes: None, played: None }
    }
}
