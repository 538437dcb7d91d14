//! All rules over several inputs, in one process: a reorder buffer before a task.

use std::sync::Arc;

use cep_lang::Nanos;
use cep_lang::plan::Sample;

use super::lanes::{Job, Lanes};
use super::repairs::{Repairing, Repairs};
use super::task::{Sink, Task};
use crate::decode::{Decoder, InputOptions};
use crate::detect::KeyedEvent;
use crate::operator::Load;
use crate::order::{Lateness, Notice, Packer, ReorderBuffer, Slice, Unsorted, pack};
use crate::place::NEVER;
use crate::program::Program;
use crate::route::Routed;
use crate::snapshot::{self, RuleCounts};
use crate::trace::{Explanation, Holding, Question, holdings};

/// The running state of a program.
pub struct Runtime {
    pub(super) order: ReorderBuffer,
    pub(super) task: Task,
    pub(super) repairs: Option<Box<Repairs>>,
    lanes: Option<Lanes>,
    /// The input of `at` lines, once there have been some.
    played: Option<usize>,
}

impl Runtime {
    /// Without a `lateness`, inputs may be in any order and nothing happens before they end.
    pub fn new(program: &Arc<Program>, inputs: usize, lateness: Option<Nanos>, max_state: usize) -> Runtime {
        Runtime {
            order: ReorderBuffer::new(inputs, lateness.unwrap_or(NEVER)),
            task: Task::new(program, max_state),
            repairs: None,
            lanes: None,
            played: None,
        }
    }

    /// One that holds the events that some sources have had from a time on, each at the place that it had there. It takes
    /// them as it is told to [pass on](Runtime::pass_until).
    pub fn of_past(
        program: &Arc<Program>,
        sources: &[(String, Vec<snapshot::Events>)],
        from: Nanos,
        max_state: usize,
    ) -> Runtime {
        let input = |(name, events): &(String, Vec<_>)| {
            let mut buffer = ReorderBuffer::new(1, NEVER);
            buffer.set_watermark(0, from);
            buffer.hold(&program.plan, (Some(name), events), Vec::new(), drop);
            buffer
        };
        Runtime { order: ReorderBuffer::join(sources.iter().map(input)), ..Runtime::new(program, 0, None, max_state) }
    }

    /// The time of the first event that waits.
    pub fn next_event(&self) -> Option<Nanos> {
        (0..self.order.inputs.len()).filter_map(|input| self.order.progress(input).next_event).min()
    }

    /// Takes the events before a time, and lets the deadlines up to it pass.
    pub fn pass_until(&mut self, time: Nanos, sink: &mut Sink) {
        for input in 0..self.order.inputs.len() {
            self.order.tick(input, time);
            self.order.set_watermark(input, time);
        }
        self.run(sink);
    }

    /// From now on, shares the keys among so many threads, where that is sure to change no match. The caller
    /// is one of them, and `spawn` has another do a job. Such a runtime cannot be saved.
    pub fn spread(&mut self, threads: usize, spawn: impl Fn(Job) + Send + Sync + 'static) {
        if self.lanes.is_none() && self.repairs.is_none() {
            self.lanes = Lanes::open(&mut self.task, threads, Box::new(spawn));
        }
    }

    /// Gives one input a lateness of its own, before its first record. Its late events are dropped.
    pub fn set_lateness(&mut self, input: usize, lateness: Lateness) {
        self.order.set_lateness(input, lateness, false);
    }

    /// Likewise, but they are repaired. That must be asked before the first record of any input, and `settings` are
    /// those of all.
    pub fn repair(&mut self, input: usize, lateness: Lateness, settings: &Repairing) {
        self.order.set_lateness(input, lateness, true);
        self.repairs.get_or_insert_with(|| Repairs::new(&mut self.task, settings.clone(), None).into());
    }

    /// Takes an input's next records.
    pub fn push(&mut self, input: usize, routed: Routed, sink: &mut Sink) -> Vec<Notice> {
        self.task.count_null_keys(&routed);
        let Runtime { order, task, repairs, .. } = self;
        repairs.iter_mut().for_each(|repairs| repairs.debt = (repairs.debt - Nanos::from(routed.records)).max(0));
        let mut repairs = repairs.as_mut().filter(|_| order.inputs[input].is_repaired);
        let notices = order.admit(input, routed, |slice, by| {
            let Some(repairs) = &mut repairs else { return late(task, slice, by) };
            let is_in_reach = slice.place(slice.events.start).time >= repairs.floor();
            with_hits(task, slice, |task, slice| {
                for (_, place, hits) in slice.events() {
                    repairs.amend(task, (&place, None), hits, &slice.routed.values, false);
                }
            });
            is_in_reach
        });
        self.run(sink);
        notices
    }

