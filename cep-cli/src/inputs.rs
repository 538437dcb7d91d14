//! The flags and arguments with which every command names its inputs.

use std::path::{Path, PathBuf};

use cep_core::program::Program;
pub use cep_dist::config::duration;
use cep_io::{Encoding, Format, Input, Lateness, archive, zone};
use cep_lang::Nanos;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::tz::TimeZone;

use crate::failure::Failure;

/// How to read inputs.
#[derive(Clone, clap::Args)]
pub struct Reading {
    /// The inputs' format [default: by each file's ending, or else by its text]
    #[arg(long, value_parser = named(&Format::NAMED))]
    pub format: Option<Format>,
    /// A line that does not begin with a time continues the record before, as in a stack trace
    #[arg(long)]
    pub multiline: bool,
    /// The text's encoding, such as latin1 or shift_jis [default: UTF-8, or as a byte order mark says]
    #[arg(long, value_name = "NAME", value_parser = cep_io::encoding)]
    pub encoding: Option<&'static Encoding>,
    /// The zone of times that have none, such as Europe/Berlin or +02:00
    #[arg(long, value_name = "ZONE", default_value = "UTC", allow_hyphen_values = true, value_parser = zone)]
    pub tz: TimeZone,
    /// The year in which an input begins if its times have none [default: within the last twelve months]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i16).range(1678..=2261))]
    pub year: Option<i16>,
}

/// How far out of order inputs may be.
#[derive(Clone, Copy, clap::Args)]
pub struct Order {
    /// Drop what is further out of order than this [default: nothing of a file; of a pipe or a followed file, what `cep run` cannot repair, and 5s for `cep why` and `cep sim`]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    lateness: Option<Nanos>,
    /// Take even a pipe in any order, by waiting for its end
    #[arg(long)]
    sort: bool,
}

impl Order {
    pub fn lateness(self) -> Lateness {
        Lateness::new(self.lateness, self.sort)
    }
}

impl Reading {
    pub fn zone(&self) -> &TimeZone {
        &self.tz
    }

    /// The same, as it stands in for the keys of a config's sources.
    pub fn for_config(&self, order: Option<Order>) -> cep_dist::config::Reading {
        let Reading { format, multiline, encoding, tz, year } = self.clone();
        let (lateness, sort) = order.map_or((None, false), |order| (order.lateness, order.sort));
        cep_dist::config::Reading { format, encoding, multiline, tz, year, lateness, sort }
    }

    /// One input for each of the `files` that is not a rule file. Each is `[TYPE=]PATH` or `-`, and may be a folder.
    pub fn named_inputs(
        &self,
        files: &[PathBuf],
        order: Option<Order>,
        program: &Program,
    ) -> Result<Vec<Input>, Failure> {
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
            let format = self
                .format
                .filter(|_| is_for_all)
                .or(Format::of_path(path).filter(|_| tells_format(path)))
                .or(self.format);
            let reading = cep_dist::config::Reading { format, ..self.for_config(order) };
            let mut input = match is_stdin(path) {
                true => reading.input("stdin", None),
                false => reading.input(&path.to_string_lossy(), Some(path.into())),
            };
            input.options.bound_type =
                type_name.map(|name| program.schema.type_named(name)).transpose().map_err(Failure::usage)?;
            Ok(input)
        };
        named.iter().map(input).collect()
    }
}

/// What is to be read for an input: itself, the files in its folder, or the sources in its archive. Unless it is a
/// config's source, each file is a `source` of its own.
pub fn opened_up(input: &Input, program: &Program, is_one_source: bool) -> Result<Vec<Input>, Failure> {
    // Without rules there is no type to find.
    let mut inputs = archive::inputs_in(input, Some(&*program.schema).filter(|_| !program.plan.types.is_empty()))?;
    for input in &mut inputs {
        input.options.name = if is_one_source { input.options.name.clone() } else { input.label().into() };
        input.options.first_time = cep_io::first_time(&program.schema, input);
    }
    Ok(inputs)
}

/// The same for several.
pub fn all_opened_up(inputs: &[Input], program: &Program, are_sources: bool) -> Result<Vec<Input>, Failure> {
    Ok(inputs.iter().map(|input| opened_up(input, program, are_sources)).collect::<Result<Vec<_>, _>>()?.concat())
}

/// Whether a file's ending tells its format.
pub fn tells_format(path: &Path) -> bool {
    Format::of_path(path).is_some() && !path.is_dir()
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
