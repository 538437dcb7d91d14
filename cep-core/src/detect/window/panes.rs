//! A window that moves by whole periods, kept as a summary of each period's events.

use std::collections::VecDeque;

use cep_lang::Value;
use cep_lang::plan::{Rule, Window, Windowing};

use super::WindowState;
use crate::detect::{Compiled, Event};
use crate::eval::accumulator::{Accumulator, Summary};
use crate::layout::Detail;
use crate::snapshot::{self, Numbering};

/// The window's `events` has the first of each pane, and its `accumulators` have all the sealed ones.
#[derive(Default)]
pub struct Panes {
    /// Each with its count of events.
    sealed: VecDeque<(u64, Vec<Summary>)>,
    open: Option<(u64, Vec<Accumulator>)>,
    pub bytes: usize,
}

/// The period of a window that can be kept in panes.
pub fn period(Compiled { rule, layout, .. }: Compiled, windowing: &Windowing) -> Option<i64> {
    let Window::Every { size, every } = windowing.window else { return None };
    let needs_no_event = layout.detail == Detail::Values && !layout.keys_share_events;
    (size > every && size % every == 0 && needs_no_event && rule.aggregates.iter().all(Accumulator::can_merge))
        .then_some(every)
}

fn bytes_of(summaries: &[Summary]) -> usize {
    let values = summaries.iter().flat_map(|it| if let Summary::Values(values) = it { &values[..] } else { &[] });
    size_of::<(u64, Vec<Summary>)>()
        + size_of_val(summaries)
        + values.map(|it| size_of::<Value>() + it.heap_bytes()).sum::<usize>()
}

impl WindowState {
    /// The accumulators that an event goes into, which are those of its pane.
    pub(super) fn open_pane(&mut self, compiled: Compiled, every: i64, event: &Event) -> &mut [Accumulator] {
        if self
            .events
            .ring
            .back()
            .is_some_and(|first| compiled.rule.window_end(every, first.place.time) <= event.place.time)
        {
            self.seal(compiled.rule);
        }
        let (count, accumulators) = self.panes.get_or_insert_default().open.get_or_insert_with(|| {
            self.events.push(event, compiled.layout.kept);
            (0, compiled.rule.aggregates.iter().map(Accumulator::new).collect())
        });
        *count += 1;
        accumulators
    }

    /// Has the window's aggregates count the open pane.
    pub(super) fn seal(&mut self, rule: &Rule) {
        if let Some((count, accumulators)) = self.panes.as_mut().and_then(|panes| panes.open.take()) {
            self.collected -= accumulators.iter().map(Accumulator::len).sum::<usize>().cast_signed();
            self.heap_bytes = 0;
            self.add_pane(rule, count, accumulators.iter().map(Accumulator::summary).collect());
        }
    }

    fn add_pane(&mut self, rule: &Rule, count: u64, summaries: Vec<Summary>) {
        self.slide(rule, &summaries, true);
        let panes = self.panes.get_or_insert_default();
        panes.bytes += bytes_of(&summaries);
        panes.sealed.push_back((count, summaries));
    }

    fn slide(&mut self, rule: &Rule, summaries: &[Summary], enters: bool) {
        for ((aggregate, accumulator), summary) in rule.aggregates.iter().zip(&mut self.accumulators).zip(summaries) {
            self.collected += accumulator.slide(aggregate.function, summary, enters);
        }
    }

    pub(super) fn evict_pane(&mut self, rule: &Rule) {
        self.seal(rule);
        let Some(panes) = self.panes.as_mut().filter(|panes| panes.sealed.len() > 1) else { return self.empty() };
        let (count, summaries) = panes.sealed.pop_front().unwrap_or_default();
        panes.bytes -= bytes_of(&summaries);
        self.slide(rule, &summaries, false);
        self.events.pop_front();
        self.count -= count;
    }

    /// Adds the next of the stored panes, whose first event this is.
    pub(super) fn restore_pane(
        &mut self,
        compiled: Compiled,
        event: &Event,
        stored: &snapshot::Pane,
        is_open: bool,
        numbering: &Numbering,
    ) -> Option<()> {
        let (rule, all) = (compiled.rule, snapshot::decode_all::<Summary>(&stored.summaries)?);
        let own = (0..rule.aggregates.len())
            .map(|at| all.get(numbering.stored_aggregate(at)?).cloned())
            .collect::<Option<Vec<_>>>()?;
        let fresh = || Vec::from_iter(rule.aggregates.iter().map(Accumulator::new));
        if self.events.ring.is_empty() {
            self.accumulators = fresh();
        }
        self.events.push(event, compiled.layout.kept);
        if is_open {
            let (_, open) = self.panes.get_or_insert_default().open.insert((stored.count, fresh()));
            for ((aggregate, accumulator), summary) in rule.aggregates.iter().zip(open).zip(&own) {
                accumulator.merge(aggregate.function, summary);
                self.collected += accumulator.len().cast_signed();
            }
        } else {
            self.add_pane(rule, stored.count, own);
        }
        Some(())
    }
}

impl Panes {
    /// Also says whether the last is open.
    pub fn save(&self) -> (Vec<snapshot::Pane>, bool) {
        let pane =
            |count: u64, summaries: &[Summary]| snapshot::Pane { count, summaries: snapshot::encode_all(summaries) };
        let open =
            self.open.iter().map(|(count, own)| pane(*count, &Vec::from_iter(own.iter().map(Accumulator::summary))));
        (
            self.sealed.iter().map(|(count, summaries)| pane(*count, summaries)).chain(open).collect(),
            self.open.is_some(),
        )
    }
}
