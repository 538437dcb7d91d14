//! Lists of objects, whose members are found by name as a record's fields are.

use cep_lang::Value;
use cep_lang::plan::{Field, Origin};

use super::convert::Converter;
use super::record::Raw;
use super::{complaint, joined, json_value, name_in_record, paths};
use crate::json::Json;

impl Converter {
    /// The value of a field that has `members`. What cannot be read is null, and complained of.
    pub fn objects(&self, raw: &Raw, field: &Field, complain: &mut dyn FnMut(String)) -> Value {
        let objects = match raw {
            Raw::Missing => return Value::Null,
            Raw::Text(text) if text.trim().is_empty() => return Value::Null,
            Raw::Text(text) if let Some(nested) = json_value::nested_in(text) => {
                return self.objects(&nested, field, complain);
            }
            Raw::List(objects) => objects,
            one => std::slice::from_ref(one),
        };
        Value::List(objects.iter().map(|object| self.object(object, field, complain)).collect())
    }

    fn object(&self, object: &Raw, list: &Field, complain: &mut dyn FnMut(String)) -> Value {
        if !matches!(object, Raw::Members(_)) {
            if *object != Raw::Missing {
                complain(complaint(list, object, "is not an object"));
            }
            return Value::Null;
        }
        let mut complain = |reason: String| complain(format!("in `{}`, {reason}", name_in_record(list)));
        let member = |field: &Field| {
            // A test gives a joined time whole, under the name of both parts.
            let raw = &match (paths::find(object, name_in_record(field)), &field.origin) {
                (Raw::Missing, Origin::Joined(..)) if let [date, clock] = field.origin.paths()[..] => {
                    joined(&paths::find(object, date), &paths::find(object, clock))
                }
                (Raw::Missing, Origin::FirstOf(all)) => {
                    let mut found = all.iter().map(|path| paths::find(object, path));
                    found.find(|it| !matches!(it, Raw::Missing | Raw::Members(_))).unwrap_or_default()
                }
                (found, _) => found,
            };
            let value = match field.members.is_empty() {
                false => self.objects(raw, field, &mut complain),
                true => self.convert(raw, &field.ty, &field.layout).unwrap_or_else(|reason| {
                    complain(complaint(field, raw, reason));
                    Value::Null
                }),
            };
            (field.name.clone(), value)
        };
        Value::Object(list.members.iter().map(member).collect())
    }
}

/// A test's value for `field`, as a record would have it.
pub fn as_in_record(value: &Value, field: &Field) -> Raw<'static> {
    match value {
        Value::Object(_) if field.origin == Origin::Whole => as_json(value),
        Value::List(items) => Raw::List(items.iter().map(|item| as_in_record(item, field)).collect()),
        Value::Object(members) => {
            let members = members.iter().zip(&field.members);
            Raw::Members(
                members
                    .map(|((_, value), field)| (name_in_record(field).to_owned().into(), as_in_record(value, field)))
                    .collect(),
            )
        }
        plain => plain.into(),
    }
}

pub fn as_json(value: &Value) -> Raw<'static> {
    serde_json::to_string(&Json(value)).unwrap_or_default().into()
}
