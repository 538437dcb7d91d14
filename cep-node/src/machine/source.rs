//! One of a node's own sources: from its records to its events in order.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use cep_core::ProblemKind;
use cep_core::decode::Decoded;
use cep_core::events::Events;
use cep_core::exec::repair::Shelf;
use cep_core::order::{LEAST_LATENESS, Lateness, Notice, Progress, SourceBuffer, backlog, late_by};
use cep_core::place::{RowKind, Watermark};
use cep_core::snapshot::RecordCounts;
use cep_io::{RecordReader, Records};
use cep_lang::plan::Plan;
use cep_lang::{Nanos, SECOND};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::excerpt::{Recent, read_again};
use super::history::{Bounds, RecordHistory};
use super::rejects::{self, IGNORED, REPAIRED, Rejects};
use crate::deployment::{Deployment, SourceSettings};
use crate::format::checkpoint::{self as stored, KeptRecords, Reject, Troubles};
use crate::format::frame::Gap;
use crate::format::journal::Block;
use crate::graph::{Graph, StreamId};

/// How many `Idempotency-Key`s are kept for each source.
const KEYS_KEPT: usize = 100_000;
const PROBLEMS_TOLD: usize = 10;
/// A shorter outage leaves no backlog to speak of, and spreading what follows it could hide a real burst.
const LEAST_OUTAGE: Nanos = 3 * SECOND;

/// What became of some records, all of which are stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
    /// Those of the late ones that are repaired.
    #[serde(default)]
    pub repaired: u64,
    /// The values that were not of their declared type, and became null.
    pub bad_values: u64,
    /// Whether their key had been seen, so that they were not taken again.
    pub duplicate: bool,
    /// The first few faults, in words.
    pub problems: Vec<String>,
}

/// Events of a source, each block with its stream, and the watermark after them.
pub(crate) struct Release {
    pub source: usize,
    pub blocks: Vec<(StreamId, RowKind, Events)>,
    pub watermark: Watermark,
    pub has_ended: bool,
}

/// What a source has had, and its events that wait out their lateness.
pub struct SourceState {
    /// Its number in the deployment.
    pub number: usize,
    /// The sum of its receipts.
    pub totals: RecordCounts,
    /// Its connector's, after the last records.
    pub position: Bytes,
    rejects: Rejects,
    /// When things last went wrong.
    pub troubles: Troubles,
    /// Whether it has had events without a time of their own.
    pub has_undated: bool,
    /// While it is wary, when it last had an event of its outage. Only its host reads this, so it is not stored.
    pub straggled_at: Nanos,
    pub(super) buffer: SourceBuffer,
    pub(super) history: RecordHistory,
    /// The latest time in which it was not waited for.
    pub(super) gap: Option<Gap>,
    /// Neither of these is stored, since only subscribers need them: its new records, and its last outage without times.
    pub(super) recent: Option<Recent>,
    pub(super) outage: Option<Gap>,
    /// When it began, or its node was last replaced.
    pub(super) era: Nanos,
    /// Whether it is reading a file again that it may have read before that.
    pub(super) is_rereading: bool,
    /// While it is wary, its clock when that began.
    wary_since: Option<Nanos>,
    /// The time of its last event, and the latest of any.
    previous: Option<Nanos>,
    pub(super) latest: Option<Nanos>,
    keys: VecDeque<[u8; 16]>,
    /// The same keys, once some have been looked for.
    known: BTreeSet<[u8; 16]>,
    reader: Option<RecordReader>,
}

impl SourceState {
    pub(super) fn restore(
        plan: &Plan,
        number: usize,
        stored: stored::Source,
        shelf: Option<&dyn Shelf>,
    ) -> SourceState {
        let stored::Source { totals, position, previous, latest, troubles, gap, has_undated, wary_since, .. } = stored;
        SourceState {
            number,
            totals,
            position,
            rejects: Rejects::restore(stored.rejects),
            troubles,
            has_undated,
            straggled_at: Nanos::MIN,
            buffer: SourceBuffer::restore(plan, number, &stored.buffer),
            history: stored.history.map_or(RecordHistory::after(latest), |it| RecordHistory::restore(it, shelf)),
            gap,
            recent: None,
            outage: None,
            era: stored.era,
            is_rereading: stored.is_rereading,
            wary_since,
            previous,
            latest,
            keys: stored.keys.as_chunks().0.to_vec().into(),
            known: BTreeSet::new(),
            reader: None,
        }
    }

