//! Publishing to a NATS server, with or without JetStream.

use std::error::Error;
use std::sync::Arc;

use async_nats::header::{NATS_EXPECTED_STREAM, NATS_MESSAGE_ID};
use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::context::{PublishError, PublishErrorKind as StreamErrorKind};
use async_nats::{Client, ConnectOptions, HeaderMap, PublishErrorKind, jetstream};

use super::{Backlog, address};
use crate::client::nats::{nats_connection, nats_round_trip};
use crate::retry::{Problem, Retry, in_time};
use crate::settings::NatsKeys;
use crate::{Health, Outgoing, Outlet};

const PER_ROUND_TRIP: usize = 256;

pub async fn run(keys: NatsKeys, options: ConnectOptions, outlet: impl Outlet<Outgoing>, health: Arc<Health>) {
    let (mut backlog, mut retry) = (Backlog::new(outlet), Retry::new(health));
    while let Err(problem) = attempt(&keys, &options, &mut backlog, &mut retry).await {
        if !backlog.lasts_through(retry.fail(&keys.url, &problem)).await {
            return;
        }
    }
}

async fn attempt(
    keys: &NatsKeys,
    options: &ConnectOptions,
    backlog: &mut Backlog<impl Outlet<Outgoing>>,
    retry: &mut Retry,
) -> Result<(), Problem> {
    let (client, lost) = nats_connection(keys, options, &retry.health).await?;
    if backlog.matches.is_empty() {
        retry.succeed();
    }
    let context = jetstream::new(client.clone());
    let publish = async {
        while backlog.has_more().await {
            let matches = &*backlog.matches.make_contiguous();
            let (count, refused) = match &keys.stream {
                // One at a time, since a later match could be taken where an earlier one is refused.
                Some(stream) => (
                    1,
                    Vec::from_iter(to_stream(&context, stream, &keys.subject, &matches[0]).await?.map(|it| (0, it))),
                ),
                None => to_subscribers(&client, &keys.subject, matches).await?,
            };
            refused.into_iter().for_each(|(at, reason)| backlog.outlet.refuse(at, reason));
            backlog.done(count);
            retry.succeed();
        }
        Ok(())
    };
    tokio::select! {
        // A complaint about a message must be seen before that message is done.
        biased;
        problem = lost => Err(problem),
        outcome = publish => outcome,
    }
}

fn headers(id: &str) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert(NATS_MESSAGE_ID, id);
    headers
}

/// Whether the server or the stream will never take a message of this size.
fn is_too_large(cause: &PublishError) -> bool {
    let of_stream = cause.source().and_then(|source| source.downcast_ref::<jetstream::Error>());
    cause.kind() == StreamErrorKind::MaxPayloadExceeded
        || of_stream.is_some_and(|error| error.error_code() == ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM)
}

/// Gives the reason if it is refused.
async fn to_stream(
    context: &jetstream::Context,
    stream: &str,
    subject: &str,
    outgoing: &Outgoing,
) -> Result<Option<String>, Problem> {
    // A stream drops repeats across all its subjects, and another sink may send it the same match.
    let subject = address(subject, outgoing);
    let mut headers = headers(&format!("{}@{subject}", outgoing.id));
    headers.insert(NATS_EXPECTED_STREAM, stream);
    match async { context.publish_with_headers(subject, headers, outgoing.json.clone().into()).await?.await }.await {
        Err(cause) if is_too_large(&cause) => Ok(Some(cause.to_string())),
        acknowledgement => Ok(acknowledgement.map(|_| None)?),
    }
}

/// Gives how many of the matches are dealt with, and which of those are refused.
async fn to_subscribers(
    client: &Client,
    subject: &str,
    matches: &[Outgoing],
) -> Result<(usize, Vec<(usize, String)>), Problem> {
    let (matches, mut refused) = (&matches[..matches.len().min(PER_ROUND_TRIP)], Vec::new());
    for (at, outgoing) in matches.iter().enumerate() {
        let sending = client.publish_with_headers(
            address(subject, outgoing),
            headers(&outgoing.id),
            outgoing.json.clone().into(),
        );
        match in_time(sending).await? {
            Err(cause) if cause.kind() == PublishErrorKind::MaxPayloadExceeded => refused.push((at, cause.to_string())),
            sent => sent?,
        }
    }
    nats_round_trip(client).await?;
    // The client passes on a complaint through a task of its own, which the first echo can overtake.
    nats_round_trip(client).await?;
    Ok((matches.len(), refused))
}
