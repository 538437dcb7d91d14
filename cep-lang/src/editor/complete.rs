//! What could be typed at the cursor.

use std::collections::HashSet;

use super::lexemes::{Lexeme, Shape, lexemes};
use super::outline::Slot;
use super::symbols::{Symbol, SymbolKind, Symbols};
use super::vocabulary::RESERVED;
use crate::SourceFile;

/// A word that fits at the cursor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The text to insert, in backticks where it needs them.
    pub label: String,
    /// What it stands for.
    pub kind: SymbolKind,
    /// A field's type, a function's parameters or a constant's value. It may be empty.
    pub detail: String,
}

/// Where the word at `offset` in `files[file]` begins, and what fits there and begins with what is
/// typed of it, in any case. Names come first, then functions, then keywords.
pub fn complete(files: &[SourceFile], file: usize, offset: usize) -> (usize, Vec<Completion>) {
    let Some(word) = files.get(file).and_then(|file| word_at(&file.text, offset)) else { return (offset, Vec::new()) };
    let typed = &word.text[..offset - word.start];
    let (path, begun) = typed.split_at(last_segment(typed));
    let (path, wanted) = (path.replace('`', ""), begun.replace('`', "").to_lowercase());

    let symbols = Symbols::new(files, file, Some(word));
    let offered = |slot: &Slot| match slot {
        Slot::New(_) | Slot::Part(_) => Vec::new(),
        Slot::Value(..) => [symbols.fitting(slot), symbols.fitting(&Slot::Function)].concat(),
        _ => symbols.fitting(slot),
    };
    let fitting = symbols.outline().expected.iter().flat_map(offered);
    let mut fitting: Vec<_> = fitting.filter_map(|symbol| symbol.below(&path)).collect();
    fitting.sort_by_key(|symbol| symbol.kind == SymbolKind::Keyword);

    // `login.ip` is offered once `login.` is typed.
    let names: HashSet<_> = fitting.iter().map(|symbol| symbol.name.as_str()).collect();
    let is_member = |name: &str| name.match_indices('.').any(|(at, _)| names.contains(&name[..at]));
    let mut seen = HashSet::new();
    let completions = (fitting.iter())
        .filter(|symbol| symbol.name.to_lowercase().starts_with(&wanted) && !is_member(&symbol.name))
        .filter(|symbol| seen.insert((&symbol.name, symbol.kind == SymbolKind::Function)))
        .map(|symbol| Completion { label: spelled(symbol, &path), kind: symbol.kind, detail: symbol.detail.clone() });
    (offset - begun.len(), completions.collect())
}

/// The word that `offset` touches, or an empty one there. None can begin in a literal or a comment.
fn word_at(text: &str, offset: usize) -> Option<Lexeme<'_>> {
    let empty = Lexeme { shape: Shape::Word, text: text.get(offset..offset)?, start: offset };
    let mut touching = lexemes(text).skip_while(|it| it.end() < offset).take_while(|it| it.start <= offset);
    match touching.find(|lexeme| lexeme.shape != Shape::Sign || lexeme.start < offset && offset < lexeme.end()) {
        Some(word) if word.shape == Shape::Word => Some(word),
        Some(literal) if literal.start < offset => None,
        _ => Some(empty),
    }
}

/// Where the last part of a path begins. A dot in backticks does not part it.
fn last_segment(path: &str) -> usize {
    let (mut start, mut is_quoted) = (0, false);
    for (at, character) in path.char_indices() {
        is_quoted ^= character == '`';
        if character == '.' && !is_quoted {
            start = at + 1;
        }
    }
    start
}

/// A symbol's name as it must be written after `path`.
fn spelled(symbol: &Symbol, path: &str) -> String {
    if matches!(symbol.kind, SymbolKind::Keyword | SymbolKind::Mode | SymbolKind::Function) {
        return symbol.name.clone();
    }
    let segment = |(at, segment): (usize, &str)| {
        let is_word = !segment.is_empty() && segment.chars().all(|it| it.is_alphanumeric() || it == '_');
        let can_lead = !segment.starts_with(|it: char| it.is_ascii_digit()) && !RESERVED.contains(&segment);
        if is_word && (can_lead || at > 0 || !path.is_empty()) { segment.into() } else { format!("`{segment}`") }
    };
    symbol.name.split('.').enumerate().map(segment).collect::<Vec<String>>().join(".")
}
