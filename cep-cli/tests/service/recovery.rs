//! Crashes, a full disk, dead sinks, and what is stored.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::thread;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::json;

use crate::folder::Folder;
use crate::intake::config;
use crate::process::{ALONE, Process, Server, TO_FILE, free_address, is_long, named, pause, until};
use crate::workload::{ORDERS, RULES, batches, expected, order, second};

#[test]
fn a_hundred_kills_under_load_leave_the_bytes_of_a_run() {
    const SECONDS: i64 = 600;
    let (folder, server, rng) = (&Folder::with_rules(RULES), &Server(free_address()), &mut fastrand::Rng::with_seed(1));
    let sources = [("east", "http = true"), ("west", "file = \"west.jsonl\""), ("audit", "http = true")];
    let sources: String = sources.map(|(name, way)| format!("[sources.{name}]\n{way}\nclock = \"event\"\n")).concat();
    folder.file(
        "c.toml",
        format!("rules = [\"rules.cep\"]\nhttp = \"{}\"\ncheckpoint = \"20ms\"\n{sources}{TO_FILE}", server.0),
    );
    let start = || Process::start(folder, "log", &mut folder.command("serve c.toml"));
    let _last = thread::scope(|scope| {
        // Each kill lets more batches go, so that the load lasts to the last one.
        let feeders = ["east", "west", "audit"].map(|site| {
            let (permit, permits) = mpsc::channel::<()>();
            scope.spawn(move || {
                for (key, batch) in batches(site, SECONDS).iter().enumerate() {
                    _ = (key % 6 == 0).then(|| permits.recv());
                    if site == "west" { folder.append("west.jsonl", batch) } else { server.insist(site, key, batch) }
                }
            });
            permit
        });
        for kill in 0..100 {
            let mut process = start();
            if kill % 4 > 0 {
                until("it is up", || server.ask("GET", "/healthz", &[], b""));
            }
            feeders.iter().for_each(|permit| permit.send(()).unwrap());
            pause(rng.u64(0..120));
            assert!(process.0.try_wait().unwrap().is_none(), "{}", folder.text("log"));
        }
        start()
    });
    folder.holds("out.jsonl", &expected(folder, &["east", "west", "audit"], SECONDS));
}

#[test]
fn a_checkpoint_that_is_written_while_sinks_are_busy_has_all_that_they_lack() {
    let folder = Folder::echoing("ts: time, n: int, text: string");
    let service = folder.file("c.toml", config("[sinks.more]\nfile = \"more.jsonl\"")).serve();
    let event = |n| format!("{}\n", json!({ "ts": second(n), "n": n, "text": "x".repeat(900) }));
    let (many, last) = ((1..5000).map(event).collect::<String>(), event(5000));
    service.send("web", event(0));
    _ = (folder.lines("out.jsonl", 1), folder.lines("more.jsonl", 1));
    service.send("web", &many);
    // It is answered once the checkpoint that so many matches bring about is written.
    service.text("/healthz");
    drop(service);
    let service = folder.serve();
    service.send("web", &last);
    let expected = folder.file("web", event(0) + &many + &last).cep("run rules.cep web --format jsonl").out;
    assert_eq!(expected.lines().count(), 5001);
    ["out.jsonl", "more.jsonl"].iter().for_each(|sink| folder.holds(sink, &expected));
}

#[test]
fn a_full_disk_is_refused_and_loses_nothing() {
    let folder = Folder::with_rules(RULES);
    let service =
        folder.file("c.toml", format!("{ALONE}[sources.east]\nhttp = true\nclock = \"event\"\n{TO_FILE}")).serve();
    let limit = |bytes| {
        prlimit(Some(Pid::from_child(&service.process.0)), Resource::Fsize, Rlimit { current: bytes, maximum: None })
            .unwrap()
    };
    for (key, batch) in batches("east", 60).iter().enumerate() {
        if key % 20 == 10 {
            limit(Some(5000));
            let (code, answer) = service
                .ask("POST", "/v1/sources/east", &[("Idempotency-Key", &key.to_string())], batch.as_bytes())
                .unwrap();
            assert!(code == 503 && answer.contains("the store cannot be written"), "{answer}");
            assert_eq!(service.text("/healthz").0, 503);
            limit(None);
        }
        service.insist("east", key, batch);
    }
    drop(service);
    let _service = folder.serve();
    folder.holds("out.jsonl", &expected(&folder, &["east"], 60));
}

