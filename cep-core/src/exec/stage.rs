//! A gate or a rule: all that has state for each key, and so can be repaired.

use std::sync::Arc;

use cep_lang::plan::Rule;
use cep_lang::{Nanos, Value};
use serde::{Deserialize, Serialize};

use super::gate::{Gate, Passage};
use super::inputs::Inputs;
use super::repair::Patch;
use super::rule::{Gating, Limits, RuleStage};
use super::sub_pattern::SubPattern;
use crate::matches::Reported;
use crate::place::Place;
use crate::program::Program;
use crate::snapshot::{self, Memory};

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
    /// What a gate lets through.
    Passed(Vec<Passage>),
}

/// A gate or a rule, with its state.
pub struct Stage {
    program: Arc<Program>,
    rule: usize,
    pub(super) work: Work,
}

pub(super) enum Work {
    /// With its sub-pattern.
    Gate(Box<Gate>, Arc<SubPattern>),
    Rule(Box<RuleStage>),
}

impl Stage {
    /// A rule that holds nothing.
    pub fn of_rule(program: &Arc<Program>, rule: usize, gating: Gating) -> Stage {
        Stage { program: Arc::clone(program), rule, work: Work::Rule(RuleStage::new(program, rule, gating).into()) }
    }

    /// Likewise the gate for one of its sub-patterns.
    pub fn of_gate(program: &Arc<Program>, rule: usize, part: &Arc<SubPattern>) -> Stage {
        Stage { program: Arc::clone(program), rule, work: Work::Gate(Box::default(), Arc::clone(part)) }
    }

    /// One like it that holds nothing.
    pub(crate) fn blank(&self) -> Stage {
        match &self.work {
            Work::Gate(_, part) => Stage::of_gate(&self.program, self.rule, part),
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
        match &mut self.work {
            Work::Gate(gate, part) => gate.run((&self.program, self.rule), part, inputs, limits.watermark),
            Work::Rule(stage) => stage.run(inputs, limits),
        }
    }

    /// Roughly how much memory it holds.
    pub fn bytes(&self) -> usize {
        match &self.work {
            Work::Gate(gate, _) => gate.bytes(),
            Work::Rule(stage) => stage.bytes(),
        }
    }

    /// Its section.
    pub fn save(&self) -> snapshot::Rule {
        match &self.work {
            Work::Gate(gate, part) => gate.save(&self.program, self.rule, &part.nfa),
            Work::Rule(stage) => stage.save(),
        }
    }

    /// Takes those keys of a section that it `owns`. It must hold nothing yet.
    pub(crate) fn restore(&mut self, stored: &snapshot::Rule, owns: &dyn Fn(&[Value]) -> bool) -> Option<()> {
        match &mut self.work {
            Work::Gate(gate, part) => gate.restore(&self.program, self.rule, &part.nfa, stored),
            Work::Rule(stage) => stage.restore(stored, owns),
        }
    }

    pub(crate) fn patch(&mut self, patch: &Patch) -> Option<()> {
        match &mut self.work {
            Work::Gate(gate, part) => {
                gate.remove(&patch.keys);
                gate.restore(&self.program, self.rule, &part.nfa, &patch.section)
            }
            Work::Rule(stage) => stage.patch(patch),
        }
    }

    /// See `Operator::remember`.
    pub(crate) fn remember(&mut self, memory: &Memory, owns: &dyn Fn(&[u8]) -> bool) -> Vec<snapshot::Remembered> {
        let rule = self.rule as u32;
        let remember =
            |it: &mut RuleStage| it.task.operate(rule, |operator, context| operator.remember(context, memory, owns));
        self.as_rule_mut().map(remember).unwrap_or_default()
    }
}
