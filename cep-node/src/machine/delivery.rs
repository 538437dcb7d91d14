//! The node's news: matches on their way into the queues of sinks, and what the status counts.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use cep_core::Match;
use cep_core::exec::repair;
use cep_core::matches::{
    Reported, WITHDRAWN, corrected, kind, match_of, news, reported, withdrawal_id, withdrawn_fields, written_id,
};
use cep_core::place::RowKind;
use cep_core::snapshot::{self, encode_all};
use cep_lang::Value;
use cep_lang::plan::Plan;

use super::processor::Processor;
use crate::deployment::{Corrections, Deployment};
use crate::format;
use crate::format::checkpoint::{MoveRecord, RuleTotals};
use crate::format::frame::Reason;
use crate::format::log::{Kind, Logged, Opening, Withheld};
use crate::format::queue::{ARCHIVE, Archivable, Archived, ArchivedMatch, Delivery, sink_queue};
use crate::graph::{Network, Origin};
use crate::node::{Move, News};

const MOVES_KEPT: usize = 20;

/// As its JSON has it.
fn archived(plan: &Plan, found: &Match) -> ArchivedMatch {
    let Reported { rule, start, end, ref fields, .. } = *reported(found);
    let names = plan.types[plan.match_type(rule as usize)].fields.iter().map(|field| field.name.as_str());
    let (rule, (field_names, values)): (_, (_, Vec<_>)) = match found.is_withdrawal() {
        true => (WITHDRAWN, withdrawn_fields(found).into_iter().map(|(name, value)| (name.into(), value)).unzip()),
        false => (found.rule(), names.map(String::from).zip(fields.iter().cloned()).unzip()),
    };
    ArchivedMatch {
        rule: rule.into(),
        id: written_id(found),
        start,
        end,
        field_names,
        field_values: encode_all(values),
    }
}

/// With the sources that it was found `without`.
fn written(found: &Match, without: &[&str]) -> String {
    let mut json = found.to_string();
    if !without.is_empty() {
        json.insert_str(json.len() - 1, &format!(",\"without\":{}", serde_json::Value::from(without)));
    }
    json
}

/// The match that a withdrawal takes back.
fn original(deployment: &Deployment, withdrawal: &Match) -> String {
    match_of(deployment.program(), reported(withdrawal).clone()).to_string()
}

/// What a sink gets of a match, by the corrections that it takes.
fn for_sink(
    deployment: &Deployment,
    sink: usize,
    (found, without): (&Match, &[&str]),
    entry: &Logged,
) -> Option<Delivery> {
    let is_undone = deployment.corrections[sink] == Corrections::Net && kind(found) == RowKind::Withdrawn;
    let json = match (deployment.corrections[sink], news(found)) {
        _ if is_undone => original(deployment, found),
        (Corrections::All, _) | (_, Some(Cow::Borrowed(_))) => entry.json.clone(),
        (_, reverse) => written(&*reverse?, without),
    };
    let is_revised = entry.revision > 0 && !found.is_withdrawal();
    Some(Delivery {
        json,
        id: if is_revised { format!("{}.{}", found.id(), entry.revision) } else { written_id(found) },
        key_names: entry.key_names.clone(),
        key_values: entry.key_values.clone(),
        clears: None,
        is_undone,
        found_at: Some(entry.found),
    })
}

impl Processor {
    pub(super) fn find_first_sinks(&mut self) {
        let Some((node, network)) = self.node() else { return };
        let mut own: Vec<_> = network.sinks.iter().enumerate().filter(|(_, sink)| sink.node == node.id).collect();
        // One that names its sources has only some of the matches.
        own.sort_by_key(|(_, sink)| sink.sources.is_some());
        let mut first = vec![None; network.graph.program.plan.rules.len()];
        own.iter()
            .for_each(|(number, sink)| sink.rules.iter().for_each(|&rule| _ = first[rule].get_or_insert(*number)));
        let mut homes = vec![None; first.len()];
        for sink in network.sinks.iter().filter(|sink| sink.sources.is_none()) {
            sink.rules.iter().for_each(|&rule| _ = homes[rule].get_or_insert(sink.node));
        }
        self.has_copies = homes.into_iter().map(|home| home.is_some_and(|home| home != node.id)).collect();
        self.first_sinks = first;
    }

