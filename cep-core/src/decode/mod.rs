//! From records of any format to a batch of typed events.
//!
//! A format fills a [`Record`] with [`Raw`] values. The [`Decoder`] finds the record's types
//! (`classify`), converts its fields (`convert`) and adds them to the batch's columns.

mod arrow;
mod classify;
mod convert;
mod dating;
mod json;
mod json_split;
mod json_string;
mod json_text;
mod json_value;
mod listing;
mod name_cache;
mod number;
mod objects;
mod paths;
mod probe;
mod provides;
mod record;
mod schema;
mod time;
mod zones;

use std::sync::Arc;

use arrow_array::RecordBatch;
use cep_lang::plan::{Field, Origin, Sample, TypeId};
use cep_lang::{Nanos, Text, Type, Value};
use jiff::tz::TimeZone;

pub use self::arrow::{UUID, row_texts, whole_rows};
pub use self::convert::is_blank;
pub use self::dating::{Dating, joined};
pub use self::json_split::{Next, Splitter, records as json_records};
pub use self::json_text::ValueEnd;
pub use self::listing::Listed;
pub use self::number::DecimalMark;
pub use self::probe::{Probe, Spellings, whole_json};
pub use self::provides::Provides;
pub use self::record::{Raw, Record, Target};
pub use self::schema::{Schema, fields_read};
pub use self::time::{TimeContext, Year, local_time, timestamp};
use self::{classify::Classifier, convert::Converter, name_cache::NameCache, schema::Reading, time::TimeReader};
use crate::batch::{Batch, ColumnBuilder, EventTable, Repeat};
use crate::limits::COPIES_IN_A_BLOCK;
use crate::place::NEVER;
pub use crate::text::text_of;
use crate::{Problem, ProblemKind};

/// Enough to show the user what an input holds, if none of it is of a declared type.
pub const UNKNOWN_TYPES_NOTED: usize = 5;
/// As many as a service keeps to be looked at.
pub const IGNORED_NOTED: usize = 1000;

/// What is true of a whole input.
#[derive(Clone)]
pub struct InputOptions {
    /// Its events' `source`.
    pub name: Text,
    /// The type of all its records.
    pub bound_type: Option<TypeId>,
    /// The zone of times that have none.
    pub zone: TimeZone,
    /// The year of times that have none.
    pub year: Year,
    /// What must be true of its events.
    pub provides: Provides,
    /// Whether an event without a time goes with the input's event before it, and not with the wall clock.
    pub keeps_own_time: bool,
    /// If it does, the time of such events at its beginning, where that is known beforehand.
    pub first_time: Option<Nanos>,
}

impl InputOptions {
    /// An input in UTC whose records name their types.
    pub fn named(name: &str) -> InputOptions {
        InputOptions {
            name: name.into(),
            bound_type: None,
            zone: TimeZone::UTC,
            year: Year::Required,
            provides: Provides::default(),
            keeps_own_time: false,
            first_time: None,
        }
    }
}

/// What came of a run of records.
#[derive(Default)]
pub struct Decoded {
    /// The events.
    pub batch: Batch,
    /// What was wrong, in the order of the records.
    pub problems: Vec<Problem>,
    /// How many records were of no declared type.
    pub ignored: u64,
    /// Which the first [`IGNORED_NOTED`] of them are.
    pub ignored_records: Vec<usize>,
    /// How many were late, but within the reach of repair.
    pub repaired: u64,
    /// The first few things that those had as their `type`.
    pub unknown_types: Vec<String>,
    /// Whether some value was not plain, or was written as another kind than its type is.
    pub has_disguised: bool,
    /// How its events got their times.
    pub dating: Dating,
}

impl Decoded {
    fn report(&mut self, kind: ProblemKind, reason: String) {
        let problem = Problem { record: self.batch.records(), kind, reason };
        // A subtype reads its parent's fields again.
        if !self.problems.iter().rev().take_while(|known| known.record == problem.record).any(|known| *known == problem)
        {
            self.problems.push(problem);
        }
    }
}

