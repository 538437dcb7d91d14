//! The entries that only time brings: ticks of sources' clocks, the end of patience, and heartbeats.
//!
//! A tick says that a source has had all there is, so a wrong one reports an absence that is none. After a restart,
//! a stall or a refusal, senders may still hold events. Their source is then *wary*: it is not ticked until it has
//! had a current event, or has been quiet for its `grace`.

use std::time::{Duration, Instant};

use cep_connect::Pace;
use cep_lang::{Nanos, SECOND};

use cep_node::format::journal::{Entry, GoOn, Tick};
use cep_node::machine::Receipt;

use super::Driver;

/// How long a node lets events gather before it sends them on.
const PULSE: Duration = Duration::from_millis(20);
/// How often time moves on without a silent source, and on a node while events wait out their lateness.
const STEP: Nanos = SECOND / 10;
/// A longer pause between two turns is taken for a stall of the process or its machine.
const STALL: Nanos = 2 * SECOND;
const COMPLAINTS: Duration = Duration::from_secs(60);

pub const PAST_PATIENCE: &str = "it has been silent past its `patience`, and rules go on without it";

/// For some sources, the time until which they have sent all there is.
pub type Vouched = Vec<(usize, Nanos)>;

pub fn span(nanos: Nanos) -> Duration {
    Duration::from_nanos(nanos.unsigned_abs())
}

pub struct Pacing {
    looked: Nanos,
    beat: Instant,
    pulse: Instant,
    went_on: Instant,
    needs_pulse: bool,
}

/// How one source stands with the clock.
pub struct Pacer {
    ticked: Nanos,
    /// When it last had a record or was known to be there.
    pub sign: Instant,
    /// Its last sign, as it was when the rules last went on without it.
    given_up_at: Option<Instant>,
    wary_since: Option<Instant>,
    complained: Option<Instant>,
}

impl Pacing {
    pub fn new() -> Pacing {
        let now = Instant::now();
        Pacing { looked: cep_io::now(), beat: now, pulse: now, went_on: now, needs_pulse: true }
    }
}

impl Pacer {
    pub fn new() -> Pacer {
        Pacer { ticked: Nanos::MIN, sign: Instant::now(), given_up_at: None, wary_since: None, complained: None }
    }

    /// Whether the log may have another warning about it. If so, that is counted.
    pub fn may_complain(&mut self) -> bool {
        self.complained.take_if(|last| last.elapsed() > COMPLAINTS);
        self.complained.is_none().then(|| self.complained = Some(Instant::now())).is_some()
    }

    /// Whether the rules go on without it.
    pub fn is_past_patience(&self) -> bool {
        self.given_up_at == Some(self.sign)
    }
}

impl Driver {
    pub fn be_wary(&mut self) {
        self.parts.sources.values_mut().for_each(|source| source.pacer.wary_since = Some(Instant::now()));
    }

    /// A source has had records.
    pub(super) fn heard(&mut self, name: &str, receipt: &Receipt) {
        let clock = self.intake.sources.get(name).and_then(|source| source.progress().clock);
        let Some(pacer) = self.parts.sources.get_mut(name).map(|source| &mut source.pacer) else { return };
        pacer.sign = Instant::now();
        let is_current = clock.is_some_and(|clock| clock > pacer.ticked.max(self.intake.now() - SECOND / 4));
        pacer.wary_since = pacer.wary_since.filter(|_| !is_current).map(|_| pacer.sign);
        if let Some(problem) = receipt.problems.first().filter(|_| pacer.may_complain()) {
            tracing::warn!(source = name, problem, "a record is bad or late; /v1/rejects has the latest");
        }
    }

    pub(super) fn vouched(&mut self) -> Vouched {
        let now = cep_io::now();
        if now - std::mem::replace(&mut self.pacing.looked, now) > STALL || self.problem().is_some() {
            self.be_wary();
        }
        let Some(setup) = &self.setup else { return Vec::new() };
        let mut vouched = Vec::new();
        for (number, source) in setup.sources_at(&self.local.name).filter(|(_, source)| source.settings.keeps_wall_time)
        {
            let Some(running) = self.parts.sources.get_mut(&source.name) else { continue };
            let (pace, pacer) = (*running.pace.borrow(), &mut running.pacer);
            match pace {
                Pace::Behind => pacer.wary_since = Some(Instant::now()),
                Pace::ReadUntil(time) => vouched.push((number, time)),
                Pace::Listening => {
                    pacer.wary_since.take_if(|since| since.elapsed() >= span(source.grace));
                    pacer.sign = Instant::now();
                    vouched.extend(pacer.wary_since.is_none().then_some((number, now)));
                }
            }
        }
        vouched
    }

