//! The types of operators and literals.

use super::items::is_listed;
use super::names::{Site, Typer};
use super::typing::{Typed, arithmetic_result, described, is_ordered, wider};
use crate::diagnostic::Span;
use crate::plan::{Arithmetic, Comparison, Expr, Function, LazyRegex, Prepared, Wildcards};
use crate::syntax::ast::{self, ExprKind, Name};
use crate::{Text, Type, Value, limits, literal};

/// Whether a quoted constant would be a `wanted` without its quotes.
fn reads_as(quoted: &str, wanted: &Type) -> bool {
    match quoted.trim_matches(['"', '\'']) {
        "true" | "false" => *wanted == Type::Bool,
        bare => literal::parse_quantity(bare).is_ok_and(|value| Typed::literal(&value).converted(wanted).is_some()),
    }
}

impl Typer<'_, '_> {
    pub fn condition(&mut self, written: &ast::Expr) -> Expr {
        self.expect(written, &Type::Bool)
    }

    pub fn expect(&mut self, written: &ast::Expr, wanted: &Type) -> Expr {
        let typed = self.expr(written, wanted);
        self.convert(&typed, wanted, written.span)
    }

    pub fn convert(&mut self, typed: &Typed, wanted: &Type, span: Span) -> Expr {
        typed.converted(wanted).unwrap_or_else(|| {
            let message = format!("expected {}, found {}", described(wanted), described(&typed.ty));
            let text = self.checker.excerpt(span);
            let is_constant = matches!(typed.expr, Expr::Const(_));
            let help = match (typed.ty.item(), wanted.item()) {
                (Type::String, Type::Time) if is_constant => "a time is written like \"2025-01-31T12:00:00Z\"".into(),
                (Type::String, Type::Ip) if is_constant => "this is not an address; for a network, use `cidr`".into(),
                (Type::String, _) if is_constant && reads_as(&text, wanted.item()) => "leave out the quotes".into(),
                (Type::Int, Type::Bool) if text == "0" || text == "1" => "write `true` or `false`".into(),
                (_, Type::Bool) if is_constant => "for one of several values, write `x in [a, b]`".into(),
                (Type::String, _) if is_constant => format!("the values here must all be of type {}", wanted.item()),
                (Type::Int | Type::Float, Type::Duration) if is_constant => format!("did you mean `{text}s`?"),
                (Type::Int | Type::Float | Type::Bool, Type::String) if is_constant => "text goes in quotes".into(),
                (found, _) if found != &typed.ty && found == wanted => format!("`x in {text}` tests for an item"),
                _ if typed.ty.item() != &typed.ty || wanted.item() != wanted => String::new(),
                (Type::Duration, Type::Int | Type::Float) => format!("did you mean `seconds({text})`?"),
                (Type::Int | Type::Float, Type::Duration) => format!("did you mean `{text} * 1s`?"),
                (Type::String, Type::Int | Type::Float | Type::Ip) | (Type::Float, Type::Int) | (_, Type::String) => {
                    format!("did you mean `{wanted}({text})`?")
                }
                (_, Type::Bool) => "compare it with something".into(),
                _ => String::new(),
            };
            let diagnostic = self.error(span, message);
            if !help.is_empty() {
                diagnostic.help(help);
            }
            Typed::INVALID.expr
        })
    }

    /// `hint` is what the context suggests. It types the paths in a `when` that no field declares.
    pub fn expr(&mut self, written: &ast::Expr, hint: &Type) -> Typed {
        let known = self.rule.operands.len();
        let typed = self.typed(written, hint);
        // A test is explained by the values inside it, and any other value by itself.
        if typed.ty != Type::Bool || matches!(typed.expr, Expr::Var(_) | Expr::Member(..) | Expr::Lookup(..)) {
            self.rule.operands.truncate(known);
            if !typed.expr.vars().is_empty() {
                self.rule.operands.push((written.span, typed.expr.clone()));
            }
        }
        typed
    }

