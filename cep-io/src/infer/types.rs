//! The narrowest type that a field's values all have. The decoder's own conversions have the last word.

use cep_core::decode::{DecimalMark, InputOptions, Probe, Raw};
use cep_lang::plan::TimeLayout;
use cep_lang::{Nanos, Text, Type};

use super::names::shown;
use crate::Format;
use crate::input::now;
use crate::parse::year_of;

/// The narrowest first. `123.123.123.123` would pass for a number with points between its thousands.
const TYPES: [Type; 5] = [Type::Bool, Type::Ip, Type::Int, Type::Float, Type::Duration];
/// A type is no longer tried once it has failed on so many more values than it has read.
const PATIENCE: usize = 20;

/// How an input's values are read.
pub struct Judge {
    format: Format,
    options: InputOptions,
    now: Nanos,
    pub mark: DecimalMark,
    pub is_for_table: bool,
    /// The paths of two fields that seem to make a time together.
    pub date_and_clock: Option<[Text; 2]>,
}

impl Judge {
    pub fn new(format: Format, options: &InputOptions, is_for_table: bool) -> Judge {
        Judge {
            format,
            options: options.clone(),
            now: now(),
            mark: DecimalMark::Unknown,
            is_for_table,
            date_and_clock: None,
        }
    }

    pub fn probe(&self, ty: Type, layout: TimeLayout) -> Probe {
        // A declared layout may leave out the year in any format.
        let year = year_of(self.format, &self.options, matches!(layout, TimeLayout::Format(_)));
        Probe::new(&InputOptions { year, ..self.options.clone() }, self.mark, self.now, ty, layout)
    }

    /// The decoder takes `1` for a bool and `007` for an int. Here that would be a wrong guess.
    fn looks_like(&self, value: &Raw, ty: &Type) -> bool {
        let text = match (value, ty) {
            (Raw::Text(text), _) => text.trim(),
            (Raw::Bool(_), Type::Bool) | (Raw::Duration(_), Type::Duration) => return true,
            (Raw::Int(_), Type::Int | Type::Float) | (Raw::Float(_) | Raw::Decimal(_), Type::Float) => return true,
            _ => return false,
        };
        let is_code = || {
            matches!(text.strip_prefix('-').unwrap_or(text).as_bytes(), [b'0', b'0'..=b'9', ..])
                || text.len() > 18 && text.bytes().all(|byte| byte.is_ascii_digit()) && text.parse::<i64>().is_err()
                || text.starts_with('+') && text.len() > 7 && !text.contains(['.', ','])
        };
        let fraction_mark = if self.mark == DecimalMark::Comma { ',' } else { '.' };
        match ty {
            Type::Bool => ["true", "false", "yes", "no"].iter().any(|word| word.eq_ignore_ascii_case(text)),
            Type::Int => !is_code() && !text.contains(fraction_mark),
            Type::Float => !is_code(),
            Type::Ip => text.contains(['.', ':']),
            Type::Duration => text.ends_with(char::is_alphabetic),
            _ => true,
        }
    }
}

/// The types that one field's values may still have.
#[derive(Default)]
pub struct TypeCandidates {
    pub count: usize,
    has_other_than_text: bool,
    candidates: Vec<Candidate>,
}

struct Candidate {
    ty: Type,
    probe: Probe,
    /// How many values did not fit, and the first of them.
    odd: usize,
    first_odd: String,
}

impl TypeCandidates {
    pub fn add(&mut self, value: &Raw, judge: &Judge) {
        if self.count == 0 {
            let candidate = |ty: Type| Candidate {
                probe: judge.probe(ty.clone(), TimeLayout::Detect),
                ty,
                odd: 0,
                first_odd: String::new(),
            };
            self.candidates = TYPES.map(candidate).into();
        }
        self.count += 1;
        self.has_other_than_text |= !matches!(value, Raw::Text(_));
        self.candidates.retain_mut(|Candidate { ty, probe, odd, first_odd }| {
            if !judge.looks_like(value, ty) || probe.read(value).is_err() {
                *odd += 1;
                if *odd == 1 {
                    *first_odd = shown(&value.to_text());
                }
            }
            2 * *odd <= self.count + PATIENCE
        });
    }

    /// The type, with a note if there was little to go on, or a few values forced it to be text.
    pub fn narrowest(&self, judge: &Judge) -> (Type, Option<String>) {
        if self.count == 0 {
            return (Type::String, Some("empty in the sample".into()));
        }
        // Where a format has numbers and bools of its own, `"12"` is meant as text.
        let text_is_meant =
            matches!(judge.format, Format::Jsonl | Format::Parquet | Format::Evtx) && !self.has_other_than_text;
        let possible =
            || self.candidates.iter().filter(|it| !text_is_meant || matches!(it.ty, Type::Ip | Type::Duration));
        let note = || {
            possible()
                .find(|it| it.odd <= self.count / 10)
                .map(|it| format!("{}, but for values such as {}", it.ty, it.first_odd))
        };
        possible().find(|it| it.odd == 0).map_or_else(|| (Type::String, note()), |it| (it.ty.clone(), None))
    }
}
