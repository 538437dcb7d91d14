//! From what each node says of itself to the status of all, with what each rule waits for.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cep_core::eval::seconds;
use cep_node::format::frame::Command;
use cep_node::graph::Work;
use cep_node::machine::parts_of;
use futures::future::join_all;

use super::{lock, problems};
use crate::service::control::Control;
use crate::service::driver::FIRING_SHOWN;
use crate::service::error::Error;
use crate::service::net::{PATIENCE, Question};
use crate::service::setup::Setup;
use crate::service::status::{Focus, NodeStatus, RuleStatus, Silence, Status, Time};

/// A source holds up others once it is so many seconds, and two heartbeats, behind them.
const BEHIND: f64 = 5.0;
/// How often the root asks all nodes unbidden, so that it knows what each last said.
const WATCH: Duration = Duration::from_secs(60);
/// For so long one status serves all who look at the console.
const RECENT: Duration = Duration::from_secs(1);

impl Control {
    /// As it is told to another node.
    pub(super) async fn own_report(&self, focus: Focus) -> Result<NodeStatus, Error> {
        let (is_brief, mut own) = (focus.brief, self.driver.clone().report(focus).await?);
        own.rules.retain(|rule| !is_brief || !rule.is_idle());
        Ok(own)
    }

    /// What each node says of itself, each after its parent.
    pub async fn survey(&self, focus: &Focus) -> Result<Vec<NodeStatus>, Error> {
        let (own, setup) = (self.driver.clone().report(focus.clone()).await?, self.driver.setup.borrow().clone());
        let Some((tree, broker)) = setup.as_ref().map(|setup| &setup.network.tree).zip(self.broker.as_ref()) else {
            return Ok(vec![own]);
        };
        let (sites, question) =
            (Vec::from_iter(tree.downwards().iter().map(|&node| &tree.sites[node])), Question::Report(focus.clone()));
        let others = sites.iter().filter(|site| site.name != own.name);
        let answers = join_all(others.map(|site| broker.ask::<NodeStatus>(&site.name, &question, PATIENCE))).await;
        let mut answers = HashMap::<_, _>::from_iter(answers.into_iter().flatten().map(|it| (it.name.clone(), it)));
        let silent = Vec::from_iter(
            sites.iter().map(|it| it.name.clone()).filter(|it| *it != own.name && !answers.contains_key(it)),
        );
        *lock(&self.memory.silent) = silent.iter().map(|name| (name.clone(), Instant::now())).collect();
        answers.values().filter(|_| focus.rule.is_none()).for_each(|answer| self.remember(answer));
        if let Some(root) = answers.get(&sites[0].name).filter(|_| !silent.is_empty()) {
            let told: Option<Vec<_>> = broker.ask(&root.name, &Question::LastKnown(silent), PATIENCE).await;
            told.iter().flatten().for_each(|answer| self.remember(answer));
        }
        answers.insert(own.name.clone(), own);
        let mut last_known = lock(&self.memory.last_known);
        last_known.retain(|name, _| tree.find(name).is_some());
        let answer = |site: &&cep_node::Site| {
            answers.remove(&site.name).unwrap_or_else(|| NodeStatus {
                name: site.name.clone(),
                parent: site.parent.map(|parent| tree.sites[parent].name.clone()),
                last_known: last_known.get(&site.name).cloned().map(Box::new),
                ..NodeStatus::default()
            })
        };
        Ok(sites.iter().map(answer).collect())
    }

    fn remember(&self, answer: &NodeStatus) {
        let mut known = lock(&self.memory.last_known);
        if known.get(&answer.name).is_none_or(|it| it.answered < answer.answered) {
            let mut brief = answer.clone();
            brief.rules.retain(|rule| !rule.is_idle());
            brief.units.retain(|unit| unit.kind != "filter");
            known.insert(answer.name.clone(), NodeStatus { problems: Vec::new(), ..brief });
        }
    }

    pub async fn keep_watch(self) {
        tokio::time::sleep(WATCH / 12).await;
        while self.survey(&Focus::BRIEF).await.is_ok() {
            tokio::time::sleep(WATCH).await;
        }
    }

    /// Something has been changed, which the console must show at once.
    pub async fn forget_status(&self) {
        *self.memory.recent.lock().await = None;
    }

    /// A brief one that may be a moment old.
    pub async fn recent_status(&self) -> Result<Arc<Status>, Error> {
        let mut recent = self.memory.recent.lock().await;
        if let Some((_, status)) = recent.as_ref().filter(|(made, _)| made.elapsed() < RECENT) {
            return Ok(Arc::clone(status));
        }
        let status = self.status(&Focus::BRIEF).await?.into();
        Ok(Arc::clone(&recent.insert((Instant::now(), status)).1))
    }

