//! The engine that a program embeds: one input, pushed by the caller.

use std::collections::VecDeque;
use std::fmt;
use std::time::{Duration, SystemTime};

use arrow_array::RecordBatch;
use cep_lang::Nanos;
use prost::Message;
use serde::Serialize;
use smallvec::SmallVec;

use crate::decode::{Decoder, InputOptions, json_records};
use crate::exec::Runtime;
use crate::matches::Reported;
use crate::snapshot::{self, RecordCounts};
use crate::{Counts, Error, Match, RestoreError, Rules, format1, limits};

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
    /// hungriest rule's oldest keys are dropped and counted in [`Counts::dropped`]. That can lose matches, but never
    /// makes a false one.
    pub fn max_state(self, bytes: usize) -> Self {
        Options { max_state: bytes, ..self }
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
    counts: RecordCounts,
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
        Engine { rules: rules.clone(), runtime, decoder, counts: RecordCounts::default(), matches: VecDeque::new() }
    }

    /// Takes one event of the declared type `event_type`. Its fields are read as its JSON would be;
    /// `SystemTime` and `Duration` are understood too, and a float that is not finite is null. If the
    /// type has a `when` that fails, the event is only counted in [`Counts::ignored`].
    ///
    /// # Errors
    /// [`Error::Input`] if it is late, has no good time or has a bad value; [`Error::UnknownType`];
    /// [`Error::Serde`]; [`Error::Finished`].
    pub fn push(&mut self, event_type: &str, event: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        let json = serde_json::to_string(event).map_err(Error::serde)?;
        self.take(Some(event_type), 1, |decoder| decoder.take_json(&json, &mut decoder.record()))
    }

    /// Takes one JSON object, an array of them, or JSON Lines. Each gets its type by its `type`
    /// field or by a `when`.
    ///
    /// # Errors
    /// [`Error::Input`], with each record that has a fault; [`Error::Finished`].
    pub fn push_json(&mut self, json: &str) -> Result<(), Error> {
        let records: SmallVec<[_; 1]> =
            json_records(json.trim_start_matches('\u{feff}'), &self.rules.0.schema).collect();
        self.take(None, records.len(), |decoder| {
            let mut record = decoder.record();
            records.iter().for_each(|text| decoder.take_json(text, &mut record));
        })
    }

    /// Takes each row of `batch` as an event of the declared type `event_type`.
    ///
    /// # Errors
    /// [`Error::Input`], with each row that has a fault; [`Error::UnknownType`]; [`Error::Finished`].
    pub fn push_arrow(&mut self, event_type: &str, batch: &RecordBatch) -> Result<(), Error> {
        self.take(Some(event_type), batch.num_rows(), |decoder| decoder.take_arrow(batch))
    }

    fn take(
        &mut self,
        event_type: Option<&str>,
        records: usize,
        decode: impl FnOnce(&mut Decoder),
    ) -> Result<(), Error> {
        self.runtime.slowest_input().ok_or(Error::Finished)?;
        self.decoder.bound_type = event_type.map(|name| self.rules.0.schema.type_named(name)).transpose()?;
        self.decoder.set_arrival(self.runtime.clock(0).unwrap_or(0));
        self.decoder.set_lone(records == 1);
        decode(&mut self.decoder);
        let mut decoded = self.decoder.finish();
        let routed = self.rules.0.route(&decoded.batch);
        decoded.add_late(&self.runtime.push(0, routed, &mut |found| self.matches.push_back(found)));
        self.counts.add(&decoded);
        if decoded.problems.is_empty() { Ok(()) } else { Err(Error::Input { problems: decoded.problems }) }
    }

    /// Moves the clock as an event of that time would, so that windows end and absences are
    /// reported. The clock never goes back. If you move it by the wall clock, set a
    /// [lateness](Options::lateness) that covers the time from stamping an event to pushing it.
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
    pub fn finish_and_drain(&mut self) {
        self.runtime.finish(true, &mut |found| self.matches.push_back(found));
    }

    /// Takes the matches found so far, in order. Those that you leave wait for the next call.
    pub fn matches(&mut self) -> impl Iterator<Item = Match> {
        std::iter::from_fn(|| self.matches.pop_front())
    }

    /// What has become of the records so far.
    pub fn counts(&self) -> Counts {
        self.counts.with(self.runtime.counts())
    }

    /// The whole engine as bytes: its options, clock, attempts and windows, the events that wait
    /// out the lateness, and the matches not yet taken.
    pub fn save(&self) -> Vec<u8> {
        let save = |found: &Match| {
            let Reported { id, ref key, start, end, ref fields, .. } = found.reported;
            let (key, fields) = (snapshot::encode_all(key), snapshot::encode_all(fields));
            snapshot::Match { rule: found.rule().into(), id, key, start, end, fields }
        };
        let stored = snapshot::Engine {
            matches: self.matches.iter().map(save).collect(),
            records: self.counts,
            ..self.runtime.save()
        };
        snapshot::seal(self.rules.0.plan.fingerprint, &stored.encode_to_vec())
    }

    /// An engine that goes on exactly as the saved one would have.
    ///
    /// # Errors
    /// [`Error::Restore`] if the bytes are damaged, from a newer release, or saved with other rules.
    pub fn restore(rules: &Rules, saved: &[u8]) -> Result<Engine, Error> {
        let (program, plan) = (&rules.0, &rules.0.plan);
        let numbers: foldhash::HashMap<_, _> = plan.rules.iter().map(|rule| rule.name.as_str()).zip(0..).collect();
        let found = |&snapshot::Match { ref rule, id, ref key, start, end, ref fields }: &_| {
            let (rule, key, fields) =
                (*numbers.get(rule.as_str())?, snapshot::decode_all(key)?.into(), snapshot::decode_all(fields)?);
            Some(Match {
                program: program.clone(),
                reported: Reported { rule, id, key, start, end, fields, events: Vec::new() },
            })
        };
        let restore = |stored: snapshot::Engine| {
            let (matches, runtime) =
                (stored.matches.iter().map(found).collect::<Option<_>>()?, Runtime::restore(program, &stored)?);
            Some(Engine { counts: stored.records, matches, ..Engine::around(rules, runtime) })
        };
        let stored = match snapshot::open(plan.fingerprint, saved)? {
            (1, state) => format1::engine(plan, state),
            (_, state) => snapshot::Engine::decode(state).ok(),
        };
        Ok(stored.and_then(restore).ok_or(RestoreError::Damaged)?)
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Engine").field("rules", &self.rules).field("counts", &self.counts()).finish_non_exhaustive()
    }
}
