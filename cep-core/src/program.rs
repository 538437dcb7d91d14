//! A plan with all that is worked out once for running it. Every thread shares one.

use std::sync::Arc;

use cep_lang::plan::Plan;

use crate::batch::Batch;
use crate::decode::{Schema, fields_read};
use crate::detect::pattern::Logic;
use crate::detect::{Compiled, Shortcut};
use crate::route::layout::Detail;
use crate::route::{Routed, Router};
use crate::trace::Question;

/// Shortcuts that must never change a result. Tests turn them off to see that they don't.
#[derive(Clone, Copy, Debug)]
pub struct FastPaths {
    /// Finding the steps that an event may fit through indexes.
    pub indexes: Indexes,
    /// Computing conditions over whole columns.
    pub columnar: bool,
    /// Quicker detectors for plain patterns and windows.
    pub detectors: bool,
}

/// Which conditions get an index.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Indexes {
    None,
    WhereTheyPay,
    All,
}

impl Default for FastPaths {
    fn default() -> Self {
        FastPaths { indexes: Indexes::WhereTheyPay, columnar: true, detectors: true }
    }
}

/// Compiled rules.
pub struct Program {
    /// What the compiler made of them.
    pub plan: Plan,
    /// How records become their events.
    pub schema: Arc<Schema>,
    /// Whether its matches have their events.
    pub keeps_events: bool,
    pub(crate) question: Option<Question>,
    pub(crate) router: Router,
    logics: Vec<(Logic, Shortcut)>,
}

impl Program {
    /// Prepares a plan for running.
    pub fn new(plan: Plan, fast: FastPaths) -> Arc<Program> {
        Program::build(plan, fast, false, None)
    }

    /// Likewise, so that matches and attempts know their events.
    pub fn keeping_events(plan: Plan) -> Arc<Program> {
        Program::build(plan, FastPaths::default(), true, None)
    }

    /// Likewise, so that a run can answer `question`.
    pub fn tracing(plan: Plan, question: Question) -> Arc<Program> {
        Program::build(plan, FastPaths::default(), false, Some(question))
    }

    fn build(plan: Plan, fast: FastPaths, keeps_events: bool, question: Option<Question>) -> Arc<Program> {
        let detail = |rule: usize| match &question {
            Some(question) if question.rule == rule => Detail::Misses,
            _ if keeps_events => Detail::Events,
            _ => Detail::Values,
        };
        let router = Router::new(&plan, fast, detail);
        let schema =
            if keeps_events || question.is_some() { Schema::of_all_fields(&plan) } else { Schema::of_plan(&plan) };
        let logic = |(rule, layout)| {
            let logic = Logic::of(rule);
            let shortcut = if fast.detectors { Shortcut::of(&plan, rule, layout, &logic) } else { Shortcut::None };
            (logic, shortcut)
        };
        let logics = plan.rules.iter().zip(&router.layouts).map(logic).collect();
        Arc::new(Program { plan, schema: Arc::new(schema), keeps_events, question, router, logics })
    }

    /// Whether its batches should be told where their events were read: see [`Batch::locate`].
    pub fn shows_events(&self) -> bool {
        self.keeps_events || self.question.is_some()
    }

    /// Equal for a rule of two programs if the one can go on from the state of the other: its text is the same, and
    /// so are the types of all that it reads and emits. Other fields and the rows of tables may differ.
    pub fn identity(&self, rule: usize) -> u64 {
        let (plan, written) = (&self.plan, &self.plan.rules[rule]);
        let read = fields_read(written).into_iter().map(|(event_type, field)| &plan.types[event_type].fields[field]);
        let fields: Vec<_> =
            read.chain(&plan.types[plan.match_type(rule)].fields).map(|field| (&field.name, &field.ty)).collect();
        let aggregates: Vec<_> = written.aggregates.iter().map(|aggregate| &aggregate.ty).collect();
        xxhash_rust::xxh3::xxh3_64_with_seed(format!("{fields:?}{aggregates:?}").as_bytes(), plan.spellings[rule])
    }

    /// For each of its rules, the rule of `next` that has the same [`Program::identity`].
    pub fn heirs(&self, next: &Program) -> Vec<Option<usize>> {
        let known: foldhash::HashMap<_, _> =
            (0..next.plan.rules.len()).map(|rule| (next.identity(rule), rule)).collect();
        (0..self.plan.rules.len()).map(|rule| known.get(&self.identity(rule)).copied()).collect()
    }

    /// Does the work on a batch that needs neither state nor order.
    pub fn route(&self, batch: &Batch) -> Routed {
        self.router.route(batch)
    }

    #[inline]
    pub(crate) fn shortcut(&self, rule: u32) -> &Shortcut {
        &self.logics[rule as usize].1
    }

    #[inline]
    pub(crate) fn compiled(&self, number: u32) -> Compiled<'_> {
        let (at, (logic, shortcut)) = (number as usize, &self.logics[number as usize]);
        Compiled { number, rule: &self.plan.rules[at], layout: &self.router.layouts[at], logic, shortcut }
    }
}
