//! The routes behind the console: matches that are kept, their events, records, trials, and the OpenAPI file.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::cluster::{Cluster, sink, source};
use crate::folder::Folder;
use crate::hook::Hook;
use crate::intake::config;
use crate::process::{ALONE, Server, pause, until};
use crate::workload::{ROOMS, RULES, batches, expected, heat, order, second};

fn parsed(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| line.parse().unwrap()).collect()
}

/// One member of each match that a search finds.
fn found(server: &Server, query: &str, pointer: &str) -> Value {
    let answer = server.get(&format!("/v1/matches?{query}"));
    answer["matches"]
        .as_array()
        .unwrap_or_else(|| panic!("{answer}"))
        .iter()
        .map(|it| it.pointer(pointer).cloned())
        .collect()
}

fn story(server: &Server, query: &str) -> Value {
    let id = until("it is kept", || found(server, query, "/id").get(0).cloned());
    server.get(&format!("/v1/matches/{}", id.as_str().unwrap()))
}

#[test]
fn matches_are_kept_once_through_crashes_and_backups_and_can_be_searched() {
    let folder = Folder::with_rules(ROOMS);
    let orders = |ids: std::ops::Range<i64>| String::from_iter(ids.map(|id| order("Order", id, second(id))));
    let service = folder.file("c.toml", config("")).serve();
    service.send("web", heat("C:\\Lab, west", 0, &[35]) + &orders(0..1500));
    service.process.stop();
    let service = folder.serve();
    service.send("web", orders(1500..2510));
    folder.lines("out.jsonl", 2501);
    drop(service);
    let service = folder.serve();
    assert_eq!(folder.cep("backup c.toml copy.tar").code, 0);
    drop(service);
    std::fs::remove_dir_all(folder.path("state")).unwrap();
    std::fs::create_dir(folder.path("state")).unwrap();
    assert!(
        std::process::Command::new("tar")
            .args(["-xf", "../copy.tar"])
            .current_dir(folder.path("state"))
            .status()
            .unwrap()
            .success()
    );
    let service = folder.serve();

    let ids = |lines: &str| Vec::from_iter(parsed(lines).into_iter().map(|it| it["id"].clone()));
    assert_eq!(ids(&folder.cep("matches c.toml --limit 9999").out), ids(&folder.text("out.jsonl")));
    let numbers = |query: &str| found(&service, query, "/fields/id");
    assert_eq!(numbers(""), Value::from_iter(2400..2500));
    let older = service.get("/v1/matches?rule=Unpaid&limit=2")["older"].take();
    assert_eq!(numbers(&format!("limit=2&before={}", older.as_str().unwrap())), json!([2496, 2497]));
    assert_eq!(
        [numbers("key=7"), numbers("key=id=1777"), numbers("key=room=7")],
        [json!([7]), json!([1777]), json!([])]
    );
    assert_eq!(numbers("since=2023-11-14+22:13:33&until=2023-11-14T22:13:35Z&text=&state="), json!([3, 4, 5]));
    for query in ["rule=Hot", "text=c:%5Clab", "key=C:%5CLab,+west", "state=firing"] {
        assert_eq!(found(&service, query, "/fields/top"), json!([35]), "{query}");
    }
    let refusals =
        ["?rule=Hto", "?since=x", "/0123456789abcdef", "/x"].map(|it| service.text(&format!("/v1/matches{it}")).0);
    assert_eq!(refusals, [404, 400, 404, 404]);
}

