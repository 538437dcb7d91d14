//! What all nodes know alike: the tree, the sources and sinks, the rules and the terms of placement.

use std::sync::Arc;

use cep_core::decode::Provides;
use cep_core::exec::repair::EPOCH_BYTES;
use cep_core::program::Program;
use cep_lang::plan::TypeId;
use cep_lang::{Nanos, SECOND};

use super::{Graph, Unit};
use crate::format::frame::Cut;
use crate::{NodeId, Site, Tree};

/// Where events enter.
#[derive(Clone, Debug)]
pub struct Source {
    /// Its events' `source`.
    pub name: String,
    /// Its node.
    pub node: NodeId,
    /// The type of all its records.
    pub bound_type: Option<TypeId>,
    /// What is true of all its events.
    pub provides: Provides,
}

/// Where matches leave.
#[derive(Clone, Debug)]
pub struct Sink {
    /// Its name.
    pub name: String,
    /// Its node.
    pub node: NodeId,
    /// The rules whose matches it takes.
    pub rules: Vec<usize>,
    /// If given, it takes only the matches that rest on these sources alone, and those are found near them.
    pub sources: Option<Vec<usize>>,
}

/// Where a rule may run. Its filters and parts are free to go elsewhere.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Demands {
    /// The one node.
    pub node: Option<NodeId>,
    /// The labels that its node must have.
    pub needs: Vec<String>,
    /// The nodes among which its keys are dealt out.
    pub spread: Vec<NodeId>,
    /// How long its events and matches may spend on links.
    pub latency: Option<Nanos>,
    /// What its cut rested on under earlier sources. A rule that keeps its state must keep its cut.
    pub cut: Option<Cut>,
}

/// How units are placed. Forces are in bytes a heartbeat, on a link that costs 1.
#[derive(Clone, Debug)]
pub struct Terms {
    /// How often a node tells its neighbours the time, and weighs the forces.
    pub heartbeat: Nanos,
    /// The steps in which neighbours tell each other the time, if they are finer than a heartbeat.
    pub grain: Option<Nanos>,
    /// What every move must gain, for each unit.
    pub friction: f64,
    /// Within how many heartbeats a move must win back the bytes of the state that it carries.
    pub payback: f64,
    /// What share of the bytes that a move shifts it must gain.
    pub margin: f64,
    /// The force of a node that is half full.
    pub execution: f64,
    /// The cost of running a unit on one more node.
    pub storage: f64,
    /// What nodes may do.
    pub moves: Moves,
    /// Whether silence after the sources' end counts.
    pub drain: bool,
    /// Roughly how many bytes a node may hold, in state and in events that wait.
    pub max_state: usize,
    /// How many bytes a node's histories may take, and how many more while a source is missing.
    pub max_history: usize,
    /// See the last.
    pub max_backlog: usize,
    /// See [`EPOCH_BYTES`].
    pub epoch_bytes: usize,
    /// Whether it is one process, which has no broker and cannot get neighbours while it runs.
    pub is_process: bool,
}

impl Default for Terms {
    fn default() -> Terms {
        Terms {
            heartbeat: SECOND,
            grain: None,
            friction: 0.1,
            payback: 3600.0,
            margin: 0.02,
            execution: 0.5,
            storage: 1.0,
            moves: Moves::ALL,
            drain: false,
            max_state: cep_core::limits::DEFAULT_STATE_BYTES,
            max_history: 2 << 30,
            max_backlog: 4 << 30,
            epoch_bytes: EPOCH_BYTES,
            is_process: false,
        }
    }
}

impl Terms {
    /// How many bytes the histories of a node's sources may take, and those of its rules, if the disk has room for
    /// so many. A change reads the first into memory.
    pub(crate) fn history_bytes(&self, disk_bytes: usize, is_source_missing: bool) -> (usize, usize) {
        let of_sources = (self.max_history.min(disk_bytes) / 2).min(self.max_state / 4);
        let all = self.max_history.saturating_add(if is_source_missing { self.max_backlog } else { 0 });
        (of_sources, all.min(disk_bytes) - of_sources)
    }
}

