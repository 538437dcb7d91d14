use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use cep_connect::{Outgoing, SinkKind, prepare_tls};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::host::{Queue, outgoing, parse};
use crate::programs::{Server, free_port};

/// Gives the head and the body of the next request.
async fn answer(listener: &TcpListener, status: &str) -> (String, String) {
    let accepted = tokio::time::timeout(std::time::Duration::from_secs(30), listener.accept()).await;
    let (mut stream, mut head) = (BufReader::new(accepted.unwrap().unwrap().0), String::new());
    while stream.read_line(&mut head).await.unwrap() > 2 {}
    let mut body =
        vec![0; head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap()];
    stream.read_exact(&mut body).await.unwrap();
    stream.write_all(format!("HTTP/1.1 {status}\r\nconnection: close\r\n\r\n").as_bytes()).await.unwrap();
    (head, String::from_utf8(body).unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_webhook_is_tried_until_it_takes_or_refuses_a_match() {
    let (folder, queue) = (tempfile::tempdir().unwrap(), Queue::default());
    std::fs::write(folder.path().join("token"), "sesame\n").unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    let endpoint = parse(&format!("{{ url = '{origin}/hidden', token = {{ file = 'token' }} }}")).unwrap();
    queue.push((0..3).map(outgoing));
    let task = queue.start(&SinkKind::Webhook(endpoint), folder.path());
    answer(&listener, "503 Busy\r\nretry-after: 1").await;
    assert_eq!(task.has_failed().await, format!("{origin}: it answers 503 Service Unavailable"));
    for (status, number) in
        [("307 Moved\r\nlocation: /other", 0), ("200 OK", 0), ("422 No", 1), ("401 Who", 2), ("204 OK", 2)]
    {
        let (head, body) = answer(&listener, status).await;
        assert!(head.starts_with("POST /hidden ") && head.contains("authorization: Bearer sesame\r\n"), "{head}");
        assert!(head.contains(&format!("idempotency-key: id{number}\r\n")), "{head}");
        assert_eq!(body, outgoing(number).json);
    }
    queue.drains().await;
    assert_eq!((task.health.given_up.load(Relaxed), task.health.problem()), (1, None));
    drop(listener);
    queue.push([outgoing(3)]);
    assert!(!task.has_failed().await.contains("hidden"));
}

fn episode(room: &str, resolved: bool, severity: u8) -> Outgoing {
    let meta = json!({"severity": severity, "tags": ["a"], "alertname": "x"});
    let json = json!({"rule": "Hot", "fields": {"id": 7, "resolved": resolved}, "meta": meta, "without": ["a", "b"]});
    Outgoing {
        is_undone: false,
        json: json.to_string(),
        id: "m".into(),
        key: vec![("room.name".into(), room.into())],
        clears: Some(1),
    }
}

fn labels(room: &str) -> Value {
    json!({"alertname": "Hot", "alertname_": "x", "room_name": room, "severity": "1"})
}

#[tokio::test(flavor = "multi_thread")]
async fn an_alert_fires_through_a_restart_until_it_is_resolved() {
    let (listener, queue) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Queue::default());
    let kind = SinkKind::Alertmanager(parse(&format!("'http://{}/am/'", listener.local_addr().unwrap())).unwrap());
    let posted = async || {
        let (head, body) = answer(&listener, "200 OK").await;
        assert!(head.starts_with("POST /am/api/v2/alerts "), "{head}");
        serde_json::from_str::<Value>(&body).unwrap()
    };
    let annotations = json!({"id": "m", "id_": "7", "resolved": "false", "without": "a, b"});
    queue.push([episode("küche", false, 1)]);
    for _ in 0..2 {
        let task = queue.start(&kind, Path::new(""));
        assert_eq!(posted().await, json!([{"labels": labels("küche"), "annotations": annotations}]));
        queue.finish(task).await;
    }
    queue.push([episode("küche", true, 2)]);
    let task = queue.start(&kind, Path::new(""));
    posted().await;
    let ended = posted().await;
    assert!(ended[0]["labels"] == labels("küche") && ended[0]["endsAt"].is_string(), "{ended}");
    // Nor is one sent again whose rule has begun anew, and will never resolve it.
    queue.push([Outgoing { clears: Some(0), ..episode("hall", false, 1) }]);
    assert_eq!(posted().await[0]["labels"], labels("hall"));
    queue.finish(task).await;
    queue.finish(queue.start(&kind, Path::new(""))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_alert_ends_once_no_match_stands_behind_it() {
    let (listener, queue) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Queue::default());
    let kind = SinkKind::Alertmanager(parse(&format!("'http://{}'", listener.local_addr().unwrap())).unwrap());
    let undone = |found| Outgoing { is_undone: true, ..found };
    let once = || Outgoing { clears: None, ..episode("hall", false, 1) };
    let (fired, resolved) = (|| episode("attic", false, 1), || episode("attic", true, 1));
    let task = queue.start(&kind, Path::new(""));
    for (matches, ends) in [
        (vec![once(), once(), undone(once()), undone(once())], vec![false, false, true]),
        (vec![fired(), resolved()], vec![false, true]),
        (vec![undone(resolved())], vec![false]),
        (vec![undone(fired())], vec![true]),
    ] {
        queue.push(matches);
        for ends in ends {
            let posted: Value = serde_json::from_str(&answer(&listener, "200 OK").await.1).unwrap();
            assert_eq!(posted[0]["endsAt"].is_string(), ends, "{posted}");
        }
    }
    queue.finish(task).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_match_without_a_key_is_an_alert_of_its_own_and_a_runbook_is_an_annotation() {
    let (listener, queue) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Queue::default());
    let kind = SinkKind::Alertmanager(parse(&format!("'http://{}'", listener.local_addr().unwrap())).unwrap());
    let task = queue.start(&kind, Path::new(""));
    for id in ["a", "b"] {
        let json =
            json!({"rule": "Hot", "id": id, "fields": {}, "meta": {"team": "t", "runbook_url": "u"}}).to_string();
        queue.push([Outgoing { json, id: id.into(), key: Vec::new(), clears: None, is_undone: false }]);
        let posted: Value = serde_json::from_str(&answer(&listener, "200 OK").await.1).unwrap();
        let labels = json!({"alertname": "Hot", "team": "t", "id": id});
        assert_eq!(posted, json!([{"labels": labels, "annotations": {"id": id, "runbook_url": "u"}}]));
    }
    queue.finish(task).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs prometheus-alertmanager"]
async fn alertmanager_holds_just_the_alerts_that_fire() {
    let (folder, port, queue) = (tempfile::tempdir().unwrap(), free_port(), Queue::default());
    std::fs::write(folder.path().join("am.yml"), "route: {receiver: none}\nreceivers: [{name: none}]").unwrap();
    let line = format!(
        "prometheus-alertmanager --config.file=am.yml --storage.path=. --cluster.listen-address= --web.listen-address=127.0.0.1:{port}"
    );
    let kind = SinkKind::Alertmanager(parse(&format!("'http://127.0.0.1:{port}'")).unwrap());
    prepare_tls();
    queue.push([episode("hall", false, 1), episode("attic", false, 1), episode("hall", true, 1)]);
    for _ in 0..2 {
        let task = queue.start(&kind, folder.path());
        task.has_failed().await;
        let _server = Server::start(&line, folder.path(), port).await;
        queue.finish(task).await;
        let listed =
            reqwest::get(format!("http://127.0.0.1:{port}/api/v2/alerts")).await.unwrap().bytes().await.unwrap();
        let alerts: Vec<Value> = serde_json::from_slice(&listed).unwrap();
        assert_eq!(alerts.iter().map(|alert| &alert["labels"]).collect::<Vec<_>>(), [&labels("attic")]);
    }
}
