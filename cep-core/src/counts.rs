//! Counting what becomes of records.

use crate::ProblemKind;
use crate::decode::Decoded;
use crate::snapshot::{RecordCounts, RuleCounts};

/// What has become of the records that an [`Engine`](crate::Engine) was given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// All records.
    pub read: u64,
    /// Records of no declared type.
    pub ignored: u64,
    /// Records that could not be read, or had no good time.
    pub rejected: u64,
    /// Values that were not of their declared type, and became null.
    pub bad_values: u64,
    /// Events older than the lateness allows.
    pub late: u64,
    /// Those of them that were within the reach of [repair](crate::Options::repair).
    pub repaired: u64,
    /// How often a rule passed over an event because its key had a null.
    pub null_keys: u64,
    /// Matches, less those that were withdrawn and those of hidden rules.
    pub matches: u64,
    /// Absences that [`finish`](crate::Engine::finish) could not confirm.
    pub still_open: u64,
    /// What was given up at a limit. While this is zero, no match is missing.
    pub dropped: u64,
}

impl RecordCounts {
    /// Counts in some more records.
    pub fn add(&mut self, decoded: &Decoded) {
        self.read += decoded.batch.records() as u64;
        self.ignored += decoded.ignored;
        (self.late, self.repaired) = (self.late + decoded.repaired, self.repaired + decoded.repaired);
        for problem in &decoded.problems {
            *match problem.kind {
                ProblemKind::Rejected => &mut self.rejected,
                ProblemKind::BadValue => &mut self.bad_values,
                ProblemKind::Late => &mut self.late,
            } += 1;
        }
    }

    /// These, with the totals of the rules.
    pub fn with(self, rules: &[RuleCounts], is_hidden: impl Fn(usize) -> bool) -> Counts {
        let RecordCounts { read, ignored, rejected, bad_values, late, repaired } = self;
        let sum = |count: fn(&RuleCounts) -> u64| rules.iter().map(count).sum();
        Counts {
            read,
            ignored,
            rejected,
            bad_values,
            late,
            repaired,
            null_keys: sum(|rule| rule.null_keys),
            matches: rules.iter().enumerate().filter(|(at, _)| !is_hidden(*at)).map(|(_, rule)| rule.matches).sum(),
            still_open: sum(|rule| rule.still_open),
            dropped: sum(|rule| rule.dropped + rule.overflows),
        }
    }
}
