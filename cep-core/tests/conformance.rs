//! The language's own tests, which are rule files, with each fast path on and off.

use std::fs;

use cep_core::program::{FastPaths, Indexes, Program};
use cep_core::testing::run_test;
use cep_lang::SourceFile;

#[test]
fn every_rule_file_passes_its_tests() {
    let mut failures = Vec::new();
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/conformance")).unwrap() {
        let path = entry.unwrap().path();
        for fast in [FastPaths::default(), FastPaths { indexes: Indexes::None, columnar: false, detectors: false }] {
            let file = SourceFile { name: path.to_string_lossy().into(), text: fs::read_to_string(&path).unwrap() };
            let program = &Program::new(cep_lang::compile(&[file], &mut |_| Ok(Vec::new())).unwrap(), fast);
            assert!(!program.plan.tests.is_empty(), "{} has no test", path.display());
            for test in &program.plan.tests {
                let outcome = run_test(program, test);
                if outcome.first_difference.is_some() {
                    failures
                        .push(format!("{}: expected {:?}, found {:?}", test.location, outcome.expected, outcome.found));
                }
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
