//! Writing names, texts and conditions so that the compiler reads them as they are meant.

use std::fmt::Write;
use std::sync::LazyLock;

use regex::Regex;

const RESERVED: [&str; 13] =
    ["and", "or", "not", "in", "is", "like", "ilike", "any", "strict", "prev", "true", "false", "null"];
/// Of a list that goes on one line.
const SHORT: usize = 60;

/// A name of ASCII letters, digits and underscores.
pub fn identifier(text: &str) -> String {
    let name = text.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    let is_good = name.starts_with(|first: char| !first.is_ascii_digit()) && !RESERVED.contains(&name.as_str());
    if is_good { name } else { format!("_{name}") }
}

/// `Suspicious use of whoami.exe` as `SuspiciousUseOfWhoamiExe`.
pub fn capitalised(text: &str) -> String {
    static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[\p{XID_Continue}--_]+").expect("it is valid"));
    let words = WORD.find_iter(text).map(|word| word.as_str().split_at(word.as_str().ceil_char_boundary(1)));
    let name = String::from_iter(words.map(|(first, rest)| first.to_uppercase() + rest));
    if name.starts_with(char::is_alphabetic) { name } else { format!("_{name}") }
}

/// The name, or else the first with a number after it that is free.
pub fn unique(name: String, mut is_taken: impl FnMut(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{name}_{number}"));
    [name.clone()].into_iter().chain(numbered).find(|name| !is_taken(name)).unwrap_or(name)
}

pub fn path(dotted: &str) -> String {
    let segment = |text: &str| {
        if identifier(text) == text { text.into() } else { format!("`{:1}`", text.replace(['`', '\n', '\r'], " ")) }
    };
    Vec::from_iter(dotted.split('.').map(segment)).join(".")
}

/// Single quotes spare Windows' paths their escapes.
pub fn string(text: &str) -> String {
    if text.contains(['\\', '"']) && !text.contains(|letter: char| letter == '\'' || letter.is_control()) {
        return format!("'{text}'");
    }
    let mut quoted = String::from('"');
    for letter in text.chars() {
        match letter {
            '"' | '\\' => quoted.extend(['\\', letter]),
            _ if letter.is_control() => _ = write!(quoted, "\\u{:04x}", u32::from(letter)),
            _ => quoted.push(letter),
        }
    }
    quoted + "\""
}

pub fn list(items: &[String]) -> String {
    match items.iter().map(String::len).sum::<usize>() <= SHORT {
        true => format!("[{}]", items.join(", ")),
        false => format!("[\n{},\n]", items.join(",\n")),
    }
}

/// A condition that is true or false, and never null.
pub enum Test {
    Plain(String),
    Not(Box<Test>),
    All(Vec<Test>),
    Any(Vec<Test>),
}

impl Test {
    pub fn all(parts: impl IntoIterator<Item = Test>) -> Test {
        Test::joined(
            parts.into_iter().flat_map(|it| if let Test::All(inner) = it { inner } else { vec![it] }),
            Test::All,
        )
    }

    pub fn any(parts: impl IntoIterator<Item = Test>) -> Test {
        Test::joined(
            parts.into_iter().flat_map(|it| if let Test::Any(inner) = it { inner } else { vec![it] }),
            Test::Any,
        )
    }

    fn joined(parts: impl Iterator<Item = Test>, join: fn(Vec<Test>) -> Test) -> Test {
        <[_; 1]>::try_from(Vec::from_iter(parts)).map_or_else(join, |[only]| only)
    }

    pub fn negated(self) -> Test {
        if let Test::Not(inner) = self { *inner } else { Test::Not(self.into()) }
    }

    /// The formatter does the indenting.
    pub fn spelled(&self) -> String {
        let operand = |part: &Test| match part {
            Test::All(_) | Test::Any(_) => format!("(\n{}\n)", part.spelled()),
            _ => part.spelled(),
        };
        match self {
            Test::Plain(text) => text.clone(),
            Test::Not(inner) => format!("not {}", operand(inner)),
            Test::All(parts) | Test::Any(parts) if parts.is_empty() => matches!(self, Test::All(_)).to_string(),
            Test::All(parts) => Vec::from_iter(parts.iter().map(operand)).join("\nand "),
            Test::Any(parts) => Vec::from_iter(parts.iter().map(operand)).join("\nor "),
        }
    }
}
