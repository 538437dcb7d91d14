//! Writing matches.

mod columns;
mod table;

use std::io::{self, BufWriter, Write};

use cep_core::Match;
use cep_core::matches::news;
use cep_core::program::Program;
use cep_lang::Type;

use crate::arrays::Head;
pub use columns::field_column;
use columns::{Columns, ID};
pub use table::TableWriter;

/// How matches are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants are the manual's formats")]
pub enum OutputFormat {
    Jsonl,
    Csv,
    Table,
    Parquet,
}

impl OutputFormat {
    /// Each format under the name that users give it.
    pub const NAMED: [(&str, OutputFormat); 4] =
        [("jsonl", Self::Jsonl), ("csv", Self::Csv), ("table", Self::Table), ("parquet", Self::Parquet)];

    /// Begins writing the matches of `program` to `target`.
    pub fn open(self, program: &Program, target: impl Write + Send + 'static) -> io::Result<Box<dyn Output>> {
        self.open_boxed(program, Box::new(target))
    }

    /// Not generic, so that the writers are compiled here, where a release optimises them fully.
    fn open_boxed(self, program: &Program, target: Box<dyn Write + Send>) -> io::Result<Box<dyn Output>> {
        if self == Self::Jsonl {
            return Ok(Box::new(JsonLines(BufWriter::with_capacity(64 << 10, target))));
        }
        let mut rows = Rows { format: self, columns: Columns::of(program), target: Some(target), table: None };
        // A table has no header unless it has rows.
        if self != Self::Table {
            rows.begin()?;
        }
        Ok(Box::new(rows))
    }
}

/// Takes matches.
pub trait Output {
    /// Writes one, perhaps not at once.
    fn write(&mut self, found: &Match) -> io::Result<()>;
    /// Hands on what it can to whoever reads along.
    fn flush(&mut self) -> io::Result<()>;
    /// Writes the rest.
    fn close(mut self: Box<Self>) -> io::Result<()> {
        self.flush()
    }
}

struct JsonLines(BufWriter<Box<dyn Write + Send>>);

impl Output for JsonLines {
    fn write(&mut self, found: &Match) -> io::Result<()> {
        serde_json::to_writer(&mut self.0, found)?;
        self.0.write_all(b"\n")
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Matches as the rows of one table.
struct Rows<W: Write> {
    format: OutputFormat,
    columns: Columns,
    /// Until the table is begun.
    target: Option<W>,
    table: Option<TableWriter<W>>,
}

impl<W: Write> Rows<W> {
    fn begin(&mut self) -> io::Result<()> {
        let Some(target) = self.target.take() else { return Ok(()) };
        let is_table = self.format == OutputFormat::Table;
        let head = |(name, ty): &Head| {
            // A table does not show the match's own id, which frees that name.
            let name = if is_table && name == "fields.id" { "id" } else { name };
            (name.into(), if matches!(ty, Type::List(_) | Type::Object(_)) { Type::String } else { ty.clone() })
        };
        self.table =
            Some(TableWriter::open(self.format, self.shown(self.columns.heads.iter().map(head).collect()), target)?);
        Ok(())
    }

    fn shown<T>(&self, mut cells: Vec<T>) -> Vec<T> {
        if self.format == OutputFormat::Table {
            cells.remove(ID);
        }
        cells
    }
}

impl<W: Write> Output for Rows<W> {
    fn write(&mut self, found: &Match) -> io::Result<()> {
        // A table has no row for a withdrawal.
        let Some(found) = news(found) else { return Ok(()) };
        self.begin()?;
        let row = self.shown(self.columns.row(&found));
        self.table.as_mut().map_or(Ok(()), |table| table.write(row))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.table.as_mut().map_or(Ok(()), TableWriter::flush)
    }

    fn close(self: Box<Self>) -> io::Result<()> {
        self.table.map_or(Ok(()), TableWriter::close)
    }
}
