//! Which fields are times, in what layout, and which of them is the event's.

use std::cmp::Reverse;
use std::ops::Range;

use cep_core::decode::{Probe, Raw};
use cep_lang::plan::TimeLayout;
use cep_lang::{Nanos, SECOND, Text, Type, Value};

use super::names::{can_be_spelled, shown, words};
use super::types::Judge;
use crate::parse::Members;

/// Whole names that say that a field is the event's time, the surest first.
const CLOCK_NAMES: [&str; 8] = ["timestamp", "ts", "time", "eventtime", "datetime", "date", "epoch", "t"];
/// Words in a name that say that it is some time.
const TIME_WORDS: [&str; 6] = ["timestamp", "ts", "time", "datetime", "date", "epoch"];
/// Words that say so only at its end, or before one of the `SUFFIXES`: `start_offset` is no time.
const LAST_WORDS: [&str; 5] = ["at", "created", "updated", "start", "end"];
const SUFFIXES: [&str; 9] = ["on", "utc", "unix", "s", "sec", "ms", "millis", "us", "ns"];
/// Dates that the decoder does not read without a layout.
const DATES: [&str; 10] =
    ["%m/%d/%Y", "%d/%m/%Y", "%m-%d-%Y", "%d-%m-%Y", "%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%b-%y", "%Y%m%d", "%b %d"];
const CLOCKS: [&str; 9] = [
    " %H:%M:%S%.f",
    " %H:%M",
    " %I:%M:%S %p",
    " %I:%M %p",
    " %H:%M:%S%.f %z",
    " %H:%M:%S%.f %:z",
    " %H%M%S",
    "-%H:%M:%S%.f",
    "",
];
const OTHER_LAYOUTS: [&str; 3] = ["%a %b %d %H:%M:%S%.f %Y", "%a %b %d %H:%M:%S %z %Y", "%y%m%d %H%M%S"];
/// From 2000 to 2050. A number that gives another time is more likely a count.
const LIKELY: Range<Nanos> = 946_684_800 * SECOND..2_524_608_000 * SECOND;

/// Words in the names of a date and of a time of day that belong together.
const DATE_WORDS: [&str; 4] = ["date", "day", "datum", "fecha"];
const CLOCK_WORDS: [&str; 6] = ["time", "hour", "zeit", "uhrzeit", "heure", "hora"];
/// Words which say that a "time" is how long something took.
const SPAN_WORDS: [&str; 7] = ["taken", "elapsed", "duration", "total", "response", "run", "wait"];

/// A field's values as times.
#[derive(Clone)]
pub struct Times {
    pub layout: TimeLayout,
    /// How many records have one, or need none.
    served: usize,
    /// How many could be read so, how many of those are `LIKELY`, and the range that they lie in.
    good: usize,
    likely: usize,
    range: Range<Nanos>,
    /// The most by which one is older than one before it.
    pub disorder: Nanos,
    /// Whether no value was bad.
    is_whole: bool,
    /// Whether they could well be plain numbers, and so count only as the event's time.
    pub is_guess: bool,
    /// Its place among `CLOCK_NAMES`, or after them.
    rank: usize,
    /// Another layout that fits.
    pub rival: Option<TimeLayout>,
}

/// The layouts in which one field's values may still be times.
pub struct TimeCandidates {
    count: usize,
    /// How many records need no time, and which flag would have made a time of a text.
    pub undated: usize,
    pub complaint: Option<String>,
    /// Its place among `CLOCK_NAMES`, and whether its name says at all that it is a time.
    rank: Option<usize>,
    is_named: bool,
    has_numbers: bool,
    /// Whether some value has six digits in a row. The decoder would find packed numbers in `555 123 456` too.
    has_packed: bool,
    has_layouts: bool,
    candidates: Vec<Candidate>,
}

struct Candidate {
    probe: Probe,
    failures: usize,
    times: Times,
}

fn lower_words(path: &str) -> Vec<String> {
    words(path.rsplit('.').next().unwrap_or(path)).into_iter().map(str::to_lowercase).collect()
}

