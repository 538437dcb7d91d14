//! The `cep` command.

mod failure;
mod rule_files;
mod run;
mod test;
mod words;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use cep_lang::plan::Graph;
use clap::{Parser, Subcommand, ValueEnum};

use failure::Failure;
use words::{counted, in_colour, tell};

/// Finds patterns in streams of events: sequences, absences, and windows over them.
#[derive(Parser)]
#[command(name = "cep", version, max_term_width = 110)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run rules over files, and print their matches
    Run(run::Arguments),
    /// Check rule files for mistakes
    Check(RuleFiles),
    /// Run the tests in rule files
    Test(RuleFiles),
    /// Show the graph of operators that rules compile to
    Explain {
        #[command(flatten)]
        files: RuleFiles,
        /// How to draw it
        #[arg(long, value_enum, default_value_t = Drawing::Text)]
        format: Drawing,
    },
}

#[derive(clap::Args)]
struct RuleFiles {
    /// Rule files, which are compiled together
    #[arg(required = true)]
    rules: Vec<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Drawing {
    Text,
    Dot,
    Mermaid,
}

fn main() -> ExitCode {
    match execute(Arguments::parse().command) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(failure) => failure.announce(),
    }
}

/// Says whether all went well.
fn execute(command: Command) -> Result<bool, Failure> {
    match command {
        Command::Run(arguments) => run::run(&arguments),
        Command::Test(files) => Ok(test::run(&rule_files::compile(&files.rules)?, &mut io::stdout())?),
        Command::Check(files) => {
            let plan = &rule_files::compile(&files.rules)?.plan;
            if let Some(warnings) = &plan.warnings {
                tell(if in_colour() { warnings.colored() } else { warnings.to_string() });
            }
            let parts = [(plan.declared().len(), "event type"), (plan.rules.len(), "rule"), (plan.tests.len(), "test")];
            writeln!(io::stdout(), "ok: {}", parts.map(|(count, noun)| counted(count as u64, noun)).join(", "))?;
            Ok(true)
        }
        Command::Explain { files, format } => {
            let graph = Graph::of(&rule_files::compile(&files.rules)?.plan);
            let drawn = match format {
                Drawing::Text => graph.to_text(),
                Drawing::Dot => graph.to_dot(),
                Drawing::Mermaid => graph.to_mermaid(),
            };
            writeln!(io::stdout(), "{}", drawn.trim_end())?;
            Ok(true)
        }
    }
}
