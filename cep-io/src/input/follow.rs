//! Reading a file as it grows.

#[cfg(feature = "connectors")]
pub mod stored;

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use same_file::Handle;

/// Polling works on every file system, which change notices do not.
const POLL: Duration = Duration::from_millis(100);
const REMEMBERED: usize = 256;

/// Waits at the end of a file, and ends only when that file is cut back or replaced.
pub struct Tail {
    path: PathBuf,
    file: Handle,
    /// The last bytes read. If they are no longer there, the file was cut back or written over.
    last: Vec<u8>,
    /// Whether that is why it has ended.
    pub is_cut_back: bool,
}

impl Tail {
    pub fn new(path: &Path, open: Option<File>) -> io::Result<Tail> {
        let file = open.map_or_else(|| Handle::from_path(path), Handle::from_file)?;
        Ok(Tail { path: path.into(), file, last: Vec::new(), is_cut_back: false })
    }

    fn is_rewritten(&mut self) -> io::Result<bool> {
        let (file, mut now) = (self.file.as_file_mut(), Vec::new());
        file.seek_relative(-(self.last.len() as i64))?;
        file.take(self.last.len() as u64).read_to_end(&mut now)?;
        Ok(now != self.last)
    }

    /// A writer may go on with the old file for a while. It has let go once the new one has begun.
    fn is_replaced(&self) -> bool {
        let has_begun = |new: &Handle| new.as_file().metadata().is_ok_and(|about| about.len() > 0);
        Handle::from_path(&self.path).is_ok_and(|new| new != self.file && has_begun(&new))
    }

    /// Gives nothing where `read` would wait.
    pub fn read_now(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        self.is_cut_back = self.is_cut_back || self.is_rewritten()?;
        if self.is_cut_back {
            return Ok(Some(0));
        }
        // Asked before reading, so that the old file's last lines are not missed.
        let is_replaced = self.is_replaced();
        let count = self.file.as_file_mut().read(buffer)?;
        self.last.extend(&buffer[count.saturating_sub(REMEMBERED)..count]);
        self.last.drain(..self.last.len().saturating_sub(REMEMBERED));
        Ok((count > 0 || is_replaced || buffer.is_empty()).then_some(count))
    }
}

impl Read for Tail {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(count) = self.read_now(buffer)? {
                return Ok(count);
            }
            thread::sleep(POLL);
        }
    }
}
