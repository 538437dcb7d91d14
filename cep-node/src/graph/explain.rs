//! The units as text.

use std::collections::BTreeSet;

use cep_lang::visible;

use super::Network;
use super::{Graph, Origin, ShardId, Work};

/// A paragraph for each unit: what it is, what it sends on, and how far it can be taken apart. Unless
/// `has_sources`, the network's one source stands for any.
pub fn explain(network: &Network, has_sources: bool) -> String {
    let (graph, plan) = (&network.graph, &network.graph.program.plan);
    let mut text = String::new();
    for (unit, shards) in graph.units.iter().zip(&graph.shards_by_unit()) {
        let mut lines = Vec::new();
        let (kind, rule) = match &unit.work {
            Work::Filter { .. } => ("filter", None),
            Work::Gate { rule, .. } => ("sub-pattern", Some(&plan.rules[*rule])),
            Work::Rule { rule, .. } => ("rule", Some(&plan.rules[*rule])),
            Work::Sink(_) => continue,
        };
        let takes = inputs(network, shards, has_sources);
        lines.extend((!takes.is_empty()).then(|| format!("takes {}", takes.join(", "))));
        if let (Work::Filter { .. }, Some(fields)) = (&unit.work, sent_fields(graph, shards)) {
            lines.push(format!("sends {}", if fields.is_empty() { "only the time".into() } else { fields.join(", ") }));
        }
        if let Work::Gate { part, .. } = &unit.work {
            lines.extend(part.conditions().map(|condition| format!("tests {condition}")));
        }
        if let Work::Rule { uncut: Some(reason), .. } = &unit.work {
            lines.push(format!("is not cut: {reason}"));
        }
        let names = |parts: &[usize]| {
            parts.iter().filter_map(|&part| Some(rule?.key[part].as_str())).collect::<Vec<_>>().join(", ")
        };
        lines.extend(match (&unit.split, rule) {
            _ if shards.is_empty() => Some("never runs: no source can feed it".into()),
            (Ok(parts), Some(_)) if has_sources => {
                Some(format!("replicates by {}, into at most {}", names(parts), shards.len()))
            }
            (Ok(parts), Some(_)) => Some(format!("replicates by {}", names(parts))),
            (Err(_), Some(rule)) if !has_sources && !rule.key.is_empty() && rule.warmup.is_none() => {
                Some(format!("replicates only if all its sources provide {}", rule.key.join(" or ")))
            }
            (Err(reason), _) => Some(format!("cannot be replicated: {reason}")),
            (Ok(_), None) => None,
        });
        lines.extend(
            unit.pin.map(|node| format!("is pinned to {}", network.tree.sites[node].name)).filter(|_| has_sources),
        );
        lines.extend((has_sources && !unit.needs.is_empty()).then(|| format!("needs {}", unit.needs.join(", "))));
        text += &format!("{kind} {}\n", visible(&unit.name));
        lines.iter().for_each(|line| text += &format!("  {}\n", visible(line)));
    }
    text
}

/// The names of the units and sources that feed some shards.
fn inputs(network: &Network, shards: &[ShardId], has_sources: bool) -> Vec<String> {
    let graph = &network.graph;
    let origins =
        shards.iter().flat_map(|&shard| graph.inputs(shard)).map(|stream| match graph.stream(stream).origin {
            Origin::Source(source) => Err(source),
            Origin::Shard(feeder) => Ok(graph.shard(feeder).unit),
        });
    let name = |origin: Result<usize, usize>| match origin {
        Ok(unit) => Some(graph.units[unit].name.clone()),
        Err(source) => has_sources.then(|| network.sources[source].name.clone()),
    };
    origins.collect::<BTreeSet<_>>().into_iter().filter_map(name).collect()
}

fn sent_fields(graph: &Graph, shards: &[ShardId]) -> Option<Vec<String>> {
    let Work::Filter { event_type, .. } = graph.unit_of(*shards.first()?).work else { return None };
    let carried = shards.iter().flat_map(|&shard| &graph.stream(graph.shard(shard).outputs[0]).projection.carried);
    let fields = &graph.program.plan.types[event_type].fields;
    Some(carried.collect::<BTreeSet<_>>().into_iter().map(|&field| fields[field].name.to_string()).collect())
}
