//! Bytes that are put aside and read back: in memory while they are few, and then in a temporary file without a name.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex, PoisonError};

use tempfile::SpooledTempFile;

const IN_MEMORY: usize = 1 << 20;

/// Writing adds to the end of what all its clones share. Each clone reads on from a place of its own.
#[derive(Clone)]
pub struct Spool {
    file: Arc<Mutex<SpooledTempFile>>,
    position: u64,
}

impl Default for Spool {
    fn default() -> Spool {
        Spool { file: Arc::new(Mutex::new(SpooledTempFile::new(IN_MEMORY))), position: 0 }
    }
}

impl Spool {
    /// A clone that reads what is written next.
    pub fn at_end(&self) -> io::Result<Spool> {
        Ok(Spool { position: self.with(SeekFrom::End(0), Seek::stream_position)?, ..self.clone() })
    }

    fn with<T>(&self, place: SeekFrom, work: impl FnOnce(&mut SpooledTempFile) -> io::Result<T>) -> io::Result<T> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(place).and_then(|_| work(&mut file)).map_err(|cause| {
            let folder = tempfile::env::temp_dir();
            io::Error::other(format!(
                "a temporary file in {} failed: {cause}; TMPDIR names another folder",
                folder.display()
            ))
        })
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.with(SeekFrom::End(0), |file| file.write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Spool {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.with(SeekFrom::Start(self.position), |file| file.read(buffer))?;
        self.position += count as u64;
        Ok(count)
    }
}
