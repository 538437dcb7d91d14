//! Reading a file as it grows.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use same_file::Handle;

/// Polling works on every file system, which change notices do not.
const POLL: Duration = Duration::from_millis(25);

/// Waits at the end of a file, and ends only when that file is cut back or replaced.
pub struct Tail {
    path: PathBuf,
    file: Handle,
    position: u64,
}

impl Tail {
    pub fn new(path: &Path, open: Option<File>) -> io::Result<Tail> {
        let file = open.map_or_else(|| Handle::from_path(path), Handle::from_file)?;
        Ok(Tail { path: path.into(), file, position: 0 })
    }

    /// A writer may go on with the old file for a while. It has let go once the new one has begun.
    fn is_replaced(&self) -> bool {
        let has_begun = |new: &Handle| new.as_file().metadata().is_ok_and(|about| about.len() > 0);
        Handle::from_path(&self.path).is_ok_and(|new| new != self.file && has_begun(&new))
    }
}

impl Read for Tail {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if self.file.as_file().metadata()?.len() < self.position {
                return Ok(0);
            }
            // Asked before reading, so that the old file's last lines are not missed.
            let is_replaced = self.is_replaced();
            let count = self.file.as_file_mut().read(buffer)?;
            self.position += count as u64;
            if count > 0 || is_replaced || buffer.is_empty() {
                return Ok(count);
            }
            thread::sleep(POLL);
        }
    }
}
