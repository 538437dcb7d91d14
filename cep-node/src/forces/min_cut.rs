//! Which side of a link each of some shards should be on: a minimum cut.

use super::flow::FlowGraph;

/// A shard, or something that stays on one side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End(u32);

pub const HERE: End = End(0);
pub const THERE: End = End(1);

impl End {
    pub fn of(shard: usize) -> End {
        End(shard as u32 + 2)
    }

    pub fn shard(self) -> Option<usize> {
        (self.0 as usize).checked_sub(2)
    }
}

/// Weights are whole numbers of this, so that sums are exact.
const GRAIN: f64 = 1.0 / 1024.0;
const UNBREAKABLE: u64 = 1 << 60;

pub struct MinCut {
    shards: usize,
    graph: FlowGraph,
}

impl MinCut {
    pub fn new(shards: usize) -> MinCut {
        let mut graph = FlowGraph::default();
        (0..shards + 2).for_each(|_| _ = graph.add_node());
        MinCut { shards, graph }
    }

    /// `weight` is paid if one of `some_here` is here while one of `some_there` is there.
    pub fn tie(&mut self, weight: f64, some_here: &[End], some_there: &[End]) {
        let weight = ((weight / GRAIN).round() as u64).min(UNBREAKABLE);
        let (from, to) = (self.gather(some_here, HERE), self.gather(some_there, THERE));
        if let Some((from, to)) = from.zip(to).filter(|(from, to)| from != to && weight > 0) {
            self.graph.add_edge(from, to, weight);
        }
    }

    /// A node that is on `side` if any of `ends` is, unless none can be.
    fn gather(&mut self, ends: &[End], side: End) -> Option<u32> {
        let shards = || ends.iter().filter(|end| end.shard().is_some()).map(|end| end.0);
        if ends.contains(&side) {
            return Some(side.0);
        } else if shards().count() <= 1 {
            return shards().next();
        }
        let any = self.graph.add_node();
        for shard in shards() {
            let (from, to) = if side == HERE { (shard, any) } else { (any, shard) };
            self.graph.add_edge(from, to, UNBREAKABLE);
        }
        Some(any)
    }

    /// For each shard whether it is there, at the least cost and with as few there as that allows.
    pub fn settle(self) -> Vec<bool> {
        self.solve().1
    }

    /// That least cost.
    pub fn least_cost(self) -> f64 {
        self.solve().0
    }

    fn solve(self) -> (f64, Vec<bool>) {
        // There must be whatever could send more flow there.
        let (cost, is_there) = self.graph.fill(HERE.0, THERE.0);
        (cost as f64 * GRAIN, is_there[2..2 + self.shards].to_vec())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_trying_every_choice_finds() {
        for seed in 0..500 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let shards = rng.usize(1..7);
            let mut ties = Vec::new();
            for _ in 0..rng.usize(..12) {
                let [one, other] = [(); 2]
                    .map(|()| (0..rng.usize(1..4)).map(|_| End(rng.u32(..shards as u32 + 2))).collect::<Vec<_>>());
                ties.push((f64::from(rng.u32(1..9)), one.clone(), if rng.bool() { one } else { other }));
            }
            let cost = |there: u32| -> f64 {
                let is_there = |end: &End| end.shard().map_or(*end == THERE, |shard| there >> shard & 1 == 1);
                ties.iter()
                    .filter(|(_, one, other)| !one.iter().all(is_there) && other.iter().any(is_there))
                    .map(|tie| tie.0)
                    .sum()
            };
            let best = (0..1 << shards).min_by_key(|&there: &u32| (cost(there) as u32, there.count_ones())).unwrap();
            let mut min_cut = MinCut::new(shards);
            ties.iter().for_each(|(weight, one, other)| min_cut.tie(*weight, one, other));
            assert_eq!(
                min_cut.solve(),
                (cost(best), (0..shards).map(|shard| best >> shard & 1 == 1).collect()),
                "seed {seed}"
            );
        }
    }
}
