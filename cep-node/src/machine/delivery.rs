//! The node's news: matches on their way into the queues of sinks, and what the status counts.

use std::sync::Arc;

use std::borrow::Cow;

use bytes::Bytes;
use cep_core::Match;
use cep_core::exec::repair::{self};
use cep_core::matches::{Reported, WITHDRAWN, corrected, match_of, news, reported, withdrawn_fields, written_id};
use cep_core::place::RowKind;
use cep_core::snapshot::encode_all;
use cep_lang::Value;
use cep_lang::plan::Plan;

use super::processor::Processor;
use crate::deployment::{Corrections, Deployment};
use crate::format;
use crate::format::checkpoint::{MoveRecord, RuleTotals};
use crate::format::frame::Reason;
use crate::format::queue::{ARCHIVE, Archivable, Archived, ArchivedMatch, Delivery, sink_queue};
use crate::graph::{Network, Origin};
use crate::node::{Move, News};

/// How many matches are kept to be looked at, unless they are longer than so many bytes.
const SHOWN: usize = 100;
const SHOWN_BYTES: usize = 64 << 10;
const MOVES_KEPT: usize = 20;

fn keep_latest<T>(list: &mut Vec<T>, most: usize) {
    list.drain(..list.len().saturating_sub(most));
}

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

impl Processor {
    pub(super) fn find_first_sinks(&mut self) {
        let Some((node, network)) = self.node() else { return };
        let mut own: Vec<_> = network.sinks.iter().enumerate().filter(|(_, sink)| sink.node == node.id).collect();
        // One that names its sources has only some of the matches.
        own.sort_by_key(|(_, sink)| sink.sources.is_some());
        let mut first = vec![None; network.graph.program.plan.rules.len()];
        own.iter()
            .for_each(|(number, sink)| sink.rules.iter().for_each(|&rule| _ = first[rule].get_or_insert(*number)));
        self.first_sinks = first;
    }

    pub(super) fn note(&mut self, deployment: &Deployment, all: Vec<News>) {
        let network = &deployment.network;
        if self.is_observed {
            return self.effects.news.extend((!all.is_empty()).then(|| (Arc::clone(network), all)));
        }
        let shown = self.effects.matched.len();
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
        let lines = self.effects.matched[shown..].iter().rev().filter(|(_, line)| line.len() <= SHOWN_BYTES);
        let latest: Vec<_> = lines.take(SHOWN).map(|(_, line)| line.to_string()).collect();
        self.state.matches.extend(latest.into_iter().rev());
        keep_latest(&mut self.state.matches, SHOWN);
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
        // Even a paused rule ends its episodes and takes back what is false, or an alert would fire for ever.
        let resolves = clears.is_some() && matches!(parts.fields.last(), Some(Value::Bool(true)));
        if (self.is_paused(&rule.name) || self.was_paused(&rule.name, parts.end)) && !resolves && !found.is_withdrawal()
        {
            return;
        }
        let written = |found: &Match| {
            let mut json = found.to_string();
            if !without.is_empty() {
                let names = without.iter().map(|&source| network.sources[source].name.as_str());
                json.insert_str(json.len() - 1, &format!(",\"without\":{}", serde_json::Value::from_iter(names)));
            }
            json
        };
        let json = written(&found);
        self.effects.matched.extend(is_first.then(|| (found.clone(), json.as_str().into())));
        if is_first && deployment.has_archive {
            let item = Some(Archivable::Match(archived(&deployment.program().plan, &found)));
            self.archive(format::encode(&Archived { arrival: self.state.now, item }).into());
        }
        let is_undone = deployment.corrections[sink] == Corrections::Net && kind == RowKind::Withdrawn;
        let json = match (deployment.corrections[sink], news(&found)) {
            _ if is_undone => match_of(deployment.program(), parts.clone()).to_string(),
            (Corrections::All, _) | (_, Some(Cow::Borrowed(_))) => json,
            (_, Some(reverse)) => written(&reverse),
            (_, None) => return,
        };
        let id = if revision > 0 && !found.is_withdrawal() {
            format!("{}.{revision}", found.id())
        } else {
            written_id(&found)
        };
        let (key_names, key_values) =
            rule.key.iter().zip(&parts.key).map(|(name, value)| (name.to_string(), value.to_string())).unzip();
        let found_at = Some(self.state.now);
        let item = format::encode(&Delivery { json, id, key_names, key_values, clears, is_undone, found_at });
        self.effects.queued.entry(sink_queue(&network.sinks[sink].name)).or_default().push(item.into());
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
        keep_latest(&mut self.state.moves, MOVES_KEPT);
        self.effects.moved.push(record);
    }
}
