//! Rules, nodes and sources that change while a network runs.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::changes::change_between_a_payment_and_its_order;
use crate::cluster::{Cluster, Wire, sink, source};
use crate::folder::Folder;
use crate::process::{Process, free_address, named, pause, until};
use crate::workload::{ORDERS, RULES, batches, expected, order, second};

const CHAIN: [(&str, &str); 2] = [("hub", ""), ("shop", "hub")];

#[test]
#[ignore = "needs nats-server"]
fn a_change_at_any_node_reaches_all_even_if_one_is_cut_off_for_a_while() {
    let cluster = Cluster::start(ORDERS, &CHAIN, &(source("shop", "") + &sink("hub", "")));
    // The second order still waits out the lateness when the rules change.
    cluster.at("shop").send("shop", order("Order", 1, second(0)) + &order("Order", 2, second(10)));
    let new = "rule New { match Order as o -> Payment  by id  within 1h  emit { id, o.note } }";
    cluster.folder.file("rules.cep", format!("{new}{}", ORDERS.replace("Order { ts", "Order { note: string, ts")));
    cluster.set_wire("shop", Wire::Cut);
    pause(200);
    let (code, answer) = cluster.at("hub").post("/v1/reload", "");
    assert_eq!((code, &answer["absent"], &answer["changes"]), (200, &json!(["shop"]), &json!(["Order"])));
    cluster.set_wire("shop", Wire::Whole);
    until("the change has come", || Some(()).filter(|()| cluster.status("shop")["generation"] == 3));
    let third = json!({ "type": "Order", "ts": second(11), "id": 3, "note": "n" });
    cluster.at("shop").send(
        "shop",
        format!(
            "{third}\n{}{}",
            [1, 2, 3].map(|id| order("Payment", id, second(12))).concat(),
            order("Order", 9, second(99))
        ),
    );
    assert_eq!(cluster.folder.rows("hub.jsonl", 6), json!([[1, null], [1], [2, null], [2], [3, "n"], [3]]));

    cluster.folder.file("rules.cep", ORDERS);
    assert_eq!(
        cluster.cep("reload c.toml --node shop"),
        "Generation 4: kept 1 rule; removed `New`.\n`New` ends, and resolves its open episodes.\nChanges `Order`.\n"
    );
    cluster.cep("pause c.toml Paid --node shop");
    until("the pause has come", || {
        Some(()).filter(|()| cluster.at("hub").get("/v1/status")["rules"][0]["paused"] == true)
    });
}

#[test]
#[ignore = "needs nats-server"]
fn a_changed_rule_does_not_report_as_absent_what_came_before_it() {
    let (tree, rules) =
        ([("hub", ""), ("web", "hub"), ("bank", "hub")], ORDERS.replace("-> Payment", "-> not Payment"));
    let cluster = Cluster::start(&rules, &tree, &(source("web", "") + &source("bank", "") + &sink("hub", "")));
    change_between_a_payment_and_its_order(&cluster.folder, cluster.at("web"), cluster.at("bank"));
    assert_eq!(cluster.folder.rows("hub.jsonl", 1), json!([[2]]));
}

#[test]
#[ignore = "needs nats-server"]
fn an_event_that_one_change_releases_outlasts_the_next() {
    let mut cluster = Cluster::start(ORDERS, &CHAIN, &(source("shop", "") + &sink("hub", "")));
    cluster.at("shop").send("shop", order("Order", 1, second(0)));
    // So it is the first that its filter gets after the change, and is dated just at the clock.
    cluster.rest = source("shop", "lateness = \"0s\"") + &sink("hub", "");
    cluster.write_config();
    cluster.cep("reload c.toml");
    cluster.folder.append("rules.cep", "# again\n");
    assert_eq!(cluster.cep("reload c.toml"), "Generation 3: kept 1 rule.\n");
    let rest = [("Payment", 1, 1), ("Order", 2, 2), ("Payment", 2, 3), ("Order", 9, 99)];
    cluster.at("shop").send("shop", rest.map(|(kind, id, at)| order(kind, id, second(at))).concat());
    assert_eq!(cluster.folder.rows("hub.jsonl", 1)[0], json!([1]));
}

