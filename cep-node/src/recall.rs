//! Picking from a source's history the events that one rule needs to be run again, and finding their records.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use cep_core::decode::Schema;
use cep_core::events::{Events, Projection};
use cep_core::place::NEVER;
use cep_core::route::Selector;
use cep_core::snapshot;
use cep_io::{RecordReader, Records};
use cep_lang::plan::{Plan, Shape, TypeId};
use cep_lang::{Nanos, Value};
use serde::{Deserialize, Serialize};

use crate::deployment::Deployment;
use crate::format::checkpoint::KeptRecords;
use crate::machine::{Past, read_again};
use crate::pubsub::Query;

/// Small blocks of records are decoded together, up to about so many bytes.
const CHUNK_BYTES: usize = 64 << 10;
const TEXT_BYTES: usize = 4000;

/// Which events are wanted of a [`Query`]'s sources.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Selection {
    /// One of its rules. The others feed that.
    pub rule: usize,
    /// The time of the first event, and the time before which the last is.
    pub from: Nanos,
    /// See `from`.
    pub until: Nanos,
    /// Unless they are none, the parts of the rule's key that must have the values of one of the `keys`.
    pub parts: Vec<usize>,
    /// Each with the time of its first event.
    pub keys: Vec<(Vec<String>, Nanos)>,
    /// Whether those are wanted too that fail the rule's filters.
    pub has_misfits: bool,
    /// Whether those are looked for too that came after the watermark had passed `until`.
    pub has_stragglers: bool,
    /// If given, those that came after this time of the wall clock are left out.
    pub arrived_by: Option<Nanos>,
    /// If given, a node picks no more than about so many bytes for another.
    pub most_bytes: Option<usize>,
}

/// The steps that take one type.
struct Takers {
    projection: Projection,
    selector: Selector,
    /// For each of its filters, the step if that is one of the selection's rule.
    steps: Vec<Option<usize>>,
}

fn takers(plan: &Plan, selection: &Selection) -> BTreeMap<TypeId, Takers> {
    let mut by_type = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    for (number, rule) in plan.rules.iter().enumerate() {
        let is_asked = number == selection.rule;
        let takes_all = is_asked && selection.has_misfits || matches!(&rule.shape, Shape::Pattern(it) if it.strict);
        for (at, step) in rule.steps.iter().enumerate().filter(|(_, it)| it.event_type < plan.declared().len()) {
            let filters = if takes_all { &[][..] } else { &step.filters };
            by_type.entry(step.event_type).or_default().extend([(filters, is_asked.then_some(at))]);
        }
    }
    let of_type = |(event_type, (filters, steps)): (TypeId, (Vec<_>, _))| {
        let fields = plan.types[event_type].fields.len();
        let projection =
            Projection { event_type, facts: vec![None; fields].into(), carried: (0..fields - 1).collect() };
        (event_type, Takers { projection, selector: Selector::new(&filters), steps })
    };
    by_type.into_iter().map(of_type).collect()
}

impl Selection {
    /// The rows that it wants. A key with a list or a null may be any.
    fn rows(&self, plan: &Plan, takers: &Takers, keys: &HashMap<&[String], Nanos>, events: &Events) -> BTreeSet<usize> {
        let has_key = |step: usize, row: usize| {
            let parts = &plan.rules[self.rule].steps[step].key;
            let part = |&at: &usize| {
                Some(events.evaluate(row, parts.get(at)?)).filter(|it| !matches!(it, Value::List(_) | Value::Null))
            };
            let key = Option::<Vec<_>>::from_iter(self.parts.iter().map(|at| Some(part(at)?.to_string())));
            key.is_none_or(|key| {
                key.is_empty() || keys.get(&key[..]).is_some_and(|from| events.places[row].time >= *from)
            })
        };
        let passed = takers.selector.select(events).into_iter().zip(&takers.steps);
        let passed = passed.flat_map(|(rows, step)| rows.into_iter().map(move |row| (usize::from(row), *step)));
        let is_wanted = |&(row, step): &(usize, Option<usize>)| {
            (self.from..self.until).contains(&events.places[row].time) && step.is_none_or(|step| has_key(step, row))
        };
        passed.filter(is_wanted).map(|(row, _)| row).collect()
    }

