//! A rule's `detection` as the condition of a step.

use rsigma_parser::{
    ConditionExpr, Detection, DetectionItem, Detections, Modifier, Quantifier, SigmaString, SigmaValue,
};

use crate::Reason;
use crate::pipeline::Processing;
use crate::spelling::{Test, list, string};
use crate::types::{Declaration, Subject};
use crate::values::{self, Token};

const COMPARISONS: [(Modifier, &str); 4] =
    [(Modifier::Gt, ">"), (Modifier::Gte, ">="), (Modifier::Lt, "<"), (Modifier::Lte, "<=")];
const CALENDAR: [(Modifier, &str); 6] = [
    (Modifier::Minute, "minute"),
    (Modifier::Hour, "hour"),
    (Modifier::Day, "day"),
    (Modifier::Week, "week"),
    (Modifier::Month, "month"),
    (Modifier::Year, "year"),
];
const FLAGS: [(Modifier, &str); 3] = [(Modifier::IgnoreCase, "i"), (Modifier::Multiline, "m"), (Modifier::DotAll, "s")];
const POSITIONS: [(Modifier, &str); 3] =
    [(Modifier::Contains, "contains"), (Modifier::StartsWith, "starts_with"), (Modifier::EndsWith, "ends_with")];

/// A pipeline may drop a test, and the rest then stands as if that had not been written.
type Outcome = Result<Option<Test>, Reason>;

pub struct Translator<'t> {
    pub declaration: &'t mut Declaration,
    pub processing: &'t Processing<'t>,
    /// Whether a field that some records of its log source never have would be true of those just for that.
    pub needs_all_fields: bool,
}

fn joined(parts: impl Iterator<Item = Outcome>, join: fn(Vec<Test>) -> Test) -> Outcome {
    let parts: Vec<_> = parts.filter_map(Result::transpose).collect::<Result<_, _>>()?;
    Ok((!parts.is_empty()).then(|| join(parts)))
}

fn named<'n>(table: &[(Modifier, &'n str)], modifiers: &[Modifier]) -> Vec<&'n str> {
    table.iter().filter(|(modifier, _)| modifiers.contains(modifier)).map(|(_, name)| *name).collect()
}

/// `of` gives the test for a name, given whether it is negated.
pub fn condition(
    written: &ConditionExpr,
    names: &[&str],
    is_negated: bool,
    of: &mut dyn FnMut(&str, bool) -> Outcome,
) -> Outcome {
    match written {
        ConditionExpr::And(parts) => joined(parts.iter().map(|it| condition(it, names, is_negated, of)), Test::all),
        ConditionExpr::Or(parts) => joined(parts.iter().map(|it| condition(it, names, is_negated, of)), Test::any),
        ConditionExpr::Not(inner) => Ok(condition(inner, names, !is_negated, of)?.map(Test::negated)),
        ConditionExpr::Identifier(name) if names.contains(&name.as_str()) => of(name, is_negated),
        ConditionExpr::Identifier(name) => Err(format!("its condition names `{name}`, which it does not have")),
        ConditionExpr::Selector { quantifier, pattern } => {
            let mut chosen = names.iter().filter(|name| pattern.matches_detection_name(name)).peekable();
            chosen.peek().ok_or_else(|| format!("its condition names `{pattern}`, which fits nothing"))?;
            let tests = chosen.map(|name| of(name, is_negated));
            match quantifier {
                Quantifier::All => joined(tests, Test::all),
                Quantifier::Any | Quantifier::Count(1) => joined(tests, Test::any),
                Quantifier::Count(least) => {
                    let terms =
                        tests.filter_map(Result::transpose).map(|test| Ok(format!("if({}, 1, 0)", test?.spelled())));
                    Ok(Some(Test::Plain(format!(
                        "{} >= {least}",
                        terms.collect::<Result<Vec<_>, Reason>>()?.join(" + ")
                    ))))
                }
            }
        }
    }
}

