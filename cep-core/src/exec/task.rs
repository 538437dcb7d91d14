//! The unit of execution. A task runs some rules on some keys: hits and deadlines in, in order, and matches out.
//!
//! An embedded engine is one task of all rules, lanes are several with a share of the keys each, and on a node each
//! shard of a rule is one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::hint::black_box;
use std::ops::Range;
use std::sync::Arc;

use cep_lang::{Nanos, Value};
use serde::Serialize;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use super::repair::Patch;
use crate::detect::{Findings, Found, Outline};
use crate::matches::{Match, Reported, match_of};
use crate::operator::{GivenUp, Operator, OperatorContext, Timers};
use crate::order::Slice;
use crate::place::Place;
use crate::program::Program;
use crate::route::{Hit, Routed};
use crate::snapshot::{self, Numbering, RuleCounts};
use crate::trace::Tracer;

/// So much state stays in the processor's caches. Of more, that of so many hits is fetched together.
const CACHED_BYTES: usize = 2 << 20;
const FETCHED_AT_ONCE: usize = 32;

/// Where matches go.
pub type Sink<'s> = dyn FnMut(Match) + 's;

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
enum Cause {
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
            Err(_) => xxh3_64(&snapshot::encode(&parts)),
        }
    }
}

pub(crate) struct Task {
    pub program: Arc<Program>,
    /// The number of its first rule. `operators`, `is_busy` and `counts` begin with that.
    first: u32,
    pub operators: Vec<Operator>,
    /// Whether each holds anything. With thousands of rules, this stays in the cache and they do not.
    is_busy: Vec<bool>,
    timers: Timers,
    pub counts: Vec<RuleCounts>,
    /// The time of the last event or deadline.
    pub now: Nanos,
    /// After this time no input vouches for silence.
    pub vouched_until: Nanos,
    /// Once all inputs have ended, the latest time that they have reached.
    pub ended_at: Nanos,
    pub max_state: usize,
    pub state_bytes: usize,
    /// The matches of the event or deadline at hand.
    findings: Findings,
    /// If this is given, matches wait here with their places, and go to no sink.
    pub placed: Option<VecDeque<(Place, Match)>>,
    /// Matches that other rules take, with their places and ids. It is absent if those rules run elsewhere.
    queue: Option<VecDeque<(Place, u64, Routed)>>,
    /// In that case, until when some of its matches may be missing, if they have yet to be told.
    pub missing_until: Option<Nanos>,
    /// If this is given, it gets the matches that have been taken from the queue.
    pub fed: Option<Vec<(Place, u64, Routed)>>,
    /// The rules that take no event up to some time, and the latest of those times.
    blind: (BTreeMap<u32, Nanos>, Nanos),
    pub tracer: Option<Box<Tracer>>,
}

impl Task {
    /// Runs all rules.
    pub fn new(program: &Arc<Program>, max_state: usize) -> Task {
        let tracer = |question| Box::new(Tracer::new(question, program, max_state));
        let all = Task::of_rules(program, 0..program.plan.rules.len() as u32);
        Task {
            max_state,
            queue: Some(VecDeque::new()),
            tracer: program.question.as_ref().map(tracer),
            placed: None,
            ..all
        }
    }

    /// Runs some rules, and leaves their matches in `placed`.
    pub fn of_rules(program: &Arc<Program>, rules: Range<u32>) -> Task {
        Task {
            program: Arc::clone(program),
            first: rules.start,
            operators: rules.clone().map(|_| Operator::default()).collect(),
            is_busy: vec![false; rules.len()],
            timers: Timers::new(),
            counts: vec![RuleCounts::default(); rules.len()],
            now: Nanos::MIN,
            vouched_until: Nanos::MAX,
            ended_at: Nanos::MAX,
            max_state: usize::MAX,
            state_bytes: 0,
            findings: Findings::default(),
            placed: Some(VecDeque::new()),
            queue: None,
            missing_until: None,
            fed: None,
            blind: (BTreeMap::new(), Nanos::MIN),
            tracer: None,
        }
    }

    /// Takes an event, with those of its hits that `is_own` picks. If it is a match, it comes with its id.
    #[inline(always)]
    pub fn event(
        &mut self,
        (place, id): (&Place, Option<u64>),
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
        self.conclude_if_due(place, id, sink);
    }

    #[inline(always)]
    fn conclude_if_due(&mut self, place: &Place, id: Option<u64>, sink: &mut Sink) {
        if !self.findings.matches.is_empty() || self.state_bytes > self.max_state {
            self.conclude(place, id, sink);
        }
    }

