//! The engine that a program embeds: one input, pushed by the caller.

use std::collections::VecDeque;
use std::fmt;
use std::time::{Duration, SystemTime};

use arrow_array::RecordBatch;
use cep_lang::Nanos;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::decode::{Decoder, InputOptions};
use crate::error::late_problem;
use crate::matches::Reported;
use crate::order::Notice;
use crate::runtime::{self, Runtime};
use crate::{Error, Match, ProblemKind, Rules, limits, saved};

/// The `source` of pushed events.
const INPUT_NAME: &str = "embedded";

/// How an [`Engine`] runs.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    lateness: Duration,
    max_state: usize,
}

impl Default for Options {
    fn default() -> Self {
        Options { lateness: Duration::ZERO, max_state: limits::DEFAULT_STATE_BYTES }
    }
}

impl Options {
    /// How far behind the engine's clock an event may be. Matches wait that long for such events.
    /// The default is zero: events must come in order, and matches come at once.
    pub fn lateness(self, lateness: Duration) -> Self {
        Options { lateness, ..self }
    }

    /// Roughly how many bytes attempts and windows may hold; 2 GiB by default. Past that, the
    /// hungriest rule's oldest attempts are dropped and counted in [`Counts::dropped`].
    pub fn max_state(self, bytes: usize) -> Self {
        Options { max_state: bytes, ..self }
    }
}

/// What has become of the records that an [`Engine`] was given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counts {
    /// All records.
    pub read: u64,
    /// Records of no declared type.
    pub ignored: u64,
    /// Records that could not be read, or had no good time.
    pub rejected: u64,
    /// Values that were not of their declared type, and became null.
    pub bad_values: u64,
    /// Events older than the lateness allows.
    pub late: u64,
    /// How often a rule passed over an event because its key had a null.
    pub null_keys: u64,
    /// Matches.
    pub matches: u64,
    /// Absences that [`Engine::finish`] could not confirm.
    pub still_open: u64,
    /// What was given up at a limit. While this is zero, every match is exact.
    pub dropped: u64,
}

impl Counts {
    #[doc(hidden)]
    pub fn count(&mut self, kind: ProblemKind) {
        *match kind {
            ProblemKind::Rejected => &mut self.rejected,
            ProblemKind::BadValue => &mut self.bad_values,
            ProblemKind::Late => &mut self.late,
        } += 1;
    }

    #[doc(hidden)]
    pub fn with_rules(mut self, rules: &[crate::dispatch::RuleCounts]) -> Counts {
        for rule in rules {
            self.null_keys += rule.null_keys;
            self.matches += rule.matches;
            self.still_open += rule.still_open;
            self.dropped += rule.dropped + rule.overflows;
        }
        self
    }
}

/// Runs [`Rules`] on the events that you push.
///
/// It has no thread and reads no clock: time moves with events and with [`Engine::advance_to`].
/// An event whose type has no time field gets the engine's time.
pub struct Engine {
    rules: Rules,
    runtime: Runtime,
    decoder: Decoder,
    counts: Counts,
    matches: VecDeque<Match>,
}

impl Engine {
    /// An engine with the default [`Options`].
    pub fn new(rules: &Rules) -> Engine {
        Engine::with_options(rules, Options::default())
    }

    /// An engine that has seen no event.
    pub fn with_options(rules: &Rules, options: Options) -> Engine {
        Engine::around(rules, Runtime::new(&rules.0, 1, options.lateness.as_nanos().try_into().ok(), options.max_state))
    }

    fn around(rules: &Rules, runtime: Runtime) -> Engine {
        let decoder = Decoder::new(&rules.0.schema, &InputOptions::named(INPUT_NAME));
        Engine { rules: rules.clone(), runtime, decoder, counts: Counts::default(), matches: VecDeque::new() }
    }

    /// Takes one event of the declared type `event_type`. Its fields are read as its JSON would be;
    /// `SystemTime` and `Duration` are understood too.
    ///
    /// # Errors
    /// [`Error::Input`] if it is late, has no good time or has a bad value; [`Error::UnknownType`];
    /// [`Error::Serde`]; [`Error::Finished`].
    pub fn push(&mut self, event_type: &str, event: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        let json = serde_json::to_string(event)?;
        self.take(Some(event_type), |decoder| decoder.take_json(&json, &mut decoder.record()))
    }

