use std::path::Path;

use cep_connect::{Outgoing, SinkKind, prepare_tls};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::host::{Queue, outgoing, parse};
use crate::programs::{Server, free_port};

type Request = (BufReader<TcpStream>, String, String);

fn alertmanager(port: u16) -> String {
    format!(
        "prometheus-alertmanager --config.file=am.yml --storage.path=. --cluster.listen-address= --web.listen-address=127.0.0.1:{port}"
    )
}

/// Gives the head and the body of the next request.
pub async fn answer(listener: &TcpListener, status: &str) -> (String, String) {
    let (mut stream, head, body) = request(listener).await;
    let (status, text) = status.split_once("\r\n\r\n").unwrap_or((status, ""));
    stream.write_all(format!("HTTP/1.1 {status}\r\nconnection: close\r\n\r\n{text}").as_bytes()).await.unwrap();
    (head, body)
}

async fn request(listener: &TcpListener) -> Request {
    read(tokio::time::timeout(std::time::Duration::from_secs(30), listener.accept()).await.unwrap().unwrap().0).await
}

async fn read(stream: TcpStream) -> Request {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut head).await.unwrap() > 2 {}
    let mut body = vec![
        0;
        head.to_lowercase()
            .lines()
            .find_map(|line| line.strip_prefix("content-length: "))
            .unwrap()
            .parse()
            .unwrap()
    ];
    stream.read_exact(&mut body).await.unwrap();
    (stream, head, String::from_utf8(body).unwrap())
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
    for (status, number) in [
        ("307 Moved\r\nlocation: /other", 0),
        ("200 OK", 0),
        ("422 No\r\n\r\nsesame is no\ttoken for /hidden", 1),
        ("401 Who", 2),
        ("204 OK", 2),
    ] {
        let (head, body) = answer(&listener, status).await;
        assert!(head.starts_with("POST /hidden ") && head.contains("authorization: Bearer sesame\r\n"), "{head}");
        assert!(head.contains(&format!("idempotency-key: id{number}\r\n")), "{head}");
        assert_eq!(body, outgoing(number).json);
    }
    queue.drains().await;
    assert_eq!(queue.refused(), [("id1".into(), "it answers 422 Unprocessable Entity: … is no token for /…".into())]);
    assert_eq!(task.health.problem(), None);
    drop(listener);
    queue.push([outgoing(3)]);
    assert!(!task.has_failed().await.contains("hidden"));
}

fn episode(room: &str, resolved: bool, severity: u8) -> Outgoing {
    let meta = json!({"severity": severity, "tags": ["a"], "alertname": "x"});
    let json = json!({"rule": "Hot", "fields": {"id": 7, "resolved": resolved}, "meta": meta, "without": ["a", "b"]});
    Outgoing {
        json: json.to_string(),
        id: "m".into(),
        key: vec![("room.name".into(), room.into())],
        clears: Some(1),
        ..Outgoing::default()
    }
}

pub fn without_start(body: &str) -> Value {
    let mut alerts: Value = serde_json::from_str(body).unwrap();
    alerts[0].as_object_mut().unwrap().remove("startsAt");
    alerts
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
        without_start(&body)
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
        queue.push([Outgoing { json, id: id.into(), ..Outgoing::default() }]);
        let posted = without_start(&answer(&listener, "200 OK").await.1);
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
    let line = alertmanager(port);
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

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_webhook_gets_several_keys_at_once_and_each_key_in_order() {
    for (is_strict, most) in [(false, 4), (true, 1)] {
        let (listener, queue) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Queue::default());
        let endpoint: cep_connect::Endpoint = parse(&format!("'http://{}'", listener.local_addr().unwrap())).unwrap();
        queue.push(
            (0..16).map(|number| Outgoing { key: vec![("k".into(), (number % 4).to_string())], ..outgoing(number) }),
        );
        let task = queue.start(&SinkKind::Webhook(endpoint.with_order(is_strict)), Path::new(""));
        let (mut numbers, mut widest) = (Vec::new(), 0);
        while numbers.len() < 16 {
            // Nothing is answered until no more requests come.
            let mut open = vec![request(&listener).await];
            while let Ok(more) = tokio::time::timeout(std::time::Duration::from_millis(200), listener.accept()).await {
                open.push(read(more.unwrap().0).await);
            }
            widest = widest.max(open.len());
            for (mut stream, _, body) in open {
                numbers.push(serde_json::from_str::<Value>(&body).unwrap()["fields"]["n"].as_u64().unwrap());
                stream.write_all(b"HTTP/1.1 204 OK\r\nconnection: close\r\n\r\n").await.unwrap();
            }
        }
        queue.finish(task).await;
        assert_eq!(widest, most);
        numbers.sort_by_key(|number| if is_strict { 0 } else { number % 4 });
        assert_eq!(numbers, Vec::from_iter((0..16).map(|at| if is_strict { at } else { at % 4 * 4 + at / 4 })));
    }
}

