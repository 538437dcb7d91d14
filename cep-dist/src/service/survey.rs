//! From what each node says of itself to the status of all, with what each rule waits for.

use std::collections::{BTreeSet, HashMap};

use cep_core::eval::seconds;
use cep_node::graph::Work;

use super::Error;
use super::control::Control;
use super::setup::Setup;
use super::status::{NodeStatus, RuleStatus, Status};

/// A source holds up others once it is so many seconds, and two heartbeats, behind them.
const BEHIND: f64 = 5.0;

impl Control {
    /// What each node says of itself, each after its parent.
    pub async fn survey(&self, own: NodeStatus, opened: Option<&str>) -> Vec<NodeStatus> {
        let setup = self.driver.setup.borrow().clone();
        let Some((tree, broker)) = setup.as_ref().map(|setup| &setup.network.tree).zip(self.broker.as_ref()) else {
            return vec![own];
        };
        let sites = || tree.downwards().iter().map(|&node| &tree.sites[node]);
        let others =
            broker.ask(sites().map(|site| site.name.as_str()).filter(|name| *name != own.name).collect(), opened);
        let mut answers: HashMap<_, _> =
            others.await.into_iter().chain([own]).map(|it| (it.name.clone(), it)).collect();
        let answer = |site: &cep_node::Site| {
            let (name, parent) = (site.name.clone(), site.parent.map(|parent| tree.sites[parent].name.clone()));
            answers.remove(&site.name).unwrap_or(NodeStatus { name, parent, ..NodeStatus::default() })
        };
        sites().map(answer).collect()
    }

    /// With some open keys of the rule `opened`.
    pub async fn status(&self, opened: Option<&str>) -> Result<Status, Error> {
        let own = self.driver.clone().report(opened.map(String::from)).await?;
        let (last_change, setup) = (self.last_change().await?, self.driver.setup.borrow().clone());
        let (node, bypassed) = (own.name.clone(), setup.iter().flat_map(|it| it.deployment.revision.bypassed.clone()));
        let mut status =
            Status { node, last_change, rules: own.rules.clone(), bypassed: bypassed.collect(), nodes: vec![own] };
        let Some(setup) = setup else { return Ok(status) };
        opened.map(|rule| setup.rule(rule)).transpose()?;
        if let Some(own) = status.nodes.pop() {
            status.nodes = self.survey(own, opened).await;
        }
        let mut rules: HashMap<_, _> = status.rules.iter_mut().map(|rule| (rule.name.clone(), rule)).collect();
        for node in &mut status.nodes {
            // Rules are told once, for all nodes together.
            for more in std::mem::take(&mut node.rules).into_iter().filter(|_| node.name != status.node) {
                rules.entry(more.name.clone()).and_modify(|rule| rule.add(more));
            }
        }
        find_waits(&setup, &mut status);
        Ok(status)
    }
}

impl RuleStatus {
    /// Several nodes may have sinks for the same matches, so of those the largest count stands.
    fn add(&mut self, more: RuleStatus) {
        if more.matches > self.matches {
            (self.matches, self.match_rate, self.latency_seconds) =
                (more.matches, more.match_rate, more.latency_seconds);
        }
        self.open_keys += more.open_keys;
        self.state_bytes += more.state_bytes;
        self.dropped += more.dropped;
        self.withdrawn = self.withdrawn.max(more.withdrawn);
        self.history_bytes += more.history_bytes;
        self.repair_seconds = self.repair_seconds.into_iter().chain(more.repair_seconds).reduce(f64::min);
        self.problem = self.problem.take().or(more.problem);
        self.open.extend(more.open);
    }
}

fn find_waits(setup: &Setup, status: &mut Status) {
    let known: HashMap<_, _> =
        status.nodes.iter().flat_map(|node| &node.sources).map(|source| (&source.name, source)).collect();
    let told: Vec<_> = setup
        .sources
        .iter()
        .map(|source| known.get(&source.name).map(|told| (told.lag_seconds, !told.up && !told.past_patience)))
        .collect();
    let behind =
        BEHIND + if setup.network.terms.is_process { 0.0 } else { 2.0 * seconds(setup.network.terms.heartbeat) };
    let slow = |sources: BTreeSet<usize>| {
        let lead = sources.iter().filter_map(|&source| told[source]?.0).min_by(f64::total_cmp);
        let is_slow = |source: &usize| match (
            told[*source],
            if setup.sources[*source].settings.keeps_wall_time { Some(0.0) } else { lead },
        ) {
            (None | Some((_, true)), _) => true,
            (Some((lag, _)), lead) => lead.is_some_and(|lead| lag.is_none_or(|lag| lag > lead + behind)),
        };
        sources.iter().copied().filter(is_slow).map(|source| setup.sources[source].name.clone()).collect::<Vec<_>>()
    };
    let graph = &setup.network.graph;
    for (shard, number) in graph.shards.iter().zip(0..) {
        let (unit, mut sinks) = (&graph.units[shard.unit], status.nodes.iter_mut().flat_map(|node| &mut node.sinks));
        let sources = graph.sources_of(graph.inputs(number));
        let (all, mut slow) = (sources.len(), slow(sources));
        let is_missed =
            |name: &mut String| setup.source(name).is_some_and(|it| setup.sources[it].settings.keeps_wall_time);
        let missed = Vec::from_iter(
            (shard.is_impatient && slow.len() < all).then(|| slow.extract_if(.., is_missed)).into_iter().flatten(),
        );
        let waits = match unit.work {
            // After a change in between, the rules that were told are others.
            Work::Rule { rule, .. } if let Some(rule) = status.rules.get_mut(rule) => {
                add_names(&mut rule.without, missed);
                &mut rule.waits_for
            }
            Work::Sink(_) if let Some(sink) = sinks.find(|sink| sink.name == unit.name) => &mut sink.waits_for,
            _ => continue,
        };
        add_names(waits, slow);
    }
}

fn add_names(names: &mut Vec<String>, more: Vec<String>) {
    names.extend(more);
    names.sort();
    names.dedup();
}
