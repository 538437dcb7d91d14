//! A connection to an MQTT broker, in version 5 or else 3.1.1. Only in 5 can a client ask for many messages at once, and
//! a broker refuse one. The library gives the packets; its own client would write each acknowledgement by itself.

use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::{Bytes, BytesMut};
use rumqttc::mqttbytes::{self as old, v4};
use rumqttc::v5::mqttbytes::{self as new, v5};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Dialer, PING, Stream};
use crate::retry::Problem;
use crate::settings::{MqttKeys, Server};

/// The protocol's own limit. With a lower one, a large message would end each connection that it is sent on.
const PACKET_BYTES: usize = 256 << 20;
const KEEP_ALIVE_SECONDS: u16 = 15;
/// A broker queues only so many messages beyond these, and drops the rest of a burst. Packet ids must suffice for both.
const RECEIVED_AT_ONCE: u16 = 50_000;

pub struct Options {
    pub url: Server,
    login: Option<(String, String)>,
    dialer: Dialer,
}

pub struct Message {
    pub topic: Bytes,
    pub payload: Bytes,
    /// It is 0 at QoS 0.
    pub id: u16,
    pub is_redelivery: bool,
    pub is_retained: bool,
}

pub enum Incoming {
    Message(Message),
    /// Whether QoS 1 was granted.
    Subscribed(bool),
    /// For a packet id, with the reason if the broker will not take that message.
    Acknowledged(u16, Option<&'static str>),
    /// The broker has read all that was sent before the ping of this number.
    Pong(u64),
}

/// What a broker says of itself.
#[derive(Default)]
pub struct Terms {
    pub has_session: bool,
    pub in_flight: Option<u16>,
    pub packet_bytes: Option<u32>,
    pub lacks_qos_1: bool,
}

pub struct Connection {
    pub terms: Terms,
    pub receiver: Receiver,
    pub sender: Sender,
    pub writer: Writer,
}

pub struct Receiver {
    stream: ReadHalf<Box<dyn Stream>>,
    buffer: BytesMut,
    is_new: bool,
    pongs: u64,
}

/// Hands packets to a [`Writer`].
pub struct Sender {
    queue: mpsc::UnboundedSender<BytesMut>,
    is_new: bool,
    pings: AtomicU64,
}

pub struct Writer(WriteHalf<Box<dyn Stream>>, mpsc::UnboundedReceiver<BytesMut>);

#[allow(clippy::large_enum_variant, reason = "each is matched or written at once")]
enum Packet {
    New(v5::Packet),
    Old(v4::Packet),
}

/// Every broker must take an id of up to 23 letters and digits.
pub fn new_client_id() -> String {
    format!("cep{:016x}", fastrand::u64(..))
}

impl Options {
    pub fn new(keys: &MqttKeys, folder: &Path) -> io::Result<Options> {
        let password = keys.password.as_ref().map(|secret| secret.read(folder)).transpose()?;
        Ok(Options {
            url: keys.url.clone(),
            login: keys.user.clone().map(|user| (user, password.unwrap_or_default())),
            dialer: Dialer::new(keys.url.is_tls, keys.ca.as_deref(), folder)?,
        })
    }

    pub async fn connect(&self, client_id: &str, keeps_session: bool) -> Result<Connection, Problem> {
        let (keep_alive, clean) = (KEEP_ALIVE_SECONDS, !keeps_session);
        let properties = Some(v5::ConnectProperties {
            session_expiry_interval: keeps_session.then_some(u32::MAX),
            receive_maximum: Some(RECEIVED_AT_ONCE),
            ..v5::ConnectProperties::new()
        });
        let hello = v5::Connect { keep_alive, client_id: client_id.into(), clean_start: clean, properties };
        let login = self.login.as_ref().map(|(user, password)| v5::Login::new(user, password));
        let mut connection = self.open(Packet::New(v5::Packet::Connect(hello, None, login))).await?;
        match connection.receiver.packet().await {
            Ok(Packet::New(v5::Packet::ConnAck(answer))) if answer.code == v5::ConnectReturnCode::Success => {
                let said = answer.properties.as_ref();
                connection.terms = Terms {
                    has_session: answer.session_present,
                    in_flight: said.and_then(|it| it.receive_max),
                    packet_bytes: said.and_then(|it| it.max_packet_size),
                    lacks_qos_1: said.is_some_and(|it| it.max_qos == Some(0)),
                };
                return Ok(connection);
            }
            Ok(Packet::New(v5::Packet::ConnAck(v5::ConnAck { code, .. })))
                if code != v5::ConnectReturnCode::UnsupportedProtocolVersion =>
            {
                return Err(format!("the broker refuses the connection: {code:?}").into());
            }
            Err(silence) if silence.is::<Silence>() => return Err(silence),
            // An old broker answers in its own version, or just hangs up.
            _ => {}
        }
        let login = self.login.as_ref().map(|(user, password)| v4::Login::new(user, password));
        let hello = v4::Connect { keep_alive, clean_session: clean, login, ..v4::Connect::new(client_id) };
        let mut connection = self.open(Packet::Old(v4::Packet::Connect(hello))).await?;
        match connection.receiver.packet().await? {
            Packet::Old(v4::Packet::ConnAck(answer)) if answer.code == v4::ConnectReturnCode::Success => {
                connection.terms.has_session = answer.session_present;
                Ok(connection)
            }
            Packet::Old(v4::Packet::ConnAck(v4::ConnAck { code, .. })) => {
                Err(format!("the broker refuses the connection: {code:?}").into())
            }
            _ => Err("it does not speak MQTT".into()),
        }
    }

