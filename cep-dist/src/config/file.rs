//! A config file as it is written.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use cep_connect::{Endpoint, Kafka, Mqtt, Nats, Secret, SinkKind, SourceKind, Syslog};
use indexmap::IndexMap;
use serde::Deserialize;

use super::values::{Amount, Duration, NamedEncoding, NamedFormat, Size, Zone};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    #[serde(default)]
    pub rules: Vec<PathBuf>,
    #[serde(default)]
    pub sigma: Vec<PathBuf>,
    #[serde(default)]
    pub nodes: IndexMap<String, Node>,
    #[serde(default)]
    pub sources: IndexMap<String, Source>,
    #[serde(default)]
    pub sinks: IndexMap<String, Sink>,
    #[serde(default)]
    pub placement: Placement,
    pub http: Option<String>,
    pub state: Option<PathBuf>,
    pub token: Option<Secret>,
    #[serde(default)]
    pub tokens: BTreeMap<Right, Secret>,
    pub tls: Option<Tls>,
    pub network_secret: Option<Secret>,
    pub max_state: Option<Size>,
    pub max_backlog: Option<Size>,
    pub max_history: Option<Size>,
    pub checkpoint: Option<Duration>,
    pub archive: Option<Archive>,
}

/// What a token can be limited to. To steer includes to read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Right {
    Steer,
    Read,
    Send,
}

impl Right {
    pub fn name(self) -> &'static str {
        ["steer", "read", "send"][self as usize]
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    pub parent: Option<String>,
    pub fallback: Option<String>,
    pub link_cost: Option<Amount>,
    pub link_delay: Option<Duration>,
    pub link_bandwidth: Option<Size>,
    #[serde(default)]
    pub labels: Vec<String>,
    pub capacity: Option<usize>,
    pub memory: Option<Size>,
    pub http: Option<String>,
    pub state: Option<PathBuf>,
    pub tls: Option<Tls>,
    pub broker: Option<SocketAddr>,
    pub listen: Option<String>,
    pub uplink: Option<String>,
    pub monitor: Option<SocketAddr>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Archive {
    pub path: PathBuf,
    pub keep: Option<Duration>,
    pub period: Option<Duration>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Source {
    pub node: Option<String>,
    pub file: Option<PathBuf>,
    #[serde(default)]
    pub http: bool,
    #[serde(default)]
    pub health: bool,
    pub syslog: Option<Syslog>,
    pub mqtt: Option<Mqtt>,
    pub nats: Option<Nats>,
    pub kafka: Option<Kafka>,
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    pub format: Option<NamedFormat>,
    pub encoding: Option<NamedEncoding>,
    pub multiline: Option<bool>,
    pub tz: Option<Zone>,
    pub year: Option<i16>,
    pub lateness: Option<Duration>,
    pub sort: Option<bool>,
    #[serde(default)]
    pub provides: IndexMap<String, toml::Value>,
    #[serde(default)]
    pub clock: Clock,
    pub max_ahead: Option<Duration>,
    pub grace: Option<Duration>,
    pub patience: Option<Duration>,
    pub repair: Option<Duration>,
    pub history: Option<Duration>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Clock {
    #[default]
    Wall,
    Event,
}

impl Source {
    /// Each way in that it names. That by HTTP needs no connector.
    pub fn kinds(&self) -> Vec<Option<SourceKind>> {
        let fetched = [
            self.file.clone().map(SourceKind::File),
            self.syslog.clone().map(SourceKind::Syslog),
            self.mqtt.clone().map(SourceKind::Mqtt),
            self.nats.clone().map(SourceKind::Nats),
            self.kafka.clone().map(SourceKind::Kafka),
            self.health.then_some(SourceKind::Health),
        ];
        fetched.into_iter().filter(Option::is_some).chain(self.http.then_some(None)).collect()
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sink {
    pub node: Option<String>,
    pub rules: Option<Vec<String>>,
    pub sources: Option<Vec<String>>,
    pub corrections: Option<Corrections>,
    pub order: Option<Order>,
    #[serde(default)]
    pub events: bool,
    pub file: Option<PathBuf>,
    pub webhook: Option<Endpoint>,
    pub alertmanager: Option<Endpoint>,
    pub mqtt: Option<Mqtt>,
    pub nats: Option<Nats>,
    pub kafka: Option<Kafka>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Corrections {
    All,
    New,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    Strict,
}

impl Sink {
    /// Each way out that it names.
    pub fn kinds(&self) -> Vec<SinkKind> {
        let named = [
            self.file.clone().map(|path| if path == *"-" { SinkKind::Stdout } else { SinkKind::File(path) }),
            self.webhook.clone().map(|endpoint| SinkKind::Webhook(endpoint.with_order(self.order.is_some()))),
            self.alertmanager.clone().map(SinkKind::Alertmanager),
            self.mqtt.clone().map(SinkKind::Mqtt),
            self.nats.clone().map(SinkKind::Nats),
            self.kafka.clone().map(SinkKind::Kafka),
        ];
        named.into_iter().flatten().collect()
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Placement {
    pub heartbeat: Option<Duration>,
    pub friction: Option<Amount>,
    pub payback: Option<Duration>,
    pub margin: Option<Amount>,
    pub execution: Option<Amount>,
    pub storage: Option<Amount>,
    #[serde(default)]
    pub rules: IndexMap<String, Demands>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Demands {
    pub node: Option<String>,
    #[serde(default)]
    pub needs: Vec<String>,
    #[serde(default)]
    pub spread: Vec<String>,
    pub latency: Option<Duration>,
}
