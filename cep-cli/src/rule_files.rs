//! Reading, compiling and replacing rule files.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cep_core::program::{FastPaths, Program};
use cep_lang::SourceFile;
use cep_lang::plan::Plan;
use tempfile::NamedTempFile;

use crate::failure::Failure;

#[derive(clap::Args)]
pub struct RuleFiles {
    /// Rule files, which are compiled together
    #[arg(required = true)]
    pub rules: Vec<PathBuf>,
}

pub fn compile(paths: &[PathBuf]) -> Result<Arc<Program>, Failure> {
    Ok(Program::new(plan(paths, false)?.0, FastPaths::default()))
}

/// Leaves unread the tables that every test fills itself. Also gives all the files that the rules name.
pub fn compile_for_tests(paths: &[PathBuf]) -> Result<(Arc<Program>, Vec<PathBuf>), Failure> {
    let (plan, files) = plan(paths, true)?;
    Ok((Program::new(plan, FastPaths::default()), files))
}

/// The plan, with all the files that were read for it.
pub fn plan_noting_files(paths: &[PathBuf]) -> Result<(Plan, Vec<PathBuf>), Failure> {
    plan(paths, false)
}

fn plan(paths: &[PathBuf], is_for_tests: bool) -> Result<(Plan, Vec<PathBuf>), Failure> {
    let files = paths.iter().map(|path| read(path)).collect::<Result<Vec<_>, _>>()?;
    // An export or a download that failed leaves such files. Declarations alone are good: other files may have the rules.
    let is_blank =
        |file: &SourceFile| file.text.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#'));
    if !files.is_empty() && files.iter().all(is_blank) {
        return Err(no_rule_in(paths));
    }
    let mut read = paths.to_vec();
    let plan = cep_lang::compile(&files, &mut |table| {
        read.push(cep_io::table_path(table));
        if is_for_tests && table.is_filled_by_every_test { Ok(Vec::new()) } else { cep_io::load_table(table) }
    })?;
    Ok((plan, read))
}

pub fn no_rule_in(paths: &[PathBuf]) -> Failure {
    let names: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
    Failure::usage(format!("there is no rule in {}", names.join(", ")))
}

pub fn read(path: &Path) -> Result<SourceFile, cep_io::Error> {
    Ok(SourceFile { name: path.to_string_lossy().into_owned(), text: cep_dist::config::read_text(path)? })
}

/// Replaces a file in one step, so that a crash or a full disk leaves the old text.
pub fn replace(path: &Path, text: &str) -> io::Result<()> {
    // A link stays a link, and a file that may not be written is not replaced either.
    let path = fs::canonicalize(path)?;
    if !path.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let permissions = File::options().write(true).open(&path)?.metadata()?.permissions();
    let mut new = NamedTempFile::new_in(path.with_file_name(""))?;
    new.write_all(text.as_bytes())?;
    new.as_file().set_permissions(permissions)?;
    new.as_file().sync_all()?;
    new.persist(path)?;
    Ok(())
}
