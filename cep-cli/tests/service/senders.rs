//! Senders that batch, stall, resend and have bad clocks, under default settings.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::cluster::{Cluster, Wire};
use crate::process::{free_address, named, now, pause, until};
use crate::shop::{RULES, Shop, agrees, trade};
use crate::workload::order;

fn withdrawals(lines: &[Value]) -> usize {
    lines.iter().filter(|line| line["rule"] == "cep.withdrawn").count()
}

fn problem(shop: &Shop) -> Value {
    assert_eq!(shop.folder.cep("status c.toml").code, 1);
    shop.server().get("/v1/status")["nodes"][0]["sources"][0]["problem"].clone()
}

#[test]
fn a_shipper_that_flushes_every_nine_seconds_is_waited_for_after_two_batches() {
    let (shop, mut batch, mut late) = (Shop::start(RULES, &["web"], ""), String::new(), Vec::new());
    let mut corrected = 0;
    trade(36, |id, order, payment| {
        batch += &(order + &payment);
        if id % 90 == 89 {
            corrected = if id < 270 { withdrawals(&shop.lines()) } else { corrected };
            late.push(shop.send("web", &std::mem::take(&mut batch))["late"] != 0);
        }
    });
    assert_eq!((shop.agrees(), late), (360, vec![true, true, false, false]));
    assert_eq!(withdrawals(&shop.lines()), corrected);
}

#[test]
fn what_a_source_resends_after_twelve_seconds_takes_back_the_false_alerts() {
    let (shop, mut held) = (Shop::start(RULES, &["orders", "payments"], ""), String::new());
    trade(15, |id, order, payment| {
        shop.send("orders", &order);
        held += &payment;
        if !(15..135).contains(&id) {
            shop.send("payments", &std::mem::take(&mut held));
        }
    });
    assert_eq!(shop.agrees(), 150);
    assert!(withdrawals(&shop.lines()) > 10);
}

#[test]
fn a_clock_that_is_a_minute_behind_loses_nothing() {
    let shop = Shop::start(RULES, &["web"], "");
    pause(1500);
    for id in 0..40 {
        shop.send("web", &order("Order", id, now() - 60_000));
        pause(100);
        (id % 2 == 0).then(|| shop.send("web", &order("Payment", id, now() - 60_000)));
    }
    assert_eq!(
        (shop.agrees(), problem(&shop)),
        (40, json!("events have come late; each rule repairs them as far back as its history goes"))
    );
}

#[test]
fn a_clock_that_is_a_minute_ahead_is_named_and_loses_nothing() {
    let (shop, time) = (Shop::start(RULES, &["web"], ""), now() + 60_300);
    shop.send("web", &[("Order", 1), ("Order", 2), ("Payment", 2)].map(|(kind, id)| order(kind, id, time)).concat());
    let told = "events are dated 1m ahead of this clock, and wait for their time; is a sender's clock wrong?";
    assert_eq!((problem(&shop), shop.folder.text("log").matches(told).count()), (json!(told), 1));
    assert_eq!(shop.agrees(), 2);
}

#[test]
fn four_senders_that_resend_after_a_kill_are_all_waited_for() {
    let (mut shop, mut held) = (Shop::start(RULES, &["web"], ""), [const { String::new() }; 4]);
    trade(20, |id, order, payment| {
        held[id as usize % 4] += &order;
        held[(id as usize / 2 + 1) % 4] += &payment;
        match id {
            30 => shop.service = None,
            110 => shop.service = Some(shop.folder.serve()),
            _ => {}
        }
        // They come back two seconds apart.
        for (held, _) in
            held.iter_mut().zip(0..).filter(|(held, at)| !held.is_empty() && !(30..110 + 20 * at).contains(&id))
        {
            assert_eq!(shop.send("web", &std::mem::take(held))["late"], 0);
        }
    });
    assert_eq!((shop.agrees(), withdrawals(&shop.lines())), (200, 0));
}

