//! A folder's Parquet files as one input: their rows, or the records that an archive keeps in them.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::vec;

use cep_core::decode::Schema;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

use super::{Bodies, Body, Gauge, Input, Text, guarded};
use crate::input::archive::sources::{naming, open, parquet_files};
use crate::input::archive::{Origin, events};
use crate::parse::ReadAs;

pub struct Folder {
    input: Input,
    schema: Arc<Schema>,
    gauge: Arc<Gauge>,
    /// That of the first file, which `input` stands for.
    origin: Option<Origin>,
    files: vec::IntoIter<PathBuf>,
    current: Option<(PathBuf, Contents)>,
    /// How many records have been handed on.
    read: u64,
}

enum Contents {
    Plain(Box<dyn Bodies>),
    Archived { batches: ParquetRecordBatchReader, texts: vec::IntoIter<Text>, read_as: Option<Arc<ReadAs>> },
}

impl Folder {
    pub fn open(path: &Path, input: &Input, schema: &Arc<Schema>, gauge: &Arc<Gauge>) -> io::Result<Folder> {
        let files = parquet_files(path)?;
        let first = files.first().ok_or_else(|| io::Error::other("it is a folder with no Parquet files"))?;
        Ok(Folder {
            input: input.clone(),
            schema: Arc::clone(schema),
            gauge: Arc::clone(gauge),
            origin: open(first)?.1,
            files: files.into_iter(),
            current: None,
            read: 0,
        })
    }

    fn contents(&self, path: &Path) -> io::Result<Contents> {
        let (builder, origin) = open(path)?;
        let contents = || {
            self.gauge.bytes.fetch_add(path.metadata()?.len(), Relaxed);
            let read_as = match (&self.origin, origin) {
                (None, None) => {
                    let path = path.to_owned();
                    return super::parquet::rows(move || File::open(&path), &self.schema, &Arc::default())
                        .map(Contents::Plain);
                }
                (Some(first), Some(own)) if own == *first => None,
                (Some(first), Some(own)) if own.name == first.name => {
                    // A type that the user gave holds for all files.
                    let first_type = first.event_type.as_ref().and_then(|name| self.schema.type_named(name).ok());
                    let types = Some(&*self.schema).filter(|_| first_type == self.input.options.bound_type);
                    let changed = own.applied_to(&self.input, types)?;
                    Some(Arc::new((changed.syntax.format, changed.options)))
                }
                _ => return Err(io::Error::other("it is not of the same source as the folder's first file")),
            };
            Ok(Contents::Archived { batches: guarded(|| builder.build())?, texts: Vec::new().into_iter(), read_as })
        };
        contents().map_err(naming(path))
    }
}

impl Contents {
    fn next_body(&mut self, before: u64, schema: &Schema) -> io::Result<Option<Body>> {
        match self {
            Contents::Plain(rows) => Ok(match rows.next_body()? {
                Some(Body::Rows(rows, _)) => Some(Body::Rows(rows, before)),
                Some(Body::Broken(_, cause)) => Some(Body::Broken(before + 1, cause)),
                other => other,
            }),
            Contents::Archived { batches, texts, read_as } => loop {
                if let Some(text) = texts.next() {
                    return Ok(Some(Body::Text(Text { read_as: read_as.clone(), ..text })));
                }
                let Some(batch) = guarded(|| batches.next().transpose())? else { return Ok(None) };
                let read = events::texts(&batch, before + 1, schema);
                *texts = read.ok_or_else(|| io::Error::other("it lacks the columns of archived records"))?.into_iter();
            },
        }
    }
}

impl Bodies for Folder {
    fn next_body(&mut self) -> io::Result<Option<Body>> {
        loop {
            if let Some((path, contents)) = &mut self.current
                && let Some(body) = contents.next_body(self.read, &self.schema).map_err(naming(path))?
            {
                self.read += match &body {
                    Body::Text(text) => text.records.len() as u64,
                    Body::Rows(rows, _) => rows.num_rows() as u64,
                    Body::Broken(..) => 0,
                };
                return Ok(Some(body));
            }
            let Some(path) = self.files.next() else { return Ok(None) };
            self.current = Some((path.clone(), self.contents(&path)?));
        }
    }

    fn line(&self) -> u64 {
        self.read + 1
    }
}
