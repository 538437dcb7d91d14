//! JSON as tools write it: wrapped, spread over lines, and inside strings and lists.

use serde_json::json;

use crate::folder::Folder;

const NUMBERS: &str = "event E { ts: time, n: int } rule Echo { match E as e emit { e.n } }";

#[test]
fn a_document_that_only_wraps_records_is_read_as_those() {
    let folder = Folder::with_rules(NUMBERS);
    let (one, two) = (r#"{"ts":1,"n":1}"#, r#"{"ts":2,"n":2}"#);
    for text in [
        format!(
            "{{\n \"apiVersion\": \"v1\",\n \"items\": [\n{one},\n{two}\n],\n \"kind\": \"List\", \"metadata\": {{\"a\": \"]\"}}\n}}\n"
        ),
        format!("{{\"metrics\":[{one}]}}\n{{\"metrics\":[]}}\n{{\"metrics\":[{two}]}}\n"),
        format!("{{\"Records\":[{one}]}}{{\"Records\":[{two}]}}"),
        format!("{{\"status\":\"ok\",\"data\":[{one},{two}]}}"),
        format!("{{\"n\":2,\"Records\":[{one},{two}]}}"),
        format!("{{\"metrics\":[{one},\n{{\"metrics\":[{two}]}}\n"),
        format!("{one}{two}"),
        // The first line of the second record ends a block.
        format!("{one}{}\n{{\"x\":{{\"y\":1}}\n,\"ts\":2,\"n\":2}}", " ".repeat((256 << 10) - one.len() - 14)),
        "{\"ts\":1,\n\"n\":1}\n{\"x\":{\"y\":1}\n,\"ts\":2,\n\"n\":2}\n".into(),
    ] {
        assert_eq!(folder.file("a.json", &text).run("a.json").clean_rows(), json!([[1], [2]]), "{text}");
    }
    let many: Vec<_> = (0..30_000).map(|n| json!({"ts": 1, "n": n, "padding": "x".repeat(50)})).collect();
    let ran = folder.file("a.json", json!({"Records": many}).to_string()).run("a.json");
    assert!(ran.clean_rows() == (0..30_000).map(|n| json!([n])).collect::<serde_json::Value>());
}

#[test]
fn a_record_with_a_list_is_no_wrapper() {
    let order = r#"{"items": [{"ts": 5, "n": 7}], "ts": 1, "n": 1}"#;
    assert_eq!(Folder::with_rules(NUMBERS).file("a.json", order).run("a.json").clean_rows(), json!([[1]]));
    let lines = "{\"related\": [{\"ts\": 5, \"n\": 7}]}\n{\"ts\": 1, \"n\": 1}";
    assert_eq!(Folder::with_rules(NUMBERS).file("a.json", lines).run("a.json").rows(), json!([[1]]));
    let undeclared =
        Folder::with_rules("").file("a.json", r#"{"kind": "order", "items": [{"n": 1}]}"#).cep("infer a.json");
    assert!(undeclared.out.ends_with("{\n  kind: string\n  items: [{\n    n: int\n  }]\n}\n"), "{}", undeclared.out);
    let folder = Folder::with_rules("event E { Records.n: [int] } rule Echo { match E as e emit { e.Records.n } }");
    assert_eq!(
        folder.file("a.json", r#"{"Records": [{"n": 1}, {"n": 2}]}"#).run("a.json").clean_rows(),
        json!([[[1, 2]]])
    );
}

#[test]
fn paths_go_on_through_strings_and_lists_and_objects_can_be_text() {
    let folder = Folder::echoing("ts: time, log.user.name: string, hosts.ips.v4: [ip], none.x: string, whole: string");
    let record = json!({
        "ts": 0, "log": json!({"user": json!({"Name": "a\"b"}).to_string()}).to_string() + "\n", "none": [],
        "hosts": [{"ips": [{"v4": "10.0.0.1"}, {"v4": "10.0.0.2"}]}, {}, {"ips": {"v4": "10.0.0.3"}}], "whole": {"b": [1, null], "a": "x"},
    });
    let row = json!([[
        "1970-01-01T00:00:00Z",
        "a\"b",
        ["10.0.0.1", "10.0.0.2", "10.0.0.3"],
        null,
        r#"{"b":[1,null],"a":"x"}"#
    ]]);
    assert_eq!(folder.file("a.json", format!("{record:#}")).run("a.json").clean_rows(), row);
    let folder = Folder::echoing("timestamp: time, message.level: string");
    folder.file("a.log", "2025-01-31T12:00:00Z stdout F {\"level\":\"warn\"}\n2025-01-31T12:00:01Z stdout F plain\n");
    assert_eq!(
        folder.run("a.log").clean_rows(),
        json!([["2025-01-31T12:00:00Z", "warn"], ["2025-01-31T12:00:01Z", null]])
    );
}

#[test]
fn the_journal_s_lists_of_bytes_are_text() {
    let folder = Folder::echoing("__REALTIME_TIMESTAMP: time, message: string, _CMDLINE: [string]");
    folder.file(
        "a.json",
        r#"{"__REALTIME_TIMESTAMP":"1738324800000000","MESSAGE":[104,105,13,195,169],"_CMDLINE":["a",[98]]}"#,
    );
    assert_eq!(folder.run("a.json").clean_rows(), json!([["2025-01-31T12:00:00Z", "hi\ré", ["a", "b"]]]));
    let ran =
        Folder::echoing("ts: time, ports: string").file("a.json", r#"{"ts": 0, "ports": [80, 22]}"#).run("a.json");
    assert_eq!(
        ran.told("a.json"),
        ["a.json:1: bad value: `ports`: [80, 22] is a list: declare the field as one, as in [string]"]
    );
}
