//! A correlation as a rule over the matches of those that it names.

use cep_lang::{SECOND, format_duration};
use rsigma_parser::{ConditionOperator, CorrelationCondition, CorrelationRule, CorrelationType, Timespan, WindowMode};

use crate::Reason;
use crate::detection::condition;
use crate::spelling::{Test, identifier};

/// What a correlation is made from, beside its YAML.
pub struct Correlation<'c> {
    pub written: &'c CorrelationRule,
    /// Each rule that it takes, as it names that and as we do.
    pub inputs: Vec<(&'c str, String)>,
    /// The fields that other correlations read of its matches.
    pub exposed: Vec<&'c str>,
}

/// The fields whose values it counts or sums.
pub fn measured(written: &CorrelationRule) -> &[String] {
    if let CorrelationCondition::Threshold { field: Some(fields), .. } = &written.condition { fields } else { &[] }
}

/// What a field is called in the matches of a rule that correlations read.
pub fn emitted(field: &str) -> String {
    let name = identifier(field);
    if ["e", "source", "value", "record", "total", "part"].contains(&name.as_str()) { name + "_" } else { name }
}

fn span(written: &Timespan) -> String {
    format_duration(i64::try_from(written.seconds).unwrap_or(i64::MAX).saturating_mul(SECOND))
}

fn compared(value: &str, bounds: &[(ConditionOperator, u64)]) -> String {
    let sign = |operator: &ConditionOperator| match operator {
        ConditionOperator::Lt => "<",
        ConditionOperator::Lte => "<=",
        ConditionOperator::Gt => ">",
        ConditionOperator::Gte => ">=",
        ConditionOperator::Eq => "==",
        ConditionOperator::Neq => "!=",
    };
    Vec::from_iter(bounds.iter().map(|(operator, bound)| format!("{value} {} {bound}", sign(operator)))).join(" and ")
}

fn by(keys: &[String]) -> String {
    if keys.is_empty() { String::new() } else { format!("by {}\n", keys.join(", ")) }
}

