//! SQL over recorded events and matches, on DataFusion.
//!
//! `statement` reads the text, `catalog` finds the tables that it names, `names` respells it for their columns, `scan`
//! feeds those tables to DataFusion, and `answer` shapes what comes back. All that happens on a thread of its own,
//! behind a [`Query`].
//!
//! This crate serves the other `cep` crates and promises nothing to other users. Releases build it unoptimised, like
//! DataFusion, so what is done for each row belongs in `cep-io`.

#![cfg(feature = "datafusion")]

mod answer;
mod catalog;
mod error;
mod names;
mod query;
mod scan;
mod statement;
mod step;

pub use catalog::Tables;
pub use error::Error;
pub use query::Query;
pub use step::Step;
