//! Matches on their way into the queues of sinks, and what goes to the archive.

use std::sync::Arc;

use bytes::Bytes;
use cep_core::Match;
use cep_core::internal::{Year, reported};
use cep_io::Records;
use cep_io::archive::{Archived, Origin};
use cep_io::connect::Outgoing;
use cep_lang::Value;

use super::{Machine, remember};
use crate::item::encode;
use crate::service::setup::{Setup, Sink, Source};

pub const ARCHIVE: &str = "archive";
/// How many matches are kept to be looked at, unless they are longer than so many bytes.
const SHOWN: usize = 100;
const SHOWN_BYTES: usize = 64 << 10;

pub fn sink_queue(name: &str) -> String {
    format!("sink {name}")
}

impl Machine {
    /// In a network each sink gets its matches by itself, and so is named. `without` has sources' numbers.
    pub(super) fn deliver(&mut self, setup: &Setup, found: &Match, without: &[usize], only: Option<usize>) {
        let (plan, parts) = (&setup.program.plan, reported(found));
        let (number, here) = (parts.rule as usize, &self.kept.name);
        let (rule, takes) =
            (&plan.rules[number], |(_, sink): &(usize, &Sink)| sink.node == *here && sink.takes[number]);
        let takers: Vec<_> = setup.sinks.iter().enumerate().filter(takes).collect();
        let is_first =
            only.is_none() || only == takers.iter().min_by_key(|(_, sink)| !sink.has_all_sources).map(|(at, _)| *at);
        let tally = self.kept.rules.entry(rule.name.to_string()).or_default();
        tally.matches += u64::from(is_first);
        let clears = rule.clear.as_ref().map(|_| tally.began);
        // Even a paused rule ends its episodes, or an alert would fire for ever.
        let resolves = clears.is_some() && matches!(parts.fields.last(), Some(Value::Bool(true)));
        if takers.is_empty() || self.is_paused(&rule.name) && !resolves {
            return;
        }
        let mut json = found.to_string();
        if !without.is_empty() {
            let names = serde_json::Value::from_iter(without.iter().map(|&source| setup.sources[source].name.as_str()));
            json.insert_str(json.len() - 1, &format!(",\"without\":{names}"));
        }
        let (line, key) = (Arc::<str>::from(json.as_str()), rule.key.iter().zip(&parts.key));
        let key = key.map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let item = Bytes::from(encode(&Outgoing { json, id: found.id(), key, clears }));
        for (_, sink) in takers.iter().filter(|(at, _)| only.is_none_or(|only| only == *at)) {
            self.effects.queued.entry(sink_queue(&sink.name)).or_default().push(item.clone());
        }
        if !is_first {
            return;
        } else if line.len() <= SHOWN_BYTES {
            remember(&mut self.kept.matches, SHOWN, Arc::clone(&line));
        }
        self.effects.matched.push((rule.name.clone(), line));
        let names = plan.types[plan.match_type(number)].fields.iter().map(|field| field.name.to_string());
        let (arrival, start, end) = (self.kept.now, parts.start, parts.end);
        self.archive(setup, || Archived::Match {
            rule: rule.name.to_string(),
            id: found.id(),
            arrival,
            start,
            end,
            fields: names.zip(parts.fields.clone()).collect(),
        });
    }

    pub(super) fn archive_records(&mut self, setup: &Setup, source: &Source, records: &Records) {
        let (options, arrival) = (&source.input.options, self.kept.now);
        let origin = || Origin {
            name: source.name.clone(),
            format: source.input.syntax.format,
            event_type: options.bound_type.map(|bound| setup.program.plan.types[bound].name.to_string()),
            zone: jiff::fmt::temporal::DateTimePrinter::new()
                .time_zone_to_string(&options.zone)
                .unwrap_or("UTC".into()),
            year: if let Year::BeginsIn(year) = options.year { Some(year) } else { None },
        };
        self.archive(setup, || Archived::Records { source: origin(), arrival, records: records.clone() });
    }

    fn archive(&mut self, setup: &Setup, item: impl FnOnce() -> Archived) {
        if setup.config.file.archive.is_some() {
            self.effects.queued.entry(ARCHIVE.into()).or_default().push(encode(&item()).into());
        }
    }
}
