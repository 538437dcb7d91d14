//! Events in columns, one table for each type, holding only the fields that some rule reads.

use std::ops::Range;

use arrow_array::builder::{BooleanBuilder, Float64Builder, Int64Builder, LargeStringBuilder};
use arrow_array::{Array, BooleanArray, Float64Array, Int64Array, LargeStringArray};
use cep_lang::plan::TypeId;
use cep_lang::{Nanos, Type, Value};

use crate::key::Packed;

/// The events among a run of records.
#[derive(Clone, Default)]
pub struct Batch {
    /// How many records there were, events or not, with the copies of those that count several times.
    pub(crate) records: u32,
    pub(crate) repeats: Vec<Repeat>,
    /// Each event's time, and which of the records it is.
    pub(crate) events: Vec<(Nanos, u32)>,
    pub(crate) tables: Vec<EventTable>,
}

/// A record that counts several times. Each copy has a number, and so a place, of its own.
#[derive(Clone)]
pub(crate) struct Repeat {
    /// Its number with the copies before it counted, and without.
    pub record: u32,
    pub written: u32,
    pub copies: u32,
}

/// The events of one type. An event of several types has a row in the table of each.
#[derive(Clone)]
pub(crate) struct EventTable {
    pub event_type: TypeId,
    /// Which of the batch's events each row is.
    pub events: Vec<u32>,
    /// One for each field.
    pub columns: Vec<Column>,
}

impl EventTable {
    /// The rows of some of its batch's events.
    pub fn rows_of(&self, events: &Range<usize>) -> Range<usize> {
        let row = |first: usize| self.events.partition_point(|&event| (event as usize) < first);
        row(events.start)..row(events.end)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.events[..]) + self.columns.iter().map(Column::bytes).sum::<usize>()
    }
}

impl Batch {
    pub(crate) fn of_one(time: Nanos, event_type: TypeId, fields: impl Iterator<Item = Value>) -> Batch {
        let table = EventTable { event_type, events: vec![0], columns: fields.map(Column::Constant).collect() };
        Batch { records: 1, repeats: Vec::new(), events: vec![(time, 0)], tables: vec![table] }
    }

    /// Some of its events. Their records keep their numbers.
    pub(crate) fn slice(&self, events: Range<usize>) -> Batch {
        let table = |table: &EventTable| {
            let rows = table.rows_of(&events);
            EventTable {
                event_type: table.event_type,
                events: table.events[rows.clone()].iter().map(|event| event - events.start as u32).collect(),
                columns: table.columns.iter().map(|column| column.slice(rows.clone())).collect(),
            }
        };
        let tables = self.tables.iter().map(table).filter(|table| !table.events.is_empty()).collect();
        Batch { records: self.records, repeats: Vec::new(), events: self.events[events].to_vec(), tables }
    }

    /// Roughly how much memory it holds.
    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&self.events[..]) + self.tables.iter().map(EventTable::bytes).sum::<usize>()
    }

    /// How many records were written.
    pub fn records(&self) -> usize {
        self.written(self.records as usize)
    }

    /// Which of the written records one is, or is a copy of.
    pub fn written(&self, record: usize) -> usize {
        let before = &self.repeats[..self.repeats.partition_point(|repeat| repeat.record as usize <= record)];
        before.last().map_or(record, |last| {
            last.written as usize + (record - last.record as usize).saturating_sub(last.copies as usize)
        })
    }

    /// Gives each event two more columns: the name of its input, and its line there.
    pub fn locate(&mut self, input: &str, line_of_record: impl Fn(usize) -> u64) {
        let lines: Vec<_> =
            self.events.iter().map(|event| line_of_record(self.written(event.1 as usize)) as i64).collect();
        for table in &mut self.tables {
            let lines = table.events.iter().map(|&event| lines[event as usize]).collect();
            table.columns.extend([Column::Constant(Value::String(input.into())), Column::Whole(lines, Whole::Int)]);
        }
    }

    /// Each event's time.
    pub fn times(&self) -> impl Iterator<Item = Nanos> {
        self.events.iter().map(|(time, _)| *time)
    }

    /// Each event's written record, and its time.
    pub fn times_by_record(&self) -> impl Iterator<Item = (usize, Nanos)> {
        self.events.iter().map(|&(time, record)| (self.written(record as usize), time))
    }

    /// The latest time among the events.
    pub fn latest_time(&self) -> Option<Nanos> {
        self.times().max()
    }

    /// How many events have this type.
    pub fn count(&self, event_type: TypeId) -> usize {
        self.tables.iter().find(|table| table.event_type == event_type).map_or(0, |table| table.events.len())
    }

    /// One field of each of those events. It is null unless the schema keeps it.
    pub fn values(&self, event_type: TypeId, field: usize) -> Vec<Value> {
        let tables = self.tables.iter().filter(|table| table.event_type == event_type);
        tables.flat_map(|table| (0..table.events.len()).map(|row| table.columns[field].value(row))).collect()
    }

    /// The fields of each event, type by type.
    pub fn rows(&self) -> impl Iterator<Item = Vec<Value>> {
        let row = |table: &EventTable, row| table.columns.iter().map(|column| column.value(row)).collect();
        self.tables.iter().flat_map(move |table| (0..table.events.len()).map(move |at| row(table, at)))
    }

    /// Each type that occurs, and for each of its fields whether it was read and ever had a value.
    pub fn census(&self) -> Vec<(TypeId, Vec<bool>)> {
        self.tables
            .iter()
            .map(|table| (table.event_type, table.columns.iter().map(Column::has_a_value).collect()))
            .collect()
    }
}

