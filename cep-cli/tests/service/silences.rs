//! Silencing one key until a time.

use serde_json::{Value, json};

use crate::cluster::{Cluster, sink, source};
use crate::folder::Folder;
use crate::hook::Hook;
use crate::intake::config;
use crate::process::{Server, until};
use crate::workload::{ROOMS, heat, order, second};

/// The key and the state of each match, as the search has them.
fn kept(server: &Server) -> Value {
    let matches = server.get("/v1/matches")["matches"].take();
    matches.as_array().unwrap().iter().map(|it| json!([it["key"], it["firing"], it["withheld"]])).collect()
}

#[test]
fn what_still_fires_when_a_silence_ends_is_delivered_once_even_after_a_crash() {
    let folder = Folder::with_rules(ROOMS);
    let service = folder.file("c.toml", config("")).serve();
    service.send("web", heat("before", 0, &[35]));
    folder.lines("out.jsonl", 1);
    for key in ["Hot --key before", "Hot --key room=brief", "Hot --key lasting", "Unpaid --key 01"] {
        assert_eq!(folder.cep(&format!("silence c.toml {key} --for 1h")).code, 0);
    }
    let rooms = [
        heat("before", 1, &[20, 20]),
        heat("brief", 3, &[35, 20, 20]),
        heat("lasting", 6, &[36]),
        heat("other", 20, &[37]),
    ];
    service.send("web", order("Order", 1, second(1)) + &rooms.concat());
    // An episode that began before the silence ends as ever.
    let told = json!([["before", 35, false], ["before", 20, true], ["other", 37, false]]);
    assert_eq!(folder.rows("out.jsonl", 3), told);
    let room = |room: &str, is_firing: bool, withheld: Option<&str>| json!([{ "room": room }, is_firing, withheld]);
    let silenced = Some("silenced");
    let expected = [
        room("before", false, None),
        room("before", false, None),
        room("brief", false, silenced),
        room("brief", false, silenced),
        room("lasting", true, silenced),
        json!([{ "id": "1" }, false, "silenced"]),
        room("other", true, None),
    ];
    assert_eq!(kept(&service), json!(expected));

    drop(service);
    let service = folder.serve();
    assert_eq!((kept(&service), service.get("/v1/status")["silences"].as_array().unwrap().len()), (json!(expected), 4));
    for key in ["Hot --key brief --for 0s", "Unpaid --key 1 --for 0s", "Hot --key lasting --for 2s"] {
        assert_eq!(folder.cep(&format!("silence c.toml {key}")).code, 0);
    }
    assert_eq!(folder.rows("out.jsonl", 4)[3], json!(["lasting", 36, false]));
    drop(service);
    let service = folder.serve();
    service.send("web", heat("lasting", 21, &[20, 20]));
    assert_eq!(
        folder.rows("out.jsonl", 5).as_array().unwrap()[3..],
        [json!(["lasting", 36, false]), json!(["lasting", 20, true])]
    );
    let kept = service.get("/v1/matches?key=lasting")["matches"][0].take();
    assert!(kept["released"].as_str() > kept["found"].as_str());
    let id = &kept["id"];
    assert_eq!(service.get(&format!("/v1/matches/{}", id.as_str().unwrap()))["deliveries"][0]["state"], "delivered");
}

#[test]
fn late_events_in_a_silence_neither_page_nor_lose_a_page() {
    let (folder, hook) = (Folder::with_rules(ROOMS), Hook::start());
    let service = folder
        .file("c.toml", config("") + &format!("[sinks.pager]\nwebhook = \"{}\"\norder = \"strict\"\n", hook.url))
        .serve();
    let rooms = ["revised", "preceded", "reopened"];
    rooms.iter().for_each(|room| assert_eq!(folder.cep(&format!("silence c.toml Hot --key {room} --for 1h")).code, 0));
    let on_time = [
        heat("reopened", 10, &[35, 20]),
        heat("reopened", 14, &[20]),
        heat("revised", 20, &[35]),
        heat("preceded", 30, &[36]),
    ];
    service.send("web", on_time.concat() + &heat("first", 60, &[37]));
    hook.bodies(1);
    let late = [heat("revised", 5, &[40]), heat("reopened", 12, &[26]), heat("preceded", 1, &[35, 20, 20, 35])];
    service.send("web", late.concat());
    until("they are repaired", || {
        (service.get("/v1/matches?state=withdrawn")["matches"].as_array().unwrap().len() == 3).then_some(())
    });
    service.send("web", heat("second", 61, &[38]));
    hook.bodies(2);
    rooms.iter().for_each(|room| assert_eq!(folder.cep(&format!("silence c.toml Hot --key {room} --for 0s")).code, 0));
    service.send("web", heat("third", 62, &[39]));
    let told = Vec::from_iter(hook.bodies(6).iter().map(|it| json!([it["fields"]["room"], it["fields"]["resolved"]])));
    assert_eq!(told, ["first", "second", "revised", "preceded", "reopened", "third"].map(|it| json!([it, false])));
    let sent_id = hook.bodies(6)[4]["id"].as_str().unwrap().to_owned();
    assert_eq!(service.get(&format!("/v1/matches/{sent_id}"))["key"], json!({ "room": "reopened" }));
}

