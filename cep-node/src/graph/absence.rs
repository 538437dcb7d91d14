//! A site that a change goes on without, and whether it can.
//!
//! The site keeps its deployment, and its parent translates what crosses their link. That is exact as long as each
//! stream on the link means the same on both sides. Where it would not, the change waits.

use std::collections::BTreeSet;

use cep_lang::{Nanos, SECOND};

use super::{Network, ShardId, StreamId, Succession, Work};
use crate::NodeId;
use crate::format::frame::{Absence, Crossing, Mark};

/// Half of this may pass before a site finds that it is cut off, and begins to hold its history.
pub(super) const LEAST_HISTORY: Nanos = 600 * SECOND;

/// From when a history of this length is taken to be whole, if it has been held since about some time.
pub(super) fn whole_from(held: Nanos, history: Nanos) -> Nanos {
    if history == Nanos::MAX { Nanos::MIN } else { held.saturating_sub(history - history.min(LEAST_HISTORY) / 2) }
}

/// The node that a change must wait for, and why.
pub struct Obstacle(pub String, pub String);

/// An absent site, between its deployment and the next.
pub struct Away<'a> {
    pub(super) absence: &'a Absence,
    pub(super) succession: Succession<'a>,
    /// The node at its top, and the streams on the link above that, in the next.
    pub(super) top: NodeId,
    pub(super) crossing: Crossing,
    /// The shortest of its sources.
    pub(super) history: Nanos,
}

impl Network {
    /// The shards in a site that has these streams on its link. What it reads and does not take, it must make.
    pub(crate) fn held_below(&self, top: NodeId, Crossing { sends, takes }: &Crossing) -> Vec<ShardId> {
        let (graph, mut held) = (&self.graph, BTreeSet::new());
        for shard in (0..graph.shards.len() as ShardId).rev() {
            let is_read = |it: &StreamId| graph.stream(*it).readers.iter().any(|reader| held.contains(reader));
            let is_made =
                |it: &StreamId| sends.binary_search(it).is_ok() || takes.binary_search(it).is_err() && is_read(it);
            let is_held = match graph.unit_of(shard).work {
                Work::Sink(sink) => self.tree.is_under(self.sinks[sink].node, top),
                _ => graph.shard(shard).outputs.iter().any(is_made),
            };
            held.extend(is_held.then_some(shard));
        }
        held.into_iter().collect()
    }

    /// The nodes, sources and sinks of a site, each with where it hangs.
    fn fittings(&self, top: &str) -> BTreeSet<(u8, &str, Option<&str>)> {
        let (tree, name) = (&self.tree, |node: NodeId| self.tree.sites[node].name.as_str());
        let is_in = |node: NodeId| tree.find(top).is_some_and(|top| tree.is_under(node, top));
        let nodes =
            (0..tree.sites.len()).filter(|it| is_in(*it)).map(|it| (0, name(it), tree.sites[it].parent.map(name)));
        let sources = self.sources.iter().filter(|it| is_in(it.node)).map(|it| (1, &*it.name, Some(name(it.node))));
        let sinks = self.sinks.iter().filter(|it| is_in(it.node)).map(|it| (2, &*it.name, Some(name(it.node))));
        nodes.chain(sources).chain(sinks).collect()
    }
}

