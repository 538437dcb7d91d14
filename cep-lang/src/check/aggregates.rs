//! The functions of a step's events.

use super::names::{Site, Typer};
use super::typing::{Typed, described, is_ordered, wider};
use crate::diagnostic::Span;
use crate::plan::{Aggregate, Aggregation, Expr, Function, StepSet, Var};
use crate::syntax::ast::{self, ExprKind, Name};
use crate::{Nanos, Type, Value};

pub const AGGREGATES: [&str; 20] = [
    "count",
    "count_if",
    "count_distinct",
    "sum",
    "avg",
    "min",
    "max",
    "first",
    "last",
    "list",
    "distinct",
    "stddev",
    "percentile",
    "slope",
    "increase",
    "rate",
    "ewma",
    "approx_count_distinct",
    "approx_percentile",
    "time_while",
];

impl Aggregate {
    fn change(&mut self, ty: Type, change: impl Fn(Expr) -> Expr) {
        (self.arguments, self.ty) = (std::mem::take(&mut self.arguments).into_iter().map(change).collect(), ty);
    }
}

impl Typer<'_, '_> {
    pub fn aggregate(&mut self, name: &Name, arguments: &[ast::Expr], span: Span) -> Option<Typed> {
        let called = name.value.as_str();
        if !matches!(self.place, Site::Step(_) | Site::Match) {
            let help = match self.place {
                Site::Argument { .. } => "emit the inner one, and aggregate it in a rule that matches this rule",
                _ => "aggregates belong in `where`, in `emit` or in a later step",
            };
            self.error(span, format!("`{called}` takes the events of a step, and there are none to take here"))
                .help(help);
            return None;
        }
        if arguments.is_empty() {
            self.not_over_a_step(called, span);
            return None;
        }
        let wanted = if matches!(called, "percentile" | "approx_percentile" | "ewma") { 2 } else { 1 };
        self.takes(name, arguments, wanted, wanted)?;
        let mut argument = self.argument(&arguments[0], called)?;
        let ty = argument.ty.clone();
        let is_amount = ty.is_number() || ty == Type::Duration;
        let mean = if ty == Type::Duration { Type::Duration } else { Type::Float };
        let (function, takes_it, result) = match called {
            "count" => {
                if matches!(argument.arguments[0], Expr::Object(_)) {
                    argument.change(Type::Bool, |_| Expr::Const(Value::Bool(true)));
                }
                (Aggregation::Count, true, Type::Int)
            }
            "count_if" => {
                self.convert(&Typed::new(argument.arguments[0].clone(), ty.clone()), &Type::Bool, arguments[0].span);
                argument.change(Type::Bool, |holds| {
                    Expr::Call(Function::If, vec![holds, Expr::Const(Value::Bool(true)), Expr::Const(Value::Null)])
                });
                (Aggregation::Count, true, Type::Int)
            }
            "time_while" => {
                self.convert(&Typed::new(argument.arguments[0].clone(), ty.clone()), &Type::Bool, arguments[0].span);
                if !self.rule.is_timed {
                    self.error(span, "`time_while` needs a window of time")
                        .help("write `over last 1h`, or `over every 1h`");
                }
                (Aggregation::TimeWhile, true, Type::Duration)
            }
            "approx_count_distinct" => {
                argument.change(Type::Int, |value| Expr::Call(Function::Hash, vec![value]));
                (Aggregation::ApproxDistinct, true, Type::Int)
            }
            "approx_percentile" => {
                argument.change(ty.clone(), |value| Expr::Call(Function::Coarse, vec![value]));
                (Aggregation::Percentile(self.percent(&arguments[1])?), is_amount, mean)
            }
            "increase" => (Aggregation::Increase, ty.is_number(), ty.clone()),
            "rate" => (Aggregation::Rate, ty.is_number(), Type::Float),
            "ewma" => (Aggregation::Ewma(self.half_life(&arguments[1])?), is_amount, mean),
            "count_distinct" => (Aggregation::CountDistinct, true, Type::Int),
            "sum" => (Aggregation::Sum, is_amount, ty.clone()),
            "avg" => (Aggregation::Avg, is_amount, mean),
            "min" => (Aggregation::Min, is_ordered(&ty), ty.clone()),
            "max" => (Aggregation::Max, is_ordered(&ty), ty.clone()),
            "first" => (Aggregation::First, true, ty.clone()),
            "last" => (Aggregation::Last, true, ty.clone()),
            "list" => (Aggregation::List, true, Type::list(ty.clone())),
            "distinct" => (Aggregation::Distinct, true, Type::list(ty.clone())),
            "stddev" => (Aggregation::Stddev, is_amount, mean),
            "slope" => (Aggregation::Slope, ty.is_number(), Type::Float),
            _ => (Aggregation::Percentile(self.percent(&arguments[1])?), is_amount, mean),
        };
        if !takes_it {
            let text = self.checker.excerpt(arguments[0].span);
            let help = match ty {
                Type::Object(_) => format!("name a field: `{text}.x`"),
                Type::Bool => format!("did you mean `count_if({text})`?"),
                Type::String => format!("did you mean `float({text})`?"),
                Type::Duration => format!("did you mean `seconds({text})`?"),
                _ => "it takes numbers".into(),
            };
            self.error(arguments[0].span, format!("`{called}` does not take {}", described(&ty))).help(help);
            return None;
        }
        Some(self.aggregate_of(Aggregate { function, ..argument }, result))
    }

