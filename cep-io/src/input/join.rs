//! Records that take more than their own line: stack traces, a container's partial lines, and "last message repeated".

use std::io;
use std::sync::LazyLock;

use memchr::memmem;
use regex::bytes::Regex;

use super::frame::Framer;
use super::{Bodies, Body, RECORD_BYTES, Span, Text};
use crate::Format;
use crate::parse::{cri, syslog};

const REPEATED: &str = "last message repeated ";

/// A record that may yet go on.
struct Unfinished {
    first_line: u64,
    last_line: u64,
    bytes: Vec<u8>,
    too_long: bool,
}

impl Unfinished {
    fn new(span: &Span, bytes: Vec<u8>) -> Unfinished {
        Unfinished { first_line: span.line, last_line: span.line, bytes, too_long: span.too_long }
    }

    fn extend(&mut self, span: &Span, more: &[u8]) {
        (self.last_line, self.too_long) =
            (span.line, self.too_long || span.too_long || self.bytes.len() > RECORD_BYTES);
        self.bytes.extend(if self.too_long { &[] } else { more });
    }

    fn finish(self, text: &mut Text) {
        text.push(self.first_line, &self.bytes, self.too_long);
    }
}

/// Makes whole records of a framer's lines.
pub struct Joiner {
    lines: Framer,
    multiline: bool,
    /// A container has one for each of its two streams.
    unfinished: [Option<Unfinished>; 2],
    /// The last line of syslog that was no repeat.
    last: Vec<u8>,
    /// The format that the last block was found to have.
    found: Option<Format>,
    /// How the lines ended, while the records that this finished are handed on.
    ending: Option<io::Result<Option<Body>>>,
}

impl Joiner {
    pub fn new(lines: Framer, multiline: bool) -> Joiner {
        Joiner { lines, multiline, unfinished: [None, None], last: Vec::new(), found: None, ending: None }
    }

    fn join(&mut self, lines: Text) -> Text {
        self.found = lines.format;
        let lines = if self.lines.format() == Format::Syslog { self.spell_out_repeats(lines) } else { lines };
        let take = match self.lines.format() {
            Format::Cri => Joiner::take_partial,
            Format::Lines | Format::Syslog if self.multiline => Joiner::take_continued,
            _ => return lines,
        };
        let mut text = Text { format: lines.format, is_joined: true, ..Text::default() };
        lines.records.iter().for_each(|span| take(self, span, &lines.bytes[span.bytes.clone()], &mut text));
        text
    }

    fn take_continued(&mut self, span: &Span, line: &[u8], text: &mut Text) {
        match &mut self.unfinished[0] {
            open if begins_with_time(line) => {
                open.replace(Unfinished::new(span, line.to_vec())).into_iter().for_each(|last| last.finish(text))
            }
            Some(open) => {
                let breaks = (span.line - open.last_line).min(RECORD_BYTES as u64) as usize;
                open.extend(span, &[&b"\n".repeat(breaks), line].concat());
            }
            None => text.push(span.line, line, span.too_long),
        }
    }

    /// The record has the time of its first part.
    fn take_partial(&mut self, span: &Span, line: &[u8], text: &mut Text) {
        let Some(part) = cri::split(line) else { return text.push(span.line, line, span.too_long) };
        let open = &mut self.unfinished[usize::from(part.stream == b"stderr")];
        match open {
            Some(begun) => begun.extend(span, part.message),
            None if !part.is_partial => return text.push(span.line, line, span.too_long),
            None => *open = Some(Unfinished::new(span, [part.timestamp, part.stream, b"F", part.message].join(&b' '))),
        }
        open.take_if(|_| !part.is_partial).into_iter().for_each(|whole| whole.finish(text));
    }

