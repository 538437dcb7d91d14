//! What is known of a record from the way that it came.

use cep_lang::Text;

/// One fact about a record that its text does not hold.
#[derive(Clone, Debug, PartialEq)]
pub enum Envelope {
    /// The topic or subject of its message, which becomes the field `topic`.
    Topic(Text),
    /// Which of a pattern's files it is from, which becomes the field `file`.
    File(Text),
    /// The zone of its sender's clock, as an offset.
    Zone(Text),
}

impl Envelope {
    /// What stores and archives call the kinds.
    pub const NAMES: [&str; 3] = ["topic", "file", "zone"];

    /// The name of its kind, and its text.
    pub fn parts(&self) -> (&'static str, &str) {
        match self {
            Envelope::Topic(text) => ("topic", text),
            Envelope::File(text) => ("file", text),
            Envelope::Zone(text) => ("zone", text),
        }
    }

    /// The reverse.
    pub fn of_parts(name: &str, text: &str) -> Option<Envelope> {
        [Envelope::Topic, Envelope::File, Envelope::Zone]
            .into_iter()
            .zip(Envelope::NAMES)
            .find(|(_, known)| *known == name)
            .map(|(kind, _)| kind(text.into()))
    }

    /// Adds one to those of a block unless it is the last of them, and gives the number that a span knows it by.
    pub fn number_in(envelope: Option<&Envelope>, all: &mut Vec<Envelope>) -> u32 {
        let Some(envelope) = envelope else { return 0 };
        if all.last() != Some(envelope) {
            all.push(envelope.clone());
        }
        all.len() as u32
    }
}