    /// Every tick costs a write, so there is one when it would make something happen, and otherwise one a heartbeat.
    pub(super) fn ticks(&mut self, vouched: Vouched, beats: bool) -> Vec<Entry> {
        let Some(setup) = self.setup.clone().filter(|_| !self.gauges.is_frozen) else { return Vec::new() };
        let mut entries = Vec::new();
        for (source, time) in vouched.into_iter().filter_map(|(number, time)| Some((setup.sources.get(number)?, time)))
        {
            let progress = self
                .intake
                .sources
                .get(&source.name)
                .filter(|_| !self.has_pending(&source.name))
                .map(|it| it.progress());
            let pacer = self
                .parts
                .sources
                .get_mut(&source.name)
                .map(|source| &mut source.pacer)
                .filter(|pacer| time > pacer.ticked);
            let Some((progress, pacer)) = progress.zip(pacer) else { continue };
            let is_passed =
                |due: Nanos| (progress.watermark..time.saturating_sub(source.settings.lateness)).contains(&due);
            let is_awaited = self.gauges.next_due.is_some_and(is_passed);
            let is_due = match self.gauges.peers.is_empty() {
                true => is_awaited || progress.next_event.is_some_and(is_passed),
                // Each tick also costs a frame, and a neighbour's events may be waiting for it.
                false => (is_awaited || progress.next_event.is_some()) && time.saturating_sub(pacer.ticked) >= STEP,
            };
            if is_due || beats || pacer.ticked == Nanos::MIN {
                (pacer.ticked, pacer.sign) = (time, Instant::now());
                entries.push(Entry::Tick(Tick { source: source.name.clone(), time }));
            }
        }
        if self.pacing.went_on.elapsed() > span(STEP) {
            self.pacing.went_on = Instant::now();
            entries.extend(self.lost_patience());
        }
        entries
    }

    /// For the sources that have been silent for too long, here or behind a silent link.
    fn lost_patience(&mut self) -> Vec<Entry> {
        let Some((setup, here)) =
            self.setup.as_ref().and_then(|setup| Some((setup, setup.network.tree.find(&self.local.name)?)))
        else {
            return Vec::new();
        };
        let (network, mut by_peer) = (&setup.network, std::collections::BTreeMap::<_, Vec<_>>::new());
        for (number, source, patience) in
            setup.sources.iter().enumerate().filter_map(|(number, source)| Some((number, source, source.patience?)))
        {
            let peer =
                network.tree.link_towards(here, network.sources[number].node).map(|link| network.peer(here, link));
            let sign = match peer {
                Some(peer) => self.parts.links.get(peer).map(|link| *link.heard.borrow()),
                None => self
                    .parts
                    .sources
                    .get(&source.name)
                    .filter(|_| !self.has_pending(&source.name))
                    .map(|source| source.pacer.sign),
            };
            let until = if source.settings.keeps_wall_time {
                cep_io::now().saturating_sub(source.settings.lateness)
            } else {
                self.gauges.reached
            };
            if sign.is_some_and(|sign| sign.elapsed() > span(patience))
                && self.intake.sources.get(&source.name).is_none_or(|own| own.progress().watermark < until)
            {
                by_peer.entry(peer.cloned()).or_default().push(Tick { source: source.name.clone(), time: until });
            }
        }
        for Tick { source: name, .. } in by_peer.get(&None).into_iter().flatten() {
            if let Some(source) = self.parts.sources.get_mut(name).filter(|source| !source.pacer.is_past_patience()) {
                source.pacer.given_up_at = Some(source.pacer.sign);
                tracing::warn!(source = name, "{PAST_PATIENCE}");
            }
        }
        by_peer.into_iter().map(|(peer, sources)| Entry::GoOn(GoOn { peer, sources })).collect()
    }

    pub(super) fn is_beat_due(&self) -> bool {
        self.pacing.beat.elapsed() >= span(self.setup.as_ref().map_or(SECOND, |setup| setup.network.terms.heartbeat))
    }

    /// What ends a batch. In a process nothing is weighed or sent, so it needs none.
    pub(super) fn heartbeats(&mut self, beats: bool, has_entries: bool) -> Option<Entry> {
        let is_wanted = self.gauges.is_deployed && self.local.has_broker() && (beats || !self.gauges.peers.is_empty());
        let pacing = &mut self.pacing;
        // A frozen root needs batches to notice that it has waited too long.
        pacing.needs_pulse |= has_entries || self.gauges.is_frozen && pacing.pulse.elapsed() > span(SECOND);
        if beats {
            pacing.beat = Instant::now();
        } else if !pacing.needs_pulse || pacing.pulse.elapsed() < PULSE {
            return None;
        }
        (pacing.pulse, pacing.needs_pulse) = (Instant::now(), false);
        is_wanted.then_some(if beats { Entry::Heartbeat(()) } else { Entry::Pulse(()) })
    }
}
