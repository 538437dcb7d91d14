//! Where a pattern can be cut.

use cep_core::exec::SubPattern;
use cep_lang::plan::{Matching, Mode, Pattern, Rule, Shape, StepSet};

use crate::format::frame::Cut;

/// A sub-pattern that every match contains.
pub struct Part {
    pub steps: StepSet,
    pub pattern: Pattern,
    pub sought: SubPattern,
}

/// The parts of a rule that are worth a unit, or why there are none. If all steps are fed by the same nodes, a
/// part could go nowhere that the rule can't follow, so it is cut only if it is held.
pub fn parts(rule: &Rule, &Cut { ref alike, is_held, is_whole, is_fine }: &Cut) -> Result<Vec<Part>, String> {
    let is_alike =
        |steps: StepSet| steps.iter().zip(steps.iter().skip(1)).all(|(one, other)| alike[one] == alike[other]);
    let Shape::Pattern(matching) = &rule.shape else { return Err("a window has no sub-patterns".into()) };
    let (pattern, all): (_, StepSet) = (&matching.pattern, (0..rule.steps.len()).collect());
    let candidates = match pattern {
        _ if !is_alike(all) => runs(pattern, &is_alike),
        Pattern::Sequence(terms) => {
            vec![Pattern::Sequence(taking(&terms[..terms.len() - 1])), terms[terms.len() - 1].clone()]
        }
        Pattern::SomeOf(needed, operands) if *needed == operands.len() => operands.clone(),
        _ if pattern.steps() != all => vec![pattern.clone()],
        _ => Vec::new(),
    };
    let large = candidates.into_iter().filter(|part| part.fewest_events() > 1);
    let parts: Vec<_> = large
        .filter_map(|part| {
            Some(Part { steps: part.steps(), sought: SubPattern::new(rule, &part, is_fine)?, pattern: part })
        })
        .collect();
    let is_independent = match matching.mode {
        Mode::First | Mode::Continuous | Mode::All => true,
        Mode::Recent | Mode::RecentOnce => is_fine && newer_runs_began_later(matching),
        Mode::Chronicle | Mode::Cumulative => false,
    };
    Err(match matching.mode {
        _ if parts.is_empty() => "no part that every match needs takes several events from the same nodes".into(),
        _ if is_whole => "it has kept its state since it ran in one process".into(),
        _ if matching.strict => "`strict` must see every event".into(),
        _ if rule.warmup.is_some() => "`warmup` must see the first event".into(),
        mode if !is_independent => format!("under `mode {}` attempts depend on one another", mode.name()),
        _ if is_alike(all) && !is_held => "all its events come from the same nodes, so it moves as a whole".into(),
        _ => return Ok(parts),
    })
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

/// The largest needed parts whose steps are alike.
fn runs(pattern: &Pattern, is_alike: &impl Fn(StepSet) -> bool) -> Vec<Pattern> {
    match pattern {
        _ if is_alike(pattern.steps()) => vec![pattern.clone()],
        Pattern::Sequence(terms) => {
            let terms = taking(terms);
            let chunks = terms.chunk_by(|one, other| is_alike(one.steps() | other.steps()));
            chunks
                .flat_map(
                    |run| if let [one] = run { runs(one, is_alike) } else { vec![Pattern::Sequence(run.to_vec())] },
                )
                .collect()
        }
        Pattern::SomeOf(needed, operands) if *needed == operands.len() => {
            operands.iter().flat_map(|operand| runs(operand, is_alike)).collect()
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