    fn typed(&mut self, written: &ast::Expr, hint: &Type) -> Typed {
        let span = written.span;
        match &written.value {
            ExprKind::Invalid => Typed::INVALID,
            ExprKind::Literal(value) => Typed::literal(value),
            ExprKind::Path(path) => self.path(path, span, hint),
            ExprKind::Prev(path) if path.is_empty() => {
                self.error(span, "`prev` needs a field").help("write `prev.x` or `time(prev)`");
                Typed::INVALID
            }
            ExprKind::Prev(path) => self.previous(path, span),
            ExprKind::List(items) => self.list(items, hint.item()),
            ExprKind::Call(name, arguments) => self.call(name, arguments, span),
            ExprKind::Index { within, at, member } => self.index(within, at, member.as_ref(), span),
            ExprKind::Not(inner) => Typed::boolean(Expr::Not(Box::new(self.condition(inner)))),
            ExprKind::Negate(inner) => {
                let inner = self.expr(inner, &Type::Float);
                if !inner.ty.is_number() && inner.ty != Type::Duration {
                    self.error(span, format!("{} cannot be negative", described(&inner.ty)))
                        .help("`-` takes a number or a duration, and `not` a condition");
                    return Typed::INVALID;
                }
                self.arithmetic(Arithmetic::Multiply, Typed::literal(&Value::Int(-1)), inner, span)
            }
            ExprKind::And(parts) => Typed::boolean(Expr::And(parts.iter().map(|part| self.condition(part)).collect())),
            ExprKind::Or(parts) => Typed::boolean(Expr::Or(parts.iter().map(|part| self.condition(part)).collect())),
            ExprKind::IsNull(inner) => Typed::boolean(Expr::IsNull(Box::new(self.expr(inner, &Type::Any).expr))),
            ExprKind::Compare(comparison, left, right) => self.compare(*comparison, left, right),
            ExprKind::Arithmetic(operator, left, right) => {
                let (left, right) = (self.expr(left, &Type::Float), self.expr(right, &Type::Float));
                self.arithmetic(*operator, left, right, span)
            }
            ExprKind::In(item, collection) => self.membership(item, collection),
            ExprKind::Like { subject, patterns, ignore_case, escape } => {
                self.like(subject, patterns, *ignore_case, escape.as_ref())
            }
            ExprKind::Regex(subject, source) => {
                let subject = self.searched(subject);
                let Some(regex) = self.regex(&source.value, source.span) else { return Typed::INVALID };
                if let Site::When(record) = &mut self.place
                    && regex.capture_names().flatten().next().is_some()
                {
                    record.captures.push((subject.clone(), regex::Regex::clone(&regex)));
                }
                Typed::boolean(Expr::Matches(Box::new(subject), regex))
            }
        }
    }

    /// Several expressions, converted to the one type in which they meet.
    pub fn alike(&mut self, written: &[ast::Expr], hint: &Type) -> (Vec<Expr>, Type) {
        let typed: Vec<_> = written.iter().map(|item| self.expr(item, hint)).collect();
        let ty = typed.iter().fold(Type::Any, |ty, item| wider(&ty, &item.ty));
        (typed.iter().zip(written).map(|(item, written)| self.convert(item, &ty, written.span)).collect(), ty)
    }

    fn list(&mut self, written: &[ast::Expr], hint: &Type) -> Typed {
        let (items, ty) = self.alike(written, hint);
        let constant = |item: &Expr| if let Expr::Const(value) = item { Some(value.clone()) } else { None };
        let constants: Option<_> = items.iter().map(constant).collect();
        Typed::new(constants.map_or(Expr::List(items), |items| Expr::Const(Value::List(items))), Type::list(ty))
    }

