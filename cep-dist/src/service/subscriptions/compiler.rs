//! From a subscriber's text to a query, under one deployment.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use cep_lang::SourceFile;
use cep_lang::editor::{Library, Selection, SymbolKind, TokenKind, declarations, highlight, is_unfinished};
use cep_node::deployment::Refusal;
use cep_node::format::frame::{File, Revision};
use cep_node::pubsub::{Compiler, Query};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::service::Error;
use crate::service::setup::{Local, Setup, for_subscriber};

/// What one subscription's rules may keep, and as much again for repairs.
pub const MAX_STATE: u64 = 256 << 20;
const USAGE: &str = "give a filter such as Order(amount > 100), the name of a rule, or rules of your own";

pub struct Queries {
    local: Arc<Local>,
    pub setup: Arc<Setup>,
    /// A digest of those in force.
    sources: OnceLock<u64>,
    /// By their texts, those that are in use.
    known: Mutex<HashMap<String, Weak<Query>>>,
}

impl Queries {
    pub fn new(local: &Arc<Local>, setup: Arc<Setup>) -> Arc<Queries> {
        Arc::new(Queries { local: Arc::clone(local), setup, sources: OnceLock::new(), known: Mutex::default() })
    }

    fn compile_anew(&self, text: &str) -> Result<Query, Refusal> {
        let (in_force, library) = (&self.setup.deployment.revision, self.setup.library());
        let sources = self.sources.get_or_init(|| {
            let sources = in_force.config.parse::<toml::Table>().unwrap_or_default().remove("sources");
            xxh3_64(
                String::from_iter(sources.iter().map(toml::Value::to_string).chain(in_force.retired.clone()))
                    .as_bytes(),
            )
        });
        let named = Some(text.trim()).filter(|name| library.kind(name) == Some(SymbolKind::Rule));
        let is_filter = named.is_none() && declarations(text).is_empty();
        let typed = if is_filter { rule_of_filter(library, text)? } else { named.map_or(text, |_| "").into() };
        let hidden = hidden_rules(&typed);
        let Selection { files, schema, rules: declared, own } =
            library.select(SourceFile { name: "typed".into(), text: typed }, named.as_slice());
        let rules = own.iter().filter(|(name, kind)| *kind == SymbolKind::Rule && !hidden.contains(name));
        let told = Vec::from_iter(rules.map(|(name, _)| &**name).chain(named));
        if let Some((name, _)) = own.iter().find(|(_, kind)| *kind == SymbolKind::Table) {
            return Err(Refusal(format!("`{name}` is a table, and a subscriber can use only those of the service")));
        } else if told.is_empty() {
            return Err(Refusal(format!("it has no rule whose matches could be shown: {USAGE}")));
        }
        let is_used = |name: &&String| files.iter().any(|file| file.text.contains(*name));
        let tables = in_force.tables.iter().filter(|(name, _)| is_used(name));
        let revision = Revision {
            config: in_force.config.clone(),
            tables: tables.map(|(name, rows)| (name.clone(), rows.clone())).collect(),
            files: files.into_iter().map(|SourceFile { name, text }| File { name, text }).collect(),
            retired: in_force.retired.clone(),
            ..Revision::default()
        };
        let family = xxh3_64_with_seed(schema.as_bytes(), *sources);
        let used = revision.tables.iter().filter(|(name, _)| declared.contains(*name) || schema.contains(*name));
        let parts = told.iter().map(|name| name.as_bytes()).chain(used.map(|(_, rows)| &rows[..]));
        let meaning = parts.fold(xxh3_64(declared.as_bytes()), |seed, part| xxh3_64_with_seed(part, seed));
        let deployment =
            for_subscriber(&self.local, revision, &told, MAX_STATE).map_err(|cause| Refusal(cause.to_string()))?;
        if is_filter && deployment.program().plan.rules.iter().any(|it| *it.name == *told[0] && it.steps.len() > 1) {
            return Err(Refusal(USAGE.into()));
        }
        let digest = xxh3_64_with_seed(&family.to_le_bytes(), meaning);
        Ok(Query { text: text.into(), deployment, meaning, digest, family })
    }
}

/// A filter is one step without a name.
fn rule_of_filter(library: &Library, text: &str) -> Result<String, Refusal> {
    let (head, condition) = text.trim().split_at(text.trim().find('(').unwrap_or(text.trim().len()));
    let name = head.trim().trim_matches('`');
    let is_one_step = condition.is_empty() || condition.ends_with(')') && !is_unfinished(condition);
    if !is_one_step || name.is_empty() || head.trim().contains(char::is_whitespace) && !head.contains('`') {
        return Err(Refusal(USAGE.into()));
    } else if library.step_names().all(|known| known != name) {
        return Err(Refusal(Error::not_found("event type or rule", name, library.step_names()).to_string()));
    }
    let is_taken = name == "Filter" || library.kind("Filter").is_some_and(|kind| kind != SymbolKind::Rule);
    Ok(format!("rule Filter{} {{ match {} as `event` }}", if is_taken { "_" } else { "" }, text.trim()))
}

fn hidden_rules(text: &str) -> Vec<String> {
    let is_hidden = |text: &str| {
        highlight(text).into_iter().find(|it| it.1 == TokenKind::Keyword).is_some_and(|it| &text[it.0] == "hidden")
    };
    declarations(text).into_iter().filter_map(|(name, range)| name.filter(|_| is_hidden(&text[range]))).collect()
}

impl Compiler for Queries {
    fn compile(&self, text: &str) -> Result<Arc<Query>, Refusal> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(query) = known.get(text).and_then(Weak::upgrade) {
            return Ok(query);
        }
        let query = Arc::new(self.compile_anew(text)?);
        known.retain(|_, query| query.strong_count() > 0);
        known.insert(text.into(), Arc::downgrade(&query));
        Ok(query)
    }
}