impl<'a> Away<'a> {
    /// `history` gives that of a new source, unless it is no longer read as it was.
    pub fn new(
        absence: &'a Absence,
        succession: Succession<'a>,
        history: impl Fn(usize) -> Option<Nanos>,
    ) -> Result<Away<'a>, Obstacle> {
        let (old, new, node) = (succession.old, succession.new, &absence.node);
        let obstacle = |why: &str| Obstacle(node.clone(), why.into());
        let is_alike = old.fittings(node) == new.fittings(node)
            && (old.terms.grain, old.terms.heartbeat) == (new.terms.grain, new.terms.heartbeat);
        let changed = || obstacle("the change concerns its nodes, sources, sinks or heartbeat");
        let top = new.tree.find(node).filter(|_| is_alike).ok_or_else(changed)?;
        let mut own = (0..new.sources.len()).filter(|&source| new.tree.is_under(new.sources[source].node, top));
        let history =
            own.try_fold(Nanos::MAX, |least, source| Some(least.min(history(source)?))).ok_or_else(changed)?;
        let same = succession.streams();
        let [sends, takes] = [&absence.crossing.sends, &absence.crossing.takes]
            .map(|all| Vec::from_iter(BTreeSet::from_iter(all.iter().filter_map(|&it| same[it as usize]))));
        let away = Away { absence, succession, top, crossing: Crossing { sends, takes }, history };
        match away.entangled(&same) {
            _ if absence.is_unsettled => Err(obstacle("it fell silent in the midst of a move or a change")),
            Some(shard) => Err(away.obstacle(old, shard, "would change on both sides of its link")),
            None => Ok(away),
        }
    }

    pub(super) fn obstacle(&self, network: &Network, shard: ShardId, why: &str) -> Obstacle {
        let name = network.graph.unit_of(shard).rule().map(|rule| &network.graph.program.plan.rules[rule].name);
        Obstacle(self.absence.node.clone(), format!("`{}` {why}", name.map_or("", |name| name)))
    }

    /// An old shard whose work on one side of the link would no longer fit that on the other.
    fn entangled(&self, same: &[Option<StreamId>]) -> Option<ShardId> {
        let (Absence { crossing: Crossing { sends, takes }, holds, .. }, succession) = (self.absence, &self.succession);
        let (old, new, resolving) = (&succession.old.graph, &succession.new.graph, succession.resolving());
        let has = |all: &[u32], it: u32| all.binary_search(&it).is_ok();
        let is_entangled = |shard: &ShardId| {
            let (unit, outputs, heirs) =
                (old.unit_of(*shard), &old.shard(*shard).outputs, &succession.shards[*shard as usize]);
            let (is_held, is_rule) = (has(holds, *shard), matches!(unit.work, Work::Rule { .. }));
            let stays = unit.rules().iter().any(|&rule| succession.namesakes[rule].is_some());
            let is_edited = |&rule: &usize| succession.namesakes[rule].is_some() && succession.rules[rule].is_none();
            let mut crossing = outputs.iter().copied().filter(|&it| has(sends, it) || has(takes, it)).peekable();
            let is_crossing = crossing.peek().is_some();
            let mut taken = old.inputs(*shard).flat_map(|it| old.through_filter(it)).filter(|&it| has(takes, it));
            // Matches are on their way, and would fit no sink.
            let is_stranded =
                |it| succession.heir(*shard).is_none() || old.is_for_sink(it) && same[it as usize].is_none();
            if is_rule && stays && crossing.any(is_stranded) || has(&resolving, *shard) && (is_held || is_crossing) {
                return true;
            } else if !is_held && unit.rules().iter().any(is_edited) {
                // Events that went into the site to be filtered would pass for ones that it has had.
                return old.inputs(*shard).any(|it| has(sends, it) && old.through_filter(it).any(|it| has(takes, it)));
            } else if !is_held || !stays {
                return is_held && taken.any(|it| same[it as usize].is_some());
            } else if unit.rules().iter().any(is_edited) {
                return taken.next().is_some() || if is_rule { heirs.is_empty() } else { is_crossing };
            }
            let inputs = old.inputs(*shard).map(|it| same[it as usize]).collect::<BTreeSet<_>>();
            heirs.is_empty() || heirs.iter().any(|&heir| new.inputs(heir).map(Some).collect::<BTreeSet<_>>() != inputs)
        };
        (0..old.shards.len() as ShardId).filter(|&shard| old.unit_of(shard).has_state()).find(is_entangled)
    }

    /// What its sources would have said of themselves.
    pub(super) fn marks(&self, held: Nanos) -> impl Iterator<Item = Mark> {
        let network = self.succession.new;
        let own = network.sources.iter().zip(&network.graph.source_streams);
        own.filter(|(source, _)| network.tree.is_under(source.node, self.top)).map(move |(source, streams)| Mark {
            source: source.name.clone(),
            watermark: self.absence.reached,
            whole_from: whole_from(held, self.history),
            can_be_missed: streams.iter().all(|(_, stream)| network.graph.stream(*stream).timing.can_be_missed),
            latest: None,
        })
    }
}