    fn arithmetic(&mut self, operator: Arithmetic, left: Typed, right: Typed, span: Span) -> Typed {
        let Some(ty) = arithmetic_result(operator, &left.ty, &right.ty) else {
            let message =
                format!("`{}` does not take {} and {}", operator.symbol(), described(&left.ty), described(&right.ty));
            let diagnostic = self.error(span, message);
            match (&left.ty, &right.ty) {
                (Type::String, Type::String) => diagnostic.help("`concat(a, b)` joins text"),
                (Type::Time | Type::Duration, Type::Int | Type::Float) => {
                    diagnostic.help("a duration has a unit: `5s`")
                }
                (Type::String, _) | (_, Type::String) => {
                    diagnostic.help("`float(x)` reads text as a number, and `concat(a, b)` joins it")
                }
                _ => diagnostic,
            };
            return Typed::INVALID;
        };
        Typed::new(Expr::Arithmetic(operator, Box::new(left.expr), Box::new(right.expr)), ty)
    }

    /// Two operands, each a hint for the other. A bare path goes second, as it may need the hint.
    fn pair(&mut self, left: &ast::Expr, right: &ast::Expr) -> (Typed, Typed) {
        if matches!(left.value, ExprKind::Path(_)) {
            let right = self.expr(right, &Type::Any);
            return (self.expr(left, &right.ty), right);
        }
        let left = self.expr(left, &Type::Any);
        let right = self.expr(right, &left.ty);
        (left, right)
    }

    /// Converts two operands so that they, or their items, have one type.
    fn meet(&mut self, left: (&Typed, Span), right: (&Typed, Span)) -> (Expr, Expr) {
        let item = wider(left.0.ty.item(), right.0.ty.item());
        let wanted = |typed: &Typed, item: &Type| match typed.ty {
            Type::List(_) => Type::list(item.clone()),
            _ => item.clone(),
        };
        // Where one side is a constant, that is the likelier mistake.
        let item = match left.0.converted(&wanted(left.0, &item)).and(right.0.converted(&wanted(right.0, &item))) {
            Some(_) => item,
            None if matches!(left.0.expr, Expr::Const(_)) => right.0.ty.item().clone(),
            None => left.0.ty.item().clone(),
        };
        (self.convert(left.0, &wanted(left.0, &item), left.1), self.convert(right.0, &wanted(right.0, &item), right.1))
    }

    fn compare(&mut self, comparison: Comparison, left: &ast::Expr, right: &ast::Expr) -> Typed {
        if let Some(null) = [left, right].into_iter().find(|side| matches!(side.value, ExprKind::Literal(Value::Null)))
        {
            let test = if comparison == Comparison::NotEqual { "is not null" } else { "is null" };
            self.error(null.span, "comparing with `null` gives the same answer for every value")
                .help(format!("write `x {test}`"));
            return Typed::INVALID;
        }
        let (one, other) = self.pair(left, right);
        let unordered = [&one.ty, &other.ty].into_iter().find(|ty| !is_ordered(ty));
        if let Some(ty) = unordered.filter(|_| !matches!(comparison, Comparison::Equal | Comparison::NotEqual)) {
            self.error(left.span.to(right.span), format!("`{}` cannot order {}", comparison.symbol(), described(ty)))
                .help("only `==` and `!=` compare these");
            return Typed::INVALID;
        }
        let (one, other) = self.meet((&one, left.span), (&other, right.span));
        Typed::boolean(Expr::Compare(comparison, Box::new(one), Box::new(other)))
    }

