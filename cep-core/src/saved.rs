//! The envelope of saved state: a mark, the format's version, the rules' fingerprint, the state in
//! postcard's encoding, and a checksum of all that. Numbers in the envelope are little-endian.

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

const MARK: &[u8; 8] = b"cepstate";
const VERSION: u32 = 1;

/// Why saved state cannot be restored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RestoreError {
    /// The bytes were not written by [`Engine::save`](crate::Engine::save).
    #[error("this is not a saved engine")]
    NotSavedState,
    /// They are in the format of this version, which is newer than the library.
    #[error("the engine was saved in format {0} by a newer release; this one reads format {VERSION}")]
    Newer(u32),
    /// They were changed or cut short.
    #[error("the saved engine is damaged")]
    Damaged,
    /// They were saved with other rules. Layout, comments, tests and tables' rows may differ.
    #[error("the engine was saved with different rules")]
    DifferentRules,
}

pub fn encode(state: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(state, Vec::with_capacity(64)).expect("the engine's types have known lengths, and a Vec grows")
}

pub fn seal(fingerprint: u64, state: &impl Serialize) -> Vec<u8> {
    let mut bytes = [&MARK[..], &VERSION.to_le_bytes(), &fingerprint.to_le_bytes(), &encode(state)].concat();
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    bytes
}

pub fn open<T: DeserializeOwned>(fingerprint: u64, bytes: &[u8]) -> Result<T, RestoreError> {
    use RestoreError::*;
    let (version, rest) = bytes.strip_prefix(MARK).ok_or(NotSavedState)?.split_first_chunk().ok_or(Damaged)?;
    let version = u32::from_le_bytes(*version);
    if version > VERSION {
        return Err(Newer(version));
    }
    let (saved_fingerprint, rest) = rest.split_first_chunk().ok_or(Damaged)?;
    let (state, checksum) = rest.split_last_chunk().ok_or(Damaged)?;
    if xxh3_64(&bytes[..bytes.len() - checksum.len()]) != u64::from_le_bytes(*checksum) {
        return Err(Damaged);
    }
    if u64::from_le_bytes(*saved_fingerprint) != fingerprint {
        return Err(DifferentRules);
    }
    postcard::from_bytes(state).map_err(|_| Damaged)
}
