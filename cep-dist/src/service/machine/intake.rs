//! Records and the passing of time, on their way into the engine.

use std::collections::{BTreeSet, VecDeque};

use bytes::Bytes;
use cep_core::ProblemKind;
use cep_core::internal::{Batch, Notice};
use cep_io::{RecordReader, Records};
use cep_lang::{Nanos, SECOND, Value};
use serde::{Deserialize, Serialize};

use super::{Engine, Machine, remember};
use crate::Gap;
use crate::service::setup::Setup;

/// How many `Idempotency-Key`s, and how many bad or late records, are kept for each source.
const KEYS_KEPT: usize = 100_000;
const REJECTS_KEPT: usize = 1000;
const REJECT_CHARACTERS: usize = 2000;
const PROBLEMS_TOLD: usize = 10;

/// What became of some records, all of which are stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Receipt {
    /// How many there were.
    pub records: u64,
    /// Those of no declared type.
    pub ignored: u64,
    /// Those that could not be read, or had no good time.
    pub rejected: u64,
    /// Those that were older than the lateness allows.
    pub late: u64,
    /// The values that were not of their declared type, and became null.
    pub bad_values: u64,
    /// Whether their key had been seen, so that they were not taken again.
    pub duplicate: bool,
    /// The first few faults, in words.
    pub problems: Vec<String>,
}

/// A bad or late record.
#[derive(Clone, Serialize, Deserialize)]
pub struct Reject {
    pub source: String,
    pub arrived: String,
    pub kind: String,
    pub reason: String,
    pub record: String,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SourceState {
    /// The sum of its receipts.
    pub totals: Receipt,
    pub position: Bytes,
    pub rejects: VecDeque<Reject>,
    /// The time of its last event.
    previous: Option<Nanos>,
    /// The latest time of any.
    pub(super) latest: Option<Nanos>,
    keys: VecDeque<u128>,
    /// The same keys, once some have been looked for.
    #[serde(skip)]
    known: BTreeSet<u128>,
}

impl SourceState {
    /// Notes a key, and says whether it is new.
    fn admit(&mut self, key: u128) -> bool {
        if self.known.is_empty() {
            self.known.extend(&self.keys);
        }
        let is_new = self.known.insert(key);
        self.keys.extend(is_new.then_some(key));
        if self.keys.len() > KEYS_KEPT {
            self.keys.pop_front().inspect(|oldest| _ = self.known.remove(oldest));
        }
        is_new
    }
}

impl Machine {
    pub(super) fn take_records(&mut self, name: &str, all: &[Records], key: Option<u128>, position: &Bytes) -> Receipt {
        let Some((setup, number)) =
            self.setup.clone().and_then(|setup| setup.source(name).map(|number| (setup, number)))
        else {
            return Receipt::default();
        };
        let (source, now, mut state) =
            (&setup.sources[number], self.kept.now, self.kept.sources.remove(name).unwrap_or_default());
        let mut receipt = Receipt { duplicate: key.is_some_and(|key| !state.admit(key)), ..Receipt::default() };
        state.position = position.clone();
        for records in if receipt.duplicate { &[] } else { all } {
            let fresh = || RecordReader::new(source.input.syntax.format, &source.input.options, &setup.program.schema);
            let reader = self.readers.entry(number).or_insert_with(fresh);
            let mut decoded = reader.read(records, now, now.saturating_add(source.max_ahead), &mut state.previous);
            self.archive_records(&setup, source, records);
            let notices = self.feed(&setup, number, Some(&decoded.batch), source.keeps_wall_time.then_some(now), None);
            decoded.add_late(&notices);
            receipt.records += records.count() as u64;
            receipt.ignored += decoded.ignored;
            let latest = decoded.batch.latest_time();
            state.latest = state.latest.max(latest);
            let is_old = source.keeps_wall_time && latest.is_some_and(|time| time < now - 60 * SECOND);
            for (at, problem) in decoded.problems.iter().enumerate() {
                *match problem.kind {
                    ProblemKind::Late => &mut receipt.late,
                    ProblemKind::BadValue => &mut receipt.bad_values,
                    _ => &mut receipt.rejected,
                } += 1;
                let cure = if is_old && problem.kind == ProblemKind::Late {
                    "; for events of the past, give the source clock = \"event\""
                } else {
                    ""
                };
                if receipt.problems.len() < PROBLEMS_TOLD {
                    receipt.problems.push(format!(
                        "line {}: {}: {}{cure}",
                        records.line(problem.record),
                        problem.kind,
                        problem.reason
                    ));
                }
                if decoded.problems.len() - at <= REJECTS_KEPT {
                    let (record, kind) = (
                        records.text(problem.record).chars().take(REJECT_CHARACTERS).collect(),
                        problem.kind.to_string(),
                    );
                    let reject = Reject {
                        source: name.into(),
                        arrived: Value::Time(now).to_string(),
                        kind,
                        reason: format!("{}{cure}", problem.reason),
                        record,
                    };
                    remember(&mut state.rejects, REJECTS_KEPT, reject);
                }
            }
        }
        let totals = &mut state.totals;
        totals.records += receipt.records;
        totals.ignored += receipt.ignored;
        totals.rejected += receipt.rejected;
        totals.late += receipt.late;
        totals.bad_values += receipt.bad_values;
        self.kept.sources.insert(name.into(), state);
        receipt
    }

