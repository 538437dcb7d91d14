//! Showing the work changes no match, and what it shows is true.

use std::sync::Arc;

use cep_core::Match;
use cep_core::decode::{Decoder, InputOptions};
use cep_core::exec::Runtime;
use cep_core::matches::reported;
use cep_core::program::{FastPaths, Program};
use cep_core::trace::{Cause, Question, Witness};
use cep_lang::Value;
use cep_lang::plan::{Mode, Plan, Shape};

use crate::compare::{Verdict, same_bytes};
use crate::drive::lines;
use crate::generate::Case;
use crate::interpreter::Ending;
use crate::seeds::for_each_seed;

/// Calls `between` after each entry.
fn run(program: &Arc<Program>, case: &Case, mut between: impl FnMut(&Runtime)) -> (Vec<Match>, Runtime) {
    let (mut runtime, mut found) = (Runtime::new(program, 1, Some(0), usize::MAX), Vec::new());
    let sink = &mut |one| found.push(one);
    let mut decoder = Decoder::new(&program.schema, &InputOptions::named("random"));
    for entry in case.timeline.chunks(1) {
        lines(entry).iter().for_each(|line| decoder.take_json(line, &mut decoder.record()));
        runtime.push(0, program.route(&decoder.finish().batch), sink);
        runtime.tick(0, entry[0].0, sink);
        between(&runtime);
    }
    runtime.finish(case.ending == Ending::Drain, sink);
    (found, runtime)
}

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise()) }
}

fn number(plan: &Plan, event: &Witness) -> Option<Value> {
    event.fields(plan).find(|(name, value)| *name == "n" && !value.is_null()).map(|(_, value)| value.clone())
}

#[test]
fn kept_events_are_those_that_the_steps_hold() {
    for_each_seed(100, |trial, _| {
        let program = Program::keeping_events(trial.case.plan());
        let plan = &program.plan;
        let (found, _) = run(&program, trial.case, |runtime| {
            for rule in 0..plan.rules.len() {
                let question = Question { rule, key: Vec::new(), time: None, most: 2 };
                let mut open = runtime.holdings(&question).flat_map(|holding| holding.attempts);
                assert!(open.all(|attempt| attempt.events.count() > 0 && Some(attempt.deadline) > runtime.now()));
            }
        });
        let (usual, _) = run(&Program::new(trial.case.plan(), FastPaths::default()), trial.case, |_| {});
        let ids =
            |matches: &[Match]| matches.iter().map(|one| (one.id(), reported(one).fields.clone())).collect::<Vec<_>>();
        require(ids(&found) == ids(&usual), || "keeping events changed the matches".into())?;
        for one in found.iter().map(reported) {
            let (rule, fields) =
                (&plan.rules[one.rule as usize], &plan.types[plan.match_type(one.rule as usize)].fields);
            // Elsewhere an event may be held by several steps, and is listed for the first.
            let steps = if matches!(&rule.shape, Shape::Pattern(matching) if matching.mode != Mode::Cumulative) {
                usize::MAX
            } else {
                1
            };
            for (step, name) in
                rule.steps.iter().enumerate().take(steps).filter_map(|(at, step)| Some((at, step.name.as_ref()?)))
            {
                let Some(field) = fields.iter().position(|field| field.name == format!("n_{name}")) else { continue };
                let held: Vec<_> = one
                    .events
                    .iter()
                    .filter(|event| event.step == step)
                    .filter_map(|event| number(plan, event))
                    .collect();
                require(held == one.fields[field].items(), || format!("{} holds {held:?} for {name}", rule.name))?;
            }
        }
        Ok(())
    });
}

#[test]
fn tracing_changes_nothing_and_accounts_for_every_silence() {
    for_each_seed(200, |trial, rng| {
        let Some(rule) = rng.choice(0..trial.case.rules.len()) else { return Ok(()) };
        let program = Program::tracing(trial.case.plan(), Question { rule, key: Vec::new(), time: None, most: 5 });
        let (found, runtime) = run(&program, trial.case, |_| {});
        let (usual, usual_runtime) = run(&Program::new(trial.case.plan(), FastPaths::default()), trial.case, |_| {});
        same_bytes(&found, &usual)?;
        require(runtime.counts() == usual_runtime.counts(), || "tracing changed the counts".into())?;
        let (explanation, counts) = (runtime.into_explanation().unwrap(), usual_runtime.counts()[rule]);
        require(explanation.match_count == counts.matches, || {
            format!("{} matches were traced", explanation.match_count)
        })?;
        let Shape::Pattern(matching) = &program.plan.rules[rule].shape else { return Ok(()) };
        let mut opening = matching.nfa.states[0].awaited.iter();
        let began = opening.any(|step| {
            explanation.steps[step].fitted > 0 && program.plan.rules[rule].steps[step].relations.is_empty()
        });
        let name = &program.plan.rules[rule].name;
        require(counts.matches > 0 || !began || !explanation.misses.is_empty(), || {
            format!("{name} has neither a match nor a miss")
        })?;
        let blames_the_mode = explanation.misses.iter().any(|miss| matches!(miss.cause, Cause::Mode));
        let has_no_rival =
            counts.matches + counts.still_open == 0 && matches!(matching.mode, Mode::First | Mode::Cumulative);
        let rule = &program.plan.rules[rule];
        let holds_back = rule.warmup.is_some() || rule.each.is_some();
        require(!blames_the_mode || !has_no_rival || holds_back, || format!("{name} blames the mode without a match"))
    });
}
