//! Where a run keeps its rules' histories: in temporary files without names, so that none outlasts the process.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use cep_core::exec::repair::{Shelf, Shelved};

/// A file is full at so many bytes, and goes with the last of its pieces.
const FILE_BYTES: u64 = 16 << 20;

type Shared = Arc<Mutex<File>>;

/// It has the file that is being filled.
#[derive(Default)]
pub struct Scratch(Mutex<Option<Shared>>);

/// Its file, offset and length; or nothing if it could not be written, which costs only the reach of repair.
struct Piece(Option<(Shared, u64, usize)>);

impl Scratch {
    fn write(&self, bytes: &[u8]) -> io::Result<(Shared, u64, usize)> {
        let mut current = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let shared = current.take().map_or_else(|| tempfile::tempfile().map(|file| Arc::new(file.into())), Ok)?;
        let mut file = shared.lock().unwrap_or_else(PoisonError::into_inner);
        let offset = file.seek(SeekFrom::End(0))?;
        file.write_all(bytes)?;
        *current = (offset < FILE_BYTES).then(|| Arc::clone(&shared));
        Ok((Arc::clone(&shared), offset, bytes.len()))
    }
}

impl Shelf for Scratch {
    fn keep(&self, _: u64, bytes: Option<Bytes>) -> Arc<dyn Shelved> {
        Arc::new(Piece(bytes.and_then(|bytes| self.write(&bytes).ok())))
    }
}

impl Shelved for Piece {
    fn read(&self) -> Option<Bytes> {
        let (file, offset, length) = self.0.as_ref()?;
        let (mut file, mut bytes) = (file.lock().ok()?, vec![0; *length]);
        file.seek(SeekFrom::Start(*offset)).and_then(|_| file.read_exact(&mut bytes)).ok()?;
        Some(bytes.into())
    }
}
