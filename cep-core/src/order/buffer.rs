//! Putting each input in order within its lateness, and merging the inputs by time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use cep_lang::{Nanos, SECOND};

use super::Slice;
use super::delays::Delays;
use crate::place::NEVER;
use crate::ring::Ring;
use crate::route::{Routed, RoutedEvent};

/// A step of an input's clock that is long enough to be a wrong date.
pub const LEAP: Nanos = 3_600 * SECOND;

/// Something about a record's time that its input's owner may want to tell the user.
#[derive(Debug, PartialEq)]
pub enum Notice {
    /// The record moved the clock far ahead.
    Leap {
        /// Which of the batch's records it is.
        record: usize,
        /// Its time.
        to: Nanos,
    },
    /// The record came late, and is repaired.
    Repaired {
        /// Which of the batch's records it is.
        record: usize,
        /// The lateness that would have admitted it.
        by: Nanos,
    },
    /// The record came too late, and takes no part in rules that have state.
    Late {
        /// Which of the batch's records it is.
        record: usize,
        /// The lateness that would have admitted it.
        by: Nanos,
        /// Whether the last leap is what made it late.
        after_leap: bool,
    },
}

/// How long an input's events wait for earlier ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lateness {
    /// So long. [`NEVER`] waits for the input's end.
    Fixed(Nanos),
    /// For as long as they have been delayed of late.
    Adaptive,
}

/// How far an input has come.
#[derive(Clone, Copy)]
pub struct Progress {
    /// The latest time that it has had.
    pub clock: Option<Nanos>,
    /// No event before this time is admitted any more.
    pub watermark: Nanos,
    /// How far that is behind its clock, as things stand.
    pub lateness: Nanos,
    /// How many records it has had.
    pub records: u64,
    /// The time of the first event that waits.
    pub next_event: Option<Nanos>,
    /// Roughly how much memory the waiting events take.
    pub bytes: usize,
}

#[derive(Clone)]
pub struct ReorderBuffer {
    pub(crate) inputs: Vec<Input>,
}

#[derive(Clone, Default)]
pub(crate) struct Input {
    /// [`NEVER`] waits for its end.
    pub lateness: Nanos,
    /// If it follows the evidence, that.
    pub delays: Option<Delays>,
    /// Whether late events are repaired. Only what has been released makes an event late then, and `floor` follows that.
    pub is_repaired: bool,
    /// Whether its watermark stays at its `floor`, since its senders are catching up.
    pub is_frozen: bool,
    /// The latest time seen, but never past the `wall` at which it was seen.
    pub clock: Option<Nanos>,
    /// The wall clock, if the input keeps to that. Events dated after it wait for their time.
    pub wall: Option<Nanos>,
    /// What has been passed under an earlier lateness, or before the input joined.
    pub floor: Option<Nanos>,
    /// The clock before and after its last leap.
    pub leap: (Nanos, Nanos),
    pub ended: bool,
    pub records: u64,
    batches: Ring<Held>,
    /// The size of those of which something is queued.
    bytes: usize,
    /// Most events come in order, and need no heap.
    in_order: VecDeque<Queued>,
    /// The time of the last of those.
    in_order_until: Nanos,
    stragglers: BinaryHeap<Reverse<Queued>>,
}

#[derive(Clone)]
struct Held {
    /// Absent once nothing of it is queued.
    routed: Option<Arc<Routed>>,
    first_ordinal: u64,
    /// How many stretches of it are queued.
    queued: u32,
    bytes: usize,
}

/// A stretch of a batch. Its first and last events have hits, the first has this time, and all that have hits are in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Queued {
    time: Nanos,
    batch: u64,
    start: u32,
    end: u32,
}

impl ReorderBuffer {
    pub fn new(inputs: usize, lateness: Nanos) -> ReorderBuffer {
        ReorderBuffer { inputs: (0..inputs).map(|_| Input { lateness, ..Input::default() }).collect() }
    }

