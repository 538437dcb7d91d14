//! A source's recent records as they were written, from which new versions of rules are primed.

use std::collections::{BTreeMap, VecDeque};

use cep_core::exec::repair::{Log, Shelf};
use cep_lang::Nanos;
use prost::Message;

use crate::format::checkpoint::{self as stored, KeptRecords};

/// A stretch is full at so many bytes, or at this share of all that may be kept.
const STRETCH_BYTES: usize = 2 << 20;
const STRETCHES: usize = 8;

#[derive(Clone)]
struct Stretch {
    /// Each item is a [`KeptRecords`], after its length.
    log: Log,
    /// The source's watermark when it began, and the latest time of its events.
    began: Nanos,
    latest: Nanos,
    first_ordinal: u64,
}

impl Stretch {
    /// Fails if they are gone from the shelf.
    fn records(&self) -> Option<Vec<KeptRecords>> {
        let mut all = Vec::new();
        self.log.read(|mut bytes| {
            all.extend(std::iter::from_fn(|| KeptRecords::decode_length_delimited(&mut bytes).ok()));
            Some(())
        })?;
        Some(all)
    }
}

#[derive(Clone)]
pub struct RecordHistory {
    stretches: VecDeque<Stretch>,
    /// It has all the events from this time on.
    pub whole_from: Nanos,
    /// By ordinal, the times that events without any were given after an outage.
    pub redated: BTreeMap<u64, Nanos>,
}

/// How much a history keeps.
#[derive(Clone, Copy)]
pub struct Bounds<'b> {
    pub span: Nanos,
    /// Whether it keeps what is older too, as far as it has room.
    pub is_held: bool,
    pub max_bytes: usize,
    pub shelf: Option<&'b dyn Shelf>,
}

impl RecordHistory {
    /// One that has nothing of a source whose events go up to this time.
    pub fn after(latest: Option<Nanos>) -> RecordHistory {
        let whole_from = latest.map_or(Nanos::MIN, |latest| latest.saturating_add(1));
        RecordHistory { stretches: VecDeque::new(), whole_from, redated: BTreeMap::new() }
    }

    pub fn bytes(&self) -> usize {
        self.stretches.iter().map(|stretch| stretch.log.bytes()).sum()
    }

    /// Keeps some records, whose events go up to `latest`, when their source has come to this watermark.
    pub fn add(&mut self, records: &KeptRecords, (latest, watermark): (Nanos, Nanos), bounds: Bounds) {
        let is_full = |last: &Stretch| {
            last.log.bytes() >= STRETCH_BYTES.min(bounds.max_bytes / STRETCHES)
                || last.log.tail.is_empty()
                || last.began > Nanos::MIN && watermark.saturating_sub(last.began) > bounds.span / STRETCHES as Nanos
        };
        if self.stretches.back().is_none_or(is_full) {
            self.stretches.back_mut().zip(bounds.shelf).into_iter().for_each(|(last, shelf)| last.log.spill(shelf, 0));
            self.stretches.push_back(Stretch {
                log: Log::default(),
                began: watermark,
                latest,
                first_ordinal: records.first_ordinal,
            });
        }
        if let Some(last) = self.stretches.back_mut() {
            (last.began, last.latest) =
                (if last.began == Nanos::MIN { watermark } else { last.began }, last.latest.max(latest));
            if bounds.span > 0 {
                last.log.tail.reserve(records.encoded_len() + size_of::<u64>());
                _ = records.encode_length_delimited(&mut last.log.tail);
            }
        }
    }

    /// Lets go of what is too old for a source at this watermark, or too much.
    pub fn trim(&mut self, watermark: Nanos, Bounds { span, is_held, max_bytes, .. }: Bounds) {
        let (mut bytes, floor) = (self.bytes(), watermark.saturating_sub(span));
        self.stretches.retain(|Stretch { log, latest, .. }| {
            let stays = span > 0 && (is_held || *latest >= floor) && bytes <= max_bytes;
            if !stays {
                (bytes, self.whole_from) = (bytes - log.bytes(), self.whole_from.max(latest.saturating_add(1)));
            }
            stays
        });
        while self.redated.first_key_value().is_some_and(|(_, time)| *time < self.whole_from) {
            self.redated.pop_first();
        }
    }

    /// Gives up what cannot be read any more, so that [`RecordHistory::whole_from`] is true.
    pub fn verify(&mut self) {
        self.stretches.retain(|Stretch { log, latest, .. }| {
            let is_there = log.read(|_| Some(())).is_some();
            self.whole_from = self.whole_from.max(if is_there { Nanos::MIN } else { latest.saturating_add(1) });
            is_there
        });
    }

    /// The records of each stretch that has events from this time on.
    pub fn since(&self, time: Nanos) -> impl Iterator<Item = Vec<KeptRecords>> {
        self.stretches.iter().filter(move |stretch| stretch.latest >= time).filter_map(Stretch::records)
    }

    /// Newest first, the stretches that have events from a time on, and that began before the watermark was at another. Each
    /// comes as the latest time of its events, and a way to read its records.
    pub fn backwards(
        &self,
        from: Nanos,
        began_by: Nanos,
    ) -> impl Iterator<Item = (Nanos, impl FnOnce() -> Option<Vec<KeptRecords>>)> {
        let wanted = self.stretches.iter().rev().filter(move |it| it.latest >= from && it.began <= began_by);
        wanted.map(|stretch| (stretch.latest, || stretch.records()))
    }

    /// The records of the first stretch that has events from this time on, or records from this ordinal on. Unless it is the
    /// last, it comes with the ordinal and the watermark with which the next began.
    pub fn stretch_at(&self, time: Nanos, ordinal: u64, head: u64) -> (Vec<KeptRecords>, Option<(u64, Nanos)>) {
        let ends = self.stretches.iter().skip(1).map(|next| Some((next.first_ordinal, next.began))).chain([None]);
        let mut wanted = self
            .stretches
            .iter()
            .zip(ends)
            .filter(|(it, end)| it.latest >= time || end.map_or(head, |it| it.0) > ordinal);
        wanted.find_map(|(stretch, end)| Some((stretch.records()?, end))).unwrap_or_default()
    }

    pub fn save(&self) -> stored::RecordHistory {
        let stretch = |it: &Stretch| stored::Stretch {
            log: it.log.save(false),
            began: it.began,
            latest: it.latest,
            first_ordinal: it.first_ordinal,
        };
        let (stretches, redated) = (self.stretches.iter().map(stretch).collect(), self.redated.clone());
        stored::RecordHistory { stretches, whole_from: self.whole_from, redated }
    }

    pub fn restore(stored: stored::RecordHistory, shelf: Option<&dyn Shelf>) -> RecordHistory {
        let stretch = |it: &stored::Stretch| Stretch {
            log: Log::restore(&it.log, shelf),
            began: it.began,
            latest: it.latest,
            first_ordinal: it.first_ordinal,
        };
        let stretches = stored.stretches.iter().map(stretch).collect();
        RecordHistory { stretches, whole_from: stored.whole_from, redated: stored.redated }
    }
}
