//! One subscription at its node: `reading` each source's history and then following it, and `running` its rules on that.
//!
//! It stores nothing. To go on from a bookmark, it reads the sources up to their cursors again, and tells nothing
//! twice. It then stands where it stood, and so a late event corrects just what was told.

mod reading;
mod running;

use std::collections::BTreeMap;
use std::sync::Arc;

use cep_core::order::LEAST_LATENESS;
use cep_core::place::NEVER;
use cep_core::{Match, snapshot};
use cep_lang::{Nanos, SECOND};
use running::TURN;

use super::input::Input;
use super::query::Query;
use crate::format::feed::{Bookmark, Cursor};
use crate::format::frame::Commit;
use crate::node::Node;

/// Without matches, it gives a bookmark so often.
const BOOKMARKS: Nanos = 5 * SECOND;
/// A source whose time has stood still for so long is named if it holds up the others. Most are not waited for that long.
const STALL: Nanos = 15 * SECOND;
const CHANGED: &str = "its rules have changed, so matches from about this time may be missing or come again";
const UNSURE: &str = "it has resumed while a source was away, and may miss corrections from that time";

/// Where a subscription begins.
#[derive(Clone)]
pub enum Start {
    /// Where its sources' watermarks are, like a rule that is added to the config.
    Now,
    /// With the matches that end at this time.
    Since(Nanos),
    /// Where an earlier one has left off.
    After(Bookmark),
}

/// What a subscriber is told at one time.
pub struct Batch {
    /// Matches and withdrawals.
    pub matches: Vec<Match>,
    /// In words, what it will never be told.
    pub gaps: Vec<String>,
    /// The sources that hold it up, if those are others than in the last batch.
    pub waits_for: Option<Vec<String>>,
    /// Where it stands after those.
    pub bookmark: Bookmark,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// It asks where its sources stand. It begins at this time, if one was given.
    Marking(Option<Nanos>),
    Replaying,
    Running,
}

/// By rule, the [cause](cep_core::place::Place::cause) of a match. Those that have the same are told together.
type Causes = BTreeMap<String, (Nanos, u32, u64)>;

/// Which of the matches that its rules find in a run are told.
#[derive(Clone, Copy, PartialEq)]
enum Telling {
    /// Those after their rule's last one before it resumed.
    Untold,
    All,
}

pub struct Subscription {
    pub query: Arc<Query>,
    node: Node,
    /// By source.
    inputs: BTreeMap<usize, Input>,
    phase: Phase,
    /// The last one that it has given, or begun with.
    bookmark: Bookmark,
    /// Of the latest matches that were told before it resumed, and of the latest by now.
    told: Causes,
    latest: Causes,
    /// The latest time among the first.
    told_until: Nanos,
    /// Whether it has had events from before that time since.
    has_had_late: bool,
    matches: Vec<Match>,
    gaps: Vec<String>,
    /// The last gap and the last sources that it has named.
    last_gap: String,
    waits_for: Vec<String>,
    /// Whether its rules have yet to take all that it has read.
    is_behind: bool,
    /// When it last ran and last gave a batch, and the watermark that makes it run sooner.
    ran: Nanos,
    gave: Option<Nanos>,
    due: Nanos,
    /// Roughly how much memory it takes.
    pub bytes: usize,
    /// Whether its subscriber has yet to take the last batches. It falls behind meanwhile, and catches up later.
    pub is_held: bool,
}

