//! One rule by itself: events and deadlines in, matches with their places out.

use std::cmp::Reverse;

use cep_lang::Nanos;
use cep_lang::plan::StepSet;
use serde::{Deserialize, Serialize, Serializer};

use super::gate::Passage;
use super::gated::Logs;
use super::{Glimpse, Sightings};
use crate::detect::{Compiled, Event, Findings};
use crate::dispatch::Cause;
use crate::matches::Reported;
use crate::operator::{Bench, Load, Operator, Part, Timers};
use crate::place::Place;
use crate::program::Program;

/// What a [`Detection`] runs, and under what terms.
pub struct Setting<'s> {
    /// The program.
    pub program: &'s Program,
    /// The rule's number.
    pub rule: usize,
    /// How many gates it has.
    pub gates: usize,
    /// The steps that can take or strike an event before all those have opened.
    pub logged: StepSet,
    /// After this time no source vouches for silence.
    pub vouched_until: Nanos,
    /// Roughly how many bytes its attempts and windows may hold.
    pub max_state: usize,
}

impl<'s> Setting<'s> {
    pub(super) fn compiled(&self) -> Compiled<'s> {
        self.program.compiled(self.rule as u32)
    }
}

/// The state of a rule, or of those of its keys that some sources have.
#[derive(Default, Serialize, Deserialize)]
pub struct Detection {
    keys: Keys,
    logs: Logs,
    /// How many attempts, events or matches it has given up at a limit.
    pub dropped: u64,
}

/// Saved as a [`Part`], from which the rest follows once the rule is at hand.
#[derive(Default, Deserialize)]
#[serde(from = "(Part, Nanos)")]
struct Keys {
    dormant: Option<Part>,
    operator: Operator,
    timers: Timers,
    findings: Findings,
    now: Nanos,
}

impl From<(Part, Nanos)> for Keys {
    fn from((part, now): (Part, Nanos)) -> Keys {
        Keys { dormant: Some(part), now, ..Keys::default() }
    }
}

impl Serialize for Keys {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.dormant {
            Some(part) => (part, self.now).serialize(serializer),
            None => (self.operator.state(), self.now).serialize(serializer),
        }
    }
}

impl Keys {
    fn operate<T>(&mut self, setting: &Setting, work: impl FnOnce(&mut Operator, &mut Bench) -> T) -> T {
        let Keys { dormant, operator, timers, findings, now } = self;
        let bench = &mut Bench { program: setting.program, rule: setting.rule as u32, now: *now, timers, findings };
        if let Some(part) = dormant.take() {
            operator.merge(bench, part);
        }
        work(operator, bench)
    }
}

impl Detection {
    /// Takes all that came for one place: directly, and through the gates of these numbers. `id` is
    /// that of the match which the event is, if it is one.
    pub fn event(
        &mut self,
        setting: &Setting,
        (place, id): (&Place, Option<u64>),
        sightings: Sightings,
        passages: &[(usize, &Passage)],
        out: &mut Vec<(Place, Reported)>,
    ) {
        self.pass(setting, place.time, out);
        self.keys.now = place.time;
        let admitted = match setting.gates {
            0 => sightings.0.into_iter().map(|(key, event)| (key, event, None)).collect(),
            _ => self.logs.admit(setting, place, sightings, passages),
        };
        self.keys.operate(setting, |operator, bench| {
            for (key, Glimpse { fits, row, .. }, attempts) in admitted {
                if let Some(attempts) = attempts {
                    operator.replace(bench, &key, attempts);
                }
                operator.event(bench, &key, &Event { place, fits, row: &row });
            }
        });
        self.conclude(setting, place, id, out);
    }

    /// Lets every deadline up to and at `time` pass.
    pub fn pass(&mut self, setting: &Setting, time: Nanos, out: &mut Vec<(Place, Reported)>) {
        self.keys.operate(setting, |_, _| {});
        while let Some(&Reverse((due, ..))) = self.keys.timers.peek().filter(|timer| timer.0.0 <= time) {
            self.keys.now = due;
            self.keys.operate(setting, |operator, bench| {
                while let Some(&Reverse((_, _, slot))) = bench.timers.peek().filter(|timer| timer.0.0 == due) {
                    bench.timers.pop();
                    operator.wake(bench, slot);
                    operator.compact(bench);
                }
            });
            self.conclude(setting, &Place::of_deadline(due), None, out);
        }
        self.logs.pass(setting.compiled(), time);
    }

    fn conclude(&mut self, setting: &Setting, place: &Place, id: Option<u64>, out: &mut Vec<(Place, Reported)>) {
        let (found, rule) = (&mut self.keys.findings.matches, setting.rule as u32);
        found.sort_by(|one, other| one.order().cmp(&other.order()));
        for one in found.drain(..).filter(|one| !one.outline.rests_on_silence || place.time <= setting.vouched_until) {
            let id = Cause::of(place, id).id_of(&setting.compiled().rule.name, &one);
            let reported = Reported {
                rule,
                id,
                key: one.key.clone(),
                start: one.outline.start,
                end: place.time,
                fields: one.fields,
                events: Vec::new(),
            };
            out.push((place.of_match(rule, one.outline.trail, one.key, one.ordinal), reported));
        }
        self.dropped += std::mem::take(&mut self.keys.operator.overflows);
        if self.keys.operator.bytes > setting.max_state {
            while self.keys.operator.bytes > setting.max_state / 4 * 3 {
                self.dropped += self.keys.operate(setting, Operator::shed_oldest);
            }
        }
    }

    /// What it holds, with the first few of its keys.
    pub fn load(&mut self, setting: &Setting, most: usize) -> Load {
        let load = self.keys.operate(setting, |operator, bench| operator.load(bench.compiled(), most));
        Load { bytes: load.bytes + self.logs.bytes(), ..load }
    }
}
