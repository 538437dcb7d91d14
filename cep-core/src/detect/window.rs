//! One key of a rule with `over`.

use cep_lang::plan::{Window, Windowing};
use cep_lang::{Nanos, Value};
use serde::{Deserialize, Serialize};

use super::kept::KeptEvents;
use super::{Compiled, Event, NEVER, Turn, match_reader};
use crate::eval::accumulator::Accumulator;
use crate::eval::holds;
use crate::place::Trail;

#[derive(Default, Serialize, Deserialize)]
pub struct Watch {
    /// The window's events; only the first, if they all leave together.
    events: KeptEvents,
    count: u64,
    /// One for each aggregate, unless the window is empty.
    accumulators: Vec<Accumulator>,
    /// What the accumulators' values hold on the heap, where `events` does not count it.
    heap_bytes: usize,
    /// The time of the newest event, or of the last judgement by the clock.
    latest: Nanos,
    episode: Episode,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
enum Episode {
    #[default]
    None,
    /// Waits for its `for`, since this time.
    Pending(Nanos),
    /// Failed at the end of its `for`, and is reported at the next event if it lasts.
    Overdue(Nanos),
    Reported,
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

impl Watch {
    pub fn event(&mut self, turn: &mut Turn, windowing: &Windowing, event: &Event) {
        let (compiled, now) = (turn.compiled, turn.now);
        if event.fits.meets(compiled.rule.until) {
            self.clear();
        }
        if compiled.rule.until.covers(event.fits) {
            return;
        }
        if let Window::Last(size) = windowing.window {
            self.evict_through(compiled, now.saturating_sub(size));
        }
        self.add(compiled, keeps_each(compiled, windowing), event);
        match windowing.window {
            Window::Every { .. } | Window::Session(_) => return,
            Window::LastEvents(most) if self.count > most as u64 => self.evict_oldest(compiled),
            Window::Last(_) | Window::LastEvents(_) => {}
        }
        self.episode = match (self.holds(turn), self.episode) {
            (false, _) => Episode::None,
            (true, Episode::None) if windowing.hold.is_some() => Episode::Pending(now),
            (true, Episode::None) => {
                self.report(turn, None, false);
                if windowing.episodic { Episode::Reported } else { Episode::None }
            }
            (true, Episode::Overdue(since)) => {
                self.report(turn, Some(since), true);
                Episode::Reported
            }
            (true, lasting) => lasting,
        };
    }

    pub fn wake(&mut self, turn: &mut Turn, windowing: &Windowing) {
        let (compiled, now) = (turn.compiled, turn.now);
        if self.next_wake(windowing) != Some(now) {
            return;
        }
        match windowing.window {
            Window::Session(_) => {
                self.report_if_it_holds(turn, None, false);
                self.clear();
            }
            Window::Every { size, every } => {
                let start = now.saturating_sub(size);
                self.evict_through(compiled, start.saturating_sub(1));
                self.report_if_it_holds(turn, Some(start), false);
                self.latest = now;
                match size > every {
                    true => self.evict_through(compiled, start + every - 1),
                    false => self.clear(),
                }
            }
            Window::Last(size) => self.evict_through(compiled, now.saturating_sub(size)),
            Window::LastEvents(_) => {}
        }
        if let Episode::Pending(since) = self.episode {
            let reported = self.report_if_it_holds(turn, Some(since), true);
            self.episode = if reported { Episode::Reported } else { Episode::Overdue(since) };
        }
    }

    pub fn next_wake(&self, windowing: &Windowing) -> Option<Nanos> {
        let by_window = match windowing.window {
            Window::Last(span) | Window::Session(span) => self.latest.saturating_add(span),
            Window::Every { every, .. } => self.latest.saturating_add(every - self.latest.rem_euclid(every)),
            Window::LastEvents(_) => NEVER,
        };
        let by_episode = match (self.episode, windowing.hold) {
            (Episode::Pending(since), Some(hold)) => since.saturating_add(hold),
            _ => NEVER,
        };
        (self.count > 0).then_some(by_window.min(by_episode))
    }

