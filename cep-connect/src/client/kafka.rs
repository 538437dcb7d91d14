//! Connections to Kafka's brokers. There is no consumer group, so all that is needed is a request and its answer.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, MetadataRequest, RequestHeader, ResponseHeader};
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest, TopicName};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use rsasl::prelude::{Mechname, SASLClient, SASLConfig};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Dialer, Stream};
use crate::retry::{Problem, in_time};
use crate::settings::{KafkaKeys, Sasl, Server};

const ANSWER_BYTES: usize = 256 << 20;
/// The latest version of each request that is used. Later ones name topics by their ids.
const VERSIONS: [(ApiKey, i16); 6] = [
    (ApiKey::Produce, 7),
    (ApiKey::Fetch, 11),
    (ApiKey::ListOffsets, 3),
    (ApiKey::Metadata, 12),
    (ApiKey::SaslHandshake, 1),
    (ApiKey::SaslAuthenticate, 1),
];

pub struct Cluster {
    pub servers: Vec<Server>,
    /// With the mechanisms to try.
    login: Option<(Arc<SASLConfig>, Vec<Sasl>)>,
    dialer: Dialer,
}

#[derive(PartialEq)]
pub struct Topic {
    /// It is 0 from a broker before Kafka 2.8.
    pub id: u128,
    /// Of each partition.
    pub leaders: Vec<Server>,
}

pub struct Broker {
    stream: Box<dyn Stream>,
    /// By request.
    versions: BTreeMap<i16, i16>,
    asked: i32,
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(name.to_owned().into())
}

/// Fails unless an answer's code is 0.
pub fn check(code: i16, about: impl std::fmt::Display) -> Result<(), Problem> {
    ResponseError::try_from_code(code).map_or(Ok(()), |error| Err(format!("{about}: {error}").into()))
}

impl Cluster {
    pub fn new(keys: &KafkaKeys, folder: &Path) -> io::Result<Cluster> {
        let is_tls = keys.url[0].is_tls;
        // PLAIN shows the password, so without TLS it must be asked for.
        let usual = [Sasl::ScramSha512, Sasl::ScramSha256].into_iter().chain(is_tls.then_some(Sasl::Plain));
        let login = |(user, password): (&String, &crate::Secret)| -> io::Result<_> {
            let config = SASLConfig::with_credentials(None, user.clone(), password.read(folder)?);
            Ok((config.map_err(io::Error::other)?, keys.sasl.map_or(usual.collect(), |named| vec![named])))
        };
        Ok(Cluster {
            servers: keys.url.to_vec(),
            login: keys.user.as_ref().zip(keys.password.as_ref()).map(login).transpose()?,
            dialer: Dialer::new(is_tls, keys.ca.as_deref(), folder)?,
        })
    }

    pub async fn connect(&self, server: &Server) -> Result<Broker, Problem> {
        let Some((config, mechanisms)) = &self.login else { return self.greet(server).await };
        let (mut refusal, mut offered) = (None, Vec::new());
        // A user may have a password for just one of them, and a broker hangs up after each failure.
        for mechanism in mechanisms.iter().map(|mechanism| match mechanism {
            Sasl::Plain => "PLAIN",
            Sasl::ScramSha256 => "SCRAM-SHA-256",
            Sasl::ScramSha512 => "SCRAM-SHA-512",
        }) {
            let mut broker = self.greet(server).await?;
            let answer = broker.ask(&SaslHandshakeRequest::default().with_mechanism(mechanism.into())).await?;
            offered = answer.mechanisms.iter().map(ToString::to_string).collect();
            if answer.error_code == 0 {
                match broker.log_in(config, mechanism).await {
                    Ok(()) => return Ok(broker),
                    Err(cause) => refusal = refusal.or(Some(cause)),
                }
            }
        }
        let hint =
            if offered.iter().any(|it| it == "PLAIN") { "; PLAIN needs kafkas://, or sasl = \"plain\"" } else { "" };
        Err(refusal.unwrap_or_else(|| format!("the broker offers only the SASL mechanisms {offered:?}{hint}").into()))
    }

    async fn greet(&self, server: &Server) -> Result<Broker, Problem> {
        let versions = [(ApiKey::ApiVersions as i16, 0)].into();
        let mut broker = Broker { stream: self.dialer.dial(server).await?, versions, asked: 0 };
        for theirs in broker.ask(&ApiVersionsRequest::default()).await?.api_keys {
            let ours =
                VERSIONS.iter().find(|(key, latest)| *key as i16 == theirs.api_key && *latest >= theirs.min_version);
            broker.versions.extend(ours.map(|(_, latest)| (theirs.api_key, theirs.max_version.min(*latest))));
        }
        Ok(broker)
    }

