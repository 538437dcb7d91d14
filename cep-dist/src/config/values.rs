//! Amounts, durations, sizes, zones, formats and encodings, as a config or a flag spells them.

use bytesize::ByteSize;
use cep_io::{Encoding, Format, zone};
use cep_lang::{Nanos, parse_duration};
use jiff::tz::TimeZone;
use serde::Deserialize;

/// Reads a duration such as `30s`.
pub fn duration(text: &str) -> Result<Nanos, &'static str> {
    parse_duration(text)
        .or((text == "0").then_some(0))
        .ok_or("write a number with a unit, such as 500ms, 30s, 5m or 2h")
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub struct Amount(pub f64);

impl TryFrom<f64> for Amount {
    type Error = &'static str;
    fn try_from(number: f64) -> Result<Self, Self::Error> {
        (0.0..=1e9).contains(&number).then_some(Amount(number)).ok_or("write a number from 0 to a billion")
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Duration(pub Nanos);

impl TryFrom<toml::Value> for Duration {
    type Error = &'static str;
    fn try_from(written: toml::Value) -> Result<Self, Self::Error> {
        written.as_str().map_or(Err("write it in quotes and with a unit, such as \"30s\""), duration).map(Duration)
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Size(pub u64);

impl TryFrom<String> for Size {
    type Error = &'static str;
    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
            .ok()
            .map(|size: ByteSize| Size(size.as_u64()))
            .filter(|size| size.0 > 0)
            .ok_or("write a size such as \"500kB\" or \"2GiB\"")
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Zone(pub TimeZone);

impl TryFrom<String> for Zone {
    type Error = &'static str;
    fn try_from(text: String) -> Result<Self, Self::Error> {
        zone(&text).map(Zone)
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct NamedFormat(pub Format);

impl TryFrom<String> for NamedFormat {
    type Error = String;
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let unknown = || format!("the formats are {}", Format::NAMED.map(|(name, _)| name).join(", "));
        Format::named(&text).map(NamedFormat).ok_or_else(unknown)
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct NamedEncoding(pub &'static Encoding);

impl TryFrom<String> for NamedEncoding {
    type Error = &'static str;
    fn try_from(text: String) -> Result<Self, Self::Error> {
        cep_io::encoding(&text).map(NamedEncoding)
    }
}
