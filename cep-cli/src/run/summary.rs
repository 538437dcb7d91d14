//! What the user is told when a run ends: what may have gone wrong, the cure, and the totals.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use cep_core::decode::{fields_read, name_in_record};
use cep_core::exec::RuleCounts;
use cep_core::limits::EVENTS_IN_MATCHES_AT_ONCE;
use cep_io::{Format, Input, Report};
use cep_lang::plan::{Expr, Function, Plan, Rule, Step, TypeId};
use cep_lang::{SECOND, Value, format_duration};
use indicatif::HumanCount;

use super::{Job, Loaded};
use crate::words::{counted, listed};

/// More warnings of one kind than this are summed up, as are all that a pack of Sigma rules gives.
const FEW: usize = 5;

pub fn lines(
    plan: &Plan,
    inputs: &[Input],
    (job, loaded): (&Job, &Loaded),
    follow: bool,
    report: &Report,
) -> Vec<String> {
    let counts = report.counts();
    let warnings = [
        absent_types(plan, inputs, report, loaded.has_sigma),
        empty_fields(plan, report, loaded.has_sigma),
        odd_times(report),
        limits_reached(plan, job, report),
    ]
    .concat();
    let mut lines: Vec<_> = warnings.iter().map(|warning| format!("warning: {warning}")).collect();
    lines.extend(found_formats(inputs, report));
    let mut totals = vec![
        format!("{} read", counted(counts.read, "record")),
        format!("{} ignored", HumanCount(counts.ignored)),
        format!("{} rejected", HumanCount(counts.rejected)),
        format!("{} late", HumanCount(counts.late)),
    ];
    totals.extend((counts.repaired > 0).then(|| format!("{} of those repaired", HumanCount(counts.repaired))));
    totals.extend((counts.bad_values > 0).then(|| counted(counts.bad_values, "bad value")));
    totals.extend((counts.null_keys > 0).then(|| counted(counts.null_keys, "null key")));
    let dropped = if counts.dropped > 0 { format!(", {} dropped", HumanCount(counts.dropped)) } else { String::new() };
    lines.push(format!(
        "{}; {}, {} still open{dropped}",
        totals.join(", "),
        counted(counts.matches, "match"),
        HumanCount(counts.still_open)
    ));
    lines.extend(cures(inputs, job, follow, report).iter().map(|cure| format!("hint: {cure}")));
    lines
}

/// The formats that the inputs' texts showed, where those are not what their names suggest.
fn found_formats(inputs: &[Input], report: &Report) -> Vec<String> {
    let mut by_format = BTreeMap::<_, Vec<_>>::new();
    for (input, format) in inputs.iter().zip(&report.formats).filter_map(|(input, format)| Some((input, (*format)?))) {
        if format != input.syntax.format && input.path.as_ref().is_none_or(|path| !path.is_dir()) {
            by_format.entry(format.name()).or_default().push(input.label());
        }
    }
    let line = |(format, inputs): (_, Vec<_>)| match &inputs[..] {
        [only] => format!("{only} was read as {format}"),
        _ => format!("{} were read as {format}", counted(inputs.len() as u64, "file")),
    };
    by_format.into_iter().map(line).collect()
}

/// The names of the rules that have each thing.
fn rules_by<K: Ord>(plan: &Plan, things: impl Fn(usize) -> Vec<K>) -> BTreeMap<K, Vec<&str>> {
    let mut rules = BTreeMap::<K, Vec<&str>>::new();
    for (at, rule) in plan.rules.iter().enumerate().filter(|(_, rule)| !rule.is_implied) {
        things(at).into_iter().for_each(|thing| rules.entry(thing).or_default().push(&rule.name));
    }
    rules.values_mut().for_each(Vec::dedup);
    rules
}

/// The names of the things, and how many rules have some.
fn summed_up<K>(rules: &BTreeMap<K, Vec<&str>>, name: impl Fn(&K) -> String) -> (String, String) {
    let mut things = Vec::from_iter(rules);
    things.sort_by_key(|(_, rules)| Reverse(rules.len()));
    let names = Vec::from_iter(things.iter().map(|(thing, _)| name(thing)));
    let count = BTreeSet::from_iter(rules.values().flatten()).len();
    (listed(&Vec::from_iter(names.iter().map(String::as_str))), counted(count as u64, "rule"))
}

fn absent_types(plan: &Plan, inputs: &[Input], report: &Report, is_pack: bool) -> Vec<String> {
    let is_absent = |event_type: &TypeId| report.filled.get(*event_type).is_some_and(Option::is_none);
    let absent =
        rules_by(plan, |rule| plan.rules[rule].steps.iter().map(|step| step.event_type).filter(is_absent).collect());
    if absent.len() > FEW || is_pack && absent.len() > 1 {
        let (types, rules) = summed_up(&absent, |&event_type| plan.types[event_type].name.to_string());
        return vec![format!("{rules} had no event, since none was of the types {types}")];
    }
    let warning = |(event_type, rules): (TypeId, Vec<&str>)| {
        let event_type = &plan.types[event_type];
        let unbound = inputs.iter().find(|input| input.options.bound_type.is_none());
        let cure = match (&event_type.when, unbound) {
            (Some(_), _) => "; no record with a good time satisfied its `when`".into(),
            (None, Some(input)) if report.counts().ignored > 0 => {
                let seen = match report.unknown_types.is_empty() {
                    true => "the ignored records have no `type`".into(),
                    false => format!("the ignored records' `type` is {}", report.unknown_types.join(", ")),
                };
                let path = if input.path.is_some() { input.options.name.as_str() } else { "-" };
                format!("; {seen}. To give a whole input that type, write {}={path}", event_type.name)
            }
            (None, _) => String::new(),
        };
        format!("no `{}` occurred, which {} can match{cure}", event_type.name, listed(&rules))
    };
    absent.into_iter().map(warning).collect()
}

