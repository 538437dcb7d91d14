//! What `cep run` is asked to do.

use std::num::NonZero;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use cep_core::internal::{InputOptions, Program, Year};
use cep_io::{Format, Input, OutputFormat, Settings};
use cep_lang::{Nanos, parse_duration};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::tz::TimeZone;

use crate::failure::Failure;

#[derive(clap::Args)]
#[command(
    override_usage = "cep run [OPTIONS] RULES... [TYPE=]INPUT...",
    after_help = "Exits with 0 if it read everything, with 1 if some record or value was rejected, late or dropped at a \
                  limit, and with 2 if it could not run."
)]
pub struct Arguments {
    /// Rule files, which end in .cep, and inputs. `-` is standard input; `TYPE=` gives all of an input's records that type
    #[arg(required = true, value_name = "FILES")]
    files: Vec<PathBuf>,
    /// The inputs' format [default: by each file's ending; .log is lines, standard input is jsonl]
    #[arg(long, value_parser = named(&Format::NAMED))]
    pub format: Option<Format>,
    /// How to write matches
    #[arg(long, value_name = "FORMAT", default_value = "jsonl", value_parser = named(&OutputFormat::NAMED))]
    pub output: OutputFormat,
    /// How far out of order each input may be
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = duration)]
    lateness: Nanos,
    /// Take the inputs in any order, by holding their events in memory until the end
    #[arg(long, conflicts_with = "follow")]
    sort: bool,
    /// At the end, also report absences that rest on time after the last event
    #[arg(long)]
    pub drain: bool,
    /// Wait for files to grow, through rotation, with the clock running; stop with Ctrl-C
    #[arg(long)]
    pub follow: bool,
    /// The zone of times that have none, such as Europe/Berlin or +02:00
    #[arg(long, value_name = "ZONE", default_value = "UTC", allow_hyphen_values = true, value_parser = zone)]
    tz: TimeZone,
    /// The year in which an input begins if its times have none [default: within the last twelve months]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i16).range(1678..=2261))]
    year: Option<i16>,
    /// How many threads parse the inputs; the matches do not depend on it [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    threads: Option<u16>,
    /// Write each bad or late record to this file, as JSON Lines
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,
    /// How much attempts and windows may hold before the oldest are dropped
    #[arg(long, value_name = "SIZE", default_value = "2GiB")]
    pub max_state: ByteSize,
}

impl Arguments {
    pub fn settings(&self) -> Settings {
        Settings {
            lateness: (!self.sort).then_some(self.lateness),
            drain: self.drain,
            follow: self.follow,
            threads: self
                .threads
                .map_or_else(|| std::thread::available_parallelism().map_or(1, NonZero::get), usize::from),
            max_state: self.max_state.as_u64().try_into().unwrap_or(usize::MAX),
        }
    }

    pub fn rule_files(&self) -> Result<Vec<PathBuf>, Failure> {
        let rules: Vec<_> = self.files.iter().filter(|path| is_rule_file(path)).cloned().collect();
        if rules.is_empty() { Err(usage("no rules: name a file that ends in .cep")) } else { Ok(rules) }
    }

    pub fn inputs(&self, program: &Program) -> Result<Vec<Input>, Failure> {
        let named: Vec<_> = self.files.iter().filter(|path| !is_rule_file(path)).map(|path| split_type(path)).collect();
        let is_stdin = |path: &Path| path == "-";
        if named.is_empty() {
            return Err(usage("no input: name a file, or `-` for standard input"));
        } else if named.iter().filter(|(_, path)| is_stdin(path)).count() > 1 {
            return Err(usage("standard input can be read only once"));
        }
        // In `--format syslog auth.log alerts.csv`, the flag is meant for the file that needs it.
        let told_by_ending = |path: &Path| Format::of_path(path).filter(|format| *format != Format::Lines);
        let is_for_all = named.iter().all(|(_, path)| told_by_ending(path).is_some());
        let input = |&(type_name, path): &(Option<&str>, &Path)| {
            let format = match self.format {
                Some(given) if is_for_all => given,
                Some(given) => told_by_ending(path).unwrap_or(given),
                None if is_stdin(path) => Format::Jsonl,
                // Opening it will fail, which says more.
                None if !path.exists() || path.is_dir() => Format::Lines,
                None => Format::of_path(path).ok_or_else(|| {
                    usage(format!("the name of {} does not tell its format: give --format", path.display()))
                })?,
            };
            let options = InputOptions {
                name: if is_stdin(path) { "stdin".into() } else { path.to_string_lossy().into() },
                bound_type: type_name.map(|name| program.schema.type_named(name)).transpose().map_err(usage)?,
                zone: self.tz.clone(),
                year: self.year.map_or(Year::Required, Year::BeginsIn),
            };
            Ok(Input { path: (!is_stdin(path)).then(|| path.into()), format, options })
        };
        named.iter().map(input).collect()
    }
}

fn usage(message: impl ToString) -> Failure {
    Failure::Usage(message.to_string())
}

fn is_rule_file(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("cep"))
}

/// Splits `TYPE=FILE`, unless that is itself a file, as `date=2025-01-31/events.csv` may be.
fn split_type(argument: &Path) -> (Option<&str>, &Path) {
    match argument.to_str().and_then(|text| text.split_once('=')) {
        Some((name, path)) if !name.contains('/') && !argument.exists() => (Some(name), Path::new(path)),
        _ => (None, argument),
    }
}

fn named<T: Copy + Send + Sync>(choices: &'static [(&'static str, T)]) -> impl TypedValueParser<Value = T> {
    let chosen = |name: String| {
        choices.iter().find(|(known, _)| *known == name).map(|(_, choice)| *choice).ok_or("no such choice")
    };
    PossibleValuesParser::new(choices.iter().map(|(name, _)| name)).try_map(chosen)
}

fn duration(text: &str) -> Result<Nanos, &'static str> {
    parse_duration(text)
        .or((text == "0").then_some(0))
        .ok_or("write a number with a unit, such as 500ms, 30s, 5m or 2h")
}

fn zone(text: &str) -> Result<TimeZone, &'static str> {
    let parsed = jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(text);
    parsed.map_err(|_| "write a zone such as Europe/Berlin, or an offset such as +02:00")
}
