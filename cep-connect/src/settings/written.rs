//! Reading URLs and short forms from a config. No message repeats what was written, which may be a secret.

use std::fmt;
use std::marker::PhantomData;
use std::net::Ipv6Addr;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::secret::{Secret, SecretLocation};

/// Unlike an untagged enum, it keeps the table's own messages.
pub enum TextOr<T> {
    Text(String),
    Table(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for TextOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Either(PhantomData))
    }
}

struct Either<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for Either<T> {
    type Value = TextOr<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a string or a table")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(TextOr::Table)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(TextOr::Text(text.into()))
    }

    // Serde's own message would quote a number.
    fn visit_i64<E: Error>(self, number: i64) -> Result<Self::Value, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Self::Value, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Self::Value, E> {
        self.visit_str(&number.to_string())
    }
}

/// A value, or a list of them that is not empty.
#[derive(Clone, Debug, PartialEq)]
pub struct OneOrMore<T>(pub Vec<T>);

impl<T> Default for OneOrMore<T> {
    fn default() -> Self {
        OneOrMore(Vec::new())
    }
}

impl<T> std::ops::Deref for OneOrMore<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMore<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OneOrMore::default())
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for OneOrMore<T> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a string, a table or a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self, A::Error> {
        let all = Vec::deserialize(SeqAccessDeserializer::new(list))?;
        if all.is_empty() { Err(Error::custom("the list is empty")) } else { Ok(OneOrMore(all)) }
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        Ok(OneOrMore(vec![T::deserialize(MapAccessDeserializer::new(map))?]))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self, E> {
        Ok(OneOrMore(vec![T::deserialize(text.into_deserializer())?]))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Self, E> {
        self.visit_str(&number.to_string())
    }
}

/// The part of a URL that may be shown.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Server {
    pub is_tls: bool,
    /// An IPv6 address keeps its brackets.
    pub host: String,
    pub port: u16,
}

/// The plain scheme and that with TLS, each with its usual port.
type Schemes = [(&'static str, u16); 2];

impl Server {
    /// Also gives what follows the port.
    fn of_url(url: &str, schemes @ [(plain, _), (tls, _)]: Schemes) -> Result<(Server, &str), String> {
        let after_scheme = |(scheme, port)| Some((scheme, port, url.strip_prefix(scheme)?.strip_prefix("://")?));
        let Some((scheme, usual_port, rest)) = schemes.into_iter().find_map(after_scheme) else {
            return Err(format!("expected a URL that begins with {plain}:// or {tls}://"));
        };
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        if authority.contains('@') {
            return Err(r#"a URL holds no login: give `user`, and `password` or `token` as { env = "NAME" } or { file = "PATH" }"#.into());
        }
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok().filter(|&port| port > 0)),
            None => (authority, Some(usual_port)),
        };
        let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(address) => address.parse::<Ipv6Addr>().is_ok(),
            None => !host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || "-._".contains(c)),
        };
        let port = port.filter(|_| is_host).ok_or("the URL's host or port is not valid")?;
        Ok((Server { is_tls: scheme == tls, host: host.into(), port }, rest))
    }
}

impl fmt::Display for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

fn broker<E: Error>(url: &str, schemes: Schemes) -> Result<Server, E> {
    match Server::of_url(url, schemes).map_err(Error::custom)? {
        (server, "" | "/") => Ok(server),
        _ => Err(Error::custom("a broker's URL ends with its host or port")),
    }
}

pub fn mqtt_server<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Server, D::Error> {
    broker(&String::deserialize(deserializer)?, [("mqtt", 1883), ("mqtts", 8883)])
}

pub fn nats_server<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Server, D::Error> {
    broker(&String::deserialize(deserializer)?, [("nats", 4222), ("tls", 4222)])
}

/// Other clients take `one:9092,two:9092`, so that is read too.
pub fn kafka_servers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Server>, D::Error> {
    let mut all = Vec::new();
    for list in OneOrMore::<String>::deserialize(deserializer)?.iter() {
        let first_scheme = list.split_once("://").map_or("kafka", |(scheme, _)| scheme);
        for url in list.split(',').map(str::trim) {
            let url = if url.contains("://") { url.into() } else { format!("{first_scheme}://{url}") };
            all.push(broker(&url, [("kafka", 9092), ("kafkas", 9093)])?);
        }
    }
    Ok(all)
}

/// An HTTP URL. Its path is often all that guards a webhook.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "TextOr<SecretLocation>")]
pub(crate) enum WebAddress {
    Written(String),
    Secret(Secret),
}

impl TryFrom<TextOr<SecretLocation>> for WebAddress {
    type Error = String;

    fn try_from(written: TextOr<SecretLocation>) -> Result<WebAddress, String> {
        let TextOr::Text(url) = written else { return Ok(WebAddress::Secret(written.try_into()?)) };
        Server::of_url(&url, [("http", 80), ("https", 443)])?;
        Ok(WebAddress::Written(url))
    }
}

impl fmt::Debug for WebAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("WebAddress(..)")
    }
}