/// The fields that a rule's steps read within a `coalesce`, where some are expected to be null.
fn alternatives(rule: &Rule) -> Vec<(TypeId, usize)> {
    let of_step = |step: &Step| {
        let calls = step
            .filters
            .iter()
            .flat_map(|it| it.expr.parts())
            .filter(|it| matches!(it, Expr::Call(Function::Coalesce, _)));
        Vec::from_iter(calls.flat_map(Expr::fields).map(|field| (step.event_type, field)))
    };
    rule.steps.iter().flat_map(of_step).collect()
}

fn empty_fields(plan: &Plan, report: &Report, is_pack: bool) -> Vec<String> {
    let is_empty = |&(event_type, field): &(TypeId, usize)| matches!(report.filled.get(event_type), Some(Some(filled)) if !filled[field]);
    let empty = rules_by(plan, |rule| {
        let optional = if is_pack { alternatives(&plan.rules[rule]) } else { Vec::new() };
        fields_read(&plan.rules[rule]).into_iter().filter(|it| is_empty(it) && !optional.contains(it)).collect()
    });
    if empty.len() > FEW || is_pack && !empty.is_empty() {
        let (fields, rules) =
            summed_up(&empty, |&(id, field)| format!("{}.{}", plan.types[id].name, plan.types[id].fields[field].name));
        return vec![format!("{rules} read a field that was always null: {fields}")];
    }
    let warning = |((event_type, field), rules): ((TypeId, usize), Vec<&str>)| {
        let (event_type, field) = (&plan.types[event_type], &plan.types[event_type].fields[field]);
        let (name, written) = (&field.name, name_in_record(field));
        format!(
            "`{name}` was null in every `{}`, and {} read it; does the input have good values under `{written}`?",
            event_type.name,
            listed(&rules)
        )
    };
    empty.into_iter().map(warning).collect()
}

/// Numbers are times since the epoch, but a spreadsheet may have meant dates by them.
fn odd_times(report: &Report) -> Vec<String> {
    let Some(latest) = report.latest_time.filter(|_| report.formats.contains(&Some(Format::Csv))) else {
        return Vec::new();
    };
    let cure = match latest / SECOND {
        36_526..55_000 => "a spreadsheet's day numbers, save them as dates",
        19_700_101..21_000_000 => "dates such as 20250131, declare time(\"%Y%m%d\")",
        197_001_010..210_000_000 => "times such as 202501311200, declare time(\"%Y%m%d%H%M\")",
        _ => return Vec::new(),
    };
    vec![format!("the times were read as counts since 1970, and end at {}; if they are {cure}", Value::Time(latest))]
}

fn limits_reached(plan: &Plan, job: &Job, report: &Report) -> Vec<String> {
    let warning = |count: fn(&RuleCounts) -> u64, text: &dyn Fn(String, HumanCount) -> String| {
        let rules = plan.rules.iter().zip(&report.rules).filter(|(_, counts)| count(counts) > 0);
        let names: Vec<_> = rules.map(|(rule, _)| rule.name.as_str()).collect();
        (!names.is_empty()).then(|| text(listed(&names), HumanCount(report.rules.iter().map(count).sum())))
    };
    let dropped = warning(|counts| counts.dropped, &|rules, count| {
        format!(
            "at --max-state {}, {count} attempts, window events or doubtful matches of {rules} were dropped; raise it, or shorten the window",
            job.max_state
        )
    });
    let overflowed = warning(|counts| counts.overflows, &|rules, count| {
        let limit = HumanCount(EVENTS_IN_MATCHES_AT_ONCE as u64);
        format!(
            "{count} times, the matches of {rules} at one event held more than {limit} events and the rest were dropped; narrow the pattern or its window"
        )
    });
    dropped.into_iter().chain(overflowed).collect()
}

fn cures(inputs: &[Input], job: &Job, follow: bool, report: &Report) -> Vec<String> {
    let (counts, mut cures) = (report.counts(), Vec::new());
    if let Some(leap) = report.worst_leap {
        let (input, time, late) = (inputs[leap.input].label(), Value::Time(leap.to), counted(leap.made_late, "record"));
        cures.push(format!(
            "{input}:{} threw the clock ahead to {time}, which made {late} late; is its date right?",
            leap.line
        ));
    }
    if counts.late > counts.repaired {
        let lateness = format_duration(report.needed_lateness.saturating_add(SECOND - 1) / SECOND * SECOND);
        let sort = if follow { "" } else { ", and --sort takes any order" };
        cures.push(format!("--lateness {lateness} would have admitted the late records{sort}"));
    }
    if counts.still_open > 0 && !job.drain {
        cures.push("what is still open rests on time after the input's end; --drain reports it".into());
    }
    let lacks_fields = counts.rejected > 0 || counts.read > 0 && counts.read == counts.ignored;
    let is_plain =
        |(input, format): &(&Input, &Option<Format>)| input.syntax.finds_format && **format == Some(Format::Lines);
    if let Some((input, _)) = inputs.iter().zip(&report.formats).find(is_plain).filter(|_| lacks_fields) {
        let name = input.label();
        cures.push(format!("{name} was read as plain lines, which have only `message`; --format names another format"));
    }
    if counts.rejected + counts.bad_values + counts.late > counts.repaired && job.rejects.is_none() {
        cures.push("--rejects FILE keeps every bad or late record, with its place and reason".into());
    }
    cures
}
