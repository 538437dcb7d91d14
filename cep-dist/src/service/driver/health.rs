//! What is wrong with a node, and since when. A source with `health = true` gets a record whenever a part of its node goes down or comes back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use cep_connect::SourceKind;
use cep_io::Records;
use cep_lang::{Nanos, Value};
use cep_node::format::journal::{Entry, SourceRecords};

use super::Driver;
use super::report::{RECENT, trouble};
use crate::service::status::{Problem, Severity, Time};

/// A part counts as down once it has had a problem for so long, so that a reconnection or a start is no news.
const PATIENCE: Duration = Duration::from_secs(3);

const LOOKS: Duration = Duration::from_millis(100);

/// A kind and a name.
type Part = (String, String);

#[derive(Default)]
pub struct Watch {
    /// Since when each part has had a problem, and when that was last looked at.
    ailing: BTreeMap<Part, Nanos>,
    looked: Option<Instant>,
    /// When the last reload failed, in which generation, and why. A change at any node ends that problem.
    pub failed_reload: Option<(Nanos, u64, String)>,
    /// When the node itself last stopped and why, until that has been told.
    pub stopped: Option<(Nanos, String)>,
}

impl Driver {
    /// The parts that are down.
    fn outages(&self) -> BTreeMap<Part, String> {
        let (parts, mut problems) = (&self.parts, BTreeMap::new());
        let mut add = |kind: &str, name: &str, problem: Option<String>| {
            problems.extend(problem.map(|problem| ((kind.into(), name.into()), problem)))
        };
        parts.sources.iter().for_each(|(name, source)| add("source", name, source.problem()));
        for (queue, sink) in &parts.sinks {
            add("sink", queue.strip_prefix("sink ").unwrap_or(queue), sink.problem(&self.store.queue(queue)));
        }
        for (peer, link) in
            parts.links.iter().filter(|(peer, _)| !self.gauges.peers.get(*peer).is_some_and(|it| it.has_left))
        {
            add("link", peer, link.task.health.problem());
            // A node cannot say that it is down, so its parent does.
            add("node", peer, link.task.health.problem().filter(|_| self.parent().as_ref() != Some(peer)));
        }
        add("node", &self.local.name, self.problem());
        problems
    }

    /// Those, and all else that is wrong just now.
    pub(super) fn problems(&mut self) -> Vec<Problem> {
        let (mut all, now, own) = (self.outages(), cep_io::now(), &self.local.name);
        let of_broker = self.parts.broker.as_ref().and_then(|broker| broker.health.problem());
        all.extend(of_broker.map(|text| (("broker".into(), own.clone()), text)));
        for (name, source) in &self.intake.sources {
            all.extend(trouble(&source.troubles, now - RECENT).map(|text| (("records".into(), name.clone()), text)));
        }
        self.watch.failed_reload.take_if(|(_, generation, _)| *generation < self.gauges.generation);
        if let Some((time, _, cause)) = &self.watch.failed_reload {
            self.watch.ailing.insert(("reload".into(), own.clone()), *time);
            all.insert(
                ("reload".into(), own.clone()),
                format!("failed, and the rules in force are the old ones: {cause}"),
            );
        }
        self.watch.ailing.retain(|part, _| all.contains_key(part));
        let problem = |(part, text): (Part, String)| {
            let (since, (kind, name)) = (Some(Time(*self.watch.ailing.entry(part.clone()).or_insert(now))), part);
            let severity = if kind == "records" { Severity::Warning } else { Severity::Error };
            Problem { node: own.clone(), kind, name, severity, text, since }
        };
        // Whoever asks finds out for itself which nodes are down.
        all.into_iter().map(problem).filter(|it| it.kind != "node" || it.name == *own).collect()
    }

    /// Notes when problems begin, whether or not anyone asks.
    pub(super) fn watch_problems(&mut self) {
        if self.watch.looked.is_none_or(|looked| looked.elapsed() > LOOKS) {
            (self.watch.looked, _) = (Some(Instant::now()), self.problems());
        }
    }

    /// With its cause, if it has failed.
    pub fn note_reload(&mut self, failure: Option<String>) {
        self.watch.failed_reload = failure.map(|cause| (cep_io::now(), self.gauges.generation, cause));
    }

    /// The records of what has changed. Such a source's position is the list of the parts that it has reported down.
    pub(super) fn health_records(&mut self) -> Vec<Entry> {
        let Some(setup) = self.setup.clone().filter(|_| !self.gauges.is_frozen) else { return Vec::new() };
        // If this batch cannot be stored, that is noted anew.
        let stopped = self.watch.stopped.take();
        let mut sources =
            setup.sources_at(&self.local.name).filter(|(_, it)| it.kind == Some(SourceKind::Health)).peekable();
        if sources.peek().is_none() {
            return Vec::new();
        }
        let (problems, now) = (self.outages(), cep_io::now());
        let record = |time: Nanos, (kind, name): &Part, problem: Option<&String>| {
            let (ts, node, up) = (Value::Time(time).to_string(), &self.local.name, problem.is_none());
            serde_json::json!({ "ts": ts, "node": node, "kind": kind, "name": name, "up": up, "problem": problem })
                .to_string()
        };
        let entry = |(_, source): (usize, &crate::service::setup::Source)| {
            let mut down: BTreeSet<Part> =
                serde_json::from_slice(&self.intake.sources.get(&source.name)?.position).unwrap_or_default();
            let (own, mut lines) = (("node".into(), self.local.name.clone()), Vec::new());
            if let Some((time, problem)) = stopped.as_ref().filter(|_| down.insert(own.clone())) {
                lines.push(record(*time, &own, Some(problem)));
            }
            // After a start, a part may not have found out yet that it is still down.
            let is_back =
                |part: &Part| !problems.contains_key(part) && (*part == own || self.started.elapsed() > PATIENCE);
            lines.extend(down.extract_if(.., is_back).map(|part| record(now, &part, None)));
            let is_lasting = |part: &Part| {
                self.watch.ailing.get(part).is_some_and(|since| now - since > PATIENCE.as_nanos() as Nanos)
            };
            let lasting = problems.iter().filter(|(part, _)| is_lasting(part) && down.insert((*part).clone()));
            lines.extend(lasting.map(|(part, problem)| record(now, part, Some(problem))));
            let (blocks, position) = (vec![Records::of_texts(&lines).into()], serde_json::to_vec(&down).ok()?.into());
            (!lines.is_empty()).then(|| {
                Entry::Records(SourceRecords { source: source.name.clone(), blocks, key: Vec::new(), position })
            })
        };
        sources.filter_map(entry).collect()
    }
}
