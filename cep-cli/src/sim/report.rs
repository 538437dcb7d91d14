//! What a simulation reports. Forces and control traffic are given by the second.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use cep_core::eval::seconds;
use cep_lang::{Nanos, Value, format_duration, visible};
use cep_node::graph::{Graph, ShardId, StreamId, Work};
use cep_node::sim::Outcome;
use cep_node::{Move, Network, Operations, Reason};
use indicatif::HumanCount;
use serde::Serialize;

use crate::words::{counted, listed};

#[derive(Serialize)]
pub struct Report {
    pub operations: OperationCounts,
    pub link_bytes: LinkBytes,
    /// The bytes with all units on the root, over those as placed and for control.
    pub saving: f64,
    pub matches: u64,
    /// From the first event to the last.
    pub seconds: f64,
    pub heartbeat: f64,
    pub crashes: u64,
    /// Nodes that kept a unit past their limits, since no node had room for it.
    pub overfull: Vec<String>,
    pub rules: Vec<RuleBytes>,
    pub links: Vec<Link>,
    /// The nodes of each unit in the end.
    pub placement: BTreeMap<String, BTreeSet<String>>,
    pub moves: Vec<Moved>,
    #[serde(skip)]
    pub span: Range<Nanos>,
}

#[derive(Serialize)]
pub struct OperationCounts {
    pub migrate: usize,
    pub replicate: usize,
    pub decompose: usize,
    pub recombine: usize,
}

#[derive(Serialize)]
pub struct LinkBytes {
    pub placed: u64,
    pub central: u64,
    pub source_filters: u64,
    pub optimum: u64,
    pub control: u64,
}

/// The bytes on links of all that leads to a rule's matches. What rules share counts for each.
#[derive(Serialize)]
pub struct RuleBytes {
    pub rule: String,
    pub placed: u64,
    pub central: u64,
    /// The median seconds from the end of a match to its sink, if it had one.
    pub latency: Option<f64>,
}

#[derive(Serialize)]
pub struct Link {
    pub node: String,
    pub parent: String,
    pub data: u64,
    pub control: u64,
}

#[derive(Serialize)]
pub struct Moved {
    pub time: String,
    /// After the first event.
    pub second: f64,
    pub from: String,
    pub to: String,
    /// Each with the forwarding force on it, as if all that share its streams came along.
    pub units: BTreeMap<String, f64>,
    pub operations: Vec<&'static str>,
    pub reason: &'static str,
    pub state_bytes: usize,
    pub forwarding: f64,
    pub execution: f64,
    pub storage: f64,
    pub friction: f64,
}

fn rounded(number: f64) -> f64 {
    (number * 100.0).round() / 100.0 + 0.0
}

impl Moved {
    fn of(network: &Network, first: Nanos, (time, moved): &(Nanos, Move)) -> Moved {
        let Move {
            from,
            to,
            shards,
            bytes,
            operations: Operations { replicate, decompose, recombine },
            forces,
            reason,
            ..
        } = moved;
        let a_second = |force: f32| rounded(f64::from(force) / seconds(network.terms.heartbeat));
        let mut pulls = BTreeMap::<_, f32>::new();
        shards.iter().for_each(|&(shard, pull)| *pulls.entry(&network.graph.unit_of(shard).name).or_default() += pull);
        let operations =
            [("replicate", replicate), ("decompose", decompose), ("migrate", &true), ("recombine", recombine)];
        Moved {
            time: Value::Time(*time).to_string(),
            second: rounded(seconds(time.saturating_sub(first))),
            from: network.tree.sites[*from].name.clone(),
            to: network.tree.sites[*to].name.clone(),
            units: pulls.into_iter().map(|(name, pull)| (name.clone(), a_second(pull))).collect(),
            operations: operations.into_iter().filter(|(_, is_made)| **is_made).map(|(name, _)| name).collect(),
            reason: match reason {
                Reason::Pulled => "pulled",
                Reason::Swapped => "swapped",
                Reason::Passing => "passing",
                Reason::Evicted => "evicted",
                Reason::Ordered => "ordered",
            },
            state_bytes: *bytes,
            forwarding: a_second(forces.forwarding),
            execution: a_second(forces.execution),
            storage: a_second(forces.storage),
            friction: a_second(forces.friction),
        }
    }
}

/// The streams that some shards make, and all that lead to them.
fn streams_behind(graph: &Graph, mut shards: Vec<ShardId>) -> BTreeSet<StreamId> {
    let (mut streams, mut seen) = (BTreeSet::new(), BTreeSet::new());
    while let Some(shard) = shards.pop() {
        if seen.insert(shard) {
            streams.extend(graph.inputs(shard).chain(graph.shard(shard).outputs.iter().copied()));
            shards.extend(graph.inputs(shard).filter_map(|stream| graph.maker(stream)));
        }
    }
    streams
}

