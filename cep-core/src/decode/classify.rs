//! Which types a record has.

use cep_lang::plan::{TypeId, Var};
use cep_lang::{Text, Value};
use foldhash::HashMap;

use super::convert::Converter;
use super::record::{Raw, Record};
use super::schema::{Reading, Schema};
use crate::eval::{evaluate, holds};

/// So many kinds of record are remembered, of so many bytes each.
const KINDS: usize = 1024;
const LONGEST_KIND: usize = 256;

#[derive(Default)]
pub struct Classifier {
    /// The types of the last record, in the order declared.
    pub types: Vec<TypeId>,
    /// Those of earlier records, by their *kind*: all that the `when`s read.
    known: HashMap<Vec<u8>, Vec<TypeId>>,
    kind: Vec<u8>,
}

impl Classifier {
    /// Finds the record's types, and fills the slots of their named groups. If `trusted`, it is of
    /// the `named` type whatever `when` says.
    #[inline]
    pub fn classify(
        &mut self,
        schema: &Schema,
        converter: &Converter,
        input_name: &Text,
        record: &mut Record,
        named: Option<TypeId>,
        trusted: bool,
    ) {
        let lineage = named.map_or(&[][..], |named| &schema.types[named].lineage);
        self.types.clear();
        if let ([only], []) = (lineage, &schema.conditional[..]) {
            return self.types.push(*only);
        }
        let has_kind = !trusted && self.note_kind(schema, converter, record, named).is_some();
        if let Some(known) = has_kind.then(|| self.known.get(&self.kind)).flatten() {
            return self.types.extend(known);
        }
        for &id in lineage.iter().chain(schema.conditional.iter().filter(|id| !lineage.contains(id))) {
            let reading = &schema.types[id];
            if reading.declared.parent.is_none_or(|parent| self.types.contains(&parent))
                && satisfies_when(reading, converter, input_name, record, trusted && lineage.contains(&id))
            {
                self.types.push(id);
            }
        }
        self.types.sort_unstable();
        if has_kind && self.known.len() < KINDS {
            self.known.insert(self.kind.clone(), self.types.clone());
        }
    }

    fn note_kind(
        &mut self,
        schema: &Schema,
        converter: &Converter,
        record: &Record,
        named: Option<TypeId>,
    ) -> Option<()> {
        let (slots, kind) = (schema.kind_slots.as_ref()?, &mut self.kind);
        kind.clear();
        kind.push(converter.mark as u8);
        kind.extend(named.unwrap_or(usize::MAX).to_le_bytes());
        for &slot in slots {
            // No text has the bytes that mark each value.
            match &record.slots[slot] {
                Raw::Missing => kind.push(0xfd),
                Raw::Int(number) => kind.extend([0xfe].into_iter().chain(number.to_le_bytes())),
                Raw::Text(text) if kind.len() + text.len() < LONGEST_KIND => kind.extend(text.bytes().chain([0xff])),
                _ => return None,
            }
        }
        Some(())
    }
}

#[inline]
fn satisfies_when(
    reading: &Reading,
    converter: &Converter,
    input_name: &Text,
    record: &mut Record,
    trusted: bool,
) -> bool {
    let Some(when) = &reading.declared.when else { return true };
    let read = |var: &Var| match *var {
        Var::Field(at) if let Some(slot) = reading.when_slots[at] => {
            let (raw, field) = (&record.slots[slot], &when.reads[at]);
            match field.members.is_empty() {
                true => converter.convert_quietly(raw, &field.ty, &field.layout),
                false => converter.objects(raw, field, &mut |_| {}),
            }
        }
        _ => Value::String(input_name.clone()),
    };
    if !trusted && !holds(&when.condition, &read) {
        return false;
    }
    let searched: Vec<_> = when.captures.iter().map(|(text, regex)| (evaluate(text, &read), regex)).collect();
    for found in
        searched.iter().filter_map(|(text, regex)| text.items().iter().find_map(|text| regex.captures(text.as_str()?)))
    {
        for (name, slot) in &reading.groups {
            if let (Some(group), slot @ Raw::Missing) = (found.name(name), &mut record.slots[*slot]) {
                *slot = Raw::Text(group.as_str().to_owned().into());
            }
        }
    }
    true
}
