//! What a rule has really sent.
//!
//! A replay runs the version in force. For the time before an edit it may therefore find other matches than were sent, and
//! its corrections must be put in terms of those that were.

use cep_lang::Nanos;
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::corrections::Corrections;
use super::entry::{self, entries};
use super::history::History;
use crate::exec::{Output, Product};
use crate::matches::Reported;
use crate::place::{Place, RowKind};
use crate::snapshot;

/// The body of an entry of the kind [`entry::SENT`].
#[derive(Serialize, Deserialize)]
struct Sent {
    place: Place,
    id: u64,
    start: Nanos,
    end: Nanos,
    is_withdrawal: bool,
}

impl Sent {
    /// Whether it is this match, but for an edit that has changed its id or its deadline.
    fn stands_for(&self, place: &Place, found: &Reported) -> bool {
        self.start == found.start
            && (self.end == found.end || self.place.is_by_own_deadline() && place.is_by_own_deadline())
    }
}

/// Adds some rows to a log.
pub(crate) fn note(kind: RowKind, made: &[Output], log: &mut Vec<u8>) {
    for Output { place, product, .. } in made {
        if let Product::Match(Reported { id, key, start, end, .. }) = product {
            let sent =
                Sent { place: place.clone(), id: *id, start: *start, end: *end, is_withdrawal: kind.is_withdrawal() };
            entry::put_with(entry::SENT, key, &sent, log);
        }
    }
}

impl History {
    /// The entries for what has been sent of some keys, from about a time on.
    pub(crate) fn ledger(&self, since: Nanos, is_wanted: &dyn Fn(&[u8]) -> bool) -> Vec<u8> {
        let mut ledger = Vec::new();
        for epoch in self.epochs.iter().skip(self.epoch_at(since)) {
            epoch.log.read(|bytes| {
                let own = entries(bytes).filter(|(kind, key, _)| *kind == entry::SENT && is_wanted(key));
                own.for_each(|entry| entry::put(entry, &mut ledger));
                Some(())
            });
        }
        ledger
    }
}

impl Corrections {
    /// Of what began by the time of an edit, withdraws only what was sent, and finds only what was not.
    pub(crate) fn reconcile(&mut self, history: &History, edited: Nanos) {
        let of_earlier = |made: &Output| match &made.product {
            Product::Match(found) if found.start <= edited => Some((snapshot::encode_all(&found.key), found.start)),
            _ => None,
        };
        let earlier = Vec::from_iter(self.withdrawn.iter().chain(&self.found).filter_map(of_earlier));
        let Some(since) = earlier.iter().map(|(_, start)| *start).min() else { return };
        // By key: the matches that stand, and how many of those that the replay withdraws were never sent.
        let mut keys: HashMap<_, (Vec<Sent>, usize)> =
            earlier.into_iter().map(|(key, _)| (key, Default::default())).collect();
        for (_, key, body) in entries(&history.ledger(since, &|key| keys.contains_key(key))) {
            match keys.get_mut(key).zip(snapshot::decode::<Sent>(body)) {
                Some(((standing, _), sent)) if sent.is_withdrawal => standing.retain(|it| it.id != sent.id),
                Some(((standing, _), sent)) => standing.push(sent),
                None => {}
            }
        }
        self.withdrawn.retain_mut(|made| {
            let known = of_earlier(made).and_then(|(key, _)| keys.get_mut(&key));
            let (Some((standing, unsent)), Product::Match(found)) = (known, &mut made.product) else { return true };
            if let Some(same) = standing.iter().position(|sent| sent.id == found.id) {
                standing.swap_remove(same);
            } else if let Some(alike) = standing.iter().position(|sent| sent.stands_for(&made.place, found)) {
                let sent = standing.swap_remove(alike);
                (made.place, made.id, found.id, found.end) = (sent.place, Some(sent.id), sent.id, sent.end);
            } else {
                *unsent += 1;
                return false;
            }
            true
        });
        self.withdrawn.sort_by(|one, other| one.place.cmp(&other.place));
        // A match that began after the edit may leave its id to one that began before.
        let freed = HashSet::from_iter(self.withdrawn.iter().filter_map(|made| made.id));
        self.found.retain(|made| {
            let known = of_earlier(made).and_then(|(key, _)| keys.get_mut(&key));
            let (Some((standing, unsent)), Product::Match(found)) = (known, &made.product) else { return true };
            // What only takes the place of a match that nobody had is no news either.
            let replaces = std::mem::replace(unsent, unsent.saturating_sub(1)) > 0;
            !replaces && (freed.contains(&found.id) || standing.iter().all(|sent| sent.id != found.id))
        });
    }
}
