//! Moving shards across one link, in three messages.
//!
//! 1. *Offer.* The shards go on running.
//! 2. *Reply.* From now on the receiver keeps for them whatever it has of their inputs. All that it
//!    passed on earlier reaches the sender before the reply does.
//! 3. *Transfer.* The sender lets go of the shards, and says how far each of their streams had come.
//!    The receiver gives them what it kept beyond that.
//!
//! So no row is missed or taken twice, and the streams that the shards make go on where they stopped.
//! In a swap, the reply is also an offer, and the transfer its reply.

use std::collections::{BTreeMap, BTreeSet};

use cep_core::exec::repair::Retention;
use cep_core::place::{Place, Position, RowKind};
use cep_core::snapshot;
use cep_lang::Nanos;
use prost::Message as _;

use super::pace::Pace;
use super::routes::Route;
use super::shard::{Running, State};
use super::stored::StateWriter;
use super::{Link, Move, News, Node};
use crate::format::checkpoint::{Member, Party};
use crate::format::frame::{Cargo, Errand, Message, Offer, Reply, Request, Transfer, Transfers};
use crate::graph::{Graph, ShardId, StreamId, Work};
use crate::stream::Chunk;
use crate::{Network, NodeId, Operations};

/// Shards that have been accepted.
#[derive(Default)]
pub struct Expected {
    pub requests: Vec<Request>,
    /// What has come for them since, each after so many corrections on its stream.
    pub kept: Vec<(StreamId, u64, Chunk)>,
}

impl Node {
    pub(super) fn is_heard(&self, link: usize) -> bool {
        self.beats <= self.links[link].heard + 3
    }

    /// Whether a hand-over can begin on a link.
    pub(super) fn is_free(&self, link: usize) -> bool {
        let Link { offered, expected, interpreter, .. } = &self.links[link];
        !self.is_frozen && interpreter.is_none() && offered.is_empty() && expected.is_none() && self.is_heard(link)
    }

    pub(super) fn offer(&mut self, link: usize, parties: Vec<Party>) {
        if !parties.is_empty() {
            self.links[link]
                .send(Message::Offer(Offer { requests: parties.iter().map(|party| party.request.clone()).collect() }));
            self.hold(link, parties);
        }
    }

    fn hold(&mut self, link: usize, parties: Vec<Party>) {
        self.mark(&parties, true);
        self.links[link].offered = parties;
    }

    pub(super) fn release(&mut self, link: usize) -> Vec<Party> {
        let parties = std::mem::take(&mut self.links[link].offered);
        self.mark(&parties, false);
        parties
    }

    fn mark(&mut self, parties: &[Party], is_leaving: bool) {
        for shard in parties.iter().flat_map(|party| &party.request.shards) {
            self.shards.entry(*shard).and_modify(|running| running.is_leaving = is_leaving);
        }
    }

    pub(super) fn consider(&mut self, network: &Network, link: usize, requests: &[Request]) {
        // Of two offers that cross, the parent's counts.
        if !self.links[link].offered.is_empty() && network.tree.lower_of(self.id, self.links[link].peer) != self.id {
            return;
        }
        self.release(link);
        let (mut accepted, mut in_return) = (Vec::new(), None);
        for request in requests {
            let mut is_taken = request.is_errand || self.admits(network, request);
            if !is_taken && in_return.is_none() {
                in_return = self.swap_for(network, link, request);
                is_taken = in_return.is_some();
            }
            if is_taken {
                self.expect(network, link, request);
            }
            accepted.push(is_taken);
        }
        self.links[link]
            .send(Message::Reply(Reply { accepted, in_return: in_return.as_ref().map(|party| party.request.clone()) }));
        self.hold(link, in_return.into_iter().collect());
    }

    fn expect(&mut self, network: &Network, link: usize, request: &Request) {
        self.shift_work(request.cpu);
        let expected = self.links[link].expected.get_or_insert_default();
        expected.requests.push(request.clone());
        for stream in request.shards.iter().flat_map(|&shard| network.graph.inputs(shard)) {
            // A stream that does not pass here has its maker on the other side.
            let route = self.routes.entry(stream).or_insert_with(|| Route::new(Some(link), self.uptime));
            if !route.kept_for.contains(&link) {
                route.kept_for.push(link);
            }
        }
    }

    pub(super) fn hand_over(&mut self, network: &Network, link: usize, accepted: &[bool], in_return: Option<&Request>) {
        in_return.into_iter().for_each(|request| self.expect(network, link, request));
        let (going, refused): (Vec<_>, Vec<_>) =
            self.release(link).into_iter().zip(accepted).partition(|(_, is_taken)| **is_taken);
        self.transfer(network, link, going.into_iter().map(|(party, _)| party).collect());
        refused.into_iter().for_each(|(party, _)| self.refused(network, link, party));
    }

