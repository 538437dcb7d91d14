//! What pulls shards across one link, and what holds them back.
//!
//! On a tree, a move across a link changes the traffic on that link and no other. So each link is a
//! problem of its own: which shards belong on which side. That is a minimum cut (`min_cut`), over rates
//! that each node measures for itself (`meter`).

mod flow;
mod meter;
pub mod min_cut;

use std::collections::BTreeSet;

use smallvec::SmallVec;

use crate::format::frame::Forces;
use min_cut::{End, HERE, MinCut, THERE};

impl Forces {
    /// What is left over.
    pub fn net(&self) -> f32 {
        self.forwarding + self.execution + self.storage - self.friction
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Forwarding,
    Execution,
    Storage,
    Friction,
}

/// A cost that is paid while its ends are not all on one side.
struct Tie {
    kind: Kind,
    ends: SmallVec<[End; 4]>,
    /// As measured.
    likely: f64,
    /// As the move is judged: less if it would be saved, and more if it would be incurred.
    cautious: f64,
}

/// The shards of a node that could cross a link, numbered from 0, with all that bears on that.
pub struct Field {
    shards: usize,
    ties: Vec<Tie>,
    /// For each shard, the numbers of its ties.
    ties_of: Vec<SmallVec<[u32; 6]>>,
}

impl Field {
    pub fn new(shards: usize) -> Field {
        Field { shards, ties: Vec::new(), ties_of: vec![SmallVec::new(); shards] }
    }

    /// Adds a stream, with a rate between `low` and `high`. Its ends are its maker and all its readers.
    pub fn stream(&mut self, ends: impl IntoIterator<Item = End>, [low, likely, high]: [f64; 3]) {
        let ends: SmallVec<_> = ends.into_iter().collect();
        // What crosses the link anyway counts for nothing.
        if !(ends.contains(&HERE) && ends.contains(&THERE)) {
            let cautious = if ends.contains(&THERE) { low } else { high };
            self.add(Tie { kind: Kind::Forwarding, ends, likely, cautious });
        }
    }

    pub fn tie(&mut self, kind: Kind, ends: impl IntoIterator<Item = End>, weight: f64) {
        if weight > 0.0 {
            self.add(Tie { kind, ends: ends.into_iter().collect(), likely: weight, cautious: weight });
        }
    }

    fn add(&mut self, tie: Tie) {
        tie.ends
            .iter()
            .filter_map(|end| end.shard())
            .for_each(|shard| self.ties_of[shard].push(self.ties.len() as u32));
        self.ties.push(tie);
    }

    /// Whether any stream pulls towards the other side.
    pub fn is_pulled(&self) -> bool {
        self.ties.iter().any(|tie| tie.kind == Kind::Forwarding && tie.cautious > 0.0 && tie.ends.contains(&THERE))
    }

    /// The smallest set of shards whose move gains the most, in groups that have no tie in common.
    pub fn best_moves(&self) -> Vec<Vec<usize>> {
        let mut min_cut = MinCut::new(self.shards);
        self.ties.iter().for_each(|tie| min_cut.tie(tie.cautious, &tie.ends, &tie.ends));
        let is_there = min_cut.settle();
        let mut groups = petgraph::unionfind::UnionFind::new(self.shards);
        for tie in &self.ties {
            let mut moving = tie.ends.iter().filter_map(|end| end.shard()).filter(|&shard| is_there[shard]);
            if let Some(first) = moving.next() {
                moving.for_each(|other| _ = groups.union(first, other));
            }
        }
        let mut moving: Vec<_> = (0..self.shards).filter(|&shard| is_there[shard]).collect();
        moving.sort_by_key(|&shard| groups.find(shard));
        moving.chunk_by(|&one, &other| groups.equiv(one, other)).map(Vec::from).collect()
    }

    /// The forces on moving just these shards, which are in order.
    pub fn forces(&self, moving: &[usize]) -> Forces {
        self.sum(moving, |tie| {
            let has = |there: bool| {
                tie.ends
                    .iter()
                    .any(|end| end.shard().map_or(*end == THERE, |shard| moving.binary_search(&shard).is_ok()) == there)
            };
            f64::from(tie.ends.contains(&THERE)) - f64::from(has(false) && has(true))
        })
    }

    /// The forwarding force on one shard, if all that share a stream with it came along.
    pub fn pull(&self, shard: usize) -> f32 {
        let counts = |tie: &Tie| f64::from(tie.ends.contains(&THERE)) - f64::from(tie.ends.contains(&HERE));
        self.sum(&[shard], counts).forwarding
    }

