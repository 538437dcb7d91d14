//! From a file or standard input to blocks of whole records.

mod beginning;
mod folder;
pub(crate) mod follow;
mod frame;
mod parquet;
mod records;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use arrow_array::RecordBatch;
use cep_core::internal::{InputOptions, Schema, row_text};
use cep_lang::Nanos;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use crate::parse::csv::Header;
use crate::{Error, Format};
pub use beginning::Beginning;
use folder::Folder;
use follow::Tail;
use frame::Framer;
pub use parquet::guarded;
pub use records::{RecordReader, Records};

/// The longest line, CSV row or element of a JSON array.
pub const RECORD_BYTES: usize = 1 << 20;

/// Something to read.
#[derive(Clone)]
pub struct Input {
    /// Its file or its folder of Parquet files, unless it is standard input.
    pub path: Option<PathBuf>,
    /// Its format.
    pub format: Format,
    /// Its name, and how to read its records.
    pub options: InputOptions,
}

impl Input {
    pub(crate) fn folder(&self) -> Option<&Path> {
        self.path.as_deref().filter(|path| path.is_dir())
    }

    pub(crate) fn error(&self, cause: io::Error) -> Error {
        Error::Input { name: self.options.name.to_string(), cause }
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
    /// Why the input cannot be read from this line on. It counts as one rejected record.
    Broken(u64, String),
}

#[derive(Default)]
pub struct Text {
    pub bytes: Vec<u8>,
    pub records: Vec<Span>,
    /// For CSV.
    pub header: Option<Arc<Header>>,
    /// How many lines with something in them were passed over, above that header.
    pub title_lines: usize,
    /// When it first came, if it is from an archive.
    pub arrival: Option<Nanos>,
    /// How to read it, if the archived source has changed since the input's beginning.
    pub read_as: Option<Arc<Input>>,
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
            Body::Text(text) => String::from_utf8_lossy(&text.bytes[text.records[record].bytes.clone()]).into(),
            Body::Rows(batch, _) => row_text(batch, record),
            Body::Broken(..) => String::new(),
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

struct Gauged<R>(R, Arc<Gauge>);

impl<R: Read> Read for Gauged<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.waiting.store(true, Relaxed);
        let read = self.0.read(buffer);
        self.1.waiting.store(false, Relaxed);
        read.inspect(|&count| _ = self.1.bytes.fetch_add(count as u64, Relaxed))
    }
}

fn unpacked(bytes: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
    let mut bytes = BufReader::new(bytes);
    Ok(match bytes.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(bytes)),
        _ => Box::new(bytes),
    })
}

fn as_utf8(bytes: impl Read + Send + 'static) -> Box<dyn Read + Send> {
    Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes))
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

/// An input's blocks. If it is followed, they go on through each file that takes its name.
pub struct Blocks {
    input: Input,
    schema: Arc<Schema>,
    follows: bool,
    pub gauge: Arc<Gauge>,
    /// Opened early, so that a wrong path stops the run before it begins.
    file: Option<File>,
    bodies: Option<Box<dyn Bodies>>,
    header: Option<Arc<Header>>,
    has_begun: bool,
    has_ended: bool,
}

impl Blocks {
    pub fn open(input: &Input, schema: &Arc<Schema>, follow: bool) -> Result<Blocks, Error> {
        let file = input.path.as_ref().map(File::open).transpose().map_err(|cause| input.error(cause))?;
        let can_grow = |path: &PathBuf| {
            path.is_file() && input.format != Format::Parquet && path.extension().is_none_or(|ending| ending != "gz")
        };
        Ok(Blocks {
            input: input.clone(),
            schema: Arc::clone(schema),
            follows: follow && input.path.as_ref().is_some_and(can_grow),
            gauge: Arc::default(),
            file,
            bodies: None,
            header: None,
            has_begun: false,
            has_ended: false,
        })
    }

    fn begin_file(&mut self) -> io::Result<Box<dyn Bodies>> {
        if let Some(path) = self.input.folder() {
            return Ok(Box::new(Folder::open(path, &self.input, &self.schema, &self.gauge)?));
        }
        let bytes: Box<dyn Read + Send> = match (&self.input.path, self.file.take()) {
            (Some(path), file) if self.follows => Box::new(Tail::new(path, file)?),
            (_, Some(file)) if self.input.format == Format::Parquet && parquet::can_seek_in(&file) => {
                return parquet::rows(file, &self.schema, &self.gauge);
            }
            (_, Some(file)) => Box::new(file),
            (_, None) => Box::new(io::stdin()),
        };
        let mut bytes = unpacked(Gauged(bytes, Arc::clone(&self.gauge)))?;
        if self.input.format == Format::Parquet {
            let mut whole = Vec::new();
            bytes.read_to_end(&mut whole)?;
            return parquet::rows(bytes::Bytes::from(whole), &self.schema, &Arc::default());
        }
        let mut framer = Framer::new(as_utf8(bytes), self.input.format, &self.schema, &self.gauge);
        framer.earlier_header = self.header.clone();
        Ok(Box::new(framer))
    }

    fn next_body(&mut self) -> io::Result<Option<Body>> {
        loop {
            if self.bodies.is_none() {
                self.bodies = Some(self.begin_file()?);
            }
            match self.bodies.as_mut().map_or(Ok(None), |bodies| bodies.next_body())? {
                None if self.follows => self.bodies = None,
                body => return Ok(body),
            }
        }
    }
}

impl Iterator for Blocks {
    type Item = Result<Block, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.has_ended {
            return None;
        }
        let body = self.next_body().transpose()?;
        self.has_ended = body.is_err();
        let body = match body {
            Ok(body) => body,
            Err(cause) if !self.has_begun => return Some(Err(self.input.error(cause))),
            Err(cause) => {
                let line = self.bodies.as_ref().map_or(1, |bodies| bodies.line());
                Body::Broken(line, format!("the input cannot be read from here on: {cause}"))
            }
        };
        self.has_begun = true;
        let mut arrival = None;
        if let Body::Text(text) = &body {
            self.header.clone_from(&text.header);
            arrival = text.arrival;
        }
        Some(Ok(Block { body, arrival: arrival.unwrap_or_else(now) }))
    }
}
