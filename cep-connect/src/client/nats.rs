//! A connection to a NATS server.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_nats::{Client, ConnectOptions};
use futures::StreamExt;
use tokio::sync::mpsc;

use super::{PING, tls};
use crate::Health;
use crate::retry::{Problem, in_time};
use crate::settings::NatsKeys;

/// How many messages a subscription holds before it drops some.
const NATS_BACKLOG: usize = 16_384;

pub fn nats_options(keys: &NatsKeys, folder: &Path) -> io::Result<ConnectOptions> {
    let mut options = ConnectOptions::new().name("cep").ping_interval(PING).subscription_capacity(NATS_BACKLOG);
    options = options.max_reconnects(1).ignore_discovered_servers();
    if let (Some(user), Some(password)) = (&keys.user, &keys.password) {
        options = options.user_and_password(user.clone(), password.read(folder)?);
    }
    if let Some(token) = &keys.token {
        options = options.token(token.read(folder)?);
    }
    if let Some(credentials) = &keys.credentials {
        let malformed = |_| io::Error::other("`credentials` does not hold a NATS user's JWT and seed");
        options = options.credentials(&(credentials.read(folder)? + "\n")).map_err(malformed)?;
    }
    if keys.url.is_tls {
        options = options.require_tls(true).tls_client_config(tls::client_config(keys.ca.as_deref(), folder)?);
    }
    Ok(options)
}

/// Also gives a future that ends when the connection is lost, or the server complains.
pub async fn nats_connection(
    keys: &NatsKeys,
    options: &ConnectOptions,
    health: &Arc<Health>,
) -> Result<(Client, impl Future<Output = Problem> + use<>), Problem> {
    let (report, mut reported) = mpsc::channel(1);
    let health = Arc::clone(health);
    let options = options.clone().event_callback(move |event| {
        match event {
            async_nats::Event::Connected | async_nats::Event::LameDuckMode => {}
            async_nats::Event::SlowConsumer(_) => _ = health.lost.fetch_add(1, Relaxed),
            trouble => _ = report.try_send(trouble.to_string()),
        }
        async {}
    });
    let client = in_time(options.connect(format!("nats://{}", keys.url))).await??;
    Ok((client, async move { reported.recv().await.unwrap_or_else(|| "disconnected".into()).into() }))
}

/// Returns once the server has dealt with all that was sent. The client's `flush` only waits for the socket.
pub async fn nats_round_trip(client: &Client) -> Result<(), Problem> {
    let inbox = client.new_inbox();
    let mut echoes = client.subscribe(inbox.clone()).await?;
    client.publish(inbox, bytes::Bytes::new()).await?;
    let echo = in_time(echoes.next()).await?;
    if echo.is_none() || client.statistics().connects.load(Relaxed) > 1 {
        return Err("disconnected".into());
    }
    Ok(())
}
