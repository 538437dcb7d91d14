//! A Parquet file's rows, with only the columns that some type reads.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{Array, RecordBatch, RecordBatchOptions, make_array};
use arrow_schema::{DataType, Field, FieldRef, Fields, TimeUnit};
use cep_core::decode::{Schema, UUID};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{LogicalType, Type};
use parquet::file::metadata::{FileMetaData, ParquetMetaData};
use parquet::file::reader::ChunkReader;
use parquet::schema::types::ColumnDescPtr;

use super::{Bodies, Body, Gauge, guarded};

const BATCH_ROWS: usize = 4096;

/// Reads row group by row group, so that one that is damaged costs no other.
struct Rows<F> {
    open: F,
    /// The library reads INT96 either to the nanosecond, where the year 9999 wraps round to 1816, or to the microsecond.
    /// So a file that has such times is read in both ways.
    ways: Vec<ArrowReaderMetadata>,
    columns: ProjectionMask,
    next_group: usize,
    /// One for each way, in the row group at hand.
    readers: Vec<ParquetRecordBatchReader>,
    read: u64,
    /// How many rows there are up to the end of that group.
    group_end: u64,
    bytes_per_row: f64,
    gauge: Arc<Gauge>,
}

/// Parquet is read from its end, which a pipe or a packed file does not allow.
pub fn can_seek_in(mut file: &File) -> bool {
    let mut mark = [0; 4];
    file.rewind().is_ok() && (file.read_exact(&mut mark).is_ok() & file.rewind().is_ok()) && mark == *b"PAR1"
}

pub(super) fn rows<R: ChunkReader + 'static>(
    open: impl Fn() -> io::Result<R> + Send + 'static,
    schema: &Schema,
    gauge: &Arc<Gauge>,
) -> io::Result<Box<dyn Bodies>> {
    let file = open()?;
    let plain = guarded(|| ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()))?;
    let (metadata, leaves, fields) =
        (recounted(plain.metadata()), plain.parquet_schema().columns(), plain.schema().fields());
    let wanted = (0..fields.len())
        .filter(|&at| schema.is_open() || schema.reads_whole() || schema.find(fields[at].name()).is_wanted());
    let columns = ProjectionMask::roots(plain.parquet_schema(), wanted);
    let way = |unit| {
        let mut leaves = leaves.iter();
        let refined: Fields = fields.iter().map(|field| refined(field, &mut leaves, unit)).collect();
        let options = match refined == *fields {
            true => ArrowReaderOptions::new(),
            false => ArrowReaderOptions::new().with_schema(Arc::new(arrow_schema::Schema::new(refined))),
        };
        guarded(|| ArrowReaderMetadata::try_new(Arc::clone(&metadata), options))
    };
    let has_int96 = (0..leaves.len()).any(|at| columns.leaf_included(at) && leaves[at].physical_type() == Type::INT96);
    let units = [TimeUnit::Nanosecond].into_iter().chain(has_int96.then_some(TimeUnit::Microsecond));
    Ok(Box::new(Rows {
        ways: units.map(way).collect::<Result<_, _>>()?,
        bytes_per_row: file.len() as f64 / metadata.file_metadata().num_rows() as f64,
        open,
        columns,
        next_group: 0,
        readers: Vec::new(),
        read: 0,
        group_end: 0,
        gauge: Arc::clone(gauge),
    }))
}

/// Some writers leave a file's count of rows at 0, and the library would then read none.
fn recounted(metadata: &ParquetMetaData) -> Arc<ParquetMetaData> {
    let (file, groups) = (metadata.file_metadata(), metadata.row_groups());
    let rows = groups.iter().map(|group| group.num_rows().max(0)).fold(0, i64::saturating_add);
    let (writer, pairs) = (file.created_by().map(String::from), file.key_value_metadata().cloned());
    let file = FileMetaData::new(file.version(), rows, writer, pairs, file.schema_descr_ptr(), None);
    Arc::new(ParquetMetaData::new(file, groups.to_vec()))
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

impl<R: ChunkReader + 'static, F: Fn() -> io::Result<R>> Rows<F> {
    fn next_batch(&mut self) -> io::Result<Option<RecordBatch>> {
        loop {
            let batches =
                self.readers.iter_mut().filter_map(|reader| guarded(|| reader.next().transpose()).transpose());
            match &batches.collect::<io::Result<Vec<_>>>()?[..] {
                [fine, coarse] => return merged(fine, coarse).map(Some),
                [only, ..] => return Ok(Some(only.clone())),
                [] => {}
            }
            let Some(group) = self.ways[0].metadata().row_groups().get(self.next_group) else { return Ok(None) };
            (self.next_group, self.group_end) =
                (self.next_group + 1, self.read.saturating_add_signed(group.num_rows().max(0)));
            let reader = |way: &ArrowReaderMetadata| {
                let builder = ParquetRecordBatchReaderBuilder::new_with_metadata((self.open)()?, way.clone());
                let builder = builder.with_row_groups(vec![self.next_group - 1]).with_projection(self.columns.clone());
                guarded(|| builder.with_batch_size(BATCH_ROWS).build())
            };
            self.readers = self.ways.iter().map(reader).collect::<Result<_, _>>()?;
        }
    }
}

impl<R: ChunkReader + 'static, F: Fn() -> io::Result<R> + Send> Bodies for Rows<F> {
    fn next_body(&mut self) -> io::Result<Option<Body>> {
        let before = self.read;
        let body = match self.next_batch() {
            Ok(batch) => {
                batch.inspect(|batch| self.read += batch.num_rows() as u64).map(|batch| Body::Rows(batch, before))
            }
            Err(cause) => {
                (self.readers, self.read) = (Vec::new(), self.group_end);
                let reason = format!("the rows up to {} cannot be read: {cause}", self.group_end);
                Some(Body::Broken(before.saturating_add(1), io::Error::other(reason)))
            }
        };
        self.gauge.bytes.store((self.read as f64 * self.bytes_per_row) as u64, Relaxed);
        Ok(body)
    }

    fn line(&self) -> u64 {
        self.read + 1
    }
}
