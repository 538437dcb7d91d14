//! Files in and files out for the `cep` engine.
//!
//! `input` cuts bytes into blocks of records, `parse` reads each format's records, `feed` does
//! both on other threads, [`Run`] drives the engine with the result, `output` writes matches, and `why` explains them.
//!
//! This crate serves the other `cep` crates and promises nothing to other users; embed
//! `cep-core` instead.

pub mod arrays;
mod feed;
mod format;
pub mod infer;
mod input;
mod output;
mod parse;
mod pool;
pub mod relation;
mod report;
mod run;
mod scan;
pub mod sort;
mod spool;
mod table;
pub mod why;
pub mod words;

use std::io;

pub use encoding_rs::Encoding;
pub use format::{Format, Syntax, encoding, zone};
pub use input::transcode::as_utf8;
pub use input::{Gatherer, Input, Lateness, Pattern, RecordReader, Records, archive, follow, now};
pub use output::{Output, OutputFormat, TableWriter, field_column};
pub use parse::syslog::host_and_time;
pub use parse::{Envelope, RECORD_BYTES, Span, StoredHeader};
pub use report::{Fault, Leap, Report};
pub use run::{Observer, Run, Settings};
pub use scan::{batches, first_time, scan};
pub use spool::Spool;
pub use table::{load_table, table_path};

/// Why a run cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An input cannot be read at all.
    #[error("cannot read {name}: {cause}")]
    Input {
        /// The input's name.
        name: String,
        /// What went wrong.
        cause: io::Error,
    },
    /// What does not fit in memory cannot be kept on disk.
    #[error("{0}")]
    Scratch(io::Error),
    /// Matches or rejected records cannot be written.
    #[error("cannot write: {0}")]
    Output(#[from] io::Error),
}
