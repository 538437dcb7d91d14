//! Tests that have raw lines. Those are read just as `cep run` would read a file of them.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::sync::Arc;

use cep_core::Match;
use cep_core::limits::DEFAULT_STATE_BYTES;
use cep_core::program::Program;
use cep_core::testing::{Outcome, finish_test, program_for};
use cep_dist::config::Reading;
use cep_io::{Fault, Observer, Report, Run, Settings};
use cep_lang::plan::Test;
use tempfile::NamedTempFile;

use crate::failure::Failure;

#[derive(Default)]
struct Seen {
    matches: Vec<Match>,
    faults: Vec<String>,
}

/// Fails if a line cannot be read.
pub fn run(program: &Arc<Program>, test: &Test) -> Result<Outcome, Failure> {
    let (program, mut file, mut seen) = (program_for(program, test), NamedTempFile::new()?, Seen::default());
    test.lines.iter().try_for_each(|line| writeln!(file, "{line}"))?;
    let inputs = [Reading::default().input("test", Some(file.path().into()))];
    let settings = Settings {
        drain: false,
        trusts_dates: true,
        follow: false,
        repairs: false,
        threads: 1,
        max_state: DEFAULT_STATE_BYTES,
    };
    let (_, runtime) = Run::open(&program, &inputs, settings)?.pause_at_end(&mut seen)?;
    match seen.faults.is_empty() {
        true => Ok(finish_test(&program, test, runtime, seen.matches)),
        false => Err(Failure::usage(seen.faults.join("\n  "))),
    }
}

impl Observer for Seen {
    fn matched(&mut self, found: Match) {
        self.matches.push(found);
    }

    fn start_over(&mut self) -> io::Result<()> {
        self.matches.clear();
        Ok(())
    }

    fn fault(&mut self, fault: &Fault) {
        self.faults.push(format!("its line {}: {}: {}", fault.line(), fault.problem.kind, fault.problem.reason));
    }

    fn title_skipped(&mut self, _: &str, _: usize) {}

    fn left_unfinished(&mut self, _: &str, _: u64) {}

    fn caught_up(&mut self, _: &Report) -> io::Result<ControlFlow<()>> {
        Ok(ControlFlow::Continue(()))
    }
}
