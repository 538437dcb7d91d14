//! The first stage: records and the passing of time, on their way to the node. Its work does not depend on the rules'
//! state, so a host can answer senders however far the second stage is behind.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use cep_core::decode::Year;
use cep_core::exec::repair::Shelf;
use cep_core::order::{Progress, SourceBuffer};
use cep_core::place::Watermark;
use cep_lang::Nanos;

use super::history::{Bounds, RecordHistory};
use super::source::{Receipt, Release, SourceState};
use crate::deployment::Deployment;
use crate::format::frame::{self, Commit, Gap, Mark, Message, PeerMessage};
use crate::format::journal::{Entry, Frame, GoOn, LogBatch, SourceEvents, SourceRecords, Tick};
use crate::format::queue::{Archivable, Archived, ArchivedRecords};
use crate::format::{self, checkpoint};
use crate::tree::NodeId;

/// A node's own sources.
#[derive(Default)]
pub struct Intake {
    deployment: Option<Arc<Deployment>>,
    now: Nanos,
    shelf: Option<Arc<dyn Shelf>>,
    /// Whether its last batch was of format 1, unless it has had none.
    is_in_format_1: Option<bool>,
    /// How many bytes its sources' histories may take.
    max_history: usize,
    keeps_history: bool,
    /// By name.
    pub sources: BTreeMap<String, SourceState>,
}

/// A batch between the two stages.
pub struct Prepared {
    pub(super) now: Nanos,
    pub(super) waiting_bytes: usize,
    pub(super) disk_bytes: usize,
    pub(super) is_of_format_1: bool,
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

impl Prepared {
    /// Whether it may change the deployment. If so, the processor needs the intake for it, and the next batch must
    /// wait.
    pub fn reconfigures(&self) -> bool {
        self.steps.iter().any(|step| match step {
            Step::Frame(_, Some(messages)) => messages.iter().flat_map(|it| &it.message).any(Message::reconfigures),
            step => matches!(
                step,
                Step::Frame(_, None)
                    | Step::Entry(
                        Entry::Revise(_) | Entry::Retire(_) | Entry::Replace(_) | Entry::Relink(_) | Entry::Excuse(_)
                    )
            ),
        })
    }

