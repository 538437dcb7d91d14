//! What can be worked out once about a pattern, so that its runs remember as little as they may.

use cep_lang::Nanos;
use cep_lang::plan::{Matching, Rule, Shape, State, StepSet, Target, Var};

use super::guard::Guard;
use super::tally::Deferred;
use crate::layout::Detail;

#[derive(Default)]
pub struct Analysis {
    /// A pattern that needs no window takes one event, so the shortest window does for it.
    pub within: Nanos,
    /// The longest `for` of a closing `not`, or 0.
    pub longest_silence: Nanos,
    /// How long after its first event an attempt can last.
    pub reach: Nanos,
    /// The states at which runs wait out that `for`, in order. They differ in the repeats left early.
    timed_states: Vec<usize>,
    /// One more of those, numbered after the NFA's, for runs whose window is over: no repeat
    /// has a claim on them any more.
    pub past_window: State,
    /// Whether closing `not`s with and without `for` are mixed, so a run must know its start.
    pub remembers_start: bool,
    /// Whether runs complete as their window ends.
    pub closes_with_window: bool,
    /// Whether it ends in a `not`.
    pub rests_on_silence: bool,
    /// The steps whose event can be the last of a match.
    pub completing: StepSet,
    /// The steps that `where` names.
    pub checked: StepSet,
    /// The steps that have conditions across steps.
    pub related: StepSet,
    pub reads_prev: StepSet,
    /// For each state, the steps whose conditions may yet be judged.
    pub ahead: Vec<StepSet>,
    /// For each aggregate, up to the last that a condition reads.
    pub readers: Vec<Readers>,
    /// The numbers of the parts of `where` that runs check on their way, and the other parts.
    pub checks: Vec<usize>,
    pub deferred: Vec<Deferred>,
    /// By step.
    pub guards: Vec<Guard>,
    /// The steps whose guards say something.
    pub guarded: StepSet,
}

/// Who reads an aggregate before the match is complete.
#[derive(Clone, Default)]
pub struct Readers {
    pub steps: StepSet,
    /// The steps that must be settled before every part of `where` is done with it.
    pub until_settled: StepSet,
}

/// The steps whose conditions are judged at a state.
#[inline]
pub fn judged_at(state: &State) -> StepSet {
    state.awaited | state.forbidden | state.left_early
}

impl Analysis {
    pub fn of(rule: &Rule, detail: Detail) -> Analysis {
        let Shape::Pattern(matching) = &rule.shape else { return Analysis::default() };
        let silences = || matching.absent_after.iter().map(|absence| absence.lasting);
        let longest_silence = silences().flatten().max().unwrap_or(0);
        let (within, states) = (matching.within.unwrap_or(1), &matching.nfa.states);
        let is_timed = |at: &usize| longest_silence > 0 && states.get(*at).is_none_or(|state| state.closes);
        let forbidden = matching.absent_after.iter().map(|absence| absence.step).collect();
        let may_complete = |target| !matches!(target, Target::State(at) if !states[at].closes);
        let last_edges = states.iter().flat_map(|state| &state.edges).filter(|edge| may_complete(edge.target));
        // Whoever asks why a run has ended is told by the run.
        let deferred = if detail == Detail::Values { Deferred::all_of(rule, matching) } else { Vec::new() };
        let checks = Vec::from_iter((0..rule.checks.len()).filter(|&at| deferred.iter().all(|it| it.check != at)));
        let guards = Vec::from_iter((0..rule.steps.len()).map(|step| Guard::of(rule, step, checks.iter().copied())));
        let mut analysis = Analysis {
            guarded: (0..guards.len()).filter(|&step| !guards[step].is_empty()).collect(),
            guards,
            checks: checks.clone(),
            deferred,
            completing: last_edges.map(|edge| StepSet::of(edge.step)).collect(),
            within,
            longest_silence,
            reach: within.saturating_add(longest_silence),
            timed_states: (0..=states.len()).filter(is_timed).collect(),
            past_window: State { forbidden, closes: true, ..State::default() },
            remembers_start: longest_silence > 0 && silences().any(|lasting| lasting.is_none()),
            closes_with_window: longest_silence == 0 && states.iter().any(|state| state.closes),
            rests_on_silence: !matching.absent_after.is_empty(),
            checked: rule.checks.iter().map(|check| check.steps).collect(),
            ahead: ahead(matching, judged_at),
            ..Analysis::default()
        };
        for (at, step) in rule.steps.iter().enumerate() {
            for var in step.relations.iter().flat_map(|relation| relation.expr.vars()) {
                analysis.related |= StepSet::of(at);
                match var {
                    Var::Prev(_) => analysis.reads_prev |= StepSet::of(at),
                    Var::Aggregate(aggregate) => analysis.readers_of(*aggregate).steps |= StepSet::of(at),
                    Var::Field(_) | Var::Key(_) | Var::Item | Var::Bound(_) => {}
                }
            }
        }
        for check in checks.iter().map(|&at| &rule.checks[at]) {
            for var in check.condition.expr.vars() {
                if let Var::Aggregate(aggregate) = var {
                    analysis.readers_of(*aggregate).until_settled |= check.steps;
                }
            }
        }
        analysis
    }

    /// The longest that a gate stays open for what has happened by this time.
    pub fn gates_open_until(&self, time: Nanos) -> Nanos {
        time.saturating_add(self.reach).saturating_add(self.within)
    }

    fn readers_of(&mut self, aggregate: usize) -> &mut Readers {
        self.readers.resize(self.readers.len().max(aggregate + 1), Readers::default());
        &mut self.readers[aggregate]
    }

    /// Whether runs at `state` wait out a `for`, which their window does not bound.
    #[inline]
    pub fn is_timed(&self, state: &State) -> bool {
        self.longest_silence > 0 && state.closes
    }

    /// The same, by the state's number.
    #[inline]
    pub fn is_timed_at(&self, state: usize) -> bool {
        self.timed_states.binary_search(&state).is_ok()
    }
}

/// For each state, the steps `of` it and of all that can follow it.
pub fn ahead(matching: &Matching, of: fn(&State) -> StepSet) -> Vec<StepSet> {
    let states = &matching.nfa.states;
    let mut sources = vec![Vec::new(); states.len()];
    for (at, state) in states.iter().enumerate() {
        for edge in &state.edges {
            if let Target::State(target) = edge.target {
                sources[target].push(at);
            }
        }
    }
    let mut ahead: Vec<_> = states.iter().map(of).collect();
    let mut changed: Vec<_> = (0..states.len()).collect();
    while let Some(target) = changed.pop() {
        let steps = ahead[target];
        for &source in &sources[target] {
            if !ahead[source].covers(steps) {
                ahead[source] |= steps;
                changed.push(source);
            }
        }
    }
    ahead
}