/// What a column of whole numbers holds.
#[derive(Clone, Copy)]
pub(crate) enum Whole {
    Int,
    Time,
    Duration,
}

#[derive(Clone)]
pub(crate) enum Column {
    /// The same in every row. A field that no rule reads is always null.
    Constant(Value),
    Bool(BooleanArray),
    Whole(Int64Array, Whole),
    Float(Float64Array),
    Text(LargeStringArray),
    /// Addresses and lists.
    Other(Vec<Value>),
}

/// A column without nulls, of one of the two types that keys mostly have.
#[derive(Clone, Copy)]
pub(crate) enum Plain<'c> {
    Ints(&'c [i64]),
    Texts(Texts<'c>),
}

/// Where each text begins, and all of them end to end.
#[derive(Clone, Copy)]
pub(crate) struct Texts<'c>(&'c [i64], &'c [u8]);

impl Texts<'_> {
    #[inline(always)]
    pub fn packed(self, row: usize) -> Packed {
        let (end, start) = (self.0[row + 1] as usize, self.0[row] as usize);
        Packed::prefix(&self.1[start..], end - start)
    }
}

impl Plain<'_> {
    #[inline(always)]
    pub fn packed(self, row: usize) -> Packed {
        match self {
            Plain::Ints(ints) => Packed::int(ints[row]),
            Plain::Texts(texts) => texts.packed(row),
        }
    }
}

impl Column {
    pub fn plain(&self) -> Option<Plain<'_>> {
        match self {
            Column::Text(array) if array.null_count() == 0 => {
                Some(Plain::Texts(Texts(array.value_offsets(), array.value_data())))
            }
            Column::Whole(array, Whole::Int) if array.null_count() == 0 => Some(Plain::Ints(array.values())),
            _ => None,
        }
    }

    #[inline]
    pub fn value(&self, row: usize) -> Value {
        match self {
            Column::Whole(array, Whole::Int) if array.is_valid(row) => Value::Int(array.value(row)),
            Column::Constant(value) => value.clone(),
            Column::Bool(array) if array.is_valid(row) => Value::Bool(array.value(row)),
            Column::Whole(array, Whole::Time) if array.is_valid(row) => Value::Time(array.value(row)),
            Column::Whole(array, Whole::Duration) if array.is_valid(row) => Value::Duration(array.value(row)),
            Column::Float(array) if array.is_valid(row) => Value::Float(array.value(row)),
            Column::Text(array) if array.is_valid(row) => Value::String(array.value(row).into()),
            Column::Other(values) => values[row].clone(),
            _ => Value::Null,
        }
    }

    fn slice(&self, rows: Range<usize>) -> Column {
        match self {
            Column::Constant(value) => Column::Constant(value.clone()),
            Column::Bool(array) => Column::Bool(array.slice(rows.start, rows.len())),
            Column::Whole(array, kind) => Column::Whole(array.slice(rows.start, rows.len()), *kind),
            Column::Float(array) => Column::Float(array.slice(rows.start, rows.len())),
            Column::Text(array) => Column::Text(array.slice(rows.start, rows.len())),
            Column::Other(values) => Column::Other(values[rows].to_vec()),
        }
    }

    fn bytes(&self) -> usize {
        size_of::<Column>()
            + match self {
                Column::Constant(value) => value.heap_bytes(),
                Column::Bool(array) => array.get_buffer_memory_size(),
                Column::Whole(array, _) => array.get_buffer_memory_size(),
                Column::Float(array) => array.get_buffer_memory_size(),
                Column::Text(array) => array.get_buffer_memory_size(),
                Column::Other(values) => values.iter().map(|value| size_of::<Value>() + value.heap_bytes()).sum(),
            }
    }

    pub fn has_a_value(&self) -> bool {
        let array: &dyn Array = match self {
            Column::Constant(value) => return !value.is_null(),
            Column::Other(values) => return values.iter().any(|value| !value.is_null()),
            Column::Bool(array) => array,
            Column::Whole(array, _) => array,
            Column::Float(array) => array,
            Column::Text(array) => array,
        };
        array.null_count() < array.len()
    }
}

