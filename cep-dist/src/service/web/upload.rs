//! The body of a batch, within the memory that all batches share.

use std::io::{self, Read};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::{HeaderMap, StatusCode, header};
use bytes::Bytes;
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

fn check_size(size: usize) -> Result<(), Refused> {
    if size > BATCH_BYTES { Err((StatusCode::PAYLOAD_TOO_LARGE, too_large().to_string())) } else { Ok(()) }
}

fn unreadable(cause: impl std::fmt::Display) -> Refused {
    (StatusCode::BAD_REQUEST, format!("nothing is stored, since the batch cannot be read: {cause}"))
}

type Unpacker = fn(&[u8]) -> io::Result<Box<dyn Read + '_>>;

/// None is needed for gzip, which is known by its first bytes.
fn unpacker(headers: &HeaderMap) -> Result<Option<Unpacker>, Refused> {
    let said = |name| String::from_utf8_lossy(headers.get(name).map_or(b"", |it| it.as_bytes())).trim().to_lowercase();
    let unsupported =
        |what: String| Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, format!("nothing is stored, since {what}")));
    match said(header::CONTENT_ENCODING).as_str() {
        _ if said(header::CONTENT_TYPE).contains("protobuf") => unsupported("Protocol Buffers cannot be read".into()),
        "" | "identity" | "gzip" | "x-gzip" => Ok(None),
        "deflate" => Ok(Some(|bytes| Ok(Box::new(flate2::read::ZlibDecoder::new(bytes))))),
        "zstd" => Ok(Some(|bytes| Ok(Box::new(zstd::Decoder::new(bytes)?)))),
        other => unsupported(format!("the encoding `{other}` is none of gzip, deflate and zstd")),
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
    pub async fn read(&mut self, headers: &HeaderMap, body: Body) -> Result<Bytes, Refused> {
        let (unpacker, announced) = (unpacker(headers)?, body.size_hint().lower().try_into().unwrap_or(usize::MAX));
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
        let plain = tokio::task::spawn_blocking(unpack).await.map_err(unreadable)?.map_err(unreadable)?;
        check_size(plain.len()).and_then(|()| self.grow_to(plain.len()))?;
        Ok(plain.into())
    }
}
