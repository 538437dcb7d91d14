//! Where a pattern can be cut.

use cep_lang::plan::{Matching, Mode, Nfa, Pattern, Rule, Shape, StepSet};

use crate::format::frame::Cut;

/// A sub-pattern that every match contains.
pub struct Part {
    pub steps: StepSet,
    pub pattern: Pattern,
    pub nfa: Nfa,
}

/// The parts of a rule that are worth a unit, or why there are none. If all steps have the same sources, a
/// part could go nowhere that the rule can't follow, so it is cut only if it is held.
pub fn parts(rule: &Rule, &Cut { ref alike, is_held, is_whole }: &Cut) -> Result<Vec<Part>, String> {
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
    let parts: Vec<_> =
        large.filter_map(|part| Some(Part { steps: part.steps(), nfa: Nfa::of_part(&part)?, pattern: part })).collect();
    Err(match matching.mode {
        _ if parts.is_empty() => "no part that every match needs takes several events from the same sources".into(),
        _ if is_whole => "it has kept its state since it ran in one process".into(),
        _ if matching.strict => "`strict` must see every event".into(),
        _ if rule.warmup.is_some() => "`warmup` must see the first event".into(),
        Mode::First | Mode::Continuous | Mode::All if is_alike(all) && !is_held => {
            "all its steps have the same sources, so it moves as a whole".into()
        }
        Mode::First | Mode::Continuous | Mode::All => return Ok(parts),
        mode => format!("under `mode {}` attempts depend on one another", mode.name()),
    })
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
