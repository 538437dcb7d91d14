//! How a machine that has only the secret gets the network's config: it asks through a broker that is a guest for a moment.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use tokio::sync::watch;

use super::{Broker, PATIENCE, Ports, RECONNECT, write_config};
use crate::config::Config;
use crate::service::Error;
use crate::service::setup::{Local, Setup};

const QUESTIONS: &str = "cep.config";
const SEARCH: Duration = Duration::from_secs(10);

/// A node that no network knows, with a `state` that goes with it.
pub struct Guest {
    local: Arc<Local>,
    uplink: String,
    /// The config of its broker, which must run before it asks.
    pub broker_config: PathBuf,
    _state: tempfile::TempDir,
}

impl Guest {
    /// The secret is beside `config`. Its broker listens at `client`, and finds one of the network's at `uplink`.
    pub fn new(config: &Path, uplink: &str, client: SocketAddr) -> Result<Guest, Error> {
        // A broker throws out a leaf when another comes under its name.
        let (state, name) = (tempfile::tempdir().map_err(Error::config)?, format!("guest-{}", fastrand::u32(..)));
        let [folder, listen] = [&*state.path().to_string_lossy(), uplink].map(toml::Value::from);
        let text = format!(
            "rules = ['none']\n[nodes]\nhost.listen = {listen}\n{name} = {{ parent = 'host', state = {folder} }}"
        );
        let local = Local::of(Config::parse(config, &text)?, Some(&name))?;
        let broker_config = write_config(&local, Ports { client: Some(client), ..Ports::default() })?;
        Ok(Guest { local: local.into(), uplink: uplink.into(), broker_config, _state: state })
    }

    /// The text of the config in force, which must have this node, and that must not be running.
    pub async fn ask_for_config(&self, node: &str) -> Result<String, Error> {
        cep_connect::prepare_tls();
        self.local.await_broker(SEARCH);
        let (broker, began) = (Broker::new(&self.local).await?, Instant::now());
        let text = loop {
            let asking = async { broker.client().await.request(QUESTIONS, "".into()).await };
            match tokio::time::timeout(PATIENCE * 3, asking).await {
                Ok(Ok(answer)) => break String::from_utf8_lossy(&answer.payload).into_owned(),
                _ if began.elapsed() < SEARCH => tokio::time::sleep(RECONNECT).await,
                _ => {
                    return Err(Error::Unavailable(format!(
                        "no node answers at {}. That must be a node's `listen` or a child's `uplink`, and the secret must be that network's",
                        self.uplink
                    )));
                }
            }
        };
        if !Config::parse(self.local.config.path(), &text)?.file.nodes.contains_key(node) {
            return Err(Error::NotFound(format!(
                "the network has no node `{node}`: add [nodes.{node}] to the config at any node, and reload there"
            )));
        } else if broker.greet(node).await.is_some() {
            return Err(Error::Invalid(format!("`{node}` is running on another machine")));
        }
        Ok(text)
    }
}

impl Broker {
    /// Only who has the secret can ask.
    pub async fn answer_guests(self: Arc<Self>, setup: watch::Receiver<Option<Arc<Setup>>>) {
        let client = self.client().await;
        // The group has just one node answer, and the nearest.
        let Ok(mut questions) = client.queue_subscribe(QUESTIONS, "nodes".into()).await else { return };
        while let Some(question) = questions.next().await {
            let config = setup.borrow().as_ref().map(|it| it.deployment.revision.config.clone());
            if let Some((reply, config)) = question.reply.zip(config) {
                _ = client.publish(reply, config.into()).await;
            }
        }
    }
}
