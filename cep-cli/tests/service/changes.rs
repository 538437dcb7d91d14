//! Changing and inspecting a service while it runs.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::folder::{Folder, fields_of};
use crate::intake::config;
use crate::process::{ALONE, Process, Server, until};
use crate::workload::{ORDERS, order, second};

fn rules_of(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| json!([serde_json::from_str::<Value>(line).unwrap()["rule"], fields_of(line)])).collect()
}

#[test]
fn unchanged_rules_keep_their_state_and_the_others_are_primed() {
    let rule = |name: &str, within: &str| {
        format!("rule {name} {{ match Order -> Payment  by id  within {within}  emit {{ id }} }}\n")
    };
    let folder =
        Folder::with_rules(&format!("const LONG = 1h\n{ORDERS}{}{}", rule("Changed", "LONG"), rule("Removed", "1h")));
    let service = folder.file("c.toml", config("").replace("0s", "5s")).serve();
    // The second order still waits out the lateness when the rules change.
    service.send("web", order("Order", 1, second(0)) + &order("Order", 2, second(10)));
    let wider = ORDERS.replace("Order { ts", "Order { note: string, ts").replace("by id", "# a comment\n by id");
    folder.file("rules.cep", format!("const LONG = 2h\n{}{}{wider}", rule("New", "1h"), rule("Changed", "LONG")));
    let ran = folder.cep("reload c.toml");
    assert_eq!(
        (ran.code, ran.out.as_str()),
        (
            0,
            "Generation 2: kept 1 rule; updated `New`, `Changed`; removed `Removed`.\n\
             `New` is new, and is primed from the history.\n\
             `Changed` keeps its attempts or windows, its episodes and what it has seen, and takes the rest from the history.\n\
             `Removed` ends, and resolves its open episodes.\n\
             Changes `LONG`, `Order`.\n"
        )
    );
    drop(service);
    let service = folder.serve();
    assert_eq!(folder.cep("reload c.toml").out, "Nothing has changed.\n");
    service.send(
        "web",
        order("Order", 3, second(11))
            + &[1, 2, 3].map(|id| order("Payment", id, second(12))).concat()
            + &order("Order", 9, second(99)),
    );
    assert_eq!(
        json!(rules_of(&folder.lines("out.jsonl", 9))),
        json!([1, 2, 3].map(|id| ["New", "Changed", "Paid"].map(|rule| json!([rule, [id]]))).concat())
    );
}

/// The first order is paid by an event that came before the rule changed, and the second is not paid.
pub fn change_between_a_payment_and_its_order(folder: &Folder, orders: &Server, bank: &Server) {
    bank.send("bank", order("Payment", 1, second(2)));
    folder.file("rules.cep", folder.text("rules.cep").replace("1h", "9s"));
    assert_eq!(bank.post("/v1/reload", "").1["outcome"], "changed");
    orders.send("web", order("Order", 1, second(1)) + &order("Order", 2, second(3)) + &order("Order", 3, second(99)));
    bank.send("bank", order("Payment", 3, second(99)));
}

#[test]
fn a_changed_rule_does_not_report_as_absent_what_came_before_it() {
    let folder = Folder::with_rules(&ORDERS.replace("-> Payment", "-> not Payment"));
    let service = folder.file("c.toml", config("[sources.bank]\nhttp = true\nclock = \"event\"")).serve();
    change_between_a_payment_and_its_order(&folder, &service, &service);
    assert_eq!(folder.rows("out.jsonl", 1), json!([[2]]));
}

#[test]
fn a_reload_names_the_settings_that_wait_for_a_restart() {
    let folder = Folder::with_rules(ORDERS);
    let service = folder.file("c.toml", config("")).serve();
    let told = "`token` will change only when the process starts again.\n";
    folder.file("c.toml", format!("token = {{ env = \"UNSET\" }}\n{}", config("")));
    assert_eq!(
        folder.cep(&format!("reload {}", service.0)).out,
        format!("Generation 2: kept 1 rule.\nAdds `token`.\n{told}")
    );
    assert_eq!(folder.cep(&format!("reload {}", service.0)).out, format!("Nothing has changed.\n{told}"));
}

#[test]
fn a_reload_takes_up_a_secret_that_has_changed() {
    let (folder, hook) = (Folder::with_rules(ORDERS), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}", hook.local_addr().unwrap());
    let sink = format!("[sinks.hook]\nwebhook = {{ url = \"{url}\", token = {{ file = \"token\" }} }}");
    let service = folder.file("token", "old").file("c.toml", config(&sink)).serve();
    assert_eq!(folder.file("token", "new").cep("reload c.toml").code, 0);
    service.send("web", order("Order", 1, second(0)) + &order("Payment", 1, second(1)));
    let mut head = BufReader::new(hook.accept().unwrap().0).lines().map(Result::unwrap);
    assert_eq!(head.find(|line| line.starts_with("authorization")).unwrap(), "authorization: Bearer new");
}