    fn add(&mut self, compiled: Compiled, keeps_each: bool, event: &Event) {
        let Compiled { rule, layout, .. } = compiled;
        if self.count == 0 {
            self.accumulators.extend(rule.aggregates.iter().map(Accumulator::new));
        }
        if keeps_each || self.count == 0 {
            self.events.push(event, layout.kept);
        }
        self.count += 1;
        self.latest = event.place.time;
        for (at, (aggregate, accumulator)) in rule.aggregates.iter().zip(&mut self.accumulators).enumerate() {
            if event.fits.has(aggregate.step) {
                let (value, held) = (layout.argument(at, |slot| &event.row[slot]), accumulator.len());
                accumulator.add(aggregate.function, self.latest, value, keeps_each);
                if !keeps_each && accumulator.len() > held {
                    self.heap_bytes += value.heap_bytes();
                }
            }
        }
    }

    fn evict_through(&mut self, compiled: Compiled, cutoff: Nanos) {
        while self.events.first_time().is_some_and(|time| time <= cutoff) {
            self.evict_oldest(compiled);
        }
    }

    fn evict_oldest(&mut self, compiled: Compiled) {
        if self.count == 1 {
            return self.clear();
        }
        let oldest = self.events.ring.numbers().start;
        let fits = self.events.ring[oldest].fits;
        for (at, (aggregate, accumulator)) in compiled.rule.aggregates.iter().zip(&mut self.accumulators).enumerate() {
            if fits.has(aggregate.step) {
                accumulator
                    .remove(aggregate.function, compiled.layout.argument(at, |slot| self.events.value(oldest, slot)));
            }
        }
        self.events.pop_front();
        self.count -= 1;
    }

    fn clear(&mut self) {
        self.events.clear();
        self.accumulators.clear();
        (self.count, self.heap_bytes, self.episode) = (0, 0, Episode::None);
    }

    fn aggregates(&self, compiled: Compiled) -> impl Fn(usize) -> Value {
        move |at| self.accumulators[at].value(&compiled.rule.aggregates[at])
    }

    fn holds(&self, turn: &Turn) -> bool {
        let read = match_reader(turn.key, self.aggregates(turn.compiled));
        turn.compiled.rule.checks.iter().all(|check| holds(&check.condition.expr, &read))
    }

    fn report_if_it_holds(&self, turn: &mut Turn, start: Option<Nanos>, rests_on_silence: bool) -> bool {
        let holds = self.count > 0 && self.holds(turn);
        if holds {
            self.report(turn, start, rests_on_silence);
        }
        holds
    }

    fn report(&self, turn: &mut Turn, start: Option<Nanos>, rests_on_silence: bool) {
        let events = self.events.ring.numbers().take(turn.compiled.layout.trail_length());
        let taken = events.map(|number| &self.events.ring[number]);
        let trail = taken.map(|event| (event.place.clone(), event.fits.iter().next().unwrap_or(0) as u8));
        let start = start.or(self.oldest()).unwrap_or(turn.now);
        turn.report(start, Trail(trail.collect()), rests_on_silence, self.aggregates(turn.compiled));
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        let held = |accumulator: &Accumulator| size_of::<Accumulator>() + accumulator.len() * 2 * size_of::<Value>();
        self.events.bytes() + self.heap_bytes + self.accumulators.iter().map(held).sum::<usize>()
    }

    pub fn oldest(&self) -> Option<Nanos> {
        self.events.first_time()
    }

    pub fn shed(&mut self, compiled: Compiled, windowing: &Windowing, cutoff: Nanos) -> u64 {
        let before = self.count;
        if keeps_each(compiled, windowing) {
            self.evict_through(compiled, cutoff);
        } else if self.oldest().is_some_and(|oldest| oldest <= cutoff) {
            self.clear();
        }
        before - self.count
    }
}
