//! Machines that are replaced, with a new disk or an old copy, and nodes and sources that move.

use std::process::Command;

use serde_json::json;

use crate::cluster::{Cluster, Wire, sink, source};
use crate::folder::Folder;
use crate::intake::config;
use crate::process::{Process, until};
use crate::workload::{ORDERS, RULES, batches, expected, order, second};

const UNPAID: &str = "rule Unpaid { match Order -> not Payment  by id  within 1m  emit { late: id } }\n";
const CHAIN: [(&str, &str); 2] = [("hub", ""), ("shop", "hub")];

impl Cluster {
    /// Kills a node and its broker, and takes away their disk.
    pub fn wreck(&mut self, name: &str) {
        (self.site(name).node, self.site(name).broker) = (None, None);
        std::fs::remove_dir_all(self.folder.path(&format!("state/{name}"))).unwrap();
    }

    /// Starts such a node, which must say what it needs, and gives what `cep replace` prints.
    fn replace(&mut self, name: &str) -> String {
        self.revive(name);
        let asks = |(code, text): &(u16, String)| *code == 503 && text.contains("run `cep replace` here");
        until("it fails its health", || self.at(name).ask("GET", "/healthz", &[], b"").filter(asks));
        let told = self.cep(&format!("replace c.toml {name}"));
        self.await_health(name);
        told
    }

    pub fn send(&self, sites: &[&str], range: std::ops::Range<usize>) {
        sites.iter().for_each(|site| _ = self.at(site).send(site, batches(site, 60)[range.clone()].concat()));
    }
}

fn unpack(folder: &Folder, archive: &str, state: &str) {
    std::fs::create_dir_all(folder.path(state)).unwrap();
    assert!(
        Command::new("tar")
            .arg("-xf")
            .arg(folder.path(archive))
            .arg("-C")
            .arg(folder.path(state))
            .status()
            .unwrap()
            .success()
    );
}

/// Each line once, in the order of its first time.
fn without_repeats(text: &str) -> String {
    let mut seen = std::collections::HashSet::new();
    text.lines().filter(|line| seen.insert(*line)).map(|line| format!("{line}\n")).collect()
}

