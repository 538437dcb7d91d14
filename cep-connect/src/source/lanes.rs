//! One source that reads several things at once, such as partitions or files. Each is a lane with a watermark of its own:
//! nothing is stored that a lane with more to read might precede. So the host sees one stream in the order of its times,
//! however unevenly a backlog is read, and what must wait stays with its broker or in its file.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cep_io::{Gatherer, RecordReader, Records, now};
use cep_lang::{Nanos, SECOND};
use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::{Notify, mpsc};

use super::STORE_BYTES;
use crate::{Inlet, Pace};

/// For so long a lane that has read all there was is not waited for. It is well within the least lateness.
const TRUSTED: Nanos = 2 * SECOND;

/// For so long time stands still for a lane that has failed.
const FAILING: Duration = Duration::from_secs(10);
/// A record that is dated further ahead is rejected by default, and must not hold up its lane until then.
const AHEAD: Nanos = 300 * SECOND;

/// Some records of a lane.
pub struct Chunk<T> {
    pub blocks: Vec<Records>,
    /// Where it may be cut, its end included: after how many records, and the lane's offset there.
    pub cuts: Vec<(usize, u64)>,
    /// When they were written, if that is known. It orders those without a time.
    pub written: Option<Nanos>,
    /// The rest of the lane's position.
    pub tag: T,
}

pub enum Step<T> {
    Records(Chunk<T>),
    /// A lane that says it is behind has failed, and the others go on without it.
    Pace(Pace),
}

/// The way into a lane, which ends when the last of these is dropped.
#[derive(Clone)]
pub struct Feed<T> {
    steps: mpsc::Sender<Step<T>>,
    /// It is dropped after the sender, so that the end is there to be seen.
    bell: Bell,
}

#[derive(Clone, Default)]
struct Bell(Arc<Notify>);

impl Drop for Bell {
    fn drop(&mut self) {
        self.0.notify_one();
    }
}

impl<T> Feed<T> {
    /// Waits for room, and says whether anybody still takes its steps.
    pub fn send_blocking(&self, step: Step<T>) -> bool {
        self.steps.blocking_send(step).inspect(|()| self.bell.0.notify_one()).is_ok()
    }

    /// For a caller that has seen to its [`Feed::room`].
    #[cfg(feature = "kafka")]
    pub fn send(&self, step: Step<T>) {
        _ = self.steps.try_send(step).inspect(|()| self.bell.0.notify_one());
    }

    #[cfg(feature = "kafka")]
    pub fn room(&self) -> usize {
        self.steps.capacity()
    }

    pub fn is_wanted(&self) -> bool {
        !self.steps.is_closed()
    }
}

/// A chunk that is being taken.
struct Open<T> {
    chunk: Chunk<T>,
    /// Of the piece before each cut, once they are needed.
    times: Vec<Nanos>,
    /// How many pieces are taken, and told of.
    taken: usize,
    told: usize,
    /// The block that comes next, and how many records are before that.
    block: (usize, usize),
}

struct Lane<T> {
    steps: mpsc::Receiver<Step<T>>,
    open: Option<Open<T>>,
    pace: Pace,
    failed_at: Option<Instant>,
    /// Whether it has yet to say its pace after its last records.
    is_reading: bool,
    has_ended: bool,
    /// The time of its last event, from which the next may take its year.
    previous: Option<Nanos>,
}

pub struct Lanes<K, T> {
    lanes: BTreeMap<K, Lane<T>>,
    bell: Bell,
}

/// What can be stored now.
pub struct Round<K, T> {
    pub blocks: Vec<Records>,
    /// The lanes' positions after them. Of one lane's, the last counts.
    pub reached: Vec<(K, T, u64)>,
    /// Whether there may be more at once.
    pub is_full: bool,
}

impl<T: Clone> Lane<T> {
    fn refill(&mut self) {
        while self.open.is_none() {
            match self.steps.try_recv() {
                Ok(Step::Records(chunk)) => {
                    self.open = Some(Open { chunk, times: Vec::new(), taken: 0, told: 0, block: (0, 0) });
                    self.is_reading = true;
                }
                Ok(Step::Pace(pace)) => {
                    self.failed_at = (pace == Pace::Behind).then(|| self.failed_at.unwrap_or_else(Instant::now));
                    (self.pace, self.is_reading) = (pace, false);
                }
                Err(cause) => {
                    self.has_ended = cause == TryRecvError::Disconnected;
                    return;
                }
            }
        }
    }

    /// Whether its next record, which has not come yet, may precede those of the others.
    fn is_awaited(&self) -> bool {
        let is_stale = || matches!(self.pace, Pace::ReadUntil(time) if now() - time > TRUSTED);
        self.open.is_none() && !self.has_ended && (self.is_reading || is_stale())
    }

    /// That of its next piece. One without a time goes at once.
    fn next_time(&mut self, reader: &mut RecordReader) -> Option<Nanos> {
        let Open { chunk, times, taken, .. } = self.open.as_mut()?;
        if times.is_empty() {
            let all = Vec::from_iter(
                chunk.blocks.iter().flat_map(|block| reader.times(block, now() + AHEAD, &mut self.previous)),
            );
            let starts = std::iter::once(0).chain(chunk.cuts.iter().map(|cut| cut.0));
            let first = |(start, cut): (usize, &(usize, u64))| all[start..cut.0].iter().find_map(|time| *time);
            times.extend(starts.zip(&chunk.cuts).map(|piece| first(piece).unwrap_or(Nanos::MIN)));
        }
        Some(times[*taken])
    }