/// One that happened so long ago, and was found now.
fn aged(outgoing: Outgoing, now: Timestamp, minutes: i64) -> Outgoing {
    let mut json: Value = serde_json::from_str(&outgoing.json).unwrap();
    json["end"] = (now - SignedDuration::from_mins(minutes)).to_string().into();
    Outgoing { json: json.to_string(), found_at: Some(now.as_nanosecond() as i64), ..outgoing }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs prometheus-alertmanager"]
async fn an_episode_from_a_backlog_notifies_and_a_week_old_match_does_not() {
    let (folder, port, queue) = (tempfile::tempdir().unwrap(), free_port(), Queue::default());
    let receiver = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let hook = format!("[{{url: 'http://{}', send_resolved: false}}]", receiver.local_addr().unwrap());
    let config = format!(
        "route: {{receiver: r, group_by: [room_name], group_wait: 3s}}\nreceivers: [{{name: r, webhook_configs: {hook}}}]"
    );
    std::fs::write(folder.path().join("am.yml"), config).unwrap();
    let _server = Server::start(&alertmanager(port), folder.path(), port).await;
    let (now, week) = (Timestamp::from_second(Timestamp::now().as_second()).unwrap(), 7 * 24 * 60);
    let once = |room| Outgoing { clears: None, ..episode(room, false, 1) };
    queue.push([
        aged(once("old"), now, week),
        aged(episode("over", false, 1), now, week),
        aged(episode("over", true, 1), now, week - 10),
        aged(episode("backlog", false, 1), now, 20),
        aged(episode("backlog", true, 1), now, 10),
        aged(episode("backlog", false, 1), now, 5),
        aged(episode("backlog", true, 1), now, 5),
        aged(once("recent"), now, 0),
    ]);
    let _task =
        queue.start(&SinkKind::Alertmanager(parse(&format!("'http://127.0.0.1:{port}'")).unwrap()), folder.path());
    let mut notified = Vec::new();
    while !notified.iter().any(|(room, _)| room == "backlog") || !notified.iter().any(|(room, _)| room == "recent") {
        let told: Value = serde_json::from_str(&answer(&receiver, "200 OK").await.1).unwrap();
        let start = |alert: &Value| alert["startsAt"].as_str().unwrap().parse::<Timestamp>().unwrap();
        notified.extend(
            told["alerts"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| (it["labels"]["room_name"].clone(), now.duration_since(start(it)).as_mins())),
        );
    }
    notified.sort_by_key(|(_, age)| *age);
    assert_eq!(notified, [(json!("recent"), 0), (json!("backlog"), 20)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_member_of_a_cluster_gets_each_alert_and_one_that_is_down_holds_up_no_other() {
    let (one, port, queue) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), free_port(), Queue::default());
    let urls = format!("['http://{}', 'http://127.0.0.1:{port}']", one.local_addr().unwrap());
    let task = queue.start(&SinkKind::Alertmanager(parse(&urls).unwrap()), Path::new(""));
    queue.push(["hall", "attic"].map(|room| episode(room, false, 1)));
    let gets_both = async |member: &TcpListener| {
        for room in ["hall", "attic"] {
            assert_eq!(without_start(&answer(member, "200 OK").await.1)[0]["labels"], labels(room));
        }
    };
    gets_both(&one).await;
    queue.drains().await;
    assert!(task.has_failed().await.starts_with(&format!("http://127.0.0.1:{port}: ")));
    gets_both(&TcpListener::bind(("127.0.0.1", port)).await.unwrap()).await;
    crate::host::until("all is well", || task.health.problem().is_none()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_more_is_sent_while_a_request_is_told_to_wait() {
    let (listener, queue) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Queue::default());
    let pause = |milliseconds| tokio::time::sleep(std::time::Duration::from_millis(milliseconds));
    queue.push((0..40).map(outgoing));
    let task = queue.start(
        &SinkKind::Webhook(parse(&format!("'http://{}'", listener.local_addr().unwrap())).unwrap()),
        Path::new(""),
    );
    for _ in 0..3 {
        pause(200).await;
        answer(&listener, "200 OK").await;
    }
    let mut open = Vec::new();
    while open.len() < 16 {
        open.push(request(&listener).await.0);
    }
    open.pop()
        .unwrap()
        .write_all(b"HTTP/1.1 429 Slowly\r\nretry-after: 600\r\nconnection: close\r\n\r\n")
        .await
        .unwrap();
    let problem = task.has_failed().await;
    for mut stream in open {
        stream.write_all(b"HTTP/1.1 204 OK\r\nconnection: close\r\n\r\n").await.unwrap();
    }
    tokio::select! {
        _ = listener.accept() => panic!("another request has come"),
        () = pause(500) => assert_eq!(task.health.problem(), Some(problem)),
    }
}
