//! CSV and its relatives, as people save and type them.
//!
//! CSV libraries let one stray quote swallow the rows after it. Here a quote opens a cell only if
//! a proper one closes it, so a bad row costs no other.

use std::borrow::Cow;
use std::io;

use cep_core::internal::{DecimalMark, Raw, Record, Schema, Target};
use memchr::{memchr, memchr2, memchr3};

use super::{Flaw, UNCLOSED_QUOTE};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// How far down the header may stand, in rows that are not empty.
const HEADER_ROWS: usize = 20;
/// The rows whose numbers show the decimal mark.
const SAMPLE_ROWS: usize = 1000;

/// What a file's beginning says about all its rows.
pub struct Header {
    pub delimiter: u8,
    pub decimal_mark: DecimalMark,
    pub written: Vec<u8>,
    columns: Vec<Target>,
}

impl Header {
    /// The header is the row that, with some delimiter, names the most declared fields. Also returns
    /// how many rows lie above it, and where it ends. Asks for more of the text unless it `is_all`.
    pub fn find(text: &[u8], is_all: bool, schema: &Schema) -> io::Result<Option<(Header, usize, usize)>> {
        let candidates = DELIMITERS.into_iter().flat_map(|delimiter| {
            rows(text, delimiter, is_all).take(HEADER_ROWS).enumerate().map(move |(above, (row, end))| {
                let columns = names(row, delimiter).iter().map(|name| schema.find(name)).collect();
                (Header { delimiter, decimal_mark: DecimalMark::Unknown, written: row.to_vec(), columns }, above, end)
            })
        });
        let known = |header: &Header| header.columns.iter().filter(|column| column.is_read()).count();
        let merit = |(header, above, _): &(Header, usize, usize)| {
            std::cmp::Reverse((known(header), header.columns.len() > 1, HEADER_ROWS - above, header.columns.len()))
        };
        let Some((mut header, above, end)) = candidates.filter(|(header, ..)| known(header) > 0).min_by_key(merit)
        else {
            let mut seen = rows(text, b',', is_all).map(|(row, _)| String::from_utf8_lossy(row));
            return match seen.next() {
                Some(first) if is_all || seen.nth(HEADER_ROWS - 2).is_some() => Err(io::Error::other(format!(
                    "it has no header: none of its first {HEADER_ROWS} rows names a declared field; the first is {:?}",
                    first.chars().take(100).collect::<String>()
                ))),
                _ => Ok(None),
            };
        };
        let names = names(&header.written, header.delimiter);
        let read: Vec<_> =
            names.iter().zip(&header.columns).filter(|(_, column)| column.is_read()).map(|(name, _)| name).collect();
        if let Some(twice) = (1..read.len()).find(|&at| read[..at].contains(&read[at])) {
            return Err(io::Error::other(format!("two columns are named {:?}: rename one", read[twice])));
        }
        header.decimal_mark = header.mark_shown_in(&text[end..], is_all, schema);
        Ok(Some((header, above, end)))
    }

    /// A header that was found earlier, perhaps under other rules.
    pub fn known(written: &[u8], delimiter: u8, decimal_mark: DecimalMark, schema: &Schema) -> Header {
        let columns = names(written, delimiter).iter().map(|name| schema.find(name)).collect();
        Header { delimiter, decimal_mark, written: written.to_vec(), columns }
    }

    fn mark_shown_in(&self, text: &[u8], is_all: bool, schema: &Schema) -> DecimalMark {
        let is_number: Vec<_> = self.columns.iter().map(|column| schema.reads_number(column)).collect();
        let sample = rows(text, self.delimiter, is_all).take(SAMPLE_ROWS).flat_map(|(row, _)| {
            names(row, self.delimiter)
                .into_iter()
                .zip(&is_number)
                .filter(|(_, is_number)| **is_number)
                .map(|(cell, _)| cell)
        });
        let numbers: Vec<_> = sample.collect();
        let shown = |mark| numbers.iter().any(|number| DecimalMark::shown_by(number) == Some(mark));
        match (shown(DecimalMark::Point), shown(DecimalMark::Comma)) {
            (true, false) => DecimalMark::Point,
            // Where commas separate, one in a number is more likely a slip than the file's custom.
            (false, true) if self.delimiter != b',' => DecimalMark::Comma,
            // Spreadsheets separate with semicolons because the comma is taken.
            (false, false) if self.delimiter == b';' && numbers.iter().any(|number| number.contains(',')) => {
                DecimalMark::Comma
            }
            _ => DecimalMark::Unknown,
        }
    }

    /// Whether a row is empty, or the header again, as in files joined end to end.
    #[inline]
    pub fn is_no_record(&self, row: &[u8]) -> bool {
        is_empty(row, self.delimiter) || row.strip_prefix("\u{feff}".as_bytes()).unwrap_or(row) == self.written
    }

    #[inline]
    pub fn read<'a>(&self, row: &'a str, record: &mut Record<'a>) -> Result<Flaw, &'static str> {
        let (mut columns, mut flaw) = (self.columns.iter(), None);
        for (cell, is_unclosed) in cells(row, self.delimiter) {
            flaw = flaw.or(is_unclosed.then_some(UNCLOSED_QUOTE));
            match columns.next() {
                Some(column) => record.set(column, Raw::Text(cell)),
                None if cell.is_empty() => {}
                None => {
                    return Err(
                        "it has more cells than the header: put quotes around a value that holds the separator",
                    );
                }
            }
        }
        let is_whole_row = |line: &str| line.split(char::from(self.delimiter)).count() == self.columns.len();
        let holds_rows = self.columns.len() > 1 && row.contains('\n') && row.lines().all(is_whole_row);
        Ok(flaw
            .or(holds_rows
                .then_some("a quoted cell holds the next lines, which look like rows: is its quote a stray one?")))
    }
}

