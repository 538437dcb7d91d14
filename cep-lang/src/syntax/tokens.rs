//! Just enough of a lexer to tell brackets and words from comments and the insides of literals.

fn is_word_character(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_' || !letter.is_ascii() && regex_syntax::is_word_character(letter)
}

/// A piece of some text.
#[derive(Clone, Copy)]
pub struct Token<'t> {
    start: usize,
    text: &'t str,
}

impl<'t> Token<'t> {
    pub fn as_str(&self) -> &'t str {
        self.text
    }

    pub fn start(&self) -> usize {
        self.start
    }

    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }
}

/// Comments are tokens too. Only after `~` does a slash begin a regex.
fn with_comments(text: &str) -> impl Iterator<Item = Token<'_>> {
    let (mut rest, mut after_tilde) = (text, false);
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches([' ', '\t', '\r', '\n', '\u{a0}', '\u{feff}']);
        let (first, start) = (rest.chars().next()?, text.len() - rest.len());
        let length = match first {
            '#' => Some(rest.find('\n').unwrap_or(rest.len())),
            '"' | '\'' | '`' => quoted(rest.as_bytes(), first == '"'),
            '/' if after_tilde => quoted(rest.as_bytes(), true),
            '-' => rest.starts_with("->").then_some(2),
            _ if is_word_character(first) => Some(rest.find(|letter| !is_word_character(letter)).unwrap_or(rest.len())),
            _ => None,
        };
        let text;
        (text, rest) = rest.split_at(length.unwrap_or(first.len_utf8()));
        after_tilde = first == '~' || after_tilde && first == '#';
        Some(Token { start, text })
    })
}

/// The length of what stands between the first byte and the same again, with both, if that is on one line.
fn quoted(bytes: &[u8], has_escapes: bool) -> Option<usize> {
    let mut at = 1;
    loop {
        at += memchr::memchr3(bytes[0], b'\n', if has_escapes { b'\\' } else { b'\n' }, bytes.get(at..)?)?;
        match &bytes[at..] {
            [b'\n', ..] | [b'\\', b'\n', ..] => return None,
            [b'\\', ..] => at += 2,
            _ => return Some(at + 1),
        }
    }
}

pub fn tokens(text: &str) -> impl Iterator<Item = Token<'_>> {
    with_comments(text).filter(|token| !token.text.starts_with('#'))
}

/// Source text on one line and without comments, as `cep explain` shows it.
pub fn one_line(text: &str) -> String {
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