    /// Its stored form. The slow part of the work is left to the caller of the result.
    pub(super) fn snapshot(&self) -> impl FnOnce(&Plan) -> stored::Source + Send + use<> {
        let SourceState { totals, previous, latest, troubles, gap, has_undated, wary_since, era, is_rereading, .. } =
            *self;
        let (position, rejects, keys) = (self.position.clone(), self.rejects.clone(), self.keys.clone());
        let (buffer, history) = (self.buffer.clone(), self.history.clone());
        move |plan| {
            let (rejects, keys) = (rejects.iter().map(|it| it.1.clone()).collect(), Vec::from(keys).into_flattened());
            let (buffer, history) = (buffer.save(plan), Some(history.save()));
            stored::Source {
                totals,
                position,
                rejects,
                previous,
                latest,
                keys,
                buffer,
                history,
                troubles,
                gap,
                has_undated,
                wary_since,
                era,
                is_rereading,
            }
        }
    }

    /// How far it has come.
    pub fn progress(&self) -> Progress {
        self.buffer.progress()
    }

    /// The latest records that were bad, late or ignored, each with its arrival.
    pub fn rejects(&self) -> impl Iterator<Item = &Arc<(Nanos, Reject)>> {
        self.rejects.iter()
    }

    /// The size of its history, and the time from which that is whole.
    pub fn history(&self) -> (usize, Nanos) {
        (self.history.bytes(), self.history.whole_from)
    }

    /// Whether its watermark waits for senders that are catching up.
    pub fn is_wary(&self) -> bool {
        self.buffer.is_frozen()
    }

