//! What a reload changes, and whether its files build on the version in force.
//!
//! Each node notes the version that its own files were last known to be, their *base*. What has been changed since then must be in
//! its files too, or they would undo that.

use std::collections::{BTreeMap, BTreeSet};

use cep_lang::editor::declarations;
use cep_node::format::frame::Revision;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::local::{Local, write_private};
use crate::service::error::Error;
use crate::service::status::Difference;

/// In the node's `state`.
const BASE: &str = "files.json";
/// A refusal names so many things.
const NAMED: usize = 8;

/// A digest of each node, source, sink and other key of a config, of each declaration, and of each table's rows.
#[derive(Default, Serialize, Deserialize)]
pub struct Inventory(BTreeMap<String, u64>);

impl Inventory {
    pub fn of(revision: &Revision) -> Inventory {
        let (mut all, mut keys) =
            (BTreeMap::new(), Vec::from_iter(revision.config.parse::<toml::Table>().unwrap_or_default()));
        while let Some((key, value)) = keys.pop() {
            match value {
                toml::Value::Table(table)
                    if ["nodes", "sources", "sinks", "placement", "placement.rules"].contains(&&*key) =>
                {
                    keys.extend(table.into_iter().map(|(name, value)| (format!("{key}.{name}"), value)))
                }
                value => _ = all.insert(key, xxh3_64(value.to_string().as_bytes())),
            }
        }
        for text in revision.files.iter().map(|file| &file.text) {
            let named = declarations(text).into_iter().filter_map(|(name, range)| Some((name?, text.get(range)?)));
            all.extend(named.map(|(name, text)| (name, xxh3_64(text.as_bytes()))));
        }
        all.extend(revision.tables.iter().map(|(name, rows)| (format!("{name}'s rows"), xxh3_64(rows))));
        Inventory(all)
    }

    fn differing<'i>(&'i self, other: &'i Inventory) -> impl Iterator<Item = &'i String> {
        let names = BTreeSet::from_iter(self.0.keys().chain(other.0.keys()));
        names.into_iter().filter(|name| self.0.get(*name) != other.0.get(*name))
    }

    /// What the `next` one does, to those things that are `shown`.
    pub fn difference(&self, next: &Inventory, is_shown: impl Fn(&str) -> bool) -> Difference {
        let mut difference = Difference::default();
        for name in self.differing(next).filter(|name| is_shown(name)) {
            match (self.0.contains_key(name), next.0.contains_key(name)) {
                (false, _) => difference.adds.push(name.clone()),
                (_, false) => difference.removes.push(name.clone()),
                _ => difference.changes.push(name.clone()),
            }
        }
        difference
    }
}

impl Local {
    fn base(&self) -> Option<Inventory> {
        serde_json::from_slice(&std::fs::read(self.state.join(BASE)).ok()?).ok()
    }

    pub(crate) fn has_base(&self) -> bool {
        self.base().is_some()
    }

    pub(crate) fn note_base(&self, revision: &Revision) {
        let text = serde_json::to_string(&Inventory::of(revision)).unwrap_or_default();
        _ = write_private(&self.state.join(BASE), &text).inspect_err(|cause| tracing::warn!("{cause}"));
    }

    /// Fails if its files, which are `next`, would undo a change that was made at another node.
    pub(crate) fn check_builds_on(&self, in_force: &Revision, next: &Revision) -> Result<(), Error> {
        let (Some(base), in_force, next) = (self.base(), Inventory::of(in_force), Inventory::of(next)) else {
            return Ok(());
        };
        let undone = base.differing(&in_force).filter(|name| next.0.get(*name) != in_force.0.get(*name));
        let mut undone = Vec::from_iter(undone.map(|name| format!("`{name}`")));
        if undone.is_empty() {
            return Ok(());
        } else if let Some(more @ 1..) = undone.len().checked_sub(NAMED) {
            undone.splice(NAMED.., [format!("{more} more")]);
        }
        Err(Error::Config(format!(
            "these files do not build on the version in force, and would undo its {}. Copy the files of that version here and reload before you edit them, or reload with --force",
            undone.join(", ")
        )))
    }
}
