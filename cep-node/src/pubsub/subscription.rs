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
        let from = match read().map(|source| cursor(source).map_or(Nanos::MIN, |it| it.watermark)).min() {
            _ if phase != Phase::Replaying => NEVER,
            // All before that has been told.
            Some(least) if query.is_stateless() => least.max(bookmark.from),
            _ => bookmark.from,
        };
        let inputs = read().map(|source| (source, Input::new(source, from, cursor(source)))).collect();
        let commit = Commit { placement: vec![0; network.graph.shards.len()], ..Commit::default() };
        let mut node = Node::new(network, 0, &commit, Nanos::MIN, None);
        node.never_rests = true;
        let gaps = Vec::from_iter(bookmark.is_unsure.then(|| UNSURE.into()));
        let (matches, gave, bytes, is_held, has_had_late) = Default::default();
        let (told, ran, due) = (bookmark.last_ends.clone(), Nanos::MIN, Nanos::MIN);
        let told_until = told.values().copied().max().unwrap_or(Nanos::MIN);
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
            Phase::Replaying => input.replay.is_some(),
            Phase::Running => !self.is_held && input.watermark() <= limit,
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
            && !self.is_held
            && input.watermark() <= limit;
        if !ticket.map_or(is_next, |ticket| input.takes_answer(ticket.turn)) {
            return;
        } else if let Phase::Marking(_) = self.phase {
            input.mark = Some(extent.clone());
            return;
        }
        match input.cursor.or(input.replay) {
            Some(known) if known.era > extent.end.era => {}
            Some(known) if known.era < extent.end.era => self.begin_era(now, source, known.watermark, extent),
            _ => {
                input.live = (ticket.is_none() || extent.is_last && input.replay.is_none()).then_some((epoch, now));
                self.note_gap(source, extent);
                self.feed(source, extent, rows);
            }
        }
    }

    /// A source's node was replaced, and so it can be read on only by time.
    fn begin_era(&mut self, now: Nanos, source: usize, watermark: Nanos, extent: &Extent) {
        let Query { deployment, .. } = &*self.query;
        let Some(input) = self.inputs.get_mut(&source) else { return };
        input.buffer.replace_waiting(self.query.plan(), Vec::clear);
        (input.cursor, input.replay, input.from) = (None, None, watermark.saturating_add(1));
        let (settings, latest) = (&deployment.sources[source], watermark.max(extent.end.watermark));
        let until = if settings.keeps_wall_time { now } else { latest.saturating_add(settings.timing().lateness) };
        self.node.doubt_silence(&deployment.network, source, until);
        self.gaps.push(format!("the node of `{}` was replaced, and may have lost events", extent.source));
    }

    /// If the history no longer has what it needs, its rules withhold what that could have changed.
    fn note_gap(&mut self, source: usize, Extent { source: name, first, whole_from, .. }: &Extent) {
        let (input, span) = (&self.inputs[&source], self.query.span());
        // Events that bear for ever are not waited out.
        let bears_until = whole_from.saturating_add(if span == NEVER { 0 } else { span });
        let untold = self.bookmark.cursors.values().map(|it| it.watermark).min().unwrap_or(self.bookmark.since);
        let has_gap = input.cursor.or(input.replay).is_some_and(|it| it.next < *first)
            || input.cursor.is_none() && *whole_from > input.from && bears_until > untold.max(self.bookmark.since);
        if has_gap && *whole_from > Watermark::BEGUN.time {
            let network = &self.query.deployment.network;
            (span > 0 && span < NEVER).then(|| self.node.learn_source_loss(network, source, *whole_from));
            self.gaps.push(format!("the history of `{name}` has nothing before {}", Value::Time(*whole_from)));
        }
    }

    fn feed(&mut self, source: usize, extent: &Extent, rows: &[(&Events, Vec<u16>)]) {
        // A source that was silent when the others were replayed.
        let is_straggler = self.phase == Phase::Running && self.inputs[&source].replay.is_some();
        is_straggler.then(|| self.run(Telling::All));
        let Some(input) = self.inputs.get_mut(&source) else { return };
        let end = match input.replay.take_if(|replay| replay.next <= extent.end.next) {
            Some(replay) => replay,
            None => extent.end,
        };
        let (ordinals, plan) = (input.cursor.map_or(0, |it| it.next)..end.next, self.query.plan());
        let mut held = Vec::new();
        for (events, rows) in rows {
            let place = |row: &usize| &events.places[*row];
            let is_new =
                |row: &usize| ordinals.contains(&place(row).ordinal()) && place(row).time >= self.bookmark.from;
            let rows = Vec::from_iter(rows.iter().map(|&row| usize::from(row)).filter(is_new));
            let is_late = |row: &usize| place(row).time <= self.told_until;
            self.has_had_late |= self.phase == Phase::Running && !is_straggler && rows.iter().any(is_late);
            held.extend((!rows.is_empty()).then(|| events.save(plan, rows.into_iter())));
        }
        input.buffer.hold(plan, &held);
        input.buffer.set_watermark(end.watermark);
        input.cursor = Some(Cursor { next: end.next.max(ordinals.start), watermark: input.watermark(), ..end });
        self.due = if held.is_empty() && end.watermark < self.due { self.due } else { Nanos::MIN };
        extent.outage.inspect(|outage| self.node.learn_gap(Gap { source: source as u32, ..*outage }, None));
        if is_straggler {
            self.run(Telling::Untold);
            let is_unsure = std::mem::take(&mut self.has_had_late) && !self.query.is_stateless();
            self.gaps.extend(is_unsure.then(|| UNSURE.into()));
        }
    }

    /// Has its rules do all that they can.
    fn run(&mut self, telling: Telling) {
        let network = &self.query.deployment.network;
        for (&source, input) in &mut self.inputs {
            let Release { blocks, watermark, .. } = release(&network.graph, source, &mut input.buffer, None);
            let watermark = if watermark.time == Nanos::MIN { Watermark::START } else { watermark };
            self.node.enter(network, source, blocks, watermark, false);
        }
        self.node.pulse(network);
        for news in self.node.poll_news() {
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
        let waiting = self.inputs.values().filter_map(|input| input.buffer.progress().next_event);
        self.due = waiting.chain(self.node.next_due(network)).min().unwrap_or(NEVER);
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
        self.bookmark.since = since.unwrap_or(present.max(whole_from));
        // One source's events without those of another would tell of absences that were none.
        self.bookmark.from = if query.is_stateless() { self.bookmark.since } else { whole_from };
        if self.bookmark.from > self.bookmark.since.max(Watermark::BEGUN.time) {
            self.gaps.push(format!("the history has nothing before {}", Value::Time(whole_from)));
        }
        self.inputs.values_mut().for_each(|input| input.begin_at(self.bookmark.from));
        self.phase = Phase::Running;
    }

    fn replay(&mut self, now: Nanos) {
        self.run(Telling::Nothing);
        let mut lacking = self.inputs.values().filter(|input| input.replay.is_some()).peekable();
        let is_whole = lacking.peek().is_none();
        if is_whole || self.query.is_impatient() && lacking.all(|input| input.is_silent(now)) {
            // It had gone on without a source, or has to now.
            if !is_whole || self.slowest().is_some_and(|it| it.watermark() < self.told_until) {
                self.node.lose_patience(&self.query.deployment.network);
                self.run(Telling::Untold);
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
        let is_idle = now.abs_diff(self.ran) >= SECOND as u64;
        if self.phase != Phase::Running || self.is_held {
            return None;
        } else if is_idle || self.due == Nanos::MIN {
            let network = &self.query.deployment.network;
            // A source that is being caught up with is not missing.
            if self.slowest().is_some_and(|it| it.live.is_some() || it.is_silent(now)) {
                self.node.set_time(network, now);
            }
            self.run(Telling::All);
        }
        if is_idle {
            let held = self.node.hosted(&self.query.deployment.network, 0).into_values();
            let waiting = self.inputs.values().map(|input| input.buffer.progress().bytes);
            let bytes = held.map(|it| it.load.bytes + it.history_bytes).chain(waiting).sum::<usize>();
            (self.ran, self.bytes) = (now, bytes + self.node.waiting_bytes());
        }
        let is_due = self.gave.is_none_or(|gave| now.abs_diff(gave) >= BOOKMARKS as u64);
        (is_due || !self.matches.is_empty() || !self.gaps.is_empty()).then(|| self.give(now))
    }

    fn give(&mut self, now: Nanos) -> Batch {
        // Its cursors may be ahead of what its rules have had.
        self.run(Telling::All);
        let (sources, bookmark) = (&self.query.deployment.network.sources, &mut self.bookmark);
        let cursor = |(&source, it): (&usize, &Input)| Some((sources[source].name.clone(), it.replay.or(it.cursor)?));
        bookmark.cursors = self.inputs.iter().filter_map(cursor).collect();
        for found in &self.matches {
            let last = bookmark.last_ends.entry(found.rule().into()).or_insert(Nanos::MIN);
            *last = cep_core::matches::reported(found).end.max(*last);
        }
        let has_straggler = self.inputs.values().any(|it| it.replay.is_some()) && !self.query.is_stateless();
        bookmark.is_unsure = has_straggler && (self.has_had_late || bookmark.last_ends != self.told);
        self.gave = Some(now);
        self.gaps.dedup();
        Batch {
            matches: std::mem::take(&mut self.matches),
            gaps: std::mem::take(&mut self.gaps),
            bookmark: bookmark.clone(),
        }
    }
}
