//! Text to a syntax tree. A declaration that does not parse is reported and skipped.

pub(crate) mod ast;
mod declaration;
mod expected;
mod expression;
mod habits;
mod implied;
mod naming;
mod pattern;
pub(crate) mod tokens;
mod tree;

use std::collections::HashMap;
use std::sync::LazyLock;

use cep_grammar::{Grammar, Rule};
use pest::Parser;
use regex::Regex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::diagnostic::{Diagnostics, Span};
use crate::{SourceFile, Text, limits};
use naming::Constants;
pub(crate) use tokens::one_line;
use tokens::tokens;
use tree::{Builder, Pair};

/// A line that begins a declaration.
static DECLARATION: LazyLock<Regex> = LazyLock::new(|| {
    let start = r#"(?m)^[ \t]*(?:(?:event|(?:hidden[ \t]+)?rule|table|const)[ \t]+[^\s{:=(]|test[ \t]+["'])"#;
    Regex::new(start).expect("the pattern is constant")
});

pub(crate) fn parse(files: &[SourceFile], diagnostics: &mut Diagnostics) -> ast::Program {
    let (mut program, mut declarations) = (ast::Program::default(), Vec::new());
    for (file, SourceFile { text, .. }) in files.iter().enumerate() {
        parse_file(file, text, &mut program, &mut declarations, diagnostics);
    }
    // A constant can be used anywhere, so all of them are read first.
    let (mut constants, mut spellings) = (Constants::new(), HashMap::new());
    for (file, offset, pair) in declarations.extract_if(.., |(.., pair)| pair.as_rule() == Rule::const_) {
        let spelled = spelling(&pair, &spellings);
        spellings.extend([spelled]);
        let (name, value) = Builder::new(file, offset, &constants, diagnostics).constant_declaration(pair);
        constants.insert(name.value.clone(), value.clone());
        program.constants.push((name, value));
    }
    for name in program.broken.iter().filter(|name| naming::is_capitalised(name)) {
        constants.entry(name.clone()).or_default();
    }
    for (file, offset, pair) in declarations {
        let spelling = (pair.as_rule() == Rule::rule).then(|| spelling(&pair, &spellings));
        program.spellings.extend(spelling);
        Builder::new(file, offset, &constants, diagnostics).declaration(pair, &mut program);
    }
    implied::add_rules(&mut program);
    program
}

/// Where the first bracket that is nested too deeply stands, or else the end of the text.
pub fn shallow_end(text: &str, from: usize) -> usize {
    let mut depth = 0_usize;
    let found = tokens(&text[from..]).find(|token| {
        match token.as_str() {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > limits::NESTING
    });
    found.map_or(text.len(), |token| from + token.start())
}

/// Adds each declaration to `declarations`, with its file and the offset that its spans count from.
fn parse_file<'t>(
    file: usize,
    text: &'t str,
    program: &mut ast::Program,
    declarations: &mut Vec<(usize, usize, Pair<'t>)>,
    diagnostics: &mut Diagnostics,
) {
    // The parser recurses at each bracket, so it is never shown one that is too deep.
    let (mut offset, mut end) = (0, shallow_end(text, 0));
    loop {
        let rest = &text[offset..];
        let error = match Grammar::parse(Rule::next, &text[offset..end]).map(|mut pairs| pairs.next()) {
            Ok(Some(pair)) if pair.as_rule() != Rule::EOI => {
                program.fingerprint = fingerprint(&pair, program.fingerprint);
                let next = offset + pair.as_span().end();
                declarations.push((file, std::mem::replace(&mut offset, next), pair));
                continue;
            }
            Ok(_) if end == text.len() => return,
            Ok(_) => None,
            Err(error) => Some(error).filter(|error| end == text.len() || offset + expected::place(error) < end),
        };
        match error {
            Some(error) => Builder::new(file, offset, &Constants::new(), diagnostics).syntax_error(rest, &error),
            // Brackets that earlier declarations left open don't count against this one.
            None if std::mem::replace(&mut end, shallow_end(text, offset)) < end => continue,
            None => {
                let message = format!("brackets are nested more than {} deep", limits::NESTING);
                diagnostics.error(Span { file, start: end, end: end + 1 }, message).help("leave some of them out");
            }
        }
        let start = tokens(rest).next().map_or(rest.len(), |token| token.end());
        program.broken.extend(declared_name(rest));
        let Some(next) = DECLARATION.find_at(rest, start) else { return };
        offset += next.start();
        if offset > end {
            end = shallow_end(text, offset);
        }
    }
}

fn declared_name(declaration: &str) -> Option<Text> {
    let mut words = tokens(declaration).map(|token| token.as_str()).skip_while(|word| *word == "hidden");
    words.nth(1).map(|name| name.trim_matches('`').into())
}

/// A declaration's name, and a hash of it with the `constants` that it names.
fn spelling(declaration: &Pair, constants: &HashMap<Text, u64>) -> (Text, u64) {
    let words = || tokens(declaration.as_str()).map(|token| token.as_str().trim_matches('`'));
    let named = words()
        .filter_map(|word| constants.get(word))
        .fold(0, |hash, more| xxh3_64_with_seed(&more.to_le_bytes(), hash));
    (declared_name(declaration.as_str()).unwrap_or_default(), fingerprint(declaration, named))
}

/// Adds a declaration to a hash.
fn fingerprint(declaration: &Pair, earlier: u64) -> u64 {
    if declaration.as_rule() == Rule::test {
        return earlier;
    }
    let words = tokens(declaration.as_str()).map(|token| token.as_str()).filter(|&token| token != ",");
    let hash = words.fold(earlier, |hash, word| xxh3_64_with_seed(word.as_bytes(), hash));
    // Most commas are optional. Those that matter, as in `{3,}`, show in the shape of the tree.
    let shape = declaration.clone().into_inner().flatten().map(|node| node.into_inner().len() as u64);
    shape.fold(hash, |hash, children| xxh3_64_with_seed(&children.to_le_bytes(), hash))
}
