//! The sources.

pub mod file;
mod inbox;
pub mod jetstream;
pub mod mqtt;
pub mod nats;
mod rotation;
pub mod syslog;
mod syslog_frames;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Inlet;
use cep_io::{RECORD_BYTES, Records};

/// The largest payload, once it is unpacked.
const PAYLOAD_BYTES: usize = 16 << 20;
/// A call of `store` is full at this size.
const STORE_BYTES: usize = 1 << 20;

/// The source begins afresh if there is none, or it is that of another kind of source.
fn stored_position<P: DeserializeOwned + Default>(inlet: &impl Inlet) -> P {
    match postcard::take_from_bytes(&inlet.position()) {
        Ok((position, [])) => position,
        _ => P::default(),
    }
}

fn encode(position: &impl Serialize) -> Bytes {
    postcard::to_stdvec(position).unwrap_or_default().into()
}

/// A payload that cannot be framed becomes one record, so that it is rejected where that can be seen.
fn records_of(payload: &Bytes, inlet: &impl Inlet) -> Vec<Records> {
    Records::of_document(payload.clone(), inlet.syntax(), &inlet.schema(), PAYLOAD_BYTES, usize::MAX)
        .unwrap_or_else(|_| vec![Records::of_texts([&payload[..payload.len().min(RECORD_BYTES + 1)]])])
}

/// The records of the first payloads, until a call of `store` is full, and how many payloads those are.
fn fill_store<'a>(payloads: impl Iterator<Item = &'a Bytes>, inlet: &impl Inlet) -> (Vec<Records>, usize) {
    let (mut all, mut size, mut taken) = (Vec::new(), 0, 0);
    for payload in payloads {
        let records = records_of(payload, inlet);
        size += records.iter().map(Records::size).sum::<usize>();
        all.extend(records);
        taken += 1;
        if size >= STORE_BYTES {
            break;
        }
    }
    (all, taken)
}
