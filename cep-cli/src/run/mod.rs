//! `cep run`.

mod arguments;
mod console;
mod summary;

use std::io::{self, IsTerminal};

use cep_io::{OutputFormat, Run};

use crate::failure::Failure;
use crate::rule_files;
use crate::words::tell;
pub use arguments::Arguments;
use console::Console;

/// Says whether everything was read, and nothing given up.
pub fn run(arguments: &Arguments) -> Result<bool, Failure> {
    let rules = arguments.rule_files()?;
    let (program, tables) = rule_files::compile_noting_tables(&rules)?;
    let inputs = arguments.inputs(&program)?;
    if arguments.output == OutputFormat::Parquet && io::stdout().is_terminal() {
        return Err(Failure::Usage("Parquet is not for a terminal: add `> matches.parquet`".into()));
    }
    let run = Run::open(&program, &inputs, arguments.settings())?;
    let mut console = Console::open(arguments, &program, &inputs, &[rules, tables].concat())?;
    let report = run.complete(&mut console)?;
    console.close()?;
    summary::lines(&program.plan, &inputs, arguments, &report).iter().for_each(tell);
    if console::is_interrupted() && !arguments.follow {
        return Err(Failure::Interrupted);
    }
    let counts = report.counts();
    Ok(counts.rejected + counts.bad_values + counts.late + counts.dropped == 0)
}
