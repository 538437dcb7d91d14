//! The task that carries subscriptions' letters through the broker, in pieces. Any may be lost.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use cep_node::format::feed::Letter;
use cep_node::format::{decode, encode};
use cep_node::link::PIECE_BYTES;
use futures::StreamExt;
use tokio::sync::{Semaphore, mpsc};

use super::Broker;
use crate::service::subscriptions::DeskHandle;

/// So many bytes of letters may wait for the desk.
const WAITING_BYTES: usize = 64 << 20;

impl Broker {
    /// A piece begins with its letter's number and length, and its own offset.
    pub async fn carry_letters(self: Arc<Self>, mut outbox: mpsc::Receiver<(String, Letter)>, desk: DeskHandle) {
        let (client, name) = (self.client().await, &self.local.name);
        let Ok(mut pieces) = client.subscribe(format!("cep.feed.{name}.*")).await else { return };
        let sending = async {
            let mut number = fastrand::u32(..);
            while let Some((peer, letter)) = outbox.recv().await {
                let (subject, whole) = (async_nats::Subject::from(format!("cep.feed.{peer}.{name}")), encode(&letter));
                number = number.wrapping_add(1);
                for (at, part) in whole.chunks(PIECE_BYTES).enumerate() {
                    let mut piece = Vec::new();
                    [number, whole.len() as u32, (at * PIECE_BYTES) as u32]
                        .into_iter()
                        .for_each(|it| piece.put_u32(it));
                    piece.extend_from_slice(part);
                    _ = client.publish(subject.clone(), piece.into()).await;
                }
            }
        };
        let receiving = async {
            let (room, mut begun) = (Arc::new(Semaphore::new(WAITING_BYTES)), BTreeMap::<_, (u32, Vec<u8>)>::new());
            while let Some(async_nats::Message { subject, mut payload, .. }) = pieces.next().await {
                let [Ok(number), Ok(length), Ok(offset)] = [(); 3].map(|()| payload.try_get_u32()) else { continue };
                let (_, mut whole) = begun.remove(&subject).filter(|(known, _)| *known == number).unwrap_or_default();
                if whole.len() != offset as usize {
                    continue;
                }
                whole.extend_from_slice(&payload);
                if whole.len() < length as usize {
                    begun.insert(subject, (number, whole));
                } else if let Ok(share) = Arc::clone(&room).try_acquire_many_owned(length.min(WAITING_BYTES as u32))
                    && let Some(letter) = decode(&whole.into())
                {
                    desk.receive(letter, share);
                }
            }
        };
        tokio::join!(sending, receiving);
    }
}