impl Report {
    pub fn of(network: &Network, outcome: &Outcome, span: &Range<Nanos>) -> Report {
        let (graph, sites, central) = (&network.graph, &network.tree.sites, outcome.volumes.central(network));
        let count = |is_made: fn(&Operations) -> bool| {
            outcome.moves.iter().filter(|(_, moved)| is_made(&moved.operations)).count()
        };
        let rules =
            graph.units.iter().zip(graph.shards_by_unit()).filter(|(unit, _)| matches!(unit.work, Work::Rule { .. }));
        let rules = rules.map(|(unit, shards)| {
            let streams = streams_behind(graph, shards);
            let sum = |bytes: &[u64]| streams.iter().map(|&stream| bytes[stream as usize]).sum();
            let mut latencies = unit.rule().and_then(|rule| outcome.latencies.get(&rule)).cloned().unwrap_or_default();
            latencies.sort_unstable();
            let latency = latencies.get(latencies.len() / 2).map(|median| seconds(median / 1_000_000 * 1_000_000));
            RuleBytes { rule: unit.name.clone(), placed: sum(&outcome.carried), central: sum(&central), latency }
        });
        let links = sites.iter().zip(&outcome.links).filter_map(|(site, &(data, control))| {
            Some(Link { node: site.name.clone(), parent: sites[site.parent?].name.clone(), data, control })
        });
        let mut placement = BTreeMap::<_, BTreeSet<_>>::new();
        for (node, unit) in outcome.units_after(network, outcome.moves.len()) {
            placement.entry(graph.units[unit].name.clone()).or_default().insert(sites[node].name.clone());
        }
        let traffic = outcome.measured;
        Report {
            operations: OperationCounts {
                migrate: outcome.moves.len(),
                replicate: count(|made| made.replicate),
                decompose: count(|made| made.decompose),
                recombine: count(|made| made.recombine),
            },
            link_bytes: LinkBytes {
                placed: traffic.placed,
                central: traffic.central,
                source_filters: traffic.source_filters,
                optimum: outcome.volumes.optimum(network),
                control: traffic.control,
            },
            saving: rounded(traffic.central as f64 / (traffic.placed + traffic.control).max(1) as f64),
            matches: outcome.matches,
            seconds: seconds(span.end.saturating_sub(span.start)),
            heartbeat: seconds(network.terms.heartbeat),
            crashes: outcome.crashes,
            overfull: outcome.overfull.iter().map(|&node| sites[node].name.clone()).collect(),
            rules: rules.collect(),
            links: links.collect(),
            placement,
            moves: outcome.moves.iter().map(|moved| Moved::of(network, span.start, moved)).collect(),
            span: span.clone(),
        }
    }

    /// Each way to place the units, and last the control traffic, with its bytes.
    pub fn traffic(&self) -> [(&'static str, u64); 5] {
        let LinkBytes { placed, central, source_filters, optimum, control } = self.link_bytes;
        [
            ("with everything on the root", central),
            ("with only filters at the sources", source_filters),
            ("as placed", placed),
            ("at the optimum", optimum),
            ("for control, beside those placed", control),
        ]
    }

    pub fn headline(&self) -> String {
        let OperationCounts { migrate, replicate, decompose, recombine } = self.operations;
        let moves = [
            (migrate, "migration"),
            (replicate, "replication"),
            (decompose, "decomposition"),
            (recombine, "recombination"),
        ];
        let after = |moved: &Moved| {
            format!("; the last after {}", format_duration(moved.second.max(0.0).ceil() as Nanos * cep_lang::SECOND))
        };
        format!(
            "{} had {}, with {}{}",
            counted(self.links.len() as u64 + 1, "node"),
            counted(self.matches, "match"),
            moves.map(|(count, noun)| counted(count as u64, noun)).join(", "),
            self.moves.last().map(after).unwrap_or_default()
        )
    }

    /// The saving, and the rules that have no part in it.
    pub fn verdict(&self) -> Vec<String> {
        let saving = match self.saving {
            saving @ 1.05.. => format!("links carried {saving:.1} times less than with everything on the root"),
            _ => "with their control traffic, links carried no less than the events that the root would need".into(),
        };
        let idle =
            self.rules.iter().filter(|rule| rule.central > 0 && rule.placed as f64 >= 0.95 * rule.central as f64);
        let idle: Vec<_> = idle.map(|rule| rule.rule.as_str()).collect();
        let idle = (!idle.is_empty()).then(|| format!("next to nothing was gained for {}", visible(&listed(&idle))));
        [saving].into_iter().chain(idle).collect()
    }

    pub fn summary(&self) -> Vec<String> {
        let mut lines = vec![self.headline(), "bytes on links in the second half:".into()];
        let width = self.traffic().iter().map(|(_, bytes)| HumanCount(*bytes).to_string().len()).max().unwrap_or(0);
        lines.extend(self.traffic().map(|(way, bytes)| format!("  {:>width$}  {way}", HumanCount(bytes).to_string())));
        lines.extend(self.verdict());
        let overfull =
            |node: &String| format!("warning: `{}` was over its limits, and no node had room", visible(node));
        lines.extend(self.overfull.iter().map(overfull));
        lines
    }
}
