//! Rows under a header, in any output format: the matches of all rules, or what a query finds.

use std::io::{self, BufWriter, Write};
use std::time::{Duration, Instant};

use cep_core::json::Json;
use cep_lang::{Value, visible};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use unicode_width::UnicodeWidthStr;

use super::OutputFormat;
use crate::arrays::{Head, arrow_schema, cell, record_batch};

/// A table's rows wait for others, so that they line up, until the first is this old.
const PATIENCE: Duration = Duration::from_millis(500);
/// A longer cell runs over, so that it does not widen every row.
const WIDEST: usize = 60;
/// A row group of Parquet is held in memory until it is whole.
const GROUP_BYTES: usize = 32 << 20;

/// Rows on their way out.
pub struct TableWriter<W: Write> {
    heads: Vec<Head>,
    form: Form,
    /// The rows that wait to be written together, and since when.
    page: Vec<Vec<Value>>,
    waiting_since: Instant,
    target: BufWriter<W>,
}

/// What a format keeps between pages. The libraries write to memory, so that a closed pipe is told as such.
enum Form {
    Jsonl,
    Csv,
    /// The columns' widths. They widen, and never narrow.
    Table(Vec<usize>),
    Parquet(Box<ArrowWriter<Vec<u8>>>),
}

impl<W: Write> TableWriter<W> {
    /// Begins writing rows that have these columns.
    pub fn open(format: OutputFormat, heads: Vec<Head>, target: W) -> io::Result<TableWriter<W>> {
        let names = heads.iter().map(|(name, _)| Value::String(name.into())).collect();
        let (form, page) = match format {
            OutputFormat::Jsonl => (Form::Jsonl, Vec::new()),
            OutputFormat::Csv => (Form::Csv, vec![names]),
            OutputFormat::Table => (Form::Table(vec![0; heads.len()]), vec![names]),
            OutputFormat::Parquet => {
                let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
                (
                    Form::Parquet(Box::new(ArrowWriter::try_new(Vec::new(), arrow_schema(&heads), Some(properties))?)),
                    Vec::new(),
                )
            }
        };
        Ok(TableWriter {
            heads,
            form,
            page,
            waiting_since: Instant::now(),
            target: BufWriter::with_capacity(64 << 10, target),
        })
    }

    /// Writes a row, perhaps not at once.
    pub fn write(&mut self, row: Vec<Value>) -> io::Result<()> {
        let page_rows = match self.form {
            Form::Jsonl | Form::Csv => 256,
            Form::Parquet(_) => 4096,
            Form::Table(_) => 10_000,
        };
        if self.page.is_empty() {
            self.waiting_since = Instant::now();
        }
        self.page.push(row);
        if self.page.len() < page_rows { Ok(()) } else { self.write_page() }
    }

    /// Hands on what it can to whoever reads along. Nobody can read Parquet before its end.
    pub fn flush(&mut self) -> io::Result<()> {
        match self.form {
            Form::Parquet(_) => {}
            Form::Table(_) if self.waiting_since.elapsed() < PATIENCE => {}
            _ => self.write_page()?,
        }
        self.target.flush()
    }

    /// Writes the rest.
    pub fn close(mut self) -> io::Result<()> {
        self.write_page()?;
        if let Form::Parquet(writer) = self.form {
            self.target.write_all(&writer.into_inner()?)?;
        }
        self.target.flush()
    }

    fn write_page(&mut self) -> io::Result<()> {
        let (page, target) = (std::mem::take(&mut self.page), &mut self.target);
        match &mut self.form {
            _ if page.is_empty() => Ok(()),
            Form::Jsonl => page.into_iter().try_for_each(|row| {
                let object = Value::Object(self.heads.iter().map(|(name, _)| name.into()).zip(row).collect());
                serde_json::to_writer(&mut *target, &Json(&object))?;
                target.write_all(b"\n")
            }),
            Form::Csv => target.write_all(&as_csv(&page)?),
            Form::Table(widths) => write_aligned(widths, &page, target),
            Form::Parquet(writer) => {
                writer.write(&record_batch(&self.heads, page.len(), |at| {
                    page.iter().map(|row| row[at].clone()).collect()
                }))?;
                if writer.in_progress_size() > GROUP_BYTES {
                    writer.flush()?;
                }
                target.write_all(&std::mem::take(writer.inner_mut()))
            }
        }
    }
}

/// An apostrophe keeps a spreadsheet from running text as a formula.
fn as_csv(rows: &[Vec<Value>]) -> io::Result<Vec<u8>> {
    let could_run = |text: &str| {
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    };
    let text = |value: &Value| if value.as_str().is_some_and(could_run) { format!("'{value}") } else { cell(value) };
    let mut writer = csv::Writer::from_writer(Vec::new());
    rows.iter().try_for_each(|row| writer.write_record(row.iter().map(text)))?;
    writer.into_inner().map_err(csv::IntoInnerError::into_error)
}

fn write_aligned(widths: &mut [usize], rows: &[Vec<Value>], target: &mut impl Write) -> io::Result<()> {
    let rows: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(|value| visible(&cell(value))).collect()).collect();
    for row in &rows {
        widths.iter_mut().zip(row).for_each(|(width, text)| *width = text.width().min(WIDEST).max(*width));
    }
    let padded = |(text, width): (&String, &usize)| text.clone() + &" ".repeat(width.saturating_sub(text.width()) + 2);
    rows.iter().try_for_each(|row| {
        writeln!(target, "{}", row.iter().zip(widths.iter()).map(padded).collect::<String>().trim_end())
    })
}
