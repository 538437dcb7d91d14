//! Finding one's way in JSON text without parsing it.

use crate::limits;

/// Follows strings and nesting.
#[derive(Default)]
struct Brackets {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Brackets {
    /// The depth after one more byte, unless that byte is inside a string.
    #[inline]
    fn after(&mut self, byte: u8) -> Option<usize> {
        match (self.in_string, byte) {
            (true, _) if self.escaped => self.escaped = false,
            (true, b'\\') => self.escaped = true,
            (_, b'"') => self.in_string = !self.in_string,
            (false, b'[' | b'{') => self.depth += 1,
            (false, b']' | b'}') => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        (!self.in_string).then_some(self.depth)
    }
}

/// Looks for the end of one record among objects that are laid out over any lines.
#[derive(Default)]
pub struct ValueEnd {
    brackets: Brackets,
    /// The last byte that was not white space.
    last: u8,
}

impl ValueEnd {
    /// For the rest of an object, after one of its members.
    pub fn in_object() -> ValueEnd {
        ValueEnd { brackets: Brackets { depth: 1, ..Brackets::default() }, last: b']' }
    }

    /// Whether it is inside more brackets than a record may have.
    pub fn is_too_deep(&self) -> bool {
        self.brackets.depth > limits::RECORD_NESTING
    }

    /// How many of these, the record's next bytes, still belong to it. A record that was cut short
    /// ends where it can no longer be JSON, so that it does not swallow the ones after it.
    pub fn find(&mut self, bytes: &[u8]) -> Option<usize> {
        bytes.iter().enumerate().find_map(|(at, &byte)| {
            let (was_open, last) = (self.brackets.depth > 0, self.last);
            self.last = if byte.is_ascii_whitespace() { last } else { byte };
            match (self.brackets.after(byte), byte) {
                (Some(0), b'}' | b']') if was_open => Some(at + 1),
                (None, b'\n') | (Some(0), b']' | b',' | b'\n') => Some(at),
                (Some(_), b'{') if !b"\0:[,".contains(&last) => Some(at),
                _ => None,
            }
        })
    }
}

pub fn is_too_deep(text: &str) -> bool {
    let (bytes, mut brackets) = (text.as_bytes(), Brackets::default());
    bytes.len() > 2 * limits::RECORD_NESTING
        && memchr::memchr2_iter(b'[', b'{', bytes).nth(limits::RECORD_NESTING).is_some()
        && bytes.iter().any(|&byte| brackets.after(byte).is_some_and(|depth| depth > limits::RECORD_NESTING))
}

/// Python writes `NaN` and `Infinity` bare, which JSON forbids. In quotes they spoil only their own
/// field. Gives nothing if there are none.
pub fn quote_non_numbers(text: &str) -> Option<String> {
    let (mut brackets, mut mended, mut copied) = (Brackets::default(), String::new(), 0);
    for (at, byte) in text.bytes().enumerate() {
        let is_bare = brackets.after(byte).is_some_and(|depth| depth > 0) && at >= copied;
        let is_here = |word: &&str| is_bare && text.as_bytes()[at..].starts_with(word.as_bytes());
        if let Some(word) = ["NaN", "Infinity", "-Infinity"].into_iter().find(is_here) {
            mended.extend([&text[copied..at], "\"", word, "\""]);
            copied = at + word.len();
        }
    }
    (copied > 0).then(|| mended + &text[copied..])
}
