//! The nodes of a network, and the links between them.

use cep_lang::{Nanos, SECOND};

/// An index into a [`Tree`]'s nodes.
pub type NodeId = usize;

/// One node, with the link to its parent.
#[derive(Clone, Debug)]
pub struct Site {
    /// Its name.
    pub name: String,
    /// Absent for the root.
    pub parent: Option<NodeId>,
    /// The cost of a byte to or from the parent.
    pub link_cost: f64,
    /// In a simulation, how long a message takes on that link.
    pub link_delay: Nanos,
    /// In a simulation, how many bytes a second the link carries each way.
    pub link_bandwidth: Option<u64>,
    /// What it offers to rules that need it.
    pub labels: Vec<String>,
    /// How many units with state it takes.
    pub capacity: Option<usize>,
    /// Roughly how many bytes of state it takes.
    pub memory: Option<usize>,
}

impl Site {
    /// A node without limits.
    pub fn new(name: impl Into<String>, parent: Option<NodeId>) -> Site {
        let (name, link_delay) = (name.into(), SECOND / 100);
        Site {
            name,
            parent,
            link_cost: 1.0,
            link_delay,
            link_bandwidth: None,
            labels: Vec::new(),
            capacity: None,
            memory: None,
        }
    }
}

/// Why some nodes are no tree.
#[derive(Debug, thiserror::Error)]
pub enum TreeError {
    /// Every node has a parent, or there are none.
    #[error("one node must be without a `parent`")]
    NoRoot,
    /// Two have none.
    #[error("only one node can be without a `parent`, and both `{0}` and `{1}` are")]
    TwoRoots(String, String),
    /// This one is its own ancestor, or descends from such a node.
    #[error("following `parent` from `{0}` leads in a circle")]
    Circle(String),
}

/// Nodes that form a tree.
#[derive(Debug)]
pub struct Tree {
    /// The nodes.
    pub sites: Vec<Site>,
    /// The node without a parent.
    pub root: NodeId,
    /// For each node its parent, if it has one, and then its children.
    neighbours: Vec<Vec<NodeId>>,
    /// The nodes, each right before its descendants.
    downwards: Vec<NodeId>,
    /// For each node, where it and its descendants are in that order.
    spans: Vec<std::ops::Range<usize>>,
}

impl Tree {
    /// Each `parent` must be an index into `sites`.
    pub fn new(sites: Vec<Site>) -> Result<Tree, TreeError> {
        let mut roots = (0..sites.len()).filter(|&node| sites[node].parent.is_none());
        let root = roots.next().ok_or(TreeError::NoRoot)?;
        if let Some(other) = roots.next() {
            return Err(TreeError::TwoRoots(sites[root].name.clone(), sites[other].name.clone()));
        }
        let mut neighbours: Vec<Vec<_>> = sites.iter().map(|site| site.parent.into_iter().collect()).collect();
        for (node, site) in sites.iter().enumerate() {
            site.parent.iter().for_each(|&parent| neighbours[parent].push(node));
        }
        let (mut downwards, mut spans, mut waiting) = (Vec::new(), vec![0..0; sites.len()], vec![root]);
        while let Some(node) = waiting.pop() {
            spans[node] = downwards.len()..downwards.len() + 1;
            downwards.push(node);
            waiting.extend(neighbours[node].iter().skip(usize::from(node != root)).rev());
        }
        if let Some(lost) = spans.iter().position(std::ops::Range::is_empty) {
            return Err(TreeError::Circle(sites[lost].name.clone()));
        }
        for &node in downwards.iter().rev() {
            sites[node].parent.iter().for_each(|&parent| spans[parent].end = spans[parent].end.max(spans[node].end));
        }
        Ok(Tree { sites, root, neighbours, downwards, spans })
    }

    /// The node of this name.
    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.sites.iter().position(|site| site.name == name)
    }

    /// A node's parent, if it has one, and then its children.
    pub fn neighbours(&self, node: NodeId) -> &[NodeId] {
        &self.neighbours[node]
    }

    /// The nodes, each right before its descendants.
    pub fn downwards(&self) -> &[NodeId] {
        &self.downwards
    }

    /// How many links lie between a node and the root.
    pub fn depth(&self, node: NodeId) -> usize {
        std::iter::successors(self.sites[node].parent, |&node| self.sites[node].parent).count()
    }

    /// Whether `node` is `top` or descends from it.
    pub fn is_under(&self, node: NodeId, top: NodeId) -> bool {
        self.spans[top].contains(&self.spans[node].start)
    }

    /// Which of `from`'s neighbours lies towards `to`, unless they are the same.
    pub fn link_towards(&self, from: NodeId, to: NodeId) -> Option<usize> {
        match (from == to, self.is_under(to, from)) {
            (true, _) => None,
            (false, false) => Some(0),
            (false, true) => {
                let first_child = usize::from(from != self.root);
                let children = &self.neighbours[from][first_child..];
                Some(first_child + children.partition_point(|&child| self.spans[child].end <= self.spans[to].start))
            }
        }
    }

    /// Of two neighbours, the one that describes their link.
    pub fn lower_of(&self, one: NodeId, other: NodeId) -> NodeId {
        if self.sites[one].parent == Some(other) { one } else { other }
    }

    /// For each node, the cost of carrying to it so many bytes from each of some nodes.
    pub(crate) fn costs_of_gathering(&self, amounts: &[(NodeId, f64)]) -> Vec<f64> {
        let (mut below, mut costs) = (vec![0.0; self.sites.len()], vec![0.0; self.sites.len()]);
        amounts.iter().for_each(|&(node, amount)| below[node] += amount);
        let links = || self.downwards.iter().filter_map(|&node| Some((node, self.sites[node].parent?)));
        for (node, parent) in links().rev() {
            below[parent] += below[node];
            costs[self.root] += below[node] * self.sites[node].link_cost;
        }
        for (node, parent) in links() {
            costs[node] = costs[parent] + (below[self.root] - 2.0 * below[node]) * self.sites[node].link_cost;
        }
        costs
    }
}
