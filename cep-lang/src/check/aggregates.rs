//! The functions of a step's events.

use super::names::{Site, Typer};
use super::typing::{Typed, described, is_ordered};
use crate::diagnostic::Span;
use crate::plan::{Aggregate, Aggregation, Expr, Function, Var};
use crate::syntax::ast::{self, ExprKind, Name};
use crate::{Type, Value};

pub const AGGREGATES: [&str; 14] = [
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
];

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
        let wanted = if called == "percentile" { 2 } else { 1 };
        self.takes(name, arguments, wanted, wanted)?;
        let (step, mut argument) = self.argument(&arguments[0], called)?;
        let ty = argument.ty.clone();
        let is_amount = ty.is_number() || ty == Type::Duration;
        let mean = if ty == Type::Duration { Type::Duration } else { Type::Float };
        let (function, takes_it, result) = match called {
            "count" => {
                if matches!(argument.expr, Expr::Object(_)) {
                    argument = Typed::literal(&Value::Bool(true));
                }
                (Aggregation::Count, true, Type::Int)
            }
            "count_if" => {
                let holds = self.convert(&argument, &Type::Bool, arguments[0].span);
                let branches = [Value::Bool(true), Value::Null].map(Expr::Const);
                argument = Typed::boolean(Expr::Call(Function::If, [holds].into_iter().chain(branches).collect()));
                (Aggregation::Count, true, Type::Int)
            }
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
        Some(self.aggregate_of(function, step, argument, result))
    }

    /// An expression over one step's events, and that step.
    fn argument(&mut self, written: &ast::Expr, called: &str) -> Option<(usize, Typed)> {
        let (visible, errors) = (self.visible(), self.checker.diagnostics.count());
        let mut inner = Typer::new(self.checker, self.rule, Site::Argument { visible, step: None });
        inner.expr(written, &Type::Any);
        if inner.checker.diagnostics.count() > errors {
            return None;
        }
        let Site::Argument { step: Some(step), .. } = inner.place else {
            self.not_over_a_step(called, written.span);
            return None;
        };
        // Now that the step is known, a key's name can read that step's own fields.
        Some((step, inner.expr(written, &Type::Any)))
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

    pub fn aggregate_of(&mut self, function: Aggregation, step: usize, argument: Typed, result: Type) -> Typed {
        let aggregate = Aggregate { function, step, argument: argument.expr, ty: argument.ty };
        let known = &mut self.rule.aggregates;
        let at = known.iter().position(|known| *known == aggregate).unwrap_or(known.len());
        known.extend((at == known.len()).then_some(aggregate));
        Typed::new(Expr::Var(Var::Aggregate(at)), result)
    }
}
