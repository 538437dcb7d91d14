//! Why one rule matched, and why it did not.
//!
//! The engine runs as it always does. For the rule in question the router also hands over the
//! events that fit no step, each whole. A `Tracer` counts those, and looks at the key's state
//! before and after each turn (`follow`). Windows, and whatever holds a match back, note their own
//! misses. Without a question none of this runs.

mod follow;
mod holding;
mod shortlist;

use std::collections::VecDeque;

use cep_lang::plan::{Shape, StepSet};
use cep_lang::{Nanos, Value};
use foldhash::HashMap;

use crate::detect::{Compiled, Event, Found};
use crate::eval::{evaluate, holds};
use crate::key::Key;
pub use crate::miss::{Cause, Failure, Miss, Refusal};
use crate::operator::{Operator, OperatorContext};
use crate::place::NEVER;
use crate::program::Program;
pub use crate::question::Question;
pub use crate::witness::{Events, OpenWindow, Witness};
use follow::{Followed, Look};
pub(crate) use holding::holdings;
pub use holding::{Holding, OpenAttempt};
use shortlist::Shortlist;

/// How many keys without state go on being followed, to tell by how much their last attempts missed.
const MOST_IDLE_KEYS: usize = 10_000;

/// The answer to a [`Question`].
#[derive(Default)]
pub struct Explanation {
    /// What came to each of the rule's steps.
    pub steps: Vec<StepCounts>,
    /// How many matches there were.
    pub match_count: u64,
    /// The first of them, or those nearest in time.
    pub matches: Vec<Matched>,
    /// The nearest misses, nearest first.
    pub misses: Vec<Miss>,
    /// How far the input reached. What ends later ends as it would if nothing more came.
    pub covered: Nanos,
}

/// The events of a step's type.
#[derive(Clone, Default)]
pub struct StepCounts {
    /// How many there were.
    pub events: u64,
    /// How many met all that the step asks of an event alone, and reached the rule.
    pub fitted: u64,
    /// How many failed each of the step's filters.
    pub failed: Vec<u64>,
    /// The one of those that came nearest to fitting.
    pub nearest: Option<Refusal>,
    /// How many would have fitted, but for a null in their key.
    pub null_keys: u64,
    /// How many would have fitted, but came late.
    pub late: u64,
}

/// A match with its events.
pub struct Matched {
    /// The values of the rule's `by`.
    pub key: Key,
    /// When it began.
    pub start: Nanos,
    /// When it completed.
    pub end: Nanos,
    /// What it emits.
    pub fields: Vec<Value>,
    /// Its events.
    pub events: Events,
}

pub(crate) struct Tracer {
    pub question: Question,
    /// After this time no input vouches for silence.
    pub vouched_until: Nanos,
    /// By state of a pattern, how many events it takes to complete.
    lacking: Vec<usize>,
    keys: HashMap<Key, Followed>,
    /// The size of those.
    bytes: usize,
    /// The keys that are followed only for their expired attempts, oldest first, and how many there may be.
    idle: VecDeque<Key>,
    most_idle: usize,
    misses: Shortlist,
    explanation: Explanation,
}

impl Tracer {
    pub fn new(question: &Question, program: &Program, max_state: usize) -> Tracer {
        let compiled = program.compiled(question.rule as u32);
        let steps = compiled.rule.steps.iter();
        let steps = steps.map(|step| StepCounts { failed: vec![0; step.filters.len()], ..StepCounts::default() });
        Tracer {
            question: question.clone(),
            vouched_until: NEVER,
            lacking: follow::lacking(compiled.rule),
            keys: HashMap::default(),
            bytes: 0,
            idle: VecDeque::new(),
            most_idle: MOST_IDLE_KEYS.min(max_state / 4 / follow::MISS_BYTES),
            misses: Shortlist::default(),
            explanation: Explanation { steps: steps.collect(), ..Explanation::default() },
        }
    }

    /// Stands in for `Operator::event`.
    pub fn event(&mut self, operator: &mut Operator, context: &mut OperatorContext, key: &[Value], event: &Event) {
        let (rule, views) = (context.compiled().rule, self.count(context.compiled(), key, event, None));
        if key.iter().any(Value::is_null) {
            return;
        }
        let is_strict = matches!(&rule.shape, Shape::Pattern(matching) if matching.strict);
        let is_hit = !event.fits.is_empty() || is_strict && views.iter().any(|view| !rule.until.has(view.step));
        let act = |operator: &mut Operator, context: &mut OperatorContext| {
            if is_hit {
                operator.event(context, key, event);
            }
        };
        self.turn(operator, context, key, Some((event, &views)), act);
    }

    /// Stands in for `Operator::wake`.
    pub fn wake(&mut self, operator: &mut Operator, context: &mut OperatorContext, slot: u32) {
        match operator.key_to_wake(slot, context.now) {
            Some(key) => self.turn(operator, context, &key, None, |operator, context| operator.wake(context, slot)),
            None => operator.wake(context, slot),
        }
    }

