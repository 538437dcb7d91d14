//! The input formats, the endings that stand for them, and what else decides how bytes become records.

use std::path::Path;

use encoding_rs::Encoding;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{TimeZone, TimeZoneDatabase};

/// How an input's bytes are records. Stores keep a format by its number, so new ones go last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[allow(missing_docs, reason = "the variants are the manual's formats")]
pub enum Format {
    Jsonl,
    Csv,
    Syslog,
    Clf,
    Logfmt,
    Lines,
    Parquet,
    Zeek,
    W3c,
    Auditd,
    Cef,
    Leef,
    Cri,
    Evtx,
}

impl Format {
    /// Each format under the name that users give it, in the order of the variants.
    pub const NAMED: [(&str, Format); 14] = [
        ("jsonl", Format::Jsonl),
        ("csv", Format::Csv),
        ("syslog", Format::Syslog),
        ("clf", Format::Clf),
        ("logfmt", Format::Logfmt),
        ("lines", Format::Lines),
        ("parquet", Format::Parquet),
        ("zeek", Format::Zeek),
        ("w3c", Format::W3c),
        ("auditd", Format::Auditd),
        ("cef", Format::Cef),
        ("leef", Format::Leef),
        ("cri", Format::Cri),
        ("evtx", Format::Evtx),
    ];

    /// The name that users give it.
    pub fn name(self) -> &'static str {
        Format::NAMED[self as usize].0
    }

    /// The format of this name, in any case.
    pub fn named(name: &str) -> Option<Format> {
        Format::NAMED.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, format)| *format)
    }

    /// The format that a file's ending tells, past what rotation adds: `events.json.2.gz`. Any kind of log may end in
    /// `.log`, so that tells none.
    pub fn of_path(path: &Path) -> Option<Format> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let name = name.trim_end_matches(".gz").trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-');
        match name.rsplit('.').next()? {
            "json" | "ndjson" => Some(Format::Jsonl),
            "tsv" => Some(Format::Csv),
            ending => Format::named(ending),
        }
    }

    /// Whether its files are written whole, and so cannot be followed.
    pub fn is_binary(self) -> bool {
        matches!(self, Format::Parquet | Format::Evtx)
    }
}

/// How an input's bytes become records.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Syntax {
    /// Its format; or, if that is to be found, the one that it has unless its text shows another.
    pub format: Format,
    /// Whether its text decides.
    pub finds_format: bool,
    /// Unless it is UTF-8. A byte order mark overrules it.
    pub encoding: Option<&'static Encoding>,
    /// Whether a line that does not begin with a time continues the record before.
    pub multiline: bool,
}

impl From<Format> for Syntax {
    fn from(format: Format) -> Syntax {
        Syntax { format, finds_format: false, encoding: None, multiline: false }
    }
}

impl Syntax {
    /// In the format that is `told`, or else in the one that its text shows, or else the `usual` one.
    pub fn new(told: Option<Format>, usual: Format) -> Syntax {
        Syntax { finds_format: told.is_none(), ..told.unwrap_or(usual).into() }
    }

    /// The same, once its format is known.
    pub fn with_format(self, format: Format) -> Syntax {
        Syntax { format, finds_format: false, ..self }
    }
}

/// The encoding of this name, by the labels of the WHATWG's Encoding Standard.
pub fn encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    let respelled = || Encoding::for_label_no_replacement(name.replace('-', "").as_bytes());
    Encoding::for_label_no_replacement(name.as_bytes())
        .or_else(respelled)
        .ok_or("name an encoding such as utf-8, utf-16le, latin1, windows-1252, shift_jis or gbk")
}

/// Reads a zone's name, or an offset. The system's database is likely newer than the one built in, but may be missing.
pub fn zone(text: &str) -> Result<TimeZone, &'static str> {
    let parser = DateTimeParser::new();
    let parsed =
        parser.parse_time_zone(text).or_else(|_| parser.parse_time_zone_with(&TimeZoneDatabase::bundled(), text));
    parsed.map_err(|_| "write a zone such as Europe/Berlin, or an offset such as +02:00")
}
