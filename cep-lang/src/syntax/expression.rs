//! The syntax trees of expressions.

use cep_grammar::Rule;

use super::ast::{Expr, ExprKind, Spanned};
use super::tree::{Builder, Children, Pair, child};
use crate::diagnostic::Span;
use crate::limits;
use crate::plan::{Arithmetic, Comparison};

impl Builder<'_> {
    pub(super) fn expression(&mut self, pair: Pair) -> Expr {
        (self.operators, self.size) = (0, 0);
        self.operand(pair)
    }

    fn operand(&mut self, mut pair: Pair) -> Expr {
        // Most levels of precedence hold just the next one. Skipping them keeps the stack shallow.
        while is_precedence_level(pair.as_rule()) && pair.clone().into_inner().len() == 1 {
            pair = Children::of(pair).first();
        }
        self.size += 1;
        let span = self.span(&pair);
        let mut parts = Children::of(pair.clone());
        let value = match pair.as_rule() {
            Rule::expression => ExprKind::Or(self.operands(parts.all(Rule::conjunction))),
            Rule::conjunction => ExprKind::And(self.operands(parts.all(Rule::negation))),
            Rule::negation => {
                let inner = self.operand(parts.required(Rule::comparison));
                return parts
                    .all(Rule::not)
                    .iter()
                    .fold(inner, |inner, _| self.nested(ExprKind::Not(Box::new(inner)), span));
            }
            Rule::comparison => self.comparison(pair),
            Rule::sum | Rule::product => return self.arithmetic(pair),
            Rule::signed => {
                let negative = parts.optional(Rule::minus).is_some();
                match (parts.optional(Rule::index), parts.first()) {
                    (None, inner) if !negative => self.operand(inner).value,
                    (None, inner) if inner.as_rule() == Rule::quantity => self.constant_operand(inner, true),
                    (None, inner) => ExprKind::Negate(Box::new(self.operand(inner))),
                    (Some(index), inner) if !negative => self.index(inner, index),
                    (Some(index), inner) => {
                        ExprKind::Negate(Box::new(Spanned { value: self.index(inner, index), span }))
                    }
                }
            }
            Rule::list => ExprKind::List(self.operands(parts.all(Rule::expression))),
            Rule::call => {
                ExprKind::Call(self.name(parts.required(Rule::word)), self.operands(parts.all(Rule::expression)))
            }
            Rule::path => match (parts.optional(Rule::prev), self.name(pair).value) {
                (Some(_), path) => ExprKind::Prev(path.strip_prefix("prev.").unwrap_or("").into()),
                (None, path) => self.written_out(path),
            },
            _ => self.constant_operand(pair, false),
        };
        Spanned { value, span }
    }

    fn index(&mut self, within: Pair, index: Pair) -> ExprKind {
        let mut parts = Children::of(index);
        ExprKind::Index {
            within: Box::new(self.operand(within)),
            at: Box::new(self.operand(parts.required(Rule::expression))),
            member: parts.optional(Rule::path).map(|path| self.name(path)),
        }
    }

    fn constant_operand(&mut self, pair: Pair, negative: bool) -> ExprKind {
        let errors = self.diagnostics.count();
        let value = self.literal(pair, negative).value;
        if self.diagnostics.count() > errors { ExprKind::Invalid } else { ExprKind::Literal(value) }
    }

    fn operands(&mut self, pairs: Vec<Pair>) -> Vec<Expr> {
        pairs.into_iter().map(|pair| self.operand(pair)).collect()
    }

    /// Counts an operator that deepens the tree without a bracket.
    fn nested(&mut self, value: ExprKind, span: Span) -> Expr {
        (self.operators, self.size) = (self.operators + 1, self.size + 1);
        if self.operators == limits::OPERATORS + 1 {
            let message =
                format!("an expression can have at most {} arithmetic operators and `not`s", limits::OPERATORS);
            self.diagnostics.error(span, message).help("compute a part of it in another rule's `emit`");
        }
        let value = if self.operators > limits::OPERATORS { ExprKind::Invalid } else { value };
        Spanned { value, span }
    }

    fn arithmetic(&mut self, pair: Pair) -> Expr {
        let mut parts = pair.into_inner();
        let mut left = self.operand(parts.next().expect("the grammar requires an operand"));
        while let (Some(operator), Some(right)) = (parts.next(), parts.next()) {
            let operator = Arithmetic::ALL.into_iter().find(|known| known.symbol() == operator.as_str());
            let right = self.operand(right);
            let span = left.span.to(right.span);
            let value = operator
                .map_or(ExprKind::Invalid, |operator| ExprKind::Arithmetic(operator, Box::new(left), Box::new(right)));
            left = self.nested(value, span);
        }
        left
    }

    fn comparison(&mut self, pair: Pair) -> ExprKind {
        let span = self.span(&pair);
        let mut parts = Children::of(pair.clone());
        let subject = Box::new(self.operand(parts.required(Rule::sum)));
        let tests: Vec<_> = pair.into_inner().skip(1).collect();
        let comparators = tests.iter().filter_map(|test| Children::of(test.clone()).optional(Rule::comparator));
        let mut slipped = false;
        for comparator in comparators {
            let slips = [("=", "=="), ("<>", "!="), ("&&", "and"), ("||", "or")];
            if let Some((slip, meant)) = slips.iter().find(|(slip, _)| *slip == comparator.as_str()) {
                self.diagnostics
                    .error(self.span(&comparator), format!("`{slip}` is not an operator"))
                    .help(format!("did you mean `{meant}`?"));
                slipped = true;
            }
        }
        if slipped {
            return ExprKind::Invalid;
        }
        if let Some(second) = tests.get(1) {
            self.diagnostics.error(self.span(second), "comparisons don't chain").help("join two of them with `and`");
            return ExprKind::Invalid;
        }
        let mut test = Children::of(parts.first());
        let negated = test.optional(Rule::not).is_some();
        let value = self.test_of(subject, test);
        if negated { ExprKind::Not(Box::new(Spanned { value, span })) } else { value }
    }

    fn test_of(&mut self, subject: Box<Expr>, mut test: Children) -> ExprKind {
        if let Some(regex) = test.optional(Rule::regex) {
            return ExprKind::Regex(subject, Spanned { value: regex_source(regex.as_str()), span: self.span(&regex) });
        }
        let Some(other) = test.optional(Rule::sum) else {
            return ExprKind::IsNull(subject);
        };
        let other = Box::new(self.operand(other));
        let operator = test.first();
        match Comparison::ALL.into_iter().find(|known| known.symbol() == operator.as_str()) {
            Some(comparison) => ExprKind::Compare(comparison, subject, other),
            None if operator.as_rule() == Rule::in_ => ExprKind::In(subject, other),
            None => ExprKind::Like {
                subject,
                patterns: other,
                ignore_case: operator.as_rule() == Rule::ilike,
                escape: test.optional(Rule::escape).map(|escape| self.string(child(escape, Rule::string))),
            },
        }
    }
}

fn is_precedence_level(kind: Rule) -> bool {
    use Rule::{comparison, conjunction, expression, negation, product, signed, sum};
    [expression, conjunction, negation, comparison, sum, product, signed].contains(&kind)
}

/// The pattern between a literal's slashes. The regex crate itself reads `\/` as a slash.
fn regex_source(literal: &str) -> String {
    match literal.strip_suffix("/i") {
        Some(body) => format!("(?i){}", &body[1..]),
        None => literal[1..literal.len() - 1].into(),
    }
}
