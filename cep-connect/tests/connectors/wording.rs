//! Bodies and labels from templates.

use cep_connect::{Outgoing, SinkKind};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::host::{Queue, parse};
use crate::http::{answer, without_start};

const HOSTILE: &str = "<!channel> [a](http://b) & \"x\",\n{{ 7 }}";

fn found(resolved: bool) -> Outgoing {
    let fields = json!({ "text": HOSTILE, "n": 12, "resolved": resolved });
    let json = json!({ "rule": "Hot", "id": "m1", "end": "2026-01-01T00:00:00Z", "fields": fields, "meta": { "severity": "high" } });
    let key = vec![("room".into(), "lab".into())];
    Outgoing { json: json.to_string(), id: "m1".into(), key, clears: Some(1), ..Outgoing::default() }
}

/// The bodies that these keys make of some matches.
async fn bodies<const N: usize>(
    kind: fn(cep_connect::Endpoint) -> SinkKind,
    keys: &str,
    matches: [Outgoing; N],
) -> [String; N] {
    let (folder, listener, queue) =
        (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap(), Queue::default());
    std::fs::write(folder.path().join("key"), "sesame").unwrap();
    let endpoint = parse(&format!("{{ url = 'http://{}', {keys} }}", listener.local_addr().unwrap())).unwrap();
    queue.push(matches);
    let (task, mut bodies) = (queue.start(&kind(endpoint), folder.path()), Vec::new());
    while bodies.len() < N {
        bodies.push(answer(&listener, "200 OK").await.1);
    }
    queue.finish(task).await;
    bodies.try_into().unwrap()
}

async fn body(keys: &str) -> String {
    bodies(SinkKind::Webhook, keys, [found(false)]).await.concat()
}

