//! Each folder in `tests/cases` is a kind of real input. In it, `cep run rules.cep $(cat args)` prints the rules and
//! fields in `expected.jsonl`. Those answers are model-labelled.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::folder::Folder;

#[test]
fn each_case_gives_its_matches() {
    let cases: Vec<_> = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases")).unwrap().collect();
    assert!(!cases.is_empty());
    for case in cases.into_iter().map(|entry| entry.unwrap().path()) {
        let read = |name| fs::read_to_string(case.join(name)).unwrap();
        let mut command = Folder::with_rules("").command(&format!("run rules.cep {}", read("args")));
        let output = command.current_dir(&case).output().unwrap();
        let matches = |text: &str| -> Vec<_> {
            let lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
            lines.map(|found| json!([found["rule"], found["fields"]])).collect()
        };
        let found = matches(str::from_utf8(&output.stdout).unwrap());
        assert_eq!((output.status.code(), found), (Some(0), matches(&read("expected.jsonl"))), "{}", case.display());
    }
}
