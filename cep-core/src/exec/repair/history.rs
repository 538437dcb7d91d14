//! The recent inputs of one rule or gate, in epochs that each begin with its whole state.

use std::collections::VecDeque;

use cep_lang::Nanos;
use prost::Message;

use super::entry::{self, Input};
use super::log::{Log, Shelf};
use crate::place::{Place, Position};
use crate::snapshot;

/// The least size of an epoch's inputs. A repair reads whole epochs, and each costs a copy of the state.
pub const EPOCH_BYTES: usize = 256 << 10;

/// A rule with few inputs still has about so many epochs within its reach.
const EPOCHS: Nanos = 16;

/// What is in memory is written with every checkpoint.
const MOST_IN_MEMORY: usize = 16 << 20;

/// How much a history keeps.
#[derive(Clone, Copy)]
pub struct Retention {
    /// How late an input may be. With 0 nothing is kept, and nothing repaired.
    pub reach: Nanos,
    /// Inputs before this time are not repaired, and so need not be kept.
    pub floor: Nanos,
    /// See [`EPOCH_BYTES`].
    pub epoch_bytes: usize,
    /// Whether a copy of all state fits among the histories. If not, a history that was given up does not begin again.
    pub has_room: bool,
}

impl Retention {
    /// Of a history that is not kept.
    pub const NONE: Retention = Retention { reach: 0, floor: Nanos::MAX, epoch_bytes: EPOCH_BYTES, has_room: false };
}

pub(super) struct Epoch {
    pub begins: Position,
    /// The state at its beginning, its inputs, and whatever repairs have added to either.
    pub log: Log,
    /// The size of the first of those.
    state_bytes: usize,
}

/// It has no epochs while its rule cannot be repaired, or needs none for that.
#[derive(Default)]
pub struct History {
    pub(super) epochs: VecDeque<Epoch>,
    /// The size of all epochs but the last, and how much of that is in memory.
    closed: (usize, usize),
    /// The inputs that wait to be repaired.
    pub(super) late: Vec<u8>,
}

impl History {
    /// Where the inputs go that are taken in order.
    #[inline]
    pub(crate) fn log(&mut self) -> Option<&mut Vec<u8>> {
        self.epochs.back_mut().map(|epoch| &mut epoch.log.tail)
    }

    /// Whether an input at this place can be repaired.
    pub(crate) fn reaches(&self, place: &Place) -> bool {
        self.epochs.front().is_some_and(|first| !first.begins.has_passed(place))
    }

    /// Notes an input for the next repair.
    pub(crate) fn amend(&mut self, input: Input, cause: (&Place, Option<u64>), is_withdrawn: bool) {
        input.put(cause, is_withdrawn, &mut self.late);
    }

    /// The time from which it is whole, unless it has nothing.
    pub fn horizon(&self) -> Option<Nanos> {
        self.epochs.front().map(|first| first.begins.time.saturating_add(first.begins.last.is_some().into()))
    }

    /// Begins an epoch if one is due, and lets go of those that are out of reach. The state takes `state_bytes` of
    /// memory, and `save` gives it.
    pub(crate) fn maintain(
        &mut self,
        (position, state_bytes): (&Position, usize),
        Retention { reach, floor, epoch_bytes, has_room }: Retention,
        save: impl FnOnce() -> snapshot::Rule,
    ) {
        let is_due = |last: &Epoch| {
            let (bytes, age) = (last.log.bytes() - last.state_bytes, position.time.saturating_sub(last.begins.time));
            // A section also names all the states of its pattern, which may be thousands.
            bytes > (2 * state_bytes).max(last.state_bytes / 4) && (bytes >= epoch_bytes || age > reach / EPOCHS)
        };
        if self.epochs.back().map_or(has_room, is_due) {
            self.begin_epoch(position, save(), None);
        }
        while self.epochs.get(1).is_some_and(|next| next.begins.time < floor) {
            self.drop_oldest();
        }
    }

    /// `memory` has just been taken over, and must be again by a replay that comes by here.
    pub(crate) fn begin_epoch(&mut self, at: &Position, state: snapshot::Rule, memory: Option<&snapshot::Memory>) {
        let mut log = Log::default();
        entry::split(state, |entry| entry::put(entry, &mut log.tail));
        memory.inspect(|memory| entry::put((entry::MEMORY, &[], &memory.encode_to_vec()), &mut log.tail));
        self.epochs.back_mut().into_iter().for_each(|last| last.log.tail.shrink_to_fit());
        self.epochs.push_back(Epoch { begins: at.clone(), state_bytes: log.bytes(), log });
        self.recount();
    }

