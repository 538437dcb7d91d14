//! What a query sends from its thread.

use std::sync::mpsc::SyncSender;

use cep_core::ProblemKind;
use cep_io::arrays::Head;
use cep_io::relation::Remark;
use datafusion::arrow::array::RecordBatch;

use crate::Error;

/// The next thing that a query has to tell.
pub enum Step {
    /// The answer's columns. They come before its rows.
    Heads(Vec<Head>),
    /// Some of its rows, for [`cep_io::arrays::rows_of`].
    Rows(RecordBatch),
    /// A bad record or value.
    #[allow(missing_docs, reason = "the fields are named for what they hold")]
    Fault {
        input: String,
        line: u64,
        kind: ProblemKind,
        reason: String,
        /// How many of its kind this scan has met in the input, with this one. A query may scan an input twice.
        ordinal: u64,
    },
    /// Something else that the user should know, perhaps more than once.
    Remark(Remark),
}

/// `Ok(None)` is the end.
pub type Steps = SyncSender<Result<Option<Step>, Error>>;
