//! A Parquet file's rows, with only the columns that some type reads.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};

use arrow_array::RecordBatch;
use cep_core::internal::Schema;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::file::reader::ChunkReader;

use super::{Bodies, Body, Gauge};

const BATCH_ROWS: usize = 4096;

thread_local! {
    static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// The Parquet library panics on some damaged files. This makes that an error like any other.
pub fn guarded<T, E: std::error::Error + Send + Sync + 'static>(read: impl FnOnce() -> Result<T, E>) -> io::Result<T> {
    static HUSH: Once = Once::new();
    HUSH.call_once(|| {
        let announce = panic::take_hook();
        panic::set_hook(Box::new(move |about| {
            if !IS_GUARDED.get() {
                announce(about);
            }
        }));
    });
    IS_GUARDED.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(read));
    IS_GUARDED.set(false);
    outcome.map_err(|_| io::Error::other("the Parquet file is damaged"))?.map_err(io::Error::other)
}

struct Rows {
    batches: ParquetRecordBatchReader,
    read: u64,
    bytes_per_row: f64,
    gauge: Arc<Gauge>,
}

/// Parquet is read from its end, which a pipe or a packed file does not allow.
pub fn can_seek_in(mut file: &File) -> bool {
    let mut mark = [0; 4];
    file.rewind().is_ok() && (file.read_exact(&mut mark).is_ok() & file.rewind().is_ok()) && mark == *b"PAR1"
}

pub(super) fn rows(
    file: impl ChunkReader + 'static,
    schema: &Schema,
    gauge: &Arc<Gauge>,
) -> io::Result<Box<dyn Bodies>> {
    let bytes = file.len() as f64;
    let builder = guarded(|| ParquetRecordBatchReaderBuilder::try_new(file))?;
    let targets = builder.schema().fields().iter().map(|field| schema.find(field.name())).enumerate();
    let wanted = targets.filter(|(_, target)| target.is_read() || target.is_parent).map(|(at, _)| at);
    let columns = ProjectionMask::roots(builder.parquet_schema(), wanted);
    let bytes_per_row = bytes / builder.metadata().file_metadata().num_rows() as f64;
    let batches = guarded(|| builder.with_projection(columns).with_batch_size(BATCH_ROWS).build())?;
    Ok(Box::new(Rows { batches, read: 0, bytes_per_row, gauge: Arc::clone(gauge) }))
}

/// The first rows, with all their columns.
pub fn first_rows(file: impl ChunkReader + 'static, count: usize) -> io::Result<RecordBatch> {
    let builder = guarded(|| ParquetRecordBatchReaderBuilder::try_new(file))?;
    let none = RecordBatch::new_empty(Arc::clone(builder.schema()));
    let mut batches = guarded(|| builder.with_batch_size(count).build())?;
    Ok(guarded(|| batches.next().transpose())?.unwrap_or(none))
}

impl Bodies for Rows {
    fn next_body(&mut self) -> io::Result<Option<Body>> {
        let Some(batch) = guarded(|| self.batches.next().transpose())? else { return Ok(None) };
        let before = self.read;
        self.read += batch.num_rows() as u64;
        self.gauge.bytes.store((self.read as f64 * self.bytes_per_row) as u64, Relaxed);
        Ok(Some(Body::Rows(batch, before)))
    }

    fn line(&self) -> u64 {
        self.read + 1
    }
}