/// The likeliest header where no declaration tells it, and the share of rows that are as wide: the
/// first well-filled row of the commonest width, under the delimiter that makes rows most alike.
pub fn guess_header(text: &[u8], is_all: bool) -> Option<(Vec<String>, f64)> {
    let under = |delimiter: u8| {
        let rows: Vec<_> =
            rows(text, delimiter, is_all).take(5 * HEADER_ROWS).map(|(row, _)| names(row, delimiter)).collect();
        let as_wide = |width: usize| rows.iter().filter(|row| row.len() == width).count();
        let width = rows.iter().map(Vec::len).max_by_key(|&width| (as_wide(width), width))?;
        let is_filled = |row: &&Vec<String>| 2 * row.iter().filter(|name| !name.is_empty()).count() > width;
        let header = rows.iter().take(HEADER_ROWS).find(is_filled)?;
        Some((header.clone(), as_wide(width), rows.len()))
    };
    // Of equals the last wins: semicolons rather than decimal commas.
    let best = DELIMITERS.into_iter().filter_map(under).max_by_key(|(names, alike, _)| (names.len() > 1, *alike));
    best.map(|(names, alike, all)| (names, alike as f64 / all as f64))
}

fn is_empty(row: &[u8], delimiter: u8) -> bool {
    row.iter().all(|&byte| byte == delimiter || byte == b'"' || byte.is_ascii_whitespace())
}

/// The text of each cell.
pub fn names(row: &[u8], delimiter: u8) -> Vec<String> {
    cells(&String::from_utf8_lossy(row), delimiter).map(|(cell, _)| cell.into_owned()).collect()
}

/// The whole rows of `text` that are not empty, each with where it ends.
fn rows(text: &[u8], delimiter: u8, is_all: bool) -> impl Iterator<Item = (&[u8], usize)> {
    let mut end = 0;
    let next = move || {
        let rest = Some(&text[end..]).filter(|rest| !rest.is_empty())?;
        let length = row_length(rest, delimiter, is_all).or(is_all.then_some(rest.len()))?;
        end += length;
        Some((&rest[..rest[..length].iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1)], end))
    };
    std::iter::from_fn(next).filter(move |(row, _)| !is_empty(row, delimiter))
}

/// The length of the first row with its line break, if `text` has all of that.
#[inline]
pub fn row_length(text: &[u8], delimiter: u8, is_all: bool) -> Option<usize> {
    let mut at = 0;
    loop {
        at += memchr3(b'"', b'\n', b'\r', &text[at..])? + 1;
        match text[at - 1] {
            b'\r' if text.get(at) == Some(&b'\n') => return Some(at + 1),
            b'\r' if at == text.len() && !is_all => return None,
            b'\r' | b'\n' => return Some(at),
            _ if text[..at - 1].iter().rfind(|&&byte| byte != b' ').is_some_and(|&byte| byte != delimiter) => {}
            _ => match closing_quote(&text[at..], delimiter) {
                Quote::Closes { end, .. } => at += end,
                Quote::Missing if !is_all => return None,
                Quote::Missing | Quote::Stray => {}
            },
        }
    }
}

enum Quote {
    /// The cell's text ends at `quote`, and its delimiter or line break stands at `end`.
    Closes {
        quote: usize,
        end: usize,
    },
    /// The next quote has more text after it.
    Stray,
    Missing,
}

/// Looks for the end of a cell, in what follows its opening quote.
fn closing_quote(text: &[u8], delimiter: u8) -> Quote {
    let mut from = 0;
    while let Some(quote) = memchr(b'"', &text[from..]).map(|found| from + found) {
        if text.get(quote + 1) == Some(&b'"') {
            from = quote + 2;
            continue;
        }
        let end = quote + 1 + text[quote + 1..].iter().take_while(|&&byte| byte == b' ').count();
        let ends_cell = text.get(end).is_none_or(|byte| [delimiter, b'\r', b'\n'].contains(byte));
        return if ends_cell { Quote::Closes { quote, end } } else { Quote::Stray };
    }
    Quote::Missing
}

/// Each cell's text, and whether it opens a quote that it never closes. Spaces around a cell count
/// only inside quotes.
#[inline]
fn cells(row: &str, delimiter: u8) -> impl Iterator<Item = (Cow<'_, str>, bool)> {
    let mut rest = Some(row);
    std::iter::from_fn(move || {
        let text = rest?.trim_start_matches(' ');
        let inside = text.strip_prefix('"');
        if let Some(inside) = inside
            && let Quote::Closes { quote, end } = closing_quote(inside.as_bytes(), delimiter)
        {
            rest = inside.get(end + 1..);
            let cell = &inside[..quote];
            return Some((if cell.contains('"') { cell.replace("\"\"", "\"").into() } else { cell.into() }, false));
        }
        let end = memchr2(delimiter, b'\n', text.as_bytes()).unwrap_or(text.len());
        rest = text.get(end + 1..);
        Some((text[..end].trim_end_matches(' ').into(), inside.is_some() && !text[1..end].contains('"')))
    })
}
