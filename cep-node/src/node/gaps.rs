//! Going on without a silent source, and saying so in the matches that it could have changed.

use cep_lang::Nanos;

use super::Node;
use crate::Network;
use crate::format::frame::{Gap, Message};
use crate::graph::{ShardId, Work};
use crate::stream::{Body, Item};
use cep_core::place::Watermark;

/// How many of a source's gaps are kept apart. Older ones are joined.
const KEPT: usize = 64;

impl Gap {
    /// Adds it to those that are known.
    fn add_to(self, gaps: &mut Vec<Gap>) {
        let own: Vec<_> = (0..gaps.len())
            .filter(|&at| (gaps[at].source, gaps[at].is_outage) == (self.source, self.is_outage))
            .collect();
        if let Some(last) = own.last().map(|&at| &mut gaps[at]).filter(|last| self.from <= last.until) {
            return *last = Gap { from: last.from.min(self.from), until: last.until.max(self.until), ..self };
        } else if own.len() >= KEPT {
            gaps[own[1]].from = gaps[own[0]].from;
            gaps.remove(own[0]);
        }
        gaps.push(self);
    }

    /// The sources that have a gap within the time of a match, in order.
    fn sources_within(gaps: &[Gap], start: Nanos, end: Nanos) -> Vec<usize> {
        let within = gaps.iter().filter(|gap| !gap.is_outage && gap.from <= end && start < gap.until);
        Vec::from_iter(within.map(|gap| gap.source as usize).collect::<std::collections::BTreeSet<_>>())
    }
}

impl Node {
    /// Notes a gap, and tells all neighbours but the one that it is from or about.
    pub fn learn_gap(&mut self, gap: Gap, link: Option<usize>) {
        gap.add_to(&mut self.gaps);
        self.flood(&Message::Gap(gap), link);
    }

    /// Stops waiting for the streams on a link that depend on no sources behind it but these, each until its time.
    pub fn go_on_without(&mut self, network: &Network, link: usize, excused: &[(usize, Nanos)]) {
        let is_behind =
            |source: &usize| network.tree.link_towards(self.id, network.sources[*source].node) == Some(link);
        let until = |source: usize| excused.iter().find(|(known, _)| *known == source).map(|(_, until)| *until);
        let mut gaps = Vec::new();
        for (&stream, route) in self.routes.iter_mut().filter(|(_, route)| route.from == Some(link)) {
            let behind: Vec<_> = network.graph.sources_of([stream]).into_iter().filter(is_behind).collect();
            if let Some(until) =
                behind.iter().map(|&source| until(source)).min().flatten().filter(|until| *until > route.watermark.time)
            {
                behind.into_iter().for_each(|source| {
                    Gap { source: source as u32, from: route.watermark.time, until, is_outage: false }.add_to(&mut gaps)
                });
                route.advance(Watermark::at(until), self.uptime);
            }
        }
        gaps.into_iter().for_each(|gap| self.learn_gap(gap, Some(link)));
    }

    /// From when late rows are repaired, given how far back that goes as a rule. A source that was not waited for may
    /// send all that it has missed, for as long again after it is back.
    pub(super) fn repair_floor(&self, usual: Nanos) -> Nanos {
        self.gaps.iter().filter(|gap| !gap.is_outage && gap.until >= usual).map(|gap| gap.from).fold(usual, Nanos::min)
    }

    /// The times in which a source of a shard was out that has events without times.
    pub(super) fn outages(&self, network: &Network, shard: ShardId) -> Vec<(Nanos, Nanos)> {
        let Work::Rule { rule, .. } = network.graph.unit_of(shard).work else { return Vec::new() };
        let needed = std::cell::LazyCell::new(|| network.graph.sources_of(network.graph.inputs(shard)));
        let program = &network.graph.program;
        let is_exposed = std::cell::LazyCell::new(|| program.rests_on_silence(rule) && program.takes_undated(rule));
        let outages = self.gaps.iter().filter(|gap| gap.is_outage && *is_exposed);
        outages.filter(|gap| needed.contains(&(gap.source as usize))).map(|gap| (gap.from, gap.until)).collect()
    }

    pub(super) fn note_gaps(&self, network: &Network, shard: ShardId, made: Vec<Item>) -> Vec<Item> {
        if self.gaps.is_empty() {
            return made;
        }
        let needed = std::cell::LazyCell::new(|| network.graph.sources_of(network.graph.inputs(shard)));
        let note = |item: Item| {
            let Body::Match { start, .. } = item.body else { return item };
            let mut missed = Gap::sources_within(&self.gaps, start, item.place.time);
            missed.retain(|source| needed.contains(source));
            Item { body: item.body.without(missed), ..item }
        };
        made.into_iter().map(note).collect()
    }
}
