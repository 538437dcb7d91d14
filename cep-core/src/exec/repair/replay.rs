//! Running a part of a history again.

use cep_lang::{Nanos, Value};
use foldhash::HashSet;
use prost::Message;

use super::corrections::Corrections;
use super::entry::{self, Entry, Logged, State, entries};
use super::history::{Epoch, History};
use crate::exec::{Limits, Output, Stage};
use crate::place::Position;
use crate::snapshot;

/// So many inputs are decoded at a time.
const AT_ONCE: usize = 1 << 12;
/// Roughly how many nanoseconds it takes to replay an input, and to look through a hundred bytes of a log.
const REPLAY_COST: Nanos = 500;
const SCAN_COST: Nanos = 60;

/// What a repair has found.
#[derive(Default)]
pub(crate) struct Repair {
    pub corrections: Corrections,
    /// Absent if the state is right as it is.
    pub patch: Option<Patch>,
    /// Roughly how long it took. It is counted and not measured, so that it is the same in a replay of the journal.
    pub cost: Nanos,
}

/// Some keys, and the section that has what they must now hold.
pub(crate) struct Patch {
    pub keys: Vec<Vec<Value>>,
    pub section: snapshot::Rule,
}

/// The entries of some keys in one epoch.
#[derive(Default)]
struct Excerpt {
    state: State,
    memory: Option<snapshot::Memory>,
    inputs: Vec<u8>,
}

impl Epoch {
    /// Without `keys`, all of it. The state is left out unless it `is_first` in a replay.
    fn excerpt(&self, keys: Option<&HashSet<&[u8]>>, is_first: bool) -> Option<Excerpt> {
        let mut excerpt = Excerpt::default();
        self.log.read(|bytes| {
            for entry @ (kind, key, body) in entries(bytes) {
                let is_wanted = || kind == entry::HEAD || keys.is_none_or(|keys| keys.contains(key));
                match kind {
                    // The state at an epoch's beginning has taken it over already.
                    entry::MEMORY if !is_first => excerpt.memory = Some(snapshot::Memory::decode(body).ok()?),
                    entry::MEMORY | entry::SENT => {}
                    _ if entry::is_input(kind) && is_wanted() => entry::put(entry, &mut excerpt.inputs),
                    _ if is_first && is_wanted() => excerpt.state.add(entry),
                    _ => {}
                }
            }
            Some(())
        })?;
        Some(excerpt)
    }
}

/// An input with its time, and whether it waits to be repaired.
type Timed<'e> = (Nanos, bool, Entry<'e>);

fn in_order<'e>(known: &'e [u8], late: &'e [u8]) -> Vec<Timed<'e>> {
    let timed = |is_late| move |entry: Entry<'e>| (entry::time(entry.2), is_late, entry);
    let mut all: Vec<_> = entries(known).map(timed(false)).chain(entries(late).map(timed(true))).collect();
    all.sort_by_key(|(time, ..)| *time);
    all
}

/// Parts of about [`AT_ONCE`] inputs, of which no two share a time.
fn slices<'s, 'e>(mut all: &'s [Timed<'e>]) -> impl Iterator<Item = &'s [Timed<'e>]> {
    std::iter::from_fn(move || {
        let last = all.get(AT_ONCE).or(all.last())?.0;
        all.split_off(..all.partition_point(|(time, ..)| *time <= last))
    })
}

/// The inputs that have not been withdrawn.
fn standing<'e>(slice: &[Timed<'e>], with_late: bool) -> Vec<Entry<'e>> {
    let mut all = Vec::with_capacity(slice.len());
    for same in slice.chunk_by(|one, other| one.0 == other.0) {
        let start = all.len();
        all.extend(same.iter().filter(|(_, is_late, _)| with_late || !is_late).map(|(.., entry)| *entry));
        if all[start..].iter().any(|(kind, ..)| kind & entry::WITHDRAWN != 0) {
            let (left, _) = entry::net(&all.split_off(start));
            all.extend(left);
        }
    }
    all
}

