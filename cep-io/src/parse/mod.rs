//! From a block of records to events: one module for each text format's syntax.
//!
//! A format gives a record's names and values to some [`Fields`]: the decoder's slots in a run, or a plain list
//! where nothing is declared yet.

pub mod auditd;
mod block;
pub mod cef;
pub mod clf;
pub mod cri;
pub mod csv;
mod envelope;
mod header;
pub mod logfmt;
mod parser;
pub mod syslog;
pub mod w3c;
pub mod zeek;

use std::borrow::Cow;

use cep_core::decode::{Raw, text_of, whole_json};
use nom::branch::alt;
use nom::bytes::complete::is_not;
use nom::character::complete::{anychar, char};
use nom::combinator::{opt, recognize};
use nom::multi::many0_count;
use nom::sequence::preceded;
use nom::{IResult, Parser as _};

use crate::Format;
pub use block::{Block, Body, RECORD_BYTES, SAMPLE_BYTES, Span, Text};
pub use envelope::Envelope;
pub use header::{Dialect, Header, StoredHeader};
pub use parser::{Parser, ReadAs, year_of};

/// Is given the fields of one record.
pub trait Fields<'a> {
    /// Of two with one name, the last counts.
    fn set(&mut self, name: &str, value: Raw<'a>);

    /// A second name for a value that has been given.
    fn set_alias(&mut self, _name: &str, _value: Raw<'a>) {}

    /// The record counts so many times.
    fn repeat(&mut self, _times: u32) {}
}

/// A record's names and values.
pub type Members<'a> = Vec<(Cow<'a, str>, Raw<'a>)>;

impl<'a> Fields<'a> for Members<'a> {
    fn set(&mut self, name: &str, value: Raw<'a>) {
        self.push((name.to_owned().into(), value));
    }
}

/// Something wrong with a record that can still be read.
type Flaw = Option<&'static str>;
/// A record's flaw, or why it cannot be read.
pub type Outcome = Result<Flaw, &'static str>;

const CUT_SHORT: &str = "the line is cut short, and its last fields are null";
const UNCLOSED_QUOTE: &str = "it has a quote that is never closed";

/// Reads one record of a text.
pub fn read<'a>(format: Format, line: &'a str, header: Option<&Header>, fields: &mut dyn Fields<'a>) -> Outcome {
    match (format, header) {
        (_, Some(header)) => header.read(line, fields),
        (Format::Csv, None) => Err("no header comes before it"),
        (Format::Zeek, None) => Err("no #fields line comes before it"),
        (Format::W3c, None) => Err("no #Fields: line comes before it"),
        (Format::Syslog, _) => syslog::read(line, fields),
        (Format::Cef | Format::Leef, _) => cef::read(line, fields),
        (Format::Clf, _) => clf::read(line, fields),
        (Format::Logfmt, _) => logfmt::read(line, fields),
        (Format::Auditd, _) => auditd::read(line, fields),
        (Format::Cri, _) => cri::read(line, fields),
        (Format::Lines, _) => {
            fields.set("message", line.into());
            Ok(None)
        }
        (Format::Jsonl | Format::Evtx | Format::Parquet, _) => {
            whole_json(line).ok_or(NO_OBJECT)?.into_iter().for_each(|(name, value)| fields.set(&name, value));
            Ok(None)
        }
    }
}

/// One record with all its fields.
pub fn members<'a>(format: Format, line: &'a str, header: Option<&Header>) -> Result<Members<'a>, &'static str> {
    let (line, mut members) = (without_mark(line), Members::new());
    match format {
        Format::Jsonl | Format::Evtx => whole_json(line).ok_or(NO_OBJECT),
        _ => read(format, line, header, &mut members).map(|_| members),
    }
}

const NO_OBJECT: &str = "it is not a JSON object";

/// Files that were joined end to end have a byte order mark in the middle.
#[inline]
fn without_mark(line: &str) -> &str {
    line.strip_prefix('\u{feff}').unwrap_or(line)
}

/// Text in double quotes with backslash escapes, as written, and whether the closing quote is there.
fn quoted(input: &str) -> IResult<&str, (&str, bool)> {
    let inside = recognize(many0_count(alt((is_not("\"\\"), recognize((char('\\'), anychar))))));
    preceded(char('"'), (inside, opt(char('"')).map(|quote| quote.is_some()))).parse(input)
}

/// Undoes the backslash escapes whose second characters are `known`; `x` stands for `\xHH`. Any other stays as it is.
fn unescape<'t>(text: &'t str, known: &str) -> Cow<'t, str> {
    if !text.contains('\\') {
        return text.into();
    }
    let (mut rest, mut bytes) = (text.as_bytes(), Vec::with_capacity(text.len()));
    while let [first, after @ ..] = rest {
        let (byte, length) = match (first, after) {
            (b'\\', [second, ..]) if !known.as_bytes().contains(second) => (b'\\', 1),
            (b'\\', [b'x', digits @ ..]) => {
                digits.first_chunk().and_then(hex_byte).map_or((b'\\', 1), |byte| (byte, 4))
            }
            (b'\\', [b'n', ..]) => (b'\n', 2),
            (b'\\', [b'r', ..]) => (b'\r', 2),
            (b'\\', [b't', ..]) => (b'\t', 2),
            (b'\\', [itself, ..]) => (*itself, 2),
            _ => (*first, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
    text_of(&bytes).into_owned().into()
}

fn hex_byte(digits: &[u8; 2]) -> Option<u8> {
    let [high, low] = digits.map(|digit| char::from(digit).to_digit(16));
    Some((high? << 4 | low?) as u8)
}

/// A dash stands for no value.
fn unless_dash(text: &str) -> Raw<'_> {
    if text == "-" { Raw::Missing } else { text.into() }
}
