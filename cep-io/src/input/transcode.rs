//! Text in other encodings as UTF-8.
//!
//! Libraries put one and the same character in place of all bad bytes, which would make one key of different names.

use std::io::{self, BufRead, Cursor, Read, Write};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

/// A byte order mark overrules the encoding that is `named`.
pub fn as_utf8(
    mut bytes: Box<dyn BufRead + Send>,
    named: Option<&'static Encoding>,
) -> io::Result<Box<dyn Read + Send>> {
    let (encoding, mark) = Encoding::for_bom(bytes.fill_buf()?).unwrap_or((named.unwrap_or(UTF_8), 0));
    bytes.consume(mark);
    if encoding == UTF_8 {
        return Ok(bytes);
    }
    let decoder = encoding.new_decoder_without_bom_handling();
    Ok(Box::new(Transcoder { bytes, decoder: Some(decoder), recent: Vec::new(), text: Cursor::default() }))
}

struct Transcoder {
    bytes: Box<dyn BufRead + Send>,
    /// Until the end.
    decoder: Option<Decoder>,
    /// The last bytes taken, among which a bad sequence is.
    recent: Vec<u8>,
    text: Cursor<Vec<u8>>,
}

impl Read for Transcoder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.text.fill_buf()?.is_empty()
            && let Some(decoder) = &mut self.decoder
        {
            let (source, mut piece) = (self.bytes.fill_buf()?, [0; 4096]);
            let is_end = source.is_empty();
            let (result, taken, written) = decoder.decode_to_utf8_without_replacement(source, &mut piece, is_end);
            self.recent.drain(..self.recent.len().saturating_sub(8));
            self.recent.extend(&source[taken.saturating_sub(8)..taken]);
            self.bytes.consume(taken);
            let mut text = piece[..written].to_vec();
            if let DecoderResult::Malformed(length, after) = result {
                // A byte that is never UTF-8, so that the record is reported; then what tells these bytes from others.
                let end = self.recent.len().saturating_sub(after.into());
                text.push(0xff);
                self.recent[end.saturating_sub(length.into())..end]
                    .iter()
                    .try_for_each(|byte| write!(text, "{byte:02X}"))?;
            }
            self.decoder.take_if(|_| is_end && result == DecoderResult::InputEmpty);
            self.text = Cursor::new(text);
        }
        self.text.read(buffer)
    }
}
