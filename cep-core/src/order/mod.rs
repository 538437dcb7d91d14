//! Putting events in the order of their times.
//!
//! The `buffer` reorders each input within its lateness, merges the inputs, and releases `slice`s. A node has one for
//! each `source`. What is too far out of order for that is sorted on disk by the host, in its `sortable` form.
//! A lateness may follow the `delays` that are seen, and a `backlog` without times is dated over its outage.

pub mod backlog;
mod buffer;
mod delays;
mod slice;
mod sortable;
mod source;
mod stored;

pub(crate) use buffer::ReorderBuffer;
pub use buffer::{LEAP, Lateness, Notice, Progress};
use cep_lang::{Nanos, SECOND, format_duration};
pub use delays::{LEAST_LATENESS, MOST_LATENESS};
pub(crate) use slice::Slice;
pub(crate) use sortable::{Packer, pack};
pub use sortable::{SortKey, Unsorted};
pub use source::SourceBuffer;

use crate::decode::Decoded;
use crate::error::{Problem, ProblemKind};

/// How late a record is, in words.
pub fn late_by(by: Nanos) -> String {
    format!(
        "it is {} older than the latest time so far",
        format_duration(if by > SECOND { by - by % 1_000_000 } else { by })
    )
}

impl Decoded {
    /// Counts the late records that are repaired, and adds the others to the problems.
    pub fn add_late(&mut self, notices: &[Notice]) {
        for notice in notices {
            self.repaired += u64::from(matches!(notice, Notice::Repaired { .. }));
            if let &Notice::Late { record, by, .. } = notice {
                let reason = late_by(by);
                self.problems.push(Problem { record: self.batch.written(record), kind: ProblemKind::Late, reason });
            }
        }
        self.problems.sort_by_key(|problem| problem.record);
    }
}
