//! Reading a file as it grows.

pub mod stored;

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, bounded};
use same_file::Handle;

/// Polling works on every file system, which change notices do not.
const POLL: Duration = Duration::from_millis(100);
const REMEMBERED: usize = 256;
/// A writer that is silent for this long has finished its record of several lines.
pub const PAUSE: Duration = Duration::from_millis(500);

/// Waits at the end of a file, and ends only when that file is cut back or replaced.
pub struct Tail {
    /// The name that it follows.
    pub path: PathBuf,
    file: Handle,
    /// The last bytes read. If they are no longer there, the file was cut back or written over.
    last: Vec<u8>,
    /// Whether that is why it has ended.
    pub is_cut_back: bool,
}

impl Tail {
    /// Follows the file at a path, beginning with `open` if that is given.
    pub fn new(path: &Path, open: Option<File>) -> io::Result<Tail> {
        let file = open.map_or_else(|| Handle::from_path(path), Handle::from_file)?;
        Ok(Tail { path: path.into(), file, last: Vec::new(), is_cut_back: false })
    }

    /// The file that it reads, which may have lost the name.
    pub fn file(&self) -> &File {
        self.file.as_file()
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

/// Fails with [`io::ErrorKind::WouldBlock`] once for each [`PAUSE`] after a whole line, and can then be read on.
pub struct Pausing {
    pieces: Receiver<io::Result<Vec<u8>>>,
    piece: io::Cursor<Vec<u8>>,
    is_after_line: bool,
}

impl Pausing {
    /// Reads the source on a thread of its own.
    pub fn new(mut source: impl Read + Send + 'static) -> Pausing {
        let (sender, pieces) = bounded(0);
        thread::spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            loop {
                let piece = source.read(&mut buffer).map(|count| buffer[..count].to_vec());
                if piece.as_ref().is_ok_and(Vec::is_empty) || sender.send(piece).is_err() {
                    return;
                }
            }
        });
        Pausing { pieces, piece: io::Cursor::default(), is_after_line: false }
    }
}

impl Read for Pausing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.position() == self.piece.get_ref().len() as u64 {
            match self.pieces.recv_timeout(PAUSE) {
                Ok(piece) => self.piece = io::Cursor::new(piece?),
                Err(RecvTimeoutError::Disconnected) => return Ok(0),
                Err(_) if std::mem::take(&mut self.is_after_line) => return Err(io::ErrorKind::WouldBlock.into()),
                Err(_) => continue,
            }
            self.is_after_line = self.piece.get_ref().contains(&b'\n');
        }
        self.piece.read(buffer)
    }
}
