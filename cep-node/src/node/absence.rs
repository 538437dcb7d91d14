//! A node's share in changes that go on without a site. `graph::turnout` says who lacks what.

use std::collections::BTreeMap;

use cep_core::place::{Place, RowKind, Watermark};
use cep_lang::{Nanos, SECOND};

use super::shard::State;
use super::{Link, Node};
use crate::Network;
use crate::format::frame::{Absence, Commit, Crossing, Lack, Message};
use crate::graph::{Graph, ShardId, StreamId, Succession};
use crate::stream::translation::Translation;

/// Histories are held for so long after the last severed link, since the word of it may be late.
const LINGER: Nanos = 60 * SECOND;

pub type Lacks = BTreeMap<(ShardId, StreamId), Lack>;

pub fn by_input(lacks: &[Lack]) -> Lacks {
    lacks.iter().map(|lack| ((lack.shard, lack.stream), *lack)).collect()
}

/// For a link to a site that runs an earlier deployment.
pub struct Interpreter {
    pub inward: Translation,
    pub outward: Translation,
}

impl Link {
    pub(super) fn understand(&self, message: Message) -> Option<Message> {
        if let Some(interpreter) = &self.interpreter { interpreter.inward.message(message) } else { Some(message) }
    }

    pub(super) fn take_outbox(&mut self) -> Vec<Message> {
        let all = std::mem::take(&mut self.outbox);
        let Some(interpreter) = &self.interpreter else { return all };
        all.into_iter().filter_map(|message| interpreter.outward.message(message)).collect()
    }
}

impl Node {
    /// What it knows of the site below a link, which is silent.
    pub fn absence(&self, network: &Network, link: usize, generation: u64) -> Absence {
        let (mut crossing, mut watermarks, own) = (Crossing::default(), Vec::new(), &self.links[link]);
        for (&stream, route) in &self.routes {
            crossing.takes.extend(route.to.contains(&link).then_some(stream));
            if route.from == Some(link) && route.is_wanted() {
                crossing.sends.push(stream);
                watermarks.push(route.watermark);
            }
        }
        [&mut crossing.sends, &mut crossing.takes].into_iter().for_each(|all| all.sort_unstable());
        let owes_past = watermarks.contains(&Watermark::START) && !(self.primed.is_empty() && self.owed.is_empty());
        let least = watermarks.into_iter().filter(|it| *it > Watermark::BEGUN).min();
        Absence {
            node: network.peer(self.id, link).clone(),
            generation,
            holds: network.held_below(own.peer, &crossing),
            crossing,
            reached: least.map_or(self.ending.reached, |least| least.time),
            is_unsettled: own.expected.is_some() || owes_past,
        }
    }

    /// Has the link to a site speak in the terms of the deployment that this runs.
    pub fn interpret(&mut self, succession: &Succession, Absence { node, crossing, .. }: &Absence) {
        let (Succession { old, new, .. }, same) = (succession, succession.streams());
        let pair = |&stream: &StreamId| Some((stream, same[stream as usize]?));
        let interpreter = Interpreter {
            inward: Translation::new(old, new, crossing.sends.iter().filter_map(pair)),
            outward: Translation::new(new, old, crossing.takes.iter().filter_map(pair).map(|(was, is)| (is, was))),
        };
        let Some(link) = new.link_to(self.id, node).filter(|&it| !self.links[it].is_abandoned) else { return };
        self.links[link].interpreter = Some(interpreter);
    }

    /// A link that is not begun anew goes on with what its ends have told each other.
    pub(super) fn pass_on_links(&mut self, Succession { old, new, .. }: &Succession, next: &mut Node) {
        next.severed_at = self.severed_at;
        for link in 0..next.links.len() {
            let was = old.link_to(self.id, new.peer(next.id, link)).filter(|_| next.links[link].interpreter.is_some());
            let Some(Link { told, learnt, asked, peer_awaits, .. }) = was.map(|it| std::mem::take(&mut self.links[it]))
            else {
                continue;
            };
            next.links[link] = Link { told, learnt, asked, peer_awaits, ..std::mem::take(&mut next.links[link]) };
            // No past comes on it, so nothing waits for that.
            next.routes.values_mut().filter(|it| it.from == Some(link)).for_each(|it| it.advance(Watermark::BEGUN, 0));
            next.apply_watermarks(new, link);
        }
    }

    /// The place up to which the last version of a shard has had the rows of an input that it now lacks.
    pub(super) fn had_before(
        &self,
        succession: &Succession,
        (was, state): (ShardId, &State),
        lack: &Lack,
    ) -> Option<Place> {
        let origin =
            |graph: &Graph, stream| graph.through_filter(stream).last().map(|it| graph.cuts.streams[it as usize]);
        let (old, position) = (&succession.old.graph, &state.keyed()?.position);
        let of_input = |stream: StreamId| match self.lacking.contains_key(&(was, stream)) {
            true => state.had.get(&old.cuts.streams[stream as usize]).cloned(),
            false => self
                .routes
                .get(&stream)
                .and_then(|it| it.had().cloned().max(Some(Place::last_before(it.watermark.time)))),
        };
        let alike = old.inputs(was).filter(|&it| origin(old, it) == origin(&succession.new.graph, lack.stream));
        let had = alike.filter_map(of_input).max().unwrap_or(Place::last_before(lack.reached));
        Some(had.min(position.last.clone().unwrap_or(Place::last_before(position.time))))
    }

    /// For a new node that has taken over its state.
    pub fn expect_owed(&mut self, commit: &Commit) {
        commit
            .owed
            .iter()
            .for_each(|lack| _ = self.shards.entry(lack.shard).and_modify(|it| it.state.awaits_past = true));
        for (shard, until) in &commit.unsure {
            self.shards
                .get_mut(shard)
                .and_then(|it| it.state.keyed_mut())
                .into_iter()
                .for_each(|it| it.miss_input(*until));
        }
    }

    /// Whether a reader of a stream takes its rows of this kind.
    pub(super) fn takes(&self, reader: ShardId, stream: StreamId, kind: RowKind) -> bool {
        let input = (reader, stream);
        !self.lacking.contains_key(&input)
            && (kind != RowKind::Past || self.primed.contains(&reader) || self.owed.contains_key(&input))
    }

    /// All nodes learn that some link is severed. A change may then come that needs their histories from before that.
    pub(super) fn tell_severed(&mut self) {
        let is_severed = |link: &Link| link.interpreter.is_some() || !link.is_heard(self.beats) && !link.is_abandoned;
        let own = Vec::from_iter(self.links.iter().map(is_severed));
        let known = self.links.iter().zip(&own).filter(|(link, own)| **own || link.peer_severed).count();
        self.severed_at = if known > 0 { Some(self.now) } else { self.severed_at };
        for (link, own) in self.links.iter_mut().zip(own).filter(|_| !self.is_in_format_1) {
            let is_severed = known > usize::from(link.peer_severed && !own);
            if std::mem::replace(&mut link.told_severed, is_severed) != is_severed {
                link.send(Message::Severed(is_severed));
            }
        }
    }

    /// Whether nothing is to leave a history for its age.
    pub fn keeps_history(&self) -> bool {
        self.severed_at.is_some_and(|at| self.now.saturating_sub(at) < LINGER)
    }
}
