//! What a run has met, for its summary.

use cep_core::decode::{Decoded, UNKNOWN_TYPES_NOTED};
use cep_core::exec::{RecordCounts, RuleCounts};
use cep_core::{Counts, Problem};
use cep_lang::Nanos;

use crate::Format;
use crate::input::Block;

/// A bad record or value, with its place.
pub struct Fault<'f> {
    /// The input's name.
    pub input: &'f str,
    /// What is wrong.
    pub problem: &'f Problem,
    pub(crate) block: &'f Block,
}

impl Fault<'_> {
    /// The line, or the row of a Parquet file, from 1.
    pub fn line(&self) -> u64 {
        self.block.line(self.problem.record)
    }

    /// The record as it was written.
    pub fn record(&self) -> String {
        self.block.text(self.problem.record)
    }
}

/// A record whose time threw its input's clock far ahead.
#[derive(Clone, Copy, Debug, Default)]
pub struct Leap {
    /// Which input.
    pub input: usize,
    /// Its line.
    pub line: u64,
    /// Its time.
    pub to: Nanos,
    /// How many records were late because of it.
    pub made_late: u64,
}

/// All that is known of a run so far.
#[derive(Debug, Default)]
pub struct Report {
    /// The totals for records; those for rules are in `rules`.
    pub(crate) records: RecordCounts,
    /// What happened to each rule.
    pub rules: Vec<RuleCounts>,
    pub(crate) is_hidden: Vec<bool>,
    /// Bytes read from all inputs.
    pub bytes: u64,
    /// The format of each input that had records.
    pub formats: Vec<Option<Format>>,
    /// For each declared type that occurred, which of the fields that rules read ever had a value.
    pub filled: Vec<Option<Vec<bool>>>,
    /// A few things that ignored records had as their `type`.
    pub unknown_types: Vec<String>,
    /// The latest time of any event.
    pub latest_time: Option<Nanos>,
    /// The lateness that would have admitted every late record.
    pub needed_lateness: Nanos,
    /// The leap that made the most records late.
    pub worst_leap: Option<Leap>,
}

impl Report {
    /// The totals.
    pub fn counts(&self) -> Counts {
        self.records.with(&self.rules, |rule| self.is_hidden[rule])
    }

    pub(crate) fn add(&mut self, decoded: &Decoded) {
        self.records.add(decoded);
        for (event_type, filled) in decoded.batch.census() {
            let known = self.filled[event_type].get_or_insert_with(|| vec![false; filled.len()]);
            known.iter_mut().zip(filled).for_each(|(known, filled)| *known |= filled);
        }
        for name in &decoded.unknown_types {
            if self.unknown_types.len() < UNKNOWN_TYPES_NOTED && !self.unknown_types.contains(name) {
                self.unknown_types.push(name.clone());
            }
        }
    }
}
