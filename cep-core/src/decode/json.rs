//! A JSON object into a record's slots, passing over whatever no type reads.
//!
//! This is where a run spends most of its time. So expected names and plain values are read here, and
//! `serde_json` is left the rest: rare escapes, exponents, lists that are read, and saying what is wrong.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::json_string::{self, EACH};
use super::json_text::is_too_deep;
use super::json_value::{is_journal_field, journal_text, parse};
use super::name_cache::{NameCache, ROOT};
use super::record::{Names, Raw, Record, Target};
use crate::limits;

/// As many as a `u64` always holds.
const MOST_DIGITS: usize = 19;

/// Fills `record` from one JSON object, or says why `text` is none.
#[inline]
pub fn read<'a>(text: &'a str, record: &mut Record<'a>, names: &Names, cache: &mut NameCache) -> Result<(), String> {
    cache.begin_record();
    let end = Reader { text, record, names, cache, depth: 0 }.object(past_space(text, 0), Some(ROOT));
    if end.is_some_and(|end| past_space(text, end) == text.len()) { Ok(()) } else { Err(fault(text)) }
}

#[cold]
fn fault(text: &str) -> String {
    if is_too_deep(text) {
        return format!("it is nested more than {} deep", limits::RECORD_NESTING);
    }
    match parse(text) {
        Ok(_) => "it is not a JSON object".into(),
        Err(error) => format!("it is not valid JSON: {}", error.to_string().replace(" line 1 column", " column")),
    }
}

/// Its methods take where something begins and give where it ends, or nothing if it is not JSON.
struct Reader<'r, 'a> {
    text: &'a str,
    record: &'r mut Record<'a>,
    names: &'r Names,
    cache: &'r mut NameCache,
    depth: usize,
}

impl Reader<'_, '_> {
    /// `parent` is the number of its name, unless none of its members is read.
    fn object(&mut self, start: usize, parent: Option<usize>) -> Option<usize> {
        match parent {
            Some(parent) => self.items(start, *b"{}", |reader, at| reader.member(at, parent)),
            None => self.items(start, *b"{}", Self::unread),
        }
    }

    #[inline(always)]
    fn items(
        &mut self,
        start: usize,
        [open, close]: [u8; 2],
        item: impl Fn(&mut Self, usize) -> Option<usize>,
    ) -> Option<usize> {
        let (text, bytes) = (self.text, self.text.as_bytes());
        let mut at = past(text, start, open).filter(|_| self.depth < limits::RECORD_NESTING)?;
        if bytes.get(at) == Some(&close) {
            return Some(at + 1);
        }
        self.depth += 1;
        loop {
            at = past_space(text, item(self, at)?);
            match *bytes.get(at)? {
                b',' => at = past_space(text, at + 1),
                other => {
                    self.depth -= 1;
                    return (other == close).then_some(at + 1);
                }
            }
        }
    }

    #[inline(always)]
    fn member(&mut self, start: usize, parent: usize) -> Option<usize> {
        let text = self.text;
        let (number, at) = match self.cache.expected_in(text.as_bytes().get(start..)?, parent) {
            Some((number, length)) => (number, past_space(text, start + length)),
            None => self.unexpected_name(start, parent)?,
        };
        let target = self.cache.target(number);
        if let Some(end) = plain(text, at, target.is_wanted().then_some((&mut *self.record, target))) {
            return Some(end);
        }
        let is_object = text.as_bytes().get(at) == Some(&b'{');
        let end = if is_object { self.object(at, target.is_parent().then_some(number)) } else { self.value(at) }?;
        let target = self.cache.target(number);
        if target.takes_objects() || target.is_wanted() && !is_object {
            let value = value_for(target, &text[at..end]);
            let is_bytes =
                target.is_text && matches!(value, Raw::List(_)) && is_journal_field(text, self.cache.name(number));
            self.record.set(target, if is_bytes { journal_text(value) } else { value });
        }
        Some(end)
    }

    /// Its number, and where its value begins.
    #[cold]
    fn unexpected_name(&mut self, start: usize, parent: usize) -> Option<(usize, usize)> {
        let (text, end) = (self.text, name_end(self.text, start)?);
        let written = &text[start + 1..end - 1];
        let unescaped =
            written.contains('\\').then(|| serde_json::from_str::<String>(&text[start..end]).ok()).flatten();
        let number = self.cache.find(self.names, parent, unescaped.as_deref().unwrap_or(written));
        Some((number, past(text, past_space(text, end), b':')?))
    }

