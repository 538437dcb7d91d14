//! The entries that only time brings: ticks of sources' clocks, the end of patience, and heartbeats.
//!
//! A tick says that a source has had all there is, so a wrong one reports an absence that is none. After a refusal,
//! senders may still hold events, so their source is not ticked until it has had a current event, or has been quiet for
//! its `grace`. After an outage the first sender to catch up says nothing of the others. The source is then *wary*: its
//! watermark stays where it is, until no event of the outage has come for its `grace`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use cep_connect::{Pace, SourceKind};
use cep_lang::{Nanos, SECOND};

use cep_node::format::journal::{Entry, GoOn, Tick};
use cep_node::machine::Receipt;

use super::Driver;
use super::report::trouble;

/// How long a node lets events gather before it sends them on.
const PULSE: Duration = Duration::from_millis(20);
/// How often time moves on without a silent source, and on a node while events wait out their lateness.
const STEP: Nanos = SECOND / 10;
/// A longer pause between two turns is taken for a stall of the process or its machine.
const STALL: Nanos = 2 * SECOND;
/// The longest that a source stays wary once it is back.
const WARINESS: Duration = Duration::from_secs(120);
/// A change goes on without a child that has been silent for so long, and for three heartbeats.
const ABSENCE: Nanos = 5 * SECOND;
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
    /// What histories may take of the disk, as of the last heartbeat.
    disk_bytes: Option<u64>,
    /// The peers that rules go on without, each with when it was last heard.
    given_up: BTreeMap<String, Instant>,
}

/// How one source stands with the clock.
pub struct Pacer {
    ticked: Nanos,
    /// When it last had a record or was known to be there.
    pub sign: Instant,
    /// Its last sign, as it was when the rules last went on without it.
    given_up_at: Option<Instant>,
    /// Since when its senders may have held events.
    doubted_since: Option<Instant>,
    /// While it is wary, when it was last out; and for how long it had been by then.
    outage: Option<Instant>,
    was_out_for: Nanos,
    complained: Option<Instant>,
}

impl Pacing {
    pub fn new() -> Pacing {
        let now = Instant::now();
        Pacing {
            looked: cep_io::now(),
            beat: now,
            pulse: now,
            went_on: now,
            needs_pulse: true,
            disk_bytes: None,
            given_up: BTreeMap::new(),
        }
    }
}

impl Pacer {
    pub fn new() -> Pacer {
        Pacer {
            ticked: Nanos::MIN,
            sign: Instant::now(),
            given_up_at: None,
            doubted_since: None,
            outage: None,
            was_out_for: 0,
            complained: None,
        }
    }

    /// Whether the log may have another warning about it. If so, that is counted.
    pub fn may_complain(&mut self) -> bool {
        self.complained.take_if(|last| last.elapsed() > COMPLAINTS);
        self.complained.is_none().then(|| self.complained = Some(Instant::now())).is_some()
    }

    /// Its source has been out, and its clock stands at this time.
    fn note_outage(&mut self, clock: Option<Nanos>) {
        self.was_out_for = clock.map_or(0, |clock| cep_io::now().saturating_sub(clock));
        (self.doubted_since, self.outage) = (Some(Instant::now()), Some(Instant::now()));
    }

    /// Whether the rules go on without it.
    pub fn is_past_patience(&self) -> bool {
        self.given_up_at == Some(self.sign)
    }
}

impl Driver {
    /// A sender has been refused.
    pub fn doubt_sources(&mut self) {
        self.parts.sources.values_mut().for_each(|source| source.pacer.doubted_since = Some(Instant::now()));
    }

    /// It has not taken events for a while.
    pub fn note_outage(&mut self) {
        for (name, source) in &mut self.parts.sources {
            source.pacer.note_outage(self.intake.sources.get(name).and_then(|state| state.progress().clock));
        }
    }

    /// A source has had records.
    pub(super) fn heard(&mut self, name: &str, receipt: &Receipt) {
        let Some((state, running)) = self.intake.sources.get(name).zip(self.parts.sources.get_mut(name)) else {
            return;
        };
        let (pacer, now) = (&mut running.pacer, self.intake.now());
        pacer.sign = Instant::now();
        let is_current = state.progress().clock.is_some_and(|clock| clock > pacer.ticked.max(now - SECOND / 4));
        match pacer.outage {
            Some(_) if state.straggled_at < now => {}
            Some(_) => pacer.doubted_since = Some(pacer.sign),
            None => pacer.doubted_since = pacer.doubted_since.filter(|_| !is_current).map(|_| pacer.sign),
        }
        if let Some(problem) = receipt.problems.first().filter(|_| pacer.may_complain()) {
            tracing::warn!(source = name, problem, "a record is bad or late; /v1/rejects has the latest");
        } else if let Some(trouble) = trouble(&state.troubles, now - 1).filter(|_| pacer.may_complain()) {
            tracing::warn!(source = name, "{trouble}");
        }
    }

