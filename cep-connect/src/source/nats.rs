//! A plain subscription to a NATS server, which keeps nothing.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_nats::{ConnectOptions, Subject};
use bytes::Bytes;
use futures::StreamExt;
use tokio::time::sleep;

use super::fill_store;
use super::inbox::{Listening, Slot, inbox};
use crate::client::nats::{nats_connection, nats_round_trip};
use crate::retry::{Problem, Retry};
use crate::settings::NatsKeys;
use crate::{Health, Inlet};

const STORE_MESSAGES: usize = 4096;

pub async fn run(keys: NatsKeys, options: ConnectOptions, inlet: impl Inlet, health: Arc<Health>) {
    let (listening, mut retry) = (Listening::new(inlet), Retry::new(health));
    let (slot, mut inbox) = inbox::<(Subject, Bytes)>();
    let receive = async {
        loop {
            let Err(problem) = attempt(&keys, &options, &slot, &listening, &mut retry).await;
            listening.set_connected(false);
            sleep(retry.fail(&keys.url, &problem)).await;
        }
    };
    let store = async {
        while let Some((payloads, came)) = inbox.take(STORE_MESSAGES, &listening).await {
            let mut rest = payloads.as_slice();
            while !rest.is_empty() {
                let (records, taken) = fill_store(rest.iter().map(|it| (it.0.as_bytes(), &it.1)), &listening.inlet);
                listening.store(records, Bytes::new(), came).await;
                rest = &rest[taken..];
            }
        }
    };
    tokio::join!(receive, store);
}

async fn attempt(
    keys: &NatsKeys,
    options: &ConnectOptions,
    slot: &Slot<(Subject, Bytes)>,
    listening: &Listening<impl Inlet>,
    retry: &mut Retry,
) -> Result<Infallible, Problem> {
    let (client, lost) = nats_connection(keys, options, &retry.health).await?;
    let receive = async {
        let mut messages = client.subscribe(keys.subject.clone()).await?;
        nats_round_trip(&client).await?;
        retry.succeed();
        listening.set_connected(true);
        while let Some(message) = messages.next().await {
            // The server cannot be asked to wait, and the client's own queue is not bounded in bytes.
            let size = message.payload.len();
            if !slot.offer((message.subject, message.payload), size) {
                retry.health.lost.fetch_add(1, Relaxed);
            }
        }
        Err("disconnected".into())
    };
    tokio::select! {
        biased;
        outcome = receive => outcome,
        problem = lost => Err(problem),
    }
}
