//! A batch event by event, for tools that show events or copy them into tests.

use cep_lang::plan::TypeId;
use cep_lang::{Nanos, Value};
use smallvec::SmallVec;

use crate::batch::{Batch, EventTable};

/// One event of a batch. Its values are read only if they are asked for.
pub struct Listed<'b> {
    /// When it happened.
    pub time: Nanos,
    /// Which of the batch's records it is.
    pub record: usize,
    rows: SmallVec<[(&'b EventTable, usize); 2]>,
}

impl Batch {
    /// The events in the order read.
    pub fn listed(&self) -> Vec<Listed<'_>> {
        let event = |&(time, record): &(Nanos, u32)| Listed {
            time,
            record: self.written(record as usize),
            rows: SmallVec::new(),
        };
        let mut events: Vec<_> = self.events.iter().map(event).collect();
        for table in &self.tables {
            table.events.iter().enumerate().for_each(|(row, &at)| events[at as usize].rows.push((table, row)));
        }
        events
    }
}

impl Listed<'_> {
    /// Its types, in the order declared.
    pub fn types(&self) -> impl Iterator<Item = TypeId> {
        self.rows.iter().map(|(table, _)| table.event_type)
    }

    /// The fields that it has as one of those.
    pub fn values(&self, event_type: TypeId) -> impl Iterator<Item = Value> {
        let rows = self.rows.iter().filter(move |(table, _)| table.event_type == event_type);
        rows.flat_map(|&(table, row)| table.columns.iter().map(move |column| column.value(row)))
    }
}
