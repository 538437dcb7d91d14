//! Counts and times, for a person.

use cep_lang::{Nanos, SECOND, Value, format_duration};
pub use indicatif::HumanCount;

/// `1 rule`, `1,200 rules`, `2 matches`.
pub fn counted(count: u64, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", HumanCount(count))
}

/// A time as a test would give it: near the epoch as `5s`, and otherwise as a date.
pub fn moment(time: Nanos) -> String {
    const YEAR: Nanos = 365 * 86_400 * SECOND;
    if time.abs() < YEAR { format_duration(time) } else { Value::Time(time).to_string() }
}
