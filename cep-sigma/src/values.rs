//! What modifiers make of a value: wildcards, encodings, placeholders and regexes.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use regex::{Captures, Regex};
use rsigma_parser::{Modifier, SigmaString, SigmaValue, SpecialChar, StringPart};

use crate::Reason;
use crate::pipeline::Placeholders;
use crate::spelling::{list, string};

/// The values that one value's placeholders may give.
const MOST_EXPANSIONS: usize = 100_000;
const ESCAPE: char = '^';

#[derive(Clone, Copy, PartialEq)]
pub enum Token {
    Letter(char),
    /// Any sign with which a Windows program's flag may begin.
    Dash,
    AnyOne,
    AnyRun,
}

pub type Pattern = Vec<Token>;

fn letters(text: &str) -> Pattern {
    text.chars().map(Token::Letter).collect()
}

fn parsed(text: &SigmaString) -> Pattern {
    let tokens = |part: &StringPart| match part {
        StringPart::Plain(text) => letters(text),
        StringPart::Special(SpecialChar::WildcardMulti) => vec![Token::AnyRun],
        StringPart::Special(SpecialChar::WildcardSingle) => vec![Token::AnyOne],
    };
    text.parts.iter().flat_map(tokens).collect()
}

/// The text, if it has no wildcard.
pub fn plain(pattern: &[Token]) -> Option<String> {
    pattern.iter().map(|token| if let Token::Letter(letter) = token { Some(*letter) } else { None }).collect()
}

/// Each text that the placeholders in a value can give.
pub fn expanded(written: &str, placeholders: &Placeholders) -> Result<Vec<String>, Reason> {
    static MARKS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\\\|\\%|%([^%\\]+)%").expect("it is valid"));
    let (mut texts, mut done) = (vec![String::new()], 0);
    for mark in MARKS.captures_iter(written) {
        let (whole, before) = (mark.get_match(), &written[done..mark.get_match().start()]);
        let choices = match mark.get(1) {
            // A folder's last backslash must not escape what follows the placeholder.
            Some(name) => Vec::from_iter(placeholders.values(name.as_str())?.into_iter().map(|value| {
                let backslashes = value.len() - value.trim_end_matches('\\').len();
                value + &"\\".repeat(backslashes % 2)
            })),
            None => vec![whole.as_str().replace(r"\%", "%")],
        };
        if texts.len().saturating_mul(choices.len()) > MOST_EXPANSIONS {
            return Err(format!("its placeholders give more than {MOST_EXPANSIONS} values"));
        }
        texts =
            texts.iter().flat_map(|text| choices.iter().map(move |choice| format!("{text}{before}{choice}"))).collect();
        done = whole.end();
    }
    Ok(texts.into_iter().map(|text| text + &written[done..]).collect())
}

/// The patterns of which a field must fit one.
pub fn patterns(value: &SigmaValue, modifiers: &[Modifier]) -> Result<Vec<Pattern>, Reason> {
    let has = |modifier| modifiers.contains(&modifier);
    let mut pattern = if let SigmaValue::String(text) = value { parsed(text) } else { letters(&value.to_string()) };
    if has(Modifier::WindAsh) {
        mark_dashes(&mut pattern);
    }
    let is_wide = has(Modifier::Wide) || has(Modifier::Utf16) || has(Modifier::Utf16be);
    let mut all = match is_wide || has(Modifier::Base64) || has(Modifier::Base64Offset) {
        true => encoded(&plain(&pattern).ok_or("a value with wildcards or `windash` cannot be encoded")?, modifiers),
        false => vec![pattern],
    };
    for pattern in &mut all {
        pattern.splice(..0, (has(Modifier::Contains) || has(Modifier::EndsWith)).then_some(Token::AnyRun));
        pattern.extend((has(Modifier::Contains) || has(Modifier::StartsWith)).then_some(Token::AnyRun));
        pattern.dedup_by(|one, other| (*one, *other) == (Token::AnyRun, Token::AnyRun));
    }
    Ok(all)
}

/// A flag's dash stands before a word, and not within one.
fn mark_dashes(pattern: &mut [Token]) {
    let is_word =
        |token: Option<&Token>| matches!(token, Some(Token::Letter(it)) if it.is_alphanumeric() || *it == '_');
    for at in 0..pattern.len() {
        if matches!(pattern[at], Token::Letter('-' | '/'))
            && !is_word(pattern[..at].last())
            && is_word(pattern.get(at + 1))
        {
            pattern[at] = Token::Dash;
        }
    }
}

