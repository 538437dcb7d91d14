//! Syslog: RFC 5424, RFC 3164, the files that syslog daemons write, and the dialects of devices.

use std::borrow::Cow;
use std::sync::LazyLock;

use cep_core::decode::Raw;
use nom::branch::alt;
use nom::bytes::complete::{is_a, is_not, tag, take_while_m_n};
use nom::character::complete::{char, digit1, one_of, space0, space1, u8};
use nom::combinator::{eof, iterator, not, opt, peek, recognize, rest, verify};
use nom::multi::{many0_count, many1_count};
use nom::sequence::{delimited, preceded, terminated};
use nom::{IResult, Parser};
use regex::Regex;

use super::{Fields, Members, Outcome, cef, logfmt, quoted, unescape};

const SEVERITIES: [&str; 8] = ["emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"];
const FACILITIES: [&str; 24] = [
    "kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv", "ftp", "ntp",
    "audit", "alert", "clock", "local0", "local1", "local2", "local3", "local4", "local5", "local6", "local7",
];
const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// A line's parts.
pub struct Entry<'a> {
    pub priority: Option<u8>,
    pub timestamp: Raw<'a>,
    pub host: Option<&'a str>,
    pub app: Option<&'a str>,
    pub pid: Option<&'a str>,
    msgid: Option<&'a str>,
    /// RFC 5424's structured data, as written.
    data: &'a str,
    pub message: &'a str,
}

impl Default for Entry<'_> {
    fn default() -> Self {
        Entry {
            priority: None,
            timestamp: Raw::Undated,
            host: None,
            app: None,
            pid: None,
            msgid: None,
            data: "",
            message: "",
        }
    }
}

pub fn read<'a>(line: &'a str, fields: &mut dyn Fields<'a>) -> Outcome {
    match without_colours(line) {
        Some(plain) => read_plain(&plain, &mut Owning(fields)),
        None => read_plain(line, fields),
    }
}

fn read_plain<'a>(line: &'a str, fields: &mut dyn Fields<'a>) -> Outcome {
    let entry = header(line).ok_or("it is not a syslog line, which begins with a priority or a time")?;
    let Entry { priority, timestamp, host, app, pid, msgid, data, mut message } = entry;
    if let Some((times, repeated)) = repetition(message) {
        fields.repeat(times);
        message = repeated;
    }
    let pairs = pairs_in(message);
    fields.set("timestamp", if timestamp == Raw::Undated { time_among(&pairs) } else { timestamp });
    let own = [("host", host), ("app", app), ("pid", pid), ("message", Some(message))];
    own.iter().for_each(|(name, value)| fields.set(name, value.map_or(Raw::Missing, Raw::from)));
    msgid.into_iter().for_each(|msgid| fields.set("msgid", msgid.into()));
    if let Some(priority) = priority {
        for (name, code, names) in
            [("facility", priority / 8, &FACILITIES[..]), ("severity", priority % 8, &SEVERITIES)]
        {
            fields.set(name, Raw::Coded(code.into(), names[usize::from(code)]));
        }
    }
    // What a message says does not overrule its header, nor complete that of a program.
    let is_free = |name: &str| match name {
        "timestamp" | "message" | "pid" | "facility" | "msgid" => false,
        "host" => host.is_none() && app.is_none(),
        "app" => app.is_none(),
        "severity" => priority.is_none() && app.is_none(),
        _ => true,
    };
    for (element, name, value) in parameters(data) {
        fields.set_alias(&format!("{element}.{name}"), value.clone());
        if is_free(name) {
            fields.set(name, value);
        }
    }
    pairs.into_iter().filter(|(name, _)| is_free(name)).for_each(|(name, value)| fields.set(&name, value));
    Ok(None)
}

/// What a syslog message's header has of these, if it has a time.
pub fn host_and_time(line: &str) -> Option<(Option<&str>, Cow<'_, str>)> {
    let Entry { host, timestamp: Raw::Text(time), .. } = header(line)? else { return None };
    Some((host, time))
}

/// The parts of a line that has no colour codes.
pub fn header(line: &str) -> Option<Entry<'_>> {
    let priority = delimited(char('<'), verify(u8::<_, ()>, |priority| *priority < 192), char('>'));
    let (line, priority) = opt(priority).parse(line).ok()?;
    let standard = alt((structured, preceded((opt(tag("1 ")), space0), traditional))).parse(line).ok().map(|it| it.1);
    // In `TIME UTC: %TAG: …` and `TIME host : %TAG: …`, what stands before the tag is no app.
    let is_doubtful = |it: &Entry| it.host.is_none() && it.message.starts_with('%') || it.message.starts_with(": %");
    let entry = match standard {
        Some(entry) if is_doubtful(&entry) => cisco(line).unwrap_or(entry),
        Some(entry) => entry,
        None => {
            cisco(line).or_else(|| (priority.is_some() || is_of_firewall(line)).then(|| undated(line.trim_start())))?
        }
    };
    Some(Entry { priority, ..entry })
}

