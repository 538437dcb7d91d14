//! Values as Arrow arrays, and back. As in every output, addresses are text and durations are seconds.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{DurationNanosecondType, Float64Type, Int64Type, TimestampNanosecondType};
use arrow_array::{
    Array, ArrayRef, BooleanArray, Float64Array, Int64Array, LargeStringArray, ListArray, RecordBatch,
    RecordBatchOptions, StructArray, TimestampNanosecondArray, builder::LargeStringBuilder,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use cep_core::eval::seconds;
use cep_core::json::Json;
use cep_lang::{Type, Value};

/// A column's name and type.
pub type Head = (String, Type);

/// The columns that every match has.
pub const OWN_COLUMNS: [(&str, Type); 4] =
    [("rule", Type::String), ("id", Type::String), ("start", Type::Time), ("end", Type::Time)];

/// The schema of the batches that have these columns.
pub fn arrow_schema(heads: &[Head]) -> SchemaRef {
    record_batch(heads, 0, |_| Vec::new()).schema()
}

/// `values` gives each column, by its place among the `heads`, and must give `rows` values.
pub fn record_batch(heads: &[Head], rows: usize, mut values: impl FnMut(usize) -> Vec<Value>) -> RecordBatch {
    let arrays: Vec<_> = heads.iter().enumerate().map(|(at, (_, ty))| array(ty, &values(at))).collect();
    let fields: Vec<_> = heads.iter().zip(&arrays).map(|((name, _), array)| field(name, array)).collect();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)
        .expect("the fields are those of the arrays, which are equally long")
}

fn field(name: &str, array: &ArrayRef) -> Field {
    Field::new(name, array.data_type().clone(), true)
}

fn array(ty: &Type, values: &[Value]) -> ArrayRef {
    let wholes = values.iter().map(|value| match *value {
        Value::Int(number) | Value::Time(number) | Value::Duration(number) => Some(number),
        _ => None,
    });
    let present = || Some(values.iter().map(|value| !value.is_null()).collect::<NullBuffer>());
    match ty {
        Type::Bool => {
            let truth = |value: &Value| if let Value::Bool(truth) = value { Some(*truth) } else { None };
            Arc::new(values.iter().map(truth).collect::<BooleanArray>())
        }
        Type::Int => Arc::new(wholes.collect::<Int64Array>()),
        Type::Float => Arc::new(values.iter().map(Value::as_float).collect::<Float64Array>()),
        Type::Time => Arc::new(wholes.collect::<TimestampNanosecondArray>().with_timezone("UTC")),
        Type::Duration => Arc::new(wholes.map(|span| span.map(seconds)).collect::<Float64Array>()),
        Type::List(item) => {
            let lists = values.iter().map(|value| if value.is_null() { &[] } else { value.items() });
            let items = array(item, &lists.clone().flatten().cloned().collect::<Vec<_>>());
            let offsets = OffsetBuffer::from_lengths(lists.map(<[Value]>::len));
            Arc::new(ListArray::new(field("item", &items).into(), offsets, items, present()))
        }
        // Parquet has no way to hold an object without members.
        Type::Object(members) if !members.is_empty() => {
            let column = |name: &str| values.iter().map(|value| member(value, name)).collect::<Vec<_>>();
            let arrays: Vec<_> = members.iter().map(|(name, ty)| array(ty, &column(name))).collect();
            let fields = members.iter().zip(&arrays).map(|((name, _), array)| field(name, array)).collect();
            Arc::new(StructArray::new(fields, arrays, present()))
        }
        _ => Arc::new(texts(values)),
    }
}

fn texts(values: &[Value]) -> LargeStringArray {
    let mut texts = LargeStringBuilder::with_capacity(values.len(), 0);
    for value in values {
        match value {
            Value::Null => texts.append_null(),
            Value::String(text) => texts.append_value(text),
            other => texts.append_value(cell(other)),
        }
    }
    texts.finish()
}

/// An object's member, or null if there is no object.
pub fn member(object: &Value, name: &str) -> Value {
    let Value::Object(members) = object else { return Value::Null };
    members.iter().find(|(known, _)| known == name).map_or(Value::Null, |(_, member)| member.clone())
}

/// A value as in JSON, but text without quotes, and null as nothing.
pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(_) | Value::Time(_) | Value::Ip(_) => value.to_string(),
        _ => serde_json::to_string(&Json(value)).unwrap_or_default(),
    }
}

/// The rows of a batch whose arrays are as [`record_batch`] makes them, but for durations.
pub fn rows_of(batch: &RecordBatch) -> impl Iterator<Item = Vec<Value>> {
    (0..batch.num_rows()).map(|row| batch.columns().iter().map(|column| value(column, row)).collect())
}

/// One value of an array that is of a type made here, or of nanosecond durations.
pub fn value(array: &dyn Array, row: usize) -> Value {
    match array.data_type() {
        _ if array.is_null(row) => Value::Null,
        DataType::Boolean => Value::Bool(array.as_boolean().value(row)),
        DataType::Int64 => Value::Int(array.as_primitive::<Int64Type>().value(row)),
        DataType::Float64 => Value::float(array.as_primitive::<Float64Type>().value(row)),
        DataType::Timestamp(..) => Value::Time(array.as_primitive::<TimestampNanosecondType>().value(row)),
        DataType::Duration(_) => Value::Duration(array.as_primitive::<DurationNanosecondType>().value(row)),
        DataType::List(_) => {
            let items = array.as_list::<i32>().value(row);
            Value::List((0..items.len()).map(|at| value(&items, at)).collect())
        }
        DataType::Struct(fields) => {
            let members = fields.iter().zip(array.as_struct().columns());
            Value::Object(members.map(|(field, column)| (field.name().into(), value(column, row))).collect())
        }
        _ => Value::String(array.as_string::<i64>().value(row).into()),
    }
}