#[test]
fn a_missing_file_or_broker_mutes_no_other_source_and_is_an_event() {
    let rules = format!(
        "{RULES}event Health {{ ts: time, kind: string, name: string, up: bool }}
         rule Trouble {{ match Health as h  emit {{ h.kind, h.name, h.up }} }}"
    );
    let broker = format!("[sources.broker]\nmqtt = {{ url = \"mqtt://{}\", topic = \"t\" }}\n", free_address());
    let mut shop = Shop::start(
        &rules,
        &["web"],
        &format!("[sources.disk]\nfile = \"in.jsonl\"\n{broker}[sources.own]\nhealth = true"),
    );
    let (time, of) = (now(), |shop: &Shop, rule: &str| {
        Value::from_iter(shop.lines().iter().filter(|it| it["rule"] == rule).map(|it| it["fields"].clone()))
    });
    shop.send(
        "web",
        &[("Order", 1), ("Payment", 1), ("Order", 2), ("Order", 3)].map(|(kind, id)| order(kind, id, time)).concat(),
    );
    until("the others go on", || Some(()).filter(|()| of(&shop, "Paid") == json!([{ "id": 1 }])));
    assert!(now() - time < 20_000);
    let status = shop.server().get("/v1/status");
    let [unpaid, paid] = ["Unpaid", "Paid"].map(|rule| named(&status["rules"], rule));
    assert_eq!(json!([unpaid["waits_for"], paid["without"]]), json!([["broker", "disk"], ["broker", "disk"]]));

    shop.folder.append("in.jsonl", &order("Payment", 2, time + 1));
    until("that is repaired", || Some(()).filter(|()| of(&shop, "Paid") == json!([{ "id": 1 }, { "id": 2 }])));
    let health = |kind, name, up| json!({ "kind": kind, "name": name, "up": up });
    let mut expected =
        vec![health("source", "broker", false), health("source", "disk", false), health("source", "disk", true)];
    until("the file is back", || Some(()).filter(|()| of(&shop, "Trouble")[2] != Value::Null));
    // Either may be found missing first.
    (of(&shop, "Trouble")[0] != expected[0]).then(|| expected.swap(0, 1));
    assert_eq!(of(&shop, "Trouble"), json!(expected));
    shop.service = None;
    shop.service = Some(shop.folder.serve());
    expected.extend([false, true].map(|up| health("node", "local", up)));
    until("the restart is told", || Some(()).filter(|()| of(&shop, "Trouble") == json!(expected)));
    assert_eq!(of(&shop, "Unpaid"), json!([]));
}

#[test]
#[ignore = "needs nats-server"]
fn a_site_that_is_cut_off_mutes_no_other_and_loses_nothing() {
    let sites = ["a", "b", "c", "d"];
    let section = |site| format!("[sources.{site}]\nnode = \"{site}\"\nhttp = true\n");
    let sections = sites.map(section).concat() + "[sinks.out]\nnode = \"hub\"\nfile = \"out.jsonl\"\n";
    for patience in ["", "patience = \"2s\"\n"] {
        let tree = [("hub", ""), ("a", "hub"), ("b", "hub"), ("c", "hub"), ("d", "hub")];
        let cluster =
            Cluster::start(RULES, &tree, &sections.replace("http = true\n", &format!("http = true\n{patience}")));
        let send = |site: &str, events: &[(&str, i64)]| {
            let records: String = events.iter().map(|(kind, id)| order(kind, *id, now())).collect();
            cluster.folder.append(&format!("{site}.stored.jsonl"), &records);
            cluster.at(site).send(site, records);
        };
        cluster.set_wire("d", Wire::Cut);
        let began = now();
        send("a", &[("Order", 1), ("Payment", 1), ("Order", 2), ("Order", 3)]);
        send("d", &[("Payment", 2), ("Order", 4), ("Payment", 4), ("Order", 5)]);
        let rows = cluster.folder.rows("out.jsonl", if patience.is_empty() { 1 } else { 3 });
        assert!(now() - began < 20_000);
        assert_eq!(rows, if patience.is_empty() { json!([[1]]) } else { json!([[1], [2], [3]]) });
        cluster.set_wire("d", Wire::Whole);
        assert_eq!(agrees(&cluster.folder, &sites), 5);
    }
}

