//! All the text that a deployment consists of. It is stored and sent, so that a replay, and every node, has the same.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cep_lang::plan::Plan;
use cep_lang::{SourceFile, Value};
use serde::{Deserialize, Serialize};

use crate::config::{Config, read_text};
use crate::item::encode;
use crate::service::Error;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub config: String,
    /// The name and the text of each rule file.
    pub files: Vec<(String, String)>,
    pub tables: BTreeMap<String, Vec<Vec<Value>>>,
    /// The nodes that are gone for good, though the config has them.
    pub retired: BTreeSet<String>,
}

impl Revision {
    /// What is on disk now.
    pub fn read(path: &Path) -> Result<Revision, Error> {
        let text = read_text(path).map_err(Error::config)?;
        let (config, mut tables) = (Config::parse(path, &text)?, BTreeMap::new());
        let read =
            |path: &std::path::PathBuf| Ok(SourceFile { name: path.to_string_lossy().into(), text: read_text(path)? });
        let files: Vec<_> =
            config.rule_files().iter().map(read).collect::<Result<_, cep_io::Error>>().map_err(Error::config)?;
        let mut load = |table: &cep_lang::TableRequest| {
            cep_io::load_table(table).inspect(|rows| _ = tables.insert(table.name.into(), rows.clone()))
        };
        cep_lang::compile(&files, &mut load).map_err(Error::config)?;
        let names = config.file.rules.iter().map(|name| name.to_string_lossy().into());
        Ok(Revision {
            config: text,
            files: names.zip(files.into_iter().map(|file| file.text)).collect(),
            tables,
            retired: BTreeSet::new(),
        })
    }

    pub fn compile(&self) -> Result<Plan, Error> {
        let files: Vec<_> = self.files.iter().cloned().map(|(name, text)| SourceFile { name, text }).collect();
        let rows =
            |name: &str| self.tables.get(name).cloned().ok_or_else(|| "the service has not loaded it".to_owned());
        cep_lang::compile(&files, &mut |table| rows(table.name)).map_err(Error::config)
    }

    /// Equal for those that were read from the same files.
    pub fn digest(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&encode(&(&self.config, &self.files, &self.tables)))
    }
}
