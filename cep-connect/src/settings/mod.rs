//! Sources and sinks as a config describes them.

mod brokers;
mod secret;
mod web;
mod written;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

pub use brokers::{Kafka, Mqtt, Nats};
#[cfg(feature = "kafka")]
pub(crate) use brokers::{KafkaKeys, Sasl, Start};
#[cfg(feature = "connectors")]
pub(crate) use brokers::{MqttKeys, NatsKeys};
pub use secret::Secret;
use secret::digest;
use serde::Deserialize;
pub use web::Endpoint;
#[cfg(feature = "connectors")]
pub(crate) use web::{EndpointKeys, Target};
use written::TextOr;
#[cfg(feature = "connectors")]
pub(crate) use written::{Server, WebAddress};

/// Where a source's records come from, if it fetches them itself.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "the variants are the config's keys")]
pub enum SourceKind {
    File(PathBuf),
    Syslog(Syslog),
    Mqtt(Mqtt),
    Nats(Nats),
    Kafka(Kafka),
    /// Its host makes its records.
    Health,
}

/// Where a sink's matches go.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "the variants are the config's keys")]
pub enum SinkKind {
    Stdout,
    File(PathBuf),
    Webhook(Endpoint),
    Alertmanager(Endpoint),
    Mqtt(Mqtt),
    Nats(Nats),
    Kafka(Kafka),
}

impl SourceKind {
    /// Its key in a config.
    pub fn name(&self) -> &'static str {
        match self {
            SourceKind::File(_) => "file",
            SourceKind::Syslog(_) => "syslog",
            SourceKind::Mqtt(_) => "mqtt",
            SourceKind::Nats(_) => "nats",
            SourceKind::Kafka(_) => "kafka",
            SourceKind::Health => "health",
        }
    }

    /// A digest of its secrets, as they are now.
    pub fn secrets(&self, folder: &Path) -> u64 {
        match self {
            SourceKind::File(_) | SourceKind::Syslog(_) | SourceKind::Health => 0,
            SourceKind::Mqtt(Mqtt(keys)) => digest([keys.password.as_ref()], folder),
            SourceKind::Nats(Nats(keys)) => digest(keys.secrets(), folder),
            SourceKind::Kafka(Kafka(keys)) => digest([keys.password.as_ref()], folder),
        }
    }
}

impl SinkKind {
    /// A digest of its secrets, as they are now.
    pub fn secrets(&self, folder: &Path) -> u64 {
        match self {
            SinkKind::Stdout | SinkKind::File(_) => 0,
            SinkKind::Webhook(Endpoint(keys)) | SinkKind::Alertmanager(Endpoint(keys)) => {
                digest(keys.secrets(), folder)
            }
            SinkKind::Mqtt(Mqtt(keys)) => digest([keys.password.as_ref()], folder),
            SinkKind::Nats(Nats(keys)) => digest(keys.secrets(), folder),
            SinkKind::Kafka(Kafka(keys)) => digest([keys.password.as_ref()], folder),
        }
    }
}

/// The addresses at which syslog is taken.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "TextOr<Ports>")]
pub struct Syslog {
    /// For datagrams.
    pub udp: Option<SocketAddr>,
    /// For connections.
    pub tcp: Option<SocketAddr>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Ports {
    udp: Option<String>,
    tcp: Option<String>,
}

impl TryFrom<TextOr<Ports>> for Syslog {
    type Error = &'static str;

    fn try_from(written: TextOr<Ports>) -> Result<Syslog, Self::Error> {
        let (udp, tcp) = match &written {
            TextOr::Table(Ports { udp: None, tcp: None }) => return Err("syslog needs `udp`, `tcp` or both"),
            TextOr::Table(ports) => (ports.udp.as_deref(), ports.tcp.as_deref()),
            TextOr::Text(text) => match text.split_once("://") {
                Some(("udp", address)) => (Some(address), None),
                Some(("tcp", address)) => (None, Some(address)),
                Some(_) => return Err("syslog is taken over udp:// or tcp://"),
                None => (Some(text.as_str()), Some(text.as_str())),
            },
        };
        let address = |text: Option<&str>| {
            text.map(str::parse).transpose().map_err(|_| "expected an IP address and a port, such as 127.0.0.1:5514")
        };
        Ok(Syslog { udp: address(udp)?, tcp: address(tcp)? })
    }
}
