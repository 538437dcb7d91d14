//! A plan with all that is worked out once for running it. Every thread shares one.

use std::sync::Arc;

use cep_lang::plan::{Expr, Plan, Shape, StepSet, Window};
use cep_lang::{Nanos, Value};

use crate::batch::Batch;
use crate::decode::Schema;
use crate::detect::pattern::Analysis;
use crate::detect::{Compiled, FastPath};
pub use crate::fast_paths::{FastPaths, Indexes};
use crate::layout::{Detail, Layout};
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
    /// The text of its files, if an engine is to save that.
    pub(crate) texts: Vec<String>,
    pub(crate) router: Router,
    analyses: Vec<(Analysis, FastPath)>,
}

impl Program {
    /// Prepares a plan for running.
    pub fn new(plan: Plan, fast: FastPaths) -> Arc<Program> {
        Arc::new(Program::build(plan, fast, false, None))
    }

    pub(crate) fn of_texts(plan: Plan, texts: Vec<String>) -> Arc<Program> {
        Arc::new(Program { texts, ..Program::build(plan, FastPaths::default(), false, None) })
    }

    /// Likewise, so that matches and attempts know their events.
    pub fn keeping_events(plan: Plan) -> Arc<Program> {
        Arc::new(Program::build(plan, FastPaths::default(), true, None))
    }

    /// Likewise, so that a run can answer `question`.
    pub fn tracing(plan: Plan, question: Question) -> Arc<Program> {
        Arc::new(Program::build(plan, FastPaths::default(), false, Some(question)))
    }

    fn build(plan: Plan, fast: FastPaths, keeps_events: bool, question: Option<Question>) -> Program {
        let detail = |rule: usize| match &question {
            Some(question) if question.rule == rule => Detail::Misses,
            _ if keeps_events => Detail::Events,
            _ => Detail::Values,
        };
        let router = Router::new(&plan, fast, detail);
        let schema =
            if keeps_events || question.is_some() { Schema::of_all_fields(&plan) } else { Schema::of_plan(&plan) };
        let analysis = |(rule, layout): (_, &Layout)| {
            let analysis = Analysis::of(rule, layout.detail);
            let fast_path = if fast.detectors { FastPath::of(&plan, rule, layout, &analysis) } else { FastPath::None };
            (analysis, fast_path)
        };
        let analyses = plan.rules.iter().zip(&router.layouts).map(analysis).collect();
        Program { plan, schema: Arc::new(schema), keeps_events, question, texts: Vec::new(), router, analyses }
    }

    /// Whether its batches should be told where their events were read: see [`Batch::locate`].
    pub fn shows_events(&self) -> bool {
        self.keeps_events || self.question.is_some()
    }

    /// For each of its rules, the one of that name in another program.
    pub fn namesakes(&self, other: &Program) -> Vec<Option<usize>> {
        let known: foldhash::HashMap<_, _> = other.plan.rules.iter().map(|rule| &rule.name).zip(0..).collect();
        self.plan.rules.iter().map(|rule| known.get(&rule.name).copied()).collect()
    }

    /// Whether each of a rule's matches rests on one event alone.
    pub fn is_stateless(&self, rule: usize) -> bool {
        let Compiled { rule, analysis, .. } = self.compiled(rule as u32);
        // Each step of an implied rule takes a type of its own.
        let is_one_event =
            (rule.steps.len() == 1 || rule.is_implied) && rule.nfa().is_some_and(|nfa| nfa.states.len() == 1);
        is_one_event && rule.suppress.or(rule.warmup).is_none() && analysis.related.is_empty()
    }

    /// Whether an event that has not come can be the reason for one of a rule's matches.
    pub fn rests_on_silence(&self, rule: usize) -> bool {
        let rule = &self.plan.rules[rule];
        match &rule.shape {
            _ if !rule.until.is_empty() || rule.clear.is_some() => true,
            Shape::Pattern(matching) => {
                let has_not = matching.pattern.steps() != (0..rule.steps.len()).collect();
                has_not || matching.strict || matching.nfa.states.iter().any(|state| state.closes)
            }
            Shape::Window(it) => it.hold.is_some() || matches!(it.window, Window::Every { .. } | Window::Session(_)),
        }
    }

    /// Whether a rule's matches can rest on events that have no time of their own.
    pub fn takes_undated(&self, rule: usize) -> bool {
        let (mut seen, mut left) = (vec![false; self.plan.types.len()], vec![self.plan.match_type(rule)]);
        while let Some(event_type) = left.pop() {
            match event_type.checked_sub(self.plan.declared().len()) {
                _ if std::mem::replace(&mut seen[event_type], true) => {}
                Some(feeder) => left.extend(self.plan.rules[feeder].steps.iter().map(|step| step.event_type)),
                None if self.plan.types[event_type].time_field().is_none() => return true,
                None => {}
            }
        }
        false
    }

    /// For how long an event can bear on a rule's matches, the phase of its attempts aside.
    pub fn span(&self, rule: usize) -> Nanos {
        crate::detect::Reach::of(self.compiled(rule as u32)).after(0)
    }

    /// Why an event may cost a rule as much as its key holds, if it may.
    pub fn why_not_linear(&self, rule: usize) -> Option<String> {
        crate::detect::why_not_linear(&self.plan, self.compiled(rule as u32))
    }

    /// For each rule, the most rules that lie between it and the sources.
    pub(crate) fn depths(&self) -> Vec<usize> {
        fn depth(plan: &Plan, rule: usize, known: &mut [Option<usize>]) -> usize {
            if known[rule].is_none() {
                let steps = plan.rules[rule].steps.iter();
                let feeders = steps.filter_map(|step| step.event_type.checked_sub(plan.declared().len()));
                known[rule] = feeders.map(|feeder| depth(plan, feeder, known) + 1).max().or(Some(0));
            }
            known[rule].unwrap_or(0)
        }
        let mut known = vec![None; self.plan.rules.len()];
        (0..known.len()).map(|rule| depth(&self.plan, rule, &mut known)).collect()
    }

    /// A match as the rules see it that take it, if any do.
    pub(crate) fn route_fields(&self, rule: usize, time: Nanos, fields: &[Value]) -> Option<Routed> {
        let (plan, event_type) = (&self.plan, self.plan.match_type(rule));
        self.router.takes(event_type).then(|| {
            // The implicit fields: `source`, unless the rule emits one, and the time.
            let implicit = [Value::String(plan.rules[rule].name.clone()), Value::Time(time)];
            let implicit = &implicit[fields.len() + 2 - plan.types[event_type].fields.len()..];
            self.router.route(&Batch::of_one(time, event_type, fields.iter().chain(implicit).cloned()))
        })
    }

    /// Does the work on a batch that needs neither state nor order.
    pub fn route(&self, batch: &Batch) -> Routed {
        self.router.route_unless_wide(batch)
    }

    /// The fields that a rule reads of an event once it is known to fit `step`, with repeats.
    pub fn fields_read_later(&self, rule: usize, step: usize) -> impl Iterator<Item = usize> {
        let compiled = self.compiled(rule as u32);
        let slots = compiled
            .layout
            .slots
            .iter()
            .filter(move |slot| slot.steps.has(step))
            .map(move |slot| slot.expr_for(StepSet::of(step)));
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
        let Compiled { rule, layout, .. } = self.compiled(rule);
        snapshot::Rule::with_columns(&self.plan, rule, rule.nfa(), &layout.slots)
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