/// The bodies of so many requests.
fn webhook(address: &str, count: usize) -> String {
    let (listener, mut bodies) = (TcpListener::bind(address).unwrap(), String::new());
    for stream in listener.incoming().take(count) {
        let mut stream = BufReader::new(stream.unwrap());
        let head: Vec<_> = stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap();
        stream.by_ref().take(length).read_to_string(&mut bodies).unwrap();
        stream.get_mut().write_all(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n").unwrap();
        bodies.push('\n');
    }
    bodies
}

#[test]
fn a_dead_sink_holds_up_nothing_and_gets_all_in_the_end() {
    let (folder, address) = (Folder::with_rules(RULES), free_address());
    let sinks = format!("{TO_FILE}[sinks.hook]\nwebhook = \"http://{address}/hush\"\n");
    let mut service =
        folder.file("c.toml", format!("{ALONE}[sources.east]\nhttp = true\nclock = \"event\"\n{sinks}")).serve();
    for (at, batch) in batches("east", 60).into_iter().enumerate() {
        service.send("east", batch);
        // So some matches wait on disk, and others in the journal.
        if at == 30 {
            service.process.stop();
            service = folder.serve();
        }
    }
    let expected = expected(&folder, &["east"], 60);
    folder.holds("out.jsonl", &expected);
    drop(service);
    let service = folder.serve();
    let hook = until("it has failed", || {
        Some(named(&service.get("/v1/status")["nodes"][0]["sinks"], "hook").clone())
            .filter(|hook| hook["problem"].is_string())
    });
    assert_eq!(hook["waiting"], expected.lines().count());
    pause(if is_long() { 60_000 } else { 0 });
    assert_eq!(webhook(&address, expected.lines().count()), expected);
    assert!(!folder.text("log").contains("hush"));
}

#[test]
fn a_full_backlog_refuses_events_until_it_has_drained() {
    let (folder, address) = (Folder::with_rules(ORDERS), free_address());
    let source = "[sources.web]\nhttp = true\nclock = \"event\"\nlateness = \"0s\"\n";
    let service = folder
        .file("c.toml", format!("{ALONE}max_backlog = \"1B\"\n{source}[sinks.hook]\nwebhook = \"http://{address}\""))
        .serve();
    service.send("web", order("Order", 1, second(0)) + &order("Payment", 1, second(1)));
    let refusal = json!({ "error": "more waits for sinks or neighbours than `max_backlog` allows" });
    assert_eq!(service.post("/v1/sources/web", &order("Order", 2, second(2))), (503, refusal));
    assert!(webhook(&address, 1).contains("\"fields\":{\"id\":1}"));
    service.insist("web", 0, &order("Order", 2, second(2)));
}

/// The sample has open attempts in its checkpoint, a round in its journal, and a match in a queue.
/// `CEP_WRITE_SAMPLE=PATH` writes one in today's format; those of released formats are never replaced.
#[test]
fn a_store_of_format_1_opens_whole() {
    let (folder, rules) = (Folder::with_rules(RULES), "[sources.east]\nhttp = true\nclock = \"event\"\n[sinks.out]\n");
    let all = batches("east", 60);
    if let Some(path) = std::env::var_os("CEP_WRITE_SAMPLE") {
        let service = folder.file("c.toml", format!("{ALONE}{rules}webhook = \"http://{}\"", free_address())).serve();
        service.insist("east", 0, &all[..30].concat());
        service.process.stop();
        folder.serve().insist("east", 1, &all[30]);
        let mut packed = flate2::write::GzEncoder::new(fs::File::create(path).unwrap(), flate2::Compression::best());
        return packed.write_all(&fs::read(folder.path("state/store.redb")).unwrap()).unwrap();
    }
    let mut store = Vec::new();
    flate2::read::GzDecoder::new(&include_bytes!("format-1.redb.gz")[..]).read_to_end(&mut store).unwrap();
    let service =
        folder.file("state/store.redb", store).file("c.toml", format!("{ALONE}{rules}file = \"out.jsonl\"")).serve();
    service.insist("east", 1, &all[30]);
    service.insist("east", 2, &all[31..].concat());
    folder.holds("out.jsonl", &expected(&folder, &["east"], 60));
}

#[test]
fn a_store_that_is_in_use_damaged_or_newer_is_refused_by_name() {
    let folder = Folder::with_rules(ORDERS);
    let service = folder.file("c.toml", config("")).serve();
    let refusal = || {
        let ran = folder.cep("serve c.toml");
        assert_eq!(ran.code, 2, "{}", ran.err);
        ran.err
    };
    assert_eq!(refusal(), "error: state/store.redb is in use by another process\n");
    service.send("web", "{\"type\": \"Order\", \"ts\": 1, \"id\": 1, \"note\": \"needle\"}");
    drop(service);
    let whole = fs::read(folder.path("state/store.redb")).unwrap();
    let mut flipped = whole.clone();
    (0..whole.len()).filter(|&at| whole[at..].starts_with(b"needle")).for_each(|at| flipped[at] ^= 1);
    for damaged in [&flipped[..], &whole[..whole.len() / 2], &whole[..100], b"", b"some other file"] {
        folder.file("state/store.redb", damaged);
        assert!(refusal().starts_with("error: state/store.redb is damaged ("), "{}", refusal());
    }
    folder.file("state/store.redb", whole);
    let database = redb::Database::open(folder.path("state/store.redb")).unwrap();
    let writing = database.begin_write().unwrap();
    writing.open_table(redb::TableDefinition::<&str, u64>::new("numbers")).unwrap().insert("format", 3).unwrap();
    writing.commit().unwrap();
    drop(database);
    assert_eq!(refusal(), "error: state/store.redb is in format 3, from a newer release; this one reads format 2\n");
}
