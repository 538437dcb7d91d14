//! Connecting to brokers, for sources and sinks alike. A connection serves one attempt: the libraries' own
//! reconnecting would hide what may have been lost in between.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_nats::{Client, ConnectOptions};
use futures::StreamExt;
use rumqttc::{AsyncClient, EventLoop, MqttOptions, Transport};
use tokio::sync::mpsc;

use super::retry::{PATIENCE, Problem, in_time};
use super::settings::{MqttKeys, NatsKeys};
use super::{Health, tls};

/// A connection that dies without a word is noticed after two or three of these.
const PING: Duration = Duration::from_secs(5);
/// The protocol's own limit. With a lower one, a large message would end each connection that it is sent on.
const MQTT_PACKET_BYTES: usize = 256 << 20;
/// How many messages a NATS subscription holds before it drops some.
const NATS_BACKLOG: usize = 16_384;

/// They lack a client id.
pub fn mqtt_options(keys: &MqttKeys, folder: &Path) -> io::Result<MqttOptions> {
    let mut options = MqttOptions::new("", &keys.url.host, keys.url.port);
    options.set_keep_alive(PING).set_max_packet_size(MQTT_PACKET_BYTES, MQTT_PACKET_BYTES);
    if let Some(user) = &keys.user {
        let password = keys.password.as_ref().map(|secret| secret.read(folder)).transpose()?;
        options.set_credentials(user, password.unwrap_or_default());
    }
    if keys.url.is_tls {
        options.set_transport(Transport::tls_with_config(tls::client_config(keys.ca.as_deref(), folder)?.into()));
    }
    Ok(options)
}

/// Every broker must take an id of up to 23 letters and digits.
pub fn new_client_id() -> String {
    format!("cep{:016x}", fastrand::u64(..))
}

pub fn mqtt_connection(options: &MqttOptions) -> (AsyncClient, EventLoop) {
    // With room for a request for each packet id, acknowledging never waits for the event loop.
    let (client, mut events) = AsyncClient::new(options.clone(), 1 << 17);
    events.network_options.set_connection_timeout(PATIENCE.as_secs()).set_tcp_nodelay(true);
    (client, events)
}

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
            async_nats::Event::SlowConsumer(_) => _ = health.given_up.fetch_add(1, Relaxed),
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
