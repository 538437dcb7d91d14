//! Where periodic windows begin and end, in UTC or by the clocks of a zone.

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

use super::Rule;
use crate::{Nanos, SECOND};

/// A zone's periods count from a Monday, so that weeks begin on one.
const FIRST_MONDAY: i128 = 4 * 86_400 * SECOND as i128;

/// The next time at which the clocks of a zone show a multiple of `every`, or jump past one.
fn next_in(zone: &TimeZone, every: i128, mut time: i128) -> Option<i128> {
    let shown = |time: i128, offset: Offset| time + i128::from(offset.seconds()) * i128::from(SECOND) - FIRST_MONDAY;
    loop {
        let instant = Timestamp::from_nanosecond(time).ok()?;
        let offset = zone.to_offset(instant);
        let end = time + every - shown(time, offset).rem_euclid(every);
        let Some(change) = zone.following(instant).next().filter(|it| it.timestamp().as_nanosecond() <= end) else {
            return Some(end);
        };
        time = change.timestamp().as_nanosecond();
        let (before, after) = (shown(time, offset), shown(time, change.offset()));
        // An hour that comes twice is two hours, but a midnight that does begins one day.
        let is_end = match after < before {
            true => every <= before - after && after % every == 0,
            false => after - after.rem_euclid(every) >= before,
        };
        if is_end {
            return Some(time);
        }
    }
}

impl Rule {
    /// The first end of a window after this time.
    #[inline]
    pub fn window_end(&self, every: Nanos, time: Nanos) -> Nanos {
        match &self.zone {
            None => time.saturating_add(every - time.rem_euclid(every)),
            Some(zone) => {
                next_in(zone, every.into(), time.into()).and_then(|end| end.try_into().ok()).unwrap_or(Nanos::MAX)
            }
        }
    }

    /// The start of the window that has this end.
    pub fn window_start(&self, size: Nanos, every: Nanos, end: Nanos) -> Nanos {
        let start = end.saturating_sub(size);
        if self.zone.is_some() { self.window_end(every, start.saturating_sub(every / 2 + 1)) } else { start }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_follow_the_clocks_through_their_changes() {
        let hours_of = |zone: &str, every: i128, from: &str| {
            let (zone, hour) = (TimeZone::get(zone).unwrap(), 3600 * i128::from(SECOND));
            let first = from.parse::<Timestamp>().unwrap().as_nanosecond();
            let ends =
                Vec::from_iter(std::iter::successors(Some(first), |end| next_in(&zone, every * hour, *end)).take(4));
            Vec::from_iter(ends.windows(2).map(|pair| (pair[1] - pair[0]) / hour))
        };
        assert_eq!(hours_of("Europe/Berlin", 24, "2025-03-29T00:00+01"), [24, 23, 24]);
        assert_eq!(hours_of("Europe/Berlin", 24, "2025-10-25T00:00+02"), [24, 25, 24]);
        assert_eq!(hours_of("Europe/Berlin", 1, "2025-10-26T01:00+02"), [1, 1, 1]);
        assert_eq!(hours_of("Europe/Berlin", 168, "2025-03-22T00:00+01"), [48, 167, 168]);
        // Cuba skips a midnight in spring, and has one twice in autumn.
        assert_eq!(hours_of("America/Havana", 24, "2025-03-08T00:00-05"), [24, 23, 24]);
        assert_eq!(hours_of("America/Havana", 24, "2025-11-01T00:00-04"), [24, 25, 24]);
    }
}
