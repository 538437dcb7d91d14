//! A `Machine`: what it `Kept`, its setup, and the `Runtime` of a process or the `Member` of a network.

use std::collections::BTreeMap;

use cep_core::exec::KeyedEvents;
use cep_core::format1::{Reader, input, runtime};
use cep_core::order::SourceBuffer;
use cep_core::place::Place;
use cep_core::snapshot::{self, RecordCounts};
use cep_lang::Nanos;
use cep_lang::plan::Plan;

use super::frame::{change, echo, gap, wave};
use super::node::{StateReader, node};
use super::{cuts, orders, revision};
use crate::deployment::{Deployment, Loader, Refusal};
use crate::format::checkpoint::{
    Agreement, Checkpoint, DurableState, MoveRecord, Peer, Reject, RuleTotals, Source, State,
};
use crate::format::frame::Gap;
use crate::graph::{Network, Tap, Work};
use crate::node::Node;
use crate::stream::{Body, Item};

/// It fails if the rules no longer compile.
pub fn checkpoint(loader: &dyn Loader, bytes: &[u8]) -> Result<Option<Vec<u8>>, Refusal> {
    let from = &mut Reader(bytes);
    let Some((mut stored, gaps)) = kept(from) else { return Ok(None) };
    let deployment =
        stored.revision.clone().map(|revision| Deployment::restore(loader, revision, &stored.cuts)).transpose()?;
    let read = match (from.variant(), deployment.map(|deployment| deployment.network)) {
        (Some(0), _) => Some(()),
        (Some(1), Some(network)) => {
            from.get().and_then(|bytes| process(&network, &mut Reader(bytes), gaps, &mut stored))
        }
        (Some(2), Some(network)) => member(&network, from, &mut stored),
        _ => None,
    };
    Ok(read.map(|()| crate::format::encode(&stored)))
}

/// All before the engine.
fn kept(from: &mut Reader) -> Option<(Checkpoint, Vec<Gap>)> {
    let (name, now, read) = from.get()?;
    let (change, sources) = (change(from)?, by_name(from, source)?);
    let rules = by_name(from, |from| {
        Some(RuleTotals { began: from.get()?, matches: from.get()?, dropped: from.get()?, ..Default::default() })
    })?;
    let peers = by_name(from, |from| {
        let (epoch, queue, frames_received, frames_sent, urgent_frames, bytes_received, bytes_sent, has_left) =
            from.get()?;
        Some(Peer {
            epoch,
            queue,
            frames_received,
            frames_sent,
            urgent_frames,
            bytes_received,
            bytes_sent,
            has_left,
            ..Default::default()
        })
    })?;
    let (commands, gaps, matches) = (orders(from)?, from.list(gap)?, from.get()?);
    let moves = from.list(|from| {
        let (time, units, from, to, operations, reason, state_bytes) = from.get()?;
        Some(MoveRecord { time, units, from, to, operations, reason, state_bytes })
    })?;
    let ((moves_made, central_bytes), agreement) = (from.get()?, Agreement::default());
    let state = DurableState {
        name,
        now,
        read,
        change,
        rules,
        peers,
        commands,
        matches,
        moves,
        moves_made,
        central_bytes,
        agreement,
        ..Default::default()
    };
    let (revision, cuts) = from.option(|from| Some((revision(from)?, cuts(from)?)))?.unzip();
    Some((Checkpoint { state, revision, cuts: cuts.unwrap_or_default(), sources, node: None }, gaps))
}

fn by_name<T>(from: &mut Reader, value: impl Fn(&mut Reader) -> Option<T>) -> Option<BTreeMap<String, T>> {
    Some(from.list(|from| Some((from.get()?, value(from)?)))?.into_iter().collect())
}

