//! The files of a deployment.

use std::collections::BTreeMap;
use std::path::Path;

use cep_core::rules::table_rows;
use cep_core::snapshot::{decode, encode};
use cep_lang::SourceFile;
use cep_lang::plan::Plan;
use cep_node::format::frame::{File, Revision};

use crate::config::{Config, read_text};
use crate::service::error::Error;

/// What is on disk now.
pub fn read(path: &Path) -> Result<Revision, Error> {
    let text = read_text(path).map_err(Error::config)?;
    let config = Config::parse(path, &text)?;
    let read =
        |path: &std::path::PathBuf| Ok(SourceFile { name: path.to_string_lossy().into(), text: read_text(path)? });
    let files: Vec<_> =
        config.rule_files().iter().map(read).collect::<Result<_, cep_io::Error>>().map_err(Error::config)?;
    let tables = tables(&files, &BTreeMap::new())?;
    let files = config
        .file
        .rules
        .iter()
        .zip(files)
        .map(|(name, file)| File { name: name.to_string_lossy().into(), text: file.text });
    Ok(Revision { config: text, files: files.collect(), tables, retired: Vec::new() })
}

/// One that a program has given. `rows` are those of some tables, as JSON.
pub fn of_texts(config: String, files: Vec<File>, rows: &BTreeMap<String, Vec<String>>) -> Result<Revision, Error> {
    Ok(Revision { tables: tables(&sources(&files), rows)?, config, files, retired: Vec::new() })
}

fn sources(files: &[File]) -> Vec<SourceFile> {
    files.iter().cloned().map(|File { name, text }| SourceFile { name, text }).collect()
}

/// The encoded rows of each table that some files declare. Those that are not `given` are read.
fn tables(files: &[SourceFile], given: &BTreeMap<String, Vec<String>>) -> Result<BTreeMap<String, Vec<u8>>, Error> {
    let mut tables = BTreeMap::new();
    let mut load = |table: &cep_lang::TableRequest| {
        let rows = given.get(table.name).map_or_else(|| cep_io::load_table(table), |rows| table_rows(table, rows));
        rows.inspect(|rows| _ = tables.insert(table.name.into(), encode(rows)))
    };
    cep_lang::compile(files, &mut load).map_err(Error::config)?;
    Ok(tables)
}

pub fn compile(revision: &Revision) -> Result<Plan, Error> {
    let files = sources(&revision.files);
    let rows = |name: &str| {
        revision
            .tables
            .get(name)
            .and_then(|rows| decode(rows))
            .ok_or_else(|| "the service has not loaded it".to_owned())
    };
    cep_lang::compile(&files, &mut |table| rows(table.name)).map_err(Error::config)
}
