//! What streams carry: blocks of rows in the order of their places. Between them come blocks of other kinds, which
//! correct what came before, or tell it again.
//!
//! A filter only picks rows, and shards only point to them, so a node holds each event once however many rules wait
//! for it. `wire` has the form of rows on links, and `stored` that in checkpoints. A link between two deployments needs a
//! `translation`.

pub mod stored;
pub mod translation;
pub mod wire;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cep_core::events::{Events, EventsBuilder, Projection};
use cep_core::exec::{KeyedEvents, Output, Passage, Product};
use cep_core::matches::Reported;
use cep_core::place::{Place, RowKind};
use cep_core::snapshot::encoded_size;
use cep_lang::plan::Plan;
use cep_lang::{Nanos, Value};
use serde::{Deserialize, Serialize};

/// One row by itself. Its serde encoding is part of the stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Item {
    pub place: Place,
    /// If it is a match, or is made from one, that match's id.
    pub id: Option<u64>,
    pub body: Body,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Body {
    /// An event, with the fields that its stream carries.
    Fields(Vec<Value>),
    Match {
        rule: u32,
        start: Nanos,
        fields: Vec<Value>,
    },
    /// What a part of a rule passes on.
    Passed(Vec<Passage>),
    /// A match that was found while these sources were not waited for.
    Without(Vec<usize>, Box<Body>),
    /// An event as the keys of one rule see it.
    Keyed(KeyedEvents),
}

impl From<Output> for Item {
    fn from(Output { place, id, product }: Output) -> Item {
        let body = match product {
            Product::Match(Reported { rule, start, fields, .. }) => Body::Match { rule, start, fields },
            Product::Passed(passages) => Body::Passed(passages),
        };
        Item { place, id, body }
    }
}

impl Item {
    /// The same under a deployment whose rules and sources have these numbers.
    pub fn renumbered(self, rules: &[Option<usize>], source: impl Fn(usize) -> Option<usize>) -> Item {
        let Item { place, id, mut body } = self;
        if let (&Body::Match { rule, start, ref fields }, without) = body.unwrapped() {
            let rule = rules.get(rule as usize).copied().flatten().map_or(rule, |rule| rule as u32);
            let without = without.iter().copied().filter_map(source).collect();
            body = Body::Match { rule, start, fields: fields.clone() }.without(without);
        }
        Item { place: place.renumbered(rules), id, body }
    }
}

impl Body {
    /// What it is, and the sources that it was found without.
    pub fn unwrapped(&self) -> (&Body, &[usize]) {
        if let Body::Without(sources, body) = self { (body, sources) } else { (self, &[]) }
    }

    pub fn without(self, sources: Vec<usize>) -> Body {
        if sources.is_empty() { self } else { Body::Without(sources, Box::new(self)) }
    }

    pub fn fields(&self) -> &[Value] {
        if let Body::Fields(fields) | Body::Match { fields, .. } = self.unwrapped().0 { fields } else { &[] }
    }
}

/// At most [`EventsBuilder::MOST_ROWS`] rows.
pub enum Rows {
    Events(Events),
    /// Matches, and what parts pass on.
    Items(Vec<Item>),
}

/// Counts the memory of the blocks that exist.
#[derive(Clone, Default)]
pub struct Usage(Arc<AtomicUsize>);

/// So many bytes of a [`Usage`], until it is dropped.
struct Share(Usage, usize);

impl Drop for Share {
    fn drop(&mut self) {
        self.0.0.fetch_sub(self.1, Relaxed);
    }
}

impl Usage {
    pub fn bytes(&self) -> usize {
        self.0.load(Relaxed)
    }

    fn share(&self, bytes: usize) -> Share {
        self.0.fetch_add(bytes, Relaxed);
        Share(self.clone(), bytes)
    }

