//! Records in a form that can be stored, and read later under any rules.

use std::io::{self, Cursor, Read};
use std::sync::Arc;

use bytes::Bytes;
use cep_core::internal::{DecimalMark, Decoded, InputOptions, Schema, row_text};
use cep_lang::Nanos;
use serde::{Deserialize, Serialize};

use super::frame::Framer;
use super::{Bodies, Body, Input, Span, as_utf8, parquet, unpacked};
use crate::Format;
use crate::parse::Parser;
use crate::parse::csv::Header;

/// Some records as they were written.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Records {
    pub(crate) bytes: Bytes,
    pub(crate) spans: Vec<Span>,
    /// For CSV: the header's row, its delimiter, and the decimal mark.
    pub(crate) header: Option<(Vec<u8>, u8, DecimalMark)>,
}

impl Records {
    /// Those of a whole text or Parquet file, which may be packed. Past `limit` bytes or `most` records it fails
    /// with [`io::ErrorKind::FileTooLarge`].
    pub fn of_document(
        bytes: Bytes,
        format: Format,
        schema: &Arc<Schema>,
        limit: usize,
        most: usize,
    ) -> io::Result<Vec<Records>> {
        let mut source = unpacked(Cursor::new(bytes))?.take(limit as u64 + 1);
        let mut whole = Vec::new();
        source.read_to_end(&mut whole)?;
        let (mut all, mut size, mut count) = (Vec::new(), whole.len(), 0);
        let mut bodies: Box<dyn Bodies> = match format {
            _ if size > limit => return Err(io::ErrorKind::FileTooLarge.into()),
            Format::Parquet => parquet::rows(Bytes::from(whole), schema, &Arc::default())?,
            _ => Box::new(Framer::new(as_utf8(Cursor::new(whole)), format, schema, &Arc::default())),
        };
        while let Some(body) = bodies.next_body()? {
            let records = all.push_mut(Records::of_body(body)?);
            size += if format == Format::Parquet { records.size() } else { 0 };
            count += records.count();
            if size > limit || count > most {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
        }
        Ok(all)
    }

    /// One for each text, whatever is in it.
    pub fn of_texts(texts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Records {
        let (mut bytes, mut spans) = (Vec::new(), Vec::new());
        for (text, line) in texts.into_iter().zip(1..) {
            let start = bytes.len();
            bytes.extend_from_slice(text.as_ref());
            spans.push(Span { line, bytes: start..bytes.len(), too_long: bytes.len() - start > super::RECORD_BYTES });
        }
        Records { bytes: bytes.into(), spans, header: None }
    }

    /// Rows of Parquet become JSON.
    pub(crate) fn of_body(body: Body) -> io::Result<Records> {
        match body {
            Body::Text(text) => Ok(Records {
                header: text.header.map(|header| (header.written.clone(), header.delimiter, header.decimal_mark)),
                bytes: text.bytes.into(),
                spans: text.records,
            }),
            Body::Rows(rows, _) => Ok(Records::of_texts((0..rows.num_rows()).map(|row| row_text(&rows, row)))),
            Body::Broken(_, reason) => Err(io::Error::other(reason)),
        }
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.spans.len()
    }

    /// Their bytes.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The memory that they take.
    pub fn weight(&self) -> usize {
        self.bytes.len() + size_of_val(&self.spans[..])
    }

    /// The line of one of them, from 1.
    pub fn line(&self, record: usize) -> u64 {
        self.spans[record].line
    }

    /// One of them as it was written.
    pub fn text(&self, record: usize) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes[self.spans[record].bytes.clone()])
    }
}

/// Turns one source's [`Records`] into events.
pub struct RecordReader(Parser);

impl RecordReader {
    /// A reader for a source of this format.
    pub fn new(format: Format, options: &InputOptions, schema: &Arc<Schema>) -> RecordReader {
        let format = if format == Format::Parquet { Format::Jsonl } else { format };
        RecordReader(Parser::new(&Input { path: None, format, options: options.clone() }, schema))
    }

    /// `previous` is the time of the event before, from which the next may take its year; it becomes that of
    /// the last one here. Events dated after `latest` are rejected.
    pub fn read(&mut self, records: &Records, arrival: Nanos, latest: Nanos, previous: &mut Option<Nanos>) -> Decoded {
        let parser = &mut self.0;
        parser.decoder.set_arrival(arrival);
        parser.decoder.set_latest(latest);
        parser.decoder.set_previous_time(*previous);
        let known =
            |(row, delimiter, mark): &(Vec<u8>, _, _)| Header::known(row, *delimiter, *mark, parser.decoder.schema());
        let header = records.header.as_ref().map(known);
        parser.take_all(&records.bytes, &records.spans, header.as_ref());
        *previous = parser.decoder.previous_time();
        parser.decoder.finish()
    }
}
