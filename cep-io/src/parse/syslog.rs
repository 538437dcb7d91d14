//! Syslog: RFC 5424, RFC 3164, and the files that syslog daemons write, which have no priority.

use cep_core::internal::Raw;
use nom::branch::alt;
use nom::bytes::complete::{is_a, is_not, tag, take_while_m_n};
use nom::character::complete::{char, digit1, one_of, space0, space1, u8};
use nom::combinator::{eof, opt, recognize, rest, verify};
use nom::multi::{many0_count, many1_count};
use nom::sequence::{delimited, preceded, terminated};
use nom::{IResult, Parser};

use super::{quoted, unless_dash};

pub const FIELDS: [&str; 7] = ["timestamp", "host", "app", "pid", "message", "facility", "severity"];

const SEVERITIES: [&str; 8] = ["emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"];
const FACILITIES: [&str; 24] = [
    "kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv", "ftp", "ntp",
    "audit", "alert", "clock", "local0", "local1", "local2", "local3", "local4", "local5", "local6", "local7",
];

pub fn read(line: &str) -> Result<[Raw<'_>; 7], &'static str> {
    let priority = delimited(char('<'), verify(u8, |priority| *priority < 192), char('>'));
    let (_, (priority, [timestamp, host, app, pid, message])) = (opt(priority), alt((structured, traditional)))
        .parse(line)
        .map_err(|_| "it is not a syslog line, which begins with a priority or a time")?;
    let coded = |code: Option<u8>, names: &[&'static str]| {
        code.map_or(Raw::Missing, |code| Raw::Coded(code.into(), names[usize::from(code)]))
    };
    let (facility, severity) =
        (coded(priority.map(|code| code / 8), &FACILITIES), coded(priority.map(|code| code % 8), &SEVERITIES));
    Ok([timestamp, host, app, pid, message, facility, severity])
}

/// `1 2025-01-31T12:00:00Z host app 77 ID [data] message`
fn structured(input: &str) -> IResult<&str, [Raw<'_>; 5]> {
    let word = || terminated(is_not(" "), char(' ')).map(unless_dash);
    let element = (char('['), many0_count(alt((is_not("\"]"), recognize(quoted)))), char(']'));
    let data = alt((tag("-"), recognize(many1_count(element))));
    let message = preceded((data, opt(char(' ')), opt(char('\u{feff}'))), rest);
    (tag("1 "), word(), word(), word(), word(), word(), message)
        .map(|(_, timestamp, host, app, pid, _, message)| [timestamp, host, app, pid, message.into()])
        .parse(input)
}

/// `Jan 31 12:00:00 host app[77]: message`. The host, the app and the pid may each be missing.
fn traditional(input: &str) -> IResult<&str, [Raw<'_>; 5]> {
    let month = take_while_m_n(3, 3, |c: char| c.is_ascii_alphabetic());
    let spelled = recognize((month, space1, digit1, space1, opt((digit1, space1)), is_a("0123456789:.")));
    let numeric = recognize((digit1, is_a("0123456789-/."), one_of("Tt "), is_not(" ")));
    let app = || (is_not(" :["), opt(delimited(char('['), is_not("]"), char(']'))), (char(':'), alt((tag(" "), eof))));
    let origin = alt((app().map(|app| (None, Some(app))), (opt(terminated(is_not(" "), space0)), opt(app()))));
    (space0, alt((spelled, numeric)), space0, origin, rest)
        .map(|(_, timestamp, _, (host, app), message)| {
            let (app, pid) = app.map_or((None, None), |(app, pid, _)| (Some(app), pid));
            [Some(timestamp), host, app, pid, Some(message)].map(|part| part.map_or(Raw::Missing, Raw::from))
        })
        .parse(input)
}