impl TimeCandidates {
    pub fn new(path: &str) -> TimeCandidates {
        let words = lower_words(path);
        let rank = CLOCK_NAMES.iter().position(|name| *name == words.concat());
        let last = words.iter().map(String::as_str).rfind(|word| !SUFFIXES.contains(word));
        let is_named = rank.is_some()
            || last.is_some_and(|word| LAST_WORDS.contains(&word))
            || words.iter().any(|word| TIME_WORDS.contains(&word.as_str()));
        TimeCandidates {
            count: 0,
            undated: 0,
            complaint: None,
            rank,
            is_named,
            has_numbers: false,
            has_packed: false,
            has_layouts: false,
            candidates: Vec::new(),
        }
    }

    fn consider(&mut self, layout: TimeLayout, judge: &Judge) {
        let (rank, range) = (
            self.rank.unwrap_or(CLOCK_NAMES.len() + usize::from(!self.is_named)),
            Range { start: Nanos::MAX, end: Nanos::MIN },
        );
        let times = Times {
            layout: layout.clone(),
            served: 0,
            good: 0,
            likely: 0,
            range,
            disorder: 0,
            is_whole: false,
            is_guess: false,
            rank,
            rival: None,
        };
        self.candidates.push(Candidate { probe: judge.probe(Type::Time, layout), failures: 0, times });
    }

    pub fn add(&mut self, value: &Raw, judge: &Judge) {
        self.count += 1;
        if self.count == 1 {
            let compact = if self.is_named { &["%Y%m%d", "%Y%m%d%H%M%S"][..] } else { &[] };
            compact.iter().for_each(|layout| self.consider(TimeLayout::Format((*layout).into()), judge));
            self.consider(TimeLayout::Detect, judge);
        } else if self.candidates.is_empty() {
            return;
        }
        let text = match value {
            Raw::Text(text) if text.len() > 64 || !text.contains(|c: char| c.is_ascii_digit()) => return,
            Raw::Text(text) if text.replacen(',', ".", 1).trim().parse::<f64>().is_err() => Some(text),
            _ => None,
        };
        self.has_numbers |= text.is_none() && !matches!(value, Raw::Time(_));
        self.has_packed |=
            text.is_some_and(|text| text.as_bytes().windows(6).any(|run| run.iter().all(u8::is_ascii_digit)));
        let is_read = self.candidates.iter_mut().fold(false, |is_read, candidate| candidate.read(value) | is_read);
        if !is_read && text.is_some() && !std::mem::replace(&mut self.has_layouts, true) {
            let (first, is_named) = (self.candidates.len(), self.is_named);
            let reason = judge.probe(Type::Time, TimeLayout::Detect).read(value).err().filter(|it| it.contains("--"));
            self.complaint = reason.map(|reason| format!("check this: {} {reason}", shown(&value.to_text())));
            let layouts = DATES.iter().flat_map(|date| CLOCKS.map(|clock| format!("{date}{clock}")));
            // A version such as 1.9.4 is no date.
            let layouts = layouts.filter(|layout| is_named || layout.contains("%Y") || layout.contains("%M"));
            layouts
                .chain(OTHER_LAYOUTS.map(String::from))
                .for_each(|it| self.consider(TimeLayout::Format(it.into()), judge));
            self.candidates[first..].iter_mut().for_each(|candidate| _ = candidate.read(value));
        }
        // Nearly every try fails, and this lets it fail soon.
        let is_hopeless =
            |times: &Times| self.has_numbers && self.rank.is_none() && times.good > 100 + 2 * times.likely;
        self.candidates.retain(|it| {
            it.failures < if it.times.good == 0 { 3 } else { 100 + it.times.good } && !is_hopeless(&it.times)
        });
    }

