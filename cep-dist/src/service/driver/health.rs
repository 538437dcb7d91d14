//! Trouble as events: a source with `health = true` gets a record whenever a part of its node goes down or comes back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use cep_connect::SourceKind;
use cep_io::Records;
use cep_lang::{Nanos, Value};
use cep_node::format::journal::{Entry, SourceRecords};

use super::Driver;

/// A part counts as down once it has had a problem for so long, so that a reconnection or a start is no news.
const PATIENCE: Duration = Duration::from_secs(3);

/// A kind and a name.
type Part = (String, String);

#[derive(Default)]
pub struct Watch {
    /// Since when each part has had a problem.
    ailing: BTreeMap<Part, Instant>,
    /// When the node itself last stopped and why, until that has been told.
    pub stopped: Option<(Nanos, String)>,
}

impl Driver {
    fn problems(&self) -> BTreeMap<Part, String> {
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
        let (problems, now) = (self.problems(), cep_io::now());
        self.watch.ailing.retain(|part, _| problems.contains_key(part));
        problems.keys().for_each(|part| _ = self.watch.ailing.entry(part.clone()).or_insert_with(Instant::now));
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
            let lasting = self
                .watch
                .ailing
                .iter()
                .filter(|(part, since)| since.elapsed() > PATIENCE && down.insert((*part).clone()));
            lines.extend(lasting.map(|(part, _)| record(now, part, problems.get(part))));
            let (blocks, position) = (vec![Records::of_texts(&lines).into()], serde_json::to_vec(&down).ok()?.into());
            (!lines.is_empty()).then(|| {
                Entry::Records(SourceRecords { source: source.name.clone(), blocks, key: Vec::new(), position })
            })
        };
        sources.filter_map(entry).collect()
    }
}
