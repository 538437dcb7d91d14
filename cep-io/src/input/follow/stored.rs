//! One followed file as records that a service can store.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use cep_core::internal::{DecimalMark, Schema};

use crate::input::{Bodies, Body, Framer, as_utf8, parquet};
use crate::parse::csv::Header;
use crate::{Format, Records};

/// A CSV header as [`Records`] keep it.
pub type StoredHeader = (Vec<u8>, u8, DecimalMark);

pub fn unpacked(bytes: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
    crate::input::unpacked(bytes)
}

/// A file's records, a block at a time.
pub struct Reader(Box<dyn Bodies>);

impl Reader {
    /// The `earlier` header serves a file that has none.
    pub fn of_text(
        text: impl Read + Send + 'static,
        format: Format,
        schema: &Arc<Schema>,
        earlier: Option<&StoredHeader>,
    ) -> Reader {
        let mut framer = Framer::new(as_utf8(text), format, schema, &Arc::default());
        framer.earlier_header =
            earlier.map(|(row, delimiter, mark)| Arc::new(Header::known(row, *delimiter, *mark, schema)));
        Reader(Box::new(framer))
    }

    pub fn of_parquet(file: File, schema: &Schema) -> io::Result<Reader> {
        if parquet::can_seek_in(&file) {
            return parquet::rows(file, schema, &Arc::default()).map(Reader);
        }
        let mut whole = Vec::new();
        unpacked(file)?.read_to_end(&mut whole)?;
        parquet::rows(bytes::Bytes::from(whole), schema, &Arc::default()).map(Reader)
    }

    pub fn next_block(&mut self) -> io::Result<Option<Records>> {
        match self.0.next_body()? {
            // It becomes a record that is rejected, so that it is seen and the next file is still read.
            Some(Body::Broken(_, reason)) => Ok(Some(Records::of_texts([reason]))),
            body => body.map(Records::of_body).transpose(),
        }
    }
}
