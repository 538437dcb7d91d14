//! The flags and arguments with which every command names its inputs.

use std::path::{Path, PathBuf};

use cep_core::internal::{InputOptions, Program, Provides, Year};
pub use cep_dist::config::{duration, zone};
use cep_io::{Format, Input, archive};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::tz::TimeZone;

use crate::failure::Failure;

/// How to read inputs.
#[derive(Clone, clap::Args)]
pub struct Reading {
    /// The inputs' format [default: by each file's ending; .log is lines, standard input is jsonl]
    #[arg(long, value_parser = named(&Format::NAMED))]
    pub format: Option<Format>,
    /// The zone of times that have none, such as Europe/Berlin or +02:00
    #[arg(long, value_name = "ZONE", default_value = "UTC", allow_hyphen_values = true, value_parser = zone)]
    pub tz: TimeZone,
    /// The year in which an input begins if its times have none [default: within the last twelve months]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i16).range(1678..=2261))]
    pub year: Option<i16>,
}

impl Reading {
    pub fn zone(&self) -> &TimeZone {
        &self.tz
    }

    /// The inputs among `files`, each of which is `[TYPE=]PATH`, `-` or a rule file.
    pub fn inputs(&self, files: &[PathBuf], program: &Program) -> Result<Vec<Input>, Failure> {
        Ok(self.inputs_of_each(files, program)?.concat())
    }

    /// The same, for each file that is not a rule file. An archive has an input for each source.
    pub fn inputs_of_each(&self, files: &[PathBuf], program: &Program) -> Result<Vec<Vec<Input>>, Failure> {
        let named: Vec<_> = files.iter().filter(|path| !is_rule_file(path)).map(|path| split_type(path)).collect();
        let is_stdin = |path: &Path| path == "-";
        if named.is_empty() {
            return Err(Failure::usage("no input: name a file, or `-` for standard input"));
        } else if named.iter().filter(|(_, path)| is_stdin(path)).count() > 1 {
            return Err(Failure::usage("standard input can be read only once"));
        }
        // In `--format syslog auth.log alerts.csv`, the flag is meant for the file that needs it.
        let is_for_all = named.iter().all(|(_, path)| tells_format(path));
        let input = |&(type_name, path): &(Option<&str>, &Path)| {
            let format = match self.format {
                Some(given) if is_for_all => given,
                Some(given) => Format::of_path(path).filter(|_| tells_format(path)).unwrap_or(given),
                None if is_stdin(path) => Format::Jsonl,
                // Opening it will fail, which says more; and a folder's files tell their own.
                None if !path.exists() || path.is_dir() => Format::Lines,
                None => Format::of_path(path).ok_or_else(|| {
                    Failure::usage(format!("the name of {} does not tell its format: give --format", path.display()))
                })?,
            };
            let options = InputOptions {
                name: if is_stdin(path) { "stdin".into() } else { path.to_string_lossy().into() },
                bound_type: type_name
                    .map(|name| program.schema.type_named(name))
                    .transpose()
                    .map_err(Failure::usage)?,
                zone: self.tz.clone(),
                year: self.year.map_or(Year::Required, Year::BeginsIn),
                provides: Provides::default(),
            };
            if !is_stdin(path) && path.is_dir() {
                // Without rules there is no type to find.
                let schema = Some(&*program.schema).filter(|_| !program.plan.types.is_empty());
                return Ok(archive::inputs_in(path, &options, schema)?);
            }
            Ok(vec![Input { path: (!is_stdin(path)).then(|| path.into()), format, options }])
        };
        named.iter().map(input).collect()
    }
}

/// Whether a file's ending tells its format. Any kind of log may end in `.log`.
pub fn tells_format(path: &Path) -> bool {
    Format::of_path(path).is_some_and(|format| format != Format::Lines)
}

pub fn is_rule_file(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("cep"))
}

/// Splits `TYPE=FILE`, unless that is itself a file, as `date=2025-01-31/events.csv` may be.
pub fn split_type(argument: &Path) -> (Option<&str>, &Path) {
    match argument.to_str().and_then(|text| text.split_once('=')) {
        Some((name, path)) if !name.contains('/') && !argument.exists() => (Some(name), Path::new(path)),
        _ => (None, argument),
    }
}

pub fn named<T: Copy + Send + Sync>(choices: &'static [(&'static str, T)]) -> impl TypedValueParser<Value = T> {
    let chosen = |name: String| {
        choices.iter().find(|(known, _)| *known == name).map(|(_, choice)| *choice).ok_or("no such choice")
    };
    PossibleValuesParser::new(choices.iter().map(|(name, _)| name)).try_map(chosen)
}
