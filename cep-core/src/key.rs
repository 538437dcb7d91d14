//! The values of a rule's `by`: as an operator holds them, and as a hit looks for them.

use std::hash::{BuildHasher, Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr};

use cep_lang::Value;
use foldhash::SharedSeed;
use foldhash::fast::SeedableRandomState;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

pub type Key = SmallVec<[Value; 1]>;

/// A short key in two words, which are copied, hashed and compared without a call or a loop.
/// The last byte says what the others hold.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Packed(u64, u64);

const NO_PARTS: u8 = 0;
const INT: u8 = 1;
const IPV4: u8 = 2;
const UNPACKED: u8 = 3;
/// Plus the text's length.
const TEXT: u8 = 16;
const LONGEST_TEXT: usize = 15;
/// For each length, the bits of a text.
const MASKS: [u128; LONGEST_TEXT + 1] = {
    let (mut masks, mut length) = ([0; _], 1);
    while length <= LONGEST_TEXT {
        masks[length] = masks[length - 1] << 8 | 0xff;
        length += 1;
    }
    masks
};

impl Hash for Packed {
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u128(self.bits());
    }
}

impl Packed {
    pub const NO_PARTS: Packed = Packed::new(NO_PARTS, 0);
    /// Stands for every key that does not fit.
    pub const UNPACKED: Packed = Packed::new(UNPACKED, 0);

    #[inline]
    const fn new(kind: u8, bits: u128) -> Packed {
        Packed(bits as u64, (bits >> 64) as u64 | (kind as u64) << 56)
    }

    #[inline(always)]
    pub fn of(key: &[Value]) -> Packed {
        match key {
            [Value::String(text)] => Packed::text(text.as_bytes()),
            [Value::Int(number)] => Packed::int(*number),
            [Value::Ip(IpAddr::V4(address))] => Packed::new(IPV4, address.to_bits().into()),
            [] => Packed::NO_PARTS,
            _ => Packed::UNPACKED,
        }
    }

    #[inline]
    pub fn int(number: i64) -> Packed {
        Packed::new(INT, number.cast_unsigned().into())
    }

    /// Reads from both ends, since two reads that overlap are quicker than a copy of unknown length.
    #[inline(always)]
    pub fn text(text: &[u8]) -> Packed {
        let length = text.len();
        let bits = if length > LONGEST_TEXT {
            return Packed::UNPACKED;
        } else if let (Some(&head), Some(&tail)) = (text.first_chunk(), text.last_chunk()) {
            u128::from(u64::from_le_bytes(head)) | u128::from(u64::from_le_bytes(tail)) << (8 * (length - 8))
        } else if let (Some(&head), Some(&tail)) = (text.first_chunk(), text.last_chunk()) {
            (u64::from(u32::from_le_bytes(head)) | u64::from(u32::from_le_bytes(tail)) << (8 * (length - 4))).into()
        } else {
            let byte = |at: usize| text.get(at).map_or(0, |&byte| u64::from(byte) << (8 * at));
            (byte(0) | byte(1) | byte(2)).into()
        };
        Packed::new(TEXT + length as u8, bits)
    }

    /// The same for the first `length` bytes of a longer text, which takes no branch.
    #[inline(always)]
    pub fn prefix(text: &[u8], length: usize) -> Packed {
        match text.first_chunk() {
            Some(&bytes) if length <= LONGEST_TEXT => {
                Packed::new(TEXT + length as u8, u128::from_le_bytes(bytes) & MASKS[length])
            }
            _ => Packed::text(&text[..length]),
        }
    }

    #[inline(always)]
    fn bits(self) -> u128 {
        u128::from(self.0) | u128::from(self.1) << 64
    }

    #[inline]
    fn part(self) -> Option<Value> {
        let bytes = self.bits().to_le_bytes();
        match bytes[LONGEST_TEXT] {
            INT => Some(Value::Int(self.0 as i64)),
            IPV4 => Some(Value::Ip(Ipv4Addr::from_bits(self.0 as u32).into())),
            kind => {
                Some(Value::String(str::from_utf8(bytes.get(..usize::from(kind.checked_sub(TEXT)?))?).ok()?.into()))
            }
        }
    }
}

