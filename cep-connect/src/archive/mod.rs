//! Writing records and matches to Parquet files, for queries and replays.
//!
//! The `writer` gathers items, and the `store` puts them on disk where `layout` says. `cep_io::archive` reads them.

mod layout;
mod matches;
mod store;
mod writer;

use std::path::PathBuf;

use cep_io::Records;
use cep_io::archive::Origin;
use cep_lang::{Nanos, Value};
pub use writer::write;

/// Where to archive, and for how long.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The archive's folder, which is made if need be.
    pub path: PathBuf,
    /// How long a file stays after the last arrival in it; without this, for ever.
    pub keep: Option<Nanos>,
    /// How long an item may wait for its file.
    pub period: Nanos,
}

/// Something to archive. `arrival` is by the wall clock.
#[derive(Clone)]
#[allow(missing_docs, reason = "the fields are named for what they hold")]
pub enum Archived {
    /// Some of a source's records.
    Records { source: Origin, arrival: Nanos, records: Records },
    /// A match.
    Match { rule: String, id: String, arrival: Nanos, start: Nanos, end: Nanos, fields: Vec<(String, Value)> },
}
