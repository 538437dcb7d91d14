//! The rows that a test gives to tables.

use std::collections::{BTreeMap, HashMap};

use super::Checker;
use crate::diagnostic::Diagnostics;
use crate::plan::{Plan, Prepared, Table, Test};
use crate::syntax::ast;
use crate::{SourceFile, Text, Value};

/// Rule files with their syntax tree.
pub(crate) struct Parsed {
    pub files: Vec<SourceFile>,
    pub program: ast::Program,
}

impl Plan {
    /// If `test` gives rows, the same types and rules over those. Expressions hold their tables, so
    /// the rules are checked anew.
    pub fn with_rows_of(&self, test: &Test) -> Option<Plan> {
        let (Parsed { files, program }, tables) = (self.parsed.as_ref()?.downcast_ref()?, test.tables.clone()?);
        let mut diagnostics = Diagnostics::default();
        let mut checker = Checker { tables, ..Checker::new(files, program, &mut diagnostics) };
        let rules = checker.types_and_rules();
        Some(checker.into_plan(rules, Vec::new()))
    }
}

impl Checker<'_> {
    /// All tables as `test` sees them, if it gives rows to any.
    pub(super) fn tables_of(&mut self, test: &ast::Test) -> Option<HashMap<Text, Prepared<Table>>> {
        let mut given = BTreeMap::<_, Vec<_>>::new();
        test.rows.iter().for_each(|row| given.entry(&row.name.value).or_default().push(row));
        let mut tables = (!given.is_empty()).then(|| self.tables.clone())?;
        for written in given.into_values() {
            let name = &written[0].name;
            let Some(table) = self.table_named(name) else { continue };
            let row = |row: &&ast::Sample| {
                let mut values = vec![Value::Null; table.fields.len()];
                self.given_values(row, &table.fields, None, true)
                    .into_iter()
                    .for_each(|(at, value)| values[at] = value);
                values
            };
            let rows = written.iter().map(row).collect();
            let filled = self.filled(Table::new(table.fields.clone(), table.keyed_by), rows, name.span);
            tables.insert(name.value.clone(), Prepared::new(name.value.clone(), filled));
        }
        Some(tables)
    }
}