    pub(super) fn vouched(&mut self) -> Vouched {
        let now = cep_io::now();
        if now - std::mem::replace(&mut self.pacing.looked, now) > STALL || self.problem().is_some() {
            self.note_outage();
        }
        let Some(setup) = &self.setup else { return Vec::new() };
        let mut vouched = Vec::new();
        for (number, source) in setup.sources_at(&self.local.name).filter(|(_, source)| source.settings.keeps_wall_time)
        {
            let Some((running, state)) =
                self.parts.sources.get_mut(&source.name).zip(self.intake.sources.get(&source.name))
            else {
                continue;
            };
            let (pace, pacer, progress) = (*running.pace.borrow(), &mut running.pacer, state.progress());
            pacer.outage.take_if(|last| last.elapsed() > WARINESS.max(span(source.grace)));
            match pace {
                Pace::Behind if pacer.sign.elapsed() > span(STALL) => pacer.note_outage(progress.clock),
                Pace::Behind => pacer.doubted_since = pacer.outage.and(pacer.doubted_since).or(Some(Instant::now())),
                Pace::ReadUntil(time) => {
                    pacer.outage.take_if(|last| now - time < last.elapsed().as_nanos() as Nanos);
                    vouched.push((number, time));
                }
                Pace::Listening => {
                    // Senders that batch try again as seldom as they send. Others back off as their outage goes on, and
                    // a backlog without times cannot be repaired.
                    let of_batches = progress.lateness.saturating_sub(source.settings.least_lateness());
                    let of_backoff = pacer.outage.filter(|_| state.has_undated).map_or(0, |_| pacer.was_out_for / 2);
                    let grace = source.grace.saturating_add(of_batches).max(of_backoff.min(60 * SECOND));
                    let is_own = source.kind == Some(SourceKind::Health);
                    pacer.doubted_since.take_if(|since| is_own || since.elapsed() >= span(grace));
                    (pacer.sign, pacer.outage) = (Instant::now(), pacer.doubted_since.and(pacer.outage));
                    vouched.extend(pacer.doubted_since.is_none().then_some((number, now)));
                }
            }
        }
        vouched
    }

    /// The entries that make sources wary, which go before a batch's records, and those that end that, which go after.
    pub(super) fn wariness(&self) -> (Vec<Entry>, Vec<Entry>) {
        let (mut before, mut after) = (Vec::new(), Vec::new());
        let sources = self.setup.iter().flat_map(|setup| setup.sources_at(&self.local.name));
        for (_, source) in sources.filter(|(_, source)| source.settings.keeps_wall_time) {
            let Some((running, state)) =
                self.parts.sources.get(&source.name).zip(self.intake.sources.get(&source.name))
            else {
                continue;
            };
            // A source that is read, such as a file, has its events in their order however much there is to read.
            let needs_it = state.has_undated || *running.pace.borrow() == Pace::Listening;
            match (running.pacer.outage.is_some(), state.is_wary()) {
                (true, false) if needs_it => before.push(Entry::BeWary(source.name.clone())),
                (false, true) => {
                    after.push(Entry::CaughtUp(Tick { source: source.name.clone(), time: running.pacer.was_out_for }))
                }
                _ => {}
            }
        }
        (before, after)
    }

    /// How much of the disk histories may take.
    pub(super) fn disk_bytes(&mut self, beats: bool) -> Option<u64> {
        if beats || self.pacing.disk_bytes.is_none() {
            self.pacing.disk_bytes = self.store.history.room();
        }
        self.pacing.disk_bytes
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
            let is_passed = |due: Nanos| (progress.watermark..time.saturating_sub(progress.lateness)).contains(&due);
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
        let (network, mut by_peer) = (&setup.network, BTreeMap::<_, Vec<_>>::new());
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
                cep_io::now().saturating_sub(source.settings.least_lateness())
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
        for (peer, link) in self.parts.links.iter().filter(|(peer, _)| by_peer.contains_key(&Some((*peer).clone()))) {
            let heard = *link.heard.borrow();
            if self.pacing.given_up.insert(peer.clone(), heard) != Some(heard) {
                tracing::warn!(
                    peer,
                    "it has been silent past the `patience` of its sources, and rules go on without them"
                );
            }
        }
        by_peer.into_iter().map(|(peer, sources)| Entry::GoOn(GoOn { peer, sources })).collect()
    }

    /// For the children that a change waits for, and that have been silent for too long.
    pub(super) fn excuses(&self) -> impl Iterator<Item = Entry> {
        let heartbeat = self.setup.as_ref().map_or(SECOND, |setup| setup.network.terms.heartbeat);
        let is_silent = move |child: &&String| {
            self.parts
                .links
                .get(*child)
                .is_some_and(|link| link.heard.borrow().elapsed() > span(ABSENCE.max(3 * heartbeat)))
        };
        self.gauges.excusable.iter().filter(is_silent).cloned().map(Entry::Excuse)
    }

    pub(super) fn is_beat_due(&self) -> bool {
        self.pacing.beat.elapsed() >= span(self.setup.as_ref().map_or(SECOND, |setup| setup.network.terms.heartbeat))
    }

    /// What ends a batch. In a process nothing is weighed or sent, so it needs one only if time alone has work for it.
    pub(super) fn heartbeats(&mut self, beats: bool, has_entries: bool) -> Option<Entry> {
        if !self.local.has_broker() {
            self.pacing.beat = if beats { Instant::now() } else { self.pacing.beat };
            return (beats && !has_entries && self.gauges.is_restless).then_some(Entry::Pulse(()));
        }
        let is_wanted = self.gauges.is_deployed && (beats || !self.gauges.peers.is_empty());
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
