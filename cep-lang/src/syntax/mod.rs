//! Text to a syntax tree. A declaration that does not parse is reported and skipped.

pub(crate) mod ast;
mod declaration;
mod expected;
mod expression;
mod pattern;
mod tree;

use std::sync::LazyLock;

use cep_grammar::{Grammar, Rule};
use pest::Parser;
use regex::Regex;

use crate::diagnostic::{Diagnostics, Span};
use crate::{SourceFile, limits};
use tree::Builder;

/// Just enough of a lexer to tell brackets and words from comments and the insides of literals.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let token =
        r#"#.*|"(?:\\(?s:.)|[^"\\\n])*"|'[^'\n]*'|`[^`\n]*`|~(?:\s|#.*)*/(?:\\(?s:.)|[^/\\\n])*/|[0-9A-Za-z_]+|\S"#;
    Regex::new(token).expect("the pattern is constant")
});

/// A line that begins a declaration.
static DECLARATION: LazyLock<Regex> = LazyLock::new(|| {
    let start = r#"(?m)^[ \t]*(?:(?:event|rule|table)[ \t]+[^\s{:=(]|test[ \t]+["'])"#;
    Regex::new(start).expect("the pattern is constant")
});

fn tokens(text: &str) -> impl Iterator<Item = regex::Match<'_>> {
    TOKEN.find_iter(text).filter(|token| !token.as_str().starts_with('#'))
}

/// Source text on one line and without comments, as `cep explain` shows it.
pub(crate) fn one_line(text: &str) -> String {
    let (mut line, mut end) = (String::new(), 0);
    for token in tokens(text) {
        if token.start() > end {
            line.push(' ');
        }
        line.push_str(token.as_str());
        end = token.end();
    }
    line
}

pub(crate) fn parse(files: &[SourceFile], diagnostics: &mut Diagnostics) -> ast::Program {
    let mut program = ast::Program::default();
    for (file, SourceFile { text, .. }) in files.iter().enumerate() {
        match too_deep(text) {
            Some(start) => {
                let message = format!("brackets are nested more than {} deep", limits::NESTING);
                diagnostics.error(Span { file, start, end: start + 1 }, message);
            }
            None => parse_file(file, text, &mut program, diagnostics),
        }
    }
    program
}

/// The parser recurses at each bracket, so depth is measured before it runs.
fn too_deep(text: &str) -> Option<usize> {
    let mut depth = 0_usize;
    let found = tokens(text).find(|token| {
        match token.as_str() {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > limits::NESTING
    });
    found.map(|token| token.start())
}

fn parse_file(file: usize, text: &str, program: &mut ast::Program, diagnostics: &mut Diagnostics) {
    let mut offset = 0;
    loop {
        let mut builder = Builder::new(file, offset, diagnostics);
        match Grammar::parse(Rule::next, &text[offset..]).map(|mut pairs| pairs.next()) {
            Ok(Some(pair)) if pair.as_rule() != Rule::EOI => {
                offset += pair.as_span().end();
                if pair.as_rule() != Rule::test {
                    for token in tokens(pair.as_str()).filter(|token| token.as_str() != ",") {
                        program.fingerprint =
                            xxhash_rust::xxh3::xxh3_64_with_seed(token.as_str().as_bytes(), program.fingerprint);
                    }
                }
                builder.declaration(pair, program);
            }
            Ok(_) => return,
            Err(error) => {
                let rest = &text[offset..];
                builder.syntax_error(rest, &error);
                let start = tokens(rest).next().map_or(0, |token| token.end());
                let name = tokens(rest).nth(1);
                program.broken.extend(name.map(|name| name.as_str().trim_matches('`').into()));
                match DECLARATION.find_at(rest, start) {
                    Some(next) => offset += next.start(),
                    None => return,
                }
            }
        }
    }
}
