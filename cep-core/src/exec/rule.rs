//! A task of one rule, on a node: inputs and a watermark in, matches with their places out.

use std::sync::Arc;

use cep_lang::plan::{Shape, StepSet};
use cep_lang::{Nanos, Value};

use super::inputs::{Input, Inputs};
use super::part::{Logs, Panes};
use super::repair::Patch;
use super::stage::{Output, Product};
use super::task::Task;
use crate::detect::{Compiled, Event};
use crate::key::Key;
use crate::operator::Load;
use crate::program::Program;
use crate::snapshot::{self, Numbering, RuleCounts};

/// How a rule's events reach it.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Gating {
    /// How many gates it has.
    pub gates: usize,
    /// The steps that can take or strike an event before all those have opened.
    pub logged: StepSet,
    /// Whether it takes partial aggregates.
    pub has_partials: bool,
}

/// What stands between a rule's inputs and its task.
enum Front {
    None,
    Gates(Box<Logs>),
    Panes(Box<Panes>),
}

/// What bounds one run of a shard.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The deadlines up to and at this time pass.
    pub watermark: Nanos,
    /// After this time no source vouches for silence.
    pub vouched_until: Nanos,
    /// Once all sources have ended, the latest time that they have reached.
    pub ended_at: Nanos,
    /// Roughly how many bytes it may hold.
    pub max_state: usize,
}

impl Limits {
    /// Those of a replay that has run within them before.
    pub(crate) const NONE: Limits =
        Limits { watermark: Nanos::MIN, vouched_until: Nanos::MAX, ended_at: Nanos::MAX, max_state: usize::MAX };
}

/// The state of a rule, or of those of its keys that some sources have.
pub struct RuleStage {
    pub(super) task: Task,
    pub gating: Gating,
    rule: u32,
    front: Front,
}

impl RuleStage {
    /// One that holds nothing.
    pub fn new(program: &Arc<Program>, rule: usize, gating: Gating) -> RuleStage {
        let (rule, compiled) = (rule as u32, program.compiled(rule as u32));
        let front = match gating {
            Gating { gates: 1.., .. } => Front::Gates(Logs::new(compiled, gating).into()),
            Gating { has_partials: true, .. } => Front::Panes(Panes::new(compiled.rule, true).into()),
            _ => Front::None,
        };
        RuleStage { task: Task::of_rules(program, rule..rule + 1), gating, rule, front }
    }

