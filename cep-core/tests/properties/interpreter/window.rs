//! The window of one key, for a rule with `over`.

use std::rc::Rc;

use cep_lang::plan::{Aggregation, StepSet, Window, Windowing};
use cep_lang::{Nanos, Value};

use super::events::{Event, Taken};
use super::values::Scope;
use super::{Detector, Found};

#[derive(Clone, Copy)]
enum Episode {
    None,
    /// It began at this time, and has not yet lasted for `for`.
    Pending(Nanos),
    /// It began at this time, and is reported as soon as `where` holds.
    Due(Nanos),
    /// It was reported with this start.
    Reported(Nanos),
}

pub struct Watch<'p> {
    scope: Scope<'p>,
    windowing: Windowing,
    /// The events in the window, each with the steps that it fits.
    events: Vec<(Rc<Event>, StepSet)>,
    /// All that it has had since its last `until`.
    past: Vec<Taken>,
    last_seen: Option<Nanos>,
    /// Whether `always` has it judged, and when the input has ended.
    is_always_due: bool,
    ended_at: Nanos,
    warm_from: Nanos,
    episode: Episode,
}

impl Detector for Watch<'_> {
    fn warm_from(&mut self, time: Nanos) {
        self.warm_from = time;
    }

    fn end_at(&mut self, time: Nanos) {
        self.ended_at = time;
    }

    fn see(&mut self, event: &Rc<Event>) -> Vec<Found> {
        let (rule, now, mut found) = (self.scope.rule, event.time, Vec::new());
        let fitting = self.scope.fitting((0..rule.steps.len()).collect(), event, &[]);
        if fitting.meets(rule.clocks) {
            (self.is_always_due, self.last_seen) = (true, Some(now));
            return found;
        }
        self.let_leave(now, false);
        if fitting.meets(rule.until) {
            found.extend(self.end_episode());
            (self.events, self.past, self.last_seen) = (Vec::new(), Vec::new(), None);
            self.measure(now, now);
        }
        if rule.until.covers(fitting) {
            return found;
        }
        self.events.push((event.clone(), fitting - rule.until));
        self.past.extend((fitting - rule.until).iter().map(|step| Taken { event: event.clone(), step }));
        self.last_seen = Some(now);
        match self.windowing.window {
            Window::Every { .. } | Window::Session(_) => return found,
            Window::LastEvents(most) if self.events.len() > most => _ = self.events.remove(0),
            Window::Last(_) | Window::LastEvents(_) => {}
        }
        found.extend(self.judge(now, self.events[0].0.time));
        found
    }

    fn next_deadline(&self, now: Nanos) -> Option<Nanos> {
        let last = self.last_seen?;
        let by_window = match self.windowing.window {
            Window::Every { every, .. } => Some(self.scope.rule.window_end(every, now)),
            Window::Last(span) | Window::Session(span) => Some(last + span),
            Window::LastEvents(_) => None,
        };
        let by_episode =
            if let Episode::Pending(start) = self.episode { Some(start + self.windowing.hold?) } else { None };
        by_window.into_iter().chain(by_episode).min()
    }

    fn pass(&mut self, now: Nanos) -> Vec<Found> {
        if self.next_deadline(now - 1) != Some(now) {
            return Vec::new();
        }
        self.let_leave(now, true);
        let was_seen =
            self.is_always_due || self.last_seen.zip(self.seen_within()).is_some_and(|(last, span)| now - last < span);
        self.is_always_due &= now <= self.ended_at;
        let found = match (self.windowing.window, self.episode) {
            _ if self.events.is_empty() && !was_seen => {
                self.last_seen = None;
                self.end_episode()
            }
            (Window::Every { size, every }, _) => self.judge(now, self.scope.rule.window_start(size, every, now)),
            (Window::Session(_), _) => {
                let found = self.judge(now, self.events[0].0.time);
                (self.events, self.last_seen) = (Vec::new(), None);
                found
            }
            (_, Episode::Pending(start)) => {
                self.episode = Episode::Due(start);
                self.scope.passes(StepSet::ALL, &self.found(start).held).then(|| self.report(start))
            }
            _ => None,
        };
        found.into_iter().collect()
    }
}

