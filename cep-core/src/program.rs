//! A plan with all that is worked out once for running it. Every thread shares one.

use std::sync::Arc;

use cep_lang::plan::{Expr, Plan};

use crate::batch::Batch;
use crate::decode::{Schema, fields_read};
use crate::detect::pattern::Analysis;
use crate::detect::{Compiled, FastPath};
pub use crate::fast_paths::{FastPaths, Indexes};
use crate::layout::Detail;
use crate::question::Question;
pub use crate::route::Routed;
use crate::route::Router;
use crate::snapshot;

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
    analyses: Vec<(Analysis, FastPath)>,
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
        let analysis = |(rule, layout)| {
            let analysis = Analysis::of(rule);
            let fast_path = if fast.detectors { FastPath::of(&plan, rule, layout, &analysis) } else { FastPath::None };
            (analysis, fast_path)
        };
        let analyses = plan.rules.iter().zip(&router.layouts).map(analysis).collect();
        Arc::new(Program { plan, schema: Arc::new(schema), keeps_events, question, router, analyses })
    }

    /// Whether its batches should be told where their events were read: see [`Batch::locate`].
    pub fn shows_events(&self) -> bool {
        self.keeps_events || self.question.is_some()
    }

    /// Equal for a rule of two programs if its text is the same, and so are the types of all that it reads and emits.
    /// Other fields and the rows of tables may differ.
    fn version(&self, rule: usize) -> u64 {
        let (plan, written) = (&self.plan, &self.plan.rules[rule]);
        let read = fields_read(written).into_iter().map(|(event_type, field)| &plan.types[event_type].fields[field]);
        let fields: Vec<_> =
            read.chain(&plan.types[plan.match_type(rule)].fields).map(|field| (&field.name, &field.ty)).collect();
        let aggregates: Vec<_> = written.aggregates.iter().map(|aggregate| &aggregate.ty).collect();
        xxhash_rust::xxh3::xxh3_64_with_seed(format!("{fields:?}{aggregates:?}").as_bytes(), plan.spellings[rule])
    }

    /// For each of its rules, the rule of `next` that is the same version of it, and so can go on from its state.
    pub fn successors(&self, next: &Program) -> Vec<Option<usize>> {
        let known: foldhash::HashMap<_, _> =
            (0..next.plan.rules.len()).map(|rule| (next.version(rule), rule)).collect();
        (0..self.plan.rules.len()).map(|rule| known.get(&self.version(rule)).copied()).collect()
    }

    /// Does the work on a batch that needs neither state nor order.
    pub fn route(&self, batch: &Batch) -> Routed {
        self.router.route_unless_wide(batch)
    }

    /// The fields that a rule reads of an event once it is known to fit `step`, with repeats.
    pub fn fields_read_later(&self, rule: usize, step: usize) -> impl Iterator<Item = usize> {
        let compiled = self.compiled(rule as u32);
        let slots = compiled.layout.slots.iter().filter(move |slot| slot.steps.has(step)).map(|slot| &slot.expr);
        compiled.rule.steps[step].key.iter().chain(slots).flat_map(Expr::fields)
    }

    /// The rules that take a rule's matches.
    pub fn readers(&self, rule: usize) -> impl Iterator<Item = usize> {
        let takes = move |reader: &usize| {
            self.plan.rules[*reader].steps.iter().any(|step| step.event_type == self.plan.match_type(rule))
        };
        (0..self.plan.rules.len()).filter(takes)
    }

    /// A rule's section, without keys.
    pub(crate) fn section(&self, rule: u32) -> snapshot::Rule {
        snapshot::Rule::of(&self.plan, &self.plan.rules[rule as usize], self.plan.rules[rule as usize].nfa())
    }

    #[inline]
    pub(crate) fn fast_path(&self, rule: u32) -> &FastPath {
        &self.analyses[rule as usize].1
    }

    #[inline]
    pub(crate) fn compiled(&self, number: u32) -> Compiled<'_> {
        let (at, (analysis, fast_path)) = (number as usize, &self.analyses[number as usize]);
        Compiled { number, rule: &self.plan.rules[at], layout: &self.router.layouts[at], analysis, fast_path }
    }
}
