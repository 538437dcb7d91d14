//! Nanoseconds, and how durations are spelled in rules.

/// A time since the epoch, or a duration, in nanoseconds.
pub type Nanos = i64;
/// One second.
pub const SECOND: Nanos = 1_000_000_000;

const UNITS: [(&str, Nanos); 7] = [
    ("d", 86_400 * SECOND),
    ("h", 3_600 * SECOND),
    ("m", 60 * SECOND),
    ("s", SECOND),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("ns", 1),
];

/// Reads `250ms`, `1.5s` or `1h30m`.
pub fn parse_duration(text: &str) -> Option<Nanos> {
    let is_numeral = |c: char| c.is_ascii_digit() || c == '.';
    let (mut rest, mut total) = (text, 0_i64);
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeral(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeral).unwrap_or(tail.len()));
        let (_, scale) = UNITS.iter().find(|(name, _)| *name == unit)?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: i128 = [whole, fraction].concat().parse().ok()?;
        let divisor = 10_i128.checked_pow(fraction.len().try_into().ok()?)?;
        let nanos = digits.checked_mul((*scale).into())? / divisor;
        total = total.checked_add(nanos.try_into().ok()?)?;
        if tail.is_empty() {
            return Some(total);
        }
        rest = tail;
    }
}

/// Spells a duration as a rule would: `1h30m`.
pub fn format_duration(span: Nanos) -> String {
    let mut text = String::from(if span < 0 { "-" } else { "" });
    let mut rest = span.unsigned_abs();
    for (unit, scale) in UNITS {
        let scale = scale.unsigned_abs();
        if rest >= scale {
            text += &format!("{}{unit}", rest / scale);
            rest %= scale;
        }
    }
    if span == 0 { "0s".into() } else { text }
}