#[test]
fn one_late_event_in_a_long_run_pages_at_most_once() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let hook = format!("[sinks.hook]\nwebhook = \"http://{}\"", listener.local_addr().unwrap());
    let rules = "event Order { ts: time, id: int }  rule Five { match Order{5} as o  within 1m  emit { o.id } }";
    let (shop, time) = (Shop::start(rules, &["web"], &hook), now());
    shop.send("web", &(1..505).map(|id| order("Order", id, time - 2000 + id)).collect::<String>());
    let page = || {
        let (mut request, mut length) = (BufReader::new(listener.accept().unwrap().0), 0);
        for line in request.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()) {
            length = line.to_lowercase().strip_prefix("content-length: ").map_or(length, |it| it.parse().unwrap());
        }
        let found: Value = serde_json::from_reader(request.by_ref().take(length)).unwrap();
        request.get_mut().write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n").unwrap();
        json!([found["fields"]["id"], found["late"]])
    };
    assert!((1..=100).all(|group| page() == json!([5 * group, null])));
    pause(1500);
    assert_eq!(shop.send("web", &order("Order", 0, time - 2000))["repaired"], 1);
    shop.send("web", &(601..606).map(|id| order("Order", id, now())).collect::<String>());
    assert_eq!([page(), page()], [json!([504, true]), json!([605, null])]);
    assert_eq!((shop.agrees(), withdrawals(&shop.lines())), (102, 100));
}

#[test]
fn what_is_older_than_the_reach_of_repair_still_meets_rules_of_one_step() {
    let rules = format!("{RULES}rule Seen {{ match Order as o  emit {{ o.id }} }}");
    let shop = Shop::start(&rules, &["web"], "");
    pause(1500);
    let receipt = shop.send("web", &order("Order", 1, now() - 7_200_000));
    assert_eq!(json!([receipt["late"], receipt["repaired"]]), json!([1, 0]));
    assert_eq!(shop.folder.rows("out.jsonl", 1), json!([[1]]));
    assert_eq!(json!([shop.lines()[0]["rule"], shop.lines()[0]["late"]]), json!(["Seen", true]));
    assert_eq!(problem(&shop), "events have come too late to be repaired; /v1/rejects has the latest");
    assert_eq!(shop.server().get("/v1/rejects")["rejects"][0]["kind"], "late");
}

#[test]
fn a_backlog_without_times_is_neither_a_silence_nor_a_burst() {
    let rules = "event Beat { id: int }
        rule Silent { match Beat -> not Beat  by id  within 4s  mode recent  emit { id } }
        rule Burst { match Beat as b  by id  over last 5s  where count(b) > 12  emit { id } }";
    let (mut shop, mut held) = (Shop::start(rules, &["web"], ""), [const { String::new() }; 4]);
    // The sensor 2 keeps nothing while it cannot send, and 3 dies in the outage.
    for second in 0..70 {
        let (began, is_out) = (now(), (3..33).contains(&second));
        match second {
            3 => shop.service = None,
            33 => shop.service = Some(shop.folder.serve()),
            _ => {}
        }
        for (held, id) in held.iter_mut().zip(0..) {
            if !(id == 2 && is_out || id == 3 && second > 15) {
                *held += &format!("{{\"type\":\"Beat\",\"id\":{id}}}\n");
            }
            if !is_out && !held.is_empty() {
                shop.send("web", &std::mem::take(held));
            }
        }
        pause((began + 1000 - now()).max(0) as u64);
    }
    assert_eq!(
        Value::from_iter(shop.lines().iter().map(|it| json!([it["rule"], it["fields"]]))),
        json!([["Silent", { "id": 3 }]])
    );
}

#[test]
fn a_strict_sink_waits_for_a_missing_source_and_gets_the_whole_order() {
    let more = "[sources.disk]\nfile = \"in.jsonl\"\n[sinks.strict]\nfile = \"strict.jsonl\"\norder = \"strict\"";
    let (shop, time) = (Shop::start(RULES, &["web"], more), now());
    let paid = |id: i64| order("Order", id, time + id) + &order("Payment", id, time + id);
    shop.send("web", &paid(2));
    assert_eq!((shop.folder.rows("out.jsonl", 1), shop.folder.text("strict.jsonl")), (json!([[2]]), String::new()));
    shop.folder.append("in.jsonl", &paid(1));
    assert_eq!(["out.jsonl", "strict.jsonl"].map(|it| shop.folder.rows(it, 2)), [json!([[2], [1]]), json!([[1], [2]])]);
}