/// Is the same on all threads, and another in each process, so that no input can be made to collide.
pub struct KeyHasher(SeedableRandomState);

impl Default for KeyHasher {
    #[inline]
    fn default() -> Self {
        KeyHasher(SeedableRandomState::with_seed(0, SharedSeed::global_random()))
    }
}

impl KeyHasher {
    #[inline(always)]
    pub fn hash(&self, packed: Packed, parts: &[Value]) -> u32 {
        let hash = if parts.is_empty() || packed != Packed::UNPACKED {
            self.0.hash_one(packed)
        } else {
            self.0.hash_one(parts)
        };
        (hash ^ hash >> 32) as u32
    }
}

/// A key that is being looked for.
#[derive(Clone, Copy)]
pub struct KeyRef<'k> {
    pub hash: u32,
    pub packed: Packed,
    /// Needed only if it is not packed.
    pub parts: &'k [Value],
}

impl<'k> KeyRef<'k> {
    pub fn of(key: &'k [Value]) -> KeyRef<'k> {
        KeyRef::new(Packed::of(key), key)
    }

    #[inline(always)]
    pub fn new(packed: Packed, parts: &'k [Value]) -> KeyRef<'k> {
        KeyRef { hash: KeyHasher::default().hash(packed, parts), packed, parts }
    }

    #[inline(always)]
    pub fn is(&self, key: &OwnedKey) -> bool {
        self.packed == key.packed && key.parts.as_ref().is_none_or(|parts| are_equal(parts, self.parts))
    }

    #[inline]
    pub fn each_part(&self, mut take: impl FnMut(&Value)) {
        match self.packed.part() {
            Some(only) => take(&only),
            None => self.parts.iter().for_each(take),
        }
    }

    #[inline]
    pub fn held(self) -> OwnedKey {
        OwnedKey {
            packed: self.packed,
            parts: (self.packed == Packed::UNPACKED).then(|| Box::new(self.parts.iter().cloned().collect())),
        }
    }
}

/// Apart, so that the search for a packed key stays small enough to be inlined.
#[inline(never)]
fn are_equal(one: &Key, other: &[Value]) -> bool {
    one[..] == *other
}

/// A key as an operator holds it.
pub struct OwnedKey {
    packed: Packed,
    parts: Option<Box<Key>>,
}

impl OwnedKey {
    pub fn to_key(&self) -> Key {
        match self.packed.part() {
            Some(only) => Key::from_buf([only]),
            None => self.parts.as_deref().cloned().unwrap_or_default(),
        }
    }

    pub fn hash(&self) -> u32 {
        KeyRef::new(self.packed, self.parts.as_ref().map_or(&[], |parts| parts)).hash
    }

    #[inline(always)]
    pub fn heap_bytes(&self) -> usize {
        self.parts.as_ref().map_or(0, |parts| parts.iter().map(|part| size_of::<Key>() + part.heap_bytes()).sum())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_pack_alike_only_if_they_are_equal() {
        let texts = ["abcdefghijklmnopq", "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0", "é☃𝄞é☃𝄞"];
        let texts = texts.iter().flat_map(|text| (0..=text.len()).filter_map(|length| text.get(..length)));
        let others = [0, 97, -1, i64::MIN].map(Value::Int).into_iter().chain([Value::Time(0), Value::Null]);
        let addresses = ["0.0.0.97", "255.0.0.1", "::61"].map(|address| Value::Ip(address.parse().unwrap()));
        let values = texts.map(|text| Value::String(text.into())).chain(others).chain(addresses);
        let keys: Vec<_> = values.map(|only| vec![only]).chain([vec![], vec![Value::Int(0); 2]]).collect();
        for key in &keys {
            let packed = Packed::of(key);
            let sought = KeyRef::new(packed, if packed == Packed::UNPACKED { key } else { &[] });
            assert_eq!(sought.held().to_key()[..], key[..]);
            assert!(keys.iter().all(|other| sought.is(&KeyRef::of(other).held()) == (key == other)), "{key:?}");
            if let [Value::String(text)] = &key[..] {
                assert!(Packed::prefix(format!("{text}and all that follows it").as_bytes(), text.len()) == packed);
            }
        }
    }
}
