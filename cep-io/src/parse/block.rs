//! A block of whole records, as an input hands it to a parser.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use cep_core::decode::{row_texts, text_of};
use cep_lang::Nanos;

use super::{Envelope, Header, ReadAs};
use crate::Format;

/// The longest line, CSV row or element of a JSON array.
pub const RECORD_BYTES: usize = 1 << 20;
/// How much of a record past the limit is kept, to know it by.
pub const SAMPLE_BYTES: usize = 1000;

/// Some of an input's records.
pub struct Block {
    pub body: Body,
    pub arrival: Nanos,
}

pub enum Body {
    Text(Text),
    /// Rows, and how many came before them.
    Rows(RecordBatch, u64),
    /// Some of the input cannot be read, from this line on. It counts as one rejected record.
    Broken(u64, io::Error),
}

impl Body {
    /// The same, with all its records in one envelope. Rows become JSON, as they do in a service.
    pub fn within(self, envelope: Envelope) -> Body {
        let mut text = match self {
            Body::Text(text) => text,
            Body::Rows(rows, before) => {
                let mut text = Text { format: Some(Format::Jsonl), ..Text::default() };
                row_texts(&rows).zip(before + 1..).for_each(|(row, line)| text.push(line, row.as_bytes(), false));
                text
            }
            Body::Broken(..) => return self,
        };
        text.records.iter_mut().for_each(|span| span.envelope = 1);
        Body::Text(Text { envelopes: vec![envelope], ..text })
    }
}

#[derive(Default)]
pub struct Text {
    pub bytes: Vec<u8>,
    pub records: Vec<Span>,
    pub envelopes: Vec<Envelope>,
    /// Its format, if that was found and not given.
    pub format: Option<Format>,
    /// Whether a record of several lines was joined from what could also be read line by line.
    pub is_joined: bool,
    /// For a table.
    pub header: Option<Arc<Header>>,
    /// How many lines with something in them were passed over, above that header.
    pub title_lines: usize,
    /// When it first came, if it is from an archive.
    pub arrival: Option<Nanos>,
    /// How to read it, if the archived source has changed since the input's beginning.
    pub read_as: Option<Arc<ReadAs>>,
}

impl Text {
    /// Adds a record. `too_long` says that it is already cut.
    pub fn push(&mut self, line: u64, record: &[u8], too_long: bool) {
        let (start, too_long) = (self.bytes.len(), too_long || record.len() > RECORD_BYTES);
        self.bytes.extend(if too_long { &record[..record.len().min(SAMPLE_BYTES)] } else { record });
        self.records.push(Span { line, bytes: start..self.bytes.len(), too_long, envelope: 0 });
    }
}

/// Where one record is.
#[derive(Clone)]
pub struct Span {
    /// Its first line in the input.
    pub line: u64,
    /// Its bytes in the block.
    pub bytes: Range<usize>,
    /// It is past the limit, and `bytes` is only how it begins.
    pub too_long: bool,
    /// Which of the block's envelopes it has, from 1, or else 0.
    pub envelope: u32,
}

impl Span {
    /// Its envelope among its block's.
    pub fn envelope_in<'e>(&self, envelopes: &'e [Envelope]) -> Option<&'e Envelope> {
        envelopes.get((self.envelope as usize).wrapping_sub(1))
    }
}

impl Block {
    /// The line or row of one of its records, from 1.
    pub fn line(&self, record: usize) -> u64 {
        match &self.body {
            Body::Text(text) => text.records[record].line,
            Body::Rows(_, before) => before + record as u64 + 1,
            Body::Broken(line, _) => *line,
        }
    }

    /// One of its records as it was written.
    pub fn text(&self, record: usize) -> String {
        match &self.body {
            Body::Text(text) => text_of(&text.bytes[text.records[record].bytes.clone()]).into(),
            Body::Rows(batch, _) => row_texts(&batch.slice(record, 1)).collect(),
            Body::Broken(..) => String::new(),
        }
    }

    /// The format of its records, given what its input was said to be.
    pub fn format(&self, said: Format) -> Format {
        match &self.body {
            Body::Text(text) => text.format.or(text.read_as.as_ref().map(|read_as| read_as.0)).unwrap_or(said),
            Body::Rows(..) => Format::Parquet,
            Body::Broken(..) => said,
        }
    }
}
