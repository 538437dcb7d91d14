//! The editor's lenient reader, its vocabulary and the TextMate grammar keep up with the real compiler.

use std::collections::BTreeSet;

use cep_grammar::{Grammar, Rule};
use cep_lang::SourceFile;
use cep_lang::editor::{self, SymbolKind, TokenKind};
use fastrand::Rng;
use pest::Parser;
use pest::iterators::Pair;
use regex::Regex;

use crate::format::{format_faithfully, rule_files};
use crate::{compile, data, read};

/// Names of the kinds that `valid.cep` has none of.
const MORE_NAMES: &str = r#"
const Few = 2  const Pause = 1m
event Pool { peers: [{ server: string }] }
rule Each { match Pool{Few} as p  within Pause  each peer in p.peers  let who = peer.server  emit { who, p.peers.server } }
test "lines" { line '{"type": "Pool"}'  expect none }
test "rows" { row T { owner: "ann" }  at 0s Pool { peers: [{ server: "a" }] }  expect Each { who: "a" } }
"#;

fn file(text: &str) -> [SourceFile; 1] {
    [SourceFile { name: "rules.cep".into(), text: text.into() }]
}

/// What the first group of `pattern` finds in `text`.
fn found(pattern: &str, text: &str) -> BTreeSet<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|groups| groups[1].to_owned()).collect()
}

