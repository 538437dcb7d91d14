//! Loading rule files and files of events, and inferring types for those that none fits.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use cep_core::decode::{Spellings, Year};
use cep_core::program::Program;
use cep_io::infer::{Purpose, Shape};
use cep_io::{Input, Lateness};
use cep_lang::plan::{Field, Origin, Plan, TypeId};
use cep_lang::{SourceFile, Text};

use super::pieces::{self, Piece, Source};
use super::replay::unless_stopped;
use super::session::Session;
use super::trouble::Trouble;
use super::work::Work;
use crate::failure::Failure;
use crate::inputs::{Order, Reading, is_rule_file, split_type, tells_format};
use crate::{infer, rule_files};

#[derive(clap::Args)]
#[command(mut_args(|arg| if ["format", "multiline", "encoding", "tz", "year"].contains(&arg.get_id().as_str()) { arg.requires("files") } else { arg }))]
#[command(mut_arg("sort", |sort| sort.conflicts_with("lateness").help("Take the files in any order again, after a --lateness")))]
#[command(mut_arg("lateness", |it| it.help("Drop what is further out of order than this [default: nothing]")))]
pub struct Load {
    /// Rule files, which end in .cep, and files of events. `TYPE=` gives all of a file's records that type
    #[arg(value_name = "FILES")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    sigma: rule_files::Sigma,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    order: Order,
}

impl Load {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.sigma.paths.is_empty() && self.order.lateness() == Lateness::Usual
    }
}

#[derive(Clone)]
pub struct EventFile {
    /// Not yet bound to a type.
    pub input: Input,
    /// What stood before `=`.
    given_type: Option<String>,
    /// The fields of its first records, and their values of `type` if they have that.
    paths: Vec<Text>,
    kinds: Option<Vec<Text>>,
}

impl Session {
    pub fn load(&mut self, load: &Load) -> Result<(), Trouble> {
        let (mut work, mut declared, mut inferred) = (self.work.clone(), Vec::new(), Vec::new());
        let (rule_paths, event_files): (Vec<_>, Vec<_>) = load.files.iter().partition(|path| is_rule_file(path));
        for SourceFile { name, text } in rule_files::translated(&load.sigma.paths, false)?.files {
            declared.extend(pieces::cut(Source { name, text, first_line: 1, ..Source::default() }));
        }
        for &path in &rule_paths {
            let SourceFile { name, text } = rule_files::read(path)?;
            declared.extend(pieces::cut(Source { name, text: text.clone(), first_line: 1, ..Source::default() }));
            work.on_disk.push((path.clone(), text));
        }
        // Files keep their order, on which constants and matches depend, and what they no longer have is gone.
        let names: HashSet<_> = declared.iter().map(|piece| &piece.name).collect();
        let is_replaced =
            |old: &Piece| names.contains(&old.name) || rule_paths.iter().any(|path| **path == *old.source.name);
        let at = work.declarations.iter().take_while(|old| !is_replaced(old)).count();
        work.declarations.retain(|old| !is_replaced(old));
        work.declarations.splice(at..at, declared.iter().cloned());
        // As in `cep run`, --format is meant for the files that need it.
        let is_for_all = event_files.iter().all(|path| tells_format(path));
        for argument in &event_files {
            let mut reading = load.reading.clone();
            reading.format = reading.format.filter(|_| is_for_all || !tells_format(argument));
            inferred.extend(work.add_file(argument, &reading, &self.stop)?);
        }
        if load.order.lateness() != Lateness::Usual {
            work.lateness = load.order.lateness();
        }
        let before = self.change(work)?;
        let loaded: Vec<_> = event_files.iter().map(|argument| split_type(argument).1).collect();
        self.tell_of_load(&before, &declared, &inferred, &loaded)
    }
}

impl Work {
    /// Adds a file, or reads it anew. Gives the declarations that had to be inferred for it.
    fn add_file(&mut self, argument: &Path, reading: &Reading, stop: &AtomicBool) -> Result<Vec<Piece>, Trouble> {
        let (given_type, path) = split_type(argument);
        if path == "-" || path.metadata().is_ok_and(|about| !about.is_file() && !about.is_dir()) {
            return Err(Trouble::usage(format!("{} is not a file, and so cannot be replayed", path.display())));
        }
        let (input, shape) = infer::study(path, reading, Purpose::Sample)?;
        let file = EventFile {
            input,
            given_type: given_type.map(infer::checked).transpose()?.map(String::from),
            paths: shape.all.fields.iter().flat_map(|field| field.origin.paths()).map(Text::from).collect(),
            kinds: shape.types(),
        };
        // The sample shows whether declarations are needed, but only all records show their types.
        let whole = || -> Result<Shape, Failure> {
            let whole =
                if shape.is_sample { infer::study(path, reading, Purpose::Declarations(stop))?.1 } else { shape };
            unless_stopped(stop).map(|()| whole)
        };
        let text = match given_type {
            Some(name) if self.find(name).is_ok() => String::new(),
            Some(name) => whole()?.bound_declarations(name),
            None if file.is_taken_by(&self.compile(&[])?.plan) => String::new(),
            None => whole()?.declarations(&self.free_name(&infer::name_for(path), "")),
        };
        let mut inferred = pieces::written("inferred", text);
        inferred.retain(|piece| self.find(&piece.name).is_err());
        self.declare(&inferred);
        match self.files.iter_mut().find(|known| known.is_at(path)) {
            Some(known) => *known = file,
            None => self.files.push(file),
        }
        Ok(inferred)
    }

