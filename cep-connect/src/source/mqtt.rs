//! A subscription to an MQTT broker, which keeps the messages that are not yet acknowledged.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rumqttc::{AsyncClient, Event, EventLoop, MqttOptions, Packet, Publish, QoS, SubscribeReasonCode};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::inbox::{Inbox, Listening, Slot, inbox};
use super::{encode, fill_store, stored_position};
use crate::brokers::{mqtt_connection, new_client_id};
use crate::retry::{Problem, Retry};
use crate::settings::MqttKeys;
use crate::{Health, Inlet};

const STORE_MESSAGES: usize = 256;
/// More than one call stores, since the acknowledgements for earlier calls may be lost too.
const REMEMBERED: usize = 2 * STORE_MESSAGES;

#[derive(Default, Serialize, Deserialize)]
struct Position {
    /// Drawn once, so that it outlasts restarts and no other service has it.
    default_client_id: String,
    /// The last one subscribed to.
    topic: String,
    /// The packet ids and hashes of the last messages stored.
    recent: VecDeque<(u16, u32)>,
}

impl Position {
    fn has(&self, message: &Publish) -> bool {
        message.dup && self.recent.contains(&mark(message))
    }

    fn remember(&mut self, message: &Publish) {
        if message.qos != QoS::AtMostOnce {
            // A broker uses an id again only when it is done with the message that had it.
            self.recent.retain(|&(id, _)| id != message.pkid);
            self.recent.push_back(mark(message));
            self.recent.drain(..self.recent.len().saturating_sub(REMEMBERED));
        }
    }
}

fn mark(message: &Publish) -> (u16, u32) {
    (message.pkid, xxh3_64_with_seed(&message.payload, xxh3_64_with_seed(message.topic.as_bytes(), 0)) as u32)
}

pub async fn run(keys: MqttKeys, mut options: MqttOptions, inlet: impl Inlet, health: Arc<Health>) {
    let mut position: Position = stored_position(&inlet);
    if position.default_client_id.is_empty() {
        position.default_client_id = new_client_id();
        inlet.store(Vec::new(), encode(&position)).await;
    }
    options.set_client_id(keys.client_id.clone().unwrap_or_else(|| position.default_client_id.clone()));
    options.set_clean_session(false).set_manual_acks(true);
    let (listening, mut retry) = (Listening::new(inlet), Retry::new(health));
    loop {
        let Err(problem) = attempt(&keys.topic, &options, &mut position, &listening, &mut retry).await;
        sleep(retry.fail(&keys.url, &problem)).await;
    }
}

async fn attempt(
    topic: &str,
    options: &MqttOptions,
    position: &mut Position,
    listening: &Listening<impl Inlet>,
    retry: &mut Retry,
) -> Result<Infallible, Problem> {
    let (client, mut events) = mqtt_connection(options);
    if !matches!(events.poll().await?, Event::Incoming(Packet::ConnAck(answer)) if answer.session_present) {
        position.recent.clear();
        if !position.topic.is_empty() {
            retry.health.given_up.fetch_add(1, Relaxed);
            tracing::warn!(
                part = retry.health.name,
                "the broker has lost the session, and any messages that it kept for it"
            );
        }
    }
    if position.topic != topic && !position.topic.is_empty() {
        client.unsubscribe(&position.topic).await?;
    }
    client.subscribe(topic, QoS::AtLeastOnce).await?;
    let (slot, inbox) = inbox();
    let receiving = async {
        let outcome = receive(events, slot, listening, retry).await;
        listening.set_connected(false);
        outcome
    };
    // Neither may be cut short, so the one ends the other by dropping the slot.
    tokio::join!(receiving, store(inbox, &client, topic, position, listening)).0
}

enum Received {
    Subscribed,
    Message(Publish),
}

async fn receive(
    mut events: EventLoop,
    slot: Slot<Received>,
    listening: &Listening<impl Inlet>,
    retry: &mut Retry,
) -> Result<Infallible, Problem> {
    loop {
        match events.poll().await? {
            Event::Incoming(Packet::SubAck(answer)) => {
                if answer.return_codes.contains(&SubscribeReasonCode::Failure) {
                    return Err("the broker refuses the subscription".into());
                }
                slot.put(Received::Subscribed, 0).await;
                retry.succeed();
                if answer.return_codes.contains(&SubscribeReasonCode::Success(QoS::AtMostOnce)) {
                    retry.health.fail("the broker grants only QoS 0, so what is published during an outage is lost");
                }
                listening.set_connected(true);
            }
            Event::Incoming(Packet::Publish(message)) => {
                let size = message.topic.len() + message.payload.len();
                slot.put(Received::Message(message), size).await;
            }
            _ => {}
        }
    }
}

async fn store(
    mut inbox: Inbox<Received>,
    client: &AsyncClient,
    topic: &str,
    position: &mut Position,
    listening: &Listening<impl Inlet>,
) {
    // The broker sends its retained messages at each subscription.
    let takes_retained = position.topic != topic;
    while let Some((received, came)) = inbox.take(STORE_MESSAGES, listening).await {
        let mut messages = Vec::new();
        for received in received {
            match received {
                Received::Message(message) => messages.push(message),
                Received::Subscribed if takes_retained => {
                    position.topic = topic.into();
                    listening.store(Vec::new(), encode(position), came).await;
                }
                Received::Subscribed => {}
            }
        }
        let is_new = |message: &&Publish| !position.has(message) && (takes_retained || !message.retain);
        let new: Vec<_> = messages.iter().filter(is_new).collect();
        let mut rest = new.as_slice();
        while !rest.is_empty() {
            let (records, taken) = fill_store(rest.iter().map(|message| &message.payload), &listening.inlet);
            rest[..taken].iter().for_each(|message| position.remember(message));
            listening.store(records, encode(position), came).await;
            rest = &rest[taken..];
        }
        for message in &messages {
            // If the connection is gone, the message comes again and is known.
            _ = client.ack(message).await;
        }
    }
}