#[test]
#[ignore = "needs nats-server"]
fn nodes_and_sources_join_and_leave_and_take_no_state_with_them() {
    let mut cluster = Cluster::start(ORDERS, &CHAIN, &(source("shop", "") + &sink("hub", "")));
    assert_eq!(cluster.cep("move c.toml Paid shop --pin"), "`Paid` is on shop.\n");
    cluster.at("shop").send("shop", order("Order", 1, second(0)) + &order("Order", 2, second(10)));
    cluster.add("bank", "hub");
    cluster.rest += &source("bank", "");
    cluster.write_config();
    cluster.revive("bank");
    assert_eq!(
        cluster.cep("reload c.toml --node hub"),
        "Generation 2: kept 1 rule.\nAdds `nodes.bank`, `sources.bank`.\n"
    );
    cluster.await_health("bank");

    let shop = cluster.sites.remove("shop").unwrap();
    cluster.rest = source("bank", "") + &sink("hub", "");
    cluster.write_config();
    assert_eq!(
        cluster.cep("reload c.toml --node bank"),
        "Generation 3: kept 1 rule.\nRemoves `nodes.shop`, `sources.shop`.\n"
    );
    until("it has left", || shop.server.text("/healthz").1.find("this node has left the network"));
    shop.node.unwrap().stop();
    cluster.at("bank").send(
        "bank",
        [order("Payment", 1, second(20)), order("Payment", 2, second(21)), order("Payment", 3, second(99))].concat(),
    );
    assert_eq!(cluster.folder.rows("hub.jsonl", 2), json!([[1], [2]]));
}

#[test]
#[ignore = "needs nats-server"]
fn a_node_is_emptied_and_a_rule_s_keys_are_spread() {
    let tree = [("hub", ""), ("east", "hub"), ("west", "hub")];
    let rest = source("east", "")
        + &source("west", "")
        + &sink("hub", "")
        + "[placement.rules.Travelled]\nspread = [\"east\", \"west\", \"hub\"]";
    let cluster = Cluster::start(RULES, &tree, &rest);
    let [east, west] = ["east", "west"].map(|site| batches(site, 60));
    let send = |range: std::ops::Range<usize>| {
        _ = (
            cluster.at("east").send("east", east[range.clone()].concat()),
            cluster.at("west").send("west", west[range].concat()),
        )
    };
    send(0..30);
    until("each node holds some keys", || {
        tree.iter()
            .all(|(node, _)| named(&cluster.status(node)["units"], "Travelled")["state_bytes"] != 0)
            .then_some(())
    });
    assert_eq!(cluster.folder.cep("move c.toml Travelled hub").code, 2);
    assert_eq!(cluster.cep("move c.toml --empty hub"), "hub is empty, but for what is pinned there: `Travelled`.\n");
    send(30..61);
    cluster.folder.holds("hub.jsonl", &expected(&cluster.folder, &["east", "west"], 60));
    assert_eq!(cluster.units("hub"), ["Travelled"]);
}

