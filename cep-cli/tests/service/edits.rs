//! Edits of rules under default settings, while events come.

use serde_json::{Value, json};

use crate::process::{free_address, named, now, pause, until};
use crate::shop::{RULES, Shop, trade};
use crate::workload::order;

const HOT: &str = "event Heat { ts: time, id: int }
rule Hot { match Heat as h  by id  over last 1h  where count(h) >= 2  clear when count(h) >= 4  meta { team: \"a\" }  emit { id } }";

fn told(shop: &Shop, count: usize) -> Value {
    shop.folder.lines("out.jsonl", count);
    shop.lines().iter().map(|line| json!([line["rule"], line["fields"]])).collect()
}

fn orders(events: &[(&str, i64)], time: i64) -> String {
    events.iter().map(|(kind, id)| order(kind, *id, time)).collect()
}

#[test]
fn an_edit_of_meta_under_load_loses_no_match_and_no_episode() {
    let rules =
        format!("{RULES}{HOT}").replace("emit { id } }\nrule Paid", "meta { team: \"a\" }  emit { id } }\nrule Paid");
    let shop = Shop::start(&rules, &["web"], "");
    shop.send("web", &orders(&[("Heat", 1); 2], now()));
    trade(12, |id, order, payment| {
        shop.send("web", &(order + &payment));
        if id == 90 {
            let kept = "Generation 2: kept 3 rules.\n`Unpaid` keeps all its state.\n`Hot` keeps all its state.\n";
            assert_eq!(shop.reload(&rules.replace("\"a\"", "\"b\"")), kept);
        }
    });
    shop.send("web", &orders(&[("Heat", 1); 2], now()));
    assert_eq!(shop.agrees(), 122);
}

#[test]
fn an_edit_of_a_condition_under_load_loses_no_match_and_no_episode() {
    let (rules, shop) = (format!("{RULES}{HOT}"), Shop::start(&format!("{RULES}{HOT}"), &["web"], ""));
    shop.send("web", &orders(&[("Heat", 1); 2], now()));
    trade(12, |id, order, payment| {
        shop.send("web", &(order + &payment));
        (id == 90).then(|| {
            shop.reload(&rules.replace("match Order", "match Order(id >= 0)").replace("Heat as", "Heat(id > 0) as"))
        });
    });
    shop.send("web", &orders(&[("Heat", 1); 2], now()));
    assert_eq!(shop.agrees(), 122);
}

#[test]
fn an_exception_in_a_first_seen_rule_alerts_on_no_known_key() {
    let rules = "event Order { ts: time, id: int }
        rule New { match not Order -> Order as o  by id  within 30d  emit { id } }
        rule Once { match Order as o  by id  suppress 30d  emit { id } }";
    for history in ["", "history = \"0s\""] {
        let shop = Shop::start(rules, &["web"], history);
        shop.send("web", &orders(&[("Order", 1)], now() - 4000));
        shop.folder.lines("out.jsonl", 2);
        let told = shop.reload(&rules.replace("Order as o", "Order(id != 3) as o"));
        assert_eq!(
            told.matches("less far back than the rule looks").count(),
            if history.is_empty() { 0 } else { 2 },
            "{told}"
        );
        shop.send("web", &orders(&[("Order", 1), ("Order", 3), ("Order", 2)], now() - 3500));
        assert_eq!(shop.folder.rows("out.jsonl", 4), json!([[1], [1], [2], [2]]));
    }
}

#[test]
fn an_edit_upstream_raises_no_false_absence() {
    let rules =
        "event Start { ts: time, id: int }  event Order { ts: time, id: int }  event Payment { ts: time, id: int }
        rule Done { match Order -> Payment  by id  within 5s  emit { id } }
        rule Stuck { match Start -> not Done  by id  within 4s  emit { id } }";
    let (shop, time) = (Shop::start(rules, &["web"], ""), now());
    shop.send(
        "web",
        &(orders(&[("Start", 1), ("Order", 1), ("Start", 2), ("Order", 2), ("Start", 3)], time - 4500)
            + &orders(&[("Payment", 1)], time - 2000)),
    );
    pause(1500);
    shop.reload(&rules.replace("within 5s", "within 6s"));
    shop.send("web", &orders(&[("Payment", 2)], time - 1000));
    assert_eq!(shop.agrees(), 3);
}

#[test]
fn an_event_from_the_future_does_not_blind_an_edited_rule() {
    let shop = Shop::start(&format!("{RULES}event Other {{ ts: time }}"), &["web", "odd"], "");
    shop.send("odd", &order("Other", 0, now() + 240_000));
    shop.reload(&shop.folder.text("rules.cep").replace("3s", "2s"));
    shop.send("web", &orders(&[("Order", 1), ("Order", 2), ("Payment", 2)], now()));
    assert_eq!(shop.agrees(), 2);
}

#[test]
fn a_changed_bound_reports_each_attempt_once() {
    let rule = |within: &str| {
        format!(
            "event Order {{ ts: time, id: int }}  event Payment {{ ts: time, id: int }}
        rule Unpaid {{ match Order -> not Payment  by id  within {within}  emit {{ id }} }}"
        )
    };
    let (shop, time) = (Shop::start(&rule("1h"), &["web"], ""), now());
    shop.send("web", &orders(&[("Order", 1)], time - 4500));
    pause(2500);
    // Its new deadline has passed.
    shop.reload(&rule("1s"));
    shop.folder.lines("out.jsonl", 1);
    shop.reload(&rule("5s"));
    shop.send("web", &orders(&[("Order", 2)], time - 2000));
    assert_eq!(shop.folder.rows("out.jsonl", 2), json!([[1], [2]]));
}

#[test]
fn a_new_rule_is_primed_with_fields_and_matches_that_no_rule_had_read() {
    let (shop, time) = (Shop::start(RULES, &["web"], ""), now());
    let event = |kind: &str, id: i64, time: i64| {
        format!("{{\"type\":\"{kind}\",\"id\":{id},\"ts\":{time},\"by\":\"u{id}\"}}\n")
    };
    shop.send(
        "web",
        &[("Order", 1), ("Payment", 1), ("Login", 1), ("Login", 2)]
            .map(|(kind, id)| event(kind, id, time - 4000))
            .concat(),
    );
    shop.folder.lines("out.jsonl", 1);
    let more = "event Login { ts: time, id: int, `by`: string }  event Refund { ts: time, id: int }
        rule Back { match (Paid and Login as l) -> Refund  by id  within 1h  emit { who: l.`by` } }";
    shop.folder.file("rules.cep", format!("{RULES}{more}"));
    let said = "Generation 2: kept 2 rules; updated `Back`.\n`Back` is new, and is primed from the history.\n\
                Adds `Login`, `Refund`.\n";
    assert_eq!(
        shop.folder.cep("reload --dry-run c.toml").out,
        format!("This is a dry run, which changes nothing.\n{said}")
    );
    assert_eq!(shop.reload(&format!("{RULES}{more}")), said);
    shop.send("web", &(event("Refund", 2, now() - 3000) + &event("Refund", 1, now() - 3000)));
    assert_eq!(shop.agrees(), 2);
}

#[test]
fn a_rule_that_goes_or_gets_another_key_resolves_its_episodes() {
    let shop = Shop::start(&format!("{RULES}{HOT}"), &["web"], "");
    shop.send("web", &orders(&[("Heat", 1); 2], now() - 4000));
    told(&shop, 1);
    shop.reload(&format!("{RULES}{}", HOT.replace("by id", "by id = id + 1")));
    shop.send("web", &orders(&[("Heat", 1)], now() - 4000));
    told(&shop, 3);
    assert_eq!(
        shop.reload(RULES),
        "Generation 3: kept 2 rules; removed `Hot`.\n`Hot` ends, and resolves its open episodes.\nRemoves `Heat`.\n"
    );
    let episode = |id: i64| [false, true].map(|resolved| json!(["Hot", { "id": id, "resolved": resolved }]));
    assert_eq!(told(&shop, 4), json!([episode(1), episode(2)].concat()));
}

#[test]
fn a_removed_sink_delivers_what_it_had_even_after_a_restart() {
    let section = "[sinks.later]\nfile = \"blocked/later.jsonl\"";
    let mut shop = Shop::start(RULES, &["web"], &format!("[sinks.hook]\nwebhook = \"http://{}\"", free_address()));
    shop.folder.file("blocked", "").append("c.toml", section);
    shop.reload(RULES);
    shop.send("web", &orders(&[("Order", 1), ("Payment", 1)], now() - 4000));
    let line = shop.folder.lines("out.jsonl", 1);
    shop.folder.file("c.toml", shop.folder.text("c.toml").replace(section, ""));
    shop.reload(RULES);
    shop.service = None;
    shop.service = Some(shop.folder.serve());
    let sinks = || shop.server().get("/v1/status")["nodes"][0]["sinks"].clone();
    assert_eq!(json!([named(&sinks(), "later")["removed"], named(&sinks(), "later")["waiting"]]), json!([true, 1]));
    std::fs::remove_file(shop.folder.path("blocked")).unwrap();
    std::fs::create_dir(shop.folder.path("blocked")).unwrap();
    shop.folder.holds("blocked/later.jsonl", &line);
    until("it has ended", || Some(()).filter(|()| sinks().as_array().unwrap().len() == 2));
}

#[test]
fn a_service_can_be_configured_in_code_and_gives_typed_matches() {
    use futures::StreamExt;
    let (folder, time) = (crate::folder::Folder::with_rules(""), now());
    let rules = "event Order { ts: time, id: int }  table Vip from \"none.csv\" { id: int, name: string }
        rule Big { match Order(Vip[id].name is not null)  by id  emit { name: Vip[id].name } }";
    let settings = |name: &str| {
        let source = json!({ "http": true, "lateness": "0s", "clock": "event" });
        cep_dist::Settings::new(folder.path("state"))
            .rules("r.cep", rules)
            .table("Vip", [json!({ "id": 7, "name": name })])
            .source("web", source)
    };
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let service = cep_dist::Service::start_with(settings("old")).await.unwrap();
        assert_eq!(service.reload_with(settings("new")).await.unwrap(), cep_dist::Reload::Changed);
        let mut matches = std::pin::pin!(service.typed_matches());
        service.send("web", orders(&[("Order", 1), ("Order", 7)], time)).await.unwrap();
        let found = matches.next().await.unwrap().unwrap();
        assert_eq!((found.key::<Value>().unwrap(), found.fields::<Value>().unwrap()), (json!({ "id": 7 }), json!({ "name": "new" })));
        until("it is delivered", || Some(()).filter(|()| crate::process::Server(service.address().to_string()).get("/v1/status")["nodes"][0]["sinks"][0]["delivered"] == 1));
        service.stop().await.unwrap();
    });
}

