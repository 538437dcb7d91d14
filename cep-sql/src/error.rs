//! What can go wrong with a query, in words that name the cure.

use std::io;

use cep_lang::closest;
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;

use crate::names::shown;

/// Why a query has no answer.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The text is no query that can be answered. The reason may quote the inputs.
    #[error("{0}")]
    Query(String),
    /// It needs more memory than it may have.
    #[error("the query needs more memory than it may have")]
    Memory,
    /// An input cannot be read.
    #[error(transparent)]
    Input(#[from] cep_io::Error),
    /// It has no thread, or no folder to work in.
    #[error("cannot start the query: {0}")]
    Start(#[from] io::Error),
    /// It was asked to stop.
    #[error("the query was stopped")]
    Stopped,
}

impl Error {
    /// `otherwise` is the cure where none of the `known` names is close, and they are too many to list.
    pub(crate) fn unknown(noun: &str, name: &str, known: &[&str], otherwise: &str) -> Error {
        let cure = match closest(name, known.iter().copied()) {
            Some(meant) if meant == name => "it is in another table than the one named".into(),
            Some(meant) => format!("did you mean `{meant}`?"),
            None if (1..=12).contains(&known.len()) => format!("choose from `{}`", known.join("`, `")),
            None => otherwise.into(),
        };
        Error::Query(format!("there is no {noun} `{name}`; {cure}"))
    }

    pub(crate) fn of_planning(error: DataFusionError, is_quoted: impl Fn(&str) -> bool) -> Error {
        let DataFusionError::SchemaError(cause, _) = error.find_root() else { return error.into() };
        let SchemaError::FieldNotFound { field, valid_fields } = &**cause else { return error.into() };
        // Rules put text in double quotes, and the habit carries over.
        if is_quoted(field.name()) {
            return Error::unknown("column", field.name(), &[], "if it is text, put it in single quotes");
        }
        let columns: Vec<_> = valid_fields.iter().map(|column| shown(column.name())).collect();
        Error::unknown("column", field.name(), &columns, "`DESCRIBE table` lists a table's columns")
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Error {
        if let DataFusionError::ResourcesExhausted(_) = error.find_root() {
            return Error::Memory;
        }
        // Before these words it says, for each signature of the function, why that one does not fit.
        let message = error.find_root().message();
        Error::Query(message[message.find("No function matches").unwrap_or(0)..].trim_end().replace('\t', "  "))
    }
}
