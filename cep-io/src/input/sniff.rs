//! Telling a text's format by trying each parser on its first lines. Runs, services, queries and `infer` all ask here.

use std::io;
use std::sync::Arc;

use cep_core::decode::{Next, Raw, Schema, Splitter, json_records, whole_json};
use cep_lang::plan::TypeId;

use crate::input::begins_with_time;
use crate::parse::{self, cef, clf, cri, csv, logfmt, syslog, w3c, zeek};
use crate::{Format, Syntax};

const LINES: usize = 200;
/// Fewer lines than this do not settle a live input's format.
pub const FEW_LINES: usize = 20;
/// Where one of these follows the time, it is no syslog host.
const LEVELS: [&str; 9] = ["trace", "debug", "info", "notice", "warn", "warning", "error", "fatal", "critical"];
/// How packed files begin that cannot be read.
const PACKINGS: [(&[u8], &str); 4] =
    [(b"\xfd7zXZ", "xz"), (b"\x28\xb5\x2f\xfd", "zstd"), (b"PK\x03\x04", "zip"), (b"BZh9", "bzip2")];

type LineTest = fn(&str) -> bool;

/// The beginning of a text.
pub struct Sample<'s> {
    pub bytes: &'s [u8],
    /// Whether no more is to be waited for.
    pub is_all: bool,
    pub syntax: Syntax,
    pub schema: &'s Arc<Schema>,
    pub bound_type: Option<TypeId>,
}

impl Sample<'_> {
    /// The format in which the declared types are meant to read the text, unless more of it is needed to tell.
    pub fn format(&self) -> io::Result<Option<Format>> {
        refuse_other_than_text(self.bytes)?;
        let text = String::from_utf8_lossy(self.bytes);
        let whole_lines = if self.is_all { &text } else { &text[..text.rfind('\n').unwrap_or(0)] };
        let lines =
            whole_lines.split(['\n', '\r']).map(|line| line.trim_matches('\0')).filter(|line| !line.trim().is_empty());
        let lines: Vec<_> = lines.take(LINES).collect();
        let (reads_some_lines, reads_only_lines) = self.schema.reads_plain_lines(self.bound_type);
        let is_json_usual = self.syntax.format == Format::Jsonl;
        Ok(match self.shown_format(&text, &lines) {
            Some(Format::Jsonl) if is_json_usual => Some(Format::Jsonl),
            _ if is_json_usual && lines.iter().any(|line| whole_json(line).is_some()) => Some(Format::Jsonl),
            Some(shown) if !reads_only_lines => Some(shown),
            _ if reads_some_lines && !lines.is_empty() => Some(Format::Lines),
            _ if !self.is_all && lines.len() < FEW_LINES => None,
            _ if self.schema.is_open() && !text.trim_start().starts_with('{') => Some(Format::Lines),
            _ => Some(self.syntax.format),
        })
    }

    fn shown_format(&self, text: &str, lines: &[&str]) -> Option<Format> {
        let timed: Vec<_> =
            lines.iter().copied().filter(|line| self.syntax.multiline && begins_with_time(line.as_bytes())).collect();
        let lines = if timed.is_empty() { lines } else { &timed };
        let fitting = |fits: LineTest| lines.iter().filter(|line| fits(line)).count();
        let most = |fits| 3 * fitting(fits) > 2 * lines.len();
        let by_line: [(Format, LineTest); _] = [
            (Format::Jsonl, |line| whole_json(line).is_some()),
            (Format::Cri, |line| cri::split(line.as_bytes()).is_some()),
            (Format::Auditd, |line| parse::members(Format::Auditd, line, None).is_ok()),
            (Format::Cef, |line| cef::payload(line).is_some_and(|payload| payload.starts_with("CEF"))),
            (Format::Leef, |line| cef::payload(line).is_some()),
            (Format::Syslog, is_syslog),
            (Format::Clf, clf::fits),
            (Format::Logfmt, |line| logfmt::are_most_valued(&logfmt::pairs(line))),
        ];
        // A log may begin with a banner, or be mostly stack traces. Then the declared names decide.
        let is_declared = |format, line: &&str| {
            let members = parse::members(format, line, None).unwrap_or_default();
            members.iter().any(|(name, _)| name != "message" && self.schema.find(name).is_wanted())
        };
        let some = |&(format, fits): &(Format, LineTest)| {
            !self.schema.is_open() && lines.iter().any(|line| fits(line) && is_declared(format, line))
        };
        let beginning = self.bytes.trim_ascii_start();
        (zeek::begins(beginning).then_some(Format::Zeek))
            .or_else(|| w3c::begins(beginning).then_some(Format::W3c))
            .or_else(|| self.is_spread_json(text).then_some(Format::Jsonl))
            .or_else(|| by_line.into_iter().find(|(_, fits)| most(*fits)).map(|(format, _)| format))
            .or_else(|| self.is_table(lines.len()).then_some(Format::Csv))
            .or_else(|| {
                by_line.into_iter().filter(some).rev().max_by_key(|(_, fits)| fitting(*fits)).map(|(format, _)| format)
            })
    }

    /// An array, a wrapping document, or an object that takes several lines.
    fn is_spread_json(&self, text: &str) -> bool {
        let text = text.trim_start();
        let wraps =
            || matches!(Splitter::default().next(text.as_bytes(), self.is_all, self.schema), Next::Between(2..));
        text.starts_with(['{', '['])
            && (json_records(text, self.schema).next().and_then(whole_json).is_some() || wraps())
    }

    fn is_table(&self, lines: usize) -> bool {
        let is_name = |name: &String| name.len() <= 60 && !name.starts_with(|c: char| c.is_ascii_digit());
        let guessed =
            csv::guess_header(self.bytes, self.is_all, self.schema).filter(|(_, alike)| lines > 1 && *alike >= 0.9);
        let declared = || csv::best_header(self.bytes, self.is_all, self.schema);
        let names_enough = |header: &parse::Header| {
            header.columns.iter().filter(|it| it.is_wanted()).count() >= header.names.len().min(2)
        };
        match self.schema.is_open() {
            true => guessed.is_some_and(|((header, ..), _)| header.names.len() > 1 && header.names.iter().all(is_name)),
            false => declared().is_some_and(|(header, ..)| guessed.is_some() || names_enough(&header)),
        }
    }
}

