//! A `Node`, and the `State` of a shard.

use cep_core::exec::Part;
use cep_core::format1::{Reader, gate, logs, operator};
use cep_core::place::{RowKind, Watermark};
use cep_core::snapshot;

use super::frame::{errand, forces, gap, item, message, meter, place, request};
use crate::format::checkpoint::{
    Ending, Hold, Hosted, Link, Member, Node, Party, Route, State, States, Timetable, Waiting,
};
use crate::format::frame::{Numbers, PeerMessage};
use crate::graph::{Graph, ShardId, StreamId, Tap, Work};
use crate::stream::stored::ChunkTable;
use crate::stream::{Body, Item, Usage, wire};

/// Gathers the state of some shards.
pub struct StateReader<'s> {
    graph: &'s Graph,
    chunks: ChunkTable,
    pub shards: Vec<State>,
}

impl<'s> StateReader<'s> {
    pub fn new(graph: &'s Graph) -> StateReader<'s> {
        StateReader { graph, chunks: ChunkTable::default(), shards: Vec::new() }
    }

    pub fn finish(self) -> States {
        States { shards: self.shards, ..self.chunks.finish(&self.graph.program.plan) }
    }

    /// The numbers of the chunks that hold some items of a stream.
    fn chunks(&mut self, stream: StreamId, items: Vec<Item>) -> Vec<u32> {
        let (usage, mut events, mut chunks) = (Usage::default(), Vec::new(), Vec::new());
        let rule =
            |item: &Item| if let Body::Match { rule, .. } = item.body.unwrapped().0 { Some(*rule) } else { None };
        let (fields, others): (Vec<_>, Vec<_>) =
            items.into_iter().partition(|item| matches!(item.body, Body::Fields(_)));
        fields.iter().for_each(|item| wire::append_item(RowKind::InOrder, &[stream], item, &mut events));
        chunks.extend(wire::decode(self.graph, &usage, &events).into_iter().flatten().map(|(_, chunk)| chunk));
        // What outlasted a change was all put under the first input, ahead of that one's own.
        for alike in others.chunk_by(|one, next| rule(one) == rule(next) && one.place <= next.place) {
            chunks.extend(usage.chunks(RowKind::InOrder, alike.iter().cloned()));
        }
        chunks.iter().map(|chunk| self.chunks.add(chunk)).collect()
    }

    pub fn waiting(&mut self, Tap { stream, seen, fits, gate, .. }: Tap, items: Vec<Item>) -> Vec<Waiting> {
        let waiting =
            |chunk| Waiting { chunk, seen: seen.bits(), fits: fits.bits(), gate: gate as u32, is_known: false };
        self.chunks(stream, items).into_iter().map(waiting).collect()
    }

    pub fn read(&mut self, shard: ShardId, from: &mut Reader) -> Option<()> {
        let (graph, plan, mut inbox) = (self.graph, &self.graph.program.plan, Vec::new());
        let mut items = from.list(|from| Some((from.get::<usize>()?, item(from)?)))?;
        let (own, time) = (graph.shards.get(shard as usize)?, from.get()?);
        items.sort_by_key(|(tap, _)| *tap);
        for same in items.chunk_by(|one, other| one.0 == other.0) {
            let tap = own.inputs.get(same[0].0).copied().unwrap_or_default();
            inbox.extend(self.waiting(tap, same.iter().map(|(_, item)| item.clone()).collect()));
        }
        let (section, delivered) = match (from.variant()?, &graph.units[own.unit].work) {
            (0, _) => (None, 0),
            (1, Work::Part { rule, part: Part::Gate(own), .. }) => {
                (Some(gate(plan, &plan.rules[*rule], &own.sought.as_ref()?.pattern, from)?), 0)
            }
            (2, Work::Rule { rule, .. }) => {
                let keys = operator(plan, &plan.rules[*rule], from)?;
                let (now, held, _dropped) = (from.get()?, logs(from)?, from.get::<u64>()?);
                (Some(snapshot::Rule { now, held, ..keys }), 0)
            }
            (3, _) => (None, from.get()?),
            _ => return None,
        };
        let beginning = place(from)?;
        self.shards.push(State {
            shard,
            time,
            beginning,
            section,
            delivered,
            inbox,
            has_carried_over: from.get()?,
            ..Default::default()
        });
        Some(())
    }
}

pub fn node(graph: &Graph, from: &mut Reader) -> Option<Node> {
    let ((_id, beats), mut states): ((usize, _), _) = (from.get()?, StateReader::new(graph));
    let links = from.list(|from| link(&mut states, from))?;
    let routes = from.list(|from| {
        let (stream, link, to, readers, kept_for) = from.get()?;
        let (last, watermark) = (place(from)?, Watermark::at(from.get()?).into());
        Some(Route {
            stream,
            from: link,
            to,
            readers,
            kept_for,
            last,
            watermark,
            meter: meter(from)?,
            ..Default::default()
        })
    })?;
    let shards = from.list(|from| {
        let shard = from.get()?;
        states.read(shard, from)?;
        let (outputs, is_leaving) = from.get()?;
        let (errand, of_copy) = from.option(|from| Some((errand(from)?, from.get::<Option<_>>()?)))?.unzip();
        let errand_outputs = of_copy.flatten().map(|all| Numbers { all });
        Some(Hosted {
            shard,
            outputs,
            is_leaving,
            errand,
            errand_outputs,
            rests_until: from.get()?,
            refusals: from.get()?,
            ..Default::default()
        })
    })?;
    // A service's node was always deployed.
    from.variant().filter(|deployment| *deployment == 2)?;
    let ((reached, ended, open, covered), is_closed, is_frozen) = from.get()?;
    let holds = from.list(|from| Some(Hold { unit: from.get()?, node: from.get()?, until: from.get()? }))?;
    let (ending, gaps, states) = (Ending { reached, ended, open, covered }, from.list(gap)?, states.finish());
    Some(Node {
        beats,
        links,
        routes,
        shards,
        states,
        ending,
        is_closed,
        is_frozen,
        holds,
        gaps,
        losses: Vec::new(),
        ..Default::default()
    })
}

fn link(states: &mut StateReader, from: &mut Reader) -> Option<Link> {
    let _peer: usize = from.get()?;
    let outbox = from.list(|from| Some(PeerMessage { generation: 0, message: Some(message(states.graph, from)?) }))?;
    let (is_due, said, is_abandoned, heard, weighed, calm) = from.get()?;
    let mut timetable = || {
        let (reached, all): (_, Vec<(u32, i64)>) = from.get()?;
        let (streams, watermarks) = all.into_iter().unzip();
        Some(Timetable { reached, streams, watermarks })
    };
    let (told, learnt) = (timetable()?, timetable()?);
    let (told_hosting, peer_hosting) = from.get()?;
    let offered = from.list(|from| {
        let (request, members) =
            (request(from)?, from.list(|from| Some(Member { outputs: from.get()?, pull: from.get()? }))?);
        Some(Party {
            request,
            members,
            forces: forces(from)?,
            reason: from.variant()? as i32,
            errand: from.option(errand)?,
        })
    })?;
    let expected =
        from.option(|from| Some((from.list(request)?, from.list(|from| Some((from.get()?, from.list(item)?)))?)))?;
    let (expected, kept) = expected.unwrap_or_default();
    let chunks = |(stream, items)| states.chunks(stream, items).into_iter().map(move |chunk| (stream, chunk));
    let (kept_streams, kept_chunks) = kept.into_iter().flat_map(chunks).unzip();
    Some(Link {
        outbox,
        is_due,
        said,
        is_abandoned,
        heard,
        weighed,
        calm,
        told,
        learnt,
        told_hosting,
        peer_hosting,
        offered,
        expected,
        kept_streams,
        kept_chunks,
        ..Default::default()
    })
}