/// `1 2025-01-31T12:00:00Z host app 77 ID [data] message`
fn structured(input: &str) -> IResult<&str, Entry<'_>> {
    let word = || terminated(is_not(" "), char(' ')).map(|word| Some(word).filter(|word| *word != "-"));
    let element = (char('['), many0_count(alt((is_not("\"]"), recognize(quoted)))), char(']'));
    let data = terminated(alt((tag("-"), recognize(many1_count(element)))), (opt(char(' ')), opt(char('\u{feff}'))));
    let (message, (_, timestamp, host, app, pid, msgid, data)) =
        (tag("1 "), word(), word(), word(), word(), word(), data).parse(input)?;
    let timestamp = timestamp.map_or(Raw::Undated, Raw::from);
    Ok(("", Entry { priority: None, timestamp, host, app, pid, msgid, data, message }))
}

/// The parameters in `[element name="value" …]…`, each with its element.
fn parameters(data: &str) -> Vec<(&str, &str, Raw<'_>)> {
    let mut element = "";
    let parameter = (preceded(space1, is_not("= ]")), preceded(char('='), quoted));
    let piece = alt((preceded(char('['), is_not(" ]")).map(Err), parameter.map(Ok), char(']').map(|_| Err(""))));
    let found = |piece| match piece {
        Ok((name, (value, _))) => Some((element, name, Raw::Text(unescape(value, "\\\"]")))),
        Err(id) => {
            element = id;
            None
        }
    };
    iterator(data, piece).by_ref().filter_map(found).collect()
}

/// `app[77]: `
fn app(input: &str) -> IResult<&str, (&str, Option<&str>)> {
    let pid = opt(delimited(char('['), is_not("]"), char(']')));
    terminated((is_not(" :["), pid), (char(':'), alt((tag(" "), eof)))).parse(input)
}

/// `Jan 31 12:00:00 host app[77]: message`. The host, the app and the pid may each be missing.
fn traditional(input: &str) -> IResult<&str, Entry<'_>> {
    let digits = |count| take_while_m_n(count, count, |c: char| c.is_ascii_digit());
    let is_month = |word: &str| MONTHS.iter().any(|month| month.eq_ignore_ascii_case(word));
    let month = verify(take_while_m_n(3, 3, |c: char| c.is_ascii_alphabetic()), is_month);
    let day = (month, space1, digit1, space1, opt((digit1, space1)));
    let spelled = recognize((opt((digits(4), space1)), day, is_a("0123456789:.")));
    let numeric = recognize((digit1, is_a("0123456789-/."), one_of("Tt "), peek(digit1), is_not(" ")));
    let since_epoch = terminated(recognize((digits(10), opt((char('.'), digit1)))), space1);
    let host = terminated(preceded(not(is_pair), is_not(" ")), space0);
    let origin = alt((app.map(|app| (None, Some(app))), (opt(host), opt(app))));
    (alt((since_epoch, spelled, numeric)), space0, origin, rest)
        .map(|(timestamp, _, (host, app), message): (&str, _, _, _)| {
            // With a colon after the time, a Cisco tag is not the app of a host.
            let keeps_tag = timestamp.ends_with(':')
                && host.is_none()
                && app.is_some_and(|(app, _): (&str, _)| app.starts_with('%'));
            let message = if keeps_tag { input[timestamp.len()..].trim_start() } else { message };
            let (app, pid) = app.unzip();
            Entry {
                timestamp: timestamp.trim_end_matches(':').into(),
                host,
                app,
                pid: pid.flatten(),
                message,
                ..Entry::default()
            }
        })
        .parse(input)
}

fn is_pair(input: &str) -> IResult<&str, char> {
    preceded(is_not("= "), char('=')).parse(input)
}

/// Whether a line is `key=value` with the keys of FortiGate, Sophos or SonicWall. Collectors store those without a header.
fn is_of_firewall(line: &str) -> bool {
    let pairs = logfmt::pairs(line);
    let has = |wanted: &&str| pairs.iter().any(|(key, _)| key == wanted);
    logfmt::are_most_valued(&pairs)
        && ["devname", "devid", "logid", "log_id", "fw"].iter().any(has)
        && ["time", "timestamp", "eventtime"].iter().any(has)
}

/// `app[77]: message`, or just a message.
fn undated(line: &str) -> Entry<'_> {
    let host_and_app = (terminated(preceded(not(is_pair), is_not(" ")), space1).map(Some), app);
    let origin = alt((app.map(|app| (None, app)), verify(host_and_app, |(_, (_, pid))| pid.is_some()))).parse(line);
    match origin {
        Ok((message, (host, (app, pid)))) => Entry { host, app: Some(app), pid, message, ..Entry::default() },
        Err(_) => Entry { message: line, ..Entry::default() },
    }
}

