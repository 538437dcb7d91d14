//! A subscription to an MQTT broker, which keeps the messages that are not yet acknowledged.

use std::collections::{BTreeSet, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::inbox::{Inbox, Listening, Slot, inbox};
use super::{encode, fill_store, stored_position};
use crate::client::mqtt::{Connection, Incoming, Message, Options, Receiver, Sender, new_client_id};
use crate::retry::{Problem, Retry};
use crate::settings::MqttKeys;
use crate::{Health, Inlet};

const STORE_MESSAGES: usize = 16_384;

/// A message's packet id, and a hash of the rest.
type Mark = (u16, u32);

#[derive(Default, Serialize, Deserialize)]
struct Position {
    /// Drawn once, so that it outlasts restarts and no other service has it.
    default_client_id: String,
    /// The last one whose retained messages have all come.
    topic: String,
    /// The messages that are stored, and whose acknowledgements the broker may not have. Once it has one, it may use
    /// that id for a new message with the same payload.
    unconfirmed: VecDeque<Mark>,
}

fn mark(message: &Message) -> Mark {
    (message.id, xxh3_64_with_seed(&message.payload, xxh3_64_with_seed(&message.topic, 0)) as u32)
}

pub async fn run(keys: MqttKeys, options: Options, inlet: impl Inlet, health: Arc<Health>) {
    let mut position: Position = stored_position(&inlet);
    if position.default_client_id.is_empty() {
        position.default_client_id = new_client_id();
        inlet.store(Vec::new(), encode(&position)).await;
    }
    let (listening, mut retry) = (Listening::new(inlet), Retry::new(health));
    loop {
        let Err(problem) = attempt(&keys, &options, &mut position, &listening, &mut retry).await;
        sleep(retry.fail(&keys.url, &problem)).await;
    }
}

async fn attempt(
    keys: &MqttKeys,
    options: &Options,
    position: &mut Position,
    listening: &Listening<impl Inlet>,
    retry: &mut Retry,
) -> Result<Infallible, Problem> {
    let client_id = keys.client_id.as_ref().unwrap_or(&position.default_client_id);
    let Connection { terms, receiver, sender, writer } = options.connect(client_id, true).await?;
    if !terms.has_session {
        position.unconfirmed.clear();
        if !position.topic.is_empty() {
            retry.health.lose(1, "the broker has lost the session, and any messages that it kept for it");
        }
    }
    if position.topic != keys.topic && !position.topic.is_empty() {
        sender.unsubscribe(&position.topic)?;
    }
    sender.subscribe(&keys.topic)?;
    let (slot, inbox) = inbox();
    let receiving = async {
        let outcome = tokio::select! {
            outcome = receive(receiver, slot, listening, retry) => outcome,
            outcome = writer.run(&sender) => outcome,
        };
        listening.set_connected(false);
        outcome
    };
    let earlier = position.unconfirmed.iter().copied().collect();
    let session =
        Session { topic: &keys.topic, sender: &sender, position, earlier, pings: VecDeque::new(), quiet_ping: None };
    // Storing may not be cut short, so it ends when the slot is dropped.
    tokio::join!(receiving, session.run(inbox, listening)).0
}

async fn receive(
    mut receiver: Receiver,
    slot: Slot<Incoming>,
    listening: &Listening<impl Inlet>,
    retry: &mut Retry,
) -> Result<Infallible, Problem> {
    loop {
        let incoming = receiver.next().await?;
        if let Incoming::Subscribed(is_kept) = incoming {
            retry.succeed();
            if !is_kept {
                retry.health.fail("the broker grants only QoS 0, so what is published during an outage is lost");
            }
            listening.set_connected(true);
        }
        let size = if let Incoming::Message(it) = &incoming { it.topic.len() + it.payload.len() } else { 0 };
        slot.put(incoming, size).await;
    }
}

/// Stores and acknowledges the messages of one connection.
struct Session<'s> {
    topic: &'s str,
    sender: &'s Sender,
    position: &'s mut Position,
    /// The unconfirmed messages of earlier connections, which the broker sends again before any others.
    earlier: BTreeSet<Mark>,
    /// Each ping that follows some acknowledgements, and how many of the unconfirmed its answer will confirm.
    pings: VecDeque<(u64, usize)>,
    /// A ping whose answer shows that all retained messages have come, since none has come after it was sent.
    quiet_ping: Option<u64>,
}

impl Session<'_> {
    async fn run(mut self, mut inbox: Inbox<Incoming>, listening: &Listening<impl Inlet>) -> Result<(), Problem> {
        // The broker sends its retained messages at each subscription.
        let (takes_retained, mut is_subscribed) = (self.position.topic != self.topic, false);
        let mut unpinged = self.position.unconfirmed.len();
        while let Some((received, came)) = inbox.take(STORE_MESSAGES, listening).await {
            let (mut messages, mut has_moved, mut needs_ping) = (Vec::new(), false, false);
            for incoming in received {
                match incoming {
                    Incoming::Message(message) => {
                        self.quiet_ping.take_if(|_| message.is_retained);
                        needs_ping |= message.id != 0 || message.is_retained;
                        messages.push(message);
                    }
                    Incoming::Subscribed(_) => (is_subscribed, needs_ping) = (true, true),
                    Incoming::Pong(number) => has_moved |= self.confirm(number),
                    Incoming::Acknowledged(..) => {}
                }
            }
            let mut new = Vec::new();
            for message in &messages {
                if message.id != 0 && !message.is_redelivery {
                    self.earlier.clear();
                }
                if !self.earlier.is_empty() && self.earlier.remove(&mark(message)) {
                    // Its earlier mark may go before this acknowledgement is confirmed.
                    self.position.unconfirmed.push_back(mark(message));
                    unpinged += 1;
                } else if takes_retained || !message.is_retained {
                    new.push(message);
                }
            }
            unpinged += self.store(&new, has_moved, listening, came).await;
            self.sender.acknowledge(messages.iter().map(|message| message.id).filter(|id| *id != 0))?;
            if needs_ping && is_subscribed {
                let ping = self.sender.ping()?;
                self.pings.push_back((ping, std::mem::take(&mut unpinged)));
                self.quiet_ping.get_or_insert(ping);
            }
        }
        Ok(())
    }

    /// Says whether the position has changed.
    fn confirm(&mut self, pong: u64) -> bool {
        let mut has_moved = self.quiet_ping.is_some_and(|ping| ping <= pong) && self.position.topic != self.topic;
        if has_moved {
            self.position.topic = self.topic.into();
        }
        while let Some((_, count)) = self.pings.pop_front_if(|(ping, _)| *ping <= pong) {
            has_moved |= self.position.unconfirmed.drain(..count).len() > 0;
        }
        has_moved
    }

    /// Gives how many more are unconfirmed.
    async fn store(
        &mut self,
        mut new: &[&Message],
        mut has_moved: bool,
        listening: &Listening<impl Inlet>,
        came: Instant,
    ) -> usize {
        let before = self.position.unconfirmed.len();
        while std::mem::take(&mut has_moved) || !new.is_empty() {
            let (records, taken) = fill_store(new.iter().map(|it| (&it.topic[..], &it.payload)), &listening.inlet);
            self.position.unconfirmed.extend(new[..taken].iter().filter(|it| it.id != 0).map(|it| mark(it)));
            listening.store(records, encode(self.position), came).await;
            new = &new[taken..];
        }
        self.position.unconfirmed.len() - before
    }
}
