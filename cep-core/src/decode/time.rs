//! Dates and times as logs and spreadsheets spell them.

use std::cell::Cell;

use cep_lang::{Nanos, SECOND};
use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use super::zones;

const DAY: Nanos = 86_400 * SECOND;
/// A log that steps back by more than this, in an hour that comes twice, has begun its second turn.
const DISORDER: Nanos = 600 * SECOND;
pub const OUT_OF_RANGE: &str = "is outside the years 1678 to 2261";

/// Dates that can be read in just one way. Where one begins like another, the longer comes first.
const DATES: [&str; 16] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%Y.%m.%d",
    "%d/%b/%Y",
    "%d-%b-%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%a, %d %b %Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%Y %b %d",
    "%a %b %d %Y",
    "%b %d",
    "%a %b %d",
];
const CLOCKS: [&str; 4] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];
const OFFSETS: [&str; 3] = ["%:z", "%z", "%:::z"];

/// Where the year comes from when a time has none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Year {
    /// From nowhere, so such a time is refused.
    #[default]
    Required,
    /// The input begins in this year.
    BeginsIn(i16),
    /// The input begins in the twelve months before it is read.
    Recent,
    /// Each time is in the twelve months before it arrives, whatever came before it. Many senders share such an input.
    OfArrival,
}

/// A time as written.
struct Written<'t> {
    year: Option<i16>,
    month: i8,
    day: i8,
    clock: Time,
    offset: Option<Offset>,
    /// Such as `CEST`, in place of an offset.
    abbreviation: Option<&'t str>,
}

/// What an input's earlier events say about the times of its next ones.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct TimeContext {
    /// The time of the last event that had one.
    pub previous: Option<Nanos>,
    /// That of the one before, in case the last was wild.
    pub earlier: Option<Nanos>,
    /// When the last arrived.
    pub arrival: Nanos,
}

/// Reads one input's times, filling in what they leave out from the time before.
pub struct TimeReader {
    pub zone: TimeZone,
    pub year: Year,
    /// When the records at hand arrived.
    pub arrival: Nanos,
    pub context: TimeContext,
    /// Set when a time takes its year or its hour from the context.
    pub has_leaned: Cell<bool>,
}

impl TimeReader {
    pub fn new(zone: TimeZone, year: Year, arrival: Nanos) -> TimeReader {
        TimeReader { zone, year, arrival, context: TimeContext::default(), has_leaned: Cell::new(false) }
    }

    /// Notes an event's time, for those that follow.
    #[inline]
    pub fn follow(&mut self, time: Nanos) {
        self.context = TimeContext { previous: Some(time), earlier: self.context.previous, arrival: self.arrival };
    }