    /// The values as times, unless more than a tenth are bad in every layout.
    pub fn best(&self) -> Option<Times> {
        let fitting = self.candidates.iter().map(|it| Times {
            is_whole: it.times.good == self.count,
            served: it.times.good + self.undated,
            ..it.times.clone()
        });
        let (detected, mut laid_out): (Vec<_>, Vec<_>) = fitting
            .filter(|it| it.good > 0 && self.count - it.good <= self.count / 10)
            .partition(|it| it.layout == TimeLayout::Detect);
        if self.has_numbers {
            return laid_out
                .into_iter()
                .find(Times::is_likely)
                .or_else(|| self.of_numbers(detected.into_iter().next()?));
        }
        detected.into_iter().next().or_else(|| {
            let is_packed =
                |it: &Times| matches!(&it.layout, TimeLayout::Format(it) if it.contains("%m%d") || it.contains("%H%M"));
            laid_out.retain(|times| self.has_packed || !is_packed(times));
            // With day and month the wrong way round, a few days are spread over months.
            laid_out.sort_by_key(|times| (Reverse(times.good), times.range.end.saturating_sub(times.range.start)));
            let (best, others) = laid_out.split_first()?;
            Some(Times {
                rival: others.iter().find(|other| other.good == best.good).map(|it| it.layout.clone()),
                ..best.clone()
            })
        })
    }

    fn of_numbers(&self, times: Times) -> Option<Times> {
        let is_sorted = times.disorder == 0;
        match times.is_likely() {
            true if self.is_named => Some(times),
            true if is_sorted && !times.range.is_empty() => Some(Times { is_guess: true, ..times }),
            // Such as seconds since a recording began. A `time` that goes up and down is how long something took.
            false if self.rank.is_some_and(|rank| is_sorted || rank < 2) => Some(Times { is_guess: true, ..times }),
            _ => None,
        }
    }
}

impl Candidate {
    fn read(&mut self, value: &Raw) -> bool {
        let Ok(Value::Time(time)) = self.probe.read(value) else {
            self.failures += 1;
            return false;
        };
        let Times { good, range, disorder, likely, .. } = &mut self.times;
        (*good, *likely) = (*good + 1, *likely + usize::from(LIKELY.contains(&time)));
        (*disorder, *range) =
            (range.end.saturating_sub(time).max(*disorder), range.start.min(time)..range.end.max(time));
        true
    }
}

/// The field that gives events their time: one that most records have, with the best name and order.
pub fn choose<'t>(fields: impl Iterator<Item = Option<&'t Times>>, records: usize) -> Option<usize> {
    let candidates = fields.enumerate().filter_map(|(at, times)| Some((at, times?)));
    let merit = |(_, times): &(usize, &Times)| {
        (!super::is_nearly_all(times.served, records), times.is_guess, times.rank, times.disorder)
    };
    candidates.filter(|(_, times)| 2 * times.served >= records).min_by_key(merit).map(|(at, _)| at)
}

/// The paths of a date and a time of day that the first records have in two fields.
pub fn date_and_clock(sample: &[Members]) -> Option<[Text; 2]> {
    let has_word = |name: &str, among: &[&str]| lower_words(name).iter().any(|word| among.contains(&word.as_str()));
    let is_clock =
        |text: &str| text.split(':').next().is_some_and(|hour| hour.len() < text.len() && hour.parse::<u8>().is_ok());
    let is_date = |text: &str| !text.contains(':') || text.ends_with("00:00:00");
    sample.iter().take(10).find_map(|record| {
        let first = |among, fits: &dyn Fn(&str) -> bool| {
            let is_it = |name: &str| has_word(name, among) && !has_word(name, &SPAN_WORDS) && can_be_spelled(name);
            record
                .iter()
                .find(|(name, value)| is_it(name) && fits(&value.to_text()))
                .map(|(name, _)| Text::from(&**name))
        };
        Some([first(&DATE_WORDS[..], &is_date)?, first(&CLOCK_WORDS, &is_clock)?])
    })
}

impl Times {
    pub fn is_certain(&self) -> bool {
        self.is_whole && !self.is_guess
    }

    /// One wild date among many does not make them counts.
    fn is_likely(&self) -> bool {
        self.good - self.likely <= self.good / 100
    }

    /// What to tell the user. The event's time is given the number of records, all of which need it.
    pub fn note(&self, records: Option<usize>) -> Option<String> {
        match (&self.rival, records.unwrap_or(0).saturating_sub(self.served)) {
            (Some(TimeLayout::Format(rival)), _) => Some(format!("check this: {rival:?} fits too")),
            (_, lacking @ 1..) => Some(format!("records without it are rejected: {lacking} in the sample")),
            _ => self.is_guess.then(|| "check this: taken as a count since 1970".into()),
        }
    }
}
