//! A service that is configured in code.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use super::error::Error;
use super::setup::{Local, revision_of_texts};
use crate::config::Config;
use cep_node::format::frame::{File, Revision};

/// What a config file and its rule files would say, for [`Service::start_with`](super::Service::start_with).
///
/// ```
/// use serde_json::json;
///
/// let settings = cep_dist::Settings::new("/var/lib/shop/cep")
///     .rules("unpaid.cep", "event Order { id: int }  rule Seen { match Order as o  emit { o.id } }")
///     .source("orders", json!({ "http": true, "type": "Order" }))
///     .sink("pager", json!({ "webhook": "http://localhost:9000/page" }))
///     .set("max_state", "256MiB");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Settings {
    keys: toml::Table,
    /// They are apart from the other keys, since their order counts.
    sources: Vec<(String, toml::Value)>,
    files: Vec<File>,
    /// Each row as JSON.
    tables: BTreeMap<String, Vec<String>>,
    node: Option<String>,
    /// The first value that could not be serialized.
    fault: Option<String>,
}

impl Settings {
    /// With the folder of all that it stores. Its routes are on a free port of 127.0.0.1, and paths count from the
    /// working folder.
    pub fn new(state: impl Into<PathBuf>) -> Settings {
        let (keys, sources, files, tables, node, fault) = Default::default();
        Settings { keys, sources, files, tables, node, fault }.set("state", state.into()).set("http", "127.0.0.1:0")
    }

    /// Adds the text of a rule file, which messages call `name`.
    pub fn rules(mut self, name: &str, text: &str) -> Self {
        self.files.push(File { name: name.into(), text: text.into() });
        self
    }

    /// Gives a table its rows, in place of its file.
    pub fn table(mut self, name: &str, rows: impl IntoIterator<Item = impl Serialize>) -> Self {
        let rows = rows.into_iter().map(|row| serde_json::to_string(&row)).collect();
        let rows = self.checked(name, rows);
        self.tables.insert(name.into(), rows.unwrap_or_default());
        self
    }

    /// Adds a source, with the keys that it would have under `[sources.NAME]`.
    pub fn source(mut self, name: &str, keys: impl Serialize) -> Self {
        let keys = self.checked(name, toml::Value::try_from(keys));
        self.sources.extend(keys.map(|keys| (name.into(), keys)));
        self
    }

    /// Likewise a sink. Without any, matches go only to [`Service::typed_matches`](super::Service::typed_matches) and
    /// [`Service::matches`](super::Service::matches).
    pub fn sink(self, name: &str, keys: impl Serialize) -> Self {
        let mut sinks = self.keys.get("sinks").and_then(toml::Value::as_table).cloned().unwrap_or_default();
        let mut settings = self;
        sinks.extend(settings.checked(name, toml::Value::try_from(keys)).map(|keys| (name.into(), keys)));
        settings.set("sinks", sinks)
    }

    /// Sets any other key at the top of a config, such as `max_state` or `nodes`.
    pub fn set(mut self, key: &str, value: impl Serialize) -> Self {
        let value = self.checked(key, toml::Value::try_from(value));
        self.keys.extend(value.map(|value| (key.into(), value)));
        self
    }

    /// Makes it this one of the `nodes`, each of which has its own `state` and `http`.
    pub fn node(mut self, name: &str) -> Self {
        self.keys.retain(|key, _| key != "state" && key != "http");
        Settings { node: Some(name.into()), ..self }
    }

    fn checked<T>(&mut self, name: &str, value: Result<T, impl std::fmt::Display>) -> Option<T> {
        value.map_err(|cause| _ = self.fault.get_or_insert(format!("`{name}` cannot be serialized: {cause}"))).ok()
    }

    pub(super) fn build(mut self) -> Result<(Local, Revision), Error> {
        if !self.keys.contains_key("sinks") && self.node.is_none() {
            self = self.sink("none", BTreeMap::from([("file", "/dev/null")]));
        }
        self.fault.take().map_or(Ok(()), |fault| Err(Error::Config(fault)))?;
        self.keys.insert("rules".into(), Vec::from_iter(self.files.iter().map(|file| file.name.clone())).into());
        let mut text = self.keys.to_string();
        for (name, keys) in self.sources {
            let one = toml::Table::from_iter([(name, keys)]);
            text += &toml::Table::from_iter([("sources".into(), one.into())]).to_string();
        }
        let config = Config::parse("the settings".as_ref(), &text)?;
        Ok((Local::of(config, self.node.as_deref())?, revision_of_texts(text, self.files, &self.tables)?))
    }
}
