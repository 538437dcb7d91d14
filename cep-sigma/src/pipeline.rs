//! The processing pipelines of pySigma, as far as they say where a user's logs have what.

use indexmap::IndexMap;
use regex::Regex;
use rsigma_parser::{DetectionItem, LogSource, SigmaString, SigmaValue, parse_field_spec};
use serde::{Deserialize, Deserializer};
use yaml_serde::Value;

use crate::Reason;

/// In the order of their priorities.
#[derive(Default)]
pub struct Pipelines(Vec<Pipeline>);

#[derive(Deserialize)]
struct Pipeline {
    #[serde(default)]
    priority: i64,
    #[serde(default)]
    vars: IndexMap<String, Values>,
    #[serde(default)]
    transformations: Vec<Transformation>,
}

/// One value, or a list.
struct Values(Vec<Value>);

impl<'de> Deserialize<'de> for Values {
    fn deserialize<D: Deserializer<'de>>(yaml: D) -> Result<Values, D::Error> {
        Ok(Values(match Value::deserialize(yaml)? {
            Value::Sequence(all) => all,
            one => vec![one],
        }))
    }
}

impl Values {
    fn sigma(&self) -> Vec<SigmaValue> {
        self.0.iter().map(SigmaValue::from_yaml).collect()
    }

    fn texts(&self) -> Vec<String> {
        self.sigma().iter().map(ToString::to_string).collect()
    }
}

struct Pattern(Regex);

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(yaml: D) -> Result<Pattern, D::Error> {
        Regex::new(&String::deserialize(yaml)?).map(Pattern).map_err(serde::de::Error::custom)
    }
}

#[derive(Deserialize)]
struct Transformation {
    id: Option<String>,
    #[serde(default)]
    rule_conditions: Vec<RuleCondition>,
    #[serde(default)]
    rule_cond_op: Operator,
    #[serde(default)]
    rule_cond_not: bool,
    #[serde(default)]
    field_name_conditions: Vec<FieldCondition>,
    #[serde(default)]
    field_name_cond_op: Operator,
    #[serde(default)]
    field_name_cond_not: bool,
    #[serde(flatten)]
    change: Effect,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Operator {
    #[default]
    And,
    Or,
}

impl Operator {
    fn join(&self, mut truths: impl ExactSizeIterator<Item = bool>, is_negated: bool) -> bool {
        truths.len() == 0
            || is_negated != if let Operator::Or = self { truths.any(|it| it) } else { truths.all(|it| it) }
    }
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
enum RuleCondition {
    Logsource { category: Option<String>, product: Option<String>, service: Option<String> },
    ProcessingItemApplied { processing_item_id: String },
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
enum FieldCondition {
    IncludeFields { fields: Vec<String> },
    ExcludeFields { fields: Vec<String> },
}

/// A key that is not known here is refused, since it may narrow where the change applies.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
enum Effect {
    FieldNameMapping {
        mapping: IndexMap<String, Values>,
    },
    FieldNamePrefixMapping {
        mapping: IndexMap<String, Values>,
    },
    FieldNamePrefix {
        prefix: String,
    },
    FieldNameSuffix {
        suffix: String,
    },
    DropDetectionItem {},
    MapString {
        mapping: IndexMap<String, Values>,
    },
    ReplaceString {
        regex: Pattern,
        replacement: String,
    },
    AddCondition {
        conditions: IndexMap<String, Values>,
        #[serde(default)]
        negated: bool,
    },
    ChangeLogsource {
        category: Option<String>,
        product: Option<String>,
        service: Option<String>,
    },
    ValuePlaceholders {
        include: Option<Vec<String>>,
        #[serde(default)]
        exclude: Vec<String>,
    },
    WildcardPlaceholders {
        include: Option<Vec<String>>,
        #[serde(default)]
        exclude: Vec<String>,
    },
    RuleFailure {
        message: String,
    },
    DetectionItemFailure {
        message: String,
    },
    /// It is for a query's backend.
    #[expect(dead_code, reason = "its keys must be known to be passed over")]
    SetState {
        key: String,
        val: Value,
    },
}

/// Whether a log source has all the parts that are `wanted`.
pub fn is_within(source: &LogSource, wanted: [&Option<String>; 3]) -> bool {
    let own = [&source.category, &source.product, &source.service];
    wanted.into_iter().zip(own).all(|(wanted, own)| {
        wanted.as_ref().is_none_or(|wanted| own.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(wanted)))
    })
}

/// What the pipelines do to the rules of one log source.
pub struct Processing<'p> {
    pub source: LogSource,
    /// Whether some change is meant for that source in particular.
    pub knows_source: bool,
    /// The tests that each rule gains, and whether each group is negated.
    pub added: Vec<(Vec<Vec<DetectionItem>>, bool)>,
    pub placeholders: Placeholders<'p>,
    steps: Vec<&'p Transformation>,
}

pub struct Placeholders<'p> {
    pipelines: &'p Pipelines,
    changes: Vec<&'p Effect>,
}

