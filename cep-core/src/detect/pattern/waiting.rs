//! A key's runs, in groups, by the state at which they wait.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use cep_lang::Nanos;
use cep_lang::plan::{Matching, Mode};
use foldhash::HashMap;

use super::analysis::Analysis;
use super::memory::{Memory, Partial};
use super::runs::{NodeId, Runs};
use crate::detect::retained::RetainedEvents;
use crate::ring::release_spare_room;

/// Up to this many groups, looking at each is cheaper than any bookkeeping.
const FEW: usize = 8;

/// Runs whose futures are the same, but for when their windows end.
pub struct Group {
    pub runs: NodeId,
    pub memory: Memory,
}

impl Group {
    /// Whether it may hold a run that began after `cutoff`.
    #[inline]
    pub fn is_live(&self, events: &RetainedEvents, runs: &Runs, cutoff: Nanos) -> bool {
        let newest = runs.nodes.get(self.runs).and_then(|node| events.ring.get(node.newest));
        newest.is_some_and(|start| start.place.time > cutoff)
    }
}

pub struct StateGroups {
    pub state: usize,
    /// Where runs wait out a `for`, in the order in which they fall due.
    pub groups: VecDeque<Group>,
}

#[derive(Default)]
pub struct Waiting {
    /// By state.
    pub by_state: Vec<StateGroups>,
    /// How many groups the last thorough tidying left.
    pub tidied: usize,
    /// The values in the groups' partials at that time.
    pub partial_values: usize,
}

impl Waiting {
    #[inline]
    pub fn count(&self) -> usize {
        self.by_state.iter().map(|stop| stop.groups.len()).sum()
    }

    pub fn groups(&self) -> impl Iterator<Item = (usize, &Group)> {
        self.by_state.iter().flat_map(|stop| stop.groups.iter().map(|group| (stop.state, group)))
    }

    /// The groups that wait out a `for`, by state.
    #[inline]
    pub fn timed<'w>(&'w self, analysis: &'w Analysis) -> impl Iterator<Item = &'w VecDeque<Group>> {
        let by_state = if analysis.longest_silence > 0 { &self.by_state[..] } else { &[] };
        by_state.iter().filter(|stop| analysis.is_timed_at(stop.state)).map(|stop| &stop.groups)
    }

    /// Drops the groups whose `for` is over at `time`.
    pub fn drop_due(&mut self, analysis: &Analysis, time: Nanos) {
        for stop in self.by_state.iter_mut().filter(|stop| analysis.is_timed_at(stop.state)) {
            while stop.groups.pop_front_if(|group| group.memory.due(analysis) <= time).is_some() {}
        }
    }

    #[inline]
    pub fn arrive(&mut self, matching: &Matching, analysis: &Analysis, runs: &mut Runs, state: usize, group: Group) {
        let at = self.by_state.binary_search_by_key(&state, |stop| stop.state).unwrap_or_else(|at| {
            self.by_state.insert(at, StateGroups { state, groups: VecDeque::with_capacity(1) });
            at
        });
        let groups = &mut self.by_state[at].groups;
        if let (Mode::Recent | Mode::RecentOnce, Some(held)) = (matching.mode, groups.front_mut()) {
            if runs.nodes.get(held.runs).is_none() || runs.only(group.runs).cmp_newest(&runs.only(held.runs)).is_lt() {
                *held = group;
            }
        } else if let Some(alike) = groups.iter_mut().rev().take(FEW).find(|held| held.memory == group.memory) {
            alike.runs = runs.union(alike.runs, group.runs);
        } else if analysis.is_timed_at(state) {
            let due = group.memory.due(analysis);
            groups.insert(groups.partition_point(|held| held.memory.due(analysis) <= due), group);
        } else {
            groups.push_back(group);
        }
    }

    /// Drops dead groups and merges equal ones, thoroughly only when their number has doubled.
    /// Returns a bound below which no start has a run.
    #[inline]
    pub fn tidy(&mut self, events: &RetainedEvents, runs: &mut Runs) -> u64 {
        let count = self.count();
        if count > FEW && count <= 2 * self.tidied {
            return 0;
        }
        let (mut floor, first) = (u64::MAX, events.ring.numbers().start);
        (self.tidied, self.partial_values) = (0, 0);
        for StateGroups { groups, .. } in &mut self.by_state {
            let (mut dead, live) = (0, |group: &Group| runs.nodes.get(group.runs).filter(|node| node.newest >= first));
            for group in groups.iter() {
                match live(group) {
                    Some(node) => floor = floor.min(node.oldest),
                    None => dead += 1,
                }
                self.partial_values += group.memory.partials.iter().flatten().map(Partial::weight).sum::<usize>();
            }
            if dead > 0 {
                groups.retain(|group| live(group).is_some());
            }
            if groups.len() > FEW {
                merge_equal(groups, runs);
            }
            release_spare_room(groups);
            self.tidied += groups.len();
        }
        if self.by_state.len() > FEW {
            self.by_state.retain(|stop| !stop.groups.is_empty());
        }
        floor
    }

    /// Keeps the room of a few by_state, which the key's next attempts will want again.
    pub fn clear(&mut self) {
        self.by_state.truncate(FEW);
        for stop in &mut self.by_state {
            stop.groups.clear();
            release_spare_room(&mut stop.groups);
        }
        (self.tidied, self.partial_values) = (0, 0);
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.count() * size_of::<Group>() + self.partial_values * 2 * size_of::<cep_lang::Value>()
    }
}

fn merge_equal(groups: &mut VecDeque<Group>, runs: &mut Runs) {
    let mut firsts = HashMap::default();
    for group in std::mem::take(groups) {
        match firsts.entry(group.memory.clone()) {
            Entry::Occupied(first) => {
                let first: &mut Group = &mut groups[*first.get()];
                first.runs = runs.union(first.runs, group.runs);
            }
            Entry::Vacant(first) => {
                first.insert(groups.len());
                groups.push_back(group);
            }
        }
    }
}
