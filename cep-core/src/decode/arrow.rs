//! Arrow columns into a record's slots.

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, RecordBatch};
use arrow_schema::{DataType, Field, Fields, TimeUnit};
use cep_lang::{Nanos, SECOND};
use jiff::SignedDuration;

use super::record::{Names, Raw, Record, Target};
use super::time::timestamp;

/// The name of Arrow's extension type for UUIDs.
pub const UUID: &str = "arrow.uuid";

/// Gives the value in one row.
pub type Cells<'a> = Box<dyn Fn(usize) -> Raw<'a> + 'a>;

/// The columns that some type reads, with those inside structs.
pub struct Columns<'a>(Vec<(Target, Cells<'a>)>);

impl<'a> Columns<'a> {
    pub fn new(names: &Names, parent: &str, fields: &'a Fields, arrays: &'a [ArrayRef]) -> Self {
        let mut columns = Vec::new();
        for (field, array) in fields.iter().zip(arrays) {
            let path = format!("{parent}{}", field.name());
            let target = names.find(&path);
            if let Some(members) = array.as_struct_opt().filter(|_| target.is_parent()) {
                let inner = Columns::new(names, &format!("{path}."), members.fields(), members.columns());
                columns.extend(inner.0.into_iter().map(|(target, cells)| (target, unless_null(members, cells))));
            }
            let is_taken_whole = target.is_read() || target.is_parent() && array.as_struct_opt().is_none();
            columns.extend(is_taken_whole.then(|| (target, cells(field, array))));
        }
        Columns(columns)
    }

    #[inline]
    pub fn fill(&self, row: usize, record: &mut Record<'a>) {
        self.0.iter().for_each(|(target, cells)| record.set(target, cells(row)));
    }
}

/// Each row with all its columns.
pub fn whole_rows(batch: &RecordBatch) -> impl Iterator<Item = Raw<'_>> {
    (0..batch.num_rows()).map(members(batch.schema_ref().fields(), batch.columns()))
}

/// Each row as a JSON object.
pub fn row_texts(batch: &RecordBatch) -> impl Iterator<Item = String> {
    whole_rows(batch).map(|row| serde_json::to_string(&row).unwrap_or_default())
}

fn members<'a>(fields: &'a Fields, arrays: &'a [ArrayRef]) -> Cells<'a> {
    let columns: Vec<_> = fields.iter().zip(arrays).map(|(field, array)| (field.name(), cells(field, array))).collect();
    Box::new(move |row| Raw::Members(columns.iter().map(|(name, cells)| ((*name).into(), cells(row))).collect()))
}

fn unless_null<'a>(array: &'a dyn Array, cells: Cells<'a>) -> Cells<'a> {
    match array.logical_nulls() {
        Some(nulls) => Box::new(move |row| if nulls.is_null(row) { Raw::Missing } else { cells(row) }),
        None => cells,
    }
}

