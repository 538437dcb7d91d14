//! The columns of a file of matches. Their types are those of the values, since the rules may since have changed.

use arrow_array::RecordBatch;
use cep_lang::{Type, Value};

use super::Archived;
use super::store::Numbered;
use cep_io::arrays::{Head, OWN_COLUMNS, record_batch};
use cep_io::field_column;

const BATCH_ROWS: usize = 4096;

/// The fields of the first matches, and how many in a row have those.
pub fn shared_heads(items: &[&Numbered]) -> (Vec<Head>, usize) {
    let mut each = items.iter().map(|(_, item)| match item {
        Archived::Match { fields, .. } => fields.iter().map(|(name, value)| (name.clone(), type_of(value))).collect(),
        Archived::Records { .. } => Vec::new(),
    });
    let (mut heads, mut count) = (each.next().unwrap_or_default(), 1);
    while let Some(joined) = each.next().and_then(|next| join_members(&heads, &next)) {
        (heads, count) = (joined, count + 1);
    }
    (heads, count)
}

pub fn batches(fields: &[Head], items: &[&Numbered]) -> impl Iterator<Item = RecordBatch> {
    let own = OWN_COLUMNS.into_iter().map(|(name, ty)| (name.into(), ty));
    let heads: Vec<_> = own.chain(fields.iter().map(|(name, ty)| (field_column(name, false), ty.clone()))).collect();
    items.chunks(BATCH_ROWS).map(move |rows| {
        record_batch(&heads, rows.len(), |column| rows.iter().map(|(_, item)| cell(item, column)).collect())
    })
}

fn cell(item: &Archived, column: usize) -> Value {
    let Archived::Match { rule, id, start, end, fields, .. } = item else { return Value::Null };
    match column {
        0 => Value::String(rule.into()),
        1 => Value::String(id.into()),
        2 => Value::Time(*start),
        3 => Value::Time(*end),
        _ => fields[column - OWN_COLUMNS.len()].1.clone(),
    }
}

fn type_of(value: &Value) -> Type {
    match value {
        Value::Null => Type::Any,
        Value::Bool(_) => Type::Bool,
        Value::Int(_) => Type::Int,
        Value::Float(_) => Type::Float,
        Value::String(_) => Type::String,
        Value::Time(_) => Type::Time,
        Value::Duration(_) => Type::Duration,
        Value::Ip(_) => Type::Ip,
        Value::List(items) => {
            let item = items.iter().try_fold(Type::Any, |known, item| join(&known, &type_of(item)));
            Type::List(item.unwrap_or(Type::String).into())
        }
        Value::Object(members) => {
            Type::Object(members.iter().map(|(name, value)| (name.clone(), type_of(value))).collect())
        }
    }
}

/// The type of both, if they differ only where one has had nothing but nulls.
fn join(one: &Type, other: &Type) -> Option<Type> {
    match (one, other) {
        (Type::Any, known) | (known, Type::Any) => Some(known.clone()),
        (Type::List(one), Type::List(other)) => Some(Type::List(join(one, other)?.into())),
        (Type::Object(one), Type::Object(other)) => Some(Type::Object(join_members(one, other)?.into())),
        _ => (one == other).then(|| one.clone()),
    }
}

fn join_members<N: Clone + PartialEq>(one: &[(N, Type)], other: &[(N, Type)]) -> Option<Vec<(N, Type)>> {
    if !one.iter().map(|(name, _)| name).eq(other.iter().map(|(name, _)| name)) {
        return None;
    }
    one.iter().zip(other).map(|((name, one), (_, other))| Some((name.clone(), join(one, other)?))).collect()
}
