//! The W3C's extended log format, as IIS, CloudFront and the Windows firewall write it: rows under `#Fields:`.

use cep_core::decode::Raw;

use super::{CUT_SHORT, Dialect, Fields, Outcome, UNCLOSED_QUOTE, unless_dash};

pub const FIELDS: &str = "#Fields:";
const DATE: &str = "#Date:";

pub struct Directives {
    /// That of `#Date:`, if no column has one.
    date: Option<String>,
}

/// Whether the directives at the beginning of a text name its fields.
pub fn begins(text: &[u8]) -> bool {
    let lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    lines.take_while(|line| line.starts_with(b"#")).any(|line| line.starts_with(FIELDS.as_bytes()))
}

/// Adds a line that begins with `#` to those of the header. Says whether the header then names the columns.
pub fn add_directive(header: &mut String, line: &str) -> bool {
    let [fields, date] =
        [FIELDS, DATE].map(|name| [line].into_iter().chain(header.lines()).find(|it| it.starts_with(name)));
    *header = fields.into_iter().chain(date).collect::<Vec<_>>().join("\n");
    header.starts_with(FIELDS)
}

/// What a header's lines say, and the columns' names.
pub fn dialect(header: &str) -> (Dialect, Vec<String>) {
    let words = |name| header.lines().filter_map(move |line| line.strip_prefix(name)).flat_map(str::split_whitespace);
    let date = words(DATE).next().filter(|_| words(FIELDS).all(|name| name != "date"));
    (Dialect::W3c(Directives { date: date.map(String::from) }), words(FIELDS).map(String::from).collect())
}

impl Directives {
    pub fn read<'a>(&self, names: &[String], row: &'a str, fields: &mut dyn Fields<'a>) -> Outcome {
        // Where tabs separate, a value may have spaces, or be empty.
        let separator = if row.contains('\t') { '\t' } else { ' ' };
        let (mut rest, mut flaw) = (Some(row.trim_matches(' ')), None);
        self.date.iter().for_each(|date| fields.set("date", date.clone().into()));
        for name in names {
            let Some(text) = rest.map(|text| text.trim_start_matches(' ')) else {
                return Ok(Some(CUT_SHORT));
            };
            let inside = text.strip_prefix('"');
            let quoted = inside.and_then(|inside| split_quoted(inside, separator));
            flaw = flaw.or((inside.is_some() && quoted.is_none()).then_some(UNCLOSED_QUOTE));
            let (value, after) = quoted.unwrap_or_else(|| {
                let (value, after) = text.split_once(separator).unzip();
                (unless_dash(value.unwrap_or(text)), after)
            });
            fields.set(name, value);
            rest = after;
        }
        rest.filter(|rest| !rest.trim().is_empty()).map_or(Ok(flaw), |_| Err("it has more columns than #Fields: names"))
    }
}

/// The value that ends at the closing quote, in which a quote is doubled, and what follows its separator.
fn split_quoted(inside: &str, separator: char) -> Option<(Raw<'_>, Option<&str>)> {
    let mut quotes = inside.match_indices('"').map(|(at, _)| at);
    let end = loop {
        let at = quotes.next()?;
        match inside[at + 1..].chars().next() {
            Some('"') => _ = quotes.next(),
            next if next.is_none_or(|next| next == separator) => break at,
            _ => {}
        }
    };
    let value = &inside[..end];
    Some((
        if value.contains('"') { value.replace("\"\"", "\"").into() } else { unless_dash(value) },
        inside.get(end + 2..),
    ))
}
