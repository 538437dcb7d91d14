//! Following one key's attempts to their ends.
//!
//! Runs wait in groups and share one fate, but for when their windows end. So each group is
//! followed through its newest attempt, which misses by the least.

use std::collections::{BTreeSet, VecDeque};

use cep_lang::plan::{Matching, Mode, Rule, Shape, Target};
use cep_lang::{Nanos, Value};
use foldhash::HashMap;

use super::shortlist::Shortlist;
use super::{Question, view_for};
use crate::detect::pattern::{Attempts, RunId, RunView, Verdict};
use crate::detect::{Compiled, Detector, Event};
use crate::miss::{Cause, Miss, Refusal};
use crate::place::Place;
use crate::witness::{Events, Witness};

/// How many of a key's expired attempts go on waiting, to tell by how much they missed.
const LINGERING: usize = 8;

/// About the size of a miss with its events.
pub const MISS_BYTES: usize = 1024;

/// The surroundings of one turn.
pub struct Look<'l> {
    pub question: &'l Question,
    pub lacking: &'l [usize],
    pub compiled: Compiled<'l>,
    pub key: &'l [Value],
    pub now: Nanos,
}

#[derive(Default)]
pub struct Followed {
    /// For each group, the nearest of the events that it has passed over.
    refused: HashMap<RunId, Option<Refusal>>,
    /// Expired attempts, which wait for the event that would have fitted.
    lingering: Vec<(RunView, Miss)>,
    /// Misses that another run of their attempt, or their window's next event, may yet make good.
    doubtful: Shortlist,
    /// The events of recent matches. An attempt that begins with one of them missed nothing.
    spent: BTreeSet<Place>,
    last_match: Events,
    /// The last event of a leading `not`.
    bar: Option<Witness>,
}

impl Followed {
    /// Notes what the coming turn does to the key's attempts. Returns those that the mode may discard
    /// in it, each with the number of its first event.
    pub fn before(
        &mut self,
        look: &Look,
        detector: Option<&Detector>,
        event: Option<(&Event, &[Witness])>,
        certain: &mut Shortlist,
    ) -> Vec<(u64, Miss)> {
        let Shape::Pattern(matching) = &look.compiled.rule.shape else { return Vec::new() };
        let none = Attempts::default();
        let attempts = if let Some(Detector::Pattern(attempts)) = detector { &**attempts } else { &none };
        let (mut refused, mut waiting, mut completes) = (std::mem::take(&mut self.refused), Vec::new(), false);
        for stand in attempts.stands(look.compiled) {
            let mut nearest = refused.remove(&stand.id).flatten();
            let verdict = match event {
                _ if stand.deadline <= look.now => stand.at_deadline(look.compiled, matching, look.key),
                Some((event, views)) => stand.offer(look.compiled, matching, look.key, event, views),
                None => Verdict::Waits(None),
            };
            let (cause, refusal) = match verdict {
                Verdict::Waits(refusal) => (None, refusal),
                Verdict::Ends(cause, refusal) => (Some(cause), refusal),
                Verdict::Takes { completes: now, .. } => {
                    completes |= now;
                    waiting.push((stand, now));
                    continue;
                }
            };
            refusal.into_iter().for_each(|refusal| refusal.vie_for(&mut nearest));
            let Some(cause) = cause else {
                self.refused.insert(stand.id, nearest);
                waiting.push((stand, false));
                continue;
            };
            let miss = Miss { refused: nearest, ..look.miss(attempts, &stand, cause) };
            match miss.cause {
                Cause::Expired { .. } => self.linger(look, stand, miss, certain),
                _ => self.doubtful.offer(miss, look.question),
            }
        }
        if let Some((event, views)) = event {
            self.offer_too_late(look, matching, event, views, certain);
            self.note_opening(look, matching, attempts, event, views);
        }
        let discards = match matching.mode {
            // At a deadline, the attempt that completes may be an older one of a group.
            Mode::First | Mode::Cumulative => {
                completes
                    || event.is_none() && waiting.iter().any(|(stand, _)| stand.state(look.compiled, matching).closes)
            }
            Mode::Recent | Mode::RecentOnce => true,
            Mode::Continuous | Mode::Chronicle | Mode::All => false,
        };
        let at_risk = waiting.into_iter().filter(|_| discards).map(|(stand, completes)| {
            let miss = look.miss(attempts, &stand, Cause::Mode);
            (stand.start, Miss { lacking: if completes { 0 } else { miss.lacking }, ..miss })
        });
        at_risk.collect()
    }

    fn linger(&mut self, look: &Look, stand: RunView, miss: Miss, certain: &mut Shortlist) {
        // The engine drops an expired group only when it next has to do with it.
        let is_known = |(known, missed): &(RunView, Miss)| known.id == stand.id && missed.events.overlaps(&miss.events);
        if self.is_made_good(look, &miss) || self.lingering.iter().any(is_known) {
            return;
        }
        self.lingering.push((stand, miss));
        if self.lingering.len() > LINGERING {
            let farthest = (0..self.lingering.len()).rev().max_by_key(|&at| self.lingering[at].1.lacking);
            certain.offer(self.lingering.remove(farthest.unwrap_or(0)).1, look.question);
        }
    }

    fn offer_too_late(
        &mut self,
        look: &Look,
        matching: &Matching,
        event: &Event,
        views: &[Witness],
        certain: &mut Shortlist,
    ) {
        let is_over = |(stand, miss): &mut (RunView, Miss)| {
            match (stand.offer(look.compiled, matching, look.key, event, views), &mut miss.cause) {
                (Verdict::Waits(_), _) => return false,
                (Verdict::Takes { by: Some(event), .. }, Cause::Expired { too_late, .. }) => *too_late = Some(event),
                _ => {}
            }
            true
        };
        self.lingering.extract_if(.., is_over).for_each(|(_, miss)| certain.offer(miss, look.question));
    }

