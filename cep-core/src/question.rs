//! What `cep why` asks of a run.

use cep_lang::plan::Rule;
use cep_lang::{Nanos, Value};

/// What is asked of a run.
#[derive(Clone, Debug)]
pub struct Question {
    /// The rule's number.
    pub rule: usize,
    /// For each part of its key, the value asked about, as a user would write it without quotes.
    pub key: Vec<Option<String>>,
    /// Prefers what happened nearest to this time.
    pub time: Option<Nanos>,
    /// How many matches to give, and how many misses.
    pub most: usize,
}

impl Question {
    /// The parts of a rule's key that some values give, in order or as `PART=VALUE`. It fails, in words, if they are too many.
    pub fn key_of(rule: &Rule, values: &[String]) -> Result<Vec<Option<String>>, String> {
        let mut parts = vec![None; rule.key.len()];
        for given in values {
            let named = given
                .split_once('=')
                .and_then(|(name, value)| Some((rule.key.iter().position(|part| part == name)?, value)));
            let Some((at, value)) = named.or_else(|| Some((parts.iter().position(Option::is_none)?, given))) else {
                return Err(match rule.key.is_empty() {
                    true => format!("`{}` has no `by`, so it has no keys", rule.name),
                    false => {
                        format!("too many values for the key of `{}`, which is `{}`", rule.name, rule.key.join(", "))
                    }
                });
            };
            parts[at] = Some(value.into());
        }
        Ok(parts)
    }

    /// A null part might have been the value asked about.
    pub(crate) fn concerns(&self, key: &[Value]) -> bool {
        let is_spelled = |value: &Value, text: &str| match value {
            Value::Null => true,
            Value::String(own) => own == text,
            Value::Float(number) => text.parse() == Ok(*number),
            Value::Ip(address) => text.parse().is_ok_and(|asked: std::net::IpAddr| asked.to_canonical() == *address),
            _ => value.to_string() == text,
        };
        key.iter().zip(&self.key).all(|(value, asked)| asked.as_ref().is_none_or(|text| is_spelled(value, text)))
    }

    /// How far the time asked about lies outside a span.
    pub(crate) fn distance(&self, start: Nanos, end: Nanos) -> u64 {
        self.time.map_or(0, |time| time.abs_diff(time.max(start).min(end)))
    }
}
