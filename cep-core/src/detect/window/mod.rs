//! One key of a rule with `over`.

mod inspect;
mod panes;
mod spells;
mod stored;

use cep_lang::plan::{Aggregation, Rule, Var, Window, Windowing};
use cep_lang::{Nanos, Value};

use super::retained::RetainedEvents;
use super::{Compiled, DetectorContext, Event, Outline, match_reader};
use crate::eval::accumulator::Accumulator;
use crate::eval::holds;
use crate::layout::Detail;
use crate::limits::SILENT_PERIODS;
use crate::miss::Cause;
use crate::place::{NEVER, Trail};
use crate::witness::Events;
use crate::work;
use panes::Panes;
use spells::Spells;

#[derive(Default)]
pub struct WindowState {
    /// The window's events; of those that leave together, only the first.
    pub(super) events: RetainedEvents,
    count: u64,
    /// One for each aggregate, unless the window is empty.
    accumulators: Vec<Accumulator>,
    /// How many values they hold.
    collected: isize,
    /// What the accumulators' values hold on the heap, where `events` does not count it.
    heap_bytes: usize,
    /// The time of the newest event, or that up to which the clock has no judgement to make.
    latest: Nanos,
    /// Until when its windows are judged even if they are empty.
    seen_until: Option<Nanos>,
    episode: Episode,
    /// For each `time_while`, with its number. They outlast the events that began them.
    spells: Vec<(usize, Spells)>,
    panes: Option<Box<Panes>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Episode {
    #[default]
    None,
    /// Waits for its `for`, since this time.
    Pending(Nanos),
    /// Failed at the end of its `for`, and is reported at the next event if it lasts.
    Overdue(Nanos),
    /// Was reported, or held back for good.
    Reported,
    /// Was reported with this start, and will be again when it ends.
    Unresolved(Nanos),
}

/// Whether a window keeps each event: to take it out later, or to order the matches of keys that
/// share events.
fn keeps_each(compiled: Compiled, windowing: &Windowing) -> bool {
    let leave_together = match windowing.window {
        Window::Every { size, every } => size == every,
        Window::Session(_) => true,
        Window::Last(_) | Window::LastEvents(_) => false,
    };
    !leave_together || compiled.layout.keys_share_events
}

impl WindowState {
    pub fn event(&mut self, context: &mut DetectorContext, windowing: &Windowing, event: &Event) {
        let (compiled, now) = (context.compiled, context.now);
        match windowing.window {
            Window::Last(size) => self.evict_through(compiled, now.saturating_sub(size)),
            Window::Every { every, .. } if event.fits.meets(compiled.rule.clocks) => {
                return (self.latest, self.seen_until) =
                    (now, Some(now.saturating_add(every.saturating_mul(SILENT_PERIODS))));
            }
            _ => {}
        }
        self.measure(compiled.rule, windowing, now, now);
        if event.fits.meets(compiled.rule.until) {
            if context.is_traced() && self.count > 0 {
                let until = (event.fits & compiled.rule.until).iter().find_map(|step| compiled.witness(step, event));
                until.into_iter().for_each(|until| context.miss(self.witnesses(compiled), Cause::Until(until)));
            }
            self.end_episode(context);
            self.empty();
            (self.seen_until, self.spells) = (None, Vec::new());
        }
        if compiled.rule.until.covers(event.fits) {
            return;
        }
        self.add(compiled, keeps_each(compiled, windowing), panes::period(compiled, windowing), event);
        if compiled.layout.measures_time {
            self.note_states(compiled, windowing, event);
        }
        let seen_until =
            windowing.seen_within.filter(|_| compiled.rule.clocks.is_empty()).map(|span| now.saturating_add(span));
        self.seen_until = seen_until.or(self.seen_until);
        match windowing.window {
            Window::Every { .. } | Window::Session(_) => return,
            Window::LastEvents(most) if self.count > most as u64 => self.evict_oldest(compiled),
            Window::Last(_) | Window::LastEvents(_) => {}
        }
        self.judge(context, windowing, None);
    }