    /// Takes some events, none of which is after the watermark, and gives the matches in order.
    pub fn run(&mut self, inputs: Inputs, limits: Limits) -> Vec<Output> {
        (self.task.vouched_until, self.task.max_state) = (limits.vouched_until, limits.max_state);
        self.task.ended_at = limits.ended_at;
        match self.front {
            Front::None => {
                inputs.for_each(|input| self.task.event(input.cause, input.hits, input.values, |_| true, &mut drop))
            }
            _ => inputs.for_each(|input| self.take_through_front(&input)),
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
        while let Front::Panes(panes) = &mut self.front
            && let Some(end) = panes.due().filter(|end| *end <= time)
        {
            self.task.pass_deadlines(end - 1, &mut drop);
            self.task.now = end - 1;
            self.task.operate(self.rule, |operator, context| {
                for (key, sum) in panes.close(context.compiled().rule) {
                    let first = Event { place: &sum.first.0, fits: sum.first.1, row: &[] };
                    operator.fill(context, &key, &first, sum.accumulators);
                }
            });
            self.task.pass_deadlines(end, &mut drop);
        }
        self.task.pass_deadlines(time, &mut drop);
        if let Front::Gates(logs) = &mut self.front {
            logs.keys.pass(time);
        }
    }

    fn take_through_front(&mut self, input @ &Input { cause: (place, id), .. }: &Input) {
        self.pass(place.time);
        self.task.now = place.time;
        self.task.operate(self.rule, |operator, context| match &mut self.front {
            Front::Gates(logs) => logs.admit(operator, context, input),
            Front::Panes(panes) => panes.add(context.compiled(), input),
            Front::None => {}
        });
        self.task.conclude(place, id, &mut drop);
    }

    /// When it next has something to do by the clock alone.
    pub fn next_deadline(&self) -> Option<Nanos> {
        let of_panes = if let Front::Panes(panes) = &self.front { panes.due() } else { None };
        self.task.next_deadline().into_iter().chain(of_panes).min()
    }

    /// See [`super::Shard::urgent`].
    pub fn urgent(&self, inputs: &Inputs) -> Option<[Nanos; 2]> {
        let Compiled { rule, analysis, .. } = self.task.program.compiled(self.rule);
        let Shape::Pattern(matching) = &rule.shape else { return inputs.times_of(|_, _, _| true) };
        let mut counts = foldhash::HashMap::<_, usize>::default();
        inputs.times_of(|key, _, _| (*counts.entry(key).or_default() += 1, false).1);
        let has_attempts = |key: Key, time| match &self.front {
            Front::Gates(logs) => logs.keys.is_open(&key, time) || inputs.has_passage_for(&key),
            _ => {
                counts[&key] > 1
                    || self.task.operators[0].detector(&key).is_some()
                    || matching.pattern.fewest_events() == 1
            }
        };
        inputs
            .times_of(|key, time, fits| (matching.strict || fits.meets(analysis.completing)) && has_attempts(key, time))
    }

    /// Roughly how much memory it holds.
    pub fn bytes(&self) -> usize {
        self.task.state_bytes
            + match &self.front {
                Front::None => 0,
                Front::Gates(logs) => logs.keys.bytes(),
                Front::Panes(panes) => panes.bytes(),
            }
    }

    /// What it holds, with a sample of at most so many keys.
    pub fn load(&self, most: usize) -> Load {
        let own = self.task.operators[0].load(self.task.program.compiled(self.rule), most);
        let in_front = match &self.front {
            Front::None => 0,
            Front::Gates(logs) => logs.keys.count(),
            Front::Panes(panes) => panes.count(),
        };
        Load { bytes: self.bytes(), keys: own.keys.max(in_front), ..own }
    }

    /// Drops some of its state.
    pub fn shed(&mut self) {
        let is_mostly_front = self.bytes() > 2 * self.task.state_bytes;
        let (keys, until) = match &mut self.front {
            Front::Gates(logs) if is_mostly_front => {
                (logs.keys.shed(), self.task.program.compiled(self.rule).analysis.gates_open_until(self.task.now))
            }
            Front::Panes(panes) if is_mostly_front => panes.shed(),
            _ => return self.task.shed_once(),
        };
        self.task.counts[0].dropped += keys;
        self.miss_input(until);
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
        let held = match &self.front {
            Front::None => Vec::new(),
            Front::Gates(logs) => logs.keys.save(),
            Front::Panes(panes) => panes.save(),
        };
        snapshot::Rule { held, ..self.task.save(self.rule) }
    }

    pub fn patch(&mut self, patch: &Patch) -> Option<()> {
        let numbering = self.task.patch(self.rule, patch)?;
        match &mut self.front {
            Front::None => {}
            Front::Gates(logs) => logs.keys.remove(&patch.keys),
            Front::Panes(panes) => panes.remove(&patch.keys),
        }
        self.restore_front(&patch.section, &numbering, &|_| true)
    }

    /// Takes those keys of a section that it `owns`. It must hold nothing yet.
    pub fn restore(&mut self, stored: &snapshot::Rule, owns: &dyn Fn(&[Value]) -> bool) -> Option<()> {
        let numbering = self.task.restore(self.rule, stored, owns)?;
        self.restore_front(stored, &numbering, owns)
    }

    fn restore_front(
        &mut self,
        stored: &snapshot::Rule,
        numbering: &Numbering,
        owns: &dyn Fn(&[Value]) -> bool,
    ) -> Option<()> {
        match &mut self.front {
            Front::None => Some(()),
            Front::Gates(logs) => logs.keys.restore(&stored.held, numbering, owns),
            Front::Panes(panes) => {
                panes.restore(self.task.program.compiled(self.rule).rule, &stored.held, numbering, owns)
            }
        }
    }
}
