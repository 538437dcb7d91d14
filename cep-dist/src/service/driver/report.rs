//! What one node says of itself.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use cep_core::eval::seconds;
use cep_core::exec::Load;
use cep_core::place::Watermark;
use cep_lang::{Nanos, SECOND, Value, format_duration};

use cep_node::format::checkpoint::Troubles;
use cep_node::{Forces, Hosted, Network};

use super::figures::Counter;
use super::worker::Worker;
use super::{Driver, Handle};
use crate::service::error::Error;
use crate::service::setup::Setup;
use crate::service::status::{
    Focus, KeptMatch, LinkStatus, NodeStatus, OpenKey, Problem, Pull, RuleStatus, Severity, SinkStatus, SourceStatus,
    Time, UnitStatus,
};

/// A brief report has so many units, and any has so many of the episodes that are firing.
const UNITS_SHOWN: usize = 12;
pub const FIRING_SHOWN: usize = 100;
/// For so long what was late, rejected or dropped is a problem.
pub(super) const RECENT: Nanos = 300 * SECOND;

/// The worst that has gone wrong with a source's records after some time.
pub(super) fn trouble(troubles: &Troubles, since: Nanos) -> Option<String> {
    let ahead = format_duration((troubles.ahead_by + SECOND / 2) / SECOND * SECOND);
    let told = [
        (troubles.unrepaired, "events have come too late to be repaired; /v1/rejects has the latest".into()),
        (troubles.rejected, "records have been rejected; /v1/rejects has the latest".into()),
        (
            troubles.ahead,
            format!(
                "events are dated {ahead} ahead of this clock, and wait for their time; is a sender's clock wrong?"
            ),
        ),
        (troubles.repaired, "events have come late; each rule repairs them as far back as its history goes".into()),
    ];
    told.into_iter().find(|(at, _)| *at > Some(since)).map(|(_, words)| words)
}

impl Handle {
    pub async fn report(self, focus: Focus) -> Result<NodeStatus, Error> {
        let of_worker = self.worker.ask(move |worker| worker.report(&focus)).await?;
        self.ask(|driver| driver.report(of_worker)).await
    }
}

impl Worker {
    fn report(&self, focus: &Focus) -> NodeStatus {
        let state = self.processor.state();
        let link = |(name, peer): (&String, &cep_node::format::checkpoint::Peer)| LinkStatus {
            peer: name.clone(),
            sent_bytes: peer.bytes_sent,
            received_bytes: peer.bytes_received,
            send_rate: self.figures.rate(&Counter::Sent(name.clone()), peer.bytes_sent),
            ..LinkStatus::default()
        };
        let obstacles =
            state.agreement.barrier.needed.iter().filter(|(node, _)| state.agreement.awaited.contains(node));
        let mut status = NodeStatus {
            name: state.name.clone(),
            reachable: true,
            answered: Some(Time::now()),
            closed: self.processor.is_closed(),
            generation: state.change.generation,
            change_waits_for: state.agreement.awaited.clone(),
            change_obstacles: obstacles.map(|(node, why)| format!("It needs `{node}`, since {why}.")).collect(),
            behind: state.absences.iter().map(|(name, absence)| (name.clone(), absence.generation)).collect(),
            central_rate: self.figures.rate(&Counter::Central, state.central_bytes),
            moves_made: state.moves_made,
            moves: state.moves.clone(),
            links: state.peers.iter().map(link).collect(),
            ..NodeStatus::default()
        };
        if !status.change_waits_for.is_empty() {
            let text =
                format!("waits for {}. {}", status.change_waits_for.join(", "), status.change_obstacles.join(" "));
            status.problems.push(Problem::new(
                &state.name,
                ("change", &state.name),
                Severity::Warning,
                text,
                Some(Time(state.agreement.began)),
            ));
        }
        let Some(network) = self.processor.deployment().map(|deployment| &deployment.network) else { return status };
        let rules = &network.graph.program.plan.rules;
        let opened = focus.rule.as_ref().and_then(|name| rules.iter().position(|rule| rule.name == name));
        let mut loads: Vec<_> = rules.iter().map(|_| (Load::default(), 0, None)).collect();
        for (number, hosted) in self.processor.hosted(opened, !focus.brief) {
            let unit = &network.graph.units[number];
            let is_notable = opened.map_or(unit.has_state(), |rule| unit.rules().contains(&rule));
            if !network.terms.is_process && (!focus.brief || is_notable && status.units.len() < UNITS_SHOWN) {
                status.units.push(unit_status(network, number, &hosted));
            }
            (status.state_bytes, status.unit_count) = (status.state_bytes + hosted.load.bytes, status.unit_count + 1);
            if let Some(rule) = unit.rule() {
                let (load, history_bytes, reach) = &mut loads[rule];
                *history_bytes += hosted.history_bytes;
                *reach = hosted.reach.into_iter().chain(*reach).min();
                (load.keys, load.bytes) = (load.keys + hosted.load.keys, load.bytes + hosted.load.bytes);
                load.sample.extend(hosted.load.sample);
            }
        }
        let (mut firing, mut counts) = (Vec::from_iter(self.processor.firing()), HashMap::<&str, u64>::new());
        firing.iter().for_each(|it| *counts.entry(&it.rule).or_default() += 1);
        firing.retain(|it| focus.rule.as_ref().is_none_or(|rule| it.rule == *rule));
        (firing.len() > FIRING_SHOWN).then(|| firing.select_nth_unstable_by_key(FIRING_SHOWN, |it| Reverse(it.found)));
        let shown = firing.into_iter().take(FIRING_SHOWN).filter_map(|it| KeptMatch::of(&state.name, it));
        status.firing = shown.map(|it| KeptMatch { firing: true, ..it }).collect();
        for (rule, (load, history_bytes, reach)) in rules.iter().zip(loads) {
            let (firing, repair_seconds) = (counts.get(&*rule.name).copied().unwrap_or(0), reach.map(seconds));
            let rule =
                status.rules.push_mut(RuleStatus { history_bytes, repair_seconds, firing, ..self.rule(rule, &load) });
            if let Some((text, totals)) = rule.problem.clone().zip(state.rules.get(&rule.name)) {
                status.problems.push(Problem::new(
                    &state.name,
                    ("rule", &rule.name),
                    Severity::Error,
                    text,
                    Some(Time(totals.dropped_at)),
                ));
            }
        }
        NodeStatus { max_state: network.terms.max_state, ..status }
    }

