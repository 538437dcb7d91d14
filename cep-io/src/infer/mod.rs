//! From the records of an input to their shape, and to `event` declarations. `cep infer`, `cep sql` and the REPL all get
//! their types here.
//!
//! `records` reads whole records, and a `profile` takes their values one by one, so no type depends on where a value
//! stands. `types` and `times` judge the values of one path, and `names` names it. `kinds` sorts records into subtypes,
//! `messages` looks into free text, and `write` spells the result.

mod kinds;
mod messages;
mod names;
mod profile;
mod records;
mod shortcut;
mod times;
mod types;
mod write;

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cep_core::decode::{DecimalMark, Schema};
use cep_lang::plan::{Field, Origin, TimeLayout};
use cep_lang::{Nanos, Text, Type};

use crate::parse::{Members, csv};
use crate::{Error, Format, Input};
use kinds::Kinds;
use messages::Template;
pub use names::{spelled, type_name};
pub(crate) use profile::FIELDS;
use profile::Profile;
use records::Beginning;
use types::Judge;
pub use write::literal;

/// The most records in a sample.
pub const SAMPLE_RECORDS: usize = 10_000;
/// The most text in a sample.
const SAMPLE_BYTES: usize = 4 << 20;

/// What a shape is wanted for.
#[derive(Clone, Copy)]
pub enum Purpose<'p> {
    /// Declarations for the first records.
    Sample,
    /// Declarations for all, unless this flag is set first.
    Declarations(&'p AtomicBool),
    /// Likewise the columns of a table, which needs no time and can have any name.
    Table(&'p AtomicBool),
}

/// What the records of some inputs are like.
pub struct Shape {
    /// The format in which the first were read.
    pub format: Format,
    /// All of them, taken as one kind.
    pub all: Kind,
    /// Whether the inputs may have more.
    pub is_sample: bool,
    /// The fields that tell kinds of records apart, and the records that have each set of values, without those fields.
    /// There are none unless they sort nearly all records.
    sorted_by: Vec<Text>,
    kinds: Vec<(Vec<Text>, Kind)>,
    /// Whether any has a `type`, which keeps it from being of the only declared type.
    has_types: bool,
    /// The regex that finds the time in a plain line.
    time_regex: Option<String>,
    templates: Vec<Template>,
}

/// What some records have in common.
#[derive(Default)]
pub struct Kind {
    /// How many there are.
    pub records: usize,
    /// Fields that read them without a bad value. The event's time is first. Of plain lines that is `ts`, which only the
    /// declarations find in the `message`. In a table, one that never had a value has the type `Any`.
    pub fields: Vec<Field>,
    /// How far out of order they are.
    pub disorder: Nanos,
    /// The paths of dates that have two readings, each with the layout chosen and the other.
    pub(crate) rivals: Vec<[String; 3]>,
    /// Whether they have more names than can be fields.
    pub(crate) is_too_wide: bool,
    /// What the user should know of a field, by its name.
    notes: HashMap<Text, String>,
    /// What no field can read, and why.
    left_out: Vec<String>,
}

impl Shape {
    /// Reads inputs one after another. What is read of a pipe is used up. Gives nothing if they have no records.
    pub fn of(inputs: &[Input], purpose: Purpose) -> Result<Option<Shape>, Error> {
        let (mut sample, mut sampled_bytes, study) = (Vec::<Members<'static>>::new(), 0, RefCell::new(None::<Study>));
        let mut shortcut = shortcut::Shortcut::default();
        let mut is_known = |input: &Input, block: &_| match (&*study.borrow(), purpose) {
            (Some(Study { all, judge, .. }), Purpose::Table(stop)) if !stop.load(Relaxed) => {
                shortcut.is_known(input, block, || all.kind(judge).fields)
            }
            _ => false,
        };
        let (flow, beginning) = records::each(inputs, &mut is_known, &mut |record, bytes, beginning| {
            let mut study = study.borrow_mut();
            if let Some(study) = &mut *study {
                study.add(&record);
            } else if sample.len() < SAMPLE_RECORDS && sampled_bytes < SAMPLE_BYTES {
                sample.push(
                    record.into_iter().map(|(name, value)| (name.into_owned().into(), value.into_owned())).collect(),
                );
                sampled_bytes += bytes;
            } else if matches!(purpose, Purpose::Sample) || beginning.format == Format::Lines {
                return ControlFlow::Break(());
            } else {
                study.insert(Study::of(std::mem::take(&mut sample), &inputs[0], beginning, purpose)).add(&record);
            }
            match purpose {
                Purpose::Declarations(stop) | Purpose::Table(stop) if stop.load(Relaxed) => ControlFlow::Break(()),
                _ => ControlFlow::Continue(()),
            }
        })?;
        let (Some(beginning), study) = (beginning, study.into_inner()) else { return Ok(None) };
        if let (Some(reason), true, None) = (beginning.first_fault, sample.is_empty(), &study) {
            return Err(inputs[0].error(io::Error::other(format!("no record can be read; of the first, {reason}"))));
        }
        let study = study.unwrap_or_else(|| Study::of(sample, &inputs[0], &beginning, purpose));
        Ok(Some(study.finish(beginning.format, flow.is_break())))
    }

    /// The values of `type`, if the records have that.
    pub fn types(&self) -> Option<Vec<Text>> {
        let is_by_type = self.sorted_by == [kinds::TYPE];
        self.has_types.then(|| self.kinds.iter().filter(|_| is_by_type).map(|(values, _)| values[0].clone()).collect())
    }

    /// Whether the events get their times from the records.
    pub fn has_times(&self) -> bool {
        let mut kinds = self.kinds.iter().map(|(_, kind)| kind).chain([&self.all]);
        kinds.any(|kind| kind.fields.first().is_some_and(|field| field.ty == Type::Time))
    }
}

/// All that is learnt as records pass. What cannot be learnt so is settled by the sample.
struct Study {
    judge: Judge,
    all: Profile,
    kinds: Option<Kinds>,
    time_regex: Option<String>,
    templates: Vec<Template>,
}

impl Study {
    fn of(mut sample: Vec<Members<'static>>, input: &Input, beginning: &Beginning, purpose: Purpose) -> Study {
        let (format, is_for_table) = (beginning.format, matches!(purpose, Purpose::Table(_)));
        let time_regex =
            if format == Format::Lines && !is_for_table { messages::split_off_times(&mut sample) } else { None };
        let mut judge = Judge::new(format, &input.options, is_for_table);
        judge.date_and_clock = times::date_and_clock(&sample).filter(|_| !is_for_table);
        let fields_by = |judge: &Judge| {
            let mut profile = Profile::default();
            sample.iter().for_each(|record| profile.add_record(record, &[], judge));
            profile.kind(judge).fields
        };
        if let Some((header, rows)) = beginning.table.as_ref().filter(|_| format == Format::Csv) {
            // The decimal mark is shown by the columns of numbers, so those have to be found first.
            judge.mark = DecimalMark::Point;
            judge.mark = csv::mark_shown_in(header, rows, true, &Arc::new(Schema::of_table(&fields_by(&judge))));
        }
        let has_messages = matches!(format, Format::Syslog | Format::Lines) && !is_for_table;
        let templates =
            has_messages.then(|| messages::templates(&sample, &fields_by(&judge), time_regex.is_none(), &judge));
        let kinds = (!is_for_table).then(|| Kinds::for_sample(&sample));
        let mut study =
            Study { judge, all: Profile::default(), kinds, time_regex, templates: templates.unwrap_or_default() };
        // A header alone still names the fields.
        beginning.table.iter().for_each(|(header, _)| study.all.name(&header.names));
        sample.iter().for_each(|record| study.add(record));
        study
    }

    fn add(&mut self, record: &Members) {
        self.all.add_record(record, &[], &self.judge);
        self.kinds.iter_mut().for_each(|kinds| kinds.add(record, &self.judge));
    }

    fn finish(self, format: Format, is_sample: bool) -> Shape {
        let (all, has_types) = (self.all.kind(&self.judge), self.kinds.as_ref().is_some_and(|kinds| kinds.has_types));
        let (sorted_by, kinds) = self.kinds.map(|kinds| kinds.finish(&all, &self.judge)).unwrap_or_default();
        Shape {
            format,
            all,
            is_sample,
            sorted_by,
            kinds,
            has_types,
            time_regex: self.time_regex,
            templates: self.templates,
        }
    }
}

fn field(path: &str, ty: Type) -> Field {
    Field {
        name: path.into(),
        ty,
        origin: Origin::Record(path.into()),
        layout: TimeLayout::Detect,
        members: Vec::new(),
    }
}

/// Real logs have a few stray lines.
fn is_nearly_all(count: usize, all: usize) -> bool {
    10 * count >= 9 * all
}
