//! The functions of plain values. `None` is null.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use cep_lang::Value::{self, Bool, Duration, Float, Int, List, String as Str};
use cep_lang::plan::{CalendarPart, Function};
use jiff::tz::TimeZone;
use regex::Regex;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use super::{records, seconds, to_int};
use crate::text::text_of;
use crate::{limits, snapshot};

/// The mean radius of the Earth.
const EARTH_KM: f64 = 6371.0088;

pub fn call(function: Function, arguments: SmallVec<[Value; 4]>) -> Option<Value> {
    use Function as F;
    let mut given = arguments.iter().filter(|argument| !argument.is_null());
    Some(match (function, &arguments[..]) {
        (F::Lower, [Str(text)]) => Str(text.to_lowercase()),
        (F::Upper, [Str(text)]) => Str(text.to_uppercase()),
        (F::Trim, [Str(text)]) => Str(text.trim().into()),
        (F::Length, [Str(text)]) => Int(text.chars().count() as i64),
        (F::Length, [List(items)]) => Int(items.len() as i64),
        // No rule can write this. A window gives just the length of a list of which nothing else is asked.
        (F::Length, [Int(length)]) => Int(*length),
        (F::Contains, [Str(text), Str(part)]) => Bool(text.contains(part.as_str())),
        (F::StartsWith, [Str(text), Str(part)]) => Bool(text.starts_with(part.as_str())),
        (F::EndsWith, [Str(text), Str(part)]) => Bool(text.ends_with(part.as_str())),
        // Like `==`, so that a missing field can't satisfy an exclusion.
        (F::Contains | F::StartsWith | F::EndsWith, _) => Bool(false),
        (F::Substring, [Str(text), Int(from)]) => substring(text, *from, i64::MAX),
        (F::Substring, [Str(text), Int(from), Int(length)]) => substring(text, *from, *length),
        (F::Replace, [Str(text), Str(part), Str(_)]) if part.is_empty() => Str(text.clone()),
        (F::Replace, [Str(text), Str(part), Str(with)]) => joined(text.split(part.as_str()), with)?,
        (F::Split, [Str(text), Str(at)]) if at.is_empty() => {
            List(text.matches(|_| true).map(|part| Str(part.into())).collect())
        }
        (F::Split, [Str(text), Str(at)]) => List(text.split(at.as_str()).map(|part| Str(part.into())).collect()),
        (F::Join, [List(items), Str(with)]) => {
            joined(items.iter().filter(|item| !item.is_null()).map(Value::to_string), with)?
        }
        (F::Concat, _) => joined(given.map(Value::to_string), "")?,
        (F::Abs, [Int(number)]) => Int(number.checked_abs()?),
        (F::Abs, [Duration(span)]) => Duration(span.checked_abs()?),
        (F::Abs, [Float(number)]) => Value::float(number.abs()),
        (F::Round, [Float(number)]) => Int(to_int(number.round())?),
        (F::Round, [Float(number), Int(digits)]) => Value::float(round(*number, *digits)),
        (F::Floor, [Float(number)]) => Int(to_int(number.floor())?),
        (F::Ceil, [Float(number)]) => Int(to_int(number.ceil())?),
        (F::Sqrt, [Float(number)]) => Value::float(number.sqrt()),
        // The system's own versions of these differ in the last bit from one machine to the next.
        (F::Pow, [Float(base), Float(exponent)]) => Value::float(libm::pow(*base, *exponent)),
        (F::Exp, [Float(number)]) => Value::float(libm::exp(*number)),
        (F::Ln, [Float(number)]) => Value::float(libm::log(*number)),
        (F::Log10, [Float(number)]) => Value::float(libm::log10(*number)),
        (F::Distance, [Float(north), Float(east), Float(to_north), Float(to_east)]) => {
            distance([*north, *east], [*to_north, *to_east])
        }
        (F::Least, _) => given.min()?.clone(),
        (F::Greatest, _) => given.max()?.clone(),
        (F::Seconds, [Duration(span)]) => Value::float(seconds(*span)),
        (F::ToInt, [Int(number)]) => Int(*number),
        (F::ToInt, [Str(text)]) if text.trim().parse::<i64>().is_ok() => Int(text.trim().parse().ok()?),
        (F::ToInt, [value]) => Int(to_int(to_float(value).as_float()?)?),
        (F::ToFloat, [value]) => to_float(value),
        (F::ToString, [_]) => Str(given.next()?.to_string().into()),
        (F::ToIp, [Str(text)]) => Value::Ip(text.trim().parse::<std::net::IpAddr>().ok()?.to_canonical()),
        (F::FromBase64, [Str(text)]) => decoded(&from_base64(text)?),
        (F::FromHex, [Str(text)]) => decoded(&from_hex(text)?),
        (F::FromUrl, [Str(text)]) => decoded(&Vec::from_iter(percent_encoding::percent_decode_str(text))),
        (F::Entropy, [Str(text)]) => Value::float(entropy(text)),
        (F::BitAnd, [Int(bits), Int(mask)]) => Int(bits & mask),
        (F::HasBits, [Int(bits), Int(mask)]) => Bool(bits & mask == *mask),
        (F::HasBits, _) => Bool(false),
        (F::Network, [Value::Ip(address), Int(bits @ 0..)]) => {
            let length = (*bits).min(if address.is_ipv4() { 32 } else { 128 });
            Value::Ip(ipnet::IpNet::new(*address, length as u8).ok()?.network())
        }
        (F::Item, [list, Int(at)]) => {
            let items = list.items();
            items.get(usize::try_from(if *at < 0 { at + items.len() as i64 } else { *at }).ok()?)?.clone()
        }
        (F::Record, [Str(text)]) => records::object(text)?,
        (F::Leaves, [record]) => records::leaves(record),
        (F::Hash, [_]) => Int((xxh3_64(&snapshot::encode(given.next()?)) >> 1) as i64),
        (F::Coarse, [Float(number)]) => Value::float(coarse(*number)),
        (F::Coarse, [Int(number)]) => Int(coarse(*number as f64) as i64),
        (F::Coarse, [Duration(span)]) => Duration(coarse(*span as f64) as i64),
        _ => return None,
    })
}