impl Translator<'_> {
    pub fn detections(&mut self, written: &Detections) -> Outcome {
        let mut names = Vec::from_iter(written.named.keys().map(String::as_str));
        names.sort_unstable();
        let mut of = |name: &str, is_negated| self.detection(&written.named[name], is_negated);
        joined(written.conditions.iter().map(|it| condition(it, &names, false, &mut of)), Test::any)
    }

    fn detection(&mut self, written: &Detection, is_negated: bool) -> Outcome {
        match written {
            Detection::AllOf(items) => joined(items.iter().map(|item| self.item(item, is_negated)), Test::all),
            Detection::And(parts) => joined(parts.iter().map(|part| self.detection(part, is_negated)), Test::all),
            Detection::AnyOf(parts) => joined(parts.iter().map(|part| self.detection(part, is_negated)), Test::any),
            Detection::Keywords(values) => self.item(
                &DetectionItem { field: rsigma_parser::FieldSpec::new(None, Vec::new()), values: values.clone() },
                is_negated,
            ),
            Detection::ArrayMatch { .. } | Detection::Conditional { .. } => {
                Err("array blocks are not part of Sigma 2.1".into())
            }
        }
    }

    fn item(&mut self, written: &DetectionItem, is_negated: bool) -> Outcome {
        let mut items = self.processing.items(written)?;
        for name in items.iter_mut().filter_map(|item| item.field.name.as_mut()) {
            *name = self.declaration.renamed(name).unwrap_or_else(|| std::mem::take(name));
        }
        joined(items.iter().map(|item| self.test(item, is_negated).map(Some)), Test::any)
    }

    pub fn test(&mut self, DetectionItem { field, values }: &DetectionItem, is_negated: bool) -> Result<Test, Reason> {
        let has = |modifier| field.has_modifier(modifier);
        let subject = match (&field.name, &named(&CALENDAR, &field.modifiers)[..]) {
            (None, _) => Subject::record(),
            (Some(name), _) if name == "<<" => return Err("Sigma has no merge keys; write the fields out".into()),
            (Some(name), [part, ..]) => Subject::number(format!("{part}({})", self.declaration.time(name))),
            (Some(name), []) => self.declaration.field(name),
        };
        let asks_absence =
            values.iter().any(|it| *it == SigmaValue::Null || it.to_string().is_empty()) || has(Modifier::Exists);
        self.needs_all_fields |=
            asks_absence || is_negated && field.name.as_ref().is_some_and(|it| self.declaration.may_lack(it));
        let mut choices = Vec::new();
        for value in values {
            choices.push(match value {
                SigmaValue::String(text) if has(Modifier::Expand) => {
                    let read = if has(Modifier::Re) { SigmaString::from_raw } else { SigmaString::new };
                    Vec::from_iter(
                        values::expanded(&text.original, &self.processing.placeholders)?
                            .iter()
                            .map(|it| SigmaValue::String(read(it))),
                    )
                }
                other => vec![other.clone()],
            });
        }
        // A keyword may stand anywhere.
        let modifiers = [&field.modifiers[..], if field.is_keyword() { &[Modifier::Contains] } else { &[] }].concat();
        let test = match has(Modifier::All) {
            true => Test::all(
                choices
                    .iter()
                    .map(|values| self.one_of(&subject, &modifiers, values))
                    .collect::<Result<Vec<_>, _>>()?,
            ),
            false => self.one_of(&subject, &modifiers, &choices.concat())?,
        };
        Ok(if has(Modifier::Neq) {
            Test::all([Test::Plain(format!("{} is not null", subject.whole)), test.negated()])
        } else {
            test
        })
    }

    fn one_of(&mut self, subject: &Subject, modifiers: &[Modifier], values: &[SigmaValue]) -> Result<Test, Reason> {
        let (has, whole) = (|modifier| modifiers.contains(&modifier), &subject.whole);
        let (nulls, values): (Vec<_>, Vec<_>) = values.iter().partition(|value| **value == SigmaValue::Null);
        let (mut is_null_good, mut tests) = (!nulls.is_empty() || values.is_empty(), Vec::new());
        let comparison = named(&COMPARISONS, modifiers).pop().or(subject.is_number.then_some("=="));
        match () {
            _ if values.is_empty() => {}
            _ if has(Modifier::Exists) => {
                let truth =
                    |value: &&SigmaValue| value.to_string().parse::<bool>().map_err(|_| "`exists` takes true or false");
                for exists in values.iter().map(truth) {
                    tests.push(format!("{whole} is {}null", if exists? { "not " } else { "" }));
                }
            }
            _ if has(Modifier::FieldRef) => {
                for value in values {
                    let other = self.declaration.field(&self.processing.fields(&value.to_string())[0]).single();
                    let [own, other] = [subject.single(), other]
                        .map(|it| if has(Modifier::Cased) { it } else { format!("lower({it})") });
                    tests.push(match (comparison, named(&POSITIONS, modifiers).pop()) {
                        (Some(sign), _) => format!("coalesce(float({own}) {sign} float({other}), false)"),
                        (_, Some(function)) => format!("{function}({own}, {other})"),
                        _ => format!("{own} == {other}"),
                    });
                }
            }
            _ if let Some(sign) = comparison => {
                for value in values {
                    let number = value.to_string().parse().ok().filter(|it: &f64| it.is_finite());
                    let number = number.ok_or_else(|| format!("`{value}` is not a number"))?;
                    tests.push(
                        subject.for_some_item(|item| format!("coalesce(float({item}) {sign} {number:?}, false)")),
                    );
                }
            }
            _ if has(Modifier::Cidr) => {
                let networks = list(&Vec::from_iter(values.iter().map(|value| string(&value.to_string()))));
                tests.push(subject.for_some_item(|item| format!("cidr(ip({item}), {networks})")));
            }
            _ if has(Modifier::Re) => {
                let flags = named(&FLAGS, modifiers).concat();
                tests.extend(
                    values.iter().map(|value| format!("{whole} {}", values::regex_test(&value.to_string(), &flags))),
                );
            }
            _ => {
                let patterns = values
                    .iter()
                    .map(|value| values::patterns(value, modifiers))
                    .collect::<Result<Vec<_>, _>>()?
                    .concat();
                // Where a field may be a list, an empty text is read as null.
                is_null_good |= subject.is_list && patterns.contains(&Vec::new());
                let (dashed, others): (Vec<_>, Vec<_>) = patterns.into_iter().partition(|it| it.contains(&Token::Dash));
                let groups = [others, dashed].into_iter().filter(|group| !group.is_empty());
                tests.extend(groups.map(|group| format!("{whole} {}", values::relation(&group, has(Modifier::Cased)))));
            }
        }
        tests.extend(is_null_good.then(|| format!("{whole} is null")));
        Ok(Test::any(tests.into_iter().map(Test::Plain)))
    }
}
