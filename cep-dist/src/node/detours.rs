//! Where a node cannot take a unit: swaps, scouts that look further, and errands to a goal.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::handover::Party;
use super::holds::goal;
use super::hosting::owners;
use super::{News, Node};
use crate::forces::tug::{End, THERE};
use crate::forces::{Forces, Kind};
use crate::graph::{ShardId, StreamId, UnitId, Work};
use crate::message::{Cargo, Errand, Lead, Message, Reason, Request, Scout};
use crate::{Network, NodeId, Swap};

/// A shard that is refused asks again after 2, 4, 8 heartbeats and so on, up to two to this power.
const LONGEST_REST: u32 = 6;

impl Node {
    /// Whether the shards may stay, in place of the unit `instead` if that is given.
    fn has_room(&mut self, network: &Network, shards: &[ShardId], bytes: usize, instead: Option<UnitId>) -> bool {
        let site = &network.tree.sites[self.id];
        let is_within = |capacity: usize| {
            let mut hosting = self.hosting(network);
            let load = hosting.len();
            hosting.extend(owners(network, shards.iter().copied()));
            hosting.retain(|unit| Some(*unit) != instead);
            hosting.len() <= capacity.max(load)
        };
        !self.is_closed
            && shards.iter().all(|&shard| network.suits(self.id, network.graph.unit_of(shard)))
            && site.capacity.is_none_or(is_within)
            && site
                .memory
                .is_none_or(|memory| bytes == 0 || self.bytes(network, |unit| Some(unit) != instead) + bytes <= memory)
    }

    fn bytes(&mut self, network: &Network, counts: impl Fn(UnitId) -> bool) -> usize {
        let counted = self.shards.iter_mut().filter(|(shard, running)| {
            running.errand.is_none() && network.graph.owner_of(**shard).is_some_and(&counts)
        });
        counted.map(|(&shard, running)| running.state.bytes(network, shard)).sum()
    }

    pub(super) fn admits(&mut self, network: &Network, request: &Request) -> bool {
        request.assumed_load.is_none_or(|load| self.hosting(network).len() <= load)
            && self.has_room(network, &request.shards, request.bytes, None)
    }

    /// The unit that loses the least by making room for `request`, if that is worth it.
    pub(super) fn swap_for(&mut self, network: &Network, link: usize, request: &Request) -> Option<Party> {
        let least_gain = match network.terms.moves.swap {
            _ if !request.frees_room || request.assumed_load.is_some() => return None,
            Swap::Never => return None,
            Swap::Mutual => 0.0,
            Swap::Gainful => -request.gain,
        };
        let graph = &network.graph;
        let streams_of = |shard: ShardId| graph.inputs(shard).chain(graph.shard(shard).outputs.iter().copied());
        let theirs: BTreeSet<_> = request.shards.iter().flat_map(|&shard| streams_of(shard)).collect();
        let mut best: Option<Party> = None;
        for unit in owners(network, self.shards.keys().copied()) {
            if !network.suits(self.links[link].peer, &graph.units[unit])
                || !self.has_room(network, &request.shards, request.bytes, Some(unit))
            {
                continue;
            }
            let movers = self.movers(network, link, |shard, _| graph.owner_of(shard).is_none_or(|owner| owner == unit));
            let mut field = self.streams_field(network, link, &movers);
            self.add_costs(network, link, &movers, &mut field);
            let own: Vec<_> = (0..movers.len()).filter(|&at| graph.owner_of(movers[at].shard) == Some(unit)).collect();
            field.tie(Kind::Storage, own.iter().map(|&at| End::of(at)).chain([THERE]), f64::INFINITY);
            let Some(group) =
                field.best_moves().into_iter().find(|group| own.first().is_some_and(|first| group.contains(first)))
            else {
                continue;
            };
            let party = self.party(network, &movers, &field, &group, Reason::Swapped);
            // Two that pull at each other would only trade places for ever.
            let is_apart =
                party.request.shards.iter().all(|&shard| streams_of(shard).all(|stream| !theirs.contains(&stream)));
            if party.request.frees_room
                && is_apart
                && party.request.gain > best.as_ref().map_or(least_gain, |best| best.request.gain)
            {
                best = Some(party);
            }
        }
        best
    }

    pub(super) fn refused(&mut self, network: &Network, link: usize, party: Party) {
        // While a rule rests its sub-patterns may go ahead alone, and while those rest, their filters.
        let rank = |shard: &ShardId| {
            let unit = network.graph.unit_of(*shard);
            (unit.has_state(), matches!(unit.work, Work::Rule { .. }))
        };
        let highest = party.request.shards.iter().map(rank).max();
        for shard in party.request.shards.iter().filter(|shard| Some(rank(shard)) == highest) {
            self.shards.entry(*shard).and_modify(|running| {
                running.refusals = (running.refusals + 1).min(LONGEST_REST);
                running.rests_until = self.beats + (1 << running.refusals);
            });
        }
        if network.terms.moves.scout && party.request.gain > 0.0 {
            let leads = self.leads(network, link, &party);
            let scout = Scout { origin: self.id, request: party.request, forces: party.forces, leads, found: None };
            self.links[link].send(Message::Scout(Box::new(scout)));
        }
    }

