//! The names of an archive's folders and files.

use std::fmt;

use cep_lang::{Nanos, SECOND};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use xxhash_rust::xxh3::xxh3_64;

/// The folder that has one for each rule.
pub const MATCHES: &str = "matches";
/// What a file is called until it is whole. Readers pass it over.
pub const UNFINISHED: &str = ".unfinished";
/// File systems allow 255 bytes.
const LONGEST_NAME: usize = 200;
const DATE: &str = "%Y-%m-%dT%H%M%SZ";

/// The folder of a source or a rule: always one step down, and another for each name.
pub fn folder_name(name: &str) -> String {
    let mut folder = String::new();
    for (at, c) in name.char_indices() {
        if c.is_alphanumeric() || "_-".contains(c) || c == '.' && at > 0 {
            folder.push(c);
        } else {
            folder.extend(c.to_string().bytes().map(|byte| format!("%{byte:02X}")));
        }
    }
    if folder.is_empty() || folder.len() > LONGEST_NAME {
        folder.truncate(folder.floor_char_boundary(LONGEST_NAME));
        folder += &format!("~{:016x}", xxh3_64(name.as_bytes()));
    }
    folder
}

/// All that the writer needs to know of a finished file.
pub struct FileName {
    /// Its place in its folder. That comes first, because a clock can go back.
    pub ordinal: u64,
    /// The latest arrival in it, to the second.
    pub latest: Timestamp,
    /// Stands for the outlet by whose numbers `last_item` goes.
    pub series: u64,
    pub last_item: u64,
}

impl FileName {
    /// Nothing, unless it is exactly a name that we would give.
    pub fn parse(name: &str) -> Option<FileName> {
        let mut parts = name.strip_suffix(".parquet")?.split('_');
        let parsed = FileName {
            ordinal: parts.next()?.parse().ok()?,
            latest: Offset::UTC.to_timestamp(DateTime::strptime(DATE, parts.next()?).ok()?).ok()?,
            series: u64::from_str_radix(parts.next()?, 16).ok()?,
            last_item: parts.next()?.parse().ok()?,
        };
        (parsed.to_string() == name).then_some(parsed)
    }

    /// Whether all that is in it arrived before `time`.
    pub fn is_before(&self, time: Nanos) -> bool {
        self.latest.as_second() < time.div_euclid(SECOND)
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let FileName { ordinal, latest, series, last_item } = self;
        write!(f, "{ordinal:010}_{}_{series:016x}_{last_item}.parquet", latest.strftime(DATE))
    }
}
