//! What one node says of itself.

use std::sync::atomic::Ordering::Relaxed;

use cep_core::internal::{Load, seconds};
use cep_lang::{Nanos, Value};

use super::Driver;
use super::figures::Counter;
use super::pacing::PAST_PATIENCE;
use crate::graph::Work;
use crate::node::Hosted;
use crate::service::machine::{Engine, Reject};
use crate::service::setup::Setup;
use crate::service::status::{LinkStatus, NodeStatus, OpenKey, Pull, RuleStatus, SinkStatus, SourceStatus, UnitStatus};
use crate::{Forces, Network};

const KEYS_SHOWN: usize = 100;

impl Driver {
    /// With some open keys of the rule `opened`.
    pub fn report(&mut self, opened: Option<&str>) -> NodeStatus {
        let kept = &self.machine.kept;
        let mut status = NodeStatus {
            name: kept.name.clone(),
            parent: self.local.parent.clone(),
            reachable: true,
            closed: self.machine.is_closed(&kept.name),
            generation: kept.change.generation,
            problem: self.problem(),
            broker_problem: self.parts.broker.as_ref().and_then(|broker| broker.health.problem()),
            store_bytes: self.store.bytes(),
            central_rate: self.figures.rate(&Counter::Central, kept.central_bytes),
            moves_made: kept.moves_made,
            moves: kept.moves.iter().cloned().collect(),
            sinks: self.sinks(),
            links: self.links(),
            ..NodeStatus::default()
        };
        let Some(setup) = self.machine.setup.clone() else { return status };
        let (rules, most) = (&setup.program.plan.rules, |rule: usize| {
            if opened == Some(&setup.program.plan.rules[rule].name) { KEYS_SHOWN } else { 0 }
        });
        let mut loads: Vec<_> = rules.iter().map(|_| (Load::default(), 0)).collect();
        match (&mut self.machine.engine, &setup.network) {
            (Engine::Alone(runtime), _) => {
                loads = runtime
                    .counts()
                    .iter()
                    .enumerate()
                    .map(|(rule, counts)| (runtime.load(rule, most(rule)), counts.dropped + counts.overflows))
                    .collect()
            }
            (Engine::Member(member), Some(network)) => {
                status.change_waits_for = member.agreement.awaited.iter().cloned().collect();
                for (unit, hosted) in member.node.hosted(network, opened.map_or(0, |_| KEYS_SHOWN)) {
                    status.units.push(unit_status(network, unit, &hosted));
                    if let Work::Rule { rule, .. } | Work::Gate { rule, .. } = network.graph.units[unit].work {
                        let load = &mut loads[rule].0;
                        (load.keys, load.bytes) = (load.keys + hosted.load.keys, load.bytes + hosted.load.bytes);
                        load.sample.extend(hosted.load.sample.into_iter().take(most(rule)));
                    }
                }
            }
            _ => {}
        }
        status.sources = self.sources(&setup);
        status.rules = rules.iter().zip(loads).map(|(rule, (load, dropped))| self.rule(rule, &load, dropped)).collect();
        status
    }

    fn rule(&self, rule: &cep_lang::plan::Rule, load: &Load, dropped: u64) -> RuleStatus {
        let (name, time) = (rule.name.to_string(), |time: &Option<Nanos>| {
            time.filter(|time| *time < Nanos::MAX).map(|time| Value::Time(time).to_string())
        });
        let tally = self.machine.kept.rules.get(&name).copied().unwrap_or_default();
        let spelled = |key: &[Value]| {
            rule.key
                .iter()
                .zip(key)
                .map(|(name, value)| format!("{name}: {}", value.spelled()))
                .collect::<Vec<_>>()
                .join(", ")
        };
        RuleStatus {
            paused: self.machine.is_paused(&name),
            matches: tally.matches,
            match_rate: self.figures.rate(&Counter::Matches(name.clone()), tally.matches),
            open_keys: load.keys,
            state_bytes: load.bytes,
            dropped: tally.dropped + dropped,
            latency_seconds: self.figures.latency(&name),
            waits_for: Vec::new(),
            open: load
                .sample
                .iter()
                .map(|(key, since, due)| OpenKey { key: spelled(key), since: time(since), due: time(due) })
                .collect(),
            name,
        }
    }

