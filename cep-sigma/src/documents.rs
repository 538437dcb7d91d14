//! Sorting the documents of some YAML files by their kind.

use cep_lang::SourceFile;
use rsigma_parser::{CorrelationRule, FilterRule, SigmaRule, parse_sigma_yaml};

use crate::pipeline::Pipelines;
use crate::{BadPipeline, LeftOut};

/// Each rule comes with the name of its file.
#[derive(Default)]
pub struct Documents<'f> {
    pub rules: Vec<(&'f str, SigmaRule)>,
    pub correlations: Vec<(&'f str, CorrelationRule)>,
    pub filters: Vec<(&'f str, FilterRule)>,
    pub pipelines: Pipelines,
    pub unread: Vec<LeftOut>,
}

impl Documents<'_> {
    pub fn read(files: &[SourceFile]) -> Result<Documents<'_>, BadPipeline> {
        let mut all = Documents::default();
        for SourceFile { name, text } in files {
            let count =
                |keys: &[&str]| text.lines().filter(|line| keys.iter().any(|key| line.starts_with(key))).count();
            let written = count(&["detection:", "correlation:", "filter:"]);
            if written == 0 && count(&["transformations:", "vars:"]) > 0 {
                all.pipelines.add(text).map_err(|reason| BadPipeline { file: name.clone(), reason })?;
                continue;
            }
            let (reasons, parsed) = match parse_sigma_yaml(text) {
                Ok(mut parsed) => (std::mem::take(&mut parsed.errors), parsed),
                Err(cause) => (vec![cause.to_string()], Default::default()),
            };
            // A repository of rules has other YAML files too. Of a rule that runs, a misspelt `status` is no matter.
            if parsed.len() < written.max(count(&["title:", "logsource:"]).min(1)) && !reasons.is_empty() {
                all.unread.push(LeftOut { file: name.clone(), title: String::new(), reason: reasons.join("; ") });
            }
            all.rules.extend(parsed.rules.into_iter().map(|rule| (name.as_str(), rule)));
            all.correlations.extend(parsed.correlations.into_iter().map(|rule| (name.as_str(), rule)));
            all.filters.extend(parsed.filters.into_iter().map(|rule| (name.as_str(), rule)));
        }
        Ok(all)
    }
}
