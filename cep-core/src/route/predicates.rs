//! What a condition says of some value that an index could look for.

use cep_lang::Value;
use cep_lang::plan::{Comparison, Condition, Expr};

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
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Equality,
    Range,
}

impl Kind {
    /// From this many tests on, a lookup for each event beats a pass for each test.
    pub fn least_for_index(self) -> usize {
        match self {
            Kind::Equality => 8,
            Kind::Range => 32,
        }
    }
}

impl Predicate<'_> {
    pub fn kind(&self) -> Kind {
        match self.constraint {
            Constraint::OneOf(_) => Kind::Equality,
            Constraint::Between(..) => Kind::Range,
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
        Expr::Or(parts) => {
            let (subject, mut constraint) = constraint_of(parts.first()?)?;
            for part in &parts[1..] {
                match (&mut constraint, constraint_of(part).filter(|(other, _)| *other == subject)?.1) {
                    (Constraint::OneOf(values), Constraint::OneOf(more)) => values.extend(more),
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