    pub fn set_lateness(&mut self, input: usize, lateness: Lateness, is_repaired: bool) {
        let input = &mut self.inputs[input];
        input.is_repaired = is_repaired;
        match lateness {
            Lateness::Fixed(lateness) => (input.lateness, input.delays) = (lateness, None),
            Lateness::Adaptive => input.lateness = input.delays.get_or_insert_default().lateness(),
        }
    }

    /// Adds an input that holds up no other, and returns its number.
    pub fn add_ended_input(&mut self) -> usize {
        self.inputs.push(Input { ended: true, ..Input::default() });
        self.inputs.len() - 1
    }

    /// `late` is shown each event that comes too late, and by how much. It says whether that is repaired.
    pub fn admit(&mut self, number: usize, routed: Routed, mut late: impl FnMut(Slice, Nanos) -> bool) -> Vec<Notice> {
        let (lateness, input) = (self.inputs[number].lateness, &mut self.inputs[number]);
        let (batch, mut queued, mut notices) = (input.batches.numbers().end, 0, Vec::new());
        let (mut stretch, routed) = (None::<Queued>, Arc::new(routed));
        let mut events = routed.events.iter().zip(0..);
        while let Some((event, at)) = input.first_unusual(&mut events, stretch.as_mut()) {
            let (time, record, clock) =
                (event.time, event.record as usize, input.clock.max(input.floor).unwrap_or(Nanos::MIN));
            let is_late = time < if input.is_repaired { input.floor.unwrap_or(Nanos::MIN) } else { input.watermark() };
            let by = clock.saturating_sub(time);
            if !input.is_frozen && input.delays.as_mut().is_some_and(|delays| delays.see(clock, by)) {
                input.adapt();
            }
            if is_late {
                let after_leap =
                    time >= input.leap.0.saturating_sub(lateness) && input.leap.1.saturating_sub(time) > LEAP;
                let (routed, events) = (Arc::clone(&routed), at as usize..at as usize + 1);
                notices.push(match late(Slice { routed, events, input: number, first_ordinal: input.records }, by) {
                    true => Notice::Repaired { record, by },
                    false => Notice::Late { record, by, after_leap },
                });
                input.in_order.extend(stretch.take());
                continue;
            }
            if time.saturating_sub(clock) > LEAP {
                input.leap = (clock, time);
                notices.push(Notice::Leap { record, to: time });
            } else if input.leap.0 == Nanos::MIN {
                // A second record bears out the first one's date.
                input.leap.1 = Nanos::MIN;
            }
            input.clock = Some(clock.max(time.min(input.wall.unwrap_or(NEVER))));
            let alone = Queued { time, batch, start: at, end: at + 1 };
            match &mut stretch {
                _ if event.hits.is_empty() => continue,
                Some(stretch) if time >= input.in_order_until => stretch.end = alone.end,
                None if time >= input.in_order_until || input.in_order.is_empty() => {
                    (stretch, queued) = (Some(alone), queued + 1)
                }
                _ => {
                    input.in_order.extend(stretch.take());
                    input.stragglers.push(Reverse(alone));
                    queued += 1;
                    continue;
                }
            }
            input.in_order_until = time;
        }
        input.in_order.extend(stretch);
        let first_ordinal = input.records;
        input.records += u64::from(routed.records);
        if queued > 0 {
            // Hits are counted by whoever sorts them, and here would cost a pass over their values.
            let bytes = routed.unrouted.as_ref().map_or(0, |_| routed.bytes());
            input.bytes += bytes;
            input.batches.push(Held { routed: Some(routed), first_ordinal, queued, bytes });
        }
        notices
    }

    /// Keeps an input's time from running ahead of this one.
    pub fn set_wall(&mut self, input: usize, time: Nanos) {
        let wall = &mut self.inputs[input].wall;
        *wall = Some(time).max(*wall);
    }

    /// Promises that an input has no more events before this time.
    pub fn set_watermark(&mut self, input: usize, time: Nanos) {
        let floor = &mut self.inputs[input].floor;
        *floor = Some(time).max(*floor);
    }