    /// The wanted events of one source, with all their fields, and the time from which they are whole. It reads the newest
    /// first, for as long as it `may_go_on` with so many bytes.
    pub fn select(
        &self,
        query: &Query,
        (source, past): (usize, &Past),
        may_go_on: impl Fn(usize) -> bool,
    ) -> (Vec<snapshot::Events>, Nanos) {
        let (plan, settings, history) = (query.plan(), &query.deployment.sources[source], &past.history);
        let (takers, keys) = (takers(plan, self), self.keys.iter().map(|(key, from)| (&key[..], *from)).collect());
        let projections = Vec::from_iter(takers.values().map(|it| &it.projection));
        let mut reader =
            RecordReader::new(settings.syntax.format, &settings.options, &Arc::new(Schema::of_all_fields(plan)));
        let (mut selected, mut bytes, mut whole_from) = (Vec::new(), 0, history.whole_from);
        for (latest, read) in history.backwards(self.from, if self.has_stragglers { NEVER } else { self.until }) {
            let Some(stretch) = may_go_on(bytes).then(read).flatten() else {
                whole_from = whole_from.max(latest.saturating_add(1));
                continue;
            };
            let arrived = stretch.partition_point(|it| self.arrived_by.is_none_or(|time| it.arrival <= time));
            for chunk in chunks(&stretch[..arrived]).into_iter().rev() {
                let (mut buffer, is_kept) =
                    (read_again((source, settings), (plan, &mut reader), chunk, &history.redated), may_go_on(bytes));
                buffer.flush();
                buffer.release(plan, &projections, |_, _, events| {
                    let rows = self.rows(plan, &takers[&events.event_type()], &keys, &events);
                    match rows.last() {
                        Some(_) if is_kept => {
                            bytes += selected.push_mut(events.save(plan, rows.into_iter())).rows.len()
                        }
                        Some(&last) => whole_from = whole_from.max(events.places[last].time.saturating_add(1)),
                        None => {}
                    }
                });
            }
        }
        (selected, whole_from)
    }
}

fn chunks(records: &[KeptRecords]) -> Vec<&[KeptRecords]> {
    let mut bytes = 0;
    let is_same = |one: &KeptRecords, _: &KeptRecords| {
        bytes = if bytes < CHUNK_BYTES { bytes + one.block.weight() } else { one.block.weight() };
        bytes < CHUNK_BYTES
    };
    records.chunk_by(is_same).collect()
}

impl Past {
    /// By ordinal, the beginnings of some records of a deployment's source, as they were written.
    pub fn texts(&self, deployment: &Deployment, source: usize, ordinals: &BTreeSet<u64>) -> BTreeMap<u64, String> {
        let (settings, mut texts, mut next) = (&deployment.sources[source], BTreeMap::new(), 0);
        let mut reader = RecordReader::new(settings.syntax.format, &settings.options, &deployment.program().schema);
        while let Some(&first) = ordinals.range(next..).next() {
            let (stretch, end) = self.history.stretch_at(NEVER, first, self.records);
            let end = end.map_or(self.records, |(ordinal, _)| ordinal);
            let ends = stretch.iter().skip(1).map(|it| it.first_ordinal).chain([end]);
            for (KeptRecords { block, arrival, first_ordinal, previous }, end) in stretch.iter().zip(ends) {
                let wanted = ordinals.range(first_ordinal..&end.max(*first_ordinal));
                let Some(records) = wanted.clone().next().map(|_| Records::from(block)) else { continue };
                // A record may count several times.
                let batch = reader.read(&records, *arrival, NEVER, &mut previous.clone()).batch;
                let written = wanted.map(|&it| (it, batch.written((it - first_ordinal) as usize)));
                for (ordinal, text) in
                    written.filter(|(_, at)| *at < records.count()).map(|(it, at)| (it, records.text(at)))
                {
                    texts.insert(ordinal, text[..text.floor_char_boundary(TEXT_BYTES)].into());
                }
            }
            next = end.max(first.saturating_add(1));
        }
        texts
    }
}
