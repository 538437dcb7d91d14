//! Sigma rules in, the text of ordinary rules out.
//!
//! `documents` reads the YAML, and `pipeline` applies the user's changes to each rule. `sources` knows which records a log
//! source means and where their fields are, and `types` declares those that the rules use. `detection` and `values` make a
//! rule's condition, `correlation` a rule over other rules' matches, and `pack` puts it all together.
//!
//! This crate serves the other `cep` crates and promises nothing to other users.

mod correlation;
mod detection;
mod documents;
mod pack;
mod pipeline;
mod sources;
mod spelling;
mod types;
mod values;

pub use pack::{Pack, Style};

/// A rule that cannot run.
#[derive(Clone, Debug)]
pub struct LeftOut {
    /// Where it stands.
    pub file: String,
    /// Empty if it could not be read.
    pub title: String,
    /// Why.
    pub reason: String,
}

impl std::fmt::Display for LeftOut {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let title = if self.title.is_empty() { String::new() } else { format!(" ({})", self.title) };
        f.write_str(&cep_lang::visible(&format!("{}{title}: {}", self.file, self.reason)))
    }
}

/// A pipeline that cannot be followed. Without it, all rules might look for the wrong fields.
#[derive(Debug, thiserror::Error)]
#[error("in the pipeline {file}: {reason}")]
pub struct BadPipeline {
    file: String,
    reason: String,
}

/// Why a rule cannot run.
type Reason = String;
