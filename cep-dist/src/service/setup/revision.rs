//! The files of a deployment.

use std::collections::BTreeMap;
use std::path::Path;

use cep_core::rules::table_rows;
use cep_core::snapshot::{decode, encode};
use cep_lang::SourceFile;
use cep_lang::plan::Plan;
use cep_node::format::frame::{File, Revision};
use cep_sigma::{Pack, Style};

use crate::config::{Config, read_sigma, read_text};
use crate::service::error::Error;

/// What is on disk now.
pub fn read(path: &Path) -> Result<Revision, Error> {
    let text = read_text(path).map_err(Error::config)?;
    let config = Config::parse(path, &text)?;
    let read =
        |path: &std::path::PathBuf| Ok(SourceFile { name: path.to_string_lossy().into(), text: read_text(path)? });
    let files: Vec<_> =
        config.rule_files().iter().map(read).collect::<Result<_, cep_io::Error>>().map_err(Error::config)?;
    let (mut pack, _) = read_sigma(&config.sigma_paths(), Style::Bare)?;
    let tables = tables(&mut pack, &files, &BTreeMap::new())?;
    pack.left_out.iter().for_each(|rule| tracing::warn!("a Sigma rule is left out: {rule}"));
    // A revision has the translation, and so means the same to every later release. Its names must not depend on the folder
    // from which the config is named.
    let within = |name: &str| {
        Path::new(name).strip_prefix(config.beside(Path::new(""))).map_or(name.into(), |it| it.to_string_lossy().into())
    };
    let translated = pack.files.into_iter().map(|SourceFile { name, text }| File { name: within(&name), text });
    let files = config
        .file
        .rules
        .iter()
        .zip(files)
        .map(|(name, file)| File { name: name.to_string_lossy().into(), text: file.text });
    Ok(Revision { config: text, files: translated.chain(files).collect(), tables, ..Revision::default() })
}

/// One that a program has given. `rows` are those of some tables, as JSON.
pub fn of_texts(config: String, files: Vec<File>, rows: &BTreeMap<String, Vec<String>>) -> Result<Revision, Error> {
    Ok(Revision { tables: tables(&mut Pack::default(), &sources(&files), rows)?, config, files, ..Revision::default() })
}

pub fn sources(files: &[File]) -> Vec<SourceFile> {
    files.iter().cloned().map(|File { name, text }| SourceFile { name, text }).collect()
}

/// The encoded rows of each table that some files declare. Those that are not `given` are read.
fn tables(
    pack: &mut Pack,
    files: &[SourceFile],
    given: &BTreeMap<String, Vec<String>>,
) -> Result<BTreeMap<String, Vec<u8>>, Error> {
    let mut tables = BTreeMap::new();
    let mut load = |table: &cep_lang::TableRequest| {
        let rows = given.get(table.name).map_or_else(|| cep_io::load_table(table), |rows| table_rows(table, rows));
        rows.inspect(|rows| _ = tables.insert(table.name.into(), encode(rows)))
    };
    pack.compile(files, &mut load).map_err(Error::config)?;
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
