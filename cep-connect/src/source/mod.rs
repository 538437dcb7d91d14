//! The sources. Those that listen share an `inbox`, and those that read several things at once merge their `lanes`.

pub mod file;
mod inbox;
pub mod jetstream;
#[cfg(feature = "kafka")]
pub mod kafka;
mod lanes;
pub mod mqtt;
pub mod nats;
pub mod syslog;

use bytes::Bytes;
use cep_io::{Envelope, Gatherer, Records};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Inlet;

/// A call of `store` is full at this size.
const STORE_BYTES: usize = 1 << 20;

/// The source begins afresh if there is none. A position may gain fields at its end, which an older one has as zero.
fn stored_position<P: DeserializeOwned + Default>(inlet: &impl Inlet) -> P {
    postcard::from_bytes(&[&inlet.position()[..], &[0; 8]].concat()).unwrap_or_default()
}

fn encode(position: &impl Serialize) -> Bytes {
    postcard::to_stdvec(position).unwrap_or_default().into()
}

/// The records of the first messages, each a topic and a payload, until a call of `store` is full; and how many messages
/// those are.
fn fill_store<'a>(messages: impl Iterator<Item = (&'a [u8], &'a Bytes)>, inlet: &impl Inlet) -> (Vec<Records>, usize) {
    let (mut all, mut taken, syntax, schema) = (Gatherer::default(), 0, inlet.syntax(), inlet.schema());
    for (topic, payload) in messages {
        all.push_payload(payload, &Envelope::Topic(String::from_utf8_lossy(topic).into()), syntax, &schema);
        taken += 1;
        if all.size() >= STORE_BYTES {
            break;
        }
    }
    (all.finish(), taken)
}