#[test]
fn a_history_on_disk_repairs_after_a_stop_and_after_a_kill() {
    let (mut shop, time) = (Shop::start(RULES, &["web"], "clock = \"event\""), now() - 3_000_000);
    let orders = |ids: std::ops::Range<i64>| {
        let paid = |id: i64| if id % 500 > 0 { order("Payment", id, time + 20 * id + 9) } else { String::new() };
        ids.map(|id| order("Order", id, time + 20 * id) + &paid(id)).collect::<String>()
    };
    for (round, is_killed) in [(0, false), (1, true)] {
        (0..20).for_each(|at| _ = shop.send("web", &orders(1000 * (20 * round + at)..1000 * (20 * round + at + 1))));
        shop.service.take().filter(|_| !is_killed).into_iter().for_each(|service| service.process.stop());
        shop.service = Some(shop.folder.serve());
        assert_eq!(shop.send("web", &order("Payment", 500 * round, time + 10_000 * round + 1))["repaired"], 1);
    }
    assert!(std::fs::read_dir(shop.folder.path("state/history")).unwrap().count() > 0);
    shop.send("web", &order("Payment", -1, now()));
    assert_eq!((shop.agrees(), withdrawals(&shop.lines())), (40_000, 2));
}

#[test]
fn a_rule_about_a_missing_source_does_not_wait_for_it_and_records_keep_their_type() {
    let rules = "event Order { id: int }  event Health { ts: time, name: string, up: bool }
        rule Seen { match Order as o  emit { o.id } }
        rule Down { match Health(not up) -> not Health(up)  by name  within 1s  emit { name } }";
    let shop = Shop::start(rules, &["web"], "[sources.disk]\nfile = \"in.jsonl\"\n[sources.own]\nhealth = true");
    assert_eq!(shop.send("web", "{\"id\":7}\n{\"type\":\"Health\",\"ts\":1}\n")["rejected"], 1);
    let rows = shop.folder.rows("out.jsonl", 2);
    assert!([json!([[7], ["disk"]]), json!([["disk"], [7]])].contains(&rows), "{rows}");
}

#[test]
fn an_outage_of_events_without_times_keeps_their_order_and_leaves_other_rules_alone() {
    let rules = format!(
        "{RULES}event Fail {{ user: string, ip: string }}  event Ok {{ user: string }}
        rule Guessed {{ match Fail{{5}} -> Ok  by user  within 1m  emit {{ user }} }}
        rule Spray {{ match Fail{{50}}  by ip  within 1m  emit {{ ip }} }}"
    );
    let mut shop = Shop::start(&rules, &["web"], "");
    shop.send("web", "{\"type\":\"Ok\",\"user\":\"u\"}\n");
    shop.service = None;
    let time = now();
    pause(5000);
    shop.service = Some(shop.folder.serve());
    shop.send("web", &(order("Order", 1, time) + &order("Payment", 1, time + 4000)));
    let fails = "{\"type\":\"Fail\",\"user\":\"u\",\"ip\":\"i\"}\n".repeat(5);
    shop.send("web", &(fails + "{\"type\":\"Ok\",\"user\":\"u\"}\n"));
    assert_eq!(shop.folder.rows("out.jsonl", 2), json!([[1], ["u"]]));
}

#[test]
fn a_sender_that_is_dated_1970_gives_its_year_to_no_other() {
    let rules = "event Line { timestamp: time, message: string }  rule Seen { match Line as l  emit { l.message } }";
    let shop = Shop::start(rules, &["web"], "format = \"syslog\"");
    let now = jiff::Timestamp::now();
    let wild = format!(
        "<13>1 1970-{}Z old app - - - old\n",
        now.strftime("%m-%dT%H:%M:%S").to_string().replace("02-29", "02-28")
    );
    shop.send("web", &(wild.repeat(2) + &format!("<13>{} new app: new\n", now.strftime("%b %e %H:%M:%S"))));
    shop.folder.lines("out.jsonl", 3);
    let new = shop.lines().into_iter().find(|line| line["fields"]["message"] == "new").unwrap();
    assert_eq!(new["end"], now.strftime("%FT%TZ").to_string());
}
