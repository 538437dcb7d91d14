//! The first stage: records and the passing of time, on their way to the node. Its work does not depend on the rules'
//! state, so a host can answer senders however far the second stage is behind.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use cep_core::decode::Year;
use cep_core::events::Events;
use cep_core::order::{Progress, SourceBuffer};
use cep_core::place::Watermark;
use cep_lang::Nanos;

use super::source::{Receipt, SourceState};
use crate::deployment::Deployment;
use crate::format::frame::{self, Gap, Mark, Message, PeerMessage};
use crate::format::journal::{Entry, Frame, GoOn, LogBatch, SourceEvents, SourceRecords, Tick};
use crate::format::queue::{Archivable, Archived, ArchivedRecords};
use crate::format::{self, checkpoint};
use crate::graph::StreamId;
use crate::tree::NodeId;

/// A node's own sources.
#[derive(Default)]
pub struct Intake {
    deployment: Option<Arc<Deployment>>,
    now: Nanos,
    /// By name.
    pub sources: BTreeMap<String, SourceState>,
}

/// A batch between the two stages.
pub struct Prepared {
    pub(super) now: Nanos,
    pub(super) waiting_bytes: usize,
    pub(super) steps: Vec<Step>,
    /// In lockstep, the least watermark of all sources.
    pub(super) lockstep: Option<Watermark>,
}

pub(super) enum Step {
    Release(Release),
    Archive(Bytes),
    Gap(Gap),
    /// A source gives up the events that may yet come before a time.
    Loss(usize, Nanos),
    /// With its messages, if it is in today's format.
    Frame(Frame, Option<Vec<PeerMessage>>),
    Entry(Entry),
    /// An entry could not be read or applied.
    SetAside,
}

/// The events of a source that nothing can precede any more.
pub(super) struct Release {
    pub source: usize,
    pub blocks: Vec<(StreamId, Events)>,
    pub watermark: Watermark,
    pub has_ended: bool,
}

impl Prepared {
    /// Whether it may change the deployment. If so, the processor needs the intake for it, and the next batch must
    /// wait.
    pub fn reconfigures(&self) -> bool {
        self.steps.iter().any(|step| match step {
            Step::Frame(_, Some(messages)) => messages.iter().flat_map(|it| &it.message).any(Message::reconfigures),
            step => matches!(step, Step::Frame(_, None) | Step::Entry(Entry::Revise(_) | Entry::Retire(_))),
        })
    }

    /// Roughly how much memory it takes.
    pub fn bytes(&self) -> usize {
        let bytes = |step: &Step| match step {
            Step::Release(release) => release.blocks.iter().map(|(_, events)| events.bytes()).sum(),
            Step::Archive(bytes) => bytes.len(),
            Step::Frame(frame, _) => 2 * frame.bytes.len(),
            _ => 0,
        };
        size_of_val(&self.steps[..]) + self.steps.iter().map(bytes).sum::<usize>()
    }
}

impl Intake {
    /// Does its part of a batch. There is a receipt for each entry with records.
    pub fn prepare(&mut self, batch: &LogBatch) -> (Prepared, Vec<Receipt>) {
        self.now = self.now.max(batch.now);
        let (mut steps, mut others, mut receipts, mut touched) = (Vec::new(), Vec::new(), Vec::new(), BTreeSet::new());
        for entry in batch.entries.iter().map(|slot| slot.entry.as_ref()) {
            let apply = || {
                match entry? {
                    Entry::Records(records) => {
                        let receipt = receipts.push_mut(Receipt::default());
                        touched.extend(self.take_records(records, receipt, &mut steps));
                    }
                    Entry::Events(events) => touched.extend(self.take_events(events)),
                    Entry::Tick(Tick { source, time }) => touched.extend(self.tick(source, *time)),
                    Entry::GoOn(GoOn { peer: None, sources }) => {
                        touched.extend(sources.iter().filter_map(|it| self.go_on(&it.source, it.time, &mut steps)));
                    }
                    Entry::ShortenLateness(source) => touched.extend(self.shorten_lateness(source, &mut steps)),
                    Entry::Frame(frame) => others.push(Step::Frame(frame.clone(), frame::decode(&frame.bytes))),
                    entry => others.push(Step::Entry(entry.clone())),
                }
                Some(())
            };
            // An entry that panics would do so again at every start.
            if catch_unwind(AssertUnwindSafe(apply)).ok().flatten().is_none() {
                others.push(Step::SetAside);
            }
        }
        steps.extend(touched.into_iter().filter_map(|source| self.release(source)).map(Step::Release).chain(others));
        let is_in_lockstep =
            batch.is_in_lockstep && self.deployment.as_ref().is_some_and(|it| it.network.terms.is_process);
        let lockstep =
            is_in_lockstep.then(|| self.sources.values().map(|source| source.buffer.watermark()).min()).flatten();
        (Prepared { now: self.now, waiting_bytes: batch.waiting_bytes as usize, steps, lockstep }, receipts)
    }