fn source(from: &mut Reader) -> Option<Source> {
    let (read, ignored, rejected, late, bad_values, _duplicate, _problems): (_, _, _, _, _, bool, Vec<&str>) =
        from.get()?;
    let reject = |from: &mut Reader| {
        let (source, arrived, kind, reason, record) = from.get()?;
        Some(Reject { source, arrived, kind, reason, record })
    };
    Some(Source {
        totals: RecordCounts { read, ignored, rejected, bad_values, late, ..Default::default() },
        position: from.get()?,
        rejects: from.list(reject)?,
        previous: from.get()?,
        latest: from.get()?,
        keys: from.get::<Vec<u128>>()?.into_iter().flat_map(u128::to_le_bytes).collect(),
        buffer: snapshot::Source::default(),
        ..Default::default()
    })
}

/// The hits that waited in its reorder buffer now wait at their rules.
fn process(network: &Network, from: &mut Reader, gaps: Vec<Gap>, stored: &mut Checkpoint) -> Option<()> {
    let (graph, mut states) = (&network.graph, StateReader::new(&network.graph));
    let (buffers, mut engine) = runtime(&graph.program.plan, from)?;
    let beginnings: Vec<Option<Place>> = from.get()?;
    for (source, buffer) in network.sources.iter().zip(buffers) {
        stored.sources.entry(source.name.clone()).or_default().buffer = buffer;
    }
    for shard in 0..graph.shards.len() as u32 {
        let Work::Rule { rule, .. } = graph.unit_of(shard).work else { continue };
        let mut section = std::mem::take(engine.rules.get_mut(rule)?);
        let counts = std::mem::take(&mut section.counts);
        stored.state.rules.entry(section.name.clone()).or_default().dropped += counts.dropped + counts.overflows;
        let mut pending = KeyedEvents::pending(&graph.program, rule, &mut section)?;
        pending.sort_by(|one, other| one.0.cmp(&other.0));
        let items = pending.into_iter().map(|(place, keyed)| Item { place, id: None, body: Body::Keyed(keyed) });
        let inbox = states.waiting(Tap::default(), items.collect());
        let beginning = beginnings.get(rule).into_iter().flatten().flat_map(snapshot::encode).collect();
        states.shards.push(State {
            shard,
            time: engine.now,
            beginning,
            section: Some(section),
            delivered: 0,
            inbox,
            has_carried_over: true,
            ..Default::default()
        });
    }
    let commit = crate::format::frame::Commit { placement: vec![0; graph.shards.len()], ..Default::default() };
    let mut fresh = Node::new(network, 0, &commit, 0, None);
    for (number, source) in network.sources.iter().enumerate() {
        let buffer = SourceBuffer::restore(&graph.program.plan, number, &stored.sources.get(&source.name)?.buffer);
        fresh.enter(network, number, Vec::new(), buffer.watermark(), false);
    }
    let fresh = fresh.save(network);
    stored.node = Some(crate::format::checkpoint::Node { states: states.finish(), gaps, ..fresh });
    Some(())
}

fn member(network: &Network, from: &mut Reader, stored: &mut Checkpoint) -> Option<()> {
    let _id: usize = from.get()?;
    stored.node = Some(node(&network.graph, from)?);
    for (source, buffer) in
        from.list(|from| Some((from.get::<usize>()?, sequencer(&network.graph.program.plan, from)?)))?
    {
        stored.sources.entry(network.sources.get(source)?.name.clone()).or_default().buffer = buffer;
    }
    let (proposal, barrier) = (from.option(revision)?, wave(from)?);
    let (began, awaited): (Nanos, _) = from.get()?;
    let gathered = echo(&network.graph, from)?;
    let (activity, gone) = (from.get()?, from.get()?);
    stored.state.agreement =
        Agreement { proposal, barrier, began, awaited, gathered, activity, gone, ..Agreement::default() };
    Some(())
}

fn sequencer(plan: &Plan, from: &mut Reader) -> Option<snapshot::Source> {
    let (_source, wanted): (usize, Vec<(usize, Vec<usize>)>) = from.get()?;
    let (mut buffer, waiting) = from.list(input)?.pop()?;
    for (at, (event_type, fields)) in wanted.iter().enumerate() {
        let rows = waiting.iter().filter(|hit| hit.rule == at).map(|hit| (&hit.place, None, &hit.values[..]));
        buffer.waiting.push(snapshot::Events::of(plan.types.get(*event_type)?, fields, rows));
    }
    Some(buffer)
}
