//! Knowing a file again after it was renamed, copied or packed, and finding the one that follows it.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use cep_io::follow::stored::unpacked;

/// A file, by what was read of it. An inode alone would not do: it is used again, and a copy has another.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Mark {
    pub inode: u64,
    /// How many bytes were read, after unpacking.
    pub length: u64,
    pub hash: u64,
}

impl Mark {
    /// It gives up when it is no longer `wanted`, since a large file takes long.
    fn fits(&self, mut file: &File, wanted: &dyn Fn() -> io::Result<()>) -> io::Result<bool> {
        let mut bytes = unpacked(file.try_clone()?)?.take(self.length);
        let (mut hash, mut buffer) = (Xxh3::new(), vec![0; 1 << 16]);
        loop {
            wanted()?;
            match bytes.read(&mut buffer) {
                Ok(0) => break,
                Ok(count) => hash.update(&buffer[..count]),
                Err(cause) if cause.raw_os_error().is_some() => return Err(cause),
                // It is packed, and damaged.
                Err(_) => break,
            }
        }
        file.rewind()?;
        Ok(bytes.limit() == 0 && hash.digest() == self.hash)
    }

    /// Looks at `path` and beside it.
    pub fn find(&self, path: &Path, wanted: &dyn Fn() -> io::Result<()>) -> io::Result<Option<File>> {
        let mut files = beside(path);
        files.retain(|(other, about)| about.ino() == self.inode || other == path || is_rotated(other, path));
        files.sort_by_key(|(other, about)| (about.ino() == self.inode, other != path, about.modified().ok()));
        for (other, about) in files.iter().rev() {
            match File::open(other) {
                Ok(file) if self.fits(&file, wanted)? => return Ok(Some(file)),
                Err(cause) if about.ino() == self.inode || cause.kind() != io::ErrorKind::PermissionDenied => {
                    return Err(cause);
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// The rotated file that was written next after this one, which is `finished`. There is one only if `path`
    /// was rotated twice in the meantime.
    pub fn successor(
        &self,
        finished: &File,
        path: &Path,
        wanted: &dyn Fn() -> io::Result<()>,
    ) -> io::Result<Option<File>> {
        let written = finished.metadata()?.modified().ok();
        let mut files = beside(path);
        files.retain(|(other, about)| is_rotated(other, path) && about.len() > 0 && about.modified().ok() > written);
        // One that is still being packed has neither its contents nor its time yet.
        files.retain(|(other, _)| {
            other.extension().is_none_or(|ending| ending != "gz") || !other.with_extension("").exists()
        });
        files.sort_by_key(|(_, about)| about.modified().ok());
        for (other, _) in files {
            let file = File::open(other)?;
            if !self.fits(&file, wanted)? {
                return Ok(Some(file));
            }
        }
        Ok(None)
    }
}

/// The plain files in the same folder, with `path` itself.
fn beside(path: &Path) -> Vec<(PathBuf, Metadata)> {
    let entries = fs::read_dir(path.with_file_name(".")).into_iter().flatten().flatten();
    let others = entries.map(|entry| path.with_file_name(entry.file_name())).filter(|other| other != path);
    let described = others.chain([path.into()]).filter_map(|file| fs::metadata(&file).ok().map(|about| (file, about)));
    described.filter(|(_, about)| about.is_file()).collect()
}

/// Such as `app.log.1` or `app.log-20260101.gz` for `app.log`.
fn is_rotated(other: &Path, path: &Path) -> bool {
    let [other, name] = [other, path].map(|path| path.file_name().unwrap_or_default().as_encoded_bytes());
    let ending = other.strip_suffix(b".gz").unwrap_or(other).strip_prefix(name).unwrap_or_default();
    matches!(ending, [b'.' | b'-' | b'_', .., b'0'..=b'9'])
        && ending.iter().all(|byte| byte.is_ascii_digit() || b".-_".contains(byte))
}