#[test]
#[ignore = "needs nats-server"]
fn a_sink_that_moves_leaves_no_episode_page_or_match_behind() {
    let ends = |node| {
        source("west", "lateness = \"0s\"") + &format!("[sinks.out]\nnode = \"{node}\"\nfile = \"{node}.jsonl\"\n")
    };
    let mut cluster = Cluster::start(ROOMS, &[("hub", ""), ("west", "hub")], &ends("west"));
    cluster.cep("silence c.toml --node west Hot --key lab --for 1h");
    cluster.at("west").send("west", heat("lab", 0, &[35]) + &heat("hall", 1, &[36, 36]));
    cluster.folder.lines("west.jsonl", 1);
    cluster.rest = ends("hub");
    cluster.write_config();
    cluster.cep("reload c.toml --node hub");
    assert_eq!(cluster.folder.rows("west.jsonl", 2), json!([["hall", 36, false], ["lab", 35, false]]));
    let firing = Value::from_iter(
        cluster.at("hub").get("/v1/status")["firing"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| json!([it["key"]["room"], it["node"]])),
    );
    assert_eq!(firing, json!([["hall", "hub"], ["lab", "hub"]]));
    assert_eq!(
        kept(cluster.at("hub")),
        json!([[{ "room": "lab" }, true, "silenced"], [{ "room": "hall" }, true, null]])
    );
}

#[test]
fn a_silence_goes_by_the_names_of_the_parts_of_its_key() {
    let rules =
        |key| ROOMS.replace("by room ", &format!("by {key} ")).replace("room: string", "room: string, floor: int");
    let folder = Folder::with_rules(&rules("room, floor"));
    let service = folder.file("c.toml", config("")).serve();
    let heat = |room, second, floor| heat(room, second, &[35]).replace('}', &format!(",\"floor\":{floor}}}"));
    let said = folder.cep("silence c.toml Hot --key lab --key 1 --until 2200-01-01").out;
    assert_eq!(said, "Hot room=lab floor=1 is silenced until 2200-01-01T00:00:00Z.\n");
    service.send("web", heat("lab", 0, 1) + &heat("hall", 1, 1));
    folder.lines("out.jsonl", 1);
    folder.file("rules.cep", rules("floor, room")).cep("reload c.toml");
    assert_eq!(service.get("/v1/status")["silences"][0]["key"], json!({ "floor": "1", "room": "lab" }));
    service.send("web", heat("lab", 2, 1) + &heat("lab", 3, 2));
    assert_eq!(folder.rows("out.jsonl", 3), json!([["hall", 35, false], ["hall", 35, true], ["lab", 35, false]]));
    assert_eq!(service.get("/v1/matches?key=hall")["matches"][1]["key"], json!({ "room": "hall", "floor": "1" }));
}

#[test]
fn a_silence_needs_a_whole_key_and_a_time_that_is_to_come() {
    let folder = Folder::with_rules(ROOMS);
    let _service = folder.file("c.toml", config("")).serve();
    let refusals = [
        "Hot --for 1h",
        "Hot --key lab --until 2020-01-01",
        "Hot --key lab --for soon",
        "Hto --key lab --for 1h",
        "Unpaid --key one --for 1h",
        "Hot --key rom=lab --for 1h",
    ];
    assert_eq!(
        refusals.map(|it| folder.cep(&format!("silence c.toml {it}")).err),
        [
            "error: give a value for each part of the key, which is `room`\n",
            "error: that time has passed, and the key has no silence to end\n",
            "error: until: \"soon\" is neither a duration like 10m nor a time like 2025-01-31T12:00:00Z\n",
            "error: there is no rule `Hto`; did you mean `Hot`?\n",
            "error: `id` is of type int, and \"one\" is not\n",
            "error: the key has no part `rom`; did you mean `room`?\n",
        ]
    );
}

#[test]
#[ignore = "needs nats-server"]
fn a_silence_at_any_node_holds_for_all_sinks_whose_matches_are_listed_once() {
    let ends = [source("west", "lateness = \"0s\""), sink("hub", ""), sink("west", "")].concat();
    let mut cluster = Cluster::start(ROOMS, &[("hub", ""), ("west", "hub")], &ends);
    cluster.cep("silence c.toml --node west Hot --key lab --for 1h");
    until("the hub has it", || cluster.at("hub").get("/v1/status")["silences"].get(0).map(drop));
    cluster.at("west").send("west", heat("lab", 0, &[35]) + &heat("hall", 1, &[36, 36]));
    for sink in ["hub.jsonl", "west.jsonl"] {
        assert_eq!(cluster.folder.rows(sink, 1), json!([["hall", 36, false]]));
    }
    let expected = json!([[{ "room": "lab" }, true, "silenced"], [{ "room": "hall" }, true, null]]);
    assert_eq!([kept(cluster.at("hub")), kept(cluster.at("west"))], [expected.clone(), expected.clone()]);
    assert_eq!(cluster.at("west").get("/v1/status")["rules"][0]["firing"], 2);
    cluster.cep("silence c.toml --node hub Hot --key lab --for 0s");
    for sink in ["hub.jsonl", "west.jsonl"] {
        assert_eq!(cluster.folder.rows(sink, 2)[1], json!(["lab", 35, false]));
    }
    cluster.site("hub").node = None;
    until("the site lists its own", || (kept(cluster.at("west")) == expected).then_some(()));
    assert_eq!(cluster.at("west").get("/v1/matches")["silent"], json!(["hub"]));
}
