//! Abbreviations of time zones, such as `CEST`.

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};

/// The abbreviations to which the tz database gives just one offset today, by that offset in minutes. `CST`, `CDT`,
/// `IST` and `PST` have several. `MET` and `MEST` are older names that devices still use.
const UNAMBIGUOUS: [(i32, &[&str]); 25] = [
    (-660, &["SST"]),
    (-600, &["HST"]),
    (-540, &["AKST", "HDT"]),
    (-480, &["AKDT"]),
    (-420, &["MST", "PDT"]),
    (-360, &["MDT"]),
    (-300, &["EST"]),
    (-240, &["AST", "EDT"]),
    (-210, &["NST"]),
    (-180, &["ADT"]),
    (-150, &["NDT"]),
    (0, &["GMT", "UT", "UTC", "WET", "Z"]),
    (60, &["BST", "CET", "MET", "WAT", "WEST"]),
    (120, &["CAT", "CEST", "EET", "MEST", "SAST"]),
    (180, &["EAT", "EEST", "IDT", "MSK"]),
    (300, &["PKT"]),
    (420, &["WIB"]),
    (480, &["AWST", "HKT", "SGT", "WITA"]),
    (540, &["JST", "KST", "WIT"]),
    (570, &["ACST"]),
    (600, &["AEST", "ChST"]),
    (630, &["ACDT"]),
    (660, &["AEDT"]),
    (720, &["NZST"]),
    (780, &["NZDT"]),
];

/// Whether a word has the shape of one.
pub fn is_abbreviation(word: &str) -> bool {
    matches!(word, "Z" | "UT" | "ChST")
        || (3..=5).contains(&word.len()) && word.bytes().all(|it| it.is_ascii_uppercase())
}

/// What `name` means around that time: in the input's own `zone`, or else everywhere.
pub fn offset_of(name: &str, time: DateTime, zone: &TimeZone) -> Result<Offset, &'static str> {
    let own = || {
        let around = Offset::UTC.to_timestamp(time).ok()?;
        let now = zone.to_offset_info(around);
        let shifts = zone.preceding(around).take(2).chain(zone.following(around).take(1));
        let mut named = shifts.filter(|shift| shift.abbreviation() == name).map(|shift| shift.offset());
        (now.abbreviation() == name).then(|| now.offset()).or_else(|| named.next())
    };
    let anywhere = || {
        let (minutes, _) = UNAMBIGUOUS.iter().find(|(_, names)| names.contains(&name))?;
        Offset::from_seconds(60 * minutes).ok()
    };
    own().or_else(anywhere).ok_or("names a zone that is unknown or has several meanings: give the zone with --tz")
}