#[test]
#[ignore = "needs nats-server"]
fn the_root_is_replaced_with_a_new_disk_or_an_old_copy_and_its_matches_keep_their_ids() {
    for has_copy in [false, true] {
        let (tree, sites) = ([("hub", ""), ("east", "hub"), ("west", "hub")], ["east", "west"]);
        let mut cluster = Cluster::start(RULES, &tree, &(source("east", "") + &source("west", "") + &sink("hub", "")));
        cluster.cep("move c.toml Travelled hub --pin");
        cluster.send(&sites, 0..20);
        cluster.folder.lines("hub.jsonl", 5);
        cluster.cep("backup c.toml hub.tar --node hub");
        cluster.send(&sites, 20..35);
        until("the hub has stored them", || {
            sites.iter().all(|it| cluster.status(it)["links"][0]["waiting_bytes"] == 0).then_some(())
        });
        cluster.wreck("hub");
        cluster.send(&sites, 35..50);
        has_copy.then(|| unpack(&cluster.folder, "hub.tar", "state/hub"));
        let told = cluster.replace("hub");
        assert_eq!(told.contains("rebuilt `Guessed`"), !has_copy, "{told}");
        cluster.send(&sites, 50..61);
        let all = expected(&cluster.folder, &sites, 60);
        until("all have come", || {
            Some(()).filter(|()| {
                cluster
                    .folder
                    .text("hub.jsonl")
                    .ends_with(all.lines().last().map(|it| format!("{it}\n")).unwrap().as_str())
            })
        });
        assert_eq!(without_repeats(&cluster.folder.text("hub.jsonl")), all);
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_relay_is_replaced_and_what_it_had_not_passed_on_comes_again_just_once() {
    let (tree, sites) = ([("hub", ""), ("relay", "hub"), ("east", "relay"), ("west", "hub")], ["east", "west"]);
    let mut cluster = Cluster::start(RULES, &tree, &(source("east", "") + &source("west", "") + &sink("hub", "")));
    cluster.cep("move c.toml Quiet relay --pin");
    cluster.send(&sites, 0..20);
    cluster.folder.lines("hub.jsonl", 5);
    cluster.set_wire("relay", Wire::Cut);
    cluster.send(&sites, 20..40);
    until("the relay has stored them", || {
        Some(()).filter(|()| cluster.status("east")["links"][0]["waiting_bytes"] == 0)
    });
    cluster.wreck("relay");
    cluster.set_wire("relay", Wire::Whole);
    assert!(cluster.replace("relay").contains("rebuilt `Quiet`"));
    cluster.send(&sites, 40..61);
    cluster.folder.holds("hub.jsonl", &expected(&cluster.folder, &sites, 60));
}

#[test]
#[ignore = "needs nats-server"]
fn what_a_replaced_site_has_lost_is_named_and_raises_no_false_alert() {
    let rules = ORDERS.to_owned() + UNPAID;
    let pins = "[placement.rules.Paid]\nnode = \"hub\"\n[placement.rules.Unpaid]\nnode = \"hub\"\n";
    let mut cluster = Cluster::start(&rules, &CHAIN, &(source("shop", "") + &sink("hub", "") + pins));
    let refused = cluster.folder.cep("replace c.toml shop");
    assert_eq!(refused.err, "error: no neighbour that `shop` can reach knows of more than its store\n");
    let orders = [("Order", 1, 0), ("Order", 2, 1), ("Order", 3, 2), ("Payment", 3, 3), ("Payment", 1, 10)];
    cluster.at("shop").send("shop", orders.map(|(kind, id, at)| order(kind, id, second(at))).concat());
    cluster.folder.lines("hub.jsonl", 1);
    // The last payment still waits out its lateness, and goes with the disk.
    cluster.wreck("shop");
    assert_eq!(
        cluster.replace("shop"),
        "Generation 2: kept 2 rules.\nLost: corrections to the matches from before the failure\n\
         Lost: what the source `shop` had not sent on, unless it comes again\n"
    );
    let rest = [("Payment", 2, 20), ("Order", 4, 600), ("Payment", 9, 999)];
    cluster.at("shop").send("shop", rest.map(|(kind, id, at)| order(kind, id, second(at))).concat());
    assert_eq!(cluster.folder.rows("hub.jsonl", 3), json!([[3], [2], [4]]));
}

#[test]
#[ignore = "needs nats-server"]
fn a_site_that_was_lost_with_the_root_is_replaced_with_it_and_raises_no_false_alert() {
    let pins = "[placement.rules.Paid]\nnode = \"west\"\n[placement.rules.Unpaid]\nnode = \"west\"\n";
    let (tree, rest) = ([("hub", ""), ("east", "hub"), ("west", "hub")], source("east", "") + &sink("west", "") + pins);
    let mut cluster = Cluster::start(&(ORDERS.to_owned() + UNPAID), &tree, &rest);
    let orders = [("Order", 1, 0), ("Order", 3, 2), ("Payment", 3, 3), ("Payment", 1, 10)];
    cluster.at("east").send("east", orders.map(|(kind, id, at)| order(kind, id, second(at))).concat());
    cluster.folder.lines("west.jsonl", 1);
    cluster.set_wire("west", Wire::Cut);
    ["hub", "east"].into_iter().for_each(|name| cluster.wreck(name));
    // The two take each other for a new network.
    ["hub", "east"].into_iter().for_each(|name| cluster.revive(name));
    cluster.await_health("east");
    cluster.set_wire("west", Wire::Whole);
    let told = cluster.replace("hub");
    assert!(told.contains("Lost: what the source `east` had not sent on"), "{told}");
    cluster.await_health("east");
    cluster.at("east").send("east", order("Order", 4, second(600)) + &order("Payment", 9, second(999)));
    assert_eq!(cluster.folder.rows("west.jsonl", 2), json!([[3], [4]]));
}

#[test]
#[ignore = "needs nats-server"]
fn lines_without_times_are_not_taken_for_new_events_after_a_replacement() {
    let rules = "event Line { n: int }  rule Each { match Line as it  emit { n: it.n } }";
    let file = "[sources.shop]\nnode = \"shop\"\nfile = \"lines.jsonl\"\nlateness = \"0s\"\n";
    let mut cluster = Cluster::start(rules, &CHAIN, &(file.to_owned() + &sink("hub", "")));
    let line = |n: u32| format!("{{\"type\": \"Line\", \"n\": {n}}}\n");
    cluster.folder.file("lines.jsonl", line(1) + &line(2));
    cluster.folder.lines("hub.jsonl", 2);
    cluster.wreck("shop");
    cluster.replace("shop");
    until("it has read the file", || cluster.status("shop")["sources"][0]["lag_seconds"].as_f64());
    cluster.folder.append("lines.jsonl", &line(3));
    assert_eq!(cluster.folder.rows("hub.jsonl", 3), json!([[1], [2], [3]]));
}

#[test]
fn a_process_that_starts_from_a_backup_does_not_report_as_absent_what_came_after_that() {
    let folder = Folder::with_rules(&(ORDERS.to_owned() + UNPAID));
    let service = folder.file("c.toml", config("")).serve();
    service.send("web", order("Order", 1, second(0)) + &order("Payment", 9, second(10)));
    assert_eq!(folder.cep("backup c.toml state.tar").out, "state.tar has the state of local.\n");
    service.send("web", order("Payment", 1, second(11)) + &order("Payment", 9, second(20)));
    folder.lines("out.jsonl", 1);
    service.process.stop();
    std::fs::remove_dir_all(folder.path("state")).unwrap();
    unpack(&folder, "state.tar", "state");
    let service = folder.serve();
    service.send("web", order("Order", 2, second(600)) + &order("Payment", 9, second(999)));
    assert_eq!(folder.rows("out.jsonl", 2), json!([[1], [2]]));
}

#[test]
#[ignore = "needs nats-server"]
fn a_pending_change_is_not_replaced_unasked() {
    let tree = [("hub", ""), ("east", "hub"), ("west", "hub")];
    let mut cluster = Cluster::start(ORDERS, &tree, &(source("east", "") + &sink("hub", "")));
    cluster.site("west").node = None;
    cluster.folder.append("c.toml", &source("west", ""));
    assert_eq!(cluster.folder.cep("reload c.toml --node hub").code, 1);
    cluster.write_config();
    assert_eq!(
        cluster.folder.cep("reload c.toml --node east").err,
        "error: a change from another node is pending, and these files would take its place. Wait for it, or reload with --force\n"
    );
}

#[test]
fn a_backup_of_a_running_process_has_its_attempts_and_its_keys() {
    let folder = Folder::with_rules(ORDERS);
    let service = folder.file("c.toml", config("")).serve();
    service.insist("web", 7, &(order("Order", 1, second(0)) + &order("Order", 2, second(10))));
    assert_eq!(folder.cep("backup c.toml state.tar").code, 0);
    service.process.stop();
    std::fs::remove_dir_all(folder.path("state")).unwrap();
    unpack(&folder, "state.tar", "state");
    let service = folder.serve();
    service.insist("web", 7, &order("Payment", 2, second(11)));
    service.send("web", order("Payment", 1, second(12)) + &order("Order", 9, second(99)));
    assert_eq!(folder.rows("out.jsonl", 1), json!([[1]]));
}

#[test]
#[ignore = "needs nats-server"]
fn a_node_changes_its_parent_and_a_source_its_node_and_both_keep_what_they_have() {
    let tree = [("hub", ""), ("relay", "hub"), ("shop", "relay")];
    let mut cluster = Cluster::start(ORDERS, &tree, &(source("shop", "") + &sink("hub", "")));
    cluster.cep("move c.toml Paid shop --pin");
    cluster.at("shop").insist("shop", 7, &(order("Order", 1, second(0)) + &order("Order", 2, second(10))));
    cluster.set_parent("shop", "hub");
    assert_eq!(cluster.cep("reload c.toml --node hub"), "Generation 2: kept 1 rule.\nChanges `nodes.shop`.\n");
    until("it has switched", || Some(()).filter(|()| cluster.status("shop")["parent"] == "hub"));
    // Its broker finds the new parent's at its next start, and then the relay is not needed.
    cluster.site("shop").broker = None;
    cluster.revive("shop");
    (cluster.site("relay").node, cluster.site("relay").broker) = (None, None);
    cluster.at("shop").send("shop", order("Payment", 1, second(11)) + &order("Order", 3, second(20)));
    assert_eq!(cluster.folder.rows("hub.jsonl", 1), json!([[1]]));

    cluster.revive("relay");
    cluster.rest = source("shop", "").replace("node = \"shop\"", "node = \"hub\"") + &sink("hub", "");
    cluster.write_config();
    assert_eq!(cluster.cep("reload c.toml --node hub"), "Generation 3: kept 1 rule.\nChanges `sources.shop`.\n");
    cluster.at("hub").insist("shop", 7, &order("Payment", 2, second(21)));
    cluster.at("hub").send("shop", order("Payment", 3, second(22)) + &order("Order", 9, second(99)));
    assert_eq!(cluster.folder.rows("hub.jsonl", 2), json!([[1], [3]]));
}

#[test]
#[ignore = "needs nats-server"]
fn stale_files_are_refused_until_they_have_the_changes_made_elsewhere() {
    let mut cluster = Cluster::start(ORDERS, &CHAIN, &(source("shop", "") + &sink("hub", "")));
    // The shop gets files of its own.
    cluster.site("shop").node.take().unwrap().stop();
    let folder = Folder::with_rules(ORDERS);
    ["c.toml", "network.secret"].iter().for_each(|name| _ = folder.file(name, cluster.folder.text(name)));
    std::os::unix::fs::symlink(cluster.folder.path("state"), folder.path("state")).unwrap();
    let _shop = Process::start(&folder, "log", &mut folder.command("serve c.toml --node shop"));
    until("it runs", || cluster.at("shop").ask("GET", "/healthz", &[], b"").filter(|(code, _)| *code == 200));

    let (new, other) = ("rule New { match Order }\n", "rule Other { match Payment }\n");
    cluster.folder.append("rules.cep", new);
    cluster.rest += &source("hub", "");
    cluster.write_config();
    assert!(cluster.cep("reload c.toml --node hub").ends_with("Adds `sources.hub`.\n"));
    until("the change has come", || Some(()).filter(|()| cluster.status("shop")["generation"] == 2));
    let refusal = |undone: &str| {
        format!(
            "error: these files do not build on the version in force, and would undo its {undone}. Copy the files of that version here and reload before you edit them, or reload with --force\n"
        )
    };
    folder.append("rules.cep", other);
    assert_eq!(folder.cep("reload c.toml --node shop").err, refusal("`New`, `sources.hub`"));
    folder.file("c.toml", cluster.folder.text("c.toml")).append("rules.cep", new);
    assert!(folder.cep("reload c.toml --node shop").out.starts_with("Generation 3: kept 2 rules; updated `Other`."));
    assert_eq!(cluster.folder.cep("reload c.toml --node hub").err, refusal("`Other`"));
    cluster.folder.append("rules.cep", &other.replace("Payment", "Order"));
    assert_eq!(cluster.folder.cep("reload c.toml --node hub").err, refusal("`Other`"));
    cluster.folder.file("rules.cep", ORDERS.to_owned() + new);
    assert!(
        cluster.cep("reload c.toml --node hub --force").starts_with("Generation 4: kept 2 rules; removed `Other`.")
    );
}

#[test]
#[ignore = "needs nats-server"]
fn the_root_has_the_metrics_of_all_nodes_and_stays_healthy_without_one() {
    let mut cluster = Cluster::start(ORDERS, &CHAIN, &(source("shop", "") + &sink("hub", "")));
    cluster.at("shop").send("shop", order("Order", 1, second(0)));
    let samples = |cluster: &Cluster, node: &str| {
        let text = cluster.at(node).text("/metrics").1;
        let is_shown = |line: &&str| line.starts_with("cep_node_up") || line.starts_with("cep_source_records");
        Vec::from_iter(text.lines().filter(is_shown).map(String::from))
    };
    let [hub, shop] = ["cep_node_up{node=\"hub\"} 1", "cep_node_up{node=\"shop\"} 1"];
    assert_eq!(samples(&cluster, "hub"), [hub, shop, "cep_source_records_total{source=\"shop\",node=\"shop\"} 1"]);
    assert_eq!(samples(&cluster, "shop"), [shop, "cep_source_records_total{source=\"shop\"} 1"]);
    cluster.site("shop").node = None;
    until("it is missed", || cluster.status("hub")["links"][0]["problem"].is_string().then_some(()));
    assert_eq!(samples(&cluster, "hub"), [hub, "cep_node_up{node=\"shop\"} 0"]);
    assert_eq!(cluster.at("hub").text("/healthz"), (200, "ok\n".into()));
}
