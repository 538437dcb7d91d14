//! Where a node cannot take a unit: swaps, scouts that look further, and errands to a goal.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::holds::goal;
use super::hosting::owners;
use super::shard::Running;
use super::weigh::may_be_copied;
use super::{News, Node};
use crate::Forces;
use crate::forces::Kind;
use crate::forces::min_cut::{End, THERE};
use crate::format::checkpoint::{Member, Party};
use crate::format::frame::{Cargo, Errand, Lead, Message, Reason, Request, Scout};
use crate::graph::{ShardId, StreamId, UnitId, Work};
use crate::{Network, NodeId, Swap};

/// A shard that is refused asks again after 2, 4, 8 heartbeats and so on, up to two to this power.
const LONGEST_REST: u32 = 6;

impl Node {
    /// Whether the shards may stay, in place of the unit `instead` if that is given.
    fn has_room(&self, network: &Network, shards: &[ShardId], bytes: usize, instead: Option<UnitId>) -> bool {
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

    fn bytes(&self, network: &Network, counts: impl Fn(UnitId) -> bool) -> usize {
        let counted = self.shards.iter().filter(|(shard, running)| {
            running.errand.is_none() && network.graph.owner_of(**shard).is_some_and(&counts)
        });
        counted.map(|(_, running)| running.state.bytes()).sum()
    }

    pub(super) fn admits(&self, network: &Network, request: &Request) -> bool {
        request.assumed_load.is_none_or(|load| self.hosting(network).len() <= load as usize)
            && self.can_bear(request)
            && self.has_room(network, &request.shards, request.bytes as usize, None)
    }

    /// The unit that loses the least by making room for `request`, if that is worth it.
    pub(super) fn swap_for(&self, network: &Network, link: usize, request: &Request) -> Option<Party> {
        let least_gain = match network.terms.moves.swap {
            _ if !request.frees_room || request.assumed_load.is_some() || !self.can_bear(request) => return None,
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
                || !self.has_room(network, &request.shards, request.bytes as usize, Some(unit))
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
            let scout =
                Scout { origin: self.id as u32, request: party.request, forces: party.forces, leads, found: None };
            self.links[link].send(Message::Scout(Box::new(scout)));
        }
    }

    /// The streams between a party and the rest.
    fn leads(&self, network: &Network, link: usize, party: &Party) -> Vec<Lead> {
        let shards = &party.request.shards;
        let made: BTreeSet<_> = party.members.iter().flat_map(|member| member.outputs.iter().copied()).collect();
        let streams: BTreeSet<_> =
            shards.iter().flat_map(|&shard| network.graph.inputs(shard)).chain(made.iter().copied()).collect();
        let lead = |stream: StreamId| {
            let route = self.routes.get(&stream)?;
            let has_end_behind = route.from != Some(link) && !made.contains(&stream)
                || route.to.iter().any(|to| *to != link)
                || route.readers.iter().any(|reader| !shards.contains(reader));
            let ([low, _, high], crosses) = (route.meter.rate(), route.from == Some(link) || route.to.contains(&link));
            (has_end_behind || crosses).then_some(Lead {
                stream,
                least_rate: low as f32,
                most_rate: high as f32,
                has_end_behind,
            })
        };
        streams.into_iter().filter_map(lead).collect()
    }

    /// Sends a scout on, or back.
    pub(super) fn guide(&mut self, network: &Network, came_by: usize, mut scout: Box<Scout>) {
        let Some(back) = network.tree.link_towards(self.id, scout.origin as NodeId) else {
            if let Some(to) = scout.found {
                let errand = Errand {
                    to,
                    reason: Reason::Passing.into(),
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
                (true, false) => lead.least_rate * (1.0 - network.terms.margin as f32),
                (true, true) => 0.0,
                (false, _) => -lead.most_rate * (1.0 + network.terms.margin as f32),
            };
            scout.leads.iter().map(of_lead).sum()
        };
        let onward = (0..self.links.len())
            .find(|&link| link != came_by && gain(link) > (network.terms.friction + network.terms.storage) as f32);
        match onward {
            Some(link) => scout.leads.iter_mut().for_each(|lead| lead.has_end_behind = ends(lead, link).1),
            None => {
                scout.leads.clear();
                let is_near = scout.request.shards.iter().all(|&shard| self.overrun(network, shard, self.id) == 0);
                scout.found =
                    scout.found.or((is_near && self.admits(network, &scout.request)).then_some(self.id as u32));
            }
        }
        self.links[onward.unwrap_or(back)].send(Message::Scout(scout));
    }

    /// Sends some shards to a node. With `outputs`, only a copy goes that makes those of their streams.
    pub fn relocate(&mut self, network: &Network, shards: &[ShardId], outputs: Option<&[StreamId]>, to: NodeId) {
        let errand = Errand {
            to: to as u32,
            reason: Reason::Ordered.into(),
            forces: Forces::default(),
            tried: Vec::new(),
            is_under_way: false,
        };
        self.send_on_errand(network, shards, outputs, &errand);
    }

    fn send_on_errand(&mut self, network: &Network, shards: &[ShardId], outputs: Option<&[StreamId]>, errand: &Errand) {
        let may_go =
            |&&shard: &&ShardId| goal(network, &self.holds, shard).is_none_or(|goal| goal == errand.to as NodeId);
        for &shard in shards.iter().filter(may_go).filter(|_| errand.to as NodeId != self.id) {
            if let Some(running) =
                self.shards.get_mut(&shard).filter(|running| !running.is_leaving && running.errand.is_none())
            {
                let own = outputs.filter(|_| may_be_copied(network, shard)).map(|outputs| {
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
            let Some(link) = network.tree.link_towards(self.id, errand.to as NodeId).filter(|&link| self.is_free(link))
            else {
                continue;
            };
            let parties = by_link.entry(link).or_default();
            let party = match parties.iter().position(|party| party.errand.as_ref() == Some(errand)) {
                Some(known) => &mut parties[known],
                None => parties.push_mut(Party {
                    request: Request { is_errand: true, ..Request::default() },
                    members: Vec::new(),
                    forces: errand.forces,
                    reason: errand.reason,
                    errand: Some(errand.clone()),
                }),
            };
            party.request.shards.push(shard);
            party.members.push(Member { outputs: outputs.as_ref().unwrap_or(&running.outputs).clone(), pull: 0.0 });
        }
        by_link.into_iter().for_each(|(link, parties)| self.offer(link, parties));
    }

    /// Shards on an errand have come. They go on, or stay, or try the nearest other node.
    pub(super) fn carry_on(&mut self, network: &Network, cargo: &[Cargo], errand: &Errand) {
        let (mut errand, shards): (_, Vec<_>) = (errand.clone(), cargo.iter().map(|cargo| cargo.shard).collect());
        if errand.to as NodeId == self.id {
            let added = owners(network, shards.iter().copied());
            if errand.reason() == Reason::Ordered || !self.is_unfit_for(network, &shards, !added.is_empty()) {
                return;
            }
            errand.tried.push(self.id as u32);
            let Some(to) = self.nearest_for(network, &shards, &errand.tried) else {
                // There is no room anywhere. Looking again means carrying the state around once more.
                let rests_until = self.beats.saturating_add(network.terms.payback as u64);
                self.news.extend((!self.is_closed).then_some(News::Overfull));
                return shards.iter().for_each(|shard| {
                    _ = self.shards.entry(*shard).and_modify(|running| running.rests_until = rests_until)
                });
            };
            errand.to = to;
        }
        for cargo in cargo {
            let outputs: Vec<_> = cargo.outputs.iter().map(|position| position.stream).collect();
            if let Some(running) =
                self.shards.get_mut(&cargo.shard).filter(|running| !running.is_leaving && running.errand.is_none())
            {
                running.errand = Some((errand.clone(), Some(outputs).filter(|outputs| *outputs != running.outputs)));
            }
        }
    }

    /// Whether shards that are here must not stay.
    fn is_unfit_for(&self, network: &Network, shards: &[ShardId], take_room: bool) -> bool {
        let site = &network.tree.sites[self.id];
        let is_overfull = site.capacity.is_some_and(|capacity| self.hosting(network).len() > capacity)
            || site.memory.is_some_and(|memory| self.bytes(network, |_| true) > memory);
        self.is_closed
            || take_room && is_overfull
            || shards.iter().any(|&shard| !network.suits(self.id, network.graph.unit_of(shard)))
    }

    fn nearest_for(&self, network: &Network, shards: &[ShardId], tried: &[u32]) -> Option<u32> {
        let mut reached = VecDeque::from([(self.id, self.id)]);
        while let Some((node, came_from)) = reached.pop_front() {
            if !tried.contains(&(node as u32))
                && shards.iter().all(|&shard| network.suits(node, network.graph.unit_of(shard)))
            {
                return Some(node as u32);
            }
            reached.extend(
                network.tree.neighbours(node).iter().filter(|next| **next != came_from).map(|&next| (next, node)),
            );
        }
        None
    }

    /// A rule does not run on a node without its labels. If the next node on its way is silent, it goes to another.
    pub(super) fn turn_back(&mut self, network: &Network) {
        let is_silent = |to: NodeId| network.tree.link_towards(self.id, to).is_some_and(|link| !self.is_heard(link));
        let is_stranded = |&(&shard, running): &(&ShardId, &Running)| {
            running.errand.as_ref().is_some_and(|(errand, _)| is_silent(errand.to as NodeId))
                && !running.is_leaving
                && !network.has_labels(self.id, network.graph.unit_of(shard))
                && goal(network, &self.holds, shard).is_none()
        };
        let out_of_reach =
            || Vec::from_iter((0..network.tree.sites.len()).filter(|&to| is_silent(to)).map(|to| to as u32));
        let stranded = self.shards.iter().filter(is_stranded);
        for (shard, to) in Vec::from_iter(
            stranded.filter_map(|(&shard, _)| Some((shard, self.nearest_for(network, &[shard], &out_of_reach())?))),
        ) {
            let errand = self.shards.get_mut(&shard).and_then(|running| running.errand.as_mut());
            errand.into_iter().for_each(|(errand, _)| errand.to = to);
        }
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
        // A rule that fits on no node goes shard by shard, its parts first, for as long as this one is too full.
        let most = network.tree.sites.iter().map(|site| site.memory.unwrap_or(usize::MAX)).max().unwrap_or(usize::MAX);
        let in_pieces = |(unit, shards): (UnitId, Vec<ShardId>)| match self.bytes(network, |owner| owner == unit) > most
        {
            true => Vec::from_iter(shards.into_iter().map(|shard| (unit, vec![shard]))),
            false => vec![(unit, shards)],
        };
        for (unit, shards) in Vec::from_iter(units.into_iter().rev().flat_map(in_pieces)) {
            if self.is_unfit_for(network, &shards, network.graph.units[unit].has_state())
                && let Some(to) = self.nearest_for(network, &shards, &[self.id as u32])
            {
                let errand = Errand {
                    to,
                    reason: Reason::Evicted.into(),
                    forces: Forces::default(),
                    tried: vec![self.id as u32],
                    is_under_way: false,
                };
                self.send_on_errand(network, &shards, None, &errand);
            }
        }
    }
}
