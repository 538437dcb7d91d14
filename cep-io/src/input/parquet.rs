//! A Parquet file's rows, with only the columns that some type reads.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{Array, RecordBatch, RecordBatchOptions, make_array};
use arrow_schema::{DataType, Field, FieldRef, TimeUnit};
use cep_core::internal::{Schema, UUID};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{LogicalType, Type};
use parquet::file::reader::ChunkReader;
use parquet::schema::types::ColumnDescPtr;

use super::{Bodies, Body, Gauge, guarded};

const BATCH_ROWS: usize = 4096;

struct Rows {
    batches: ParquetRecordBatchReader,
    /// The library reads INT96 either to the nanosecond, where the year 9999 wraps round to 1816, or to the microsecond.
    /// So a file that has such times is read in both ways, and this is the second.
    coarse: Option<ParquetRecordBatchReader>,
    read: u64,
    bytes_per_row: f64,
    gauge: Arc<Gauge>,
}

/// Parquet is read from its end, which a pipe or a packed file does not allow.
pub fn can_seek_in(mut file: &File) -> bool {
    let mut mark = [0; 4];
    file.rewind().is_ok() && (file.read_exact(&mut mark).is_ok() & file.rewind().is_ok()) && mark == *b"PAR1"
}

pub(super) fn rows<R: ChunkReader + 'static>(
    open: impl Fn() -> io::Result<R>,
    schema: &Schema,
    gauge: &Arc<Gauge>,
) -> io::Result<Box<dyn Bodies>> {
    let file = open()?;
    let plain = guarded(|| ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()))?;
    let leaves = plain.parquet_schema().columns();
    let wanted = plain
        .schema()
        .fields()
        .iter()
        .enumerate()
        .filter(|(_, it)| schema.is_open() || schema.find(it.name()).is_wanted());
    let columns = ProjectionMask::roots(plain.parquet_schema(), wanted.map(|(at, _)| at));
    let reader = |unit| {
        let (mut leaves, file) = (leaves.iter(), open()?);
        let fields: Vec<_> = plain.schema().fields().iter().map(|field| refined(field, &mut leaves, unit)).collect();
        guarded(|| {
            let options = ArrowReaderOptions::new().with_schema(Arc::new(arrow_schema::Schema::new(fields.clone())));
            let is_plain = fields[..] == plain.schema().fields()[..];
            let metadata = if is_plain {
                plain.clone()
            } else {
                ArrowReaderMetadata::try_new(Arc::clone(plain.metadata()), options)?
            };
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
            builder.with_projection(columns.clone()).with_batch_size(BATCH_ROWS).build()
        })
    };
    let has_int96 = (0..leaves.len()).any(|at| columns.leaf_included(at) && leaves[at].physical_type() == Type::INT96);
    Ok(Box::new(Rows {
        batches: reader(TimeUnit::Nanosecond)?,
        coarse: has_int96.then(|| reader(TimeUnit::Microsecond)).transpose()?,
        read: 0,
        bytes_per_row: file.len() as f64 / plain.metadata().file_metadata().num_rows() as f64,
        gauge: Arc::clone(gauge),
    }))
}

/// A field with what the library leaves out of it: that INT96 is UTC, and that some bytes are a UUID.
fn refined<'l>(field: &FieldRef, leaves: &mut impl Iterator<Item = &'l ColumnDescPtr>, unit: TimeUnit) -> FieldRef {
    let mut field = Field::clone(field);
    let data_type = match field.data_type().clone() {
        DataType::Struct(members) => DataType::Struct(members.iter().map(|it| refined(it, leaves, unit)).collect()),
        DataType::List(item) => DataType::List(refined(&item, leaves, unit)),
        DataType::LargeList(item) => DataType::LargeList(refined(&item, leaves, unit)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(refined(&item, leaves, unit), size),
        DataType::Map(entry, is_sorted) => DataType::Map(refined(&entry, leaves, unit), is_sorted),
        plain => match leaves.next() {
            Some(leaf) if leaf.physical_type() == Type::INT96 => DataType::Timestamp(unit, Some("UTC".into())),
            Some(leaf) if leaf.logical_type_ref() == Some(&LogicalType::Uuid) => {
                field.metadata_mut().insert("ARROW:extension:name", UUID);
                plain
            }
            _ => plain,
        },
    };
    Arc::new(field.with_data_type(data_type))
}

/// Whether some time in it is too far off to be counted in nanoseconds.
fn is_far_off(array: &dyn Array) -> bool {
    match array.as_primitive_opt::<TimestampMicrosecondType>() {
        Some(times) => times.iter().flatten().any(|micros| micros.checked_mul(1000).is_none()),
        None => array.to_data().child_data().iter().any(|child| is_far_off(&make_array(child.clone()))),
    }
}

/// Each column as it is in `fine`, unless its times have wrapped round there.
fn merged(fine: &RecordBatch, coarse: &RecordBatch) -> io::Result<RecordBatch> {
    let column = |at| {
        let batch = if is_far_off(coarse.column(at)) { coarse } else { fine };
        (Arc::clone(&batch.schema_ref().fields()[at]), Arc::clone(batch.column(at)))
    };
    let (fields, columns): (Vec<_>, _) = (0..fine.num_columns()).map(column).unzip();
    let (schema, options) =
        (Arc::new(arrow_schema::Schema::new(fields)), RecordBatchOptions::new().with_row_count(Some(fine.num_rows())));
    RecordBatch::try_new_with_options(schema, columns, &options).map_err(io::Error::other)
}

impl Bodies for Rows {
    fn next_body(&mut self) -> io::Result<Option<Body>> {
        let Some(mut batch) = guarded(|| self.batches.next().transpose())? else { return Ok(None) };
        if let Some(coarse) = guarded(|| self.coarse.as_mut().and_then(Iterator::next).transpose())? {
            batch = merged(&batch, &coarse)?;
        }
        let before = self.read;
        self.read += batch.num_rows() as u64;
        self.gauge.bytes.store((self.read as f64 * self.bytes_per_row) as u64, Relaxed);
        Ok(Some(Body::Rows(batch, before)))
    }

    fn line(&self) -> u64 {
        self.read + 1
    }
}
