//! `cep run`.

mod arguments;
mod console;
mod outlet;
mod summary;

use std::io::{self, IsTerminal};
use std::sync::Arc;

use cep_core::exec::Runtime;
use cep_core::program::{FastPaths, Program};
use cep_io::{OutputFormat, Report, Run, Settings};

use crate::failure::Failure;
use crate::words::tell;
pub use arguments::{Arguments, Job, Loaded};
use console::Console;
pub use outlet::Destination;
use outlet::Outlet;

/// Says whether everything was read, and nothing given up.
pub fn run(arguments: &Arguments) -> Result<bool, Failure> {
    let (plan, loaded) = arguments.job.load()?;
    let program =
        if arguments.events { Program::keeping_events(plan) } else { Program::new(plan, FastPaths::default()) };
    refuse_bytes_on_terminal(arguments.output)?;
    let settings = Settings { repairs: true, ..arguments.job.settings(arguments.follow) };
    Ok(is_clean(&arguments.job.run(&program, &loaded, Destination::Stdout(arguments.output), settings)?.0))
}

/// Whether everything was read, and nothing given up.
pub fn is_clean(report: &Report) -> bool {
    let counts = report.counts();
    counts.rejected + counts.bad_values + (counts.late - counts.repaired) + counts.dropped == 0
}

pub fn refuse_bytes_on_terminal(format: OutputFormat) -> Result<(), Failure> {
    if format == OutputFormat::Parquet && io::stdout().is_terminal() {
        return Err(Failure::usage("Parquet is not for a terminal: add `> matches.parquet`"));
    }
    Ok(())
}

impl Job {
    /// Runs `program` over the inputs, and tells how that went.
    pub fn run(
        &self,
        program: &Arc<Program>,
        loaded: &Loaded,
        destination: Destination,
        settings: Settings,
    ) -> Result<(Report, Runtime), Failure> {
        let (inputs, follow) = (self.inputs(program, loaded)?, settings.follow);
        let delivered = match &loaded.config {
            Some(config) => config.delivered_rules(&program.plan)?,
            None => program.plan.rules.iter().map(|rule| !rule.is_hidden).collect(),
        };
        let run = Run::open(program, &inputs, settings)?;
        let outlet = || Outlet::open(destination, program, run.may_start_over());
        let mut console = Console::open(self, follow, &inputs, &loaded.files, outlet, delivered)?;
        let (report, runtime) = run.finish(&mut console)?;
        console.close()?;
        summary::lines(&program.plan, &inputs, (self, loaded), follow, &report).iter().for_each(tell);
        if console::stop_listening() && !follow { Err(Failure::Interrupted) } else { Ok((report, runtime)) }
    }
}