    fn transfer(&mut self, network: &Network, link: usize, parties: Vec<Party>) {
        if parties.is_empty() {
            return;
        }
        let mut states = StateWriter::new(true);
        let transfers: Vec<_> = parties.into_iter().map(|party| self.pack(network, link, party, &mut states)).collect();
        let inputs: BTreeSet<_> = transfers
            .iter()
            .flat_map(|transfer| &transfer.cargo)
            .flat_map(|cargo| network.graph.inputs(cargo.shard))
            .collect();
        self.links[link].send(Message::Transfer(Transfers { all: transfers, states: states.finish(&network.graph) }));
        self.recount(network);
        inputs.into_iter().for_each(|stream| self.prune(stream));
        self.tell_hosting(network, link..link + 1);
    }

    fn pack(&mut self, network: &Network, link: usize, party: Party, states: &mut StateWriter) -> Transfer {
        let (graph, mut cargo) = (&network.graph, Vec::new());
        self.shift_work(-party.request.cpu);
        for (&shard, Member { outputs, pull }) in party.request.shards.iter().zip(&party.members) {
            let Some(running) = self.shards.get_mut(&shard) else { continue };
            running.outputs.retain(|stream| !outputs.contains(stream));
            running.errand = None;
            states.add(shard, &running.state);
            let stays = !running.outputs.is_empty();
            if !stays {
                self.shards.remove(&shard);
            }
            let input = |stream| {
                let route = self.routes.entry(stream).or_insert_with(|| Route::new(Some(link), self.uptime));
                route.readers.retain(|reader| stays || *reader != shard);
                route.send_to(link);
                route.position(stream)
            };
            let inputs = graph.inputs(shard).map(input).collect();
            cargo.push(Cargo { shard, stays, inputs, outputs: Vec::new(), pull: *pull });
        }
        // Only now is it known which of the party's own streams have readers left here.
        for (cargo, Member { outputs, .. }) in cargo.iter_mut().zip(&party.members) {
            for (stream, mut route) in
                outputs.iter().filter_map(|stream| self.routes.swap_remove_entry(stream)).collect::<Vec<_>>()
            {
                route.from = Some(link);
                route.to.retain(|to| *to != link);
                cargo.outputs.push(route.position(stream));
                if route.is_wanted() {
                    self.routes.insert(stream, route);
                }
            }
        }
        let (replicate, decompose) = match &party.errand {
            Some(errand) if errand.is_under_way => (false, false),
            _ => self.kin_here(graph, &party.request.shards),
        };
        let operations = Operations { replicate, decompose, recombine: false };
        let errand = party.errand.map(|errand| Errand { is_under_way: true, ..errand });
        Transfer { cargo, operations, forces: party.forces, reason: party.reason, errand }
    }

    /// Whether shards run here that are of the same units as these, and that are other parts of the same rules.
    fn kin_here(&self, graph: &Graph, shards: &[ShardId]) -> (bool, bool) {
        let units: BTreeSet<_> = shards.iter().map(|&shard| graph.shard(shard).unit).collect();
        let is_part = |shard: &ShardId| !matches!(graph.unit_of(*shard).work, Work::Rule { .. });
        let readers = shards
            .iter()
            .filter(|shard| is_part(shard))
            .flat_map(|&shard| &graph.stream(graph.shard(shard).outputs[0]).readers);
        let mut joined = shards.iter().flat_map(|&shard| graph.feeders(shard)).filter(is_part).chain(readers.copied());
        (
            units.iter().any(|&unit| self.shards_of(graph, unit).next().is_some()),
            joined.any(|shard| self.shards.contains_key(&shard) && !shards.contains(&shard)),
        )
    }