    /// What one node says of itself, or last said.
    pub async fn node_status(&self, name: &str, is_brief: bool) -> Result<NodeStatus, Error> {
        let status = self.recent_status().await?;
        let names = status.nodes.iter().map(|node| node.name.as_str());
        let known =
            status.nodes.iter().find(|node| node.name == name).ok_or_else(|| Error::not_found("node", name, names))?;
        let asked = Vec::from_iter((!is_brief).then(|| name.to_owned()));
        Ok(self.ask(asked, Question::Report(Focus::default())).await?.0.pop().unwrap_or_else(|| known.clone()))
    }

    pub async fn status(&self, focus: &Focus) -> Result<Status, Error> {
        let (setup, node) = (self.driver.setup.borrow().clone(), self.local.name.clone());
        setup.iter().zip(&focus.rule).try_for_each(|(setup, rule)| setup.rule(rule).map(drop))?;
        let mut nodes = self.survey(focus).await?;
        let own_rules =
            nodes.iter_mut().filter(|it| it.name == node).flat_map(|it| std::mem::take(&mut it.rules)).collect();
        let (last_change, commands) = self
            .driver
            .worker
            .ask(|it| {
                (it.processor.state().change.clone(), Vec::from_iter(it.processor.silences(cep_io::now()).cloned()))
            })
            .await?;
        let silences = commands.iter().filter_map(|command| silence(setup.as_ref()?, command)).collect();
        let bypassed = setup.iter().flat_map(|it| it.deployment.revision.bypassed.clone()).collect();
        let mut status = Status { node, silences, last_change, rules: own_rules, bypassed, nodes, ..Status::default() };
        add_up(&mut status);
        status.firing.retain(|it| focus.rule.as_ref().is_none_or(|rule| it.sent.rule == *rule));
        setup.iter().for_each(|setup| find_waits(setup, &mut status));
        problems::gather(setup.as_deref(), &mut status);
        Ok(status)
    }
}

/// It has no effect once its rule is gone, or has another key.
fn silence(setup: &Setup, command: &Command) -> Option<Silence> {
    let (rule, mut values) = parts_of(&command.subject)?;
    let names = &setup.program.plan.rules.iter().find(|it| it.name == rule)?.key;
    let key = names.iter().map(|name| values.remove_entry(name.as_str())).collect::<Option<_>>()?;
    values.is_empty().then_some(Silence { rule, key, until: Time(command.until?) })
}

/// Rules and episodes are told once, for all nodes together.
fn add_up(Status { rules, nodes, firing, .. }: &mut Status) {
    let is_any_unheard = nodes.iter().any(|node| !node.reachable && node.last_known.is_none());
    rules.iter_mut().for_each(|rule| rule.unknown = is_any_unheard);
    let mut rules: HashMap<_, _> = rules.iter_mut().map(|rule| (rule.name.clone(), rule)).collect();
    nodes.iter_mut().for_each(|node| firing.append(&mut node.firing));
    for node in nodes {
        let unknown = !node.reachable;
        let told = if let Some(last_known) = &mut node.last_known { last_known } else { node };
        firing.append(&mut told.firing);
        for more in std::mem::take(&mut told.rules) {
            rules.entry(more.name.clone()).and_modify(|rule| rule.add(RuleStatus { unknown, ..more }));
        }
    }
    let (mut seen, mut counts) = (BTreeSet::new(), HashMap::<_, u64>::new());
    firing.retain(|it| seen.insert(it.sent.id.clone()));
    firing.iter().for_each(|it| *counts.entry(&it.sent.rule).or_default() += 1);
    counts
        .into_iter()
        .for_each(|(name, count)| _ = rules.get_mut(name).map(|rule| rule.firing = rule.firing.max(count)));
    firing.sort_by_key(|it| std::cmp::Reverse(it.sent.end));
    firing.truncate(FIRING_SHOWN);
}

impl RuleStatus {
    fn is_idle(&self) -> bool {
        [self.matches, self.dropped, self.firing] == [0; 3] && [self.open_keys, self.history_bytes] == [0; 2]
    }

    /// Several nodes may have sinks for the same matches, so of those the largest count stands.
    fn add(&mut self, more: RuleStatus) {
        if more.matches > self.matches {
            (self.matches, self.match_rate, self.latency_seconds) =
                (more.matches, more.match_rate, more.latency_seconds);
        }
        (self.firing, self.unknown) = (self.firing.max(more.firing), self.unknown || more.unknown);
        self.open_keys += more.open_keys;
        self.state_bytes += more.state_bytes;
        self.dropped += more.dropped;
        self.withdrawn = self.withdrawn.max(more.withdrawn);
        self.history_bytes += more.history_bytes;
        self.repair_seconds = self.repair_seconds.into_iter().chain(more.repair_seconds).reduce(f64::min);
        self.problem = self.problem.take().or(more.problem.filter(|_| !more.unknown));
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
    let is_any_slow = !slow((0..setup.sources.len()).collect()).is_empty();
    let can_wait = |unit: usize| is_any_slow && matches!(graph.units[unit].work, Work::Rule { .. } | Work::Sink(_));
    for (shard, number) in graph.shards.iter().zip(0..).filter(|(shard, _)| can_wait(shard.unit)) {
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
