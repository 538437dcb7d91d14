//! `cep check`.

use std::io::{self, Write};
use std::path::PathBuf;

use crate::failure::Failure;
use crate::rule_files::{RuleFiles, Sigma};
use crate::words::{counted, in_colour, tell};

#[derive(clap::Args)]
pub struct Arguments {
    /// Rule files, which are compiled together, or a config that names them
    #[arg(required_unless_present = "sigma")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    sigma: Sigma,
    /// Exit with 1 if there is a warning
    #[arg(long)]
    deny_warnings: bool,
}

pub fn run(arguments: &Arguments) -> Result<bool, Failure> {
    let config = crate::config::among(&arguments.files)?;
    let files = RuleFiles::new(arguments.files.clone(), &arguments.sigma, config.as_ref());
    let compiled = RuleFiles { names_all: true, ..files }.compile()?;
    let (has_left_out, program) = (compiled.has_left_out, compiled.program());
    config.iter().try_for_each(|config| config.check(&program))?;
    let plan = &program.plan;
    if let Some(warnings) = &plan.warnings {
        tell(if in_colour() { warnings.colored() } else { warnings.to_string() });
    }
    for (rule, reason) in
        (0..plan.rules.len()).filter_map(|at| Some((&plan.rules[at].name, program.why_not_linear(at)?)))
    {
        tell(format!("note: `{rule}` {reason}, so ten times the events of one key can take a hundred times as long"));
    }
    if arguments.deny_warnings && (has_left_out || plan.warnings.is_some()) {
        tell("error: there are warnings, and --deny-warnings allows none");
        return Ok(false);
    }
    let rules = plan.rules.iter().filter(|rule| !rule.is_implied).count();
    let parts = [(plan.declared().len(), "event type"), (rules, "rule"), (plan.tests.len(), "test")];
    writeln!(io::stdout(), "ok: {}", parts.map(|(count, noun)| counted(count as u64, noun)).join(", "))?;
    Ok(true)
}
