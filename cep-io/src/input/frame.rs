//! Finding where each record of a text ends, whatever pieces the text arrives in.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cep_core::decode::{DecimalMark, Next, Schema, Splitter, ValueEnd};
use memchr::{memchr, memchr_iter, memchr3};

use super::open::Opening;
use super::{Bodies, Body, RECORD_BYTES, SAMPLE_BYTES, Span, Text};
use crate::Format;
use crate::input::sniff::{FEW_LINES, NoText, Sample};
use crate::parse::{Header, csv, w3c, zeek};

/// Small enough that a block and its columns stay in a core's cache.
pub const BLOCK_BYTES: usize = 256 << 10;
/// A message from a broker is a text of its own, and mostly shorter than this.
const FIRST_READ: usize = 4 << 10;
/// How far past a line of JSON to look for more of its object.
const LOOKAHEAD: usize = 80;

enum Framing {
    Lines,
    /// Objects that each begin a line, and nearly always end with it.
    JsonLines,
    /// Objects laid out over any lines, perhaps inside an array or another object.
    Json(Splitter),
    Csv(Arc<Header>),
    /// Lines, of which those that begin with `#` make the header of the rows below.
    Directives {
        add: fn(&mut String, &str) -> bool,
        written: String,
        header: Option<Arc<Header>>,
    },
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
    opening: Opening,
    /// The format, if the text had to show it.
    found: Option<Format>,
    /// A live input may begin with a banner in another format. So until a few lines have come, they are kept here, and
    /// each block is read in the format that it shows itself.
    first_lines: Option<Vec<u8>>,
    /// Unknown until the text's beginning has been seen.
    framing: Option<Framing>,
    /// `buffer[start..end]` has been read and is not yet in a block.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// The line on which that begins.
    line: u64,
    /// Set while passing over a record that is past the limit.
    skipping: Option<End>,
    /// Whether a carriage return alone ends a line. Elsewhere one is just a character in a message.
    is_old_mac: bool,
    /// Whether the last block ended because its header did, so that more whole records may be left.
    has_more: bool,
    has_only_nuls: bool,
    at_end: bool,
    /// What kept the last reads from going on. It is told once the records before it are handed on.
    failure: Option<io::Error>,
}

impl Framer {
    pub fn new(source: Box<dyn Read + Send>, opening: Opening) -> Framer {
        Framer {
            source,
            buffer: vec![0; if opening.is_live { BLOCK_BYTES } else { FIRST_READ }],
            found: opening.found,
            first_lines: (opening.syntax.finds_format && opening.found.is_none()).then(Vec::new),
            opening,
            framing: None,
            start: 0,
            end: 0,
            line: 1,
            skipping: None,
            is_old_mac: false,
            has_more: false,
            has_only_nuls: false,
            at_end: false,
            failure: None,
        }
    }

    pub fn format(&self) -> Format {
        self.found.unwrap_or(self.opening.syntax.format)
    }

