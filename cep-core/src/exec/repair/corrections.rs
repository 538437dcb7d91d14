//! What a repair sends out, and how that reaches a reader.

use std::collections::{BTreeMap, VecDeque};

use cep_lang::{Nanos, Value};
use foldhash::{HashMap, HashSet};

use crate::exec::{Output, Product};
use crate::matches::Reported;
use crate::place::{Place, RowKind};
use crate::snapshot;

/// The difference between two runs.
#[derive(Default)]
pub struct Corrections {
    pub(super) withdrawn: Vec<Output>,
    pub(crate) found: Vec<Output>,
}

impl Corrections {
    pub(super) fn add_difference(&mut self, mut was: Vec<Output>, mut is: Vec<Output>) {
        let [old, new] = [&was, &is].map(|made| Vec::from_iter(made.iter().map(snapshot::encode)));
        for (made, own, other) in [(&mut was, &old, &new), (&mut is, &new, &old)] {
            let (mut own, other) = (own.iter(), HashSet::from_iter(other));
            made.retain(|_| own.next().is_some_and(|own| !other.contains(own)));
        }
        self.withdrawn.extend(was);
        self.found.extend(is);
    }

    pub(crate) fn retain(&mut self, stands: impl Fn(&Output) -> bool) {
        self.withdrawn.retain(&stands);
        self.found.retain(stands);
    }

    /// Each kind with its rows, which are in order. `has_episodes` if a match's last field says that it resolves one.
    pub(crate) fn by_kind(self, has_episodes: bool) -> Vec<(RowKind, Vec<Output>)> {
        let subject = |made: &Output| match &made.product {
            Product::Match(found) => {
                Some((found.key.clone(), has_episodes && found.fields.last() == Some(&Value::Bool(true))))
            }
            Product::Passed(_) => None,
        };
        let mut kinds = [vec![RowKind::Withdrawn; self.withdrawn.len()], vec![RowKind::Late; self.found.len()]];
        // A match that has kept its id replaces itself, and of the others the earliest replace one another.
        for goes_by_id in [true, false] {
            let group = |made: &Output| Some((subject(made)?, made.id.filter(|_| goes_by_id)));
            let mut unpaired = HashMap::<_, VecDeque<_>>::default();
            for (at, made) in self.withdrawn.iter().enumerate().filter(|(at, _)| kinds[0][*at] == RowKind::Withdrawn) {
                group(made).into_iter().for_each(|group| unpaired.entry(group).or_default().push_back(at));
            }
            for (at, made) in self.found.iter().enumerate() {
                if kinds[1][at] == RowKind::Late
                    && let Some(partner) = group(made).and_then(|group| unpaired.get_mut(&group)?.pop_front())
                {
                    (kinds[0][partner], kinds[1][at]) = (RowKind::UpdateBefore, RowKind::UpdateAfter);
                }
            }
        }
        // An episode that is withdrawn with its resolution leaves its key as it was.
        let mut unpaired = HashMap::<_, Vec<_>>::default();
        for (at, made) in self.withdrawn.iter().enumerate().filter(|_| has_episodes) {
            let Some((key, resolves)) = subject(made).filter(|_| kinds[0][at] == RowKind::Withdrawn) else { continue };
            match unpaired.get_mut(&(key.clone(), !resolves)).and_then(Vec::pop) {
                Some(partner) => [partner, at].into_iter().for_each(|at| kinds[0][at] = RowKind::UpdateBefore),
                None => unpaired.entry((key, resolves)).or_default().push(at),
            }
        }
        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        for (made, kind) in self.withdrawn.into_iter().chain(self.found).zip(kinds.concat()) {
            by_kind.entry(kind).or_default().push(made);
        }
        by_kind.into_iter().collect()
    }
}

/// A match or a withdrawal on its way to a reader.
pub struct Delivery {
    /// Which it is.
    pub kind: RowKind,
    /// The match's.
    pub place: Place,
    /// The match.
    pub reported: Reported,
    /// How often its id had been withdrawn before.
    pub revision: u32,
    /// The sources that it was found without.
    pub without: Vec<usize>,
}

/// The ids that one reader has had withdrawn: how often, and when their matches end. Copies of a rule may repair at
/// different moments, so only the reader can count this.
#[derive(Default)]
pub struct Revisions {
    known: BTreeMap<u64, (u32, Nanos)>,
    /// How many there were when the old ones were last forgotten.
    kept: usize,
}

impl Revisions {
    /// Puts deliveries from the order of their coming into that for the reader, less those that undo each other, and
    /// gives them their revisions. No match that ended before `floor` will be corrected again.
    pub fn arrange(&mut self, mut all: Vec<Delivery>, floor: Nanos) -> Vec<Delivery> {
        // All that concerns one id has one cause, and must stay in the order of its coming.
        all.sort_by_key(|it| it.place.cause());
        let mut is_void = Vec::with_capacity(all.len());
        for same in all.chunk_by_mut(|one, other| one.place.cause() == other.place.cause()) {
            let start = is_void.len();
            is_void.resize(start + same.len(), false);
            if same.iter().any(|it| it.kind.is_withdrawal()) {
                find_void(same, &mut is_void[start..]);
            } else {
                same.sort_by(|one, other| one.place.cmp(&other.place));
            }
        }
        let mut is_void = is_void.into_iter();
        all.retain(|_| is_void.next() != Some(true));
        for Delivery { kind, reported, revision, .. } in &mut all {
            *revision = self.known.get(&reported.id).map_or(0, |(count, _)| *count);
            self.known.extend(kind.is_withdrawal().then_some((reported.id, (*revision + 1, reported.end))));
        }
        if self.known.len() > 2 * self.kept {
            self.known.retain(|_, (_, end)| *end >= floor);
            self.kept = self.known.len();
        }
        all
    }

    /// Its stored form.
    pub fn save(&self) -> snapshot::Revisions {
        snapshot::Revisions { known: snapshot::encode_all(&self.known), kept: self.kept as u64 }
    }

    /// The reverse.
    pub fn restore(stored: &snapshot::Revisions) -> Revisions {
        let known = snapshot::decode_all(&stored.known).into_iter().flatten().collect();
        Revisions { known, kept: stored.kept as usize }
    }
}

/// Marks each match that is taken back before anyone has seen it, and each update that changes nothing.
fn find_void(all: &[Delivery], is_void: &mut [bool]) {
    let mut latest = HashMap::<u64, usize>::default();
    for (at, later) in all.iter().enumerate() {
        let Some(before) = latest.insert(later.reported.id, at) else { continue };
        let (was, is) = (&all[before].reported, &later.reported);
        let undoes = match (all[before].kind, later.kind) {
            (RowKind::InOrder | RowKind::Late, RowKind::Withdrawn) => true,
            (RowKind::UpdateBefore, RowKind::UpdateAfter) => {
                was.start == is.start
                    && snapshot::encode(&(&was.fields, &was.events)) == snapshot::encode(&(&is.fields, &is.events))
            }
            _ => false,
        };
        if undoes {
            (is_void[before], is_void[at]) = (true, true);
            latest.remove(&is.id);
        }
    }
}
