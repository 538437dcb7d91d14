//! ArcSight's CEF and QRadar's LEEF: a header between bars, then `key=value`. Either may follow a syslog header.

use std::borrow::Cow;

use cep_core::decode::Raw;

use super::{Fields, Members, Outcome, syslog, unescape};

const CEF: [&str; 7] =
    ["cefVersion", "deviceVendor", "deviceProduct", "deviceVersion", "deviceEventClassId", "name", "severity"];
const LEEF: [&str; 5] = ["leefVersion", "deviceVendor", "deviceProduct", "deviceVersion", "eventId"];
/// The keys that may hold the event's time, the best first.
const TIMES: [&str; 5] = ["rt", "deviceReceiptTime", "devTime", "end", "start"];

/// The line from `CEF:0|` or `LEEF:1.0|` on.
pub fn payload(line: &str) -> Option<&str> {
    let head = &line[..line.find('|')?];
    let mark = head.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.').trim_end().strip_suffix(':')?;
    ["CEF", "LEEF"].into_iter().find_map(|name| Some(&line[mark.strip_suffix(name)?.len()..]))
}

pub fn read<'a>(line: &'a str, fields: &mut dyn Fields<'a>) -> Outcome {
    // A collector writes other messages to the same file.
    let Some(payload) = payload(line) else {
        return syslog::read(line, fields).map_err(|_| "it has no CEF:0| or LEEF:1.0|");
    };
    let members = members(payload).ok_or("its header is cut short: some of its bars are missing")?;
    let header = syslog::header(&line[..line.len() - payload.len()]).unwrap_or_default();
    let own_time = TIMES.iter().find_map(|key| value_of(&members, key));
    let own_time = own_time.map(|time| in_format(time, value_of(&members, "devTimeFormat")));
    fields.set("timestamp", own_time.unwrap_or(header.timestamp));
    header.host.into_iter().for_each(|host| fields.set("host", host.into()));
    members.into_iter().for_each(|(name, value)| fields.set(&name, value));
    Ok(None)
}

fn value_of<'m>(members: &'m Members, key: &str) -> Option<&'m str> {
    members.iter().find_map(|(name, value)| match value {
        Raw::Text(text) if name == key && !text.is_empty() => Some(text.as_ref()),
        _ => None,
    })
}

/// The fields of a `payload`, unless its header is cut short.
pub fn members(payload: &str) -> Option<Members<'_>> {
    let (mark, mut rest) = payload.split_once(':')?;
    let (names, mut members) = (if mark == "CEF" { &CEF[..] } else { &LEEF }, Members::new());
    for (at, name) in names.iter().enumerate() {
        let end = unescaped(rest, b'|').next().or((at + 1 == names.len()).then_some(rest.len()))?;
        members.push(((*name).into(), Raw::Text(unescape(rest[..end].trim(), "\\|"))));
        rest = rest.get(end + 1..).unwrap_or_default();
    }
    match delimiter(&mut rest, payload.starts_with("LEEF:2")).filter(|_| mark == "LEEF") {
        Some(delimiter) => {
            let pairs = rest.split(&*delimiter).filter_map(|pair| pair.split_once('='));
            members.extend(pairs.map(|(key, value)| (key.trim().into(), Raw::Text(unescape(value, "=")))));
        }
        None => add_extension(rest, if mark == "CEF" { "\\=nr|" } else { "=" }, &mut members),
    }
    Some(members)
}

/// Where `mark` stands without a backslash before it.
fn unescaped(text: &str, mark: u8) -> impl Iterator<Item = usize> {
    let is_bare =
        move |&at: &usize| text.as_bytes()[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0;
    memchr::memchr_iter(mark, text.as_bytes()).filter(is_bare)
}

/// A value runs up to the space before the next key.
fn add_extension<'a>(text: &'a str, escapes: &str, members: &mut Members<'a>) {
    let key_before = |equals: usize| {
        let before = text[..equals].trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "_.,[]-".contains(c));
        (before.len() < equals && (before.is_empty() || before.ends_with(' '))).then_some(before.len()..equals)
    };
    let mut keys = unescaped(text, b'=').filter_map(key_before).peekable();
    while let Some(key) = keys.next() {
        let value = &text[key.end + 1..keys.peek().map_or(text.len(), |next| next.start)];
        members.push((text[key].into(), Raw::Text(unescape(value.trim_end(), escapes))));
    }
}

/// What stands between LEEF's attributes, if not just spaces. Version 2 may name it in a last field of the header.
fn delimiter(attributes: &mut &str, may_be_named: bool) -> Option<Cow<'static, str>> {
    let named = attributes.split_once('|').filter(|(name, _)| may_be_named && name.len() <= 6 && !name.contains('='));
    if let Some((name, rest)) = named {
        *attributes = rest;
        let code = name
            .trim_start_matches(['0', '\\'])
            .strip_prefix('x')
            .and_then(|digits| u32::from_str_radix(digits, 16).ok());
        if let Some(own) = code.and_then(char::from_u32).or(name.parse().ok()) {
            return Some(own.to_string().into());
        }
    }
    // rsyslog writes a tab as `#011`, and Palo Alto goes on with bars.
    let has_bars = attributes.split('|').skip(1).take(2).filter(|part| part.contains('=')).count() == 2;
    ["\t", "#011"].into_iter().find(|it| attributes.contains(it)).or(has_bars.then_some("|")).map(Cow::from)
}

/// A time in LEEF's `devTimeFormat`, which is Java's. Only the order of day and month is needed of it: the decoder reads
/// every spelling that has one reading.
fn in_format(time: &str, format: Option<&str>) -> Raw<'static> {
    let reordered = || {
        let (date, rest) = time.split_once(' ').unwrap_or((time, ""));
        let parts =
            || format.into_iter().flat_map(|it| it.split([' ', '/', '-', '.'])).zip(date.split(['/', '-', '.']));
        let [year, month, day] = ["yyyy", "MM", "dd"].map(|wanted| parts().find(|(name, _)| *name == wanted));
        Some(format!("{}-{}-{} {rest}", year?.1, month?.1, day?.1))
    };
    reordered().unwrap_or_else(|| time.into()).into()
}
