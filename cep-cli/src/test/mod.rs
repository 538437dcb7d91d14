//! `cep test`.

mod lines;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, iter};

use cep_core::program::Program;
use cep_core::testing::{Outcome, run_test};
use cep_lang::plan::Test;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use same_file::is_same_file;

use crate::failure::Failure;
use crate::inputs::is_rule_file;
use crate::rule_files::{RuleFiles, Sigma};
use crate::words::{counted, moment};

#[derive(clap::Args)]
pub struct Arguments {
    /// Rule files, which are compiled together
    #[arg(required = true)]
    rules: Vec<PathBuf>,
    #[command(flatten)]
    sigma: Sigma,
    /// Also write the results to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

/// A test, and how it failed if it did.
type Verdict<'p> = (&'p Test, Option<String>);

pub fn run(arguments: &Arguments) -> Result<bool, Failure> {
    let files = RuleFiles::new(arguments.rules.clone(), &arguments.sigma, None);
    let compiled = RuleFiles { is_for_tests: true, ..files }.compile()?;
    let (read, program) = (compiled.read.clone(), compiled.program());
    let Some(path) = &arguments.junit else { return Ok(show(verdicts(&program), &mut io::stdout())?) };
    // In `--junit *.cep`, the first rule file would be taken for the report.
    if path.is_file() && (is_rule_file(path) || read.iter().any(|read| is_same_file(read, path).unwrap_or(false))) {
        let path = path.display();
        return Err(Failure::usage(format!(
            "--junit would overwrite {path}: name a file for the report, such as report.xml"
        )));
    }
    let verdicts: Vec<_> = verdicts(&program).collect();
    write_junit(&verdicts, path)
        .map_err(|cause| Failure::usage(format!("cannot write {}: {cause}", path.display())))?;
    Ok(show(verdicts, &mut io::stdout())?)
}

/// Runs one test after another until `stop` is set, and says whether all passed.
pub fn run_all(program: &Arc<Program>, out: &mut impl Write, stop: &AtomicBool) -> io::Result<bool> {
    let mut verdicts = verdicts(program);
    let passed = show(iter::from_fn(|| if stop.load(Relaxed) { None } else { verdicts.next() }), out)?;
    match verdicts.len() as u64 {
        0 => Ok(passed),
        left => writeln!(out, "Stopped with {} still to run.", counted(left, "test")).map(|()| false),
    }
}

fn verdicts(program: &Arc<Program>) -> impl ExactSizeIterator<Item = Verdict<'_>> {
    program.plan.tests.iter().map(|test| match test.lines.is_empty() {
        true => (test, difference(run_test(program, test))),
        false => (test, lines::run(program, test).map_or_else(|failure| Some(format!("  {failure}\n")), difference)),
    })
}

/// Both sides of a failed test, with a mark where they part.
fn difference(Outcome { expected, found, first_difference }: Outcome) -> Option<String> {
    let (difference, mut text) = (first_difference?, String::new());
    let found = found.into_iter().map(|(found, end)| format!("{found}  # at {}", moment(end))).collect();
    for (side, matches) in [("expected", expected), ("found", found)] {
        text += &format!("  {side}:{}\n", if matches.is_empty() { " none" } else { "" });
        for (at, one) in matches.iter().enumerate() {
            text += &format!("  {} {one}\n", if at == difference { '>' } else { ' ' });
        }
    }
    Some(text)
}

fn show<'p>(verdicts: impl IntoIterator<Item = Verdict<'p>>, out: &mut impl Write) -> io::Result<bool> {
    let (mut passed, mut failed) = (0, 0);
    for (test, difference) in verdicts {
        match &difference {
            None => writeln!(out, "ok      {:?}", test.name)?,
            Some(difference) => write!(out, "FAILED  {:?} at {}\n{difference}", test.name, test.location)?,
        }
        *if difference.is_none() { &mut passed } else { &mut failed } += 1;
    }
    writeln!(out, "{passed} passed, {failed} failed")?;
    Ok(failed == 0)
}

/// One suite for each rule file.
fn write_junit(verdicts: &[Verdict], path: &Path) -> io::Result<()> {
    // XML has no way to write these two, and the library takes out only control characters.
    let text = |text: &str| text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    let file = |(test, _): &Verdict| text(test.location.rsplit_once(':').map_or("", |(file, _)| file));
    let case = |verdict @ (test, difference): &Verdict| {
        let mut status = TestCaseStatus::success();
        if let Some(difference) = difference {
            status = TestCaseStatus::non_success(NonSuccessKind::Failure);
            status.set_message(text(&format!("{}: the matches are not those expected", test.location)));
            status.set_description(text(difference));
        }
        let mut case = TestCase::new(text(&test.name), status);
        case.set_classname(file(verdict));
        case
    };
    let mut report = Report::new("cep");
    for of_file in verdicts.chunk_by(|one, next| file(one) == file(next)) {
        let mut suite = TestSuite::new(file(&of_file[0]));
        suite.add_test_cases(of_file.iter().map(case));
        report.add_test_suite(suite);
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, report.to_string().map_err(io::Error::other)?)
}
