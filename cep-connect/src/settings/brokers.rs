//! The settings of MQTT, NATS and Kafka.

use std::path::PathBuf;

use serde::Deserialize;

use super::secret::{Secret, check_login};
use super::written::{self, OneOrMore, Server, TextOr};

/// A topic of an MQTT broker.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "TextOr<MqttKeys>")]
pub struct Mqtt(pub(crate) MqttKeys);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct MqttKeys {
    #[serde(deserialize_with = "written::mqtt_server")]
    pub url: Server,
    pub topic: String,
    pub client_id: Option<String>,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub ca: Option<PathBuf>,
}

impl TryFrom<TextOr<MqttKeys>> for Mqtt {
    type Error = &'static str;

    fn try_from(written: TextOr<MqttKeys>) -> Result<Mqtt, Self::Error> {
        let TextOr::Table(keys) = written else { return Err(r#"expected { url = "mqtt://HOST", topic = "TOPIC" }"#) };
        check_login(&keys.user, &keys.password, &[])?;
        let is_text =
            |text: &str| (1..=usize::from(u16::MAX)).contains(&text.len()) && !text.contains(char::is_control);
        if !is_text(&keys.topic) || !has_sound_wildcards(&keys.topic, '/', ['+', '#']) {
            Err("a topic is not empty, `+` and `#` are whole levels of it, and `#` comes last")
        } else if !keys.client_id.as_deref().is_none_or(is_text) {
            Err("`client_id` is empty, too long, or holds a control character")
        } else if keys.ca.is_some() && !keys.url.is_tls {
            Err("`ca` needs a URL that begins with mqtts://")
        } else {
            Ok(Mqtt(keys))
        }
    }
}

/// A subject of a NATS server.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "TextOr<NatsKeys>")]
pub struct Nats(pub(crate) NatsKeys);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NatsKeys {
    #[serde(deserialize_with = "written::nats_server")]
    pub url: Server,
    pub subject: String,
    pub stream: Option<String>,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub token: Option<Secret>,
    pub credentials: Option<Secret>,
    pub ca: Option<PathBuf>,
}

impl NatsKeys {
    pub fn secrets(&self) -> [Option<&Secret>; 3] {
        [&self.password, &self.token, &self.credentials].map(Option::as_ref)
    }
}

impl TryFrom<TextOr<NatsKeys>> for Nats {
    type Error = &'static str;

    fn try_from(written: TextOr<NatsKeys>) -> Result<Nats, Self::Error> {
        let TextOr::Table(keys) = written else {
            return Err(r#"expected { url = "nats://HOST", subject = "SUBJECT" }"#);
        };
        check_login(&keys.user, &keys.password, &[&keys.token, &keys.credentials])?;
        let is_word = |text: &str| !text.is_empty() && !text.contains(|c: char| c.is_whitespace() || c.is_control());
        if !keys.subject.split('.').all(is_word) || !has_sound_wildcards(&keys.subject, '.', ['*', '>']) {
            Err("a subject is words between dots, `*` and `>` are whole words of it, and `>` comes last")
        } else if keys.stream.as_deref().is_some_and(|name| !is_word(name) || name.contains(['.', '*', '>', '/', '\\']))
        {
            Err("a stream's name is one word, without dots, wildcards or slashes")
        } else if keys.user.is_some() && keys.password.is_none() {
            Err("`user` needs a `password`")
        } else if keys.ca.is_some() && !keys.url.is_tls {
            Err("`ca` needs a URL that begins with tls://")
        } else {
            Ok(Nats(keys))
        }
    }
}

/// Some topics of a Kafka cluster.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "TextOr<KafkaKeys>")]
pub struct Kafka(pub(crate) KafkaKeys);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct KafkaKeys {
    #[serde(deserialize_with = "written::kafka_servers")]
    pub url: Vec<Server>,
    pub topic: OneOrMore<String>,
    pub start: Option<Start>,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub sasl: Option<Sasl>,
    pub ca: Option<PathBuf>,
}

/// Where a topic is first read from.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Start {
    #[serde(alias = "earliest")]
    Beginning,
    #[serde(alias = "latest")]
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub(crate) enum Sasl {
    #[serde(rename = "plain", alias = "PLAIN")]
    Plain,
    #[serde(rename = "scram-sha-256", alias = "SCRAM-SHA-256")]
    ScramSha256,
    #[serde(rename = "scram-sha-512", alias = "SCRAM-SHA-512")]
    ScramSha512,
}

impl TryFrom<TextOr<KafkaKeys>> for Kafka {
    type Error = &'static str;

    fn try_from(written: TextOr<KafkaKeys>) -> Result<Kafka, Self::Error> {
        let TextOr::Table(keys) = written else { return Err(r#"expected { url = "kafka://HOST", topic = "TOPIC" }"#) };
        let is_name = |topic: &String| {
            (1..250).contains(&topic.len())
                && topic.replace("{rule}", "").chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        if !keys.topic.iter().all(is_name) {
            Err("a topic's name has up to 249 letters, digits, `.`, `_` and `-`; to read several, give a list")
        } else if keys.user.is_some() != keys.password.is_some() || keys.sasl.is_some() && keys.user.is_none() {
            Err("a login needs both `user` and `password`")
        } else if keys.url.iter().any(|server| server.is_tls != keys.url[0].is_tls) {
            Err("either all URLs begin with kafkas://, or none")
        } else if keys.ca.is_some() && !keys.url[0].is_tls {
            Err("`ca` needs a URL that begins with kafkas://")
        } else {
            Ok(Kafka(keys))
        }
    }
}

fn has_sound_wildcards(name: &str, separator: char, [one, rest]: [char; 2]) -> bool {
    name.split(separator).all(|level| level.len() == 1 || !level.contains([one, rest]))
        && name.find(rest).is_none_or(|at| at + 1 == name.len())
}