    /// Asks the first server that answers. If it `creates`, a broker that makes topics on demand may do so.
    pub async fn topics(&self, names: &[String], creates: bool) -> Result<BTreeMap<String, Topic>, Problem> {
        let asked = self.servers.iter().map(|server| Box::pin(self.connect(server)));
        let mut broker = futures::future::select_ok(asked).await?.0;
        let named = names.iter().map(|name| MetadataRequestTopic::default().with_name(Some(topic_name(name))));
        let request = MetadataRequest::default()
            .with_topics(Some(named.collect()))
            .with_allow_auto_topic_creation(creates || broker.version::<MetadataRequest>()? < 4);
        let (answer, mut topics) = (broker.ask(&request).await?, BTreeMap::new());
        for name in names {
            let topic = answer.topics.iter().find(|topic| topic.name == Some(topic_name(name)));
            let topic = topic.ok_or_else(|| format!("the broker says nothing of the topic `{name}`"))?;
            check(topic.error_code, format_args!("the topic `{name}`"))?;
            let ids = BTreeMap::from_iter(topic.partitions.iter().map(|it| (it.partition_index, it.leader_id)));
            let leader = |partition: i32| {
                let found = answer.brokers.iter().find(|broker| Some(&broker.node_id) == ids.get(&partition));
                let found = found.ok_or_else(|| format!("partition {partition} of `{name}` has no leader"))?;
                Ok(Server { host: found.host.to_string(), port: found.port as u16, ..self.servers[0] })
            };
            let leaders = (0..ids.len().max(1) as i32).map(leader).collect::<Result<_, Problem>>()?;
            topics.insert(name.clone(), Topic { id: topic.topic_id.as_u128(), leaders });
        }
        Ok(topics)
    }
}

impl Broker {
    pub fn version<R: Request>(&self) -> Result<i16, Problem> {
        let version = self.versions.get(&R::KEY).copied().filter(|version| *version >= R::VERSIONS.min);
        version
            .ok_or_else(|| format!("the broker knows no version of request {} that this program does", R::KEY).into())
    }

    pub async fn ask<R: Request>(&mut self, request: &R) -> Result<R::Response, Problem> {
        let (version, mut bytes) = (self.version::<R>()?, BytesMut::new());
        self.asked = self.asked.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.asked)
            .with_client_id(Some("cep".into()));
        bytes.put_u32(0);
        header.encode(&mut bytes, R::header_version(version))?;
        request.encode(&mut bytes, version)?;
        let length = bytes.len() as u32 - 4;
        bytes[..4].copy_from_slice(&length.to_be_bytes());
        in_time(self.stream.write_all(&bytes)).await??;
        in_time(self.stream.flush()).await??;
        let mut answer = self.answer().await?;
        if ResponseHeader::decode(&mut answer, R::Response::header_version(version))?.correlation_id != self.asked {
            return Err("it does not speak Kafka's protocol".into());
        }
        Ok(R::Response::decode(&mut answer, version)?)
    }

    /// A large one may take long, so long as it keeps coming.
    async fn answer(&mut self) -> Result<Bytes, Problem> {
        const HUNG_UP: &str =
            "the broker has closed the connection; if it always does, it may want kafkas:// or a login";
        let length = in_time(self.stream.read_u32()).await?.map_err(|_| HUNG_UP)? as usize;
        if length > ANSWER_BYTES {
            return Err("it does not speak Kafka's protocol, or wants kafkas://".into());
        }
        let mut answer = BytesMut::with_capacity(length).limit(length);
        while answer.has_remaining_mut() {
            if in_time(self.stream.read_buf(&mut answer)).await?? == 0 {
                return Err(HUNG_UP.into());
            }
        }
        Ok(answer.into_inner().freeze())
    }

    async fn log_in(&mut self, config: &Arc<SASLConfig>, mechanism: &str) -> Result<(), Problem> {
        let mut session =
            SASLClient::new(Arc::clone(config)).start_suggested(&[Mechname::parse(mechanism.as_bytes())?])?;
        let mut heard = None::<Bytes>;
        loop {
            let mut said = Vec::new();
            let state =
                session.step(heard.as_deref(), &mut said).map_err(|cause| format!("the login has failed: {cause}"))?;
            if state.has_sent_message() {
                let answer = self.ask(&SaslAuthenticateRequest::default().with_auth_bytes(said.into())).await?;
                check(answer.error_code, "the broker refuses the login")?;
                heard = Some(answer.auth_bytes);
            }
            if state.is_finished() {
                return Ok(());
            }
        }
    }
}
