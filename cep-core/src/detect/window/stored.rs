//! A key's window in its stored form.

use cep_lang::plan::Windowing;

use super::{Episode, WindowState, keeps_each, panes};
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
            _ if self.panes.is_some() => None,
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
        let (panes, has_open_pane) = self.panes.as_ref().map(|panes| panes.save()).unwrap_or_default();
        Window {
            count,
            latest,
            seen_until,
            episode,
            since,
            partials,
            heap_bytes: heap_bytes as u64,
            spells,
            panes,
            has_open_pane,
        }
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
        let (period, has_all) = (panes::period(compiled, windowing), stored.count <= events.len() as u64);
        // A new version of the rule may have more aggregates. It then gets a window only with all its events.
        let has_panes = period.is_some() && (0..aggregates.len()).all(|at| numbering.stored_aggregate(at).is_some());
        (has_panes || has_all || stored.panes.is_empty()).then_some(())?;
        for (number, event) in events.iter().enumerate() {
            if let Some(pane) = stored.panes.get(number).filter(|_| has_panes) {
                window.restore_pane(
                    compiled,
                    &event.as_event(),
                    pane,
                    stored.has_open_pane && number + 1 == events.len(),
                    numbering,
                )?;
                continue;
            }
            window.add(compiled, keeps_each(compiled, windowing), period.filter(|_| has_all), &event.as_event());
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
        let collected = match window.panes {
            Some(_) => window.collected,
            None => window.accumulators.iter().map(Accumulator::len).sum::<usize>().cast_signed(),
        };
        Some(WindowState { count, latest, seen_until, episode, collected, heap_bytes: heap_bytes as usize, ..window })
    }
}
