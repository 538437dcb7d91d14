//! The rows of a `table`, from a file in any input format.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cep_core::decode::{InputOptions, Schema, name_in_record};
use cep_lang::{TableRequest, Value};

use crate::input::Blocks;
use crate::{Format, Input, Syntax};

/// Reads a table. Any fault refuses it: a rule would silently miss what a bad row says.
pub fn load_table(table: &TableRequest) -> Result<Vec<Vec<Value>>, String> {
    let path = table_path(table);
    let options = InputOptions { bound_type: Some(0), ..InputOptions::named(&path.to_string_lossy()) };
    let input = Input::new(Some(path.clone()), Syntax::new(Format::of_path(&path), Format::Csv), options);
    let schema = Arc::new(Schema::of_table(table.fields));
    let (mut parser, mut rows) = (input.parser(&schema), Vec::new());
    for block in Blocks::open(&input, &schema, false).map_err(|error| error.to_string())? {
        let block = block.map_err(|error| error.to_string())?;
        let decoded = parser.parse(&block);
        if let Some(problem) = decoded.problems.first() {
            return Err(format!("{}:{}: {}", input.options.name, block.line(problem.record), problem.reason));
        }
        rows.extend(decoded.batch.rows());
    }
    // An export that failed leaves such a file, and a list of what to alert on would silently be empty.
    if rows.is_empty()
        && input.syntax.format == Format::Csv
        && std::fs::read(&path).is_ok_and(|text| !text.iter().any(u8::is_ascii_alphanumeric))
    {
        return Err(format!("{} is empty: a table without rows still needs its header", input.options.name));
    }
    let is_missing = |&column: &usize| !rows.is_empty() && rows.iter().all(|row| row[column].is_null());
    match (0..table.fields.len()).find(is_missing) {
        Some(column) => {
            Err(format!("no row of {} has a `{}`", input.options.name, name_in_record(&table.fields[column])))
        }
        None => Ok(rows),
    }
}

/// A table's path counts from its rule file.
pub fn table_path(table: &TableRequest) -> PathBuf {
    Path::new(table.declared_in).with_file_name("").join(table.path)
}
