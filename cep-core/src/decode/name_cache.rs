//! The names that an input's records have had, each with the one that came after it.
//!
//! Records are mostly alike, so the next name is nearly always the one expected, and is not looked up.

use cep_lang::Text;
use foldhash::HashMap;

use super::record::{Names, Target};

/// With more names than this, it begins afresh at the next record.
const MOST_NAMES: usize = 4096;
/// Nothing is read below a longer path, which would be copied for each of its members.
const LONGEST_PARENT: usize = 1024;

/// The number of the record itself.
pub const ROOT: usize = 0;

#[derive(Default)]
pub struct NameCache {
    known: Vec<Known>,
    /// By parent and name.
    numbers: HashMap<(usize, Text), usize>,
    last: usize,
    pub has_unread: bool,
}

#[derive(Default)]
struct Known {
    parent: Option<usize>,
    name: Text,
    /// As JSON, with the colon.
    quoted: Box<[u8]>,
    path: Text,
    target: Target,
    next: usize,
}

impl NameCache {
    #[inline]
    pub fn begin_record(&mut self) {
        if !(1..=MOST_NAMES).contains(&self.known.len()) {
            *self = NameCache { known: vec![Known::default()], has_unread: self.has_unread, ..NameCache::default() };
        }
        self.last = ROOT;
    }

    /// If `json` begins with the expected name, that name's number and length.
    #[inline(always)]
    pub fn expected_in(&mut self, json: &[u8], parent: usize) -> Option<(usize, usize)> {
        let number = self.known[self.last].next;
        let expected = &self.known[number];
        (expected.parent == Some(parent) && begins_with(json, &expected.quoted)).then(|| {
            self.last = number;
            (number, expected.quoted.len())
        })
    }

    /// The number of the record's next name.
    pub fn find(&mut self, names: &Names, parent: usize, name: &str) -> usize {
        let NameCache { known, numbers, last, has_unread } = self;
        let mut number = known[*last].next;
        if known[number].parent != Some(parent) || known[number].name != name {
            number = *numbers.entry((parent, name.into())).or_insert_with(|| {
                let above = known[parent].path.as_str();
                let path: Text = [above, if above.is_empty() { "" } else { "." }, name].into_iter().collect();
                let (mut target, quoted) = (names.find(&path), format!("{}:", serde_json::Value::from(name)));
                if path.len() > LONGEST_PARENT {
                    target.cut_off();
                }
                *has_unread |= !target.is_named();
                let quoted = quoted.into_bytes().into();
                known.push(Known { parent: Some(parent), name: name.into(), quoted, path, target, next: ROOT });
                known.len() - 1
            });
        }
        known[std::mem::replace(last, number)].next = number;
        number
    }

    pub fn name(&self, number: usize) -> &str {
        &self.known[number].name
    }

    #[inline]
    pub fn target(&self, number: usize) -> &Target {
        &self.known[number].target
    }
}

/// Most names are a word or two long, and comparing those takes less than a call would.
#[inline(always)]
fn begins_with(text: &[u8], start: &[u8]) -> bool {
    let Some(text) = text.get(..start.len()) else { return false };
    match start.len() {
        4..=8 => text.first_chunk::<4>() == start.first_chunk() && text.last_chunk::<4>() == start.last_chunk(),
        9..=16 => text.first_chunk::<8>() == start.first_chunk() && text.last_chunk::<8>() == start.last_chunk(),
        _ => text == start,
    }
}
