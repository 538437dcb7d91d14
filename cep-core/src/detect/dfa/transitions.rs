//! What each event does to one attempt, worked out in advance.
//!
//! That can be done where an attempt's future depends only on the states at which its runs stand.
//! Each set of states that can occur is then a *DFA state*, as in any subset construction.

use cep_lang::plan::{Comparison, Expr, Matching, Mode, Nfa, Rule, Shape, State, StepSet, Target, Var};
use cep_lang::{Nanos, Value};

use crate::detect::Compiled;
use crate::detect::pattern::{Analysis, judged_at};
use crate::eval::{compare, holds};
use crate::key::OwnedKey;
use crate::layout::{Detail, Layout};

/// The table has a row for each set of steps, so it doubles with each step.
const MOST_STEPS: usize = 7;

pub type DfaState = u8;
/// An attempt without runs.
pub const DEAD: DfaState = 0;
/// An attempt that is yet to take its first event.
pub const UNBORN: DfaState = 1;
/// Not a DFA state, but what an entry says in place of one.
pub const COMPLETE: DfaState = 127;
/// Set in an entry if the attempt has to judge the event, whatever comes of that.
pub const JUDGED: u8 = 128;

pub struct Transitions {
    /// By the steps that an event fits, and then by DFA state.
    entries: Vec<u8>,
    /// For each DFA state, whether an attempt in it completes when its window ends.
    closes: Vec<bool>,
    /// Whether events that no attempt judges still have a bearing on a match.
    pub keeps_all: bool,
    /// Whether a match needs nothing but its first event, and ends all other attempts.
    pub reports: bool,
    relations: Vec<Relation>,
    /// Copied here, so that most events need nothing else of their rule.
    pub within: Nanos,
    pub until: StepSet,
    pub closes_with_window: bool,
}

/// A condition that compares an event with the one before it.
struct Relation {
    step: usize,
    test: Test,
}

enum Test {
    /// A slot of the event, and one of its predecessor.
    Slots(Comparison, usize, usize),
    /// The step's relation of this number.
    Other(usize),
}

impl Transitions {
    pub fn of(rule: &Rule, layout: &Layout, analysis: &Analysis) -> Option<Transitions> {
        let Shape::Pattern(matching) = &rule.shape else { return None };
        let states = &matching.nfa.states;
        // Under `recent`, attempts displace one another.
        let is_plain = !matches!(matching.mode, Mode::Recent | Mode::RecentOnce)
            && rule.checks.is_empty()
            && matching.absent_before.is_empty()
            && analysis.longest_silence == 0
            && layout.detail == Detail::Values;
        if !is_plain || rule.steps.len() > MOST_STEPS || states.len() > u64::BITS as usize {
            return None;
        }
        let relations = relations(rule, matching, layout)?;
        let (mut dfa_states, mut columns) = (vec![0, 1 << Nfa::START], Vec::<Vec<u8>>::new());
        while let Some(&dfa_state) = dfa_states.get(columns.len()) {
            let judged: StepSet = states_of(states, dfa_state).map(|(_, state)| judged_at(state)).collect();
            let mut entry = |fits: StepSet| {
                let next = after(matching, dfa_state, fits).map_or(usize::from(COMPLETE), |next| {
                    dfa_states.iter().position(|known| *known == next).unwrap_or_else(|| {
                        dfa_states.push(next);
                        dfa_states.len() - 1
                    })
                });
                next as u8 | if fits.meets(judged) { JUDGED } else { 0 }
            };
            columns.push((0..1 << rule.steps.len()).map(|bits| entry(StepSet::from_bits(bits))).collect());
            if dfa_states.len() > usize::from(COMPLETE) {
                return None;
            }
        }
        let is_broken_off = matching.strict && analysis.closes_with_window;
        Some(Transitions {
            entries: (0..columns[0].len()).flat_map(|fits| columns.iter().map(move |column| column[fits])).collect(),
            closes: dfa_states
                .iter()
                .map(|&dfa_state| states_of(states, dfa_state).any(|(_, state)| state.closes))
                .collect(),
            keeps_all: matching.strict || matches!(matching.mode, Mode::Chronicle | Mode::Cumulative),
            reports: matching.mode == Mode::First
                && rule.aggregates.is_empty()
                && !layout.keys_share_events
                && !is_broken_off,
            relations,
            within: analysis.within,
            until: rule.until,
            closes_with_window: analysis.closes_with_window,
        })
    }

