//! Repairing what late events have made wrong.
//!
//! Each rule keeps a `history`: its inputs as `entry`s in a `log`, with its whole state now and then. For late inputs,
//! a `replay` runs their keys twice from the last such state, once as things were and once as they should have been.
//! The difference is all that changes: it goes into the rule's state, and out as `corrections`. To a rule downstream
//! those are late inputs too. Across an edit of the rule they are checked against its `ledger`.

mod corrections;
mod entry;
mod history;
pub(super) mod ledger;
mod log;
mod replay;

pub use corrections::{Corrections, Delivery, Revisions};
pub(crate) use entry::Input;
pub use history::{EPOCH_BYTES, History, Retention};
pub use log::{Log, Shelf, Shelved};
pub(crate) use replay::Patch;
