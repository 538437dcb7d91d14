//! Running every rule on events that are in order: hits and deadlines in, matches out.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use cep_lang::{Nanos, Value};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::batch::Batch;
use crate::detect::{Findings, Found, Outline};
use crate::matches::{Match, Reported};
use crate::operator::{Bench, KeyState, Operator, Part, Timers};
use crate::place::Place;
use crate::program::Program;
use crate::route::{Hit, Routed};
use crate::trace::Tracer;

/// Where matches go.
pub type Sink<'s> = dyn FnMut(Match) + 's;

/// What has happened to one rule.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleCounts {
    /// Its matches.
    pub matches: u64,
    /// Events that fitted a step, but had a null in their key.
    pub null_keys: u64,
    /// Matches that rested on time after the end of the input.
    pub still_open: u64,
    /// Attempts, or events in windows, given up at the limit on state.
    pub dropped: u64,
    /// How often `mode all` had more matches at once than the limit allows.
    pub overflows: u64,
}

impl RuleCounts {
    pub(crate) fn add(&mut self, more: RuleCounts) {
        self.matches += more.matches;
        self.null_keys += more.null_keys;
        self.still_open += more.still_open;
        self.dropped += more.dropped;
        self.overflows += more.overflows;
    }
}

/// What a match's id is made from, beside its rule and key.
#[derive(Serialize)]
pub enum Cause {
    Input { time: Nanos, source: u32, ordinal: u64 },
    Match(u64),
}

impl Cause {
    /// An event or a deadline, or the match of this id.
    pub fn of(place: &Place, id: Option<u64>) -> Cause {
        id.map_or(Cause::Input { time: place.time, source: place.source, ordinal: place.ordinal }, Cause::Match)
    }

    pub fn id_of(&self, rule_name: &str, found: &Found) -> u64 {
        let parts = (rule_name, &found.key, self, found.ordinal);
        match postcard::to_slice(&parts, &mut [0; 128]) {
            Ok(encoded) => xxh3_64(encoded),
            Err(_) => xxh3_64(&crate::saved::encode(&parts)),
        }
    }
}

pub struct Dispatcher {
    pub program: Arc<Program>,
    pub operators: Vec<Operator>,
    /// Whether each holds anything. With thousands of rules, this stays in the cache and they do not.
    is_busy: Vec<bool>,
    timers: Timers,
    pub counts: Vec<RuleCounts>,
    /// The time of the last event or deadline.
    pub now: Nanos,
    /// After this time no input vouches for silence.
    pub vouched_until: Nanos,
    pub max_state: usize,
    pub state_bytes: usize,
    /// The matches of the event or deadline at hand.
    findings: Findings,
    /// In a lane, matches wait here with their places, and go to no sink.
    pub placed: Option<VecDeque<(Place, Match)>>,
    /// Matches that other rules take, with their places and ids.
    queue: VecDeque<(Place, u64, Routed)>,
    pub tracer: Option<Box<Tracer>>,
    /// By rule, the place at which it begins, if it came when there had been events. Empty until rules change.
    pub beginnings: Vec<Option<Place>>,
}

impl Dispatcher {
    pub fn new(program: &Arc<Program>, max_state: usize) -> Dispatcher {
        Dispatcher {
            program: Arc::clone(program),
            operators: program.plan.rules.iter().map(|_| Operator::default()).collect(),
            is_busy: vec![false; program.plan.rules.len()],
            timers: Timers::new(),
            counts: vec![RuleCounts::default(); program.plan.rules.len()],
            now: Nanos::MIN,
            vouched_until: Nanos::MAX,
            max_state,
            state_bytes: 0,
            findings: Findings::default(),
            placed: None,
            queue: VecDeque::new(),
            beginnings: Vec::new(),
            tracer: program
                .question
                .as_ref()
                .map(|question| Box::new(Tracer::new(question, program.compiled(question.rule as u32)))),
        }
    }

