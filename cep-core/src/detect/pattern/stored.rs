//! A key's runs in their stored form.

use std::sync::Arc;

use cep_lang::plan::{Aggregation, StepSet};

use super::Attempts;
use super::memory::{Memory, Partial, Partials};
use super::runs::{Link, Node};
use super::waiting::{Group, StateGroups};
use crate::detect::{Compiled, KeyedEvent};
use crate::eval::accumulator::Accumulator;
use crate::ring::Ring;
use crate::snapshot::{self, Numbering};

impl Attempts {
    pub fn save(&self) -> snapshot::Runs {
        snapshot::Runs {
            first_event: self.events.ring.numbers().start,
            first_link: self.runs.nodes.numbers().start,
            links: self.runs.nodes.iter().map(save_link).collect(),
            groups: self.waiting.groups().map(save_group).collect(),
            barred_until: self.barred_until,
            tidied: self.waiting.tidied as u64,
            partial_values: self.waiting.partial_values as u64,
        }
    }

    /// The key's events come both as they run and as they were stored.
    pub fn restore(
        compiled: Compiled,
        (events, stored_events): (&[KeyedEvent], &[snapshot::Event]),
        stored: &snapshot::Runs,
        numbering: &Numbering,
    ) -> Option<Attempts> {
        let mut attempts = Attempts { barred_until: stored.barred_until, ..Attempts::default() };
        let Attempts { events: retained, runs, waiting, .. } = &mut attempts;
        (retained.ring, runs.nodes) = (Ring::starting_at(stored.first_event), Ring::starting_at(stored.first_link));
        for (event, stored) in events.iter().zip(stored_events) {
            let event = retained.push(&event.as_event(), compiled.layout.kept);
            (event.opens, event.continues, event.used) = (stored.opens, stored.continues, stored.is_used);
        }
        stored.links.iter().for_each(|link| _ = runs.nodes.push(restore_link(link)));
        for alike in stored.groups.chunk_by(|one, other| one.state == other.state) {
            let groups = alike.iter().map(|group| restore_group(compiled, group, numbering)).collect::<Option<_>>()?;
            waiting.by_state.push(StateGroups::new(numbering.state(alike[0].state)?, groups));
        }
        waiting.by_state.sort_by_key(|groups| groups.state);
        (waiting.tidied, waiting.partial_values) = (stored.tidied as usize, stored.partial_values as usize);
        Some(attempts)
    }
}

fn save_link(&Node { link, oldest, newest }: &Node) -> snapshot::Link {
    use snapshot::Link as Stored;
    let span = Stored { oldest, newest, ..Stored::default() };
    match link {
        Link::Begin { step } => Stored { kind: Stored::BEGIN, step: step.into(), ..span },
        Link::Take { before, event, step } => Stored { kind: Stored::TAKE, before, event, step: step.into(), ..span },
        Link::Union { older, newer, leaves } => {
            Stored { kind: Stored::UNION, before: older, other: newer, leaves, ..span }
        }
        Link::Older { all } => Stored { kind: Stored::OLDER, before: all, ..span },
    }
}

fn restore_link(&snapshot::Link { kind, step, event, before, other, leaves, oldest, newest }: &snapshot::Link) -> Node {
    let link = match kind {
        snapshot::Link::BEGIN => Link::Begin { step: step as u8 },
        snapshot::Link::TAKE => Link::Take { before, event, step: step as u8 },
        snapshot::Link::UNION => Link::Union { older: before, newer: other, leaves },
        _ => Link::Older { all: before },
    };
    Node { link, oldest, newest }
}

fn save_group((state, Group { runs, memory }): (usize, &Group)) -> snapshot::Group {
    let partial = |(at, partial): (usize, &Option<Partial>)| match partial.as_ref()? {
        Partial::Latest(value) => Some(Accumulator::Newest { count: 1, value: value.clone() }.save(at)),
        Partial::Shared(accumulator) => Some(accumulator.save(at)),
    };
    snapshot::Group {
        state: state as u32,
        link: *runs,
        settled: memory.settled.bits(),
        previous_event: memory.prev.map(|(event, _)| event),
        previous_step: memory.prev.map_or(0, |(_, step)| step.into()),
        start: memory.start,
        entered: memory.entered,
        repeat_end: memory.repeat_end,
        partials: memory.partials.iter().enumerate().filter_map(partial).collect(),
    }
}

fn restore_group(compiled: Compiled, stored: &snapshot::Group, numbering: &Numbering) -> Option<Group> {
    let mut partials = Partials::new();
    for partial in &stored.partials {
        let at = numbering.aggregate(partial.aggregate)?;
        let aggregate = &compiled.rule.aggregates[at];
        partials.resize(partials.len().max(at + 1), None);
        partials[at] = Some(match Accumulator::restore(aggregate, partial)? {
            Accumulator::Newest { value, .. } if aggregate.function == Aggregation::Latest => Partial::Latest(value),
            accumulator => Partial::Shared(Arc::new(accumulator)),
        });
    }
    let prev = stored.previous_event.map(|event| (event, stored.previous_step as u8));
    let settled = StepSet::from_bits(stored.settled);
    let is_in_repeat = compiled.analysis.deferred.iter().any(|it| !settled.has(it.step));
    let memory = Memory {
        settled,
        repeat_end: if is_in_repeat { u64::MAX } else { stored.repeat_end },
        prev,
        start: stored.start,
        entered: stored.entered,
        partials,
    };
    Some(Group { runs: stored.link, memory })
}