    pub(super) fn tick(&mut self, name: &str, time: Nanos) {
        if let Some((setup, source)) =
            self.setup.clone().and_then(|setup| setup.source(name).map(|source| (setup, source)))
        {
            self.feed(&setup, source, None, Some(time), Some(time));
        }
    }

    pub(super) fn go_on(&mut self, peer: Option<&str>, sources: &[(String, Nanos)]) {
        let Some(setup) = self.setup.clone() else { return };
        let excused: Vec<_> = sources.iter().filter_map(|(name, until)| Some((setup.source(name)?, *until))).collect();
        if let Some(peer) = peer {
            self.with_member(|member, network| {
                member.link_to(network, peer).map(|link| member.node.go_on_without(network, link, &excused))
            });
            return;
        }
        for (source, until) in excused {
            let Some(from) = self.progress(source).map(|progress| progress.horizon).filter(|from| *from < until) else {
                continue;
            };
            let (gap, written) = (Gap { source, from, until }, &setup.sources[source]);
            self.with_member(|member, _| member.node.learn_gap(gap, None))
                .unwrap_or_else(|| gap.add_to(&mut self.kept.gaps));
            let clock = until.saturating_add(written.lateness);
            self.feed(&setup, source, None, written.keeps_wall_time.then_some(clock), Some(clock));
        }
    }

    /// Gives a source any of these: the `wall` clock, some events, and a `tick` of its own clock.
    fn feed(
        &mut self,
        setup: &Setup,
        source: usize,
        batch: Option<&Batch>,
        wall: Option<Nanos>,
        tick: Option<Nanos>,
    ) -> Vec<Notice> {
        let Engine::Alone(runtime) = &mut self.engine else {
            let notices = self.with_member(|member, network| {
                let sequencer = member.sequencers.get_mut(&source)?;
                wall.inspect(|wall| sequencer.set_wall(*wall));
                tick.inspect(|time| sequencer.tick(*time));
                let notices = batch.map(|batch| sequencer.push(batch));
                member.release(network, source);
                notices
            });
            return notices.flatten().unwrap_or_default();
        };
        let mut found = Vec::new();
        wall.inspect(|wall| runtime.set_wall(source, *wall));
        tick.inspect(|time| runtime.tick(source, *time, &mut |one| found.push(one)));
        let notices = batch.map(|batch| runtime.push(source, setup.program.route(batch), &mut |one| found.push(one)));
        for one in found {
            let reported = cep_core::internal::reported(&one);
            let without = Gap::sources_within(&self.kept.gaps, reported.start, reported.end);
            self.deliver(setup, &one, &without, None);
        }
        notices.unwrap_or_default()
    }
}