impl Subscription {
    pub fn new(query: Arc<Query>, start: Start) -> Subscription {
        let (network, fresh) = (&query.deployment.network, Bookmark::default());
        let (phase, bookmark) = match start {
            Start::Now => (Phase::Marking(None), fresh),
            Start::Since(time) => (Phase::Marking(Some(time)), fresh),
            Start::After(bookmark) => (Phase::Replaying, bookmark),
        };
        let read = || (0..network.sources.len()).filter(|&source| !network.graph.source_streams[source].is_empty());
        let cursor = |source: usize| bookmark.cursors.get(&network.sources[source].name).copied();
        let from = match read().map(|source| cursor(source).map_or(bookmark.from, |it| it.watermark)).min() {
            _ if phase != Phase::Replaying => NEVER,
            // All before that has been told.
            Some(least) if query.is_stateless() => least,
            _ => bookmark.from,
        };
        let cause = |(rule, cause): (&String, &Vec<u8>)| Some((rule.clone(), snapshot::decode(cause)?));
        let told = Causes::from_iter(bookmark.last_causes.iter().filter_map(cause));
        let told_until = told.values().map(|(time, ..)| *time).max().unwrap_or(Nanos::MIN);
        let input = |source: usize| {
            let mut input = Input::new(source, from, cursor(source));
            // Nothing goes on without such a source, so it is new. As for the config's rules, what they have passed is late.
            if input.replay.is_none() && told_until > Nanos::MIN && !query.deployment.sources[source].keeps_wall_time {
                input.buffer.set_watermark(told_until.saturating_add(1));
            }
            (source, input)
        };
        let inputs = read().map(input).collect();
        let commit = Commit { placement: vec![0; network.graph.shards.len()], ..Commit::default() };
        let mut node = Node::new(network, 0, &commit, Nanos::MIN, None);
        node.never_rests = true;
        let has_changed = phase == Phase::Replaying && bookmark.meaning != query.meaning && !query.is_stateless();
        let gaps = [(bookmark.is_unsure, UNSURE), (has_changed, CHANGED)];
        let gaps = gaps.into_iter().filter(|(is_so, _)| *is_so).map(|(_, gap)| gap.into()).collect();
        let (matches, last_gap, waits_for, is_behind, gave, bytes, is_held, has_had_late) = Default::default();
        let (latest, ran, due) = (told.clone(), Nanos::MIN, Nanos::MIN);
        Subscription {
            query,
            node,
            inputs,
            phase,
            bookmark,
            told,
            latest,
            told_until,
            has_had_late,
            matches,
            gaps,
            last_gap,
            waits_for,
            is_behind,
            ran,
            gave,
            due,
            bytes,
            is_held,
        }
    }

    /// One with another query, which goes on after all that this one has given.
    pub fn recompiled(&self, query: Arc<Query>) -> Subscription {
        let start = match self.phase {
            Phase::Marking(since) => since.map_or(Start::Now, Start::Since),
            _ => Start::After(self.bookmark.clone()),
        };
        let (mut next, turn) = (Subscription::new(query, start), self.inputs.values().map(|it| it.turn + 1).max());
        // Answers to this one may still be on their way.
        next.inputs.values_mut().for_each(|input| input.turn = turn.unwrap_or(0));
        next
    }

    /// Whether it should be polled again at once.
    pub fn is_busy(&self) -> bool {
        self.is_behind && !self.is_held
    }

    fn slowest(&self) -> Option<&Input> {
        self.inputs.values().min_by_key(|input| input.watermark())
    }

    /// Once its sources have said where they stand, or are silent.
    fn begin(&mut self, now: Nanos, since: Option<Nanos>) {
        let (query, marks) = (&self.query, self.inputs.iter().filter_map(|(&at, it)| Some((at, it.mark.as_ref()?))));
        let whole_from = marks.clone().map(|(_, mark)| mark.whole_from).max().unwrap_or(Nanos::MIN);
        let is_by_wall = |source: &usize| query.deployment.sources[*source].keeps_wall_time;
        // One on the wall clock that is behind the others is only away.
        let (by_wall, by_events): (Vec<_>, Vec<_>) =
            marks.map(|(at, it)| (at, it.end.watermark)).partition(|it| is_by_wall(&it.0));
        let of_wall = by_wall.into_iter().map(|(_, time)| time).filter(|time| *time > Nanos::MIN).max();
        let of_wall = self.inputs.keys().any(is_by_wall).then(|| of_wall.unwrap_or(now - LEAST_LATENESS));
        let present = by_events.into_iter().map(|(_, time)| time).chain(of_wall).min().unwrap_or(Nanos::MIN);
        let (is_stateless, begins) = (query.is_stateless(), since.unwrap_or(present.max(whole_from)));
        // Events that stand alone count from now on by their arrival, so that a sender with a slow clock is seen too.
        let is_by_arrival = is_stateless && since.is_none();
        self.bookmark.since = if is_by_arrival { Nanos::MIN } else { begins };
        // One source's events without those of another would tell of absences that were none.
        self.bookmark.from = if is_stateless { begins } else { whole_from };
        for input in self.inputs.values_mut() {
            input.cursor =
                input.mark.take().filter(|_| is_by_arrival).map(|it| Cursor { first: it.end.next, ..it.end });
            input.begin_at(if input.cursor.is_some() { Nanos::MIN } else { self.bookmark.from });
        }
        self.phase = Phase::Running;
    }

