//! Cutting a TCP stream into syslog messages, as in RFC 6587. Each message may be framed either way.

use memchr::memchr2;

use cep_io::RECORD_BYTES;

/// Enough of a message to show that it is too long.
const KEPT_BYTES: usize = RECORD_BYTES + 1;
const COUNT_DIGITS: usize = 9;

#[derive(Default)]
enum Framing {
    /// All so far could be a count.
    #[default]
    Unknown,
    Line,
    /// So many bytes are still to come.
    Counted(usize),
}

#[derive(Default)]
pub struct Frames {
    framing: Framing,
    message: Vec<u8>,
}

impl Frames {
    /// Takes bytes until a message is whole, or there are no more.
    pub fn next(&mut self, bytes: &mut &[u8]) -> Option<Vec<u8>> {
        while let Some(&first) = bytes.first() {
            let (length, is_whole) = match &mut self.framing {
                Framing::Unknown => match (self.message.as_slice(), first) {
                    ([], b'1'..=b'9') => (1, false),
                    ([.., b'0'..=b'9'], b'0'..=b'9') if self.message.len() < COUNT_DIGITS => (1, false),
                    ([.., b'0'..=b'9'], b' ') => (1, false),
                    // Only the priority's bracket tells a count from a line that begins with a number.
                    ([digits @ .., b' '], b'<') => {
                        let count = digits.iter().fold(0, |count, digit| count * 10 + usize::from(digit - b'0'));
                        (self.framing, self.message) = (Framing::Counted(count), Vec::new());
                        continue;
                    }
                    _ => {
                        self.framing = Framing::Line;
                        continue;
                    }
                },
                Framing::Line => memchr2(b'\n', 0, bytes).map_or((bytes.len(), false), |at| (at + 1, true)),
                Framing::Counted(left) => {
                    let length = bytes.len().min(*left);
                    *left -= length;
                    (length, *left == 0)
                }
            };
            // Two more, so that taking off the line's end cannot bring a message that was cut within the limit.
            self.message.extend(&bytes[..length.min(KEPT_BYTES + 2 - self.message.len())]);
            *bytes = &bytes[length..];
            if is_whole {
                return Some(std::mem::take(self).message);
            }
        }
        None
    }

    /// What had come of a message when the stream ended.
    pub fn rest(self) -> Vec<u8> {
        self.message
    }
}

/// Without the end that some senders add, unless nothing is left.
pub fn trimmed(message: &[u8]) -> Option<&[u8]> {
    let message =
        [b"\0", b"\n", b"\r"].iter().fold(message, |message, end| message.strip_suffix(*end).unwrap_or(message));
    (!message.trim_ascii().is_empty()).then_some(message)
}