/// Reads any column.
fn cells<'a>(field: &'a Field, array: &'a dyn Array) -> Cells<'a> {
    use {DataType as D, TimeUnit as U};
    let bytes = |bytes| Raw::Text(str::from_utf8(bytes).map_or_else(|_| hex(bytes).into(), Into::into));
    let cells: Cells = match array.data_type() {
        D::Null => Box::new(|_| Raw::Missing),
        D::Boolean => Box::new(|row| Raw::Bool(array.as_boolean().value(row))),
        D::Int8 => each::<Int8Type>(array, |number| Raw::Int(number.into())),
        D::Int16 => each::<Int16Type>(array, |number| Raw::Int(number.into())),
        D::Int32 => each::<Int32Type>(array, |number| Raw::Int(number.into())),
        D::Int64 => each::<Int64Type>(array, Raw::Int),
        D::UInt8 => each::<UInt8Type>(array, |number| Raw::Int(number.into())),
        D::UInt16 => each::<UInt16Type>(array, |number| Raw::Int(number.into())),
        D::UInt32 => each::<UInt32Type>(array, |number| Raw::Int(number.into())),
        D::UInt64 => each::<UInt64Type>(array, Raw::from),
        D::Float16 => each::<Float16Type>(array, |number| Raw::Float(number.into())),
        // By its digits, so that 0.1 stays 0.1.
        D::Float32 => each::<Float32Type>(array, |number| Raw::Float(number.to_string().parse().unwrap_or(f64::NAN))),
        D::Float64 => each::<Float64Type>(array, Raw::Float),
        D::Decimal32(..) => decimals::<Decimal32Type>(array),
        D::Decimal64(..) => decimals::<Decimal64Type>(array),
        D::Decimal128(..) => decimals::<Decimal128Type>(array),
        D::Decimal256(..) => decimals::<Decimal256Type>(array),
        D::Utf8 => Box::new(|row| array.as_string::<i32>().value(row).into()),
        D::LargeUtf8 => Box::new(|row| array.as_string::<i64>().value(row).into()),
        D::Utf8View => Box::new(|row| array.as_string_view().value(row).into()),
        D::Binary => Box::new(move |row| bytes(array.as_binary::<i32>().value(row))),
        D::LargeBinary => Box::new(move |row| bytes(array.as_binary::<i64>().value(row))),
        D::BinaryView => Box::new(move |row| bytes(array.as_binary_view().value(row))),
        D::FixedSizeBinary(16) if field.extension_type_name() == Some(UUID) => Box::new(|row| {
            let bytes = array.as_fixed_size_binary().value(row);
            [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex(&bytes[part])).join("-").into()
        }),
        D::FixedSizeBinary(_) => Box::new(|row| Raw::Text(hex(array.as_fixed_size_binary().value(row)).into())),
        D::Timestamp(unit, zone) => {
            // Without a zone it is a reading of some wall clock, for the input's zone to place.
            let make = if zone.is_some() { Raw::Time } else { civil };
            match unit {
                U::Second => counts::<TimestampSecondType>(array, SECOND, make),
                U::Millisecond => counts::<TimestampMillisecondType>(array, 1_000_000, make),
                U::Microsecond => counts::<TimestampMicrosecondType>(array, 1_000, make),
                U::Nanosecond => counts::<TimestampNanosecondType>(array, 1, make),
            }
        }
        D::Date32 => counts::<Date32Type>(array, 86_400 * SECOND, civil),
        D::Date64 => counts::<Date64Type>(array, 1_000_000, civil),
        D::Time32(U::Second) => counts::<Time32SecondType>(array, SECOND, clock),
        D::Time32(_) => counts::<Time32MillisecondType>(array, 1_000_000, clock),
        D::Time64(U::Nanosecond) => counts::<Time64NanosecondType>(array, 1, clock),
        D::Time64(_) => counts::<Time64MicrosecondType>(array, 1_000, clock),
        D::Duration(U::Second) => counts::<DurationSecondType>(array, SECOND, Raw::Duration),
        D::Duration(U::Millisecond) => counts::<DurationMillisecondType>(array, 1_000_000, Raw::Duration),
        D::Duration(U::Microsecond) => counts::<DurationMicrosecondType>(array, 1_000, Raw::Duration),
        D::Duration(U::Nanosecond) => counts::<DurationNanosecondType>(array, 1, Raw::Duration),
        D::List(item) => lists::<i32>(item, array),
        D::LargeList(item) => lists::<i64>(item, array),
        D::FixedSizeList(item, size) => {
            let (items, size) = (cells(item, array.as_fixed_size_list().values()), *size as usize);
            Box::new(move |row| Raw::List((row * size..(row + 1) * size).map(&items).collect()))
        }
        D::Dictionary(..) if !array.as_any_dictionary().values().is_empty() => {
            let dictionary = array.as_any_dictionary();
            let (keys, values) = (dictionary.normalized_keys(), cells(field, dictionary.values()));
            Box::new(move |row| values(keys[row]))
        }
        D::Struct(fields) => members(fields, array.as_struct().columns()),
        D::Map(..) => {
            let (map, (key, value)) = (array.as_map(), array.as_map().entries_fields());
            let (offsets, keys, values) = (map.value_offsets(), cells(key, map.keys()), cells(value, map.values()));
            let entry = move |at: i32| (keys(at as usize).to_text().into(), values(at as usize));
            Box::new(move |row| Raw::Members((offsets[row]..offsets[row + 1]).map(&entry).collect()))
        }
        other => Box::new(move |_| Raw::Junk(format!("a value of the Arrow type {other}"))),
    };
    unless_null(array, cells)
}

fn each<'a, T: ArrowPrimitiveType>(array: &'a dyn Array, make: impl Fn(T::Native) -> Raw<'a> + 'a) -> Cells<'a> {
    let values = array.as_primitive::<T>().values();
    Box::new(move |row| make(values[row]))
}

fn counts<'a, T: ArrowPrimitiveType<Native: Into<i64>>>(
    array: &'a dyn Array,
    unit: Nanos,
    make: fn(Nanos) -> Raw<'a>,
) -> Cells<'a> {
    each::<T>(array, move |count| {
        count.into().checked_mul(unit).map_or_else(|| far_off(i128::from(count.into()) * i128::from(unit)), make)
    })
}

/// A time beyond our range, such as the year 9999 for "never", can still be read as text.
fn far_off<'a>(nanos: i128) -> Raw<'a> {
    let since = SignedDuration::try_from_nanos_i128(nanos);
    let time = since.and_then(|since| jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0).checked_add(since).ok());
    time.map_or_else(|| Raw::Junk("a time out of range".into()), |time| format!("{time}Z").into())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn civil<'a>(time: Nanos) -> Raw<'a> {
    Raw::Text(jiff::tz::Offset::UTC.to_datetime(timestamp(time)).to_string().into())
}

fn clock<'a>(since_midnight: Nanos) -> Raw<'a> {
    jiff::tz::Offset::UTC.to_datetime(timestamp(since_midnight)).time().to_string().into()
}

fn decimals<T: DecimalType>(array: &dyn Array) -> Cells<'_> {
    let array = array.as_primitive::<T>();
    Box::new(|row| Raw::Decimal(array.value_as_string(row)))
}

fn lists<'a, O: arrow_array::OffsetSizeTrait>(item: &'a Field, array: &'a dyn Array) -> Cells<'a> {
    let array = array.as_list::<O>();
    let (offsets, items) = (array.value_offsets(), cells(item, array.values()));
    Box::new(move |row| Raw::List((offsets[row].as_usize()..offsets[row + 1].as_usize()).map(&items).collect()))
}
