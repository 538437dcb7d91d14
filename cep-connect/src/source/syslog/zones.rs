//! RFC 3164 has no zones, and senders write their local time. Each sender's zone shows in how far its times are from their
//! arrival. A backlog is old too, but it goes on from the sender's last time, and its age does not stay the same.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use cep_core::decode::{local_time, timestamp};
use cep_io::{Envelope, host_and_time};
use cep_lang::{Nanos, SECOND};
use jiff::tz::{Offset, TimeZone};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

const MINUTE: Nanos = 60 * SECOND;
/// How far a clock may be off, and still show its zone.
const DRIFT: Nanos = 2 * MINUTE;
/// Messages that stay equally old for this long are no backlog.
const PROOF: Nanos = 10 * SECOND;
const SENDERS: usize = 100_000;
/// The offsets in use that are no whole hours, in minutes.
const ODD_OFFSETS: [i32; 13] = [-570, -210, -150, 210, 270, 330, 345, 390, 525, 570, 630, 765, 825];

/// Senders go by a hash of their host name, or else of their address.
#[derive(Default, Serialize, Deserialize)]
pub struct Zones {
    /// In minutes, or nothing for one that is in the source's zone.
    offsets: BTreeMap<u64, Option<i32>>,
    #[serde(skip)]
    pub has_changed: bool,
    #[serde(skip)]
    heard: HashMap<u64, Heard>,
}

struct Heard {
    /// Its last time as it was written, and as the source's zone reads that.
    written: (String, Option<Nanos>),
    /// An offset that its messages have shown, and since when.
    doubt: Option<(i32, Nanos)>,
}

impl Zones {
    /// The zone of a message's time, unless that is the `usual` one or is written in it.
    pub fn of(&mut self, message: &[u8], address: IpAddr, arrival: Nanos, usual: &TimeZone) -> Option<Envelope> {
        let message = String::from_utf8_lossy(message);
        let (host, written) = host_and_time(&message)?;
        let sender = xxh3_64(host.map_or_else(|| address.to_string(), String::from).as_bytes());
        let last = self.heard.get(&sender).map(|heard| &heard.written);
        let time = match last {
            Some((same, time)) if *same == written => (*time)?,
            _ => {
                let (time, before) = (local_time(&written, usual, arrival), last.and_then(|last| last.1));
                if self.heard.len() >= SENDERS {
                    self.heard.clear();
                }
                let doubt = self.heard.get(&sender).and_then(|heard| heard.doubt);
                let doubt = time.and_then(|time| self.learn(sender, (time, before, doubt), arrival, usual));
                self.heard.insert(sender, Heard { written: (written.into(), time), doubt });
                time?
            }
        };
        let offset = self.offsets.get(&sender)?.filter(|offset| *offset != minutes(usual, time))?;
        Some(Envelope::Zone(
            format!("{}{:02}:{:02}", if offset < 0 { '-' } else { '+' }, offset.abs() / 60, offset.abs() % 60).into(),
        ))
    }

    /// Gives the doubt that is left.
    fn learn(
        &mut self,
        sender: u64,
        (time, before, doubt): (Nanos, Option<Nanos>, Option<(i32, Nanos)>),
        arrival: Nanos,
        usual: &TimeZone,
    ) -> Option<(i32, Nanos)> {
        let (own, known) = (minutes(usual, time), self.offsets.get(&sender).copied());
        let offset = known.flatten().unwrap_or(own);
        let ahead = time.saturating_sub(arrival).saturating_add(Nanos::from(own) * MINUTE);
        let fits = |offset: &i32| ahead.abs_diff(Nanos::from(*offset) * MINUTE) <= DRIFT as u64;
        let shown = [own].into_iter().chain((-12..=14).map(|hours| hours * 60)).chain(ODD_OFFSETS).find(fits);
        let Some(shown) = shown else {
            // If its zone puts a message in the future, that was the age of a backlog.
            if known.is_none() || offset < own && ahead > Nanos::from(offset) * MINUTE {
                self.set(sender, None);
            }
            return None;
        };
        let since = doubt.filter(|(doubted, _)| *doubted == shown).map_or(arrival, |(_, since)| since);
        let is_proven = match before {
            // Nothing is sent before it happens.
            _ if shown >= offset => true,
            // Its clock was put back.
            Some(before) => time < before - 10 * MINUTE || arrival - since >= PROOF,
            None => known.is_none(),
        };
        is_proven.then(|| self.set(sender, Some(shown).filter(|shown| *shown != own)));
        (!is_proven).then_some((shown, since))
    }

    fn set(&mut self, sender: u64, offset: Option<i32>) {
        if self.offsets.len() < SENDERS || self.offsets.contains_key(&sender) {
            self.has_changed |= self.offsets.insert(sender, offset) != Some(offset);
        }
    }
}

fn minutes(zone: &TimeZone, at: Nanos) -> i32 {
    Offset::seconds(zone.to_offset(timestamp(at))) / 60
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The zones that one sender's messages get, each with its arrival in UTC on 25 October 2026, and its own clock. At noon
    /// the service restarts.
    fn zones_of(messages: &[(&str, &str)]) -> Vec<String> {
        let mut zones = Zones::default();
        let zone = |(arrival, clock): &(&str, &str)| {
            if *arrival == "12:00:00" {
                zones = postcard::from_bytes(&crate::source::encode(&zones)).unwrap();
            }
            let arrival = format!("2026-10-25T{arrival}Z").parse::<jiff::Timestamp>().unwrap().as_nanosecond() as Nanos;
            let message = format!("<13>Oct 25 {clock} router app: text");
            let found = zones.of(message.as_bytes(), [127, 0, 0, 1].into(), arrival, &TimeZone::UTC);
            found.map_or("own".into(), |zone| zone.parts().1.into())
        };
        messages.iter().map(zone).collect()
    }

    #[test]
    fn a_sender_s_first_message_shows_its_zone() {
        for (clock, zone) in [("17:29:10", "+05:30"), ("07:00:01", "-05:00"), ("11:59:00", "own"), ("11:40:00", "own")]
        {
            assert_eq!(zones_of(&[("12:00:00", clock)]), [zone]);
        }
    }

    #[test]
    fn a_backlog_keeps_its_times() {
        let backlog =
            [("09:00:00", "09:00:00"), ("12:00:00", "10:00:00"), ("12:00:01", "11:00:00"), ("12:00:20", "12:00:20")];
        assert_eq!(zones_of(&backlog), ["own"; 4]);
        assert_eq!(zones_of(&[("12:00:00", "11:00:00"), ("12:00:01", "11:05:00")]), ["-01:00", "own"]);
    }

    #[test]
    fn summer_time_may_end() {
        assert_eq!(zones_of(&[("00:59:59", "02:59:59"), ("01:00:00", "02:00:00")]), ["+02:00", "+01:00"]);
        let seldom = [("00:00:00", "02:00:00"), ("05:00:00", "06:00:00"), ("05:01:00", "06:01:00")];
        assert_eq!(zones_of(&seldom), ["+02:00", "+02:00", "+01:00"]);
    }
}