    /// The files, each bound to the type that it is read as.
    pub fn inputs(&self, program: &Program) -> Result<Vec<Input>, Failure> {
        let input = |file: &EventFile| {
            let mut input = Input { lateness: self.lateness, ..file.input.clone() };
            let given = file.given_type.as_ref().map(|name| {
                let unknown = |_| Failure::usage(format!("{} is read as `{name}`: drop that file first", file.name()));
                program.schema.type_named(name).map_err(unknown)
            });
            input.options.bound_type = given.transpose()?.or_else(|| file.likeliest_type(&program.plan));
            Ok(input)
        };
        self.files.iter().map(input).collect()
    }

    /// An input as it is named on a command line, with its flags.
    pub fn spelled_input(&self, input: &Input, plan: &Plan) -> (String, String) {
        let bound = input.options.bound_type.map(|id| format!("{}=", quoted(&plan.types[id].name))).unwrap_or_default();
        let mut flags = infer::flags(input);
        let zone = jiff::fmt::temporal::DateTimePrinter::new().time_zone_to_string(&input.options.zone);
        flags.extend(zone.ok().filter(|zone| zone != "UTC").map(|zone| format!(" --tz {zone}")));
        if let Year::BeginsIn(year) = input.options.year {
            flags += &format!(" --year {year}");
        }
        (bound + &quoted(&input.options.name), flags)
    }
}

pub fn quoted(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| word.into(), String::from)
}

impl EventFile {
    pub fn name(&self) -> &str {
        &self.input.options.name
    }

    pub fn is_at(&self, path: &Path) -> bool {
        path == self.name() || same_file::is_same_file(path, self.name()).unwrap_or(false)
    }

    /// How many of the fields that come from a record the file has, and how many there are.
    fn holds<'f>(&self, fields: impl IntoIterator<Item = &'f Field>) -> (usize, usize) {
        let mut spellings = Spellings::default();
        let held: HashSet<_> = self.paths.iter().map(|path| spellings.group(path)).collect();
        fields.into_iter().fold((0, 0), |(found, all), field| {
            let paths = field.origin.paths();
            let needed = if matches!(field.origin, Origin::FirstOf(_)) { 1 } else { paths.len() };
            (
                found + paths.iter().filter(|path| held.contains(&spellings.group(path))).take(needed).count(),
                all + needed,
            )
        })
    }

    /// How many of a type's other fields the file has, if it has the time and at least half of those.
    fn fit(&self, plan: &Plan, id: TypeId) -> Option<usize> {
        let event_type = &plan.types[id];
        let (time, times) = self.holds(event_type.time_field().map(|at| &event_type.fields[at]));
        let (found, all) = self.holds(&event_type.fields);
        (time == times && 2 * (found - time) >= all - times).then_some(found)
    }

    /// Records without a `type` are given the type that fits them best, so that declaring another changes nothing.
    fn likeliest_type(&self, plan: &Plan) -> Option<TypeId> {
        let plain = plan.declared().iter().enumerate().filter(|(_, it)| it.when.is_none() && it.parent.is_none());
        let fits = plain.filter(|_| self.kinds.is_none()).filter_map(|(id, _)| Some((self.fit(plan, id)?, id)));
        fits.rev().max_by_key(|(found, _)| *found).map(|(_, id)| id)
    }

    fn is_taken_by(&self, plan: &Plan) -> bool {
        let takes = |id: TypeId| match &plan.types[id].when {
            Some(when) => {
                let (found, all) = self.holds(&when.reads);
                plan.types[id].parent.is_none() && (found > 0 || all == 0) && self.fit(plan, id).is_some()
            }
            None => self.kinds.as_ref().is_some_and(|kinds| kinds.contains(&plan.types[id].name)),
        };
        self.likeliest_type(plan).is_some() || (0..plan.declared().len()).any(takes)
    }
}
