//! The beginning of an input, held in memory so that it can be read in more than one way.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;
use std::sync::Arc;

use arrow_array::RecordBatch;
use bytes::Bytes;
use cep_core::internal::{InputOptions, Schema};

use super::folder::Folder;
use super::frame::Framer;
use super::{Bodies, Body, Input, Text, as_utf8, parquet, unpacked};
use crate::Format;
use crate::archive::sources::parquet_files;

pub enum Beginning {
    /// Unpacked, and in UTF-8.
    Text {
        bytes: Bytes,
        is_all: bool,
    },
    Rows(RecordBatch),
}

impl Beginning {
    /// Reads at most so many bytes of a text, or so many rows of Parquet.
    pub fn read(input: &Input, bytes_wanted: usize, rows_wanted: usize) -> io::Result<Beginning> {
        if let Some(folder) = input.folder() {
            return Beginning::of_folder(folder, input, bytes_wanted, rows_wanted);
        }
        let mut source = match input.path.as_ref().map(File::open).transpose()? {
            Some(file) if parquet::can_seek_in(&file) => {
                return parquet::first_rows(file, rows_wanted).map(Beginning::Rows);
            }
            Some(file) => unpacked(file)?,
            None => unpacked(io::stdin())?,
        };
        let mut bytes = Vec::new();
        if input.format == Format::Parquet {
            source.read_to_end(&mut bytes)?;
            return parquet::first_rows(Bytes::from(bytes), rows_wanted).map(Beginning::Rows);
        }
        match as_utf8(source).take(bytes_wanted as u64).read_to_end(&mut bytes) {
            Err(cause) if bytes.is_empty() => Err(cause),
            // A packed file that breaks off still shows what its records are like.
            read => Ok(Beginning::Text { is_all: read.is_ok_and(|count| count < bytes_wanted), bytes: bytes.into() }),
        }
    }

    /// The first file's rows, or an archived source's text for as long as its settings and its header stay the same.
    fn of_folder(path: &Path, input: &Input, bytes_wanted: usize, rows_wanted: usize) -> io::Result<Beginning> {
        if let Some(first) = parquet_files(path)?.first().filter(|_| input.format == Format::Parquet) {
            return parquet::first_rows(File::open(first)?, rows_wanted).map(Beginning::Rows);
        }
        let untyped = Input { options: InputOptions { bound_type: Some(0), ..input.options.clone() }, ..input.clone() };
        let mut folder = Folder::open(path, &untyped, &Arc::new(Schema::of_table(&[])), &Arc::default())?;
        let (mut bytes, mut first_header) = (Vec::new(), None);
        while bytes.len() < bytes_wanted
            && let Some(Body::Text(text @ Text { read_as: None, .. })) = folder.next_body()?
        {
            let header = text.header.map(|header| [&header.written[..], b"\n"].concat()).unwrap_or_default();
            if *first_header.get_or_insert_with(|| header.clone()) != header {
                break;
            } else if bytes.is_empty() {
                bytes = header;
            }
            // Only CSV has a way to tell that a record goes on in the next line.
            let unbroken = |&byte: &u8| if byte == b'\n' && input.format != Format::Csv { b' ' } else { byte };
            for span in text.records.into_iter().filter(|span| !span.too_long) {
                bytes.extend(text.bytes[span.bytes].iter().map(unbroken).chain([b'\n']));
            }
        }
        Ok(Beginning::Text { bytes: bytes.into(), is_all: true })
    }

    /// Cuts a text into blocks, as a run would.
    pub fn blocks(bytes: &Bytes, format: Format, schema: Schema) -> io::Result<impl Iterator<Item = io::Result<Text>>> {
        let source = as_utf8(unpacked(Cursor::new(bytes.clone()))?);
        let mut framer = Framer::new(source, format, &Arc::new(schema), &Arc::default());
        Ok(std::iter::from_fn(move || match framer.next_body() {
            Ok(Some(Body::Text(text))) => Some(Ok(text)),
            Ok(_) => None,
            Err(cause) => Some(Err(cause)),
        }))
    }
}
