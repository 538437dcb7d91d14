//! Finding the end of a JSON string, and reading its escapes.

/// A one in each byte of a word.
pub const EACH: u64 = u64::MAX / 255;

/// Where the string that begins at `start` ends, and whether it has escapes. Gives up on one that is wrong, and on any
/// that would be no quicker here than in `serde_json`.
#[inline(always)]
pub fn end(bytes: &[u8], start: usize) -> Option<(usize, bool)> {
    let below = |word: u64, limit: u8| word.wrapping_sub(EACH * u64::from(limit)) & !word & (EACH * 0x80);
    let mut at = start + 1;
    // Most are short, and are over before a call would have begun.
    while at < start + 24
        && let Some(&word) = bytes[at..].first_chunk()
    {
        let word = u64::from_le_bytes(word);
        let stops =
            below(word ^ (EACH * u64::from(b'"')), 1) | below(word ^ (EACH * u64::from(b'\\')), 1) | below(word, b' ');
        if stops != 0 {
            at += stops.trailing_zeros() as usize / 8;
            return if bytes[at] == b'"' { Some((at + 1, false)) } else { long_end(bytes, at) };
        }
        at += 8;
    }
    match bytes.len() - at {
        ..8 => short_end(bytes, at),
        _ => long_end(bytes, at),
    }
}

#[inline]
fn short_end(bytes: &[u8], mut at: usize) -> Option<(usize, bool)> {
    at += bytes[at..].iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?;
    (bytes[at] == b'"').then_some((at + 1, false))
}

#[inline(never)]
#[allow(unsafe_code, reason = "it reads Windows' event logs more than twice as fast")]
fn long_end(bytes: &[u8], at: usize) -> Option<(usize, bool)> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the function is safe but for needing AVX2, which this processor has.
        return unsafe { end_by_avx2(bytes, at) };
    }
    let length = memchr::memchr2(b'"', b'\\', &bytes[at..])?;
    let is_plain =
        bytes[at + length] == b'"' && bytes[at..][..length].iter().fold(true, |all, byte| all & (*byte >= b' '));
    is_plain.then_some((at + length + 1, false))
}

/// Takes 32 bytes at a time, as a bit for each. Escapes are told from escaped backslashes as in simdjson (Langdale and
/// Lemire, 2019).
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn end_by_avx2(bytes: &[u8], mut at: usize) -> Option<(usize, bool)> {
    use std::arch::x86_64::{
        _mm256_cmpeq_epi8 as equal, _mm256_min_epu8 as least, _mm256_movemask_epi8 as bits, _mm256_set1_epi8 as all,
        _mm256_setr_epi64x,
    };
    const ODD: u64 = 0xaaaa_aaaa_aaaa_aaaa;
    let (mut is_escaped, mut has_escapes, mut padded) = (0, false, [0; 32]);
    loop {
        let rest = bytes.get(at..)?;
        let chunk = rest.first_chunk().unwrap_or_else(|| {
            padded[..rest.len()].copy_from_slice(rest);
            &padded
        });
        let [a, b, c, d] = std::array::from_fn(|word| i64::from_le_bytes(chunk.as_chunks().0[word]));
        let chunk = _mm256_setr_epi64x(a, b, c, d);
        let mask = |vector| u64::from(bits(vector).cast_unsigned());
        let is = |byte: u8| mask(equal(chunk, all(byte.cast_signed())));
        let (quotes, backslashes, controls) = (is(b'"'), is(b'\\'), mask(equal(least(chunk, all(0x1f)), chunk)));
        let unescaped = backslashes & !is_escaped;
        let escaped = ((unescaped << 1 | ODD).wrapping_sub(unescaped) ^ ODD) ^ (backslashes | is_escaped);
        let stops = quotes & !escaped | controls;
        let within = stops.wrapping_sub(1) & !stops & u64::from(u32::MAX);
        has_escapes |= backslashes & within != 0;
        let mut others = escaped & within & !(quotes | backslashes | is(b'n') | is(b'r'));
        while others != 0 {
            match &rest[others.trailing_zeros() as usize..] {
                [b'/' | b'b' | b'f' | b't', ..] => {}
                [b'u', digits @ ..] if digits.get(..4)?.iter().all(u8::is_ascii_hexdigit) => {}
                _ => return None,
            }
            others &= others - 1;
        }
        if stops != 0 {
            return (controls & (within + 1) == 0).then_some((at + stops.trailing_zeros() as usize + 1, has_escapes));
        }
        (at, is_escaped) = (at + 32, escaped >> 32 & 1);
    }
}

/// The text between the quotes of a string that has ended well, unless it has a rare escape.
pub fn unescaped(written: &str) -> Option<String> {
    let (bytes, mut text, mut done, mut at) = (written.as_bytes(), String::with_capacity(written.len()), 0, 0);
    // Escapes mostly lie so close together that a call to search for each would take longer.
    while let Some(skipped) = bytes[at..].iter().position(|&byte| byte == b'\\') {
        text.push_str(&written[done..at + skipped]);
        at += skipped + 2;
        done = at;
        match bytes.get(at - 1)? {
            b'\\' | b'"' | b'/' => done = at - 1,
            b'n' => text.push('\n'),
            b'r' => text.push('\r'),
            b't' => text.push('\t'),
            _ => return None,
        }
    }
    Some(text + &written[done..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_ends_and_reads_a_string_as_serde_json_does_or_gives_up() {
        let (rng, mut read) = (&mut fastrand::Rng::with_seed(1), 0);
        let pieces = [
            r"\\",
            r"\\",
            r#"\""#,
            r"\n",
            r"\t",
            r"\/",
            "a",
            "é",
            "some more text",
            r"\u00e9",
            r"\u00",
            r"\q",
            "\\",
            "\n",
            "\"",
        ];
        for _ in 0..50_000 {
            let kinds = rng.choice([3, 9, 9, 10, pieces.len()]).unwrap();
            let inner = String::from_iter((0..rng.usize(..40)).map(|_| pieces[rng.usize(..kinds)]));
            let text = format!("\"{inner}{}", ["", "\"", "\",\"\\q\n"][rng.usize(..3)]);
            let mut strings = serde_json::Deserializer::from_str(&text).into_iter::<String>();
            let Some((end, has_escapes)) = end(text.as_bytes(), 0) else { continue };
            let (expected, written) = (strings.next().unwrap().expect(&text), &text[1..end - 1]);
            assert_eq!((end, has_escapes), (strings.byte_offset(), written.contains('\\')), "{text}");
            assert!(unescaped(written).map_or(written.contains(r"\u"), |text| text == expected), "{text}");
            read += 1;
        }
        assert!(read > 1000, "{read}");
    }
}
