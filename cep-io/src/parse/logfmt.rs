//! logfmt: `level=warn msg="disk full" retry`. A key without a value is true.

use cep_core::decode::Raw;
use nom::branch::alt;
use nom::bytes::complete::{take_till, take_till1, take_while};
use nom::character::complete::char;
use nom::combinator::{iterator, opt};
use nom::sequence::preceded;
use nom::{IResult, Parser};

use super::{Fields, Outcome, UNCLOSED_QUOTE, quoted, unescape};

pub fn read<'a>(line: &'a str, fields: &mut dyn Fields<'a>) -> Outcome {
    let (mut has_value, mut flaw) = (false, None);
    let mut pairs = iterator(line, |rest| pair(rest, is_blank));
    for (key, value) in pairs.by_ref() {
        has_value |= value.is_some();
        flaw = flaw.or(matches!(value, Some(Raw::Junk(_))).then_some(UNCLOSED_QUOTE));
        let value = if flaw.is_some() { Raw::Missing } else { value.unwrap_or(Raw::Bool(true)) };
        fields.set(key, value);
    }
    match pairs.finish() {
        _ if !has_value => Err("it is not logfmt: it has no key=value"),
        Ok((rest, ())) if rest.trim().is_empty() => Ok(flaw),
        _ => Ok(Some("it has a value without a key, and nothing after that is read")),
    }
}

/// Each key, with its value if it has one.
pub fn pairs(line: &str) -> Vec<(&str, Option<Raw<'_>>)> {
    // FortiGate has a form with commas, which begins like this.
    let has_commas =
        line.starts_with("date=") && line.get("date=2025-01-31".len()..).is_some_and(|it| it.starts_with(",time="));
    iterator(line, |rest| pair(rest, |c| is_blank(c) || has_commas && c == ',')).by_ref().collect()
}

/// Whether they are more than a sentence with an `=` in it.
pub fn are_most_valued(pairs: &[(&str, Option<Raw>)]) -> bool {
    let valued = pairs.iter().filter(|(_, value)| value.is_some()).count();
    valued >= 2 && 2 * valued > pairs.len() && pairs[0].1.is_some()
}

fn is_blank(c: char) -> bool {
    c == ' ' || c == '\t'
}

fn pair(input: &str, separates: impl Fn(char) -> bool + Copy) -> IResult<&str, (&str, Option<Raw<'_>>)> {
    let in_quotes = quoted
        .map(|(text, closed)| if closed { Raw::Text(unescape(text, "\\\"nrt")) } else { Raw::Junk(String::new()) });
    let value = alt((in_quotes, take_till(separates).map(Raw::from)));
    let key = take_till1(|c| c == '=' || separates(c));
    (preceded(take_while(separates), key), opt(preceded(char('='), value))).parse(input)
}