    /// The deployment in force.
    pub fn deployment(&self) -> Option<&Arc<Deployment>> {
        self.deployment.as_ref()
    }

    /// The wall clock at its last batch.
    pub fn now(&self) -> Nanos {
        self.now
    }

    /// Roughly how much memory the events take that wait out their lateness.
    pub fn bytes(&self) -> usize {
        self.sources.values().map(|source| source.progress().bytes).sum()
    }

    /// This and the next few return the source's number, if it may have events to release.
    fn take_records(&mut self, entry: &SourceRecords, receipt: &mut Receipt, steps: &mut Vec<Step>) -> Option<usize> {
        let (deployment, source) = self.deployment.as_ref().zip(self.sources.get_mut(&entry.source))?;
        source.position = Bytes::copy_from_slice(&entry.position);
        receipt.duplicate = entry.key[..].try_into().is_ok_and(|key| source.has_had(key));
        let settings = &deployment.sources[source.number];
        for block in if receipt.duplicate { &[] } else { &entry.blocks[..] } {
            source.take(deployment, &block.into(), self.now, receipt);
            let (options, types) = (&settings.options, &deployment.program().plan.types);
            let archived = || ArchivedRecords {
                source: entry.source.clone(),
                format: settings.syntax.format.name().into(),
                event_type: options.bound_type.map(|bound| types[bound].name.to_string()),
                zone: jiff::fmt::temporal::DateTimePrinter::new()
                    .time_zone_to_string(&options.zone)
                    .unwrap_or("UTC".into()),
                year: if let Year::BeginsIn(year) = options.year { Some(year.into()) } else { None },
                block: block.clone(),
            };
            let item = || format::encode(&Archived { arrival: self.now, item: Some(Archivable::Records(archived())) });
            steps.extend(deployment.has_archive.then(|| Step::Archive(item().into())));
        }
        Some(source.number)
    }

    fn take_events(&mut self, entry: &SourceEvents) -> Option<usize> {
        let (deployment, source) = self.deployment.as_ref().zip(self.sources.get_mut(&entry.source))?;
        source.buffer.hold(&deployment.program().plan, &entry.events);
        source.latest = source.latest.max(entry.latest);
        source.buffer.tick(entry.watermark);
        source.buffer.set_watermark(entry.watermark);
        entry.has_ended.then(|| source.buffer.end());
        Some(source.number)
    }

    fn tick(&mut self, name: &str, time: Nanos) -> Option<usize> {
        let (deployment, source) = self.deployment.as_ref().zip(self.sources.get_mut(name))?;
        deployment.sources[source.number].keeps_wall_time.then(|| source.buffer.set_wall(time));
        source.buffer.tick(time);
        Some(source.number)
    }

    fn go_on(&mut self, name: &str, until: Nanos, steps: &mut Vec<Step>) -> Option<usize> {
        let (deployment, source) = self.deployment.as_ref().zip(self.sources.get(name))?;
        let from = Some(source.progress().watermark).filter(|from| *from < until)?;
        steps.push(Step::Gap(Gap { source: source.number as u32, from, until }));
        self.tick(name, until.saturating_add(deployment.sources[source.number].lateness))
    }

    /// Halves the lateness that is left, so that little more is given up than must be.
    fn shorten_lateness(&mut self, name: &str, steps: &mut Vec<Step>) -> Option<usize> {
        let (deployment, source) = self.deployment.as_ref().zip(self.sources.get_mut(name))?;
        if deployment.sources[source.number].keeps_wall_time {
            // Events that were dated ahead may have come to their time.
            source.buffer.set_wall(self.now);
            source.buffer.tick(source.latest?.min(self.now));
        }
        let Progress { clock, next_event, watermark, .. } = source.progress();
        let clock = clock?;
        let until = clock.saturating_sub_unsigned(clock.abs_diff(next_event?.max(watermark).min(clock)) / 2);
        if until > watermark && next_event <= Some(clock) {
            source.buffer.set_watermark(until);
            steps.push(Step::Loss(source.number, until));
        }
        Some(source.number)
    }

