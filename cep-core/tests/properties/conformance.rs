//! The interpreter is only a witness if it passes the language's own tests.

use std::fs;

use cep_core::Rules;
use cep_core::rules::program;
use cep_lang::Value;
use cep_lang::plan::{Origin, Plan, Sample};

use crate::compare::is_close;
use crate::interpreter::{Ending, Output, Record, interpret};

/// The interpreter takes typed records, and knows nothing of named groups or of converting text.
const ABOUT_DECODING: &str = "events.cep";

#[test]
fn the_interpreter_passes_every_rule_file() {
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/conformance")).unwrap() {
        let path = entry.unwrap().path();
        if path.ends_with(ABOUT_DECODING) {
            continue;
        }
        let file = Rules::builder().file(&path.to_string_lossy(), &fs::read_to_string(&path).unwrap());
        let rules = ["Hosts", "Networks", "Domains"]
            .into_iter()
            .fold(file, |file, name| file.table(name, [(); 0]))
            .compile()
            .unwrap();
        for test in &program(&rules).plan.tests {
            let own = program(&rules).plan.with_rows_of(test);
            let plan = own.as_ref().unwrap_or(&program(&rules).plan);
            let timeline =
                test.timeline.iter().map(|(time, sample)| (*time, sample.as_ref().map(|one| record(plan, one))));
            let mut found = interpret(plan, &timeline.collect::<Vec<_>>(), Ending::Stop).unwrap();
            found.retain(|found| test.covers(plan, found.rule));
            let passes = found.len() == test.expected.len()
                && found.iter().zip(&test.expected).all(|(found, expected)| fulfils(plan, found, expected));
            assert!(passes, "{}: found {found:?}", test.location);
        }
    }
}

fn record(plan: &Plan, sample: &Sample) -> Record {
    let declared = &plan.types[sample.event_type];
    let values = sample.values.iter().filter_map(|(field, value)| match &declared.fields[*field].origin {
        Origin::Record(path) => Some((path.clone(), value.clone())),
        Origin::FirstOf(paths) => Some((paths[0].clone(), value.clone())),
        _ => None,
    });
    Record { type_name: declared.name.clone(), source: "test".into(), values: values.collect() }
}

fn fulfils(plan: &Plan, found: &Output, expected: &Sample) -> bool {
    plan.match_type(found.rule) == expected.event_type
        && expected.values.iter().all(|(field, value)| is_like(&found.fields[*field], value))
}

/// An expected object may leave members out.
fn is_like(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (Value::Object(found), Value::Object(expected)) => expected
            .iter()
            .all(|(name, expected)| found.iter().any(|(known, found)| known == name && is_like(found, expected))),
        (Value::List(found), Value::List(expected)) => {
            found.len() == expected.len() && found.iter().zip(expected.iter()).all(|(one, other)| is_like(one, other))
        }
        _ => is_close(found, expected),
    }
}
