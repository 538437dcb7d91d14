//! Picking from many declarations the few that some more text needs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::lexemes::{Shape, lexemes};
use super::{SymbolKind, reader};
use crate::SourceFile;

/// The declarations of some files.
pub struct Library {
    files: Vec<SourceFile>,
    by_name: BTreeMap<String, Declared>,
}

struct Declared {
    kind: SymbolKind,
    file: usize,
    range: Range<usize>,
}

/// What some text needs of a [`Library`].
pub struct Selection {
    /// The library's files with only those declarations, each on its line, and then the text.
    pub files: Vec<SourceFile>,
    /// All declarations of event types, and those that they rest on.
    pub schema: String,
    /// Likewise those that are wanted, or that the text has.
    pub rules: String,
    /// The names that the text declares, each with its kind.
    pub own: Vec<(String, SymbolKind)>,
}

fn declared(file: usize, text: &str) -> impl Iterator<Item = (String, Declared)> {
    let all = reader::read(text, None).declarations.into_iter().map(|it| it.item);
    all.map(move |item| (item.name, Declared { kind: item.kind, file, range: item.range }))
}

impl Library {
    /// Of files that compile.
    pub fn new(files: Vec<SourceFile>) -> Library {
        let by_name = files.iter().enumerate().flat_map(|(at, file)| declared(at, &file.text)).collect();
        Library { files, by_name }
    }

    /// Those of its event types and its rules.
    pub fn step_names(&self) -> impl Iterator<Item = &str> {
        let steps = self.by_name.iter().filter(|(_, it)| matches!(it.kind, SymbolKind::Event | SymbolKind::Rule));
        steps.map(|(name, _)| &**name)
    }

    /// What has this name.
    pub fn kind(&self, name: &str) -> Option<SymbolKind> {
        self.by_name.get(name).map(|it| it.kind)
    }

    /// The name of the file that declares a name, the line there, and the text with the comments right above it.
    pub fn declaration(&self, name: &str) -> Option<(&str, usize, &str)> {
        let Declared { file, range, .. } = self.by_name.get(name)?;
        let SourceFile { name, text } = &self.files[*file];
        let above = text[..range.start].split_inclusive('\n').rev().take_while(|line| line.starts_with('#'));
        let start = range.start - above.map(str::len).sum::<usize>();
        Some((name, 1 + text[..range.start].matches('\n').count(), &text[start..range.end]))
    }

    /// Every event type, since all bear on which type a record has; the `wanted` names; and whatever those or the
    /// `text` mention. Its own declarations take the place of any of their names.
    pub fn select(&self, text: SourceFile, wanted: &[&str]) -> Selection {
        let own = Vec::from_iter(declared(self.files.len(), &text.text));
        let all = BTreeMap::from_iter(self.by_name.iter().chain(own.iter().map(|(name, it)| (name, it))));
        let text_of = |it: &Declared| &self.files.get(it.file).unwrap_or(&text).text[it.range.clone()];
        let of_kind = |kind| all.iter().filter(move |(_, it)| it.kind == kind).map(|(name, _)| (*name).clone());
        let with_mentioned = |mut names: Vec<String>| {
            let mut taken = BTreeSet::new();
            while let Some(name) = names.pop() {
                let Some(found) = all.get(&name).filter(|_| taken.insert(name)) else { continue };
                let words = Vec::from_iter(lexemes(text_of(found)).filter(|it| it.shape == Shape::Word));
                if words.array_windows().any(|[one, next]| (one.text, next.text) == ("any", "rule")) {
                    names.extend(of_kind(SymbolKind::Rule).filter(|name| !taken.contains(name)));
                }
                for word in words.iter().map(|it| it.name()) {
                    names.extend(word.split('.').chain([&*word]).map(String::from));
                }
            }
            taken
        };
        let for_types = with_mentioned(of_kind(SymbolKind::Event).collect());
        let for_rules = own.iter().map(|(name, _)| &**name).chain(wanted.iter().copied());
        let for_rules = with_mentioned(for_rules.map(String::from).collect());
        let in_order = |names: &BTreeSet<String>| {
            let mut named = Vec::from_iter(names.iter().map(|name| all[name]));
            named.sort_by_key(|it| (it.file, it.range.start));
            named
        };
        let [schema, rules] = [&for_types, &for_rules].map(|names| in_order(names).into_iter().map(text_of).collect());
        let needed = in_order(&(&for_types | &for_rules));
        let mut files = Vec::new();
        for of_file in needed.chunk_by(|one, other| one.file == other.file) {
            let Some(SourceFile { name, text: whole }) = self.files.get(of_file[0].file) else { break };
            let (mut kept, mut at) = (String::new(), 0);
            for Declared { range, .. } in of_file {
                kept.extend(whole[at..range.start].matches('\n').chain([" ", &whole[range.clone()]]));
                at = range.end;
            }
            files.push(SourceFile { name: name.clone(), text: kept });
        }
        files.push(text);
        Selection { files, schema, rules, own: own.into_iter().map(|(name, it)| (name, it.kind)).collect() }
    }
}
