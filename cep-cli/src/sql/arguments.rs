//! What `cep sql` is asked to do.

use std::num::NonZero;
use std::path::PathBuf;

use bytesize::ByteSize;
use cep_core::program::Program;
use cep_io::{Input, OutputFormat, Settings};

use crate::failure::Failure;
use crate::inputs::{Order, Reading, is_rule_file, named, opened_up, split_type};

const FOR_RULES: &str = "For the tables of rules";

#[derive(clap::Args)]
#[command(
    override_usage = "cep sql [OPTIONS] QUERY [[NAME=]FILE]...",
    after_help = "Exits with 0 if every record that it read was good, with 1 if some record or value was rejected, late \
                  or dropped at a limit, and with 2 if it could not answer."
)]
pub struct Arguments {
    /// A SELECT, or `SHOW TABLES`, or `DESCRIBE table`
    pub query: String,
    /// The tables' files; `-` is standard input. Without `NAME=`, a file is a table under its own name, a part of the
    /// table `events`, and an input of the rules
    #[arg(value_name = "FILES")]
    files: Vec<PathBuf>,
    /// A rule file whose event types and rules are tables too. `TYPE=FILE` then gives all of a file's records that type
    #[arg(long, value_name = "RULES")]
    rules: Vec<PathBuf>,
    #[command(flatten)]
    pub reading: Reading,
    /// How to write the answer
    #[arg(long, value_name = "FORMAT", default_value = "table", value_parser = named(&OutputFormat::NAMED))]
    pub output: OutputFormat,
    /// How much the query may hold in memory, and likewise the rules
    #[arg(long, value_name = "SIZE", default_value = "2GiB")]
    max_state: ByteSize,
    #[command(flatten, next_help_heading = FOR_RULES)]
    order: Order,
    /// At the end, also report absences that rest on time after the last event
    #[arg(long, help_heading = FOR_RULES)]
    drain: bool,
}

/// The inputs of the rules, and the files that are tables of their own.
type Inputs = (Vec<Input>, Vec<(String, Input)>);

impl Arguments {
    pub fn settings(&self) -> Settings {
        Settings {
            repairs: false,
            drain: self.drain,
            trusts_dates: false,
            follow: false,
            threads: std::thread::available_parallelism().map_or(1, NonZero::get),
            max_state: self.max_state.as_u64().try_into().unwrap_or(usize::MAX),
        }
    }

    /// Of `--rules *.cep`, the flag gets only the first.
    pub fn rule_files(&self) -> Vec<PathBuf> {
        self.rules.iter().chain(self.files.iter().filter(|path| is_rule_file(path))).cloned().collect()
    }

    pub fn inputs(&self, program: &Program) -> Result<Inputs, Failure> {
        let given = self.files.iter().filter(|path| !is_rule_file(path)).map(|path| split_type(path));
        let (names, paths): (Vec<_>, Vec<_>) = given.map(|(name, path)| (name, path.to_owned())).unzip();
        let (mut inputs, mut named) = Inputs::default();
        if paths.is_empty() {
            return Ok((inputs, named));
        }
        let mut each = Vec::new();
        for (name, given) in names.into_iter().zip(self.reading.named_inputs(&paths, Some(self.order), program)?) {
            each.extend(opened_up(&given, program, false)?.into_iter().map(|input| (name, input)));
        }
        for (name, mut input) in each {
            // A table that the query does not read would hide a wrong path.
            if let Some(Err(cause)) = input.path.as_ref().map(|path| path.metadata()) {
                return Err(cep_io::Error::Input { name: input.options.name.into(), cause }.into());
            }
            let named_type = name.and_then(|name| program.schema.type_named(name).ok());
            input.options.bound_type = named_type.or(input.options.bound_type);
            match name.filter(|_| named_type.is_none()) {
                Some(name) if program.plan.types.iter().any(|ty| ty.name.eq_ignore_ascii_case(name)) => {
                    return Err(Failure::usage(format!(
                        "the rules already have a table `{name}`: choose another name, or an event type's exact one"
                    )));
                }
                Some(name) => named.push((name.into(), input)),
                None => inputs.push(input),
            }
        }
        Ok((inputs, named))
    }
}
