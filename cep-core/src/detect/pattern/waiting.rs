//! A key's runs, in groups, by the state at which they wait.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use cep_lang::Nanos;
use cep_lang::plan::{Mode, State};
use foldhash::HashMap;

use super::advance::{Advance, Outcome};
use super::analysis::{Analysis, judged_at};
use super::index::Index;
use super::memory::{Memory, Partial};
use super::runs::{NodeId, Runs};
use crate::detect::retained::RetainedEvents;
use crate::ring::release_spare_room;
use crate::work;

/// Up to this many groups, looking at each is cheaper than any bookkeeping.
const FEW: usize = 8;
/// The runs of a group that has left, but keeps its place so that the others keep their numbers.
const GONE: NodeId = NodeId::MAX;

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
    /// Built when first needed, and dropped when the groups are renumbered.
    lookups: Option<Box<Lookups>>,
}

#[derive(Default)]
struct Lookups {
    /// The number of the first group.
    first: usize,
    by_guard: Option<Index>,
    /// Each as its oldest start and its number.
    by_start: Option<BTreeSet<(u64, usize)>>,
}

/// Whether the first event of some of its runs is still kept.
fn is_kept(group: &Group, events: &RetainedEvents, runs: &Runs) -> bool {
    runs.nodes.get(group.runs).is_some_and(|node| events.ring.get(node.newest).is_some())
}

impl StateGroups {
    pub fn new(state: usize, groups: VecDeque<Group>) -> StateGroups {
        StateGroups { state, groups, lookups: None }
    }

    /// Offers an event to the groups that it may change.
    #[inline]
    pub fn offer(
        &mut self,
        advance: &Advance,
        state: &State,
        events: &RetainedEvents,
        runs: &mut Runs,
        outcome: &mut Outcome,
    ) {
        let is_guarded = self.groups.len() > FEW
            && !advance.matching.strict
            && advance.compiled.analysis.guarded.covers(advance.fits & judged_at(state));
        if !is_guarded || self.offer_by_index(advance, state, events, runs, outcome).is_none() {
            self.lookups = None;
            self.groups.retain_mut(|group| advance.offer(state, group, events, runs, outcome));
        }
    }

    #[inline(never)]
    fn offer_by_index(
        &mut self,
        advance: &Advance,
        state: &State,
        events: &RetainedEvents,
        runs: &mut Runs,
        outcome: &mut Outcome,
    ) -> Option<()> {
        let Lookups { first, by_guard, .. } = &mut **self.lookups.get_or_insert_default();
        let index = by_guard.get_or_insert_with(|| {
            let (mut index, kept) = (Index::new(state), |(group, _): &(&Group, _)| is_kept(group, events, runs));
            self.groups
                .iter()
                .zip(*first..)
                .filter(kept)
                .for_each(|(group, number)| index.add(advance, state, events, &group.memory, number));
            index
        });
        let live =
            |number: usize| self.groups.get(number.checked_sub(*first)?).filter(|group| is_kept(group, events, runs));
        for number in index.concerned(advance, events, live)? {
            let group = &mut self.groups[number - *first];
            if !advance.offer(state, group, events, runs, outcome) {
                group.runs = GONE;
            }
        }
        self.pop_while(|group| group.runs == GONE);
        Some(())
    }

    fn pop_while(&mut self, leaves: impl Fn(&Group) -> bool) {
        while self.groups.pop_front_if(|group| leaves(group)).is_some() {
            self.lookups.iter_mut().for_each(|lookups| lookups.first += 1);
        }
    }

