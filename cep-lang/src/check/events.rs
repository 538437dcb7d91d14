//! Event declarations: their fields, what they inherit, and `when`.

use std::collections::HashMap;

use super::Checker;
use super::names::{RecordReads, RuleScope, Site, Typer};
use crate::diagnostic::Span;
use crate::plan::{Field, Origin, TimeLayout, TypeId, When};
use crate::syntax::ast::{self, Name};
use crate::{Type, parse_duration};

const TYPES: [Type; 7] = [Type::Bool, Type::Int, Type::Float, Type::String, Type::Time, Type::Duration, Type::Ip];

/// What other languages call our types.
const ALIASES: [(&str, &[&str]); 4] = [
    ("int", &["long", "i32", "i64", "u16", "u32", "u64", "bigint"]),
    ("float", &["double", "number", "decimal", "real", "f32", "f64"]),
    ("string", &["text", "varchar", "keyword"]),
    ("time", &["date", "datetime", "instant"]),
];

fn is_record(field: &ast::Field) -> bool {
    field.type_name.value == "record" && !field.is_list && field.from.is_none()
}

impl Checker<'_> {
    pub(super) fn event(&mut self, id: TypeId, event: &ast::Event) {
        let mut parent = event.parent.as_ref().and_then(|name| self.event_type(name));
        if let Some(name) = &event.parent
            && self.type_ids.get(name.value.as_str()).is_some_and(|&id| id >= self.program.events.len())
        {
            self.error(name.span, format!("`{}` is a rule, and only an event type can be extended", name.value))
                .help("write a rule that matches it instead");
            parent = None;
        }
        let mut fields = parent.map_or(Vec::new(), |parent| self.types[parent].written_fields().to_vec());
        let inherited = fields.len();
        self.add_fields(&event.fields, &mut fields, &is_record);
        let when = event.when.as_ref().map(|condition| self.when(id, condition, &mut fields, inherited));
        self.types[id].parent = parent;
        self.types[id].when = when;
        self.set_fields(id, fields);
    }

    /// Gives a type its written fields, and the implicit ones after them.
    pub(super) fn set_fields(&mut self, id: TypeId, mut fields: Vec<Field>) {
        if !fields.iter().any(|field| field.name == "source") {
            fields.push(Field::new("source", Type::String, Origin::InputName));
        }
        // No rule can spell an empty name.
        fields.push(Field::new("", Type::Time, Origin::EventTime));
        self.types[id].fields = fields;
    }

    /// Those that are `is_special` have a type that is allowed only here, and are read as text.
    pub(super) fn add_fields(
        &mut self,
        written: &[ast::Field],
        fields: &mut Vec<Field>,
        is_special: &dyn Fn(&ast::Field) -> bool,
    ) {
        let inherited = fields.len();
        let mut places: HashMap<_, _> = fields.iter().map(|field| field.name.clone()).zip(0..).collect();
        for field in written {
            let mut members = Vec::new();
            let ty = match &field.members {
                Some(written) => self.object_type(written, field.type_name.span, &mut members),
                None if is_special(field) => Type::String,
                None => self.named_type(&field.type_name),
            };
            let layout = field.layout.as_ref().map_or(TimeLayout::Detect, |layout| self.layout(layout, &ty));
            let (name, path) = (&field.name.value, &field.from.as_ref().unwrap_or(&field.name).value);
            if let Some(second) =
                field.joined.as_ref().filter(|_| field.is_list || !matches!(ty, Type::Time | Type::Any))
            {
                self.error(second.span, "only a time can be joined from two fields")
                    .help("declare the two apart, and join them in a rule");
            }
            match *places.entry(name.clone()).or_insert(fields.len()) {
                at if at < inherited => {
                    _ = self.error(field.name.span, format!("`{name}` is already inherited")).help("leave it out")
                }
                at if at < fields.len() => {
                    _ = self.error(field.name.span, format!("`{name}` is declared twice")).help("keep one of the two")
                }
                _ => fields.push(Field {
                    name: name.clone(),
                    ty: if field.is_list { Type::list(ty) } else { ty },
                    origin: match &field.joined {
                        Some(second) => Origin::joined(path, &second.value),
                        None if is_record(field) => Origin::Whole,
                        None if field.fallbacks.is_empty() => Origin::Record(path.clone()),
                        None => Origin::FirstOf(
                            [path].into_iter().chain(field.fallbacks.iter().map(|it| &it.value)).cloned().collect(),
                        ),
                    },
                    layout,
                    members,
                }),
            }
        }
    }

    fn object_type(&mut self, written: &[ast::Field], span: Span, members: &mut Vec<Field>) -> Type {
        if written.is_empty() {
            self.error(span, "these objects have no fields")
                .help("declare those that rules read: `[{ name: string }]`");
        }
        self.add_fields(written, members, &|_| false);
        Type::Object(members.iter().map(|member| (member.name.clone(), member.ty.clone())).collect())
    }

    fn named_type(&mut self, name: &Name) -> Type {
        let known = TYPES.map(|ty| ty.to_string());
        if let Some(at) = known.iter().position(|known| *known == name.value) {
            return TYPES[at].clone();
        }
        let alias = ALIASES.iter().find(|(_, aliases)| aliases.contains(&name.value.to_lowercase().as_str()));
        let diagnostic = self.error(name.span, format!("there is no type `{}`", name.value));
        match name.value.as_str() {
            "record" => diagnostic.help("only a plain field of an event can be the whole `record`"),
            "network" | "domain" => diagnostic.help("only a table's first column has this type"),
            typed => diagnostic.suggest(alias.map_or(typed, |(meant, _)| meant), known.iter().map(String::as_str)),
        };
        Type::Any
    }

    fn layout(&mut self, layout: &Name, ty: &Type) -> TimeLayout {
        let unit = parse_duration(&format!("1{}", layout.value)).filter(|_| layout.value.len() <= 2);
        match (ty, unit) {
            (Type::Time | Type::Duration, Some(unit)) => return TimeLayout::Unit(unit),
            (Type::Time, None) if layout.value.contains('%') => {
                let sample = jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(jiff::tz::TimeZone::UTC);
                match jiff::fmt::strtime::format(layout.value.as_bytes(), &sample) {
                    Ok(_) => return TimeLayout::Format(layout.value.clone()),
                    Err(error) => self
                        .error(
                            layout.span,
                            format!(
                                "this layout is not valid: {}",
                                error.to_string().rsplit(": ").next().unwrap_or("")
                            ),
                        )
                        .help("write it like \"%d.%m.%Y %H:%M\""),
                }
            }
            (Type::Time, None) => self
                .error(layout.span, format!("`{}` is not a unit or a layout", layout.value))
                .help("write s, ms, us or ns, or a layout such as \"%d.%m.%Y %H:%M\""),
            (Type::Duration, None) => self
                .error(layout.span, format!("`{}` is not a unit", layout.value))
                .help("the units are ns, us, ms, s, m, h and d"),
            (Type::Any, _) => return TimeLayout::Detect,
            _ => self.error(layout.span, "only a time or a duration has a unit or a layout").help("leave this out"),
        };
        TimeLayout::Detect
    }

    /// Checks a `when`, and lets its named groups feed `fields`.
    fn when(&mut self, id: TypeId, condition: &ast::Expr, fields: &mut Vec<Field>, inherited: usize) -> When {
        let mut record = RecordReads { declared: fields.clone(), inherited, ..RecordReads::default() };
        let holds = Typer::new(self, &mut RuleScope::default(), Site::When(&mut record)).condition(condition);
        for group in record.captures.iter().flat_map(|(_, regex)| regex.capture_names().flatten()) {
            let origin = Origin::Group(id, group.into());
            let read = fields[inherited..].iter_mut().flat_map(|field| match &mut field.origin {
                Origin::Joined(parts, _) => &mut parts[..],
                whole => std::slice::from_mut(whole),
            });
            read.filter(|read| **read == Origin::Record(group.into())).for_each(|read| *read = origin.clone());
            if fields.iter().any(|field| field.origin == origin) {
                continue;
            }
            match fields.iter().any(|field| field.name == group) {
                true => {
                    _ = self
                        .error(condition.span, format!("the group `{group}` is named like another field"))
                        .help("give the group another name")
                }
                false => fields.push(Field::new(group, Type::String, origin)),
            }
        }
        When { text: self.text(condition.span), reads: record.reads, condition: holds, captures: record.captures }
    }
}
