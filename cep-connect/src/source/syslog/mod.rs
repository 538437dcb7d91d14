//! Syslog over UDP and TCP.

mod frames;
mod zones;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use frames::{Frames, trimmed};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::sleep;
use zones::Zones;

use super::inbox::{Listening, Slot, inbox};
use super::{encode, stored_position};
use crate::retry::Retry;
use crate::{Health, Inlet, Syslog};
use cep_io::{Encoding, Gatherer, as_utf8, now};
use cep_lang::Nanos;

const CONNECTIONS: usize = 512;
const STORE_MESSAGES: usize = 8192;

/// With its sender, and when it came.
type Message = (Vec<u8>, IpAddr, Nanos);

pub struct Listener {
    udp: Option<UdpSocket>,
    tcp: Option<TcpListener>,
}

impl Listener {
    pub fn bind(addresses: &Syslog) -> io::Result<Listener> {
        Ok(Listener { udp: bind("udp", addresses.udp, bind_udp)?, tcp: bind("tcp", addresses.tcp, bind_tcp)? })
    }

    pub async fn run(self, inlet: impl Inlet, health: Arc<Health>) {
        let (slot, mut inbox) = inbox::<Message>();
        let (encoding, mut zones) = (inlet.syntax().encoding, stored_position::<Zones>(&inlet));
        let listening = Listening::new(inlet);
        listening.set_connected(true);
        let store = async {
            while let Some((messages, came)) = inbox.take(STORE_MESSAGES, &listening).await {
                let (mut all, usual) = (Gatherer::default(), listening.inlet.live_zone());
                for (bytes, sender, arrival) in &messages {
                    let Some(bytes) = trimmed(bytes) else { continue };
                    let transcoded = encoding.map(|encoding| transcoded(bytes, encoding));
                    let text = transcoded.as_deref().unwrap_or(bytes);
                    all.push(text, usual.as_ref().and_then(|usual| zones.of(text, *sender, *arrival, usual)).as_ref());
                }
                if all.count() > 0 {
                    let position = if std::mem::take(&mut zones.has_changed) { encode(&zones) } else { Bytes::new() };
                    listening.store(all.finish(), position, came).await;
                }
            }
        };
        tokio::join!(
            store,
            receive(self.udp, &slot, Retry::new(Arc::clone(&health))),
            accept(self.tcp, &slot, Retry::new(health), &listening)
        );
    }
}

fn transcoded(message: &[u8], encoding: &'static Encoding) -> Vec<u8> {
    let mut text = Vec::new();
    // Reading from memory cannot fail.
    _ = as_utf8(Box::new(io::Cursor::new(message.to_vec())), Some(encoding))
        .and_then(|mut it| io::copy(&mut it, &mut text));
    text
}

fn bind<S>(scheme: &str, address: Option<SocketAddr>, bind: fn(SocketAddr) -> io::Result<S>) -> io::Result<Option<S>> {
    let Some(address) = address else { return Ok(None) };
    let named =
        |cause: io::Error| io::Error::new(cause.kind(), format!("cannot listen at {scheme}://{address}: {cause}"));
    bind(address).map(Some).map_err(named)
}

fn bind_udp(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = std::net::UdpSocket::bind(address)?;
    socket.set_nonblocking(true)?;
    UdpSocket::from_std(socket)
}

fn bind_tcp(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Connections inherit this. Without it, senders that vanish would keep their places for ever.
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}

async fn receive(socket: Option<UdpSocket>, slot: &Slot<Message>, mut retry: Retry) {
    let Some(socket) = socket else { return };
    let (mut buffer, mut has_failed) = (vec![0; 1 << 16], false);
    loop {
        match socket.recv_from(&mut buffer).await {
            Ok((size, sender)) => {
                if std::mem::take(&mut has_failed) {
                    retry.succeed();
                }
                if !slot.offer((buffer[..size].to_vec(), sender.ip(), now()), size) {
                    retry.health.lost.fetch_add(1, Relaxed);
                }
            }
            Err(cause) => {
                has_failed = true;
                sleep(retry.fail("cannot receive", &cause.into())).await;
            }
        }
    }
}

async fn accept(
    listener: Option<TcpListener>,
    slot: &Slot<Message>,
    mut retry: Retry,
    listening: &Listening<impl Inlet>,
) {
    let Some(listener) = listener else { return };
    let mut connections = JoinSet::new();
    loop {
        let accepted = listener.accept().await;
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok((stream, sender)) => {
                if connections.len() >= CONNECTIONS {
                    listening.set_connected(false);
                    retry.health.fail(format!("{CONNECTIONS} connections are open, and more must wait"));
                    connections.join_next().await;
                }
                retry.succeed();
                listening.set_connected(true);
                connections.spawn(read(stream, sender.ip(), slot.clone()));
            }
            Err(cause) if cause.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(cause) => {
                listening.set_connected(false);
                sleep(retry.fail("cannot accept a connection", &cause.into())).await;
            }
        }
    }
}

async fn read(mut stream: TcpStream, sender: IpAddr, slot: Slot<Message>) {
    let (mut frames, mut buffer) = (Frames::default(), vec![0; 16 << 10]);
    while let Ok(count @ 1..) = stream.read(&mut buffer).await {
        let mut bytes = &buffer[..count];
        while let Some(message) = frames.next(&mut bytes) {
            let size = message.capacity();
            slot.put((message, sender, now()), size).await;
        }
    }
    let rest = frames.rest();
    let size = rest.capacity();
    slot.put((rest, sender, now()), size).await;
}