    /// Advances the watermark past all buffered events.
    pub fn flush(&mut self, input: usize) {
        let input = &mut self.inputs[input];
        input.floor = input.floor.max(input.clock).max(input.latest_waiting());
    }

    pub fn progress(&self, input: usize) -> Progress {
        let input = &self.inputs[input];
        let (Input { clock, lateness, records, bytes, .. }, next_event) = (input, input.head().map(|head| head.time));
        Progress {
            clock: *clock,
            watermark: input.watermark(),
            lateness: *lateness,
            records: *records,
            next_event,
            bytes: *bytes,
        }
    }

    /// Moves an input's clock as an event of that time would.
    pub fn tick(&mut self, input: usize, time: Nanos) {
        let clock = &mut self.inputs[input].clock;
        *clock = Some(time.min(NEVER - 1)).max(*clock);
    }

    pub fn end(&mut self, input: usize) {
        self.inputs[input].ended = true;
    }

    pub fn end_all(&mut self) {
        self.inputs.iter_mut().for_each(|input| input.ended = true);
    }

    pub fn clock(&self, input: usize) -> Option<Nanos> {
        self.inputs[input].clock
    }

    /// The latest time that any input has reached.
    pub fn covered(&self) -> Nanos {
        self.inputs.iter().filter_map(|input| input.clock).max().unwrap_or(Nanos::MIN)
    }

    /// The latest time of any event that waits, or of any clock.
    pub fn latest(&self) -> Nanos {
        self.inputs.iter().filter_map(|input| input.latest_waiting()).fold(self.covered(), Nanos::max)
    }

    /// The time up to which deadlines may pass.
    pub fn passed(&self) -> Nanos {
        self.slowest().map_or(NEVER, |at| self.inputs[at].watermark()).min(self.covered())
    }

    /// The input that holds up the others.
    pub fn slowest(&self) -> Option<usize> {
        (0..self.inputs.len()).filter(|&at| !self.inputs[at].ended).min_by_key(|&at| self.inputs[at].watermark())
    }

    /// Hands over, in order, each event that nothing can precede any more. Returns the time up to
    /// which deadlines may pass.
    pub fn release(&mut self, mut take: impl FnMut(Slice)) -> Nanos {
        let watermark = self.slowest().map_or((NEVER, 0), |at| (self.inputs[at].watermark(), at));
        let head =
            |at: usize, input: &Input| Some(Reverse((input.head()?.time, at))).filter(|head| head.0 <= watermark);
        let mut heads: BinaryHeap<_> =
            self.inputs.iter().enumerate().filter_map(|(at, input)| head(at, input)).collect();
        while let Some(Reverse((_, at))) = heads.pop() {
            let (input, limit) = (&mut self.inputs[at], heads.peek().map_or(watermark, |next| next.0));
            while let Some(slice) = input.next_slice(at, |time| (time, at) <= limit) {
                take(slice);
            }
            while input.batches.front().is_some_and(|held| held.queued == 0) {
                input.batches.pop_front();
            }
            heads.extend(head(at, input));
        }
        for (at, input) in self.inputs.iter_mut().enumerate().filter(|(_, input)| !input.ended) {
            if input.is_repaired && watermark.0 > Nanos::MIN {
                input.floor = input.floor.max(Some(watermark.0.saturating_add((at < watermark.1).into())));
            }
            if input.delays.as_mut().zip(input.clock).is_some_and(|(delays, clock)| delays.forget(clock)) {
                input.adapt();
            }
        }
        watermark.0.min(self.covered())
    }
}

impl Input {
    /// No event before this time is admitted any more.
    #[inline]
    pub fn watermark(&self) -> Nanos {
        let clock = self.clock.filter(|_| self.lateness != NEVER && !self.is_frozen);
        clock.map(|clock| clock.saturating_sub(self.lateness)).max(self.floor).unwrap_or(Nanos::MIN)
    }

    /// Takes the lateness that its delays call for.
    fn adapt(&mut self) {
        // What has been released must stay behind the watermark.
        self.floor = self.floor.max((!self.is_repaired).then(|| self.watermark()));
        self.lateness = self.delays.as_ref().map_or(self.lateness, Delays::lateness);
    }

