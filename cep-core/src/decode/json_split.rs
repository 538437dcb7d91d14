//! Finding the records in JSON text: objects one after another, in an array, or in a document that only wraps them.

use serde::de::{DeserializeOwned, IgnoredAny};

use super::json_text::ValueEnd;
use super::schema::Schema;

/// The members that hold the records in CloudTrail's files, Kubernetes' lists and Telegraf's batches.
const LISTS: [&str; 3] = ["Records", "items", "metrics"];
/// Members that say something about such a list, and are no sign of a record.
const ENVELOPE: [&str; 7] = ["apiVersion", "kind", "metadata", "etag", "next", "NextToken", "nextPageToken"];

/// How a text goes on.
pub enum Next {
    /// With a record, whose end a [`ValueEnd`] finds.
    Record,
    /// With so many bytes that are part of no record.
    Between(usize),
    /// More text is needed to tell.
    Unknown,
}

/// Passes over what stands between the records of one text.
#[derive(Default)]
pub struct Splitter {
    in_array: bool,
    /// Whether the first document wrapped its records. Only then are the others looked at.
    wraps: Option<bool>,
    /// Present inside a wrapping document, to find its end once its list has closed.
    wrapper: Option<ValueEnd>,
    /// All before the first record of the last such document.
    opening: Vec<u8>,
}

impl Splitter {
    /// Looks at the rest of the text, or at some of it unless `is_all`.
    pub fn next(&mut self, text: &[u8], is_all: bool, schema: &Schema) -> Next {
        if let Some(end) = self.wrapper.as_mut().filter(|_| !self.in_array) {
            return Next::Between(end.find(text).inspect(|_| self.wrapper = None).unwrap_or(text.len()));
        }
        match text {
            [] => return Next::Unknown,
            [b',' | b' ' | b'\t' | b'\r' | b'\n', ..] => {}
            [b']', ..] => self.in_array = false,
            [b'[', ..] if !self.in_array => self.in_array = true,
            // The document before was cut short.
            [b'{', ..] if self.wrapper.is_some() && text.starts_with(&self.opening) => {
                return Next::Between(self.opening.len());
            }
            [b'{', ..] if !self.in_array && self.wraps != Some(false) => {
                let next = open_wrapper(text, is_all, schema);
                match next {
                    Next::Between(length) => {
                        let (wrapper, opening) = (Some(ValueEnd::in_object()), text[..length].to_vec());
                        *self = Splitter { in_array: true, wraps: Some(true), wrapper, opening };
                    }
                    Next::Record => self.wraps = self.wraps.or(Some(false)),
                    Next::Unknown => {}
                }
                return next;
            }
            _ => return Next::Record,
        }
        Next::Between(1)
    }

    /// Whether a list of records is still open.
    pub fn is_in_array(&self) -> bool {
        self.in_array
    }
}

/// The records of a whole text.
pub fn records<'t>(mut text: &'t str, schema: &Schema) -> impl Iterator<Item = &'t str> {
    let mut splitter = Splitter { wraps: (!text.contains('[')).then_some(false), ..Splitter::default() };
    std::iter::from_fn(move || {
        while let Next::Between(length) =
            splitter.next(Some(text.as_bytes()).filter(|it| !it.is_empty())?, true, schema)
        {
            text = &text[length..];
        }
        let record;
        (record, text) = text.split_at(ValueEnd::default().find(text.as_bytes()).unwrap_or(text.len()));
        Some(record)
    })
}

/// If the object that begins `text` only wraps a list of records, passes over all up to the first of them.
fn open_wrapper(text: &[u8], is_all: bool, schema: &Schema) -> Next {
    let (outer, is_cut) = members(text);
    let is_wanted = |name: &str| schema.find(name).is_wanted();
    let is_among = |names: &[&str], name: &str| names.iter().any(|known| known.eq_ignore_ascii_case(name));
    let list = outer.iter().find_map(|(name, value)| {
        let items = value.strip_prefix(b"[")?;
        let first = members(items.trim_ascii_start()).0;
        let fits = match items.trim_ascii_start().first()? {
            b'{' => is_among(&LISTS, name) || !schema.is_of_table() && first.iter().any(|(name, _)| is_wanted(name)),
            b']' => is_among(&LISTS, name),
            _ => false,
        };
        (fits && !is_wanted(name)).then_some((name, text.len() - items.len(), first))
    });
    let (list, start, first) = match list {
        _ if is_cut && !is_all => return Next::Unknown,
        Some(list) => list,
        None => return Next::Record,
    };
    let has_time = |members: &[(String, &[u8])]| members.iter().any(|(name, _)| schema.reads_time(&schema.find(name)));
    let lacks_its_time = has_time(&first) && !has_time(&outer);
    // An order with its `items` is a record, which shows in its other members.
    let is_sign_of_record = |(name, value): &(String, &[u8])| match name.as_str() {
        _ if name == list => false,
        "kind" if schema.is_of_table() => {
            !first_value::<String>(value).is_ok_and(|(kind, _)| kind.ends_with("List") || kind.contains('#'))
        }
        _ if schema.is_of_table() => !is_among(&ENVELOPE, name),
        _ if lacks_its_time => name.eq_ignore_ascii_case("type"),
        _ if is_among(&ENVELOPE, name) => {
            is_wanted(name) && !first.is_empty() && first.iter().all(|(own, _)| own != name)
        }
        _ => is_wanted(name),
    };
    // Under any other name, a list in one of several documents is more likely part of a record that no type takes.
    let is_followed = || ValueEnd::default().find(text).is_some_and(|end| !text[end..].trim_ascii().is_empty());
    match is_among(&LISTS, list) {
        _ if outer.iter().any(is_sign_of_record) => Next::Record,
        false if is_followed() => Next::Record,
        false if !is_all => Next::Unknown,
        _ => Next::Between(start),
    }
}

/// The value that begins `text`, and what follows it; or else whether the text ends too early.
fn first_value<T: DeserializeOwned>(text: &[u8]) -> Result<(T, &[u8]), bool> {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter();
    let first = values.next().ok_or(true)?.map_err(|error| error.is_eof())?;
    Ok((first, text[values.byte_offset()..].trim_ascii_start()))
}

/// The names in the object that begins `text`, each with the text from its value on; and whether the text ends first.
fn members(text: &[u8]) -> (Vec<(String, &[u8])>, bool) {
    let past =
        |mark: u8, text| <[u8]>::strip_prefix(text, &[mark]).map(<[u8]>::trim_ascii_start).ok_or(text.is_empty());
    let (mut found, mut rest) = (Vec::new(), past(b'{', text));
    loop {
        rest = rest.and_then(first_value).and_then(|(name, rest)| {
            let rest = past(b':', rest)?;
            found.push((name, rest));
            past(b',', first_value::<IgnoredAny>(rest)?.1)
        });
        if let Err(is_cut) = rest {
            return (found, is_cut);
        }
    }
}
