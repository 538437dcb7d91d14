//! Running a `test` declaration.

use std::sync::Arc;

use cep_lang::plan::{Sample, Test};
use cep_lang::{Text, Value};

use crate::exec::Runtime;
use crate::program::{FastPaths, Program};
use crate::{Match, limits};

/// How a test went, with both sides spelled as an `expect` would.
pub struct Outcome {
    /// What it expects.
    pub expected: Vec<String>,
    /// The matches that there were, each with its end.
    pub found: Vec<(String, cep_lang::Nanos)>,
    /// The first place at which the two differ, unless the test passed.
    pub first_difference: Option<usize>,
}

/// Runs one of the program's tests that has no `line`.
pub fn run_test(program: &Arc<Program>, test: &Test) -> Outcome {
    let program = program_for(program, test);
    finish_test(&program, test, Runtime::new(&program, 0, Some(0), limits::DEFAULT_STATE_BYTES), Vec::new())
}

/// The program with the rows that a test gives to its tables.
pub fn program_for(program: &Arc<Program>, test: &Test) -> Arc<Program> {
    program.plan.with_rows_of(test).map_or_else(|| Arc::clone(program), |plan| Program::new(plan, FastPaths::default()))
}

/// Runs the rest of a test, on a runtime that has had its lines and `found` these matches.
pub fn finish_test(program: &Program, test: &Test, mut runtime: Runtime, mut found: Vec<Match>) -> Outcome {
    let start = runtime.now().unwrap_or(0);
    for (time, sample) in &test.timeline {
        runtime.play_one(start.saturating_add(*time), sample.as_ref(), &mut |one| found.push(one));
    }
    found.retain(|found| test.covers(&program.plan, found.reported.rule as usize));
    let agree =
        |at: &usize| test.expected.get(*at).zip(found.get(*at)).is_some_and(|(sample, found)| fulfils(found, sample));
    let expected = test.expected.iter().map(|sample| {
        let event_type = &program.plan.types[sample.event_type];
        spelled(
            &event_type.name,
            sample.values.iter().map(|(field, value)| (event_type.fields[*field].name.as_str(), value)),
        )
    });
    Outcome {
        first_difference: (0..test.expected.len().max(found.len())).find(|at| !agree(at)),
        expected: expected.collect(),
        found: found.iter().map(|found| (spelled(found.rule(), found.named_fields()), found.reported.end)).collect(),
    }
}

fn spelled<'v>(name: &str, fields: impl Iterator<Item = (&'v str, &'v Value)>) -> String {
    format!("{name} {}", Value::Object(fields.map(|(name, value)| (Text::from(name), value.clone())).collect()))
}

fn fulfils(found: &Match, sample: &Sample) -> bool {
    let source = Value::String(found.rule().into());
    found.program.plan.match_type(found.reported.rule as usize) == sample.event_type
        && sample
            .values
            .iter()
            .all(|(field, expected)| is_like(found.reported.fields.get(*field).unwrap_or(&source), expected))
}

/// Floats may differ by rounding, and an expected object may leave members out.
fn is_like(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (Value::Float(found), Value::Float(expected)) => (found - expected).abs() <= 1e-9 * expected.abs(),
        (Value::List(found), Value::List(expected)) => {
            found.len() == expected.len()
                && found.iter().zip(expected.iter()).all(|(found, expected)| is_like(found, expected))
        }
        (Value::Object(found), Value::Object(expected)) => expected
            .iter()
            .all(|(name, expected)| found.iter().any(|(known, found)| known == name && is_like(found, expected))),
        _ => found == expected,
    }
}
