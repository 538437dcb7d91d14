//! The events that runs have taken, as a graph in which runs share what they have in common.
//!
//! A node stands for a set of runs, so taking an event or merging two sets costs the same however
//! many runs they hold; they are listed only when they complete. The idea is CORE's (Bucchi et
//! al., VLDB 2022). A run belongs to the attempt of its first event, its *start*.

use std::collections::BinaryHeap;
use std::ops::Range;

use crate::place::Trail;
use crate::ring::Ring;

pub type NodeId = u64;
/// One run: the numbers of its kept events.
pub type Run = Trail<u64>;

#[derive(Clone, Copy)]
pub struct Node {
    pub link: Link,
    /// No start among its runs lies outside these.
    pub oldest: u64,
    pub newest: u64,
}

/// Links point only to earlier nodes. One that has been trimmed away holds no live run.
#[derive(Clone, Copy)]
pub enum Link {
    Begin { step: u8 },
    Take { before: NodeId, event: u64, step: u8 },
    Union { older: NodeId, newer: NodeId, leaves: u32 },
    // The runs of `all` that began no later than this node's `newest`.
    Older { all: NodeId },
}

#[derive(Default)]
pub struct Runs {
    pub nodes: Ring<Node>,
}

impl Runs {
    /// The runs of `before`, or one new run, with one more event.
    #[inline]
    pub fn take(&mut self, before: Option<NodeId>, event: u64, step: usize) -> NodeId {
        let step = step as u8;
        self.nodes.push(match before {
            Some(before) => Node { link: Link::Take { before, event, step }, ..self.nodes[before] },
            None => Node { link: Link::Begin { step }, oldest: event, newest: event },
        })
    }

    /// The runs of `all` whose start is before `end`, unless there can be none.
    pub fn began_before(&mut self, all: NodeId, end: u64) -> Option<NodeId> {
        let Node { oldest, newest, .. } = self.nodes[all];
        (oldest < end).then(|| self.nodes.push(Node { link: Link::Older { all }, oldest, newest: newest.min(end - 1) }))
    }

    /// Unions carry like a binary counter, so that any one start is few links from the top.
    pub fn union(&mut self, mut older: NodeId, mut newer: NodeId) -> NodeId {
        while let Some(&Node { link: Link::Union { older: rest, newer: last, .. }, .. }) = self.nodes.get(older)
            && self.leaves(last) <= self.leaves(newer)
        {
            (older, newer) = (rest, self.join(last, newer));
        }
        self.join(older, newer)
    }

    fn join(&mut self, older: NodeId, newer: NodeId) -> NodeId {
        match (self.nodes.get(older), self.nodes.get(newer)) {
            (Some(one), Some(other)) => self.nodes.push(Node {
                link: Link::Union { older, newer, leaves: self.leaves(older).saturating_add(self.leaves(newer)) },
                oldest: one.oldest.min(other.oldest),
                newest: one.newest.max(other.newest),
            }),
            (Some(_), None) => older,
            (None, _) => newer,
        }
    }

    fn leaves(&self, node: NodeId) -> u32 {
        match self.nodes.get(node) {
            Some(&Node { link: Link::Union { leaves, .. }, .. }) => leaves,
            _ => 1,
        }
    }

    /// Frees what only starts before `floor` needed.
    #[inline]
    pub fn trim(&mut self, floor: u64) {
        while self.nodes.front().is_some_and(|node| node.newest < floor) {
            self.nodes.pop_front();
        }
    }

    /// The run of a node that holds just one.
    pub fn only(&self, mut node: NodeId) -> Run {
        let mut taken = Vec::new();
        while let Some(&Node { link, oldest, .. }) = self.nodes.get(node) {
            match link {
                Link::Take { before, event, step } => {
                    taken.push((event, step));
                    node = before;
                }
                Link::Begin { step } => {
                    taken.push((oldest, step));
                    break;
                }
                Link::Union { newer: all, .. } | Link::Older { all } => node = all,
            }
        }
        taken.reverse();
        Trail(taken.into())
    }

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
        let mut selection = Selection { runs: self, roots, live: Vec::with_capacity(reached.len()) };
        for id in reached.into_iter().rev() {
            let node = self.nodes[id];
            let earliest = match node.link {
                Link::Begin { .. } => is_open(node.oldest).then_some(Earliest { start: node.oldest, end: id }),
                Link::Take { before, .. } => selection.get(before).map(|before| Earliest { end: id, ..before }),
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
}

#[derive(Clone, Copy)]
struct Earliest {
    start: u64,
    /// The node at which the run took its last event.
    end: NodeId,
}

impl Selection<'_> {
    fn get(&self, node: NodeId) -> Option<Earliest> {
        self.live.binary_search_by_key(&node, |(id, _)| *id).ok().map(|at| self.live[at].1)
    }

    fn earlier(&self, one: Option<Earliest>, other: Option<Earliest>) -> Option<Earliest> {
        let order = |one: &Earliest, other: &Earliest| {
            one.start.cmp(&other.start).then_with(|| self.run(*one).cmp(&self.run(*other)))
        };
        one.into_iter().chain(other).min_by(order)
    }

    fn run(&self, earliest: Earliest) -> Run {
        let (mut taken, mut next) = (Vec::new(), Some(earliest));
        while let Some(Earliest { start, end }) = next.take() {
            match self.runs.nodes[end].link {
                Link::Begin { step } => taken.push((start, step)),
                Link::Take { before, event, step } => {
                    taken.push((event, step));
                    next = self.get(before);
                }
                Link::Union { .. } | Link::Older { .. } => {}
            }
        }
        taken.reverse();
        Trail(taken.into())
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