fn encoded(text: &str, modifiers: &[Modifier]) -> Vec<Pattern> {
    let has = |modifier| modifiers.contains(&modifier);
    let bytes: Vec<u8> = match () {
        _ if has(Modifier::Wide) => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        _ if has(Modifier::Utf16be) => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        _ if has(Modifier::Utf16) => {
            [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
        }
        _ => text.into(),
    };
    // At each of three offsets, only those digits are sure that owe nothing to the bytes around it.
    let shifted = |shift: usize| {
        let digits = STANDARD.encode([&vec![0; shift], &bytes[..]].concat());
        letters(digits.get((8 * shift).div_ceil(6)..8 * (shift + bytes.len()) / 6).unwrap_or_default())
    };
    match () {
        _ if has(Modifier::Base64Offset) => (0..3).map(shifted).collect(),
        _ if has(Modifier::Base64) => vec![letters(&STANDARD.encode(&bytes))],
        _ => vec![bytes.into_iter().map(|byte| Token::Letter(byte.into())).collect()],
    }
}

/// What follows the subject in a test against some patterns, in the plainest form that means the same.
pub fn relation(patterns: &[Pattern], is_cased: bool) -> String {
    let has = |wanted: &[Token]| patterns.iter().flatten().any(|token| wanted.contains(token));
    if has(&[Token::Dash]) {
        let choices = Vec::from_iter(patterns.iter().map(|pattern| as_regex(pattern)));
        return regex_test(&choices.join("|"), if is_cased { "s" } else { "is" });
    }
    let is_exact = |text: &String| is_cased || text.to_lowercase() == text.to_uppercase();
    let (texts, [one, several], escape) =
        match patterns.iter().map(|it| plain(it).filter(is_exact)).collect::<Option<Vec<_>>>() {
            Some(texts) => (texts, ["==", "in"], String::new()),
            None => {
                let escapes = has(&[Token::Letter('*'), Token::Letter('?')]);
                let escape = if escapes { format!(" escape \"{ESCAPE}\"") } else { String::new() };
                (
                    patterns.iter().map(|it| as_wildcards(it, escapes)).collect(),
                    [if is_cased { "like" } else { "ilike" }; 2],
                    escape,
                )
            }
        };
    match &Vec::from_iter(texts.iter().map(|text| string(text)))[..] {
        [only] => format!("{one} {only}{escape}"),
        all => format!("{several} {}{escape}", list(all)),
    }
}

fn as_wildcards(pattern: &[Token], escapes: bool) -> String {
    let mut text = String::with_capacity(pattern.len());
    for token in pattern {
        match *token {
            Token::Letter(letter @ ('*' | '?' | ESCAPE)) if escapes => text.extend([ESCAPE, letter]),
            Token::Letter(letter) => text.push(letter),
            Token::AnyOne | Token::Dash => text.push('?'),
            Token::AnyRun => text.push('*'),
        }
    }
    text
}

fn as_regex(pattern: &[Token]) -> String {
    let (start, pattern) = pattern.strip_prefix(&[Token::AnyRun]).map_or(("^", pattern), |rest| ("", rest));
    let (end, pattern) = pattern.strip_suffix(&[Token::AnyRun]).map_or(("$", pattern), |rest| ("", rest));
    let piece = |token: &Token| match token {
        Token::Letter(letter) => regex::escape(letter.encode_utf8(&mut [0; 4])),
        Token::Dash => "[-/\u{2013}\u{2014}\u{2015}]".into(),
        Token::AnyOne => ".".into(),
        Token::AnyRun => ".*".into(),
    };
    format!("{start}{}{end}", pattern.iter().map(piece).collect::<String>())
}

/// `~ /…/` for one of PCRE's regexes, which takes some signs for plain text that have a meaning here.
pub fn regex_test(written: &str, flags: &str) -> String {
    static PIECES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?s)\\[pPx]\{\w+\}|\\.|\{\d+(?:,\d*)?\}|\[:\^?\w+:\]|\[\^?\]?|[\]{}&~/\n\r]").expect("it is valid")
    });
    let mut is_in_class = false;
    let mended = PIECES.replace_all(written, |piece: &Captures| match &piece[0] {
        r"\<" | r"\>" => piece[0][1..].into(),
        "\n" | "\\\n" => r"\n".into(),
        "\r" | "\\\r" => r"\r".into(),
        "/" | "{" | "}" => format!(r"\{}", &piece[0]),
        "&" | "~" if is_in_class => format!(r"\{}", &piece[0]),
        bracket @ ("[" | "[^" | "[]" | "[^]" | "]") => {
            let is_nested = is_in_class && bracket != "]";
            is_in_class = bracket != "]" && !(is_nested && bracket.ends_with(']'));
            format!("{}{bracket}", if is_nested { r"\" } else { "" })
        }
        other => other.into(),
    });
    let (others, ending) = (flags.replace('i', ""), if flags.contains('i') { "i" } else { "" });
    if others.is_empty() { format!("~ /{mended}/{ending}") } else { format!("~ /(?{others}){mended}/{ending}") }
}
