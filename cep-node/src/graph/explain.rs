//! The units as text.

use std::collections::BTreeSet;

use cep_core::exec::Part;
use cep_lang::{format_duration, visible};

use super::Network;
use super::{Graph, Origin, ShardId, Work};

/// A paragraph for each unit: what it is, what it sends on, and how far it can be taken apart. Unless
/// `has_sources`, the network's one source stands for any.
pub fn explain(network: &Network, has_sources: bool) -> String {
    let (graph, plan) = (&network.graph, &network.graph.program.plan);
    let mut text = String::new();
    for (unit, shards) in graph.units.iter().zip(&graph.shards_by_unit()) {
        let mut lines = Vec::new();
        let (kind, rule) = (unit.kind(), unit.rule().map(|rule| &plan.rules[rule]));
        if matches!(unit.work, Work::Sink(_)) {
            continue;
        }
        let mut takes = inputs(network, shards, has_sources);
        takes.retain(|name| !unit.has_state() || *name != unit.name);
        lines.extend((!takes.is_empty()).then(|| format!("takes {}", takes.join(", "))));
        if let (Work::Filter { .. }, Some(fields)) = (&unit.work, sent_fields(graph, shards)) {
            lines.push(format!("sends {}", if fields.is_empty() { "only the time".into() } else { fields.join(", ") }));
        }
        let others = Vec::from_iter(unit.rules().iter().skip(1).map(|&other| plan.rules[other].name.as_str()));
        lines.extend((!others.is_empty()).then(|| format!("also serves {}", others.join(", "))));
        let mut is_by_node = false;
        match &unit.work {
            Work::Part { part: Part::Gate(gate), .. } if let Some(sought) = &gate.sought => {
                lines.extend(sought.conditions().map(|condition| format!("tests {condition}")))
            }
            Work::Part { part, .. } => {
                is_by_node = true;
                lines.push(match part {
                    Part::Gate(gate) if gate.kept.is_empty() => "sends a key's events only after a summons".into(),
                    Part::Gate(_) => "holds a key's events for a window, and sends them when it is summoned".into(),
                    Part::Partial => "sends one row for each key when a window ends".into(),
                });
            }
            _ => {}
        }
        if let Work::Rule { uncut: Some(reason), .. } = &unit.work {
            lines.push(format!("is not cut: {reason}"));
        }
        let names = |parts: &[usize]| {
            parts.iter().filter_map(|&part| Some(rule?.key[part].as_str())).collect::<Vec<_>>().join(", ")
        };
        lines.extend(match (&unit.split, rule) {
            _ if shards.is_empty() => Some("never runs: no source can feed it".into()),
            _ if is_by_node => Some(format!("replicates by node, into at most {}", shards.len())),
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
        let goal = unit.latency.filter(|_| matches!(unit.work, Work::Rule { .. }));
        lines.extend(goal.map(|goal| format!("has a latency goal of {}", format_duration(goal))));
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
