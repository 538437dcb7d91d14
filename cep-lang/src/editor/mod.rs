//! What an editor or a prompt asks about text that is still being typed.
//!
//! Such text seldom parses, so these answers come from a reader of their own that refuses nothing.
//! `lexemes` cuts the text, `reader` works out what may stand at each word, and `symbols` lists the
//! names that fit there. Offsets count the bytes of the text as given, whatever its line breaks.

mod companions;
mod complete;
mod describe;
mod highlight;
mod lexemes;
mod library;
mod outline;
mod reader;
mod symbols;
mod vocabulary;

pub use crate::diagnostic::{Problem, Severity};
pub use companions::{Companions, companions};
pub use complete::{Completion, complete};
pub use describe::{Description, describe};
pub use highlight::{TokenKind, highlight};
pub use lexemes::is_unfinished;
pub use library::{Library, Selection};
pub use symbols::SymbolKind;

use crate::{SourceFile, TableLoader, Warnings};

/// The mistakes that [`compile`](crate::compile) finds or, if there are none, its warnings.
pub fn diagnose(files: &[SourceFile], load_table: &mut TableLoader) -> Vec<Problem> {
    match crate::compile(&with_line_feeds(files), load_table) {
        Ok(plan) => plan.warnings.map(Warnings::into_problems).unwrap_or_default(),
        Err(mistakes) => mistakes.into_problems(),
    }
}

/// Where each declaration of a text stands, with its name unless it is a test.
pub fn declarations(text: &str) -> Vec<(Option<String>, std::ops::Range<usize>)> {
    let outline = reader::read(text, None);
    let named = outline.declarations.into_iter().map(|it| (Some(it.item.name), it.item.range));
    let mut all: Vec<_> = named.chain(outline.tests.into_iter().map(|range| (None, range))).collect();
    all.sort_by_key(|(_, range)| range.start);
    all
}

/// The files with one kind of line break, and every byte where it was.
fn with_line_feeds(files: &[SourceFile]) -> Vec<SourceFile> {
    let unify = |text: &str| text.replace("\r\n", " \n").replace('\r', "\n");
    files.iter().map(|file| SourceFile { name: file.name.clone(), text: unify(&file.text) }).collect()
}
