//! The engine that a program embeds. The caller pushes events into each `input`.

mod input;
mod options;
mod saved;

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use arrow_array::RecordBatch;
use cep_lang::Nanos;
use input::Inlet;
pub use input::Input;
pub use options::Options;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::edit::Keeps;
use crate::json::system_time;
use crate::key::Key;
use crate::matches::{is_hidden, read_key};
use crate::program::Program;
use crate::{Counts, Error, Match, RestoreError, Rules};

/// Runs [`Rules`] on the events that you push.
///
/// It has no thread and reads no clock: time moves with events and with [`Engine::advance_to`].
/// An event whose type has no time field gets the engine's time.
pub struct Engine {
    inlet: Inlet,
    /// Those of its inputs.
    names: Vec<String>,
}

impl Engine {
    /// An engine with the default [`Options`].
    pub fn new(rules: &Rules) -> Engine {
        Engine::with_options(rules, Options::default())
    }

    /// An engine that has seen no event.
    pub fn with_options(rules: &Rules, options: Options) -> Engine {
        Engine { inlet: Inlet::new(rules, options.runtime(&rules.0), &options.inputs), names: options.inputs }
    }

    /// One of the inputs that its [options](Options::inputs) name.
    ///
    /// # Errors
    /// [`Error::UnknownInput`].
    pub fn input(&mut self, name: &str) -> Result<Input<'_>, Error> {
        let number = self.names.iter().position(|known| known == name);
        Ok(self.inlet.input(number.ok_or_else(|| Error::UnknownInput { name: name.into() })?))
    }

    /// Takes one event of the declared type `event_type`. Its fields are read as its JSON would be;
    /// `SystemTime` and `Duration` are understood too, and a float that is not finite is null. If the
    /// type has a `when` that fails, the event is only counted in [`Counts::ignored`].
    ///
    /// # Errors
    /// [`Error::Input`] if it is late, has no good time or has a bad value; [`Error::UnknownType`];
    /// [`Error::Serde`]; [`Error::Finished`].
    pub fn push(&mut self, event_type: &str, event: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        self.inlet.input(0).push(event_type, event)
    }

    /// Takes one JSON object, an array of them, or JSON Lines. Each gets its type by its `type`
    /// field or by a `when`.
    ///
    /// # Errors
    /// [`Error::Input`], with each record that has a fault; [`Error::Finished`].
    pub fn push_json(&mut self, json: &str) -> Result<(), Error> {
        self.inlet.input(0).push_json(json)
    }

    /// Takes each row of `batch` as an event of the declared type `event_type`.
    ///
    /// # Errors
    /// [`Error::Input`], with each row that has a fault; [`Error::UnknownType`]; [`Error::Finished`].
    pub fn push_arrow(&mut self, event_type: &str, batch: &RecordBatch) -> Result<(), Error> {
        self.inlet.input(0).push_arrow(event_type, batch)
    }

    /// Moves the clock of every input as an event of that time would, so that windows end and absences are
    /// reported. The clock never goes back. If you move it by the wall clock, set a
    /// [lateness](Options::lateness) that covers the time from stamping an event to pushing it.
    pub fn advance_to(&mut self, time: SystemTime) {
        (0..self.names.len()).for_each(|number| self.inlet.input(number).advance_to(time));
    }

    /// Ends the input. Windows and closing repeats report what they have; an absence that rests on
    /// time after the end is only counted, in [`Counts::still_open`].
    pub fn finish(&mut self) {
        self.inlet.runtime.finish(false, &mut |found| self.inlet.matches.push_back(found));
    }

    /// As [`Engine::finish`], but takes it that nothing happens afterwards, and so reports those
    /// absences too.
    pub fn finish_and_drain(&mut self) {
        self.inlet.runtime.finish(true, &mut |found| self.inlet.matches.push_back(found));
    }

    /// Takes the matches found so far, in order. Those that you leave wait for the next call.
    pub fn matches(&mut self) -> impl Iterator<Item = Match> {
        self.inlet.runtime.catch_up(&mut |found| self.inlet.matches.push_back(found));
        std::iter::from_fn(|| self.inlet.matches.pop_front()).filter(|found| !is_hidden(found))
    }

    /// Puts other rules in force, or the same with other rows in their tables. Says for each what it keeps of the state of
    /// the rule that had its name. Episodes that no rule will resolve any more are resolved now.
    ///
    /// An engine keeps no records, so a rule that keeps no events begins after the latest event so far, and its old
    /// version finishes those that wait out the lateness.
    ///
    /// # Errors
    /// [`Error::Finished`], and then nothing has changed.
    pub fn replace_rules(&mut self, rules: &Rules) -> Result<Vec<(String, Keeps)>, Error> {
        self.inlet.runtime.slowest_input().ok_or(Error::Finished)?;
        self.replace(rules, true)
    }

    fn replace(&mut self, rules: &Rules, finishes: bool) -> Result<Vec<(String, Keeps)>, Error> {
        let Inlet { runtime, matches, counts, .. } = &mut self.inlet;
        let replaced = runtime.replace(&rules.0, finishes, &mut |found| matches.push_back(found));
        let ((runtime, kept), matches) = (replaced.ok_or(RestoreError::Damaged)?, std::mem::take(matches));
        self.inlet = Inlet { matches, counts: *counts, ..Inlet::new(rules, runtime, &self.names) };
        Ok(rules.0.plan.rules.iter().map(|rule| rule.name.to_string()).zip(kept).collect())
    }

    /// The keys that have attempts or a window, or that keep quiet: by rule, and then in order.
    pub fn open_keys(&self) -> impl Iterator<Item = OpenKey> {
        let program = &self.inlet.rules.0;
        (0..program.plan.rules.len()).flat_map(move |rule| {
            let open = move |(key, since, due)| OpenKey { program: Arc::clone(program), rule, key, since, due };
            self.inlet.runtime.load(rule, usize::MAX).sample.into_iter().map(open)
        })
    }

    /// What has become of the records so far.
    pub fn counts(&self) -> Counts {
        self.inlet.counts.with(self.inlet.runtime.counts(), |rule| self.inlet.rules.0.plan.rules[rule].is_hidden)
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Engine")
            .field("rules", &self.inlet.rules)
            .field("counts", &self.counts())
            .finish_non_exhaustive()
    }
}

/// A key for which a rule holds something.
#[derive(Clone)]
pub struct OpenKey {
    program: Arc<Program>,
    rule: usize,
    key: Key,
    since: Option<Nanos>,
    due: Option<Nanos>,
}

impl OpenKey {
    /// The rule's name.
    pub fn rule(&self) -> &str {
        &self.program.plan.rules[self.rule].name
    }

    /// As [`Match::key`].
    ///
    /// # Errors
    /// [`Error::Serde`] if `T` does not fit.
    pub fn key<T: DeserializeOwned>(&self) -> Result<T, Error> {
        read_key(&self.program, self.rule, &self.key)
    }

    /// The time of the oldest event that it holds.
    pub fn since(&self) -> Option<SystemTime> {
        self.since.map(system_time)
    }

    /// When it next has something to do by the clock alone.
    pub fn due(&self) -> Option<SystemTime> {
        self.due.filter(|due| *due < Nanos::MAX).map(system_time)
    }
}

impl fmt::Debug for OpenKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("OpenKey").field("rule", &self.rule()).field("key", &self.key).finish_non_exhaustive()
    }
}