    /// Takes an event, with those of its hits that `is_own` picks.
    #[inline(always)]
    pub fn event(
        &mut self,
        place: &Place,
        hits: &[Hit],
        values: &[Value],
        is_own: impl Fn(&Hit) -> bool,
        sink: &mut Sink,
    ) {
        if self.next_deadline().is_some_and(|due| due <= place.time) {
            self.pass_deadlines(place.time, sink);
        }
        self.now = place.time;
        for hit in hits.iter().filter(|hit| is_own(hit)) {
            self.deliver(place, hit, values);
        }
        if !self.findings.matches.is_empty() || self.state_bytes > self.max_state {
            self.conclude(place, sink);
        }
    }

    #[inline]
    pub fn next_deadline(&self) -> Option<Nanos> {
        self.timers.peek().map(|timer| timer.0.0)
    }

    /// Lets every deadline up to and at `time` pass.
    pub fn pass_deadlines(&mut self, time: Nanos, sink: &mut Sink) {
        while let Some(due) = self.next_deadline().filter(|due| *due <= time) {
            self.now = due;
            while let Some(&Reverse((_, rule, slot))) = self.timers.peek().filter(|timer| timer.0.0 == due) {
                self.timers.pop();
                if self.is_traced(rule) {
                    self.trace(|tracer, operator, bench| tracer.wake(operator, bench, slot));
                    continue;
                }
                self.operate(rule, |operator, bench| {
                    operator.wake(bench, slot);
                    operator.compact(bench);
                });
            }
            self.conclude(&Place::of_deadline(due), sink);
        }
    }

    pub fn count_null_keys(&mut self, routed: &Routed) {
        routed.null_keys.iter().for_each(|&rule| self.counts[rule as usize].null_keys += 1);
    }

    /// Lets one operator work, and keeps the books.
    #[inline(always)]
    pub fn operate<T>(&mut self, rule: u32, work: impl FnOnce(&mut Operator, &mut Bench) -> T) -> T {
        let Dispatcher { program, operators, timers, findings, now, .. } = self;
        let operator = &mut operators[rule as usize];
        self.state_bytes -= operator.bytes;
        let result = work(operator, &mut Bench { program, rule, now: *now, timers, findings });
        self.state_bytes += operator.bytes;
        self.is_busy[rule as usize] = operator.bytes > 0;
        if operator.overflows > 0 {
            self.counts[rule as usize].overflows += std::mem::take(&mut operator.overflows);
        }
        result
    }

    /// Hands the keys of a rule that `leaves` picks to another dispatcher, which has had the same events.
    pub fn give(&mut self, to: &mut Dispatcher, rule: u32, leaves: impl Fn(&[Value]) -> bool) {
        let part = self.operate(rule, |operator, bench| operator.split(bench, leaves));
        to.operate(rule, |operator, bench| operator.merge(bench, part));
    }

    pub fn states(&self) -> Vec<Part<&KeyState>> {
        self.operators.iter().map(Operator::state).collect()
    }

    #[inline(always)]
    fn deliver(&mut self, place: &Place, hit: &Hit, values: &[Value]) {
        if self.is_traced(hit.rule) {
            let (key, event) = (hit.key(values).held().to_key(), hit.event(place, values));
            return self.trace(|tracer, operator, bench| tracer.event(operator, bench, &key, &event));
        }
        // Most hits end here, and never touch their rule.
        let rule = hit.rule as usize;
        let found = if self.is_busy[rule] { self.operators[rule].find(&hit.key(values)) } else { None };
        if found.is_some() || hit.may_begin {
            self.hand(place, hit, values, found);
        }
    }

    #[inline(never)]
    fn hand(&mut self, place: &Place, hit: &Hit, values: &[Value], found: Option<u32>) {
        if matches!(self.beginnings.get(hit.rule as usize), Some(Some(beginning)) if place < beginning) {
            return;
        }
        self.operate(hit.rule, |operator, bench| {
            operator.event_at(bench, found, || hit.key(values), &hit.event(place, values))
        });
    }