    /// The streams between a party and the rest.
    fn leads(&self, network: &Network, link: usize, party: &Party) -> Vec<Lead> {
        let shards = &party.request.shards;
        let made: BTreeSet<_> = party.members.iter().flat_map(|(outputs, _)| outputs.iter().copied()).collect();
        let streams: BTreeSet<_> =
            shards.iter().flat_map(|&shard| network.graph.inputs(shard)).chain(made.iter().copied()).collect();
        let lead = |stream: StreamId| {
            let route = self.routes.get(&stream)?;
            let has_end_behind = route.from != Some(link) && !made.contains(&stream)
                || route.to.iter().any(|to| *to != link)
                || route.readers.iter().any(|reader| !shards.contains(reader));
            let ([low, _, high], crosses) = (route.meter.rate(), route.from == Some(link) || route.to.contains(&link));
            (has_end_behind || crosses).then_some(Lead { stream, rate: [low as f32, high as f32], has_end_behind })
        };
        streams.into_iter().filter_map(lead).collect()
    }

    /// Sends a scout on, or back.
    pub(super) fn guide(&mut self, network: &Network, came_by: usize, scout: &Scout) {
        let mut scout = Box::new(scout.clone());
        let Some(back) = network.tree.link_towards(self.id, scout.origin) else {
            if let Some(to) = scout.found {
                let errand = Errand {
                    to,
                    reason: Reason::Passing,
                    forces: scout.forces,
                    tried: Vec::new(),
                    is_under_way: false,
                };
                self.send_on_errand(network, &scout.request.shards, None, &errand);
            }
            return;
        };
        // Whether a lead has an end here or behind some link, and whether it has any other.
        let ends = |lead: &Lead, link: usize| {
            let Some(route) = self.routes.get(&lead.stream) else { return (false, true) };
            let links = || route.from.iter().chain(&route.to).filter(|other| **other != came_by);
            let is_used_here = route.from.is_none() || !route.readers.is_empty();
            (
                links().any(|other| *other == link),
                lead.has_end_behind || is_used_here || links().any(|other| *other != link),
            )
        };
        let gain = |link: usize| -> f32 {
            let of_lead = |lead: &Lead| match ends(lead, link) {
                (true, false) => lead.rate[0] * (1.0 - network.terms.margin as f32),
                (true, true) => 0.0,
                (false, _) => -lead.rate[1] * (1.0 + network.terms.margin as f32),
            };
            scout.leads.iter().map(of_lead).sum()
        };
        let onward = (0..self.links.len())
            .find(|&link| link != came_by && gain(link) > (network.terms.friction + network.terms.storage) as f32);
        match onward {
            Some(link) => scout.leads.iter_mut().for_each(|lead| lead.has_end_behind = ends(lead, link).1),
            None => {
                scout.leads.clear();
                scout.found = scout.found.or(self.admits(network, &scout.request).then_some(self.id));
            }
        }
        self.links[onward.unwrap_or(back)].send(Message::Scout(scout));
    }

    pub(super) fn order(&mut self, network: &Network, shards: &[ShardId], outputs: Option<&[StreamId]>, to: NodeId) {
        let errand =
            Errand { to, reason: Reason::Ordered, forces: Forces::default(), tried: Vec::new(), is_under_way: false };
        self.send_on_errand(network, shards, outputs, &errand);
    }

    fn send_on_errand(&mut self, network: &Network, shards: &[ShardId], outputs: Option<&[StreamId]>, errand: &Errand) {
        let may_go = |&&shard: &&ShardId| goal(network, &self.holds, shard).is_none_or(|goal| goal == errand.to);
        for &shard in shards.iter().filter(may_go).filter(|_| errand.to != self.id) {
            if let Some(running) =
                self.shards.get_mut(&shard).filter(|running| !running.is_leaving && running.errand.is_none())
            {
                let own = outputs.map(|outputs| {
                    running.outputs.iter().filter(|stream| outputs.contains(stream)).copied().collect::<Vec<_>>()
                });
                running.errand = Some((errand.clone(), own.filter(|own| !own.is_empty() && *own != running.outputs)));
            }
        }
        self.run_errands(network);
    }

