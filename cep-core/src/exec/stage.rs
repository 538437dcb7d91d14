//! A rule or a part of one: all that has state for each key, and so can be repaired.

use std::sync::Arc;

use cep_lang::plan::Rule;
use cep_lang::{Nanos, Value};
use serde::{Deserialize, Serialize};

use super::inputs::Inputs;
use super::part::{Gate, GatePlan, Panes, Part, Passage};
use super::repair::Patch;
use super::rule::{Gating, Limits, RuleStage};
use crate::matches::Reported;
use crate::place::Place;
use crate::program::Program;
use crate::snapshot::{self, Memory, Numbering};

/// What a stage makes at one place.
#[derive(Serialize, Deserialize)]
pub struct Output {
    /// The place.
    pub place: Place,
    /// If it is a match, or is made from one, that match's id.
    pub id: Option<u64>,
    /// What it is.
    pub product: Product,
}

/// What an [`Output`] is.
#[derive(Serialize, Deserialize)]
pub enum Product {
    /// A rule's.
    Match(Reported),
    /// What a part passes on.
    Passed(Vec<Passage>),
}

/// A rule or a part of one, with its state.
pub struct Stage {
    program: Arc<Program>,
    rule: usize,
    pub(super) work: Work,
}

pub(super) enum Work {
    Gate(Box<Gate>, Arc<GatePlan>),
    Partial(Box<Panes>),
    Rule(Box<RuleStage>),
}

impl Stage {
    /// A rule that holds nothing.
    pub fn of_rule(program: &Arc<Program>, rule: usize, gating: Gating) -> Stage {
        Stage { program: Arc::clone(program), rule, work: Work::Rule(RuleStage::new(program, rule, gating).into()) }
    }

    /// Likewise one of its parts.
    pub fn of_part(program: &Arc<Program>, rule: usize, part: &Part) -> Stage {
        let work = match part {
            Part::Gate(plan) => Work::Gate(Gate::new(program.compiled(rule as u32), plan).into(), Arc::clone(plan)),
            Part::Partial => Work::Partial(Panes::new(&program.plan.rules[rule], false).into()),
        };
        Stage { program: Arc::clone(program), rule, work }
    }

    /// One like it that holds nothing.
    pub(crate) fn blank(&self) -> Stage {
        match &self.work {
            Work::Gate(_, plan) => Stage::of_part(&self.program, self.rule, &Part::Gate(Arc::clone(plan))),
            Work::Partial(_) => Stage::of_part(&self.program, self.rule, &Part::Partial),
            Work::Rule(stage) => Stage::of_rule(&self.program, self.rule, stage.gating),
        }
    }

    pub(crate) fn program(&self) -> Arc<Program> {
        Arc::clone(&self.program)
    }

    /// Its program, and the number of its rule there.
    pub(crate) fn whose(&self) -> (&Program, usize) {
        (&self.program, self.rule)
    }

    pub(crate) fn rule(&self) -> &Rule {
        &self.program.plan.rules[self.rule]
    }