    /// Reads a block's worth; of a live input only what is there, so that this is handed on without waiting for more.
    fn fill(&mut self) -> io::Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        self.buffer.copy_within(self.start..self.end, 0);
        let held = self.end - self.start;
        (self.start, self.end) = (0, held);
        let unfinished = if self.buffer[..held].trim_ascii().is_empty() { 0 } else { self.line };
        self.opening.gauge.unfinished_line.store(unfinished, Relaxed);
        while !self.at_end && self.end < held + if self.opening.is_live { 1 } else { BLOCK_BYTES } {
            if self.end == self.buffer.len() {
                self.buffer.resize(self.end + (7 * self.end).min(BLOCK_BYTES), 0);
            }
            let room = self.end..self.buffer.len().min(held + BLOCK_BYTES);
            match self.source.read(&mut self.buffer[room]) {
                Ok(count) => (self.end, self.at_end) = (self.end + count, count == 0),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if self.end == held => return Err(error),
                Err(error) => {
                    self.failure = Some(error);
                    break;
                }
            }
        }
        let text = &mut self.buffer[..self.end];
        self.is_old_mac |= self.framing.is_none() && text.trim_ascii_end().contains(&b'\r') && !text.contains(&b'\n');
        if self.is_old_mac {
            text.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        }
        Ok(())
    }

    fn pass_over(&mut self, length: usize) {
        self.line += count_lines(&self.buffer[self.start..self.start + length]);
        self.start += length;
    }

    /// Chooses the framing if enough has come. Says how many lines of a title it has passed over.
    fn look_at_beginning(&mut self) -> io::Result<usize> {
        // A file that was cut back under its writer begins with as many NULs as it had bytes.
        let nuls = leading_nuls(&self.buffer[self.start..self.end]);
        self.has_only_nuls |= nuls > 0;
        self.pass_over(nuls);
        self.has_only_nuls &= self.start == self.end;
        if self.has_only_nuls && self.at_end && self.opening.syntax.finds_format {
            return Err(io::Error::other(NoText));
        }
        let Opening { syntax, schema, bound_type, earlier_header, .. } = &self.opening;
        let text = &self.buffer[self.start..self.end];
        let (is_all, beginning) =
            (self.at_end || self.failure.is_some() || text.len() > RECORD_BYTES, text.trim_ascii_start());
        if beginning.is_empty() {
            self.pass_over(text.len());
            return Ok(0);
        } else if let Some(first_lines) = &self.first_lines {
            let is_settling = count_lines(first_lines) + count_lines(text) >= FEW_LINES as u64;
            let bytes = &[if is_settling { &first_lines[..] } else { &[] }, text].concat();
            let shown = Sample { bytes, is_all, syntax: *syntax, schema, bound_type: *bound_type }.format()?;
            self.found = shown.or(self.found);
            if self.found.is_none() {
                return Ok(0);
            }
            self.first_lines.take_if(|_| is_settling || !self.opening.is_live);
        }
        let has_line = is_all || beginning.contains(&b'\n');
        // Zeek's logs often have the ending `.tsv`.
        let by_directives = [(Format::Zeek, zeek::begins(beginning)), (Format::W3c, w3c::begins(beginning))];
        let by_directives = by_directives
            .into_iter()
            .find(|(_, is_so)| *is_so && self.format() == Format::Csv && self.opening.found.is_none());
        self.found = by_directives.map(|(format, _)| format).or(self.found);
        let earlier = earlier_header.clone().filter(|header| header.format() == self.format());
        let directives = |add| Framing::Directives { add, written: String::new(), header: earlier.clone() };
        self.framing = match self.format() {
            Format::Jsonl => json_framing(beginning, is_all, &self.opening),
            _ if !has_line => None,
            Format::Zeek => Some(directives(zeek::add_directive)),
            Format::W3c => Some(directives(w3c::add_directive)),
            Format::Csv => match (csv::find_header(text, is_all, schema), earlier) {
                (Ok(None) | Err(_), Some(earlier)) => Some(Framing::Csv(earlier)),
                (found, _) => {
                    let Some((header, above, end)) = found? else { return Ok(0) };
                    self.framing = Some(Framing::Csv(Arc::new(header)));
                    self.pass_over(end);
                    return Ok(above);
                }
            },
            _ => Some(Framing::Lines),
        };
        Ok(0)
    }

    /// Cuts whole records off what has been read, and says how many bytes they take.
    fn cut(&mut self, records: &mut Vec<Span>) -> usize {
        let (Some(framing), text, mut at) = (&mut self.framing, &self.buffer[self.start..self.end], 0) else {
            return 0;
        };
        while let rest @ [first, ..] = &text[at..] {
            let window = &rest[..rest.len().min(RECORD_BYTES + 2)];
            let is_all = self.at_end || window.len() == RECORD_BYTES + 2;
            let between = match (&mut self.skipping, &mut *framing) {
                (Some(end), _) => Next::Between(end.find(rest).inspect(|_| self.skipping = None).unwrap_or(rest.len())),
                _ if *first == 0 => Next::Between(leading_nuls(rest)),
                (None, Framing::Json(splitter)) => splitter.next(window, is_all, &self.opening.schema),
                _ => Next::Record,
            };
            match between {
                Next::Record => {}
                Next::Unknown => break,
                Next::Between(length) => {
                    (self.line, at) = (self.line + count_lines(&rest[..length]), at + length);
                    continue;
                }
            }
            let mut end = if let Framing::Json(_) = framing { End::Value(ValueEnd::default()) } else { End::Line };
            let (found, is_one_line) = match framing {
                Framing::Csv(header) => (csv::row_length(window, header.delimiter, is_all), false),
                Framing::Json(_) => (end.find(window), false),
                Framing::JsonLines => match end.find(window) {
                    // What follows may yet go on with the object.
                    Some(length)
                        if window.len() - length < LOOKAHEAD
                            && !is_all
                            && !self.opening.is_live
                            && self.failure.is_none() =>
                    {
                        break;
                    }
                    Some(length) if !closes_object(window, length) => (spread_length(window, length, is_all), false),
                    found => (found, true),
                },
                _ => {
                    let found = end.find(window);
                    let cut = cut_by_crash(&window[..found.unwrap_or(window.len())]);
                    (cut.or(found), cut.is_none())
                }
            };
            let Some(length) = found.or(is_all.then_some(window.len())) else { break };
            let record = window[..length].strip_suffix(b"\n").unwrap_or(&window[..length]);
            let record = record.strip_suffix(b"\r").unwrap_or(record);
            let too_long = record.len() > RECORD_BYTES;
            match framing {
                Framing::Csv(header) if csv::is_no_record(header, record) => {}
                Framing::Directives { add, written, header } if let Some(directive) = directive_in(record) => {
                    // A block has one header.
                    self.has_more = !records.is_empty();
                    if self.has_more {
                        break;
                    }
                    let is_whole = add(written, &String::from_utf8_lossy(directive));
                    let new = || Header::new(written.as_bytes(), b'\t', DecimalMark::Point, &self.opening.schema);
                    *header = is_whole.then(new).map(Arc::new).or(header.take());
                }
                _ if record.trim_ascii().is_empty() => {}
                _ => records.push(Span {
                    line: self.line,
                    bytes: at..at + if too_long { SAMPLE_BYTES } else { record.len() },
                    too_long,
                    envelope: 0,
                }),
            }
            if found.is_none() && too_long {
                self.skipping = Some(end);
            }
            self.line += if is_one_line { u64::from(found.is_some()) } else { count_lines(&rest[..length]) };
            at += length;
        }
        at
    }
}

