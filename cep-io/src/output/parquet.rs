//! Matches as Parquet, with typed columns.

use std::io::{self, Write};
use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, LargeStringArray, RecordBatch, TimestampNanosecondArray,
};
use arrow_schema::{Field, Schema, SchemaRef};
use cep_core::Match;
use cep_core::internal::seconds;
use cep_lang::{Type, Value};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::Output;
use super::columns::{Columns, cell};

const BATCH_ROWS: usize = 4096;
/// A row group is held in memory until it is whole.
const GROUP_BYTES: usize = 32 << 20;

pub struct Parquet<W: Write + Send> {
    columns: Columns,
    schema: SchemaRef,
    writer: ArrowWriter<W>,
    rows: Vec<Vec<Value>>,
}

impl<W: Write + Send> Parquet<W> {
    pub fn new(columns: Columns, target: W) -> io::Result<Self> {
        let field =
            |(name, ty): &(String, Type)| Field::new(name, array(ty, std::iter::empty()).data_type().clone(), true);
        let schema = Arc::new(Schema::new(columns.heads.iter().map(field).collect::<Vec<_>>()));
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let writer = ArrowWriter::try_new(target, Arc::clone(&schema), Some(properties))?;
        Ok(Parquet { columns, schema, writer, rows: Vec::new() })
    }

    fn write_batch(&mut self) -> io::Result<()> {
        let arrays =
            self.columns.heads.iter().enumerate().map(|(at, (_, ty))| array(ty, self.rows.iter().map(|row| &row[at])));
        let batch = RecordBatch::try_new(Arc::clone(&self.schema), arrays.collect()).map_err(io::Error::other)?;
        self.rows.clear();
        self.writer.write(&batch)?;
        if self.writer.in_progress_size() > GROUP_BYTES {
            self.writer.flush()?;
        }
        Ok(())
    }
}

/// Durations are seconds, and lists and objects are JSON text.
fn array<'v>(ty: &Type, values: impl Iterator<Item = &'v Value>) -> ArrayRef {
    let whole = |value: &Value| match *value {
        Value::Bool(truth) => Some(truth.into()),
        Value::Int(number) | Value::Time(number) | Value::Duration(number) => Some(number),
        _ => None,
    };
    match ty {
        Type::Bool => Arc::new(values.map(|value| Some(whole(value)? == 1)).collect::<BooleanArray>()),
        Type::Int => Arc::new(values.map(whole).collect::<Int64Array>()),
        Type::Float => Arc::new(values.map(Value::as_float).collect::<Float64Array>()),
        Type::Time => Arc::new(values.map(whole).collect::<TimestampNanosecondArray>().with_timezone("UTC")),
        Type::Duration => Arc::new(values.map(|value| whole(value).map(seconds)).collect::<Float64Array>()),
        _ => Arc::new(values.map(|value| (!value.is_null()).then(|| cell(value))).collect::<LargeStringArray>()),
    }
}

impl<W: Write + Send> Output for Parquet<W> {
    fn write(&mut self, found: &Match) -> io::Result<()> {
        self.rows.push(self.columns.row(found));
        if self.rows.len() < BATCH_ROWS { Ok(()) } else { self.write_batch() }
    }

    /// Nobody can read the file before its end.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn close(mut self: Box<Self>) -> io::Result<()> {
        self.write_batch()?;
        self.writer.into_inner()?.flush()
    }
}
