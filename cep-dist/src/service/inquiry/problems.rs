//! All that is wrong in a network, as one list.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cep_io::words::counted;
use cep_lang::Nanos;

use crate::service::setup::Setup;
use crate::service::status::{NodeStatus, Problem, Severity, Status, Time};

fn seconds_ago(seconds: f64) -> Time {
    Time(cep_io::now().saturating_sub((seconds * 1e9) as Nanos))
}

/// Takes those of the nodes, and adds those that only show from outside.
pub fn gather(setup: Option<&Setup>, status: &mut Status) {
    let mut all = Vec::from_iter(status.nodes.iter_mut().flat_map(|node| std::mem::take(&mut node.problems)));
    let is_silent = |name: &str| status.nodes.iter().any(|node| node.name == name && !node.reachable);
    all.retain(|it| it.kind != "link" || !is_silent(&it.name));
    all.extend(
        setup.into_iter().flat_map(|setup| silent_nodes(setup, status).into_iter().chain(slow_sources(setup, status))),
    );
    let text = "is bypassed; to take it back, start it with an empty `state` and reload";
    all.extend(status.bypassed.iter().map(|it| Problem::new(it, ("node", it), Severity::Warning, text.into(), None)));
    all.sort_by_key(|it| (it.severity, Reverse(it.since)));
    status.problems = all;
}

/// One for each that is the first on the way from the node which was asked.
fn silent_nodes(Setup { network, .. }: &Setup, Status { node, nodes, .. }: &Status) -> Vec<Problem> {
    let (tree, mut counts) = (&network.tree, BTreeMap::<_, u64>::new());
    let by_number = BTreeMap::from_iter(nodes.iter().filter_map(|it| Some((tree.find(&it.name)?, it))));
    for (&far, _) in by_number.iter().filter(|(_, it)| !it.reachable) {
        let mut way =
            std::iter::successors(tree.find(node), |&at| Some(tree.neighbours(at)[tree.link_towards(at, far)?]));
        *counts.entry(way.find(|at| by_number.get(at).is_some_and(|it| !it.reachable)).unwrap_or(far)).or_default() +=
            1;
    }
    let problem = |(first, count): (usize, u64)| {
        let NodeStatus { name, .. } = by_number[&first];
        let link = nodes.iter().flat_map(|it| &it.links).find(|link| link.peer == *name);
        let behind = (count > 1).then(|| format!(", nor {} behind it", counted(count - 1, "node")));
        let cause = link.and_then(|link| link.problem.as_ref()).map(|cause| format!(": {cause}"));
        let text = format!("does not answer{}{}", behind.unwrap_or_default(), cause.unwrap_or_default());
        Problem::new(name, ("node", name), Severity::Error, text, link.map(|link| seconds_ago(link.silent_seconds)))
    };
    counts.into_iter().map(problem).collect()
}

/// One for each that holds up rules or sinks, however many.
fn slow_sources(setup: &Setup, Status { rules, nodes, .. }: &Status) -> Vec<Problem> {
    let of_rules =
        rules.iter().flat_map(|it| it.waits_for.iter().map(|it| (it, 0)).chain(it.without.iter().map(|it| (it, 2))));
    let of_sinks = nodes.iter().flat_map(|it| &it.sinks).flat_map(|it| &it.waits_for).map(|it| (it, 1));
    let mut counts = BTreeMap::<_, [u64; 3]>::new();
    of_rules.chain(of_sinks).for_each(|(source, at)| counts.entry(source).or_default()[at] += 1);
    let problem = |(name, counts): (&String, [u64; 3])| {
        // A node that does not answer is a problem already.
        let node = nodes
            .iter()
            .find(|it| it.reachable && setup.source(name).is_some_and(|at| setup.sources[at].node == it.name))?;
        let words = [("holds up", "rule"), ("holds up", "sink"), ("is missing from", "rule")];
        let told = words.iter().zip(counts).filter(|(_, count)| *count > 0);
        let text =
            Vec::from_iter(told.map(|((verb, noun), count)| format!("{verb} {}", counted(count, noun)))).join(", and ");
        let source = node.sources.iter().find(|it| it.name == *name)?;
        let (cause, since) = match source.lag_seconds {
            Some(lag) if setup.sources[setup.source(name)?].settings.keeps_wall_time => {
                ("is behind", Some(seconds_ago(lag)))
            }
            Some(_) => ("is behind", None),
            None => ("has not begun", None),
        };
        Some(Problem::new(&node.name, ("source", name), Severity::Warning, format!("{cause}, and {text}"), since))
    };
    counts.into_iter().filter_map(problem).collect()
}
