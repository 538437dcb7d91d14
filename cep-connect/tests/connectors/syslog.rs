use std::net::UdpSocket;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use cep_connect::{Health, Pace, SourceKind, open_source};
use cep_io::{Format, RECORD_BYTES};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::host::{Store, Task, parse, until};
use crate::programs::{free_port, run};

fn kind(port: u16) -> SourceKind {
    SourceKind::Syslog(parse(&format!("'127.0.0.1:{port}'")).unwrap())
}

fn listen() -> (Store, Task, u16) {
    let (store, port) = (Store::new(Format::Syslog), free_port());
    let task = store.start(&kind(port), Path::new(""));
    (store, task, port)
}

#[tokio::test(flavor = "multi_thread")]
async fn both_framings_are_read_in_any_pieces() {
    let text = b"<1>one\r\n10 <1>two\ntwo6 <1>six\n2026 was a year\n<1>nul\0<1>both\n\0<1>last";
    for piece in [1, 4, text.len()] {
        let (store, _task, port) = listen();
        let mut stream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        stream.set_nodelay(true).unwrap();
        for piece in text.chunks(piece) {
            stream.write_all(piece).await.unwrap();
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        drop(stream);
        store.receives(&["<1>one", "<1>two\ntwo", "<1>six", "2026 was a year", "<1>nul", "<1>both", "<1>last"]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_past_the_limit_spoils_only_itself() {
    let (store, _task, port) = listen();
    let long = "<".repeat(2 * RECORD_BYTES);
    let mut stream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    stream.write_all(format!("{long}\n{} {long}<1>next\n", long.len()).as_bytes()).await.unwrap();
    store.receives(&[&long[..1000], &long[..1000], "<1>next"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn datagrams_that_find_no_room_are_counted() {
    let (store, task, port) = listen();
    store.reaches(Pace::Listening).await;
    store.get().hangs = true;
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.send_to(b"<1>one\ntwo\n", ("127.0.0.1", port)).unwrap();
    store.receives(&["<1>one\ntwo"]).await;
    store.reaches(Pace::Behind).await;
    until("one is dropped", || {
        (0..3).for_each(|_| _ = socket.send_to(&[b'x'; 60_000], ("127.0.0.1", port)));
        task.health.lost.load(Relaxed) > 0
    })
    .await;
    store.get().hangs = false;
    store.reaches(Pace::Listening).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_port_is_taken_until_the_task_is_gone() {
    let (store, task, port) = listen();
    let again = || open_source(&kind(port), Path::new(""), store.clone(), Health::new("again".into())).map(drop);
    assert!(again().unwrap_err().to_string().starts_with("cannot listen at udp://127.0.0.1:"));
    task.kill().await;
    // A program that another test is starting may hold the socket for a moment.
    until("the port is free", || again().is_ok()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs logger"]
async fn logger_is_understood() {
    let (store, _task, port) = listen();
    for (way, count) in ["--udp", "--tcp", "--tcp --octet-count"].into_iter().zip(1..) {
        run(&format!("logger -n 127.0.0.1 -P {port} {way} --rfc5424=notime,nohost,notq -t app hello"), Path::new("."));
        store.receives(&vec!["<13>1 - - app - - - hello"; count]).await;
    }
}
