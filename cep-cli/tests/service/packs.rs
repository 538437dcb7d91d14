//! Sigma rules and their like, in a service.

use serde_json::json;

use crate::folder::Folder;
use crate::process::{ALONE, TO_FILE, now};

#[test]
fn a_correlation_keeps_its_count_through_a_new_rule_and_a_restart() {
    let rules =
        "title: Fail\nname: fail\nlogsource: { product: app }\ndetection: { it: { ok: false }, condition: it }\n---
title: Many\ncorrelation: { type: event_count, rules: [fail], group-by: [user], timespan: 1h, condition: { gte: 3 } }";
    let folder = Folder::with_rules("");
    folder.file("pack/a.yml", rules);
    folder.file("c.toml", format!("{ALONE}sigma = ['pack']\n[sources.web]\nhttp = true\nlateness = '0s'\n{TO_FILE}"));
    let failure = || json!({"ts": now(), "user": "ann", "ok": false});
    let service = folder.serve();
    service.send("web", failure());
    folder.file(
        "pack/b.yml",
        "title: Root\nlogsource: { product: app }\ndetection: { it: { name: root }, condition: it }",
    );
    assert_eq!(folder.cep("reload c.toml").code, 0);
    service.send("web", failure());
    drop(service);
    let service = folder.serve();
    service.send("web", failure());
    assert_eq!(folder.rows("out.jsonl", 1), json!([["ann", 3]]));
}

#[test]
fn a_device_that_never_reports_is_named_while_no_event_comes() {
    let folder = Folder::with_rules(
        "event Beat { ts: time, name: string }
        table Devices from 'devices.csv' { name: string }
        rule Missing { match Beat as b  by name in Devices  over every 1s always  where count(b) == 0  emit { name } }",
    );
    folder
        .file("devices.csv", "name\npump")
        .file("c.toml", format!("{ALONE}[sources.web]\nhttp = true\nlateness = '0s'\n{TO_FILE}"));
    let service = folder.serve();
    service.send("web", json!({"ts": now(), "name": "stranger"}));
    assert_eq!(folder.rows("out.jsonl", 4).as_array().unwrap()[..4], vec![json!(["pump"]); 4]);
}