    /// Reads any spelling that has just one reading.
    pub fn detect(&self, text: &str) -> Result<Nanos, &'static str> {
        let is_placed = |pieces: &Pieces| pieces.time_zone_annotation().is_none() || pieces.offset().is_some();
        let iso = Pieces::parse(text).ok().filter(is_placed).map(|pieces| {
            let (date, clock) = (pieces.date(), pieces.time().unwrap_or_default());
            Written {
                year: Some(date.year()),
                month: date.month(),
                day: date.day(),
                clock,
                offset: pieces.to_numeric_offset(),
                abbreviation: None,
            }
        });
        match iso.or_else(|| DATES.iter().find_map(|layout| spelled(layout, text))) {
            Some(written) => self.resolve(&written),
            None if ["%d/%d/%Y", "%d-%d-%Y"]
                .iter()
                .any(|layout| BrokenDownTime::parse_prefix(layout, text).is_ok()) =>
            {
                Err("may have the day or the month first: declare its layout, as in time(\"%d/%m/%Y %H:%M:%S\")")
            }
            None => Err("is not a time: if it is one, declare its layout, as in time(\"%d.%m.%y %H:%M\")"),
        }
    }

    /// Reads a `strptime` layout.
    pub fn in_layout(&self, layout: &str, text: &str) -> Result<Nanos, &'static str> {
        const MISFIT: &str = "does not fit the declared layout";
        let (parts, abbreviation) = match layout.split_once("%Z") {
            None => (BrokenDownTime::parse(layout, text), None),
            // The library writes abbreviations, but does not read them.
            Some((before, after)) => {
                let (_, used) = BrokenDownTime::parse_prefix(before, text).map_err(|_| MISFIT)?;
                let (name, rest) = split_letters(text.get(used..).ok_or(MISFIT)?);
                (BrokenDownTime::parse([before, after].concat(), [&text[..used], rest].concat()), Some(name))
            }
        };
        let parts = parts.map_err(|_| MISFIT)?;
        if let Some(time) = parts
            .timestamp()
            .or_else(|| parts.iana_time_zone().and(parts.to_zoned_datetime().ok()).map(Timestamp::from))
        {
            return nanos(time);
        }
        let (year, month, day) = match parts.to_date() {
            Ok(date) => (Some(date.year()), date.month(), date.day()),
            Err(_) => (parts.year(), parts.month().ok_or(MISFIT)?, parts.day().ok_or(MISFIT)?),
        };
        self.resolve(&Written {
            year,
            month,
            day,
            clock: parts.to_time().map_err(|_| MISFIT)?,
            offset: parts.offset(),
            abbreviation,
        })
    }

    /// Whether every time gets the same year and hour in either context.
    pub fn reads_alike_in(&self, one: TimeContext, other: TimeContext) -> bool {
        let times = [one.previous, one.earlier, other.previous, other.earlier];
        let (Some(from), Some(to)) = (times.into_iter().min().flatten(), times.into_iter().max().flatten()) else {
            return times[..2] == times[2..];
        };
        let next_shift = self.zone.following(timestamp(from.saturating_sub(DAY))).next();
        self.date_of(from).first_of_month() == self.date_of(to).first_of_month()
            && next_shift.is_none_or(|shift| shift.timestamp() > timestamp(to.saturating_add(DAY)))
    }

    fn date_of(&self, time: Nanos) -> Date {
        self.zone.to_datetime(timestamp(time)).date()
    }

    /// The year of a time that has none.
    fn year_of(&self, month: i8, day: i8) -> Result<i16, &'static str> {
        let first_year = match self.year {
            Year::Required => return Err("has no year: give one with --year"),
            Year::BeginsIn(year) => year,
            Year::Recent | Year::OfArrival => {
                let tomorrow = self.date_of(self.arrival.saturating_add(DAY));
                tomorrow.year() - i16::from((month, day) > (tomorrow.month(), tomorrow.day()))
            }
        };
        if self.year == Year::OfArrival {
            return Ok(first_year);
        }
        self.has_leaned.set(true);
        // Within six months of an earlier date. A straggler from December may come after January has begun.
        let around =
            |date: Date| date.year() + i16::from(month - date.month() < -6) - i16::from(month - date.month() > 6);
        let is_near = |&date: &Date| {
            Date::new(around(date), month, day).is_ok_and(|own| own.duration_since(date).as_hours().abs() <= 7 * 24)
        };
        let [previous, earlier] =
            [self.context.previous, self.context.earlier].map(|time| time.map(|it| self.date_of(it)));
        // One wild date must not give its year to all that follow.
        let is_likely = |date: &Date| {
            earlier.is_some()
                || (first_year - 1..=first_year.max(self.date_of(self.arrival).year())).contains(&date.year())
        };
        let anchor = previous.filter(is_near).or(earlier.filter(is_near)).or_else(|| previous.filter(is_likely));
        Ok(anchor.map_or(first_year, around))
    }

    fn resolve(&self, written: &Written) -> Result<Nanos, &'static str> {
        let year = written.year.map_or_else(|| self.year_of(written.month, written.day), Ok)?;
        let date = Date::new(year, written.month, written.day).map_err(|_| match written.year {
            Some(_) => "is not a day of the calendar",
            None => "is not a day of the year assumed: give the right one with --year",
        })?;
        let civil = date.to_datetime(written.clock);
        let at = |offset: Offset| nanos(offset.to_timestamp(civil).map_err(|_| OUT_OF_RANGE)?);
        if let Some(offset) = written.offset {
            return at(offset);
        } else if let Some(name) = written.abbreviation {
            return at(zones::offset_of(name, civil, &self.zone)?);
        }
        match self.zone.to_ambiguous_timestamp(civil).offset() {
            AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Gap { before: offset, .. } => at(offset),
            // When the clocks go back an hour comes twice, and the time before tells which is meant.
            AmbiguousOffset::Fold { before, after } => {
                let (first, second) = (at(before)?, at(after)?);
                self.has_leaned.set(true);
                let is_past = |previous: Nanos| previous > first + DISORDER;
                Ok(if self.context.previous.is_some_and(is_past) { second } else { first })
            }
        }
    }
}