    fn sources(&self, setup: &Setup) -> Vec<SourceStatus> {
        let status = |(number, source): (usize, &crate::service::setup::Source)| {
            let totals =
                self.machine.kept.sources.get(&source.name).map(|state| state.totals.clone()).unwrap_or_default();
            let running = self.parts.sources.get(&source.name)?;
            let (health, past_patience) = (&running.task.health, running.pacer.is_past_patience());
            Some(SourceStatus {
                name: source.name.clone(),
                records: totals.records,
                record_rate: self.figures.rate(&Counter::Records(source.name.clone()), totals.records),
                ignored: totals.ignored,
                rejected: totals.rejected,
                late: totals.late,
                bad_values: totals.bad_values,
                lost: health.given_up.load(Relaxed),
                failures: health.failures.load(Relaxed),
                lag_seconds: self
                    .machine
                    .progress(number)?
                    .clock
                    .map(|clock| seconds(cep_io::now().saturating_sub(clock).max(0))),
                past_patience,
                problem: health.problem().or_else(|| past_patience.then(|| PAST_PATIENCE.into())),
            })
        };
        setup.sources_at(&self.local.name).filter_map(status).collect()
    }

    fn sinks(&self) -> Vec<SinkStatus> {
        let status = |(name, sink): (&String, &super::parts::RunningSink)| {
            let (queue, health) = (self.store.queues.get(name)?, &sink.task.health);
            let ((waiting, waiting_bytes), refused) = (queue.backlog(), health.given_up.load(Relaxed));
            Some(SinkStatus {
                name: name.strip_prefix("sink ").map_or_else(|| format!("[{name}]"), String::from),
                delivered: queue.cursor().done,
                waiting,
                waiting_bytes,
                refused,
                failures: health.failures.load(Relaxed),
                problem: health.problem(),
                waits_for: Vec::new(),
            })
        };
        self.parts.sinks.iter().filter_map(status).collect()
    }

    fn links(&self) -> Vec<LinkStatus> {
        let lag = |peer: &str| {
            let (Engine::Member(member), Some(network)) = (&self.machine.engine, &self.machine.setup.as_ref()?.network)
            else {
                return None;
            };
            let clock = member.node.link_clock(member.link_to(network, peer)?).filter(|clock| *clock > Nanos::MIN)?;
            Some(seconds(member.node.reached().saturating_sub(clock).max(0)))
        };
        let status = |(peer, running): (&String, &super::parts::RunningLink)| {
            let (sent_bytes, received_bytes) =
                self.machine.kept.links.get(peer).map_or((0, 0), |link| (link.bytes_sent, link.bytes_received));
            LinkStatus {
                peer: peer.clone(),
                sent_bytes,
                received_bytes,
                send_rate: self.figures.rate(&Counter::Sent(peer.clone()), sent_bytes),
                waiting_bytes: self.store.queues.get(&running.queue).map_or(0, |queue| queue.backlog().1),
                silent_seconds: running.heard.borrow().elapsed().as_secs_f64(),
                lag_seconds: lag(peer),
                problem: running.task.health.problem(),
            }
        };
        self.parts
            .links
            .iter()
            .filter(|(peer, _)| !self.machine.kept.links.get(*peer).is_some_and(|link| link.has_left))
            .map(status)
            .collect()
    }

    /// The latest bad and late records, source by source.
    pub fn rejects(&self) -> Vec<Reject> {
        self.machine.kept.sources.values().flat_map(|source| &source.rejects).cloned().collect()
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
    let kind = match unit.work {
        Work::Filter { .. } => "filter",
        Work::Gate { .. } => "sub-pattern",
        _ => "rule",
    };
    UnitStatus {
        name: unit.name.clone(),
        kind: kind.into(),
        shards: hosted.shards,
        fixed_shards: hosted.fixed_shards,
        state_bytes: hosted.load.bytes,
        waiting_events: hosted.waiting,
        output_rate: rate(hosted.output as f32),
        pinned: hosted.is_pinned,
        pull: hosted.pulled.filter(|(_, forces)| forces.net().is_finite()).map(pull),
    }
}
