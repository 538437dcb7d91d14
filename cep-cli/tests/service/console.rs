//! The console, in a browser.

use serde_json::json;

use crate::browser::{Browser, ENTER, TAB};
use crate::cluster::{Cluster, sink, source};
use crate::folder::Folder;
use crate::hook::Hook;
use crate::intake::config;
use crate::process::{Process, Server, free_address, until};
use crate::workload::{ROOMS, heat, order, second};

const HOSTILE: &str = "<img src=x onerror=\"document.title='run'\">, </td>&amp;";

#[test]
#[ignore = "needs chromedriver"]
fn a_firing_episode_leads_to_its_records_and_its_sinks_and_the_page_outlasts_a_restart() {
    let (folder, hook, address, browser) = (Folder::with_rules(ROOMS), Hook::start(), free_address(), Browser::start());
    let sinks = format!("[sinks.pager]\nwebhook = \"{}\"\n", hook.url);
    folder.file("c.toml", config("").replace("127.0.0.1:0", &address) + &sinks);
    let serve = || Process::listening(&folder, "log", &mut folder.command("serve c.toml"), &address);
    let (process, service) = (serve(), Server(address.clone()));
    browser.open(&format!("http://{address}/"));
    browser.shows("#firing p, #problems p", &["No episode is firing.", "Nothing is wrong."]);

    hook.refuse(Some("Hot"));
    service.send("web", heat(HOSTILE, 0, &[20, 35, 37]));
    browser.shows("#firing tbody tr", &[&format!("firing Hot room {HOSTILE} top 37 * Silence")]);
    browser.shows("#problems tbody tr", &["error Sink pager 1 match was refused, * 400 * s Send again"]);
    assert_eq!(browser.value("[document.title, document.images.length]"), json!(["(2) Now · cep", 0]));
    browser.inspect("now");

    // Rows come before the one that has the selection and the focus.
    browser.tab_to("Silence");
    browser.value("getSelection().selectAllChildren(document.querySelector('#latest bdi'))");
    service.send("web", heat("lab", 3, &[40]));
    browser.shows("#firing tbody tr", &["firing Hot room lab top 40 *", "firing Hot room <img *"]);
    assert_eq!(
        browser.value("[String(getSelection()), document.activeElement.closest('tr').rowIndex]"),
        json!([HOSTILE, 2])
    );

    browser.value("document.querySelectorAll('#firing tbody a')[1].click()");
    browser.shows(
        ".timeline > li > p:first-child",
        &["+0s Heat step 1 as h, at 2023-11-14 22:13:21, record 2 of web", "+1s Heat * record 3 of web", "+1s Match"],
    );
    browser.shows(".record", &Vec::from_iter(heat(HOSTILE, 1, &[35, 37]).lines()));
    browser.shows("#deliveries tbody tr", &["out local delivered", "pager local refused * 400*"]);
    browser.inspect("match");

    drop(process);
    browser.shows("#offline", &["The service does not answer. This is what it said at * UTC. Trying again…"]);
    browser.inspect("offline");
    hook.refuse(None);
    let _process = serve();
    until("the page is back", || {
        Some(()).filter(|()| browser.value("document.getElementById('offline').hidden") == true)
    });
    let story = browser.value("location.href");
    browser.click("Matches");
    browser.fill("text", &format!("ONERROR=\"doc{ENTER}"));
    browser.shows("#found tbody tr", &["2023-11-14 22:13:22 Hot room <img * top 37 firing"]);
    browser.inspect("matches");
    browser.click("Matches");
    assert_eq!(folder.cep("resend c.toml pager").code, 0);
    browser.open(story.as_str().unwrap());
    browser.shows("#deliveries tbody tr", &["out local delivered", "pager local delivered"]);
}