fn keywords() -> BTreeSet<String> {
    let grammar = read(&data("../../grammar/src/cep.pest")).replace(r#""event" ~ "s"?"#, r#""events""#);
    found(r#""([a-z]{2,})""#, &grammar)
}

fn compiling_files() -> Vec<String> {
    rule_files().iter().map(|path| read(path)).filter(|text| compile(&[("rules.cep", text)]).is_ok()).collect()
}

/// The leaves of the real parse tree, each with its offset.
fn leaves(text: &str) -> Vec<(usize, Pair<'_, Rule>)> {
    let (mut leaves, mut offset) = (Vec::new(), 0);
    while offset < text.len() {
        let declaration = Grammar::parse(Rule::next, &text[offset..]).unwrap();
        let length = declaration.peek().unwrap().as_span().end();
        let childless = declaration.flatten().filter(|node| node.clone().into_inner().is_empty());
        leaves.extend(childless.map(|leaf| (offset + leaf.as_span().start(), leaf)));
        offset += length;
    }
    leaves
}

#[test]
fn just_what_the_parser_takes_for_a_keyword_is_coloured_as_one() {
    let (keywords, mut met) = (keywords(), BTreeSet::new());
    for text in compiling_files().into_iter().chain([MORE_NAMES.into()]) {
        let (mut parsed, mut after_mode) = (Vec::new(), false);
        for (offset, leaf) in leaves(&text) {
            let is_name = matches!(leaf.as_rule(), Rule::name | Rule::word | Rule::segment);
            if after_mode || !is_name && keywords.contains(leaf.as_str()) {
                parsed.push((offset, leaf.as_str()));
            }
            after_mode = leaf.as_rule() == Rule::k_mode;
        }
        let coloured = editor::highlight(&text).into_iter().filter(|(_, kind)| *kind == TokenKind::Keyword);
        let coloured: BTreeSet<_> = coloured.map(|(range, _)| (range.start, &text[range])).collect();
        assert_eq!(
            Vec::from_iter(coloured.symmetric_difference(&parsed.iter().copied().collect())),
            [&(0, ""); 0],
            "{text}"
        );
        for (offset, keyword) in parsed {
            if met.insert(keyword.to_owned()) {
                assert!(editor::describe(&file(&text), 0, offset).is_some(), "`{keyword}` has no help");
            }
        }
    }
    assert_eq!(Vec::from_iter(keywords.difference(&met)), [""; 0], "no rule file uses these");
}

#[test]
fn the_textmate_grammar_has_every_keyword() {
    let grammar = read(&data("../../grammar/cep.tmLanguage.json"));
    let patterns = Vec::from_iter(found(r#""(?:match|begin)": "((?:\\.|[^"\\])*)""#, &grammar)).join(" ");
    let words = found("([a-z]{2,})", &Regex::new(r"\\\\\w").unwrap().replace_all(&patterns, " "));
    assert_eq!(Vec::from_iter(keywords().difference(&words)), [""; 0]);
}

#[test]
fn the_functions_are_those_of_the_manual() {
    let text = "rule R { where ";
    let offered =
        editor::complete(&file(text), 0, text.len()).1.into_iter().filter(|it| it.kind == SymbolKind::Function);
    let manual = read(&data("../../docs/functions.md"));
    let first_cells = Vec::from_iter(found(r"(?m)^\| (`[^|]*)\|", &manual)).join(" ");
    assert_eq!(offered.map(|function| function.label).collect::<BTreeSet<_>>(), found(r"`(\w+)\(", &first_cells));
}

fn rounds() -> u64 {
    std::env::var("CEP_MUTATIONS").map_or(100, |rounds| rounds.parse().unwrap())
}

#[test]
fn a_name_that_compiles_is_offered_and_described() {
    let text = read(&data("valid.cep")) + "\n" + MORE_NAMES;
    compile(&[("rules.cep", &text)]).unwrap();
    let mut missed = Vec::new();
    for (offset, leaf) in leaves(&text) {
        if matches!(leaf.as_rule(), Rule::name | Rule::word | Rule::segment | Rule::capitalised) {
            let described = editor::describe(&file(&text), 0, offset + 1);
            let is_declared_here = described
                .as_ref()
                .and_then(|it| it.declared_at.clone())
                .is_some_and(|(_, name)| name.contains(&offset));
            let is_offered = || {
                editor::complete(&file(&text), 0, offset + 1)
                    .1
                    .iter()
                    .any(|it| it.label.split('.').next() == Some(leaf.as_str()))
            };
            if described.is_none() || !is_declared_here && !is_offered() {
                missed.push(leaf.as_str());
            }
        }
    }
    // Nothing declares these: paths in the record, the names in `meta`, and half of the field `p.q`.
    assert_eq!(missed, ["`@t`", "line", "level", "tags", "more", "n", "p"]);
}

/// The text as it may be in the middle of an edit: with stretches cut out, pasted twice, or mistyped.
fn half_typed(text: &str, rng: &mut Rng) -> String {
    let mut characters: Vec<_> = text.chars().collect();
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..=characters.len());
        let end = characters.len().min(start + rng.usize(..30));
        let (replaced, new) = match rng.u8(..8) {
            0 => (start..characters.len(), Vec::new()),
            1..3 => (start..end, Vec::new()),
            3..5 => (start..start, characters[start..end].to_vec()),
            _ => (
                start..start,
                Vec::from_iter(rng.choice("\"'`/\\~#.,:=({[]})é😀\u{301}\u{feff}\r\n".chars().collect::<Vec<_>>())),
            ),
        };
        characters.splice(replaced, new);
    }
    characters.into_iter().collect()
}

#[test]
fn no_text_and_no_offset_cause_a_panic() {
    let valid = read(&data("valid.cep"));
    let paragraphs: Vec<_> = valid.split("\n\n").collect();
    for seed in 0..rounds() {
        let mut rng = Rng::with_seed(seed);
        let text = half_typed(&[paragraphs[0], rng.choice(&paragraphs).unwrap()].join("\n"), &mut rng);
        let files = file(&text);
        let mut ranges: Vec<_> = editor::highlight(&text).into_iter().map(|(range, _)| range).collect();
        for offset in std::iter::repeat_with(|| rng.usize(..text.len() + 2)).take(4) {
            let (start, completions) = editor::complete(&files, 0, offset);
            ranges.extend((!completions.is_empty()).then_some(start..offset));
            ranges.extend(editor::describe(&files, 0, offset).map(|description| description.range));
        }
        assert!(ranges.into_iter().all(|range| text.get(range).is_some()), "seed {seed}");
        if !text.contains(['\r', '\u{feff}']) && cep_lang::format(&files[0]).is_ok() {
            format_faithfully(&text);
        }
    }
}

#[test]
fn deep_brackets_and_cycles_are_survived() {
    for opening in ["rule R { match (", "rule R { where f(", "at 1s T { a: [", "event E { a: [{"] {
        let text = format!("{opening}{}", opening.rsplit_once("{ ").unwrap().1.repeat(5_000));
        assert_eq!(editor::highlight(&text)[0].1, TokenKind::Keyword);
    }
    let text = "event A extends B { x: int }  event B extends A {}  rule R { match B(x";
    assert_eq!(editor::complete(&file(text), 0, text.len()).1[0].label, "x");
}
