//! CSV and its relatives, as people save and type them.
//!
//! CSV libraries let one stray quote swallow the rows after it. Here a quote opens a cell only if
//! a proper one closes it, so a bad row costs no other.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io;

use cep_core::decode::{DecimalMark, Raw, Schema, Target};
use memchr::{memchr, memchr2, memchr3};

use super::{Header, Outcome, UNCLOSED_QUOTE};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// How far down the header may stand, in rows that are not empty.
const HEADER_ROWS: usize = 20;
/// The rows whose numbers show the decimal mark.
const SAMPLE_ROWS: usize = 1000;

/// A header, how many rows lie above it, and where it ends.
type Located = (Header, usize, usize);

/// The header is the row that, with some delimiter, names the most declared fields. Asks for more of the text
/// unless it `is_all`.
pub fn find_header(text: &[u8], is_all: bool, schema: &Schema) -> io::Result<Option<Located>> {
    let found =
        if schema.is_open() { undeclared_header(text, is_all, schema)? } else { best_header(text, is_all, schema) };
    let Some((mut header, above, end)) = found else {
        let mut seen = rows(text, b',', is_all).map(|(row, _)| String::from_utf8_lossy(row));
        return match seen.next() {
            Some(first) if is_all || seen.nth(HEADER_ROWS - 2).is_some() => Err(io::Error::other(format!(
                "it has no header: none of its first {HEADER_ROWS} rows names a declared field; the first is {:?}",
                first.chars().take(100).collect::<String>()
            ))),
            _ => Ok(None),
        };
    };
    let counts = |(name, column): &(&String, &Target)| column.is_wanted() || schema.is_open() && !name.is_empty();
    let mut seen = HashSet::new();
    if let Some((twice, _)) = header.names.iter().zip(&header.columns).filter(counts).find(|it| !seen.insert(it.0)) {
        return Err(io::Error::other(format!("two columns are named {twice:?}: rename one")));
    }
    header.decimal_mark = mark_shown_in(&header, &text[end..], is_all, schema);
    Ok(Some((header, above, end)))
}

/// Nothing, if no row names a declared field.
pub fn best_header(text: &[u8], is_all: bool, schema: &Schema) -> Option<Located> {
    let candidates = DELIMITERS.into_iter().flat_map(|delimiter| {
        let rows = rows(text, delimiter, is_all).take(HEADER_ROWS).enumerate();
        rows.map(move |(above, (row, end))| (Header::new(row, delimiter, DecimalMark::Unknown, schema), above, end))
    });
    let known = |header: &Header| header.columns.iter().filter(|column| column.is_wanted()).count();
    let merit = |(header, above, _): &Located| {
        std::cmp::Reverse((known(header), header.columns.len() > 1, HEADER_ROWS - above, header.columns.len()))
    };
    candidates.filter(|(header, ..)| known(header) > 0).min_by_key(merit)
}

fn undeclared_header(text: &[u8], is_all: bool, schema: &Schema) -> io::Result<Option<Located>> {
    let Some((found, _)) = guess_header(text, is_all, schema) else { return Ok(None) };
    let names = &found.0.names;
    if 2 * names.iter().filter(|name| name.starts_with(|c: char| c.is_ascii_digit())).count() >= names.len() {
        return Err(io::Error::other("it has no header: add a first row that names the columns"));
    }
    Ok(Some(found))
}

/// The decimal mark that the columns of numbers show in the first rows of `text`.
pub fn mark_shown_in(header: &Header, text: &[u8], is_all: bool, schema: &Schema) -> DecimalMark {
    let is_number: Vec<_> = header.names.iter().map(|name| schema.reads_number(&schema.find(name))).collect();
    let sample = rows(text, header.delimiter, is_all).take(SAMPLE_ROWS).flat_map(|(row, _)| {
        names(row, header.delimiter)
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
        (false, true) if header.delimiter != b',' => DecimalMark::Comma,
        // Spreadsheets separate with semicolons because the comma is taken.
        (false, false) if header.delimiter == b';' && numbers.iter().any(|number| number.contains(',')) => {
            DecimalMark::Comma
        }
        _ => DecimalMark::Unknown,
    }
}

/// Whether a row is empty, or the header again, as in files joined end to end.
#[inline]
pub fn is_no_record(header: &Header, row: &[u8]) -> bool {
    is_empty(row, header.delimiter) || row.strip_prefix("\u{feff}".as_bytes()).unwrap_or(row) == header.written
}

/// Gives each cell to `set`, with the number of its column.
#[inline]
pub fn read<'a>(header: &Header, row: &'a str, mut set: impl FnMut(usize, Raw<'a>)) -> Outcome {
    let (width, mut flaw) = (header.columns.len(), None);
    for (at, (cell, is_unclosed)) in cells(row, header.delimiter).enumerate() {
        flaw = flaw.or(is_unclosed.then_some(UNCLOSED_QUOTE));
        if at < width {
            set(at, Raw::Text(cell));
        } else if !cell.is_empty() {
            return Err("it has more cells than the header: put quotes around a value that holds the separator");
        }
    }
    let is_whole_row = |line: &str| line.split(char::from(header.delimiter)).count() == width;
    let holds_rows = width > 1 && row.contains('\n') && row.lines().all(is_whole_row);
    Ok(
        flaw.or(
            holds_rows.then_some("a quoted cell holds the next lines, which look like rows: is its quote a stray one?")
        ),
    )
}

/// The likeliest header where no declaration tells it, and the share of rows that are as wide: the
/// first well-filled row of the commonest width, under the delimiter that makes rows most alike.
pub fn guess_header(text: &[u8], is_all: bool, schema: &Schema) -> Option<(Located, f64)> {
    let under = |delimiter: u8| {
        let rows = rows(text, delimiter, is_all).take(5 * HEADER_ROWS);
        let rows: Vec<_> = rows.map(|(row, end)| (names(row, delimiter), row, end)).collect();
        let as_wide = |width: usize| rows.iter().filter(|(cells, ..)| cells.len() == width).count();
        let width = rows.iter().map(|(cells, ..)| cells.len()).max_by_key(|&width| (as_wide(width), width))?;
        let is_filled = |cells: &[String]| 2 * cells.iter().filter(|name| !name.is_empty()).count() > width;
        let above = rows.iter().take(HEADER_ROWS).position(|(cells, ..)| is_filled(cells))?;
        let (_, row, end) = rows[above];
        Some(((Header::new(row, delimiter, DecimalMark::Unknown, schema), above, end), as_wide(width), rows.len()))
    };
    // Of equals the last wins: semicolons rather than decimal commas.
    let best = DELIMITERS
        .into_iter()
        .filter_map(under)
        .max_by_key(|((header, ..), alike, _)| (header.names.len() > 1, *alike));
    best.map(|(located, alike, all)| (located, alike as f64 / all as f64))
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
