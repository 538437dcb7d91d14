//! Where a pattern can be cut.

use cep_core::exec::SubPattern;
use cep_lang::SECOND;
use cep_lang::plan::{Matching, Mode, Nfa, Pattern, Rule, StepSet};

use crate::format::frame::Cut;

/// A sub-pattern that every match contains.
pub struct Gate {
    pub sought: SubPattern,
    /// Those that lie within it, further from the root.
    pub inner: Vec<Gate>,
}

/// The parts of a pattern.
#[derive(Default)]
pub struct Parts {
    pub gates: Vec<Gate>,
    /// The steps that are pulled, and which of the gates summons them.
    pub pull: Option<(StepSet, usize)>,
}

impl Gate {
    pub fn steps(&self) -> StepSet {
        self.sought.pattern.steps()
    }
}

impl Cut {
    pub(super) fn is_alike(&self, steps: StepSet) -> bool {
        steps.iter().zip(steps.iter().skip(1)).all(|(one, other)| self.alike[one] == self.alike[other])
    }

    fn depths(&self, steps: StepSet) -> impl Iterator<Item = u32> {
        steps.iter().map(|step| self.depths.get(step).copied().unwrap_or(0))
    }

    /// The largest needed parts of a pattern that can run further from the root than all of some steps can, or whose
    /// steps are alike.
    fn runs(&self, pattern: &Pattern, among: StepSet) -> Vec<Pattern> {
        let top = self.depths(among).min().unwrap_or(0);
        let mut deeper = runs(pattern, &|steps| self.depths(steps).all(|depth| depth > top));
        // Otherwise its streams would meet no sooner than the others.
        deeper.retain(|run| !self.is_alike(run.steps()) && self.depths(run.steps()).any(|depth| depth > top + 1));
        let taken: StepSet = deeper.iter().map(Pattern::steps).collect();
        let alike = runs(pattern, &|steps| self.is_alike(steps)).into_iter().filter(|run| !run.steps().meets(taken));
        alike.chain(deeper).collect()
    }

    fn gates(&self, rule: &Rule, candidates: Vec<Pattern>) -> Vec<Gate> {
        let gate = |pattern: Pattern| {
            let inner = if self.is_alike(pattern.steps()) { Vec::new() } else { self.runs(&pattern, pattern.steps()) };
            Some(Gate {
                sought: SubPattern::new(rule, &pattern, self.is_after_format_1)?,
                inner: self.gates(rule, inner),
            })
        };
        candidates.into_iter().filter(|part| part.fewest_events() > 1).filter_map(gate).collect()
    }
}

/// The parts of a pattern that are worth a unit, or why there are none. If all steps are fed by the same nodes, a
/// sub-pattern could go nowhere that the rule can't follow, so it is cut only if the rule is held.
pub fn parts(rule: &Rule, matching: &Matching, cut: &Cut) -> Result<Parts, String> {
    let (pattern, all): (_, StepSet) = (&matching.pattern, (0..rule.steps.len()).collect());
    let candidates = match pattern {
        _ if !cut.is_alike(all) => cut.runs(pattern, all),
        Pattern::Sequence(terms) => {
            vec![Pattern::Sequence(taking(&terms[..terms.len() - 1])), terms[terms.len() - 1].clone()]
        }
        Pattern::SomeOf(needed, operands) if *needed == operands.len() => operands.clone(),
        _ if pattern.steps() != all => vec![pattern.clone()],
        _ => Vec::new(),
    };
    let (mut parts, moves_whole) =
        (Parts { gates: cut.gates(rule, candidates), pull: None }, cut.is_alike(all) && !cut.is_held);
    let (pulled, summoner) = (StepSet::from_bits(cut.pulled), StepSet::from_bits(cut.summoner));
    if !pulled.is_empty() {
        parts.gates.retain(|gate| !moves_whole && !gate.steps().meets(pulled));
        let term = terms(pattern).into_iter().find(|term| term.steps() == summoner && term.fewest_events() > 0);
        let alone = term.filter(|_| parts.gates.iter().all(|gate| !gate.steps().meets(summoner)));
        let sought = alone.and_then(|term| SubPattern::new(rule, term, cut.is_after_format_1));
        parts.gates.extend(sought.map(|sought| Gate { sought, inner: Vec::new() }));
        parts.pull = parts.gates.iter().position(|gate| gate.steps().meets(summoner)).map(|gate| (pulled, gate));
    }
    let is_independent = match matching.mode {
        Mode::First | Mode::Continuous | Mode::All => true,
        Mode::Recent | Mode::RecentOnce => cut.is_after_format_1 && newer_runs_began_later(matching),
        Mode::Chronicle | Mode::Cumulative => false,
    };
    Err(match matching.mode {
        _ if parts.gates.is_empty() => "no part that every match needs takes several events from the same nodes".into(),
        _ if cut.is_whole => KEPT_WHOLE.into(),
        _ if matching.strict => "`strict` must see every event".into(),
        _ if rule.has_list_key => "one event may count for many keys".into(),
        _ if rule.warmup.is_some() => "`warmup` must see the first event".into(),
        Mode::Recent | Mode::RecentOnce if cut.is_after_format_1 && !is_independent => {
            "under `mode recent` only a chain of steps is cut, which may begin with `(A and B)`".into()
        }
        mode if !is_independent => format!("under `mode {}` attempts depend on one another", mode.name()),
        Mode::Recent | Mode::RecentOnce if is_long(matching) => {
            "under `mode recent` it keeps a few events for each key, and parts would keep those of over 5 minutes"
                .into()
        }
        _ if moves_whole && parts.pull.is_none() => MOVES_WHOLE.into(),
        _ => return Ok(parts),
    })
}