/// What a record's `type` says about its event type.
#[derive(Clone, Copy, PartialEq)]
pub enum Typing {
    /// It names that, and the record is ignored if nothing is declared so.
    ByName,
    /// It names that, if something is declared so.
    ByNameIfDeclared,
    /// Nothing: it is a field like any other.
    Not,
}

struct TableBuilder {
    events: Vec<u32>,
    columns: Vec<ColumnBuilder>,
}

/// Turns one input's records into batches.
pub struct Decoder {
    schema: Arc<Schema>,
    name: Text,
    pub(crate) bound_type: Option<TypeId>,
    /// The type of records that name none, if only one can be meant.
    only_type: Option<TypeId>,
    provides: Provides,
    converter: Converter,
    classifier: Classifier,
    cache: NameCache,
    /// By type, from its first event on.
    tables: Vec<Option<TableBuilder>>,
    /// Whether the batch at hand is known to be one record.
    is_lone: bool,
    /// Events dated after this are rejected.
    latest: Nanos,
    keeps_own_time: bool,
    first_time: Option<Nanos>,
    /// What a record's `type` says.
    pub typing: Typing,
    /// The slots that get a text unless the record fills them.
    defaults: Vec<(usize, Text)>,
    decoded: Decoded,
}

impl Decoder {
    /// A decoder at the start of an input.
    pub fn new(schema: &Arc<Schema>, options: &InputOptions) -> Decoder {
        let times = TimeReader::new(options.zone.clone(), options.year, 0);
        Decoder {
            schema: Arc::clone(schema),
            name: options.name.clone(),
            bound_type: options.bound_type,
            only_type: schema.only_type_but(&options.provides.not_types),
            provides: options.provides.clone(),
            converter: Converter { times, mark: DecimalMark::Unknown },
            classifier: Classifier::default(),
            cache: NameCache::default(),
            tables: schema.types.iter().map(|_| None).collect(),
            is_lone: false,
            latest: NEVER,
            keeps_own_time: options.keeps_own_time && schema.may_have(options.bound_type, true),
            first_time: options.first_time,
            typing: Typing::ByName,
            defaults: Vec::new(),
            decoded: Decoded::default(),
        }
    }

    /// What it decodes by.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// Has the events rejected that are dated after this.
    pub fn set_latest(&mut self, time: Nanos) {
        self.latest = time;
    }

    /// Gives the next records a field, unless they have their own of that name.
    pub fn set_default(&mut self, field: Option<(&Target, &str)>) {
        self.defaults.clear();
        self.defaults.extend(field.iter().flat_map(|(target, text)| target.slots().map(|slot| (slot, (*text).into()))));
    }

    /// Says in which zone the next times are that name none.
    pub fn set_zone(&mut self, zone: TimeZone) {
        self.converter.times.zone = zone;
    }

    /// Says, before a batch, whether it will be just one record.
    pub(crate) fn set_lone(&mut self, is_lone: bool) {
        if std::mem::replace(&mut self.is_lone, is_lone) != is_lone {
            self.tables.fill_with(|| None);
        }
    }

    /// Says how to read numbers that could be read in two ways.
    pub fn set_decimal_mark(&mut self, mark: DecimalMark) {
        self.converter.mark = mark;
    }

    /// An empty record, to be filled and taken again and again.
    pub fn record<'a>(&self) -> Record<'a> {
        Record::new(&self.schema.names)
    }

    /// Where the name of a record's next field leads; `position` counts its fields from 0.
    pub fn find(&mut self, position: usize, name: &str) -> &Target {
        if position == 0 {
            self.cache.begin_record();
        }
        let number = self.cache.find(&self.schema.names, name_cache::ROOT, name);
        self.cache.target(number)
    }

    /// Whether its records have had a name that no type reads.
    pub fn has_met_unread(&self) -> bool {
        self.cache.has_unread
    }

