//! A shape as `event` declarations.

use std::collections::HashSet;

use cep_core::decode::{Spellings, name_in_record};
use cep_lang::plan::{Field, TimeLayout};
use cep_lang::{SourceFile, Text, Type, Value, visible};

use super::messages::Template;
use super::names::{can_be_spelled, is_plain, spelled, type_name, unique};
use super::{Kind, Shape, field, kinds};

impl Shape {
    /// Declares `name` for an input that is bound to it, as in `Order=orders.csv`.
    pub fn bound_declarations(&self, name: &str) -> String {
        self.one_type(name, "")
    }

    /// One type for all the records, with a subtype for each template.
    fn one_type(&self, name: &str, when: &str) -> String {
        let when = self.time_regex.as_ref().map_or(when.into(), |regex| format!(" when message ~ /{regex}/"));
        let (mut taken, name) = (HashSet::from([name.to_owned()]), spelled(name));
        let mut written = declaration(&format!("{name}{when}"), &self.all, &self.all.fields);
        for Template { name: own, regex, fields } in &self.templates {
            // A group is a string unless it is declared.
            let typed = fields.iter().filter(|field| field.ty != Type::String);
            let typed: Vec<_> = typed.map(|field| format!("{}: {}", field.name, field.ty)).collect();
            let (own, typed) = (unique(own, &mut taken), typed.join(", "));
            written += &format!("\nevent {own} extends {name} when message ~ /{regex}/ {{ {typed} }}\n");
        }
        formatted(written)
    }

    /// Declares types that take the records of an unbound input: one for each kind, and `name` for all.
    pub fn declarations(&self, name: &str) -> String {
        let [(_, first), others @ ..] = &self.kinds[..] else {
            return self.one_type(name, if self.has_types { " when true" } else { "" });
        };
        let is_by_type = self.sorted_by == [kinds::TYPE];
        let is_its_own_name = |value: &str| is_by_type && is_plain(value) && type_name(value) == value;
        let values = self.kinds.iter().map(|(values, _)| values[0].to_string());
        let mut taken: HashSet<_> = values.clone().filter(|value| is_its_own_name(value)).collect();
        let mark = |path: &Text| {
            let own = self.all.fields.iter().find(|field| !is_by_type && name_in_record(field) == path);
            field(path, own.filter(|own| own.ty == Type::Int).map_or(Type::String, |_| Type::Int))
        };
        let marks: Vec<_> = self.sorted_by.iter().map(mark).collect();
        // The first type of a record gives its time, so a parent must have that of all its subtypes.
        let time = |kind: &'_ Kind| kind.fields.first().filter(|field| field.ty == Type::Time).cloned();
        let has_parent = !others.is_empty() && others.iter().all(|(_, other)| time(other) == time(first));
        let is_common = |field: &&Field| has_parent && others.iter().all(|(_, other)| other.fields.contains(field));
        let mut common: Vec<_> = first.fields.iter().filter(is_common).cloned().collect();
        let (mut written, mut extends) = (Vec::new(), String::new());
        if has_parent {
            let name = spelled(&unique(name, &mut taken));
            let is_plainly_typed = values.clone().all(|value| is_its_own_name(&value));
            let when = marks
                .last()
                .filter(|_| !is_plainly_typed)
                .map(|mark| format!(" when {} is not null", spelled(&mark.name)));
            let (when, at) = (when.unwrap_or_default(), usize::from(time(first).is_some()));
            common.splice(at..at, marks.iter().cloned());
            let shared = Kind { notes: self.all.notes.clone(), ..Kind::default() };
            written.push(declaration(&format!("{name}{when}"), &shared, &common));
            extends = format!(" extends {name}");
        }
        for (values, kind) in &self.kinds {
            let test = |(mark, value): (&Field, &Text)| {
                let value =
                    if mark.ty == Type::Int { value.to_string() } else { literal(&Value::String(value.clone())) };
                format!("{} == {value}", spelled(&mark.name))
            };
            let head = match is_its_own_name(&values[0]) {
                true => format!("{}{extends}", values[0]),
                false => {
                    // `Sysmon1` for the event 1 of `Microsoft-Windows-Sysmon/Operational`.
                    let words = values.join(" ").replace("Microsoft-Windows-", "").replace("/Operational", "");
                    let when = marks.iter().zip(values).map(test).collect::<Vec<_>>().join(" and ");
                    format!("{}{extends} when {when}", unique(&type_name(&words), &mut taken))
                }
            };
            let is_own = |field: &&Field| common.iter().all(|inherited| inherited.name != field.name);
            written.push(declaration(&head, kind, &kind.fields.iter().filter(is_own).cloned().collect::<Vec<_>>()));
        }
        formatted(written.join("\n"))
    }
}

fn formatted(text: String) -> String {
    let file = SourceFile { name: String::new(), text };
    cep_lang::format(&file).unwrap_or(file.text)
}

fn declaration(head: &str, kind: &Kind, fields: &[Field]) -> String {
    format!("event {head} {}\n", block(kind, fields, ""))
}

fn block(kind: &Kind, fields: &[Field], indent: &str) -> String {
    let mut spellings = Spellings::default();
    let groups: Vec<_> = fields.iter().map(|field| spellings.group(name_in_record(field))).collect();
    let line = |(field, group): (&Field, &usize)| {
        let path = name_in_record(field);
        let finds_its_path = field.name == path
            || spellings.group(&field.name) == *group && groups.iter().filter(|other| *other == group).count() == 1;
        let from = field.origin.paths().into_iter().map(spelled).collect::<Vec<_>>().join(" + ");
        let from = if finds_its_path { String::new() } else { format!(" = {from}") };
        let note = kind.notes.get(&field.name).map_or(String::new(), |note| format!("  # {note}"));
        let ty = match &field.layout {
            TimeLayout::Format(layout) => format!("time({layout:?})"),
            _ if field.members.is_empty() => field.ty.to_string(),
            _ => format!("[{}]", block(&Kind::default(), &field.members, &format!("{indent}  "))),
        };
        format!("{indent}  {}: {ty}{from}{note}\n", spelled(&field.name))
    };
    let left_out = kind.left_out.iter().map(|what| format!("  # Left out: {what}\n"));
    match fields.iter().zip(&groups).map(line).chain(left_out).collect::<String>() {
        body if body.is_empty() => "{}".into(),
        body => format!("{{\n{body}{indent}}}"),
    }
}

/// A value as a constant in a rule file, with nothing in it that a terminal would obey.
pub fn literal(value: &Value) -> String {
    match value {
        Value::String(text) => {
            let escaped = |c: char| match c {
                '"' | '\\' | '\n' | '\r' | '\t' => c.escape_default().to_string(),
                _ if visible(c.encode_utf8(&mut [0; 4])).starts_with('\\') => format!("\\u{:04x}", u32::from(c)),
                _ => c.to_string(),
            };
            format!("\"{}\"", text.chars().map(escaped).collect::<String>())
        }
        Value::List(items) => format!("[{}]", items.iter().map(literal).collect::<Vec<_>>().join(", ")),
        Value::Object(members) if !members.is_empty() => {
            let members = members.iter().filter(|(name, _)| can_be_spelled(name));
            let members: Vec<_> =
                members.map(|(name, value)| format!("{}: {}", spelled(name), literal(value))).collect();
            format!("{{ {} }}", members.join(", "))
        }
        other => other.spelled(),
    }
}
