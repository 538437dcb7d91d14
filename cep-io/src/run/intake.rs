//! Keeping the books of what a pass has read, and telling the observer of its faults.

use std::time::Instant;

use cep_core::decode::Decoded;
use cep_core::order::{LEAP, Notice};
use cep_lang::Nanos;
use cep_lang::plan::Plan;

use super::evidence::Evidence;
use super::{Observer, Settings};
use crate::input::sniff::NoText;
use crate::input::{Block, Body};
use crate::{Fault, Input, Leap, Report};

pub struct Intake<'r> {
    inputs: &'r [Input],
    pub states: Vec<InputState>,
    pub report: Report,
    pub evidence: Evidence,
    /// Whether the observer's wish to stop has been met by ending an input, so that what was read can still be run.
    pub is_stop_heeded: bool,
}

#[derive(Clone)]
pub struct InputState {
    /// The latest time among its events, and when such an event was read.
    pub newest: Option<(Nanos, Instant)>,
    /// When it last had a record.
    pub heard: Instant,
    leap: Leap,
    /// The input by whose time its clock last ran on.
    pub paced_by: Option<usize>,
    /// Whether its events' times say when they happened. Those of a file without any are just when it was read.
    has_real_times: bool,
    /// How many of its bytes are in the report.
    pub bytes: u64,
    /// How many records it has had, and of how many an earlier pass has told.
    pub records: u64,
    pub records_told: u64,
}

impl<'r> Intake<'r> {
    pub fn new(inputs: &'r [Input], settings: &Settings, plan: &Plan, records_told: Vec<u64>) -> Intake<'r> {
        let state = |(input, records_told): (&Input, u64)| InputState {
            newest: None,
            heard: Instant::now(),
            leap: Leap::default(),
            paced_by: None,
            has_real_times: !input.is_finite() || input.folder().is_some() && !input.options.keeps_own_time,
            bytes: 0,
            records: 0,
            records_told,
        };
        // In a stream, a wild date has moved the clock before the events after it can show it to be wild.
        let is_stream = |input: &Input| settings.follow || input.allowed_lateness(false).is_some();
        Intake {
            inputs,
            states: inputs.iter().zip(records_told).map(state).collect(),
            report: Report {
                filled: vec![None; plan.declared().len()],
                is_hidden: plan.rules.iter().map(|rule| rule.is_hidden).collect(),
                formats: vec![None; inputs.len()],
                ..Report::default()
            },
            evidence: Evidence::new(settings.drain || settings.trusts_dates || inputs.iter().any(is_stream)),
            is_stop_heeded: false,
        }
    }

    /// Notes a block's times, before the engine gets it.
    pub fn see(&mut self, at: usize, block: &Block, decoded: &Decoded) {
        let (state, latest) = (&mut self.states[at], decoded.batch.latest_time());
        state.heard = Instant::now();
        let is_newest = |time: &Nanos| state.newest.is_none_or(|(newest, _)| *time >= newest);
        state.newest = latest.filter(is_newest).map(|time| (time, state.heard)).or(state.newest);
        state.has_real_times |= decoded.dating.dated > 0;
        if state.has_real_times {
            self.evidence.see(&decoded.batch, latest);
        }
        self.report.latest_time = self.report.latest_time.max(latest);
        match &block.body {
            Body::Broken(_, cause) if cause.get_ref().is_some_and(|cause| cause.is::<NoText>()) => {}
            // It had more to say.
            Body::Broken(..) => self.evidence.cut_at(state.newest.map(|(time, _)| time)),
            _ => self.report.formats[at] = Some(block.format(self.inputs[at].syntax.format)),
        }
    }

    /// Counts a block's records, once the engine has said which were late.
    pub fn tell(
        &mut self,
        at: usize,
        block: &Block,
        mut decoded: Decoded,
        notices: &[Notice],
        observer: &mut dyn Observer,
    ) {
        notices
            .iter()
            .for_each(|notice| self.find_cause(at, notice, |record| block.line(decoded.batch.written(record))));
        decoded.add_late(notices);
        let (input, state) = (&self.inputs[at].label(), &mut self.states[at]);
        if let Body::Text(text) = &block.body
            && text.title_lines > 0
            && state.records_told == 0
        {
            observer.title_skipped(input, text.title_lines);
        }
        let untold =
            decoded.problems.iter().filter(|problem| state.records + problem.record as u64 >= state.records_told);
        untold.for_each(|problem| observer.fault(&Fault { input, problem, block }));
        state.records += decoded.batch.records() as u64;
        self.report.add(&decoded);
    }

    /// Keeps track of what makes records late.
    fn find_cause(&mut self, at: usize, notice: &Notice, line_of: impl Fn(usize) -> u64) {
        match *notice {
            Notice::Repaired { .. } => {}
            Notice::Leap { record, to } => {
                self.states[at].leap = Leap { input: at, line: line_of(record), to, made_late: 0 }
            }
            Notice::Late { by, after_leap, .. } => {
                self.report.needed_lateness = self.report.needed_lateness.max(by);
                let pacer = self.states[at].paced_by.filter(|&pacer| pacer != at && by > LEAP);
                let Some(culprit) = after_leap.then_some(at).or(pacer) else { return };
                let leap = &mut self.states[culprit].leap;
                leap.made_late += 1;
                if leap.made_late > self.report.worst_leap.map_or(0, |worst| worst.made_late) {
                    self.report.worst_leap = Some(*leap);
                }
            }
        }
    }
}
