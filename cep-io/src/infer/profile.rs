//! From records to fields: the values under each path are judged as they pass, and the path is named at the end.

use std::borrow::Cow;
use std::collections::HashSet;

use cep_core::decode::{Raw, Spellings, is_blank, joined};
use cep_lang::plan::{Field, Origin, TimeLayout};
use cep_lang::{Text, Type};
use foldhash::HashMap;

use super::names::{can_be_spelled, field_names, shown, unique};
use super::times::{self, TimeCandidates, Times};
use super::types::{Judge, TypeCandidates};
use super::{Kind, field};

/// Objects that are keyed by ids would give a field for each.
pub const FIELDS: usize = 1000;

/// How deep lists of objects may lie in one another. Each costs two of the brackets that a rule file may nest.
const LISTS_IN_OBJECTS: usize = 8;

/// What some records, or the objects in some lists, have had under each path.
#[derive(Default)]
pub struct Profile {
    pub records: usize,
    /// In the order met, each with its column. Paths that fill each other's fields share one.
    paths: Vec<(Text, usize)>,
    column_of: HashMap<Text, usize>,
    column_of_group: HashMap<usize, usize>,
    columns: Vec<Column>,
    spellings: Spellings,
    /// The times that the judge's date and clock make together.
    joined: Option<TimeCandidates>,
    /// How many lists of objects lie around it.
    depth: usize,
    is_full: bool,
}

/// The values under one path. Those that are null to every type but `string` do not count.
struct Column {
    has_objects: bool,
    has_lists: bool,
    has_lists_in_lists: bool,
    has_junk: bool,
    /// The objects in its lists.
    members: Option<Box<Profile>>,
    /// The other values, in lists or not.
    types: TypeCandidates,
    times: TimeCandidates,
}

impl Column {
    fn add(&mut self, value: &Raw, is_item: bool, depth: usize, judge: &Judge) {
        match value {
            Raw::Missing => {}
            Raw::Undated => self.times.undated += 1,
            Raw::Text(text) if is_blank(text) => {}
            Raw::Float(number) if !number.is_finite() => {}
            Raw::Junk(_) | Raw::Object => self.has_junk = true,
            Raw::List(_) if is_item => self.has_lists_in_lists = true,
            Raw::List(items) => {
                self.has_lists = true;
                items.iter().for_each(|item| self.add(item, true, depth, judge));
            }
            Raw::Members(members) if is_item => {
                let objects =
                    self.members.get_or_insert_with(|| Profile { depth: depth + 1, ..Profile::default() }.into());
                objects.add_members(
                    &mut String::new(),
                    if depth < LISTS_IN_OBJECTS { members } else { &[] },
                    &[],
                    judge,
                );
            }
            Raw::Members(_) => self.has_objects = true,
            plain => {
                self.types.add(plain, judge);
                self.times.add(plain, judge);
            }
        }
    }
}

/// One field, before it has its name.
struct Found {
    field: Field,
    note: Option<String>,
    times: Option<Times>,
}

impl Found {
    fn into_field(self, name: Text, is_time: bool) -> Field {
        match self.times.filter(|_| is_time) {
            Some(times) => Field { name, ty: Type::Time, layout: times.layout, ..self.field },
            None => Field { name, ..self.field },
        }
    }
}

impl Profile {
    /// Makes paths known that may never have a value.
    pub fn name(&mut self, paths: &[String]) {
        paths.iter().filter(|path| !path.is_empty()).for_each(|path| _ = self.column(path));
    }

    /// Takes all of a record but the paths that are `left_out`.
    pub fn add_record(&mut self, record: &[(Cow<str>, Raw)], left_out: &[Text], judge: &Judge) {
        self.records += 1;
        self.add_members(&mut String::new(), record, left_out, judge);
        let part = |wanted: &Text| record.iter().find(|(name, _)| name == wanted).map(|(_, value)| value);
        if let Some([Some(date), Some(clock)]) = judge.date_and_clock.as_ref().map(|paths| paths.each_ref().map(part))
            && let time @ Raw::Text(_) = joined(date, clock)
        {
            self.joined.get_or_insert_with(|| TimeCandidates::new("ts")).add(&time, judge);
        }
    }

    fn add_members(&mut self, path: &mut String, members: &[(Cow<str>, Raw)], left_out: &[Text], judge: &Judge) {
        let parent = path.len();
        for (name, value) in members {
            path.truncate(parent);
            path.extend([if parent == 0 { "" } else { "." }, name]);
            if let Some(column) = left_out.iter().all(|it| it != path).then(|| self.column(path)).flatten() {
                self.columns[column].add(value, false, self.depth, judge);
            }
            if let Raw::Members(members) = value {
                self.add_members(path, members, left_out, judge);
            }
        }
    }

    fn column(&mut self, path: &str) -> Option<usize> {
        if let Some(&column) = self.column_of.get(path) {
            return Some(column);
        } else if self.paths.len() >= FIELDS {
            self.is_full = true;
            return None;
        }
        let column = *self.column_of_group.entry(self.spellings.group(path)).or_insert(self.columns.len());
        self.columns.extend((column == self.columns.len()).then(|| Column {
            has_objects: false,
            has_lists: false,
            has_lists_in_lists: false,
            has_junk: false,
            members: None,
            types: TypeCandidates::default(),
            times: TimeCandidates::new(path),
        }));
        self.paths.push((path.into(), column));
        self.column_of.insert(path.into(), column);
        Some(column)
    }

