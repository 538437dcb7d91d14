//! What release 0.1.0 stored opens, and goes on to the bytes that it gave.
//!
//! That release wrote the samples in `released/` from `rules.cep` and `events.jsonl`. Never replace them.
//!
//! | Sample | Is |
//! |---|---|
//! | `matches.jsonl` | what a service delivered for all the events. The last only moves the clock |
//! | `engine.bin` | `Engine::save` after 50 events, with a lateness of 5 s and no match taken |
//! | `stopped.redb.gz` | the store of a service that was stopped after those 50, with its sink down |
//! | `killed.redb.gz` | the same, started again and killed after 50 more, which are in its journal |
//! | `archive/` | all the events, and the matches of one rule |
//! | `two_sources/` | the store of a service whose rule was paused while it waited for a source that it does not read, stopped and killed; and its sinks' files before and after |
//! | `network/` | the stores of three nodes after 120 events, stopped and killed, with frames unsent, one hand-over at its offer and one at its transfer; and all that this network delivered |

use std::io::Read;

use cep_core::{Engine, Rules};
use serde_json::{Value, json};

use crate::folder::Folder;
use crate::process::{ALONE, Process, TO_FILE, until};

const RULES: &str = include_str!("released/rules.cep");
const EVENTS: &str = include_str!("released/events.jsonl");
const MATCHES: &str = include_str!("released/matches.jsonl");
const BATCH: usize = 50;