    /// By DFA state, the entries for an event that fits these steps.
    #[inline]
    pub fn row(&self, fits: StepSet) -> &[u8] {
        &self.entries[fits.bits() as usize * self.closes.len()..][..self.closes.len()]
    }

    #[inline]
    pub fn closes(&self, dfa_state: DfaState) -> bool {
        self.closes[usize::from(dfa_state)]
    }

    /// Those of `fits` whose conditions across steps hold, given the rows of the event and of the one before.
    #[inline(always)]
    pub fn related<'w>(
        &self,
        whose: impl Fn() -> (Compiled<'w>, &'w OwnedKey),
        mut fits: StepSet,
        row: &[Value],
        prev: &[Value],
    ) -> StepSet {
        for &Relation { step, ref test } in &self.relations {
            let holds = match *test {
                Test::Slots(comparison, own, earlier) => compare(comparison, &row[own], &prev[earlier]) == Some(true),
                Test::Other(at) => fits.has(step) && relates(whose(), (step, at), row, prev),
            };
            fits = fits - StepSet::from_bits(u64::from(!holds) << step);
        }
        fits
    }
}

#[inline(never)]
fn relates((compiled, key): (Compiled, &OwnedKey), (step, at): (usize, usize), row: &[Value], prev: &[Value]) -> bool {
    let Compiled { rule, layout, .. } = compiled;
    holds(&rule.steps[step].relations[at].expr, &|var: &Var| match (var, slot_of(layout, step, var)) {
        (Var::Key(part), _) => key.to_key().swap_remove(*part),
        (Var::Prev(_), Some(slot)) => prev[slot].clone(),
        (_, slot) => slot.map_or(Value::Null, |slot| row[slot].clone()),
    })
}

fn states_of(states: &[State], dfa_state: u64) -> impl Iterator<Item = (usize, &State)> {
    states.iter().enumerate().filter(move |(at, _)| dfa_state >> at & 1 == 1)
}

/// Where an attempt's runs stand after an event, unless one is complete. This is `Advance::offer` without memories.
fn after(matching: &Matching, dfa_state: u64, fits: StepSet) -> Option<u64> {
    let mut next = 0;
    for (at, state) in states_of(&matching.nfa.states, dfa_state) {
        let (struck, mut moved_on) = (fits & state.forbidden, false);
        for edge in state.edges.iter().filter(|edge| fits.has(edge.step) && !edge.crosses.meets(struck)) {
            let Target::State(target) = edge.target else { return None };
            next |= 1 << target;
            moved_on |= !matching.any.has(edge.step);
        }
        let passes_over = at != Nfa::START && !moved_on && !fits.meets(state.forbidden | state.left_early);
        if passes_over && matching.strict && state.closes {
            return None;
        }
        next |= u64::from(passes_over && !matching.strict) << at;
    }
    Some(next)
}

/// Under `strict` all runs have taken the same event last, so what reads only `prev` is the same for all.
fn relations(rule: &Rule, matching: &Matching, layout: &Layout) -> Option<Vec<Relation>> {
    let mut relations = Vec::new();
    for (step, written) in rule.steps.iter().enumerate() {
        for (at, relation) in written.relations.iter().enumerate() {
            let slot = |var: &Var| slot_of(layout, step, var);
            let is_shared =
                relation.expr.vars().into_iter().all(|var| matches!(var, Var::Key(_)) || slot(var).is_some());
            if !is_shared || !matching.strict || matching.nfa.states[Nfa::START].awaited.has(step) {
                return None;
            }
            let test = match &relation.expr {
                Expr::Compare(comparison, left, right)
                    if let (Expr::Var(own @ Var::Field(_)), Expr::Var(prev @ Var::Prev(_))) = (&**left, &**right) =>
                {
                    Test::Slots(*comparison, slot(own)?, slot(prev)?)
                }
                _ => Test::Other(at),
            };
            relations.push(Relation { step, test });
        }
    }
    Some(relations)
}

/// The slot of a field that `step` reads, unless it depends on which step took the event before.
fn slot_of(layout: &Layout, step: usize, var: &Var) -> Option<usize> {
    match var {
        Var::Field(field) => layout.field_slot(step, *field),
        Var::Prev(fields) => {
            let mut slots = fields.iter().map(|&(taker, field)| layout.field_slot(taker, field));
            slots.next()?.filter(|first| slots.all(|slot| slot == Some(*first)))
        }
        Var::Key(_) | Var::Aggregate(_) | Var::Item | Var::Bound(_) => None,
    }
}
