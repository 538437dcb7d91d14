//! One subscription at its node: it reads each source's history and then follows it, and runs its rules on that.
//!
//! It stores nothing. To go on from a bookmark, it reads the sources up to their cursors again without telling what it
//! finds. It then stands where it stood, and so a late event corrects just what was told.

use std::collections::BTreeMap;
use std::sync::Arc;

use cep_core::Match;
use cep_core::events::Events;
use cep_core::matches::corrected;
use cep_core::order::LEAST_LATENESS;
use cep_core::place::{NEVER, Watermark};
use cep_lang::{Nanos, SECOND, Value};

use super::input::Input;
use super::query::Query;
use crate::format::feed::{Bookmark, Cursor, Extent, Parcel, Read, Ticket};
use crate::format::frame::{Commit, Gap};
use crate::machine::{Release, release};
use crate::node::{News, Node};

/// It waits for so many answers at once.
const READS_AT_ONCE: usize = 8;
/// With so many bytes of events waiting for its slowest source, it reads no other.
const WAITING_BYTES: usize = 16 << 20;
/// Without matches, it gives a bookmark so often.
const BOOKMARKS: Nanos = 5 * SECOND;
/// Its rules take so much of their events' time at once. In one turn they take so many steps, or find so many matches.
const STEP: Nanos = SECOND / 10;
const TURN: usize = 1000;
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