    pub(super) fn run_errands(&mut self, network: &Network) {
        let mut by_link = BTreeMap::<usize, Vec<Party>>::new();
        for (&shard, running) in self.shards.iter().filter(|(_, running)| !running.is_leaving) {
            let Some((errand, outputs)) = &running.errand else { continue };
            let Some(link) = network.tree.link_towards(self.id, errand.to).filter(|&link| self.is_free(link)) else {
                continue;
            };
            let parties = by_link.entry(link).or_default();
            let party = match parties.iter().position(|party| party.errand.as_ref() == Some(errand)) {
                Some(known) => &mut parties[known],
                None => parties.push_mut(Party {
                    request: Request {
                        shards: Vec::new(),
                        bytes: 0,
                        gain: 0.0,
                        frees_room: false,
                        assumed_load: None,
                        is_errand: true,
                    },
                    members: Vec::new(),
                    forces: errand.forces,
                    reason: errand.reason,
                    errand: Some(errand.clone()),
                }),
            };
            party.request.shards.push(shard);
            party.members.push((outputs.as_ref().unwrap_or(&running.outputs).clone(), 0.0));
        }
        by_link.into_iter().for_each(|(link, parties)| self.offer(link, parties));
    }

    /// Shards on an errand have come. They go on, or stay, or try the nearest other node.
    pub(super) fn carry_on(&mut self, network: &Network, cargo: &[Cargo], errand: &Errand) {
        let (mut errand, shards): (_, Vec<_>) = (errand.clone(), cargo.iter().map(|cargo| cargo.shard).collect());
        if errand.to == self.id {
            let added = owners(network, shards.iter().copied());
            if errand.reason == Reason::Ordered || !self.is_unfit_for(network, &shards, !added.is_empty()) {
                return;
            }
            errand.tried.push(self.id);
            let Some(to) = self.nearest_for(network, &shards, &errand.tried) else {
                // There is no room anywhere. Looking again means carrying the state around once more.
                let rests_until = self.beats.saturating_add(network.terms.payback as u64);
                self.news.extend((!self.is_closed).then_some(News::Overfull(self.id)));
                return shards.iter().for_each(|shard| {
                    _ = self.shards.entry(*shard).and_modify(|running| running.rests_until = rests_until)
                });
            };
            errand.to = to;
        }
        for cargo in cargo {
            let outputs: Vec<_> = cargo.outputs.iter().map(|(stream, ..)| *stream).collect();
            if let Some(running) =
                self.shards.get_mut(&cargo.shard).filter(|running| !running.is_leaving && running.errand.is_none())
            {
                running.errand = Some((errand.clone(), Some(outputs).filter(|outputs| *outputs != running.outputs)));
            }
        }
    }

    /// Whether shards that are here must not stay.
    fn is_unfit_for(&mut self, network: &Network, shards: &[ShardId], take_room: bool) -> bool {
        let site = &network.tree.sites[self.id];
        let is_overfull = site.capacity.is_some_and(|capacity| self.hosting(network).len() > capacity)
            || site.memory.is_some_and(|memory| self.bytes(network, |_| true) > memory);
        self.is_closed
            || take_room && is_overfull
            || shards.iter().any(|&shard| !network.suits(self.id, network.graph.unit_of(shard)))
    }

    fn nearest_for(&self, network: &Network, shards: &[ShardId], tried: &[NodeId]) -> Option<NodeId> {
        let mut reached = VecDeque::from([(self.id, self.id)]);
        while let Some((node, came_from)) = reached.pop_front() {
            if !tried.contains(&node) && shards.iter().all(|&shard| network.suits(node, network.graph.unit_of(shard))) {
                return Some(node);
            }
            reached.extend(
                network.tree.neighbours(node).iter().filter(|next| **next != came_from).map(|&next| (next, node)),
            );
        }
        None
    }

    /// Sends away the units that must not stay.
    pub(super) fn evict(&mut self, network: &Network) {
        // In the midst of a swap a node has one too many.
        if !network.terms.moves.migrate && !self.is_closed || self.links.iter().any(|link| !link.offered.is_empty()) {
            return;
        }
        let site = &network.tree.sites[self.id];
        let suits = |shard: &ShardId| network.suits(self.id, network.graph.unit_of(*shard));
        if !self.is_closed && site.capacity.is_none() && site.memory.is_none() && self.shards.keys().all(suits) {
            return;
        }
        let mut units = BTreeMap::<UnitId, Vec<ShardId>>::new();
        for (&shard, running) in &self.shards {
            if goal(network, &self.holds, shard).is_none()
                && running.errand.is_none()
                && (running.rests_until <= self.beats || self.is_closed && self.beats.is_multiple_of(1 << LONGEST_REST))
            {
                let unit = network.graph.shard(shard).unit;
                units.entry(network.graph.owner(unit).unwrap_or(unit)).or_default().push(shard);
            }
        }
        for (unit, shards) in units.into_iter().rev() {
            if self.is_unfit_for(network, &shards, network.graph.units[unit].has_state())
                && let Some(to) = self.nearest_for(network, &shards, &[self.id])
            {
                let errand = Errand {
                    to,
                    reason: Reason::Evicted,
                    forces: Forces::default(),
                    tried: vec![self.id],
                    is_under_way: false,
                };
                self.send_on_errand(network, &shards, None, &errand);
            }
        }
    }
}
