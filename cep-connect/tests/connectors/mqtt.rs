use std::path::Path;

use bytes::BytesMut;
use cep_connect::{Outgoing, Pace, SinkKind, SourceKind};
use cep_io::Format;
use rumqttc::{ConnAck, ConnectReturnCode, Packet, Publish, QoS, SubAck, SubscribeReasonCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::host::{Queue, Store, outgoing, parse, until};
use crate::programs::{Server, free_port, make_certificate, run};

async fn mosquitto(folder: &Path, port: u16, more: &str) -> Server {
    // Started by root, it would otherwise become a user who cannot read the folder.
    let config = format!("user root\nallow_anonymous true\nlistener {port} 127.0.0.1\n{more}");
    std::fs::write(folder.join("conf"), config).unwrap();
    Server::start("mosquitto -c conf", folder, port).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs mosquitto"]
async fn each_message_is_stored_once_through_restarts() {
    let (folder, port, store) = (tempfile::tempdir().unwrap(), free_port(), Store::new(Format::Jsonl));
    let folder = folder.path();
    let publish = |rest: &str| run(&format!("mosquitto_pub -h 127.0.0.1 -p {port} -q 1 -t in/a {rest}"), folder);
    let kind = SourceKind::Mqtt(parse(&format!("{{ url = 'mqtt://127.0.0.1:{port}', topic = 'in/#' }}")).unwrap());
    let broker = mosquitto(folder, port, "").await;
    publish("-r -m retained");
    let task = store.start(&kind, folder);
    store.receives(&["retained"]).await;
    store.get().hangs = true;
    publish("-m same");
    store.receives(&["retained", "same"]).await;
    task.kill().await;
    store.get().hangs = false;
    publish("-m same");
    let task = store.start(&kind, folder);
    store.reaches(Pace::Listening).await;
    publish("-m [{},{}]");
    store.receives(&["retained", "same", "same", "{}", "{}"]).await;
    drop(broker);
    task.has_failed().await;
    assert_eq!(store.get().pace, Pace::Behind);
    let _broker = mosquitto(folder, port, "").await;
    store.reaches(Pace::Listening).await;
    publish("-m [{},");
    store.receives(&["retained", "same", "same", "{}", "{}", "[{},"]).await;
    assert_eq!(task.health.lost.load(std::sync::atomic::Ordering::Relaxed), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs mosquitto"]
async fn a_grant_of_qos_0_is_a_problem() {
    let (folder, port, store) = (tempfile::tempdir().unwrap(), free_port(), Store::new(Format::Jsonl));
    let _broker = mosquitto(folder.path(), port, "max_qos 0").await;
    let kind = SourceKind::Mqtt(parse(&format!("{{ url = 'mqtt://127.0.0.1:{port}', topic = 't' }}")).unwrap());
    let told = store.start(&kind, folder.path()).has_failed().await;
    assert_eq!(told, "the broker grants only QoS 0, so what is published during an outage is lost");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs mosquitto and openssl"]
async fn matches_are_published_over_tls_once_the_broker_is_back() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let (folder, store, queue) = (folder.path(), Store::new(Format::Jsonl), Queue::default());
    make_certificate(folder);
    let tls = "certfile cert.pem\nkeyfile key.pem\npersistence true\nautosave_on_changes true\nautosave_interval 1\n";
    let keys =
        |topic| parse(&format!("{{ url = 'mqtts://127.0.0.1:{port}', topic = '{topic}', ca = 'cert.pem' }}")).unwrap();
    let broker = mosquitto(folder, port, tls).await;
    let _source = store.start(&SourceKind::Mqtt(keys("out/Hot")), folder);
    store.reaches(Pace::Listening).await;
    let sink = queue.start(&SinkKind::Mqtt(keys("out/{rule}")), folder);
    let mut expected: Vec<_> = (0..9).map(|number| outgoing(number).json).collect();
    expected[3] = r#"{"rule":"cep.withdrawn","fields":{"rule":"Hot","id":"id2"}}"#.into();
    queue.push((0..4).map(|number| Outgoing { json: expected[number].clone(), ..outgoing(number) }));
    queue.drains().await;
    store.receives(&expected[..4]).await;
    drop(broker);
    sink.has_failed().await;
    queue.push((4..9).map(outgoing));
    let _broker = mosquitto(folder, port, tls).await;
    queue.finish(sink).await;
    until("the last is stored", || store.get().texts.last() == expected.last()).await;
    // A broker that was killed may send some again as if they were new.
    assert!(store.get().texts.ends_with(&expected[4..]));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs mosquitto"]
async fn a_burst_outlasts_a_slow_disk_at_mosquitto_s_defaults() {
    let (folder, port, store) = (tempfile::tempdir().unwrap(), free_port(), Store::new(Format::Jsonl));
    let _broker = mosquitto(folder.path(), port, "").await;
    let kind = SourceKind::Mqtt(parse(&format!("{{ url = 'mqtt://127.0.0.1:{port}', topic = 'in/+' }}")).unwrap());
    let _task = store.start(&kind, folder.path());
    store.reaches(Pace::Listening).await;
    store.get().hangs = true;
    run(&format!("mosquitto_pub -h 127.0.0.1 -p {port} -q 1 -t in/a -m 21.5 --repeat 5000"), folder.path());
    store.get().hangs = false;
    store.receives(&["21.5"; 5000]).await;
    assert_eq!(store.get().envelopes, ["in/a"; 5000]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs mosquitto"]
async fn a_match_that_the_broker_will_not_take_is_refused_and_blocks_no_other() {
    for (limit, reason) in [
        ("max_packet_size 1000", "the broker takes only 1000 bytes in a packet"),
        ("message_size_limit 1000", "the broker hangs up on it; it may be too large"),
        ("acl_file acl", "the broker forbids its topic"),
    ] {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        let (folder, store, queue) = (folder.path(), Store::new(Format::Jsonl), Queue::default());
        std::fs::write(folder.join("acl"), "topic readwrite Hot\n").unwrap();
        let _broker = mosquitto(folder, port, limit).await;
        let keys = |topic| parse(&format!("{{ url = 'mqtt://127.0.0.1:{port}', topic = '{topic}' }}")).unwrap();
        let _source = store.start(&SourceKind::Mqtt(keys("#")), folder);
        store.reaches(Pace::Listening).await;
        let large = Outgoing { json: format!(r#"{{"rule":"Large","id":"{:02000}"}}"#, 0), ..outgoing(1) };
        queue.push([outgoing(0), large, outgoing(2), outgoing(3)]);
        queue.finish(queue.start(&SinkKind::Mqtt(keys("{rule}")), folder)).await;
        assert_eq!(queue.refused(), [("id1".into(), reason.into())]);
        until("the last is stored", || store.get().texts.last() == Some(&outgoing(3).json)).await;
        let distinct = std::collections::BTreeSet::from_iter(store.get().texts.clone());
        assert_eq!(Vec::from_iter(distinct), [0, 2, 3].map(|number| outgoing(number).json));
    }
}

/// A broker that knows only MQTT 3.1.1, and does just what a test says.
struct OldBroker(TcpStream, BytesMut);

impl OldBroker {
    /// Returns once the client has subscribed.
    async fn accept(listener: &TcpListener, has_session: bool) -> OldBroker {
        let mut of_version_5 = listener.accept().await.unwrap().0;
        of_version_5.read_exact(&mut [0; 9]).await.unwrap();
        of_version_5.write_all(&[0x20, 2, 0, 1]).await.unwrap();
        let mut broker = OldBroker(listener.accept().await.unwrap().0, BytesMut::new());
        assert!(matches!(broker.read().await, Packet::Connect(hello) if !hello.clean_session));
        broker.write(Packet::ConnAck(ConnAck::new(ConnectReturnCode::Success, has_session))).await;
        assert!(matches!(broker.read().await, Packet::Subscribe(_)));
        broker.write(Packet::SubAck(SubAck::new(1, vec![SubscribeReasonCode::Success(QoS::AtLeastOnce)]))).await;
        assert_eq!(broker.read().await, Packet::PingReq);
        broker
    }

    async fn read(&mut self) -> Packet {
        loop {
            match Packet::read(&mut self.1, usize::MAX) {
                Ok(packet) => return packet,
                Err(_) => assert!(self.0.read_buf(&mut self.1).await.unwrap() > 0),
            }
        }
    }

    async fn write(&mut self, packet: Packet) {
        let mut bytes = BytesMut::new();
        packet.write(&mut bytes, usize::MAX).unwrap();
        self.0.write_all(&bytes).await.unwrap();
    }

    /// Always under one packet id. Returns once that is acknowledged.
    async fn publish(&mut self, payload: &str, dup: bool, retain: bool) {
        self.write(Packet::Publish(Publish { dup, retain, pkid: 1, ..Publish::new("t", QoS::AtLeastOnce, payload) }))
            .await;
        assert!(matches!(self.read().await, Packet::PubAck(_)));
        assert_eq!(self.read().await, Packet::PingReq);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_what_the_broker_may_not_know_to_be_stored_is_a_redelivery() {
    let (listener, store) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Store::new(Format::Jsonl));
    let kind = SourceKind::Mqtt(
        parse(&format!("{{ url = 'mqtt://{}', topic = 't' }}", listener.local_addr().unwrap())).unwrap(),
    );
    let _task = store.start(&kind, Path::new(""));
    // The connection ends before the retained message has come.
    drop(OldBroker::accept(&listener, false).await);
    let mut broker = OldBroker::accept(&listener, true).await;
    broker.publish("retained", false, true).await;
    broker.publish("ON", false, false).await;
    drop(broker);
    let mut broker = OldBroker::accept(&listener, true).await;
    broker.publish("ON", true, false).await;
    assert_eq!(store.get().texts, ["retained", "ON"]);
    broker.write(Packet::PingResp).await;
    broker.write(Packet::PingResp).await;
    drop(broker);
    // This is a new message, which was lost on its first way.
    let mut broker = OldBroker::accept(&listener, true).await;
    broker.publish("ON", true, false).await;
    broker.publish("retained", false, true).await;
    assert_eq!(store.get().texts, ["retained", "ON", "ON"]);
}
