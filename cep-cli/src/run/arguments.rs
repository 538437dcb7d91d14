//! What `cep run` is asked to do.

use std::num::NonZero;
use std::path::PathBuf;

use bytesize::ByteSize;
use cep_core::program::Program;
use cep_io::{Input, OutputFormat, Settings};
use cep_lang::plan::Plan;

use crate::failure::Failure;
use crate::inputs::{Order, Reading, all_opened_up, is_rule_file, named};
use crate::rule_files::{Compiled, RuleFiles, Sigma};
use cep_dist::config::Config;

#[derive(clap::Args)]
#[command(
    override_usage = "cep run [OPTIONS] RULES... [TYPE=]INPUT...\n       cep run [OPTIONS] --sigma PATH [RULES...] [TYPE=]INPUT...\n       cep run [OPTIONS] CONFIG.toml",
    after_help = "Exits with 0 if it read everything, with 1 if some record or value was rejected, late or dropped at a \
                  limit, and with 2 if it could not run."
)]
pub struct Arguments {
    #[command(flatten)]
    pub job: Job,
    /// How to write matches
    #[arg(long, value_name = "FORMAT", default_value = "jsonl", value_parser = named(&OutputFormat::NAMED))]
    pub output: OutputFormat,
    /// Add each match's events to it, with their files and lines
    #[arg(long)]
    pub events: bool,
    /// Wait for files to grow, through rotation, with the clock running; stop with Ctrl-C
    #[arg(long, conflicts_with = "sort")]
    pub follow: bool,
}

/// Rules, their inputs, and how to run the one over the other.
#[derive(clap::Args)]
pub struct Job {
    /// Rule files, which end in .cep, and inputs, which may be folders; or a config, which ends in .toml. `-` is standard input; `TYPE=` gives all of an input's records that type
    #[arg(required = true, value_name = "FILES")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    sigma: Sigma,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    order: Order,
    /// At the end, also report absences that rest on time after the last event
    #[arg(long)]
    pub drain: bool,
    /// How many threads parse and detect; the matches do not depend on it [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    threads: Option<u16>,
    /// Write each bad or late record to this file, as JSON Lines
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,
    /// How much attempts and windows may hold before the oldest are dropped
    #[arg(long, value_name = "SIZE", default_value = "2GiB")]
    pub max_state: ByteSize,
}

impl Job {
    pub fn settings(&self, follow: bool) -> Settings {
        Settings {
            drain: self.drain,
            trusts_dates: false,
            follow,
            repairs: false,
            threads: self
                .threads
                .map_or_else(|| std::thread::available_parallelism().map_or(1, NonZero::get), usize::from),
            max_state: self.max_state.as_u64().try_into().unwrap_or(usize::MAX),
        }
    }

    /// Compiles the rules.
    pub fn load(&self) -> Result<(Plan, Loaded), Failure> {
        let config = crate::config::of_files_among(&self.files)?;
        let own = self.files.iter().filter(|path| is_rule_file(path)).cloned().collect();
        let rules = RuleFiles::new(own, &self.sigma, config.as_ref());
        if rules.own.is_empty() && rules.sigma.is_empty() {
            return Err(Failure::usage("no rules: name a file that ends in .cep"));
        }
        let Compiled { plan, read: mut files, .. } = rules.compile()?;
        if plan.rules.is_empty() {
            return Err(rules.have_no_rule());
        }
        files.extend(config.iter().map(|config| config.path().into()));
        Ok((plan, Loaded { config, files, has_sigma: !rules.sigma.is_empty() }))
    }

    /// What there is to read.
    pub fn inputs(&self, program: &Program, loaded: &Loaded) -> Result<Vec<Input>, Failure> {
        let named = match &loaded.config {
            Some(config) => config.inputs(program, &self.reading.for_config(Some(self.order)))?,
            None => self.reading.named_inputs(&self.files, Some(self.order), program)?,
        };
        all_opened_up(&named, program, loaded.config.is_some())
    }
}

/// What a job's rules were read from.
pub struct Loaded {
    pub config: Option<Config>,
    /// The config, the rule files and their tables.
    pub files: Vec<PathBuf>,
    pub has_sigma: bool,
}
