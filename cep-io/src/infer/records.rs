//! The records of inputs for which nothing is declared, with all their fields.

use std::ops::ControlFlow;
use std::sync::Arc;

use cep_core::decode::{InputOptions, Raw, Schema, text_of, whole_rows};

use crate::input::{Block, Blocks, Body};
use crate::parse::{Header, Members, members};
use crate::{Error, Format, Input};

/// What the first block was like.
pub struct Beginning {
    pub format: Format,
    /// Its header and its rows, if it was a table.
    pub table: Option<(Arc<Header>, Vec<u8>)>,
    /// Why the first bad record of all could not be read.
    pub first_fault: Option<&'static str>,
}

/// Is given a record and its length.
type Visit<'v> = dyn FnMut(Members, usize, &Beginning) -> ControlFlow<()> + 'v;

/// Shows `visit` each good record of the blocks that are not `known`, until it breaks. There is no beginning if there are neither records nor a header.
pub fn each(
    inputs: &[Input],
    known: &mut dyn FnMut(&Input, &Block) -> bool,
    visit: &mut Visit,
) -> Result<(ControlFlow<()>, Option<Beginning>), Error> {
    let (undeclared, mut beginning) = (Arc::new(Schema::of_table(&[])), None);
    let mut first_damage = None;
    for input in inputs {
        let untyped = Input { options: InputOptions { bound_type: Some(0), ..input.options.clone() }, ..input.clone() };
        for block in Blocks::open(&untyped, &undeclared, false)? {
            let block = block?;
            let format = block.format(input.syntax.format);
            let new = |table| Beginning { format, table, first_fault: None };
            let flow = match &block.body {
                Body::Broken(_, cause) => {
                    first_damage.get_or_insert_with(|| input.error(std::io::Error::other(cause.to_string())));
                    continue;
                }
                Body::Rows(batch, _) => {
                    let beginning = beginning.get_or_insert_with(|| new(None));
                    whole_rows(batch).try_for_each(|row| match row {
                        Raw::Members(members) => visit(members, 0, beginning),
                        _ => ControlFlow::Continue(()),
                    })
                }
                Body::Text(_) if known(&untyped, &block) => continue,
                Body::Text(text) => {
                    let beginning =
                        beginning.get_or_insert_with(|| new(text.header.clone().map(|it| (it, text.bytes.clone()))));
                    text.records.iter().try_for_each(|span| {
                        let line = text_of(&text.bytes[span.bytes.clone()]);
                        match if span.too_long {
                            Err("it is too long")
                        } else {
                            members(format, &line, text.header.as_deref())
                        } {
                            Ok(record) => return visit(record, line.len(), beginning),
                            Err(reason) => _ = beginning.first_fault.get_or_insert(reason),
                        }
                        ControlFlow::Continue(())
                    })
                }
            };
            if flow.is_break() {
                return Ok((flow, beginning));
            }
        }
    }
    first_damage
        .filter(|_| beginning.is_none() && !inputs[0].is_in_folder)
        .map_or(Ok((ControlFlow::Continue(()), beginning)), Err)
}