pub(crate) enum ColumnBuilder {
    Constant(Value),
    /// For a batch of one record. Arrow's aligned buffers would splinter the heap, whose mending stalls the caller.
    Lone(Value),
    Bool(BooleanBuilder),
    Whole(Int64Builder, Whole),
    Float(Float64Builder),
    Text(LargeStringBuilder),
    Other(Vec<Value>),
}

impl ColumnBuilder {
    pub fn new(ty: &Type) -> ColumnBuilder {
        let whole = |kind| ColumnBuilder::Whole(Int64Builder::with_capacity(0), kind);
        match ty {
            Type::Bool => ColumnBuilder::Bool(BooleanBuilder::with_capacity(0)),
            Type::Int => whole(Whole::Int),
            Type::Time => whole(Whole::Time),
            Type::Duration => whole(Whole::Duration),
            Type::Float => ColumnBuilder::Float(Float64Builder::with_capacity(0)),
            Type::String => ColumnBuilder::Text(LargeStringBuilder::with_capacity(0, 0)),
            _ => ColumnBuilder::Other(Vec::new()),
        }
    }

    #[inline]
    pub fn push(&mut self, value: Value) {
        match (self, value) {
            (ColumnBuilder::Constant(_), _) => {}
            (ColumnBuilder::Lone(held), value) => *held = value,
            (ColumnBuilder::Bool(builder), Value::Bool(truth)) => builder.append_value(truth),
            (ColumnBuilder::Bool(builder), _) => builder.append_null(),
            (ColumnBuilder::Whole(builder, _), Value::Int(whole) | Value::Time(whole) | Value::Duration(whole)) => {
                builder.append_value(whole)
            }
            (ColumnBuilder::Whole(builder, _), _) => builder.append_null(),
            (ColumnBuilder::Float(builder), value) => builder.append_option(value.as_float()),
            (ColumnBuilder::Text(builder), value) => builder.append_option(value.as_str()),
            (ColumnBuilder::Other(values), value) => values.push(value),
        }
    }

    pub fn extend(&mut self, column: &Column, rows: Range<usize>) {
        match (self, column) {
            (ColumnBuilder::Whole(builder, _), Column::Whole(array, _)) if array.null_count() == 0 => {
                builder.append_slice(&array.values()[rows])
            }
            (ColumnBuilder::Text(builder), Column::Text(array)) => {
                rows.for_each(|row| builder.append_option(array.is_valid(row).then(|| array.value(row))))
            }
            (builder, _) => rows.for_each(|row| builder.push(column.value(row))),
        }
    }

    /// The column so far. The builder starts again.
    pub fn finish(&mut self) -> Column {
        match self {
            ColumnBuilder::Constant(value) => Column::Constant(value.clone()),
            ColumnBuilder::Lone(held) => Column::Constant(std::mem::take(held)),
            ColumnBuilder::Bool(builder) => Column::Bool(builder.finish()),
            ColumnBuilder::Whole(builder, kind) => Column::Whole(builder.finish(), *kind),
            ColumnBuilder::Float(builder) => Column::Float(builder.finish()),
            ColumnBuilder::Text(builder) => {
                // The next batch is mostly alike, and to grow would copy its texts again and again.
                let (rows, bytes) = (builder.offsets_slice().len(), builder.values_slice().len());
                let next = LargeStringBuilder::with_capacity(rows + rows / 8, bytes + bytes / 8);
                Column::Text(std::mem::replace(builder, next).finish())
            }
            ColumnBuilder::Other(values) => Column::Other(std::mem::take(values)),
        }
    }
}
