//! Compiling rules for an embedded engine.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use cep_lang::{SourceFile, TableRequest, Value};
use serde::Serialize;

use crate::decode::{Decoder, InputOptions, Schema};
use crate::program::Program;
use crate::{CompileError, Error};

/// Compiled rules. They are cheap to clone, and any number of engines can share them.
#[derive(Clone)]
pub struct Rules(pub(crate) Arc<Program>);

impl Rules {
    /// Compiles the text of one rule file.
    ///
    /// # Errors
    /// [`Error::Compile`], with every mistake in it.
    pub fn compile(text: &str) -> Result<Rules, Error> {
        Rules::builder().file("rules.cep", text).compile()
    }

    /// For rules in several files, or with tables.
    pub fn builder() -> RulesBuilder {
        RulesBuilder::default()
    }
}

impl fmt::Debug for Rules {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_list().entries(self.0.plan.rules.iter().map(|rule| &rule.name)).finish()
    }
}

/// Gathers rule files and the rows of their tables.
#[derive(Debug, Default)]
#[must_use]
pub struct RulesBuilder {
    files: Vec<SourceFile>,
    /// Each row as JSON.
    tables: HashMap<String, serde_json::Result<Vec<String>>>,
}

impl RulesBuilder {
    /// Adds the text of a rule file, which messages call `name`.
    pub fn file(mut self, name: &str, text: &str) -> Self {
        self.files.push(SourceFile { name: name.into(), text: text.into() });
        self
    }

    /// Gives the table `name` its rows. The library opens no files, so the table's `from` is unused.
    pub fn table(mut self, name: &str, rows: impl IntoIterator<Item = impl Serialize>) -> Self {
        self.tables.insert(name.into(), rows.into_iter().map(|row| serde_json::to_string(&row)).collect());
        self
    }

    /// Compiles all the files together.
    ///
    /// # Errors
    /// [`Error::Compile`], with every mistake in them and in the tables' rows.
    pub fn compile(self) -> Result<Rules, Error> {
        let plan = cep_lang::compile(&self.files, &mut |table| self.rows_of(table));
        let plan = plan.map_err(|mistakes| Error::Compile(CompileError(mistakes)))?;
        Ok(Rules(Program::of_texts(plan, self.files.into_iter().map(|file| file.text).collect())))
    }

    fn rows_of(&self, table: &TableRequest) -> Result<Vec<Vec<Value>>, String> {
        let rows = self.tables.get(table.name).ok_or("give its rows with `Rules::builder().table(..)`")?;
        table_rows(table, rows.as_ref().map_err(ToString::to_string)?)
    }
}

/// The rows of a table, from their JSON.
pub fn table_rows(table: &TableRequest, rows: &[String]) -> Result<Vec<Vec<Value>>, String> {
    let options = InputOptions { bound_type: Some(0), ..InputOptions::named(table.name) };
    let mut decoder = Decoder::new(&Arc::new(Schema::of_table(table.fields)), &options);
    let mut record = decoder.record();
    rows.iter().for_each(|row| decoder.take_json(row, &mut record));
    let decoded = decoder.finish();
    decoded.problems.first().map_or_else(|| Ok(decoded.batch.rows().collect()), |problem| Err(problem.to_string()))
}

/// Rules that were saved with an engine, without the rows of their tables; and whether they have any tables.
pub(crate) fn of_texts(texts: &[String]) -> Option<(Rules, bool)> {
    let (file, mut has_tables) = (|text: &String| SourceFile { name: "saved".into(), text: text.clone() }, false);
    let plan =
        cep_lang::compile(&Vec::from_iter(texts.iter().map(file)), &mut |_| (has_tables = true, Ok(Vec::new())).1);
    Some((Rules(Program::of_texts(plan.ok().filter(|_| !texts.is_empty())?, texts.into())), has_tables))
}

/// The rules that a program runs.
pub fn of_program(program: Arc<Program>) -> Rules {
    Rules(program)
}

/// The program behind some rules.
pub fn program(rules: &Rules) -> &Arc<Program> {
    &rules.0
}