    pub fn wake(&mut self, context: &mut DetectorContext, windowing: &Windowing) {
        let (compiled, now) = (context.compiled, context.now);
        if self.next_wake(compiled.rule, windowing) != Some(now) {
            return;
        }
        self.measure(compiled.rule, windowing, now, now.saturating_sub(1));
        match windowing.window {
            Window::Session(_) => {
                self.judge(context, windowing, None);
                self.empty();
            }
            Window::Every { size, every } => return self.close(context, windowing, size, every),
            Window::Last(size) => {
                let runs_empty = self.latest <= now.saturating_sub(size);
                if let Episode::Pending(since) | Episode::Overdue(since) = self.episode
                    && runs_empty
                    && context.is_traced()
                {
                    context.miss(self.witnesses(compiled), Cause::TooShort { since, failure: None });
                }
                self.evict_through(compiled, now.saturating_sub(size));
            }
            Window::LastEvents(_) => {}
        }
        match self.episode {
            _ if self.count == 0 => self.end_episode(context),
            Episode::Pending(since) if self.holds(context) => self.report(context, windowing, Some(since)),
            Episode::Pending(since) => {
                if context.is_traced() {
                    self.note_miss(context);
                }
                self.episode = Episode::Overdue(since);
            }
            _ => {}
        }
    }

    /// Judges the window of `every` that ends just now, and lets go of what the next one lacks.
    fn close(&mut self, context: &mut DetectorContext, windowing: &Windowing, size: Nanos, every: Nanos) {
        let (compiled, now) = (context.compiled, context.now);
        let (rule, start) = (compiled.rule, compiled.rule.window_start(size, every, now));
        work::count(1);
        self.seal(rule);
        self.evict_through(compiled, start.saturating_sub(1));
        let before = (self.count, self.episode);
        let is_unlisted = |is_listed| !holds(is_listed, &match_reader(context.key, |_| Value::Null));
        self.seen_until.take_if(|until| *until <= now || rule.is_listed.as_ref().is_some_and(is_unlisted));
        match self.count > 0 || self.seen_until.is_some() {
            true => self.judge(context, windowing, Some(start)),
            false => self.end_episode(context),
        }
        self.latest = now;
        self.seen_until.take_if(|_| context.is_past_input && !rule.clocks.is_empty());
        match size > every && (self.count == self.events.ring.len() as u64 || self.panes.is_some()) {
            true => self.evict_through(compiled, rule.window_start(size, every, rule.window_end(every, now)) - 1),
            false => self.empty(),
        }
        // The same window gets the same judgement, so one that came to nothing waits until something changes.
        if compiled.layout.may_sleep
            && before == (self.count, self.episode)
            && context.reported == 0
            && !context.is_unsure
        {
            let changes = [
                self.oldest().map(|oldest| oldest.saturating_add(size)),
                self.seen_until,
                Some(*context.quiet_until),
                Some(context.warm_from),
            ];
            let next = changes.into_iter().flatten().filter(|time| *time > now).min();
            self.latest = next
                .filter(|_| self.count > 0 || self.seen_until.is_some())
                .map_or(now, |next| now.max(next.saturating_sub(every).saturating_sub(1)));
        }
    }

    /// Brings each `time_while` up to now, for the window that `instant` lies in.
    #[inline(always)]
    fn measure(&mut self, rule: &Rule, windowing: &Windowing, now: Nanos, instant: Nanos) {
        for (_, spells) in &mut self.spells {
            match windowing.window {
                Window::Every { size, every } => {
                    spells.measure(rule.window_start(size, every, rule.window_end(every, instant)), now)
                }
                Window::Last(size) => spells.measure(now.saturating_sub(size), now),
                Window::LastEvents(_) | Window::Session(_) => {}
            }
        }
    }

    /// A state lasts until the key's next event, or for as long as the key counts as seen.
    fn note_states(&mut self, Compiled { rule, layout, .. }: Compiled, windowing: &Windowing, event: &Event) {
        let now = event.place.time;
        let until =
            windowing.seen_within.filter(|_| rule.clocks.is_empty()).map_or(NEVER, |span| now.saturating_add(span));
        for (at, aggregate) in rule.aggregates.iter().enumerate() {
            if aggregate.function == Aggregation::TimeWhile && event.fits.meets(aggregate.steps) {
                let holds = *layout.argument(at, |slot| &event.row[slot]) == Value::Bool(true);
                let known = self.spells.binary_search_by_key(&at, |(number, _)| *number);
                let place = known.unwrap_or_else(|place| (self.spells.insert(place, (at, Spells::default())), place).1);
                self.spells[place].1.note(now, holds.then_some(until));
            }
        }
    }

    /// Fills the window that ends right after `now` with aggregates that were merged elsewhere. It is empty once that
    /// has been judged.
    pub fn fill(&mut self, now: Nanos, first: &Event, accumulators: Vec<Accumulator>) {
        self.empty();
        self.events.push(first, 0);
        // It stands for more events than it keeps.
        (self.count, self.latest, self.accumulators) = (2, now, accumulators);
    }

