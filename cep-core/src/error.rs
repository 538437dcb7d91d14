//! What can go wrong.

use std::fmt;

/// Any failure of this crate.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The rules have mistakes.
    #[error(transparent)]
    Compile(CompileError),
    /// An event was pushed under a name that no `event` declares.
    #[error("there is no event type `{name}`{}", suggestion(closest.as_deref()))]
    #[non_exhaustive]
    UnknownType {
        /// The name given.
        name: String,
        /// A declared name that is like it.
        closest: Option<String>,
    },
    /// An input was named that the engine's options do not have.
    #[error("the engine has no input `{name}`")]
    #[non_exhaustive]
    UnknownInput {
        /// The name given.
        name: String,
    },
    /// Some of the records pushed had faults. All the rest was taken, so do not push them again.
    #[error("{}", first_of(problems))]
    #[non_exhaustive]
    Input {
        /// The faults, in the order of their records.
        problems: Vec<Problem>,
    },
    /// A value could not be serialized, or a match does not fit the type asked for.
    #[error("{reason}")]
    #[non_exhaustive]
    Serde {
        /// What serde said.
        reason: String,
    },
    /// Saved state cannot be restored.
    #[error(transparent)]
    Restore(#[from] RestoreError),
    /// An event was pushed after the engine was finished.
    #[error("the engine has finished, and takes no more events")]
    Finished,
}

impl Error {
    pub(crate) fn serde(cause: impl ToString) -> Error {
        Error::Serde { reason: cause.to_string() }
    }
}

fn suggestion(name: Option<&str>) -> String {
    name.map_or(String::new(), |name| format!("; did you mean `{name}`?"))
}

fn first_of(problems: &[Problem]) -> String {
    match problems {
        [] => String::new(),
        [only] => only.to_string(),
        [first, rest @ ..] => format!("{first} (and {} more)", rest.len()),
    }
}

/// Every mistake in some rules. It displays each beside its line, with a likely fix.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct CompileError(pub(crate) cep_lang::CompileError);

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
    /// It is older than the lateness allows, and is not repaired. With repair, it still reaches the rules of one step.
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

/// Why saved state cannot be restored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RestoreError {
    /// The bytes were not written by [`Engine::save`](crate::Engine::save).
    #[error("this is not a saved engine")]
    NotSavedState,
    /// They are in the format of this version, which is newer than the library.
    #[error("the engine was saved in format {0} by a newer release")]
    Newer(u32),
    /// They were changed or cut short.
    #[error("the saved engine is damaged")]
    Damaged,
    /// They were saved by release 0.1.0 with other rules, which those bytes do not have. Restore them once with those.
    #[error("the engine was saved with different rules")]
    DifferentRules,
}
