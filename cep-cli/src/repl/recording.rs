//! Writing tests from what has happened: one of the `at` lines, and one of each rule's first match in the files.

use std::collections::{HashSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cep_core::Match;
use cep_core::decode::{Listed, fields_read};
use cep_core::exec::Runtime;
use cep_core::limits::DEFAULT_STATE_BYTES;
use cep_core::matches::is_hidden;
use cep_core::matches::reported;
use cep_core::program::Program;
use cep_io::infer::literal;
use cep_lang::plan::{Origin, Plan, Sample, TypeId};
use cep_lang::{Nanos, Value};

use super::replay::{Ending, Replay, unless_stopped};
use super::spelling;
use super::trouble::Trouble;
use super::work::{Moment, Work};
use crate::failure::Failure;

/// How many of the events before a match are searched, if its own do not bring it about.
const SEARCHED: usize = 5_000;
/// A test with no more events than this is left as it happened.
const SMALL: usize = 8;
/// A test with more is of no use to a reader.
pub const LARGE: usize = 200;
/// How many events are played to shrink one test.
const EFFORT: usize = 300_000;

/// A test that gives these lines, and expects whatever comes of their `moments`.
pub fn test(name: &str, lines: &[String], moments: &[Moment], program: &Arc<Program>) -> String {
    let mut expected: Vec<_> = play(program, moments).iter().map(|it| spelling::found(&program.plan, it)).collect();
    expected.extend(expected.is_empty().then(|| "none".into()));
    let lines = lines.iter().cloned().chain(expected.iter().map(|one| format!("expect {one}")));
    let body: String = lines.map(|line| format!("  {line}\n")).collect();
    format!("test {} {{\n{body}}}\n", literal(&Value::String(name.into())))
}

fn play(program: &Arc<Program>, moments: &[Moment]) -> Vec<Match> {
    let mut found = Vec::new();
    Runtime::new(program, 0, Some(0), DEFAULT_STATE_BYTES).play(moments, &mut |one| found.push(one));
    found.retain(|one| !is_hidden(one));
    found
}

/// A rule's first match, and the events that may have had a part in it.
struct Search {
    rule: usize,
    end: Nanos,
    /// The file and line of each of the match's own events.
    places: HashSet<(String, u64)>,
    own: Vec<Rc<Moment>>,
    /// What the rule takes, itself or through other rules; and the latest such events up to the match.
    types: HashSet<TypeId>,
    latest: VecDeque<Rc<Moment>>,
}

/// For each of the `rules`, the few events of the files that make it match, if there are such.
pub fn essences(
    work: &Work,
    rules: &[usize],
    now: &Replay,
    stop: &AtomicBool,
) -> Result<Vec<(usize, Vec<Moment>)>, Trouble> {
    let plan = &now.program.plan;
    let replay = work.replay(Program::keeping_events(work.compile(&[])?.plan), &[], Ending::Finish, stop)?;
    let firsts = replay.matches.all.iter().map(reported).filter(|first| rules.contains(&(first.rule as usize)));
    let search = |first: &cep_core::matches::Reported| Search {
        rule: first.rule as usize,
        end: first.end,
        places: first
            .events
            .iter()
            .filter_map(|it| it.location())
            .map(|(file, line)| (file.into(), line as u64))
            .collect(),
        own: Vec::new(),
        types: types_taken(plan, first.rule as usize),
        latest: VecDeque::new(),
    };
    let (mut searches, mut began, needed) = (firsts.map(search).collect::<Vec<_>>(), Nanos::MAX, fields_needed(plan));
    now.scan(stop, |event, input, line| {
        began = began.min(event.time);
        for Search { end, places, own, types, latest, .. } in &mut searches {
            let Some(taken) = event.types().filter(|id| types.contains(id)).last() else { continue };
            let is_own = own.len() < places.len() && places.contains(&(input.options.name.to_string(), line));
            if is_own || event.time <= *end {
                let moment = Rc::new((event.time, Some(as_given(plan, event, taken, &needed))));
                own.extend(is_own.then(|| Rc::clone(&moment)));
                latest.push_back(moment);
                latest.drain(..latest.len().saturating_sub(SEARCHED));
            }
        }
    })?;
    let mut found = Vec::new();
    for Search { rule, end, own, mut latest, .. } in searches {
        let matches =
            |moments: &[Moment]| play(&now.program, moments).iter().any(|it| reported(it).rule as usize == rule);
        // A warm-up or a leading `not` needs time to have passed.
        latest.push_front(Rc::new((began, None)));
        let (own, latest) = (timeline(&own, end), timeline(latest.make_contiguous(), end));
        match matches(&own) {
            true if own.len() <= SMALL => found.push((rule, own)),
            true => found.push((rule, shrunk(own, &matches, stop)?)),
            false if matches(&latest) => found.push((rule, shrunk(latest, &matches, stop)?)),
            false => {}
        }
    }
    Ok(found)
}

/// The events in order, and then the time that a match needs to complete.
fn timeline(events: &[Rc<Moment>], end: Nanos) -> Vec<Moment> {
    let mut moments: Vec<_> = events.iter().map(|moment| copy(moment)).collect();
    moments.sort_by_key(|(time, _)| *time);
    moments.extend(moments.last().is_some_and(|(last, _)| *last < end).then_some((end, None)));
    moments
}

fn copy((time, sample): &Moment) -> Moment {
    (*time, sample.as_ref().map(|it| Sample { event_type: it.event_type, values: it.values.clone() }))
}

/// Leaves out ever shorter runs of events, as long as the rest still `matches`.
fn shrunk(
    mut moments: Vec<Moment>,
    matches: &dyn Fn(&[Moment]) -> bool,
    stop: &AtomicBool,
) -> Result<Vec<Moment>, Failure> {
    let (mut run, mut played) = (moments.len().div_ceil(2), 0);
    while run > 0 {
        let mut at = 0;
        while at < moments.len() && played < EFFORT {
            unless_stopped(stop)?;
            let left_out: Vec<_> = moments.drain(at..moments.len().min(at + run)).collect();
            played += moments.len();
            if !matches(&moments) {
                moments.splice(at..at, left_out);
                at += run;
            }
        }
        run /= 2;
    }
    Ok(moments)
}

fn types_taken(plan: &Plan, rule: usize) -> HashSet<TypeId> {
    let (mut types, mut rules) = (HashSet::new(), vec![rule]);
    while let Some(rule) = rules.pop() {
        let new = plan.rules[rule].steps.iter().map(|step| step.event_type).filter(|&id| types.insert(id));
        rules.extend(new.filter_map(|id| id.checked_sub(plan.declared().len())));
    }
    types
}

/// The names of the fields that some rule or `when` reads.
fn fields_needed(plan: &Plan) -> HashSet<&str> {
    let by_rules = plan.rules.iter().flat_map(fields_read).map(|(id, field)| &plan.types[id].fields[field]);
    let by_whens = plan.declared().iter().flat_map(|it| &it.when).flat_map(|when| &when.reads);
    by_rules.chain(by_whens).map(|field| field.name.as_str()).collect()
}

/// An event as a test gives it. Where a subtype comes wholly out of its parent's text, it is given as
/// the parent, so that the test tries the regex too.
fn as_given(plan: &Plan, event: &Listed, mut id: TypeId, needed: &HashSet<&str>) -> Sample {
    while let (Some(parent), Some(when)) = (plan.types[id].parent, &plan.types[id].when) {
        let inherited = plan.types[parent].written_fields();
        let mut own = plan.types[id].written_fields()[inherited.len()..].iter();
        if !own.all(|it| matches!(it.origin, Origin::Group(..))) || !when.reads.iter().all(|it| inherited.contains(it))
        {
            break;
        }
        id = parent;
    }
    let (fields, mut sample) = (&plan.types[id].fields, spelling::sample(plan, event, id));
    let source = fields.iter().position(|field| field.origin == Origin::InputName);
    sample.values.extend(source.and_then(|at| Some((at, event.values(id).nth(at)?))));
    sample.values.retain(|(at, _)| needed.contains(fields[*at].name.as_str()));
    sample
}