    /// Takes the next record, and empties it.
    #[inline]
    pub fn take(&mut self, record: &mut Record) {
        self.take_times(record, 1);
    }

    /// Takes the next record so many times, and empties it.
    #[inline]
    pub fn take_times(&mut self, record: &mut Record, times: u32) {
        for (slot, text) in &self.defaults {
            if record.slots[*slot] == Raw::Missing {
                record.slots[*slot] = text.to_string().into();
            }
        }
        let named = self.bound_type.or_else(|| {
            let declared = match &record.slots[self.schema.type_slot] {
                _ if self.typing == Typing::Not => None,
                Raw::Text(name) if !name.is_empty() => self.schema.type_of_record(name),
                Raw::Missing | Raw::Text(_) => return self.only_type,
                _ => None,
            };
            declared.or_else(|| self.only_type.filter(|_| self.typing != Typing::ByName || self.schema.reads_whole()))
        });
        let has_own_line = self.share_message(record);
        let (copies, events) =
            (if times > 1 { self.allowed_copies(times - 1) } else { 0 }, self.decoded.batch.events.len());
        // A `when` may read a joined time, and its groups may be the parts of one.
        let joins = !self.schema.joins.is_empty();
        if joins {
            self.join(record);
        }
        self.classifier.classify(&self.schema, &self.converter, &self.name, record, named, false);
        if joins {
            self.join(record);
        }
        match self.classifier.types.first() {
            None => self.ignore(&record.slots[self.schema.type_slot]),
            _ if self.provides.promises_anything()
                && let Some(reason) =
                    self.provides.breach(&self.schema, &self.converter, &self.classifier.types, record) =>
            {
                self.decoded.report(ProblemKind::Rejected, reason)
            }
            Some(&first) => match self.date(first, record) {
                Ok(time) => self.add_event(time, record),
                Err(reason) => self.decoded.report(ProblemKind::Rejected, reason),
            },
        }
        if copies > 0 {
            // A plain line is one line, whatever it says.
            self.classifier.types.retain(|&id| !(has_own_line && self.schema.types[id].is_plain));
            let time = self.decoded.batch.events.get(events).filter(|_| !self.classifier.types.is_empty());
            self.add_copies(record, copies, time.map(|(time, _)| *time));
        }
        record.clear();
        self.decoded.batch.records += 1;
    }

