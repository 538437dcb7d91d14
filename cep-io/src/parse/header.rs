//! What the lines above a table's rows say about them.

use cep_core::decode::{DecimalMark, Schema, Target};

use super::{Fields, Outcome, csv, w3c, zeek};
use crate::Format;

/// The names of a table's columns, and how its rows are written.
pub struct Header {
    pub dialect: Dialect,
    pub delimiter: u8,
    pub decimal_mark: DecimalMark,
    /// Enough of its lines to read it again.
    pub written: Vec<u8>,
    pub names: Vec<String>,
    /// Where each name leads.
    pub columns: Vec<Target>,
}

pub enum Dialect {
    Csv,
    W3c(w3c::Directives),
    Zeek(zeek::Directives),
}

/// How stores and archives keep a header: its lines, its delimiter and its decimal mark. A text without a header, whose
/// format had to be found, has that format's name here, and the delimiter 0.
pub type StoredHeader = (Vec<u8>, u8, DecimalMark);

impl Header {
    /// The header that is written so. Its first word tells its dialect.
    pub fn new(written: &[u8], delimiter: u8, decimal_mark: DecimalMark, schema: &Schema) -> Header {
        let text = String::from_utf8_lossy(written);
        let (dialect, names) = if text.starts_with(zeek::FIRST_DIRECTIVE) {
            zeek::dialect(&text)
        } else if text.starts_with(w3c::FIELDS) {
            w3c::dialect(&text)
        } else {
            (Dialect::Csv, csv::names(written, delimiter))
        };
        let columns = names.iter().map(|name| schema.find(name)).collect();
        Header { dialect, delimiter, decimal_mark, written: written.to_vec(), names, columns }
    }

    pub fn format(&self) -> Format {
        match self.dialect {
            Dialect::Csv => Format::Csv,
            Dialect::W3c(_) => Format::W3c,
            Dialect::Zeek(_) => Format::Zeek,
        }
    }

    pub fn read<'a>(&self, row: &'a str, fields: &mut dyn Fields<'a>) -> Outcome {
        match &self.dialect {
            Dialect::W3c(directives) => directives.read(&self.names, row, fields),
            Dialect::Zeek(directives) => directives.read(&self.names, row, fields),
            Dialect::Csv => csv::read(self, row, |at, cell| {
                if !self.names[at].is_empty() {
                    fields.set(&self.names[at], cell);
                }
            }),
        }
    }

    /// A text's header, or else the format that was `found` for it, in the form that is kept.
    pub fn store(header: Option<&Header>, found: Option<Format>) -> Option<StoredHeader> {
        let own = header.map(|header| (header.written.clone(), header.delimiter, header.decimal_mark));
        own.or_else(|| Some((found?.name().into(), 0, DecimalMark::Unknown)))
    }

    /// The reverse, perhaps under other rules.
    pub fn restore(stored: Option<&StoredHeader>, schema: &Schema) -> (Option<Header>, Option<Format>) {
        match stored {
            None => (None, None),
            Some((name, 0, _)) => (None, Format::named(&String::from_utf8_lossy(name))),
            Some((written, delimiter, mark)) => {
                let header = Header::new(written, *delimiter, *mark, schema);
                let format = header.format();
                (Some(header), Some(format))
            }
        }
    }
}
