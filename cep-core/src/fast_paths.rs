//! Which fast paths a program may take.

/// Shortcuts that must never change a result. Tests turn them off to see that they don't.
#[derive(Clone, Copy, Debug)]
pub struct FastPaths {
    /// Finding the steps that an event may fit through indexes.
    pub indexes: Indexes,
    /// Computing conditions over whole columns.
    pub columnar: bool,
    /// Quicker detectors for plain patterns and windows.
    pub detectors: bool,
}

/// Which conditions get an index.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Indexes {
    None,
    WhereTheyPay,
    All,
}

impl Default for FastPaths {
    fn default() -> Self {
        FastPaths { indexes: Indexes::WhereTheyPay, columnar: true, detectors: true }
    }
}