fn count_lines(bytes: &[u8]) -> u64 {
    memchr_iter(b'\n', bytes).count() as u64
}

fn leading_nuls(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|&&byte| byte == 0).count()
}

/// Where a line breaks off, if a crash has left NULs between it and the next.
fn cut_by_crash(line: &[u8]) -> Option<usize> {
    memchr(0, line).filter(|&at| line[at..].starts_with(&[0; 4]))
}

fn directive_in(line: &[u8]) -> Option<&[u8]> {
    Some(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)).filter(|line| line.starts_with(b"#"))
}

/// Whether a short text of JSON would be framed as just one record, which is all of it. It may say no in doubt.
pub fn is_one_record(text: &[u8], schema: &Schema) -> bool {
    let is_line = text.len() <= RECORD_BYTES && memchr3(b'\n', b'\r', 0, text).is_none();
    let [b'{', inside @ .., b'}'] = text else { return false };
    is_line
        && (memchr3(b'{', b'}', b'[', inside).is_none()
            || ValueEnd::default().find(text) == Some(text.len())
                && matches!(Splitter::default().next(text, true, schema), Next::Record))
}

/// Nothing, if more of the text is needed to tell.
fn json_framing(beginning: &[u8], is_all: bool, opening: &Opening) -> Option<Framing> {
    let is_spread = match beginning {
        [b'[', rest @ ..] if rest.trim_ascii_start().is_empty() && !is_all => return None,
        // Not for a first line such as `[INFO] starting`.
        [b'[', rest @ ..] => !rest.first().is_some_and(u8::is_ascii_uppercase),
        [b'{', b'\r' | b'\n', ..] => true,
        [b'{', ..] => match Splitter::default().next(beginning, is_all, &opening.schema) {
            Next::Unknown => return None,
            Next::Between(_) => true,
            Next::Record => {
                let rest = &beginning[ValueEnd::default().find(beginning).unwrap_or(beginning.len())..];
                let line = rest.split(|&byte| byte == b'\n').next().unwrap_or_default();
                matches!(line.trim_ascii(), [b'{' | b',', ..])
                    && beginning[..beginning.len() - rest.len()].ends_with(b"}")
            }
        },
        _ => false,
    };
    if is_spread {
        return Some(Framing::Json(Splitter::default()));
    }
    (is_all || beginning.contains(&b'\n')).then_some(Framing::JsonLines)
}

