use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use async_nats::jetstream::{self, stream};
use cep_connect::{Nats, Outgoing, Pace, SinkKind, SourceKind};
use cep_io::Format;

use crate::host::{Queue, Store, outgoing, parse};
use crate::programs::{Server, free_port, make_certificate};

async fn nats_server(folder: &Path, port: u16, flags: &str) -> Server {
    Server::start(&format!("nats-server -a 127.0.0.1 -p {port} {flags}"), folder, port).await
}

async fn make_stream_anew(port: u16) {
    let context = jetstream::new(async_nats::connect(format!("127.0.0.1:{port}")).await.unwrap());
    _ = context.delete_stream("S").await;
    context
        .create_stream(stream::Config { name: "S".into(), subjects: vec!["out.>".into()], ..Default::default() })
        .await
        .unwrap();
}

fn texts(count: usize) -> Vec<String> {
    (0..count).map(|number| outgoing(number).json).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nats-server"]
async fn a_stream_carries_each_match_once_through_restarts() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let (folder, store, queue) = (folder.path(), Store::new(Format::Jsonl), Queue::default());
    let keys = |subject| -> Nats {
        parse(&format!("{{ url = 'nats://127.0.0.1:{port}', subject = '{subject}', stream = 'S' }}")).unwrap()
    };
    let (from, to) = (SourceKind::Nats(keys("out.Hot")), SinkKind::Nats(keys("out.{rule}")));
    let server = nats_server(folder, port, "-js -sd .").await;
    make_stream_anew(port).await;
    queue.push((0..600).map(outgoing));
    queue.finish(queue.start(&to, folder)).await;
    let source = store.start(&from, folder);
    store.catches_up_with(&texts(600)).await;
    source.kill().await;

    queue.forget_what_is_not_flushed();
    queue.push((600..605).map(outgoing));
    let (source, sink) = (store.start(&from, folder), queue.start(&to, folder));
    queue.drains().await;
    store.catches_up_with(&texts(605)).await;

    drop(server);
    source.has_failed().await;
    assert_eq!(store.get().pace, Pace::Behind);
    queue.push((605..610).map(outgoing));
    let _server = nats_server(folder, port, "-js -sd .").await;
    queue.drains().await;
    store.catches_up_with(&texts(610)).await;

    make_stream_anew(port).await;
    queue.push([outgoing(610)]);
    queue.finish(sink).await;
    store.catches_up_with(&texts(611)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nats-server and openssl"]
async fn a_plain_subject_works_with_tls_and_a_token() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let (folder, store, queue) = (folder.path(), Store::new(Format::Jsonl), Queue::default());
    make_certificate(folder);
    std::fs::write(folder.join("token"), "sesame").unwrap();
    let keys =
        format!("{{ url = 'tls://127.0.0.1:{port}', subject = 'a', ca = 'cert.pem', token = {{ file = 'token' }} }}");
    let source = store.start(&SourceKind::Nats(parse(&keys).unwrap()), folder);
    let sink = queue.start(&SinkKind::Nats(parse(&keys).unwrap()), folder);
    for end in [5, 10] {
        source.has_failed().await;
        assert_eq!(store.get().pace, Pace::Behind);
        let _server = nats_server(folder, port, "--tls --tlscert cert.pem --tlskey key.pem --auth sesame").await;
        store.reaches(Pace::Listening).await;
        queue.push([Outgoing { json: " ".repeat(2 << 20), ..outgoing(0) }]);
        queue.push((end - 5..end).map(outgoing));
        queue.drains().await;
        store.receives(&texts(end)).await;
    }
    assert_eq!(queue.refused().len(), 2);
    queue.finish(sink).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nats-server"]
async fn a_forbidden_subject_is_reported() {
    let (folder, port, queue) = (tempfile::tempdir().unwrap(), free_port(), Queue::default());
    let config = "authorization { users: [{user: me, password: sesame, permissions: {publish: {deny: a}}}] }";
    std::fs::write(folder.path().join("conf"), config).unwrap();
    std::fs::write(folder.path().join("word"), "sesame").unwrap();
    let _server = nats_server(folder.path(), port, "-c conf").await;
    let keys =
        format!("{{ url = 'nats://127.0.0.1:{port}', subject = 'a', user = 'me', password = {{ file = 'word' }} }}");
    let sink = queue.start(&SinkKind::Nats(parse(&keys).unwrap()), folder.path());
    // The complaint may come after its match is done, and a sink with nothing to send is well again.
    crate::host::until("it has the server's complaint", || {
        queue.push([outgoing(0)]);
        sink.health.problem().is_some_and(|problem| problem.to_lowercase().contains("permissions violation"))
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nats-server"]
async fn sinks_share_a_stream_and_what_its_limits_cost_is_counted() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let (folder, store) = (folder.path(), Store::new(Format::Jsonl));
    let _server = nats_server(folder, port, "-js -sd .").await;
    let context = jetstream::new(async_nats::connect(format!("127.0.0.1:{port}")).await.unwrap());
    let limits = stream::Config { max_messages: 2, max_message_size: 1000, ..Default::default() };
    context.create_stream(stream::Config { name: "S".into(), subjects: vec!["out.>".into()], ..limits }).await.unwrap();
    let keys = |subject| -> Nats {
        parse(&format!("{{ url = 'nats://127.0.0.1:{port}', subject = '{subject}', stream = 'S' }}")).unwrap()
    };
    let send = async |subject, matches: Vec<Outgoing>| {
        let queue = Queue::default();
        queue.push(matches);
        queue.finish(queue.start(&SinkKind::Nats(keys(subject)), folder)).await;
        queue.refused().len()
    };
    let large = Outgoing { json: " ".repeat(2000), ..outgoing(9) };
    assert_eq!([send("out.a", vec![large, outgoing(0)]).await, send("out.b", vec![outgoing(0)]).await], [1, 0]);
    let source = store.start(&SourceKind::Nats(keys("out.>")), folder);
    store.catches_up_with(&[0, 0].map(|number| outgoing(number).json)).await;
    source.kill().await;
    send("out.a", (1..6).map(outgoing).collect()).await;
    let source = store.start(&SourceKind::Nats(keys("out.>")), folder);
    store.catches_up_with(&[0, 0, 4, 5].map(|number| outgoing(number).json)).await;
    assert_eq!(source.health.lost.load(Relaxed), 3);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nats-server"]
async fn a_stream_is_caught_up_with_over_a_slow_link() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let (folder, port, store) = (tempfile::tempdir().unwrap(), free_port(), Store::new(Format::Jsonl));
    let _server = nats_server(folder.path(), port, "-js -sd .").await;
    make_stream_anew(port).await;
    let context = jetstream::new(async_nats::connect(format!("127.0.0.1:{port}")).await.unwrap());
    let payloads = Vec::from_iter((0..130).map(|number| format!("{number:010000}")));
    for payload in &payloads {
        context.publish("out.a", payload.clone().into()).await.unwrap().await.unwrap();
    }
    // At 100 kB a second, an answer waits behind the messages for longer than any request is given.
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let keys = format!("{{ url = 'nats://{}', subject = 'out.*', stream = 'S' }}", listener.local_addr().unwrap());
    let task = store.start(&SourceKind::Nats(parse(&keys).unwrap()), folder.path());
    let (mut from_client, mut to_client) = listener.accept().await.unwrap().0.into_split();
    let (mut from_server, mut to_server) =
        tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap().into_split();
    tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_server).await });
    tokio::spawn(async move {
        let mut buffer = [0; 2000];
        while let Ok(count @ 1..) = from_server.read(&mut buffer).await {
            _ = to_client.write_all(&buffer[..count]).await;
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    });
    store.catches_up_with(&payloads).await;
    assert_eq!((task.health.failures.load(Relaxed), store.get().envelopes[0].as_str()), (0, "out.a"));
}