    pub(super) fn note(&mut self, deployment: &Deployment, all: Vec<News>) {
        let network = &deployment.network;
        if self.is_observed {
            return self.effects.news.extend((!all.is_empty()).then(|| (Arc::clone(network), all)));
        }
        for news in all {
            match news {
                News::Matched { sink, delivery, .. } => self.deliver(deployment, sink, delivery),
                News::Produced { stream, bytes, .. }
                    if let Origin::Source(source) = network.graph.stream(stream).origin =>
                {
                    let above = std::iter::successors(Some(network.sources[source].node), |&node| {
                        network.tree.sites[node].parent
                    });
                    self.state.central_bytes += (above.count() as u64 - 1) * bytes as u64;
                }
                News::Counted { rule, matches, dropped } => {
                    // A sink counts the matches that it takes.
                    let is_untaken = network.terms.is_process && self.first_sinks[rule].is_none();
                    let (now, totals) = (self.state.now, self.totals(&network.graph.program.plan.rules[rule].name));
                    totals.matches += if is_untaken { matches } else { 0 };
                    totals.dropped += dropped;
                    totals.dropped_at = if dropped > 0 { now } else { totals.dropped_at };
                }
                News::Overfull => {
                    self.effects.warnings.push("this node keeps a unit past its limits, since no node has room".into())
                }
                News::SetAside(what) => self.effects.set_aside.push(what),
                News::Moved(moved) => self.note_move(network, &moved),
                _ => {}
            }
        }
    }

    fn totals(&mut self, rule: &str) -> &mut RuleTotals {
        self.state.rules.entry(rule.into()).or_default()
    }

    fn deliver(&mut self, deployment: &Deployment, sink: usize, delivery: repair::Delivery) {
        let repair::Delivery { kind, reported: found, revision, without, .. } = delivery;
        let (network, number) = (&deployment.network, found.rule as usize);
        let (found, is_first) =
            (corrected(deployment.program(), found, kind, revision), self.first_sinks[number] == Some(sink));
        let (rule, parts) = (&deployment.program().plan.rules[number], reported(&found));
        let totals = self.totals(&rule.name);
        *if found.is_withdrawal() { &mut totals.withdrawn } else { &mut totals.matches } += u64::from(is_first);
        let clears = rule.clear.as_ref().map(|_| totals.began);
        let resolves = clears.is_some() && matches!(parts.fields.last(), Some(Value::Bool(true)));
        let without = Vec::from_iter(without.iter().map(|&source| network.sources[source].name.as_str()));
        let (key_names, key_values) =
            rule.key.iter().zip(&parts.key).map(|(name, value)| (name.to_string(), value.to_string())).unzip();
        let mut entry = Logged {
            id: parts.id,
            own_id: found.is_withdrawal().then(|| withdrawal_id(&found)),
            revision,
            found: self.state.now,
            json: written(&found, &without),
            rule: rule.name.to_string(),
            key_names,
            key_values,
            end: parts.end,
            is_late: found.is_late(),
            is_copy: self.has_copies[number],
            sink: network.sinks[sink].name.clone(),
            ..Logged::default()
        };
        let delivery = for_sink(deployment, sink, (&found, &without), &entry).map(|it| Delivery { clears, ..it });
        let (is_plain, opens) =
            (!resolves && !found.is_withdrawal(), clears.is_some() && resolves == found.is_withdrawal());
        // What ends an episode or takes back a match is withheld only with that, or an alert would fire for ever.
        let withheld = match () {
            _ if is_plain && (self.is_paused(&rule.name) || self.was_paused(&rule.name, parts.end)) => {
                Some(Withheld::Paused)
            }
            _ if is_plain || opens => self.is_silenced(&entry).then_some(Withheld::Silenced),
            _ => (clears.is_some() && delivery.is_some() && self.cancels(&entry)).then_some(Withheld::Silenced),
        };
        entry.withheld = withheld.map(i32::from);
        if is_first && withheld.is_none() {
            self.effects.matched.push((found.clone(), entry.json.as_str().into()));
        }
        if is_first && deployment.has_archive && withheld != Some(Withheld::Paused) {
            let item = Some(Archivable::Match(archived(&deployment.program().plan, &found)));
            self.archive(format::encode(&Archived { arrival: self.state.now, item }).into());
        }
        match (delivery, withheld) {
            (Some(delivery), None) => entry.item = Some(self.enqueue(&entry.sink, &delivery)),
            (Some(delivery), Some(Withheld::Silenced)) if opens => {
                let found = if is_first { snapshot::encode(&(kind, parts)) } else { Vec::new() };
                self.owe(Opening { entry: entry.clone(), delivery, found })
            }
            _ => {}
        }
        if found.is_withdrawal() {
            (entry.kind, entry.json) = (Kind::Withdrawn.into(), original(deployment, &found));
        }
        clears.filter(|_| is_first).inspect(|began| self.follow_episode(&found, resolves, *began, &entry));
        let Logged { id, found: now, item, withheld, .. } = entry;
        self.effects.logged.extend(match (is_first, found.is_withdrawal()) {
            (true, _) => Some(entry),
            (false, true) => None,
            (false, false) => {
                let (kind, sink) = (Kind::Passed.into(), entry.sink);
                Some(Logged { kind, id, revision, found: now, sink, item, withheld, ..Logged::default() })
            }
        });
    }

