//! A task of one rule, on a node: inputs and a watermark in, matches with their places out.

use std::sync::Arc;

use cep_lang::plan::StepSet;
use cep_lang::{Nanos, Value};

use super::gated::Logs;
use super::inputs::{Input, Inputs, KeyedEvents};
use super::repair::Patch;
use super::stage::{Output, Product};
use super::task::Task;
use crate::operator::Load;
use crate::program::Program;
use crate::snapshot::{self, RuleCounts};

/// How a rule's events reach it.
#[derive(Clone, Copy, Default)]
pub struct Gating {
    /// How many gates it has.
    pub gates: usize,
    /// The steps that can take or strike an event before all those have opened.
    pub logged: StepSet,
}

/// What bounds one run of a shard.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The deadlines up to and at this time pass.
    pub watermark: Nanos,
    /// After this time no source vouches for silence.
    pub vouched_until: Nanos,
    /// Roughly how many bytes it may hold.
    pub max_state: usize,
}

impl Limits {
    /// Those of a replay that has run within them before.
    pub(crate) const NONE: Limits = Limits { watermark: Nanos::MIN, vouched_until: Nanos::MAX, max_state: usize::MAX };
}

/// The state of a rule, or of those of its keys that some sources have.
pub struct RuleStage {
    pub(super) task: Task,
    pub gating: Gating,
    rule: u32,
    logs: Option<Box<Logs>>,
}

impl RuleStage {
    /// One that holds nothing.
    pub fn new(program: &Arc<Program>, rule: usize, gating: Gating) -> RuleStage {
        let (rule, logs) = (rule as u32, (gating.gates > 0).then(|| Logs::new(gating).into()));
        RuleStage { task: Task::of_rules(program, rule..rule + 1), gating, rule, logs }
    }

    /// Takes some events, none of which is after the watermark, and gives the matches in order.
    pub fn run(&mut self, inputs: Inputs, limits: Limits) -> Vec<Output> {
        (self.task.vouched_until, self.task.max_state) = (limits.vouched_until, limits.max_state);
        match self.logs {
            None => {
                inputs.for_each(|input| self.task.event(input.cause, input.hits, input.values, |_| true, &mut drop))
            }
            Some(_) => inputs.for_each(|input| self.take_through_gates(input)),
        }
        self.pass(limits.watermark);
        self.take_made()
    }

    pub fn take_made(&mut self) -> Vec<Output> {
        let placed = self.task.placed.replace(Default::default()).into_iter().flatten();
        placed
            .map(|(place, it)| Output { place, id: Some(it.reported.id), product: Product::Match(it.reported) })
            .collect()
    }

    fn pass(&mut self, time: Nanos) {
        self.task.pass_deadlines(time, &mut drop);
        self.logs.iter_mut().for_each(|logs| logs.pass(self.task.program.compiled(self.rule), time));
    }

    fn take_through_gates(&mut self, Input { cause: (place, id), hits, values, passages }: Input) {
        self.pass(place.time);
        self.task.now = place.time;
        let Some(logs) = &mut self.logs else { return };
        let admitted =
            logs.admit(self.task.program.compiled(self.rule), KeyedEvents::of(place, hits, values), passages);
        self.task.operate(self.rule, |operator, context| {
            for (key, event, attempts) in admitted {
                attempts.into_iter().for_each(|attempts| operator.replace(context, &key, attempts));
                operator.event(context, &key, &event.as_event());
            }
        });
        self.task.conclude(place, id, &mut drop);
    }

    /// Roughly how much memory it holds.
    pub fn bytes(&self) -> usize {
        self.task.state_bytes + self.logs.as_ref().map_or(0, |logs| logs.bytes())
    }

    /// What it holds, with a sample of at most so many keys.
    pub fn load(&self, most: usize) -> Load {
        Load { bytes: self.bytes(), ..self.task.operators[0].load(self.task.program.compiled(self.rule), most) }
    }

    /// Drops some of its state.
    pub fn shed(&mut self) {
        match self.logs.as_mut().filter(|logs| logs.bytes() > self.task.state_bytes) {
            Some(logs) => {
                let (keys, until) = logs.shed(self.task.program.compiled(self.rule), self.task.now);
                self.task.counts[0].dropped += keys;
                self.miss_input(until);
            }
            None => self.task.shed_once(),
        }
    }

    /// Its input may lack events up to this time.
    pub fn miss_input(&mut self, until: Nanos) {
        self.task.operate(self.rule, |operator, context| operator.miss_input(context, until));
    }

    /// What has happened since this was last called, and until when matches may be missing if that has changed.
    pub fn take_counts(&mut self) -> (RuleCounts, Option<Nanos>) {
        (std::mem::take(&mut self.task.counts[0]), self.task.missing_until.take())
    }

    /// Its section.
    pub fn save(&self) -> snapshot::Rule {
        snapshot::Rule {
            held: self.logs.as_ref().map(|logs| logs.save()).unwrap_or_default(),
            ..self.task.save(self.rule)
        }
    }

    pub fn patch(&mut self, patch: &Patch) -> Option<()> {
        let numbering = self.task.patch(self.rule, patch)?;
        self.logs.iter_mut().for_each(|logs| logs.remove(&patch.keys));
        self.logs.as_mut().map_or(Some(()), |logs| logs.restore(&patch.section.held, &numbering))
    }

    /// Takes those keys of a section that it `owns`. It must hold nothing yet.
    pub fn restore(&mut self, stored: &snapshot::Rule, owns: &dyn Fn(&[Value]) -> bool) -> Option<()> {
        let numbering = self.task.restore(self.rule, stored, owns)?;
        self.logs.as_mut().map_or(Some(()), |logs| logs.restore(&stored.held, &numbering))
    }
}
