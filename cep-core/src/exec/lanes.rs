//! Detection on several threads. Keys never affect one another, so each *lane* takes the hits of some.
//!
//! In a round all lanes go through the same events. Their matches are then merged by their places,
//! which gives the order that one task would have had. The first lane is the runtime's own.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};

use cep_lang::Nanos;

use super::task::{Sink, Task};
use crate::key::KeyRef;
use crate::operator::Operator;
use crate::order::Slice;
use crate::program::Program;
use crate::route::Hit;

/// A round begins when about so many events are waiting, or four times as many hits.
const ROUND: usize = 16_384;
/// A lane with so many matches waits for them to be taken.
const MOST_MATCHES: usize = 4096;
/// What is given up at the limit on state depends on all keys together. So lanes close at half of it,
/// and are not opened under a limit that one round could take them past.
const LEAST_LIMIT: usize = 256 << 20;

/// Work for another thread.
pub type Job = Box<dyn FnOnce() + Send>;

pub(crate) struct Lanes {
    shares: Arc<Shares>,
    pub others: Vec<Task>,
    spawn: Box<dyn Fn(Job) + Send + Sync>,
    /// The events of the next round, and how many they are.
    slices: VecDeque<Slice>,
    events: usize,
}

/// Which lane has which keys.
struct Shares {
    lanes: u64,
    /// For each rule, whether the first lane has all of it.
    is_whole: Vec<bool>,
}

impl Shares {
    fn of(program: &Program, lanes: usize) -> Shares {
        let plan = &program.plan;
        let is_whole = plan.rules.iter().enumerate().map(|(at, rule)| {
            let takes_matches = rule.steps.iter().any(|step| step.event_type >= plan.declared().len());
            rule.warmup.is_some() || takes_matches || program.router.takes(plan.match_type(at))
        });
        Shares { lanes: lanes as u64, is_whole: is_whole.collect() }
    }

    #[inline]
    fn lane(&self, rule: u32, hash: u32) -> usize {
        // Rules without a key have the same hash.
        let mixed = hash.wrapping_add(rule.wrapping_mul(0x9e37_79b9));
        if self.is_whole[rule as usize] { 0 } else { ((u64::from(mixed) * self.lanes) >> 32) as usize }
    }
}

/// What one lane has left to do in a round.
struct Work {
    lane: usize,
    shares: Arc<Shares>,
    slices: VecDeque<Slice>,
    /// Up to when deadlines pass in the end; absent once they have.
    until: Option<Nanos>,
}

impl Work {
    fn run(&mut self, task: &mut Task) {
        let Work { lane, shares, slices, until } = self;
        while let Some(slice) = slices.front_mut() {
            let stop = slice.events().find_map(|(at, place, hits)| {
                if !reaches(task, place.time) {
                    return Some(at);
                }
                let is_own = |hit: &Hit| shares.lane(hit.rule, hit.hash) == *lane;
                task.event((&place, None), hits, &slice.routed.values, is_own, &mut |_| {});
                None
            });
            match stop {
                Some(at) => return slice.events.start = at,
                None => _ = slices.pop_front(),
            }
        }
        until.take_if(|until| reaches(task, *until));
    }
}

/// Lets the deadlines up to and at `time` pass, unless the lane is full of matches before that.
#[inline]
fn reaches(task: &mut Task, time: Nanos) -> bool {
    while task.placed.as_ref().is_none_or(|placed| placed.len() < MOST_MATCHES) {
        let Some(due) = task.next_deadline().filter(|due| *due <= time) else { return true };
        task.pass_deadlines(due, &mut |_| {});
    }
    false
}

