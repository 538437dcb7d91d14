//! The wall clock.

use serde_json::{Value, json};

use crate::folder::{Folder, fields_of};
use crate::process::{ALONE, TO_FILE, free_address, now, pause, until};
use crate::shop::{RULES, Shop};
use crate::workload::{order, second};

pub const UNPAID: &str = "
event Order { ts: time, id: int }
event Payment { ts: time, id: int }
rule Unpaid { match Order -> not Payment  by id  within 1s  emit { id } }
";

fn folder(source: &str) -> Folder {
    let folder = Folder::with_rules(UNPAID);
    folder.file("c.toml", format!("{ALONE}[sources.web]\n{source}\n{TO_FILE}"));
    folder
}

#[test]
fn an_absence_fires_on_an_idle_source_and_only_once() {
    let folder = folder("http = true\nlateness = \"2s\"\ngrace = \"0s\"");
    let (service, time) = (folder.serve(), now());
    service.send("web", [order("Order", 1, time), order("Order", 2, time), order("Payment", 2, time + 1)].concat());
    let first = folder.lines("out.jsonl", 1);
    // Were the tick not stored, this would be in time after a restart, and nothing would be withdrawn.
    assert_eq!(service.send("web", order("Payment", 1, time + 2))["late"], 1);
    drop(service);
    folder.serve().send("web", order("Order", 3, now()));
    let _service = folder.serve();
    let id = serde_json::from_str::<serde_json::Value>(&first).unwrap()["id"].clone();
    assert_eq!(folder.rows("out.jsonl", 3), json!([[1], ["Unpaid", id, 0], [3]]));
    assert!(folder.text("out.jsonl").starts_with(&first));
}