    pub(super) fn release(&mut self, source: usize) -> Option<Release> {
        let network = &self.deployment.as_ref()?.network;
        let (buffer, graph, mut blocks) =
            (&mut self.sources.get_mut(&network.sources[source].name)?.buffer, &network.graph, Vec::new());
        let streams = &graph.source_streams[source];
        let wanted: Vec<_> = streams.iter().map(|&(_, stream)| &graph.stream(stream).projection).collect();
        let watermark = buffer.release(&graph.program.plan, &wanted, |at, events| blocks.push((streams[at].1, events)));
        Some(Release { source, blocks, watermark, has_ended: buffer.has_ended() })
    }

    /// All that a source holds, since it is about to be taken away. That is no reason for time to pass.
    pub(super) fn drain(&mut self, source: usize) -> Option<Release> {
        self.sources.get_mut(&self.deployment.as_ref()?.network.sources[source].name)?.buffer.flush();
        self.release(source).map(|release| Release { watermark: Watermark::START, ..release })
    }

    /// What those of its sources have had that have had events.
    pub(super) fn marks(&self) -> impl Iterator<Item = Mark> {
        let mark = |(name, source): (&String, &SourceState)| {
            Some(Mark { source: name.clone(), latest: source.latest?, records: source.progress().records })
        };
        self.sources.iter().filter_map(mark)
    }

    /// Its stored form. The slow part of the work is left to the caller of the result.
    pub fn snapshot(&self) -> impl FnOnce() -> BTreeMap<String, checkpoint::Source> + Send + use<> {
        let sources: Vec<_> = self.sources.iter().map(|(name, source)| (name.clone(), source.snapshot())).collect();
        let deployment = self.deployment.clone();
        move || {
            sources
                .into_iter()
                .filter_map(|(name, save)| Some((name, save(&deployment.as_ref()?.program().plan))))
                .collect()
        }
    }

    pub(super) fn restore(
        deployment: Option<Arc<Deployment>>,
        now: Nanos,
        stored: BTreeMap<String, checkpoint::Source>,
    ) -> Intake {
        let source = |(name, stored): (String, _)| {
            let (deployment, number) = deployment.as_ref().and_then(|it| Some((it, it.network.source(&name)?)))?;
            Some((name, SourceState::restore(&deployment.program().plan, number, stored)))
        };
        Intake { sources: stored.into_iter().filter_map(source).collect(), deployment, now }
    }

    /// Goes on with the sources that `next` has on a node, and returns their numbers. `floor` gives the watermark
    /// with which a new one begins.
    pub(super) fn reconfigure(
        &mut self,
        next: &Arc<Deployment>,
        node: Option<NodeId>,
        floor: impl Fn(usize) -> Option<Nanos>,
    ) -> Vec<usize> {
        let (mut stored, plan) = (self.snapshot()(), &next.program().plan);
        let (old, earlier) = (self.deployment.replace(Arc::clone(next)), std::mem::take(&mut self.sources));
        for (number, source) in next.network.sources.iter().enumerate().filter(|(_, source)| Some(source.node) == node)
        {
            let settings = &next.sources[number];
            let is_alike = old
                .as_ref()
                .zip(earlier.get(&source.name))
                .is_some_and(|(old, was)| old.sources[was.number].connector == settings.connector);
            let stored = match stored.remove(&source.name) {
                Some(same) if is_alike => same,
                Some(checkpoint::Source { buffer, latest, .. }) => {
                    checkpoint::Source { buffer, latest, ..Default::default() }
                }
                None => {
                    let mut buffer = SourceBuffer::new(number, settings.lateness);
                    floor(number).inspect(|floor| buffer.set_watermark(*floor));
                    checkpoint::Source { buffer: buffer.save(plan), ..Default::default() }
                }
            };
            let mut state = SourceState::restore(plan, number, stored);
            state.buffer.set_lateness(settings.lateness);
            self.sources.insert(source.name.clone(), state);
        }
        self.sources.values().map(|source| source.number).collect()
    }
}