impl Lanes {
    /// Deals out the keys of `first`, unless lanes could change a match or cannot help.
    pub fn open(first: &mut Task, count: usize, spawn: Box<dyn Fn(Job) + Send + Sync>) -> Option<Lanes> {
        let shares = Arc::new(Shares::of(&first.program, count));
        let is_cramped = first.max_state < LEAST_LIMIT
            || first.state_bytes > first.max_state / 4
            || first.operators.iter().any(Operator::has_losses);
        if count < 2 || is_cramped || first.program.shows_events() || !shares.is_whole.contains(&false) {
            return None;
        }
        let open = |lane: usize| {
            let mut other = Task::new(&first.program, first.max_state);
            (other.now, other.placed) = (first.now, Some(VecDeque::new()));
            for rule in 0..shares.is_whole.len() as u32 {
                first.give(&mut other, rule, |key| shares.lane(rule, KeyRef::of(key).hash) == lane);
            }
            other
        };
        let others = (1..count).map(open).collect();
        first.placed = Some(VecDeque::new());
        Some(Lanes { shares, others, spawn, slices: VecDeque::new(), events: 0 })
    }

    pub fn close_if_cramped(lanes: &mut Option<Lanes>, first: &mut Task) {
        let is_cramped = |lanes: &mut Lanes| {
            let bytes = first.state_bytes + lanes.others.iter().map(|other| other.state_bytes).sum::<usize>();
            lanes.slices.is_empty() && bytes > first.max_state / 2
        };
        for mut other in lanes.take_if(is_cramped).into_iter().flat_map(|lanes| lanes.others) {
            (first.now, first.placed) = (first.now.max(other.now), None);
            (0..first.operators.len() as u32).for_each(|rule| other.give(first, rule, |_| true));
        }
    }

    /// Takes the next events, perhaps not at once.
    pub fn take(&mut self, first: &mut Task, slice: Slice, sink: &mut Sink) {
        self.events +=
            slice.events.len().max(slice.routed.hits.len() * slice.events.len() / slice.routed.events.len().max(1) / 4);
        let last = slice.events().next_back().map(|(_, place, _)| place.time);
        self.slices.push_back(slice);
        if let Some(last) = last.filter(|_| self.events >= ROUND) {
            self.round(first, last, sink);
        }
    }

    /// Runs the events that are waiting, and lets every deadline up to and at `until` pass.
    pub fn round(&mut self, first: &mut Task, until: Nanos, sink: &mut Sink) {
        let work =
            |lane| Work { lane, shares: Arc::clone(&self.shares), slices: self.slices.clone(), until: Some(until) };
        let mut rounds: Vec<_> = (0..=self.others.len()).map(work).collect();
        (self.slices, self.events) = Default::default();
        self.others
            .iter_mut()
            .for_each(|other| (other.vouched_until, other.ended_at) = (first.vouched_until, first.ended_at));
        while rounds.iter().any(|work| work.until.is_some()) {
            self.work(first, &mut rounds);
            merge(std::iter::once(&mut *first).chain(&mut self.others).collect(), &rounds, sink);
        }
        for other in &mut self.others {
            first.counts.iter_mut().zip(&mut other.counts).for_each(|(all, own)| all.add(std::mem::take(own)));
        }
    }

    /// Lets all lanes go as far as they can.
    fn work(&mut self, first: &mut Task, rounds: &mut Vec<Work>) {
        let lend = |(mut work, mut task): (Work, Task)| {
            let (done, returned) = mpsc::sync_channel(1);
            (self.spawn)(Box::new(move || {
                work.run(&mut task);
                _ = done.send((work, task));
            }));
            returned
        };
        let lent: Vec<_> = rounds.drain(1..).zip(std::mem::take(&mut self.others)).map(lend).collect();
        rounds[0].run(first);
        for (work, task) in lent.iter().map(|returned| returned.recv().expect("every job is run to its end")) {
            rounds.push(work);
            self.others.push(task);
        }
    }
}

/// Hands on matches in order, until a lane that is not done has none left.
fn merge(lanes: Vec<&mut Task>, rounds: &[Work], sink: &mut Sink) {
    let mut queues: Vec<_> = lanes.into_iter().filter_map(|lane| lane.placed.as_mut()).collect();
    while queues.iter().zip(rounds).all(|(queue, work)| !queue.is_empty() || work.until.is_none()) {
        let heads = queues.iter().enumerate().filter_map(|(lane, queue)| Some((&queue.front()?.0, lane)));
        let Some((_, found)) = heads.min().map(|(_, lane)| lane).and_then(|lane| queues[lane].pop_front()) else {
            return;
        };
        sink(found);
    }
}
