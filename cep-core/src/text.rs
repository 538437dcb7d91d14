//! Bytes as text.

use std::borrow::Cow;
use std::fmt::Write;

/// The text in UTF-8. A byte that is none becomes `\u{fffd}` and its two hexadecimal digits, so that names which differ
/// only in such bytes stay different keys. No format's syntax gives those characters a meaning.
pub fn text_of(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map(Cow::Borrowed).unwrap_or_else(|_| {
        let mut text = String::with_capacity(2 * bytes.len());
        for chunk in bytes.utf8_chunks() {
            text.push_str(chunk.valid());
            chunk.invalid().iter().for_each(|byte| _ = write!(text, "\u{fffd}{byte:02X}"));
        }
        text.into()
    })
}