    /// Repairs at once what waits for that, and goes on from there. Otherwise it lets late events gather for as long as
    /// the last repair was worth, so a host calls this when it has nothing more to push just now.
    pub fn catch_up(&mut self, sink: &mut Sink) {
        if let Some(repairs) = self.repairs.as_mut().filter(|repairs| repairs.is_due()) {
            repairs.debt = 0;
            self.run(sink);
        }
    }

    /// Takes all the events that wait.
    pub(super) fn flush(&mut self, sink: &mut Sink) {
        let latest = self.order.latest();
        (0..self.order.inputs.len()).for_each(|input| self.order.set_watermark(input, latest.saturating_add(1)));
        self.run(sink);
    }

    /// Takes the next records of an input that its host sorts, and will then push.
    pub fn push_unsorted(&mut self, input: &mut Unsorted, routed: Routed, packer: &mut Packer) -> Vec<Notice> {
        self.task.count_null_keys(&routed);
        input.push(routed, |slice, late_by| match late_by {
            Some(by) => _ = late(&mut self.task, slice, by),
            None => with_hits(&mut self.task, slice, |_, slice| pack(&slice, packer)),
        })
    }

    /// Hands over the events of such an input that still wait out its lateness.
    pub fn end_unsorted(&mut self, input: Unsorted, packer: &mut Packer) {
        input.end(|slice| with_hits(&mut self.task, slice, |_, slice| pack(&slice, packer)));
    }

    /// Promises that an input has no more events before this time. It takes effect with the next push.
    pub fn set_watermark(&mut self, input: usize, time: Nanos) {
        self.order.set_watermark(input, time);
    }

    /// Says up to when silence counts, since all that happened by then has been read or will be.
    pub fn vouch_until(&mut self, time: Nanos) {
        self.task.vouched_until = time;
    }

    /// Moves an input's clock as an event of that time would.
    pub fn tick(&mut self, input: usize, time: Nanos, sink: &mut Sink) {
        self.order.tick(input, time);
        self.run(sink);
    }

    /// Takes the `at` lines of a test, once all inputs have ended. Their times must not lie before [`Runtime::now`].
    pub fn play(&mut self, timeline: &[(Nanos, Option<Sample>)], sink: &mut Sink) {
        timeline.iter().for_each(|(time, sample)| self.play_one(*time, sample.as_ref(), sink));
    }

    pub(crate) fn play_one(&mut self, time: Nanos, sample: Option<&Sample>, sink: &mut Sink) {
        let program = Arc::clone(&self.task.program);
        let input = *self.played.get_or_insert_with(|| self.order.add_ended_input());
        self.vouch_until(NEVER);
        // An event may give its own `source`, which is otherwise the same for all that a decoder takes.
        let mut decoder = Decoder::new(&program.schema, &InputOptions::named("test"));
        sample.iter().for_each(|sample| decoder.take_sample(time, sample));
        self.push(input, program.route(&decoder.finish().batch), sink);
        self.tick(input, time, sink);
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
        self.catch_up(sink);
        self.order.end_all();
        self.run(sink);
        self.task.ended_at = self.order.covered();
        let covered = if drain { NEVER } else { self.order.covered() };
        self.task.vouched_until = self.task.vouched_until.min(covered);
        let others = self.lanes.iter_mut().flat_map(|lanes| &mut lanes.others);
        others.chain([&mut self.task]).for_each(Task::drop_hopeless);
        self.pass(NEVER, sink);
    }

    fn run(&mut self, sink: &mut Sink) {
        let Runtime { order, task, lanes, repairs, .. } = self;
        if let Some(repairs) = repairs {
            match (repairs.is_due(), repairs.debt) {
                (false, _) => {}
                (true, 0) => repairs.repair(task, sink),
                (true, _) => return,
            }
            let passed = order.release(|slice| {
                with_hits(task, slice, |task, slice| {
                    let mut last = None;
                    for (_, place, hits) in slice.events() {
                        repairs.log((&place, None), hits, &slice.routed.values);
                        task.event((&place, None), hits, &slice.routed.values, |_| true, sink);
                        last = Some(place);
                    }
                    last.inspect(|last| repairs.advance(task, last.time, Some(last)));
                })
            });
            task.pass_deadlines(passed, sink);
            return repairs.advance(task, passed, None);
        }
        let passed = order.release(|slice| {
            with_hits(task, slice, |task, slice| match lanes {
                Some(open) => {
                    open.take(task, slice, sink);
                    Lanes::close_if_cramped(lanes, task);
                }
                None => task.events(&slice, sink),
            })
        });
        self.pass(passed, sink);
    }

