//! The rows of a `table`, from a file in any input format.

use std::path::Path;
use std::sync::Arc;

use cep_core::internal::{InputOptions, Schema, name_in_record};
use cep_lang::{TableRequest, Value};

use crate::input::Blocks;
use crate::parse::Parser;
use crate::{Format, Input};

/// Reads a table, whose path counts from its rule file. Any fault refuses it: a rule would
/// silently miss what a bad row says.
pub fn load_table(table: &TableRequest) -> Result<Vec<Vec<Value>>, String> {
    let path = Path::new(table.declared_in).with_file_name("").join(table.path);
    let options = InputOptions { bound_type: Some(0), ..InputOptions::named(&path.to_string_lossy()) };
    let input = Input { format: Format::of_path(&path).unwrap_or(Format::Csv), path: Some(path), options };
    let schema = Arc::new(Schema::of_table(table.fields));
    let (mut parser, mut rows) = (Parser::new(&input, &schema), Vec::new());
    for block in Blocks::open(&input, &schema, false).map_err(|error| error.to_string())? {
        let block = block.map_err(|error| error.to_string())?;
        let decoded = parser.parse(&block);
        if let Some(problem) = decoded.problems.first() {
            return Err(format!("{}:{}: {}", input.options.name, block.line(problem.record), problem.reason));
        }
        rows.extend(decoded.batch.rows());
    }
    match rows.is_empty() || rows.iter().any(|row| !row[0].is_null()) {
        true => Ok(rows),
        false => Err(format!("no row of {} has the key `{}`", input.options.name, name_in_record(&table.fields[0]))),
    }
}