#[test]
fn the_example_prints_its_unpaid_order() {
    let folder = Folder::with_rules(include_str!("../../../examples/service/rules.cep"));
    let config = format!("http = \"127.0.0.1:0\"\n{}", include_str!("../../../examples/service/cep.toml"));
    let service = folder.file("c.toml", config).serve();
    service.send("shop", r#"{"type": "Order", "id": 7}"#);
    let printed = || folder.text("log").lines().find(|line| line.starts_with("{\"rule\"")).map(fields_of);
    assert_eq!(until("it is printed", printed), json!([7]));
}

#[test]
fn an_event_from_the_future_does_not_move_the_clock() {
    let service = folder("http = true");
    let (service, time) = (service.serve(), now());
    let receipt = service.send("web", order("Order", 1, time + 86_400_000));
    assert!(receipt["problems"][0].as_str().unwrap().ends_with("too far ahead of the wall clock"), "{receipt}");
    // One that is only somewhat ahead waits for its time.
    let receipt = service.send("web", order("Order", 2, time + 200_000) + &order("Order", 3, now()));
    assert_eq!(json!([receipt["rejected"], receipt["late"]]), json!([0, 0]));
    let receipt = service.send("web", order("Order", 4, second(0)));
    assert!(receipt["problems"][0].as_str().unwrap().ends_with("give the source clock = \"event\""), "{receipt}");
}

#[test]
fn events_that_wait_for_their_time_come_in_its_order() {
    let folder = Folder::echoing("ts: time, id: int");
    let service =
        folder.file("c.toml", format!("{ALONE}[sources.web]\nhttp = true\nlateness = \"2s\"\n{TO_FILE}")).serve();
    let (mut ids, time) = (Vec::from_iter(0..200), now());
    fastrand::Rng::with_seed(1).shuffle(&mut ids);
    service.send("web", ids.iter().map(|&id| order("E", id, time - 200 + 5 * id)).collect::<String>());
    let found = folder.rows("out.jsonl", 200);
    assert_eq!(Vec::from_iter(found.as_array().unwrap().iter().map(|row| row[1].clone())), Vec::from_iter(0..200));
}

#[test]
fn a_restart_waits_for_what_was_only_waiting_to_be_read() {
    for is_file in [true, false] {
        let folder =
            folder(if is_file { "file = \"in.jsonl\"\nlateness = \"2s\"" } else { "http = true\nlateness = \"2s\"" });
        let (service, time) = (folder.serve(), now());
        // An event that waits for its time must not vouch for the time in between.
        let orders = [order("Order", 1, time), order("Order", 9, time + 120_000), order("Order", 2, time)].concat();
        if is_file {
            folder.append("in.jsonl", &orders);
            until("it is read", || service.text("/metrics").1.find("cep_source_records_total{source=\"web\"} 3"));
        } else {
            service.send("web", orders);
        }
        drop(service);
        folder.append("in.jsonl", &order("Payment", 1, time + 500));
        pause(3200);
        let service = folder.serve();
        if !is_file {
            pause(300);
            assert_eq!(service.send("web", order("Payment", 1, time + 500))["late"], 0);
        }
        assert_eq!(folder.rows("out.jsonl", 1), json!([[2]]));
    }
}

#[test]
fn time_stands_still_while_events_are_refused() {
    let (folder, address) = (folder("http = true\nlateness = \"0s\"\ngrace = \"500ms\""), free_address());
    let config = format!("{}[sinks.hook]\nwebhook = \"http://{address}\"", folder.text("c.toml"));
    folder.append("rules.cep", "rule Loud { match Order(id == 2)  emit { id: 2 } }");
    let (service, time) = (folder.file("c.toml", format!("max_backlog = \"1B\"\n{config}")).serve(), now());
    service.send(
        "web",
        [("Order", 2, 500), ("Payment", 2, 600), ("Order", 1, 3000)]
            .map(|(kind, id, after)| order(kind, id, time + after))
            .concat(),
    );
    until("it is full", || Some(()).filter(|()| service.text("/healthz").0 == 503));
    assert_eq!(service.post("/v1/sources/web", &order("Payment", 1, time + 3500)).0, 503);
    pause(4500);
    assert_eq!(folder.rows("out.jsonl", 1), json!([[2]]));
}

#[test]
fn a_silent_source_is_waited_for_unless_its_patience_runs_out() {
    let event_time = "http = true\nclock = \"event\"\nlateness = \"0s\"";
    let folder = folder(&format!("{event_time}\n[sources.bank]\n{event_time}"));
    let service = folder.serve();
    service.send("web", order("Order", 1, second(0)) + &order("Order", 2, second(60)));
    assert_eq!(service.get("/v1/status")["rules"][0]["waits_for"], json!(["bank"]));
    assert_eq!(service.get("/v1/matches")["matches"], json!([]));
    folder.file("c.toml", folder.text("c.toml").replace("[sources.bank]", "[sources.bank]\npatience = \"100ms\""));
    assert_eq!(service.post("/v1/reload", "").0, 200);
    let found: Value = serde_json::from_str(&folder.lines("out.jsonl", 1)).unwrap();
    assert_eq!(json!([found["fields"], found["without"]]), json!([{ "id": 1 }, ["bank"]]));
    let status = service.get("/v1/status");
    let told = "it has been silent past its `patience`, and rules go on without it";
    assert_eq!(status["nodes"][0]["sources"][1]["problem"], told);
    assert_eq!(folder.text("log").matches(told).count(), 1);
    assert_eq!(service.send("bank", order("Payment", 1, second(0) + 500))["late"], 1);
}

#[test]
fn an_event_that_is_late_by_whole_hours_is_told_to_name_its_zone() {
    let shop = Shop::start(RULES, &["web"], "");
    shop.send("web", &order("Order", 1, now()));
    pause(1500);
    let hint = |minutes: i64| {
        let receipt = shop.server().send("web", order("Order", 2, now() - minutes * 60_000));
        receipt["problems"][0].as_str().unwrap().rsplit("; ").next().unwrap().to_owned()
    };
    assert_eq!(hint(300), "if its sender writes a local time, give the source its `tz`");
    assert_eq!(hint(315), "for events of the past, give the source clock = \"event\"");
}
