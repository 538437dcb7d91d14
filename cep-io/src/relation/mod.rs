//! Events, matches and plain records as tables of Arrow columns, for queries.
//!
//! `events`, `matches` and `records` are the three kinds of [`Relation`]; the last gets its columns
//! from `infer`. `arrays` turns values into columns and back.

mod events;
mod matches;
mod records;

use std::ops::ControlFlow;

use arrow_array::RecordBatch;

use crate::arrays::{Head, record_batch};
use crate::{Error, Fault};

/// A table that is read afresh for each scan.
pub struct Relation {
    /// Its columns.
    pub heads: Vec<Head>,
    /// Whether its last column is the implicit `source`.
    pub ends_with_source: bool,
    /// Whether its rows are matches, whose fields JSON has under `fields`.
    pub holds_matches: bool,
    rows: Box<dyn Rows>,
}

impl Relation {
    /// Hands `reader` every row in order, with only these columns.
    pub fn scan(&self, columns: &[usize], reader: &mut dyn Reader) -> Result<(), Error> {
        let heads: Vec<_> = columns.iter().map(|&column| self.heads[column].clone()).collect();
        self.rows.scan(columns, &heads, reader)
    }
}

trait Rows: Send + Sync {
    /// `heads` are those of `columns`.
    fn scan(&self, columns: &[usize], heads: &[Head], reader: &mut dyn Reader) -> Result<(), Error>;
}

/// Is told what a scan finds.
pub trait Reader {
    /// Some rows, or none as a sign of life. Breaking ends the scan.
    fn rows(&mut self, rows: RecordBatch) -> ControlFlow<()>;
    /// A bad record or value.
    fn fault(&mut self, fault: &Fault);
    /// Something else that the user should know.
    fn remark(&mut self, remark: Remark);
}

/// What a scan has to say beside its rows and faults.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are named for what they hold")]
pub enum Remark {
    /// Lines above a CSV header were passed over.
    TitleSkipped { input: String, lines: usize },
    /// Records were read, and none had this type.
    NoEvent { event_type: String },
    /// Absences of this rule rest on time after the last event.
    StillOpen { rule: String, count: u64 },
    /// Attempts or matches were given up at a limit.
    Dropped,
    /// The dates in a field were read in one layout, and another fits too.
    TwoReadings { input: String, field: String, layout: String, rival: String },
    /// The records have more fields than a table can have columns.
    TooWide { input: String, columns: usize },
}
