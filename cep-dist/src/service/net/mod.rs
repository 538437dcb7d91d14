//! A node's broker, which carries its `link`s, the `letters` of subscriptions, and the `questions` that nodes ask of one another.
//!
//! Brokers hold nothing. Each frame stays in its sender's store until the neighbour has stored it, so a broker
//! that dies, or drops what it carries, costs only time.

mod joining;
mod keys;
mod letters;
mod link;
mod questions;
mod server;

use std::sync::Arc;
use std::time::Duration;

use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event};
use cep_connect::Health;
pub use joining::Guest;
pub use link::{LinkTask, Urgency};
pub use questions::{PATIENCE, Question};
pub use server::{Ports, check_version, write_config};
use tokio::sync::OnceCell;

use super::error::Error;
use super::setup::Local;

const RECONNECT: Duration = Duration::from_millis(250);

pub struct Broker {
    local: Arc<Local>,
    password: String,
    client: OnceCell<Client>,
    pub health: Arc<Health>,
}

impl Broker {
    /// One that is not there yet is waited for, since local rules do not need it. One that is unfit is refused.
    pub async fn new(local: &Arc<Local>) -> Result<Arc<Broker>, Error> {
        let password = keys::Keys::read(local, false)?.password("client");
        let broker = Broker {
            local: Arc::clone(local),
            password,
            client: OnceCell::new(),
            health: Health::new("broker".into()),
        };
        match broker.connect().await {
            Ok(client) => _ = broker.client.set(client),
            Err(Error::Unavailable(cause)) => broker.health.fail(cause),
            Err(unfit) => return Err(unfit),
        }
        Ok(Arc::new(broker))
    }

    async fn connect(&self) -> Result<Client, Error> {
        let (address, health) = (server::client_address(&self.local), Arc::clone(&self.health));
        let note = move |event| {
            match event {
                Event::Disconnected => health.fail(format!("the broker at {address} has gone")),
                Event::Connected => health.recover(),
                _ => {}
            }
            async {}
        };
        let options = ConnectOptions::with_user_and_password(server::USER.into(), self.password.clone())
            .name(format!("cep {}", self.local.name))
            .no_echo()
            .ignore_discovered_servers()
            .ping_interval(Duration::from_secs(3))
            .connection_timeout(Duration::from_secs(2))
            .reconnect_delay_callback(|attempts| RECONNECT * u32::from(attempts > 1))
            .event_callback(note);
        let unfit = |fault: &str| {
            Error::Broker(format!("the broker at {address} {fault}; `cep broker` writes a config for it"))
        };
        let client = options.connect(address.to_string()).await.map_err(|cause| match cause.kind() {
            ConnectErrorKind::AuthorizationViolation | ConnectErrorKind::Authentication => unfit("has another secret"),
            _ => Error::Unavailable(format!("cannot reach the broker at {address}: {cause}")),
        })?;
        let about = client.server_info();
        check_version(&about.version, &format!("the broker at {address}"))?;
        match () {
            _ if !about.auth_required => Err(unfit("lets anyone in")),
            _ if about.max_payload < server::LEAST_PAYLOAD => Err(unfit(&format!(
                "would lose data: its max_payload is {}, and must be {}",
                about.max_payload,
                server::LEAST_PAYLOAD
            ))),
            _ => Ok(client),
        }
    }

    /// Once there is one, it reconnects by itself.
    pub async fn client(&self) -> &Client {
        let insist = async || loop {
            match self.connect().await {
                Ok(client) => return client,
                Err(cause) => self.health.fail(cause),
            }
            tokio::time::sleep(RECONNECT).await;
        };
        self.client.get_or_init(insist).await
    }
}
