//! Text cut into declarations and `at` lines, so that each can be replaced or dropped alone.

use std::ops::Range;
use std::rc::Rc;

use cep_lang::editor::{TokenKind, highlight};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Const,
    Table,
    Event,
    Rule,
    Test,
    At,
    /// Comments that no piece follows directly, and that therefore outlast any change to one.
    Comment,
    /// Text that begins with none of their keywords.
    Stray,
}

/// Who wrote a piece. What the user did not write may be left out or written anew.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Author {
    #[default]
    User,
    Cep,
}

/// A rule file, or one entry.
#[derive(Default)]
pub struct Source {
    /// What messages call it. Tables are looked for beside it.
    pub name: String,
    pub text: String,
    pub first_line: usize,
    pub author: Author,
}

#[derive(Clone)]
pub struct Piece {
    pub kind: Kind,
    /// A test's name has its quotes, which keeps it apart from the others. A comment's is its text.
    pub name: String,
    /// The comments directly above it.
    pub comments: String,
    pub source: Rc<Source>,
    pub range: Range<usize>,
}

impl Piece {
    pub fn text(&self) -> &str {
        &self.source.text[self.range.clone()]
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name == name || self.kind == Kind::Test && self.name.trim_matches(['"', '\'']) == name
    }

    /// Whether it is a subtype that was proposed for a kind of message.
    pub fn is_template(&self) -> bool {
        self.parent().is_some() && self.text().contains("when message ~ /")
    }

    /// The type that it extends, if it was written for the user.
    pub fn parent(&self) -> Option<&str> {
        let rest = self.text().strip_prefix("event ")?.split_once(char::is_whitespace)?.1;
        rest.trim_start()
            .starts_with("extends ")
            .then(|| name_in(rest.trim_start()))
            .filter(|_| self.source.author == Author::Cep)
    }

    /// Where it stands, as `FILE:LINE`.
    pub fn location(&self) -> String {
        let above = self.source.text[..self.range.start].matches('\n').count();
        format!("{}:{}", self.source.name, self.source.first_line + above)
    }

    pub fn is_same_as(&self, other: &Piece) -> bool {
        Rc::ptr_eq(&self.source, &other.source) && self.range == other.range
    }
}

/// The pieces of a text that was written for the user.
pub fn written(name: &str, text: String) -> Vec<Piece> {
    cut(Source { name: name.into(), text, first_line: 1, author: Author::Cep })
}

/// Cuts any text. The compiler has the last word on whether each piece is what it seems.
pub fn cut(source: Source) -> Vec<Piece> {
    let source = Rc::new(Source { text: source.text.replace("\r\n", "\n").replace('\r', "\n"), ..source });
    let text = source.text.as_str();
    let (mut starts, mut depth, mut code_end, mut is_quoted) = (Vec::new(), 0_usize, 0, false);
    let mut tokens = highlight(text).into_iter().peekable();
    let mut at = 0;
    // A comment on the last line of a piece is part of that.
    let line_end =
        |from: usize, to: usize| if from == 0 { 0 } else { text[from..to].find('\n').map_or(to, |n| from + n) };
    while let Some(next) = text[at..].chars().next() {
        let token = tokens.next_if(|(range, _)| range.start == at);
        let end = token.as_ref().map_or(at + next.len_utf8(), |(range, _)| range.end);
        let kind = match (token.map(|(_, kind)| kind), &text[at..end]) {
            (Some(TokenKind::Comment), _) => None,
            _ if next.is_whitespace() || next == '\u{feff}' => None,
            (_, "rule") if starts.last().is_some_and(|&(_, _, start)| text.get(start..code_end) == Some("hidden")) => {
                Some(Kind::Stray)
            }
            (Some(TokenKind::Keyword), word) if depth == 0 => Some(kind_of(word)),
            (None, sign) => {
                is_quoted ^= sign == "`";
                depth += usize::from(!is_quoted && sign == "{");
                depth = depth.saturating_sub(usize::from(!is_quoted && sign == "}"));
                Some(Kind::Stray)
            }
            _ => Some(Kind::Stray),
        };
        if let Some(kind) = kind {
            if kind != Kind::Stray || starts.is_empty() {
                let above = line_end(code_end, at);
                let lines = text[above..at].split_inclusive('\n').rev();
                let own = lines.take_while(|line| line.contains('#') || !line.ends_with('\n'));
                let comments = at - own.map(str::len).sum::<usize>();
                starts.extend(comment_in(text, above..comments).into_iter().chain([(kind, comments, at)]));
            }
            code_end = end;
        }
        at = end;
    }
    starts.extend(comment_in(text, line_end(code_end, text.len())..text.len()));
    let ends = starts.iter().skip(1).map(|(_, comments, _)| *comments).chain([text.len()]);
    let piece = |(&(kind, comments, start), end): (&(Kind, usize, usize), usize)| Piece {
        kind,
        name: if kind == Kind::Comment { text[start..end].trim_end() } else { name_in(&text[start..end]) }.into(),
        comments: text[comments..start].trim_start().trim_end_matches([' ', '\t']).into(),
        source: Rc::clone(&source),
        range: start..start + text[start..end].trim_end().len(),
    };
    starts.iter().zip(ends).map(piece).collect()
}

/// The start of a piece, if there are comments in this gap between others.
fn comment_in(text: &str, gap: Range<usize>) -> Option<(Kind, usize, usize)> {
    text[gap.clone()].find('#').map(|at| (Kind::Comment, gap.start + at, gap.start + at))
}

fn kind_of(keyword: &str) -> Kind {
    match keyword {
        "const" => Kind::Const,
        "table" => Kind::Table,
        "event" => Kind::Event,
        "rule" | "hidden" => Kind::Rule,
        "test" => Kind::Test,
        "at" => Kind::At,
        _ => Kind::Stray,
    }
}

/// The word or the string after the keyword.
fn name_in(piece: &str) -> &str {
    let rest =
        piece.strip_prefix("hidden").unwrap_or(piece).trim_start().trim_start_matches(char::is_alphabetic).trim_start();
    match rest.chars().next() {
        Some('`') => rest[1..].split('`').next().unwrap_or(""),
        Some('"' | '\'') => highlight(rest).first().map_or("", |(range, _)| &rest[range.clone()]),
        _ => rest.split(|c: char| c.is_whitespace() || "{=#".contains(c)).next().unwrap_or(""),
    }
}
