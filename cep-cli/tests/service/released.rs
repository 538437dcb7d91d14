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

use std::io::Read;

use cep_core::{Engine, Rules};
use serde_json::Value;

use crate::folder::Folder;
use crate::process::{ALONE, TO_FILE};

const RULES: &str = include_str!("released/rules.cep");
const EVENTS: &str = include_str!("released/events.jsonl");
const MATCHES: &str = include_str!("released/matches.jsonl");
const BATCH: usize = 50;

#[test]
fn a_saved_engine() {
    let mut engine = Engine::restore(&Rules::compile(RULES).unwrap(), include_bytes!("released/engine.bin")).unwrap();
    EVENTS.lines().skip(BATCH).for_each(|event| engine.push_json(event).unwrap());
    assert_eq!(engine.matches().map(|found| format!("{found}\n")).collect::<String>(), MATCHES);
}

#[test]
fn the_store_of_a_service_that_was_stopped_or_killed() {
    let samples: [&[u8]; 2] = [include_bytes!("released/stopped.redb.gz"), include_bytes!("released/killed.redb.gz")];
    let events: Vec<_> = EVENTS.split_inclusive('\n').collect();
    for (last_stored, packed) in samples.into_iter().enumerate() {
        let (folder, mut store) = (Folder::with_rules(RULES), Vec::new());
        flate2::read::GzDecoder::new(packed).read_to_end(&mut store).unwrap();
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