    fn rule(&self, rule: &cep_lang::plan::Rule, load: &Load) -> RuleStatus {
        let (name, time) = (rule.name.to_string(), |time: &Option<Nanos>| time.filter(|it| *it < Nanos::MAX).map(Time));
        let totals = self.processor.state().rules.get(&name).copied().unwrap_or_default();
        let spelled = |key: &[Value]| {
            rule.key
                .iter()
                .zip(key)
                .map(|(name, value)| format!("{name}: {}", value.spelled()))
                .collect::<Vec<_>>()
                .join(", ")
        };
        RuleStatus {
            paused: self.processor.is_paused(&name),
            matches: totals.matches,
            match_rate: self.figures.rate(&Counter::Matches(name.clone()), totals.matches),
            open_keys: load.keys,
            state_bytes: load.bytes,
            dropped: totals.dropped,
            latency_seconds: self.figures.latency(&name),
            withdrawn: totals.withdrawn,
            problem: (totals.dropped > 0 && totals.dropped_at > cep_io::now() - RECENT)
                .then(|| "it has dropped late events that its history does not reach, state at `max_state`, or matches that lost events could have changed".into()),
            open: load
                .sample
                .iter()
                .map(|(key, since, due)| OpenKey { key: spelled(key), parts: key.iter().map(Value::to_string).collect(), since: time(since), due: time(due), outlook: None })
                .collect(),
            name,
            ..RuleStatus::default()
        }
    }
}

impl Driver {
    /// Adds to what the worker has said.
    fn report(&mut self, mut of_worker: NodeStatus) -> NodeStatus {
        of_worker.problems.extend(self.problems());
        NodeStatus {
            parent: self.parent(),
            problem: self.problem(),
            broker_problem: self.parts.broker.as_ref().and_then(|broker| broker.health.problem()),
            store_bytes: self.store.bytes(),
            keeps_matches: !self.store.log.is_empty(),
            waiting_bytes: self.waiting_bytes(),
            sources: self.setup.as_ref().map(|setup| self.sources(setup)).unwrap_or_default(),
            sinks: self.sinks(),
            links: self.links(&of_worker.links),
            ..of_worker
        }
    }

    /// In the deployment, which may have changed since the process started.
    pub(super) fn parent(&self) -> Option<String> {
        let parent = self.gauges.peers.iter().find(|(_, peer)| peer.is_parent() && !peer.has_left);
        parent.map(|(name, _)| name.clone()).or_else(|| self.local.parent.clone())
    }