#[test]
fn a_match_says_that_it_was_late_withdrawn_withheld_or_given_up() {
    let (folder, hook) = (Folder::with_rules(ROOMS), Hook::start());
    let service = folder.file("c.toml", config("") + &format!("[sinks.pager]\nwebhook = \"{}\"\n", hook.url)).serve();
    hook.refuse(Some("\"id\":2}"));
    service.send("web", order("Order", 1, second(0)) + &heat("lab", 60, &[20]));
    folder.lines("out.jsonl", 1);
    service.send("web", order("Payment", 1, second(5)) + &order("Order", 2, second(6)));
    folder.lines("out.jsonl", 3);
    assert_eq!(
        [found(&service, "state=withdrawn", "/key/id"), found(&service, "state=late", "/key/id")],
        [json!(["1"]), json!(["2"])]
    );
    assert_eq!(story(&service, "key=1")["events"][0]["record"], order("Order", 1, second(0)).trim());
    assert_eq!(story(&service, "key=2")["events"][0]["line"], 4);
    let states = |query| {
        Value::from_iter(story(&service, query)["deliveries"].as_array().unwrap().iter().map(|it| it["state"].clone()))
    };
    until("it is refused", || (states("key=2") == json!(["delivered", "refused"])).then_some(()));
    folder.cep("resend c.toml pager --discard");
    assert_eq!(
        [states("key=1"), states("key=2")],
        [json!(["delivered", "delivered"]), json!(["delivered", "given up"])]
    );
    folder.cep("pause c.toml Hot");
    service.send("web", heat("hall", 61, &[40]));
    assert_eq!(
        story(&service, "state=withheld")["deliveries"][1],
        json!({ "sink": "pager", "node": "local", "state": "withheld", "reason": "paused" })
    );

    service.send("web", "{\"type\": \"Refund\"}\n".repeat(5000) + "no JSON");
    let kinds = |query: &str| {
        Value::from_iter(
            service.get(&format!("/v1/rejects?{query}"))["rejects"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["kind"].clone()),
        )
    };
    assert_eq!(
        [kinds(""), kinds("kind=all&text=PAYMENT"), kinds("kind=ignored&limit=1")],
        [json!(["rejected"]), json!(["repaired"]), json!(["ignored"])]
    );
}

#[test]
fn the_events_of_a_page_are_kept_unbidden_and_outlast_the_history() {
    let (folder, hook) = (Folder::with_rules(ROOMS), Hook::start());
    let pager = format!("[sinks.pager]\nwebhook = \"{}\"\nrules = [\"Hot\"]\n", hook.url);
    let service = folder.file("c.toml", config("history = \"1m\"") + &pager).serve();
    service.send("web", order("Order", 1, second(0)) + &heat("lab", 11, &[35]));
    let before = (hook.bodies(1), story(&service, "rule=Unpaid")).1;
    service.send("web", order("Order", 2, second(12)) + &heat("hall", 30, &[20]));
    // Nothing shows that they have been found, but for a look that would find them itself.
    pause(20_000);
    (1..5).for_each(|hour| _ = service.send("web", heat("hall", 3600 * hour, &[20])));
    service.process.stop();
    let service = folder.serve();
    assert_eq!(
        (story(&service, "key=1")["events"].take(), before["events"][0]["line"].clone()),
        (before["events"].clone(), json!(1))
    );
    assert_eq!(story(&service, "rule=Hot")["events"][0]["record"], heat("lab", 11, &[35]).trim());
    let lost = story(&service, "key=2");
    assert!(
        lost["events"].is_null() && lost["no_events"].as_str().unwrap().starts_with("Its sources' history"),
        "{lost}"
    );
}

/// By id, the step, the time and the fields of each of a match's events.
fn events_by_id(lines: &str) -> BTreeMap<String, Value> {
    let events = |it: &Value| {
        it["events"]
            .as_array()
            .map(|all| Value::from_iter(all.iter().map(|it| json!([it["step"], it["time"], it["fields"]]))))
    };
    parsed(lines).iter().map(|it| (it["id"].to_string(), json!([it["rule"], events(it)]))).collect()
}

#[track_caller]
fn has_the_events_of_a_run(folder: &Folder, sink: &str, sites: &[&str], seconds: i64) {
    let count = expected(folder, sites, seconds).lines().count();
    let (wanted, found) =
        (events_by_id(&folder.cep("run whole.toml --events").out), events_by_id(&folder.lines(sink, count)));
    wanted.iter().for_each(|(id, events)| assert_eq!(found.get(id), Some(events)));
    assert_eq!(folder.text(sink).lines().count(), count);
}

#[test]
fn a_sink_gets_the_events_that_a_run_finds_and_each_match_once_through_a_crash() {
    let more = "rule Fifth { match Seen(ok){5}  by user  within 1h }
                rule First { match not Seen(load > 0.8) -> Seen(load > 0.8)  by user  within 4s  warmup 3s  suppress 6s }
                rule Steady { match strict Seen(ok) -> Seen(ok)  by user  within 5s }
                rule Each { match Seen(not ok) as s  by user  over every 10s  emit { user, n: count(s) } }
                rule Loaded { match Seen as s  by user  over last 3 events  where avg(s.load) > 0.7  clear when avg(s.load) < 0.4  emit { user } }";
    let folder = Folder::with_rules(&format!("{RULES}{more}"));
    let config = format!(
        "{ALONE}[sources.east]\nhttp = true\nclock = \"event\"\n[sinks.out]\nfile = \"out.jsonl\"\nevents = true\n"
    );
    let mut service = folder.file("c.toml", config).serve();
    for (at, batch) in batches("east", 30).iter().enumerate() {
        service.insist("east", at, batch);
        if at == 20 {
            folder.lines("out.jsonl", 1);
            service = (drop(service), folder.serve()).1;
        }
    }
    has_the_events_of_a_run(&folder, "out.jsonl", &["east"], 30);
}

