//! The events of one declared type.

use std::ops::ControlFlow;
use std::sync::Arc;

use cep_core::Problem;
use cep_core::batch::Batch;
use cep_core::decode::Schema;
use cep_core::program::Program;
use cep_lang::plan::TypeId;

use super::{Head, Reader, Relation, Remark, Rows, record_batch};
use crate::input::{Blocks, Body};
use crate::{Error, Fault, Input};

struct Events {
    program: Arc<Program>,
    event_type: TypeId,
    inputs: Vec<Input>,
}

impl Relation {
    /// The events of one of the program's declared types, input by input. None is late.
    pub fn of_type(program: &Arc<Program>, event_type: TypeId, inputs: Vec<Input>) -> Relation {
        let declared = &program.plan.types[event_type];
        let named = declared.fields.iter().take_while(|field| !field.name.is_empty());
        let heads: Vec<_> = named.map(|field| (field.name.to_string(), field.ty.clone())).collect();
        Relation {
            ends_with_source: heads.len() > declared.written_fields().len(),
            holds_matches: false,
            heads,
            rows: Box::new(Events { program: Arc::clone(program), event_type, inputs }),
        }
    }
}

impl Rows for Events {
    fn scan(&self, columns: &[usize], heads: &[Head], reader: &mut dyn Reader) -> Result<(), Error> {
        let (plan, event_type) = (&self.program.plan, self.event_type);
        let schema = Arc::new(Schema::of_fields(plan.declared(), event_type, columns));
        let (mut records, mut events) = (0, 0);
        for input in &self.inputs {
            let flow = decode(input, &schema, reader, &|_| true, &mut |batch, reader| {
                (records, events) = (records + batch.records(), events + batch.count(event_type));
                reader.rows(record_batch(heads, batch.count(event_type), |at| batch.values(event_type, columns[at])))
            })?;
            if flow.is_break() {
                return Ok(());
            }
        }
        if records > 0 && events == 0 {
            reader.remark(Remark::NoEvent { event_type: plan.types[event_type].name.to_string() });
        }
        Ok(())
    }
}

/// Gives each batch of an input to `take`, once `reader` knows of those problems that `matter`.
pub fn decode(
    input: &Input,
    schema: &Arc<Schema>,
    reader: &mut dyn Reader,
    matter: &dyn Fn(&Problem) -> bool,
    take: &mut dyn FnMut(&Batch, &mut dyn Reader) -> ControlFlow<()>,
) -> Result<ControlFlow<()>, Error> {
    let (name, mut parser) = (&input.label(), input.parser(schema));
    for block in Blocks::open(input, schema, false)? {
        let block = block?;
        if let Body::Text(text) = &block.body
            && text.title_lines > 0
        {
            reader.remark(Remark::TitleSkipped { input: name.to_string(), lines: text.title_lines });
        }
        let decoded = parser.parse(&block);
        for problem in decoded.problems.iter().filter(|problem| matter(problem)) {
            reader.fault(&Fault { input: name, problem, block: &block });
        }
        if take(&decoded.batch, reader).is_break() {
            return Ok(ControlFlow::Break(()));
        }
    }
    Ok(ControlFlow::Continue(()))
}
