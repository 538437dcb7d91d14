//! Sorting the documents of some YAML files by their kind.

use cep_lang::SourceFile;
use rayon::prelude::*;
use rsigma_parser::{CorrelationRule, FilterRule, SigmaCollection, SigmaRule, parse_sigma_yaml};
use serde::Deserialize;
use yaml_serde::Value;

use crate::pipeline::Pipelines;
use crate::{BadPipeline, LeftOut};

const CORRELATION_KEYS: [&str; 10] =
    ["type", "rules", "group-by", "timespan", "timeframe", "condition", "aliases", "generate", "window", "gap"];

/// Each rule comes with the name of its file.
#[derive(Default)]
pub struct Documents<'f> {
    pub rules: Vec<(&'f str, SigmaRule)>,
    pub correlations: Vec<(&'f str, CorrelationRule)>,
    pub filters: Vec<(&'f str, FilterRule)>,
    pub pipelines: Pipelines,
    pub unread: Vec<LeftOut>,
}

impl<'f> Documents<'f> {
    pub fn read(files: &[SourceFile]) -> Result<Documents<'_>, BadPipeline> {
        let parse = |file: &SourceFile| {
            parse_sigma_yaml(&file.text)
                .unwrap_or_else(|cause| SigmaCollection { errors: vec![cause.to_string()], ..SigmaCollection::new() })
        };
        let mut all = Documents::default();
        for (file, mut parsed) in files.iter().zip(files.par_iter().map(parse).collect::<Vec<_>>()) {
            if !parsed.errors.is_empty() || !parsed.correlations.is_empty() {
                all.look_closer(file, &mut parsed)?;
            }
            all.rules.extend(parsed.rules.into_iter().map(|rule| (file.name.as_str(), rule)));
            all.correlations.extend(parsed.correlations.into_iter().map(|rule| (file.name.as_str(), rule)));
            all.filters.extend(parsed.filters.into_iter().map(|rule| (file.name.as_str(), rule)));
        }
        Ok(all)
    }

    /// A repository of rules has other YAML files too, and of a rule that runs, a misspelt `status` is no matter.
    fn look_closer(
        &mut self,
        SourceFile { name, text }: &'f SourceFile,
        parsed: &mut SigmaCollection,
    ) -> Result<(), BadPipeline> {
        let mut is_broken = false;
        let whole = yaml_serde::Deserializer::from_str(text)
            .map_while(|it| Value::deserialize(it).inspect_err(|_| is_broken = true).ok());
        let documents = Vec::from_iter(whole);
        let has = |document: &Value, beginnings: &[&str]| {
            let mut keys = document.as_mapping().into_iter().flat_map(|it| it.keys()).filter_map(Value::as_str);
            keys.any(|key| beginnings.iter().any(|it| key.to_lowercase().starts_with(it)))
        };
        let count =
            |beginnings| documents.iter().filter(|it| has(it, beginnings) && it.get("action").is_none()).count();
        let is_broken_pipeline = is_broken && parsed.is_empty() && text.contains("transformations");
        if is_broken_pipeline
            || count(&["detection", "correlation", "filter"]) == 0 && count(&["transformation", "vars"]) > 0
        {
            let added = match documents.first() {
                Some(it) if it.get("transformations").is_none() && has(it, &["transformation"]) => {
                    Err("the key is spelt `transformations`".into())
                }
                _ => self.pipelines.add(text),
            };
            return added.map_err(|reason| BadPipeline { file: name.clone(), reason });
        }
        let mut leave_out =
            |title: &str, reason| self.unread.push(LeftOut { file: name.clone(), title: title.into(), reason });
        match is_broken {
            true if text.contains("title") || text.contains("detection") => {
                let lost = if text.contains("\n---") { "; so all from there on is left out" } else { "" };
                leave_out("", parsed.errors.join("; ") + lost)
            }
            false if parsed.len() < count(&["title", "logsource", "detection", "correlation", "filter"]) => {
                leave_out("", parsed.errors.join("; "))
            }
            _ => {}
        }
        // A misspelt `group-by` would count all groups together.
        for document in &documents {
            let mut keys =
                document["correlation"].as_mapping().into_iter().flat_map(|it| it.keys()).filter_map(Value::as_str);
            if let (Some(key), Some(title)) =
                (keys.find(|key| !CORRELATION_KEYS.contains(key)), document["title"].as_str())
            {
                parsed.correlations.retain(|it| it.title != title);
                leave_out(title, format!("a correlation has no `{key}`, but only `{}`", CORRELATION_KEYS.join("`, `")));
            }
        }
        Ok(())
    }
}
