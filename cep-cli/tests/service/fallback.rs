//! Going round a dead relay.

use crate::cluster::{Cluster, Wire, sink, source};
use crate::folder::Folder;
use crate::process::until;
use crate::workload::{ORDERS, RULES, expected};

#[test]
#[ignore = "needs nats-server"]
fn sites_go_round_a_dead_relay_and_back_and_no_match_is_lost() {
    let (tree, sites) = ([("hub", ""), ("relay", "hub"), ("east", "relay"), ("west", "relay")], ["east", "west"]);
    let mut cluster = Cluster::start(RULES, &tree, &(source("east", "") + &source("west", "") + &sink("hub", "")));
    sites.iter().for_each(|site| cluster.set_fallback(site, "hub"));
    cluster.cep("reload c.toml");
    for site in sites {
        cluster.site(site).broker = None;
        cluster.revive(site);
    }
    cluster.cep("move c.toml Quiet relay --pin");
    cluster.send(&sites, 0..20);
    cluster.folder.lines("hub.jsonl", 5);
    cluster.set_wire("relay", Wire::Cut);
    cluster.send(&sites, 20..30);
    until("the relay has stored them", || (cluster.status("east")["links"][0]["waiting_bytes"] == 0).then_some(()));
    cluster.wreck("relay");
    cluster.send(&sites, 30..40);
    until("a stand-in has begun", || cluster.folder.path("state/hub/stand-ins/relay").exists().then_some(()));
    cluster.site("hub").node = None;
    cluster.revive("hub");
    until("it is done", || (!cluster.folder.path("state/hub/stand-ins/relay").exists()).then_some(()));
    assert_eq!(sites.map(|site| cluster.status(site)["parent"].clone()), ["hub", "hub"]);
    assert!(cluster.folder.cep("status c.toml").out.contains("relay: is bypassed"));
    assert_eq!(cluster.cep("reload c.toml"), "Nothing has changed.\n");
    cluster.send(&sites, 40..50);

    cluster.set_wire("relay", Wire::Whole);
    cluster.revive("relay");
    until("it is taken back", || cluster.cep("reload c.toml").starts_with("Generation").then_some(()));
    until("they have switched", || sites.iter().all(|it| cluster.status(it)["parent"] == "relay").then_some(()));
    cluster.send(&sites, 50..61);
    cluster.folder.holds("hub.jsonl", &expected(&cluster.folder, &sites, 60));
}

#[test]
fn a_fallback_that_could_not_serve_is_refused_with_its_cause() {
    let folder = Folder::with_rules(ORDERS);
    let nodes = "rules = [\"rules.cep\"]\n[nodes.hub]\nlisten = \"127.0.0.1:1\"\n[nodes.spare]\nparent = \"hub\"\n\
                 [nodes.relay]\nparent = \"hub\"\n[nodes.shop]\nparent = \"relay\"\n";
    for (fallback, more, cause) in [
        ("relay", "", "must be another node than its parent"),
        ("spare", "", "its `fallback` needs `listen"),
        ("hub", &*sink("relay", ""), "its parent can have no source or sink"),
        ("hub", "[nodes.other]\nparent = \"relay\"\n", "the other children of its parent need one too"),
    ] {
        let config = format!("{nodes}fallback = \"{fallback}\"\n{more}{}", source("shop", ""));
        let said = folder.file("c.toml", config).cep("check c.toml").err;
        assert!(said.contains(cause), "{said}");
    }
}