    /// Tells the tracer, if there is one, of an event that takes no part.
    pub fn late(&mut self, place: &Place, hits: &[Hit], values: &[Value], by: Nanos) {
        let Some(tracer) = &mut self.tracer else { return };
        let rule = tracer.question.rule as u32;
        for hit in hits.iter().filter(|hit| hit.rule == rule) {
            tracer.count(
                self.program.compiled(rule),
                &hit.key(values).held().to_key(),
                &hit.event(place, values),
                Some(by),
            );
        }
    }

    #[inline]
    fn is_traced(&self, rule: u32) -> bool {
        self.tracer.as_ref().is_some_and(|tracer| tracer.question.rule == rule as usize)
    }

    #[cold]
    fn trace(&mut self, work: impl FnOnce(&mut Tracer, &mut Operator, &mut Bench)) {
        let Some(mut tracer) = self.tracer.take() else { return };
        tracer.vouched_until = self.vouched_until;
        self.operate(tracer.question.rule as u32, |operator, bench| work(&mut tracer, operator, bench));
        self.tracer = Some(tracer);
    }

    /// Reports what an event or a deadline yielded, and all that follows from that.
    fn conclude(&mut self, place: &Place, sink: &mut Sink) {
        if !self.findings.matches.is_empty() {
            self.report(place, &Cause::of(place, None), sink);
            while let Some((place, id, routed)) = self.queue.pop_front() {
                routed.hits.iter().for_each(|hit| self.deliver(&place, hit, &routed.values));
                self.report(&place, &Cause::Match(id), sink);
            }
        }
        if self.state_bytes > self.max_state {
            self.shed();
        }
    }

    fn report(&mut self, place: &Place, cause: &Cause, sink: &mut Sink) {
        let mut found = std::mem::take(&mut self.findings.matches);
        found.sort_by(|one, other| one.order().cmp(&other.order()));
        for one in found.drain(..) {
            if one.outline.rests_on_silence && place.time > self.vouched_until {
                self.counts[one.rule as usize].still_open += 1;
                continue;
            }
            self.counts[one.rule as usize].matches += 1;
            let plan = &self.program.plan;
            let (name, event_type) = (&plan.rules[one.rule as usize].name, plan.match_type(one.rule as usize));
            let (id, is_taken) = (cause.id_of(name, &one), self.program.router.takes(event_type));
            let Found { rule, key, ordinal, outline: Outline { start, trail, events, .. }, fields } = one;
            let own_place =
                (is_taken || self.placed.is_some()).then(|| place.of_match(rule, trail, key.clone(), ordinal));
            if let Some(own_place) = own_place.as_ref().filter(|_| is_taken) {
                // The implicit fields: `source`, unless the rule emits one, and the time.
                let implicit = [Value::String(name.clone()), Value::Time(place.time)];
                let implicit = &implicit[fields.len() + 2 - plan.types[event_type].fields.len()..];
                let routed =
                    self.program.route(&Batch::of_one(place.time, event_type, fields.iter().chain(implicit).cloned()));
                self.count_null_keys(&routed);
                self.queue.push_back((own_place.clone(), id, routed));
            }
            let reported = Reported { rule, id, key, start, end: place.time, fields, events: events.listed };
            let found = Match { program: Arc::clone(&self.program), reported };
            match self.placed.as_mut().zip(own_place) {
                Some((placed, own_place)) => placed.push_back((own_place, found)),
                None => sink(found),
            }
        }
        self.findings.matches = found;
    }

    /// Frees a quarter of the limit, so that the next event does not bring it back here.
    #[cold]
    fn shed(&mut self) {
        while self.state_bytes > self.max_state / 4 * 3 {
            let hungriest = (0..self.operators.len()).max_by_key(|&rule| self.operators[rule].bytes).unwrap_or(0);
            self.counts[hungriest].dropped += self.operate(hungriest as u32, Operator::shed_oldest);
        }
    }
}
