//! From a file or standard input to blocks of whole records.
//!
//! `blocks` opens an input, and `open` picks the reader for its bytes: `frame` and `join` for text, `parquet` or `evtx`.
//! Where nothing tells an input's format, `sniff` finds it.

pub mod archive;
mod blocks;
mod evtx;
mod folder;
pub mod follow;
mod frame;
mod gather;
mod join;
mod open;
mod parquet;
mod pattern;
mod records;
pub(crate) mod sniff;
pub(crate) mod transcode;

use std::borrow::Cow;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::SystemTime;

use cep_core::decode::{InputOptions, Schema};
use cep_lang::Nanos;

use crate::parse::Parser;
pub use crate::parse::{Block, Body, RECORD_BYTES, SAMPLE_BYTES, Span, Text};
use crate::{Error, Syntax};
pub use blocks::Blocks;
pub use gather::Gatherer;
pub use join::begins_with_time;
pub use open::guarded;
pub use pattern::Pattern;
pub use records::{RecordReader, Records};

/// Something to read.
#[derive(Clone)]
pub struct Input {
    /// Its file or its folder of Parquet files, unless it is standard input.
    pub path: Option<PathBuf>,
    /// If its path stands for many files, which.
    pub pattern: Option<Pattern>,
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
    /// That of a pipe or a followed file, unless another is given or its delays call for more.
    pub const OF_STREAMS: Nanos = cep_core::order::LEAST_LATENESS;

    /// As `--lateness` and `--sort` say.
    pub fn new(given: Option<Nanos>, sorts: bool) -> Lateness {
        if sorts { Lateness::Any } else { given.map_or(Lateness::Usual, Lateness::UpTo) }
    }
}

impl Input {
    /// A file or a folder; or, without a path, standard input.
    pub fn new(path: Option<PathBuf>, syntax: impl Into<Syntax>, options: InputOptions) -> Input {
        Input { path, pattern: None, syntax: syntax.into(), options, lateness: Lateness::Usual, is_in_folder: false }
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
        self.pattern.is_some()
            || self.path.as_ref().map_or_else(|| blocks::stdin_file().is_some(), |path| path.is_file() || path.is_dir())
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
