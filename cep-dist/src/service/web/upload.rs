//! The body of a batch, within the memory that all batches share.

use std::io::{self, Read};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use bytes::Bytes;
use cep_connect::telemetry::{Protocol, Signal};
use futures::StreamExt;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::service::control::{BATCH_BYTES, too_large};

/// Of all batches that are not stored yet. Each counts as a few kilobytes at least.
pub const WAITING_BYTES: usize = 256 << 20;
const LEAST_BYTES: usize = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(60);
/// A small body may unpack to a large one, so only few do at once.
static UNPACKING: Semaphore = Semaphore::const_new(2);

/// Why a body is not taken.
pub type Refused = (StatusCode, String);

/// A batch's share of the memory.
pub struct Share<'r> {
    room: &'r Semaphore,
    held: SemaphorePermit<'r>,
}

fn busy<T>(_: T) -> Refused {
    (StatusCode::TOO_MANY_REQUESTS, "too many batches wait to be stored".into())
}

fn past_limit() -> Refused {
    (StatusCode::PAYLOAD_TOO_LARGE, too_large().to_string())
}

fn check_size(size: usize) -> Result<(), Refused> {
    if size > BATCH_BYTES { Err(past_limit()) } else { Ok(()) }
}

fn unreadable(cause: impl std::fmt::Display) -> Refused {
    (StatusCode::BAD_REQUEST, format!("nothing is stored, since the batch cannot be read: {cause}"))
}

type Unpacker = fn(&[u8]) -> io::Result<Box<dyn Read + '_>>;

fn said(headers: &HeaderMap, name: HeaderName) -> String {
    String::from_utf8_lossy(headers.get(name).map_or(b"", |it| it.as_bytes())).trim().to_lowercase()
}

fn unsupported<T>(what: &str) -> Result<T, Refused> {
    Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, format!("nothing is stored, since {what}")))
}

/// That of a request, if it is not in its source's format. The path of OTLP names a `signal`.
pub fn protocol(headers: &HeaderMap, signal: Option<Signal>) -> Result<Option<Protocol>, Refused> {
    let kind = said(headers, header::CONTENT_TYPE);
    let is_remote_write = said(headers, header::CONTENT_ENCODING) == "snappy";
    match (signal, kind.contains("protobuf")) {
        (Some(signal), true) => Ok(Some(Protocol::Otlp { signal, is_json: false })),
        (Some(signal), false) if kind.contains("json") => Ok(Some(Protocol::Otlp { signal, is_json: true })),
        (Some(_), false) => unsupported("OTLP is application/x-protobuf or application/json"),
        (None, true) if kind.contains("write.v2") => unsupported("only version 1 of remote write is read"),
        (None, true) if is_remote_write => Ok(Some(Protocol::RemoteWrite)),
        (None, true) => unsupported(
            "Protocol Buffers are read as remote write, or as OTLP under /v1/sources/NAME/v1/logs, metrics or traces",
        ),
        (None, false) => Ok(None),
    }
}

fn unpacker(headers: &HeaderMap, protocol: Option<Protocol>) -> Result<Option<Unpacker>, Refused> {
    match said(headers, header::CONTENT_ENCODING).as_str() {
        "" | "identity" => Ok(None),
        // In a source's own format, gzip is known by its first bytes, with the header or without.
        "gzip" | "x-gzip" if protocol.is_none() => Ok(None),
        "gzip" | "x-gzip" => Ok(Some(|bytes| Ok(Box::new(flate2::read::MultiGzDecoder::new(bytes))))),
        "deflate" => Ok(Some(|bytes| Ok(Box::new(flate2::read::ZlibDecoder::new(bytes))))),
        "zstd" => Ok(Some(|bytes| Ok(Box::new(zstd::Decoder::new(bytes)?)))),
        // It is unpacked at once, so its size is asked first.
        "snappy" => Ok(Some(|bytes| match snap::raw::decompress_len(bytes)? {
            ..=BATCH_BYTES => Ok(Box::new(io::Cursor::new(snap::raw::Decoder::new().decompress_vec(bytes)?))),
            _ => Err(io::ErrorKind::FileTooLarge.into()),
        })),
        other => unsupported(&format!("the encoding `{other}` is none of gzip, deflate, zstd and snappy")),
    }
}

impl<'r> Share<'r> {
    pub fn of(room: &'r Semaphore) -> Result<Share<'r>, Refused> {
        Ok(Share { room, held: room.try_acquire_many(LEAST_BYTES as u32).map_err(busy)? })
    }

    pub fn grow_to(&mut self, size: usize) -> Result<(), Refused> {
        let more = size.saturating_sub(self.held.num_permits()).try_into().map_err(busy)?;
        self.held.merge(self.room.try_acquire_many(more).map_err(busy)?);
        Ok(())
    }

    /// Gives the body as its `Content-Encoding` says. One of unknown length takes room as it comes.
    pub async fn read(
        &mut self,
        headers: &HeaderMap,
        protocol: Option<Protocol>,
        body: Body,
    ) -> Result<Bytes, Refused> {
        let (unpacker, announced) =
            (unpacker(headers, protocol)?, body.size_hint().lower().try_into().unwrap_or(usize::MAX));
        check_size(announced).and_then(|()| self.grow_to(announced))?;
        let (mut whole, mut parts) = (Vec::with_capacity(announced), body.into_data_stream());
        let reading = async {
            while let Some(part) = parts.next().await {
                whole.extend_from_slice(&part.map_err(unreadable)?);
                check_size(whole.len()).and_then(|()| self.grow_to(whole.len()))?;
            }
            Ok(())
        };
        let too_slow = |_| (StatusCode::REQUEST_TIMEOUT, "the batch took too long to arrive".into());
        tokio::time::timeout(PATIENCE, reading).await.map_err(too_slow)??;
        let Some(unpacker) = unpacker else { return Ok(whole.into()) };
        let _turn = UNPACKING.acquire().await;
        let unpack = move || {
            let mut plain = Vec::new();
            unpacker(&whole)?.take(BATCH_BYTES as u64 + 1).read_to_end(&mut plain).map(|_| plain)
        };
        let plain = match tokio::task::spawn_blocking(unpack).await.map_err(unreadable)? {
            Err(cause) if cause.kind() == io::ErrorKind::FileTooLarge => return Err(past_limit()),
            plain => plain.map_err(unreadable)?,
        };
        check_size(plain.len()).and_then(|()| self.grow_to(plain.len()))?;
        Ok(plain.into())
    }
}