    /// BSD's daemons write "last message repeated 4 times". This gives it the form that has the message in it.
    fn spell_out_repeats(&mut self, lines: Text) -> Text {
        if memmem::find(&lines.bytes, REPEATED.as_bytes()).is_none() {
            lines.records.last().inspect(|span| lines.bytes[span.bytes.clone()].clone_into(&mut self.last));
            return lines;
        }
        let mut text = Text { format: lines.format, ..Text::default() };
        for span in &lines.records {
            let line = &lines.bytes[span.bytes.clone()];
            match repeat_of(&self.last, line).filter(|_| text.bytes.len() < 16 * RECORD_BYTES) {
                Some(spelled) => text.push(span.line, spelled.as_bytes(), false),
                None => {
                    text.push(span.line, line, span.too_long);
                    line.clone_into(&mut self.last);
                }
            }
        }
        text
    }
}

/// `line` with the message of the `last` one, if it says that this was repeated, and is from the same host.
fn repeat_of(last: &[u8], line: &[u8]) -> Option<String> {
    let (line, last) = (str::from_utf8(line).ok()?.trim_end(), syslog::header(str::from_utf8(last).ok()?)?);
    // macOS writes dashes in place of the host.
    let line = &line.strip_suffix(" ---").map_or(line.into(), |it| it.replacen("---", last.host.unwrap_or("-"), 1));
    let (head, count) = line.split_once(REPEATED)?;
    let times: u64 = count.strip_suffix(" times").or(count.strip_suffix(" time"))?.parse().ok()?;
    let own = syslog::header(line)?;
    let pid = last.pid.map(|pid| format!("[{pid}]")).unwrap_or_default();
    let app = last.app.map(|app| format!("{app}{pid}: ")).unwrap_or_default();
    let is_repeat = own.host == last.host && own.app.is_none() && own.message.starts_with(REPEATED);
    is_repeat.then(|| format!("{head}{app}message repeated {times} times: [ {}]", last.message))
}

/// Whether a line begins with a date or a time of day, perhaps after a bracket, a level, a colour code or a syslog priority.
pub fn begins_with_time(line: &[u8]) -> bool {
    static TIME: LazyLock<Regex> = LazyLock::new(|| {
        let month = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*";
        let level = "(?:TRACE|DEBUG|INFO|WARN|WARNING|ERROR|FATAL)";
        let times = [
            r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(?:, |[ T_:-]+)\d",
            r"(?:\d\d[-/]\d\d )?\d\d?:\d\d:\d\d",
            &format!(r"(?:[A-Z][a-z]{{2}},? )?(?:{month} +\d|\d{{1,4}}[-/ ]{month}[-/ ]+\d)"),
            r"\d{6,8}[ T-]\d\d:?\d\d",
            r"1\d{9}(?:\d{3}){0,3}\b",
            // glog, and the kernel's seconds since start-up.
            r"[IWEF]\d{4,8} \d\d:",
            r" *\d+\.\d{6}\]",
        ];
        let pattern = format!(
            r"(?-u)^(?:\xef\xbb\xbf)?(?:\x1b\[[0-9;]*m)*(?:<\d{{1,3}}>|(?:\[?{level} *\]?:? +)?[\[(<]?(?:{}))",
            times.join("|")
        );
        Regex::new(&pattern).expect("it is valid")
    });
    TIME.is_match(line)
}

impl Bodies for Joiner {
    fn next_body(&mut self) -> io::Result<Option<Body>> {
        loop {
            if let Some(ending) = self.ending.take() {
                return ending;
            }
            let text = match self.lines.next_body() {
                Ok(Some(Body::Text(lines))) => self.join(lines),
                ending => {
                    // A writer that pauses has finished its record.
                    let is_pause = ending.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock);
                    let finishes = !is_pause || self.lines.format() != Format::Cri;
                    self.ending = (!is_pause).then_some(ending);
                    let mut text = Text { format: self.found, is_joined: true, ..Text::default() };
                    self.unfinished
                        .iter_mut()
                        .filter_map(|it| it.take_if(|_| finishes))
                        .for_each(|it| it.finish(&mut text));
                    text
                }
            };
            if !text.records.is_empty() || text.header.is_some() {
                return Ok(Some(Body::Text(text)));
            }
        }
    }

    fn line(&self) -> u64 {
        self.lines.line()
    }
}
