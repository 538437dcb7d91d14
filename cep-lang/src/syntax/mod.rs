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

struct Declaration<'t> {
    file: usize,
    /// Where its spans count from.
    offset: usize,
    pair: Pair<'t>,
    form: Form<'t>,
}

pub(crate) fn parse(files: &[SourceFile], diagnostics: &mut Diagnostics) -> ast::Program {
    let (mut program, mut declarations) = (ast::Program::default(), Vec::new());
    for (file, SourceFile { text, .. }) in files.iter().enumerate() {
        parse_file(file, text, &mut program, &mut declarations, diagnostics);
    }
    // A constant can be used anywhere, so all of them are read first.
    let (mut constants, mut spellings) = (Constants::new(), HashMap::new());
    let is_constant = |it: &mut Declaration| it.pair.as_rule() == Rule::const_;
    for Declaration { file, offset, pair, form } in declarations.extract_if(.., is_constant) {
        let spelled = form.spelling(&pair, &spellings);
        spellings.extend([spelled]);
        let (name, value) = Builder::new(file, offset, &constants, diagnostics).constant_declaration(pair);
        constants.insert(name.value.clone(), value.clone());
        program.constants.push((name, value));
    }
    for name in program.broken.iter().filter(|name| naming::is_capitalised(name)) {
        constants.entry(name.clone()).or_default();
    }
    for Declaration { file, offset, pair, form } in declarations {
        let spelling = (pair.as_rule() == Rule::rule).then(|| form.spelling(&pair, &spellings));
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

fn parse_file<'t>(
    file: usize,
    text: &'t str,
    program: &mut ast::Program,
    declarations: &mut Vec<Declaration<'t>>,
    diagnostics: &mut Diagnostics,
) {
    // The parser recurses at each bracket, so it is never shown one that is too deep.
    let (mut offset, mut end) = (0, shallow_end(text, 0));
    loop {
        let rest = &text[offset..];
        let error = match Grammar::parse(Rule::next, &text[offset..end]).map(|mut pairs| pairs.next()) {
            Ok(Some(pair)) if pair.as_rule() != Rule::EOI => {
                let (form, next) = (Form::of(&pair), offset + pair.as_span().end());
                program.fingerprint = form.fingerprint(program.fingerprint);
                declarations.push(Declaration { file, offset: std::mem::replace(&mut offset, next), pair, form });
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

/// A declaration without its layout. That of a test is empty.
#[derive(Default)]
struct Form<'t> {
    words: Vec<&'t str>,
    /// How many children each node has. Most commas are optional, and those that matter, as in `{3,}`, show here.
    shape: Vec<u32>,
}

impl<'t> Form<'t> {
    fn of(declaration: &Pair<'t>) -> Form<'t> {
        if declaration.as_rule() == Rule::test {
            return Form::default();
        }
        // The nodes that are open, each as its place in the shape.
        let (mut shape, mut open) = (Vec::<u32>::new(), Vec::<usize>::new());
        for token in declaration.clone().into_inner().tokens() {
            if let pest::Token::Start { .. } = token {
                open.last().inspect(|&&parent| shape[parent] += 1);
                open.push(shape.len());
                shape.push(0);
            } else {
                open.pop();
            }
        }
        let words = tokens(declaration.as_str()).map(|token| token.as_str()).filter(|&token| token != ",");
        Form { words: words.collect(), shape }
    }

    /// Its name, and a hash of it with the `constants` that it names.
    fn spelling(&self, declaration: &Pair, constants: &HashMap<Text, u64>) -> (Text, u64) {
        let named = self.words.iter().filter_map(|word| constants.get(word.trim_matches('`')));
        let named = named.fold(0, |hash, more| xxh3_64_with_seed(&more.to_le_bytes(), hash));
        (declared_name(declaration.as_str()).unwrap_or_default(), self.fingerprint(named))
    }

    /// Adds it to a hash.
    fn fingerprint(&self, earlier: u64) -> u64 {
        let hash = self.words.iter().fold(earlier, |hash, word| xxh3_64_with_seed(word.as_bytes(), hash));
        self.shape.iter().fold(hash, |hash, &children| xxh3_64_with_seed(&u64::from(children).to_le_bytes(), hash))
    }
}
