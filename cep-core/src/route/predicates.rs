//! What a condition says of some value that an index could look for.

use cep_lang::Value;
use cep_lang::plan::{Comparison, Condition, Expr, Function};
use regex_syntax::hir::{Class, Hir, HirKind};

/// Where a step's conditions hold, `subject` meets the constraint.
pub struct Predicate<'p> {
    /// Which of the conditions it comes from.
    pub condition: usize,
    pub subject: &'p Expr,
    pub constraint: Constraint<'p>,
}

pub enum Constraint<'p> {
    /// It is one of these, and that is all that the condition asks.
    OneOf(Vec<&'p Value>),
    /// Its [`magnitude`] lies between these, both included.
    Between(f64, f64),
    /// Once [`folded`], it contains one of these, in either case.
    Contains(Vec<String>),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Equality,
    Range,
    Text,
}

impl Kind {
    /// From this many tests on, a lookup for each event beats a pass for each test.
    pub fn least_for_index(self) -> usize {
        match self {
            Kind::Equality => 8,
            Kind::Range => 32,
            Kind::Text => 3,
        }
    }
}

impl Predicate<'_> {
    pub fn kind(&self) -> Kind {
        match self.constraint {
            Constraint::OneOf(_) => Kind::Equality,
            Constraint::Between(..) => Kind::Range,
            Constraint::Contains(_) => Kind::Text,
        }
    }
}

/// Bounds on one subject are joined into one predicate.
pub fn predicates(conditions: &[Condition]) -> Vec<Predicate<'_>> {
    let mut predicates = Vec::<Predicate>::new();
    for (at, condition) in conditions.iter().enumerate() {
        let Some((subject, constraint)) = constraint_of(&condition.expr) else { continue };
        let known = predicates.iter_mut().find(|known| known.subject == subject && known.kind() == Kind::Range);
        match (known.map(|known| &mut known.constraint), constraint) {
            (Some(Constraint::Between(low, high)), Constraint::Between(above, below)) => {
                (*low, *high) = (low.max(above), high.min(below))
            }
            (_, constraint) => predicates.push(Predicate { condition: at, subject, constraint }),
        }
    }
    predicates
}

fn constraint_of(expr: &Expr) -> Option<(&Expr, Constraint<'_>)> {
    Some(match expr {
        Expr::Compare(comparison, subject, constant) => match (comparison, &**constant) {
            (_, Expr::Const(Value::Null | Value::List(_))) => return None,
            (Comparison::Equal, Expr::Const(value)) => (subject, Constraint::OneOf(vec![value])),
            (Comparison::Less | Comparison::LessOrEqual, Expr::Const(value)) => {
                (subject, Constraint::Between(f64::NEG_INFINITY, magnitude(value)?))
            }
            (Comparison::Greater | Comparison::GreaterOrEqual, Expr::Const(value)) => {
                (subject, Constraint::Between(magnitude(value)?, f64::INFINITY))
            }
            _ => return None,
        },
        Expr::In(subject, set) => (subject, Constraint::OneOf(set.iter().collect())),
        Expr::Matches(subject, regex) => {
            (subject, Constraint::Contains(required_literals(&regex_syntax::parse(regex.as_str()).ok()?)?))
        }
        Expr::Like(subject, wildcards) => {
            let needles = wildcards.needles().into_iter().map(|it| (!it.is_empty()).then(|| folded(it).into()));
            (subject, Constraint::Contains(needles.collect::<Option<_>>()?))
        }
        Expr::Call(Function::Contains | Function::StartsWith | Function::EndsWith, arguments) => match &arguments[..] {
            [subject, Expr::Const(Value::String(part))] if !part.is_empty() => {
                (subject, Constraint::Contains(vec![folded(part).into()]))
            }
            _ => return None,
        },
        Expr::Or(parts) => {
            let (subject, mut constraint) = constraint_of(parts.first()?)?;
            for part in &parts[1..] {
                match (&mut constraint, constraint_of(part).filter(|(other, _)| *other == subject)?.1) {
                    (Constraint::OneOf(values), Constraint::OneOf(more)) => values.extend(more),
                    (Constraint::Contains(texts), Constraint::Contains(more)) => texts.extend(more),
                    _ => return None,
                }
            }
            (subject, constraint)
        }
        _ => return None,
    })
}

/// Rounding keeps numbers in their order, though it may make two equal.
#[inline]
pub fn magnitude(value: &Value) -> Option<f64> {
    if let Value::Time(nanos) | Value::Duration(nanos) = value { Some(*nanos as f64) } else { value.as_float() }
}

/// The only characters beyond ASCII that are a case of one of its letters.
const LOOKALIKES: [(char, &str); 2] = [('\u{17f}', "s"), ('\u{212a}', "k")];

/// Text in which a search that knows only ASCII's cases finds all that Unicode's would.
#[inline]
pub fn folded(text: &str) -> std::borrow::Cow<'_, str> {
    match text.is_ascii() {
        true => text.into(),
        false => LOOKALIKES.iter().fold(text.to_owned(), |text, (odd, plain)| text.replace(*odd, plain)).into(),
    }
}

/// Texts of which each match of a regex contains one.
fn required_literals(hir: &Hir) -> Option<Vec<String>> {
    match hir.kind() {
        HirKind::Capture(capture) => required_literals(&capture.sub),
        HirKind::Repetition(repetition) if repetition.min > 0 => required_literals(&repetition.sub),
        HirKind::Alternation(choices) => {
            Some(choices.iter().map(required_literals).collect::<Option<Vec<_>>>()?.concat())
        }
        HirKind::Concat(parts) => {
            let stretches = parts.chunk_by(|one, other| spelling(one).is_some() && spelling(other).is_some());
            let needs = stretches.filter_map(|stretch| match stretch {
                [only] => required_literals(only),
                _ => Some(vec![stretch.iter().filter_map(spelling).collect()]),
            });
            needs.max_by_key(|texts| texts.iter().map(String::len).min())
        }
        _ => Some(vec![spelling(hir)?]),
    }
}

/// The one text that a piece matches, but for its case.
fn spelling(hir: &Hir) -> Option<String> {
    match hir.kind() {
        HirKind::Literal(literal) => Some(folded(str::from_utf8(&literal.0).ok()?).into()),
        HirKind::Class(Class::Unicode(class)) => {
            let members = class.iter().flat_map(|range| range.start()..=range.end());
            let mut letters = members.map(|letter| folded(letter.encode_utf8(&mut [0; 4])).to_ascii_lowercase());
            letters.next().filter(|first| letters.all(|other| other == *first))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_regex_needs_its_longest_sure_text() {
        let needs = |regex| required_literals(&regex_syntax::parse(regex).unwrap()).map(|texts| texts.join("|"));
        assert_eq!(needs(r"\Aab.*(cde)+f?\z").as_deref(), Some("cde"));
        assert_eq!(needs(r"(?i)x.Task\.é").as_deref(), Some("task."));
        assert_eq!(needs(r"a(wget|curl -[sS])\d").as_deref(), Some("wget|curl -s"));
        assert_eq!([r"(abc)?\d", "abc|", r"abc|\w", "[ab]"].map(needs), [None, None, None, None]);
    }
}