    /// Checks the window, which began at `start` or else with its oldest event.
    #[inline(always)]
    fn judge(&mut self, context: &mut DetectorContext, windowing: &Windowing, start: Option<Nanos>) {
        if context.is_traced() {
            self.note_miss(context);
        }
        if let (Some(clear), Episode::Reported | Episode::Unresolved(_)) = (&context.compiled.rule.clear, self.episode)
        {
            if holds(&clear.expr, &self.judged(context)) {
                self.end_episode(context);
                // The episode may only have been assumed, and a true one would begin here.
                if context.is_unsure && self.holds(context) {
                    self.episode = Episode::Reported;
                }
            }
            return;
        }
        match (!context.is_warming_up() && self.holds(context), self.episode) {
            (false, _) => self.episode = Episode::None,
            (true, Episode::None) if windowing.hold.is_some() => self.episode = Episode::Pending(context.now),
            (true, Episode::None) => self.report(context, windowing, start),
            (true, Episode::Overdue(since)) => self.report(context, windowing, Some(since)),
            (true, _) => {}
        }
    }

    pub fn end_episode(&mut self, context: &mut DetectorContext) {
        if let Episode::Unresolved(start) = std::mem::take(&mut self.episode) {
            self.seal(context.compiled.rule);
            context.report_resolved(
                self.outline(context.compiled, start, self.witnesses(context.compiled), true),
                self.aggregates(context.compiled),
            );
        }
    }

    #[inline]
    pub fn next_wake(&self, rule: &Rule, windowing: &Windowing) -> Option<Nanos> {
        if self.count == 0 && self.seen_until.is_none() && matches!(self.episode, Episode::None) {
            // Only its spells are left, until no window has them.
            let end = self.spells.iter().filter_map(|(_, spells)| spells.end()).max()?;
            return match windowing.window {
                Window::Every { size, every } => {
                    Some(rule.window_end(every, end.saturating_add(size).saturating_add(every)))
                }
                Window::Last(size) => Some(end.saturating_add(size)),
                Window::LastEvents(_) | Window::Session(_) => None,
            };
        }
        let by_window = match windowing.window {
            Window::Last(span) | Window::Session(span) => self.latest.saturating_add(span),
            Window::Every { every, .. } => rule.window_end(every, self.latest),
            Window::LastEvents(_) => NEVER,
        };
        let by_episode = match (self.episode, windowing.hold) {
            (Episode::Pending(since), Some(hold)) => since.saturating_add(hold),
            _ => NEVER,
        };
        Some(by_window.min(by_episode))
    }

    /// With a `period`, it is kept in panes.
    fn add(&mut self, compiled: Compiled, keeps_each: bool, period: Option<Nanos>, event: &Event) {
        let (Compiled { rule, layout, .. }, slides) = (compiled, keeps_each && period.is_none());
        if self.count == 0 {
            self.accumulators.extend(rule.aggregates.iter().map(Accumulator::new));
        }
        if period.is_none() && (keeps_each || self.count == 0 || layout.detail != Detail::Values) {
            self.events.push(event, layout.kept);
        }
        let (mut collected, mut heap_bytes) = (0, 0);
        let accumulators =
            if let Some(every) = period { self.open_pane(compiled, every, event) } else { &mut self.accumulators };
        for (at, (aggregate, accumulator)) in rule.aggregates.iter().zip(accumulators).enumerate() {
            if event.fits.meets(aggregate.steps) {
                let value = layout.argument(at, |slot| &event.row[slot]);
                let more = accumulator.add(aggregate.function, event.place.time, value, slides);
                collected += more;
                heap_bytes += if more > 0 && !slides { value.heap_bytes() } else { 0 };
            }
        }
        (self.count, self.latest) = (self.count + 1, event.place.time);
        (self.collected, self.heap_bytes) = (self.collected + collected, self.heap_bytes + heap_bytes);
    }

    #[inline(always)]
    fn evict_through(&mut self, compiled: Compiled, cutoff: Nanos) {
        while self.events.first_time().is_some_and(|time| time <= cutoff) {
            self.evict_oldest(compiled);
        }
    }