/// Whether the first line, of this `length`, ends an object, and what follows does not go on with one.
#[inline]
fn closes_object(text: &[u8], length: usize) -> bool {
    let (line, rest) = text.split_at(length);
    line.trim_ascii_end().ends_with(b"}")
        && !matches!(rest[..rest.len().min(LOOKAHEAD)].trim_ascii_start(), [b',' | b'}' | b']', ..])
}

/// The length of a good object that goes on past its first `line`, or else of that line, so that a record which is cut
/// short swallows no other.
#[cold]
fn spread_length(text: &[u8], line: usize, is_all: bool) -> Option<usize> {
    if !text[..line].trim_ascii_start().starts_with(b"{") {
        return Some(line);
    }
    let (mut end, mut length) = (ValueEnd::default(), 0);
    for piece in text.chunks(256) {
        if let Some(last) = end.find(piece) {
            let is_good = serde_json::from_slice::<serde::de::IgnoredAny>(&text[..length + last]).is_ok();
            return Some(if is_good { line.max(length + last) } else { line });
        } else if end.is_too_deep() {
            return Some(line);
        }
        length += piece.len();
    }
    is_all.then_some(line)
}

impl Bodies for Framer {
    fn next_body(&mut self) -> io::Result<Option<Body>> {
        let mut text = Text::default();
        while !self.at_end || self.has_more {
            if !std::mem::take(&mut self.has_more) {
                self.fill()?;
            }
            if self.framing.is_none() {
                text.title_lines = self.look_at_beginning()?;
            }
            let (start, length) = (self.start, self.cut(&mut text.records));
            self.start += length;
            text.header = match &self.framing {
                Some(Framing::Csv(header) | Framing::Directives { header: Some(header), .. }) => {
                    Some(Arc::clone(header))
                }
                _ => None,
            };
            text.is_joined = matches!(self.framing, Some(Framing::JsonLines));
            match (&mut self.first_lines, &self.framing) {
                (Some(lines), Some(Framing::Lines | Framing::JsonLines)) if self.skipping.is_none() && !self.at_end => {
                    lines.extend(&self.buffer[start..self.start]);
                    self.framing = None;
                }
                (_, None) => {}
                _ => self.first_lines = None,
            }
            // A header alone still names the fields.
            if !text.records.is_empty() || self.at_end && text.header.is_some() && self.opening.schema.is_open() {
                (text.bytes, text.format) = (self.buffer[start..self.start].to_vec(), self.found);
                return Ok(Some(Body::Text(text)));
            }
        }
        match self.framing.take() {
            Some(Framing::Json(splitter)) if splitter.is_in_array() => {
                Ok(Some(Body::Broken(self.line, io::Error::other("the input ends inside its array"))))
            }
            _ => Ok(None),
        }
    }

    fn line(&self) -> u64 {
        self.line
    }
}
