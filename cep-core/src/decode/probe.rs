//! Asking how the decoder would read a name or a value, for tools that write declarations.

use std::borrow::Cow;

use cep_lang::plan::TimeLayout;
use cep_lang::{Nanos, Type, Value};

use super::convert::Converter;
use super::json_value::{is_journal_field, journal_text, parse};
use super::record::{Names, Raw};
use super::time::TimeReader;
use super::{DecimalMark, InputOptions, json_text};

/// Reads one field's values in turn, as one type.
pub struct Probe {
    converter: Converter,
    ty: Type,
    layout: TimeLayout,
}

impl Probe {
    /// For an input whose records arrive `now`.
    pub fn new(options: &InputOptions, mark: DecimalMark, now: Nanos, ty: Type, layout: TimeLayout) -> Probe {
        Probe {
            converter: Converter { times: TimeReader::new(options.zone.clone(), options.year, now), mark },
            ty,
            layout,
        }
    }

    /// Fails if it would be a bad value, with words that can follow it.
    pub fn read(&mut self, value: &Raw) -> Result<Value, &'static str> {
        let read = self.converter.convert(value, &self.ty, &self.layout)?;
        if let Value::Time(time) = read {
            self.converter.times.follow(time);
        }
        Ok(read)
    }
}

/// Sorts paths into groups whose members fill each other's fields, as `ReorderBuffer ID` fills `order_id`.
#[derive(Default)]
pub struct Spellings(Names);

impl Spellings {
    /// A number that the path shares with just the others of its group.
    pub fn group(&mut self, path: &str) -> usize {
        let own = self.0.slot(path);
        self.0.find(path).slots().fold(own, usize::min)
    }
}

/// All members of a JSON record, if the decoder would take it.
pub fn whole_json(text: &str) -> Option<Vec<(Cow<'_, str>, Raw<'_>)>> {
    let mended = || Some(parse(&json_text::quote_non_numbers(text)?).ok()?.into_owned());
    if json_text::is_too_deep(text) {
        return None;
    }
    let Raw::Members(mut members) = parse(text).ok().or_else(mended)? else { return None };
    for (name, value) in members.iter_mut().filter(|(_, value)| matches!(value, Raw::List(_))) {
        if is_journal_field(text, name) {
            *value = journal_text(std::mem::take(value));
        }
    }
    Some(members)
}
