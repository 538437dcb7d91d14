//! The input formats, and the endings that stand for them.

use std::path::Path;

/// How an input's bytes are records.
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
}

impl Format {
    /// Each format under the name that users give it.
    pub const NAMED: [(&str, Format); 7] = [
        ("jsonl", Format::Jsonl),
        ("csv", Format::Csv),
        ("syslog", Format::Syslog),
        ("clf", Format::Clf),
        ("logfmt", Format::Logfmt),
        ("lines", Format::Lines),
        ("parquet", Format::Parquet),
    ];

    /// The format that a file's ending stands for, past what rotation adds: `auth.log.2.gz`.
    pub fn of_path(path: &Path) -> Option<Format> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let name = name.trim_end_matches(".gz").trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-');
        match name.rsplit('.').next()? {
            "json" | "ndjson" => Some(Format::Jsonl),
            "tsv" => Some(Format::Csv),
            "log" | "txt" => Some(Format::Lines),
            ending => Format::NAMED.iter().find(|(name, _)| *name == ending).map(|(_, format)| *format),
        }
    }
}
