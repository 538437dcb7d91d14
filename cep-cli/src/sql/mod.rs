//! `cep sql`.

mod arguments;
#[cfg(feature = "sql")]
mod console;

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cep_core::program::Program;
use cep_io::{Input, OutputFormat, Settings};

use crate::failure::Failure;
use crate::rule_files;
pub use arguments::Arguments;
#[cfg(feature = "sql")]
use console::answer;

/// A query, and what it can read.
#[cfg_attr(not(feature = "sql"), expect(dead_code))]
struct Question<'q> {
    text: &'q str,
    program: &'q Arc<Program>,
    inputs: Vec<Input>,
    /// Files under the names of their tables, which the rules do not read.
    named: Vec<(String, Input)>,
    settings: Settings,
    output: OutputFormat,
}

/// Says whether every record that it read was good.
pub fn run(arguments: &Arguments) -> Result<bool, Failure> {
    static STOP: AtomicBool = AtomicBool::new(false);
    let (program, output) = (&rule_files::compile(&arguments.rule_files())?, arguments.output);
    let (inputs, named) = arguments.inputs(program)?;
    if output == OutputFormat::Parquet && io::stdout().is_terminal() {
        return Err(Failure::usage("Parquet is not for a terminal: add `> answer.parquet`"));
    }
    // Stopping in good order removes the temporary files. A second Ctrl-C does not wait.
    let stop = || {
        if STOP.swap(true, Relaxed) {
            std::process::exit(130);
        }
    };
    ctrlc::set_handler(stop).map_err(|cause| Failure::usage(format!("cannot listen for Ctrl-C: {cause}")))?;
    let question = Question { text: &arguments.query, program, inputs, named, settings: arguments.settings(), output };
    answer(question, &mut io::stdout(), &STOP)
}

/// Answers one query as a table in `out`, and says whether every record was good; bad ones are told on standard
/// error. Each event type and rule of `program` is a table, each input is one under its file's stem, and `events` is
/// all inputs together. Setting `stop` ends it with [`Failure::Interrupted`].
pub fn query(
    text: &str,
    program: &Arc<Program>,
    inputs: &[Input],
    settings: Settings,
    out: &mut dyn Write,
    stop: &AtomicBool,
) -> Result<bool, Failure> {
    let (inputs, output) = (inputs.to_vec(), OutputFormat::Table);
    answer(Question { text, program, inputs, named: Vec::new(), settings, output }, out, stop)
}

#[cfg(not(feature = "sql"))]
fn answer(_: Question, _: &mut dyn Write, _: &AtomicBool) -> Result<bool, Failure> {
    Err(Failure::usage("this cep was built without SQL: install it again without --no-default-features"))
}
