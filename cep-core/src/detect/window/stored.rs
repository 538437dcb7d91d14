//! A key's window in its stored form.

use cep_lang::plan::Windowing;

use super::{Episode, WindowState, keeps_each};
use crate::detect::{Compiled, KeyedEvent};
use crate::eval::accumulator::Accumulator;
use crate::snapshot::{Numbering, Partial, Window, decode, encode};

impl WindowState {
    pub fn save(&self) -> Window {
        let (episode, since) = match self.episode {
            Episode::None => (Window::NO_EPISODE, 0),
            Episode::Pending(since) => (Window::PENDING, since),
            Episode::Overdue(since) => (Window::OVERDUE, since),
            Episode::Reported => (Window::REPORTED, 0),
            Episode::Unresolved(since) => (Window::UNRESOLVED, since),
        };
        let partial = |(at, accumulator): (usize, &Accumulator)| match accumulator {
            _ if self.count > self.events.ring.len() as u64 => Some(accumulator.save(at)),
            Accumulator::Series(series) => {
                Some(Partial { aggregate: at as u32, folded: series.folded() as u64, ..Partial::default() })
            }
            _ => None,
        };
        let WindowState { count, latest, seen_until, heap_bytes, .. } = *self;
        let partials = self.accumulators.iter().enumerate().filter_map(partial).collect();
        let spells = self.spells.iter().filter(|(_, spells)| spells.end().is_some());
        let spells =
            spells.map(|(at, it)| Partial { aggregate: *at as u32, sum: encode(it), ..Partial::default() }).collect();
        Window { count, latest, seen_until, episode, since, partials, heap_bytes: heap_bytes as u64, spells }
    }

    pub fn restore(
        compiled: Compiled,
        windowing: &Windowing,
        events: &[KeyedEvent],
        stored: &Window,
        numbering: &Numbering,
    ) -> Option<WindowState> {
        let (mut window, aggregates) = (WindowState::default(), &compiled.rule.aggregates);
        let partials = stored.partials.iter().filter_map(|it| Some((numbering.aggregate(it.aggregate)?, it)));
        for event in events {
            window.add(compiled, keeps_each(compiled, windowing), &event.as_event());
            for (at, partial) in partials.clone() {
                if let Accumulator::Series(series) = &mut window.accumulators[at]
                    && series.folded() == 0
                    && series.len() as u64 == partial.folded
                    && partial.folded > 0
                {
                    series.fold();
                }
            }
        }
        for (at, partial) in partials.filter(|_| stored.count > events.len() as u64) {
            *window.accumulators.get_mut(at)? = Accumulator::restore(&aggregates[at], partial)?;
        }
        for (at, stored) in stored.spells.iter().filter_map(|it| Some((numbering.aggregate(it.aggregate)?, it))) {
            window.spells.push((at, decode(&stored.sum)?));
        }
        window.spells.sort_by_key(|(at, _)| *at);
        let episode = match stored.episode {
            Window::PENDING => Episode::Pending(stored.since),
            Window::OVERDUE => Episode::Overdue(stored.since),
            Window::REPORTED => Episode::Reported,
            Window::UNRESOLVED => Episode::Unresolved(stored.since),
            _ => Episode::None,
        };
        let Window { count, latest, seen_until, heap_bytes, .. } = *stored;
        let collected = window.accumulators.iter().map(Accumulator::len).sum::<usize>().cast_signed();
        Some(WindowState { count, latest, seen_until, episode, collected, heap_bytes: heap_bytes as usize, ..window })
    }
}
