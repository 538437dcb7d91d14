//! pest's tree, with a leaf for every token and without the nodes that only wrap another.

use std::ops::Range;

use cep_grammar::{Grammar, Rule};
use pest::Parser;
use pest::iterators::Pair;

use crate::syntax::shallow_end;
use crate::syntax::tokens::{Token, tokens};

pub struct Node<'a> {
    /// Punctuation that the grammar spells out has none.
    pub rule: Option<Rule>,
    /// Empty unless this is a token.
    pub token: &'a str,
    pub start: usize,
    pub children: Vec<Node<'a>>,
}

impl Node<'_> {
    pub fn is(&self, rules: &[Rule]) -> bool {
        self.rule.is_some_and(|own| rules.contains(&own))
    }

    pub fn is_operator(&self) -> bool {
        self.is(&[Rule::arrow, Rule::and, Rule::or, Rule::adding, Rule::multiplying])
    }

    /// Whether its children are operands with operators between them.
    pub fn is_chain(&self) -> bool {
        self.children.iter().any(Node::is_operator)
    }
}

/// The declarations of a file, or else where the first one that does not parse begins.
pub fn declarations(text: &str) -> Result<Vec<Node<'_>>, usize> {
    // The parser recurses at each bracket, so it is not shown one that is too deep.
    let (mut declarations, mut offset, end) = (Vec::new(), 0, shallow_end(text, 0));
    loop {
        match first_declaration(&text[offset..end]) {
            Some(pair) if pair.as_rule() != Rule::EOI => {
                let mut declaration = node(pair.clone(), text, offset);
                drop_idle_commas(&mut declaration, &pair, offset);
                declarations.push(declaration);
                offset += pair.as_span().end();
            }
            Some(_) if end == text.len() => return Ok(declarations),
            _ => return Err(offset),
        }
    }
}

fn first_declaration(text: &str) -> Option<Pair<'_, Rule>> {
    Grammar::parse(Rule::next, text).ok()?.next()
}

/// `pair` was parsed from `text[offset..]`.
fn node<'a>(pair: Pair<Rule>, text: &'a str, offset: usize) -> Node<'a> {
    let place = |pair: &Pair<Rule>| offset + pair.as_span().start()..offset + pair.as_span().end();
    let (kind, whole, inner) = (pair.as_rule(), place(&pair), pair.into_inner());
    // A lone comma, as in `{3,}`, takes the blanks and comments after it along.
    if kind == Rule::path || inner.is_empty() && kind != Rule::up_to {
        return Node { rule: Some(kind), start: whole.start, token: &text[whole], children: Vec::new() };
    }
    let punctuation = |between: Range<usize>| {
        let start = between.start;
        let leaf = move |token: Token<'a>| Node {
            rule: None,
            token: token.as_str(),
            start: start + token.start(),
            children: Vec::new(),
        };
        tokens(&text[between]).map(leaf)
    };
    let (mut children, mut end) = (Vec::new(), whole.start);
    for child in inner {
        children.extend(punctuation(end..place(&child).start));
        end = place(&child).end;
        match node(child, text, offset) {
            // The comma after a clause belongs with those of other blocks.
            clause if clause.is(&[Rule::clause]) => children.extend(clause.children),
            other => children.push(other),
        }
    }
    children.extend(punctuation(end..whole.end));
    match children.len() {
        1 if kind != Rule::up_to => children.remove(0),
        _ => Node { rule: Some(kind), token: "", start: whole.start, children },
    }
}

/// Drops the commas between clauses, unless one matters, as it does in `match A -> not B, for 1m`.
fn drop_idle_commas(declaration: &mut Node, pair: &Pair<Rule>, offset: usize) {
    let commas: Vec<_> = declaration.children.iter().filter(|child| child.token == ",").collect();
    if commas.is_empty() {
        return;
    }
    let mut without = pair.get_input()[..pair.as_span().end()].to_owned();
    commas.iter().for_each(|comma| without.replace_range(comma.start - offset..=comma.start - offset, " "));
    let shape = |pair: Pair<Rule>| -> Vec<_> {
        pair.into_inner().flatten().map(|node| (node.as_rule(), node.as_span().start())).collect()
    };
    if first_declaration(&without).map(shape) == Some(shape(pair.clone())) {
        declaration.children.retain(|child| child.token != ",");
    }
}
