//! Rows on a link. Each is its kind, the streams that it belongs to, and an [`Item`], in postcard's encoding.

use cep_core::events::EventsBuilder;
use cep_core::place::{Place, RowKind};
use cep_core::snapshot::{append, encoded_size};
use indexmap::IndexMap;
use smallvec::SmallVec;

use super::{Body, Chunk, Item, Rows, Usage};
use crate::graph::{Graph, StreamId};

/// Streams that carry the same.
pub type Streams = SmallVec<[StreamId; 2]>;

/// The number of [`Body::Fields`] among its variants.
const FIELDS: u8 = 0;

/// Adds one row.
pub fn append_item(kind: RowKind, streams: &[StreamId], item: &Item, bytes: &mut Vec<u8>) {
    append(&(kind, streams, item), bytes);
}

/// Adds the rows of a chunk.
pub fn encode(graph: &Graph, streams: &[StreamId], chunk: &Chunk, bytes: &mut Vec<u8>) {
    let Rows::Events(events) = chunk.block() else {
        return chunk.items().for_each(|item| append_item(chunk.kind(), streams, item, bytes));
    };
    let carried = &graph.stream(streams[0]).projection.carried;
    for row in chunk.rows().iter().map(|&row| usize::from(row)) {
        append(&(chunk.kind(), streams, &events.places[row], events.ids.get(row), FIELDS, carried.len()), bytes);
        carried.iter().for_each(|&field| append(&events.value(row, field), bytes));
    }
}

/// The size of some rows of a chunk's block.
pub fn size(graph: &Graph, streams: &[StreamId], chunk: &Chunk, rows: &[u16]) -> usize {
    let (head, carried) = (1 + encoded_size(streams), &graph.stream(streams[0]).projection.carried);
    match chunk.block() {
        Rows::Events(events) => {
            rows.len() * (head + encoded_size(&(FIELDS, carried.len()))) + events.encoded_size(carried, rows)
        }
        Rows::Items(items) => rows.iter().map(|&row| head + encoded_size(&items[usize::from(row)])).sum(),
    }
}

/// The rows of one maker that have not been handed on yet.
struct Gathered {
    kind: RowKind,
    streams: Streams,
    /// The place of the last, unless they are in order anyway.
    last: Option<Place>,
    events: Option<EventsBuilder>,
    items: Vec<Item>,
}

/// Chunks that keep the order of each stream, unless the bytes are damaged.
pub fn decode(graph: &Graph, usage: &Usage, mut bytes: &[u8]) -> Option<Vec<(Streams, Chunk)>> {
    let (mut by_maker, mut chunks) = (IndexMap::<_, Gathered, foldhash::fast::RandomState>::default(), Vec::new());
    let finish = |Gathered { kind, streams, events, items, .. }| {
        (
            streams,
            usage.chunk(
                kind,
                events.map_or(Rows::Items(items), |mut events: EventsBuilder| Rows::Events(events.finish())),
            ),
        )
    };
    while !bytes.is_empty() {
        let row: (RowKind, Streams, Item);
        (row, bytes) = postcard::take_from_bytes(bytes).ok()?;
        let (kind, streams, item) = row;
        let (first, stream) = streams.first().and_then(|&first| Some((first, graph.streams.get(first as usize)?)))?;
        let fresh = || Gathered { kind, streams: streams.clone(), last: None, events: None, items: Vec::new() };
        let gathered = by_maker.entry(graph.maker(first).ok_or(first)).or_insert_with(fresh);
        let rows = gathered.events.as_ref().map_or(gathered.items.len(), EventsBuilder::rows);
        let goes_on = gathered.kind == kind && gathered.last.as_ref().is_none_or(|last| *last <= item.place);
        if !goes_on || gathered.streams != streams || rows == EventsBuilder::MOST_ROWS {
            chunks.push(finish(std::mem::replace(gathered, fresh())));
        }
        gathered.last = (kind != RowKind::InOrder).then(|| item.place.clone());
        match item.body {
            Body::Fields(values) => {
                let events =
                    gathered.events.get_or_insert_with(|| EventsBuilder::new(&graph.program.plan, &stream.projection));
                events.push(item.place, item.id, values.into_iter());
            }
            _ => gathered.items.push(item),
        }
    }
    chunks.extend(by_maker.into_values().map(finish));
    Some(chunks)
}
