//! Starting a network, what it refuses, and how it settles.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;

use futures::StreamExt;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::cluster::{Cluster, sink, source};
use crate::folder::{Folder, fields_of};
use crate::process::{Process, free_address, named, pause, until};
use crate::tools::check_metrics;
use crate::workload::{ORDERS, RULES, batches, expected, order, second};

fn children(parent: u32) -> Vec<String> {
    std::fs::read_to_string(format!("/proc/{parent}/task/{parent}/children"))
        .unwrap()
        .split_whitespace()
        .map(String::from)
        .collect()
}

#[test]
#[ignore = "needs nats-server and promtool"]
fn up_starts_a_network_in_which_rules_find_their_sources_by_themselves() {
    let (folder, sites) = (Folder::with_rules(RULES), ["east", "west"]);
    let nodes = "[nodes]\nhub = {}\neast = { parent = \"hub\" }\nwest = { parent = \"hub\" }\n[placement]\nheartbeat = \"100ms\"\n";
    let sources =
        sites.map(|site| source(site, &format!("provides = {{ type = \"Seen\", site = \"{site}\" }}"))).concat();
    folder.file("c.toml", format!("rules = [\"rules.cep\"]\n{nodes}{sources}{}", sink("hub", "")));
    let up = Process::start(&folder, "log", &mut folder.command("up c.toml"));
    let server = |node: &str| folder.node(node);
    let (hub, feeds) = (server("hub"), sites.map(|site| (site, server(site), batches(site, 120))));
    for at in 0..=120 {
        feeds.iter().for_each(|(site, server, batches)| server.insist(site, at, &batches[at]));
        pause(50);
    }
    folder.holds("hub.jsonl", &expected(&folder, &sites, 120));
    for site in sites {
        // On a busy machine the forces may need longer than the events do.
        let has_busy = |node: &Value| node["units"].as_array().unwrap().iter().any(|unit| unit["name"] == "Busy");
        let node = until("the rule is at its source", || {
            Some(named(&hub.get("/v1/status")["nodes"], site).clone()).filter(has_busy)
        });
        assert_eq!(named(&node["units"], "Busy")["shards"], 1);
        assert!(node["moves"].as_array().unwrap().iter().any(|moved| moved["reason"] == "pulled"), "{node}");
    }
    assert!(check_metrics(&folder, &hub).contains("cep_link_up{link=\"east\",node=\"hub\"} 1\n"));
    assert_eq!(folder.cep("status c.toml").code, 0);
    assert!(folder.cep("up c.toml").err.ends_with("store.redb is in use by another process\n"));

    let (family, group) = (children(up.0.id()), |pid: &str| {
        std::fs::read_to_string(format!("/proc/{pid}/stat")).ok().map(|stat| stat.split(' ').nth(4).unwrap().to_owned())
    });
    assert_eq!(family.iter().map(|pid| group(pid)).collect::<Vec<_>>(), vec![group("self"); 6]);
    // A node that cannot start again takes no other with it.
    let (config, west) = (
        folder.text("c.toml"),
        family
            .iter()
            .find(|pid| std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap().contains("--node=west")),
    );
    folder.file("c.toml", "typo");
    kill_process(Pid::from_raw(west.unwrap().parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    until("it has failed", || folder.text("log").find("west has ended (exit status: 2), and is started again"));
    folder.file("c.toml", config);
    until("it is back", || Some(()).filter(|()| named(&hub.get("/v1/status")["nodes"], "west")["reachable"] == true));
    up.stop();
    assert!(!folder.text("log").contains("'s broker: "), "{}", folder.text("log"));
    assert!(family.iter().all(|pid| group(pid).is_none()));
}

#[test]
fn up_says_how_to_get_a_server_that_is_missing_or_too_old() {
    let folder = Folder::with_rules(ORDERS);
    folder.file("c.toml", format!("rules = [\"rules.cep\"]\n[nodes.hub]\n{}", source("hub", "")));
    let ran = folder.cep("up c.toml --nats-server ./missing");
    assert!(
        ran.code == 2 && ran.err.contains("get version 2.10.27 or later from https://nats.io/download"),
        "{}",
        ran.err
    );
    assert_eq!(
        folder.cep("serve c.toml").err,
        "error: in c.toml: it has [nodes]: name one with --node, or start them all with `cep up`\n"
    );

    let (listener, address) = {
        let address = free_address();
        (std::net::TcpListener::bind(&address).unwrap(), address)
    };
    let old_server = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        write!(
            stream,
            "INFO {}\r\n",
            json!({ "server_id": "old", "version": "2.9.10", "max_payload": 1 << 20, "auth_required": true })
        )
        .unwrap();
        for _ in BufReader::new(stream.try_clone().unwrap()).lines().map_while(Result::ok).filter(|line| line == "PING")
        {
            _ = stream.write_all(b"PONG\r\n");
        }
    });
    folder
        .file("network.secret", "x".repeat(24))
        .file("c.toml", folder.text("c.toml").replace("[nodes.hub]", &format!("[nodes.hub]\nbroker = \"{address}\"")));
    assert_eq!(
        folder.cep("serve c.toml --node hub").err,
        format!("error: the broker at {address} is version 2.9.10, which is too old: links need 2.10.27 or later\n")
    );
    old_server.join().unwrap();
}