    fn pass(&mut self, time: Nanos, sink: &mut Sink) {
        match &mut self.lanes {
            Some(lanes) => lanes.round(&mut self.task, time, sink),
            None => self.task.pass_deadlines(time, sink),
        }
        Lanes::close_if_cramped(&mut self.lanes, &mut self.task);
    }

    /// The input to read next, unless all have ended.
    pub fn slowest_input(&self) -> Option<usize> {
        self.order.slowest()
    }

    /// Whether an input has ended.
    pub fn has_ended(&self, input: usize) -> bool {
        self.order.inputs[input].ended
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
        let Task { program, operators, .. } = &self.task;
        holdings(&operators[question.rule], program.compiled(question.rule as u32), question, self.order.covered())
    }

    /// The answer to the question of a program that has one, after [`Runtime::finish`].
    pub fn into_explanation(self) -> Option<Explanation> {
        Some(self.task.tracer?.finish(self.task.vouched_until))
    }

    /// What has happened to each rule.
    pub fn counts(&self) -> &[RuleCounts] {
        &self.task.counts
    }

    /// What a rule holds, with at most so many of its keys.
    pub(crate) fn load(&self, rule: usize, most: usize) -> Load {
        self.task.operators[rule].load(self.task.program.compiled(rule as u32), most)
    }

    /// All that it holds.
    pub(crate) fn save(&self) -> snapshot::Engine {
        let Task { now, vouched_until, max_state, ref program, .. } = self.task;
        let mut rules: Vec<_> = (0..program.plan.rules.len() as u32).map(|rule| self.task.save(rule)).collect();
        let mut inputs = (0..self.order.inputs.len()).map(|input| {
            self.order.save(&program.plan, input, |place, hit, values| {
                let event = snapshot::Event::new(place, hit.fits.bits(), hit.event(place, values).row);
                let key = snapshot::encode_all(hit.key(values).held().to_key());
                rules[hit.rule as usize].pending.push(snapshot::Pending { key, event });
            })
        });
        let (input, more_inputs) = (inputs.next().unwrap_or_default(), inputs.collect());
        let (max_state, repairs) = (max_state as u64, self.repairs.as_ref().map(|repairs| repairs.save(&self.task)));
        snapshot::Engine { input, more_inputs, max_state, now, vouched_until, rules, repairs, ..Default::default() }
    }

    pub(crate) fn restore(program: &Arc<Program>, stored: &snapshot::Engine) -> Option<Runtime> {
        let size = |bytes: u64| bytes.try_into().unwrap_or(usize::MAX);
        let (mut task, mut hits) =
            (Task::new(program, size(stored.max_state)), vec![Vec::new(); 1 + stored.more_inputs.len()]);
        for (section, rule) in stored.rules.iter().zip(0..) {
            program.plan.rules.get(rule as usize).filter(|known| known.name == section.name)?;
            let numbering = task.restore(rule, section, &|_| true)?;
            for snapshot::Pending { key, event } in &section.pending {
                let event = KeyedEvent::restore(event, &numbering)?;
                hits.get_mut(event.place.input()?)?.push((rule, snapshot::decode_all(key)?.into(), event));
            }
        }
        (task.now, task.vouched_until) = (stored.now, stored.vouched_until);
        let inputs = std::iter::once(&stored.input).chain(&stored.more_inputs).zip(hits);
        let order = ReorderBuffer::join(inputs.map(|(input, hits)| ReorderBuffer::restore(&program.plan, input, hits)));
        let repairs = |stored: &snapshot::Repairs| {
            Repairs::new(&mut task, Repairing::new(stored.reach, size(stored.max_bytes)), Some(stored)).into()
        };
        Some(Runtime { order, repairs: stored.repairs.as_ref().map(repairs), task, lanes: None, played: None })
    }
}

/// Hands on a slice with its hits, which are made now if they were too many to wait.
#[inline]
fn with_hits(task: &mut Task, slice: Slice, mut take: impl FnMut(&mut Task, Slice)) {
    if slice.routed.unrouted.is_none() {
        return take(task, slice);
    }
    for part in slice.route(&Arc::clone(&task.program).router) {
        task.count_null_keys(&part.routed);
        take(task, part);
    }
}

/// Drops a late event, and so says that it is not repaired.
fn late(task: &mut Task, slice: Slice, by: Nanos) -> bool {
    with_hits(task, slice, |task, slice| {
        slice.events().for_each(|(_, place, hits)| task.late(&place, hits, &slice.routed.values, by))
    });
    false
}
