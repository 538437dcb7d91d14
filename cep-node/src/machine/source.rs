//! One of a node's own sources: from its records to its events in order.

use std::collections::{BTreeSet, VecDeque};

use bytes::Bytes;
use cep_core::ProblemKind;
use cep_core::order::{Progress, SourceBuffer};
use cep_core::snapshot::RecordCounts;
use cep_io::{RecordReader, Records};
use cep_lang::plan::Plan;
use cep_lang::{Nanos, SECOND, Value};
use serde::{Deserialize, Serialize};

use crate::deployment::Deployment;
use crate::format::checkpoint::{self as stored, Reject};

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

/// What a source has had, and its events that wait out their lateness.
pub struct SourceState {
    /// Its number in the deployment.
    pub number: usize,
    /// The sum of its receipts.
    pub totals: RecordCounts,
    /// Its connector's, after the last records.
    pub position: Bytes,
    /// The latest bad and late records.
    pub rejects: VecDeque<Reject>,
    pub(super) buffer: SourceBuffer,
    /// The time of its last event, and the latest of any.
    previous: Option<Nanos>,
    pub(super) latest: Option<Nanos>,
    keys: VecDeque<[u8; 16]>,
    /// The same keys, once some have been looked for.
    known: BTreeSet<[u8; 16]>,
    reader: Option<RecordReader>,
}

impl SourceState {
    pub(super) fn restore(plan: &Plan, number: usize, stored: stored::Source) -> SourceState {
        let stored::Source { totals, position, rejects, previous, latest, keys, buffer } = stored;
        let (buffer, keys) = (SourceBuffer::restore(plan, number, &buffer), keys.as_chunks().0.to_vec().into());
        SourceState {
            number,
            totals,
            position,
            rejects: rejects.into(),
            buffer,
            previous,
            latest,
            keys,
            known: BTreeSet::new(),
            reader: None,
        }
    }

    /// Its stored form. The slow part of the work is left to the caller of the result.
    pub(super) fn snapshot(&self) -> impl FnOnce(&Plan) -> stored::Source + Send + use<> {
        let SourceState { totals, previous, latest, .. } = *self;
        let (position, rejects, keys, buffer) =
            (self.position.clone(), self.rejects.clone(), self.keys.clone(), self.buffer.clone());
        move |plan| {
            let (rejects, keys) = (rejects.into(), Vec::from(keys).into_flattened());
            stored::Source { totals, position, rejects, previous, latest, keys, buffer: buffer.save(plan) }
        }
    }

    /// How far it has come.
    pub fn progress(&self) -> Progress {
        self.buffer.progress()
    }

    /// Notes a key, and says whether it was known.
    pub(super) fn has_had(&mut self, key: [u8; 16]) -> bool {
        if self.known.is_empty() {
            self.known.extend(&self.keys);
        }
        let is_new = self.known.insert(key);
        self.keys.extend(is_new.then_some(key));
        if self.keys.len() > KEYS_KEPT {
            self.keys.pop_front().inspect(|oldest| _ = self.known.remove(oldest));
        }
        !is_new
    }

    /// Decodes some records into its buffer, and adds to their receipt.
    pub(super) fn take(&mut self, deployment: &Deployment, records: &Records, now: Nanos, receipt: &mut Receipt) {
        let settings = &deployment.sources[self.number];
        let fresh = || RecordReader::new(settings.syntax.format, &settings.options, &deployment.program().schema);
        let mut decoded = self.reader.get_or_insert_with(fresh).read(
            records,
            now,
            now.saturating_add(settings.max_ahead),
            &mut self.previous,
        );
        settings.keeps_wall_time.then(|| self.buffer.set_wall(now));
        let notices = self.buffer.push(&decoded.batch);
        decoded.add_late(&notices);
        let (latest, totals) = (decoded.batch.latest_time(), &mut self.totals);
        self.latest = self.latest.max(latest);
        let add = |counts: [&mut u64; 2], more: u64| counts.into_iter().for_each(|count| *count += more);
        add([&mut receipt.records, &mut totals.read], records.count() as u64);
        add([&mut receipt.ignored, &mut totals.ignored], decoded.ignored);
        let is_old = settings.keeps_wall_time && latest.is_some_and(|time| time < now - 60 * SECOND);
        for (at, problem) in decoded.problems.iter().enumerate() {
            let counts = match problem.kind {
                ProblemKind::Late => [&mut receipt.late, &mut totals.late],
                ProblemKind::BadValue => [&mut receipt.bad_values, &mut totals.bad_values],
                _ => [&mut receipt.rejected, &mut totals.rejected],
            };
            add(counts, 1);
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
                self.rejects.drain(..(self.rejects.len() + 1).saturating_sub(REJECTS_KEPT));
                self.rejects.push_back(Reject {
                    source: deployment.network.sources[self.number].name.clone(),
                    arrived: Value::Time(now).to_string(),
                    kind: problem.kind.to_string(),
                    reason: format!("{}{cure}", problem.reason),
                    record: records.text(problem.record).chars().take(REJECT_CHARACTERS).collect(),
                });
            }
        }
    }
}