#[test]
#[ignore = "needs nats-server"]
fn brokers_refuse_strangers_and_nodes_refuse_unfit_brokers() {
    let mut cluster = Cluster::start(ORDERS, &[("hub", ""), ("shop", "hub")], &source("shop", ""));
    let greeting = |address: &str| {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(b"CONNECT {}\r\nPING\r\n").unwrap();
        BufReader::new(stream).lines().map_while(Result::ok).take(2).collect::<Vec<_>>()
    };
    assert_eq!(greeting(&cluster.sites["hub"].broker_address)[1], "-ERR 'Authorization Violation'");
    let leaves = greeting(&cluster.sites["hub"].listen);
    assert!(
        ["\"tls_required\":true", "\"tls_verify\":true", "\"auth_required\":true", "\"compression\":\"s2_fast\""]
            .iter()
            .all(|term| leaves[0].contains(term)),
        "{leaves:?}"
    );
    assert!(!leaves.contains(&"PONG".into()));

    (cluster.site("shop").node, cluster.site("shop").broker) = (None, None);
    let (folder, address) = (&cluster.folder, &cluster.sites["shop"].broker_address);
    let written = folder.text("state/shop/broker/nats.conf");
    for (right, wrong, fault) in [
        ("8MB", "1KB", "would lose data: its max_payload is 1024, and must be 131072"),
        ("\nauthorization", "\n#", "lets anyone in"),
        ("password: \"", "password: \"x", "has another secret"),
    ] {
        folder.file("unfit.conf", written.replacen(right, wrong, 1));
        let _broker =
            Process::listening(folder, "unfit.log", Command::new("nats-server").args(["-c", "unfit.conf"]), address);
        assert_eq!(
            folder.cep("serve c.toml --node shop").err,
            format!("error: the broker at {address} {fault}; `cep broker` writes a config for it\n")
        );
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_program_embeds_a_node() {
    let mut cluster = Cluster::start(
        ORDERS,
        &[("hub", ""), ("shop", "hub")],
        &(source("shop", "lateness = \"0s\"") + &sink("shop", "")),
    );
    cluster.cep("move c.toml Paid hub --pin");
    cluster.at("shop").send("shop", order("Order", 7, second(0)));
    cluster.site("shop").node = None;
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let service = cep_dist::Service::start_node(cluster.folder.path("c.toml"), "shop").await.unwrap();
        let (mut matches, batch) =
            (std::pin::pin!(service.matches()), order("Payment", 7, second(1)) + &order("Order", 8, second(2)));
        assert_eq!(service.send_once("shop", "key", batch.clone()).await.unwrap().records, 2);
        assert!(service.send_once("shop", "key", batch).await.unwrap().duplicate);
        assert_eq!(fields_of(&matches.next().await.unwrap().unwrap()), json!([7]));
        service.stop().await.unwrap();
    });
    assert_eq!(cluster.folder.rows("shop.jsonl", 1), json!([[7]]));
}

#[test]
#[ignore = "needs nats-server"]
fn the_children_of_up_end_when_it_is_killed() {
    let folder = Folder::with_rules(RULES);
    folder.file("c.toml", format!("rules = [\"rules.cep\"]\n[nodes.hub]\n{}", source("hub", "")));
    let up = Process::start(&folder, "log", &mut folder.command("up c.toml"));
    folder.node("hub");
    let family = children(up.0.id());
    assert_eq!(family.len(), 2);
    up.signal(Signal::KILL);
    // One that nobody has waited for is still listed, but without its arguments.
    let has_ended = |pid: &String| std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default().is_empty();
    until("they have ended", || Some(()).filter(|()| family.iter().all(has_ended)));
}

#[test]
#[ignore = "needs nats-server"]
fn between_heartbeats_a_link_carries_only_the_watermarks_that_are_waited_for() {
    let folder = Folder::with_rules(&format!("{}  event Noise {{ ts: time }}", crate::shop::RULES));
    let nodes =
        "[nodes]\nhub = {}\nrelay = { parent = \"hub\" }\neast = { parent = \"relay\" }\nwest = { parent = \"hub\" }\n";
    let sources = ["east", "west"].map(|site| source(site, "lateness = \"0s\"")).concat();
    let placement = "[placement]\nheartbeat = \"1h\"\nrules = { Paid.node = \"hub\", Unpaid.node = \"hub\" }\n";
    folder.file("c.toml", format!("rules = [\"rules.cep\"]\n{nodes}{placement}{sources}{}", sink("hub", "")));
    let up = Process::start(&folder, "log", &mut folder.command("up c.toml"));
    let (hub, sites) = (folder.node("hub"), ["east", "west"].map(|site| (site, folder.node(site))));
    let hum = |milliseconds: std::ops::Range<i64>| {
        for at in milliseconds.step_by(100) {
            sites
                .iter()
                .for_each(|(site, server)| server.insist(site, at as usize, &order("Noise", 0, second(0) + at)));
            pause(25);
        }
    };
    let carried = || {
        let links = hub.get("/v1/status")["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|node| node["links"].as_array().unwrap().clone())
            .collect::<Vec<_>>();
        links.iter().map(|link| link["sent_bytes"].as_u64().unwrap()).sum::<u64>()
    };
    hum(0..1000);
    until("the hub has both sites' watermarks", || {
        let links = named(&hub.get("/v1/status")["nodes"], "hub")["links"].clone();
        links.as_array().unwrap().iter().all(|link| link["lag_seconds"].is_number()).then_some(())
    });
    pause(500);
    let before = carried();
    hum(1000..4000);
    assert_eq!(carried(), before);

    // The payment waits for the far site's watermark, and the other order's deadline for both.
    let (at, west) = (second(4), &sites[1].1);
    west.send("west", [order("Order", 1, at), order("Order", 2, at), order("Payment", 1, at + 50)].concat());
    hum(4100..4300);
    assert_eq!(folder.rows("hub.jsonl", 1), json!([[1]]));
    hum(4300..7200);
    assert_eq!(folder.rows("hub.jsonl", 2), json!([[1], [2]]));
    up.stop();
}
