//! Pushing events into one input of an engine.

use std::collections::VecDeque;
use std::time::SystemTime;

use arrow_array::RecordBatch;
use cep_lang::Nanos;
use serde::Serialize;
use smallvec::SmallVec;

use crate::decode::{Decoder, InputOptions, json_records};
use crate::exec::Runtime;
use crate::snapshot::RecordCounts;
use crate::{Error, Match, Rules};

/// All of an engine that a push touches.
pub struct Inlet {
    pub rules: Rules,
    pub runtime: Runtime,
    /// One for each input.
    pub decoders: Vec<Decoder>,
    pub counts: RecordCounts,
    pub matches: VecDeque<Match>,
}

impl Inlet {
    pub fn new(rules: &Rules, runtime: Runtime, names: &[String]) -> Inlet {
        let decoders = names.iter().map(|name| Decoder::new(&rules.0.schema, &InputOptions::named(name))).collect();
        Inlet { rules: rules.clone(), runtime, decoders, counts: RecordCounts::default(), matches: VecDeque::new() }
    }

    pub fn input(&mut self, number: usize) -> Input<'_> {
        Input { engine: self, number }
    }
}

/// One of the [inputs](crate::Options::inputs) of an [`Engine`](crate::Engine). Rules see an event once every input has
/// come as far, so move the clock of one that is idle, and finish one that is gone.
pub struct Input<'e> {
    engine: &'e mut Inlet,
    number: usize,
}

impl Input<'_> {
    /// As [`Engine::push`](crate::Engine::push).
    ///
    /// # Errors
    /// Likewise.
    pub fn push(&mut self, event_type: &str, event: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        let json = serde_json::to_string(event).map_err(Error::serde)?;
        self.take(Some(event_type), 1, |decoder| decoder.take_json(&json, &mut decoder.record()))
    }

    /// As [`Engine::push_json`](crate::Engine::push_json).
    ///
    /// # Errors
    /// Likewise.
    pub fn push_json(&mut self, json: &str) -> Result<(), Error> {
        let records: SmallVec<[_; 1]> =
            json_records(json.trim_start_matches('\u{feff}'), &self.engine.rules.0.schema).collect();
        self.take(None, records.len(), |decoder| {
            let mut record = decoder.record();
            records.iter().for_each(|text| decoder.take_json(text, &mut record));
        })
    }

    /// As [`Engine::push_arrow`](crate::Engine::push_arrow).
    ///
    /// # Errors
    /// Likewise.
    pub fn push_arrow(&mut self, event_type: &str, batch: &RecordBatch) -> Result<(), Error> {
        self.take(Some(event_type), batch.num_rows(), |decoder| decoder.take_arrow(batch))
    }

    fn take(
        &mut self,
        event_type: Option<&str>,
        records: usize,
        decode: impl FnOnce(&mut Decoder),
    ) -> Result<(), Error> {
        let Inlet { rules, runtime, decoders, counts, matches } = self.engine;
        let decoder =
            Some(&mut decoders[self.number]).filter(|_| !runtime.has_ended(self.number)).ok_or(Error::Finished)?;
        decoder.bound_type = event_type.map(|name| rules.0.schema.type_named(name)).transpose()?;
        decoder.set_arrival(runtime.clock(self.number).unwrap_or(0));
        decoder.set_lone(records == 1);
        decode(decoder);
        let mut decoded = decoder.finish();
        let routed = rules.0.route(&decoded.batch);
        decoded.add_late(&runtime.push(self.number, routed, &mut |found| matches.push_back(found)));
        counts.add(&decoded);
        if decoded.problems.is_empty() { Ok(()) } else { Err(Error::Input { problems: decoded.problems }) }
    }

    /// Moves its clock alone, as [`Engine::advance_to`](crate::Engine::advance_to) does those of all.
    pub fn advance_to(&mut self, time: SystemTime) {
        let time = match time.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after) => after.as_nanos().try_into().unwrap_or(Nanos::MAX),
            Err(before) => -before.duration().as_nanos().try_into().unwrap_or(Nanos::MAX),
        };
        self.engine.runtime.tick(self.number, time, &mut |found| self.engine.matches.push_back(found));
    }

    /// Ends it, so that the others are no longer held up by it.
    pub fn finish(self) {
        self.engine.runtime.end(self.number, &mut |found| self.engine.matches.push_back(found));
    }
}

impl std::fmt::Debug for Input<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_tuple("Input").field(&self.number).finish()
    }
}
