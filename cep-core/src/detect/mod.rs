//! What one key of one rule remembers, and how it answers an event or the passing of time.

mod chain;
mod context;
mod count_sum;
mod dfa;
mod growth;
pub mod pattern;
mod reach;
mod retained;
mod window;

use cep_lang::plan::{Mode, Plan, Rule, Shape, StepSet};
use cep_lang::{Nanos, Value};
use serde::{Deserialize, Serialize};

use crate::key::OwnedKey;
use crate::layout::Layout;
use crate::place::Place;
use crate::snapshot::{self, Numbering};
use crate::witness::Witness;
use chain::{Chain, Stages};
use context::match_reader;
pub use context::{DetectorContext, Findings, Found, Outline};
use count_sum::{CountSumPlan, CountSumWindow};
use dfa::{Dfa, Transitions};
pub use growth::why_not_linear;
use pattern::{Analysis, Attempts};
pub use reach::Reach;
use window::WindowState;

/// A rule with all that was worked out for running it.
#[derive(Clone, Copy)]
pub struct Compiled<'p> {
    pub number: u32,
    pub rule: &'p Rule,
    pub layout: &'p Layout,
    pub analysis: &'p Analysis,
    pub fast_path: &'p FastPath,
}

/// What lets a rule have a quicker detector than the general one of its shape.
pub enum FastPath {
    None,
    Dfa(Transitions),
    Chain(Stages),
    CountSum(CountSumPlan),
}

impl FastPath {
    pub fn of(plan: &Plan, rule: &Rule, layout: &Layout, analysis: &Analysis) -> FastPath {
        let (chain, dfa) = (
            || Stages::of(rule, layout).map(FastPath::Chain),
            || Transitions::of(rule, layout, analysis).map(FastPath::Dfa),
        );
        match &rule.shape {
            Shape::Window(_) => CountSumPlan::of(plan, rule, layout).map(FastPath::CountSum),
            // What outgrows a DFA goes to the general detector, which is slow just in this mode.
            Shape::Pattern(matching) if matching.mode == Mode::Chronicle => chain().or_else(dfa),
            Shape::Pattern(_) => dfa().or_else(chain),
        }
        .unwrap_or(FastPath::None)
    }
}

impl Compiled<'_> {
    /// The event at hand as `step` sees it, if it is of that step's type and events are kept.
    pub fn witness(&self, step: usize, event: &Event) -> Option<Witness> {
        let values = Some(event.row[*self.layout.witnesses.get(step)?].clone()).filter(|values| !values.is_null())?;
        Some(Witness { step, event_type: self.rule.steps[step].event_type, place: event.place.clone(), values })
    }
}

/// An event as a detector sees it.
pub struct Event<'e> {
    pub place: &'e Place,
    /// The steps whose filters it passed.
    pub fits: StepSet,
    pub row: &'e [Value],
}

/// An event that owns its values. Its serde encoding is part of the stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyedEvent {
    pub(crate) place: Place,
    pub(crate) fits: StepSet,
    pub(crate) row: Vec<Value>,
}

impl KeyedEvent {
    pub(crate) fn as_event(&self) -> Event<'_> {
        Event { place: &self.place, fits: self.fits, row: &self.row }
    }

    pub(crate) fn save(&self) -> snapshot::Event {
        snapshot::Event::new(&self.place, self.fits.bits(), &self.row)
    }

    pub(crate) fn restore(stored: &snapshot::Event, numbering: &Numbering) -> Option<KeyedEvent> {
        Some(KeyedEvent { place: stored.place()?, fits: StepSet::from_bits(stored.steps), row: numbering.row(stored)? })
    }

    /// Adds what other steps saw of the same event.
    pub(crate) fn widen(&mut self, other: KeyedEvent) {
        self.fits |= other.fits;
        self.row.iter_mut().zip(other.row).filter(|(own, _)| own.is_null()).for_each(|(own, other)| *own = other);
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of::<KeyedEvent>() + self.row.iter().map(|value| size_of::<Value>() + value.heap_bytes()).sum::<usize>()
    }
}

/// What an event still needs after the fast path.
#[derive(Clone, Copy)]
pub enum SlowPath {
    /// The attempt of this number is complete.
    Match(u32),
    /// `where` may hold; so many of its parts are known to.
    Checks(u32),
    Everything,
}

/// What an operator must know of a detector after each change.
pub struct Holdings {
    /// See [`Detector::next_wake`].
    pub wake: Option<Nanos>,
    pub bytes: usize,
}

pub enum Detector {
    Dfa(Dfa),
    Chain(Box<Chain>),
    Pattern(Box<Attempts>),
    CountSum(Box<CountSumWindow>),
    Window(Box<WindowState>),
}

impl Detector {
    pub fn new(compiled: Compiled) -> Detector {
        match (compiled.fast_path, &compiled.rule.shape) {
            (FastPath::Dfa(_), _) => Detector::Dfa(Dfa::default()),
            (FastPath::Chain(_), _) => Detector::Chain(Box::default()),
            (FastPath::CountSum(_), _) => Detector::CountSum(Box::default()),
            (FastPath::None, Shape::Pattern(_)) => Detector::Pattern(Box::default()),
            (FastPath::None, Shape::Window(_)) => Detector::Window(Box::default()),
        }
    }