    async fn open(&self, hello: Packet) -> Result<Connection, Problem> {
        let (mut stream, is_new) = (self.dialer.dial(&self.url).await?, matches!(hello, Packet::New(_)));
        stream.write_all(&encode([hello])?).await?;
        stream.flush().await?;
        let ((reading, writing), (queue, queued)) = (tokio::io::split(stream), mpsc::unbounded_channel());
        Ok(Connection {
            terms: Terms::default(),
            receiver: Receiver { stream: reading, buffer: BytesMut::new(), is_new, pongs: 0 },
            sender: Sender { queue, is_new, pings: AtomicU64::new(0) },
            writer: Writer(writing, queued),
        })
    }
}

fn encode(packets: impl IntoIterator<Item = Packet>) -> Result<BytesMut, Problem> {
    let mut bytes = BytesMut::new();
    for packet in packets {
        // The library writes some packets as if their buffer were empty.
        let mut own = BytesMut::new();
        match packet {
            Packet::New(packet) => packet.write(&mut own, None)?,
            Packet::Old(packet) => packet.write(&mut own, PACKET_BYTES)?,
        };
        bytes.extend_from_slice(&own);
    }
    Ok(bytes)
}

/// A broker has not even answered its pings.
#[derive(Debug, thiserror::Error)]
#[error("no answer in time")]
pub struct Silence;

impl Receiver {
    async fn packet(&mut self) -> Result<Packet, Problem> {
        loop {
            // Both versions frame a packet alike.
            match old::check(self.buffer.iter(), PACKET_BYTES) {
                Err(old::Error::InsufficientBytes(_)) => {}
                _ if self.is_new => return Ok(Packet::New(v5::Packet::read(&mut self.buffer, None)?)),
                _ => return Ok(Packet::Old(v4::Packet::read(&mut self.buffer, PACKET_BYTES)?)),
            }
            // Messages keep their part of the buffer, so each read would otherwise take a new one.
            self.buffer.reserve(if self.buffer.capacity() - self.buffer.len() < 4 << 10 { 64 << 10 } else { 0 });
            if timeout(2 * PING, self.stream.read_buf(&mut self.buffer)).await.map_err(|_| Silence)?? == 0 {
                return Err("the broker has closed the connection".into());
            }
        }
    }

