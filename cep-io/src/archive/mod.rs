//! Records and matches kept as Parquet files, for queries and replays.
//!
//! `keeper` gathers items, and `shelf` puts them on disk where `layout` says, with the columns of `events` and
//! `matches`. `sources` finds what a folder holds, and `input::folder` reads that.

pub(crate) mod events;
#[cfg(feature = "connectors")]
mod keeper;
#[cfg(feature = "connectors")]
mod layout;
#[cfg(feature = "connectors")]
mod matches;
#[cfg(feature = "connectors")]
mod shelf;
pub(crate) mod sources;

use std::path::PathBuf;

use cep_lang::{Nanos, Value};
use serde::{Deserialize, Serialize};

use crate::{Format, Records};
#[cfg(feature = "connectors")]
pub use keeper::keep;
pub use sources::inputs_in;

/// The folder that has one for each source.
const EVENTS: &str = "events";
/// Of the files' columns and metadata.
const VERSION: u32 = 1;
const VERSION_KEY: &str = "cep.archive.version";
/// Only files of records have it: their [`Origin`], as JSON.
const ORIGIN_KEY: &str = "cep.archive.source";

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
#[derive(Clone, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields are named for what they hold")]
pub enum Archived {
    /// Some of a source's records.
    Records { source: Origin, arrival: Nanos, records: Records },
    /// A match.
    Match { rule: String, id: String, arrival: Nanos, start: Nanos, end: Nanos, fields: Vec<(String, Value)> },
}

/// A source, and how its records were read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// Its name.
    pub name: String,
    /// Its format. The records of Parquet are JSON.
    pub format: Format,
    /// The type of all its records.
    pub event_type: Option<String>,
    /// The zone of times that have none, such as `UTC`, `Europe/Berlin` or `+02:00`.
    pub zone: String,
    /// The year in which it begins, if its times have none.
    pub year: Option<i16>,
}
