use std::path::Path;

use cep_connect::{Pace, SinkKind, SourceKind};
use cep_io::Format;

use crate::host::{Queue, Store, outgoing, parse};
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
    assert_eq!(task.health.given_up.load(std::sync::atomic::Ordering::Relaxed), 1);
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
    queue.push((0..4).map(|number| cep_connect::Outgoing { json: expected[number].clone(), ..outgoing(number) }));
    queue.drains().await;
    store.receives(&expected[..4]).await;
    drop(broker);
    sink.has_failed().await;
    queue.push((4..9).map(outgoing));
    let _broker = mosquitto(folder, port, tls).await;
    queue.finish(sink).await;
    crate::host::until("the last is stored", || store.get().texts.last() == expected.last()).await;
    // A broker that was killed may send some again as if they were new.
    assert!(store.get().texts.ends_with(&expected[4..]));
}