impl<'p> Watch<'p> {
    pub fn new(scope: Scope<'p>, windowing: Windowing) -> Self {
        let (events, past, last_seen, is_always_due) = Default::default();
        Watch {
            scope,
            windowing,
            events,
            past,
            last_seen,
            is_always_due,
            ended_at: Nanos::MAX,
            warm_from: Nanos::MIN,
            episode: Episode::None,
        }
    }

    fn seen_within(&self) -> Option<Nanos> {
        self.windowing.seen_within.filter(|_| self.scope.rule.clocks.is_empty())
    }

    /// Works out each `time_while` for a window from `start` until `now`.
    fn measure(&mut self, start: Nanos, now: Nanos) {
        for (at, aggregate) in
            self.scope.rule.aggregates.iter().enumerate().filter(|(_, it)| it.function == Aggregation::TimeWhile)
        {
            let own = Vec::from_iter(self.past.iter().filter(|one| aggregate.steps.has(one.step)));
            let ends = own.iter().skip(1).map(|next| next.event.time).chain([now]);
            let spells = own.iter().zip(ends).filter(|(one, _)| self.scope.argument(at, one) == Value::Bool(true));
            let length = |(one, end): (&&Taken, Nanos)| {
                let lapses = self.seen_within().map_or(end, |span| one.event.time + span);
                (end.min(lapses) - one.event.time.max(start)).max(0)
            };
            let total = spells.map(length).sum();
            self.scope.measured.insert(at, total);
        }
    }

    /// Keeps the events of the window that is open at `now`, or that `is_closing` then.
    fn let_leave(&mut self, now: Nanos, is_closing: bool) {
        let (rule, end) =
            (self.scope.rule, |every| if is_closing { now } else { self.scope.rule.window_end(every, now) });
        let (start, oldest) = match self.windowing.window {
            Window::Last(size) => (now - size, now - size + 1),
            // Where windows leave gaps, an event in a gap is kept until the next one closes.
            Window::Every { size, every } => {
                let kept = if is_closing { size } else { size.max(every) };
                (rule.window_start(size, every, end(every)), rule.window_start(kept, every, end(every)))
            }
            Window::LastEvents(_) | Window::Session(_) => return,
        };
        self.events.retain(|(event, _)| event.time >= oldest);
        self.measure(start, now);
    }

    fn judge(&mut self, now: Nanos, start: Nanos) -> Option<Found> {
        let held = self.found(start).held;
        let holds = now >= self.warm_from && self.scope.passes(StepSet::ALL, &held);
        match (self.episode, &self.scope.rule.clear) {
            (Episode::Reported(_), Some(clear)) if self.scope.value(&clear.expr, &held, None) != Value::Bool(true) => {
                None
            }
            (Episode::Reported(_), Some(_)) => self.end_episode(),
            _ if !holds => self.end_episode(),
            (Episode::None, _) if self.windowing.hold.is_some() => {
                self.episode = Episode::Pending(now);
                None
            }
            (Episode::None, _) => Some(self.report(start)),
            (Episode::Due(start), _) => Some(self.report(start)),
            _ => None,
        }
    }

    fn report(&mut self, start: Nanos) -> Found {
        self.episode = if self.windowing.episodic { Episode::Reported(start) } else { Episode::None };
        self.found(start)
    }

    fn end_episode(&mut self) -> Option<Found> {
        let Episode::Reported(start) = std::mem::replace(&mut self.episode, Episode::None) else { return None };
        self.scope.rule.clear.is_some().then(|| Found { resolves: true, ..self.found(start) })
    }

    /// The window as a match.
    fn found(&self, start: Nanos) -> Found {
        let with_steps = |most| {
            let events = self.events.iter();
            events.flat_map(move |(event, steps)| {
                steps.iter().take(most).map(|step| Taken { event: event.clone(), step })
            })
        };
        Found {
            start,
            taken: with_steps(1).collect(),
            held: with_steps(usize::MAX).collect(),
            resolves: false,
            measured: self.scope.measured.clone(),
        }
    }
}
