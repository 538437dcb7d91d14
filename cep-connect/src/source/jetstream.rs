//! Reading a JetStream stream in order. The position is all the state there is: each connection makes a passing
//! consumer that begins after it.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull};
use async_nats::jetstream::{self, Message};
use async_nats::{Client, ConnectOptions};
use cep_lang::Nanos;
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::{encode, fill_store, stored_position};
use crate::client::nats::nats_connection;
use crate::retry::{PATIENCE, Problem, Retry};
use crate::settings::NatsKeys;
use crate::{Health, Inlet, Pace};
use cep_io::now;

const PULLED_MESSAGES: usize = 4096;
/// A server hangs up on a client that falls far behind.
const PULLED_BYTES: usize = 8 << 20;
/// How often the server is asked whether anything is pending.
const ASKING: Duration = Duration::from_millis(100);
/// How long the server keeps a consumer that is not used.
const CONSUMER_LIFE: Duration = Duration::from_secs(60);

/// The last message stored.
#[derive(Default, Serialize, Deserialize)]
struct Position {
    stream: String,
    sequence: u64,
    published: i128,
}

pub async fn run(keys: NatsKeys, stream: String, options: ConnectOptions, inlet: impl Inlet, health: Arc<Health>) {
    let (mut position, mut retry) = (stored_position::<Position>(&inlet), Retry::new(health));
    if position.stream != stream {
        position = Position { stream, ..Position::default() };
    }
    loop {
        let Err(problem) = attempt(&keys, &options, &mut position, &inlet, &mut retry).await;
        inlet.set_pace(Pace::Behind);
        sleep(retry.fail(&keys.url, &problem)).await;
    }
}

async fn attempt(
    keys: &NatsKeys,
    options: &ConnectOptions,
    position: &mut Position,
    inlet: &impl Inlet,
    retry: &mut Retry,
) -> Result<Infallible, Problem> {
    let (client, lost) = nats_connection(keys, options, &retry.health).await?;
    let (mut lost, largest) = (pin!(lost), client.server_info().max_payload);
    let consumer = consumer_after(position, client, &keys.subject, &retry.health).await?;
    let messages = consumer
        .stream()
        .max_messages_per_batch(PULLED_MESSAGES)
        .max_bytes_per_batch(PULLED_BYTES.max(2 * largest))
        .messages()
        .await?;
    let mut messages = messages.ready_chunks(PULLED_MESSAGES);
    // The answer waits behind the messages that are on their way, so those must be taken meanwhile.
    let ask = || {
        let consumer = &consumer;
        Box::pin(async move {
            sleep(ASKING).await;
            (now(), consumer.get_info().await)
        })
    };
    let mut answer = ask();
    let (mut received, mut last_heard) = (0, Instant::now());
    // All that there was at this time is among so many of the consumer's messages.
    let mut end: Option<(Nanos, u64)> = None;
    loop {
        tokio::select! {
            problem = &mut lost => return Err(problem),
            ready = messages.next() => {
                let ready: Vec<_> = ready.ok_or("disconnected")?.into_iter().collect::<Result<_, _>>()?;
                for message in &ready {
                    received += 1;
                    if message.info()?.consumer_sequence != received {
                        return Err("a message was lost on its way".into());
                    }
                }
                store(&ready, position, inlet).await?;
                last_heard = Instant::now();
                retry.succeed();
            }
            (asked, about) = &mut answer => {
                answer = ask();
                let about = match about {
                    Err(_) if last_heard.elapsed() < PATIENCE / 2 => continue,
                    about => about?,
                };
                let sent = about.delivered.consumer_sequence;
                if about.num_pending == 0 {
                    end = end.or(Some((asked, sent)));
                }
                if about.num_pending == 0 && sent <= received {
                    last_heard = Instant::now();
                } else if last_heard.elapsed() > PATIENCE {
                    return Err("pending messages do not come".into());
                }
                retry.succeed();
            }
        }
        if let Some((time, _)) = end.take_if(|(_, sent)| *sent <= received) {
            inlet.set_pace(Pace::ReadUntil(time));
        }
    }
}

async fn consumer_after(
    position: &mut Position,
    client: Client,
    subject: &str,
    health: &Health,
) -> Result<PullConsumer, Problem> {
    let stream = jetstream::new(client).get_stream(&position.stream).await?;
    let state = &stream.cached_info().state;
    let begins_later = state.first_timestamp.unix_timestamp_nanos() > position.published;
    if state.last_sequence < position.sequence
        || ((1..=position.sequence).contains(&state.first_sequence) && begins_later)
    {
        tracing::warn!(part = health.name, "the stream was made anew, and is read from its beginning");
        position.sequence = 0;
    }
    let gone = state.first_sequence.saturating_sub(position.sequence + 1);
    if gone > 0 && position.sequence > 0 {
        health.lose(gone, "the stream has let messages go that were not read; some may be of other subjects");
        position.sequence += gone;
    }
    let config = pull::Config {
        deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: position.sequence + 1 },
        ack_policy: AckPolicy::None,
        filter_subject: subject.into(),
        inactive_threshold: CONSUMER_LIFE,
        memory_storage: true,
        num_replicas: 1,
        ..pull::Config::default()
    };
    Ok(stream.create_consumer(config).await?)
}

async fn store(mut messages: &[Message], position: &mut Position, inlet: &impl Inlet) -> Result<(), Problem> {
    while !messages.is_empty() {
        let (records, taken) = fill_store(messages.iter().map(|it| (it.subject.as_bytes(), &it.payload)), inlet);
        let last = messages[taken - 1].info()?;
        (position.sequence, position.published) = (last.stream_sequence, last.published.unix_timestamp_nanos());
        inlet.store(records, encode(position)).await;
        messages = &messages[taken..];
    }
    Ok(())
}
