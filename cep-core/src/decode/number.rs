//! Numbers as people and spreadsheets write them: `1234.5`, `1234,5`, `1.234,5`, `1 234.5`.

use std::borrow::Cow;

use cep_lang::Nanos;

/// What sets thousands apart and can mean nothing else.
const SPACERS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// What an input uses as its decimal mark. It decides only numbers such as `1,234` and `1.234`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum DecimalMark {
    /// `1.234` has a fraction, and `1,234` is refused.
    #[default]
    Unknown,
    /// `1,234` is a whole number.
    Point,
    /// `1.234` is a whole number.
    Comma,
}

impl DecimalMark {
    /// The mark that `text` proves, if it is a number with just one reading.
    pub fn shown_by(text: &str) -> Option<DecimalMark> {
        match (respell(text.trim(), ',', '.'), respell(text.trim(), '.', ',')) {
            (Some(_), None) => Some(DecimalMark::Comma),
            (None, Some(_)) => Some(DecimalMark::Point),
            _ => None,
        }
    }
}

/// The number in `text`, spelled as Rust reads it.
pub fn plain(text: &str, mark: DecimalMark) -> Result<Cow<'_, str>, &'static str> {
    let is_plain =
        |byte| matches!(byte, b'0'..=b'9' | b'+' | b'-' | b'e' | b'E') || byte == b'.' && mark != DecimalMark::Comma;
    if text.bytes().all(is_plain) && text.parse::<f64>().is_ok() {
        return Ok(text.into());
    }
    match (respell(text, '.', ','), respell(text, ',', '.'), mark) {
        (Some(one), Some(other), DecimalMark::Unknown) if one != other => {
            Err("is ambiguous: its comma may mark decimals or thousands; write a decimal point, or no comma")
        }
        (_, Some(number), DecimalMark::Comma) | (Some(number), ..) | (None, Some(number), _) => Ok(number.into()),
        (None, None, _) => Err("is not a number"),
    }
}

fn respell(text: &str, decimal: char, thousands: char) -> Option<String> {
    let size = text.strip_prefix(['+', '-', '−']).unwrap_or(text);
    let sign = if text.starts_with(['-', '−']) { "-" } else { "" };
    let (whole, fraction) = size.split_once(decimal).map_or((size, None), |(whole, fraction)| (whole, Some(fraction)));
    let groups: Vec<_> = whole.split(|c| c == thousands || SPACERS.contains(&c)).collect();
    let is_grouped = (1..=3).contains(&groups[0].len())
        && !whole.starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3);
    let number = format!("{sign}{}{}{}", groups.concat(), fraction.map_or("", |_| "."), fraction.unwrap_or(""));
    let is_number = number.ends_with(|c: char| c.is_ascii_digit()) && number.parse::<f64>().is_ok();
    (is_number && (groups.len() == 1 || is_grouped)).then_some(number)
}

/// A plain number of `unit`s. It goes by the digits, since a float cannot hold a time's nanoseconds.
pub fn scaled(number: &str, unit: Nanos) -> Option<Nanos> {
    if number.contains(['e', 'E']) {
        return scaled(&number.parse::<f64>().ok().filter(|number| number.is_finite())?.to_string(), unit);
    }
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let fraction = &fraction[..fraction.len().min(18)];
    let digits: i128 = [whole, fraction].concat().parse().ok()?;
    (digits.checked_mul(unit.into())? / 10_i128.pow(fraction.len() as u32)).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::DecimalMark::{Comma, Point, Unknown};
    use super::*;

    #[test]
    fn only_one_shape_depends_on_the_mark() {
        for mark in [Unknown, Point, Comma] {
            for (text, number) in [
                ("1,5", "1.5"),
                ("1.5", "1.5"),
                ("0,125", "0.125"),
                ("-1.234,5", "-1234.5"),
                ("1,234.5", "1234.5"),
                ("1 234", "1234"),
                ("1.234.567", "1234567"),
            ] {
                assert_eq!(plain(text, mark).as_deref(), Ok(number), "{text} with {mark:?}");
            }
            for junk in ["", "-", "1,2,3", "10.0.0.7", "NaN", "inf", "12 34", "1e", "--1"] {
                assert_eq!(plain(junk, mark), Err("is not a number"), "{junk} with {mark:?}");
            }
        }
        assert_eq!([Point, Comma].map(|mark| plain("1,234", mark).unwrap()), ["1234", "1.234"]);
        assert_eq!([Unknown, Comma].map(|mark| plain("1.234", mark).unwrap()), ["1.234", "1234"]);
        assert!(plain("1,234", Unknown).unwrap_err().starts_with("is ambiguous"));
    }

    #[test]
    fn scaling_is_exact() {
        assert_eq!(scaled("1760000000.123456789", 1_000_000_000), Some(1_760_000_000_123_456_789));
        assert_eq!(scaled("-0.5", 1000), Some(-500));
        assert_eq!(scaled("1.5e3", 1), Some(1500));
        assert_eq!(scaled("1e300", 1), None);
    }
}
