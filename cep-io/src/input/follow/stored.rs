//! One followed file as records that a service can store.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::sync::Arc;

use cep_core::internal::Schema;
use cep_lang::plan::TypeId;

use crate::input::open::Opening;
pub use crate::input::open::unpacked;
use crate::input::{Bodies, Body};
use crate::parse::{Header, StoredHeader};
use crate::{Records, Syntax};

/// A file's records, a block at a time.
pub struct Reader(Box<dyn Bodies>);

impl Reader {
    /// The `earlier` header serves a file that has none. If some of this very file is stored, it `resumes` in the format
    /// that was found then, so that its records are counted alike.
    pub fn of_text(
        text: impl Read + Send + 'static,
        syntax: Syntax,
        (schema, bound_type): (&Arc<Schema>, Option<TypeId>),
        earlier: Option<&StoredHeader>,
        resumes: bool,
    ) -> io::Result<Reader> {
        let (header, found) = Header::restore(earlier, schema);
        let is_settled = syntax.finds_format && (resumes || header.is_some());
        let found = is_settled.then(|| found.unwrap_or(syntax.format));
        let opening = Opening {
            is_live: true,
            bound_type,
            found,
            earlier_header: header.map(Arc::new),
            ..Opening::new(syntax, schema)
        };
        opening.stream_unpacked(Box::new(BufReader::new(text))).map(Reader)
    }

    pub fn of_binary(file: File, syntax: Syntax, schema: &Arc<Schema>) -> io::Result<Reader> {
        io::Seek::rewind(&mut &file)?;
        Opening::new(syntax, schema).file(file).map(Reader)
    }

    pub fn next_block(&mut self) -> io::Result<Option<Records>> {
        match self.0.next_body()? {
            // It becomes a record that is rejected, so that it is seen and the next file is still read.
            Some(Body::Broken(_, reason)) => Ok(Some(Records::of_texts([reason.to_string()]))),
            body => body.map(Records::of_body).transpose(),
        }
    }
}
