//! The archive as a format: the columns of its files of `events`, and the `sources` that a folder holds.

pub mod events;
pub(super) mod sources;

use serde::{Deserialize, Serialize};
pub(crate) use sources::parquet_files;
pub use sources::{entries, inputs_in, naming};

use crate::Format;

/// The folder that has one for each source.
pub const EVENTS: &str = "events";
/// The version of the files' columns and metadata.
pub const VERSION: u32 = 1;
/// Where a file's metadata has that.
pub const VERSION_KEY: &str = "cep.archive.version";
/// Only files of records have it: their [`Origin`], as JSON.
pub const ORIGIN_KEY: &str = "cep.archive.source";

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