    /// An event that fits an opening step may yet begin no attempt.
    fn note_opening(
        &mut self,
        look: &Look,
        matching: &Matching,
        attempts: &Attempts,
        event: &Event,
        views: &[Witness],
    ) {
        let fitting: Vec<_> = views.iter().filter(|view| event.fits.has(view.step)).cloned().collect();
        let bar = self.bar.clone().filter(|_| attempts.barred_until(look.now).is_some());
        let ending = match (RunView::default().take(look.compiled, matching, look.key, event, &fitting), bar) {
            (Verdict::Takes { by, .. }, Some(bar)) => by.map(|first| (first, Cause::Barred(bar))),
            (Verdict::Waits(Some(refusal)) | Verdict::Ends(_, Some(refusal)), _) => {
                Some((refusal.event, Cause::Where(refusal.failure)))
            }
            _ => None,
        };
        if let Some((first, cause)) = ending {
            let miss = Miss::new(look.key, [first].into_iter().collect(), look.now, cause);
            self.doubtful.offer(Miss { lacking: look.lacking[0].saturating_sub(1), ..miss }, look.question);
        }
        self.bar = view_for(&fitting, matching.absent_before).cloned().or(self.bar.take());
    }

    /// Is told the events of a match, or of one that was held back.
    pub fn spend(&mut self, events: &Events) {
        self.spent.extend(events.listed.iter().map(|event| event.place.clone()));
        self.last_match = events.clone().shortened();
    }

    fn is_made_good(&self, look: &Look, miss: &Miss) -> bool {
        match look.compiled.rule.shape {
            Shape::Pattern(_) => miss.events.listed.first().is_some_and(|first| self.spent.contains(&first.place)),
            Shape::Window(_) => look.question.time.is_none() && miss.events.overlaps(&self.last_match),
        }
    }

    /// Sees what the turn did, given the misses that the detector `noted`. Says whether the key is
    /// still worth following.
    pub fn after(
        &mut self,
        look: &Look,
        detector: Option<&Detector>,
        at_risk: Vec<(u64, Miss)>,
        noted: Vec<Miss>,
        certain: &mut Shortlist,
    ) -> bool {
        let (mut doubtful, mut fresh) = (std::mem::take(&mut self.doubtful), Vec::new());
        for miss in noted {
            match miss.cause {
                Cause::Where(_) | Cause::Until(_) | Cause::TooShort { .. } | Cause::SameEpisode => fresh.push(miss),
                _ => {
                    self.spend(&miss.events);
                    certain.offer(miss, look.question);
                }
            }
        }
        let is_open = |start| matches!(detector, Some(Detector::Pattern(attempts)) if attempts.is_open(start));
        fresh.extend(at_risk.into_iter().filter(|(start, _)| !is_open(*start)).map(|(_, miss)| miss));
        doubtful.retain(|miss| !self.is_made_good(look, miss));
        fresh
            .into_iter()
            .filter(|miss| !self.is_made_good(look, miss))
            .for_each(|miss| doubtful.offer(miss, look.question));
        let mut lingering = std::mem::take(&mut self.lingering);
        lingering.retain(|(_, miss)| !self.is_made_good(look, miss));
        if detector.is_none() {
            doubtful.take().into_iter().for_each(|miss| certain.offer(miss, look.question));
            *self = Followed::default();
        }
        (self.doubtful, self.lingering) = (doubtful, lingering);
        let too_old = look.now.saturating_sub(look.compiled.analysis.reach);
        while self.spent.first().is_some_and(|place| place.time <= too_old) {
            self.spent.pop_first();
        }
        detector.is_some() || !self.lingering.is_empty()
    }

    pub fn bytes(&self) -> usize {
        let misses = self.lingering.len() + self.doubtful.count() + self.refused.values().flatten().count();
        size_of::<Followed>() + misses * MISS_BYTES + (self.refused.len() + self.spent.len()) * 2 * size_of::<Place>()
    }

    pub fn into_misses(mut self) -> impl Iterator<Item = Miss> {
        self.doubtful.take().into_iter().chain(self.lingering.into_iter().map(|(_, miss)| miss))
    }
}

impl Look<'_> {
    fn miss(&self, attempts: &Attempts, stand: &RunView, cause: Cause) -> Miss {
        let miss = Miss::new(self.key, attempts.events_of(self.compiled, stand), self.now.min(stand.deadline), cause);
        Miss { lacking: self.lacking.get(stand.id.state).copied().unwrap_or(0), ..miss }
    }
}

/// For each state of a rule's pattern, the fewest events that complete it from there.
pub fn lacking(rule: &Rule) -> Vec<usize> {
    let Shape::Pattern(matching) = &rule.shape else { return Vec::new() };
    let states = &matching.nfa.states;
    let (mut sources, mut reached) = (vec![Vec::new(); states.len()], VecDeque::new());
    for (at, state) in states.iter().enumerate() {
        if state.closes {
            reached.push_front((at, 0));
        }
        for edge in &state.edges {
            match edge.target {
                Target::State(target) => sources[target].push(at),
                Target::Complete | Target::Full => reached.push_back((at, 1)),
            }
        }
    }
    let mut lacking = vec![usize::MAX; states.len()];
    while let Some((at, count)) = reached.pop_front() {
        if count < lacking[at] {
            lacking[at] = count;
            reached.extend(sources[at].iter().map(|&source| (source, count + 1)));
        }
    }
    lacking
}
