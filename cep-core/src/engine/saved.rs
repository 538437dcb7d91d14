//! An engine as bytes.

use std::collections::VecDeque;
use std::sync::Arc;

use prost::Message;

use super::Engine;
use super::input::Inlet;
use super::options::INPUT_NAME;
use crate::exec::Runtime;
use crate::matches::{Reported, corrected};
use crate::{Error, Match, RestoreError, Rules, format1, rules, snapshot};

impl Engine {
    /// The whole engine as bytes: its options, clock, attempts and windows, the events that wait out the lateness or are
    /// kept for repair, the matches not yet taken, and the text of its rules.
    pub fn save(&self) -> Vec<u8> {
        let mut program = &self.inlet.rules.0;
        let mut matches = Vec::new();
        for found in &self.inlet.matches {
            let Reported { id, ref key, start, end, ref fields, .. } = found.reported;
            let (key, fields) = (snapshot::encode_all(key), snapshot::encode_all(fields));
            let is_of_other_rules = !Arc::ptr_eq(std::mem::replace(&mut program, &found.program), &found.program);
            let files = if is_of_other_rules { program.texts.clone() } else { Vec::new() };
            let (rule, kind, revision) = (found.rule().into(), found.kind.into(), found.revision);
            matches.push(snapshot::Match { rule, id, key, start, end, fields, kind, revision, files });
        }
        let input_names = if self.names == [INPUT_NAME] { Vec::new() } else { self.names.clone() };
        let (records, files) = (self.inlet.counts, self.inlet.rules.0.texts.clone());
        let stored = snapshot::Engine { matches, records, input_names, files, ..self.inlet.runtime.save() };
        snapshot::seal(self.inlet.rules.0.plan.fingerprint, &stored.encode_to_vec())
    }

    /// An engine that goes on exactly as the saved one would have. If the rules have been edited since, they then
    /// [replace](Engine::replace_rules) those that it had.
    ///
    /// # Errors
    /// [`Error::Restore`] if the bytes are damaged or from a newer release, or if release 0.1.0 saved them with other
    /// rules.
    pub fn restore(rules: &Rules, saved: &[u8]) -> Result<Engine, Error> {
        let (version, fingerprint, state) = snapshot::open(saved)?;
        let is_edited = fingerprint != rules.0.plan.fingerprint;
        let stored = match version {
            1 if is_edited => return Err(RestoreError::DifferentRules.into()),
            1 => format1::engine(&rules.0.plan, state),
            _ => snapshot::Engine::decode(state).ok(),
        };
        let stored = stored.ok_or(RestoreError::Damaged)?;
        if !is_edited {
            return Ok(Engine::of(rules, stored).ok_or(RestoreError::Damaged)?);
        }
        let (earlier, has_tables) = rules::of_texts(&stored.files).ok_or(RestoreError::DifferentRules)?;
        let mut engine = Engine::of(&earlier, stored).ok_or(RestoreError::Damaged)?;
        // The rows of its tables are gone, so it could find matches that are none.
        engine.replace(rules, !has_tables)?;
        Ok(engine)
    }

    fn of(rules: &Rules, stored: snapshot::Engine) -> Option<Engine> {
        let (mut program, mut matches) = (Arc::clone(&rules.0), VecDeque::<Match>::new());
        for found in &stored.matches {
            if !found.files.is_empty() {
                program = rules::of_texts(&found.files)?.0.0;
            }
            let rule = program.plan.rules.iter().position(|rule| rule.name == found.rule)? as u32;
            let (key, fields) = (snapshot::decode_all(&found.key)?.into(), snapshot::decode_all(&found.fields)?);
            let reported =
                Reported { rule, id: found.id, key, start: found.start, end: found.end, fields, events: Vec::new() };
            matches.push_back(corrected(&program, reported, found.kind.try_into().ok()?, found.revision));
        }
        let runtime = Runtime::restore(&rules.0, &stored)?;
        let names = if stored.input_names.is_empty() { vec![INPUT_NAME.into()] } else { stored.input_names };
        (names.len() == 1 + stored.more_inputs.len()).then_some(())?;
        Some(Engine { inlet: Inlet { counts: stored.records, matches, ..Inlet::new(rules, runtime, &names) }, names })
    }
}