    /// Has it order its events as some settings say.
    pub(super) fn follow(&mut self, settings: &SourceSettings, is_of_format_1: bool) {
        match is_of_format_1 {
            true => self.buffer.set_lateness(Lateness::Fixed(settings.least_lateness()), false),
            false => self.buffer.set_lateness(settings.lateness, settings.repair > 0),
        }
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

    fn reader(&mut self, deployment: &Deployment) -> &mut RecordReader {
        let settings = &deployment.sources[self.number];
        let fresh = || RecordReader::new(settings.syntax.format, &settings.options, &deployment.program().schema);
        self.reader.get_or_insert_with(fresh)
    }

    /// Decodes some records into its buffer, and adds to their receipt.
    pub(super) fn take(
        &mut self,
        deployment: &Deployment,
        blocks: &[Block],
        (now, bounds): (Nanos, Bounds),
        receipt: &mut Receipt,
    ) {
        let all = Vec::from_iter(blocks.iter().map(Records::from));
        let (latest, previous) = (now.saturating_add(deployment.sources[self.number].max_ahead), self.previous);
        for (written, decoded) in
            blocks.iter().zip(&all).zip(self.reader(deployment).read_all(&all, now, latest, previous))
        {
            self.admit(deployment, written, decoded, (now, bounds), receipt);
        }
    }

    fn admit(
        &mut self,
        deployment: &Deployment,
        (block, records): (&Block, &Records),
        (mut decoded, previous): (Decoded, Option<Nanos>),
        (now, bounds): (Nanos, Bounds),
        receipt: &mut Receipt,
    ) {
        let (settings, before) = (&deployment.sources[self.number], self.progress());
        // Lines without times would pass for new events, and for a burst.
        if self.is_rereading && decoded.dating.dated == 0 && decoded.batch.latest_time().is_some() {
            return self.buffer.count_from(before.records + records.count() as u64);
        }
        settings.keeps_wall_time.then(|| self.buffer.set_wall(now));
        let floor = before.watermark.saturating_sub(settings.repair);
        let floor = self.gap.filter(|gap| gap.until >= floor).map_or(floor, |gap| gap.from.min(floor));
        let notices = self.buffer.push(&decoded.batch, floor);
        decoded.add_late(&notices);
        self.note_harmless((&deployment.network.sources[self.number].name, now), (records, &decoded), &notices);
        let (previous, latest) = (std::mem::replace(&mut self.previous, previous), decoded.batch.latest_time());
        let kept = KeptRecords { block: block.clone(), arrival: now, first_ordinal: before.records, previous };
        self.history.add(&kept, (latest.unwrap_or(before.watermark), before.watermark), bounds);
        self.note_recent(kept);
        self.latest = self.latest.max(latest);
        if settings.keeps_wall_time {
            self.note_times(&decoded, before, now);
        }
        self.count(deployment, (records, &decoded), now, receipt);
    }

    fn note_harmless(
        &mut self,
        (name, now): (&str, Nanos),
        (records, decoded): (&Records, &Decoded),
        notices: &[Notice],
    ) {
        for notice in notices {
            if let &Notice::Repaired { record, by } = notice
                && self.rejects.has_room(REPAIRED, now)
            {
                self.rejects.add((name, now), REPAIRED, late_by(by), (records, decoded.batch.written(record)));
            }
        }
        for &record in &decoded.ignored_records {
            if !self.rejects.has_room(IGNORED, now) {
                break;
            }
            self.rejects.add((name, now), IGNORED, "no declared event type fits it".into(), (records, record));
        }
    }

    fn note_times(&mut self, decoded: &Decoded, before: Progress, now: Nanos) {
        self.has_undated |= decoded.batch.times().count() > decoded.dating.dated as usize;
        let outage = before.watermark..now.saturating_sub(before.lateness.max(SECOND));
        if self.is_wary() && decoded.batch.times().any(|time| outage.contains(&time)) {
            self.straggled_at = now;
        }
        let ahead = decoded.batch.latest_time().map(|latest| latest.saturating_sub(now));
        if let Some(by) = ahead.filter(|by| *by > LEAST_LATENESS) {
            (self.troubles.ahead, self.troubles.ahead_by) = (Some(now), by);
        }
    }

    fn count(
        &mut self,
        deployment: &Deployment,
        (records, decoded): (&Records, &Decoded),
        now: Nanos,
        receipt: &mut Receipt,
    ) {
        let (totals, troubles) = (&mut self.totals, &mut self.troubles);
        let add = |counts: [&mut u64; 2], more: u64| counts.into_iter().for_each(|count| *count += more);
        add([&mut receipt.records, &mut totals.read], records.count() as u64);
        add([&mut receipt.ignored, &mut totals.ignored], decoded.ignored);
        add([&mut receipt.late, &mut totals.late], decoded.repaired);
        add([&mut receipt.repaired, &mut totals.repaired], decoded.repaired);
        troubles.repaired = troubles.repaired.max((decoded.repaired > 0).then_some(now));
        let age = decoded
            .batch
            .latest_time()
            .filter(|_| deployment.sources[self.number].keeps_wall_time)
            .map(|time| now.saturating_sub(time));
        for (at, problem) in decoded.problems.iter().enumerate() {
            let (counts, trouble) = match problem.kind {
                ProblemKind::Late => ([&mut receipt.late, &mut totals.late], Some(&mut troubles.unrepaired)),
                ProblemKind::BadValue => ([&mut receipt.bad_values, &mut totals.bad_values], None),
                _ => ([&mut receipt.rejected, &mut totals.rejected], Some(&mut troubles.rejected)),
            };
            add(counts, 1);
            trouble.into_iter().for_each(|at| *at = Some(now));
            let cure = match age.filter(|_| problem.kind == ProblemKind::Late) {
                Some(age) if is_like_a_zone(age) => "; if its sender writes a local time, give the source its `tz`",
                Some(age) if age > 60 * SECOND => "; for events of the past, give the source clock = \"event\"",
                _ => "",
            };
            if receipt.problems.len() < PROBLEMS_TOLD {
                let line = records.line(problem.record);
                receipt.problems.push(format!("line {line}: {}: {}{cure}", problem.kind, problem.reason));
            }
            if decoded.problems.len() - at <= rejects::KEPT {
                let (name, reason) =
                    (&deployment.network.sources[self.number].name, format!("{}{cure}", problem.reason));
                self.rejects.add((name, now), &problem.kind.to_string(), reason, (records, problem.record));
            }
        }
    }

    /// Its node was replaced at this time.
    pub(super) fn begin_era(&mut self, plan: &Plan, settings: &SourceSettings, time: Nanos) {
        (self.era, self.is_rereading) = (time, settings.connector == "file" && settings.keeps_wall_time);
        // A root reads its files before it learns that it has forgotten them.
        if self.is_rereading && self.has_undated && self.history.whole_from == Nanos::MIN {
            self.history = RecordHistory::after(self.latest);
            self.buffer.replace_waiting(plan, Vec::clear);
        }
    }

    pub(super) fn be_wary(&mut self) {
        self.wary_since = self.wary_since.or(self.progress().clock);
        self.buffer.set_frozen(true);
    }

    /// Ends its wariness after an outage of this length. If it has events without times, dates their backlog, and gives the outage.
    pub(super) fn catch_up(&mut self, plan: &Plan, now: Nanos, length: Nanos) -> Option<Gap> {
        let (since, watermark) = (self.wary_since.take().filter(|_| self.has_undated), self.progress().watermark);
        if let Some(from) = since.map(|since| since.max(watermark)).filter(|from| *from < now && length >= LEAST_OUTAGE)
        {
            self.buffer.replace_waiting(plan, |waiting| {
                let times = backlog::spread(plan, waiting, from..now);
                backlog::redate(waiting, &times);
                self.history.redated.extend(times);
            });
        }
        self.buffer.set_frozen(false);
        Some(*self.outage.insert(Gap { source: self.number as u32, from: since?, until: now, is_outage: true }))
    }

    /// Its late events, and those that nothing can precede any more.
    pub(super) fn release(&mut self, graph: &Graph) -> Release {
        release(graph, self.number, &mut self.buffer, None)
    }

    /// Reads its history from a time on under a new deployment, which may read other fields and types. What is behind its
    /// watermark goes to `take` as rows of the past, and the rest takes the place of the events that wait.
    pub(super) fn retell(&mut self, deployment: &Deployment, from: Nanos, take: &mut dyn FnMut(Release)) {
        let (graph, watermark, history) = (&deployment.network.graph, self.progress().watermark, self.history.clone());
        let (plan, mut waiting) = (&graph.program.plan, Vec::new());
        for stretch in history.since(from.min(watermark)) {
            let source = (self.number, &deployment.sources[self.number]);
            let mut buffer = read_again(source, (plan, self.reader(deployment)), &stretch, &history.redated);
            buffer.set_watermark(watermark);
            take(Release {
                watermark: Watermark::START,
                ..release(graph, self.number, &mut buffer, Some(RowKind::Past))
            });
            waiting.extend(buffer.save(plan).waiting);
        }
        if history.whole_from <= watermark.saturating_add(1) {
            self.buffer.replace_waiting(plan, |known| *known = waiting);
        }
    }
}

/// Whether an age is about a whole number of half hours, and no more than zones differ by.
fn is_like_a_zone(age: Nanos) -> bool {
    let minutes = age / (60 * SECOND);
    (28..=26 * 60).contains(&minutes) && (minutes + 2) % 30 < 4
}

/// All rows are of the `kind`, if one is given.
pub(crate) fn release(graph: &Graph, source: usize, buffer: &mut SourceBuffer, kind: Option<RowKind>) -> Release {
    let (streams, mut blocks) = (&graph.source_streams[source], Vec::new());
    let wanted: Vec<_> = streams.iter().map(|&(_, stream)| &graph.stream(stream).projection).collect();
    let add = |at: usize, own, events| blocks.push((streams[at].1, kind.unwrap_or(own), events));
    let watermark = buffer.release(&graph.program.plan, &wanted, add);
    Release { source, blocks, watermark, has_ended: buffer.has_ended() }
}
