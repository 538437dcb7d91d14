//! What `cep why` asks of a run.

use cep_lang::plan::Rule;
use cep_lang::{Nanos, Type, Value};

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

fn spelled(ty: &Type, text: &str) -> Option<String> {
    let value = match ty {
        Type::Int => Value::Int(text.parse().ok()?),
        Type::Float => Value::Float(text.parse().ok()?),
        Type::Bool => Value::Bool(text.to_lowercase().parse().ok()?),
        Type::Ip => Value::Ip(text.parse::<std::net::IpAddr>().ok()?.to_canonical()),
        _ => return Some(text.into()),
    };
    Some(value.to_string())
}

impl Question {
    /// The parts of a rule's key that some values give, in order or as `PART=VALUE`. Each is then spelled as a match
    /// has it. It fails, in words, if they are too many or of the wrong type.
    pub fn key_of(rule: &Rule, values: &[String]) -> Result<Vec<Option<String>>, String> {
        let mut parts = vec![None; rule.key.len()];
        for given in values {
            let named = given
                .split_once('=')
                .and_then(|(name, value)| Some((rule.key.iter().position(|part| part == name)?, value)));
            let meant =
                |(name, _)| cep_lang::closest(name, rule.key.iter().map(|part| part.as_str())).map(|it| (name, it));
            if let Some((name, meant)) = given.split_once('=').filter(|_| named.is_none()).and_then(meant) {
                return Err(format!("the key has no part `{name}`; did you mean `{meant}`?"));
            }
            let Some((at, value)) = named.or_else(|| Some((parts.iter().position(Option::is_none)?, given))) else {
                return Err(match rule.key.is_empty() {
                    true => format!("`{}` has no `by`, so it has no keys", rule.name),
                    false => {
                        format!("too many values for the key of `{}`, which is `{}`", rule.name, rule.key.join(", "))
                    }
                });
            };
            let is_wrong = || format!("`{}` is of type {}, and {value:?} is not", rule.key[at], rule.key_types[at]);
            parts[at] = Some(spelled(&rule.key_types[at], value).ok_or_else(is_wrong)?);
        }
        Ok(parts)
    }

    /// A null part might have been the value asked about.
    pub(crate) fn concerns(&self, key: &[Value]) -> bool {
        let is_spelled = |value: &Value, text: &str| match value {
            Value::Null => true,
            Value::String(own) => own == text,
            _ => value.to_string() == text,
        };
        key.iter().zip(&self.key).all(|(value, asked)| asked.as_ref().is_none_or(|text| is_spelled(value, text)))
    }

    /// How far the time asked about lies outside a span.
    pub(crate) fn distance(&self, start: Nanos, end: Nanos) -> u64 {
        self.time.map_or(0, |time| time.abs_diff(time.max(start).min(end)))
    }
}
