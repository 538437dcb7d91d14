//! The records of inputs for which nothing is declared.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cep_core::decode::{InputOptions, Schema, name_in_record};
use cep_core::{Problem, ProblemKind};
use cep_lang::plan::{EventType, Field, Origin};
use cep_lang::{Type, Value};

use super::events::decode;
use super::{Head, Reader, Relation, Remark, Rows, record_batch};
use crate::arrays::OWN_COLUMNS;
use crate::infer::{FIELDS, Kind, Purpose, Shape};
use crate::input::archive::parquet_files;
use crate::{Error, Format, Input};

/// One input, and how it fills the table.
struct Share {
    input: Input,
    fields: Vec<Field>,
    /// The field behind each column that it has.
    field_of: HashMap<usize, usize>,
    is_too_wide: bool,
    rivals: Vec<[String; 3]>,
    /// In CSV, the fields that a match's rule does not emit are empty.
    empty_is_null: bool,
}

struct Records {
    shares: Vec<Share>,
    source_column: Option<usize>,
}

impl Relation {
    /// The records of files, one after another. This reads them through, to find the columns, unless `stop` is set.
    pub fn of_records(inputs: Vec<Input>, stop: &AtomicBool) -> Result<Relation, Error> {
        let (mut heads, mut places, mut shares) = (Vec::<Head>::new(), HashMap::new(), Vec::new());
        let mut holds_matches = false;
        for mut input in file_by_file(inputs)? {
            input.options.bound_type = Some(0);
            // The output of a run without matches has no records.
            let shape = Shape::of(std::slice::from_ref(&input), Purpose::Table(stop))?;
            if let Some(shape) = shape.as_ref().filter(|_| input.syntax.finds_format) {
                input.syntax = input.syntax.with_format(shape.format);
            }
            let Kind { mut fields, is_too_wide, rivals, .. } = shape.map(|shape| shape.all).unwrap_or_default();
            let are_matches = name_columns(&mut fields);
            let empty_is_null = are_matches && input.syntax.format == Format::Csv;
            holds_matches |= are_matches;
            let mut column = |field: &Field| {
                let at = *places.entry(field.name.clone()).or_insert(heads.len());
                match heads.get_mut(at) {
                    Some((_, known)) => *known = common_type(known, &field.ty),
                    None => heads.push((field.name.to_string(), field.ty.clone())),
                }
                at
            };
            let field_of = fields.iter().enumerate().map(|(at, field)| (column(field), at)).collect();
            shares.push(Share { input, fields, field_of, is_too_wide, rivals, empty_is_null });
        }
        // A run that finds nothing leaves such a file, and a query of its matches should still have an answer.
        if heads.is_empty() {
            heads.extend(OWN_COLUMNS.map(|(name, ty)| (name.into(), ty)));
        }
        // What was empty in all of them is as good as text.
        heads.iter_mut().filter(|(_, ty)| *ty == Type::Any).for_each(|(_, ty)| *ty = Type::String);
        for Share { fields, field_of, .. } in &mut shares {
            for (&column, &field) in field_of.iter() {
                // Objects are read by the members that their own file has.
                fields[field].ty = match (fields[field].ty.item(), heads[column].1.item()) {
                    (Type::Object(_), _) => continue,
                    (_, Type::Object(_)) => Type::String,
                    _ => heads[column].1.clone(),
                };
            }
        }
        let source_column = (!places.contains_key("source")).then_some(heads.len());
        heads.extend(source_column.map(|_| ("source".into(), Type::String)));
        let rows = Box::new(Records { shares, source_column });
        Ok(Relation { heads, ends_with_source: source_column.is_some(), holds_matches, rows })
    }
}

/// The files in a folder of plain Parquet need not have the same columns.
fn file_by_file(inputs: Vec<Input>) -> Result<Vec<Input>, Error> {
    let mut all = Vec::new();
    for input in inputs {
        let Some(folder) = input.folder().filter(|_| input.syntax.format == Format::Parquet) else {
            all.push(input);
            continue;
        };
        for path in parquet_files(folder).map_err(|cause| input.error(cause))? {
            let options = InputOptions { name: path.to_string_lossy().into(), ..input.options.clone() };
            all.push(Input::new(Some(path), Format::Parquet, options));
        }
    }
    Ok(all)
}

