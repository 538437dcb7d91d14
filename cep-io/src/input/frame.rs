//! Finding where each record of a text ends, whatever pieces the text arrives in.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cep_core::internal::{Schema, ValueEnd};
use memchr::{memchr, memchr_iter};

use super::{Bodies, Body, Gauge, RECORD_BYTES, Span, Text};
use crate::Format;
use crate::parse::csv::{self, Header};

/// Small enough that a block and its columns stay in a core's cache.
const BLOCK_BYTES: usize = 256 << 10;
/// How much of a record past the limit is kept, to know it by.
const SAMPLE_BYTES: usize = 1000;

enum Framing {
    Lines,
    /// JSON objects laid out over any lines, perhaps inside an array.
    Values {
        in_array: bool,
    },
    Rows(Arc<Header>),
}

/// Looks for the end of a record.
enum End {
    Line,
    Value(ValueEnd),
}

impl End {
    /// How many of these, the record's next bytes, still belong to it.
    #[inline]
    fn find(&mut self, bytes: &[u8]) -> Option<usize> {
        match self {
            End::Line => memchr(b'\n', bytes).map(|at| at + 1),
            End::Value(end) => end.find(bytes),
        }
    }
}

pub struct Framer {
    source: Box<dyn Read + Send>,
    format: Format,
    schema: Arc<Schema>,
    /// Unknown until the text's beginning has been seen.
    framing: Option<Framing>,
    /// For a followed file that begins again without a header.
    pub earlier_header: Option<Arc<Header>>,
    gauge: Arc<Gauge>,
    /// What has been read and is not yet in a block.
    pending: Vec<u8>,
    /// The line on which that begins.
    line: u64,
    /// Set while passing over a record that is past the limit.
    skipping: Option<End>,
    /// Whether a carriage return alone ends a line. Elsewhere one is just a character in a message.
    is_old_mac: bool,
    at_end: bool,
}

impl Framer {
    pub fn new(source: Box<dyn Read + Send>, format: Format, schema: &Arc<Schema>, gauge: &Arc<Gauge>) -> Framer {
        Framer {
            source,
            format,
            schema: Arc::clone(schema),
            framing: None,
            earlier_header: None,
            gauge: Arc::clone(gauge),
            pending: Vec::new(),
            line: 1,
            skipping: None,
            is_old_mac: false,
            at_end: false,
        }
    }