    #[inline(always)]
    fn unread(&mut self, start: usize) -> Option<usize> {
        let text = self.text;
        self.value(past(text, past_space(text, name_end(text, start)?), b':')?)
    }

    /// Passes over a value.
    #[inline(always)]
    fn value(&mut self, start: usize) -> Option<usize> {
        match self.text.as_bytes().get(start)? {
            b'{' => self.object(start, None),
            b'[' => self.list(start),
            _ => plain(self.text, start, None).or_else(|| any_end(self.text, start)),
        }
    }

    #[inline(never)]
    fn list(&mut self, start: usize) -> Option<usize> {
        self.items(start, *b"[]", Self::value)
    }
}

/// A value such as `1e999` spoils only its own field.
fn value_for<'a>(target: &Target, written: &'a str) -> Raw<'a> {
    match parse(written) {
        Ok(Raw::Float(_)) if target.is_text => written.into(),
        Ok(value) => value,
        Err(_) if target.is_parent() && written.starts_with('{') => Raw::Object,
        Err(_) => Raw::Junk(written.into()),
    }
}

#[inline(always)]
fn past_space(text: &str, mut at: usize) -> usize {
    while let Some(byte @ ..=b' ') = text.as_bytes().get(at)
        && matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
    {
        at += 1;
    }
    at
}

/// What follows `mark`, which must stand at `at`.
#[inline(always)]
fn past(text: &str, at: usize, mark: u8) -> Option<usize> {
    (*text.as_bytes().get(at)? == mark).then(|| past_space(text, at + 1))
}

#[inline(always)]
fn name_end(text: &str, start: usize) -> Option<usize> {
    match text.as_bytes().get(start)? {
        b'"' if let Some((end, _)) = json_string::end(text.as_bytes(), start) => Some(end),
        b'"' => any_end(text, start),
        _ => None,
    }
}

#[inline(never)]
fn any_end(text: &str, start: usize) -> Option<usize> {
    let mut json = serde_json::Deserializer::from_str(text.get(start..)?);
    Some(start + <&RawValue>::deserialize(&mut json).ok()?.get().len())
}

/// Where a value goes, if it is read.
type Wanted<'w, 'a> = Option<(&'w mut Record<'a>, &'w Target)>;

/// Takes a value if it is a plain one. Each kind is stored by its own code, so that none is put together in memory first.
#[inline(always)]
fn plain<'a>(text: &'a str, start: usize, wanted: Wanted<'_, 'a>) -> Option<usize> {
    match text.as_bytes().get(start..)? {
        [b'"', ..] => {
            let (end, has_escapes) = json_string::end(text.as_bytes(), start)?;
            match (wanted, text.get(start + 1..end - 1)) {
                (None, _) => {}
                (Some((record, target)), written) if !has_escapes => record.set(target, written?.into()),
                (Some((record, target)), written) => record.set(target, json_string::unescaped(written?)?.into()),
            }
            Some(end)
        }
        rest @ ([b't', b'r', b'u', b'e', ..] | [b'f', b'a', b'l', b's', b'e', ..]) => {
            if let Some((record, target)) = wanted {
                record.set(target, Raw::Bool(rest[0] == b't'));
            }
            Some(start + if rest[0] == b't' { 4 } else { 5 })
        }
        [b'n', b'u', b'l', b'l', ..] => {
            wanted.into_iter().for_each(|(record, target)| record.set(target, Raw::Missing));
            Some(start + 4)
        }
        [first, ..] => plain_number(text, start, *first == b'-', wanted),
        [] => None,
    }
}

#[inline(always)]
fn plain_number<'a>(text: &'a str, start: usize, is_negative: bool, wanted: Wanted<'_, 'a>) -> Option<usize> {
    let (bytes, first) = (text.as_bytes(), start + usize::from(is_negative));
    let (size, end) = digits(bytes, first);
    if !(1..=MOST_DIGITS).contains(&(end - first)) || end - first > 1 && bytes[first] == b'0' {
        return None;
    }
    match bytes.get(end) {
        Some(b'.') => fraction(text, start, end + 1, wanted),
        Some(b'e' | b'E') => None,
        _ => {
            // `-0` is a float.
            let size = i64::try_from(size).ok().filter(|&size| size > 0 || !is_negative)?;
            if let Some((record, target)) = wanted {
                record.set(target, Raw::Int(if is_negative { -size } else { size }));
            }
            Some(end)
        }
    }
}