impl Pipelines {
    pub fn add(&mut self, text: &str) -> Result<(), Reason> {
        self.0.push(yaml_serde::from_str(text).map_err(|cause| cause.to_string())?);
        self.0.sort_by_key(|pipeline| pipeline.priority);
        Ok(())
    }

    pub fn processing(&self, source: &LogSource) -> Result<Processing<'_>, Reason> {
        let (mut source, mut steps, mut knows_source) = (source.clone(), Vec::<&Transformation>::new(), false);
        for step in self.0.iter().flat_map(|pipeline| &pipeline.transformations) {
            let holds = |condition: &RuleCondition| match condition {
                RuleCondition::Logsource { category, product, service } => {
                    is_within(&source, [category, product, service])
                }
                RuleCondition::ProcessingItemApplied { processing_item_id: id } => {
                    steps.iter().any(|it| it.id.as_ref() == Some(id))
                }
            };
            if !step.rule_cond_op.join(step.rule_conditions.iter().map(holds), step.rule_cond_not) {
                continue;
            }
            match &step.change {
                Effect::RuleFailure { message } => return Err(message.clone()),
                Effect::ChangeLogsource { category, product, service } => {
                    (source.category, source.product, source.service) =
                        (category.clone(), product.clone(), service.clone())
                }
                _ => {}
            }
            knows_source |= !step.rule_conditions.is_empty() && !step.rule_cond_not;
            steps.push(step);
        }
        let mut added = Vec::new();
        for (at, step) in steps.iter().enumerate() {
            let Effect::AddCondition { conditions, negated } = &step.change else { continue };
            let item = |(key, values): (&String, &Values)| {
                let field = parse_field_spec(key).map_err(|cause| cause.to_string())?;
                changed(&steps[at + 1..], &DetectionItem { field, values: values.sigma() })
            };
            added.push((conditions.iter().map(item).collect::<Result<_, _>>()?, *negated));
        }
        let placeholders = Placeholders { pipelines: self, changes: steps.iter().map(|step| &step.change).collect() };
        Ok(Processing { source, knows_source, added, placeholders, steps })
    }
}

impl Processing<'_> {
    /// The items of which one must hold in place of this one. There are none if it is dropped.
    pub fn items(&self, item: &DetectionItem) -> Result<Vec<DetectionItem>, Reason> {
        changed(&self.steps, item)
    }

    /// The new names of a field, of which there is at least one.
    pub fn fields(&self, name: &str) -> Vec<String> {
        let renamed = |names: Vec<String>, step: &&Transformation| {
            let new = |name: String| {
                Some(step.names(&name)).filter(|new| step.is_for(Some(&name)) && !new.is_empty()).unwrap_or(vec![name])
            };
            names.into_iter().flat_map(new).collect()
        };
        self.steps.iter().fold(vec![name.into()], renamed)
    }

    /// Likewise if a `field_name_mapping` has it in particular.
    pub fn mapped(&self, name: &str) -> Option<Vec<String>> {
        self.steps.iter().find_map(|step| {
            if let Effect::FieldNameMapping { mapping } = &step.change {
                Some(mapping.get(name)?.texts())
            } else {
                None
            }
        })
    }
}