    pub fn kind(&self, judge: &Judge) -> Kind {
        let mut kind = Kind { records: self.records, is_too_wide: self.is_full, ..Kind::default() };
        let mut found = self.judge_all(judge, &mut kind.left_out);
        let mut names = field_names(found.iter().map(|one| one.field.name.as_str()));
        let plain = found.len();
        if let (Some([date, clock]), Some(times)) =
            (&judge.date_and_clock, self.joined.as_ref().and_then(TimeCandidates::best))
        {
            found.push(Found {
                field: Field { origin: Origin::joined(date, clock), ..field("", Type::Time) },
                note: None,
                times: Some(times),
            });
            names.push(unique("ts", &mut names.iter().map(Text::to_string).collect::<HashSet<_>>()).into());
        }
        let clock = times::choose(found.iter().map(|one| one.times.as_ref()), self.records);
        let mut named: Vec<_> = found.into_iter().zip(names).collect();
        named.truncate(plain.max(clock.map_or(0, |at| at + 1)));
        clock.inspect(|&at| named[..=at].rotate_right(1));
        for (at, (one, name)) in named.into_iter().enumerate() {
            let is_clock = at == 0 && clock.is_some();
            let times = one.times.as_ref().filter(|times| match judge.is_for_table {
                // A number stays one, unless both its name and its size say that it is a time.
                true => !times.is_guess && (is_clock || times.is_certain()),
                // Without a clock there can be no time at all, since the first would be taken for it.
                false => is_clock || clock.is_some() && times.is_certain(),
            });
            let note = times.map_or(one.note.clone(), |times| times.note(is_clock.then_some(self.records)));
            kind.notes.extend(note.map(|note| (name.clone(), note)));
            kind.disorder = times.filter(|_| is_clock).map_or(kind.disorder, |times| times.disorder);
            if let Some(Times { layout: TimeLayout::Format(own), rival: Some(TimeLayout::Format(rival)), .. }) = times {
                kind.rivals.push([&one.field.name, own, rival].map(Text::to_string));
            }
            let is_time = times.is_some();
            kind.fields.push(one.into_field(name, is_time));
        }
        kind
    }

    /// The fields of the objects in some lists.
    fn members(&self, judge: &Judge) -> Vec<Field> {
        let found = self.judge_all(judge, &mut Vec::new());
        let names = field_names(found.iter().map(|one| one.field.name.as_str()));
        let field = |(one, name): (Found, Text)| {
            let is_time = one.times.as_ref().is_some_and(Times::is_certain);
            one.into_field(name, is_time)
        };
        found.into_iter().zip(names).map(field).collect()
    }

    fn judge_all(&self, judge: &Judge, left_out: &mut Vec<String>) -> Vec<Found> {
        let mut found = Vec::new();
        for (path, column) in &self.paths {
            let Column { has_objects, has_lists, has_lists_in_lists, has_junk, members, types, times } =
                &self.columns[*column];
            let plain = |ty| Found { field: field(path, ty), note: None, times: None };
            let judged = match members {
                // Its members stand for it.
                _ if *has_objects && !has_lists && types.count == 0 => continue,
                _ if !can_be_spelled(path) && !judge.is_for_table => Err("whose name cannot be written"),
                _ if *has_junk && types.count == 0 => Err("which cannot be read"),
                _ if *has_lists_in_lists => Err("which has lists in lists"),
                Some(objects) if !has_objects && types.count == 0 => match objects.members(judge) {
                    members if members.is_empty() => Err("whose objects have nothing to read"),
                    members => {
                        let object = Type::Object(members.iter().map(|it| (it.name.clone(), it.ty.clone())).collect());
                        Ok(Found {
                            field: Field { members, ..field(path, Type::List(object.into())) },
                            ..plain(Type::Any)
                        })
                    }
                },
                _ if *has_objects || members.is_some() => Err("which mixes objects with other values"),
                _ if types.count == 0 && !has_lists && judge.is_for_table && self.depth == 0 => Ok(plain(Type::Any)),
                _ => Ok(match types.narrowest(judge) {
                    (ty, note) if *has_lists => Found { note, ..plain(Type::List(ty.into())) },
                    (ty, note) => Found { note: note.or(times.complaint.clone()), times: times.best(), ..plain(ty) },
                }),
            };
            match judged {
                Ok(one) => found.push(one),
                // A table has it as JSON text.
                Err(_) if judge.is_for_table && *has_lists => found.push(plain(Type::List(Type::String.into()))),
                Err(_) if judge.is_for_table => found.push(plain(Type::String)),
                Err(why) => left_out.push(format!("{}, {why}", shown(path))),
            }
        }
        left_out.extend(self.is_full.then(|| format!("whatever follows the first {FIELDS} names")));
        found
    }
}