/// `29: host: *Apr 29 13:58:40.411 UTC: %SYS-5-CONFIG_I: message`. Any part before the tag may be missing, or the tag.
fn cisco(line: &str) -> Option<Entry<'_>> {
    static TAG: LazyLock<Regex> = LazyLock::new(|| regex(r"^((?:[\w.*/:+-]+ +){0,12}?)(%[A-Z][\w-]*-[0-7]-\w+)"));
    static TIME: LazyLock<Regex> = LazyLock::new(|| {
        let date = r"(?:\d{4} )?[A-Z][a-z]{2} +\d\d?(?: \d{4})? |\d{4}-\d\d-\d\dT";
        let zone = r"Z|[+-]\d\d:\d\d| (?:[A-Z]{1,3}T|UTC|MSK)\b";
        regex(&format!(r"[*.]?((?:{date})\d\d?:\d\d:\d\d)( [AP]M)?(\.\d+)?( [AP]M)?({zone})?"))
    });
    let (head, app, message) = match TAG.captures(line) {
        Some(found) => (found.get(1)?.as_str(), Some(found.get(2)?.as_str()), &line[found.get(1)?.end()..]),
        None => {
            let time = TIME.find(line)?;
            let is_head = line[..time.start()].split_whitespace().all(|word| word.ends_with(':'));
            (&line[..time.end()], None, line[time.end()..].strip_prefix(": ").filter(|_| is_head)?)
        }
    };
    let time = TIME.captures(head);
    let around = time.as_ref().map_or(0..0, |time| time.get_match().range());
    let words = [&head[..around.start], &head[around.end..]].into_iter().flat_map(str::split_whitespace);
    // The others are counters, the time since start-up, and `*task` names.
    let host = words
        .map(|word| word.trim_end_matches(':'))
        .find(|word| !word.starts_with('*') && word.contains(|c| !"0123456789:".contains(c)));
    let in_order = |time: regex::Captures| [1, 3, 2, 4, 5].map(|at| time.get(at).map_or("", |it| it.as_str())).concat();
    Some(Entry {
        timestamp: time.map_or(Raw::Undated, |time| in_order(time).into()),
        host,
        app,
        message,
        ..Entry::default()
    })
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("it is valid")
}

/// rsyslog's `message repeated 4 times: [ MESSAGE]`.
fn repetition(message: &str) -> Option<(u32, &str)> {
    let (times, rest) = message.trim_start().strip_prefix("message repeated ")?.split_once(" times: [")?;
    let times = times.parse::<u64>().ok()?.try_into().unwrap_or(u32::MAX);
    Some((times, rest.trim_end().strip_suffix(']').map(|text| text.strip_prefix(' ').unwrap_or(text))?))
}

/// The fields of a message that is CEF or LEEF, or is all `key=value` but for a label such as `[UFW BLOCK]`.
fn pairs_in(message: &str) -> Members<'_> {
    if message.starts_with(['C', 'L']) && cef::payload(message).is_some_and(|payload| payload.len() == message.len()) {
        return cef::members(message).unwrap_or_default();
    }
    let mut rest = message.trim_start();
    while let Some((_, after)) = rest.strip_prefix('[').and_then(|label| label.split_once(']')) {
        rest = after.trim_start();
    }
    let pairs = if is_pair(rest).is_ok() { logfmt::pairs(rest) } else { Vec::new() };
    if !logfmt::are_most_valued(&pairs) {
        return Members::new();
    }
    let valued = pairs.into_iter().filter_map(|(key, value)| Some((key.into(), value?)));
    valued.filter(|(_, value)| !matches!(value, Raw::Junk(_))).collect()
}

/// The time that a firewall gives among its pairs, in place of a header.
fn time_among<'a>(pairs: &Members<'a>) -> Raw<'a> {
    let value = |key| pairs.iter().find(|(name, _)| name == key).map(|(_, value)| value);
    let joined = || {
        let zone = value("tz").or(value("timezone")).map(Raw::to_text).unwrap_or_default();
        Some(format!("{} {} {zone}", value("date")?.to_text(), value("time")?.to_text()).into())
    };
    let dated =
        || ["timestamp", "rt", "devTime", "time"].into_iter().filter_map(value).find(|it| it.to_text().len() >= 10);
    value("eventtime").cloned().or_else(joined).or_else(|| dated().cloned()).unwrap_or(Raw::Undated)
}

/// The line without the codes that colour a terminal, if it has any. rsyslog writes their ESC as `#033`.
pub fn without_colours(line: &str) -> Option<String> {
    static CODE: LazyLock<Regex> = LazyLock::new(|| regex(r"(?:\x1b|#033)\[[0-9;:]*[mK]"));
    (memchr::memchr2(0x1b, b'#', line.as_bytes()).is_some() && CODE.is_match(line))
        .then(|| CODE.replace_all(line, "").into())
}

/// Hands on copies of values that borrow from a short-lived text.
struct Owning<'o, 'a>(&'o mut dyn Fields<'a>);

impl<'short> Fields<'short> for Owning<'_, '_> {
    fn set(&mut self, name: &str, value: Raw<'short>) {
        self.0.set(name, value.into_owned());
    }

    fn set_alias(&mut self, name: &str, value: Raw<'short>) {
        self.0.set_alias(name, value.into_owned());
    }

    fn repeat(&mut self, times: u32) {
        self.0.repeat(times);
    }
}
