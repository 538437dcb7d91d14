//! From DataFusion's columns to ours: names as the user typed them, and the language's few types.

use std::collections::HashSet;
use std::sync::Arc;

use cep_io::arrays::{Head, arrow_schema};
use cep_lang::Type;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{self, Expr, SelectItem, SetExpr};

use crate::names::shown;
use crate::statement::Statement;

/// No two have one name, since JSON and Parquet could not hold that.
pub fn heads(typed: &Statement, schema: &DFSchema) -> Vec<Head> {
    // A wildcard stands for many columns, so only the items before the first and after the last have a known place.
    let (items, width) = (selected(&typed.tree), schema.fields().len());
    let is_one_column =
        |item: &&SelectItem| matches!(item, SelectItem::UnnamedExpr(_) | SelectItem::ExprWithAlias { .. });
    let mut written = vec![None; width];
    written.iter_mut().zip(items.iter().take_while(is_one_column)).for_each(|(name, item)| *name = Some(item));
    let from_the_end = written.iter_mut().rev().zip(items.iter().rev().take_while(is_one_column));
    from_the_end.for_each(|(name, item)| *name = Some(item));

    let mut taken = HashSet::new();
    let head = |((table, field), written): ((Option<_>, &Arc<Field>), Option<&SelectItem>)| {
        let name = written.and_then(|item| typed_name(item, field)).unwrap_or_else(|| shown(field.name()).into());
        let qualified = table.map(|table| format!("{table}.{name}"));
        let numbered = (2..).map(|count| format!("{name}_{count}"));
        let free = [name.clone()].into_iter().chain(qualified).chain(numbered).find(|name| taken.insert(name.clone()));
        (free.unwrap_or_default(), our_type(field.data_type()))
    };
    schema.iter().zip(written).map(head).collect()
}

/// The items of the `SELECT` that names the columns.
fn selected(statement: &ast::Statement) -> &[SelectItem] {
    let ast::Statement::Query(query) = statement else { return &[] };
    let mut body = &*query.body;
    loop {
        body = match body {
            SetExpr::Select(select) => return &select.projection,
            SetExpr::Query(inner) => &inner.body,
            SetExpr::SetOperation { left, .. } => left,
            _ => return &[],
        };
    }
}

/// DataFusion's own name is the better one only for `table.column`. An object's member it would call `object[member]`.
fn typed_name(item: &SelectItem, field: &Field) -> Option<String> {
    match item {
        SelectItem::ExprWithAlias { alias: name, .. } | SelectItem::UnnamedExpr(Expr::Identifier(name)) => {
            Some(name.value.clone())
        }
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(_)) if !field.name().ends_with(']') => None,
        other => Some(other.to_string()),
    }
}

/// What has no like in the language, such as a date or an interval, is text.
fn our_type(ty: &DataType) -> Type {
    match ty {
        DataType::Boolean => Type::Bool,
        _ if ty.is_integer() => Type::Int,
        _ if ty.is_numeric() => Type::Float,
        DataType::Timestamp(..) => Type::Time,
        DataType::Duration(_) => Type::Duration,
        DataType::Dictionary(_, values) => our_type(values),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            Type::List(our_type(item.data_type()).into())
        }
        DataType::Struct(members) => {
            Type::Object(members.iter().map(|member| (member.name().into(), our_type(member.data_type()))).collect())
        }
        _ => Type::String,
    }
}

/// The one Arrow type in which `cep-io` takes each of ours.
fn plain_type(ty: &Type) -> DataType {
    match ty {
        Type::Duration => DataType::Duration(TimeUnit::Nanosecond),
        Type::List(item) => DataType::new_list(plain_type(item), true),
        Type::Object(members) => {
            DataType::Struct(members.iter().map(|(name, ty)| Field::new(name.as_str(), plain_type(ty), true)).collect())
        }
        _ => arrow_schema(&[(String::new(), ty.clone())]).field(0).data_type().clone(),
    }
}

/// A value that its type cannot hold is an error, and not a null.
pub fn plain(batch: &RecordBatch, heads: &[Head]) -> Result<RecordBatch> {
    let fields: Vec<_> = heads.iter().map(|(name, ty)| Field::new(name, plain_type(ty), true)).collect();
    let exactly = CastOptions { safe: false, ..CastOptions::default() };
    let columns =
        batch.columns().iter().zip(&fields).map(|(column, to)| cast_with_options(column, to.data_type(), &exactly));
    let columns = columns.collect::<Result<_, _>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
}
