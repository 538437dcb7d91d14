//! Feeding a case to the engine.

use cep_core::decode::{Decoder, InputOptions, json_records};
use cep_core::exec::Runtime;
use cep_core::json::system_time;
use cep_core::matches::{is_hidden, reported};
use cep_core::rules::program;
use cep_core::{Engine, Match, Options, Rules};
use cep_lang::Nanos;

use crate::generate::json;
use crate::interpreter::{Ending, Output, Record};

type Entry = (Nanos, Option<Record>);

/// Runs an embedded engine on `batch_size` entries at a time, and calls `between` after each batch.
pub fn run(
    rules: &Rules,
    options: Options,
    (timeline, ending): (&[Entry], Ending),
    batch_size: usize,
    mut between: impl FnMut(&mut Engine),
) -> (Vec<Match>, Engine) {
    let mut engine = Engine::with_options(rules, options);
    for batch in timeline.chunks(batch_size) {
        for run in batch.chunk_by(|one, other| one.1.is_some() && other.1.is_some()) {
            match run {
                [(time, None)] => engine.advance_to(system_time(*time)),
                _ => engine.push_json(&lines(run).join("\n")).unwrap(),
            }
        }
        between(&mut engine);
    }
    match ending {
        Ending::Stop => {}
        Ending::Finish => engine.finish(),
        Ending::Drain => engine.finish_and_drain(),
    }
    (engine.matches().collect(), engine)
}

/// Runs several inputs. `next` is given how many entries each has left, and picks an input and how
/// many of them to push.
pub fn run_inputs(
    rules: &Rules,
    lateness: Option<Nanos>,
    (inputs, ending): (&[Vec<Entry>], Ending),
    mut next: impl FnMut(&[usize]) -> (usize, usize),
) -> Vec<Match> {
    let (program, mut found) = (program(rules), Vec::new());
    let sink = &mut |one| found.push(one);
    let mut runtime = Runtime::new(program, inputs.len(), lateness, usize::MAX);
    let mut left: Vec<_> = inputs.iter().map(Vec::len).collect();
    while left.iter().any(|left| *left > 0) {
        let (input, count) = next(&left);
        let entries = &inputs[input][inputs[input].len() - left[input]..][..count];
        let (mut decoder, lines) = (Decoder::new(&program.schema, &InputOptions::named("random")), lines(entries));
        lines.iter().for_each(|line| decoder.take_json(line, &mut decoder.record()));
        runtime.push(input, program.route(&decoder.finish().batch), sink);
        entries.iter().filter(|(_, record)| record.is_none()).for_each(|(time, _)| runtime.tick(input, *time, sink));
        left[input] -= count;
        if left[input] == 0 {
            runtime.end(input, sink);
        }
    }
    runtime.finish(ending == Ending::Drain, sink);
    shown(found)
}

/// Those that an engine would give out.
pub fn shown(mut found: Vec<Match>) -> Vec<Match> {
    found.retain(|one| !is_hidden(one));
    found
}

/// Gives a runtime of one input some JSON records.
pub fn push(runtime: &mut Runtime, rules: &Rules, json: &str, found: &mut Vec<Match>) {
    let (program, options) = (program(rules), InputOptions::named("embedded"));
    let mut decoder = Decoder::new(&program.schema, &options);
    json_records(json, &program.schema).for_each(|record| decoder.take_json(record, &mut decoder.record()));
    runtime.push(0, program.route(&decoder.finish().batch), &mut |one| found.push(one));
}

pub fn outputs(matches: &[Match]) -> Vec<Output> {
    let each = matches.iter().map(reported);
    each.map(|one| Output { rule: one.rule as usize, start: one.start, end: one.end, fields: one.fields.clone() })
        .collect()
}

pub fn lines(entries: &[Entry]) -> Vec<String> {
    entries.iter().filter_map(|(time, record)| Some(json(*time, record.as_ref()?))).collect()
}
