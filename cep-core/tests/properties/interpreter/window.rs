//! The window of one key, for a rule with `over`.

use std::rc::Rc;

use cep_lang::Nanos;
use cep_lang::plan::{StepSet, Window, Windowing};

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
    Reported,
}

pub struct Watch<'p> {
    scope: Scope<'p>,
    windowing: Windowing,
    /// The events in the window, each with the steps that it fits.
    events: Vec<(Rc<Event>, StepSet)>,
    episode: Episode,
}

impl Detector for Watch<'_> {
    fn see(&mut self, event: &Rc<Event>) -> Vec<Found> {
        let (rule, now) = (self.scope.rule, event.time);
        let fitting = self.scope.fitting((0..rule.steps.len()).collect(), event, &[]);
        if fitting.meets(rule.until) {
            self.events.clear();
        }
        self.let_leave(now);
        if rule.until.covers(fitting) {
            return Vec::new();
        }
        self.events.push((event.clone(), fitting - rule.until));
        match self.windowing.window {
            Window::Every { .. } | Window::Session(_) => return Vec::new(),
            Window::LastEvents(most) if self.events.len() > most => _ = self.events.remove(0),
            Window::Last(_) | Window::LastEvents(_) => {}
        }
        let found;
        (self.episode, found) = match (self.episode, self.judge(None)) {
            (_, found) if found.is_none() || !self.windowing.episodic => (Episode::None, found),
            (Episode::None, _) if self.windowing.hold.is_some() => (Episode::Pending(now), None),
            (Episode::None, found) => (Episode::Reported, found),
            (Episode::Due(start), _) => (Episode::Reported, self.judge(Some(start))),
            (episode, _) => (episode, None),
        };
        found.into_iter().collect()
    }

    fn next_deadline(&self, now: Nanos) -> Option<Nanos> {
        let (last, _) = self.events.last()?;
        match (self.windowing.window, self.episode) {
            (Window::Every { every, .. }, _) => Some((now.div_euclid(every) + 1) * every),
            (Window::Session(gap), _) => Some(last.time + gap),
            (_, Episode::Pending(start)) => Some(start + self.windowing.hold?),
            _ => None,
        }
    }

    fn pass(&mut self, now: Nanos) -> Vec<Found> {
        if self.next_deadline(now - 1) != Some(now) {
            return Vec::new();
        }
        self.let_leave(now);
        let mut found = None;
        match (self.windowing.window, self.episode) {
            (Window::Every { size, .. }, _) => found = self.judge(Some(now - size)),
            (Window::Session(_), _) => {
                found = self.judge(None);
                self.events.clear();
            }
            (_, Episode::Pending(start)) => {
                found = self.judge(Some(start));
                self.episode = if found.is_some() { Episode::Reported } else { Episode::Due(start) };
            }
            _ => {}
        }
        found.into_iter().collect()
    }
}

impl<'p> Watch<'p> {
    pub fn new(scope: Scope<'p>, windowing: Windowing) -> Self {
        Watch { scope, windowing, events: Vec::new(), episode: Episode::None }
    }

    fn let_leave(&mut self, now: Nanos) {
        self.events.retain(|(event, _)| match self.windowing.window {
            Window::Last(size) => now - event.time < size,
            Window::Every { size, .. } => now - event.time <= size,
            Window::LastEvents(_) | Window::Session(_) => true,
        });
        if self.events.is_empty() {
            self.episode = Episode::None;
        }
    }

    /// The window as a match, if it has events and `where` holds.
    fn judge(&self, start: Option<Nanos>) -> Option<Found> {
        let start = start.unwrap_or(self.events.first()?.0.time);
        let with_steps = |most| {
            let events = self.events.iter();
            events.flat_map(move |(event, steps)| {
                steps.iter().take(most).map(|step| Taken { event: event.clone(), step })
            })
        };
        let held: Vec<_> = with_steps(usize::MAX).collect();
        self.scope.passes(StepSet::ALL, &held).then(|| Found { start, taken: with_steps(1).collect(), held })
    }
}
