//! From settings to tasks.

use std::io;
use std::path::Path;
use std::sync::Arc;

use futures::future::BoxFuture;

use super::{Health, Intake, Outgoing, Outlet, SinkKind, SourceKind};

/// A source's task.
pub fn open_source(_: &SourceKind, _: &Path, _: impl Intake, _: Arc<Health>) -> io::Result<BoxFuture<'static, ()>> {
    Err(io::ErrorKind::Unsupported.into())
}

/// A sink's task.
pub fn open_sink(
    _: &SinkKind,
    _: &Path,
    _: impl Outlet<Outgoing>,
    _: Arc<Health>,
) -> io::Result<BoxFuture<'static, ()>> {
    Err(io::ErrorKind::Unsupported.into())
}

impl SourceKind {
    /// Whether it could be opened.
    pub fn check(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }
}

impl SinkKind {
    /// Whether it could be opened.
    pub fn check(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }
}
