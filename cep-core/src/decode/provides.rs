//! What a source advertises of all its events, and holding them to it.

use cep_lang::plan::{Field, Origin, TypeId};
use cep_lang::{Text, Value};

use super::convert::Converter;
use super::number::DecimalMark;
use super::record::{Raw, Record};
use super::schema::Schema;
use super::time::{TimeReader, Year};

/// True of every event of a source.
#[derive(Clone, Debug, Default)]
pub struct Provides {
    /// Unless it is empty: each event has only these types, their ancestors and their descendants.
    pub types: Vec<TypeId>,
    /// No event has these types or their descendants, which belong to another source.
    pub not_types: Vec<TypeId>,
    /// The values of the fields of these names, in the types that have them.
    pub values: Vec<(Text, Value)>,
}

impl Provides {
    #[inline]
    pub(super) fn promises_anything(&self) -> bool {
        !self.types.is_empty() || !self.not_types.is_empty() || !self.values.is_empty()
    }

    /// Whether its events may have this type.
    pub fn allows(&self, schema: &Schema, event_type: TypeId) -> bool {
        let extends = |one: TypeId, other: TypeId| schema.types[one].lineage.contains(&other);
        let is_kin = |&named: &TypeId| extends(named, event_type) || extends(event_type, named);
        match self.types.is_empty() {
            true => !self.not_types.iter().any(|&named| extends(event_type, named)),
            false => self.types.iter().any(is_kin),
        }
    }

    /// The value that it promises for a field, as the field's type has it, or null if that can't have it.
    pub fn value_of(&self, field: &Field) -> Option<Value> {
        let is_written = !matches!(field.origin, Origin::InputName | Origin::EventTime);
        let (_, value) = self.values.iter().find(|(name, _)| is_written && *name == field.name)?;
        let times = TimeReader::new(jiff::tz::TimeZone::UTC, Year::Required, 0);
        let converter = Converter { times, mark: DecimalMark::Point };
        Some(converter.convert(&value.into(), &field.ty, &field.layout).unwrap_or_default())
    }

    /// How a record of these types breaks the promise.
    pub(super) fn breach(
        &self,
        schema: &Schema,
        converter: &Converter,
        types: &[TypeId],
        record: &Record,
    ) -> Option<String> {
        for &event_type in types {
            let reading = &schema.types[event_type];
            if !self.allows(schema, event_type) {
                return Some(format!("it is a `{}`, which its source does not provide", reading.declared.name));
            }
            for (field, &slot) in reading.declared.fields.iter().zip(&reading.field_slots) {
                let (Some(promised), raw) = (self.value_of(field), record.get(slot)) else { continue };
                if converter.convert(raw, &field.ty, &field.layout).as_ref() != Ok(&promised) {
                    let found = if *raw == Raw::Missing { "missing".into() } else { raw.shown() };
                    return Some(format!(
                        "`{}` is {found}, and its source provides {}",
                        field.name,
                        promised.spelled()
                    ));
                }
            }
        }
        None
    }
}

impl Schema {
    /// Whether a record of an input that is bound to a type can have another.
    pub fn may_have_both(&self, bound: TypeId, other: TypeId) -> bool {
        let is_given = |ancestor: &TypeId| {
            self.types[bound].lineage.contains(ancestor) || self.types[*ancestor].declared.when.is_some()
        };
        self.types[other].lineage.iter().all(is_given)
    }
}
