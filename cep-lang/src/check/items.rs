//! The items of lists, and the rows of tables.

use super::names::{Site, Typer, find_member};
use super::typing::{Typed, described};
use crate::diagnostic::Span;
use crate::plan::{Expr, Function, Prepared, Table};
use crate::syntax::ast::{self, ExprKind, Name};
use crate::{Type, Value};

/// Whether a table has a row for a key.
pub fn is_listed(table: Prepared<Table>, key: Expr) -> Expr {
    Expr::Not(Expr::IsNull(Expr::Lookup(table, key.into(), 0).into()).into())
}

impl Typer<'_, '_> {
    /// `within[at]`, or `within[at].member`.
    pub fn index(&mut self, within: &ast::Expr, at: &ast::Expr, member: Option<&Name>, span: Span) -> Typed {
        if let ExprKind::Path(name) = &within.value
            && self.means_table(name)
        {
            return self.lookup(&Name { value: name.clone(), span: within.span }, at, member, span);
        }
        let (Some(list), at) = (self.list_of_items(within, "an index"), self.expect(at, &Type::Int)) else {
            return Typed::INVALID;
        };
        let item = Typed::new(Expr::Call(Function::Item, vec![list.expr, at]), list.ty.item().clone());
        let Some(member) = member else { return item };
        find_member(vec![("", &item.ty)], &format!(".{}", member.value), &|_| item.expr.clone()).unwrap_or_else(|| {
            self.error(member.span, format!("these items have no field `{}`", member.value))
                .help("only declared fields can be read");
            Typed::INVALID
        })
    }

    /// A name with a capital letter that no field has is taken for a misspelt table.
    fn means_table(&self, name: &str) -> bool {
        let mut types = self.rule.steps.iter().filter_map(|step| step.event_type).map(|id| &self.checker.types[id]);
        let is_field =
            matches!(self.place, Site::When(_)) || types.any(|it| it.fields.iter().any(|it| it.name == name));
        let is_declared = self.checker.tables.contains_key(name) || self.checker.program.broken.contains(name);
        is_declared || name.starts_with(char::is_uppercase) && !name.contains('.') && !is_field
    }

    fn lookup(&mut self, name: &Name, key: &ast::Expr, column: Option<&Name>, span: Span) -> Typed {
        let Some(table) = self.checker.table_named(name) else { return Typed::INVALID };
        let (key, columns) = (self.expect(key, table.key_type()), || table.fields.iter().map(|it| it.name.as_str()));
        let Some(column) = column else {
            self.error(span, "a row needs `.` and a column").suggest("", columns());
            return Typed::INVALID;
        };
        let Some(at) = columns().position(|known| known == column.value) else {
            self.error(column.span, format!("`{}` has no column `{}`", name.value, column.value))
                .suggest(&column.value, columns());
            return Typed::INVALID;
        };
        let ty = table.fields[at].ty.clone();
        Typed::new(Expr::Lookup(table, Box::new(key), at), ty)
    }

    fn list_of_items(&mut self, written: &ast::Expr, user: &str) -> Option<Typed> {
        let list = self.expr(written, &Type::Any);
        // In a `when`, a path that no field declares may turn out to be a list.
        if matches!((&list.ty, &self.place), (Type::List(_), _) | (_, Site::When(_))) {
            return Some(list);
        } else if list.ty != Type::Any {
            self.error(written.span, format!("{user} takes a list, not {}", described(&list.ty)))
                .help("declare the field as one, as in `[string]`, or write `split(text, \",\")`");
        }
        None
    }

    /// `any(x in list, condition)` and `all`.
    pub fn quantified(&mut self, name: &Name, arguments: &[ast::Expr]) -> Option<Typed> {
        let (item, list, condition) = match arguments {
            [ast::Expr { value: ExprKind::In(item, list), .. }, condition]
                if let ExprKind::Path(item) = &item.value =>
            {
                (item, list, condition)
            }
            _ => {
                let called = &name.value;
                self.error(name.span, format!("`{called}` takes an item's name with its list, and a condition"))
                    .help(format!("write `{called}(x in list, x > 3)`"));
                return None;
            }
        };
        let list = self.list_of_items(list, &format!("`{}`", name.value))?;
        let (number, operands) = (self.rule.bound.len(), self.rule.operands.len());
        self.rule.bound.push((item.clone(), list.ty.item().clone()));
        let holds = self.condition(condition);
        self.rule.bound.pop();
        // They have no value outside it.
        self.rule.operands.truncate(operands);
        if name.value == "any" {
            return Some(Typed::boolean(Expr::Any(number, list.expr.into(), holds.into())));
        }
        let fails = Expr::Not(Expr::Call(Function::Coalesce, vec![holds, Expr::Const(Value::Bool(false))]).into());
        Some(Typed::boolean(Expr::Not(Expr::Any(number, list.expr.into(), fails.into()).into())))
    }
}
