//! The `cep` command.

// One module for each command.
mod check;
mod completions;
mod explain;
mod fmt;
mod import;
mod infer;
mod lsp;
mod repl;
mod run;
#[cfg(feature = "serve")]
mod service;
mod sim;
mod sql;
mod test;
mod why;

// What they share.
mod config;
mod failure;
mod inputs;
mod rule_files;
mod words;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
    /// Write rules and try them on events, line by line
    Repl(repl::Arguments),
    /// Show why a rule matched, or why it did not
    Why(why::Arguments),
    /// Query recorded events and matches with SQL
    Sql(sql::Arguments),
    /// Write event declarations for a sample of input
    Infer(infer::Arguments),
    /// Translate rules from another language
    #[command(subcommand)]
    Import(import::Command),
    /// Check rule files for mistakes
    Check(check::Arguments),
    /// Run the tests in rule files
    Test(test::Arguments),
    /// Lay out rule files in the standard way
    Fmt(fmt::Arguments),
    /// Show the graph of operators that rules compile to
    Explain(explain::Arguments),
    /// Simulate a network in which rules move towards their events
    Sim(sim::Arguments),
    #[cfg(feature = "serve")]
    #[command(flatten)]
    Service(service::Command),
    /// Serve an editor, by the Language Server Protocol
    Lsp(lsp::Arguments),
    /// Print a script that completes these commands in a shell
    Completions(completions::Arguments),
}

/// With the system's, a large rule pack takes a quarter longer.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // Each command says whether all went well.
    let outcome = match Arguments::parse().command {
        Command::Run(arguments) => run::run(&arguments),
        Command::Repl(arguments) => repl::run(&arguments),
        Command::Why(arguments) => why::run(&arguments),
        Command::Sql(arguments) => sql::run(&arguments),
        Command::Infer(arguments) => infer::run(&arguments),
        Command::Import(command) => import::run(&command),
        Command::Check(arguments) => check::run(&arguments),
        Command::Test(arguments) => test::run(&arguments),
        Command::Fmt(arguments) => fmt::run(&arguments),
        Command::Explain(arguments) => explain::run(&arguments),
        Command::Sim(arguments) => sim::run(&arguments),
        #[cfg(feature = "serve")]
        Command::Service(command) => service::run(&command),
        Command::Lsp(arguments) => lsp::run(&arguments),
        Command::Completions(arguments) => completions::run(&arguments),
    };
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(failure) => failure.announce(),
    }
}
