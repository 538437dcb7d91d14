//! Which streams of two deployments have the same rows.

use std::collections::HashMap;

use cep_lang::Value;
use cep_lang::plan::Expr;

use super::{Graph, ShardId, StreamId, Succession, Unit, Work};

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