    /// Counts an event for each step that has its type and its key, and gives it as those steps see it.
    pub fn count(&mut self, compiled: Compiled, key: &[Value], event: &Event, late_by: Option<Nanos>) -> Vec<Witness> {
        let steps = &compiled.rule.steps;
        let has_key = |view: &Witness| {
            steps[view.step]
                .key
                .iter()
                .zip(key)
                .all(|(part, value)| evaluate(part, &|var| view.read(var)).items().contains(value))
        };
        let views: Vec<_> = (0..steps.len()).filter_map(|step| compiled.witness(step, event)).filter(has_key).collect();
        for view in views.iter().filter(|_| self.question.concerns(key)) {
            let (counts, filters) = (&mut self.explanation.steps[view.step], &steps[view.step].filters);
            let read = |var: &_| view.read(var);
            counts.events += 1;
            if let Some(failure) = Failure::of(filters, &read) {
                let failed = counts.failed.iter_mut().zip(filters);
                failed.for_each(|(count, filter)| *count += u64::from(!holds(&filter.expr, &read)));
                let away = |event: &Witness| self.question.distance(event.time(), event.time());
                counts.nearest.take_if(|known| away(view) < away(&known.event));
                if counts.nearest.as_ref().is_none_or(|known| away(view) == away(&known.event)) {
                    Refusal { event: view.clone(), failure }.vie_for(&mut counts.nearest);
                }
                continue;
            }
            let (count, cause) = match (late_by, key.iter().position(Value::is_null)) {
                (Some(by), _) => (&mut counts.late, Some(Cause::Late(by))),
                (None, Some(part)) => (&mut counts.null_keys, Some(Cause::NullKey(part))),
                (None, None) => (&mut counts.fitted, None),
            };
            *count += 1;
            if let Some(cause) = cause {
                // Nobody knows how much it lacked, so it stands behind the attempts.
                let miss = Miss::new(key, [view.clone()].into_iter().collect(), view.time(), cause);
                self.misses.offer(Miss { lacking: usize::MAX, ..miss }, &self.question);
            }
        }
        views
    }

    fn turn(
        &mut self,
        operator: &mut Operator,
        context: &mut OperatorContext,
        key: &[Value],
        event: Option<(&Event, &[Witness])>,
        act: impl FnOnce(&mut Operator, &mut OperatorContext),
    ) {
        if !self.question.concerns(key) {
            act(operator, context);
            return context.findings.misses.clear();
        }
        let Tracer { question, lacking, vouched_until, keys, bytes, misses, explanation, .. } = self;
        let look = Look { question, lacking, compiled: context.compiled(), key, now: context.now };
        let mut followed = keys.remove(key).inspect(|followed| *bytes -= followed.bytes()).unwrap_or_default();
        let had_state = operator.detector(key).is_some();
        let at_risk = followed.before(&look, operator.detector(key), event, misses);
        let earlier = context.findings.matches.len();
        act(operator, context);
        for Found { outline, fields, .. } in &context.findings.matches[earlier..] {
            followed.spend(&outline.events);
            if outline.rests_on_silence && look.now > *vouched_until {
                misses.offer(Miss::new(key, outline.events.clone(), look.now, Cause::Unproved), question);
                continue;
            }
            explanation.match_count += 1;
            let (matches, away) = (&mut explanation.matches, question.distance(outline.start, look.now));
            let at = matches.partition_point(|known| question.distance(known.start, known.end) <= away);
            if at < question.most {
                let (events, fields) = (outline.events.clone().shortened(), fields.clone());
                matches.insert(at, Matched { key: key.into(), start: outline.start, end: look.now, fields, events });
                matches.truncate(question.most);
            }
        }
        let noted = std::mem::take(&mut context.findings.misses);
        if followed.after(&look, operator.detector(key), at_risk, noted, misses) {
            *bytes += followed.bytes();
            keys.insert(key.into(), followed);
            self.idle.extend((had_state && operator.detector(key).is_none()).then(|| key.into()));
        }
        while self.idle.len() > self.most_idle {
            self.idle.pop_front().filter(|key| operator.detector(key).is_none()).inspect(|key| self.let_go(key));
        }
    }

    /// Roughly how much memory it holds.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn let_go(&mut self, key: &Key) {
        if let Some(followed) = self.keys.remove(key) {
            self.bytes -= followed.bytes();
            followed.into_misses().for_each(|miss| self.misses.offer(miss, &self.question));
        }
    }

    /// Stands in for `Operator::shed_oldest`.
    pub fn shed(&mut self, operator: &mut Operator, context: &mut OperatorContext) {
        operator.shed_oldest(context);
        let mut idle: Vec<_> = self.keys.keys().filter(|key| operator.detector(key).is_none()).cloned().collect();
        idle.sort();
        idle.iter().for_each(|key| self.let_go(key));
    }

    /// The answer, once all deadlines have passed. The input reached as far as `covered`.
    pub fn finish(mut self, covered: Nanos) -> Explanation {
        let mut keys: Vec<_> = self.keys.into_iter().collect();
        keys.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        for mut miss in keys.into_iter().flat_map(|(_, followed)| followed.into_misses()) {
            if let Cause::Expired { awaited, .. } = miss.cause
                && miss.end > covered
            {
                miss.cause = Cause::StillWaiting(awaited);
            }
            self.misses.offer(miss, &self.question);
        }
        self.explanation.matches.sort_by_key(|matched| matched.end);
        Explanation { misses: self.misses.into_nearest(&self.question), covered, ..self.explanation }
    }
}

/// The first of `views` that one of `steps` has.
fn view_for(views: &[Witness], steps: StepSet) -> Option<&Witness> {
    views.iter().find(|view| steps.has(view.step))
}