/// Which of the matches that its rules find in a run are told.
#[derive(Clone, Copy, PartialEq)]
enum Telling {
    Nothing,
    /// Those that end after their rule's last one before it resumed.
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
    /// By rule, the matches that end up to this time were told before it resumed.
    told: BTreeMap<String, Nanos>,
    /// The latest of those times.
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
        let told_until = bookmark.last_ends.values().copied().max().unwrap_or(Nanos::MIN);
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
        let (told, ran, due) = (bookmark.last_ends.clone(), Nanos::MIN, Nanos::MIN);
        Subscription {
            query,
            node,
            inputs,
            phase,
            bookmark,
            told,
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

    /// The watermark past which a source must wait for the others.
    fn limit(&self) -> Nanos {
        let is_crowded = self.node.waiting_bytes() > WAITING_BYTES && self.phase == Phase::Running;
        is_crowded.then(|| self.slowest()).flatten().map_or(NEVER, Input::watermark)
    }

    /// What it asks of its sources just now, those that are furthest behind first.
    pub fn reads(&mut self, now: Nanos, subscription: u64) -> Vec<Read> {
        let (phase, limit) = (self.phase, self.limit());
        let is_wanted = |input: &Input| match phase {
            Phase::Marking(_) => input.mark.is_none(),
            Phase::Replaying => !self.is_behind && input.replay.is_some(),
            Phase::Running => !self.is_behind && !self.is_held && input.watermark() <= limit,
        };
        let awaited = self.inputs.values().filter(|input| input.is_awaited(now)).count();
        let mut room = if let Phase::Marking(_) = phase { usize::MAX } else { READS_AT_ONCE.saturating_sub(awaited) };
        let mut due = Vec::from_iter(self.inputs.iter_mut().filter(|(_, it)| it.is_due(now) && is_wanted(it)));
        due.sort_by_key(|(_, input)| input.watermark());
        due.retain(|(_, input)| input.is_silent(now) || room.checked_sub(1).inspect(|left| room = *left).is_some());
        let read = |(&source, input): (&usize, &mut Input)| {
            let ((time, ordinal), ticket) = (input.ask(now), Ticket { subscription, turn: input.turn });
            let Query { text, digest, deployment, .. } = &*self.query;
            let name = deployment.network.sources[source].name.clone();
            Read { ticket, text: text.clone(), digest: *digest, source: name, time, ordinal }
        };
        due.into_iter().map(read).collect()
    }

    /// Takes a parcel of a publisher's `epoch`, with the rows of it that it wants.
    pub fn take(
        &mut self,
        now: Nanos,
        epoch: Nanos,
        Parcel { extent, ticket, .. }: &Parcel,
        rows: &[(&Events, Vec<u16>)],
    ) {
        let (limit, Some(source)) = (self.limit(), self.query.deployment.network.source(&extent.source)) else {
            return;
        };
        let Some(input) = self.inputs.get_mut(&source) else { return };
        let is_next = input.live.take_if(|_| ticket.is_none()).is_some_and(|(own, _)| own == epoch)
            && input.cursor.is_some_and(|cursor| extent.first <= cursor.next)
            && !(self.is_held || self.is_behind)
            && input.watermark() <= limit;
        if !ticket.map_or(is_next, |ticket| input.takes_answer(ticket.turn)) {
            return;
        } else if let Phase::Marking(_) = self.phase {
            input.mark = Some(extent.clone());
            return;
        }
        // A bookmark may also be of another store, or another service.
        let is_foreign = |known: Cursor| known.era != extent.end.era || extent.is_last && known.next > extent.end.next;
        if ![input.cursor, input.replay].into_iter().flatten().any(is_foreign) {
            input.live = (ticket.is_none() || extent.is_last && input.replay.is_none()).then_some((epoch, now));
            input.moved = if extent.end.watermark > input.reached() { Some(now) } else { input.moved };
            self.note_gap(source, extent);
            self.feed(source, extent, rows);
        } else if ticket.is_some() {
            self.begin_era(now, source, extent);
        }
    }

    /// A source's node was replaced, and so it can be read on only by time.
    fn begin_era(&mut self, now: Nanos, source: usize, extent: &Extent) {
        let Query { deployment, .. } = &*self.query;
        let Some(input) = self.inputs.get_mut(&source) else { return };
        let watermark = input.bookmark().map_or(Nanos::MIN, |it| it.watermark);
        input.buffer.replace_waiting(self.query.plan(), Vec::clear);
        (input.cursor, input.replay, input.from) = (None, None, watermark.saturating_add(1));
        let (settings, latest) = (&deployment.sources[source], watermark.max(extent.end.watermark));
        let until = if settings.keeps_wall_time { now } else { latest.saturating_add(settings.timing().lateness) };
        self.node.doubt_silence(&deployment.network, source, until);
        self.gaps.push(format!("the source `{}` has another store now, and may have lost events", extent.source));
    }

    /// Without events that it has never had, its rules withhold all that those could have changed. Without those that
    /// would only prime them, they go on as a new rule does, but take no silence of that time for granted.
    fn note_gap(&mut self, source: usize, Extent { source: name, first, whole_from, .. }: &Extent) {
        let (input, span, network) = (&self.inputs[&source], self.query.span(), &self.query.deployment.network);
        let untold = self.bookmark.cursors.values().map(|it| it.watermark).min().unwrap_or(Nanos::MIN);
        let begins = if span > 0 { input.from.max(*whole_from) } else { *whole_from };
        if begins <= Watermark::BEGUN.time {
            return;
        }
        if input.cursor.or(input.replay).is_some_and(|it| it.next < *first) {
            (span > 0 && span < NEVER).then(|| self.node.learn_source_loss(network, source, *whole_from));
            self.gaps.push(format!("the history of `{name}` has nothing before {}", Value::Time(*whole_from)));
        } else if input.cursor.is_none() {
            self.node.doubt_silence(network, source, begins);
            let needed = untold.max(if span > 0 { self.bookmark.since } else { input.from }).saturating_sub(span);
            let gap =
                || format!("it looks further back than the history, which has nothing before {}", Value::Time(begins));
            self.gaps.extend((begins > needed).then(gap));
        }
    }

    fn feed(&mut self, source: usize, extent: &Extent, rows: &[(&Events, Vec<u16>)]) {
        // A source that was silent when the others were replayed.
        let is_straggler = self.phase == Phase::Running && self.inputs[&source].replay.is_some();
        is_straggler.then(|| self.run(Telling::All, usize::MAX));
        let Some(input) = self.inputs.get_mut(&source) else { return };
        let first = input.cursor.or(input.replay).map_or(0, |it| it.first);
        let replayed = input.replay.take_if(|replay| replay.next <= extent.end.next);
        let end = replayed.unwrap_or(extent.end);
        let (ordinals, plan) = (input.cursor.map_or(first, |it| it.next)..end.next, self.query.plan());
        let mut held = Vec::new();
        for (events, rows) in rows {
            let place = |row: &usize| &events.places[*row];
            let is_new = |row: &usize| ordinals.contains(&place(row).ordinal()) && place(row).time >= input.from;
            let rows = Vec::from_iter(rows.iter().map(|&row| usize::from(row)).filter(is_new));
            let is_late = |row: &usize| place(row).time <= self.told_until;
            self.has_had_late |= self.phase == Phase::Running && !is_straggler && rows.iter().any(is_late);
            held.extend((!rows.is_empty()).then(|| events.save(plan, rows.into_iter())));
        }
        input.buffer.hold(plan, &held);
        let (next, watermark) = (end.next.max(ordinals.start), end.watermark.max(input.reached()));
        input.cursor = Some(Cursor { next, watermark, first, ..end });
        // What comes from now on is news, however it is dated.
        if replayed.is_some() || extent.is_last {
            input.from = if self.query.is_stateless() { Nanos::MIN } else { self.bookmark.from };
        }
        self.due = if held.is_empty() && end.watermark < self.due { self.due } else { Nanos::MIN };
        extent.outage.inspect(|outage| self.node.learn_gap(Gap { source: source as u32, ..*outage }, None));
        if is_straggler {
            self.run(Telling::Untold, usize::MAX);
            let is_unsure = std::mem::take(&mut self.has_had_late) && !self.query.is_stateless();
            self.gaps.extend(is_unsure.then(|| UNSURE.into()));
        }
    }

    /// Has its rules go on in steps, for as long as the `budget` lasts, since time alone can make matches without number.
    fn run(&mut self, telling: Telling, mut budget: usize) {
        loop {
            let behind = || self.inputs.values().filter(|input| input.watermark() < input.reached());
            let least = behind().map(Input::watermark).min().unwrap_or(NEVER);
            // What is due before that waits for another source.
            let deadline = self.node.next_due(&self.query.deployment.network).filter(|due| *due >= least);
            let due = behind().filter_map(|input| input.buffer.progress().next_event).chain(deadline).min();
            let found = self.step(telling, due.unwrap_or(NEVER).max(least).saturating_add(STEP));
            self.is_behind = self.inputs.values().any(|input| input.watermark() < input.reached());
            budget = budget.saturating_sub(1 + found);
            if !self.is_behind || budget == 0 {
                break;
            }
        }
        let waiting = self.inputs.values().filter_map(|input| input.buffer.progress().next_event);
        self.due = waiting.chain(self.node.next_due(&self.query.deployment.network)).min().unwrap_or(NEVER);
    }

    /// Gives roughly how many matches there were.
    fn step(&mut self, telling: Telling, horizon: Nanos) -> usize {
        let network = &self.query.deployment.network;
        for (&source, input) in &mut self.inputs {
            input.buffer.set_watermark(input.reached().min(horizon).max(input.watermark()));
            let Release { blocks, watermark, .. } = release(&network.graph, source, &mut input.buffer, None);
            let watermark = if watermark.time == Nanos::MIN { Watermark::START } else { watermark };
            self.node.enter(network, source, blocks, watermark, false);
        }
        self.node.pulse(network);
        let all = self.node.poll_news();
        let count = all.len();
        for news in all {
            match news {
                News::Matched { delivery, .. } if delivery.reported.end >= self.bookmark.since => {
                    let end = delivery.reported.end;
                    let found = corrected(&network.graph.program, delivery.reported, delivery.kind, delivery.revision);
                    let is_untold = self.told.get(found.rule()).is_none_or(|told| end > *told);
                    self.matches
                        .extend((telling == Telling::All || telling == Telling::Untold && is_untold).then_some(found));
                }
                News::Counted { rule, dropped: 1.., .. } if telling != Telling::Nothing => {
                    let name = &network.graph.program.plan.rules[rule].name;
                    self.gaps.push(format!(
                        "`{name}` has dropped state, late events, or matches that those could have changed"
                    ));
                }
                _ => {}
            }
        }
        count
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

    fn replay(&mut self, now: Nanos) {
        self.run(Telling::Nothing, TURN);
        let mut lacking = self.inputs.values().filter(|input| input.replay.is_some()).peekable();
        let is_whole = lacking.peek().is_none();
        if !self.is_behind && (is_whole || self.query.is_impatient() && lacking.all(|input| input.is_silent(now))) {
            // It had gone on without a source, or has to now.
            if !is_whole || self.slowest().is_some_and(|it| it.watermark() <= self.told_until) {
                self.node.lose_patience(&self.query.deployment.network);
                self.run(Telling::Untold, usize::MAX);
            }
            self.phase = Phase::Running;
        }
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
            let held = self.node.hosted(&self.query.deployment.network, 0).into_values();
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
        for found in &self.matches {
            let last = bookmark.last_ends.entry(found.rule().into()).or_insert(Nanos::MIN);
            *last = cep_core::matches::reported(found).end.max(*last);
        }
        let has_straggler = self.inputs.values().any(|it| it.replay.is_some()) && !self.query.is_stateless();
        bookmark.is_unsure = has_straggler && (self.has_had_late || bookmark.last_ends != self.told);
        (bookmark.meaning, self.gave) = (self.query.meaning, Some(now));
        waits_for.iter().for_each(|names| self.waits_for.clone_from(names));
        let (matches, mut gaps) = (std::mem::take(&mut self.matches), std::mem::take(&mut self.gaps));
        gaps.retain(|gap| std::mem::replace(&mut self.last_gap, gap.clone()) != *gap);
        Batch { matches, gaps, waits_for, bookmark: bookmark.clone() }
    }
}
