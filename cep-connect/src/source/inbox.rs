//! What sources that listen have in common: messages wait in a bounded queue while earlier ones are stored.

use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, timeout_at};

use crate::{Inlet, Pace};
use cep_io::Records;

const QUEUE_BYTES: usize = 16 << 20;
/// About what a message takes besides its bytes.
const OVERHEAD_BYTES: usize = 128;
/// A source that has had messages waiting for this long is behind.
const LAG: Duration = Duration::from_millis(250);

pub fn inbox<T>() -> (Slot<T>, Inbox<T>) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Slot { sender, room: Arc::new(Semaphore::new(QUEUE_BYTES)) }, Inbox(receiver))
}

#[derive(Clone)]
pub struct Slot<T> {
    sender: mpsc::UnboundedSender<(T, Instant, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
}

impl<T> Slot<T> {
    /// Waits for room.
    pub async fn put(&self, message: T, size: usize) {
        if let Ok(room) = Arc::clone(&self.room).acquire_many_owned(cost(size)).await {
            _ = self.sender.send((message, Instant::now(), room));
        }
    }

    /// Whether there was room.
    pub fn offer(&self, message: T, size: usize) -> bool {
        let room = Arc::clone(&self.room).try_acquire_many_owned(cost(size));
        room.is_ok_and(|room| self.sender.send((message, Instant::now(), room)).is_ok())
    }
}

fn cost(size: usize) -> u32 {
    (size + OVERHEAD_BYTES).min(QUEUE_BYTES) as u32
}

pub struct Inbox<T>(mpsc::UnboundedReceiver<(T, Instant, OwnedSemaphorePermit)>);

impl<T> Inbox<T> {
    /// Up to `most` messages, and when the first came. Gives nothing once it is empty and all slots are gone.
    pub async fn take(&mut self, most: usize, listening: &Listening<impl Inlet>) -> Option<(Vec<T>, Instant)> {
        if self.0.is_empty() {
            listening.change(|state| state.lags = false);
        }
        let mut taken = Vec::new();
        self.0.recv_many(&mut taken, most).await;
        let came = taken.first()?.1;
        Some((taken.into_iter().map(|(message, ..)| message).collect(), came))
    }
}

#[derive(Default)]
struct State {
    is_connected: bool,
    lags: bool,
}

/// An inlet whose pace is [`Pace::Listening`] while the source is connected and keeps up.
pub struct Listening<I> {
    pub inlet: I,
    state: Mutex<State>,
}

impl<I: Inlet> Listening<I> {
    pub fn new(inlet: I) -> Listening<I> {
        Listening { inlet, state: Mutex::default() }
    }

    pub fn set_connected(&self, is_connected: bool) {
        self.change(|state| state.is_connected = is_connected);
    }

    pub async fn store(&self, records: Vec<Records>, position: Bytes, came: Instant) {
        let mut storing = pin!(self.inlet.store(records, position));
        let is_stored = came.elapsed() < LAG && timeout_at(came + LAG, &mut storing).await.is_ok();
        self.change(|state| state.lags = !is_stored);
        if !is_stored {
            storing.await;
        }
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let pace = |state: &State| if state.is_connected && !state.lags { Pace::Listening } else { Pace::Behind };
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let before = pace(&state);
        change(&mut state);
        if pace(&state) != before {
            self.inlet.set_pace(pace(&state));
        }
    }
}
