//! Saying in the terms of one deployment what was said in those of another.

use std::collections::{BTreeMap, HashMap};

use cep_core::place::RowKind;
use cep_core::snapshot::append;
use cep_lang::Value;
use cep_lang::plan::Expr;

use super::{Graph, Network, ShardId, StreamId, Succession, Unit, Work};
use crate::format::frame::{Gap, Loss, Message};
use crate::stream::wire::Streams;
use crate::stream::{Body, Item};

/// The rows of a table.
type Rows = HashMap<Value, Vec<Value>>;

/// What makes two filters pass the same events, in any two plans: their spelling, and the tables that they read.
fn selection<'g>(graph: &'g Graph, unit: &'g Unit) -> Option<(String, Vec<&'g Rows>)> {
    let Work::Filter { event_type, rule, step, share } = &unit.work else { return None };
    let (plan, fields) = (&graph.program.plan, &graph.program.plan.types[*event_type].fields);
    let conditions = step.iter().flat_map(|&step| &plan.rules[*rule].steps[step].filters).map(|it| &it.expr);
    let all = conditions.chain(share.iter().flat_map(|it| &it.key));
    let spelling =
        (Vec::from_iter(all.clone().map(|it| it.name(fields))), share.as_ref().map(|it| (it.part, it.parts)));
    let rows = |part: &'g Expr| if let Expr::Lookup(table, ..) = part { Some(&table.rows) } else { None };
    Some((format!("{spelling:?}"), all.flat_map(Expr::parts).filter_map(rows).collect()))
}

impl Succession<'_> {
    /// The one shard that goes on with an old shard's rows: a rule's with the same fields, or a part that is not edited.
    pub(super) fn heir(&self, shard: ShardId) -> Option<ShardId> {
        let (unit, heirs) = (self.old.graph.unit_of(shard), self.shards[shard as usize].iter());
        let goes_on = |heir: &&ShardId| match unit.work {
            Work::Rule { rule, .. } => self.edit(rule).is_some_and(|edit| edit.keeps_fields()),
            _ => {
                let served = self.new.graph.unit_of(**heir).rules();
                let alike =
                    unit.rules().iter().filter(|&&rule| self.edit(rule).is_some_and(|edit| edit.keeps_tables()));
                alike.filter_map(|&rule| self.rules[rule]).any(|rule| served.contains(&rule))
            }
        };
        if let [heir] = Vec::from_iter(heirs.filter(goes_on))[..] { Some(*heir) } else { None }
    }

    /// For each old stream, the new one with the same rows. Events may have other fields there.
    pub fn streams(&self) -> Vec<Option<StreamId>> {
        let (old, new, mut same) = (&self.old.graph, &self.new.graph, vec![None; self.old.graph.streams.len()]);
        for (source, &(event_type, stream)) in
            old.source_streams.iter().enumerate().flat_map(|(source, all)| std::iter::repeat(source).zip(all))
        {
            let mut all = self.source(source).into_iter().flat_map(|source| &new.source_streams[source]);
            let name = &old.program.plan.types[event_type].name;
            same[stream as usize] = all.find(|it| new.program.plan.types[it.0].name == *name).map(|it| it.1);
        }
        let [were, are] = [old, new].map(|graph| Vec::from_iter(graph.units.iter().map(|it| selection(graph, it))));
        let filter = |(shard, number): (&super::Shard, _)| {
            Some(((&are[shard.unit].as_ref()?.0, shard.inputs[0].stream), number))
        };
        let filters: HashMap<_, ShardId> = new.shards.iter().zip(0..).filter_map(filter).collect();
        let sink = |graph: &Graph, stream| {
            graph.is_for_sink(stream).then(|| graph.unit_of(graph.stream(stream).readers[0]).name.clone())
        };
        for (shard, number) in old.shards.iter().zip(0..).filter(|(shard, _)| !shard.outputs.is_empty()) {
            let heir = match &were[shard.unit] {
                Some((spelling, _)) => same[shard.inputs[0].stream as usize]
                    .and_then(|input| filters.get(&(spelling, input)).copied())
                    .filter(|&heir| are[new.shard(heir).unit] == were[shard.unit]),
                None => self.heir(number),
            };
            for &stream in &shard.outputs {
                let mut outputs = heir.into_iter().flat_map(|heir| &new.shard(heir).outputs).copied();
                same[stream as usize] = outputs.find(|&it| sink(new, it) == sink(old, stream));
            }
        }
        same
    }
}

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
