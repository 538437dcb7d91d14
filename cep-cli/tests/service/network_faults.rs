//! The promise, on real brokers and through real faults.

use std::sync::mpsc;
use std::thread;

use serde_json::{Value, json};

use crate::cluster::{Cluster, Wire, sink, source};
use crate::live_time::UNPAID;
use crate::process::{is_long, named, pause, until};
use crate::workload::{MOVABLE, RULES, batches, expected, order, second};

const TREE: [(&str, &str); 7] = [
    ("hub", ""),
    ("north", "hub"),
    ("south", "hub"),
    ("kiel", "north"),
    ("bremen", "north"),
    ("ulm", "south"),
    ("audit", "south"),
];
const SITES: [&str; 4] = ["kiel", "bremen", "ulm", "audit"];
/// The seconds of events between two moves.
const STRETCH: usize = 4;

#[test]
#[ignore = "needs nats-server"]
fn seven_nodes_give_the_bytes_of_a_run_through_moves_changes_kills_and_cuts() {
    // One seed takes long enough, so of a range it takes the first.
    let first = |seeds: String| seeds.split("..").next().unwrap().parse().unwrap();
    let (moves, seed) = (if is_long() { 100 } else { 20 }, std::env::var("CEP_SEEDS").map_or(1, first));
    let provides = |site| {
        if site == "audit" {
            "provides = { type = \"Audit\" }".into()
        } else {
            format!("provides = {{ type = \"Seen\", site = \"{site}\" }}")
        }
    };
    let rest = SITES.map(|site| source(site, &provides(site))).concat() + &sink("hub", "") + &sink("ulm", "");
    let (mut cluster, rng, seconds) =
        (Cluster::start(RULES, &TREE, &rest), &mut fastrand::Rng::with_seed(seed), (moves * STRETCH) as i64);
    thread::scope(|scope| {
        let feeders = SITES.map(|site| {
            let ((permit, permits), server) = (mpsc::channel::<()>(), cluster.at(site).clone());
            scope.spawn(move || {
                for (key, batch) in batches(site, seconds).iter().enumerate() {
                    _ = (key % STRETCH == 0).then(|| permits.recv());
                    server.insist(site, key, batch);
                    pause(20);
                }
            });
            permit
        });
        let mut homes = ["hub"; MOVABLE.len()];
        for turn in 0..moves {
            let (rule, mut any_node) = (rng.usize(..MOVABLE.len()), || TREE[rng.usize(..TREE.len())].0);
            let (to, asked) =
                (std::iter::repeat_with(&mut any_node).find(|node| *node != homes[rule]).unwrap(), any_node());
            let victim = [homes[rule], to, any_node()][turn % 3];
            feeders.iter().for_each(|permit| permit.send(()).unwrap());
            let order = json!({ "unit": MOVABLE[rule], "node": to, "pin": true }).to_string();
            until("the order is taken", || {
                cluster.at(asked).ask("POST", "/v1/moves", &[], order.as_bytes()).filter(|(code, _)| *code == 200)
            });
            // A hand-over takes some tens of milliseconds for each link.
            pause(rng.u64(0..60));
            match turn % 7 {
                0 | 3 => cluster.site(victim).node = None,
                1 => cluster.site(victim).broker = None,
                2 => cluster.set_wire(victim, Wire::Cut),
                4 => cluster.set_wire(victim, Wire::Blackholed),
                5 => (cluster.site(victim).node, cluster.site(victim).broker) = (None, None),
                _ => {
                    // A change that leaves every rule as it is, with a crash in the midst of it.
                    cluster.folder.append("rules.cep", "# again\n");
                    cluster.site(asked).node.as_ref().unwrap().signal(rustix::process::Signal::HUP);
                    pause(rng.u64(100..400));
                    cluster.site(victim).node.take_if(|_| victim != asked);
                }
            }
            pause(rng.u64(0..600));
            cluster.set_wire(victim, Wire::Whole);
            cluster.revive(victim);
            cluster.await_health(victim);
            let is_right = |node: &Value| {
                node["reachable"] == true
                    && node["units"].as_array().unwrap().iter().any(|unit| unit["name"] == MOVABLE[rule])
                        == (node["name"] == to)
            };
            until(&format!("{} is on {to}", MOVABLE[rule]), || {
                cluster.at("hub").get("/v1/status")["nodes"].as_array().unwrap().iter().all(is_right).then_some(())
            });
            homes[rule] = to;
        }
    });
    let expected = expected(&cluster.folder, &SITES, seconds);
    cluster.folder.holds("hub.jsonl", &expected);
    cluster.folder.holds("ulm.jsonl", &expected);
    let status = cluster.at("hub").get("/v1/status");
    let made: u64 = status["nodes"].as_array().unwrap().iter().map(|node| node["moves_made"].as_u64().unwrap()).sum();
    println!(
        "{moves} orders, {made} hand-overs, {} generations, {} matches",
        status["last_change"]["generation"],
        expected.lines().count()
    );
    assert!(made >= moves as u64 && status["last_change"]["generation"] == 1 + moves / 7, "{status}");
}

const LOCAL: &str = "rule Big { match Payment(id > 100) as p  by source  emit { p.id } }";