    pub(super) fn take_over(
        &mut self,
        network: &Network,
        link: usize,
        Transfers { all: transfers, states }: &Transfers,
    ) {
        let Some(Expected { kept, .. }) = self.links[link].expected.take() else { return };
        let sizes: BTreeMap<_, _> = states.shards.iter().map(|state| (state.shard, state.encoded_len())).collect();
        // The rows that wait are shared, so each move has its part of them.
        let rows = (states.encoded_len() - sizes.values().sum::<usize>()) / transfers.len().max(1);
        for transfer @ Transfer { cargo, operations, forces, errand, .. } in transfers {
            let shards: Vec<_> = cargo.iter().map(|cargo| cargo.shard).collect();
            let (replicas, parts) = self.kin_here(&network.graph, &shards);
            self.news.push(News::Moved(Move {
                from: self.links[link].peer,
                to: self.id,
                shards: cargo.iter().map(|cargo| (cargo.shard, cargo.pull)).collect(),
                copied: cargo.iter().filter(|cargo| cargo.stays).map(|cargo| cargo.shard).collect(),
                bytes: rows + shards.iter().filter_map(|shard| sizes.get(shard)).sum::<usize>(),
                operations: Operations {
                    recombine: (replicas || parts)
                        && errand.as_ref().is_none_or(|errand| errand.to as NodeId == self.id),
                    ..*operations
                },
                forces: *forces,
                reason: transfer.reason(),
            }));
        }
        // What has come may want to go on.
        self.links.iter_mut().for_each(|link| link.calm = 0);
        // All streams are wired up before any shard runs, since those of one hand-over may feed each other.
        let (mut states, all) =
            (self.restore_states(network, states).0, || transfers.iter().flat_map(|transfer| &transfer.cargo));
        let mut arrived = BTreeMap::new();
        for cargo in all() {
            let state =
                states.remove(&cargo.shard).unwrap_or_else(|| State::new(&network.graph, cargo.shard, Retention::NONE));
            arrived.insert(cargo.shard, self.unpack(link, cargo, state));
        }
        // Each stream had come equally far for all of them.
        let had: BTreeMap<_, _> = all().flat_map(|cargo| &cargo.inputs).map(|it| (it.stream, it)).collect();
        let mut for_filters = Vec::new();
        for (stream, corrections, mut chunk) in kept {
            let Some(had) = had.get(&stream) else { continue };
            if chunk.kind() == RowKind::InOrder {
                let last: Option<Place> = snapshot::decode(&had.last);
                chunk.split_off(|place| Some(place) <= last.as_ref());
            } else {
                chunk = chunk.select(
                    chunk.rows().iter().skip(had.corrections.saturating_sub(corrections) as usize).copied().collect(),
                );
            }
            if !network.graph.stream(stream).filters.is_empty() {
                for_filters.extend(chunk.first().is_some().then_some((stream, chunk)));
                continue;
            }
            let is_for = |reader: &&ShardId| self.takes(**reader, stream, chunk.kind());
            for reader in network.graph.stream(stream).readers.iter().filter(is_for) {
                let input = (*reader, stream);
                arrived.get_mut(reader).map(|it| it.receive(network, input, &chunk, self.owed.contains_key(&input)));
            }
        }
        let (twins, new): (Vec<_>, Vec<_>) =
            arrived.into_iter().partition(|(shard, _)| self.shards.contains_key(shard));
        let have_come: BTreeSet<_> = new.iter().map(|(shard, _)| *shard).collect();
        self.ready.extend(&have_come);
        self.shards.extend(new);
        self.recount(network);
        self.join_twins(network, twins);
        for_filters
            .iter()
            .for_each(|(stream, chunk)| self.filter(network, *stream, chunk, |shard| have_come.contains(&shard)));
        self.run_ready(network);
        for transfer in transfers {
            transfer.errand.iter().for_each(|errand| self.carry_on(network, &transfer.cargo, errand));
        }
        let in_return = self.release(link);
        self.transfer(network, link, in_return);
        self.tell_hosting(network, link..link + 1);
        self.run_errands(network);
    }

    fn unpack(&mut self, link: usize, cargo: &Cargo, state: State) -> Running {
        for position in &cargo.inputs {
            let route = self.routes.entry(position.stream).or_insert_with(|| Route::new(Some(link), self.uptime));
            route.catch_up(position);
            route.kept_for.retain(|kept_for| *kept_for != link);
            if !route.readers.contains(&cargo.shard) {
                route.readers.push(cargo.shard);
            }
        }
        for position in &cargo.outputs {
            let route = self.routes.entry(position.stream).or_insert_with(|| Route::new(None, self.uptime));
            route.from = None;
            route.catch_up(position);
            if position.is_read {
                route.send_to(link);
            }
        }
        Running::new(state, cargo.outputs.iter().map(|position| position.stream).collect())
    }

    /// Two copies of a shard have had the same rows. Once both have got as far, one can do the work of both.
    fn join_twins(&mut self, network: &Network, twins: Vec<(ShardId, Running)>) {
        // Readers come first here, so that no twin is fed while it stands apart.
        for (shard, mut twin) in twins.into_iter().rev() {
            // Neither may put off a repair, and each goes at least as far as the other.
            let position = |state: &State| state.keyed().map_or(Position::START, |keyed| keyed.position.clone());
            let mut at_least = position(&twin.state);
            let own = self.shards.get(&shard).map_or(Position::START, |running| position(&running.state));
            at_least.advance(own.time.max(Nanos::MIN + 1), own.last.as_ref());
            let pace = Pace { at_least, ..self.pace(network, shard, &twin, true) };
            let (made, _) = twin.state.run(&network.graph, shard, &pace, &mut self.news);
            self.put_out(network, shard, &twin.outputs, made, pace.sure);
            self.run(network, shard, true, pace.at_least);
            self.shards.entry(shard).and_modify(|running| {
                running.outputs.extend(twin.outputs);
                running.outputs.sort_unstable();
            });
        }
    }
}
