//! What `cep run` is asked to do.

use std::num::NonZero;
use std::path::PathBuf;

use bytesize::ByteSize;
use cep_core::internal::Program;
use cep_io::{Input, OutputFormat, Settings};
use cep_lang::Nanos;
use cep_lang::plan::Plan;

use crate::failure::Failure;
use crate::inputs::{Reading, duration, is_rule_file, named};
use crate::rule_files;
use cep_dist::config::Config;

#[derive(clap::Args)]
#[command(
    override_usage = "cep run [OPTIONS] RULES... [TYPE=]INPUT...\n       cep run [OPTIONS] CONFIG.toml",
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
    /// Rule files, which end in .cep, and inputs; or a config, which ends in .toml. `-` is standard input; `TYPE=` gives all of an input's records that type
    #[arg(required = true, value_name = "FILES")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    pub reading: Reading,
    /// How far out of order each input may be
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = duration)]
    lateness: Nanos,
    /// Take the inputs in any order, by holding their events in memory until the end
    #[arg(long)]
    sort: bool,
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
            lateness: (!self.sort).then_some(self.lateness),
            drain: self.drain,
            follow,
            threads: self
                .threads
                .map_or_else(|| std::thread::available_parallelism().map_or(1, NonZero::get), usize::from),
            max_state: self.max_state.as_u64().try_into().unwrap_or(usize::MAX),
        }
    }

    /// Compiles the rules.
    pub fn load(&self) -> Result<(Plan, Loaded), Failure> {
        let config = crate::config::of_files_among(&self.files)?;
        let rules = config
            .as_ref()
            .map_or_else(|| self.files.iter().filter(|path| is_rule_file(path)).cloned().collect(), Config::rule_files);
        if rules.is_empty() {
            return Err(Failure::usage("no rules: name a file that ends in .cep"));
        }
        let (plan, mut files) = rule_files::plan_noting_files(&rules)?;
        files.extend(config.iter().map(|config| config.path().into()));
        Ok((plan, Loaded { config, files }))
    }

    /// The inputs, each with how far out of order it may be.
    pub fn inputs(&self, program: &Program, loaded: &Loaded) -> Result<(Vec<Input>, Vec<Option<Nanos>>), Failure> {
        let Some(config) = &loaded.config else {
            let inputs = self.reading.inputs(&self.files, program)?;
            let latenesses = vec![self.settings(false).lateness; inputs.len()];
            return Ok((inputs, latenesses));
        };
        let Reading { format, tz, year } = self.reading.clone();
        Ok((
            config.inputs(program, &cep_dist::config::Reading { format, tz, year })?,
            config.latenesses(self.lateness, self.sort),
        ))
    }
}

/// What a job's rules were read from.
pub struct Loaded {
    pub config: Option<Config>,
    /// The config, the rule files and their tables.
    pub files: Vec<PathBuf>,
}
