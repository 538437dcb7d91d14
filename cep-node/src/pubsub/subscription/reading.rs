//! What a subscription asks of its sources, and what it makes of their parcels and of the gaps between those.

use std::collections::BTreeMap;

use cep_core::events::Events;
use cep_core::place::{NEVER, Watermark};
use cep_lang::{Nanos, Value};

use super::{Input, Phase, Query, Subscription, Telling, UNSURE};
use crate::format::feed::{Cursor, Extent, Parcel, Read, Ticket};
use crate::format::frame::Gap;
use crate::pubsub::input::Answers;

/// It waits for so many answers at once.
const READS_AT_ONCE: usize = 8;
/// With so many bytes of events waiting for its slowest source, it reads no other.
const WAITING_BYTES: usize = 16 << 20;

impl Subscription {
    /// The watermark past which a source must wait for the others.
    fn limit(&self) -> Nanos {
        let is_crowded = self.node.waiting_bytes() > WAITING_BYTES && self.phase == Phase::Running;
        is_crowded.then(|| self.slowest()).flatten().map_or(NEVER, Input::watermark)
    }

    /// What it asks of its sources just now, those that are furthest behind first.
    pub fn reads(&mut self, now: Nanos, subscription: u64, answers: &mut BTreeMap<String, Answers>) -> Vec<Read> {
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
        let sources = &self.query.deployment.network.sources;
        due.retain(|(source, input)| answers.get_mut(&sources[**source].name).is_none_or(|it| it.admit(now, input)));
        let read = |(&source, input): (&usize, &mut Input)| {
            let ((time, ordinal), ticket) = (input.ask(now), Ticket { subscription, turn: input.turn, asked: now });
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
            self.pass_what_was_told();
            let is_unsure = std::mem::take(&mut self.has_had_late) && !self.query.is_stateless();
            self.gaps.extend(is_unsure.then(|| UNSURE.into()));
        }
    }
}
