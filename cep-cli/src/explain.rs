//! `cep explain`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use cep_core::program::Program;
use cep_lang::plan::Graph;
use cep_node::graph::explain;
use cep_node::{Network, Terms};

use crate::failure::Failure;
use cep_dist::config::{Config, Reading};

use crate::rule_files::{RuleFiles, Sigma};

#[derive(clap::Args)]
pub struct Arguments {
    /// Rule files, which are compiled together, or a config that names them
    #[arg(required_unless_present = "sigma")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    sigma: Sigma,
    /// How to draw it
    #[arg(long, value_enum, default_value_t = Drawing::Text)]
    format: Drawing,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Drawing {
    Text,
    Dot,
    Mermaid,
}

pub fn run(arguments: &Arguments) -> Result<bool, Failure> {
    let config = crate::config::among(&arguments.files)?;
    let program = RuleFiles::new(arguments.files.clone(), &arguments.sigma, config.as_ref()).compile()?.program();
    let graph = Graph::of(&program.plan);
    let drawn = match arguments.format {
        Drawing::Text => as_text(&program, config.as_ref())?,
        Drawing::Dot => graph.to_dot(),
        Drawing::Mermaid => graph.to_mermaid(),
    };
    writeln!(io::stdout(), "{}", drawn.trim_end())?;
    Ok(true)
}

/// The operators, and then the units.
pub fn as_text(program: &Arc<Program>, config: Option<&Config>) -> Result<String, Failure> {
    let operators = Graph::of(&program.plan).to_text();
    if program.plan.rules.is_empty() {
        return Ok(operators);
    }
    Ok(format!("{operators}\nThe units that can move in a network:\n\n{}", units(program, config)?))
}

fn units(program: &Arc<Program>, config: Option<&Config>) -> Result<String, Failure> {
    let Some(config) = config else { return Ok(explain(&Network::for_any_sources(program), false)) };
    let inputs = config.inputs(program, &Reading::default())?;
    Ok(explain(&config.network(program, &inputs, Terms::default(), &[])?, true))
}