    /// Takes a batch of events that follow one another.
    #[inline(always)]
    pub fn events(&mut self, slice: &Slice, sink: &mut Sink) {
        let (Routed { events, hits, values, .. }, mut fetched) = (&*slice.routed, 0);
        let end = events[slice.events.clone()]
            .iter()
            .rfind(|event| !event.hits.is_empty())
            .map_or(0, |last| last.hits.end as usize);
        let mut at = slice.events.start;
        while at < slice.events.end {
            let (first, mut until) = (events[at].hits.start as usize, slice.events.end);
            if self.state_bytes > CACHED_BYTES && !events[at].hits.is_empty() {
                if first >= fetched {
                    fetched = end.min(first + FETCHED_AT_ONCE);
                    self.fetch(&hits[first..fetched], values);
                }
                until = until.min(at + fetched - first);
            }
            let next = self.take_run(slice, at..until);
            if next > at {
                at = next;
                self.conclude_if_due(&slice.place(at - 1), None, sink);
                continue;
            }
            let own = slice.routed.hits_of(&events[at]);
            if !own.is_empty() {
                self.event((&slice.place(at), None), own, values, |_| true, sink);
            }
            at += 1;
        }
    }

    /// Gives one rule the first of some events, for as long as they concern no other and nothing else is due. Returns
    /// the number of the next.
    #[inline(never)]
    fn take_run(&mut self, slice: &Slice, Range { start, end }: Range<usize>) -> usize {
        let Routed { events, values, .. } = &*slice.routed;
        let rule =
            match (slice.routed.hits_of(&events[start]), events.get(start + 1).map(|it| slice.routed.hits_of(it))) {
                ([hit], Some([next])) if hit.rule == next.rule => hit.rule,
                _ => return start,
            };
        if events[start].time <= self.blind.1 || self.tracer.is_some() {
            return start;
        }
        let others = self.state_bytes - self.operators[(rule - self.first) as usize].bytes;
        let room = self.max_state.saturating_sub(others);
        self.operate(rule, |operator, context| {
            for (at, event) in (start..).zip(&events[start..end]) {
                let is_clear = context.timers.peek().is_none_or(|timer| timer.0.0 > event.time);
                let hit = match slice.routed.hits_of(event) {
                    [hit] if hit.rule == rule && is_clear => hit,
                    _ => return at,
                };
                context.now = event.time;
                let found = operator.find(&hit.key(values));
                if found.is_some() || hit.may_begin {
                    operator.event_at(context, found, || hit.key(values), &hit.event(&slice.place(at), values));
                    if !context.findings.matches.is_empty() || operator.bytes > room || operator.given_up.is_some() {
                        return at + 1;
                    }
                }
            }
            end
        })
    }