#[test]
fn a_sink_shares_its_file_with_nothing_however_that_is_spelled() {
    for file in ["./out.jsonl", "state/store.redb", "link", "here/out.jsonl"] {
        let folder = Folder::with_rules(ORDERS);
        for (link, target) in [("link", "out.jsonl"), ("here", ".")] {
            std::os::unix::fs::symlink(target, folder.path(link)).unwrap();
        }
        let refusal =
            folder.file("c.toml", config(&format!("[sinks.more]\nfile = \"{file}\""))).cep("serve c.toml").err;
        assert_eq!(refusal, "error: in c.toml: sinks.more: another sink, a source or the store has the same `file`\n");
    }
}

#[test]
fn a_bad_file_changes_nothing_and_a_table_changes_under_open_attempts() {
    let rules = "table Owners from \"owners.csv\" { id: int, owner: string }\n".to_owned()
        + &ORDERS.replace("emit { id }", "emit { owner: Owners[id].owner }");
    let folder = Folder::with_rules(&rules);
    let service = folder.file("owners.csv", "id,owner\n1,ann").file("c.toml", config("")).serve();
    service.send("web", order("Order", 1, second(0)));
    for (name, bad, cause) in [
        ("rules.cep", "rule {", "rules.cep:1"),
        ("owners.csv", "id,owner\nx,y", "owners.csv:2"),
        ("c.toml", "rules = 1", "c.toml, line 1"),
    ] {
        let good = folder.text(name);
        folder.file(name, bad);
        let (code, answer) = service.post("/v1/reload", "");
        assert!(code == 400 && answer["error"].as_str().unwrap().contains(cause), "{answer}");
        folder.file(name, good);
    }
    folder.file("owners.csv", "id,owner\n1,bob");
    service.process.signal(Signal::HUP);
    until("it has reloaded", || folder.text("log").find("\"message\":\"reloaded\""));
    service.send("web", order("Payment", 1, second(1)));
    assert_eq!(folder.rows("out.jsonl", 1), json!([["bob"]]));
}

#[test]
fn sources_and_sinks_come_and_go() {
    let folder = Folder::with_rules(ORDERS);
    let service = folder.file("c.toml", config("").replace("0s", "5s")).serve();
    service.send("web", order("Order", 1, second(10)));
    folder.file("c.toml", config("").replace("sources.web", "sources.bank").replace("out", "next"));
    assert_eq!(service.post("/v1/reload", "").0, 200);
    assert_eq!(service.post("/v1/sources/web", "").0, 404);
    assert_eq!(service.send("bank", order("Payment", 1, second(1)) + &order("Payment", 1, second(11)))["late"], 1);
    assert_eq!((folder.rows("next.jsonl", 1), folder.text("out.jsonl")), (json!([[1]]), String::new()));
}

#[test]
fn a_paused_rule_delivers_nothing_and_forgets_nothing() {
    let folder = Folder::with_rules(ORDERS);
    let service = folder.file("c.toml", config("")).serve();
    assert_eq!(folder.cep("pause c.toml Payd").err, "error: there is no rule `Payd`; did you mean `Paid`?\n");
    assert_eq!(folder.cep("pause c.toml Paid").code, 0);
    drop(service);
    let service = folder.serve();
    service.send(
        "web",
        [order("Order", 1, second(0)), order("Order", 2, second(0)), order("Payment", 1, second(1))].concat(),
    );
    assert_eq!(service.get("/v1/status")["rules"][0]["paused"], true);
    assert_eq!(folder.cep("resume c.toml Paid").code, 0);
    service.send("web", order("Payment", 2, second(2)));
    assert_eq!(folder.rows("out.jsonl", 1), json!([[2]]));
}

#[test]
fn a_paused_rule_still_ends_its_episodes() {
    let rules = "event Heat { ts: time, id: int }
        rule Hot { match Heat as h  over last 1s  where max(h.id) > 5  clear when max(h.id) < 2  emit { n: 1 } }";
    let folder = Folder::with_rules(rules);
    let service = folder.file("c.toml", config("")).serve();
    service.send("web", order("Heat", 9, second(0)));
    assert_eq!(folder.cep("pause c.toml Hot").code, 0);
    service.send("web", order("Heat", 1, second(1) - 1) + &order("Heat", 1, second(1) + 500));
    assert_eq!(folder.rows("out.jsonl", 2), json!([[1, false], [1, true]]));
}