    /// No inputs for it so far.
    pub(crate) fn inputs<'i>(&self, program: &'i Program) -> Inputs<'i> {
        Inputs::new(program, self.rule)
    }

    pub(super) fn as_rule(&self) -> Option<&RuleStage> {
        if let Work::Rule(stage) = &self.work { Some(stage) } else { None }
    }

    pub(super) fn as_rule_mut(&mut self) -> Option<&mut RuleStage> {
        if let Work::Rule(stage) = &mut self.work { Some(stage) } else { None }
    }

    pub(crate) fn is_stateless(&self) -> bool {
        self.program.is_stateless(self.rule)
    }

    pub(crate) fn warmup(&self) -> Option<Nanos> {
        self.as_rule().and(self.rule().warmup)
    }

    /// Whether it has lost no state that bears on this time or a later one.
    pub(crate) fn is_sure(&self, time: Nanos) -> bool {
        self.as_rule().is_none_or(|stage| stage.task.is_sure(self.rule as u32, time))
    }

    /// Takes some inputs, none of which is after the watermark, and gives what it makes, in order.
    pub(crate) fn run(&mut self, inputs: Inputs, limits: Limits) -> Vec<Output> {
        let compiled = self.program.compiled(self.rule as u32);
        match &mut self.work {
            Work::Gate(gate, plan) => gate.run(compiled, plan, inputs, limits.watermark),
            Work::Partial(panes) => panes.run(compiled, inputs, limits.watermark),
            Work::Rule(stage) => stage.run(inputs, limits),
        }
    }

    /// When it next has something to do by the clock alone.
    pub(crate) fn next_deadline(&self) -> Option<Nanos> {
        match &self.work {
            Work::Gate(..) => None,
            Work::Partial(panes) => panes.due(),
            Work::Rule(stage) => stage.next_deadline(),
        }
    }

    /// See [`super::Shard::urgent`].
    pub(crate) fn urgent(&self, inputs: &Inputs) -> Option<[Nanos; 2]> {
        match &self.work {
            Work::Gate(gate, plan) if plan.sought.is_none() => {
                inputs.times_of(|key, time, _| gate.is_open(&key, time) || inputs.has_passage_for(&key))
            }
            Work::Gate(..) | Work::Partial(_) => inputs.times_of(|_, _, _| true),
            Work::Rule(stage) => stage.urgent(inputs),
        }
    }

    /// Roughly how much memory it holds.
    pub fn bytes(&self) -> usize {
        match &self.work {
            Work::Gate(gate, _) => gate.keys.bytes(),
            Work::Partial(panes) => panes.bytes(),
            Work::Rule(stage) => stage.bytes(),
        }
    }

    /// That of a part, without keys.
    fn head(&self) -> snapshot::Rule {
        match &self.work {
            Work::Gate(_, plan) => plan.head(&self.program, self.program.compiled(self.rule as u32)),
            _ => snapshot::Rule::of(&self.program.plan, self.rule(), None),
        }
    }

    /// Its section.
    pub fn save(&self) -> snapshot::Rule {
        match &self.work {
            Work::Gate(gate, _) => {
                snapshot::Rule { held: gate.keys.save(), open_until: gate.open_until, ..self.head() }
            }
            Work::Partial(panes) => snapshot::Rule { held: panes.save(), ..self.head() },
            Work::Rule(stage) => stage.save(),
        }
    }

    /// Takes those keys of a section that it `owns`. It must hold none of them.
    pub(crate) fn restore(&mut self, stored: &snapshot::Rule, owns: &dyn Fn(&[Value]) -> bool) -> Option<()> {
        let numbering = self.as_rule().is_none().then(|| Numbering::between(stored, &self.head())).flatten();
        match &mut self.work {
            Work::Gate(gate, _) => {
                gate.open_until = stored.open_until;
                gate.keys.restore(&stored.held, &numbering?, owns)
            }
            Work::Partial(panes) => panes.restore(&self.program.plan.rules[self.rule], &stored.held, &numbering?, owns),
            Work::Rule(stage) => stage.restore(stored, owns),
        }
    }

    pub(crate) fn patch(&mut self, patch: &Patch) -> Option<()> {
        match &mut self.work {
            Work::Gate(gate, _) => gate.keys.remove(&patch.keys),
            Work::Partial(panes) => panes.remove(&patch.keys),
            Work::Rule(stage) => return stage.patch(patch),
        }
        self.restore(&patch.section, &|_| true)
    }

    /// See `Operator::remember`.
    pub(crate) fn remember(&mut self, memory: &Memory, owns: &dyn Fn(&[u8]) -> bool) -> Vec<snapshot::Remembered> {
        let rule = self.rule as u32;
        let remember =
            |it: &mut RuleStage| it.task.operate(rule, |operator, context| operator.remember(context, memory, owns));
        self.as_rule_mut().map(remember).unwrap_or_default()
    }
}