/// Parts hold events for a window. Those that the rule itself would not keep must not fill a node.
fn is_long(matching: &Matching) -> bool {
    matching.within > Some(300 * SECOND)
}

/// Whether the events that must wait for a summons by these steps take little more room than the rule would give them.
pub fn can_wait_for(rule: &Rule, matching: &Matching, summoner: StepSet) -> bool {
    let opening = matching.nfa.states[Nfa::START].awaited;
    !is_long(matching) || (opening | summoner).covers(met_by_then(rule, matching, summoner))
}

pub const KEPT_WHOLE: &str = "it has kept its state since it ran in one piece";
pub const MOVES_WHOLE: &str = "all its events come from the same nodes, so it moves as a whole";

/// The terms of its sequences and the operands of its `and`s, however these are nested.
pub fn terms(pattern: &Pattern) -> Vec<&Pattern> {
    match pattern {
        Pattern::Sequence(parts) => parts.iter().flat_map(terms).collect(),
        Pattern::SomeOf(needed, parts) if *needed == parts.len() => parts.iter().flat_map(terms).collect(),
        Pattern::Not(_) => Vec::new(),
        _ => vec![pattern],
    }
}

/// Whether a run never gives way to one that began earlier, so that the events of the last window decide which runs there
/// are. That is so if there is one way to each position. Two operands of `and` are two ways, but at the very start each
/// has the newest event of the other before it.
fn newer_runs_began_later(Matching { pattern, mode, .. }: &Matching) -> bool {
    let is_step = |term: &Pattern| matches!(term, Pattern::Steps(_));
    let is_plain = |(at, term): (usize, &Pattern)| match term {
        Pattern::Steps(_) | Pattern::Not(_) => true,
        Pattern::Repeat { body, min, max, .. } => is_step(body) && *max == Some(*min),
        Pattern::SomeOf(2, operands) => {
            at == 0 && *mode == Mode::Recent && operands.len() == 2 && operands.iter().all(is_step)
        }
        _ => false,
    };
    let terms = if let Pattern::Sequence(terms) = pattern { terms } else { std::slice::from_ref(pattern) };
    terms.iter().enumerate().all(is_plain)
}

fn taking(terms: &[Pattern]) -> Vec<Pattern> {
    terms.iter().filter(|term| !matches!(term, Pattern::Not(_))).cloned().collect()
}

/// The largest needed parts whose steps belong together.
fn runs(pattern: &Pattern, belong: &impl Fn(StepSet) -> bool) -> Vec<Pattern> {
    match pattern {
        _ if belong(pattern.steps()) => vec![pattern.clone()],
        Pattern::Sequence(terms) => {
            let terms = taking(terms);
            let chunks = terms.chunk_by(|one, other| belong(one.steps() | other.steps()));
            chunks
                .flat_map(|run| if let [one] = run { runs(one, belong) } else { vec![Pattern::Sequence(run.to_vec())] })
                .collect()
        }
        Pattern::SomeOf(needed, operands) if *needed == operands.len() => {
            operands.iter().flat_map(|operand| runs(operand, belong)).collect()
        }
        _ => Vec::new(),
    }
}

/// The steps that an attempt can meet before it is past all of the steps `gated`.
pub fn met_by_then(rule: &Rule, matching: &Matching, gated: StepSet) -> StepSet {
    let terms = if let Pattern::Sequence(terms) = &matching.pattern { &terms[..] } else { &[] };
    let later = terms.iter().rev().take_while(|term| !term.steps().meets(gated)).map(Pattern::steps);
    let closing: StepSet = matching.absent_after.iter().map(|absence| absence.step).collect();
    (0..rule.steps.len()).collect::<StepSet>() - later.collect() - closing
}
