//! From a block of records to events: one module for each text format's syntax.

pub mod clf;
pub mod csv;
pub mod logfmt;
pub mod syslog;

use std::borrow::Cow;
use std::sync::Arc;

use cep_core::internal::{Decoded, Decoder, InputOptions, Raw, Record, Schema, Target, Year};
use nom::branch::alt;
use nom::bytes::complete::is_not;
use nom::character::complete::{anychar, char};
use nom::combinator::{opt, recognize};
use nom::multi::many0_count;
use nom::sequence::preceded;
use nom::{IResult, Parser as _};

use crate::Format;
use crate::input::{Block, Body, Input, RECORD_BYTES, Span, Text};
use csv::Header;

/// Reads one input's blocks.
pub struct Parser {
    pub decoder: Decoder,
    format: Format,
    /// Where the fields lead that the format always has.
    fields: Vec<Target>,
    /// Whether reading a time takes the one before it.
    pub leans_on_previous: bool,
    schema: Arc<Schema>,
    /// The input as it was given, and what the last block said to read it as instead.
    input: Input,
    read_as: Option<Arc<Input>>,
}

impl Parser {
    pub fn new(input: &Input, schema: &Arc<Schema>) -> Parser {
        let year = year_of(input, schema.lacks_years());
        let fields: &[&str] = match input.format {
            Format::Syslog => &syslog::FIELDS,
            Format::Clf => &clf::FIELDS,
            _ => &["message"],
        };
        Parser {
            decoder: Decoder::new(schema, &InputOptions { year, ..input.options.clone() }),
            format: input.format,
            fields: fields.iter().map(|name| schema.find(name)).collect(),
            leans_on_previous: !matches!(year, Year::Required) || input.options.zone.to_fixed_offset().is_err(),
            schema: Arc::clone(schema),
            input: input.clone(),
            read_as: None,
        }
    }

    /// Takes on the format, type and zone that an archived source had when this block came.
    pub fn adapt_to(&mut self, block: &Block) {
        let Body::Text(Text { read_as, .. }) = &block.body else { return };
        if read_as.as_ref().map(Arc::as_ptr) != self.read_as.as_ref().map(Arc::as_ptr) {
            let mut next = Parser::new(read_as.as_deref().unwrap_or(&self.input), &self.schema);
            next.decoder.set_previous_time(self.decoder.previous_time());
            *self = Parser { input: self.input.clone(), read_as: read_as.clone(), ..next };
        }
    }

    pub fn parse(&mut self, block: &Block) -> Decoded {
        self.adapt_to(block);
        self.decoder.set_arrival(block.arrival);
        match &block.body {
            Body::Rows(batch, _) => self.decoder.take_arrow(batch),
            Body::Broken(_, reason) => self.decoder.reject(reason.clone()),
            Body::Text(text) => self.take_all(&text.bytes, &text.records, text.header.as_deref()),
        }
        self.decoder.finish()
    }

    pub fn take_all(&mut self, text: &[u8], records: &[Span], header: Option<&Header>) {
        let mut record = self.decoder.record();
        header.inspect(|header| self.decoder.set_decimal_mark(header.decimal_mark));
        // Checking the whole block is far quicker than checking each record.
        let whole = str::from_utf8(text).ok();
        for span in records {
            let bytes = &text[span.bytes.clone()];
            match whole.and_then(|whole| whole.get(span.bytes.clone())).or_else(|| str::from_utf8(bytes).ok()) {
                _ if span.too_long => self.decoder.reject(format!("it is longer than {} MiB", RECORD_BYTES >> 20)),
                Some(line) => self.take(line, header, &mut record),
                None => {
                    self.decoder
                        .report_value("it has bytes that are not UTF-8, read as \u{fffd}: save it as UTF-8".into());
                    self.take(&String::from_utf8_lossy(bytes), header, &mut self.decoder.record());
                }
            }
        }
    }

    #[inline]
    fn take<'a>(&mut self, line: &'a str, header: Option<&Header>, record: &mut Record<'a>) {
        // Files that were joined end to end have a byte order mark in the middle.
        let line = line.strip_prefix('\u{feff}').unwrap_or(line);
        let mut set_all = |values: &mut [Raw<'a>]| {
            self.fields.iter().zip(values).for_each(|(target, value)| record.set(target, std::mem::take(value)));
        };
        let outcome = match (self.format, header) {
            (Format::Jsonl, _) => return self.decoder.take_json(line, record),
            (_, Some(header)) => header.read(line, record),
            (Format::Logfmt, _) => logfmt::read(line, &mut self.decoder, record),
            (Format::Syslog, _) => syslog::read(line).map(|mut values| set_all(&mut values)).map(|()| None),
            (Format::Clf, _) => clf::read(line).map(|(mut values, flaw)| {
                set_all(&mut values);
                flaw
            }),
            _ => {
                set_all(&mut [line.into()]);
                Ok(None)
            }
        };
        match outcome {
            Ok(flaw) => {
                flaw.inspect(|flaw| self.decoder.report_value(flaw.to_string()));
                self.decoder.take(record);
            }
            Err(reason) => {
                record.clear();
                self.decoder.reject(reason.into());
            }
        }
    }
}

/// Where the input's times get a year that they lack.
pub fn year_of(input: &Input, layout_lacks_it: bool) -> Year {
    match input.options.year {
        Year::Required if layout_lacks_it || matches!(input.format, Format::Syslog | Format::Lines) => Year::Recent,
        given => given,
    }
}

/// Something wrong with a record that can still be read.
type Flaw = Option<&'static str>;

const UNCLOSED_QUOTE: &str = "it has a quote that is never closed";

/// Text in double quotes with backslash escapes, as written, and whether the closing quote is there.
fn quoted(input: &str) -> IResult<&str, (&str, bool)> {
    let inside = recognize(many0_count(alt((is_not("\"\\"), recognize((char('\\'), anychar))))));
    preceded(char('"'), (inside, opt(char('"')).map(|quote| quote.is_some()))).parse(input)
}

/// Undoes the escapes that log writers share. Any other stays as it is.
fn unescape(text: &str) -> Cow<'_, str> {
    if !text.contains('\\') {
        return text.into();
    }
    let piece =
        |piece: &str| piece.replace("\\\"", "\"").replace("\\n", "\n").replace("\\t", "\t").replace("\\r", "\r");
    text.split("\\\\").map(piece).collect::<Vec<_>>().join("\\").into()
}

/// A dash stands for no value.
fn unless_dash(text: &str) -> Raw<'_> {
    if text == "-" { Raw::Missing } else { text.into() }
}
