//! The config and the rules of each guide in the manual, against the real programs, through an outage and a crash.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::folder::{Folder, fields_of};
use crate::hook::Hook;
use crate::process::{ALONE, Process, Server, Service, free_address, named, now, pause, until};

/// A folder with a page's first blocks, in which some addresses are replaced.
fn guide(page: &str, http: &str, replaced: &[(&str, &str)]) -> Folder {
    let page = fs::read_to_string(format!("{}/../docs/{page}.md", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let block = |language: &str| page.split("```").find_map(|part| part.strip_prefix(language)).unwrap();
    let config = replaced.iter().fold(block("toml\n").to_owned(), |config, (old, new)| {
        assert!(config.contains(old), "{old}");
        config.replace(old, new)
    });
    let folder = Folder::with_rules(block("cep\n"));
    let checked = folder.file("c.toml", format!("http = \"{http}\"\n{config}")).cep("check --deny-warnings c.toml");
    assert_eq!(checked.code, 0, "{}", checked.err);
    folder
}

fn serve_at(folder: &Folder, address: &str) -> Process {
    Process::listening(folder, "log", &mut folder.command("serve c.toml"), address)
}

fn source(server: &Server, name: &str) -> Value {
    named(&server.get("/v1/status")["nodes"][0]["sources"], name).clone()
}

#[track_caller]
fn has_stored(server: &Server, name: &str, records: u64) {
    until(&format!("{records} records are stored"), || {
        (source(server, name)["records"].as_u64() >= Some(records)).then_some(())
    });
    assert_eq!(
        ["records", "rejected", "late", "bad_values"].map(|it| source(server, name)[it].take()),
        [records, 0, 0, 0]
    );
}

fn is_up(service: &Service, name: &str, is_up: bool) {
    until("the source is up or down", || (source(service, name)["up"] == is_up).then_some(()));
}

fn run(command: &mut Command, input: &str) -> String {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{command:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn containers() {
    let (folder, hook) = (guide("containers", "127.0.0.1:0", &[("/var/log/", "")]), Hook::start());
    let log = |pod: &str, message: &str, count: usize| {
        let (file, link) = (format!("pods/{pod}/0.log"), format!("containers/{pod}_shop_app-{:064x}.log", 7));
        [&file, &link].iter().for_each(|name| fs::create_dir_all(folder.path(name).parent().unwrap()).unwrap());
        folder.append(&file, &format!("{} stderr F {message}\n", jiff::Timestamp::now()).repeat(count));
        _ = std::os::unix::fs::symlink(folder.path(&file), folder.path(&link));
    };
    log("cart-1", "ERROR no stock", 3);
    log("quiet", "all is well", 9);
    let service = folder.file("slack.url", &hook.url).serve();
    has_stored(&service, "pods", 12);
    drop(service);
    log("cart-1", "ERROR no stock", 1);
    fs::rename(folder.path("pods/cart-1/0.log"), folder.path("pods/cart-1/0.log.20260101-120000")).unwrap();
    log("cart-1", "panic: <!channel>", 1);
    let service = folder.serve();
    has_stored(&service, "pods", 14);
    log("pay-2", "fatal", 5);
    let texts = Vec::from_iter(hook.bodies(2).iter().map(|body| body["text"].as_str().unwrap().to_owned()));
    let titles = Vec::from_iter(texts.iter().flat_map(|text| text.lines().next()));
    assert_eq!(titles, ["[warning] shop/cart-1 logged 5 errors", "[warning] shop/pay-2 logged 5 errors"]);
    assert!(texts[0].ends_with("\nlast: panic: &lt;!channel&gt;"), "{}", texts[0]);
    has_stored(&service, "pods", 19);
    assert_eq!(folder.cep("run c.toml").clean_rows(), json!([["shop", "pay-2", "app", 5, "fatal"]]));
}

#[test]
#[ignore = "needs mosquitto"]
fn sensors() {
    let (address, hook) = (free_address(), Hook::start());
    let (folder, port) = (guide("sensors", "127.0.0.1:0", &[("localhost:1883", &address)]), &address[10..]);
    folder.append("c.toml", "[archive]\npath = \"archive\"\n");
    folder
        .file("teams.url", &hook.url)
        .file("conf", format!("user root\nlistener {port} 127.0.0.1\nallow_anonymous true\npersistence true\n"));
    let start_broker =
        || Process::listening(&folder, "broker.log", Command::new("mosquitto").args(["-c", "conf"]), &address);
    let publish = |topic, payload| {
        run(
            Command::new("mosquitto_pub").args(["-h", "127.0.0.1", "-p", port, "-q", "1", "-r", "-t", topic, "-s"]),
            payload,
        )
    };
    let broker = start_broker();
    publish("zigbee2mqtt/bridge/state", "online");
    publish("zigbee2mqtt/hall", r#"{"topic": "its own", "temperature": 99}"#);
    publish("zigbee2mqtt/kitchen", r#"{"temperature": 60, "linkquality": 99}"#);
    publish("homeassistant/sensor/attic_temperature/state", "unavailable");
    let service = folder.serve();
    hook.bodies(1);
    drop(service);
    publish(
        "tele/boiler/SENSOR",
        r#"{"Time":"2026-01-01T00:00:00","DS18B20":{"Id":"1","Temperature":36.5},"TempUnit":"C"}"#,
    );
    publish("homeassistant/sensor/attic_temperature/state", "40.1");
    let service = folder.serve();
    hook.bodies(3);
    broker.stop();
    is_up(&service, "home", false);
    let _broker = start_broker();
    publish("tele/boiler/LWT", "Offline");
    publish("zigbee2mqtt/kitchen", r#"{"temperature": 20}"#);
    let title = |body: &Value| body["attachments"][0]["content"]["body"][0]["inlines"][0]["text"].clone();
    let expected = [
        "[critical] Hot: device kitchen",
        "[warning] Hot: device boiler",
        "[warning] Hot: device attic",
        "[warning] Offline: device boiler",
        "[resolved] Hot: device kitchen",
    ];
    assert_eq!(Vec::from_iter(hook.bodies(5).iter().map(title)), expected);
    assert_eq!(["rejected", "bad_values", "lost"].map(|it| source(&service, "home")[it].take()), [0; 3]);
    service.process.stop();
    // The archive has the topics too.
    let replayed = folder.run("archive");
    assert_eq!(replayed.out.lines().filter(|line| !line.contains("\"Reading\"")).count(), 5, "{}", replayed.err);
}

fn telemetry_guide(address: &str, hook: &Hook) -> Folder {
    let folder = guide("opentelemetry", address, &[("https://events.pagerduty.com/v2/enqueue", &hook.url)]);
    folder.file("pagerduty.key", "sesame");
    folder
}

fn pages(hook: &Hook, count: usize) -> Vec<String> {
    let page =
        |it: &Value| format!("{} {}", it["event_action"].as_str().unwrap(), it["payload"]["summary"].as_str().unwrap());
    let mut pages = Vec::from_iter(hook.bodies(count).iter().map(page));
    pages.sort();
    pages
}

#[test]
#[ignore = "needs OpenTelemetry's SDK for Python"]
fn opentelemetry() {
    let (server, hook) = (Server(free_address()), Hook::start());
    let folder = telemetry_guide(&server.0, &hook);
    let send = |first: &str, packing: &str| {
        let mut python = Command::new("python3");
        python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/otel_sender.py")).args([first, "4"]);
        python.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}/v1/sources/otel", server.0));
        python.envs([
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "60"),
            ("OTEL_EXPORTER_OTLP_COMPRESSION", packing),
            ("NO_PROXY", "*"),
        ]);
        Process::start(&folder, &format!("sender{first}"), &mut python)
    };
    let service = serve_at(&folder, &server.0);
    assert!(send("0", "none").0.wait().unwrap().success(), "{}", folder.text("sender0"));
    drop(service);
    let mut sender = send("4", "gzip");
    until("it is sending", || folder.text("sender4").contains("sending").then_some(()));
    pause(500);
    let _service = serve_at(&folder, &server.0);
    assert!(sender.0.wait().unwrap().success(), "{}", folder.text("sender4"));
    let failed = [0, 2, 4, 6].map(|card| format!("trigger checkout failed in shop: card {card} declined"));
    assert_eq!(
        pages(&hook, 6),
        [&["resolve LongQueue: queue mail".into(), "trigger LongQueue: queue mail".into()], &failed[..]].concat()
    );
    assert_eq!(["records", "rejected", "bad_values"].map(|it| source(&server, "otel")[it].take()), [26, 0, 0]);

    let post = |path: &str, kind, body: &str| {
        server.ask("POST", &format!("/v1/sources/otel{path}"), &[("content-type", kind)], body.as_bytes()).unwrap().0
    };
    let log = json!({ "resourceLogs": [{ "scopeLogs": [{ "logRecords": [{ "timeUnixNano": now() * 1_000_000 }] }] }] })
        .to_string();
    let answers = [
        post("/v1/logs", "application/json", &log),
        post("/v1/logs", "application/json", &log),
        post("/v1/logs", "application/x-protobuf", &log),
        post("/v1/traces", "application/json", &log),
        post("/v1/logs", "text/plain", &log),
        post("", "application/x-protobuf", ""),
    ];
    assert_eq!((answers, source(&server, "otel")["records"].take()), ([200, 200, 400, 400, 415, 415], json!(27)));
}

#[test]
#[ignore = "needs prometheus"]
fn prometheus() {
    let ([server, prometheus, target], hook) = ([(); 3].map(|()| Server(free_address())), Hook::start());
    let folder = telemetry_guide(&server.0, &hook);
    folder.append("rules.cep", "rule Up { match Metric(name == \"up\") as m  emit { m.timestamp } }");
    folder.append(
        "c.toml",
        "[sinks.out]\nfile = \"out.jsonl\"\nrules = [\"Up\"]\n[sinks.pager]\nrules = [\"TargetDown\"]\n",
    );
    let config = json!({
        "scrape_configs": [{ "job_name": "gone", "scrape_interval": "500ms", "static_configs": [{ "targets": [target.0] }] }],
        "remote_write": [{ "url": format!("http://{}/v1/sources/prometheus", server.0) }],
    });
    folder.file("prometheus.yml", config.to_string());
    let service = serve_at(&folder, &server.0);
    let flags =
        ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", &format!("--web.listen-address={}", prometheus.0)];
    let _prometheus =
        Process::listening(&folder, "prometheus.log", Command::new("prometheus").args(flags), &prometheus.0);
    assert_eq!(pages(&hook, 1), [format!("trigger TargetDown: instance {}", target.0)]);
    assert_eq!(hook.bodies(1)[0]["payload"]["severity"], "critical");
    drop(service);
    pause(6000);
    let (_service, back) = (serve_at(&folder, &server.0), now());
    let times = until("it has caught up", || {
        let time =
            |line: &str| fields_of(line)[0].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond();
        let mut times =
            Vec::from_iter(folder.text("out.jsonl").split_inclusive('\n').filter(|it| it.ends_with('\n')).map(time));
        times.sort();
        Some(times).filter(|times| times.last() > Some(&back))
    });
    let scraped = prometheus.get("/api/v1/query?query=up%5B10m%5D")["data"]["result"][0]["values"].take();
    let scraped = scraped.as_array().unwrap().iter().map(|sample| (sample[0].as_f64().unwrap() * 1e3).round() as i64);
    assert_eq!(times, Vec::from_iter(scraped.take(times.len())));
}

/// With its servers, and the topic `alerts`.
fn mock_cluster() -> (Process, String) {
    let scratch = Folder::with_rules("");
    let flags = ["-b", "unused", "-X", "test.mock.num.brokers=3", "-C", "-t", "idle"];
    let cluster = Process::start(&scratch, "log", Command::new("kcat").args(flags));
    let servers = until("the cluster is up", || {
        Some(scratch.text("log").split_once("replaced with ")?.1.split_once('\n')?.0.to_owned())
    });
    run(Command::new("kcat").args(["-b", &servers, "-L", "-t", "alerts"]), "");
    (cluster, servers)
}

/// The first field of each match in that topic, once there are so many. One that was sent twice counts once.
fn alerts(servers: &str, count: usize) -> Vec<Option<i64>> {
    until(&format!("there are {count} alerts"), || {
        let read =
            run(Command::new("kcat").args(["-b", servers, "-C", "-t", "alerts", "-e", "-q", "-f", "%k %s\n"]), "");
        let keyed =
            read.lines().map(|line| line.split_once(' ').unwrap()).inspect(|(key, json)| assert!(json.contains(key)));
        let distinct = std::collections::BTreeSet::from_iter(keyed.map(|(_, json)| json));
        let mut ids = Vec::from_iter(distinct.into_iter().map(|json| fields_of(json)[0].as_i64()));
        ids.sort();
        Some(ids).filter(|ids| ids.len() >= count)
    })
}

#[test]
#[ignore = "needs kcat"]
fn a_kafka_sink_delivers_what_it_had_at_a_crash_in_an_outage() {
    let ((cluster, servers), folder) = (mock_cluster(), Folder::echoing("id: int"));
    let config = format!(
        "{ALONE}[sources.web]\nhttp = true\nlateness = \"0s\"\n[sinks.out]\nkafka = {{ url = \"{servers}\", topic = \"alerts\" }}"
    );
    let service = folder.file("c.toml", config).serve();
    let send =
        |ids: std::ops::Range<i64>| service.send("web", String::from_iter(ids.map(|id| format!("{{\"id\":{id}}}\n"))));
    send(0..100);
    alerts(&servers, 100);
    cluster.signal(Signal::STOP);
    send(100..200);
    until("it has a problem", || service.get("/v1/status")["nodes"][0]["sinks"][0]["problem"].as_str().map(drop));
    drop(service);
    let _service = folder.serve();
    cluster.signal(Signal::CONT);
    assert_eq!(alerts(&servers, 200), Vec::from_iter((0..200).map(Some)));
}

#[test]
#[ignore = "needs kcat"]
fn kafka() {
    let (cluster, servers) = mock_cluster();
    let folder = guide("kafka", "127.0.0.1:0", &[("localhost:9092", &servers)]);
    // A day's backlog, in which each hundredth order is unpaid, and the payments are all in one partition.
    let began = now() - 86_400_000;
    let produce = |orders: std::ops::Range<i64>| {
        let send = |topic, partition: i64, packing, lines: String| {
            run(
                Command::new("kcat").args([
                    "-b",
                    &servers,
                    "-P",
                    "-t",
                    topic,
                    "-p",
                    &partition.to_string(),
                    "-z",
                    packing,
                ]),
                &lines,
            )
        };
        let line = |name: &str, id: i64, delay| {
            format!("{}\n", json!({ "ts": began + id * 4000 + delay, name: id, "note": "x".repeat(200) }))
        };
        for (partition, packing) in (0..).zip(["none", "gzip", "snappy", "lz4"]) {
            send(
                "orders",
                partition,
                packing,
                orders.clone().filter(|id| id % 4 == partition).map(|id| line("id", id, 0)).collect(),
            );
        }
        send("payments", 2, "zstd", orders.filter(|id| id % 100 != 0).map(|id| line("order", id, 1000)).collect());
    };
    produce(0..20_000);
    let service = folder.serve();
    until("some are stored", || (source(&service, "shop")["records"] != 0).then_some(()));
    drop(service);
    let service = folder.serve();
    has_stored(&service, "shop", 39_800);
    assert_eq!(alerts(&servers, 200), Vec::from_iter((0..200).map(|number| Some(100 * number))));

    cluster.signal(Signal::STOP);
    is_up(&service, "shop", false);
    cluster.signal(Signal::CONT);
    let order = json!({ "ts": now() - 660_000, "id": 20_000 });
    run(Command::new("kcat").args(["-b", &servers, "-P", "-t", "orders"]), &order.to_string());
    assert_eq!(alerts(&servers, 201), Vec::from_iter((0..=200).map(|number| Some(100 * number))));
    assert_eq!(source(&service, "shop")["records"], 39_801);
}
