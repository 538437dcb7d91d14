//! One followed file as records that a service can store.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::sync::Arc;

use cep_core::decode::Schema;
use cep_lang::plan::TypeId;

use crate::input::open::Opening;
pub use crate::input::open::unpacked;
use crate::input::{Bodies, Body};
use crate::parse::{Header, StoredHeader};
use crate::{Records, Syntax};

/// A file's records, a block at a time.
pub struct Reader {
    bodies: Box<dyn Bodies>,
    /// How many records it has had. One that was joined from lines counts as those, so that the count does not depend
    /// on where a pause, or an earlier release, ended a record.
    seen: u64,
}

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
        let is_settled =
            resumes && (syntax.finds_format || found == Some(syntax.format)) || syntax.finds_format && header.is_some();
        let found = is_settled.then(|| found.unwrap_or(syntax.format));
        let opening = Opening {
            is_live: true,
            bound_type,
            found,
            earlier_header: header.map(Arc::new),
            ..Opening::new(syntax, schema)
        };
        opening.stream_unpacked(Box::new(BufReader::new(text))).map(|bodies| Reader { bodies, seen: 0 })
    }

    /// One for a file in a binary format, from its beginning.
    pub fn of_binary(file: File, syntax: Syntax, schema: &Arc<Schema>) -> io::Result<Reader> {
        io::Seek::rewind(&mut &file)?;
        Opening::new(syntax, schema).file(file).map(|bodies| Reader { bodies, seen: 0 })
    }

    /// The next records, less those among the first that are `stored`, and how many it has had after each.
    pub fn next_block(&mut self, stored: u64) -> io::Result<Option<(Records, Vec<u64>)>> {
        let Some(body) = self.bodies.next_body()? else { return Ok(None) };
        let is_joined = matches!(&body, Body::Text(text) if text.is_joined);
        let mut records = match body {
            // It becomes a record that is rejected, so that it is seen and the next file is still read.
            Body::Broken(_, reason) => Records::of_texts([reason.to_string()]),
            body => Records::of_body(body)?,
        };
        let (Records { bytes, spans, .. }, mut counts) = (&mut records, Vec::new());
        spans.retain(|span| {
            let lines =
                || bytes[span.bytes.clone()].split(|&byte| byte == b'\n').filter(|it| !it.trim_ascii().is_empty());
            let is_new = self.seen >= stored;
            self.seen += if is_joined { lines().count().max(1) as u64 } else { 1 };
            counts.extend(is_new.then_some(self.seen));
            is_new
        });
        Ok(Some((records, counts)))
    }
}