    /// An expression over one step's events.
    fn argument(&mut self, written: &ast::Expr, called: &str) -> Option<Aggregate> {
        // It is computed as the events come, when no `any` around it has an item.
        let (visible, errors, bound) =
            (self.visible(), self.checker.diagnostics.count(), std::mem::take(&mut self.rule.bound));
        let mut inner = Typer::new(self.checker, self.rule, Site::Argument { visible, step: None });
        inner.expr(written, &Type::Any);
        let is_sound = inner.checker.diagnostics.count() == errors;
        let steps = match inner.place {
            Site::Argument { step: Some(step), .. } if is_sound => inner.rule.namesakes(step),
            _ => StepSet::NONE,
        };
        // Now that the step is known, a key's name can read that step's own fields.
        let values = Vec::from_iter(steps.iter().map(|step| {
            inner.place = Site::Argument { visible, step: Some(step) };
            inner.expr(written, &Type::Any)
        }));
        self.rule.bound = bound;
        if is_sound && steps.is_empty() {
            self.not_over_a_step(called, written.span);
        }
        (!steps.is_empty()).then(|| self.argument_of(steps, &values, written.span))
    }

    /// The latest of what some steps compute, each in its own way.
    pub fn argument_of(&mut self, steps: StepSet, values: &[Typed], span: Span) -> Aggregate {
        let ty = values.iter().fold(Type::Any, |ty, value| wider(&ty, &value.ty));
        let arguments = values.iter().map(|value| self.convert(value, &ty, span)).collect();
        Aggregate { function: Aggregation::Latest, steps, arguments, ty }
    }

    fn half_life(&mut self, written: &ast::Expr) -> Option<Nanos> {
        if let ExprKind::Literal(Value::Duration(span @ 1..)) = written.value {
            return Some(span);
        }
        self.error(written.span, "expected a duration above zero")
            .help("in `ewma(e.x, 5m)`, a value counts half as much after five minutes");
        None
    }

    fn not_over_a_step(&mut self, called: &str, span: Span) {
        let argument = if called == "count" { "e" } else { "e.field" };
        self.error(span, format!("`{called}` takes an expression over a named step"))
            .help(format!("name the step with `as e`, then write `{called}({argument})`"));
    }

    fn percent(&mut self, written: &ast::Expr) -> Option<f64> {
        let percent = match &written.value {
            ExprKind::Literal(value) => value.as_float().filter(|percent| (0.0..=100.0).contains(percent)),
            _ => None,
        };
        if percent.is_none() {
            self.error(written.span, "expected a number from 0 to 100").help("the median is `percentile(e.x, 50)`");
        }
        percent
    }

    pub fn aggregate_of(&mut self, aggregate: Aggregate, result: Type) -> Typed {
        let known = &mut self.rule.aggregates;
        let at = known.iter().position(|known| *known == aggregate).unwrap_or(known.len());
        known.extend((at == known.len()).then_some(aggregate));
        Typed::new(Expr::Var(Var::Aggregate(at)), result)
    }
}
