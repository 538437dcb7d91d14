//! What can go wrong.

use std::fmt;

use cep_lang::CompileError;

use crate::RestoreError;

/// Any failure of this crate.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The rules have mistakes.
    #[error(transparent)]
    Compile(#[from] CompileError),
    /// An event was pushed under a name that no `event` declares.
    #[error("there is no event type `{name}`{}", closest.iter().map(|name| format!("; did you mean `{name}`?")).collect::<String>())]
    #[non_exhaustive]
    UnknownType {
        /// The name given.
        name: String,
        /// A declared name that is like it.
        closest: Option<String>,
    },
    /// Some of the records pushed had faults. All the rest was taken, so do not push them again.
    #[error("{}{}", .0.first().map(Problem::to_string).unwrap_or_default(), if .0.len() > 1 { format!(" (and {} more)", .0.len() - 1) } else { String::new() })]
    Input(Vec<Problem>),
    /// A value could not be serialized, or a match does not fit the type asked for.
    #[error(transparent)]
    Serde(#[from] serde_json::Error),
    /// Saved state cannot be restored.
    #[error(transparent)]
    Restore(#[from] RestoreError),
    /// An event was pushed after the engine was finished.
    #[error("the engine has finished, and takes no more events")]
    Finished,
}

/// A fault in one record.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// Which of the records in that call it is, from 0.
    pub record: usize,
    /// What became of it.
    pub kind: ProblemKind,
    /// What is wrong, in words.
    pub reason: String,
}

/// What became of a record with a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProblemKind {
    /// It is no event: it cannot be read, or has no good time.
    Rejected,
    /// It is an event, with null for a value that is not of its declared type.
    BadValue,
    /// It is older than the lateness allows, and takes no part.
    Late,
}

impl fmt::Display for ProblemKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            ProblemKind::Rejected => "rejected",
            ProblemKind::BadValue => "bad value",
            ProblemKind::Late => "late",
        })
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "record {}: {}: {}", self.record, self.kind, self.reason)
    }
}

/// Why a record is late that lies `by` behind its input's clock.
pub fn late_problem(record: usize, by: cep_lang::Nanos) -> Problem {
    let reason = format!("it is {} older than the latest time so far", cep_lang::format_duration(by));
    Problem { record, kind: ProblemKind::Late, reason }
}
