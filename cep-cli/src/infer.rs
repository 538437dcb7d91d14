//! `cep infer`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use cep_io::infer::{Purpose, Shape, type_name};
use cep_io::{Format, Input, Lateness};
use cep_lang::format_duration;

use crate::failure::Failure;
use crate::inputs::{Reading, is_rule_file, opened_up, split_type};
use crate::rule_files;
use crate::words::counted;

#[derive(clap::Args)]
pub struct Arguments {
    /// A file, a folder, or `-` for standard input. `TYPE=` declares one type of that name for all its records
    #[arg(value_name = "[TYPE=]INPUT")]
    input: PathBuf,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(arguments: &Arguments) -> Result<bool, Failure> {
    let ((bound, path), never) = (split_type(&arguments.input), AtomicBool::new(false));
    // A pipe may never end.
    let purpose = if path.is_file() || path.is_dir() { Purpose::Declarations(&never) } else { Purpose::Sample };
    let (mut input, shape) = study(path, &arguments.reading, purpose)?;
    let declarations = match bound {
        Some(name) => shape.bound_declarations(checked(name)?),
        None => shape.declarations(&name_for(path)),
    };
    let mut out = io::stdout();
    writeln!(out, "# From a sample of {}.", counted(shape.all.records as u64, "record"))?;
    if input.allowed_lateness(false).is_some_and(|lateness| lateness < shape.all.disorder) {
        input.lateness = Lateness::Any;
    }
    let flags = flags(&input);
    if !flags.is_empty() {
        writeln!(out, "# Read with{flags}")?;
    }
    if !shape.has_times() {
        writeln!(out, "# No time was found, so events happen as they are read.")?;
    }
    write!(out, "{declarations}")?;
    Ok(true)
}

/// An unbound input and its shape. Unless it is a folder, it keeps the format that was found.
pub fn study(path: &Path, reading: &Reading, purpose: Purpose) -> Result<(Input, Shape), Failure> {
    if is_rule_file(path) {
        return Err(Failure::usage(format!("{} is a rule file: name a file of events", path.display())));
    }
    let no_rules = rule_files::compile(&[])?;
    let input = reading.named_inputs(&[path.into()], None, &no_rules)?.remove(0);
    let shape = Shape::of(&opened_up(&input, &no_rules, false)?, purpose)?;
    let shape = shape.ok_or_else(|| Failure::usage(format!("cannot read {}: it has no records", input.label())))?;
    let syntax = if path.is_dir() { input.syntax } else { input.syntax.with_format(shape.format) };
    Ok((Input { syntax, ..input }, shape))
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

/// The flags with which `cep run` reads a file so, whatever the rules are. Each comes after a space.
pub fn flags(input: &Input) -> String {
    let usual = input.path.as_deref().map_or(Format::Jsonl, |path| Format::of_path(path).unwrap_or(Format::Lines));
    let syntax = input.syntax;
    let flags = [
        (!syntax.finds_format && syntax.format != usual).then(|| format!(" --format {}", syntax.format.name())),
        syntax.multiline.then(|| " --multiline".into()),
        syntax.encoding.map(|encoding| format!(" --encoding {}", encoding.name().to_lowercase())),
        match input.lateness {
            Lateness::UpTo(lateness) => Some(format!(" --lateness {}", format_duration(lateness))),
            Lateness::Any if !input.is_finite() => Some(" --sort".into()),
            Lateness::Any | Lateness::Usual => None,
        },
    ];
    flags.into_iter().flatten().collect()
}
