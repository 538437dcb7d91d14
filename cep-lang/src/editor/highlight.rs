//! Colouring. Most keywords are free to use as names, so a word is coloured by the part that it plays.

use std::ops::Range;

use super::lexemes::{Lexeme, Shape, lexemes};
use super::outline::Slot;
use super::reader::read;
use super::symbols::SymbolKind;
use super::vocabulary::RESERVED;

/// What a piece of text is coloured as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// Also a mode, `true`, `false` and `null`.
    Keyword,
    /// The name of an event type, a rule, a table, or a field's type.
    Type,
    /// The name of a function that is called.
    Function,
    /// Text in quotes.
    String,
    /// A number or a duration.
    Number,
    /// A regex with its slashes.
    Regex,
    /// From `#` to the end of the line.
    Comment,
}

/// The pieces of `text` that have a colour, in order. Other names and punctuation have none.
pub fn highlight(text: &str) -> Vec<(Range<usize>, TokenKind)> {
    let mut words = read(text, None).words.into_iter().peekable();
    let coloured = |lexeme: Lexeme| {
        let kind = match lexeme.shape {
            Shape::Comment => TokenKind::Comment,
            Shape::String => TokenKind::String,
            Shape::Regex => TokenKind::Regex,
            Shape::Number => TokenKind::Number,
            Shape::Sign => return None,
            Shape::Word => match words.next_if(|(word, _)| word.start == lexeme.start).map(|(_, slot)| slot) {
                _ if lexeme.text.starts_with("prev.") => {
                    return Some((lexeme.start..lexeme.start + "prev".len(), TokenKind::Keyword));
                }
                Some(Slot::Function) => TokenKind::Function,
                _ if RESERVED.contains(&lexeme.text) => TokenKind::Keyword,
                Some(Slot::New(SymbolKind::Constant) | Slot::Declared([SymbolKind::Constant])) => return None,
                Some(Slot::Keyword(_) | Slot::Mode) => TokenKind::Keyword,
                Some(Slot::New(_) | Slot::Declared(_) | Slot::FieldType) => TokenKind::Type,
                _ => return None,
            },
        };
        Some((lexeme.range(), kind))
    };
    lexemes(text).filter_map(coloured).collect()
}