    /// Takes one JSON object, an array of them, or JSON Lines. Each gets its type by its `type`
    /// field or by a `when`.
    ///
    /// # Errors
    /// [`Error::Input`], with each record that has a fault; [`Error::Finished`].
    pub fn push_json(&mut self, json: &str) -> Result<(), Error> {
        let json = json.trim_start_matches('\u{feff}').trim();
        let whole = match json.starts_with('[') {
            true => {
                serde_json::from_str::<Vec<&RawValue>>(json).map(|items| items.into_iter().map(RawValue::get).collect())
            }
            false => serde_json::from_str::<&RawValue>(json).map(|_| vec![json]),
        };
        let texts = whole.unwrap_or_else(|_| json.lines().filter(|line| !line.trim().is_empty()).collect());
        self.take(None, |decoder| {
            let mut record = decoder.record();
            texts.into_iter().for_each(|text| decoder.take_json(text, &mut record));
        })
    }

    /// Takes each row of `batch` as an event of the declared type `event_type`.
    ///
    /// # Errors
    /// [`Error::Input`], with each row that has a fault; [`Error::UnknownType`]; [`Error::Finished`].
    pub fn push_arrow(&mut self, event_type: &str, batch: &RecordBatch) -> Result<(), Error> {
        self.take(Some(event_type), |decoder| decoder.take_arrow(batch))
    }

    fn take(&mut self, event_type: Option<&str>, decode: impl FnOnce(&mut Decoder)) -> Result<(), Error> {
        self.runtime.slowest_input().ok_or(Error::Finished)?;
        self.decoder.bound_type = event_type.map(|name| self.rules.0.schema.type_named(name)).transpose()?;
        self.decoder.set_arrival(self.runtime.clock(0).unwrap_or(0));
        decode(&mut self.decoder);
        let mut decoded = self.decoder.finish();
        for notice in
            self.runtime.push(0, self.rules.0.route(&decoded.batch), &mut |found| self.matches.push_back(found))
        {
            if let Notice::Late { record, by, .. } = notice {
                decoded.problems.push(late_problem(record, by));
            }
        }
        self.counts.read += decoded.batch.records() as u64;
        self.counts.ignored += decoded.ignored;
        decoded.problems.sort_by_key(|problem| problem.record);
        decoded.problems.iter().for_each(|problem| self.counts.count(problem.kind));
        if decoded.problems.is_empty() { Ok(()) } else { Err(Error::Input(decoded.problems)) }
    }

    /// Moves the clock as an event of that time would, so that windows end and absences are
    /// reported. The clock never goes back.
    pub fn advance_to(&mut self, time: SystemTime) {
        let time = match time.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after) => after.as_nanos().try_into().unwrap_or(Nanos::MAX),
            Err(before) => -before.duration().as_nanos().try_into().unwrap_or(Nanos::MAX),
        };
        self.runtime.tick(0, time, &mut |found| self.matches.push_back(found));
    }

    /// Ends the input. Windows and closing repeats report what they have; an absence that rests on
    /// time after the end is only counted, in [`Counts::still_open`].
    pub fn finish(&mut self) {
        self.runtime.finish(false, &mut |found| self.matches.push_back(found));
    }

    /// As [`Engine::finish`], but takes it that nothing happens afterwards, and so reports those
    /// absences too.
    pub fn drain(&mut self) {
        self.runtime.finish(true, &mut |found| self.matches.push_back(found));
    }

    /// Takes the matches found so far, in order. Those that you leave wait for the next call.
    pub fn matches(&mut self) -> impl Iterator<Item = Match> {
        std::iter::from_fn(|| self.matches.pop_front())
    }

    /// What has become of the records so far.
    pub fn counts(&self) -> Counts {
        self.counts.with_rules(self.runtime.counts())
    }

    /// The whole engine as bytes: its options, clock, attempts and windows, the events that wait
    /// out the lateness, and the matches not yet taken.
    pub fn save(&self) -> Vec<u8> {
        let matches: Vec<_> = self.matches.iter().map(|found| &found.reported).collect();
        saved::seal(self.rules.0.plan.fingerprint, &(self.runtime.save(), self.counts, matches))
    }

    /// An engine that goes on exactly as the saved one would have.
    ///
    /// # Errors
    /// [`Error::Restore`] if the bytes are damaged, from a newer release, or saved with other rules.
    pub fn restore(rules: &Rules, saved: &[u8]) -> Result<Engine, Error> {
        let (runtime, counts, matches): (runtime::Saved, _, Vec<Reported>) =
            saved::open(rules.0.plan.fingerprint, saved)?;
        let matches = matches.into_iter().map(|reported| Match { program: rules.0.clone(), reported }).collect();
        Ok(Engine { counts, matches, ..Engine::around(rules, Runtime::restore(&rules.0, runtime)) })
    }

    #[doc(hidden)]
    pub fn runtime(&mut self) -> &mut Runtime {
        &mut self.runtime
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Engine").field("rules", &self.rules).field("counts", &self.counts()).finish_non_exhaustive()
    }
}