    /// It may be cancelled.
    pub async fn next(&mut self) -> Result<Incoming, Problem> {
        let message = |topic, payload, id, is_redelivery, is_retained| {
            Incoming::Message(Message { topic, payload, id, is_redelivery, is_retained })
        };
        loop {
            return Ok(match self.packet().await? {
                Packet::New(v5::Packet::Publish(it)) => message(it.topic, it.payload, it.pkid, it.dup, it.retain),
                Packet::Old(v4::Packet::Publish(it)) => {
                    message(it.topic.into(), it.payload, it.pkid, it.dup, it.retain)
                }
                Packet::New(v5::Packet::SubAck(answer)) => match answer.return_codes[..] {
                    [v5::SubscribeReasonCode::Success(qos)] => Incoming::Subscribed(qos != new::QoS::AtMostOnce),
                    _ => return Err("the broker refuses the subscription".into()),
                },
                Packet::Old(v4::Packet::SubAck(answer)) => match answer.return_codes[..] {
                    [v4::SubscribeReasonCode::Success(qos)] => Incoming::Subscribed(qos != old::QoS::AtMostOnce),
                    _ => return Err("the broker refuses the subscription".into()),
                },
                Packet::New(v5::Packet::PubAck(answer)) => Incoming::Acknowledged(answer.pkid, refusal(answer.reason)?),
                Packet::Old(v4::Packet::PubAck(answer)) => Incoming::Acknowledged(answer.pkid, None),
                Packet::New(v5::Packet::PingResp(_)) | Packet::Old(v4::Packet::PingResp) => {
                    self.pongs += 1;
                    Incoming::Pong(self.pongs)
                }
                Packet::New(v5::Packet::Disconnect(farewell)) => {
                    return Err(format!("the broker has closed the connection: {:?}", farewell.reason_code).into());
                }
                _ => continue,
            });
        }
    }
}

/// Fails if another attempt may do better.
fn refusal(reason: v5::PubAckReason) -> Result<Option<&'static str>, Problem> {
    match reason {
        v5::PubAckReason::Success | v5::PubAckReason::NoMatchingSubscribers => Ok(None),
        v5::PubAckReason::NotAuthorized => Ok(Some("the broker forbids its topic")),
        v5::PubAckReason::TopicNameInvalid | v5::PubAckReason::PayloadFormatInvalid => {
            Ok(Some("the broker finds its topic or its payload invalid"))
        }
        other => Err(format!("the broker answers {other:?}").into()),
    }
}

impl Sender {
    fn send(&self, packets: impl IntoIterator<Item = Packet>) -> Result<(), Problem> {
        // If the writer has failed, it tells why.
        _ = self.queue.send(encode(packets)?);
        Ok(())
    }

    pub fn subscribe(&self, topic: &str) -> Result<(), Problem> {
        let (new, old) =
            (v5::Filter::new(topic, new::QoS::AtLeastOnce), v4::Subscribe::new(topic, old::QoS::AtLeastOnce));
        self.send([match self.is_new {
            true => Packet::New(v5::Packet::Subscribe(v5::Subscribe { pkid: 1, ..v5::Subscribe::new(new, None) })),
            false => Packet::Old(v4::Packet::Subscribe(v4::Subscribe { pkid: 1, ..old })),
        }])
    }

    pub fn unsubscribe(&self, topic: &str) -> Result<(), Problem> {
        let (new, old) = (v5::Unsubscribe::new(topic, None), v4::Unsubscribe::new(topic));
        self.send([match self.is_new {
            true => Packet::New(v5::Packet::Unsubscribe(v5::Unsubscribe { pkid: 2, ..new })),
            false => Packet::Old(v4::Packet::Unsubscribe(v4::Unsubscribe { pkid: 2, ..old })),
        }])
    }

    /// At QoS 1.
    pub fn publish(&self, pkid: u16, topic: &str, payload: &str) -> Result<(), Problem> {
        let new = || v5::Publish::new(topic, new::QoS::AtLeastOnce, payload.to_owned(), None);
        let old = || v4::Publish::new(topic, old::QoS::AtLeastOnce, payload);
        self.send([match self.is_new {
            true => Packet::New(v5::Packet::Publish(v5::Publish { pkid, ..new() })),
            false => Packet::Old(v4::Packet::Publish(v4::Publish { pkid, ..old() })),
        }])
    }

    /// Both versions read the short form.
    pub fn acknowledge(&self, ids: impl Iterator<Item = u16>) -> Result<(), Problem> {
        self.send(ids.map(|id| Packet::Old(v4::Packet::PubAck(v4::PubAck::new(id)))))
    }

    /// Gives the number of its [`Incoming::Pong`].
    pub fn ping(&self) -> Result<u64, Problem> {
        self.send([Packet::Old(v4::Packet::PingReq)])?;
        Ok(self.pings.fetch_add(1, Relaxed) + 1)
    }
}

impl Writer {
    /// Writes what its sender hands it, and pings.
    pub async fn run(mut self, sender: &Sender) -> Result<Infallible, Problem> {
        loop {
            let next_ping = Instant::now() + PING;
            while let Ok(Some(bytes)) = timeout_at(next_ping, self.1.recv()).await {
                self.0.write_all(&bytes).await?;
                self.0.flush().await?;
            }
            sender.ping()?;
        }
    }
}
