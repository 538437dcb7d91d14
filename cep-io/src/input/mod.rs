//! From a file or standard input to blocks of whole records.
//!
//! `blocks` opens an input, and `open` picks the reader for its bytes: `frame` and `join` for text, `parquet` or `evtx`.

mod blocks;
mod evtx;
mod folder;
pub(crate) mod follow;
mod frame;
mod join;
mod open;
mod parquet;
mod records;
pub(crate) mod transcode;

use std::borrow::Cow;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::SystemTime;

use arrow_array::RecordBatch;
use cep_core::internal::{InputOptions, Schema, row_texts, text_of};
use cep_lang::{Nanos, SECOND};

use crate::parse::{Header, Parser, ReadAs};
use crate::{Error, Format, Syntax};
pub use blocks::Blocks;
pub use join::begins_with_time;
pub use open::guarded;
pub use records::{RecordReader, Records};

/// The longest line, CSV row or element of a JSON array.
pub const RECORD_BYTES: usize = 1 << 20;
/// How much of a record past the limit is kept, to know it by.
const SAMPLE_BYTES: usize = 1000;

/// Something to read.
#[derive(Clone)]
pub struct Input {
    /// Its file or its folder of Parquet files, unless it is standard input.
    pub path: Option<PathBuf>,
    /// How its bytes become records.
    pub syntax: Syntax,
    /// Its name, and how to read its records.
    pub options: InputOptions,
    /// How far out of order it may be.
    pub lateness: Lateness,
    /// Whether it is one of a folder's files, which nobody has named, and which do not stop a run if they cannot be read.
    pub is_in_folder: bool,
}

/// How far out of order an input may be.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Lateness {
    /// Any distance if it is a finite file, and otherwise [`Lateness::OF_STREAMS`].
    #[default]
    Usual,
    /// Any distance.
    Any,
    /// So far.
    UpTo(Nanos),
}

impl Lateness {
    /// That of a pipe, a followed file or a service's source, unless another is given.
    pub const OF_STREAMS: Nanos = 5 * SECOND;

    /// As `--lateness` and `--sort` say.
    pub fn new(given: Option<Nanos>, sorts: bool) -> Lateness {
        if sorts { Lateness::Any } else { given.map_or(Lateness::Usual, Lateness::UpTo) }
    }
}

impl Input {
    /// A file or a folder; or, without a path, standard input.
    pub fn new(path: Option<PathBuf>, syntax: impl Into<Syntax>, options: InputOptions) -> Input {
        Input { path, syntax: syntax.into(), options, lateness: Lateness::Usual, is_in_folder: false }
    }

    /// What messages call it.
    pub fn label(&self) -> Cow<'_, str> {
        self.path
            .as_ref()
            .filter(|_| self.is_in_folder)
            .map_or(self.options.name.as_str().into(), |it| it.to_string_lossy())
    }

    /// Whether it has an end that is already there, and can be read again.
    pub fn is_finite(&self) -> bool {
        self.path.as_ref().map_or_else(|| blocks::stdin_file().is_some(), |path| path.is_file() || path.is_dir())
    }

    /// How far out of order it may be, unless any distance.
    pub fn allowed_lateness(&self, is_followed: bool) -> Option<Nanos> {
        match self.lateness {
            Lateness::Usual if is_followed || !self.is_finite() => Some(Lateness::OF_STREAMS),
            Lateness::UpTo(lateness) => Some(lateness),
            Lateness::Usual | Lateness::Any => None,
        }
    }

    pub(crate) fn parser(&self, schema: &Arc<Schema>) -> Parser {
        Parser::new(self.syntax.format, &self.options, schema)
    }

    pub(crate) fn folder(&self) -> Option<&Path> {
        self.path.as_deref().filter(|path| path.is_dir())
    }

    pub(crate) fn error(&self, cause: io::Error) -> Error {
        Error::Input { name: self.label().into(), cause }
    }
}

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

#[derive(Default)]
pub struct Text {
    pub bytes: Vec<u8>,
    pub records: Vec<Span>,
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
        self.records.push(Span { line, bytes: start..self.bytes.len(), too_long });
    }
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Span {
    pub line: u64,
    pub bytes: Range<usize>,
    /// It is past the limit, and `bytes` is only how it begins.
    pub too_long: bool,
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

/// What other threads can see of a reader.
#[derive(Default)]
pub struct Gauge {
    /// Bytes read, before any unpacking.
    pub bytes: AtomicU64,
    /// Whether it is waiting for more.
    pub waiting: AtomicBool,
    /// The line of a record that it waits for the end of, or 0.
    pub unfinished_line: AtomicU64,
}

/// The wall clock.
pub fn now() -> Nanos {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as Nanos)
}

/// The bodies of one file's blocks.
trait Bodies: Send {
    fn next_body(&mut self) -> io::Result<Option<Body>>;
    /// The line or row that comes next.
    fn line(&self) -> u64;
}
