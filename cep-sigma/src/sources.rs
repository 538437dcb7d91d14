//! The log sources that need no pipeline, from `sources.yml`.

use std::sync::LazyLock;

use indexmap::IndexMap;
use rsigma_parser::LogSource;
use serde::Deserialize;

/// By the names of their event types.
pub static SOURCES: LazyLock<IndexMap<String, Source>> =
    LazyLock::new(|| yaml_serde::from_str(include_str!("sources.yml")).expect("a test reads it"));

/// An event type. Each also has all that its ancestors have.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Source {
    /// The log sources that mean it, as `product/category/service`.
    pub of: Vec<String>,
    pub extends: Option<String>,
    pub when: Option<String>,
    /// The fields that it declares even if no rule reads them.
    pub always: Vec<String>,
    /// What may stand before any field's name.
    pub prefixes: Vec<String>,
    /// The fields that are only at these paths.
    pub ours: IndexMap<String, Vec<String>>,
    /// Where any other may be, beside under its own name.
    pub paths: IndexMap<String, Vec<String>>,
    /// The fields by which its rules mean something else than its ancestors do.
    pub renamed: IndexMap<String, String>,
    /// How to compute one that a record lacks, from those that are `ours`.
    pub otherwise: IndexMap<String, String>,
    /// The fields that may be lists. Without this, all may be.
    pub lists: Option<Vec<String>>,
    /// Records that do not meet this condition have only these fields.
    pub complete: Option<(String, Vec<String>)>,
}

/// The type of a log source that is known.
pub fn find(source: &LogSource) -> Option<&'static str> {
    let part = |part: &Option<String>| part.as_deref().unwrap_or_default().to_lowercase();
    let (product, category, service) = (part(&source.product), part(&source.category), part(&source.service));
    let of = |spelled: String| {
        SOURCES.iter().find(|(_, source)| source.of.contains(&spelled)).map(|(name, _)| name.as_str())
    };
    of(format!("{product}/{category}/"))
        .filter(|_| !category.is_empty())
        .or_else(|| of(format!("{product}/{category}/{service}")))
}

/// A type, and then its ancestors.
pub fn lineage(name: &str) -> Vec<(&'static str, &'static Source)> {
    let of = |name: &str| SOURCES.get_key_value(name).map(|(name, source)| (name.as_str(), source));
    std::iter::successors(of(name), |(_, source)| of(source.extends.as_ref()?)).collect()
}

#[cfg(test)]
mod tests {
    use cep_lang::SourceFile;

    use super::*;
    use crate::{Pack, Style};

    #[test]
    fn a_rule_for_each_log_source_compiles_with_each_known_field() {
        let rule = |(name, spelled): (&String, &String)| {
            let parts =
                ["product", "category", "service"].into_iter().zip(spelled.split('/')).filter(|(_, it)| !it.is_empty());
            let source = Vec::from_iter(parts.map(|(part, value)| format!("{part}: {value}"))).join(", ");
            let fields = lineage(name)
                .into_iter()
                .flat_map(|(_, it)| it.paths.keys().chain(it.otherwise.keys()).chain(&it.always));
            let tests = Vec::from_iter(fields.map(|field| format!("{{ {field}: x }}"))).join(", ");
            let text = format!(
                "title: {spelled} rule\nlogsource: {{ {source} }}\ndetection: {{ it: [{tests}], condition: it }}"
            );
            SourceFile { name: name.clone(), text }
        };
        let files = Vec::from_iter(
            SOURCES.iter().flat_map(|(name, source)| source.of.iter().map(move |it| (name, it))).map(rule),
        );
        let mut pack = Pack::translate(&files, Style::Bare).unwrap();
        let plan = pack.compile(&[], &mut |_| Ok(Vec::new())).unwrap();
        let types = Vec::from_iter(plan.rules.iter().map(|rule| plan.types[rule.steps[0].event_type].name.as_str()));
        assert_eq!(types, Vec::from_iter(files.iter().map(|file| &file.name)), "{:?}", pack.left_out);
    }
}
