//! A frame: a list of `Word`s, some of which hold a node's `Message`s.

use cep_core::format1::{Reader, passages};
use cep_core::place::{Place, RowKind, Watermark};
use cep_core::snapshot;
use cep_lang::Nanos;

use super::node::StateReader;
use super::{VERSION, cuts, given_order, orders, revision};
use crate::deployment::{Deployment, Loader};
use crate::format::checkpoint::States;
use crate::format::frame::{
    Barrier, BarrierAck, Cargo, Change, Commit, Errand, Forces, Gap, Lead, Mark, Message, Meter, Names, Numbers, Offer,
    Operations, PeerMessage, Periods, Position, Progress, Reply, Request, Scout, Transfer, Transfers, Watermarks,
};
use crate::graph::{Graph, ShardId, StreamId};
use crate::stream::{Body, Item, wire};

/// The rest of a frame.
pub struct Words<'w> {
    /// Absent if it cannot be read.
    from: Option<Reader<'w>>,
    left: usize,
}

impl<'w> Words<'w> {
    pub fn of(frame: &'w [u8]) -> Words<'w> {
        let mut from = frame.strip_prefix(&[VERSION]).map(Reader);
        let left = from.as_mut().and_then(Reader::get);
        Words { from: left.and(from), left: left.unwrap_or(1) }
    }

    /// The messages of the next word, if there is one, under the deployment in force.
    pub fn next(&mut self, loader: &dyn Loader, deployment: Option<&Deployment>) -> Option<Option<Vec<PeerMessage>>> {
        self.left = self.left.checked_sub(1)?;
        let graph = deployment.map(|deployment| &deployment.network.graph);
        let messages = self.from.as_mut().and_then(|from| word(loader, graph, from));
        self.left *= usize::from(messages.is_some());
        Some(messages)
    }
}

fn word(loader: &dyn Loader, graph: Option<&Graph>, from: &mut Reader) -> Option<Vec<PeerMessage>> {
    let message = match from.variant()? {
        0 => {
            let generation = from.get()?;
            return from.list(|from| Some(PeerMessage { generation, message: Some(message(graph?, from)?) }));
        }
        1 => Message::Command(given_order(from)?),
        2 => Message::Propose(revision(from)?.into()),
        3 => Message::Retire(Names { all: from.get()? }),
        4 => Message::Barrier(wave(from)?),
        5 => Message::BarrierAck(BarrierAck { number: from.get()?, ..echo(graph?, from)? }.into()),
        _ => Message::Commit(commit(loader, graph, from)?.into()),
    };
    Some(vec![PeerMessage { generation: 0, message: Some(message) }])
}

pub fn message(graph: &Graph, from: &mut Reader) -> Option<Message> {
    Some(match from.variant()? {
        0 => {
            let mut bytes = Vec::new();
            wire::append_item(RowKind::InOrder, &from.get::<Vec<StreamId>>()?, &item(from)?, &mut bytes);
            Message::Items(bytes)
        }
        1 => {
            let (reached, step, listed): (i64, i64, Vec<(StreamId, Option<i64>)>) = from.get()?;
            let others =
                listed.iter().filter_map(|&(stream, advance)| Some([stream.into(), advance?])).flatten().collect();
            let gone = listed.iter().filter(|(_, advance)| advance.is_none()).map(|(stream, _)| *stream).collect();
            Message::Watermarks(Watermarks {
                reached,
                lead: step.wrapping_sub(reached),
                others,
                gone,
                leaders: Vec::new(),
            })
        }
        2 => Message::Unsubscribe(from.get()?),
        3 => Message::Hosting(Numbers { all: from.get()? }),
        7 => Message::Offer(Offer { requests: from.list(request)? }),
        8 => Message::Reply(Reply { accepted: from.get()?, in_return: from.option(request)? }),
        9 => {
            let mut states = StateReader::new(graph);
            let all = from.list(|from| transfer(graph, &mut states, from))?;
            Message::Transfer(Transfers { all, states: states.finish() })
        }
        10 => {
            let lead = |from: &mut Reader| {
                let (stream, least_rate, most_rate, has_end_behind) = from.get()?;
                Some(Lead { stream, least_rate, most_rate, has_end_behind })
            };
            let (origin, request, forces) = (from.get()?, request(from)?, forces(from)?);
            Message::Scout(Scout { origin, request, forces, leads: from.list(lead)?, found: from.get()? }.into())
        }
        13 => Message::Gap(gap(from)?),
        // The others were the simulator's.
        _ => return None,
    })
}

pub fn item(from: &mut Reader) -> Option<Item> {
    let (place, id): (Place, _) = from.get()?;
    let body = match Reader(from.0).variant()? {
        2 => Body::Passed(from.variant().and_then(|_| passages(place.time, from))?),
        _ => from.get()?,
    };
    Some(Item { place, id, body })
}

fn transfer(graph: &Graph, states: &mut StateReader, from: &mut Reader) -> Option<Transfer> {
    let position = |stream, from: &mut Reader| {
        Some(Position {
            stream,
            last: place(from)?,
            watermark: Watermark::at(from.get()?).into(),
            meter: meter(from)?,
            is_read: false,
            corrections: 0,
            ..Default::default()
        })
    };
    let cargo = from.list(|from| {
        let (shard, state, stays) = from.get()?;
        states.read(shard, &mut Reader(state))?;
        let mut streams = graph.inputs(shard);
        let inputs = from.list(|from| position(streams.next()?, from))?;
        let outputs =
            from.list(|from| position(from.get()?, from).and_then(|it| Some(Position { is_read: from.get()?, ..it })))?;
        Some(Cargo { shard, stays, inputs, outputs, pull: from.get()? })
    })?;
    let operations = Operations { replicate: from.get()?, decompose: from.get()?, recombine: from.get()? };
    Some(Transfer {
        cargo,
        operations,
        forces: forces(from)?,
        reason: from.variant()? as i32,
        errand: from.option(errand)?,
    })
}

fn commit(loader: &dyn Loader, old: Option<&Graph>, from: &mut Reader) -> Option<Commit> {
    let (change, epoch, revision, cuts) = (change(from)?, from.get()?, revision(from)?, cuts(from)?);
    let (placement, marks) = (from.get()?, from.get::<Vec<Option<(Nanos, u32, u64, bool)>>>()?);
    let next = Deployment::restore(loader, revision.clone(), &cuts).ok()?;
    let mark_of = |(source, it): (&crate::graph::Source, Option<_>)| {
        it.map(|(latest, ..): (_, _, _, _)| mark(source.name.clone(), latest))
    };
    let (graph, marks) =
        (&next.network.graph, Vec::from_iter(next.network.sources.iter().zip(marks).filter_map(mark_of)));
    let goes_on = |shard: &ShardId| !change.started.contains(&graph.unit_of(*shard).name);
    let progress = |shard| (shard, Progress { shard, time: Nanos::MIN, ..Progress::default() });
    let going_on = (0..graph.shards.len() as ShardId).filter(goes_on).map(progress).collect();
    let primings = next.network.primings(&going_on, &|_| None, &marks, &Default::default());
    Some(Commit {
        change,
        epoch,
        revision,
        cuts,
        placement,
        primings,
        past_from: Nanos::MAX,
        whole_from: None,
        new_pulls: Vec::new(),
        resolutions: Vec::new(),
        orphans: estate(old, from)?,
        commands: orders(from)?,
        ..Default::default()
    })
}

/// A node that joins has no graph to read it by, and no use for it.
fn estate(graph: Option<&Graph>, from: &mut Reader) -> Option<Vec<States>> {
    let all: Vec<(ShardId, &[u8])> = from.get()?;
    let Some(mut states) = graph.filter(|_| !all.is_empty()).map(StateReader::new) else { return Some(Vec::new()) };
    all.into_iter().try_for_each(|(shard, state)| states.read(shard, &mut Reader(state)))?;
    Some(vec![states.finish()])
}

pub fn wave(from: &mut Reader) -> Option<Barrier> {
    let (number, freezes, retired, leaving, ending) = from.get()?;
    Some(Barrier { number, freezes, retired, leaving, ending, ..Default::default() })
}

pub fn echo(graph: &Graph, from: &mut Reader) -> Option<BarrierAck> {
    let (is_busy, held): (_, Vec<(u32, u32)>) = from.get()?;
    let (shards, nodes) = held.into_iter().unzip();
    let marks = from.list(|from| from.get().map(|(source, latest, _records): (_, _, u64)| mark(source, latest)))?;
    Some(BarrierAck {
        number: 0,
        is_busy,
        shards,
        nodes,
        marks,
        orphans: estate(Some(graph), from)?,
        ..BarrierAck::default()
    })
}

/// That of a source that has no history.
fn mark(source: String, latest: Nanos) -> Mark {
    Mark { source, watermark: latest, whole_from: latest.saturating_add(1), can_be_missed: true, latest: None }
}

pub fn change(from: &mut Reader) -> Option<Change> {
    let (generation, kept, started, started_after, removed, lost) = from.get()?;
    Some(Change { generation, kept, started, started_after, removed, lost, rules: Vec::new(), ..Default::default() })
}

pub fn gap(from: &mut Reader) -> Option<Gap> {
    Some(Gap { source: from.get()?, from: from.get()?, until: from.get()?, is_outage: false })
}

/// An `Option<Place>`.
pub fn place(from: &mut Reader) -> Option<Vec<u8>> {
    Some(from.get::<Option<Place>>()?.iter().flat_map(snapshot::encode).collect())
}

pub fn request(from: &mut Reader) -> Option<Request> {
    let (shards, bytes, gain, frees_room, assumed_load, is_errand) = from.get()?;
    Some(Request { shards, bytes, gain, frees_room, assumed_load, is_errand, cpu: 0.0 })
}

pub fn forces(from: &mut Reader) -> Option<Forces> {
    Some(Forces { forwarding: from.get()?, execution: from.get()?, storage: from.get()?, friction: from.get()? })
}

pub fn errand(from: &mut Reader) -> Option<Errand> {
    Some(Errand {
        to: from.get()?,
        reason: from.variant()? as i32,
        forces: forces(from)?,
        tried: from.get()?,
        is_under_way: from.get()?,
    })
}

pub fn meter(from: &mut Reader) -> Option<Meter> {
    let (bytes, periods, skipped, has_begun): (_, [[f64; 3]; 4], u8, _) = from.get()?;
    let [usual, former, onset, run] = periods.map(|[count, mean, mean_square]| Periods { count, mean, mean_square });
    Some(Meter { bytes, usual, former, onset, run, skipped: skipped.into(), has_begun })
}
