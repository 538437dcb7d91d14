//! Passing over the blocks of JSON that would teach a table nothing, which the decoder tells ten times as fast.

use std::sync::Arc;

use cep_core::decode::Schema;
use cep_lang::Type;
use cep_lang::plan::{EventType, Field};

use crate::input::Block;
use crate::parse::Parser;
use crate::{Format, Input};

#[derive(Default)]
pub struct Shortcut {
    /// It reads the fields as they are known so far.
    parser: Option<Parser>,
    /// How many blocks in a row have taught something, and how many more are studied without asking.
    surprises: u32,
    unasked: u32,
}

impl Shortcut {
    /// Whether a block has only the names of these fields, and values that are plainly of their types.
    pub fn is_known(&mut self, input: &Input, block: &Block, fields: impl FnOnce() -> Vec<Field>) -> bool {
        if block.format(input.syntax.format) != Format::Jsonl || self.unasked > 0 {
            self.unasked = self.unasked.saturating_sub(1);
            return false;
        }
        let parser = self.parser.get_or_insert_with(|| {
            // The other kinds take almost any value without complaint, though that might change them.
            let is_plain = |field: &Field| !matches!(field.ty, Type::Any | Type::List(_) | Type::Duration);
            let declared =
                EventType { fields: fields().into_iter().filter(is_plain).collect(), ..EventType::default() };
            input.parser(&Arc::new(Schema::of_fields(&[declared], 0, &[]).without_clock()))
        });
        let decoded = parser.parse(block);
        let is_known = decoded.problems.is_empty() && !decoded.has_disguised && !parser.decoder.has_met_unread();
        match is_known {
            true => self.surprises = 0,
            false => {
                *self = Shortcut {
                    parser: None,
                    surprises: (self.surprises + 1).min(6),
                    unasked: (1 << self.surprises) - 1,
                }
            }
        }
        is_known
    }
}
