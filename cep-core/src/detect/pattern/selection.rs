//! Picking runs out of their graph, once they are complete.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::runs::{Link, Node, NodeId, Run, Runs};
use crate::place::Trail;
use crate::work;

impl Runs {
    /// The runs under `roots` whose start is in `starts` and passes `is_open`.
    pub fn select<'w>(
        &'w self,
        roots: &'w [NodeId],
        starts: Range<u64>,
        is_open: impl Fn(u64) -> bool,
    ) -> Selection<'w> {
        // The graph can be as deep as the window is long, so nothing here recurses.
        let mut waiting: BinaryHeap<_> = roots.iter().copied().collect();
        let mut reached = Vec::new();
        while let Some(id) = waiting.pop() {
            work::count(1);
            let overlaps = |node: &&Node| node.oldest < starts.end && node.newest >= starts.start;
            let Some(node) = self.nodes.get(id).filter(overlaps).filter(|_| reached.last() != Some(&id)) else {
                continue;
            };
            reached.push(id);
            match node.link {
                Link::Begin { .. } => {}
                Link::Take { before, .. } | Link::Older { all: before } => waiting.push(before),
                Link::Union { older, newer, .. } => waiting.extend([older, newer]),
            }
        }
        let mut selection = Selection {
            runs: self,
            roots,
            live: Vec::with_capacity(reached.len()),
            taken: Vec::with_capacity(reached.len()),
        };
        for id in reached.into_iter().rev() {
            let node = self.nodes[id];
            let earliest = match node.link {
                Link::Begin { step } => is_open(node.oldest).then(|| selection.take(None, (node.oldest, step))),
                Link::Take { before, event, step } => {
                    selection.get(before).map(|before| selection.take(Some(before), (event, step)))
                }
                Link::Union { older, newer, .. } => selection.earlier(selection.get(older), selection.get(newer)),
                Link::Older { all } => selection.get(all).filter(|earliest| earliest.start <= node.newest),
            };
            selection.live.extend(earliest.map(|earliest| (id, earliest)));
        }
        selection
    }
}

/// Some of the runs under some nodes.
pub struct Selection<'w> {
    runs: &'w Runs,
    roots: &'w [NodeId],
    /// In order, the nodes that hold a selected run. Taking a later event keeps runs in their
    /// order, so each node's earliest run follows from those of the nodes that it links to.
    live: Vec<(NodeId, Earliest)>,
    /// The events of those runs, as a tree.
    taken: Vec<Taken>,
}

#[derive(Clone, Copy)]
struct Taken {
    event: (u64, u8),
    /// How many the run has taken before, and where the last of those is.
    depth: usize,
    before: usize,
    /// One further back, such that any is few steps away (Myers, 1983).
    jump: usize,
}

#[derive(Clone, Copy)]
struct Earliest {
    start: u64,
    /// Where its last event is among those taken.
    end: usize,
}

impl Selection<'_> {
    fn get(&self, node: NodeId) -> Option<Earliest> {
        self.live.binary_search_by_key(&node, |(id, _)| *id).ok().map(|at| self.live[at].1)
    }

    fn take(&mut self, run: Option<Earliest>, event: (u64, u8)) -> Earliest {
        let (end, all) = (self.taken.len(), &mut self.taken);
        all.push(run.map_or(Taken { event, depth: 0, before: end, jump: end }, |Earliest { end: before, .. }| {
            let (last, far) = (all[before], all[all[before].jump]);
            let is_double = last.depth - far.depth == far.depth - all[far.jump].depth;
            Taken { event, depth: last.depth + 1, before, jump: if is_double { far.jump } else { before } }
        }));
        Earliest { start: run.map_or(event.0, |run| run.start), end }
    }

    fn earlier(&self, one: Option<Earliest>, other: Option<Earliest>) -> Option<Earliest> {
        let order = |one: &Earliest, other: &Earliest| {
            let by_fork =
                || self.order_at_fork(one.end, other.end).unwrap_or_else(|| self.run(*one).cmp(&self.run(*other)));
            one.start.cmp(&other.start).then_with(by_fork)
        };
        one.into_iter().chain(other).min_by(order)
    }

    /// The order of two runs by their events where they part, unless those are the same.
    fn order_at_fork(&self, one: usize, other: usize) -> Option<Ordering> {
        let (all, depth) = (&self.taken, self.taken[one].depth.min(self.taken[other].depth));
        let back = |mut at: usize| {
            while all[at].depth > depth {
                at = if all[all[at].jump].depth >= depth { all[at].jump } else { all[at].before };
            }
            at
        };
        let mut pair = [one, other].map(back);
        if pair[0] == pair[1] {
            return Some(all[other].depth.cmp(&all[one].depth));
        }
        while let [one, other] = pair.map(|at| all[at])
            && one.depth > 0
            && one.before != other.before
        {
            pair = if one.jump == other.jump { [one.before, other.before] } else { [one.jump, other.jump] };
        }
        Some(all[pair[0]].event.0.cmp(&all[pair[1]].event.0)).filter(|order| order.is_ne())
    }

    fn run(&self, Earliest { end, .. }: Earliest) -> Run {
        let back = std::iter::successors(Some(self.taken[end]), |it| (it.depth > 0).then(|| self.taken[it.before]));
        let mut run = Trail(back.map(|it| it.event).collect());
        work::count(run.0.len());
        run.0.reverse();
        run
    }

    pub fn earliest(&self) -> Option<Run> {
        let earliest = self.roots.iter().fold(None, |earliest, &root| self.earlier(earliest, self.get(root)));
        earliest.map(|earliest| self.run(earliest))
    }

    /// The attempts that have a run here, oldest first, and any that [`Runs::began_before`] cut off.
    pub fn starts(&self) -> Vec<u64> {
        let mut starts: Vec<_> = self.live.iter().map(|(_, earliest)| earliest.start).collect();
        starts.sort_unstable();
        starts.dedup();
        starts
    }

    /// Every run, in no order. One that the pattern can reach in two manners comes twice.
    pub fn all(&self) -> impl Iterator<Item = Run> {
        let mut waiting: Vec<_> = self.roots.iter().map(|&root| (root, 0, u64::MAX)).collect();
        let mut taken = Vec::new();
        std::iter::from_fn(move || {
            loop {
                let (id, depth, newest) = waiting.pop()?;
                let Some(Earliest { start, .. }) = self.get(id).filter(|earliest| earliest.start <= newest) else {
                    continue;
                };
                taken.truncate(depth);
                match self.runs.nodes[id].link {
                    Link::Begin { step } => {
                        return Some(Trail([(start, step)].into_iter().chain(taken.iter().rev().copied()).collect()));
                    }
                    Link::Take { before, event, step } => {
                        taken.push((event, step));
                        waiting.push((before, depth + 1, newest));
                    }
                    Link::Union { older, newer, .. } => {
                        waiting.extend([(newer, depth, newest), (older, depth, newest)])
                    }
                    Link::Older { all } => waiting.push((all, depth, newest.min(self.runs.nodes[id].newest))),
                }
            }
        })
    }
}
