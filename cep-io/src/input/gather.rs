//! Gathering records from many small messages, or from parts of blocks, into few blocks.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use cep_core::decode::Schema;

use super::frame::{BLOCK_BYTES, is_one_record};
use super::{RECORD_BYTES, Records, Text};
use crate::parse::{Envelope, StoredHeader};
use crate::{Format, Syntax};

/// The largest payload, once it is unpacked.
const PAYLOAD_BYTES: usize = 16 << 20;

/// Every block costs the same to store and to decode, so a block for each message would be slow.
#[derive(Default)]
pub struct Gatherer {
    full: Vec<Records>,
    text: Text,
    header: Option<StoredHeader>,
    /// How many records it has, and their bytes.
    count: usize,
    size: usize,
}

impl Gatherer {
    /// Adds one record, whatever is in it.
    pub fn push(&mut self, record: &[u8], envelope: Option<&Envelope>) {
        self.add(record, (1, false), &None, envelope);
    }

    /// Adds the records of a broker's message. One that cannot be cut becomes one record, so that it is rejected where
    /// that can be seen.
    pub fn push_payload(&mut self, payload: &Bytes, topic: &Envelope, syntax: Syntax, schema: &Arc<Schema>) {
        if syntax == Format::Jsonl.into() && (is_one_record(payload, schema) || is_bare(payload)) {
            return self.push(payload, Some(topic));
        }
        match Records::of_document(payload.clone(), syntax, schema, PAYLOAD_BYTES, usize::MAX) {
            Ok(all) => all.into_iter().for_each(|some| self.extend(&some.within(topic.clone()), 0..usize::MAX)),
            Err(_) => self.push(&payload[..payload.len().min(RECORD_BYTES + 1)], Some(topic)),
        }
    }

    /// Adds some records of a block.
    pub fn extend(&mut self, from: &Records, records: Range<usize>) {
        for span in &from.spans[records.start..records.end.min(from.count())] {
            let (record, envelope) = (&from.bytes[span.bytes.clone()], span.envelope_in(&from.envelopes));
            self.add(record, (span.line, span.too_long), &from.header, envelope);
        }
    }

    fn add(
        &mut self,
        record: &[u8],
        (line, too_long): (u64, bool),
        header: &Option<StoredHeader>,
        envelope: Option<&Envelope>,
    ) {
        if self.header != *header || self.text.bytes.len() >= BLOCK_BYTES {
            self.cut();
            self.header.clone_from(header);
        }
        let envelope = Envelope::number_in(envelope, &mut self.text.envelopes);
        self.text.push(line, record, too_long);
        self.text.records.last_mut().into_iter().for_each(|span| span.envelope = envelope);
        (self.count, self.size) = (self.count + 1, self.size + record.len());
    }

    fn cut(&mut self) {
        let Text { bytes, records: spans, envelopes, .. } = std::mem::take(&mut self.text);
        if !spans.is_empty() {
            self.full.push(Records { bytes: bytes.into(), spans, header: self.header.take(), envelopes });
        }
    }

    /// How many records it has.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Their bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Gives the blocks, and begins anew.
    pub fn finish(&mut self) -> Vec<Records> {
        self.cut();
        std::mem::take(self).full
    }
}

/// Whether a payload is neither JSON's objects, perhaps below a banner, nor packed, nor has a byte order mark.
fn is_bare(payload: &[u8]) -> bool {
    match payload.trim_ascii_start() {
        []
        | [b'{' | b'[' | 0, ..]
        | [0x1f, 0x8b, ..]
        | [0xef, 0xbb, 0xbf, ..]
        | [0xff, 0xfe, ..]
        | [0xfe, 0xff, ..] => false,
        rest => !str::from_utf8(rest).is_ok_and(|text| text.contains("\n{")),
    }
}
