//! Table declarations, and loading their rows.

use super::Checker;
use crate::diagnostic::Span;
use crate::plan::{KeyedBy, Prepared, Table};
use crate::syntax::ast::{self, Name};
use crate::{TableLoader, TableRequest, Type, Value};

impl Checker<'_> {
    pub(super) fn table(&mut self, table: &ast::Table, load: &mut TableLoader) {
        let errors = self.diagnostics.count();
        let mut fields = Vec::new();
        let keyed_by = match table.fields.first().map(|key| key.type_name.value.as_str()) {
            Some("network") => KeyedBy::Network,
            Some("domain") => KeyedBy::Domain,
            _ => KeyedBy::Value,
        };
        let is_special = |field: &ast::Field| keyed_by != KeyedBy::Value && std::ptr::eq(field, &table.fields[0]);
        self.add_fields(&table.fields, &mut fields, &is_special);
        if fields.first().is_none_or(|key| matches!(key.ty, Type::List(_))) {
            self.error(table.name.span, "a table needs a first field that is not a list, as its key")
                .help("declare its columns: `{ host: string, owner: string }`");
        }
        let mut rows = Vec::new();
        if self.diagnostics.count() == errors {
            let declared_in = &self.files[table.name.span.file].name;
            let has_rows = |test: &ast::Test| test.rows.iter().any(|row| row.name.value == table.name.value);
            let request = TableRequest {
                name: &table.name.value,
                path: &table.path.value,
                declared_in,
                fields: &fields,
                is_filled_by_every_test: !self.program.tests.is_empty() && self.program.tests.iter().all(has_rows),
            };
            match load(&request) {
                Ok(loaded) => rows = loaded,
                Err(reason) => _ = self.error(table.path.span, format!("cannot load this table: {reason}")),
            }
        }
        let name = table.name.value.clone();
        let filled = self.filled(Table::new(fields, keyed_by), rows, table.path.span);
        self.tables.insert(name.clone(), Prepared::new(name, filled));
    }

    /// `span` is where the rows come from.
    pub(super) fn filled(&mut self, mut table: Table, rows: Vec<Vec<Value>>, span: Span) -> Table {
        if let Err((message, help)) = rows.into_iter().try_for_each(|row| table.add(row)) {
            self.error(span, message).help(help);
        }
        table
    }

    /// The table of this name, unless a mistake that was reported left it without fields.
    pub(super) fn table_named(&mut self, name: &Name) -> Option<Prepared<Table>> {
        let table = self.tables.get(&name.value).cloned();
        if table.is_none() && !self.program.broken.contains(&name.value) {
            let known = self.program.tables.iter().map(|table| table.name.value.as_str());
            self.error(name.span, format!("there is no table `{}`", name.value))
                .help("declare it with `table`")
                .suggest(&name.value, known);
        }
        table.filter(|table| !table.fields.is_empty())
    }
}