    /// Goes on as far as it can, and gives what its subscriber is to be told.
    pub fn poll(&mut self, now: Nanos) -> Option<Batch> {
        match self.phase {
            Phase::Marking(since) if self.inputs.values().all(|it| it.mark.is_some() || it.is_silent(now)) => {
                self.begin(now, since)
            }
            Phase::Replaying => self.replay(now),
            _ => {}
        }
        let (is_idle, is_running) = (now.abs_diff(self.ran) >= SECOND as u64, self.phase == Phase::Running);
        let is_due = is_running && self.gave.is_none_or(|gave| now.abs_diff(gave) >= BOOKMARKS as u64);
        // A bookmark must not be ahead of what its rules have had.
        let has_news = !self.matches.is_empty() || !self.gaps.is_empty();
        if self.is_held || matches!(self.phase, Phase::Marking(_)) {
            return None;
        } else if is_running && (is_idle || is_due || has_news || self.is_behind || self.due == Nanos::MIN) {
            let network = &self.query.deployment.network;
            // A source that is being caught up with is not missing.
            if self.slowest().is_some_and(|it| it.live.is_some() || it.is_silent(now)) {
                self.node.set_time(network, now);
            }
            self.run(Telling::All, TURN);
        }
        if is_idle {
            let held = self.node.hosted(&self.query.deployment.network, None, false).into_values();
            let waiting = self.inputs.values().map(|input| input.buffer.progress().bytes);
            let bytes = held.map(|it| it.load.bytes + it.history_bytes).chain(waiting).sum::<usize>();
            (self.ran, self.bytes) = (now, bytes + self.node.waiting_bytes());
        }
        let waits_for = is_idle.then(|| self.holding_it_up(now)).filter(|names| *names != self.waits_for);
        let has_news = !self.matches.is_empty() || !self.gaps.is_empty() || waits_for.is_some();
        (is_due || has_news).then(|| self.give(now, waits_for))
    }

    fn holding_it_up(&mut self, now: Nanos) -> Vec<String> {
        let is_anything_due = self.inputs.values().any(|input| input.reached() > self.due);
        let holds_up = |(_, input): &(&usize, &mut Input)| match self.phase {
            Phase::Running => {
                is_anything_due && input.reached() < self.due && input.moved < Some(now.saturating_sub(STALL))
            }
            _ => input.replay.is_some() && input.is_silent(now),
        };
        self.inputs.values_mut().for_each(|input| _ = input.moved.get_or_insert(now));
        let sources = &self.query.deployment.network.sources;
        self.inputs.iter_mut().filter(holds_up).map(|(&source, _)| sources[source].name.clone()).collect()
    }

    fn give(&mut self, now: Nanos, waits_for: Option<Vec<String>>) -> Batch {
        let (sources, bookmark) = (&self.query.deployment.network.sources, &mut self.bookmark);
        let cursor = |(&source, it): (&usize, &Input)| Some((sources[source].name.clone(), it.bookmark()?));
        if self.phase == Phase::Running {
            bookmark.cursors = self.inputs.iter().filter_map(cursor).collect();
        }
        bookmark.last_causes =
            self.latest.iter().map(|(rule, cause)| (rule.clone(), snapshot::encode(cause))).collect();
        let has_straggler = self.inputs.values().any(|it| it.replay.is_some()) && !self.query.is_stateless();
        bookmark.is_unsure =
            has_straggler && self.phase == Phase::Running && (self.has_had_late || self.latest != self.told);
        (bookmark.meaning, self.gave) = (self.query.meaning, Some(now));
        waits_for.iter().for_each(|names| self.waits_for.clone_from(names));
        let (matches, mut gaps) = (std::mem::take(&mut self.matches), std::mem::take(&mut self.gaps));
        gaps.retain(|gap| std::mem::replace(&mut self.last_gap, gap.clone()) != *gap);
        Batch { matches, gaps, waits_for, bookmark: bookmark.clone() }
    }
}
