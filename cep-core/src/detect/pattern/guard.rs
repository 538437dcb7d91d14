//! Conditions across steps that an index over a state's groups can answer, so that an event visits only those that it
//! may change.

use cep_lang::Type;
use cep_lang::plan::{Aggregate, Aggregation, Arithmetic, Comparison, Expr, Function, Rule, StepSet, Var};

/// What must hold between a group and an event, for a step to take that event.
#[derive(Default)]
pub struct Guard {
    /// Values that are equal: each as computed from the group, and from the event.
    pub equalities: Vec<(Operand, Operand)>,
    pub order: Option<Order>,
    /// The steps named by each part of `where` that it rests on. It holds only where those parts are due.
    pub checks: Vec<StepSet>,
    /// Whether the step has conditions beside these, other than a `!=`.
    pub is_partial: bool,
}

/// Some of a step's condition, or of `where`, which is read after the step has taken the event.
#[derive(Clone)]
pub struct Operand {
    pub expr: Expr,
    pub is_of_where: bool,
}

/// A comparison that fails for one stretch of the values of its subject. So in the order of those, the groups for which it
/// may hold are at the two ends.
pub struct Order {
    pub condition: Operand,
    pub subject: Subject,
    /// The other values that it reads. It is null if one of them is.
    pub others: Vec<Operand>,
    /// Whether it has a `float`, which gives texts another order.
    pub converts: bool,
}

pub enum Subject {
    Remembered(Operand),
    /// An aggregate that the event adds to.
    Growing(usize),
}

/// Where a value that a condition reads comes from.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Event,
    Group,
    Both,
}

impl Guard {
    /// `checks` are the numbers of the parts of `where` that runs check on their way.
    pub fn of(rule: &Rule, step: usize, checks: impl Iterator<Item = usize>) -> Guard {
        let relations = rule.steps[step].relations.iter().map(|relation| (&relation.expr, None));
        let checks = checks.map(|at| &rule.checks[at]).filter(|check| check.steps.has(step));
        let mut guard = Guard::default();
        for (expr, named) in relations.chain(checks.map(|check| (&check.condition.expr, Some(check.steps)))) {
            let side = |var: &Var| match var {
                Var::Aggregate(at) if named.is_some() && rule.aggregates[*at].steps.has(step) => {
                    Some(if rule.aggregates[*at].function == Aggregation::Latest { Side::Event } else { Side::Both })
                }
                Var::Aggregate(_) | Var::Prev(_) => Some(Side::Group),
                Var::Field(_) => Some(Side::Event),
                Var::Key(_) | Var::Item | Var::Bound(_) => None,
            };
            let is_of = |expr: &Expr, own| expr.vars().into_iter().filter_map(side).all(|side| side == own);
            let operand = |expr: &Expr| Operand { expr: expr.clone(), is_of_where: named.is_some() };
            let subject = |expr: &Expr| match expr {
                _ if is_of(expr, Side::Group) => Some(Subject::Remembered(operand(expr))),
                Expr::Var(Var::Aggregate(at)) => {
                    use Aggregation::{Avg, Count, Max, Min, Sum};
                    // Text has another order than the `float` that it may spell.
                    let Aggregate { function, ty, .. } = &rule.aggregates[*at];
                    (matches!(function, Avg | Count | Max | Min | Sum) && *ty != Type::String)
                        .then_some(Subject::Growing(*at))
                }
                _ => None,
            };
            match expr {
                Expr::Compare(Comparison::Equal, one, other)
                    if let Some((held, own)) = [(one, other), (other, one)].into_iter().find(|(held, own)| {
                        !is_of(held, Side::Event) && is_of(held, Side::Group) && is_of(own, Side::Event)
                    }) =>
                {
                    guard.equalities.push((operand(held), operand(own)))
                }
                _ if guard.order.is_none()
                    && let Some((subject, others)) = ordered(expr, &|it| is_of(it, Side::Event), &subject) =>
                {
                    guard.order = Some(Order {
                        converts: expr.parts().iter().any(|part| matches!(part, Expr::Call(Function::ToFloat, _))),
                        condition: operand(expr),
                        subject,
                        others: others.into_iter().map(operand).collect(),
                    })
                }
                _ => {
                    guard.is_partial |= !matches!(expr, Expr::Compare(Comparison::NotEqual, ..));
                    continue;
                }
            }
            guard.checks.extend(named);
        }
        guard
    }

    pub fn is_empty(&self) -> bool {
        self.equalities.is_empty() && self.order.is_none()
    }
}

/// The one subject of a comparison that fails for one stretch of its values, and the fixed values beside it.
pub fn ordered<'e, S>(
    condition: &'e Expr,
    is_fixed: &dyn Fn(&Expr) -> bool,
    subject: &dyn Fn(&Expr) -> Option<S>,
) -> Option<(S, Vec<&'e Expr>)> {
    let (greater, less) = match condition {
        Expr::Compare(Comparison::Greater | Comparison::GreaterOrEqual, greater, less)
        | Expr::Compare(Comparison::Less | Comparison::LessOrEqual, less, greater) => (&**greater, &**less),
        _ => return None,
    };
    let (mut inner, fixed) = match greater {
        _ if is_fixed(less) == is_fixed(greater) => return None,
        _ if is_fixed(greater) => (less, greater),
        Expr::Call(Function::Abs, arguments) => (arguments.first()?, less),
        _ => (greater, less),
    };
    let mut others = vec![fixed];
    // Each of these only rises with its operand, or only falls.
    loop {
        if let Some(subject) = subject(inner) {
            return Some((subject, others));
        }
        inner = match inner {
            Expr::Arithmetic(Arithmetic::Remainder, ..) => return None,
            Expr::Arithmetic(_, left, right) if is_fixed(right) => (others.push(right), &**left).1,
            Expr::Arithmetic(operator, left, right) if is_fixed(left) && *operator != Arithmetic::Divide => {
                (others.push(left), &**right).1
            }
            Expr::Call(Function::Seconds | Function::ToFloat, arguments) => arguments.first()?,
            _ => return None,
        };
    }
}
