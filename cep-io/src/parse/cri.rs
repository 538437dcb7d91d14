//! Container logs as containerd and CRI-O write them: `2025-01-31T12:00:00.5Z stdout F message`.

use super::{Fields, Outcome};

pub struct Line<'a> {
    pub timestamp: &'a [u8],
    pub stream: &'a [u8],
    /// Whether the message goes on in the stream's next line.
    pub is_partial: bool,
    pub message: &'a [u8],
}

/// It works on bytes, since a character may be cut in two between partial lines.
pub fn split(line: &[u8]) -> Option<Line<'_>> {
    let mut words = line.splitn(4, |&byte| byte == b' ');
    let timestamp = words.next().filter(|word| word.first().is_some_and(u8::is_ascii_digit))?;
    let stream = words.next().filter(|word| matches!(*word, b"stdout" | b"stderr"))?;
    let tag = words.next().filter(|word| matches!(word, [b'F' | b'P'] | [b'F' | b'P', b':', ..]))?;
    Some(Line { timestamp, stream, is_partial: tag[0] == b'P', message: words.next().unwrap_or_default() })
}

pub fn read<'a>(line: &'a str, fields: &mut dyn Fields<'a>) -> Outcome {
    let parts = split(line.as_bytes()).ok_or("it is not a container log line: TIME stdout F MESSAGE")?;
    let (timestamp, rest) = line.split_at(parts.timestamp.len());
    fields.set("timestamp", timestamp.into());
    fields.set("stream", rest[1..=parts.stream.len()].into());
    fields.set("message", line[line.len() - parts.message.len()..].into());
    Ok(None)
}