    /// Gives up its oldest epoch, even if that is the only one.
    fn drop_oldest(&mut self) {
        self.epochs.pop_front();
        self.recount();
    }

    /// Gives up all.
    pub(crate) fn forget(&mut self) {
        *self = History::default();
    }

    pub(super) fn recount(&mut self) {
        let closed = self.epochs.iter().rev().skip(1).map(|epoch| &epoch.log);
        self.closed = closed.fold((0, 0), |(all, held), log| (all + log.bytes(), held + log.tail.len()));
    }

    /// Its size, and how much of that is in memory.
    pub fn bytes(&self) -> (usize, usize) {
        let (all, held) = self.epochs.back().map_or((0, 0), |last| (last.log.bytes(), last.log.tail.len()));
        (self.closed.0 + all, self.closed.1 + held)
    }

    /// Keeps some histories within a size, at the cost of the oldest epochs of the largest. With a shelf, they also
    /// stay within a small share of the memory for state, which comes with it.
    pub fn keep_within(all: &mut [&mut History], max_bytes: usize, shelf: Option<(&dyn Shelf, usize)>) {
        let sum = |all: &[&mut History], part: fn((usize, usize)) -> usize| {
            all.iter().map(|it| part(it.bytes())).sum::<usize>()
        };
        while sum(all, |(bytes, _)| bytes) > max_bytes {
            let most = all.iter().map(|history| history.bytes().0).max().unwrap_or(0);
            all.iter_mut().filter(|history| history.bytes().0 >= most - most / 8).for_each(|it| it.drop_oldest());
        }
        let Some((shelf, max_state)) = shelf else { return };
        let mut least = EPOCH_BYTES;
        loop {
            for history in all.iter_mut().filter(|history| history.bytes().1 >= least) {
                history.epochs.iter_mut().for_each(|epoch| epoch.log.spill(shelf, least));
                history.recount();
            }
            if least == 1 || sum(all, |(_, held)| held) <= (max_state / 16).min(MOST_IN_MEMORY) {
                return;
            }
            least /= 4;
        }
    }

    /// Keeps only the keys that it `owns`, and gives each input the place that it is `moved` to.
    pub(crate) fn rewrite(&mut self, owns: &dyn Fn(&[u8]) -> bool, moved: &dyn Fn(&Place) -> Place) {
        let rewrite = |epoch: &mut Epoch| {
            let mut log = Log::default();
            epoch.log.read(|bytes| {
                for entry @ (kind, key, _) in entry::entries(bytes) {
                    match !matches!(kind, entry::HEAD | entry::MEMORY) && !owns(key) {
                        true => {}
                        false if entry::is_input(kind) => entry::put_moved(entry, moved, &mut log.tail),
                        false => entry::put(entry, &mut log.tail),
                    }
                }
                Some(())
            })?;
            epoch.begins.last = epoch.begins.last.as_ref().map(moved);
            (epoch.state_bytes, epoch.log) = (epoch.state_bytes.min(log.bytes()), log);
            Some(())
        };
        match self.epochs.iter_mut().try_for_each(rewrite) {
            Some(()) => self.recount(),
            None => self.forget(),
        }
    }

    /// See [`Log::save`].
    pub(crate) fn save(&self, is_whole: bool) -> snapshot::History {
        let epoch = |Epoch { begins, log, state_bytes }: &Epoch| snapshot::Epoch {
            begins: begins.into(),
            log: log.save(is_whole),
            state_bytes: *state_bytes as u64,
        };
        snapshot::History { epochs: self.epochs.iter().map(epoch).collect(), late: self.late.clone() }
    }

    pub(crate) fn restore(stored: &snapshot::History, shelf: Option<&dyn Shelf>) -> History {
        let epoch = |stored: &snapshot::Epoch| {
            let log = Log::restore(&stored.log, shelf);
            Epoch { begins: (&stored.begins).into(), state_bytes: log.bytes().min(stored.state_bytes as usize), log }
        };
        let mut history =
            History { epochs: stored.epochs.iter().map(epoch).collect(), closed: (0, 0), late: stored.late.clone() };
        history.recount();
        history
    }
}