    /// In order, the groups that may hold a run whose start is in `starts`. Those must not lie before any asked for earlier.
    pub fn holding(&mut self, runs: &Runs, starts: &Range<u64>) -> Vec<&Group> {
        let holds = |group: &&Group| {
            runs.nodes.get(group.runs).is_some_and(|node| node.oldest < starts.end && node.newest >= starts.start)
        };
        if self.groups.len() <= FEW {
            return self.groups.iter().filter(holds).collect();
        }
        let Lookups { first, by_start, .. } = &mut **self.lookups.get_or_insert_default();
        let oldest = |(group, number): (&Group, usize)| Some((runs.nodes.get(group.runs)?.oldest, number));
        let by_start = by_start.get_or_insert_with(|| {
            self.groups.iter().zip(*first..).inspect(|_| work::count(1)).filter_map(oldest).collect()
        });
        let group = |number: usize| self.groups.get(number.checked_sub(*first)?).filter(holds);
        by_start.extract_if(..(starts.end, 0), |&(_, number)| group(number).is_none()).for_each(drop);
        let numbers = BTreeSet::from_iter(by_start.range(..(starts.end, 0)).map(|(_, number)| *number));
        work::count(numbers.len());
        numbers.into_iter().filter_map(group).collect()
    }

    /// Has the lookups know of the group at this place, which is new or has new runs.
    #[inline(never)]
    fn note(&mut self, at: usize, advance: &Advance, events: &RetainedEvents, runs: &Runs) {
        let (Some(lookups), group) = (&mut self.lookups, &self.groups[at]) else { return };
        let (number, state) = (lookups.first + at, advance.state(self.state));
        if let Some(index) = lookups.by_guard.as_mut().filter(|_| is_kept(group, events, runs)) {
            index.add(advance, state, events, &group.memory, number);
        }
        if let Some((by_start, node)) = lookups.by_start.as_mut().zip(runs.nodes.get(group.runs)) {
            by_start.insert((node.oldest, number));
        }
    }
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
            stop.pop_while(|group| group.memory.due(analysis) <= time);
        }
    }

    /// Files the runs that have taken an event. That must have been kept by now.
    #[inline]
    pub fn arrive(&mut self, advance: &Advance, events: &RetainedEvents, runs: &mut Runs, state: usize, group: Group) {
        let at = self.by_state.binary_search_by_key(&state, |stop| stop.state).unwrap_or_else(|at| {
            self.by_state.insert(at, StateGroups::new(state, VecDeque::with_capacity(1)));
            at
        });
        let (stop, analysis) = (&mut self.by_state[at], advance.compiled.analysis);
        let (count, groups) = (stop.groups.len(), &mut stop.groups);
        let at = if let (Mode::Recent | Mode::RecentOnce, Some(held)) = (advance.matching.mode, groups.front_mut()) {
            if runs.nodes.get(held.runs).is_none() || runs.only(group.runs).cmp_newest(&runs.only(held.runs)).is_lt() {
                *held = group;
            }
            return;
        } else if let Some(at) = (count.saturating_sub(FEW)..count).rfind(|&at| groups[at].memory == group.memory) {
            groups[at].runs = runs.union(groups[at].runs, group.runs);
            at
        } else if analysis.is_timed_at(state)
            && let due = group.memory.due(analysis)
            && groups.back().is_some_and(|last| last.memory.due(analysis) > due)
        {
            groups.insert(groups.partition_point(|held| held.memory.due(analysis) <= due), group);
            return stop.lookups = None;
        } else {
            groups.push_back(group);
            count
        };
        if stop.lookups.is_some() {
            stop.note(at, advance, events, runs);
        }
    }

    /// Drops dead groups and merges equal ones, thoroughly only when their number has doubled.
    /// Returns a bound below which no start has a run.
    #[inline]
    pub fn tidy(&mut self, states: &[State], events: &RetainedEvents, runs: &mut Runs) -> u64 {
        let count = self.count();
        if count > FEW && count <= 2 * self.tidied {
            return 0;
        }
        let (mut floor, first) = (u64::MAX, events.ring.numbers().start);
        (self.tidied, self.partial_values) = (0, 0);
        work::count(count);
        for StateGroups { state, groups, lookups } in &mut self.by_state {
            *lookups = None;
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
            // Groups that only wait for their windows to end are found by their starts, which should lie close together.
            if groups.len() > FEW && states.get(*state).is_none_or(|state| !state.closes || !state.awaited.is_empty()) {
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

    /// Keeps the room of a few states, which the key's next attempts will want again.
    pub fn clear(&mut self) {
        self.by_state.truncate(FEW);
        for stop in &mut self.by_state {
            stop.lookups = None;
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