#[test]
#[ignore = "needs nats-server"]
fn a_change_reaches_and_leaves_nodes_whose_backlog_is_full() {
    for (full, asked) in [("shop", "hub"), ("hub", "shop")] {
        let dead = format!("[sinks.{full}]\nnode = \"{full}\"\nwebhook = \"http://{}\"\n", free_address());
        let mut cluster = Cluster::start(ORDERS, &CHAIN, &(source("shop", "") + &dead));
        cluster.top = "max_backlog = \"20kB\"";
        cluster.write_config();
        cluster.cep("reload c.toml");
        let paid: String =
            (0..500).map(|id| order("Order", id, second(0)) + &order("Payment", id, second(1))).collect();
        cluster.at("shop").insist("shop", 0, &(paid + &order("Order", 0, second(99))));
        until("it is full", || Some(()).filter(|()| cluster.status(full)["sinks"][0]["waiting"] == 500));
        cluster.rest = source("shop", "") + &sink(full, "");
        cluster.write_config();
        assert_eq!(
            cluster.cep(&format!("reload c.toml --node {asked}")),
            format!("Generation 3: kept 1 rule.\nChanges `sinks.{full}`.\n")
        );
        assert_eq!(
            cluster.folder.rows(&format!("{full}.jsonl"), 500),
            (0..500).map(|id| json!([id])).collect::<Value>()
        );
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_node_starts_with_a_source_that_cannot_open_so_that_a_change_can_mend_it() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let syslog = format!("[sources.log]\nnode = \"hub\"\nsyslog = \"{}\"\n", taken.local_addr().unwrap());
    let mut cluster = Cluster::start(ORDERS, &CHAIN, &(source("shop", "") + &syslog));
    assert!(cluster.status("hub")["sources"][0]["problem"].as_str().unwrap().contains("in use"));
    (cluster.site("hub").node, cluster.rest) = (None, source("shop", ""));
    cluster.write_config();
    cluster.revive("hub");
    until("the change has come", || Some(()).filter(|()| cluster.status("shop")["generation"] == 2));
}

#[test]
#[ignore = "needs nats-server"]
fn retiring_a_node_lets_the_change_through_that_waited_for_it() {
    let mut cluster = Cluster::start(ORDERS, &CHAIN, &(source("hub", "") + &source("shop", "")));
    cluster.site("shop").node = None;
    cluster.folder.append("rules.cep", "rule New { match Order }");
    (_, cluster.rest) = (cluster.sites.remove("shop"), source("hub", ""));
    cluster.write_config();
    let (code, answer) = cluster.at("hub").post("/v1/reload", "");
    let why = "It needs `shop`, since the change concerns its nodes, sources, sinks or heartbeat.";
    assert_eq!((code, &answer["waits_for"], &answer["obstacles"]), (202, &json!(["shop"]), &json!([why])));
    let told = "Generation 2: kept 1 rule; updated `New`.\n`New` is new, and is primed from the history.\n\
                Lost: what the source `shop` had not sent on\n";
    assert_eq!(cluster.cep("retire c.toml shop"), told);
}

#[test]
#[ignore = "needs nats-server"]
fn a_machine_that_has_only_the_secret_joins_with_one_command() {
    let cluster = Cluster::start(ORDERS, &[("hub", "")], &sink("hub", ""));
    let (shop, listen) = (Folder::with_rules(""), &cluster.sites["hub"].listen);
    let refusal = |node: &str| shop.cep(&format!("join {listen} {node}")).err;
    assert!(refusal("shop").contains("network.secret"));
    shop.file("network.secret", cluster.folder.text("network.secret"));
    assert!(refusal("shop").starts_with("error: the network has no node `shop`"));
    assert_eq!(refusal("hub"), "error: `hub` is running on another machine\n");

    cluster
        .folder
        .append("c.toml", &format!("[nodes.shop]\nparent = \"hub\"\n{}", source("shop", "lateness = \"0s\"")));
    cluster.cep("reload c.toml");
    let joined = Process::start(&shop, "log", &mut shop.command(&format!("join {listen} shop")));
    shop.node("shop").insist("shop", 1, &(order("Order", 7, second(1)) + &order("Payment", 7, second(2))));
    shop.node("shop").insist("shop", 2, &order("Order", 8, second(3)));
    assert_eq!(cluster.folder.rows("hub.jsonl", 1), json!([[7]]));
    assert_eq!(shop.text("cep.toml"), cluster.folder.text("c.toml"));
    joined.stop();
}
