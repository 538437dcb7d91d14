//! Sources and sinks as a config describes them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::written::{self, Server, TextOr, WebAddress};

/// Where a source's records come from, if it fetches them itself.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "the variants are the config's keys")]
pub enum SourceKind {
    File(PathBuf),
    Syslog(Syslog),
    Mqtt(Mqtt),
    Nats(Nats),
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
}

/// Where a secret is found. A config never holds one itself.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "TextOr<SecretLocation>")]
pub enum Secret {
    /// In this environment variable.
    Env(String),
    /// In this file.
    File(PathBuf),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SecretLocation {
    env: Option<String>,
    file: Option<PathBuf>,
}

impl TryFrom<TextOr<SecretLocation>> for Secret {
    type Error = &'static str;

    fn try_from(written: TextOr<SecretLocation>) -> Result<Secret, Self::Error> {
        match written {
            TextOr::Table(SecretLocation { env: Some(name), file: None }) => Ok(Secret::Env(name)),
            TextOr::Table(SecretLocation { env: None, file: Some(path) }) => Ok(Secret::File(path)),
            _ => Err(r#"a config holds no secret itself: give it as { env = "NAME" } or { file = "PATH" }"#),
        }
    }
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

/// Changes when any of these does.
fn digest<'s>(secrets: impl IntoIterator<Item = Option<&'s Secret>>, folder: &Path) -> u64 {
    let mut hasher = DefaultHasher::new();
    secrets.into_iter().flatten().for_each(|secret| secret.read(folder).ok().hash(&mut hasher));
    hasher.finish()
}

impl SourceKind {
    /// Its key in a config.
    pub fn name(&self) -> &'static str {
        match self {
            SourceKind::File(_) => "file",
            SourceKind::Syslog(_) => "syslog",
            SourceKind::Mqtt(_) => "mqtt",
            SourceKind::Nats(_) => "nats",
            SourceKind::Health => "health",
        }
    }

    /// A digest of its secrets, as they are now.
    pub fn secrets(&self, folder: &Path) -> u64 {
        match self {
            SourceKind::File(_) | SourceKind::Syslog(_) | SourceKind::Health => 0,
            SourceKind::Mqtt(Mqtt(keys)) => digest([keys.password.as_ref()], folder),
            SourceKind::Nats(Nats(keys)) => digest(keys.secrets(), folder),
        }
    }
}

impl SinkKind {
    /// A digest of its secrets, as they are now.
    pub fn secrets(&self, folder: &Path) -> u64 {
        match self {
            SinkKind::Stdout | SinkKind::File(_) => 0,
            SinkKind::Webhook(Endpoint(keys)) | SinkKind::Alertmanager(Endpoint(keys)) => {
                let url = if let WebAddress::Secret(url) = &keys.url { Some(url) } else { None };
                digest([url, keys.token.as_ref(), keys.password.as_ref()], folder)
            }
            SinkKind::Mqtt(Mqtt(keys)) => digest([keys.password.as_ref()], folder),
            SinkKind::Nats(Nats(keys)) => digest(keys.secrets(), folder),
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

/// An HTTP server.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "TextOr<EndpointKeys>")]
pub struct Endpoint(pub(crate) EndpointKeys);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct EndpointKeys {
    pub url: WebAddress,
    pub token: Option<Secret>,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub ca: Option<PathBuf>,
}

impl TryFrom<TextOr<EndpointKeys>> for Endpoint {
    type Error = String;

    fn try_from(written: TextOr<EndpointKeys>) -> Result<Endpoint, String> {
        let keys = match written {
            TextOr::Table(keys) => keys,
            TextOr::Text(url) => {
                EndpointKeys { url: TextOr::Text(url).try_into()?, token: None, user: None, password: None, ca: None }
            }
        };
        check_login(&keys.user, &keys.password, &[&keys.token])?;
        Ok(Endpoint(keys))
    }
}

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
    fn secrets(&self) -> [Option<&Secret>; 3] {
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

fn check_login(
    user: &Option<String>,
    password: &Option<Secret>,
    others: &[&Option<Secret>],
) -> Result<(), &'static str> {
    if password.is_some() && user.is_none() {
        Err("`password` needs a `user`")
    } else if user.iter().count() + others.iter().copied().flatten().count() > 1 {
        Err("give only one way to log in")
    } else {
        Ok(())
    }
}

fn has_sound_wildcards(name: &str, separator: char, [one, rest]: [char; 2]) -> bool {
    name.split(separator).all(|level| level.len() == 1 || !level.contains([one, rest]))
        && name.find(rest).is_none_or(|at| at + 1 == name.len())
}