/// The rest of a number from after its point. One that is read as a string, such as `1.10`, keeps its digits.
fn fraction<'a>(text: &'a str, start: usize, first: usize, wanted: Wanted<'_, 'a>) -> Option<usize> {
    let (_, end) = digits(text.as_bytes(), first);
    if end == first || matches!(text.as_bytes().get(end), Some(b'e' | b'E')) {
        return None;
    } else if let (Some((record, target)), written) = (wanted, &text[start..end]) {
        record.set(target, if target.is_text { written.into() } else { Raw::Float(written.parse().ok()?) });
    }
    Some(end)
}

/// The number that the digits from `at` on make, if they are not too many, and their end.
#[inline(always)]
fn digits(bytes: &[u8], mut at: usize) -> (u64, usize) {
    let mut size = 0u64;
    // A time has more than eight, which are joined in pairs, then fours, then all.
    if let Some(&word) = bytes.get(at..).and_then(<[u8]>::first_chunk)
        && let word = u64::from_le_bytes(word) ^ (EACH * u64::from(b'0'))
        && (word | word.wrapping_add(EACH * 6)) & (EACH * 0xf0) == 0
    {
        let pairs = (word * 10 + (word >> 8)) & 0x00ff_00ff_00ff_00ff;
        let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
        (size, at) = (fours.wrapping_mul(10_000).wrapping_add(fours >> 32) & 0xffff_ffff, at + 8);
    }
    while let Some(digit @ b'0'..=b'9') = bytes.get(at) {
        (size, at) = (size.wrapping_mul(10).wrapping_add(u64::from(digit - b'0')), at + 1);
    }
    (size, at)
}

#[cfg(test)]
mod tests {
    use serde::de::IgnoredAny;

    use super::*;

    const VALUES: &str = r#"0 -0 7 -12 12345678 1234567:9 01 1.50 -0.0 1. .5 - 2e3 1.5E-2 9223372036854775807 9223372036854775808
        -9223372036854775808 18446744073709551616 true false null nul "" "x" "eight.bytes.and.more" "é☃" "a\"b"
        "1234567\n" "\u00e9" "\q" "open [] [1,[2.5,"]"]] [1,] {} {"x":{"y":[]}} {"x"} {"x":1,}"#;

    /// Records are put together from good and bad values, and some have a byte changed.
    #[test]
    fn it_takes_and_finds_what_serde_json_does() {
        let (mut rng, mut names, mut cache) = (fastrand::Rng::with_seed(1), Names::default(), NameCache::default());
        let paths = ["a", "longer name", "b.a"];
        paths.iter().for_each(|path| _ = names.slot(path));
        let (values, mut good): (Vec<_>, _) = (VALUES.split_whitespace().collect(), 0);
        for _ in 0..30_000 {
            let [one, two, three, four] = [(); 4].map(|()| values[rng.usize(..values.len())]);
            let (a, gap) = (["a", "a", r"\u0061"][rng.usize(..3)], ["", "", " ", "\t\r\n"][rng.usize(..4)]);
            let mut members = [
                format!(r#""{a}"{gap}:{gap}{one}"#),
                format!(r#""longer name":{two}"#),
                format!(r#""b":{{{gap}"a":{three}}}"#),
                format!(r#""c":{{"a"{gap}:{four}{gap}}}"#),
            ];
            rng.shuffle(&mut members);
            let mut text = format!("{gap}{{{}}}{gap}", members[..rng.usize(..5)].join(&format!("{gap},{gap}")));
            if let Some(at) = Some(rng.usize(..3 * text.len())).filter(|&at| text.get(at..=at).is_some()) {
                text.replace_range(at..=at, ["", "\"", "\\", "\u{1}", ",", "}", "9"][rng.usize(..7)]);
            }
            let mut record = Record::new(&names);
            let is_object = serde_json::from_str::<IgnoredAny>(&text).is_ok() && text.trim().starts_with('{');
            assert_eq!(read(&text, &mut record, &names, &mut cache).is_ok(), is_object, "{text}");
            let (true, Ok(whole)) = (is_object, parse(&text)) else { continue };
            for (path, found) in paths.iter().zip(&record.slots) {
                assert_eq!(*found, super::super::paths::find(&whole, path), "{path} of {text}");
            }
            good += 1;
        }
        assert!(good > 10_000, "only {good} records were JSON");
    }
}