/// A file that holds no records at all, as opposed to one whose records cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("it is neither text nor Parquet; UTF-16 needs a byte order mark")]
pub struct NoText;

fn refuse_other_than_text(bytes: &[u8]) -> io::Result<()> {
    if let Some((_, name)) = PACKINGS.iter().find(|(mark, _)| bytes.starts_with(mark)) {
        return Err(io::Error::other(format!("it is packed with {name}: unpack it, or pack it with gzip")));
    }
    // A crash leaves NULs in a log too, but in one run.
    let runs = bytes[..bytes.len().min(1000)].chunk_by(|one, next| (*one == 0) == (*next == 0));
    if runs.filter(|run| run[0] == 0).count() > 3 { Err(io::Error::other(NoText)) } else { Ok(()) }
}

/// The parser takes any line that begins with a time, so this asks for more.
fn is_syslog(line: &str) -> bool {
    let is_host = |host: &str| {
        host.chars().all(|c| c.is_alphanumeric() || "-_.:".contains(c))
            && !LEVELS.iter().any(|level| level.eq_ignore_ascii_case(host))
    };
    let plain = syslog::without_colours(line);
    syslog::header(plain.as_deref().unwrap_or(line)).is_some_and(|entry| {
        let is_of_device = entry.timestamp == Raw::Undated
            || entry.app.is_some_and(|app| app.starts_with('%'))
            || matches!(&entry.timestamp, Raw::Text(time) if !time.starts_with(char::is_numeric))
                && entry.message.split(' ').next().is_some_and(|it| it.contains('='));
        entry.priority.is_some() || is_of_device || entry.app.is_some() && entry.host.is_some_and(is_host)
    })
}