/// In either alphabet, with or without padding and line breaks.
fn from_base64(text: &str) -> Option<Vec<u8>> {
    const LENIENT: GeneralPurposeConfig = GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent);
    const DECODER: GeneralPurpose = GeneralPurpose::new(&base64::alphabet::STANDARD, LENIENT);
    DECODER.decode(text.replace(char::is_whitespace, "").replace('-', "+").replace('_', "/")).ok()
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let digits = text.trim().trim_start_matches("0x").chars().map(|it| it.to_digit(16)).collect::<Option<Vec<_>>>()?;
    let (pairs, []) = digits.as_chunks() else { return None };
    Some(pairs.iter().map(|[high, low]| (high << 4 | low) as u8).collect())
}

/// PowerShell encodes its commands in UTF-16, in which most letters have a zero as their second byte.
fn decoded(bytes: &[u8]) -> Value {
    let (pairs, rest) = bytes.as_chunks::<2>();
    match rest.is_empty() && 2 * pairs.iter().filter(|[low, high]| *low != 0 && *high == 0).count() > pairs.len() {
        true => {
            Str(String::from_utf16_lossy(&Vec::from_iter(pairs.iter().map(|&pair| u16::from_le_bytes(pair)))).into())
        }
        false => Str(text_of(bytes).into()),
    }
}

/// Shannon's, in bits for each character.
fn entropy(text: &str) -> f64 {
    let mut letters = Vec::from_iter(text.chars());
    letters.sort_unstable();
    let shares = letters.chunk_by(char::eq).map(|same| same.len() as f64 / letters.len() as f64);
    shares.fold(0.0, |bits, share| bits - share * libm::log2(share))
}

/// The nearest number with eight significant bits.
fn coarse(number: f64) -> f64 {
    const DROPPED: u32 = f64::MANTISSA_DIGITS - 8;
    Some(f64::from_bits((number.to_bits() + (1 << (DROPPED - 1))) >> DROPPED << DROPPED))
        .filter(|it| it.is_finite())
        .unwrap_or(number)
}

fn to_float(value: &Value) -> Value {
    match value {
        Bool(truth) => Float(u8::from(*truth).into()),
        Str(text) => text.trim().parse().map_or(Value::Null, Value::float),
        List(items) => List(items.iter().map(to_float).collect()),
        other => other.as_float().map_or(Value::Null, Value::float),
    }
}

fn round(number: f64, digits: i64) -> f64 {
    // Only the positive powers of ten are exact, so they divide where a negative one would multiply.
    let scale = libm::pow(10.0, digits.unsigned_abs().min(308) as f64);
    match digits {
        ..0 => (number / scale).round() * scale,
        _ if (number * scale).abs() < 2_f64.powi(52) => (number * scale).round() / scale,
        _ => number,
    }
}

/// Counts characters from 0; a negative `from` counts from the end.
fn substring(text: &str, from: i64, length: i64) -> Value {
    let from = if from < 0 { (text.chars().count() as i64).saturating_add(from).max(0) } else { from };
    Str(text.chars().skip(from as usize).take(length.max(0) as usize).collect())
}

fn joined(parts: impl Iterator<Item = impl AsRef<str>>, with: &str) -> Option<Value> {
    let mut text = String::new();
    for (at, part) in parts.enumerate() {
        text.extend([if at == 0 { "" } else { with }, part.as_ref()]);
        if text.len() > limits::COMPUTED_TEXT_BYTES {
            return None;
        }
    }
    Some(Str(text.into()))
}

/// The haversine formula, in kilometres.
fn distance(from: [f64; 2], to: [f64; 2]) -> Value {
    let [north, east, to_north, to_east] = [from[0], from[1], to[0], to[1]].map(f64::to_radians);
    let haversine = |angle: f64| libm::sin(angle / 2.0) * libm::sin(angle / 2.0);
    let chord = haversine(to_north - north) + libm::cos(north) * libm::cos(to_north) * haversine(to_east - east);
    Value::float(2.0 * EARTH_KM * libm::asin(chord.clamp(0.0, 1.0).sqrt()))
}

/// The first group that took part, or the whole match if the regex has none.
pub fn extract(text: &Value, regex: &Regex) -> Option<Value> {
    let found = regex.captures(text.as_str()?)?;
    Some(Str(found.iter().skip(usize::from(found.len() > 1)).flatten().next()?.as_str().into()))
}

pub fn calendar(part: CalendarPart, time: &Value, zone: &TimeZone) -> Option<Value> {
    let Value::Time(time) = time else { return None };
    let local = zone.to_datetime(jiff::Timestamp::from_nanosecond((*time).into()).ok()?);
    Some(Int(match part {
        CalendarPart::Year => local.year().into(),
        CalendarPart::Month => local.month().into(),
        CalendarPart::Day => local.day().into(),
        CalendarPart::Week => local.iso_week_date().week().into(),
        CalendarPart::Weekday => local.weekday().to_monday_one_offset().into(),
        CalendarPart::Hour => local.hour().into(),
        CalendarPart::Minute => local.minute().into(),
    }))
}
