//! The requests of OpenTelemetry's and Prometheus's senders, as records of JSON. So they are stored, archived and tried
//! under new rules like any others.

#[cfg(feature = "otlp")]
mod otlp;
#[cfg(feature = "remote-write")]
mod remote_write;

use bytes::Bytes;
use cep_io::{Gatherer, Records};

/// What a request holds.
#[derive(Clone, Copy, PartialEq)]
#[allow(missing_docs, reason = "the variants are the protocols' names")]
pub enum Protocol {
    Otlp { signal: Signal, is_json: bool },
    RemoteWrite,
}

/// OTLP's kinds of request.
#[derive(Clone, Copy, PartialEq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the variants are the protocol's names")]
pub enum Signal {
    Logs,
    Metrics,
    Traces,
}

/// Why a request gives no records.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("{0}")]
    Unreadable(String),
    #[error("its records take more than {} MiB, or are more than {RECORDS}", RECORDS_BYTES >> 20)]
    TooLarge,
    #[error("this program was built without the feature `{0}`")]
    NotBuilt(&'static str),
}

/// Each record repeats what its request says once of many, so they may be larger than any body.
const RECORDS_BYTES: usize = 64 << 20;
const RECORDS: usize = 1_000_000;

impl Protocol {
    /// The records of a body that has been unpacked.
    pub fn records(self, body: Bytes) -> Result<Vec<Records>, Error> {
        type Reader = fn(Protocol, Bytes, &mut Gatherer) -> Result<(), Error>;
        let read: Reader = match self {
            #[cfg(feature = "otlp")]
            Protocol::Otlp { .. } => otlp::read,
            #[cfg(not(feature = "otlp"))]
            Protocol::Otlp { .. } => |_, _, _| Err(Error::NotBuilt("otlp")),
            #[cfg(feature = "remote-write")]
            Protocol::RemoteWrite => |_, body, all| remote_write::read(body, all),
            #[cfg(not(feature = "remote-write"))]
            Protocol::RemoteWrite => |_, _, _| Err(Error::NotBuilt("remote-write")),
        };
        let mut all = Gatherer::default();
        read(self, body, &mut all).map(|()| all.finish())
    }
}

/// Adds a record of two objects' members, without those that are null or empty. The `shared` one is written already.
#[cfg(any(feature = "otlp", feature = "remote-write"))]
fn add(all: &mut Gatherer, mut own: serde_json::Value, shared: &str) -> Result<(), Error> {
    own.as_object_mut().into_iter().for_each(|members| members.retain(|_, value| !value.is_null() && value != ""));
    let own = own.to_string();
    all.push([&own[..own.len() - 1], ",", &shared[1..]].concat().as_bytes(), None);
    if all.size() > RECORDS_BYTES || all.count() > RECORDS { Err(Error::TooLarge) } else { Ok(()) }
}
