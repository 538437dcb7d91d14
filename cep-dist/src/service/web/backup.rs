//! Streaming a backup.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use tokio::sync::{Semaphore, mpsc};

use super::{Refusal, refusal};
use crate::service::control::Control;

struct Chunks(mpsc::Sender<io::Result<Bytes>>);

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes))).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// If it fails on the way, the answer breaks off, so that no part of a backup passes for a whole one.
pub async fn run(control: Control, turns: Arc<Semaphore>) -> Result<Response, Refusal> {
    let Ok(turn) = turns.try_acquire_owned() else {
        return Ok(refusal(StatusCode::TOO_MANY_REQUESTS, "another backup is being made"));
    };
    let (store, (chunks, mut written)) =
        (control.driver.worker.ask(|it| Arc::clone(&it.store)).await?, mpsc::channel(4));
    tokio::task::spawn_blocking(move || {
        let made = store.back_up(BufWriter::with_capacity(1 << 18, Chunks(chunks.clone())));
        drop(turn);
        if let Err(cause) = made {
            tracing::error!(%cause, "a backup has failed");
            _ = chunks.blocking_send(Err(io::Error::other(cause.to_string())));
        }
    });
    let stream = futures::stream::poll_fn(move |context| written.poll_recv(context));
    Ok(([(header::CONTENT_TYPE, "application/x-tar")], Body::from_stream(stream)).into_response())
}
