//! One memory budget, and an intake that goes on whatever the rules do.

use serde_json::{Value, json};

use crate::folder::Folder;
use crate::process::{ALONE, Server, TO_FILE};
use crate::workload::{ORDERS, order, second};

fn source(name: &str, more: &str) -> String {
    format!("[sources.{name}]\nhttp = true\nclock = \"event\"\n{more}\n")
}

fn node(server: &Server) -> Value {
    server.get("/v1/status")["nodes"][0].clone()
}

/// Orders a millisecond apart, with a note that a rule reads.
fn bulky(numbers: std::ops::Range<i64>) -> String {
    numbers
        .map(|id| format!("{}\n", json!({ "type": "Order", "ts": second(0) + id, "id": id, "note": "x".repeat(4000) })))
        .collect()
}

const NOTED: &str = "
event Order { ts: time, id: int, note: string }
event Payment { ts: time, id: int }
rule Paid { match Order(id % 1000 == 0 or length(note) < 5) -> Payment  by id  within 1h  emit { id } }
rule Other { match Payment as p -> Order(length(note) == p.id)  within 1h  emit { p.id } }
";

#[test]
fn events_that_wait_for_a_silent_source_keep_to_the_budget_and_none_is_lost() {
    let sources = source("orders", "lateness = \"0s\"") + &source("payments", "lateness = \"0s\"");
    let folder = Folder::with_rules(NOTED);
    let service = folder.file("c.toml", format!("{ALONE}max_state = \"32MiB\"\n{sources}{TO_FILE}")).serve();
    let batch = |at: i64| bulky(at * 500..(at + 1) * 500);
    let refused = (0..40).find(|&at| service.post("/v1/sources/orders", &batch(at)).0 == 503).unwrap();
    let status = node(&service);
    assert_eq!((&status["max_state"], &status["sources"][0]["records"]), (&json!(32 << 20), &json!(refused * 500)));
    assert!((16 << 20..28 << 20).contains(&status["waiting_bytes"].as_u64().unwrap()), "{status}");
    service.send(
        "payments",
        order("Payment", 0, second(100)) + &order("Payment", 1000, second(100)) + &order("Payment", -1, second(200)),
    );
    service.insist("orders", 0, &(batch(refused) + &order("Order", -1, second(200))));
    assert_eq!(folder.rows("out.jsonl", 2), json!([[0], [1000]]));
}

#[test]
fn events_that_wait_out_their_lateness_keep_to_it_too() {
    for (repair, withheld, rows) in [("", 0, json!([[9000], [0]])), ("repair = \"0s\"", 1, json!([[0]]))] {
        let folder = Folder::with_rules(NOTED);
        let service = folder
            .file(
                "c.toml",
                format!(
                    "{ALONE}max_state = \"32MiB\"\n{}{TO_FILE}",
                    source("web", &format!("lateness = \"1h\"\n{repair}"))
                ),
            )
            .serve();
        for at in 0..20 {
            assert_eq!(service.send("web", bulky(at * 500..(at + 1) * 500))["late"], 0);
            assert!(node(&service)["waiting_bytes"].as_u64().unwrap() < 20 << 20);
        }
        // This payment may have followed a straggler that only a repair can take in, and the last one cannot.
        service.send("web", order("Payment", 9000, second(100)));
        service.send(
            "web",
            order("Order", 0, second(20_000))
                + &order("Payment", 0, second(20_001))
                + &order("Payment", -1, second(30_000)),
        );
        assert_eq!(folder.rows("out.jsonl", 2 - withheld), rows);
        assert_eq!(service.get("/v1/status")["rules"][0]["dropped"], withheld);
        assert!(folder.text("log").contains("its events take too much of `max_state` to wait out their `lateness`"));
    }
}

#[test]
fn a_slow_rule_holds_up_no_sender() {
    // Each order is compared with all before it, so all of them would take hours.
    let slow = "rule Slow { match Order as a -> Order(id == a.id * a.id + 1000000000)  within 1d  emit { a.id } }";
    let folder = Folder::with_rules(&format!("{ORDERS}{slow}"));
    let service = folder.file("c.toml", format!("{ALONE}{}{TO_FILE}", source("web", "lateness = \"0s\""))).serve();
    let batch =
        |at: i64| (at * 20_000..(at + 1) * 20_000).map(|id| order("Order", id, second(0) + id)).collect::<String>();
    service.send("web", order("Order", -1, second(-2)) + &order("Payment", -1, second(-1)));
    for at in 0..10 {
        assert_eq!(service.send("web", batch(at))["records"], 20_000);
    }
    assert_eq!(folder.rows("out.jsonl", 1), json!([[-1]]));
    assert_eq!(service.text("/healthz").0, 200);
}