    fn latest_waiting(&self) -> Option<Nanos> {
        let stragglers = self.stragglers.iter().map(|straggler| straggler.0.time);
        stragglers.chain(self.in_order.front().map(|_| self.in_order_until)).max()
    }

    /// Adds events to a stretch for as long as each moves the clock on a little, which is all that most do.
    #[inline]
    fn first_unusual<'e>(
        &mut self,
        events: &mut impl Iterator<Item = (&'e RoutedEvent, u32)>,
        stretch: Option<&mut Queued>,
    ) -> Option<(&'e RoutedEvent, u32)> {
        let is_borne_out = self.leap.0 != Nanos::MIN || self.leap.1 == Nanos::MIN;
        let (Some(stretch), Some(clock), true) = (stretch, &mut self.clock, is_borne_out) else { return events.next() };
        let (mut now, mut last_hit) = (self.in_order_until.max(*clock), (self.in_order_until, stretch.end));
        let unusual = events.find(|&(event, at)| {
            let is_usual = event.time >= now && event.time.abs_diff(now) <= LEAP as u64;
            now = if is_usual { event.time } else { now };
            last_hit = if is_usual && !event.hits.is_empty() { (now, at + 1) } else { last_hit };
            !is_usual
        });
        (*clock, (self.in_order_until, stretch.end)) = (now.min(self.wall.unwrap_or(NEVER)).max(*clock), last_hit);
        unusual
    }

    /// As many of its first events as are due and lie together.
    fn next_slice(&mut self, input: usize, is_due: impl Fn(Nanos) -> bool) -> Option<Slice> {
        let Queued { batch, start, end, .. } = self.head().filter(|head| is_due(head.time))?;
        let (held, straggler) = (&mut self.batches[batch], self.stragglers.peek().map(|straggler| straggler.0));
        let routed = held.routed.clone()?;
        let must_wait = |&at: &u32| {
            let event = &routed.events[at as usize];
            let is_overtaken = |other: Queued| (other.time, other.batch, other.start) < (event.time, batch, at);
            (!is_due(event.time) || straggler.is_some_and(is_overtaken)) && !event.hits.is_empty()
        };
        let cut = must_wait(&(end - 1)).then(|| (start + 1..end).find(must_wait)).flatten();
        match (self.in_order.front_mut().filter(|first| (first.batch, first.start) == (batch, start)), cut) {
            (Some(first), Some(cut)) => (first.time, first.start) = (routed.events[cut as usize].time, cut),
            (Some(_), None) => _ = self.in_order.pop_front(),
            (None, _) => _ = self.stragglers.pop(),
        }
        held.queued -= u32::from(cut.is_none());
        if held.routed.take_if(|_| held.queued == 0).is_some() {
            self.bytes -= held.bytes;
        }
        Some(Slice {
            routed,
            events: start as usize..cut.unwrap_or(end) as usize,
            input,
            first_ordinal: held.first_ordinal,
        })
    }

    /// All that waits, in the order of its arrival.
    pub fn waiting(&self, input: usize) -> Vec<Slice> {
        let mut all: Vec<_> =
            self.in_order.iter().chain(self.stragglers.iter().map(|straggler| &straggler.0)).collect();
        all.sort_by_key(|queued| (queued.batch, queued.start));
        let slice = |&Queued { batch, start, end, .. }| {
            let Held { routed, first_ordinal, .. } = &self.batches[batch];
            Some(Slice {
                routed: routed.clone()?,
                events: start as usize..end as usize,
                input,
                first_ordinal: *first_ordinal,
            })
        };
        all.into_iter().filter_map(slice).collect()
    }

    #[inline]
    fn head(&self) -> Option<Queued> {
        match (self.in_order.front(), self.stragglers.peek()) {
            (Some(first), Some(Reverse(straggler))) => Some(*first.min(straggler)),
            (first, straggler) => first.or(straggler.map(|straggler| &straggler.0)).copied(),
        }
    }
}
