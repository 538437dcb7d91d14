//! The compiler of the `cep` rule language: text in, a typed [`plan::Plan`] out.
//!
//! `syntax` turns text into a tree, `check` resolves and types the tree, and `plan` is the result.
//!
//! This crate serves the other `cep` crates and promises nothing to other users; embed
//! `cep-core` instead.

mod check;
mod diagnostic;
mod duration;
pub mod editor;
mod format;
pub mod limits;
mod literal;
pub mod plan;
mod syntax;
mod value;

pub use diagnostic::{CompileError, Warnings, closest};
pub use duration::{Nanos, SECOND, format_duration, parse_duration};
pub use format::format;
pub use literal::{parse_hex, visible};
pub use value::{Text, Type, Value};

use diagnostic::Diagnostics;
use plan::{Field, Plan};

/// The text of one rule file.
#[derive(Clone, Debug)]
pub struct SourceFile {
    /// What messages call the file.
    pub name: String,
    /// Its contents.
    pub text: String,
}

/// A `table` declaration whose rows the host must supply.
pub struct TableRequest<'a> {
    /// The table's name.
    pub name: &'a str,
    /// The path after `from`, as written.
    pub path: &'a str,
    /// The name of the rule file that declares it.
    pub declared_in: &'a str,
    /// The columns that each row must have, in order.
    pub fields: &'a [Field],
    /// Whether the tests can do without these rows, since each gives its own.
    pub is_filled_by_every_test: bool,
}

/// Supplies a table's rows, or says why it cannot.
pub type TableLoader<'a> = dyn FnMut(&TableRequest) -> Result<Vec<Vec<Value>>, String> + 'a;

/// Compiles rule files into one plan, or reports every mistake in them.
pub fn compile(files: &[SourceFile], load_table: &mut TableLoader) -> Result<Plan, CompileError> {
    // With one kind of line break, no comment can run on over the lines after it.
    let unify = |text: &str| text.replace("\r\n", "\n").replace('\r', "\n");
    let files: Vec<_> =
        files.iter().map(|file| SourceFile { name: file.name.clone(), text: unify(&file.text) }).collect();
    let mut diagnostics = Diagnostics::default();
    let program = syntax::parse(&files, &mut diagnostics);
    let mut plan = check::check(&files, &program, load_table, &mut diagnostics);
    diagnostics.into_result(&files)?;
    plan.parsed =
        plan.tests.iter().any(|test| test.tables.is_some()).then(|| Box::new(check::Parsed { files, program }) as _);
    Ok(plan)
}
