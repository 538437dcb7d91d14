//! Where shards begin: in a new network, and after a change.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use cep_core::edit::{Edit, successors};
use cep_core::place::Place;

use super::{Network, Origin, ShardId, Sink, Unit, UnitId, Work};
use crate::NodeId;

/// How the parts of one network become those of the next.
pub struct Succession<'s> {
    pub old: &'s Network,
    pub new: &'s Network,
    /// For each old rule, the new one of its name.
    pub namesakes: Vec<Option<usize>>,
    /// Likewise, but only if that goes on from its state as it is.
    pub rules: Vec<Option<usize>>,
    /// For each old shard, those that take over its work.
    pub shards: Vec<Vec<ShardId>>,
}

impl<'s> Succession<'s> {
    pub fn between(old: &'s Network, new: &'s Network) -> Succession<'s> {
        let (was, next, rules) = (&old.graph, &new.graph, successors(&old.graph.program, &new.graph.program));
        let namesakes = was.program.namesakes(&next.program);
        let by_id: HashMap<_, _> = next.cuts.shards.iter().zip(0..).collect();
        // Each unit with state, by a rule that it serves and by what it is to that.
        let (mut units, shards_of) = (HashMap::new(), next.shards_by_unit());
        for (number, unit) in next.units.iter().enumerate() {
            units.extend(unit.rules().iter().map(|&rule| ((rule, unit.label()), number)));
        }
        let mut by_class = HashMap::<_, Vec<_>>::new();
        for shard in (0..next.shards.len() as ShardId).filter(|&shard| next.unit_of(shard).has_state()) {
            by_class.entry((next.shard(shard).unit, next.class_and_share(shard).0)).or_default().push(shard);
        }
        let goes_on = HashSet::<_>::from_iter(rules.iter().flatten());
        let is_whole = |unit: &Unit| matches!(unit.work, Work::Rule { uncut: Some(_), .. });
        let heirs = |(shard, id): (ShardId, &u64)| {
            let (unit, (class, [share, shares])) = (was.unit_of(shard), was.class_and_share(shard));
            let mut heirs = Vec::from_iter(by_id.get(id).copied().filter(|_| !unit.has_state()));
            for &rule in unit.rules() {
                let Some(&heir) = namesakes[rule].and_then(|rule| units.get(&(rule, unit.label()))) else { continue };
                let (is_edited, own) = (rules[rule].is_none(), &next.units[heir]);
                let is_taken = own.rules().iter().any(|it| goes_on.contains(it));
                let candidates = match by_class.get(&(heir, class.clone())) {
                    // A part that it now shares with a rule that goes on has that one's state.
                    _ if is_edited && is_taken => continue,
                    Some(alike) => alike,
                    // A rule that had all keys can deal them out.
                    None if class.is_empty()
                        && unit.label().is_empty()
                        && (is_edited || is_whole(unit) && is_whole(own)) =>
                    {
                        &shards_of[heir]
                    }
                    None => continue,
                };
                let has_its_keys = |&heir: &ShardId| {
                    let [part, parts] = next.class_and_share(heir).1;
                    parts % shares == 0 && part % shares == share
                };
                heirs.extend(candidates.iter().copied().filter(has_its_keys));
            }
            heirs.sort_unstable();
            heirs.dedup();
            heirs
        };
        let shards = (0..).zip(&was.cuts.shards).map(heirs).collect();
        Succession { old, new, namesakes, rules, shards }
    }

    /// What becomes of an old rule, unless it is removed.
    pub fn edit(&self, rule: usize) -> Option<Edit<'s>> {
        Some(Edit::between((&self.old.graph.program, rule), (&self.new.graph.program, self.namesakes[rule]?)))
    }

    /// The old shards whose episodes no rule will resolve afterwards.
    pub fn resolving(&self) -> Vec<ShardId> {
        let graph = &self.old.graph;
        let is_resolving = |shard: &ShardId| match graph.unit_of(*shard).work {
            Work::Rule { rule, .. } if graph.program.plan.rules[rule].clear.is_some() => {
                self.shards[*shard as usize].is_empty() || !self.edit(rule).is_some_and(|edit| edit.keeps_episodes())
            }
            _ => false,
        };
        (0..graph.shards.len() as ShardId).filter(is_resolving).collect()
    }

    /// The names of the rules with episodes that get a sink on a node which had none for them.
    pub fn rerouted(&self) -> Vec<String> {
        let takers = |network: &Network| {
            let (rules, sites) = (&network.graph.program.plan.rules, &network.tree.sites);
            let all = network.sinks.iter().flat_map(|sink| sink.rules.iter().map(move |&rule| (&rules[rule], sink)));
            let of_episodes = all.filter(|(rule, sink)| rule.clear.is_some() && sink.sources.is_none());
            BTreeSet::from_iter(of_episodes.map(|(rule, sink)| (rule.name.to_string(), sites[sink.node].name.clone())))
        };
        takers(self.new).difference(&takers(self.old)).map(|(rule, _)| rule.clone()).collect()
    }

    /// What an old node is in the new network. A process becomes the root.
    pub fn node(&self, node: NodeId) -> Option<NodeId> {
        if self.old.terms.is_process {
            Some(self.new.tree.root)
        } else {
            self.new.tree.find(&self.old.tree.sites[node].name)
        }
    }

    /// Likewise a source, which is the same only on the same node.
    pub fn source(&self, source: usize) -> Option<usize> {
        let was = &self.old.sources[source];
        self.new.source(&was.name).filter(|&new| Some(self.new.sources[new].node) == self.node(was.node))
    }

    /// What an old place is. Parts hold places that no change reaches, so only in a process do sources get new numbers.
    pub fn place(&self, place: &Place) -> Place {
        let place = place.renumbered(&self.namesakes);
        let input = place.input().filter(|input| self.old.terms.is_process && *input < self.old.sources.len());
        input.and_then(|input| self.source(input)).map_or(place.clone(), |input| place.in_input(input))
    }

    /// The shards of the sinks that take all of an old rule's matches now, and did not before.
    pub fn new_takers(&self, rule: usize) -> impl Iterator<Item = ShardId> {
        let took = move |name: &String| self.old.sinks.iter().any(|was| was.name == *name && was.rules.contains(&rule));
        let takes = move |sink: &Sink| {
            sink.sources.is_none() && self.namesakes[rule].is_some_and(|rule| sink.rules.contains(&rule))
        };
        self.new.graph.units.iter().filter_map(move |unit| match unit.work {
            Work::Sink(sink) if takes(&self.new.sinks[sink]) && !took(&unit.name) => Some(unit.span.start),
            _ => None,
        })
    }

    /// Has each new shard begin where its predecessor is `held`, or at the nearest node above that stays.
    pub fn keep_in_place(&self, placement: &mut [NodeId], held: impl Iterator<Item = (ShardId, NodeId)>) {
        for (shard, node) in held.filter(|(shard, _)| !matches!(self.old.graph.unit_of(*shard).work, Work::Sink(_))) {
            let staying = std::iter::successors(Some(node), |&node| self.old.tree.sites[node].parent)
                .find_map(|node| self.node(node));
            for (&successor, node) in self.shards[shard as usize].iter().zip(staying.into_iter().cycle()) {
                placement[successor as usize] = node;
            }
        }
    }
}