#[test]
fn the_repl_inspects_a_service_and_tries_a_rule_on_its_events() {
    let folder = Folder::with_rules(&format!(
        "{ORDERS}test \"t\" {{ at 0s Order {{ id: 1 }}\n at 1s Payment {{ id: 1 }}\n expect Paid {{ id: 1 }} }}"
    ));
    let service = folder.file("c.toml", config("")).serve();
    service.send("web", order("Order", 7, second(0)));
    let ran = folder.file("typed", ":open Paid\nrule Bad { match Nothing }\n").cep("repl --connect c.toml <typed");
    assert!(ran.out.contains("id: 7  2023-11-14T22:13:20Z  2023-11-14T23:13:20Z\n"), "{}", ran.out);
    assert!(ran.code == 1 && ran.err.starts_with("error: there is no event type or rule `Nothing`"), "{}", ran.err);

    let mut repl = Process(
        folder
            .command(&format!("repl --connect {}", service.0))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    repl.0
        .stdin
        .take()
        .unwrap()
        .write_all(b"rule Paid { match Payment as p  emit { twice: 2 * p.id } }\n:wait 60s\n")
        .unwrap();
    let mut lines = BufReader::new(repl.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "Trying Paid on live events.");
    service.send("web", order("Payment", 7, second(1)));
    assert_eq!(fields_of(&lines.next().unwrap()), json!([14]));
    assert_eq!(folder.rows("out.jsonl", 1), json!([[7]]));
}

const UNPAID: &str = "
event Order { ts: time, id: int }
event Payment { ts: time, id: int }
event Other { ts: time, id: int }
rule Unpaid { match Order -> not Payment  by id  within 10s  emit { id } }
";

/// A config with these sources, each with its settings, and one sink.
fn with_sources(sources: &[(&str, &str)], sink: &str) -> String {
    let source = |(name, more): &(&str, &str)| format!("[sources.{name}]\nhttp = true\nclock = \"event\"\n{more}\n");
    format!("{ALONE}{}[sinks.{sink}]\nfile = \"out.jsonl\"\n", sources.iter().map(source).collect::<String>())
}

fn reload(folder: &Folder, sources: &[(&str, &str)]) {
    assert_eq!(folder.file("c.toml", with_sources(sources, "out")).cep("reload c.toml").code, 0);
}

const AT_ONCE: &str = "lateness = \"0s\"";

#[test]
fn a_source_that_is_replaced_does_not_move_the_time() {
    let folder = Folder::with_rules(UNPAID);
    let service = folder.file("c.toml", with_sources(&[("old", "lateness = \"1m\"")], "out")).serve();
    service.send("old", order("Order", 1, second(1)) + &order("Order", 2, second(30)));
    reload(&folder, &[("new", "lateness = \"1m\"")]);
    assert_eq!(service.send("new", order("Payment", 1, second(5)) + &order("Other", 0, second(200)))["late"], 0);
    assert_eq!(folder.rows("out.jsonl", 1), json!([[2]]));
}

#[test]
fn what_a_new_source_has_from_before_its_rules_time_is_late() {
    let (folder, others) = (Folder::with_rules(UNPAID), ("others", "type = \"Other\""));
    let service = folder.file("c.toml", with_sources(&[("web", AT_ONCE), others], "out")).serve();
    service.send("web", order("Order", 1, second(100)));
    reload(&folder, &[("web", AT_ONCE), others, ("new", AT_ONCE)]);
    assert_eq!(service.send("new", order("Payment", 7, second(99)) + &order("Payment", 1, second(100)))["late"], 1);
}

#[test]
fn a_rule_keeps_its_state_while_no_source_feeds_it() {
    let (folder, others) = (Folder::with_rules(UNPAID), ("others", "type = \"Other\""));
    let service = folder.file("c.toml", with_sources(&[("web", AT_ONCE), others], "out")).serve();
    service.send("web", order("Order", 1, second(1)) + &order("Order", 2, second(2)) + &order("Other", 0, second(3)));
    reload(&folder, &[others]);
    reload(&folder, &[("web", AT_ONCE), others]);
    service.send("web", order("Payment", 1, second(5)) + &order("Other", 0, second(200)));
    assert_eq!(folder.rows("out.jsonl", 1), json!([[2]]));
}

#[test]
fn events_of_one_time_keep_their_order_when_sources_change_places() {
    let folder = Folder::with_rules(ORDERS);
    let service = folder.file("c.toml", with_sources(&[("a", AT_ONCE), ("b", AT_ONCE)], "out")).serve();
    service.send("b", order("Order", 1, second(5)));
    reload(&folder, &[("b", AT_ONCE), ("a", AT_ONCE)]);
    service.send("b", order("Payment", 1, second(5)));
    service.send("a", order("Order", 2, second(200)));
    assert_eq!(folder.rows("out.jsonl", 1), json!([[1]]));
}

#[test]
fn a_sink_that_is_renamed_gets_the_matches_that_waited_for_their_turn() {
    let folder = Folder::with_rules(&format!("{UNPAID}rule Seen {{ match Other as o  emit {{ o.id }} }}"));
    let sources =
        [("orders", "type = \"Order\"\nlateness = \"0s\""), ("others", "type = \"Other\"\nlateness = \"0s\"")];
    let service = folder.file("c.toml", with_sources(&sources, "old")).serve();
    service.send("others", order("Other", 7, second(5)));
    service.process.stop();
    let service = folder.file("c.toml", with_sources(&sources, "new")).serve();
    service.send("orders", order("Order", 1, second(1)) + &order("Order", 2, second(50)));
    service.send("others", order("Other", 8, second(20)));
    assert_eq!(folder.rows("out.jsonl", 3), json!([[7], [1], [8]]));
}