    /// Takes its pieces up to a time, and at least one.
    fn take_until(&mut self, time: Nanos, into: &mut Gatherer) {
        let Some(Open { chunk, times, taken, block: (block, before), .. }) = &mut self.open else { return };
        let mut start = taken.checked_sub(1).map_or(0, |last| chunk.cuts[last].0);
        let is_due = |&piece: &usize| times.get(piece).is_none_or(|own| *own <= time);
        *taken += 1 + (*taken + 1..chunk.cuts.len()).take_while(is_due).count();
        let end = chunk.cuts[*taken - 1].0;
        while start < end {
            let after = *before + chunk.blocks[*block].count();
            into.extend(&chunk.blocks[*block], start - *before..end.min(after) - *before);
            start = end.min(after);
            if start == after {
                (*block, *before) = (*block + 1, after);
            }
        }
    }

    fn is_spent(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.taken == open.chunk.cuts.len())
    }

    /// Its position, if that has moved. It goes on to its next chunk if it can.
    fn tell(&mut self) -> Option<(T, u64)> {
        let open = self.open.as_mut().filter(|open| open.told < open.taken)?;
        open.told = open.taken;
        let position = (open.chunk.tag.clone(), open.chunk.cuts[open.taken - 1].1);
        if self.is_spent() {
            self.open = None;
            self.refill();
        }
        Some(position)
    }
}

impl<K: Ord + Clone, T: Clone> Lanes<K, T> {
    pub fn new() -> Self {
        Lanes { lanes: BTreeMap::new(), bell: Bell::default() }
    }

    /// The lane holds so many steps before its feed must wait.
    pub fn add(&mut self, key: K, room: usize) -> Feed<T> {
        let (sender, steps) = mpsc::channel(room);
        let lane = Lane {
            steps,
            open: None,
            pace: Pace::Behind,
            failed_at: None,
            is_reading: true,
            has_ended: false,
            previous: None,
        };
        self.lanes.insert(key, lane);
        Feed { steps: sender, bell: self.bell.clone() }
    }

    pub fn count(&self) -> usize {
        self.lanes.len()
    }

    pub fn pace_of(&self, key: &K) -> Option<Pace> {
        self.lanes.get(key).map(|lane| lane.pace)
    }

    /// That of the slowest that has not failed for long, as of the last round, but no later than `until`.
    pub fn pace(&self, until: Nanos) -> Pace {
        let counted = self.lanes.values().filter(|lane| lane.failed_at.is_none_or(|since| since.elapsed() < FAILING));
        let times = counted.map(|lane| if let Pace::ReadUntil(time) = lane.pace { Some(time) } else { None });
        times.chain([Some(until)]).min().flatten().map_or(Pace::Behind, Pace::ReadUntil)
    }

    /// Whether some lane has records that wait for another.
    pub fn has_backlog(&self) -> bool {
        self.lanes.values().any(|lane| lane.open.is_some())
    }

    /// Waits until some lane has had a step since the last call.
    pub async fn changed(&self) {
        self.bell.0.notified().await;
    }

    pub fn take(&mut self, inlet: &impl Inlet) -> Round<K, T> {
        self.lanes.values_mut().for_each(Lane::refill);
        let (mut all, mut reached) = (Gatherer::default(), Vec::new());
        if !self.lanes.values().any(Lane::is_awaited) {
            let mut lanes = Vec::from_iter(self.lanes.iter_mut().filter(|(_, lane)| lane.open.is_some()));
            // Times cost a second decoding, which one lane alone does not need.
            let mut reader = (lanes.len() > 1).then(|| inlet.record_reader());
            let mut head = |lane: &mut Lane<T>, at: usize| {
                let time = reader.as_mut().map_or(lane.open.as_ref().map(|_| 0), |reader| lane.next_time(reader));
                Some(Reverse((time?, lane.open.as_ref()?.chunk.written, at)))
            };
            let mut heads: BinaryHeap<_> = lanes.iter_mut().zip(0..).filter_map(|(it, at)| head(it.1, at)).collect();
            while let Some(Reverse((.., at))) = heads.pop().filter(|_| all.size() < STORE_BYTES) {
                let (key, lane) = &mut lanes[at];
                lane.take_until(heads.peek().map_or(Nanos::MAX, |next| next.0.0), &mut all);
                if lane.is_spent() {
                    reached.extend(lane.tell().map(|(tag, offset)| ((*key).clone(), tag, offset)));
                    if lane.is_awaited() {
                        break;
                    }
                }
                heads.extend(head(lane, at));
            }
            reached
                .extend(lanes.iter_mut().filter_map(|(key, lane)| lane.tell().map(|it| ((*key).clone(), it.0, it.1))));
        }
        self.lanes.retain(|_, lane| !lane.has_ended);
        Round { is_full: all.size() >= STORE_BYTES, blocks: all.finish(), reached }
    }
}