    fn evict_oldest(&mut self, compiled: Compiled) {
        if self.count == 1 {
            return self.empty();
        } else if self.panes.is_some() {
            return self.evict_pane(compiled.rule);
        }
        let oldest = self.events.ring.numbers().start;
        let (fits, row) = (self.events.ring[oldest].fits, self.events.row(oldest));
        for (at, (aggregate, accumulator)) in compiled.rule.aggregates.iter().zip(&mut self.accumulators).enumerate() {
            if fits.meets(aggregate.steps) {
                self.collected +=
                    accumulator.remove(aggregate.function, compiled.layout.argument(at, |slot| &row[slot]));
            }
        }
        self.events.pop_front();
        self.count -= 1;
    }

    fn empty(&mut self) {
        self.events.clear();
        self.accumulators.clear();
        (self.count, self.collected, self.heap_bytes, self.panes) = (0, 0, 0, None);
    }

    fn aggregates(&self, compiled: Compiled) -> impl Fn(usize) -> Value {
        move |at| {
            let aggregate = &compiled.rule.aggregates[at];
            if aggregate.function == Aggregation::TimeWhile {
                return Value::Duration(
                    self.spells.iter().find(|(number, _)| *number == at).map_or(0, |(_, it)| it.measured),
                );
            }
            self.accumulators
                .get(at)
                .map_or_else(|| Accumulator::new(aggregate).value(aggregate), |held| held.value(aggregate))
        }
    }

    /// Likewise, but with just the lengths of some lists.
    fn shortened(&self, compiled: Compiled, only_counted: &[usize]) -> impl Fn(usize) -> Value {
        let aggregates = self.aggregates(compiled);
        move |at| match only_counted.contains(&at) {
            true => Value::Int(self.accumulators.get(at).map_or(0, Accumulator::length) as i64),
            false => aggregates(at),
        }
    }

    /// What `where` and `clear when` read.
    fn judged(&self, context: &DetectorContext) -> impl Fn(&Var) -> Value {
        match_reader(context.key, self.shortened(context.compiled, &context.compiled.layout.only_counted))
    }

    fn holds(&self, context: &DetectorContext) -> bool {
        let read = self.judged(context);
        context.compiled.rule.checks.iter().all(|check| holds(&check.condition.expr, &read))
    }

    fn report(&mut self, context: &mut DetectorContext, windowing: &Windowing, start: Option<Nanos>) {
        let (compiled, start) = (context.compiled, start.or(self.oldest()).unwrap_or(context.now));
        // A rule that looks for empty windows would take the end of the input for one.
        let rests_on_silence = windowing.hold.is_some() || windowing.seen_within.is_some();
        let events =
            if context.is_quiet() && !context.is_traced() { Events::default() } else { self.witnesses(compiled) };
        self.episode = match context.report(
            self.outline(compiled, start, events, rests_on_silence),
            self.shortened(compiled, &compiled.layout.only_counted_in_match),
        ) {
            true if compiled.rule.clear.is_some() => Episode::Unresolved(start),
            _ if windowing.episodic => Episode::Reported,
            _ => Episode::None,
        };
    }

    fn outline(&self, compiled: Compiled, start: Nanos, events: Events, rests_on_silence: bool) -> Outline {
        let telling = self.events.ring.numbers().take(compiled.layout.trail_length());
        let taken = telling.map(|number| &self.events.ring[number]);
        let trail = taken.map(|event| (event.place.clone(), event.fits.iter().next().unwrap_or(0) as u8));
        Outline { start, trail: Trail(trail.collect()), events, rests_on_silence }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        let collected = self.collected.unsigned_abs() * 2 * size_of::<Value>();
        self.events.bytes()
            + self.heap_bytes
            + size_of_val(&self.accumulators[..])
            + collected
            + self.panes.as_ref().map_or(0, |panes| panes.bytes)
            + self.spells.iter().map(|(_, it)| it.bytes()).sum::<usize>()
    }

    /// See `Detector::fetch`.
    #[inline]
    pub fn fetch(&self, is_deep: bool) -> u64 {
        match is_deep {
            true => self.events.fetch() ^ self.accumulators.first().map_or(0, Accumulator::len) as u64,
            false => self.count ^ self.bytes() as u64,
        }
    }

    pub fn oldest(&self) -> Option<Nanos> {
        self.events.first_time()
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// See `Detector::episode`.
    pub fn episode(&mut self, assume: bool) -> bool {
        if assume && (self.count > 0 || self.seen_until.is_some()) {
            self.episode = Episode::Reported;
        }
        !matches!(self.episode, Episode::None)
    }
}