    /// The steps whose events matter to a key that holds nothing.
    #[inline]
    pub fn beginnings(rule: &Rule) -> StepSet {
        match &rule.shape {
            Shape::Pattern(matching) => pattern::opening_steps(matching) | matching.absent_before,
            Shape::Window(_) => StepSet::ALL - rule.until,
        }
    }

    /// Readies an empty detector for another key.
    #[inline]
    pub fn renew(&mut self, compiled: Compiled) {
        if matches!(self, Detector::Pattern(_)) && !matches!(compiled.fast_path, FastPath::None) {
            *self = Detector::new(compiled);
        }
    }

    /// Takes in an event or, without one, lets the time `context.now` come.
    pub fn act(&mut self, context: &mut DetectorContext, event: Option<&Event>) {
        let try_fast = |event| self.try_fast(context.compiled.fast_path, || (context.compiled, context.held), event);
        if let Err(due) = event.map_or(Err(SlowPath::Everything), try_fast) {
            self.finish(context, event, due);
        }
    }

    /// Does what needs no [`DetectorContext`], which for most events is all. Few ask for the rule and key in `whose`.
    #[inline(always)]
    pub fn try_fast<'w>(
        &mut self,
        fast_path: &FastPath,
        whose: impl Fn() -> (Compiled<'w>, &'w OwnedKey),
        event: &Event,
    ) -> Result<Holdings, SlowPath> {
        match (self, fast_path) {
            (Detector::Dfa(dfa), FastPath::Dfa(transitions)) => {
                dfa.event::<false>(transitions, whose, event)?;
                Ok(Holdings { wake: dfa.next_wake(transitions), bytes: dfa.bytes() })
            }
            (Detector::CountSum(window), FastPath::CountSum(counting)) => {
                window.event(counting, event)?;
                Ok(Holdings { wake: Some(counting.expiry(event.place.time)), bytes: window.bytes() })
            }
            _ => Err(SlowPath::Everything),
        }
    }

    /// Does what the fast path has left, or lets the time come.
    #[inline(always)]
    pub fn finish(&mut self, context: &mut DetectorContext, event: Option<&Event>, due: SlowPath) {
        let is_done = match (&mut *self, context.compiled.fast_path, event, due) {
            (Detector::Dfa(dfa), FastPath::Dfa(transitions), None, _) => dfa.wake(context, transitions),
            (Detector::Dfa(dfa), _, Some(event), SlowPath::Match(attempt)) => {
                return dfa.complete(context, event, attempt);
            }
            (Detector::CountSum(window), FastPath::CountSum(counting), None, _) => {
                return window.wake(context.now, counting);
            }
            (Detector::CountSum(window), FastPath::CountSum(counting), _, SlowPath::Checks(known)) => {
                return window.judge(context, counting, known);
            }
            _ => false,
        };
        if !is_done {
            self.act_in_general(context, event);
        }
    }

    #[inline(never)]
    fn act_in_general(&mut self, context: &mut DetectorContext, event: Option<&Event>) {
        if let (Detector::Dfa(dfa), Shape::Pattern(matching)) = (&*self, &context.compiled.rule.shape) {
            *self = Detector::Pattern(dfa.grow(context, matching));
        }
        match (self, &context.compiled.rule.shape, event) {
            (Detector::Pattern(attempts), Shape::Pattern(matching), Some(event)) => {
                attempts.event(context, matching, event)
            }
            (Detector::Pattern(attempts), Shape::Pattern(matching), None) => attempts.wake(context, matching),
            (Detector::Chain(chain), Shape::Pattern(matching), _)
                if let FastPath::Chain(stages) = context.compiled.fast_path =>
            {
                match event {
                    Some(event) => chain.event(context, matching, stages, event),
                    None => chain.trim(stages, context.now.saturating_sub(context.compiled.analysis.within)),
                }
            }
            (Detector::Window(window), Shape::Window(windowing), Some(event)) => {
                window.event(context, windowing, event)
            }
            (Detector::Window(window), Shape::Window(windowing), None) => window.wake(context, windowing),
            _ => debug_assert!(false, "a detector is of its rule's shape"),
        }
    }

    /// When it next has something to do by the clock alone; `None` if it holds nothing.
    #[inline(always)]
    pub fn next_wake(&self, compiled: Compiled) -> Option<Nanos> {
        match (self, &compiled.rule.shape) {
            (Detector::Dfa(dfa), _) if let FastPath::Dfa(transitions) = compiled.fast_path => {
                dfa.next_wake(transitions)
            }
            (Detector::CountSum(window), _) if let FastPath::CountSum(counting) = compiled.fast_path => {
                window.next_wake(counting)
            }
            (Detector::Chain(chain), _) => chain.next_wake(compiled.analysis.within),
            (Detector::Pattern(attempts), _) => attempts.next_wake(compiled.analysis),
            (Detector::Window(window), Shape::Window(windowing)) => window.next_wake(compiled.rule, windowing),
            _ => None,
        }
    }

    /// See `Operator::fetch`. If it `is_deep`, the events at both ends are read too.
    #[inline]
    pub fn fetch(&self, is_deep: bool) -> u64 {
        match self {
            Detector::Window(window) => window.fetch(is_deep),
            Detector::Pattern(attempts) if is_deep => attempts.events.fetch(),
            _ if is_deep => self.oldest().unwrap_or(0).cast_unsigned(),
            _ => self.bytes() as u64,
        }
    }

    /// Roughly how much memory it holds.
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        match self {
            Detector::Dfa(dfa) => dfa.bytes(),
            Detector::Chain(chain) => size_of::<Chain>() + chain.events.bytes(),
            Detector::Pattern(attempts) => size_of::<Attempts>() + attempts.bytes(),
            Detector::CountSum(window) => window.bytes(),
            Detector::Window(window) => size_of::<WindowState>() + window.bytes(),
        }
    }

    /// The time of the oldest event that it holds.
    pub fn oldest(&self) -> Option<Nanos> {
        match self {
            Detector::Dfa(dfa) => dfa.oldest(),
            Detector::Chain(chain) => chain.events.first_time(),
            Detector::Pattern(attempts) => attempts.oldest(),
            Detector::CountSum(window) => window.oldest(),
            Detector::Window(window) => window.oldest(),
        }
    }

    /// For a window that may lack events: has it be in an episode that was reported if `assume`, and says whether it
    /// is in any.
    pub fn episode(&mut self, compiled: Compiled, assume: bool) -> bool {
        match (self, &compiled.rule.shape) {
            (Detector::CountSum(window), Shape::Window(windowing)) => window.episode(assume && windowing.episodic),
            (Detector::Window(window), Shape::Window(windowing)) => window.episode(assume && windowing.episodic),
            _ => false,
        }
    }

    /// How many events a window holds.
    pub fn count(&self) -> u64 {
        if let Detector::Window(window) = self { window.count() } else { 0 }
    }

    /// Fills in its part of a key.
    pub fn save(&self, compiled: Compiled) -> snapshot::Key {
        let (events, runs, window) = match self {
            Detector::Dfa(dfa) => (dfa.save(compiled.layout.slots.len()), None, None),
            Detector::Chain(chain) => (chain.events.save(), None, None),
            Detector::Pattern(attempts) => (attempts.events.save(), Some(attempts.save()), None),
            Detector::CountSum(window) => (window.save_events(), None, Some(window.save())),
            Detector::Window(window) => (window.events.save(), None, Some(window.save())),
        };
        snapshot::Key { events, runs, window, ..snapshot::Key::default() }
    }

    /// The quickest detector that can hold what was stored, whichever stored it.
    pub fn restore(
        compiled: Compiled,
        key: &OwnedKey,
        stored: &snapshot::Key,
        numbering: &Numbering,
    ) -> Option<Detector> {
        let events =
            stored.events.iter().map(|event| KeyedEvent::restore(event, numbering)).collect::<Option<Vec<_>>>()?;
        Some(match (&compiled.rule.shape, compiled.fast_path, &stored.runs) {
            (Shape::Window(_), FastPath::CountSum(_), _) => {
                Detector::CountSum(CountSumWindow::restore(&events, stored.window.as_ref()?).into())
            }
            (Shape::Window(windowing), ..) => Detector::Window(
                WindowState::restore(compiled, windowing, &events, stored.window.as_ref()?, numbering)?.into(),
            ),
            (_, _, Some(runs)) => {
                Detector::Pattern(Attempts::restore(compiled, (&events, &stored.events), runs, numbering)?.into())
            }
            (_, FastPath::Dfa(transitions), _)
                if let Some(dfa) = Dfa::restore(transitions, (compiled, key), &events) =>
            {
                Detector::Dfa(dfa)
            }
            _ => {
                Detector::replay(compiled, key, events.iter(), events.last().map_or(Nanos::MIN, |last| last.place.time))
            }
        })
    }

    /// The detector that has seen just these events, as it is at `now`. What it finds on the way is not reported.
    pub fn replay<'e>(
        compiled: Compiled,
        key: &OwnedKey,
        events: impl Iterator<Item = &'e KeyedEvent>,
        now: Nanos,
    ) -> Detector {
        let (mut detector, mut findings, parts) = (Detector::new(compiled), Findings::default(), key.to_key());
        let mut act = |detector: &mut Detector, now: Nanos, event: Option<&Event>| {
            let quiet_until = &mut { Nanos::MIN };
            detector.act(&mut DetectorContext::new(compiled, (key, &parts), now, quiet_until, &mut findings), event);
        };
        for event in events.map(Some).chain([None]) {
            let time = event.map_or(now, |event| event.place.time);
            while let Some(due) = detector.next_wake(compiled).filter(|due| *due <= time) {
                act(&mut detector, due, None);
            }
            event.inspect(|event| act(&mut detector, time, Some(&event.as_event())));
        }
        detector
    }
}