/// Names each field as its file does. Matches get the columns that they have in CSV, whatever their format; says
/// whether these are matches.
fn name_columns(fields: &mut [Field]) -> bool {
    let own = |field: &Field| OWN_COLUMNS.iter().position(|(name, _)| *name == name_in_record(field));
    let are_matches = fields.iter().filter_map(own).count() == OWN_COLUMNS.len();
    let paths: Vec<_> = fields.iter().map(|field| name_in_record(field).to_owned()).collect();
    for (field, path) in fields.iter_mut().zip(&paths) {
        let is_free =
            |name: &&str| !name.starts_with("meta.") && !paths.iter().any(|path| path.eq_ignore_ascii_case(name));
        field.name = path.strip_prefix("fields.").filter(|name| are_matches && is_free(name)).unwrap_or(path).into();
        // An id may happen to look like a number.
        if are_matches && path == "id" {
            field.ty = Type::String;
        }
    }
    if are_matches {
        fields.sort_by_key(|field| (field.name.starts_with("meta."), own(field).unwrap_or(OWN_COLUMNS.len())));
    }
    are_matches
}

/// The narrowest type that holds the values of both.
fn common_type(one: &Type, other: &Type) -> Type {
    match (one, other) {
        _ if one == other => one.clone(),
        (Type::Any, known) | (known, Type::Any) => known.clone(),
        (Type::Int, Type::Float) | (Type::Float, Type::Int) => Type::Float,
        (Type::Object(one), Type::Object(other)) => {
            let mut members = one.to_vec();
            for (name, ty) in other.iter() {
                match members.iter_mut().find(|(known, _)| known == name) {
                    Some((_, known)) => *known = common_type(known, ty),
                    None => members.push((name.clone(), ty.clone())),
                }
            }
            Type::Object(members.into())
        }
        (Type::List(_), _) | (_, Type::List(_)) => Type::List(common_type(one.item(), other.item()).into()),
        _ => Type::String,
    }
}

/// The path that a bad value was under.
fn path_of(problem: &Problem) -> Option<&str> {
    // Of a member in a list of objects, the decoder says "in `list`, ...".
    let named = problem.reason.trim_start_matches("in ").strip_prefix('`')?;
    named.split('`').next().filter(|_| problem.kind == ProblemKind::BadValue)
}

fn null_if_empty(value: Value) -> Value {
    if value.as_str() == Some("") { Value::Null } else { value }
}

impl Rows for Records {
    fn scan(&self, columns: &[usize], heads: &[Head], reader: &mut dyn Reader) -> Result<(), Error> {
        for Share { input, fields, field_of, is_too_wide, rivals, empty_is_null } in &self.shares {
            if *is_too_wide {
                reader.remark(Remark::TooWide { input: input.options.name.to_string(), columns: FIELDS });
            }
            let kept: Vec<_> = columns.iter().filter_map(|column| field_of.get(column).copied()).collect();
            let declared = [EventType { fields: fields.clone(), ..EventType::default() }];
            let schema = Arc::new(Schema::of_fields(&declared, 0, &kept).without_clock());
            // Nobody declared the other fields, so nobody is to blame for their values.
            let is_kept =
                |path: &str| kept.iter().any(|&at| matches!(&fields[at].origin, Origin::Record(own) if own == path));
            for [field, layout, rival] in rivals.iter().filter(|[path, ..]| is_kept(path)).cloned() {
                reader.remark(Remark::TwoReadings { input: input.options.name.to_string(), field, layout, rival });
            }
            let matters = |problem: &_| path_of(problem).is_none_or(is_kept);
            let flow = decode(input, &schema, reader, &matters, &mut |batch, reader| {
                let rows = batch.count(0);
                reader.rows(record_batch(heads, rows, |at| match field_of.get(&columns[at]) {
                    Some(&field) if *empty_is_null => batch.values(0, field).into_iter().map(null_if_empty).collect(),
                    Some(&field) => batch.values(0, field),
                    None if self.source_column == Some(columns[at]) => {
                        vec![Value::String(input.options.name.clone()); rows]
                    }
                    None => vec![Value::Null; rows],
                }))
            })?;
            if flow.is_break() {
                break;
            }
        }
        Ok(())
    }
}