    /// One read, so that what a pipe holds is handed on without waiting for more.
    fn fill(&mut self) -> io::Result<()> {
        let held = self.pending.len();
        self.gauge.unfinished_line.store(if self.pending.trim_ascii().is_empty() { 0 } else { self.line }, Relaxed);
        self.pending.resize(held + BLOCK_BYTES, 0);
        let count = loop {
            match self.source.read(&mut self.pending[held..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                count => break count?,
            }
        };
        self.pending.truncate(held + count);
        self.at_end = count == 0;
        let has_only_returns = |text: &[u8]| text.trim_ascii_end().contains(&b'\r') && !text.contains(&b'\n');
        self.is_old_mac |= self.framing.is_none() && has_only_returns(&self.pending);
        if self.is_old_mac {
            self.pending.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        }
        Ok(())
    }

    /// Chooses the framing if enough has come, and returns where the records begin.
    fn look_at_beginning(&mut self, text: &mut Text) -> io::Result<usize> {
        let is_all = self.at_end || self.pending.len() > RECORD_BYTES;
        let beginning = self.pending.trim_ascii_start();
        self.framing = match (self.format, beginning) {
            (_, []) => return Ok(self.pending.len()),
            (Format::Jsonl, [b'[', rest @ ..]) if rest.trim_ascii_start().is_empty() && !is_all => None,
            // Not for a first line such as `[INFO] starting`.
            (Format::Jsonl, [b'[', rest @ ..]) if !rest.first().is_some_and(u8::is_ascii_uppercase) => {
                Some(Framing::Values { in_array: false })
            }
            _ if !is_all && !beginning.contains(&b'\n') => None,
            (Format::Jsonl, [b'{', b'\r' | b'\n', ..]) => Some(Framing::Values { in_array: false }),
            (Format::Csv, _) => {
                let found = Header::find(&self.pending, is_all, &self.schema);
                if let (Ok(None) | Err(_), Some(header)) = (&found, &self.earlier_header) {
                    self.framing = Some(Framing::Rows(Arc::clone(header)));
                    return Ok(0);
                }
                let Some((header, above, end)) = found? else { return Ok(0) };
                (self.framing, text.title_lines) = (Some(Framing::Rows(Arc::new(header))), above);
                return Ok(end);
            }
            _ => Some(Framing::Lines),
        };
        Ok(0)
    }

    /// Cuts whole records off `pending` from `at` on, and returns where the rest begins.
    fn cut(&mut self, mut at: usize, records: &mut Vec<Span>) -> usize {
        let Some(framing) = &mut self.framing else { return at };
        while let rest @ [first, ..] = &self.pending[at..] {
            let is_between = match framing {
                Framing::Values { in_array } if self.skipping.is_none() => ValueEnd::is_between(*first, in_array),
                _ => false,
            };
            let length = match (&mut self.skipping, &*framing) {
                (Some(end), _) => end.find(rest).inspect(|_| self.skipping = None).unwrap_or(rest.len()),
                _ if is_between => 1,
                (None, framing) => {
                    let window = &rest[..rest.len().min(RECORD_BYTES + 2)];
                    let is_all = self.at_end || window.len() == RECORD_BYTES + 2;
                    let mut end =
                        if let Framing::Values { .. } = framing { End::Value(ValueEnd::default()) } else { End::Line };
                    let found = match framing {
                        Framing::Rows(header) => csv::row_length(window, header.delimiter, is_all),
                        _ => end.find(window),
                    };
                    let Some(length) = found.or(is_all.then_some(window.len())) else { break };
                    let record = window[..length].strip_suffix(b"\n").unwrap_or(&window[..length]);
                    let record = record.strip_suffix(b"\r").unwrap_or(record);
                    let too_long = record.len() > RECORD_BYTES;
                    match framing {
                        Framing::Rows(header) if header.is_no_record(record) => {}
                        _ if record.trim_ascii().is_empty() => {}
                        _ => records.push(Span {
                            line: self.line,
                            bytes: at..at + if too_long { SAMPLE_BYTES } else { record.len() },
                            too_long,
                        }),
                    }
                    self.skipping = (found.is_none() && too_long).then_some(end);
                    length
                }
            };
            self.line += match framing {
                Framing::Lines => u64::from(rest[length - 1] == b'\n'),
                _ => count_lines(&rest[..length]),
            };
            at += length;
        }
        at
    }
}

fn count_lines(bytes: &[u8]) -> u64 {
    memchr_iter(b'\n', bytes).count() as u64
}

impl Bodies for Framer {
    fn next_body(&mut self) -> io::Result<Option<Body>> {
        let mut text = Text::default();
        while !self.at_end {
            self.fill()?;
            let begin = if self.framing.is_none() { self.look_at_beginning(&mut text)? } else { 0 };
            self.line += count_lines(&self.pending[..begin]);
            let end = self.cut(begin, &mut text.records);
            if text.records.is_empty() {
                self.pending.drain(..end);
                continue;
            }
            let rest = self.pending.split_off(end);
            text.bytes = std::mem::replace(&mut self.pending, rest);
            text.bytes.shrink_to_fit();
            if let Some(Framing::Rows(header)) = &self.framing {
                text.header = Some(Arc::clone(header));
            }
            return Ok(Some(Body::Text(text)));
        }
        match self.framing.take() {
            Some(Framing::Values { in_array: true }) => {
                Ok(Some(Body::Broken(self.line, "the input ends inside its array".into())))
            }
            _ => Ok(None),
        }
    }

    fn line(&self) -> u64 {
        self.line
    }
}
