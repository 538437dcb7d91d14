//! Whole records, as objects whose members are not declared.

use cep_lang::Value;
use serde_json::Value as Json;

/// The object that a record's JSON text spells.
pub fn object(text: &str) -> Option<Value> {
    serde_json::from_str(text).ok().map(value)
}

fn value(json: Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(truth) => Value::Bool(truth),
        Json::Number(number) if let Some(whole) = number.as_i64() => Value::Int(whole),
        Json::Number(number) if number.is_u64() => Value::String(number.to_string().into()),
        Json::Number(number) => number.as_f64().map_or(Value::Null, Value::float),
        Json::String(text) => Value::String(text.into()),
        Json::Array(items) => Value::List(items.into_iter().map(value).collect()),
        Json::Object(members) => {
            Value::Object(members.into_iter().map(|(name, it)| (name.into(), value(it))).collect())
        }
    }
}

/// The plain values at every depth, as a list of texts.
pub fn leaves(record: &Value) -> Value {
    let (mut texts, mut left) = (Vec::new(), vec![record]);
    while let Some(value) = left.pop() {
        match value {
            Value::Null => {}
            Value::List(items) => left.extend(items.iter()),
            Value::Object(members) => left.extend(members.iter().map(|(_, member)| member)),
            Value::String(_) => texts.push(value.clone()),
            _ => texts.push(Value::String(value.to_string().into())),
        }
    }
    Value::List(texts.into())
}
