//! `cep infer`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use cep_io::infer::{Shape, type_name};
use cep_io::{Format, Input};
use cep_lang::{Nanos, SECOND, Type, format_duration};

use crate::failure::Failure;
use crate::inputs::{Reading, is_rule_file, split_type};
use crate::rule_files;
use crate::words::counted;

/// What `cep run` allows unless it is told otherwise.
pub const USUAL_LATENESS: Nanos = 5 * SECOND;

#[derive(clap::Args)]
#[command(mut_arg("format", |format| format.help("The input's format [default: by its ending, or else by its text]")))]
pub struct Arguments {
    /// A file, or `-` for standard input. `TYPE=` declares one type of that name for all its records
    #[arg(value_name = "[TYPE=]INPUT")]
    input: PathBuf,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(arguments: &Arguments) -> Result<bool, Failure> {
    let (bound, path) = split_type(&arguments.input);
    let (_, shape) = sample(path, &arguments.reading)?;
    let declarations = match bound {
        Some(name) => shape.bound_declarations(checked(name)?),
        None => shape.declarations(&name_for(path)),
    };
    let mut out = io::stdout();
    writeln!(out, "# From a sample of {}.", counted(shape.all.records as u64, "record"))?;
    let flags = flags(path, shape.format, lateness_for(shape.all.disorder));
    if !flags.is_empty() {
        writeln!(out, "# Read with{flags}")?;
    }
    if !has_times(&shape) {
        writeln!(out, "# No time was found, so events happen as they are read.")?;
    }
    write!(out, "{declarations}")?;
    Ok(true)
}

/// An unbound input and its shape. Where neither a flag nor its ending tells its format, its text does.
pub fn sample(path: &Path, reading: &Reading) -> Result<(Input, Shape), Failure> {
    if is_rule_file(path) {
        return Err(Failure::usage(format!("{} is a rule file: name a file of events", path.display())));
    }
    let told = reading.format.or(Format::of_path(path).filter(|format| *format != Format::Lines));
    let mut reading = reading.clone();
    reading.format = told.or(Some(Format::Lines));
    let input = reading.inputs(&[path.into()], &*rule_files::compile(&[])?)?.remove(0);
    let shape = if told.is_some() || path.is_dir() { Shape::of(&input) } else { Shape::of_any_format(&input) }?;
    Ok((Input { format: shape.format, ..input }, shape))
}

pub fn checked(name: &str) -> Result<&str, Failure> {
    match name.is_empty() || name.contains(|c: char| c == '`' || c == '.' || c.is_control()) {
        true => Err(Failure::usage(format!("{name:?} cannot be the name of a type"))),
        false => Ok(name),
    }
}

/// `Auth` for `auth.log.1`, and `Speed` for `speed_6005.csv`.
pub fn name_for(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    type_name(name.split('.').next().unwrap_or_default().trim_end_matches(|c: char| !c.is_alphabetic()))
}

pub fn has_times(shape: &Shape) -> bool {
    let mut kinds = shape.kinds.iter().map(|(_, kind)| kind).chain([&shape.all]);
    kinds.any(|kind| kind.fields.first().is_some_and(|field| field.ty == Type::Time))
}

/// A round lateness that admits so much disorder. Past a day, it is better to sort.
pub fn lateness_for(disorder: Nanos) -> Option<Nanos> {
    let round = [30, 60, 300, 900, 3_600, 6 * 3_600, 86_400].map(|seconds| seconds * SECOND);
    [USUAL_LATENESS].into_iter().chain(round).find(|&lateness| lateness >= disorder)
}

/// The flags with which `cep run` reads a file so, each after a space.
pub fn flags(path: &Path, format: Format, lateness: Option<Nanos>) -> String {
    let usual = if path == "-" { Some(Format::Jsonl) } else { Format::of_path(path) };
    let named = Format::NAMED.iter().find(|(_, known)| *known == format && usual != Some(format));
    let order = match lateness {
        Some(USUAL_LATENESS) => String::new(),
        Some(lateness) => format!(" --lateness {}", format_duration(lateness)),
        None => " --sort".into(),
    };
    named.map_or(String::new(), |(name, _)| format!(" --format {name}")) + &order
}