const WARM: &str = "event Heat { ts: time, id: int }
rule Warm { match Heat as h  over last 1h  where h.id > 8  clear when h.id < 5  emit { degrees: h.id } }";

#[test]
fn a_late_event_after_an_edit_withdraws_only_what_was_sent() {
    let (shop, time) = (Shop::start(RULES, &["web"], ""), now() - 9000);
    shop.send("web", &orders(&[("Order", 1)], time));
    let alert: Value = serde_json::from_str(&shop.folder.lines("out.jsonl", 1)).unwrap();
    shop.reload(&RULES.replacen("3s", "4s", 1));
    shop.send("web", &orders(&[("Payment", 1)], time + 1000));
    shop.folder.lines("out.jsonl", 3);
    let withdrawn = shop.lines().into_iter().filter(|line| line["rule"] == "cep.withdrawn");
    assert_eq!(Value::from_iter(withdrawn.map(|it| it["fields"]["id"].clone())), json!([alert["id"]]));
    assert_eq!(shop.agrees(), 1);
}

#[test]
fn a_late_event_after_an_edit_of_where_leaves_an_episode_to_be_resolved() {
    let (shop, time) = (Shop::start(WARM, &["web"], ""), now() - 9000);
    shop.send("web", &orders(&[("Heat", 9)], time));
    shop.folder.lines("out.jsonl", 1);
    shop.reload(&WARM.replace("> 8", "> 20"));
    shop.send("web", &orders(&[("Heat", 7)], time + 500));
    shop.send("web", &orders(&[("Heat", 1)], now() - 3000));
    assert_eq!(shop.folder.rows("out.jsonl", 2), json!([[9, false], [1, true]]));
}

