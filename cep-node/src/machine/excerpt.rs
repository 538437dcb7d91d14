//! Reading a source's records again: for rules that are primed, for subscribers, and for replays.

use std::collections::BTreeMap;

use cep_core::order::{SourceBuffer, backlog};
use cep_core::place::NEVER;
use cep_io::{RecordReader, Records};
use cep_lang::plan::Plan;
use cep_lang::{Nanos, SECOND};

use super::history::RecordHistory;
use super::intake::Intake;
use super::source::SourceState;
use crate::deployment::SourceSettings;
use crate::format::checkpoint::KeptRecords;
use crate::format::feed::{Cursor, Extent};

/// New records are passed on in excerpts of about so many bytes.
const EXCERPT_BYTES: usize = 1 << 20;
/// A host that leaves so many untaken is behind, and its subscribers read them from the history.
const RECENT_BYTES: usize = 32 << 20;

/// Some records as they were written.
#[derive(Clone)]
pub struct Excerpt {
    /// Which they are.
    pub extent: Extent,
    pub(crate) records: Vec<KeptRecords>,
    /// See [`RecordHistory::redated`](super::history::RecordHistory::redated).
    pub(crate) redated: BTreeMap<u64, Nanos>,
}

/// A source's history as it was at one moment. Any thread can read it, and so hold up no other.
pub struct Past {
    pub(crate) history: RecordHistory,
    pub(crate) records: u64,
}

/// The records that a source has had since its host last took them.
pub(super) struct Recent {
    records: Vec<KeptRecords>,
    bytes: usize,
    /// Where it stood then, and when that was.
    told: (Cursor, Nanos),
}

/// A buffer in which all the events of some records wait, with the times and the ordinals that they had.
pub(crate) fn read_again(
    (number, settings): (usize, &SourceSettings),
    (plan, reader): (&Plan, &mut RecordReader),
    records: &[KeptRecords],
    redated: &BTreeMap<u64, Nanos>,
) -> SourceBuffer {
    let mut buffer = SourceBuffer::new(number, NEVER);
    for &KeptRecords { ref block, arrival, first_ordinal, mut previous } in records {
        buffer.count_from(first_ordinal);
        let latest = arrival.saturating_add(settings.max_ahead);
        buffer.push(&reader.read(&Records::from(block), arrival, latest, &mut previous).batch, NEVER);
    }
    let first = records.first().map_or(0, |first| first.first_ordinal);
    if redated.range(first..buffer.progress().records).next().is_some() {
        buffer.replace_waiting(plan, |waiting| backlog::redate(waiting, redated));
    }
    buffer
}

impl SourceState {
    /// Its history as it is now.
    pub fn past(&self) -> Past {
        Past { history: self.history.clone(), records: self.progress().records }
    }

    pub(super) fn note_recent(&mut self, records: KeptRecords) {
        self.recent.take_if(|recent| {
            recent.bytes += recent.records.push_mut(records).block.weight();
            recent.bytes > RECENT_BYTES
        });
    }

    /// Where it stands, unless the times of its latest events may yet change.
    fn cursor(&self) -> Option<Cursor> {
        let progress = Some(self.progress()).filter(|_| !self.is_wary() || !self.has_undated)?;
        Some(Cursor { era: self.era, next: progress.records, watermark: progress.watermark, first: 0 })
    }

    fn excerpt(&self, name: &str, first: u64, records: Vec<KeptRecords>, end: Cursor) -> Excerpt {
        let (is_last, whole_from) = (end.next == self.progress().records, self.history.whole_from);
        let extent = Extent { source: name.into(), first, end, is_last, whole_from, outage: self.outage };
        let redated = self.history.redated.range(first..end.next.max(first)).map(|(&at, &time)| (at, time)).collect();
        Excerpt { extent, records, redated }
    }
}

impl Intake {
    /// The first stretch of a source's history that has events from this time on, or records from this ordinal on. It is
    /// empty if there is none.
    pub fn read_history(&self, name: &str, time: Nanos, ordinal: u64) -> Option<Excerpt> {
        let (source, head) = self.sources.get(name).and_then(|it| Some((it, it.cursor()?)))?;
        let (records, end) = source.history.stretch_at(time, ordinal, head.next);
        let end = end.map_or(head, |(next, watermark)| Cursor { next, watermark, ..head });
        Some(source.excerpt(name, records.first().map_or(end.next, |it| it.first_ordinal), records, end))
    }

    /// What its sources have had since the last call, and at least an empty excerpt a second. They keep their new
    /// records for this until [`Intake::untap`].
    pub fn tap(&mut self, now: Nanos) -> Vec<Excerpt> {
        let mut all = Vec::new();
        for (name, source) in &mut self.sources {
            let Some(head) = source.cursor() else { continue };
            let recent =
                source.recent.get_or_insert(Recent { records: Vec::new(), bytes: 0, told: (head, Nanos::MIN) });
            if recent.told.0 == head && now.abs_diff(recent.told.1) < SECOND as u64 {
                continue;
            }
            let (mut from, _) = std::mem::replace(&mut recent.told, (head, now));
            let (mut part, mut bytes) = (Vec::new(), 0);
            recent.bytes = 0;
            for records in std::mem::take(&mut recent.records) {
                if bytes >= EXCERPT_BYTES {
                    let end = Cursor { next: records.first_ordinal, era: head.era, ..from };
                    all.push(source.excerpt(name, from.next, std::mem::take(&mut part), end));
                    (from, bytes) = (end, 0);
                }
                bytes += part.push_mut(records).block.weight();
            }
            all.push(source.excerpt(name, from.next, part, head));
        }
        all
    }

    /// Nobody wants their new records any more.
    pub fn untap(&mut self) {
        self.sources.values_mut().for_each(|source| source.recent = None);
    }
}
