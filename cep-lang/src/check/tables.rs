//! Table declarations, and loading their rows.

use std::collections::HashMap;

use super::Checker;
use crate::plan::{Prepared, Table};
use crate::syntax::ast;
use crate::{TableLoader, TableRequest, Type, Value};

impl Checker<'_> {
    pub(super) fn table(&mut self, table: &ast::Table, load: &mut TableLoader) {
        let errors = self.diagnostics.count();
        let mut fields = Vec::new();
        self.add_fields(&table.fields, &mut fields);
        if fields.first().is_none_or(|key| matches!(key.ty, Type::List(_))) {
            self.error(table.name.span, "a table needs a first field that is not a list, as its key")
                .help("declare its columns: `{ host: string, owner: string }`");
        }
        let mut rows = HashMap::new();
        if self.diagnostics.count() == errors {
            let declared_in = &self.files[table.name.span.file].name;
            let request =
                TableRequest { name: &table.name.value, path: &table.path.value, declared_in, fields: &fields };
            match load(&request).map(by_key) {
                Ok(Ok(loaded)) => rows = loaded,
                Ok(Err(key)) => {
                    _ = self
                        .error(table.path.span, format!("two different rows have the key {}", key.spelled()))
                        .help("the first field is the key; remove a row, or put another field first")
                }
                Err(reason) => _ = self.error(table.path.span, format!("cannot load this table: {reason}")),
            }
        }
        let name = table.name.value.clone();
        self.tables.insert(name.clone(), Prepared::new(name, Table { fields, rows }));
    }
}

/// Fails with a key that two different rows have.
fn by_key(rows: Vec<Vec<Value>>) -> Result<HashMap<Value, Vec<Value>>, Value> {
    let mut keyed = HashMap::with_capacity(rows.len());
    for row in rows {
        let Some(key) = row.first().filter(|key| !key.is_null()) else { continue };
        if *keyed.entry(key.clone()).or_insert_with(|| row.clone()) != row {
            return Err(key.clone());
        }
    }
    Ok(keyed)
}