/// What a clock in `zone` meant by a recent time, unless the text names a zone itself.
pub fn local_time(text: &str, zone: &TimeZone, arrival: Nanos) -> Option<Nanos> {
    let read_in = |zone| TimeReader::new(zone, Year::OfArrival, arrival).detect(text).ok();
    let is_local = read_in(TimeZone::UTC)? != read_in(TimeZone::fixed(Offset::constant(1)))?;
    read_in(zone.clone()).filter(|_| is_local)
}

/// A date in `layout`, then perhaps a time of day, then perhaps a zone. The year may come last, as `date` prints it.
fn spelled<'t>(layout: &str, text: &'t str) -> Option<Written<'t>> {
    let (date, used) = BrokenDownTime::parse_prefix(layout, text).ok()?;
    let rest = text.get(used..).filter(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))?;
    let rest = rest.trim_start_matches([' ', 'T', ':', ',']);
    let (clock, rest) = match CLOCKS.iter().find_map(|layout| BrokenDownTime::parse_prefix(layout, rest).ok()) {
        Some((clock, used)) => (clock.to_time().ok()?, rest.get(used..)?),
        None if rest.starts_with(char::is_alphabetic) && !matches!(rest, "UTC" | "GMT" | "Z") => return None,
        None => (Time::midnight(), rest),
    };
    let last_year = rest.rsplit_once(' ').filter(|(_, word)| date.year().is_none() && !word.starts_with(['+', '-']));
    let last_year = last_year.and_then(|(rest, word)| Some((rest, Some(word.parse().ok()?))));
    let (rest, year) = last_year.unwrap_or((rest, date.year()));
    let offset = |text| OFFSETS.iter().find_map(|layout| BrokenDownTime::parse(layout, text).ok())?.offset();
    let (offset, abbreviation) = match split_letters(rest.trim()) {
        ("", "") => (None, None),
        (name, "") if zones::is_abbreviation(name) => (None, Some(name)),
        // Go adds the abbreviation to the offset.
        ("" | "UTC" | "GMT", rest) => (Some(offset(rest.trim_end_matches(char::is_alphabetic).trim())?), None),
        _ => return None,
    };
    // A year of two digits could as well be the day.
    let (month, day) = (date.month()?, date.day()?);
    year.is_none_or(|year| year >= 1000).then_some(Written { year, month, day, clock, offset, abbreviation })
}

fn split_letters(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_alphabetic).count())
}

fn nanos(time: Timestamp) -> Result<Nanos, &'static str> {
    time.as_nanosecond().try_into().map_err(|_| OUT_OF_RANGE)
}

/// Every `Nanos` is within jiff's range.
pub fn timestamp(time: Nanos) -> Timestamp {
    Timestamp::from_nanosecond(time.into()).unwrap_or_default()
}

