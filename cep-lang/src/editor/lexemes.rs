//! Text cut into the pieces that a person sees: a path or `1.5s` is one, and so is an unclosed string.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

/// One part of a path.
const SEGMENT: &str = r"(?:\w+|`[^`\r\n]*`?)";

/// A token, and one after `~`, where a slash begins a regex.
static TOKENS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    let (comment, string) = (r"#[^\r\n]*", r#""(?:\\[^\r\n]?|[^"\\\r\n])*"?|'[^'\r\n]*'?"#);
    let (number, path) = (r"[0-9](?:[eE][+-][0-9]|\.[0-9]|\w)*", format!(r"{SEGMENT}(?:\.{SEGMENT})*\.?"));
    let token = format!(r"{comment}|{string}|{number}|{path}|->|[=!<>]=|[^\s\u{{feff}}]");
    let or_regex = format!(r"/(?:\\[^\r\n]?|[^/\\\r\n])*(?:/i?)?|{token}");
    [token, or_regex].map(|pattern| Regex::new(&pattern).expect("the pattern is constant"))
});

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Comment,
    String,
    Regex,
    Number,
    /// A keyword, a name or a path.
    Word,
    Sign,
}

#[derive(Clone, Copy)]
pub struct Lexeme<'a> {
    pub shape: Shape,
    pub text: &'a str,
    pub start: usize,
}

impl Lexeme<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.end()
    }

    /// The name that it spells.
    pub fn name(&self) -> String {
        self.text.replace('`', "")
    }
}

pub fn lexemes(text: &str) -> impl Iterator<Item = Lexeme<'_>> {
    let (mut at, mut after_tilde) = (0, false);
    std::iter::from_fn(move || {
        let token = TOKENS[usize::from(after_tilde)].find_at(text, at)?;
        (at, after_tilde) = (token.end(), token.as_str() == "~" || after_tilde && token.as_str().starts_with('#'));
        let shape = match token.as_str().chars().next().unwrap_or(' ') {
            '#' => Shape::Comment,
            '"' | '\'' => Shape::String,
            '/' if token.len() > 1 => Shape::Regex,
            '0'..='9' => Shape::Number,
            first if first.is_alphanumeric() || first == '_' || first == '`' => Shape::Word,
            _ => Shape::Sign,
        };
        Some(Lexeme { shape, text: token.as_str(), start: token.start() })
    })
}

/// Whether the text leaves a bracket open that more text could close.
pub fn is_unfinished(text: &str) -> bool {
    let mut awaited = Vec::new();
    for lexeme in lexemes(text) {
        match lexeme.text {
            "(" => awaited.push(")"),
            "[" => awaited.push("]"),
            "{" => awaited.push("}"),
            ")" | "]" | "}" if awaited.pop() != Some(lexeme.text) => return false,
            _ => {}
        }
    }
    !awaited.is_empty()
}
