//! Whether two runs say the same.

use cep_core::Match;
use cep_lang::Value;
use cep_lang::plan::Plan;

use crate::interpreter::Output;

pub type Verdict = Result<(), String>;

/// Equal, but for the rounding of floats and of durations computed through them.
pub fn is_close(one: &Value, other: &Value) -> bool {
    match (one, other) {
        // A level slope over a few nanoseconds is off by some millionths.
        (Value::Float(one), Value::Float(other)) => (one - other).abs() <= 1e-5 + 1e-9 * one.abs(),
        (Value::Duration(one), Value::Duration(other)) => one.abs_diff(*other) <= 1,
        (Value::List(one), Value::List(other)) => are_close(one.iter(), other.iter()),
        (Value::Object(one), Value::Object(other)) => {
            one.iter().map(|(name, _)| name).eq(other.iter().map(|(name, _)| name))
                && are_close(one.iter().map(|(_, value)| value), other.iter().map(|(_, value)| value))
        }
        _ => one == other,
    }
}

fn are_close<'v>(
    one: impl ExactSizeIterator<Item = &'v Value>,
    other: impl ExactSizeIterator<Item = &'v Value>,
) -> bool {
    one.len() == other.len() && one.zip(other).all(|(one, other)| is_close(one, other))
}

/// Fails at the first match in which the two differ by more than rounding.
pub fn same_outputs(plan: &Plan, found: &[Output], expected: &[Output]) -> Verdict {
    let agree = |one: &Output, other: &Output| {
        (one.rule, one.start, one.end) == (other.rule, other.start, other.end)
            && are_close(one.fields.iter(), other.fields.iter())
    };
    same(found, expected, agree, |output| spell(plan, output))
}

/// Fails at the first match that the two would print differently.
pub fn same_bytes(found: &[Match], expected: &[Match]) -> Verdict {
    same(found, expected, |one, other| one.to_string() == other.to_string(), Match::to_string)
}

fn same<T>(found: &[T], expected: &[T], agree: impl Fn(&T, &T) -> bool, spell: impl Fn(&T) -> String) -> Verdict {
    let differ = |at: &usize| found.get(*at).zip(expected.get(*at)).is_none_or(|(one, other)| !agree(one, other));
    let Some(at) = (0..found.len().max(expected.len())).find(differ) else { return Ok(()) };
    let next = |all: &[T]| all.iter().skip(at).take(3).map(|one| format!("  {}\n", spell(one))).collect::<String>();
    Err(format!("from match {at} on, found\n{}but expected\n{}", next(found), next(expected)))
}

fn spell(plan: &Plan, output: &Output) -> String {
    let names = plan.types[plan.match_type(output.rule)].fields.iter().map(|field| field.name.clone());
    let fields = Value::Object(names.zip(output.fields.iter().cloned()).collect());
    let (start, end) = (Value::Duration(output.start), Value::Duration(output.end));
    format!("{} from {start} to {end} {fields}", plan.rules[output.rule].name)
}