/// The unit of a number since the epoch, by its size.
#[inline]
pub fn epoch_unit(size: u64) -> Nanos {
    match size {
        ..100_000_000_000 => SECOND,
        100_000_000_000..100_000_000_000_000 => 1_000_000,
        100_000_000_000_000..100_000_000_000_000_000 => 1_000,
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reader(zone: &str, year: Year) -> TimeReader {
        let arrival = nanos("2025-03-01T00:00:00Z".parse().unwrap()).unwrap();
        TimeReader::new(TimeZone::get(zone).unwrap(), year, arrival)
    }

    fn read_in_turn(mut reader: TimeReader, texts: &[&str]) -> Vec<String> {
        let mut read = |text| {
            let time = reader.detect(text).expect(text);
            reader.follow(time);
            timestamp(time).to_string()
        };
        texts.iter().map(|text| read(text)).collect()
    }

    #[test]
    fn spellings_with_one_reading_agree() {
        let texts = [
            "2025-01-31T13:05:00Z",
            "2025-01-31 14:05:00+01:00",
            "2025-01-31 13:05",
            "2025/1/31 1:05 PM",
            "31.01.2025 13:05:00",
            "31/Jan/2025:08:05:00 -0500",
            "Fri, 31 Jan 2025 13:05:00 GMT",
            "2025-01-31 13:05:00 UTC",
            "2025-01-31 14:05:00 +0100",
            "Jan 31, 2025 13:05",
            "Jan 31 13:05:00",
            "31 January 2025 13:05",
            "2025-01-31 13:05:00,000",
            "2025-01-31 14:05:00 CET",
            "2025-01-31 08:05:00 -0500 EST",
            "Fri Jan 31 13:05:00 2025",
            "Fri Jan 31 22:05:00 JST 2025",
            "2025 Jan 31 13:05:00 UTC",
        ];
        assert_eq!(read_in_turn(reader("UTC", Year::Recent), &texts), ["2025-01-31T13:05:00Z"; 18]);
    }

    #[test]
    fn doubt_is_refused_with_its_cause() {
        let cause = |text| reader("UTC", Year::Required).detect(text).unwrap_err();
        assert!(cause("01/02/2025 13:05").starts_with("may have the day or the month first"));
        assert!(cause("2025-01-31T12:00:00[Europe/Berlin]").starts_with("is not a time"));
        assert!(cause("01.02.25").starts_with("is not a time"));
        assert!(cause("Jan 31 13:05:00").starts_with("has no year"));
        assert_eq!(cause("2025-02-30 10:00"), "is not a day of the calendar");
        assert_eq!(cause("9999-01-01"), OUT_OF_RANGE);
    }

    #[test]
    fn the_year_follows_the_log() {
        assert_eq!(
            read_in_turn(
                reader("UTC", Year::Recent),
                &["Dec 31 23:59:59", "Jan  1 00:00:01", "Dec 31 23:59:58", "Jan  1 00:00:02"]
            ),
            ["2024-12-31T23:59:59Z", "2025-01-01T00:00:01Z", "2024-12-31T23:59:58Z", "2025-01-01T00:00:02Z"]
        );
    }

    #[test]
    fn one_wild_date_gives_no_other_its_year() {
        let last = |texts: &[&str]| read_in_turn(reader("UTC", Year::BeginsIn(2024)), texts).pop().unwrap();
        for wild in ["1970-01-01 00:00:00", "2099-12-01 00:00:00", "Oct 15 00:00:00"] {
            assert_eq!(last(&["Mar 31 23:00:00", wild, "Apr 1 01:00:00"]), "2024-04-01T01:00:00Z");
            assert_eq!(last(&[wild, "Apr 1 01:00:00"]), "2024-04-01T01:00:00Z");
        }
        assert_eq!(last(&["Jan 1 00:00", "May 1 00:00", "Sep 1 00:00", "Jan 9 00:00"]), "2025-01-09T00:00:00Z");
    }

    #[test]
    fn an_abbreviation_counts_if_it_is_the_zone_s_own_or_has_one_meaning() {
        let read = |zone, text| reader(zone, Year::Required).detect(text).map(|time| timestamp(time).to_string());
        assert_eq!(read("America/Chicago", "2025-07-01 12:00 CST").unwrap(), "2025-07-01T18:00:00Z");
        assert_eq!(read("Asia/Shanghai", "2025-07-01 12:00 CST").unwrap(), "2025-07-01T04:00:00Z");
        assert_eq!(read("Europe/Berlin", "2025-10-26 02:30 CET").unwrap(), "2025-10-26T01:30:00Z");
        assert_eq!(read("Europe/Berlin", "2025-07-01 12:00 PDT").unwrap(), "2025-07-01T19:00:00Z");
        assert!(read("UTC", "2025-07-01 12:00 CST").unwrap_err().contains("give the zone with --tz"));
        let in_layout = reader("UTC", Year::Required).in_layout("%d/%m %H:%M %Z %Y", "01/07 12:00 CEST 2025");
        assert_eq!(timestamp(in_layout.unwrap()).to_string(), "2025-07-01T10:00:00Z");
    }

    #[test]
    fn the_hour_that_comes_twice_stays_in_order() {
        assert_eq!(
            read_in_turn(
                reader("Europe/Berlin", Year::Required),
                &["2025-10-26 02:10", "2025-10-26 02:55", "2025-10-26 02:05", "2025-10-26 02:50"]
            ),
            ["2025-10-26T00:10:00Z", "2025-10-26T00:55:00Z", "2025-10-26T01:05:00Z", "2025-10-26T01:50:00Z"]
        );
    }
}