    /// Reads the keys of the next hits level by level. The processor then waits for the memory of many at once, and not for
    /// each in turn.
    #[inline(never)]
    fn fetch(&self, hits: &[Hit], values: &[Value]) {
        let mut found = SmallVec::<[_; FETCHED_AT_ONCE]>::new();
        for hit in hits {
            let operator = &self.operators[(hit.rule - self.first) as usize];
            found.extend(operator.find(&hit.key(values)).map(|at| (operator, at)));
        }
        for is_deep in [false, true] {
            black_box(found.iter().fold(0, |all, (operator, at)| all ^ operator.fetch(*at, is_deep)));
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
                    self.trace(|tracer, operator, context| tracer.wake(operator, context, slot));
                    continue;
                }
                self.operate(rule, |operator, context| {
                    operator.wake(context, slot);
                    operator.compact(context);
                });
            }
            self.conclude(&Place::of_deadline(due), None, sink);
        }
    }

    /// After the last event, lets go of the keys that only an event could make match. To wake each is far slower.
    pub fn drop_hopeless(&mut self) {
        let (program, is_traced) = (Arc::clone(&self.program), self.tracer.is_some());
        let is_hopeless = |rule: usize| {
            let takes_matches =
                program.plan.rules[rule].steps.iter().any(|it| it.event_type >= program.plan.declared().len());
            !is_traced && !takes_matches && !program.rests_on_silence(rule)
        };
        let hopeless = Vec::from_iter((0..self.operators.len()).map(is_hopeless));
        for rule in (0..hopeless.len()).filter(|&rule| hopeless[rule]) {
            self.operate(rule as u32, |operator, _| *operator = Operator::default());
        }
        self.timers.retain(|Reverse((_, rule, _))| !hopeless[*rule as usize]);
    }

    /// Sets its first timers anew, until the first of all is one that some key has a use for.
    pub fn drop_stale_timers(&mut self) {
        while let Some(Reverse((due, rule, slot))) = self.timers.pop() {
            if self.operate(rule, |operator, context| operator.set_timer_anew(context, slot, due)) {
                return;
            }
        }
    }

    pub fn count_null_keys(&mut self, routed: &Routed) {
        routed.null_keys.iter().for_each(|&rule| self.counts[rule as usize].null_keys += 1);
    }

    /// Lets one operator work, and keeps the books.
    #[inline(always)]
    pub fn operate<T>(&mut self, rule: u32, work: impl FnOnce(&mut Operator, &mut OperatorContext) -> T) -> T {
        let Task { program, operators, timers, findings, now, .. } = self;
        let (at, operator) = ((rule - self.first) as usize, &mut operators[(rule - self.first) as usize]);
        self.state_bytes -= operator.bytes;
        let mut context = OperatorContext { program, rule, now: *now, ended_at: self.ended_at, timers, findings };
        let result = work(operator, &mut context);
        *now = context.now;
        self.state_bytes += operator.bytes;
        self.is_busy[at] = operator.bytes > 0;
        if operator.given_up.is_some() {
            self.note_given_up(rule);
        }
        result
    }

    #[cold]
    fn note_given_up(&mut self, rule: u32) {
        let at = (rule - self.first) as usize;
        let GivenUp { dropped, overflows, missing_until } = self.operators[at].given_up.take().unwrap_or_default();
        self.counts[at].add(RuleCounts { dropped, overflows, ..RuleCounts::default() });
        match missing_until {
            Some(until) if self.queue.is_some() => {
                for reader in Arc::clone(&self.program).readers(rule as usize) {
                    self.operate(reader as u32, |operator, context| operator.miss_input(context, until));
                }
            }
            _ => self.missing_until = self.missing_until.max(missing_until),
        }
    }

    /// Hands the keys of a rule that `leaves` picks to another task, which has had the same events.
    pub fn give(&mut self, to: &mut Task, rule: u32, leaves: impl Fn(&[Value]) -> bool) {
        let part = self.operate(rule, |operator, context| operator.split(context, leaves));
        to.operate(rule, |operator, context| operator.merge(context, part));
    }

    /// One rule's section.
    pub fn save(&self, rule: u32) -> snapshot::Rule {
        let at = (rule - self.first) as usize;
        let blind_until = self.blind.0.get(&rule).copied();
        snapshot::Rule {
            counts: self.counts[at],
            blind_until,
            ..self.operators[at].save(&self.program, rule, self.now)
        }
    }

    /// Takes those keys of a rule's section that it `owns`.
    pub fn restore(
        &mut self,
        rule: u32,
        stored: &snapshot::Rule,
        owns: &dyn Fn(&[Value]) -> bool,
    ) -> Option<Numbering> {
        let numbering = Numbering::between(stored, &self.program.section(rule))?;
        (self.now, self.counts[(rule - self.first) as usize]) = (stored.now, stored.counts);
        self.blind.0.extend(stored.blind_until.map(|until| (rule, until)));
        self.blind.1 = self.blind.1.max(stored.blind_until.unwrap_or(Nanos::MIN));
        self.operate(rule, |operator, context| operator.restore(context, stored, &numbering, owns))?;
        Some(numbering)
    }

    /// Gives some keys of a rule the state that a repair has found.
    pub fn patch(&mut self, rule: u32, Patch { keys, section }: &Patch) -> Option<Numbering> {
        let numbering = Numbering::between(section, &self.program.section(rule))?;
        self.operate(rule, |operator, context| {
            keys.iter().for_each(|key| operator.remove(context, key));
            operator.add_keys(context, section, &numbering, &|_| true)
        })?;
        Some(numbering)
    }

    /// When a rule's `warmup` is over, once it has begun.
    pub fn warm_from(&self, rule: u32) -> Option<Nanos> {
        self.operators[(rule - self.first) as usize].warm_from
    }

    /// Whether a rule has missed or dropped nothing that bears on this time or a later one.
    pub fn is_sure(&self, rule: u32, time: Nanos) -> bool {
        let until = self.operators[(rule - self.first) as usize].unsure_until.max(self.blind.0.get(&rule).copied());
        until.is_none_or(|until| until < time)
    }

    /// Resolves the episodes of a rule that has come to this time, and goes no further.
    pub fn resolve_all(&mut self, rule: u32, time: Nanos, sink: &mut Sink) {
        // A match at that very time may have the same cause, and so would have the same id.
        let (now, vouched_until) = (time.saturating_add(1), std::mem::replace(&mut self.vouched_until, Nanos::MAX));
        let (before, queue) = (std::mem::replace(&mut self.now, now), self.queue.take());
        self.operate(rule, Operator::resolve_all);
        self.conclude(&Place::of_deadline(now), None, sink);
        (self.now, self.queue, self.vouched_until) = (before, queue, vouched_until);
    }

    #[inline(always)]
    fn deliver(&mut self, place: &Place, hit: &Hit, values: &[Value]) {
        if place.time <= self.blind.1 && self.blind.0.get(&hit.rule).is_some_and(|until| place.time <= *until) {
            return;
        } else if self.is_traced(hit.rule) {
            let (key, event) = (hit.key(values).held().to_key(), hit.event(place, values));
            return self.trace(|tracer, operator, context| tracer.event(operator, context, &key, &event));
        }
        // Most hits end here, and never touch their rule.
        let rule = (hit.rule - self.first) as usize;
        let found = if self.is_busy[rule] { self.operators[rule].find(&hit.key(values)) } else { None };
        if found.is_some() || hit.may_begin {
            self.hand(place, hit, values, found);
        }
    }

    #[inline(never)]
    fn hand(&mut self, place: &Place, hit: &Hit, values: &[Value], found: Option<u32>) {
        self.operate(hit.rule, |operator, context| {
            operator.event_at(context, found, || hit.key(values), &hit.event(place, values))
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
    fn trace(&mut self, work: impl FnOnce(&mut Tracer, &mut Operator, &mut OperatorContext)) {
        let Some(mut tracer) = self.tracer.take() else { return };
        let before = tracer.bytes();
        tracer.vouched_until = self.vouched_until;
        self.operate(tracer.question.rule as u32, |operator, context| work(&mut tracer, operator, context));
        self.state_bytes = self.state_bytes + tracer.bytes() - before;
        self.tracer = Some(tracer);
    }

    /// Reports what an event or a deadline yielded, and all that follows from that.
    pub fn conclude(&mut self, place: &Place, id: Option<u64>, sink: &mut Sink) {
        if !self.findings.matches.is_empty() {
            self.report(place, &Cause::of(place, id), sink);
            while let Some((place, id, routed)) = self.queue.as_mut().and_then(VecDeque::pop_front) {
                routed.hits.iter().for_each(|hit| self.deliver(&place, hit, &routed.values));
                self.report(&place, &Cause::Match(id), sink);
                self.fed.as_mut().into_iter().zip([(place, id, routed)]).for_each(|(fed, one)| fed.push(one));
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
                self.counts[(one.rule - self.first) as usize].still_open += 1;
                continue;
            }
            self.counts[(one.rule - self.first) as usize].matches += 1;
            let id = cause.id_of(&self.program.plan.rules[one.rule as usize].name, &one);
            let Found { rule, key, ordinal, outline: Outline { start, trail, events, .. }, fields } = one;
            let routed =
                self.queue.as_ref().and_then(|_| self.program.route_fields(rule as usize, place.time, &fields));
            let own_place =
                (routed.is_some() || self.placed.is_some()).then(|| place.of_match(rule, trail, key.clone(), ordinal));
            if let Some((routed, own_place)) = routed.zip(own_place.as_ref()) {
                self.count_null_keys(&routed);
                self.queue.get_or_insert_default().push_back((own_place.clone(), id, routed));
            }
            let reported = Reported { rule, id, key, start, end: place.time, fields, events: events.listed };
            let found = match_of(&self.program, reported);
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
            self.shed_once();
        }
    }

    /// Drops the oldest keys of the rule that holds the most.
    pub fn shed_once(&mut self) {
        let traced = self.tracer.as_ref().map(|tracer| (tracer.question.rule, tracer.bytes()));
        let bytes = |at: &usize| {
            self.operators[*at].bytes + traced.filter(|(rule, _)| rule == at).map_or(0, |(_, bytes)| bytes)
        };
        match self.first + (0..self.operators.len()).max_by_key(bytes).unwrap_or(0) as u32 {
            rule if self.is_traced(rule) => self.trace(Tracer::shed),
            rule => self.operate(rule, Operator::shed_oldest),
        }
    }
}