#[test]
#[ignore = "needs chromedriver"]
fn a_rule_is_explained_tried_silenced_and_paused() {
    let (folder, browser) = (Folder::with_rules(ROOMS), Browser::start());
    let service = folder.file("c.toml", config("")).serve();
    let orders = [("Order", 1, 0), ("Order", 2, 1), ("Payment", 2, 8), ("Payment", 1, 13), ("Order", 3, 30)];
    service.send(
        "web",
        orders.map(|(kind, id, at)| order(kind, id, second(at))).concat() + "{\"type\": \"Refund\"}\nno JSON\n",
    );
    browser.open(&format!("http://{}/rules", service.0));
    browser.shows("tbody tr", &["Unpaid 1 * 1 *", "Hot 0 0 0 0 B"]);
    browser.inspect("rules");
    browser.click("Unpaid");
    browser.shows(
        "#text pre, .lanes li, #latest tbody tr",
        &[
            "rule Unpaid { match Order -> not Payment by id *",
            "Order step 1",
            "Payment step 2 (not)",
            "sink out",
            "2023-11-14 22:13:30 Unpaid id 1",
        ],
    );
    browser.shows("figcaption", &["Matches a minute *", "Open keys 1", "Memory * B"]);
    browser.inspect("rule");
    browser.click("Open keys");
    browser.shows("tbody tr", &["id 3 It will match at 2023-11-14T22:14:00Z, unless step 2 (Payment) comes. 2023-11-14 22:13:50 2023-11-14 22:14:00 Why"]);
    browser.inspect("keys");
    browser.click("Why");
    browser.fill("key", &format!("2{ENTER}"));
    browser.shows(
        "#found pre",
        &["Unpaid has no match for id = 2. * `not Payment` forbids the Payment at web:3.", "Unpaid has nothing open."],
    );
    browser.inspect("why");

    browser.click("Edit and try");
    browser.fill("text", "rule Unpaid { match Order -> not Paymnet by id within 5s emit { id } }");
    browser.shows("#diagnostics", &["error: *Paymnet* did you mean `Payment`?"]);
    browser.fill("text", "rule Unpaid { match Order(id > 1) -> not Payment by id within 5s emit { id } }");
    browser.shows("#diagnostics", &["It compiles."]);
    browser.click("Try it");
    browser.shows("#come tbody tr, #go tbody tr", &["2023-11-14 22:13:26 id 2", "2023-11-14 22:13:30 id 1"]);
    service.send("web", heat("lab", 36, &[40]));
    browser.shows("#come tbody tr", &["2023-11-14 22:13:55 id 3", "2023-11-14 22:13:26 id 2"]);
    browser.inspect("trial");
    browser.click("Pause");
    browser.shows("h1", &["Unpaid paused"]);

    browser.click("Records");
    browser.shows(
        "#found tbody tr",
        &["* web rejected * no JSON", "* web ignored no declared event type fits it {\"type\": \"Refund\"}"],
    );
    browser.inspect("records");
    folder.file("rules.cep", "rule Broken {");
    browser.click("Rules");
    browser.click("Reload the files");
    browser.shows("#outcome", &["error: *rules.cep*"]);
    browser.open(&format!("http://{}/", service.0));
    browser.shows(
        "#problems tbody tr",
        &[
            "error Reload failed, and the rules in force are the old ones: * Reload again",
            "warning Source web records have been rejected * Records",
        ],
    );
    browser.tab_to("Silence");
    browser.press(&format!("{ENTER}{TAB}3h{ENTER}"));
    browser.shows("#muted tbody tr", &["Unpaid all keys it is resumed Resume", "Hot room lab * UTC, in * h End now"]);
    browser.inspect("muted");
    browser.click("End now");
    browser.click("Resume");
    folder.file("rules.cep", ROOMS);
    browser.shows("#muted", &[]);
    browser.click("Reload again");
    browser.shows("#problems tbody tr", &["warning Source web *"]);
}

