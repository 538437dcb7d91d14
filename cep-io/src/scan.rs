//! An input's events without running any rule.

use std::ops::ControlFlow;
use std::sync::Arc;

use cep_core::batch::Batch;
use cep_core::decode::{Decoded, InputOptions, Listed, Schema};
use cep_lang::Nanos;
use cep_lang::plan::Plan;

use crate::input::Blocks;
use crate::{Error, Input};

/// Shows `visit` each event and its line, until it breaks. Bad records are passed over.
pub fn scan(plan: &Plan, input: &Input, mut visit: impl FnMut(&Listed, u64) -> ControlFlow<()>) -> Result<(), Error> {
    let schema = Arc::new(Schema::of_all_fields(plan));
    let mut parser = input.parser(&schema);
    for block in Blocks::open(input, &schema, false)? {
        let block = block?;
        let batch = parser.parse(&block).batch;
        if batch.listed().iter().try_for_each(|event| visit(event, block.line(event.record))).is_break() {
            break;
        }
    }
    Ok(())
}

/// An input's events as `schema` reads them, batch by batch. Bad records are passed over.
pub fn batches(schema: &Arc<Schema>, input: &Input) -> Result<impl Iterator<Item = Batch> + use<>, Error> {
    Ok(decoded(schema, input)?.map(|decoded| decoded.batch))
}

fn decoded(schema: &Arc<Schema>, input: &Input) -> Result<impl Iterator<Item = Decoded> + use<>, Error> {
    let mut parser = input.parser(schema);
    Ok(Blocks::open(input, schema, false)?.map_while(Result::ok).map(move |block| parser.parse(&block)))
}

/// The first time in a file whose events may also have none. Those at its beginning go with that, however many they are.
pub fn first_time(schema: &Arc<Schema>, input: &Input) -> Option<Nanos> {
    let InputOptions { keeps_own_time, bound_type, .. } = input.options;
    if !(keeps_own_time && schema.may_have(bound_type, true) && schema.may_have(bound_type, false) && input.is_finite())
    {
        return None;
    }
    decoded(schema, input).ok()?.find_map(|decoded| decoded.dating.first)
}