fn changed(steps: &[&Transformation], item: &DetectionItem) -> Result<Vec<DetectionItem>, Reason> {
    steps.iter().try_fold(vec![item.clone()], |items, step| {
        Ok(items.into_iter().map(|item| step.apply(item)).collect::<Result<Vec<_>, Reason>>()?.concat())
    })
}

impl Transformation {
    fn is_for(&self, field: Option<&str>) -> bool {
        let holds = |condition: &FieldCondition| match condition {
            FieldCondition::IncludeFields { fields } => fields.iter().any(|it| Some(it.as_str()) == field),
            FieldCondition::ExcludeFields { fields } => fields.iter().all(|it| Some(it.as_str()) != field),
        };
        self.field_name_cond_op.join(self.field_name_conditions.iter().map(holds), self.field_name_cond_not)
    }

    fn names(&self, name: &str) -> Vec<String> {
        match &self.change {
            Effect::FieldNameMapping { mapping } if let Some(names) = mapping.get(name) => names.texts(),
            Effect::FieldNamePrefixMapping { mapping }
                if let Some((old, new)) = mapping.iter().find(|(old, _)| name.starts_with(*old)) =>
            {
                new.texts().into_iter().map(|new| new + &name[old.len()..]).collect()
            }
            Effect::FieldNamePrefix { prefix } => vec![format!("{prefix}{name}")],
            Effect::FieldNameSuffix { suffix } => vec![format!("{name}{suffix}")],
            _ => vec![name.into()],
        }
    }

    fn apply(&self, mut item: DetectionItem) -> Result<Vec<DetectionItem>, Reason> {
        match &self.change {
            _ if !self.is_for(item.field.name.as_deref()) => return Ok(vec![item]),
            Effect::DropDetectionItem {} => return Ok(Vec::new()),
            Effect::DetectionItemFailure { message } => return Err(message.clone()),
            Effect::MapString { mapping } => {
                let mapped = |value: &SigmaValue| {
                    mapping.get(&value.to_string()).map_or_else(|| vec![value.clone()], Values::sigma)
                };
                item.values = item.values.iter().flat_map(mapped).collect();
            }
            Effect::ReplaceString { regex, replacement } => {
                for value in &mut item.values {
                    if let SigmaValue::String(text) = value {
                        *text = SigmaString::new(&regex.0.replace_all(&text.original, for_rust(replacement)));
                    }
                }
            }
            _ => {}
        }
        let Some(name) = &item.field.name else { return Ok(vec![item]) };
        let renamed = |name| DetectionItem {
            field: rsigma_parser::FieldSpec { name: Some(name), ..item.field.clone() },
            ..item.clone()
        };
        Ok(self.names(name).into_iter().map(renamed).collect())
    }
}

/// Python's `\1` as `${1}`.
fn for_rust(replacement: &str) -> String {
    let piece = |text: &str| {
        (1..10).fold(text.replace('$', "$$"), |text, group| {
            text.replace(&format!(r"\g<{group}>"), &format!(r"\{group}"))
                .replace(&format!(r"\{group}"), &format!("${{{group}}}"))
        })
    };
    Vec::from_iter(replacement.split(r"\\").map(piece)).join(r"\")
}

impl Placeholders<'_> {
    /// A pipeline's `vars` need no transformation to be used.
    pub fn values(&self, name: &str) -> Result<Vec<String>, Reason> {
        let is_wildcard = |change: &&Effect| match change {
            Effect::ValuePlaceholders { include, exclude } | Effect::WildcardPlaceholders { include, exclude } => {
                let is_meant = include.as_ref().is_none_or(|all| all.iter().any(|it| it == name))
                    && exclude.iter().all(|it| it != name);
                is_meant.then_some(matches!(change, Effect::WildcardPlaceholders { .. }))
            }
            _ => None,
        };
        match self.pipelines.0.iter().rev().find_map(|pipeline| pipeline.vars.get(name)).map(Values::texts) {
            _ if self.changes.iter().find_map(is_wildcard) == Some(true) => Ok(vec!["*".into()]),
            Some(values) if !values.is_empty() => Ok(values),
            _ => Err(format!("the placeholder %{name}% needs values under `vars` in a pipeline")),
        }
    }
}