/// Gives a stage some inputs, and lets time pass up to the watermark.
fn run(stage: &mut Stage, all: &[Entry], limits: Limits) -> Option<Vec<Output>> {
    let (logged, program) = (all.iter().copied().map(Logged::of).collect::<Option<Vec<_>>>()?, stage.program());
    let mut inputs = stage.inputs(&program);
    logged.iter().for_each(|input| input.add_to(&mut inputs));
    let made = stage.run(inputs, limits);
    // A replay that has outgrown the budget proves nothing.
    stage.is_sure(Nanos::MIN).then_some(made)
}

fn restored(like: &Stage, state: &State, warm_from: Option<Nanos>) -> Option<Stage> {
    let (mut stage, section) = (like.blank(), state.section(like.blank().save())?);
    stage.restore(&snapshot::Rule { warm_from: warm_from.or(section.warm_from), ..section }, &|_| true)?;
    Some(stage)
}

impl History {
    /// Whether some inputs wait to be repaired.
    pub(crate) fn has_late(&self) -> bool {
        !self.late.is_empty()
    }

    /// When the epoch of this number ends, given that the last does at `now`.
    fn end_of(&self, epoch: usize, now: Nanos) -> Nanos {
        self.epochs.get(epoch + 1).map_or(now, |next| next.begins.time)
    }

    /// Takes in the late inputs of a stage like this one, whose `warmup` ends at `warm_from`, and which has come to the
    /// watermark of `limits`. If it fails, the history is of no more use.
    pub(crate) fn repair(&mut self, like: &Stage, warm_from: Option<Nanos>, limits: Limits) -> Option<Repair> {
        let (late, mut repair) = (std::mem::take(&mut self.late), Repair::default());
        if like.is_stateless() {
            for slice in slices(&in_order(&[], &late)) {
                let (added, withdrawn) = entry::net(&Vec::from_iter(slice.iter().map(|(.., entry)| *entry)));
                let [was, is] = [withdrawn, added].map(|inputs| run(&mut like.blank(), &inputs, limits));
                repair.corrections.add_difference(was?, is?);
            }
            return Some(repair);
        }
        // The first event of any key begins the `warmup` of all.
        let moves_origin = |warmup: Nanos| {
            entries(&late).any(|(.., body)| warm_from.is_none_or(|end| entry::time(body).saturating_add(warmup) <= end))
        };
        let keys = (!like.warmup().is_some_and(moves_origin)).then(|| entries(&late).map(|(_, key, _)| key).collect());
        let (warm_from, mut by_epoch) = (warm_from.filter(|_| keys.is_some()), vec![Vec::new(); self.epochs.len()]);
        for entry in entries(&late) {
            let place = snapshot::decode(entry.2)?;
            let after = self.epochs.partition_point(|epoch| !epoch.begins.has_passed(&place));
            entry::put(entry, &mut by_epoch[after.checked_sub(1)?]);
        }
        let is_amended = |late: &Vec<u8>| !late.is_empty();
        let (first, last) = (by_epoch.iter().position(is_amended)?, by_epoch.iter().rposition(is_amended)?);
        let (mut was, mut is, mut changed) = (like.blank(), like.blank(), State::default());
        for (at, late) in by_epoch.iter().enumerate().skip(first) {
            let Excerpt { state, memory, inputs } = self.epochs[at].excerpt(keys.as_ref(), at == first)?;
            if at == first {
                (was, is) = (restored(like, &state, warm_from)?, restored(like, &state, warm_from)?);
            }
            if let Some(memory) = &memory {
                let named: HashSet<_> = memory.keys.iter().map(|it| &it.key[..]).collect();
                let is_replayed = |key: &[u8]| keys.as_ref().is_none_or(|keys| keys.contains(key));
                let owns = |key: &[u8]| (memory.is_of_all_keys || named.contains(key)) && is_replayed(key);
                let [_, differing] = [&mut was, &mut is].map(|stage| stage.remember(memory, &owns));
                // Where the late inputs have brought it to the same by itself, later ones may change that.
                let differing: HashSet<_> = differing.iter().map(|it| &it.key).collect();
                let keys = memory.keys.iter().filter(|it| !owns(&it.key) || differing.contains(&it.key));
                let left = snapshot::Memory { keys: keys.cloned().collect(), ..*memory };
                if left.keys.len() < memory.keys.len() && !memory.is_of_all_keys {
                    entry::put((entry::MEMORY, &[], &left.encode_to_vec()), &mut self.epochs[at].log.tail);
                }
            }
            let (all, end) = (in_order(&inputs, late), self.end_of(at, limits.watermark));
            for slice in slices(&all).chain([&[][..]]) {
                let limits = Limits { watermark: slice.last().map_or(end, |(time, ..)| *time), ..limits };
                let before = run(&mut was, &standing(slice, false), limits)?;
                repair.corrections.add_difference(before, run(&mut is, &standing(slice, true), limits)?);
            }
            repair.cost += 2 * REPLAY_COST * (all.len() + changed.0.len() + state.0.len()) as Nanos;
            repair.cost += SCAN_COST * self.epochs[at].log.bytes() as Nanos / 100;
            self.epochs[at].log.tail.extend(late);
            changed = State::of(is.save()).since(State::of(was.save()));
            if let Some(next) = self.epochs.get_mut(at + 1) {
                changed.entries().for_each(|entry| entry::put(entry, &mut next.log.tail));
            }
            // Most late events make no difference for long.
            if changed.0.is_empty() && at >= last {
                break;
            }
        }
        self.recount();
        if !changed.0.is_empty() {
            let keys: HashSet<_> = changed.entries().filter(|entry| entry.0 != entry::HEAD).map(|it| it.1).collect();
            let mut state = State::of(is.save());
            state.0.retain(|(kind, key), _| *kind == entry::HEAD || keys.contains(&key[..]));
            let mut keys: Vec<_> = keys.into_iter().map(snapshot::decode_all).collect::<Option<_>>()?;
            keys.sort();
            repair.patch = Some(Patch { keys, section: state.section(is.blank().save())? });
        }
        Some(repair)
    }