    fn membership(&mut self, item: &ast::Expr, collection: &ast::Expr) -> Typed {
        if let ExprKind::Path(name) = &collection.value
            && (self.checker.tables.contains_key(name) || self.checker.program.broken.contains(name))
        {
            let Some(table) = self.checker.table_named(&Name { value: name.clone(), span: collection.span }) else {
                return Typed::INVALID;
            };
            let key = self.expect(item, table.key_type());
            return Typed::boolean(is_listed(table, key));
        }
        let (wanted, within) = match collection.value {
            ExprKind::Path(_) if !matches!(item.value, ExprKind::Path(_)) => self.pair(item, collection),
            _ => {
                let within = self.expr(collection, &Type::Any);
                (self.expr(item, &within.ty), within)
            }
        };
        // In a `when`, a path that no field declares may turn out to be a list.
        let is_undeclared = matches!((&self.place, &collection.value), (Site::When(_), ExprKind::Path(_)));
        if !matches!(within.ty, Type::List(_) | Type::Any) && !is_undeclared {
            self.error(collection.span, format!("`in` takes a list or a table, not {}", described(&within.ty)))
                .help("write `x in [a, b]`, or `contains(text, part)` to search text");
            return Typed::INVALID;
        }
        Typed::boolean(match self.meet((&wanted, item.span), (&within, collection.span)) {
            (item, Expr::Const(list)) => {
                let set = self.checker.sets.entry(list).or_insert_with_key(|list| {
                    Prepared::new(
                        format!("{list:?}"),
                        list.items().iter().filter(|value| !value.is_null()).cloned().collect(),
                    )
                });
                Expr::In(Box::new(item), set.clone())
            }
            (item, list) => Expr::Among(Box::new(item), Box::new(list)),
        })
    }

    /// Text, a list of it, or all that a record says.
    fn searched(&mut self, subject: &ast::Expr) -> Expr {
        let typed = self.expr(subject, &Type::String);
        match typed.ty.item() {
            ty if *ty == Type::record() => Expr::Call(Function::Leaves, vec![typed.expr]),
            Type::String => typed.expr,
            _ => self.convert(&typed, &Type::String, subject.span),
        }
    }

    /// One text in quotes, or a list of them.
    pub fn constant_texts(&mut self, written: &ast::Expr) -> Option<Vec<Text>> {
        let errors = self.checker.diagnostics.count();
        let texts = match self.expr(written, &Type::String).expr {
            Expr::Const(value) => value.items().iter().map(|item| item.as_str().map(Text::from)).collect(),
            _ => None,
        };
        if texts.is_none() && self.checker.diagnostics.count() == errors {
            self.error(written.span, "expected text in quotes").help("this must be a constant, or a list of constants");
        }
        texts
    }

    fn like(&mut self, subject: &ast::Expr, patterns: &ast::Expr, ignore_case: bool, escape: Option<&Name>) -> Typed {
        let subject = Box::new(self.searched(subject));
        let Some(wildcards) = self.constant_texts(patterns) else { return Typed::INVALID };
        if wildcards.is_empty() {
            return Typed::literal(&Value::Bool(false));
        }
        if let Some(escape) = escape.filter(|escape| escape.value.chars().count() != 1) {
            self.error(escape.span, "`escape` takes one character").help(r"write `like 'why\?' escape '\'`");
        }
        match Wildcards::new(&wildcards, ignore_case, escape.and_then(|escape| escape.value.chars().next())) {
            Ok((spelling, wildcards)) => Typed::boolean(Expr::Like(subject, Prepared::new(spelling, wildcards))),
            Err(pattern) => {
                self.error(patterns.span, format!("{pattern:?} ends in its escape"))
                    .help("write it twice to mean itself");
                Typed::INVALID
            }
        }
    }

    pub fn regex(&mut self, source: &str, span: Span) -> Option<Prepared<LazyRegex>> {
        let (message, help) = match LazyRegex::new(source) {
            Ok(regex) => return Some(Prepared::new(source, regex)),
            Err(regex::Error::CompiledTooBig(_)) => (
                format!("this pattern needs more than {} MiB", limits::REGEX_BYTES >> 20),
                "use smaller counts, or split it in two",
            ),
            Err(error) => {
                let error = error.to_string();
                let help = match error.contains("not supported") {
                    true => "test the parts one by one: `x ~ /a/ and not x ~ /b/`",
                    false => r"a backslash makes a sign plain text: `\(`",
                };
                (format!("this regex is not valid: {}", error.rsplit("error: ").next().unwrap_or(&error)), help)
            }
        };
        self.error(span, message).help(help);
        None
    }
}
