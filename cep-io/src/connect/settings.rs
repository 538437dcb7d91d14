//! Sources and sinks as a config describes them.

use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;

/// Where a source's records come from, if it fetches them itself.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "the variants are the config's keys")]
pub enum SourceKind {
    File(PathBuf),
    Syslog(Syslog),
    Mqtt(Mqtt),
    Nats(Nats),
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
}

/// Where a secret is found. A config never holds one itself.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Secret {
    /// In this environment variable.
    Env(String),
    /// In this file.
    File(PathBuf),
}

impl Secret {
    /// Paths count from `folder`.
    pub fn read(&self, folder: &Path) -> io::Result<String> {
        let (text, place) = match self {
            Secret::Env(name) => {
                (std::env::var(name).map_err(|_| io::Error::other("it is not set")), format!("${name}"))
            }
            Secret::File(path) => (std::fs::read_to_string(folder.join(path)), folder.join(path).display().to_string()),
        };
        let filled = |text: String| {
            Some(text.trim().to_owned()).filter(|text| !text.is_empty()).ok_or_else(|| io::Error::other("it is empty"))
        };
        text.and_then(filled)
            .map_err(|cause| io::Error::new(cause.kind(), format!("cannot read the secret in {place}: {cause}")))
    }
}

/// The addresses at which syslog is taken.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Syslog {}

/// An HTTP server.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Endpoint {}

/// A topic of an MQTT broker.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Mqtt {}

/// A subject of a NATS server.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Nats {}