    /// Runs the epoch of this number from its own state, up to a time.
    fn rerun(&self, like: &Stage, epoch: usize, end: &Position, take: &mut dyn FnMut(Vec<Output>)) -> Option<Stage> {
        let Excerpt { state, inputs, .. } = self.epochs.get(epoch)?.excerpt(None, true)?;
        let (mut stage, mut all) = (restored(like, &state, None)?, in_order(&inputs, &[]));
        all.retain(|(.., entry)| snapshot::decode(entry.2).is_some_and(|place| end.has_passed(&place)));
        for slice in slices(&all).chain([&[][..]]) {
            let watermark = slice.last().map_or(end.time, |(time, ..)| *time);
            take(run(&mut stage, &standing(slice, false), Limits { watermark, ..Limits::NONE })?);
        }
        Some(stage)
    }

    /// The number of the epoch that has the inputs of this time, or else of the first.
    pub(super) fn epoch_at(&self, time: Nanos) -> usize {
        let is_before = |epoch: &Epoch| (epoch.begins.time, epoch.begins.last.is_some()) <= (time, false);
        self.epochs.partition_point(is_before).saturating_sub(1)
    }

    /// A stage like this one, as it was before the inputs of this time.
    pub(crate) fn state_at(&self, like: &Stage, time: Nanos) -> Option<Stage> {
        self.horizon().filter(|horizon| *horizon <= time)?;
        self.rerun(like, self.epoch_at(time), &Position::at(time), &mut drop)
    }

    /// Shows what a stage like this one has made from about `since` until `now`, with all repairs.
    pub(crate) fn recall(&self, like: &Stage, since: Nanos, now: &Position, take: &mut dyn FnMut(Vec<Output>)) {
        for at in self.epoch_at(since)..self.epochs.len() {
            self.rerun(like, at, self.epochs.get(at + 1).map_or(now, |next| &next.begins), take);
        }
    }
}
