//! The event types of the log sources that rules use, each with the fields that its rules read.

use indexmap::{IndexMap, IndexSet};

use crate::pipeline::Processing;
use crate::sources::{self, Source};
use crate::spelling::{capitalised, identifier, path, unique};

/// Stands in for the log sources that are not known.
const OTHER: &str = "Other";
/// What may follow a field in an expression of `sources.yml`.
const SIGNS: [char; 4] = [' ', '(', ')', ','];

/// What a test is about.
pub struct Subject {
    pub whole: String,
    pub is_list: bool,
    pub is_number: bool,
}

impl Subject {
    pub fn record() -> Subject {
        Subject { whole: "record".into(), is_list: false, is_number: false }
    }

    pub fn number(whole: String) -> Subject {
        Subject { whole, is_list: false, is_number: true }
    }

    pub fn single(&self) -> String {
        format!("{}{}", self.whole, if self.is_list { "[0]" } else { "" })
    }

    pub fn for_some_item(&self, test: impl Fn(&str) -> String) -> String {
        if self.is_list { format!("any(it in {}, {})", self.whole, test("it")) } else { test(&self.whole) }
    }
}

pub struct Declaration {
    pub name: String,
    head: String,
    lineage: Vec<&'static Source>,
    /// What a pipeline says of `ts` and `host`.
    moved: IndexMap<&'static str, Vec<String>>,
    /// By Sigma's name and whether it is read as a time, our own.
    fields: IndexMap<(String, bool), String>,
}

#[derive(Default)]
pub struct Types(IndexMap<String, Declaration>);

impl Types {
    /// That of a rule's log source.
    pub fn of(&mut self, processing: &Processing) -> &mut Declaration {
        let (source, known) = (&processing.source, sources::find(&processing.source));
        let lineage = sources::lineage(known.unwrap_or(OTHER));
        let parts = [&source.product, &source.category, &source.service].into_iter().flatten();
        let words = Vec::from_iter(IndexSet::<_>::from_iter(parts.map(String::as_str)));
        let name = known.map_or_else(
            || unique(capitalised(&words.join(" ")), |it| sources::SOURCES.contains_key(it)),
            String::from,
        );
        let moved =
            || IndexMap::from_iter(["ts", "host"].into_iter().filter_map(|it| Some((it, processing.mapped(it)?))));
        for (at, &(own, source)) in lineage.iter().enumerate().rev() {
            let name = if at == 0 { name.as_str() } else { own };
            self.0.entry(name.into()).or_insert_with(|| {
                let extends = source.extends.as_ref().map(|parent| format!(" extends {parent}")).unwrap_or_default();
                // The conditions that the pipeline adds tell its records from others.
                let when = source.when.as_deref().or(processing.knows_source.then_some("true"));
                let when = when.map(|when| format!(" when {when}")).unwrap_or_default();
                let lineage = lineage[at..].iter().map(|(_, source)| *source).collect();
                Declaration {
                    name: name.into(),
                    head: format!("event {name}{extends}{when}"),
                    lineage,
                    moved: moved(),
                    fields: IndexMap::new(),
                }
            });
        }
        &mut self.0[&name]
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub fn spelled(&self) -> String {
        Vec::from_iter(self.0.values().map(Declaration::spelled)).join("\n")
    }
}

impl Declaration {
    fn always(&self) -> impl Iterator<Item = &String> {
        self.lineage.iter().flat_map(|source| &source.always)
    }

    pub fn has_host(&self) -> bool {
        self.always().any(|name| name == "host")
    }

    fn declare(&mut self, name: &str, is_time: bool) -> String {
        // Our `ts` and `host` are not the fields that a record may have under these names.
        if !is_time && !["ts", "host"].contains(&name) && self.always().any(|known| known == name) {
            return name.into();
        } else if let Some(known) = self.fields.get(&(name.into(), is_time)) {
            return known.clone();
        }
        let is_taken = |own: &str| {
            ["record", "source", "e", "it"].contains(&own)
                || self.always().chain(self.fields.values()).any(|it| it == own)
        };
        let own = unique(identifier(name) + if is_time { "_time" } else { "" }, is_taken);
        self.fields.entry((name.into(), is_time)).or_insert(own).clone()
    }

    pub fn renamed(&self, name: &str) -> Option<String> {
        self.lineage[0].renamed.get(name).cloned()
    }

    pub fn field(&mut self, name: &str) -> Subject {
        self.read(name, "")
    }

    /// One value of a field, outside the step `e`.
    pub fn value_in_step(&mut self, name: &str) -> String {
        self.read(name, "e.").single()
    }

    fn read(&mut self, name: &str, step: &str) -> Subject {
        let mut whole = format!("{step}{}", self.declare(name, false));
        if let Some(otherwise) = self.lineage.iter().find_map(|source| source.otherwise.get(name)) {
            let mut word = |word: &str| match word.trim_end_matches(SIGNS) {
                name if self.lineage.iter().any(|source| source.ours.contains_key(name)) => {
                    format!("{step}{}{}", self.declare(name, false), &word[name.len()..])
                }
                _ => word.into(),
            };
            whole =
                format!("coalesce({whole}, {})", otherwise.split_inclusive(SIGNS).map(&mut word).collect::<String>());
        }
        Subject { whole, is_list: self.is_list(name), is_number: false }
    }

    pub fn time(&mut self, name: &str) -> String {
        self.declare(name, true)
    }

    fn is_list(&self, name: &str) -> bool {
        let lists = self.lineage.iter().find_map(|source| source.lists.as_ref());
        lists.map_or_else(
            || self.always().all(|it| it != name) || name == "host",
            |lists| lists.iter().any(|it| it == name),
        )
    }

    pub fn may_lack(&self, name: &str) -> bool {
        let is_among = |fields: &[String]| fields.iter().chain(self.always()).any(|it| it == name);
        self.lineage[0].complete.as_ref().is_some_and(|(_, fields)| !is_among(fields))
    }

    /// What holds of the records that have all its fields, unless all do.
    pub fn is_complete(&self) -> Option<&'static str> {
        self.lineage[0].complete.as_ref().map(|(condition, _)| condition.as_str())
    }

    fn line(&self, own: &str, ty: &str, name: &str) -> String {
        let mut paths = self.moved.get(own).cloned().unwrap_or_default();
        match self.lineage.iter().find_map(|source| source.ours.get(own)) {
            Some(ours) => paths.extend(ours.clone()),
            None => {
                let prefixes = self.lineage.iter().flat_map(|source| &source.prefixes).map(String::as_str);
                paths.extend([""].into_iter().chain(prefixes).map(|prefix| format!("{prefix}{name}")));
                paths.extend(self.lineage.iter().filter_map(|source| source.paths.get(name)).flatten().cloned());
            }
        }
        match Vec::from_iter(IndexSet::<_>::from_iter(paths.iter().map(|it| path(it)))).join(" or ") {
            paths if paths == own => format!("  {own}: {ty}\n"),
            paths => format!("  {own}: {ty} = {paths}\n"),
        }
    }

    fn spelled(&self) -> String {
        let always = self.lineage[0]
            .always
            .iter()
            .map(|name| self.line(name, if name == "ts" { "time" } else { "string" }, name));
        let record = (self.lineage.len() == 1).then(|| "  record: record\n".into());
        let read = self.fields.iter().map(|((name, is_time), own)| match (is_time, self.is_list(name)) {
            (true, _) => self.line(own, "time", name),
            (_, true) => self.line(own, "[string]", name),
            _ => self.line(own, "string", name),
        });
        format!("{} {{\n{}}}\n", self.head, always.chain(record).chain(read).collect::<String>())
    }
}
