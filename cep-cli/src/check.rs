//! `cep check`.

use std::io::{self, Write};
use std::path::PathBuf;

use cep_dist::config::Config;

use crate::failure::Failure;
use crate::rule_files;
use crate::words::{counted, in_colour, tell};

#[derive(clap::Args)]
pub struct Arguments {
    /// Rule files, which are compiled together, or a config that names them
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Exit with 1 if there is a warning
    #[arg(long)]
    deny_warnings: bool,
}

pub fn run(arguments: &Arguments) -> Result<bool, Failure> {
    let config = crate::config::among(&arguments.files)?;
    let program = rule_files::compile(&config.as_ref().map_or_else(|| arguments.files.clone(), Config::rule_files))?;
    config.iter().try_for_each(|config| config.check(&program))?;
    let plan = &program.plan;
    if let Some(warnings) = &plan.warnings {
        tell(if in_colour() { warnings.colored() } else { warnings.to_string() });
        if arguments.deny_warnings {
            tell("error: there are warnings, and --deny-warnings allows none");
            return Ok(false);
        }
    }
    let parts = [(plan.declared().len(), "event type"), (plan.rules.len(), "rule"), (plan.tests.len(), "test")];
    writeln!(io::stdout(), "ok: {}", parts.map(|(count, noun)| counted(count as u64, noun)).join(", "))?;
    Ok(true)
}
