//! What is rebuilt, and what is told again, after some nodes were replaced.
//!
//! The shards that no node holds are gone, and so are the rows that were on their way through those nodes. A stream is
//! the same whoever computes it, so its maker tells it again from the history, and each reader skips what it has had.

use std::collections::{BTreeMap, BTreeSet};

use cep_lang::{Nanos, Value};

use super::{Network, Origin, ShardId, StreamId, Timing, Work};
use crate::NodeId;
use crate::format::frame::{BarrierAck, Mark, Mending, Priming, Progress};

/// What a network at rest has said of itself.
struct Survey<'s> {
    network: &'s Network,
    ack: &'s BarrierAck,
    /// By shard, where its copies are, and the least watermark of their inputs.
    held: BTreeMap<ShardId, (Vec<NodeId>, Nanos)>,
    made: BTreeSet<StreamId>,
}

impl Survey<'_> {
    /// Whether the way between two nodes touches one that was replaced.
    fn are_apart(&self, one: NodeId, other: NodeId) -> bool {
        let side = |replaced: &u32, node| self.network.tree.link_towards(*replaced as NodeId, node);
        self.ack.replaced.keys().any(|it| side(it, one).is_none() || side(it, one) != side(it, other))
    }

    /// Whether a reader may lack some rows of a stream.
    fn is_broken(&self, stream: StreamId, reader: ShardId) -> bool {
        let (graph, Some((readers, _))) = (&self.network.graph, self.held.get(&reader)) else { return true };
        let is_apart = |&maker: &NodeId| readers.iter().any(|&reader| self.are_apart(maker, reader));
        match graph.stream(stream).origin {
            Origin::Source(source) => is_apart(&self.network.sources[source].node),
            Origin::Shard(maker) => {
                !self.made.contains(&stream)
                    || self.held.get(&maker).is_none_or(|(makers, _)| makers.iter().any(is_apart))
                    || !graph.unit_of(maker).has_state() && graph.inputs(maker).any(|it| self.is_broken(it, maker))
            }
        }
    }
}

impl Network {
    /// By stream, the time before which all its rows have been made, given how far the shards have come.
    pub(super) fn rested(&self, marks: &[Mark], going_on: &BTreeMap<ShardId, Nanos>, primed: &[Priming]) -> Vec<Nanos> {
        let (marks, graph) = (self.by_source(marks), &self.graph);
        let primed = BTreeMap::from_iter(primed.iter().map(|it| (it.shard, it.cut_over)));
        let of_stream = |mut stream: StreamId| loop {
            match graph.stream(stream).origin {
                Origin::Source(source) => return marks.get(&source).map(|mark| mark.watermark),
                Origin::Shard(maker) if graph.unit_of(maker).has_state() => {
                    return primed.get(&maker).or(going_on.get(&maker)).copied();
                }
                Origin::Shard(filter) => stream = graph.inputs(filter).next()?,
            }
        };
        (0..graph.streams.len() as StreamId).map(|stream| of_stream(stream).unwrap_or(Nanos::MIN)).collect()
    }

    /// Also gives the time from which sources must tell their events again, and in words what is lost.
    pub(crate) fn mending(&self, ack: &BarrierAck, now: Nanos) -> (Mending, Nanos, Vec<String>) {
        let (graph, mut held) = (&self.graph, BTreeMap::<_, (Vec<_>, _)>::new());
        for ((&shard, &node), &settled) in ack.shards.iter().zip(&ack.nodes).zip(&ack.settled) {
            let (nodes, least) = held.entry(shard).or_insert((Vec::new(), settled));
            nodes.push(node as NodeId);
            *least = settled.min(*least);
        }
        ack.priming.iter().for_each(|shard| _ = held.remove(shard));
        let survey = Survey { network: self, ack, held, made: ack.made.iter().copied().collect() };
        let mut mending = Mending { replaced: ack.replaced.clone(), ..Mending::default() };
        // For each shard that takes the past, the time from which it needs that, and the streams.
        let mut needs = BTreeMap::<ShardId, (Nanos, Vec<StreamId>)>::new();
        for shard in (0..graph.shards.len() as ShardId).rev() {
            let need_of =
                |stream: &StreamId, reader| needs.get(reader).filter(|it| it.1.contains(stream)).map(|it| it.0);
            let outputs = graph.shard(shard).outputs.iter();
            let asked = outputs.flat_map(|it| graph.stream(*it).readers.iter().filter_map(|by| need_of(it, by))).min();
            let (unit, mut inputs) = (graph.unit_of(shard), Vec::from_iter(graph.inputs(shard)));
            // A rule without state has no history either, and makes its matches again from that of the sources.
            let is_stateless = graph.is_stateless(shard);
            let need = match (&unit.work, survey.held.get(&shard).filter(|_| !is_stateless || asked.is_none())) {
                (Work::Filter { .. }, _) => asked,
                (_, Some((_, settled))) => {
                    mending.recalling.extend(asked.map(|_| shard));
                    inputs.retain(|&stream| survey.is_broken(stream, shard));
                    Some(*settled)
                }
                (&Work::Sink(sink), None) => {
                    let delivered = ack.delivered.get(&(self.sinks[sink].node as u32)).copied();
                    Some(*mending.rebuilt.entry(shard).or_insert(delivered.unwrap_or(Nanos::MIN)))
                }
                (&Work::Part { rule, .. } | &Work::Rule { rule, .. }, None) => {
                    mending.rebuilt.insert(shard, Nanos::MIN);
                    asked.map(|time| time.saturating_sub(graph.program.span(rule)))
                }
            };
            needs.extend(need.filter(|_| !inputs.is_empty()).map(|need| (shard, (need, inputs))));
        }
        mending.recalling.reverse();
        mending.taking = needs.keys().copied().collect();
        let lost = self.find_losses(ack, now, &needs, &mut mending);
        // A rule's state may rest on more than its span, as where each match ends the attempts before it.
        let is_any_rebuilt = mending.rebuilt.keys().any(|&shard| graph.unit_of(shard).has_state());
        let past_from = needs.values().map(|(need, _)| *need).min().filter(|_| !is_any_rebuilt);
        (mending, past_from.unwrap_or(Nanos::MIN), lost)
    }