fn shop_and_bank(more: &str) -> Cluster {
    let rest = source("hub", "lateness = \"0s\"")
        + &source("bank", &format!("lateness = \"0s\"\n{more}"))
        + &sink("hub", "")
        + &sink("bank", "sources = [\"bank\"]");
    Cluster::start(
        &format!("{UNPAID}{LOCAL}"),
        &[("hub", ""), ("bank", "hub")],
        &(rest + "[placement.rules.Unpaid]\nnode = \"hub\""),
    )
}

#[test]
#[ignore = "needs nats-server"]
fn a_move_leaves_at_a_site_what_its_own_sink_needs() {
    let told = shop_and_bank("").cep("move c.toml Big hub");
    assert_eq!(told, "`Big` is on hub, but for what the config keeps on `bank`.\n");
}

#[test]
#[ignore = "needs nats-server"]
fn a_site_that_is_cut_off_goes_on_and_is_waited_for() {
    let mut cluster = shop_and_bank("");
    cluster.set_wire("bank", Wire::Cut);
    pause(200);
    cluster.at("hub").send(
        "hub",
        [order("Order", 101, second(0)), order("Order", 2, second(0)), order("Order", 3, second(60))].concat(),
    );
    cluster.at("bank").send("bank", order("Payment", 101, second(0) + 500) + &order("Payment", 4, second(60)));
    assert_eq!(cluster.folder.rows("bank.jsonl", 1), json!([[101]]));
    let status = cluster.at("hub").get("/v1/status");
    assert_eq!(
        json!([named(&status["rules"], "Unpaid")["waits_for"], named(&status["nodes"], "bank")["reachable"]]),
        json!([["bank"], false])
    );
    cluster.site("bank").node.take().unwrap().stop();
    cluster.revive("bank");
    assert_eq!(cluster.folder.text("hub.jsonl"), "");
    cluster.set_wire("bank", Wire::Whole);
    assert_eq!(cluster.folder.rows("hub.jsonl", 2), json!([[101], [2]]));
    assert!(!cluster.folder.text("hub.jsonl").contains("without"));
}

#[test]
#[ignore = "needs nats-server"]
fn after_its_patience_a_silent_source_is_named_in_the_matches() {
    let cluster = shop_and_bank("patience = \"1s\"");
    cluster.set_wire("bank", Wire::Blackholed);
    cluster.at("hub").send("hub", order("Order", 101, second(0)) + &order("Order", 3, second(60)));
    cluster.at("bank").send("bank", order("Payment", 101, second(0) + 500));
    cluster.folder.lines("hub.jsonl", 1);
    cluster.set_wire("bank", Wire::Cut);
    pause(200);
    cluster.set_wire("bank", Wire::Whole);
    until("the link is back", || Some(()).filter(|()| cluster.status("bank")["links"][0]["waiting_bytes"] == 0));
    // Time moves on. What the site found alone is whole, and still comes.
    cluster.at("hub").send("hub", order("Payment", 3, second(60) + 500));
    cluster.at("bank").send("bank", order("Payment", 4, second(61)));
    let mut found = cluster
        .folder
        .lines("hub.jsonl", 3)
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .map(|it: Value| json!([it["rule"], it["fields"]["id"].as_i64(), it["without"]]))
        .collect::<Vec<_>>();
    found[1..].sort_by_key(Value::to_string);
    assert_eq!(json!(found), json!([["Unpaid", 101, ["bank"]], ["Big", 101, null], ["cep.withdrawn", null, null]]));
}

#[test]
#[ignore = "needs nats-server"]
fn a_node_that_is_gone_is_retired_and_what_it_held_is_named() {
    let mut cluster = shop_and_bank("");
    assert!(cluster.folder.cep("retire c.toml bank").err.contains("`bank` is running"));
    cluster.site("bank").node = None;
    cluster.at("hub").send("hub", order("Order", 1, second(0)) + &order("Order", 2, second(60)));
    let lost = "Lost: the state of `Big` for \"bank\", as far as the history does not have its events\nLost: what the sink `bank` had not delivered\nLost: what the source `bank` had not sent on\n";
    assert_eq!(cluster.cep("retire c.toml bank"), format!("Generation 2: kept 2 rules.\n{lost}"));
    assert_eq!(cluster.folder.rows("hub.jsonl", 1), json!([[1]]));
    assert_eq!(cluster.cep("reload c.toml"), "Nothing has changed.\n");

    // Under its old name, a new node joins once the config has been without it.
    let whole = cluster.folder.text("c.toml");
    let (bank, rest) = (
        cluster.sites.remove("bank").unwrap(),
        std::mem::replace(&mut cluster.rest, source("hub", "lateness = \"0s\"") + &sink("hub", "")),
    );
    cluster.write_config();
    cluster.cep("reload c.toml");
    (_, cluster.rest) = (cluster.sites.insert("bank", bank), rest);
    std::fs::remove_file(cluster.folder.file("c.toml", whole).path("state/bank/store.redb")).unwrap();
    cluster.revive("bank");
    cluster.cep("reload c.toml --node hub");
    cluster.at("bank").insist("bank", 0, &(order("Payment", 200, second(61)) + &order("Payment", 1, second(99))));
    cluster.at("hub").send("hub", order("Order", 3, second(99)));
    assert_eq!(cluster.folder.rows("hub.jsonl", 3), json!([[1], [2], [200]]));
}
