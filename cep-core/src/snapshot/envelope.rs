//! The envelope of a saved engine: a mark, the format's version, the rules' fingerprint, the state, and a checksum of
//! all that. Numbers in the envelope are little-endian.

use xxhash_rust::xxh3::xxh3_64;

use crate::RestoreError;

const MARK: &[u8; 8] = b"cepstate";
const VERSION: u32 = 2;

pub fn seal(fingerprint: u64, state: &[u8]) -> Vec<u8> {
    let mut bytes = [&MARK[..], &VERSION.to_le_bytes(), &fingerprint.to_le_bytes(), state].concat();
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    bytes
}

/// The version, the fingerprint and the state.
pub fn open(bytes: &[u8]) -> Result<(u32, u64, &[u8]), RestoreError> {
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
    Ok((version, u64::from_le_bytes(*saved_fingerprint), state))
}
