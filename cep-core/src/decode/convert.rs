//! From a raw value to one of its declared type.

use std::net::IpAddr;

use cep_lang::plan::TimeLayout;
use cep_lang::{Nanos, SECOND, Type, Value, parse_duration, parse_hex};

use super::number::{self, DecimalMark};
use super::record::Raw;
use super::time::{OUT_OF_RANGE, TimeReader, epoch_unit};
use crate::eval::to_int;

/// What is wrong with a value, worded to follow it: `"n/a" is not a number`.
type Reason = &'static str;

pub struct Converter {
    pub times: TimeReader,
    pub mark: DecimalMark,
}

impl Converter {
    #[inline]
    pub fn convert(&self, raw: &Raw, ty: &Type, layout: &TimeLayout) -> Result<Value, Reason> {
        match (raw, ty) {
            (Raw::Missing | Raw::Undated, _) => Ok(Value::Null),
            (Raw::Bool(truth), Type::Bool) => Ok(Value::Bool(*truth)),
            (Raw::Int(number), Type::Int) => Ok(Value::Int(*number)),
            (Raw::Int(number), Type::Float) => Ok(Value::Float(*number as f64)),
            (Raw::Float(number), Type::Float) => Ok(Value::float(*number)),
            (Raw::Time(time), Type::Time) => Ok(Value::Time(*time)),
            (Raw::Duration(span), Type::Duration) => Ok(Value::Duration(*span)),
            (Raw::Int(number), Type::Time) if *layout == TimeLayout::Detect => {
                number.checked_mul(epoch_unit(number.unsigned_abs())).map(Value::Time).ok_or(OUT_OF_RANGE)
            }
            _ => self.convert_across(raw, ty, layout),
        }
    }

    /// What is not already of its type goes through its text.
    fn convert_across(&self, raw: &Raw, ty: &Type, layout: &TimeLayout) -> Result<Value, Reason> {
        match (raw, ty) {
            (Raw::Text(text), Type::String) => Ok(Value::String(text.as_ref().into())),
            (Raw::Text(text), _) if is_blank(text) && (*ty.item() != Type::String || text.trim() != "-") => {
                Ok(Value::Null)
            }
            (Raw::List(items), Type::List(item)) => {
                items.iter().map(|raw| self.convert(raw, item, layout)).collect::<Result<_, _>>().map(Value::List)
            }
            (Raw::Text(text), Type::List(_)) if let Some(list @ Raw::List(_)) = super::json_value::nested_in(text) => {
                self.convert(&list, ty, layout)
            }
            (_, Type::List(item)) => Ok(Value::List([self.convert(raw, item, layout)?].into())),
            (Raw::Text(text), _) => self.parse(text.trim(), ty, layout, self.mark),
            (Raw::Coded(_, name), Type::String) => Ok(Value::String((*name).into())),
            (_, Type::String) if raw.is_nested() => {
                Ok(Value::String(serde_json::to_string(raw).unwrap_or_default().into()))
            }
            // As PHP writes an object without members, and as a path through an empty list ends.
            (Raw::List(items), _) if items.is_empty() => Ok(Value::Null),
            (Raw::List(_), _) => Err("is a list: declare the field as one, as in [string]"),
            (Raw::Object | Raw::Members(_), _) => Err("is an object: declare its members, as in user.name"),
            (Raw::Junk(_), _) => Err("cannot be read"),
            (Raw::Float(number), Type::Int) if (2_f64.powi(53)..2_f64.powi(63)).contains(&number.abs()) => {
                Err("may have been rounded: write an int of this size without a point or an exponent")
            }
            _ => self.parse(&raw.to_text(), ty, layout, DecimalMark::Point),
        }
    }

    /// For `when`, which does not know whether a field is a list and has nobody to complain to.
    pub fn convert_quietly(&self, raw: &Raw, ty: &Type, layout: &TimeLayout) -> Value {
        match raw {
            Raw::List(items) => {
                Value::List(items.iter().map(|raw| self.convert_quietly(raw, ty.item(), layout)).collect())
            }
            Raw::Members(_) if *ty == Type::String => self.convert(raw, ty, layout).unwrap_or_default(),
            Raw::Object | Raw::Members(_) => Value::Object([].into()),
            _ => self.convert(raw, ty, layout).unwrap_or_default(),
        }
    }

