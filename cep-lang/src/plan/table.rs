//! Tables, and how a value finds its row.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use ipnet::IpNet;

use super::Field;
use crate::{Type, Value};

/// What the first column of a table holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyedBy {
    /// Values, each of which finds its own row.
    Value,
    /// Networks. An address finds the smallest that has it.
    Network,
    /// Domains. A name finds the longest that it is or lies under.
    Domain,
}

/// A table with its rows.
#[derive(Debug)]
pub struct Table {
    /// Its columns; the first is the key.
    pub fields: Vec<Field>,
    /// What that holds.
    pub keyed_by: KeyedBy,
    /// Whole rows, by the standard form of their key.
    pub rows: HashMap<Value, Vec<Value>>,
    /// The lengths of its networks' prefixes, or of its domains.
    lengths: BTreeSet<usize>,
}

fn network_key(network: IpNet) -> Value {
    Value::List([Value::Ip(network.network()), Value::Int(network.prefix_len().into())].into())
}

fn domain(name: &str) -> String {
    name.trim().trim_start_matches(['*', '.']).trim_end_matches('.').to_lowercase()
}

impl Table {
    pub(crate) fn new(fields: Vec<Field>, keyed_by: KeyedBy) -> Table {
        Table { fields, keyed_by, rows: HashMap::new(), lengths: BTreeSet::new() }
    }

    /// The type of the values that are looked up in it.
    pub(crate) fn key_type(&self) -> &Type {
        if self.keyed_by == KeyedBy::Network { &Type::Ip } else { &self.fields[0].ty }
    }

    /// Adds a row unless its key is null, or says what is wrong with it, and what to do.
    pub(crate) fn add(&mut self, row: Vec<Value>) -> Result<(), (String, &'static str)> {
        let written = row.first().cloned().unwrap_or_default();
        let key = match (self.keyed_by, written.as_str().map(str::trim)) {
            (KeyedBy::Value, _) if !written.is_null() => written.clone(),
            (KeyedBy::Value, _) | (_, None | Some("")) => return Ok(()),
            (KeyedBy::Network, Some(text)) => {
                let network = text.parse().or_else(|_| text.parse().map(|it: IpAddr| IpNet::from(it.to_canonical())));
                let network =
                    network.map_err(|_| (format!("{text:?} is not a network"), "write it like 10.0.0.0/8"))?;
                self.lengths.insert(network.prefix_len().into());
                network_key(network)
            }
            (KeyedBy::Domain, Some(text)) => {
                let name = domain(text);
                self.lengths.insert(name.len());
                Value::String(name.into())
            }
        };
        match self.rows.entry(key).or_insert_with(|| row.clone())[1..] == row[1..] {
            true => Ok(()),
            false => Err((
                format!("two different rows have the key {}", written.spelled()),
                "the first field is the key; remove a row, or put another field first",
            )),
        }
    }

    /// The row of a value.
    pub fn find(&self, key: &Value) -> Option<&Vec<Value>> {
        let mut longest_first = self.lengths.iter().rev();
        match (self.keyed_by, key) {
            (KeyedBy::Network, &Value::Ip(address)) => {
                longest_first.find_map(|&length| self.rows.get(&network_key(IpNet::new(address, length as u8).ok()?)))
            }
            (KeyedBy::Domain, Value::String(name)) => {
                let name = domain(name);
                let starts = std::iter::once(0).chain(name.match_indices('.').map(|(dot, _)| dot + 1));
                let mut suffixes = starts.map(|start| &name[start..]).filter(|it| self.lengths.contains(&it.len()));
                suffixes.find_map(|suffix| self.rows.get(&Value::String(suffix.into())))
            }
            _ => self.rows.get(key),
        }
    }
}
