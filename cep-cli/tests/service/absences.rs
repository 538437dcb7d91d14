//! Changes that go on while a site is away.

use serde_json::json;

use crate::cluster::{Cluster, Wire, sink, source};
use crate::process::{now, until};
use crate::workload::{ORDERS, order, second};

const SHOPS: [(&str, &str); 3] = [("hub", ""), ("east", "hub"), ("west", "hub")];
const BIG: &str = "rule Big { match Order(id > 10) as it  emit { it.id } }";

fn await_generation(cluster: &Cluster, node: &str, generation: u64) {
    until("it has caught up", || (cluster.status(node)["generation"] == generation).then_some(()));
}

#[test]
#[ignore = "needs nats-server"]
fn the_others_take_changes_at_once_and_the_site_loses_nothing_through_kills() {
    let live = |name: &str| format!("[sources.{name}]\nnode = \"{name}\"\nhttp = true\n");
    let pins = "[placement.rules.Paid]\nnode = \"hub\"\n";
    let mut cluster = Cluster::start(ORDERS, &SHOPS, &(live("east") + &live("west") + &sink("hub", "") + pins));
    let send = |cluster: &Cluster, site: &str, kind: &str, id: i64| {
        cluster.at(site).insist(site, id as _, &order(kind, id % 100, now()))
    };
    send(&cluster, "east", "Order", 1);
    cluster.set_wire("west", Wire::Blackholed);
    cluster.folder.append("rules.cep", BIG);
    assert_eq!(
        cluster.cep("reload c.toml --node east"),
        "Generation 2: kept 1 rule; updated `Big`.\n`Big` is new, and is primed from the history.\n\
         `west` does not answer, and takes the change when it is back.\n"
    );
    [("west", "Payment", 101), ("west", "Order", 11), ("west", "Order", 21), ("east", "Order", 12)]
        .into_iter()
        .for_each(|(site, kind, id)| send(&cluster, site, kind, id));
    assert_eq!(cluster.folder.rows("hub.jsonl", 1), json!([[12]]));
    assert!(cluster.folder.cep("status c.toml").out.contains("west: runs generation 1, and has yet to catch up"));

    cluster.folder.file("rules.cep", BIG.replace("10", "20") + ORDERS);
    assert!(cluster.cep("reload c.toml").starts_with("Generation 3: kept 1 rule; updated `Big`."));
    for name in ["hub", "west"] {
        cluster.site(name).node = None;
        cluster.revive(name);
        cluster.await_health(name);
    }
    cluster.set_wire("west", Wire::Whole);
    await_generation(&cluster, "west", 4);
    assert_eq!(cluster.folder.rows("hub.jsonl", 3), json!([[12], [1], [21]]));
}

#[test]
#[ignore = "needs nats-server"]
fn a_site_runs_its_own_rules_as_they_were_until_it_is_back_and_undoes_no_change() {
    let rules = ORDERS.to_owned() + BIG;
    let siren = sink("west", "sources = [\"west\"]\nrules = [\"Big\"]");
    let cluster = Cluster::start(&rules, &SHOPS, &(source("west", "lateness = \"0s\"") + &siren));
    let send = |ids: [i64; 2]| cluster.at("west").send("west", ids.map(|id| order("Order", id, second(id))).concat());
    send([11, 12]);
    cluster.folder.lines("west.jsonl", 1);
    cluster.set_wire("west", Wire::Cut);
    cluster.folder.file("rules.cep", rules.replace("10", "20"));
    assert!(cluster.cep("reload c.toml").ends_with("`west` does not answer, and takes the change when it is back.\n"));
    send([13, 14]);
    cluster.folder.file("rules.cep", rules.replace("10", "30"));
    assert_eq!(cluster.folder.cep("reload c.toml --node west").code, 1);
    cluster.set_wire("west", Wire::Whole);
    await_generation(&cluster, "west", 3);
    let lost = &cluster.at("hub").get("/v1/status")["last_change"]["lost"];
    assert_eq!(*lost, json!(["a reload at another node, which did not build on this change"]));
    send([15, 21]);
    send([22, 23]);
    assert_eq!(cluster.folder.rows("west.jsonl", 7), json!([[11], [12], [13], [14], [21], [22], [23]]));
}

#[test]
#[ignore = "needs nats-server"]
fn a_change_of_a_table_that_is_read_in_the_site_waits_for_that() {
    let mut cluster = Cluster::start(ORDERS, &SHOPS, &(source("west", "lateness = \"0s\"") + &sink("hub", "")));
    let listed = "table Bad from \"bad.csv\" { id: int }  rule Hit { match Order(id in Bad) as it  emit { it.id } }";
    cluster.folder.file("bad.csv", "id\n1\n").append("rules.cep", listed);
    cluster.rest += "[placement.rules.Hit]\nnode = \"hub\"\n";
    cluster.write_config();
    cluster.cep("reload c.toml");
    let filter = "Order(id in Bad)";
    let (code, _) =
        cluster.at("hub").post("/v1/moves", &json!({ "unit": filter, "node": "west", "pin": true }).to_string());
    until("it has moved", || (code == 200 && cluster.units("west").contains(&filter.into())).then_some(()));
    cluster.set_wire("west", Wire::Cut);
    cluster.folder.file("bad.csv", "id\n1\n2\n");
    let said = cluster.folder.cep("reload c.toml").out;
    assert!(said.contains("It needs `west`, since `Hit` would need other events from it."), "{said}");
    cluster.set_wire("west", Wire::Whole);
    await_generation(&cluster, "west", 3);
    cluster.at("west").send("west", order("Order", 2, second(2)) + &order("Order", 3, second(3)));
    assert_eq!(cluster.folder.rows("hub.jsonl", 1), json!([[2]]));
}