#[test]
#[ignore = "needs nats-server"]
fn a_sink_gets_its_events_from_all_nodes_where_a_trial_reads_them_too() {
    let sites = ["east", "west", "audit"];
    let ends = sites.map(|site| source(site, "")).concat() + &sink("hub", "events = true");
    let cluster = Cluster::start(RULES, &[("hub", ""), ("east", "hub"), ("west", "hub"), ("audit", "west")], &ends);
    sites.iter().for_each(|site| cluster.at(site).insist(site, 0, &batches(site, 30).concat()));
    has_the_events_of_a_run(&cluster.folder, "hub.jsonl", &sites, 30);

    let draft = RULES.lines().find(|line| line.starts_with("rule Travelled")).unwrap().replace("5s", "2s");
    let (_, trial) = cluster.at("east").post("/v1/rules/Travelled/trial", &json!({ "text": draft }).to_string());
    let travels = || {
        Vec::from_iter(
            parsed(&cluster.folder.cep("run whole.toml").out)
                .into_iter()
                .filter(|it| it["rule"] == "Travelled")
                .map(|it| json!([it["end"], it["fields"]])),
        )
    };
    let was = travels();
    cluster.folder.file("rules.cep", RULES.replace("by user  within 5s", "by user  within 2s"));
    let is = travels();
    let same = was.iter().filter(|it| is.contains(it)).count();
    let count = |name: &str| trial[name]["count"].as_u64().unwrap() as usize;
    assert_eq!(
        (trial["same"].clone(), count("go") + count("change"), count("come") + count("change")),
        (json!(same), was.len() - same, is.len() - same)
    );
    assert!(same > 0 && count("go") > 0, "{trial}");
}

#[test]
fn a_template_sees_the_events() {
    let (folder, hook) = (Folder::with_rules(ROOMS), Hook::start());
    let body = r#"'{"first": {{ events[0].fields.celsius }}, "count": {{ events | length }}}'"#;
    let pager = format!("[sinks.pager]\nwebhook = {{ url = \"{}\", body = {body} }}\nevents = true\n", hook.url);
    let service = folder.file("c.toml", config("") + &pager).serve();
    service.send("web", heat("lab", 0, &[20, 35, 36]));
    assert_eq!(hook.bodies(1), [json!({ "first": 35, "count": 2 })]);
}

#[test]
#[ignore = "needs nats-server"]
fn a_dead_node_keeps_its_rows_and_a_change_anywhere_ends_a_failed_reload() {
    let mut cluster = Cluster::start(ROOMS, &[("hub", ""), ("west", "hub")], &(source("west", "") + &sink("hub", "")));
    let failed = |cluster: &Cluster| {
        let problems = cluster.at("hub").get("/v1/status")["problems"].take();
        Value::from_iter(
            problems.as_array().unwrap().iter().filter(|it| it["kind"] == "reload").map(|it| it["node"].clone()),
        )
    };
    assert_ne!(cluster.folder.file("rules.cep", "rule").cep("reload c.toml --node west").code, 0);
    until("it shows", || (failed(&cluster) == json!(["west"])).then_some(()));
    cluster.folder.file("rules.cep", ROOMS.replace("10s", "20s"));
    cluster.cep("reload c.toml --node hub");
    until("it is gone", || (failed(&cluster) == json!([]) && cluster.status("west")["generation"] == 2).then_some(()));
    cluster.site("west").node = None;
    let said = cluster.folder.cep("status c.toml --node hub").out;
    assert!(said.lines().any(|line| line.split_whitespace().take(4).eq(["west", "west", "(last", "known)"])), "{said}");
}

#[test]
fn the_openapi_file_is_the_one_that_the_service_gives() {
    let folder = Folder::with_rules(ROOMS);
    let (service, path) =
        (folder.file("c.toml", config("")).serve(), concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/openapi.json"));
    let served = format!("{:#}\n", service.get("/v1/openapi.json"));
    std::env::var_os("CEP_UPDATE").inspect(|_| std::fs::write(path, &served).unwrap());
    assert!(std::fs::read_to_string(path).unwrap() == served, "run this test with CEP_UPDATE=1");
}
