//! Conditions on one event, computed for a whole table at once.

use arrow_array::Array;
use arrow_buffer::BooleanBuffer;
use cep_lang::Value;
use cep_lang::plan::Comparison::{self, Equal, Greater, GreaterOrEqual, Less, LessOrEqual, NotEqual};
use cep_lang::plan::{Expr, Var};

use super::{compare, truth};
use crate::batch::{Column, EventTable, Plain};

/// What an expression over one event reads, from one row.
#[inline]
pub fn row_reader(table: &EventTable, row: usize) -> impl Fn(&Var) -> Value {
    move |var| match var {
        Var::Field(field) if let Some(column) = table.columns.get(*field) => column.value(row),
        _ => Value::Null,
    }
}

/// The values of `expr`, if it is a field whose column is plain.
pub fn plain_field<'t>(expr: &Expr, table: &'t EventTable) -> Option<Plain<'t>> {
    let Expr::Var(Var::Field(field)) = expr else { return None };
    table.columns.get(*field)?.plain()
}

/// The rows in which `expr` is `wanted`. Asking for one truth at a time leaves out the nulls.
pub fn select(expr: &Expr, wanted: bool, table: &EventTable) -> BooleanBuffer {
    let each = |parts: &[Expr], all: bool| {
        let and_next = |known: BooleanBuffer, part: &Expr| match part {
            // A search is made only in the rows that it can still decide.
            _ if !matches!(part, Expr::Compare(..) | Expr::Var(_)) => BooleanBuffer::collect_bool(known.len(), |row| {
                if known.value(row) == all { is_in_row(part, wanted, table, row) } else { !all }
            }),
            _ if all => &known & &select(part, wanted, table),
            _ => &known | &select(part, wanted, table),
        };
        parts.split_first().map(|(first, rest)| rest.iter().fold(select(first, wanted, table), and_next))
    };
    let selected = match expr {
        Expr::Not(inner) => Some(select(inner, !wanted, table)),
        Expr::And(parts) => each(parts, wanted),
        Expr::Or(parts) => each(parts, !wanted),
        _ => kernel(expr, wanted, table),
    };
    selected.unwrap_or_else(|| select_by_row(expr, wanted, table))
}

/// The value of `expr` in one row, if it can be had as a text or a null without a copy.
#[inline]
pub fn text_in_row<'t>(expr: &Expr, table: &'t EventTable, row: usize) -> Option<Option<&'t str>> {
    match expr {
        Expr::Var(Var::Field(at)) if let Some(Column::Text(texts)) = table.columns.get(*at) => {
            Some(texts.is_valid(row).then(|| texts.value(row)))
        }
        _ => None,
    }
}

/// Whether `expr` is `wanted` in one row. It asks no more than it must, and copies no text that it searches.
pub fn is_in_row(expr: &Expr, wanted: bool, table: &EventTable, row: usize) -> bool {
    let text = |subject| text_in_row(subject, table, row);
    match (expr, wanted) {
        (Expr::Not(inner), _) => is_in_row(inner, !wanted, table, row),
        (Expr::And(parts), true) | (Expr::Or(parts), false) => {
            parts.iter().all(|part| is_in_row(part, wanted, table, row))
        }
        (Expr::Or(parts), true) | (Expr::And(parts), false) => {
            parts.iter().any(|part| is_in_row(part, wanted, table, row))
        }
        (Expr::Like(field, wildcards), _) if let Some(text) = text(field) => {
            text.is_some_and(|it| wildcards.is_match(it)) == wanted
        }
        (Expr::Matches(field, regex), _) if let Some(text) = text(field) => {
            text.is_some_and(|it| regex.is_match(it)) == wanted
        }
        _ => truth(expr, &row_reader(table, row)) == Some(wanted),
    }
}

pub fn select_by_row(expr: &Expr, wanted: bool, table: &EventTable) -> BooleanBuffer {
    BooleanBuffer::collect_bool(table.events.len(), |row| truth(expr, &row_reader(table, row)) == Some(wanted))
}

/// The common tests of a field against a constant, as loops over plain arrays.
fn kernel(expr: &Expr, wanted: bool, table: &EventTable) -> Option<BooleanBuffer> {
    let column = |expr: &Expr| match expr {
        Expr::Var(Var::Field(field)) => Some(&table.columns[*field]),
        _ => None,
    };
    let rows = table.events.len();
    let (tested, array, if_null): (_, &dyn Array, _) = match expr {
        Expr::Compare(comparison, field, constant) => {
            let Expr::Const(constant) = &**constant else { return None };
            let (tested, array) = compare_column(*comparison, column(field)?, constant)?;
            (tested, array, compare(*comparison, &Value::Null, constant))
        }
        Expr::Matches(field, regex) => {
            let Column::Text(array) = column(field)? else { return None };
            (BooleanBuffer::collect_bool(rows, |row| regex.is_match(array.value(row))), array, Some(false))
        }
        Expr::Like(field, wildcards) => {
            let Column::Text(array) = column(field)? else { return None };
            (BooleanBuffer::collect_bool(rows, |row| wildcards.is_match(array.value(row))), array, Some(false))
        }
        _ => {
            let Column::Bool(array) = column(expr)? else { return None };
            (array.values().clone(), array, None)
        }
    };
    let selected = if wanted { tested } else { !&tested };
    Some(match array.nulls() {
        None => selected,
        Some(valid) if if_null == Some(wanted) => &selected | &!valid.inner(),
        Some(valid) => &selected & valid.inner(),
    })
}

fn compare_column<'c>(
    comparison: Comparison,
    column: &'c Column,
    constant: &Value,
) -> Option<(BooleanBuffer, &'c dyn Array)> {
    fn each<T: PartialOrd>(
        comparison: Comparison,
        rows: usize,
        value: impl Fn(usize) -> T,
        constant: T,
    ) -> BooleanBuffer {
        // No float is NaN, so three loops do for six comparisons.
        let passing = match comparison {
            Equal | NotEqual => BooleanBuffer::collect_bool(rows, |row| value(row) == constant),
            Less | GreaterOrEqual => BooleanBuffer::collect_bool(rows, |row| value(row) < constant),
            Greater | LessOrEqual => BooleanBuffer::collect_bool(rows, |row| value(row) > constant),
        };
        if matches!(comparison, Equal | Less | Greater) { passing } else { !&passing }
    }
    Some(match (column, constant) {
        (Column::Whole(array, _), Value::Int(whole) | Value::Time(whole) | Value::Duration(whole)) => {
            (each(comparison, array.len(), |row| array.value(row), *whole), array)
        }
        (Column::Float(array), Value::Float(number)) => {
            (each(comparison, array.len(), |row| array.value(row), *number), array)
        }
        (Column::Text(array), Value::String(text)) => {
            (each(comparison, array.len(), |row| array.value(row), text.as_str()), array)
        }
        _ => return None,
    })
}
