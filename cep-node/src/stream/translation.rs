//! Saying in the terms of one deployment what was said in those of another.

use std::collections::BTreeMap;

use cep_core::place::RowKind;
use cep_core::snapshot::append;
use cep_lang::Value;

use super::wire::Streams;
use super::{Body, Item};
use crate::format::frame::{Gap, Loss, Message};
use crate::graph::{Network, StreamId};

/// Where a value of a translated event comes from.
enum Field {
    At(usize),
    Fixed(Value),
}

/// One direction of a link whose ends run different deployments.
pub struct Translation {
    streams: BTreeMap<StreamId, (StreamId, Vec<Field>)>,
    rules: Vec<Option<usize>>,
    sources: Vec<Option<usize>>,
}

impl Translation {
    /// For some streams, each with what it is in the other network.
    pub fn new(from: &Network, to: &Network, streams: impl Iterator<Item = (StreamId, StreamId)>) -> Translation {
        let stream = |(was, is): (StreamId, StreamId)| {
            let (had, wanted) = (&from.graph.stream(was).projection, &to.graph.stream(is).projection);
            let field = |&field: &usize| {
                let own = &to.graph.program.plan.types[wanted.event_type].fields[field];
                let mut all = from.graph.program.plan.types[had.event_type].fields.iter();
                let same = all.position(|it| (&it.name, it.ty.to_string()) == (&own.name, own.ty.to_string()));
                // Only a shard that takes none of these rows can read a field that they lack.
                let fact = || Field::Fixed(same.and_then(|same| had.facts[same].clone()).unwrap_or_default());
                had.carried.iter().position(|it| Some(*it) == same).map_or_else(fact, Field::At)
            };
            (was, (is, wanted.carried.iter().map(field).collect()))
        };
        Translation {
            streams: streams.map(stream).collect(),
            rules: from.graph.program.namesakes(&to.graph.program),
            sources: from.sources.iter().map(|source| to.source(&source.name)).collect(),
        }
    }

    pub fn stream(&self, stream: StreamId) -> Option<StreamId> {
        Some(self.streams.get(&stream)?.0)
    }

    /// No shard crosses such a link, so what concerns placement is left out. Watermarks are changes to a table, and so
    /// are translated where that is.
    pub fn message(&self, message: Message) -> Option<Message> {
        Some(match message {
            // No row begins with that byte, so their reader finds them damaged too.
            Message::Items(bytes) => Message::Items(self.items(&bytes).unwrap_or(vec![u8::MAX])),
            Message::Gap(gap) => Message::Gap(Gap { source: (*self.sources.get(gap.source as usize)?)? as u32, ..gap }),
            Message::Loss(loss) => Message::Loss(Loss { rule: (*self.rules.get(loss.rule as usize)?)? as u32, ..loss }),
            Message::Watermarks(_)
            | Message::Await(_)
            | Message::Ping(_)
            | Message::Pong(_)
            | Message::Delivered(_)
            | Message::Severed(_) => message,
            _ => return None,
        })
    }

    /// Fails if the bytes are damaged.
    fn items(&self, mut bytes: &[u8]) -> Option<Vec<u8>> {
        let mut translated = Vec::with_capacity(bytes.len());
        while !bytes.is_empty() {
            let row: (RowKind, Streams, Item);
            (row, bytes) = postcard::take_from_bytes(bytes).ok()?;
            let (kind, streams, mut item) = row;
            let known = || streams.iter().filter_map(|stream| self.streams.get(stream));
            let Some((_, fields)) = known().next().filter(|_| kind != RowKind::Past) else { continue };
            if let Body::Fields(values) = &mut item.body {
                let value = |field: &Field| match field {
                    Field::At(at) => values.get(*at).cloned(),
                    Field::Fixed(value) => Some(value.clone()),
                };
                *values = fields.iter().map(value).collect::<Option<_>>()?;
            }
            let item = item.renumbered(&self.rules, |source| *self.sources.get(source)?);
            append(&(kind, Streams::from_iter(known().map(|it| it.0)), item), &mut translated);
        }
        Some(translated)
    }
}