    /// All of some rows.
    pub fn chunk(&self, kind: RowKind, rows: Rows) -> Chunk {
        let (count, bytes) = match &rows {
            Rows::Events(events) => (events.places.len(), events.bytes()),
            // In memory an item takes a few times its encoding.
            Rows::Items(items) => {
                (items.len(), items.iter().map(|item| size_of::<Item>() + 3 * encoded_size(item)).sum())
            }
        };
        Chunk::of(
            &Arc::new(Block { kind, rows, share: self.share(size_of::<Block>() + bytes) }),
            (0..count as u16).collect(),
        )
    }

    /// Any number of items.
    pub fn chunks(&self, kind: RowKind, items: impl IntoIterator<Item = Item>) -> impl Iterator<Item = Chunk> {
        let (usage, mut items) = (self.clone(), items.into_iter().peekable());
        std::iter::from_fn(move || {
            items.peek()?;
            Some(usage.chunk(kind, Rows::Items(items.by_ref().take(EventsBuilder::MOST_ROWS).collect())))
        })
    }
}

struct Block {
    kind: RowKind,
    rows: Rows,
    share: Share,
}

struct Selection {
    block: Arc<Block>,
    rows: Vec<u16>,
    _share: Share,
}

/// Some rows of a block, in order. It is cheap to clone.
#[derive(Clone)]
pub struct Chunk {
    selection: Arc<Selection>,
    range: Range<u32>,
}

impl Chunk {
    fn of(block: &Arc<Block>, rows: Vec<u16>) -> Chunk {
        let (range, _share) =
            (0..rows.len() as u32, block.share.0.share(size_of::<Selection>() + size_of_val(&rows[..])));
        Chunk { selection: Arc::new(Selection { block: Arc::clone(block), rows, _share }), range }
    }

    /// Other rows of the same block.
    pub fn select(&self, rows: Vec<u16>) -> Chunk {
        Chunk::of(&self.selection.block, rows)
    }

    pub fn kind(&self) -> RowKind {
        self.selection.block.kind
    }

    pub fn block(&self) -> &Rows {
        &self.selection.block.rows
    }

    pub fn rows(&self) -> &[u16] {
        &self.selection.rows[self.range.start as usize..self.range.end as usize]
    }

    #[inline]
    pub fn place(&self, row: u16) -> &Place {
        match self.block() {
            Rows::Events(events) => &events.places[usize::from(row)],
            Rows::Items(items) => &items[usize::from(row)].place,
        }
    }

    pub fn first(&self) -> Option<&Place> {
        Some(self.place(*self.rows().first()?))
    }

    pub fn last(&self) -> Option<&Place> {
        Some(self.place(*self.rows().last()?))
    }

    /// Its rows, unless they are events.
    pub fn items(&self) -> impl Iterator<Item = &Item> {
        let items = if let Rows::Items(items) = self.block() { &items[..] } else { &[] };
        self.rows().iter().map_while(|&row| items.get(usize::from(row)))
    }

    /// Takes off its first rows, for as long as `is_before` holds, unless there are none.
    pub fn split_off(&mut self, is_before: impl Fn(&Place) -> bool) -> Option<Chunk> {
        let end = self.range.start + self.rows().partition_point(|&row| is_before(self.place(row))) as u32;
        let range = std::mem::replace(&mut self.range.start, end)..end;
        (!range.is_empty()).then(|| Chunk { selection: Arc::clone(&self.selection), range })
    }

    /// As a whole block of events, which is what filters take.
    pub fn as_events(&self, plan: &Plan, projection: &Projection) -> Chunk {
        let mut builder = match self.block() {
            Rows::Events(events) if events.places.len() == self.rows().len() => return self.clone(),
            _ => EventsBuilder::new(plan, projection),
        };
        if let Rows::Events(events) = self.block() {
            for row in self.rows().iter().map(|&row| usize::from(row)) {
                let values = projection.carried.iter().map(|&field| events.value(row, field));
                builder.push(events.places[row].clone(), events.ids.get(row).copied(), values);
            }
        }
        self.items().for_each(|item| builder.push(item.place.clone(), item.id, item.body.fields().iter().cloned()));
        self.selection.block.share.0.chunk(self.kind(), Rows::Events(builder.finish()))
    }
}