    /// Over the ties of some shards. `counts` is 1 for one that is saved, and -1 for one that is incurred.
    fn sum(&self, shards: &[usize], counts: impl Fn(&Tie) -> f64) -> Forces {
        let ties: BTreeSet<_> = shards.iter().flat_map(|&shard| &self.ties_of[shard]).collect();
        let mut sums = [0.0; 4];
        // What holds shards together, or forces them over, is no cost.
        for tie in ties.into_iter().map(|&at| &self.ties[at as usize]).filter(|tie| tie.likely.is_finite()) {
            let count = counts(tie);
            sums[tie.kind as usize] += count * tie.likely;
            sums[Kind::Friction as usize] += count * (tie.cautious - tie.likely);
        }
        let [forwarding, execution, storage, friction] = sums.map(|sum| sum as f32);
        Forces { forwarding, execution, storage, friction: 0.0 - friction }
    }
}

/// The examples of the dissertation that the force model comes from, in events a period.
#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Copy, PartialEq)]
    enum At {
        Shard(usize),
        Broker(u8),
    }
    use At::{Broker, Shard};

    fn towards(broker: u8, shards: usize, friction: f64, streams: &[(f64, &[At])]) -> Field {
        let mut field = Field::new(shards);
        let end = |at: &At| match *at {
            Shard(shard) => End::of(shard),
            other if other == Broker(broker) => THERE,
            Broker(_) => HERE,
        };
        streams.iter().for_each(|(rate, ends)| field.stream(ends.iter().map(end), [*rate; 3]));
        (0..shards).for_each(|shard| field.tie(Kind::Friction, [HERE, End::of(shard)], friction));
        field
    }

    #[test]
    fn a_detector_that_thins_its_input_migrates_towards_it() {
        let streams: [(_, &[_]); 2] = [(40.0, &[Broker(2), Shard(0)]), (3.0, &[Shard(0), Broker(0)])];
        let field = towards(2, 1, 5.0, &streams);
        assert_eq!(field.forces(&[0]), Forces { forwarding: 37.0, friction: 5.0, ..Forces::default() });
        assert_eq!(field.best_moves(), [[0]]);
        assert!(towards(0, 1, 5.0, &streams).best_moves().is_empty());
    }

    #[test]
    fn one_that_is_pulled_two_ways_is_decomposed() {
        let streams: [(_, &[_]); 5] = [
            (20.0, &[Broker(3), Shard(0)]),
            (20.0, &[Broker(4), Shard(1)]),
            (5.0, &[Shard(0), Shard(2)]),
            (5.0, &[Shard(1), Shard(2)]),
            (3.0, &[Shard(2), Broker(0)]),
        ];
        for (broker, filter) in [(3, 0), (4, 1)] {
            let field = towards(broker, 3, 5.0, &streams);
            assert_eq!(field.forces(&[0, 1, 2]).forwarding, -3.0);
            assert_eq!(field.forces(&[filter]).forwarding, 15.0);
            assert_eq!(field.best_moves(), [[filter]]);
        }
    }

    #[test]
    fn one_type_from_two_sides_has_its_filter_replicated() {
        let streams: [(_, &[_]); 4] = [
            (20.0, &[Broker(2), Shard(0)]),
            (20.0, &[Broker(3), Shard(1)]),
            (5.0, &[Shard(0), Broker(0)]),
            (5.0, &[Shard(1), Broker(0)]),
        ];
        for (broker, replica) in [(2, 0), (3, 1)] {
            let field = towards(broker, 2, 6.0, &streams);
            assert_eq!(field.forces(&[replica]).forwarding, 15.0);
            assert_eq!(field.best_moves(), [[replica]]);
        }
    }

    #[test]
    fn units_that_share_a_stream_count_it_as_if_they_moved_together() {
        let streams: [(_, &[_]); 4] = [
            (20.0, &[Broker(2), Shard(0)]),
            (20.0, &[Broker(2), Shard(0), Shard(1)]),
            (3.0, &[Shard(0), Broker(0)]),
            (5.0, &[Shard(1), Broker(0)]),
        ];
        let (to_b0, to_b2) = (towards(0, 2, 6.0, &streams), towards(2, 2, 6.0, &streams));
        assert_eq!([to_b0.pull(0), to_b2.pull(0), to_b0.pull(1), to_b2.pull(1)], [-37.0, 37.0, -15.0, 15.0]);
        assert_eq!(to_b2.best_moves(), [[0, 1]]);
        assert_eq!(to_b2.forces(&[0, 1]).forwarding, 32.0);
    }

    #[test]
    fn a_gain_that_the_friction_equals_moves_nothing() {
        let streams: [(_, &[_]); 2] = [(8.0, &[Broker(2), Shard(0)]), (3.0, &[Shard(0), Broker(0)])];
        assert!(towards(2, 1, 5.0, &streams).best_moves().is_empty());
    }
}