#[test]
fn a_sink_for_what_is_new_is_told_that_a_false_episode_has_ended() {
    let rules = "event Heat { ts: time, id: int }
        rule Warm { match Heat as h  over last 1h  where count(h) > 1 and min(h.id) > 8  clear when h.id < 5  emit { n: count(h) } }";
    let shop = Shop::start(rules, &["web"], "[sinks.new]\nfile = \"new.jsonl\"\ncorrections = \"new\"");
    let time = now() - 9000;
    shop.send("web", &orders(&[("Heat", 9); 2], time));
    shop.folder.lines("new.jsonl", 1);
    shop.send("web", &orders(&[("Heat", 7)], time - 500));
    assert_eq!(shop.folder.rows("new.jsonl", 2), json!([[2, false], [2, true]]));
}

#[test]
fn a_source_that_is_renamed_in_an_edit_leaves_its_attempts() {
    let shop = Shop::start(&RULES.replace("3s", "9s"), &["web"], "");
    shop.send("web", &orders(&[("Order", 1), ("Order", 2), ("Payment", 2)], now() - 4500));
    shop.folder.lines("out.jsonl", 1);
    shop.folder.file("c.toml", shop.folder.text("c.toml").replace("sources.web", "sources.shop"));
    shop.reload(&RULES.replace("3s", "10s"));
    assert_eq!(told(&shop, 2), json!([["Paid", { "id": 2 }], ["Unpaid", { "id": 1 }]]));
}

#[test]
fn a_source_that_goes_or_changes_its_format_makes_no_edit_forget() {
    let rules = RULES.replace("3s", "9s");
    for (old, new) in
        [("[sources.bank]\nhttp = true\n", ""), ("[sources.bank]\n", "[sources.bank]\nformat = \"csv\"\n")]
    {
        let (shop, time) = (Shop::start(&rules, &["web", "bank"], ""), now() - 4500);
        shop.send("web", &orders(&[("Order", 1)], time));
        shop.send("bank", &orders(&[("Payment", 1), ("Order", 2)], time + 1));
        shop.folder.lines("out.jsonl", 1);
        shop.folder.file("c.toml", shop.folder.text("c.toml").replace(old, new));
        shop.reload(&rules);
        assert!(shop.reload(&rules.replace("9s", "10s")).contains("less far back than the rule looks"));
        assert_eq!(told(&shop, 2), json!([["Paid", { "id": 1 }], ["Unpaid", { "id": 2 }]]));
    }
}
