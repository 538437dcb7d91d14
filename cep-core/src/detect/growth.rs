//! Which rules spend on each event as much as its key holds. A seeded search holds all the others to a linear cost.

use cep_lang::plan::{
    Aggregate, Aggregation, Expr, Matching, Mode, Pattern, Plan, Shape, StepSet, Target, Var, Window,
};

use super::pattern::{Operand, Readers, ahead, judged_at};
use super::{Compiled, FastPath};

/// The reason, worded to follow the rule's name.
pub fn why_not_linear(plan: &Plan, compiled @ Compiled { rule, layout, .. }: Compiled) -> Option<String> {
    match &rule.shape {
        Shape::Pattern(matching) => of_pattern(plan, compiled, matching),
        Shape::Window(windowing) => {
            let conditions = rule.checks.iter().map(|check| &check.condition).chain(&rule.clear);
            let is_listed = |var: &Var| {
                matches!(var, Var::Aggregate(at) if !layout.only_counted.contains(at)
                    && matches!(rule.aggregates[*at].function, Aggregation::List | Aggregation::Distinct))
            };
            let mut lists = conditions
                .filter(|it| matches!(windowing.window, Window::Last(_)) && it.expr.vars().into_iter().any(is_listed));
            let list = lists.next().map(|it| &it.text).or(rule
                .each
                .as_ref()
                .map(|each| &each.text)
                .filter(|_| matches!(windowing.window, Window::Last(_))))?;
            Some(format!("lists its window at each event, for `{list}`"))
        }
    }
}

fn of_pattern(
    plan: &Plan,
    Compiled { rule, analysis, fast_path, .. }: Compiled,
    matching: &Matching,
) -> Option<String> {
    let (states, endless) = (&matching.nfa.states, endless(&matching.pattern));
    let name = |step: usize| {
        format!("`{}`", rule.steps[step].name.as_ref().unwrap_or(&plan.types[rule.steps[step].event_type].name))
    };
    match matching.mode {
        Mode::Recent | Mode::RecentOnce => return None,
        Mode::Chronicle if !matches!(fast_path, FastPath::Chain(_)) && is_shared(matching) => {
            return Some("runs its open attempts again after each match".into());
        }
        _ if let Some(it) = analysis.deferred.iter().find(|it| {
            !it.is_ordered && states.iter().any(|state| state.edges.iter().any(|edge| edge.step != it.step))
        }) =>
        {
            return Some(format!("tries `{}` on every open attempt", rule.checks[it.check].condition.text));
        }
        _ => {}
    }
    let awaited = ahead(matching, |state| state.awaited);
    for (at, state) in states.iter().enumerate().skip(1) {
        // What keeps the runs here apart. A step that is neither ahead nor repeated may lie behind.
        let is_remembered = |(aggregate, readers): (&Aggregate, &Readers)| {
            let is_behind = !(awaited[at] - matching.pattern.repeated_steps()).covers(aggregate.steps);
            let is_read = readers.steps.meets(analysis.ahead[at]) || readers.until_settled.meets(awaited[at]);
            is_behind && is_read && (aggregate.function != Aggregation::Count || aggregate.steps.meets(endless))
        };
        let remembered = || {
            rule.aggregates
                .iter()
                .zip(&analysis.readers)
                .filter(|it| is_remembered(*it))
                .map(|(aggregate, _)| aggregate)
        };
        let has_left_repeat =
            analysis.deferred.first().is_some_and(|it| !(state.awaited | state.left_early).has(it.step));
        let is_varied = remembered().next().is_some()
            || !matching.strict && judged_at(state).meets(analysis.reads_prev)
            || has_left_repeat
            || analysis.is_timed(state);
        for step in judged_at(state).iter().filter(|_| is_varied) {
            let (guard, is_taken) = (&analysis.guards[step], state.awaited.has(step));
            let is_kept_apart = |it: &Aggregate| it.function != Aggregation::Latest || it.steps != StepSet::of(step);
            let goes_round = is_taken && endless.has(step) && (has_left_repeat || remembered().any(is_kept_apart));
            // Groups that take the same events again and again must be able to merge.
            let tells_apart =
                |(held, _): &(Operand, Operand)| !goes_round || !held.is_of_where && matches!(held.expr, Expr::Var(_));
            let is_mixed = analysis.is_timed(state) && matching.absent_after.len() > 1;
            match () {
                _ if guard.equalities.iter().any(tells_apart) && !matching.strict => {}
                _ if guard.is_partial && !matching.strict || is_mixed => {
                    return Some(format!("tries each event of {} on every open attempt", name(step)));
                }
                _ if goes_round
                    || is_taken && matching.any.has(step) && (states.len() > 2 || matching.mode != Mode::First) =>
                {
                    return Some(format!("gives each event of {} to every open attempt, one by one", name(step)));
                }
                _ => {}
            }
        }
    }
    None
}

/// Whether an event of a match may have been taken by other attempts.
fn is_shared(matching: &Matching) -> bool {
    matching.nfa.states[1..].iter().flat_map(|state| &state.edges).any(|edge| matches!(edge.target, Target::State(_)))
}

/// The steps in repeats that have no largest count.
fn endless(pattern: &Pattern) -> StepSet {
    match pattern {
        Pattern::Steps(_) | Pattern::Not(_) => StepSet::NONE,
        Pattern::Sequence(parts) | Pattern::Either(parts) | Pattern::SomeOf(_, parts) => {
            parts.iter().map(endless).collect()
        }
        Pattern::Repeat { body, max: None, .. } => body.steps(),
        Pattern::Repeat { body, .. } => endless(body),
    }
}
