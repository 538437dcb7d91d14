//! Subscribers at a process, and at the nodes of a network.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Stdio;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use serde_json::{Value, json};

use crate::cluster::{Cluster, Wire, sink, source};
use crate::folder::{Folder, fields_of};
use crate::intake::config;
use crate::process::{Process, Server, now, until};
use crate::workload::{ORDERS, order, second};

const SHOPS: [(&str, &str); 4] = [("hub", ""), ("relay", "hub"), ("east", "relay"), ("west", "relay")];
const PATIENCE: Duration = Duration::from_secs(120);
const UNPAID: &str = "rule Unpaid { match Order -> not Payment  by id  within 10s  emit { id } }";

/// The lines of an answer that goes on. It is asked for in HTTP/1.0, which has no chunks.
struct Reader(std::io::Lines<BufReader<TcpStream>>);

impl Reader {
    fn ask(server: &Server, head: &str, body: &str) -> Reader {
        let mut stream = TcpStream::connect(&server.0).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(stream, "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        Reader(BufReader::new(stream).lines())
    }

    /// Waits until it has begun.
    fn begun(mut self) -> Reader {
        let head = Vec::from_iter(self.0.by_ref().map(Result::unwrap).take_while(|line| !line.is_empty()));
        assert_eq!(head[0], "HTTP/1.0 200 OK", "{:?}", self.0.next());
        self
    }

    fn subscribe(server: &Server, query: &str, text: &str) -> Reader {
        Reader::ask(server, &format!("POST /v1/subscribe?{query} HTTP/1.0"), text).begun()
    }

    /// The next that are not empty. Signs of life pile up while a test does other things, so only time ends the wait.
    fn lines(&mut self, count: usize) -> Vec<String> {
        let began = Instant::now();
        let in_time = self.0.by_ref().map(Result::unwrap).take_while(|_| began.elapsed() < PATIENCE);
        in_time.filter(|line| !line.is_empty()).take(count).collect()
    }

    fn ids(&mut self, count: usize) -> Vec<i64> {
        // On a crowded machine, a source may stand still for long enough to be named.
        let lines = std::iter::from_fn(|| self.lines(1).pop()).filter(|line| !line.starts_with(r#"{"cep.waits_for""#));
        lines.take(count).map(|line| id_of(&line)).collect()
    }
}

/// Of a filter's event, or of a rule's match.
fn id_of(line: &str) -> i64 {
    let fields = &line.parse::<Value>().unwrap()["fields"];
    fields["id"].as_i64().or(fields["event"]["id"].as_i64()).unwrap_or_else(|| panic!("{line}"))
}

fn orders(ids: impl IntoIterator<Item = i64>) -> String {
    ids.into_iter().map(|id| order("Order", id, second(id))).collect()
}

fn await_subscribers(server: &Server, count: usize) {
    until("it has its subscribers", || (server.get("/v1/subscriptions")["subscribers"] == count).then_some(()));
}

fn shops() -> Cluster {
    let at_once = "lateness = \"0s\"";
    Cluster::start(ORDERS, &SHOPS, &(source("east", at_once) + &source("west", at_once) + &sink("hub", "")))
}

/// Its matches go to a file.
fn command(folder: &Folder, file: &str, arguments: &[&str]) -> Process {
    let out = std::fs::File::options().create(true).append(true).open(folder.path(file)).unwrap();
    let mut command = folder.command("subscribe c.toml");
    let mut process = Process(command.args(arguments).stdout(out).stderr(Stdio::piped()).spawn().unwrap());
    let said = BufReader::new(process.0.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(said.starts_with("Subscribed at "), "{said}");
    process
}

#[test]
fn a_filter_a_rule_of_the_config_and_a_new_rule_are_followed_and_go_with_their_clients() {
    let folder = Folder::with_rules(&format!("const FEW = 2\n{ORDERS}rule Other {{ match Payment }}"));
    let service = folder.file("c.toml", config("")).serve();
    service.send("web", orders([1, 3]) + &order("Payment", 3, second(4)) + &order("Payment", 0, second(5)));
    let own = "hidden rule Big { match Order(id > FEW) as it  emit { it.id } }  rule Both { match Big -> Paid  by id  within 1h  emit { id } }";
    let [mut filter, mut known, mut new] =
        ["Order(id > FEW)", "Paid", own].map(|it| Reader::subscribe(&service, "", it));
    let mut past = Reader::subscribe(&service, "since=2023-11-14T22:13:22Z", "Order");
    service.send(
        "web",
        orders([6]) + &order("Payment", 1, second(7)) + &order("Payment", 6, second(8)) + &orders([9, 10]),
    );
    let first: Value = filter.lines(1)[0].parse().unwrap();
    assert_eq!(first["fields"], json!({ "event": { "ts": "2023-11-14T22:13:26Z", "id": 6 } }));
    assert_eq!((filter.ids(1), new.ids(1), past.ids(3)), (vec![9], vec![6], vec![3, 6, 9]));
    // It is primed with the first order, and its matches are the sink's own.
    let sunk = folder.lines("out.jsonl", 7);
    assert_eq!(known.lines(2), Vec::from_iter(sunk.lines().filter(|line| line.contains("Paid")).skip(1)));
    await_subscribers(&service, 4);
    drop((filter, known, new, past));
    await_subscribers(&service, 0);
}

#[test]
fn server_sent_events_go_on_after_the_last_id() {
    let folder = Folder::with_rules(ORDERS);
    let service = folder.file("c.toml", config("")).serve();
    let head = "GET /v1/subscribe?text=Order HTTP/1.0\r\nAccept: text/event-stream";
    let mut events = Reader::ask(&service, head, "").begun();
    service.send("web", orders([1]) + &order("Payment", 0, second(2)));
    let data =
        |events: &mut Reader| until("an event comes", || Some(id_of(events.lines(1)[0].strip_prefix("data: ")?)));
    assert_eq!(data(&mut events), 1);
    let id = events.lines(1).remove(0);
    service.send("web", orders([3, 4]));
    drop(service);
    let head = format!("{head}\r\nLast-Event-ID: {}", id.strip_prefix("id: ").unwrap());
    let service = folder.serve();
    assert_eq!(data(&mut Reader::ask(&service, &head, "").begun()), 3);
}

#[test]
fn a_late_event_withdraws_what_a_subscriber_was_told_and_a_removed_type_ends_it() {
    let folder = Folder::with_rules(ORDERS);
    let service = folder.file("c.toml", config("")).serve();
    let mut unpaid = Reader::subscribe(&service, "", UNPAID);
    service.send("web", orders([1, 20]));
    let told: Value = unpaid.lines(1)[0].parse().unwrap();
    service.send("web", order("Payment", 1, second(5)));
    let withdrawn: Value = unpaid.lines(1)[0].parse().unwrap();
    assert_eq!((&told["fields"], &withdrawn["fields"]["id"]), (&json!({ "id": 1 }), &told["id"]));
    assert_eq!(folder.file("rules.cep", ORDERS.replace("Payment", "Refund")).cep("reload c.toml").code, 0);
    let last = unpaid.lines(2);
    assert!(last.len() == 1 && last[0].contains("there is no event type or rule `Payment`"), "{last:?}");
}

#[test]
fn what_cannot_be_subscribed_to_is_refused_with_its_cause() {
    let folder = Folder::with_rules(ORDERS);
    let service = folder.file("c.toml", config("")).serve();
    let table = "table T from \"/etc/passwd\" { a: string }  rule R { match Order }";
    for (query, text, code, cause) in [
        ("", "", 400, "give a filter such as"),
        ("", "Ordr(id > 1)", 400, "there is no event type or rule `Ordr`"),
        ("", "Payd", 400, "did you mean `Paid`?"),
        ("", "Order(id > 1", 400, "give a filter such as"),
        ("", "Order(id > 1) or Payment(id > 1)", 400, "give a filter such as"),
        ("", "Order -> Payment  by id  within 1m", 400, "give a filter such as"),
        ("bookmarks=1", "Order", 400, "bookmarks"),
        ("", "const N = 1", 400, "it has no rule"),
        ("", table, 400, "`T` is a table"),
        ("", &" ".repeat(70_000), 413, "64 KiB"),
        ("since=yesterday", "Order", 400, "neither a duration"),
        ("after=AAAA", "Order", 400, "no bookmark"),
        ("name=a/b", "Order", 400, "a name has up to 100"),
    ] {
        let (found, answer) = service.post(&format!("/v1/subscribe?{query}"), text);
        assert!(found == code && answer["error"].as_str().unwrap().contains(cause), "{query}: {found} {answer}");
    }
    let first: Value = Reader::subscribe(&service, "bookmarks=true", "Order").lines(1)[0].parse().unwrap();
    let bookmark = first["cep.bookmark"].as_str().unwrap().as_bytes();
    assert_eq!(service.ask("PUT", "/v1/subscriptions/none", &[], bookmark).unwrap().0, 404);
    assert_eq!(service.text("/v1/subscribe?text=Order&name=a").0, 400);
    assert_eq!(folder.cep("unsubscribe c.toml none").err, "error: there is no subscription `none`\n");
}

const BY_DEFAULT: &str = "rules = [\"rules.cep\"]\nhttp = \"127.0.0.1:0\"\n[sources.web]\nhttp = true\n";

#[test]
fn a_filter_shows_what_arrives_next_however_it_is_dated_and_names_a_source_that_holds_it_up() {
    let folder = Folder::with_rules(ORDERS);
    let service = folder.file("c.toml", BY_DEFAULT).serve();
    service.send("web", order("Order", 1, now()));
    let mut filter = Reader::subscribe(&service, "", "Order");
    service.send("web", order("Order", 2, now() - 600_000) + &order("Order", 3, now()));
    assert_eq!(filter.ids(2), [2, 3]);
    folder.append("c.toml", "[sources.idle]\nhttp = true\nclock = \"event\"\n");
    assert_eq!(folder.cep("reload c.toml").code, 0);
    service.send("web", order("Order", 4, now()));
    assert_eq!(filter.lines(1), [r#"{"cep.waits_for":["idle"]}"#]);
}

#[test]
fn a_bookmark_of_another_store_a_changed_rule_and_a_short_history_are_gaps() {
    let folder = Folder::with_rules(ORDERS);
    let service = folder.file("c.toml", config("")).serve();
    service.send("web", orders(1..9));
    let first: Value = Reader::subscribe(&service, "bookmarks=true", "Order").lines(1)[0].parse().unwrap();
    drop(service);
    std::fs::remove_dir_all(folder.path("state")).unwrap();
    let service = folder.file("c.toml", config("").replace("http = true", "http = true\nhistory = \"3s\"")).serve();
    service.send("web", orders([20]));
    let mut filter =
        Reader::subscribe(&service, &format!("after={}", first["cep.bookmark"].as_str().unwrap()), "Order");
    assert!(filter.lines(1)[0].contains("the source `web` has another store now"));
    assert_eq!(filter.ids(1), [20]);

    let mut paid = Reader::subscribe(&service, "", "Paid");
    assert_eq!(folder.file("rules.cep", ORDERS.replace("1h", "2h")).cep("reload c.toml").code, 0);
    assert!(paid.lines(1)[0].starts_with(r#"{"cep.gap":"its rules have changed"#));
    (3..60).for_each(|at| _ = service.send("web", orders([10 * at])));
    let gap = Reader::subscribe(&service, "", "Paid").lines(1).remove(0);
    assert!(gap.contains("it looks further back than the history"), "{gap}");
}

#[test]
fn a_subscriber_with_matches_without_number_holds_up_no_other() {
    let folder = Folder::with_rules(ORDERS);
    let service = folder.file("c.toml", BY_DEFAULT).serve();
    service.send("web", String::from_iter((0..1500).map(|id| order("Order", id, now() - 3_000_000))));
    let mut payments = Reader::subscribe(&service, "", "Payment");
    let many = "rule Many { match Order as it  by id  over every 1s if seen within 1h  emit { id, n: count(it) } }";
    let mut flood = Reader::subscribe(&service, "since=1h", many);
    assert_eq!(flood.ids(1).len(), 1);
    service.send("web", order("Payment", 7, now()));
    assert_eq!(payments.ids(1), [7]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_program_goes_on_after_what_it_has_acknowledged() {
    let folder = Folder::with_rules(ORDERS);
    folder.file("c.toml", config(""));
    let start = cep_dist::Start { name: Some("audit".into()), ..Default::default() };
    for (id, expected, acknowledges) in [(1, &[1][..], false), (2, &[1, 2], true), (3, &[3], true)] {
        let service = cep_dist::Service::start(folder.path("c.toml")).await.unwrap();
        let mut batches = std::pin::pin!(service.subscribe("Order", start.clone()).await.unwrap());
        service.send("web", orders([id])).await.unwrap();
        let mut ids = Vec::new();
        while !ids.contains(&id) {
            let batch = batches.try_next().await.unwrap().unwrap();
            ids.extend(batch.matches.iter().map(|found| id_of(&found.to_string())));
            if acknowledges {
                service.acknowledge("audit", &batch.bookmark).await.unwrap();
            }
        }
        assert_eq!(ids, expected);
        service.stop().await.unwrap();
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_named_subscriber_gets_each_match_once_through_kills_cuts_and_moves() {
    let mut cluster = shops();
    // Each order is made in the east, and every other one is paid in the west.
    let round = |cluster: &Cluster, at: i64| {
        let (ids, later) = (100 * at..100 * at + 4, order("Payment", -1, second(100 * at + 50)));
        let payments = ids.clone().step_by(2).map(|id| order("Payment", id, second(id + 1)));
        cluster.at("east").insist("east", at as usize, &(orders(ids) + &later));
        cluster.at("west").insist("west", at as usize, &(String::from_iter(payments) + &later));
    };
    let holds = |cluster: &Cluster, rounds: i64| {
        let expected = Value::from_iter((0..rounds).flat_map(|at| [[100 * at + 1], [100 * at + 3]]));
        assert_eq!(cluster.folder.rows("told", 2 * rounds as usize), expected);
    };
    let subscriber = command(&cluster.folder, "told", &["--node", "hub", "--name", "audit", UNPAID]);
    let kept = |cluster: &Cluster, name| cluster.at(name).get("/v1/subscriptions")["bookmarks"]["audit"].clone();
    let mut before = kept(&cluster, "hub");
    round(&cluster, 0);
    holds(&cluster, 1);
    for (at, name) in (1..).zip(["hub", "relay", "west"]) {
        until("it has acknowledged", || Some(kept(&cluster, "hub")).filter(|it| *it != before).map(|it| before = it));
        cluster.set_wire("east", Wire::Cut);
        round(&cluster, at);
        (cluster.site(name).node, cluster.site(name).broker) = (None, None);
        cluster.revive(name);
        cluster.set_wire("east", Wire::Whole);
        holds(&cluster, at + 1);
    }
    until("the east has its bookmark", || {
        Some(kept(&cluster, "east")).filter(|it| *it != before && *it == kept(&cluster, "hub"))
    });
    drop(subscriber);
    round(&cluster, 4);
    let subscriber = command(&cluster.folder, "told", &["--node", "east", "--name", "audit", UNPAID]);
    holds(&cluster, 5);
    drop(subscriber);
    cluster.cep("unsubscribe c.toml --node east audit");
    until("the west has forgotten it", || kept(&cluster, "west").is_null().then_some(()));
}

#[test]
#[ignore = "needs nats-server"]
fn a_trial_sees_the_whole_network_from_a_node_without_sources() {
    let cluster = shops();
    let mut repl = cluster.folder.command("repl --connect c.toml --node hub");
    let mut repl = Process(repl.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    write!(repl.0.stdin.take().unwrap(), "{UNPAID}\n:wait 90s\n").unwrap();
    let mut lines = BufReader::new(repl.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "Trying Unpaid on live events.");
    cluster.at("east").send("east", orders([1, 2, 99]));
    cluster.at("west").send("west", order("Payment", 1, second(3)) + &orders([98]));
    assert_eq!(fields_of(&lines.next().unwrap()), json!([2]));
}

#[test]
#[ignore = "needs nats-server"]
fn an_event_crosses_a_link_once_for_filters_that_are_equal_or_covered() {
    let rules = ORDERS.to_owned() + "event Note { ts: time, id: int, text: string }";
    let cluster = Cluster::start(&rules, &[("hub", ""), ("shop", "hub")], &source("shop", "lateness = \"0s\""));
    let filters = ["Note", "Note", "Note(id > 0)", "Note(id >= 1 and id < 1000)"];
    let mut readers = filters.map(|text| Reader::subscribe(cluster.at("hub"), "", text));
    let (carried, rng) = (|| cluster.sites["shop"].carried.load(Relaxed), &mut fastrand::Rng::with_seed(1));
    let mut note = |id| {
        let text = String::from_iter(std::iter::repeat_with(|| rng.alphanumeric()).take(10_000));
        format!("{}\n", json!({ "type": "Note", "ts": second(id), "id": id, "text": text }))
    };
    cluster.at("shop").send("shop", note(2) + &note(3));
    // Until then, each may be reading the history for itself.
    readers.iter_mut().for_each(|reader| assert_eq!(reader.ids(1), [2]));
    let before = carried();
    cluster.at("shop").send("shop", String::from_iter((4..104).map(note)));
    readers.iter_mut().for_each(|reader| assert_eq!(reader.ids(100), Vec::from_iter(3..103)));
    // Random text cannot be compressed to less than three quarters.
    assert_eq!((carried() - before + 500_000) / 1_000_000, 1);
}

#[test]
#[ignore = "needs nats-server"]
fn a_thousand_subscribers_on_seven_nodes_each_get_just_their_matches() {
    let tree = [("hub", ""), ("a", "hub"), ("b", "hub"), ("a1", "a"), ("a2", "a"), ("b1", "b"), ("b2", "b")];
    let sites = tree[3..].iter().map(|(name, _)| *name);
    let sources = sites.clone().map(|name| format!("[sources.{name}]\nnode = \"{name}\"\nhttp = true\n"));
    let cluster = Cluster::start(ORDERS, &tree, &(String::from_iter(sources) + &sink("hub", "")));
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    _ = rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: files.maximum, ..files },
    );
    let text = |at: usize| match at % 50 {
        rest @ ..40 => format!("Order(id % 40 == {rest})"),
        rest => {
            format!("rule Mine {{ match Order(id % 40 == {}) -> Payment  by id  within 1m  emit {{ id }} }}", rest - 40)
        }
    };
    let ask = |at: usize| Reader::ask(cluster.at(tree[at % 7].0), "POST /v1/subscribe HTTP/1.0", &text(at));
    let readers = Vec::from_iter(Vec::from_iter((0..1000).map(ask)).into_iter().map(Reader::begun));
    // Each site has a quarter of the orders, and the payments for the next site's.
    let began = now();
    for (at, site) in (0..).zip(sites) {
        let own = (at..160).step_by(4).map(|id| order("Order", id, began + id));
        let paid = ((at + 1) % 4..160).step_by(4).map(|id| order("Payment", id, began + 200 + id));
        cluster.at(site).send(site, String::from_iter(own.chain(paid)));
    }
    for (at, mut reader) in readers.into_iter().enumerate() {
        let (mut ids, rest) = (reader.ids(4), (at % 50 % 40) as i64);
        ids.sort();
        assert_eq!(ids, [rest, rest + 40, rest + 80, rest + 120], "{}", text(at));
    }
    tree.iter().for_each(|(name, _)| await_subscribers(cluster.at(name), 0));
}
