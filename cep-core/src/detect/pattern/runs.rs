//! The events that runs have taken, as a graph in which runs share what they have in common.
//!
//! A node stands for a set of runs, so taking an event or merging two sets costs the same however
//! many runs they hold; they are listed only when they complete. The idea is CORE's (Bucchi et
//! al., VLDB 2022). A run belongs to the attempt of its first event, its *start*.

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
}