impl Correlation<'_> {
    fn keys(&self) -> Vec<String> {
        self.written.group_by.iter().map(|field| emitted(field)).collect()
    }

    /// `steps` are the names of those whose events may have the exposed fields.
    fn emit(&self, steps: &[String], value: Option<&str>) -> String {
        let others =
            self.exposed.iter().filter(|field| self.written.group_by.iter().all(|key| key != *field)).map(|field| {
                let reads = Vec::from_iter(steps.iter().rev().map(|step| format!("{step}.{}", emitted(field))));
                format!("{}: coalesce({}, null)", emitted(field), reads.join(", "))
            });
        let fields =
            Vec::from_iter(self.keys().into_iter().chain(others).chain(value.map(|value| format!("value: {value}"))));
        format!("emit {{ {} }}\n", fields.join(", "))
    }

    /// Too few events can be told only of a window that is over.
    fn over(&self, has_upper_bound: bool, is_ongoing: bool) -> String {
        let CorrelationRule { window, gap, timespan, .. } = self.written;
        match (window, gap) {
            (WindowMode::Session, Some(gap)) => format!("over session {}\n", span(gap)),
            (WindowMode::Sliding, _) if !has_upper_bound => {
                format!("over last {}\n{}", span(timespan), if is_ongoing { "mode continuous\n" } else { "" })
            }
            _ => format!("over every {}\n", span(timespan)),
        }
    }

    /// The rules that it needs beside its own, and the clauses of that. If it `is_ongoing`, it matches for as long as its
    /// condition holds, and not only when that begins.
    pub fn clauses(&self, name: &str, is_ongoing: bool) -> Result<(String, String), Reason> {
        let (keys, kind) = (by(&self.keys()), self.written.correlation_type);
        let names = Vec::from_iter((1..=self.inputs.len()).map(|number| format!("e{number}")));
        let steps = Vec::from_iter(self.inputs.iter().zip(&names).map(|((_, rule), step)| format!("{rule} as {step}")));
        let (bounds, percent) = match &self.written.condition {
            _ if steps.is_empty() => return Err("it names no `rules`".into()),
            CorrelationCondition::Threshold { predicates, percentile, .. } => (&predicates[..], *percentile),
            CorrelationCondition::Extended(written) if kind == CorrelationType::Temporal => {
                let (known, mut has_not) = (Vec::from_iter(self.inputs.iter().map(|(written, _)| *written)), false);
                let test = condition(written, &known, false, &mut |rule, is_negated| {
                    has_not |= is_negated;
                    Ok(known
                        .iter()
                        .position(|it| *it == rule)
                        .map(|at| Test::Plain(format!("count({}) > 0", names[at]))))
                })?;
                let (over, test) = (self.over(has_not, is_ongoing), Test::all(test).spelled());
                return Ok((
                    String::new(),
                    format!("match {}\n{keys}{over}where {test}\n{}", steps.join(" or "), self.emit(&names, None)),
                ));
            }
            CorrelationCondition::Extended(_) => {
                return Err("only a `temporal` correlation can have a condition over its rules".into());
            }
        };
        let has_upper_bound =
            bounds.iter().any(|(operator, _)| !matches!(operator, ConditionOperator::Gt | ConditionOperator::Gte));
        let over = self.over(has_upper_bound, is_ongoing);
        let fields = Vec::from_iter(measured(self.written).iter().map(|field| format!("e.{}", emitted(field))));
        let pattern = match &self.inputs[..] {
            [(_, only)] => format!("match {only} as e\n"),
            all => format!("match ({}) as e\n", Vec::from_iter(all.iter().map(|(_, rule)| rule.as_str())).join(" or ")),
        };
        let value = match (kind, &fields[..], percent) {
            (CorrelationType::TemporalOrdered, ..) => {
                let (steps, within) = (steps.join(" -> "), span(&self.written.timespan));
                return Ok((
                    String::new(),
                    format!("match {steps}\n{keys}within {within}\n{}", self.emit(&names, None)),
                ));
            }
            (CorrelationType::Temporal, ..) => {
                let seen = names.iter().map(|step| format!("count({step}) > 0"));
                // The parser gives this bound to a correlation that has none.
                let test = match bounds {
                    [(ConditionOperator::Gte, 1)] => Vec::from_iter(seen).join(" and "),
                    _ => compared(&Vec::from_iter(seen.map(|it| format!("if({it}, 1, 0)"))).join(" + "), bounds),
                };
                return Ok((
                    String::new(),
                    format!("match {}\n{keys}{over}where {test}\n{}", steps.join(" or "), self.emit(&names, None)),
                ));
            }
            (CorrelationType::EventCount, ..) => "count(e)".into(),
            (CorrelationType::ValueCount, [only], _) => format!("count_distinct({only})"),
            (CorrelationType::ValueCount, [_, ..], _) => {
                format!("count_distinct(concat({}))", fields.join(", \"\\u0000\", "))
            }
            (CorrelationType::ValueSum, [only], _) => format!("sum(float({only}))"),
            (CorrelationType::ValueAvg, [only], _) => format!("avg(float({only}))"),
            (CorrelationType::ValueMedian, [only], _) => format!("percentile(float({only}), 50)"),
            (CorrelationType::ValuePercentile, [only], Some(percent)) => {
                format!("percentile(float({only}), {percent})")
            }
            (CorrelationType::ValuePercentile, [_], None) => return Ok(self.share(name, &pattern, bounds)),
            _ => return Err("its condition needs one `field`".into()),
        };
        let emit = self.emit(&["e".into()], Some(&value));
        Ok((String::new(), format!("{pattern}{keys}{over}where {}\n{emit}", compared(&value, bounds))))
    }

    /// The percentage of a group's events that have each value. At the end of a window, rules match in the order written.
    fn share(&self, name: &str, pattern: &str, bounds: &[(ConditionOperator, u64)]) -> (String, String) {
        let (keys, field) = (self.keys(), emitted(&measured(self.written)[0]));
        let count = |suffix: &str, keys: &[String]| {
            let emit = Vec::from_iter(keys.iter().map(String::as_str).chain(["value: count(e)"])).join(", ");
            format!(
                "hidden rule {name}_{suffix} {{\n{pattern}{}{}emit {{ {emit} }}\n}}\n\n",
                by(keys),
                self.over(true, false)
            )
        };
        let (helpers, value) = (
            count("total", &keys) + &count("part", &[&keys[..], std::slice::from_ref(&field)].concat()),
            "100 * part.value / total.value",
        );
        let emit =
            Vec::from_iter(keys.iter().cloned().chain([format!("part.{field}"), format!("value: {value}")])).join(", ");
        let (keys, test) = (by(&keys), compared(value, bounds));
        (
            helpers,
            format!(
                "match {name}_total as total -> {name}_part as part\n{keys}within 1ns\nmode all\nwhere {test}\nemit {{ {emit} }}\n"
            ),
        )
    }
}