    fn sources(&self, setup: &Setup) -> Vec<SourceStatus> {
        let status = |(_, source): (usize, &crate::service::setup::Source)| {
            let state = self.intake.sources.get(&source.name)?;
            let (totals, progress, (history_bytes, whole_from)) = (state.totals, state.progress(), state.history());
            let running = self.parts.sources.get(&source.name)?;
            let (health, past_patience) = (&running.task.health, running.pacer.is_past_patience());
            Some(SourceStatus {
                name: source.name.clone(),
                records: totals.read,
                record_rate: self.figures.rate(&Counter::Records(source.name.clone()), totals.read),
                ignored: totals.ignored,
                rejected: totals.rejected,
                late: totals.late,
                bad_values: totals.bad_values,
                lost: health.lost.load(Relaxed),
                failures: health.failures.load(Relaxed),
                lag_seconds: progress.clock.map(|clock| seconds(cep_io::now().saturating_sub(clock).max(0))),
                past_patience,
                repaired: totals.repaired,
                lateness_seconds: seconds(progress.lateness),
                history_bytes,
                history_seconds: progress
                    .watermark
                    .checked_sub(whole_from)
                    .filter(|_| whole_from > Nanos::MIN)
                    .map(seconds),
                up: running.problem().is_none(),
                problem: running.problem().or_else(|| trouble(&state.troubles, cep_io::now() - RECENT)),
            })
        };
        setup.sources_at(&self.local.name).filter_map(status).collect()
    }

    fn sinks(&self) -> Vec<SinkStatus> {
        let status = |(name, sink): (&String, &super::parts::RunningSink)| {
            let (queue, health) = (self.store.queue(name), &sink.task.health);
            let ((waiting, waiting_bytes), (kept, _), cursor) = (queue.backlog(), queue.kept(), queue.cursor());
            Some(SinkStatus {
                name: name.strip_prefix("sink ").map_or_else(|| format!("[{name}]"), String::from),
                removed: sink.is_removed,
                delivered: cursor.done.saturating_sub(kept + cursor.tally.discarded),
                waiting,
                waiting_bytes,
                refused: cursor.tally.refused,
                kept,
                failures: health.failures.load(Relaxed),
                problem: sink.problem(&queue),
                waits_for: Vec::new(),
            })
        };
        self.parts.sinks.iter().filter_map(status).collect()
    }

    fn links(&self, counted: &[LinkStatus]) -> Vec<LinkStatus> {
        let gauges = &self.gauges;
        let status = |(peer, running): (&String, &super::parts::RunningLink)| {
            let watermark = gauges.link_watermarks.get(peer).filter(|watermark| **watermark > Watermark::BEGUN.time);
            LinkStatus {
                peer: peer.clone(),
                waiting_bytes: self.store.queue(&running.queue).backlog().1,
                silent_seconds: running.heard.borrow().elapsed().as_secs_f64(),
                lag_seconds: watermark.map(|watermark| seconds(gauges.reached.saturating_sub(*watermark).max(0))),
                problem: running.task.health.problem(),
                ..counted.iter().find(|link| link.peer == *peer).cloned().unwrap_or_default()
            }
        };
        self.parts
            .links
            .iter()
            .filter(|(peer, _)| !gauges.peers.get(*peer).is_some_and(|peer| peer.has_left))
            .map(status)
            .collect()
    }
}

fn unit_status(network: &Network, unit: usize, hosted: &Hosted) -> UnitStatus {
    let (unit, rate) = (&network.graph.units[unit], |force: f32| f64::from(force) / seconds(network.terms.heartbeat));
    let pull = |(towards, forces): (usize, Forces)| Pull {
        towards: network.tree.sites[towards].name.clone(),
        forwarding: rate(forces.forwarding),
        execution: rate(forces.execution),
        storage: rate(forces.storage),
        friction: rate(forces.friction),
    };
    UnitStatus {
        name: unit.name.clone(),
        kind: unit.kind().into(),
        shards: hosted.shards,
        fixed_shards: hosted.fixed_shards,
        state_bytes: hosted.load.bytes,
        waiting_events: hosted.waiting,
        output_rate: rate(hosted.output as f32),
        pinned: hosted.is_pinned,
        pull: hosted.pulled.filter(|(_, forces)| forces.net().is_finite()).map(pull),
    }
}