    /// Gives its number among the items of this batch.
    pub(super) fn enqueue(&mut self, sink: &str, delivery: &Delivery) -> u64 {
        let items = self.effects.queued.entry(sink_queue(sink)).or_default();
        items.push(format::encode(delivery).into());
        items.len() as u64 - 1
    }

    /// The latest matches that release 0.1.0 has kept, for the log.
    pub fn take_unlogged(&mut self) -> Vec<Logged> {
        let entry = |json: String| {
            let found: serde_json::Value = json.parse().ok()?;
            let (id, rule) = (u64::from_str_radix(found["id"].as_str()?, 16).ok()?, found["rule"].as_str()?.into());
            let end = found["end"].as_str()?.parse::<jiff::Timestamp>().ok()?.as_nanosecond().try_into().ok()?;
            Some(Logged { id, rule, end, found: self.state.now, json, ..Logged::default() })
        };
        std::mem::take(&mut self.state.matches).into_iter().filter_map(entry).collect()
    }

    pub(super) fn archive(&mut self, item: Bytes) {
        self.effects.queued.entry(ARCHIVE.into()).or_default().push(item);
    }

    fn note_move(&mut self, network: &Network, moved: &Move) {
        let (name, operations) = (|node: usize| network.tree.sites[node].name.clone(), moved.operations);
        let mut units: Vec<_> =
            moved.shards.iter().map(|(shard, _)| network.graph.unit_of(*shard).name.clone()).collect();
        units.dedup();
        let named = [
            ("migrate", true),
            ("replicate", operations.replicate),
            ("decompose", operations.decompose),
            ("recombine", operations.recombine),
        ];
        let reason = match moved.reason {
            Reason::Pulled => "pulled",
            Reason::Swapped => "swapped",
            Reason::Passing => "passing",
            Reason::Evicted => "evicted",
            Reason::Ordered => "ordered",
        };
        let record = MoveRecord {
            time: Value::Time(self.state.now).to_string(),
            units,
            from: name(moved.from),
            to: name(moved.to),
            operations: named.into_iter().filter(|(_, is_so)| *is_so).map(|(name, _)| name.into()).collect(),
            reason: reason.into(),
            state_bytes: moved.bytes as u64,
        };
        self.state.moves_made += 1;
        self.state.moves.push(record.clone());
        self.state.moves.drain(..self.state.moves.len().saturating_sub(MOVES_KEPT));
        self.effects.moved.push(record);
    }
}