/// What nodes may do of their own accord. Experiments leave some of it out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moves {
    /// Move units at all.
    pub migrate: bool,
    /// Send a unit's shards towards different sources.
    pub replicate: bool,
    /// Copy a shard towards different sinks.
    pub copy: bool,
    /// Part a rule from its filters and sub-patterns.
    pub decompose: bool,
    /// Trade units with a full neighbour.
    pub swap: Swap,
    /// Look for room beyond a full neighbour.
    pub scout: bool,
}

/// When a full node gives up a unit for another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Swap {
    /// Never.
    Never,
    /// If each is pulled to the other's node.
    Mutual,
    /// If one gains more than the other loses.
    Gainful,
}

impl Moves {
    /// Everything.
    pub const ALL: Moves =
        Moves { migrate: true, replicate: true, copy: true, decompose: true, swap: Swap::Gainful, scout: true };
    /// Nothing.
    pub const NONE: Moves =
        Moves { migrate: false, replicate: false, copy: false, decompose: false, swap: Swap::Never, scout: false };
}

/// A deployment. It says nothing of where units are: no node knows more of that than its neighbours tell it.
pub struct Network {
    /// The nodes.
    pub tree: Tree,
    /// In the order that settles ties of time.
    pub sources: Vec<Source>,
    /// The sinks.
    pub sinks: Vec<Sink>,
    /// The rules, cut into units.
    pub graph: Graph,
    /// How those are placed.
    pub terms: Terms,
    source_numbers: foldhash::HashMap<String, usize>,
}

impl Network {
    /// `demands` are by rule, and may stop short.
    pub fn new(
        program: &Arc<Program>,
        tree: Tree,
        sources: Vec<Source>,
        sinks: Vec<Sink>,
        mut demands: Vec<Demands>,
        terms: Terms,
    ) -> Network {
        demands.resize(program.plan.rules.len(), Demands::default());
        let mut graph = Graph::cut(program, &tree, &sources, &sinks, &demands, terms.is_process);
        graph.assign_ids(&sources);
        graph.index_filters();
        graph.keep_near_sources(&tree, &sources, &sinks);
        let source_numbers = sources.iter().map(|source| source.name.clone()).zip(0..).collect();
        Network { graph, tree, sources, sinks, terms, source_numbers }
    }

    /// Cuts the rules wherever they can be cut, for one source that stands for any.
    pub fn for_any_sources(program: &Arc<Program>) -> Network {
        let (rules, name) = (program.plan.rules.len(), || "any".to_owned());
        let sources = vec![Source { name: name(), node: 0, bound_type: None, provides: Provides::default() }];
        let (sinks, held) = (
            vec![Sink { name: name(), node: 0, rules: (0..rules).collect(), sources: None }],
            Demands { node: Some(0), ..Demands::default() },
        );
        let tree = Tree::new(vec![Site::new(name(), None)]).expect("one node is a tree");
        Network::new(program, tree, sources, sinks, vec![held; rules], Terms::default())
    }

    /// Whether a node is one that a unit may stay on, room aside.
    pub fn suits(&self, node: NodeId, unit: &Unit) -> bool {
        unit.pin.map_or_else(|| self.has_labels(node, unit), |pin| pin == node)
    }

    /// Whether a unit may run on a node, even on its way to another.
    pub(crate) fn has_labels(&self, node: NodeId, unit: &Unit) -> bool {
        unit.needs.iter().all(|need| self.tree.sites[node].labels.contains(need))
    }

    /// The name of a node's neighbour.
    pub fn peer(&self, node: NodeId, link: usize) -> &String {
        &self.tree.sites[self.tree.neighbours(node)[link]].name
    }

    /// Which of a node's links leads to the neighbour of this name.
    pub fn link_to(&self, node: NodeId, peer: &str) -> Option<usize> {
        (0..self.tree.neighbours(node).len()).find(|&link| self.peer(node, link) == peer)
    }

    /// The source of this name.
    pub fn source(&self, name: &str) -> Option<usize> {
        self.source_numbers.get(name).copied()
    }
}