    /// Has the rules withhold the matches that lost events could have changed.
    fn find_losses(
        &self,
        ack: &BarrierAck,
        now: Nanos,
        needs: &BTreeMap<ShardId, (Nanos, Vec<StreamId>)>,
        mending: &mut Mending,
    ) -> Vec<String> {
        let (graph, marks, mut lost) = (&self.graph, self.by_source(&ack.marks), BTreeSet::new());
        let progress = BTreeMap::from_iter(ack.progress.iter().map(|it| (it.shard, it)));
        let whole_from = |mut stream: StreamId| loop {
            match graph.stream(stream).origin {
                Origin::Source(source) => return marks.get(&source).map(|mark| mark.whole_from),
                Origin::Shard(maker) if mending.rebuilt.contains_key(&maker) => return None,
                Origin::Shard(maker) if let Some(Progress { time, horizon, .. }) = progress.get(&maker) => {
                    return Some(horizon.unwrap_or(time.saturating_add(1)));
                }
                Origin::Shard(filter) => stream = graph.inputs(filter).next()?,
            }
        };
        let mut unsure = Vec::new();
        for (&shard, (need, inputs)) in needs {
            let (unit, from) = (graph.unit_of(shard), inputs.iter().copied().filter_map(whole_from).max());
            if let Some(from) = from.filter(|from| from > need && !matches!(unit.work, Work::Filter { .. })) {
                let (name, time) = (&unit.name, Value::Time(from));
                lost.insert(format!("what `{name}` lacks from before {time}, where the history begins"));
                unsure.extend(graph.rules_served_by(shard).into_iter().map(|rule| (rule, from)));
            }
        }
        let is_replaced = |node: NodeId| ack.replaced.contains_key(&(node as u32));
        let known = ack.marks.iter().map(|mark| mark.watermark).chain(ack.settled.iter().copied());
        let latest = known.filter(|time| *time < Nanos::MAX).fold(Nanos::MIN, Nanos::max);
        for (number, source) in self.sources.iter().enumerate().filter(|(_, source)| is_replaced(source.node)) {
            lost.insert(format!("what the source `{}` had not sent on, unless it comes again", source.name));
            for (shard, _) in graph.rules_doubting(number) {
                let Timing { has_wall_clock, lateness, .. } = graph.shard(shard).timing;
                unsure.push((shard, if has_wall_clock { now } else { latest.saturating_add(lateness) }));
            }
        }
        for sink in self.sinks.iter().filter(|sink| is_replaced(sink.node)) {
            lost.insert(format!("what had long been waiting for the sink `{}`", sink.name));
        }
        if graph.shards.iter().any(|shard| shard.timing.reach > 0) {
            lost.insert("corrections to the matches from before the failure".into());
        }
        // One on which an event bears for ever would never be sure again.
        unsure.retain(|(shard, _)| graph.unit_of(*shard).rule().is_some_and(|it| graph.program.span(it) < Nanos::MAX));
        unsure.sort_unstable();
        mending.unsure = unsure.into_iter().filter(|(_, until)| *until > Nanos::MIN).collect();
        lost.into_iter().collect()
    }
}
