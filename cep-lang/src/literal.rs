//! How numbers, times and strings are spelled in rules.

use crate::{Nanos, Text, Value, parse_duration};

/// Reads `0x1F`. All 64 bits may be used, as in a mask; the highest makes the int negative.
pub fn parse_hex(text: &str) -> Option<i64> {
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).filter(|digits| !digits.starts_with('+'))?;
    u64::from_str_radix(digits, 16).ok().map(u64::cast_signed)
}

/// Reads an int, a float or a duration.
pub(crate) fn parse_quantity(text: &str) -> Result<Value, String> {
    let plain = text.replace('_', "");
    let (sign, size) = plain.strip_prefix('-').map_or((1, plain.as_str()), |size| (-1, size));
    if size.bytes().all(|byte| byte.is_ascii_digit()) {
        return plain.parse().map(Value::Int).map_err(|_| format!("`{text}` is too large for an int"));
    }
    let float = plain.parse().ok().map(Value::float).filter(|value| !value.is_null());
    (parse_hex(size).map(|number| Value::Int(number.wrapping_mul(sign))).or(float))
        .or_else(|| parse_duration(size).map(|span| Value::Duration(sign * span)))
        .ok_or_else(|| format!("`{text}` is not a number or a duration"))
}

/// Reads RFC 3339, or a date and time without an offset as UTC.
pub(crate) fn parse_time(text: &str) -> Option<Nanos> {
    let in_utc = |_| jiff::tz::Offset::UTC.to_timestamp(text.parse()?);
    text.parse::<jiff::Timestamp>().or_else(in_utc).ok()?.as_nanosecond().try_into().ok()
}

/// The text between a literal's quotes. Only double quotes have escapes.
pub(crate) fn unquote(literal: &str) -> Result<Text, String> {
    let inner = &literal[1..literal.len() - 1];
    if literal.starts_with('\'') {
        return Ok(inner.into());
    }
    let mut text = Text::default();
    let mut chars = inner.chars();
    while let Some(c) = chars.next() {
        if c != '\\' {
            text.push(c);
            continue;
        }
        text.push(match chars.next().unwrap_or('\\') {
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            same @ ('\\' | '"' | '\'') => same,
            'u' => {
                let digits: String = chars.by_ref().take(4).filter(char::is_ascii_hexdigit).collect();
                let code = u32::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == 4);
                let code = code.ok_or("`\\u` needs four hexadecimal digits")?;
                char::from_u32(code).ok_or("this `\\u` is half of a character; type the character itself")?
            }
            other => return Err(format!("`\\{other}` is not an escape")),
        });
    }
    Ok(text)
}

/// Spells out the characters that a terminal or a renderer would act on.
pub fn visible(text: &str) -> String {
    let is_obeyed = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if is_obeyed(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{SECOND, format_duration};

    #[test]
    fn durations_are_exact() {
        assert_eq!(parse_duration("1h30m"), Some(5_400 * SECOND));
        assert_eq!(parse_duration("0.1s"), Some(100_000_000));
        assert_eq!(format_duration(-90_001_000_000), "-1m30s1ms");
        for bad in ["", "5", "s", "5min", "1.2.3s", "999999999d", "5m3"] {
            assert_eq!(parse_duration(bad), None, "{bad}");
        }
    }

    #[test]
    fn quantities_keep_their_kind() {
        assert_eq!(parse_quantity("-9223372036854775808"), Ok(Value::Int(i64::MIN)));
        assert_eq!(parse_quantity("1_000"), Ok(Value::Int(1000)));
        assert_eq!(parse_quantity("0x1F"), Ok(Value::Int(31)));
        assert_eq!(parse_quantity("1e3"), Ok(Value::Float(1000.0)));
        assert_eq!(parse_quantity("-2s"), Ok(Value::Duration(-2 * SECOND)));
        assert!(parse_quantity("1e999").is_err());
    }
}
