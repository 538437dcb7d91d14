//! The service beside the programs that its users have. `cep-connect` tests each connector further.

use std::process::Command;

use serde_json::json;

use crate::folder::Folder;
use crate::intake::config;
use crate::process::{ALONE, Process, Server, TO_FILE, free_address, now, until};

pub const HOSTILE: &str = "<script>document.title='run'</script>\"}\n\\";

#[track_caller]
pub fn check_metrics(folder: &Folder, server: &Server) -> String {
    let text = server.text("/metrics").1;
    let stdin = std::fs::File::open(folder.file("metrics", &text).path("metrics")).unwrap();
    let checked = Command::new("promtool").args(["check", "metrics"]).stdin(stdin).output().unwrap();
    assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
    text
}

#[test]
#[ignore = "needs promtool"]
fn text_stays_text_in_metrics() {
    let folder = Folder::with_rules(
        "event Said { ts: time, user: string }  rule `Twice\"` { match Said{2}  by user  within 1h  emit { user } }",
    );
    let service = folder.file("c.toml", config("").replace("sinks.out", "sinks.'o\"\\t'")).serve();
    service.send("web", format!("{}\n", json!({ "ts": 1, "user": HOSTILE })).repeat(3) + HOSTILE);
    let metrics = check_metrics(&folder, &service);
    for line in [
        r#"cep_rule_matches_total{rule="Twice\""} 1"#,
        r#"cep_rule_open_keys{rule="Twice\""} 1"#,
        r#"cep_sink_up{sink="o\"\\t"} 1"#,
        r#"cep_source_rejected_total{source="web"} 2"#,
    ] {
        assert!(metrics.lines().any(|known| known == line), "no {line} in {metrics}");
    }
    assert!(metrics.contains(r#"cep_rule_latency_seconds{rule="Twice\"",quantile="0.99"} "#));
}

#[test]
#[ignore = "needs logger, mosquitto and prometheus-alertmanager"]
fn syslog_and_mqtt_fire_and_resolve_an_alert_through_a_crash() {
    let folder = Folder::with_rules(
        "event Down when message == \"down\" { timestamp: time, app: string, message: string }
         event Heat when celsius > 0 { room: string, celsius: int }
         rule Crashed { match Down  by app  emit { app } }
         rule Hot { match Heat as h  by room  over last 1 events  where max(h.celsius) > 30  clear when max(h.celsius) < 25  emit { room } }",
    );
    let [syslog, mqtt, manager] = [(); 3].map(|()| free_address());
    let port = |address: &str| address.split_once(':').unwrap().1.to_owned();
    folder
        .file("mosquitto.conf", format!("listener {} 127.0.0.1\nallow_anonymous true\n", port(&mqtt)))
        .file("am.yml", "route: { receiver: none }\nreceivers: [{ name: none }]\n");
    let _broker =
        Process::listening(&folder, "mosquitto.log", Command::new("mosquitto").args(["-c", "mosquitto.conf"]), &mqtt);
    let flags = [
        "--config.file=am.yml",
        "--storage.path=am",
        "--cluster.listen-address=",
        &format!("--web.listen-address={manager}"),
    ];
    let _manager = Process::listening(&folder, "am.log", Command::new("prometheus-alertmanager").args(flags), &manager);
    let sources = format!(
        "[sources.log]\nsyslog = \"{syslog}\"\nlateness = \"2s\"\ngrace = \"0s\"\n\
         [sources.rooms]\nmqtt = {{ url = \"mqtt://{mqtt}\", topic = \"rooms/#\" }}\nlateness = \"0s\"\ngrace = \"0s\"\n"
    );
    let service =
        folder.file("c.toml", format!("{ALONE}{sources}[sinks.alerts]\nalertmanager = \"http://{manager}\"")).serve();
    let run =
        |program: &str, arguments: &[&str]| assert!(Command::new(program).args(arguments).status().unwrap().success());
    let heat = |celsius: i32| {
        run(
            "mosquitto_pub",
            &[
                "-h",
                "127.0.0.1",
                "-p",
                &port(&mqtt),
                "-q",
                "1",
                "-t",
                "rooms/1",
                "-m",
                &json!({ "room": "lab", "celsius": celsius }).to_string(),
            ],
        )
    };
    let firing = |expected: serde_json::Value| {
        let labels = || {
            Server(manager.clone())
                .get("/api/v2/alerts")
                .as_array()
                .unwrap()
                .iter()
                .map(|alert| alert["labels"].clone())
                .collect::<Vec<_>>()
        };
        until(&format!("{expected} fire"), || {
            Some(labels()).filter(|found| {
                found.len() == expected.as_array().unwrap().len()
                    && found.iter().all(|one| expected.as_array().unwrap().contains(one))
            })
        });
    };
    run("logger", &["--tcp", "--server", "127.0.0.1", "--port", &port(&syslog), "--tag", "backup", "down"]);
    firing(json!([{ "alertname": "Crashed", "app": "backup" }]));
    heat(35);
    firing(json!([{ "alertname": "Crashed", "app": "backup" }, { "alertname": "Hot", "room": "lab" }]));
    drop(service);
    heat(20);
    let _service = folder.serve();
    firing(json!([{ "alertname": "Crashed", "app": "backup" }]));
}

#[test]
#[ignore = "needs systemd-analyze"]
fn the_systemd_units_are_sound() {
    let (folder, units) = (Folder::with_rules(""), concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/systemd"));
    let names = ["cep.service", "cep-node@.service", "cep-broker@.service"];
    for name in names {
        let unit = std::fs::read_to_string(format!("{units}/{name}")).unwrap();
        folder.file(
            name,
            unit.replace("/usr/local/bin/cep", env!("CARGO_BIN_EXE_cep")).replace("/usr/sbin/nats-server", "/bin/true"),
        );
    }
    let checked =
        Command::new("systemd-analyze").arg("verify").args(names.map(|name| folder.path(name))).output().unwrap();
    assert_eq!((checked.status.success(), String::from_utf8_lossy(&checked.stderr).as_ref()), (true, ""));
}

#[test]
#[ignore = "needs rsyslog"]
fn rsyslog_in_any_zone_gives_true_times_through_a_crash() {
    let folder = Folder::echoing("timestamp: time, host: string, message: string");
    let address = free_address();
    let service = folder.file("c.toml", format!("{ALONE}[sources.log]\nsyslog = \"{address}\"\n{TO_FILE}")).serve();
    let zones = [("east", "<+0530>-5:30"), ("west", "<-08>8"), ("here", "UTC")];
    let _relays = zones.map(|(host, zone)| {
        let (path, port) = (folder.path(host).display().to_string(), &address[10..]);
        let config = format!(
            "global(localHostname=\"{host}\" workDirectory=\"{}\")\nmodule(load=\"imfile\")\ninput(type=\"imfile\" file=\"{path}\" tag=\"app:\")\n\
             if $programname == 'app' then action(type=\"omfwd\" target=\"127.0.0.1\" port=\"{port}\" protocol=\"tcp\" \
             action.resumeRetryCount=\"-1\" action.resumeInterval=\"1\" queue.type=\"linkedList\")",
            folder.path("").display()
        );
        folder.file(host, "").file(&format!("{host}.conf"), config);
        let flags = ["-n", "-f", &format!("{path}.conf"), "-i", "NONE"];
        Process::start(&folder, "rsyslog.log", Command::new("rsyslogd").args(flags).env("TZ", zone))
    });
    let began = now();
    zones.iter().for_each(|(host, _)| folder.append(host, "before\n"));
    folder.lines("out.jsonl", 3);
    drop(service);
    zones.iter().for_each(|(host, _)| folder.append(host, "meanwhile\n"));
    let _service = folder.serve();
    let mut found = Vec::new();
    for row in folder.rows("out.jsonl", 6).as_array().unwrap() {
        let time = row[0].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond();
        assert!((began - 1000..now()).contains(&time), "{row}");
        found.push(format!("{} {}", row[2].as_str().unwrap(), row[1].as_str().unwrap()));
    }
    found.sort();
    assert_eq!(
        found,
        ["before east", "before here", "before west", "meanwhile east", "meanwhile here", "meanwhile west"]
    );
}