    /// Roughly how much memory it takes.
    pub fn bytes(&self) -> usize {
        let bytes = |step: &Step| match step {
            Step::Release(release) => release.blocks.iter().map(|(.., events)| events.bytes()).sum(),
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
        (self.now, self.keeps_history) = (self.now.max(batch.now), batch.keeps_history);
        let disk_bytes = batch.disk_bytes.and_then(|bytes| bytes.try_into().ok()).unwrap_or(usize::MAX);
        if let Some(deployment) = &self.deployment {
            self.max_history = deployment.network.terms.history_bytes(disk_bytes, false).0;
            if self.is_in_format_1.replace(batch.is_of_format_1) != Some(batch.is_of_format_1) {
                self.sources
                    .values_mut()
                    .for_each(|it| it.follow(&deployment.sources[it.number], batch.is_of_format_1));
            }
        }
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
                    Entry::BeWary(source) => _ = self.sources.get_mut(source).map(SourceState::be_wary),
                    Entry::CaughtUp(Tick { source, time }) => touched.extend(self.catch_up(source, *time, &mut steps)),
                    Entry::Restored(made) => {
                        self.sources.values_mut().for_each(|source| source.era = self.now);
                        others.push(Step::Entry(Entry::Restored(*made)));
                    }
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
            batch.is_of_format_1 && self.deployment.as_ref().is_some_and(|it| it.network.terms.is_process);
        let lockstep =
            is_in_lockstep.then(|| self.sources.values().map(|source| source.buffer.watermark()).min()).flatten();
        let (now, waiting_bytes, is_of_format_1) = (self.now, batch.waiting_bytes as usize, batch.is_of_format_1);
        (Prepared { now, waiting_bytes, disk_bytes, is_of_format_1, steps, lockstep }, receipts)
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
        let (deployment, source) = self.deployment.as_ref().zip(self.sources.get(&entry.source))?;
        let bounds = bounds(
            deployment,
            source.number,
            (self.history_share(&entry.source), self.keeps_history),
            self.shelf.as_deref(),
        );
        let source = self.sources.get_mut(&entry.source)?;
        if !entry.position.is_empty() {
            source.position = Bytes::copy_from_slice(&entry.position);
        }
        receipt.duplicate = entry.key[..].try_into().is_ok_and(|key| source.has_had(key));
        let settings = &deployment.sources[source.number];
        let blocks = if receipt.duplicate { &[] } else { &entry.blocks[..] };
        source.take(deployment, blocks, (self.now, bounds), receipt);
        for block in blocks {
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

    /// How many bytes a source's history may take: an equal share, and whatever the others leave.
    fn history_share(&self, name: &str) -> usize {
        let (share, others) =
            (self.max_history / self.sources.len().max(1), self.sources.iter().filter(|it| it.0 != name));
        share.max(self.max_history.saturating_sub(others.map(|(_, other)| other.history.bytes()).sum()))
    }

    fn catch_up(&mut self, name: &str, outage: Nanos, steps: &mut Vec<Step>) -> Option<usize> {
        let (deployment, source) = self.deployment.as_ref().zip(self.sources.get_mut(name))?;
        steps.extend(source.catch_up(&deployment.program().plan, self.now, outage).map(Step::Gap));
        Some(source.number)
    }

    fn take_events(&mut self, entry: &SourceEvents) -> Option<usize> {
        let (deployment, source) = self.deployment.as_ref().zip(self.sources.get_mut(&entry.source))?;
        source.buffer.hold(&deployment.program().plan, &entry.events);
        source.latest = source.latest.max(entry.latest);
        if !entry.events.is_empty() {
            // They are no records, so its history cannot have them.
            let until = entry.watermark.max(entry.latest.unwrap_or(Nanos::MIN));
            source.history.whole_from = source.history.whole_from.max(until.saturating_add(1));
        }
        source.buffer.tick(entry.watermark);
        source.buffer.set_watermark(entry.watermark);
        entry.has_ended.then(|| source.buffer.end());
        Some(source.number)
    }

    fn tick(&mut self, name: &str, time: Nanos) -> Option<usize> {
        let (deployment, source) = self.deployment.as_ref().zip(self.sources.get_mut(name))?;
        deployment.sources[source.number].keeps_wall_time.then(|| source.buffer.set_wall(time));
        source.buffer.tick(time);
        source.is_rereading = false;
        Some(source.number)
    }

    fn go_on(&mut self, name: &str, until: Nanos, steps: &mut Vec<Step>) -> Option<usize> {
        let source = self.sources.get_mut(name)?;
        let Progress { watermark, lateness, .. } = source.progress();
        let gap = Gap {
            source: source.number as u32,
            from: Some(watermark).filter(|it| *it < until)?,
            until,
            is_outage: false,
        };
        source.gap =
            Some(Gap { from: source.gap.filter(|last| last.until >= gap.from).map_or(gap.from, |it| it.from), ..gap });
        steps.push(Step::Gap(gap));
        source.buffer.is_frozen().then(|| source.buffer.set_watermark(until));
        self.tick(name, until.saturating_add(lateness))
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
            steps.extend((deployment.sources[source.number].repair == 0).then_some(Step::Loss(source.number, until)));
        }
        Some(source.number)
    }

    pub(super) fn release(&mut self, source: usize) -> Option<Release> {
        let deployment = self.deployment.as_ref()?;
        let name = &deployment.network.sources[source].name;
        let bounds = bounds(deployment, source, (self.history_share(name), self.keeps_history), self.shelf.as_deref());
        let state = self.sources.get_mut(name)?;
        state.history.trim(state.buffer.progress().watermark, bounds);
        Some(state.release(&deployment.network.graph))
    }

    /// All that a source holds, since it is about to be taken away. That is no reason for time to pass.
    pub(super) fn drain(&mut self, source: usize) -> Option<Release> {
        self.sources.get_mut(&self.deployment.as_ref()?.network.sources[source].name)?.buffer.flush();
        self.release(source).map(|release| Release { watermark: Watermark::START, ..release })
    }

    /// What a source of its own takes along to another node, once it is drained.
    pub(super) fn pack(&self, source: usize) -> Option<(String, checkpoint::Source)> {
        let deployment = self.deployment.as_ref()?;
        let (name, state) = self.sources.get_key_value(&deployment.network.sources[source].name)?;
        let stored = state.snapshot()(&deployment.program().plan);
        Some((name.clone(), checkpoint::Source { history: None, rejects: Vec::new(), ..stored }))
    }

    /// See [`SourceState::retell`].
    pub(super) fn retell(&mut self, source: usize, from: Nanos, take: &mut dyn FnMut(Release)) -> Option<()> {
        let deployment = self.deployment.as_ref()?;
        self.sources.get_mut(&deployment.network.sources[source].name).map(|it| it.retell(deployment, from, take))
    }

    /// How far its sources have come.
    pub(super) fn marks(&mut self) -> Vec<Mark> {
        let mark = |(name, source): (&String, &mut SourceState)| {
            source.history.verify();
            let (watermark, whole_from) = (source.progress().watermark, source.history.whole_from);
            let can_be_missed = self.deployment.as_ref()?.sources[source.number].timing().can_be_missed;
            Some(Mark { source: name.clone(), watermark, whole_from, can_be_missed, latest: source.latest })
        };
        self.sources.iter_mut().filter_map(mark).collect()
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
        shelf: Option<Arc<dyn Shelf>>,
    ) -> Intake {
        let source = |(name, stored): (String, _)| {
            let (deployment, number) = deployment.as_ref().and_then(|it| Some((it, it.network.source(&name)?)))?;
            Some((name, SourceState::restore(&deployment.program().plan, number, stored, shelf.as_deref())))
        };
        Intake {
            sources: stored.into_iter().filter_map(source).collect(),
            deployment,
            now,
            shelf,
            is_in_format_1: None,
            max_history: 0,
            keeps_history: false,
        }
    }

    /// Goes on with the sources that `next` has on a node, and returns their numbers. `floor` gives the watermark
    /// with which a new one begins.
    pub(super) fn reconfigure(
        &mut self,
        next: &Arc<Deployment>,
        node: Option<NodeId>,
        Commit { whole_from, sources: moved, mending, .. }: &Commit,
        floor: impl Fn(usize) -> Option<Nanos>,
    ) -> Vec<usize> {
        let (mut stored, plan) = (self.snapshot()(), &next.program().plan);
        let old = self.deployment.replace(Arc::clone(next));
        self.sources.clear();
        for (number, source) in next.network.sources.iter().enumerate().filter(|(_, source)| Some(source.node) == node)
        {
            let settings = &next.sources[number];
            let earlier = old.as_ref().and_then(|old| Some(&old.sources[old.network.source(&source.name)?]));
            let is_alike = earlier.is_none_or(|was| was.connector == settings.connector);
            let stored = match stored.remove(&source.name).or_else(|| moved.get(&source.name).cloned()) {
                Some(same) if is_alike => same,
                Some(checkpoint::Source { buffer, latest, history, era, .. }) => {
                    checkpoint::Source { buffer, latest, history, era, ..Default::default() }
                }
                None => {
                    let mut buffer = SourceBuffer::new(number, settings.least_lateness());
                    floor(number).inspect(|floor| buffer.set_watermark(*floor));
                    checkpoint::Source { buffer: buffer.save(plan), era: self.now, ..Default::default() }
                }
            };
            let mut state = SourceState::restore(plan, number, stored, self.shelf.as_deref());
            if old.as_ref().is_some_and(|old| !next.keeps_history(old, &source.name)) {
                state.history = RecordHistory::after(state.latest);
            }
            state.history.whole_from = state.history.whole_from.max(whole_from.unwrap_or(Nanos::MIN));
            let replaced = mending.as_ref().and_then(|it| it.replaced.get(&(source.node as u32)));
            replaced.inspect(|time| state.begin_era(plan, settings, **time));
            state.follow(settings, self.is_in_format_1 == Some(true));
            state.buffer.forget_wall();
            if !settings.keeps_wall_time {
                state.catch_up(plan, self.now, 0);
            }
            self.sources.insert(source.name.clone(), state);
        }
        self.sources.values().map(|source| source.number).collect()
    }
}

fn bounds<'b>(
    deployment: &Deployment,
    source: usize,
    (max_bytes, is_held): (usize, bool),
    shelf: Option<&'b dyn Shelf>,
) -> Bounds<'b> {
    Bounds { span: deployment.sources[source].history, is_held, max_bytes, shelf }
}
