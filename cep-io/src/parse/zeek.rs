//! Zeek's logs: rows under directives such as `#fields` and `#types`.

use cep_core::decode::Raw;

use super::{CUT_SHORT, Dialect, Fields, Outcome, unescape};

/// The directive that begins a header. Only it has a space after its name.
pub const FIRST_DIRECTIVE: &str = "#separator ";
/// The other directives that bear on rows.
const DIRECTIVES: [&str; 6] = ["#set_separator", "#empty_field", "#unset_field", "#path", "#fields", "#types"];

pub struct Directives {
    separator: String,
    set_separator: String,
    empty: String,
    unset: String,
    /// The log's name, such as `conn`.
    path: Option<String>,
    types: Vec<String>,
}

pub fn begins(text: &[u8]) -> bool {
    text.starts_with(FIRST_DIRECTIVE.as_bytes()) || text.starts_with(b"#fields\t")
}

/// Adds a line that begins with `#` to those of the header. Says whether the header then names the columns.
pub fn add_directive(header: &mut String, line: &str) -> bool {
    // A space at the end would become part of the separator or a name.
    let line = line.trim_end_matches(' ');
    if line.starts_with(FIRST_DIRECTIVE) {
        *header = line.into();
    } else if let Some(name) = DIRECTIVES.iter().find(|name| line.starts_with(**name)) {
        let first = header.is_empty().then_some(r"#separator \x09");
        let kept = first.into_iter().chain(header.lines().filter(|old| !old.starts_with(name)));
        *header = kept.chain([line]).collect::<Vec<_>>().join("\n");
    }
    header.contains("\n#fields")
}

/// What a header's lines say, and the columns' names.
pub fn dialect(header: &str) -> (Dialect, Vec<String>) {
    let after = |name: &str| header.lines().find_map(|line| line.strip_prefix(name));
    let separator = after(FIRST_DIRECTIVE).filter(|it| !it.is_empty()).map_or("\t".into(), text);
    let value = |name| after(name)?.strip_prefix(&separator);
    let list = |name| value(name).map_or(Vec::new(), |all| all.split(&separator).map(text).collect());
    let directives = Directives {
        set_separator: value("#set_separator").filter(|it| !it.is_empty()).map_or(",".into(), text),
        empty: value("#empty_field").map_or("(empty)".into(), text),
        unset: value("#unset_field").map_or("-".into(), text),
        path: value("#path").map(text),
        types: list("#types"),
        separator: separator.clone(),
    };
    (Dialect::Zeek(directives), list("#fields"))
}

fn text(written: &str) -> String {
    unescape(written, "\\x").into()
}

impl Directives {
    pub fn read<'a>(&self, names: &[String], row: &'a str, fields: &mut dyn Fields<'a>) -> Outcome {
        let mut cells = row.split(&self.separator);
        for (at, name) in names.iter().enumerate() {
            let Some(cell) = cells.next() else {
                self.set_path(fields);
                return Ok(Some(CUT_SHORT));
            };
            fields.set(name, self.value(cell, self.types.get(at).map_or("", String::as_str)));
        }
        self.set_path(fields);
        cells.next().map_or(Ok(None), |_| Err("it has more columns than #fields names"))
    }

    fn set_path(&self, fields: &mut dyn Fields) {
        self.path.iter().for_each(|path| fields.set("_path", path.clone().into()));
    }

    /// Escapes are undone last, since they are what tells a real `-` or `,` from a mark.
    fn value<'a>(&self, cell: &'a str, ty: &str) -> Raw<'a> {
        match ty.split_once('[').map(|(_, item)| item.trim_end_matches(']')) {
            _ if cell == self.unset => Raw::Missing,
            Some(_) if cell == self.empty => Raw::List(Vec::new()),
            Some(item) if !item.contains('[') => {
                Raw::List(cell.split(&self.set_separator).map(|it| self.value(it, item)).collect())
            }
            _ if cell == self.empty => "".into(),
            _ if ty == "bool" && matches!(cell, "T" | "F") => Raw::Bool(cell == "T"),
            _ => Raw::Text(unescape(cell, "\\x")),
        }
    }
}