    /// Gives the next record's whole line to the types that were written for plain lines, whatever `message` it has.
    pub fn set_line<'a>(&self, record: &mut Record<'a>, line: &'a str) {
        self.schema.line_slots.inspect(|&[_, slot]| record.slots[slot] = line.into());
    }

    /// Gives the next record's JSON to the types that read all of it, if any do.
    #[inline]
    pub fn set_whole<'a>(&self, record: &mut Record<'a>, json: impl FnOnce() -> Raw<'a>) {
        if let Some(slot) = self.schema.whole_slot {
            record.slots[slot] = json();
        }
    }

    /// Unless a record has been given a line, its `message` stands for that. Says whether it had one.
    #[inline]
    fn share_message(&self, record: &mut Record) -> bool {
        let Some([message, line]) = self.schema.line_slots else { return false };
        let has_line = record.slots[line] != Raw::Missing;
        if !has_line {
            record.slots[line] = record.slots[message].clone();
        }
        has_line
    }

    #[cold]
    fn allowed_copies(&mut self, wanted: u32) -> u32 {
        let left = COPIES_IN_A_BLOCK - (self.decoded.batch.records - self.decoded.batch.records() as u32);
        if wanted > left {
            self.report_value(format!(
                "it counts once, since lines close together may repeat {COPIES_IN_A_BLOCK} times in all"
            ));
            return 0;
        }
        wanted
    }

    /// Copies are numbered even if the record is no event, so that no place depends on the rules.
    #[cold]
    fn add_copies(&mut self, record: &Record, copies: u32, time: Option<Nanos>) {
        let batch = &mut self.decoded.batch;
        batch.repeats.push(Repeat { record: batch.records, written: batch.records() as u32, copies });
        for _ in 0..copies {
            self.decoded.batch.records += 1;
            time.inspect(|&time| self.add_event(time, record));
        }
    }

    /// Counts the next record as one that its format could not read.
    pub fn reject(&mut self, reason: String) {
        self.decoded.report(ProblemKind::Rejected, reason);
        self.decoded.batch.records += 1;
    }

    /// Reports a fault in the next record that does not keep it from being read.
    pub fn report_value(&mut self, reason: String) {
        self.decoded.report(ProblemKind::BadValue, reason);
    }

    /// Takes one JSON object, with `record` as room to work in.
    #[inline]
    pub fn take_json<'a>(&mut self, text: &'a str, record: &mut Record<'a>) {
        match json::read(text, record, &self.schema.names, &mut self.cache) {
            Ok(()) => {
                self.set_whole(record, || text.into());
                self.take(record)
            }
            Err(reason) => {
                record.clear();
                match json_text::quote_non_numbers(text) {
                    Some(mended) => self.take_json(&mended, &mut self.record()),
                    None => self.reject(reason),
                }
            }
        }
    }

    /// Takes each row of a batch.
    pub fn take_arrow(&mut self, batch: &RecordBatch) {
        let columns = arrow::Columns::new(&self.schema.names, "", batch.schema_ref().fields(), batch.columns());
        let mut record = self.record();
        for row in 0..batch.num_rows() {
            columns.fill(row, &mut record);
            self.set_whole(&mut record, || row_texts(&batch.slice(row, 1)).collect::<String>().into());
            self.take(&mut record);
        }
    }

    /// Takes a test's event, which is of its type whatever that type's `when` says.
    pub(crate) fn take_sample(&mut self, time: Nanos, sample: &Sample) {
        let (reading, mut record) = (&self.schema.types[sample.event_type], self.record());
        record.slots[self.schema.type_slot] = Raw::Text(reading.declared.name.to_string().into());
        let time_value = reading.time_field.map(|field| (field, Value::Time(time)));
        let named =
            |(field, value): &(usize, Value)| (name_in_record(&reading.declared.fields[*field]).into(), value.clone());
        self.set_whole(&mut record, || objects::as_json(&Value::Object(sample.values.iter().map(named).collect())));
        for (field, value) in sample.values.iter().chain(&time_value) {
            match reading.field_slots[*field] {
                Some(slot) => record.slots[slot] = objects::as_in_record(value, &reading.declared.fields[*field]),
                None => self.name = value.to_string().into(),
            }
        }
        if let (true, Some([message, line])) = (self.share_message(&mut record), self.schema.line_slots) {
            record.slots[message] = record.slots[line].clone();
        }
        self.classifier.classify(&self.schema, &self.converter, &self.name, &mut record, Some(sample.event_type), true);
        self.add_event(time, &record);
        self.decoded.batch.records += 1;
    }

    /// What has come of the records since the last call.
    pub fn finish(&mut self) -> Decoded {
        for (event_type, table) in self.tables.iter_mut().enumerate() {
            if let Some(TableBuilder { events, columns }) = table.as_mut().filter(|table| !table.events.is_empty()) {
                let columns = columns.iter_mut().map(ColumnBuilder::finish).collect();
                self.decoded.batch.tables.push(EventTable { event_type, events: std::mem::take(events), columns });
            }
        }
        self.decoded.dating.has_leaned = self.converter.times.has_leaned.take();
        std::mem::take(&mut self.decoded)
    }

    fn ignore(&mut self, type_name: &Raw) {
        let Decoded { batch, ignored, ignored_records, unknown_types, .. } = &mut self.decoded;
        ignored_records.extend((ignored_records.len() < IGNORED_NOTED).then(|| batch.records()));
        *ignored += 1;
        if *type_name != Raw::Missing && *ignored <= 100 && unknown_types.len() < UNKNOWN_TYPES_NOTED {
            unknown_types.extend(Some(type_name.shown()).filter(|name| !unknown_types.contains(name)));
        }
    }

    #[inline]
    fn add_event(&mut self, time: Nanos, record: &Record) {
        let Decoder { schema, name, converter, classifier, tables, is_lone, decoded, .. } = self;
        let event = decoded.batch.events.len() as u32;
        decoded.batch.events.push((time, decoded.batch.records));
        let first = &schema.types[classifier.types[0]];
        let time_slot = first.time_field.filter(|_| schema.needs_times).and_then(|field| first.field_slots[field]);
        for &event_type in &classifier.types {
            let reading = &schema.types[event_type];
            let table = tables[event_type].get_or_insert_with(|| TableBuilder::new(reading, name, *is_lone));
            table.events.push(event);
            for ((field, &slot), column) in
                reading.declared.fields.iter().zip(&reading.field_slots).zip(&mut table.columns)
            {
                // The commonest values go straight to their columns.
                match (record.get(slot), &field.ty, column) {
                    (Raw::Text(text), _, ColumnBuilder::Text(texts)) => texts.append_value(text),
                    (Raw::Int(number), Type::Int, ColumnBuilder::Whole(ints, _)) => ints.append_value(*number),
                    (Raw::Bool(truth), _, ColumnBuilder::Bool(truths)) => truths.append_value(*truth),
                    // What no rule reads need only be checked.
                    (Raw::Missing, _, ColumnBuilder::Constant(_))
                    | (Raw::Text(_), Type::String, ColumnBuilder::Constant(_))
                    | (Raw::Int(_), Type::Int, ColumnBuilder::Constant(_)) => {}
                    (Raw::Int(_), Type::String, ColumnBuilder::Constant(_)) => decoded.has_disguised = true,
                    (_, Type::Time, column) if slot.is_none() || slot == time_slot => match column {
                        ColumnBuilder::Constant(_) => {}
                        column => column.push(Value::Time(time)),
                    },
                    (raw, Type::List(_), column) if !field.members.is_empty() => {
                        column.push(
                            converter.objects(raw, field, &mut |reason| decoded.report(ProblemKind::BadValue, reason)),
                        )
                    }
                    (raw, ty, column) => {
                        decoded.has_disguised |= matches!(
                            (raw, ty.item()),
                            (Raw::List(_) | Raw::Members(_) | Raw::Object, _)
                                | (Raw::Text(_), Type::Int | Type::Float | Type::Bool)
                                | (Raw::Float(_), Type::Int | Type::Bool)
                                | (Raw::Int(_), Type::Bool)
                                | (Raw::Int(_) | Raw::Float(_) | Raw::Bool(_), Type::String)
                        );
                        column.push(converter.convert(raw, ty, &field.layout).unwrap_or_else(|reason| {
                            decoded.report(ProblemKind::BadValue, complaint(field, raw, reason));
                            Value::Null
                        }))
                    }
                }
            }
        }
    }
}

impl TableBuilder {
    fn new(reading: &Reading, input_name: &Text, is_lone: bool) -> TableBuilder {
        let column = |(field, &is_read): (&Field, &bool)| match field.origin {
            _ if !is_read => ColumnBuilder::Constant(Value::Null),
            Origin::InputName => ColumnBuilder::Constant(Value::String(input_name.clone())),
            _ if is_lone => ColumnBuilder::Lone(Value::Null),
            _ => ColumnBuilder::new(&field.ty),
        };
        TableBuilder {
            events: Vec::new(),
            columns: reading.declared.fields.iter().zip(&reading.is_read).map(column).collect(),
        }
    }
}

/// What the input calls a field.
pub fn name_in_record(field: &Field) -> &str {
    match &field.origin {
        Origin::Record(path) | Origin::Joined(_, path) => path,
        Origin::FirstOf(paths) => &paths[0],
        _ => &field.name,
    }
}

fn complaint(field: &Field, raw: &Raw, reason: &str) -> String {
    format!("`{}`: {} {reason}", name_in_record(field), raw.shown())
}