#[test]
#[ignore = "needs nats-server and chromedriver"]
fn any_node_shows_the_network_and_what_a_dead_one_last_said_and_a_change_takes_the_right_token() {
    let mut cluster = Cluster::start(
        ROOMS,
        &[("hub", ""), ("east", "hub"), ("west", "hub")],
        &[source("west", "lateness = \"0s\""), sink("hub", "")].concat(),
    );
    cluster.at("west").send("west", heat("lab", 0, &[35, 36]));
    cluster.top = "tokens = { read.file = \"read\", steer.file = \"steer\" }";
    cluster.folder.file("read", "may-read").file("steer", "may-steer");
    cluster.write_config();
    cluster.site("east").node.take().unwrap().stop();
    cluster.revive("east");
    cluster.await_health("east");
    let (browser, east) = (Browser::start(), cluster.at("east").0.clone());
    browser.open(&format!("http://any:may-read@{east}/"));
    browser.shows("#firing tbody tr, #sources tbody tr", &["firing Hot room lab top 35 * Silence", "up west west 2 *"]);
    browser.click("Hot");
    browser.shows(".record, #deliveries tbody tr", &[heat("lab", 0, &[35]).trim(), "hub hub delivered"]);
    browser.click("Network");
    browser.shows(".node b, .tile:first-child", &["Nodes that answer 3 of 3", "hub", "east", "west"]);
    browser.inspect("network");
    browser.open(&format!("http://{east}/nodes/hub"));
    browser.click("Show all units, with the forces on them");
    browser.shows("#links tbody a", &["east", "west"]);
    browser.inspect("node");

    // The browser has the password, and a page from elsewhere has it post a form.
    let is_paused = || cluster.at("hub").get("/v1/status")["rules"][0]["paused"] == true;
    for target in [&east, &cluster.at("hub").0] {
        browser.open(&format!(
            "data:text/html,<form method=post action=http://{target}/v1/rules/Hot/pause><button>Go</button></form>"
        ));
        browser.click("Go");
        browser.shows("pre", &["{\"error\":\"requests from other sites are refused\"}"]);
    }
    browser.open(&format!("http://{east}/rules/Hot"));
    browser.click("Pause");
    browser.fill("token", &format!("wrong{ENTER}"));
    browser.shows("dialog[open] h2", &["This takes a token that may steer"]);
    assert!(!is_paused());
    browser.fill("token", &format!("may-steer{ENTER}"));
    browser.shows("h1", &["Hot 1 firing paused"]);
    until("the hub has paused it", || is_paused().then_some(()));

    browser.open(&format!("http://{east}/"));
    cluster.site("west").node = None;
    browser.shows("#problems tbody tr", &["error Node west does not answer* s"]);
    browser.shows("#sources tbody tr", &["unknown west west unknown last 2 unknown last *"]);
    browser.inspect("dead-node");
    browser.click("Network");
    browser.shows(".node.down", &["west does not answer up unknown last * ago: from west*"]);
    browser.inspect("dead-network");
}

#[test]
#[ignore = "needs chromedriver"]
fn the_demo_has_live_alerts_and_leaves_nothing_behind() {
    let (folder, address, browser) = (Folder::with_rules(""), free_address(), Browser::start());
    let mut command = folder.file("temporary/other", "").command(&format!("demo --http {address}"));
    let demo = Process::listening(&folder, "log", command.env("TMPDIR", folder.path("temporary")), &address);
    browser.open(&format!("http://{address}/matches?rule=BreakIn&key=berlin&since=1h"));
    browser.shows("#found tbody tr:last-child", &["* BreakIn shop berlin user ana ip 203.0.113.9 tries 4"]);
    demo.stop();
    assert_eq!(std::fs::read_dir(folder.path("temporary")).unwrap().count(), 1);
}

#[test]
#[ignore = "needs chromedriver"]
fn the_page_of_a_simulation_has_the_same_look_and_names_its_faults_and_seed() {
    let (folder, browser) = (Folder::with_rules(ROOMS), Browser::start());
    let nodes = "rules = [\"rules.cep\"]\n[nodes]\nhub = {}\nwest.parent = \"hub\"\n[sources.west]\nnode = \"west\"\nfile = \"heat.jsonl\"\n";
    folder.file("heat.jsonl", heat("lab", 0, &[20; 300])).file("c.toml", nodes);
    assert_eq!(folder.cep("sim c.toml --start hub --faults crashes,partitions --seed 7 --page page.html").code, 0);
    browser.open(&format!("file://{}", folder.path("page.html").display()));
    browser.shows(".banner", &["Faults: crashes, partitions. Seed 7."]);
    browser.inspect("simulation");
}