fn sample(name: &str) -> Vec<u8> {
    let bytes = std::fs::read(format!("{}/tests/service/released/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let mut unpacked = Vec::new();
    if name.ends_with(".gz") {
        flate2::read::GzDecoder::new(&bytes[..]).read_to_end(&mut unpacked).map(|_| unpacked).unwrap()
    } else {
        bytes
    }
}

#[test]
fn a_saved_engine() {
    let mut engine = Engine::restore(&Rules::compile(RULES).unwrap(), include_bytes!("released/engine.bin")).unwrap();
    EVENTS.lines().skip(BATCH).for_each(|event| engine.push_json(event).unwrap());
    assert_eq!(engine.matches().map(|found| format!("{found}\n")).collect::<String>(), MATCHES);
}

#[test]
fn the_store_of_a_service_that_was_stopped_or_killed() {
    let events: Vec<_> = EVENTS.split_inclusive('\n').collect();
    for (last_stored, name) in ["stopped.redb.gz", "killed.redb.gz"].into_iter().enumerate() {
        let (folder, store) = (Folder::with_rules(RULES), sample(name));
        let config = format!("{ALONE}[sources.web]\nhttp = true\nclock = \"event\"\n{TO_FILE}");
        let service = folder.file("state/store.redb", store).file("c.toml", config).serve();
        // The first batch is one that it has, and must know again by its key.
        for (key, batch) in events.chunks(BATCH).enumerate().skip(last_stored) {
            service.insist("web", key, &batch.concat());
        }
        folder.holds("out.jsonl", MATCHES);
    }
}

#[test]
fn the_store_of_a_service_with_two_sources() {
    let own = |name: &str| sample(&format!("two_sources/{name}"));
    for end in ["stopped", "killed"] {
        let folder = Folder::with_rules("");
        folder
            .file("c.toml", own("c.toml"))
            .file("r.cep", own("r.cep"))
            .file("state/store.redb", own(&format!("{end}.redb.gz")));
        let service = folder.file("o.jsonl", own("o.before.jsonl")).file("p.jsonl", own("p.before.jsonl")).serve();
        service.send("a", "{\"ts\":1700000900,\"id\":3}\n{\"ts\":1700002000,\"id\":4}");
        folder.holds("p.jsonl", &String::from_utf8(own("p.jsonl")).unwrap());
        // The last event is no longer held up by the source that its rule does not read.
        let (found, expected) = (folder.lines("o.jsonl", 3), String::from_utf8(own("o.jsonl")).unwrap());
        assert_eq!(found.strip_prefix(&expected).map(crate::folder::fields_of), Some(json!([4])));
    }
}

#[test]
#[ignore = "needs nats-server"]
fn the_stores_of_a_network_that_was_stopped_or_killed() {
    let (events, matches): (Vec<_>, _) =
        (EVENTS.split_inclusive('\n').collect(), include_str!("released/network/matches.jsonl"));
    for end in ["stopped", "killed"] {
        let folder = Folder::with_rules(RULES);
        folder.file("more.cep", sample("network/more.cep")).file("network.toml", sample("network/network.toml"));
        folder.file("out.jsonl", matches.split_inclusive('\n').take(222).collect::<String>());
        for node in ["hub", "east", "west"] {
            folder.file(&format!("state/{node}/store.redb"), sample(&format!("network/{end}/{node}.redb.gz")));
        }
        let up = Process::start(&folder, "log", &mut folder.command("up network.toml"));
        for (node, kind) in [("east", "A"), ("west", "B")] {
            let own =
                |batch: &[&str]| batch.iter().copied().filter(|line| line.contains("\"A\"") == (kind == "A")).collect();
            let last = format!("{{\"type\":\"{kind}\",\"ts\":1700001000000,\"k\":9,\"n\":0}}\n");
            for (key, batch) in events[..150].chunks(30).map(own).chain([last]).enumerate() {
                folder.node(node).insist(node, key, &batch);
            }
        }
        folder.holds("out.jsonl", matches);
        up.stop();
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_process_becomes_the_root_of_a_network_and_keeps_its_state() {
    let (folder, events): (_, Vec<_>) = (Folder::with_rules(RULES), EVENTS.split_inclusive('\n').collect());
    let nodes = "[nodes]\nhub = {}\nedge = { parent = \"hub\" }\n[placement.rules]\nChronicle.spread = [\"hub\", \"edge\"]\nFirst.node = \"edge\"\n";
    let ends = "[sources.web]\nnode = \"hub\"\nhttp = true\nclock = \"event\"\n[sinks.out]\nnode = \"hub\"\nfile = \"out.jsonl\"\n";
    folder
        .file("state/hub/store.redb", sample("killed.redb.gz"))
        .file("c.toml", format!("rules = [\"rules.cep\"]\n{nodes}{ends}"));
    let up = Process::start(&folder, "log", &mut folder.command("up c.toml"));
    until("both rules have gone to the edge with their state", || {
        let units = folder.node("edge").get("/v1/status")["nodes"].get(1)?["units"].as_array()?.clone();
        ["Chronicle", "First"].iter().all(|rule| units.iter().any(|unit| unit["name"] == *rule)).then_some(())
    });
    for (key, batch) in events.chunks(BATCH).enumerate() {
        folder.node("hub").insist("web", key, &batch.concat());
    }
    folder.holds("out.jsonl", MATCHES);
    let status = folder.node("hub").get("/v1/status");
    assert_eq!((&status["last_change"]["started"], &status["last_change"]["lost"]), (&json!([]), &json!([])));
    up.stop();
}

#[test]
fn an_archive() {
    let folder = Folder::with_rules(RULES);
    let in_samples = |arguments: &str, more: &[&str]| {
        let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/service/released");
        let output = folder.command(arguments).args(more).current_dir(samples).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let replayed = in_samples("run rules.cep archive", &[]);
    assert_eq!(replayed, in_samples("run rules.cep events.jsonl", &[]));
    assert!(replayed.starts_with(MATCHES));
    if cfg!(feature = "sql") {
        let ids = |lines: &str| -> Vec<Value> {
            let matches = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
            matches.filter(|found| found["rule"] == "Repeated").map(|found| found["id"].clone()).collect()
        };
        let query = ["select rule, id from m", "m=archive/matches/Repeated"];
        assert_eq!(ids(&in_samples("sql --output jsonl", &query)), ids(MATCHES));
    }
}