impl Network {
    /// The node of each shard, or a unit that fits nowhere. Nothing is known of rates yet, so a node is
    /// the better the nearer it is to a rule's sources and, half as much, to its sinks.
    pub fn first_placement(&self) -> Result<Vec<NodeId>, UnitId> {
        let mut room: BTreeMap<_, _> =
            self.tree.sites.iter().map(|site| site.capacity.unwrap_or(usize::MAX)).enumerate().collect();
        let graph = &self.graph;
        let shards_of = graph.shards_by_unit();
        let mut nodes: Vec<Option<NodeId>> = graph.units.iter().map(|unit| unit.pin).collect();
        let mut rules: Vec<_> =
            (0..graph.units.len()).filter(|&unit| matches!(graph.units[unit].work, Work::Rule { .. })).collect();
        for pin in rules.iter().filter_map(|&rule| graph.units[rule].pin) {
            room.entry(pin).and_modify(|room| *room = room.saturating_sub(1));
        }
        // Those that can go anywhere must not take the room of those that can't.
        rules.sort_by_cached_key(|&rule| room.keys().filter(|&&node| self.suits(node, &graph.units[rule])).count());
        for rule in rules {
            let (mut parts, mut ends, mut waiting) = (vec![rule], Vec::new(), shards_of[rule].clone());
            let sinks = waiting
                .iter()
                .flat_map(|&shard| &graph.shard(shard).outputs)
                .flat_map(|&stream| &graph.stream(stream).readers);
            ends.extend(
                sinks.filter_map(|&reader| Some((graph.unit_of(reader).pin?, 0.5 / shards_of[rule].len() as f64))),
            );
            let mut seen = HashSet::new();
            while let Some(shard) = waiting.pop() {
                for stream in graph.inputs(shard) {
                    match graph.stream(stream).origin {
                        Origin::Source(source) => ends.push((self.sources[source].node, 1.0)),
                        Origin::Shard(feeder) if matches!(graph.unit_of(feeder).work, Work::Rule { .. }) => {
                            ends.extend(nodes[graph.shard(feeder).unit].map(|node| (node, 1.0)))
                        }
                        Origin::Shard(feeder) if seen.insert(feeder) => {
                            parts.push(graph.shard(feeder).unit);
                            waiting.push(feeder);
                        }
                        Origin::Shard(_) => {}
                    }
                }
            }
            let node = match graph.units[rule].pin {
                Some(pin) => pin,
                None => {
                    let costs = self.tree.costs_of_gathering(&ends);
                    let fitting =
                        room.iter_mut().filter(|(node, room)| **room > 0 && self.suits(**node, &graph.units[rule]));
                    let (&node, room) =
                        fitting.min_by(|(one, _), (other, _)| costs[**one].total_cmp(&costs[**other])).ok_or(rule)?;
                    *room -= 1;
                    node
                }
            };
            // Beside their rule, its parts need no room of their own. The forces take them further.
            parts.into_iter().for_each(|part| _ = nodes[part].get_or_insert(node));
        }
        Ok(graph.shards.iter().map(|shard| shard.pin.or(nodes[shard.unit]).unwrap_or(self.tree.root)).collect())
    }
}
