//! The shard of a sink, which puts the matches of its rules in order.

use cep_core::exec::repair::{Delivery, Revisions};
use cep_core::matches::Reported;
use cep_core::place::RowKind;
use cep_lang::Nanos;

use super::News;
use super::inbox::Waiting;
use crate::stream::{Body, Item};

pub struct SinkState {
    /// How far it has come.
    pub time: Nanos,
    /// How many matches and withdrawals it has had.
    pub delivered: u64,
    pub revisions: Revisions,
}

impl SinkState {
    /// Tells of the rows of some chunks. No match that ended before `floor` will be corrected again.
    pub fn deliver(&mut self, sink: usize, chunks: &[Waiting], floor: Nanos, news: &mut Vec<News>) {
        let delivery = |(kind, Item { place, id, body }): (_, &Item)| {
            let (&Body::Match { rule, start, ref fields }, without) = body.unwrapped() else { return None };
            let (key, fields) = (place.key(), fields.clone());
            let reported = Reported { rule, id: (*id)?, key, start, end: place.time, fields, events: Vec::new() };
            Some(Delivery { kind, place: place.clone(), reported, revision: 0, without: without.to_vec() })
        };
        // Of the past, a sink is given only what it has missed.
        let kind = |kind| if kind == RowKind::Past { RowKind::InOrder } else { kind };
        let items = chunks.iter().flat_map(|(_, chunk)| chunk.items().map(move |item| (kind(chunk.kind()), item)));
        for delivery in self.revisions.arrange(items.filter_map(delivery).collect(), floor) {
            news.push(News::Matched { sink, ordinal: self.delivered, delivery });
            self.delivered += 1;
        }
    }
}
