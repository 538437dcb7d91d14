//! The greatest flow through a graph, by Dinic's method.
//!
//! petgraph's takes over ten times as long on the thousands of shards of a crowded node.

use smallvec::SmallVec;

const UNREACHED: u32 = u32::MAX;

/// Each edge is followed by its reverse.
#[derive(Default)]
pub struct FlowGraph {
    /// Where each edge leads, and how much more it can carry.
    edges: Vec<(u32, u64)>,
    /// For each node, the edges that leave it.
    leaving: Vec<SmallVec<[u32; 6]>>,
}

impl FlowGraph {
    pub fn add_node(&mut self) -> u32 {
        self.leaving.push(Default::default());
        self.leaving.len() as u32 - 1
    }

    pub fn add_edge(&mut self, from: u32, to: u32, capacity: u64) {
        for (from, to, room) in [(from, to, capacity), (to, from, 0)] {
            self.leaving[from as usize].push(self.edges.len() as u32);
            self.edges.push((to, room));
        }
    }

    /// The greatest flow, and for each node whether it could still send more to `sink`.
    pub fn fill(mut self, source: u32, sink: u32) -> (u64, Vec<bool>) {
        let mut flow = 0_u64;
        loop {
            let distances = self.distances_to(sink);
            if distances[source as usize] == UNREACHED {
                return (flow, distances.iter().map(|&distance| distance != UNREACHED).collect());
            }
            flow = flow.saturating_add(self.fill_shortest_paths(source, &distances));
        }
    }

    /// In edges that have room.
    fn distances_to(&self, sink: u32) -> Vec<u32> {
        let (mut distances, mut reached, mut done) = (vec![UNREACHED; self.leaving.len()], vec![sink as usize], 0);
        distances[sink as usize] = 0;
        while let Some(&node) = reached.get(done) {
            for &edge in &self.leaving[node] {
                let (other, room) = (self.edges[edge as usize].0 as usize, self.edges[edge as usize ^ 1].1);
                if room > 0 && distances[other] == UNREACHED {
                    distances[other] = distances[node] + 1;
                    reached.push(other);
                }
            }
            done += 1;
        }
        distances
    }

    fn fill_shortest_paths(&mut self, source: u32, distances: &[u32]) -> u64 {
        // For each node, how many of its edges are known to lead nowhere.
        let (mut spent, mut path, mut flow) = (vec![0; self.leaving.len()], Vec::<usize>::new(), 0_u64);
        loop {
            let node = path.last().map_or(source, |&edge| self.edges[edge].0) as usize;
            if distances[node] == 0 {
                let more = path.iter().map(|&edge| self.edges[edge].1).min().unwrap_or(0);
                for edge in path.drain(..) {
                    self.edges[edge].1 -= more;
                    self.edges[edge ^ 1].1 += more;
                }
                flow = flow.saturating_add(more);
            } else if let Some(&edge) = self.leaving[node].get(spent[node]) {
                match self.edges[edge as usize] {
                    (next, 1..) if distances[next as usize] == distances[node] - 1 => path.push(edge as usize),
                    _ => spent[node] += 1,
                }
            } else {
                let Some(edge) = path.pop() else { return flow };
                spent[self.edges[edge ^ 1].0 as usize] += 1;
            }
        }
    }
}