    fn parse(&self, text: &str, ty: &Type, layout: &TimeLayout, mark: DecimalMark) -> Result<Value, Reason> {
        let number = || number::plain(text, mark);
        let is_among = |words: [&str; 6]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
        match (ty, layout) {
            (Type::Bool, _) if is_among(["true", "1", "yes", "on", "t", "y"]) => Ok(Value::Bool(true)),
            (Type::Bool, _) if is_among(["false", "0", "no", "off", "f", "n"]) => Ok(Value::Bool(false)),
            (Type::Bool, _) => Err("is not true or false"),
            (Type::Int, _) => text.parse().or_else(|_| whole(text, mark)).map(Value::Int),
            (Type::Float, _) => {
                number()?.parse().ok().filter(|number: &f64| number.is_finite()).map(Value::float).ok_or("is too large")
            }
            (Type::Ip, _) => {
                address(text).map(|address| Value::Ip(address.to_canonical())).ok_or("is not an IP address")
            }
            (Type::Time, TimeLayout::Format(layout)) => self.times.in_layout(layout, text).map(Value::Time),
            (Type::Time, TimeLayout::Unit(unit)) => {
                number::scaled(&number()?, *unit).map(Value::Time).ok_or(OUT_OF_RANGE)
            }
            (Type::Time, TimeLayout::Detect) if text.contains(':') => self.times.detect(text).map(Value::Time),
            // Thousands are not set apart in a count since the epoch, and `31.01.2025` is no number.
            (Type::Time, TimeLayout::Detect) => match text.replacen(',', ".", 1).parse::<f64>() {
                Ok(count) if count.is_finite() => {
                    number::scaled(&text.replacen(',', ".", 1), epoch_unit(count.abs() as u64)).ok_or(OUT_OF_RANGE)
                }
                _ => self.times.detect(text),
            }
            .map(Value::Time),
            (Type::Duration, _) => {
                let unit = if let TimeLayout::Unit(unit) = layout { *unit } else { SECOND };
                number()
                    .map_or_else(|_| spelled_duration(text), |number| number::scaled(&number, unit))
                    .map(Value::Duration)
                    .ok_or("is not a duration")
            }
            _ => Ok(Value::String(text.into())),
        }
    }
}

/// Whether a text stands for no value, in any type but `string`.
pub fn is_blank(text: &str) -> bool {
    matches!(text.trim(), "" | "-") || text.trim().eq_ignore_ascii_case("null")
}

/// One of version 6 may stand in brackets, and name its interface: `fe80::1%4`.
fn address(text: &str) -> Option<IpAddr> {
    text.parse().ok().or_else(|| {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        bare.split('%').next()?.parse().ok().map(IpAddr::V6)
    })
}

fn whole(text: &str, mark: DecimalMark) -> Result<i64, Reason> {
    if let Some(number) = parse_hex(text) {
        return Ok(number);
    }
    let text = number::plain(text, mark)?;
    match text.parse::<f64>() {
        Ok(number) if number.fract() == 0.0 => {
            to_int(number).and(number::scaled(&text, 1)).ok_or("is too large for an int")
        }
        _ => Err("is not a whole number"),
    }
}

/// `1h30m`, `01:30:00` or `PT1H30M`.
fn spelled_duration(text: &str) -> Option<Nanos> {
    parse_duration(text).or_else(|| text.parse::<jiff::SignedDuration>().ok()?.as_nanos().try_into().ok())
}

impl Raw<'_> {
    /// Whether it is more than a plain value or a list of such.
    fn is_nested(&self) -> bool {
        let is_whole = |item: &Raw| matches!(item, Raw::Members(_) | Raw::List(_));
        matches!(self, Raw::Members(_)) || matches!(self, Raw::List(items) if items.iter().any(is_whole))
    }

    /// A plain value as text.
    pub fn to_text(&self) -> String {
        match self {
            Raw::Missing | Raw::Undated => "null".into(),
            Raw::Bool(truth) => truth.to_string(),
            Raw::Int(number) | Raw::Coded(number, _) => number.to_string(),
            Raw::Float(number) => format!("{number:?}"),
            Raw::Text(text) => text.to_string(),
            Raw::Time(time) => Value::Time(*time).to_string(),
            Raw::Duration(span) => Value::Duration(*span).to_string(),
            Raw::List(items) => format!("[{}]", items.iter().map(Raw::shown).collect::<Vec<_>>().join(", ")),
            Raw::Object | Raw::Members(_) => "{…}".into(),
            Raw::Decimal(text) | Raw::Junk(text) => text.clone(),
        }
    }

    /// The value for a message: short, and with nothing in it that a terminal would obey.
    pub(super) fn shown(&self) -> String {
        const LONGEST: usize = 60;
        let text = self.to_text();
        let mut short: String = text.chars().take(LONGEST).collect();
        short.extend((short.len() < text.len()).then_some('…'));
        if matches!(self, Raw::Text(_)) { format!("{short:?}") } else { short.replace(char::is_control, " ") }
    }
}
