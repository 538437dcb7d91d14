//! Matches as CSV that is safe to open in a spreadsheet.

use std::io::{self, Write};

use cep_core::Match;
use cep_lang::Value;

use super::Output;
use super::columns::{Columns, cell};

pub struct Csv<W: Write> {
    columns: Columns,
    writer: csv::Writer<W>,
}

impl<W: Write> Csv<W> {
    pub fn new(columns: Columns, target: W) -> io::Result<Self> {
        let mut writer = csv::Writer::from_writer(target);
        writer.write_record(columns.heads.iter().map(|(name, _)| defused(name.clone())))?;
        Ok(Csv { columns, writer })
    }
}

impl<W: Write> Output for Csv<W> {
    fn write(&mut self, found: &Match) -> io::Result<()> {
        let text = |value: Value| if let Value::String(_) = value { defused(cell(&value)) } else { cell(&value) };
        // The crate's own conversion would hide a closed pipe.
        self.writer.write_record(self.columns.row(found).into_iter().map(text)).map_err(|error| {
            match error.into_kind() {
                csv::ErrorKind::Io(cause) => cause,
                other => io::Error::other(format!("{other:?}")),
            }
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

/// An apostrophe keeps a spreadsheet from running text as a formula.
fn defused(text: String) -> String {
    let could_run =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if could_run { format!("'{text}") } else { text }
}
