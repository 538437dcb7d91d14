//! Records in a form that can be stored, and read later under any rules.

use std::io::{self, Cursor, Read};
use std::sync::Arc;

use bytes::Bytes;
use cep_core::decode::{Decoded, InputOptions, Schema, TimeContext, row_texts, text_of};
use cep_lang::Nanos;
use rayon::prelude::*;

use super::open::{Opening, unpacked};
use super::{Body, Span};
use crate::parse::{Envelope, Header, Parser, StoredHeader};
use crate::{Format, Syntax};

/// Fewer bytes are read before another thread would have begun.
const WORTH_THREADS: usize = 128 << 10;

/// Some records as they were written.
#[derive(Clone, Default)]
pub struct Records {
    /// Their text.
    pub bytes: Bytes,
    /// Where each is in that.
    pub spans: Vec<Span>,
    /// How to read them.
    pub header: Option<StoredHeader>,
    /// Those that their spans name.
    pub envelopes: Vec<Envelope>,
}

impl Records {
    /// Those of a whole text or Parquet file, which may be packed. Past `limit` bytes or `most` records it fails
    /// with [`io::ErrorKind::FileTooLarge`].
    pub fn of_document(
        bytes: Bytes,
        syntax: Syntax,
        schema: &Arc<Schema>,
        limit: usize,
        most: usize,
    ) -> io::Result<Vec<Records>> {
        let mut source = unpacked(Cursor::new(bytes))?.take(limit as u64 + 1);
        let mut whole = Vec::new();
        source.read_to_end(&mut whole)?;
        let (mut all, mut size, mut count) = (Vec::new(), whole.len(), 0);
        if size > limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut bodies = Opening::new(syntax, schema).stream_unpacked(Box::new(Cursor::new(whole)))?;
        while let Some(body) = bodies.next_body()? {
            let records = all.push_mut(Records::of_body(body)?);
            size += if syntax.format.is_binary() { records.size() } else { 0 };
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
            let too_long = bytes.len() - start > super::RECORD_BYTES;
            spans.push(Span { line, bytes: start..bytes.len(), too_long, envelope: 0 });
        }
        Records { bytes: bytes.into(), spans, ..Records::default() }
    }

    /// Rows of Parquet become JSON.
    pub(crate) fn of_body(body: Body) -> io::Result<Records> {
        match body {
            Body::Text(text) => Ok(Records {
                header: Header::store(text.header.as_deref(), text.format),
                bytes: text.bytes.into(),
                spans: text.records,
                envelopes: text.envelopes,
            }),
            Body::Rows(rows, _) => Ok(Records::of_texts(row_texts(&rows))),
            Body::Broken(_, reason) => Err(reason),
        }
    }

    /// The same, all in one envelope.
    pub fn within(mut self, envelope: Envelope) -> Records {
        self.spans.iter_mut().for_each(|span| span.envelope = 1);
        Records { envelopes: vec![envelope], ..self }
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
        self.bytes.len() + size_of_val(&self.spans[..]) + self.header.as_ref().map_or(0, |(lines, ..)| lines.len())
    }

    /// The line of one of them, from 1.
    pub fn line(&self, record: usize) -> u64 {
        self.spans[record].line
    }

    /// One of them as it was written.
    pub fn text(&self, record: usize) -> std::borrow::Cow<'_, str> {
        text_of(&self.bytes[self.spans[record].bytes.clone()])
    }
}

/// Turns one source's [`Records`] into events.
pub struct RecordReader(Parser);

impl RecordReader {
    /// A reader for a source of this format.
    pub fn new(format: Format, options: &InputOptions, schema: &Arc<Schema>) -> RecordReader {
        let format = if format == Format::Parquet { Format::Jsonl } else { format };
        RecordReader(Parser::new(format, options, schema))
    }

    /// `previous` is the time of the event before, from which the next may take its year; it becomes that of
    /// the last one here. Events dated after `latest` are rejected.
    pub fn read(&mut self, records: &Records, arrival: Nanos, latest: Nanos, previous: &mut Option<Nanos>) -> Decoded {
        let header = self.prepare(records, arrival, latest, *previous);
        let decoded = self.0.parse_text(&records.bytes, (&records.spans, &records.envelopes), header.as_ref());
        *previous = self.0.decoder.context().previous;
        decoded
    }

    fn prepare(&mut self, records: &Records, arrival: Nanos, latest: Nanos, previous: Option<Nanos>) -> Option<Header> {
        let parser = &mut self.0;
        let (header, found) = Header::restore(records.header.as_ref(), parser.decoder.schema());
        parser.read_as(None, found);
        parser.decoder.set_arrival(arrival);
        parser.decoder.set_latest(latest);
        parser.decoder.set_context(TimeContext { previous, earlier: None, arrival });
        header
    }

    /// The same as to read them in turn, but on all cores. Each comes with what `previous` is after it.
    pub fn read_all(
        &mut self,
        all: &[Records],
        arrival: Nanos,
        latest: Nanos,
        mut previous: Option<Nanos>,
    ) -> Vec<(Decoded, Option<Nanos>)> {
        // Each is read as if it were the first, and again if that may have mattered.
        let guessed = TimeContext { previous, earlier: None, arrival };
        let ahead = |reader: &mut RecordReader, records| {
            Some((reader.read(records, arrival, latest, &mut { guessed.previous }), reader.0.decoder.context()))
        };
        let made: Vec<_> = match all.len() > 1 && all.iter().map(Records::size).sum::<usize>() >= WORTH_THREADS {
            true => {
                let fresh = self.0.maker();
                all.par_iter().map_init(|| RecordReader(fresh()), ahead).collect()
            }
            false => all.iter().map(|_| None).collect(),
        };
        let check = |(records, made): (&Records, Option<(Decoded, TimeContext)>)| {
            let is_right = |(decoded, reached): &(Decoded, TimeContext)| {
                self.prepare(records, arrival, latest, previous);
                self.0.decoder.catch_up(decoded.dating, guessed, *reached)
            };
            let decoded = made
                .filter(is_right)
                .map_or_else(|| self.read(records, arrival, latest, &mut previous), |(decoded, _)| decoded);
            previous = self.0.decoder.context().previous;
            (decoded, previous)
        };
        all.iter().zip(made).map(check).collect()
    }

    /// The time of each record that is an event and has one of its own, which is no later than `latest`.
    pub fn times(&mut self, records: &Records, latest: Nanos, previous: &mut Option<Nanos>) -> Vec<Option<Nanos>> {
        let (mut times, arrival) = (vec![None; records.count()], super::now());
        for (record, time) in self.read(records, arrival, latest, previous).batch.times_by_record() {
            times[record] = Some(time).filter(|time| *time != arrival);
        }
        times
    }
}