async fn json_body(keys: &str) -> Value {
    body(keys).await.parse().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn text_stays_text_in_every_kind_of_body() {
    let template =
        r#"body = '{"a": "{{ fields.text }}{{ fields.none.more }}", "b": {{ fields | tojson }}, "c": {{ resolved }}}'"#;
    let fields = json!({ "text": HOSTILE, "n": 12, "resolved": false });
    assert_eq!(json_body(template).await, json!({ "a": HOSTILE, "b": fields, "c": false }));
    for (target, escaped) in [
        ("slack", "&lt;!channel&gt; [a](http://b) &amp; \"x\",\n{{ 7 }}"),
        ("teams", "\\<!channel\\> \\[a\\]\\(http://b\\) & \"x\",\n\\{\\{ 7 \\}\\}"),
    ] {
        let sent = json_body(&format!("template = '{target}', {template}")).await;
        assert_eq!([&sent["a"], &sent["b"]["text"]], [escaped; 2]);
    }
    for (kind, escaped) in [
        (
            "application/x-www-form-urlencoded",
            "%3C%21channel%3E%20%5Ba%5D%28http%3A%2F%2Fb%29%20%26%20%22x%22%2C%0A%7B%7B%207%20%7D%7D",
        ),
        ("application/xml", "&lt;!channel&gt; [a](http:&#x2f;&#x2f;b) &amp; &quot;x&quot;,\n{{ 7 }}"),
        ("text/plain; charset=utf-8", HOSTILE),
    ] {
        assert_eq!(body(&format!("content_type = '{kind}', body = '{{{{ fields.text }}}}'")).await, escaped);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn chats_get_a_title_and_the_fields() {
    let lines = "[high] Hot: room lab\nrule: Hot\ntime: 2026-01-01T00:00:00Z\ntext: <!channel> [a](http://b) & \"x\", {{ 7 }}\nn: 12";
    let text = lines.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let expected = json!({ "text": text, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false });
    assert_eq!(json_body("template = 'slack'").await, expected);
    let card = json_body("template = 'teams'").await["attachments"][0]["content"].take();
    let runs = card["body"].as_array().unwrap().iter().map(|block| &block["inlines"][0]);
    assert_eq!(
        Vec::from_iter(runs.map(|run| (run["type"].as_str().unwrap(), run["text"].as_str().unwrap()))),
        Vec::from_iter(lines.lines().map(|line| ("TextRun", line)))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_episode_is_one_incident_at_pagerduty() {
    let keys = "template = 'pagerduty', routing_key = { file = 'key' }, summary = '{{ fields.n }} in {{ key.room }}'";
    let elsewhere = Outgoing { key: vec![("room".into(), "hall".into())], ..found(false) };
    let [fired, ended, other] = bodies(SinkKind::Webhook, keys, [found(false), found(true), elsewhere])
        .await
        .map(|it| it.parse::<Value>().unwrap());
    assert_eq!(
        [&fired["routing_key"], &fired["event_action"], &ended["event_action"]],
        ["sesame", "trigger", "resolve"]
    );
    assert!(fired["dedup_key"] == ended["dedup_key"] && fired["dedup_key"] != other["dedup_key"]);
    assert_eq!(["summary", "source", "severity"].map(|name| &fired["payload"][name]), ["12 in lab", "lab", "error"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn labels_severity_and_summary_are_computed() {
    let keys = r#"severity = '{{ "critical" if fields.n > 10 else "warning" }}', summary = '{{ rule }}: {{ fields.n }}', labels = { team = '{{ key.room | upper }}', none = '{{ meta.none }}' }"#;
    let alert = without_start(&bodies(SinkKind::Alertmanager, keys, [found(false)]).await[0])[0].take();
    assert_eq!(alert["labels"], json!({ "alertname": "Hot", "room": "lab", "severity": "critical", "team": "LAB" }));
    assert_eq!(alert["annotations"]["summary"], "Hot: 12");
    let more = r#","summary":"Hot: 12","severity":"critical","labels":{"team":"LAB"}}"#;
    assert_eq!(body(keys).await, format!("{}{more}", found(false).json.strip_suffix('}').unwrap()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_template_is_told_at_once_or_else_keeps_its_match() {
    let kind = |keys: &str| SinkKind::Webhook(parse(&format!("{{ url = 'http://127.0.0.1:9', {keys} }}")).unwrap());
    let mistake = |keys| kind(keys).check("".as_ref()).unwrap_err().to_string();
    assert_eq!(
        mistake("summary = '{{ host }}'"),
        "`summary` is no good template: there is no `host`; a match's field is `fields.host`"
    );
    assert!(mistake("body = '{{ rule'").starts_with("`body` is no good template: syntax error"));
    assert!(mistake("summary = '{{ rule | shout }}'").starts_with("`summary` is no good template: unknown filter"));
    let failing =
        json_body("template = 'pagerduty', routing_key = { file = 'key' }, summary = '{{ fields.n | length }}'").await;
    assert_eq!(failing["payload"]["summary"], "Hot: room lab");
    let queue = Queue::default();
    queue.push([found(false)]);
    queue.finish(queue.start(&kind("body = '{{ rule }}'"), "".as_ref())).await;
    assert_eq!(
        queue.refused(),
        [("m1".into(), "its `body` does not come out as JSON: expected value at line 1 column 1".into())]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn text_is_escaped_just_once_and_mentions_nobody() {
    let template = r#"body = '{% set it %}{{ fields.text }}{% endset %}["{{ it }}", "{{ fields.text | e }}", "{{ [fields.text] | join }}", "{{ fields.text | truncate(2) }}"]'"#;
    assert_eq!(json_body(template).await, json!([HOSTILE, HOSTILE, HOSTILE, "<!…"]));
    let mention = r#"template = 'slack', body = '"{{ "@here, ann@example.com" }}"'"#;
    assert_eq!(json_body(mention).await, "@\u{200b}here, ann@example.com");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_earlier_episode_that_is_found_late_closes_no_open_incident() {
    let at = |resolved, minute: &str| Outgoing {
        json: found(resolved).json.replace("00:00:00", &format!("00:{minute}:00")),
        ..found(resolved)
    };
    let (folder, listener, queue) =
        (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap(), Queue::default());
    std::fs::write(folder.path().join("key"), "sesame").unwrap();
    let keys = format!(
        "{{ url = 'http://{}', template = 'pagerduty', routing_key = {{ file = 'key' }} }}",
        listener.local_addr().unwrap()
    );
    for (matches, expected) in [
        (vec![at(false, "30")], "trigger 30"),
        (vec![at(false, "10"), at(true, "20")], "trigger 10"),
        (vec![at(true, "40")], "resolve 40"),
    ] {
        queue.push(matches);
        let task = queue.start(&SinkKind::Webhook(parse(&keys).unwrap()), folder.path());
        let sent: Value = answer(&listener, "202 OK").await.1.parse().unwrap();
        assert_eq!(
            format!(
                "{} {}",
                sent["event_action"].as_str().unwrap(),
                &sent["payload"]["timestamp"].as_str().unwrap()[14..16]
            ),
            expected
        );
        queue.finish(task).await;
    }
}
